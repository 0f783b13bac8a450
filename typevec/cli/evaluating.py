"""`evaluate` and its commands, and `reduce`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.evaluation.figures import Report
    from typevec.files.source import ReadOptions
    from typevec.jobs.building import KnowledgeBase
    from typevec.jobs.bulk import JobOptions


@click.group()
def evaluate() -> None:
    """Score a model on labelled data, with 95% bootstrap intervals."""


@evaluate.command()
@click.argument("data", type=options.SOURCE)
@options.json_option
@options.model_options("mask", "rules")
@options.read_options()
@options.job_options(bulk=False)
def typing(
    data: str, as_json: bool, models: "ModelOptions", reading: "ReadOptions", job: "JobOptions"
) -> None:
    """Macro precision, recall and F1 on rows with `types` or `categories`."""
    from typevec.evaluation.typing import check, evaluate_typing
    from typevec.files.source import Source
    from typevec.jobs.streaming import checked_rows

    with checked_rows(Source(data, "marked", reading), job.rejects, check) as rows:
        _print(evaluate_typing(models.load(), rows), as_json)


@evaluate.command()
@click.argument("data", type=options.SOURCE)
@options.kb_option
@click.option(
    "--errors", type=options.WRITTEN, help="Write each miss here, with the types behind it."
)
@options.json_option
@options.link_options
@options.model_options("mask", "rules")
@options.read_options()
@options.job_options(bulk=False)
def linking(
    data: str,
    kb: "KnowledgeBase | None",
    errors: Path | None,
    as_json: bool,
    linking: dict[str, Any],
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Accuracy, candidate recall and NIL on mentions with a `gold` entity."""
    from typevec.evaluation.linking import checker, evaluate_linking
    from typevec.files.results import to_json
    from typevec.files.source import Source
    from typevec.jobs.building import open_linker
    from typevec.jobs.streaming import checked_rows
    from typevec.support import storage

    source = Source(data, "link", reading, needed=options.matched_columns(linking))
    with ExitStack() as stack:
        linker = stack.enter_context(open_linker(kb, models, **linking))
        rows = stack.enter_context(checked_rows(source, job.rejects, checker(linker)))
        file = (
            stack.enter_context(stack.enter_context(storage.atomic(errors)).open("wb"))
            if errors
            else None
        )
        on_error = (lambda miss: file.write(to_json(miss) + b"\n")) if file else None
        _print(evaluate_linking(linker, rows, on_error), as_json)


@evaluate.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--dev",
    type=options.FILE,
    help="Pairs to find the best threshold on. A CAP folder has its own.",
)
@click.option("--threshold", type=options.PROBABILITY, default=0.5, show_default=True)
@options.json_option
@options.model_options("top_k", "mask", "rules")
@options.read_options()
def coreference(
    data: Path,
    dev: Path | None,
    threshold: float,
    as_json: bool,
    models: "ModelOptions",
    reading: "ReadOptions",
) -> None:
    """Accuracy of a cosine threshold on labelled pairs of mentions."""
    from typevec.evaluation.coreference import evaluate_coreference, read_pairs

    development = read_pairs(dev or data, reading, "dev") if dev or data.is_dir() else []
    _print(
        evaluate_coreference(models.load(), read_pairs(data, reading), development, threshold),
        as_json,
    )


@evaluate.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--task",
    type=click.Choice(["ET", "CAP", "EFP", "CP", "NED", "ERT", "ESR"], case_sensitive=False),
    multiple=True,
    help="Default: every group that the folder has.",
)
@click.option(
    "--with-names",
    is_flag=True,
    help="Show the model each entity's name too. EntEval shows only the description.",
)
@options.json_option
@options.model_options("top_k", "mask", "rules")
def enteval(
    data: Path, task: tuple[str, ...], with_names: bool, as_json: bool, models: "ModelOptions"
) -> None:
    """EntEval's probes, from its own folder layout."""
    from typevec.evaluation.enteval import evaluate_enteval

    encoder = models.load()
    _print(evaluate_enteval(data, encoder.weighted, task, with_names=with_names), as_json)


@click.command()
@click.argument("labelled", type=options.SOURCE)
@options.kb_option
@click.option("--keep", type=options.COUNT, required=True, help="How many types to keep.")
@click.option("-o", "--output", type=options.WRITTEN, required=True, help="The mask, a TSV file.")
@options.model_options()
@options.read_options()
@options.job_options(bulk=False)
def reduce(
    labelled: str,
    kb: "KnowledgeBase | None",
    keep: int,
    output: Path,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Learn a mask from mentions with a `gold` entity, or from pairs of mentions with a `label`."""
    from typevec.evaluation import coreference, reduction
    from typevec.evaluation.linking import checker
    from typevec.files.source import Source
    from typevec.jobs.building import open_linker
    from typevec.jobs.streaming import checked_rows

    if kb is None and coreference.holds_pairs(Path(labelled), reading):
        pairs = coreference.read_pairs(Path(labelled), reading, "train")
        mask = reduction.reduce_for_coreference(models.load(), pairs, keep)
    else:
        source = Source(labelled, "link", reading)
        with (
            open_linker(kb, models) as linker,
            checked_rows(source, job.rejects, checker(linker)) as rows,
        ):
            mask = reduction.reduce_for_linking(linker, rows, keep)
    mask.save(output)
    click.echo(f"Wrote {len(mask.weights):,} types to {output}", err=True)


def _print(report: "Report", as_json: bool) -> None:
    if as_json:
        return display.print_json(report.to_json())
    rows: list[tuple[Any, ...]] = [
        (name.replace("_", " "), f"{f.value:.1%}", f"{f.low:.1%} to {f.high:.1%}")
        for name, f in report.figures.items()
        if f.value == f.value
    ]
    details = dict(report.details)
    effects = details.pop("rules", [])
    rows += [(name.replace("_", " "), value, "") for name, value in details.items() if value != []]
    display.print_table(["", "value", "95% interval"], rows)
    if effects:
        changes = [
            (
                e["rule"],
                e["fired"],
                *(
                    [f"{c['id']}: {c['mention']} → {c['after'] or 'NIL'}" for c in e[k]]
                    for k in ("fixed", "broke")
                ),
            )
            for e in effects
        ]
        display.print_table(["rule", "fired", "fixed", "broke"], changes)


COMMANDS = (evaluate, reduce)
