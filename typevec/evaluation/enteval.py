"""EntEval (Chen et al. 2019): seven groups of tasks that probe frozen entity vectors."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from typevec.errors import InputError
from typevec.evaluation import enteval_files as files
from typevec.evaluation import probes
from typevec.evaluation.figures import Figure, Report

log = logging.getLogger(__name__)

Reader = Callable[[Path], list[files.Example]]
Probe = Callable[[probes.Embed, probes.Splits], Figure]


def _splits(folder: str, names: str = "train dev test") -> list[str]:
    return [f"{folder}/{name}.txt" for name in names.split()]


def _reader(parse: Callable[..., files.Example], lines: int = 1) -> Reader:
    return partial(files.read, parse=parse, lines=lines)


TASKS: dict[str, tuple[list[str], Reader, Probe]] = {
    "ET": (_splits("ET", "train valid test"), _reader(files.typing), probes.label),
    "CAP same": (_splits("CAP/same"), _reader(files.coreference, 3), probes.classify),
    "CAP next": (_splits("CAP/next"), _reader(files.coreference, 3), probes.classify),
    "EFP": (_splits("EFP"), _reader(files.factuality), probes.classify),
    "CP": (_splits("CERP"), _reader(files.relation_in_context), probes.classify),
    "NED CoNLL-YAGO": (
        _splits("conll-yago", "train.final testa.final testb.final"),
        _reader(files.conll_yago),
        probes.choose,
    ),
    "NED Rare": (_splits("rare", "train valid test"), _reader(files.rare, 6), probes.choose),
    "ERT": (_splits("ERT"), _reader(files.entity_pair), probes.classify),
    **{
        f"ESR {kind}": (
            [f"wikisrs/WikiSRS_{kind}.csv.pro"],
            _reader(files.scored_pair),
            probes.correlate,
        )
        for kind in ("relatedness", "similarity")
    },
    "ESR KORE": (["KORE/all.txt"], files.read_kore, probes.correlate),
}


def evaluate_enteval(
    folder: Path, embed: probes.Embed, groups: Sequence[str] = (), *, with_names: bool = False
) -> Report:
    """Run the tasks whose files are in `folder`; or of those, the ones in `groups`, such as `CAP`.

    `embed` turns mentions and entities into vectors. The figure is micro F1 for ET, Spearman's
    correlation for ESR, and otherwise accuracy. An entity comes with its description in place of
    its name, unless it has none or `with_names` is set.
    """
    wanted = [n for n in TASKS if not groups or n.split()[0] in map(str.upper, groups)]
    present = [name for name in wanted if (folder / TASKS[name][0][0]).exists()]
    if not present:
        raise InputError(f"{folder} holds none of these EntEval tasks' files, such as ET/train.txt")
    # Every file is read first, so that a bad row is not met after an hour.
    splits = {name: [TASKS[name][1](folder / path) for path in TASKS[name][0]] for name in present}
    report = Report(details={"not_found": [name for name in wanted if name not in present]})
    for name in present:
        log.info("Probing %s", name)
        shown = splits[name]
        if not with_names:
            shown = [[*map(files.without_names, split)] for split in shown]
        report.figures[name] = TASKS[name][2](embed, shown)
    return report
