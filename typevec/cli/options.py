"""Options that several commands share, each defined once."""

import functools
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import paths
from typevec.errors import InputError
from typevec.support.processes import defer_numpy_tools, keep_pandas_out

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.files.source import ReadOptions
    from typevec.jobs.building import KnowledgeBase
    from typevec.jobs.bulk import JobOptions
    from typevec.linking.decisions import Decisions

log = logging.getLogger(__name__)

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)
SOURCE = click.Path(allow_dash=True)  # also a glob, or a hub name
WRITTEN = paths.Written(path_type=Path)
COUNT = click.IntRange(min=1)
PROBABILITY = click.FloatRange(0, 1)


def guarded(command: click.Command) -> click.Command:
    """Have a command, or each of a group's, check its paths before it runs."""
    if isinstance(command, click.Group):
        for own in command.commands.values():
            guarded(own)
        return command
    run = command.callback
    assert run is not None

    def checked(**_: Any) -> Any:
        ctx = click.get_current_context()
        values = ctx.params
        if values.get("skip_bad") and values["rejects"] is None:
            from typevec.jobs.bulk import rejects_beside

            output = values.get("output") or values.get("index")
            beside = Path(output).resolve() if output and output != "-" else Path("typevec")
            values["rejects"] = rejects_beside(beside)
        paths.check(ctx)
        if "format" in values and not values.get("ray") and not paths.may_read_parquet(ctx):
            keep_pandas_out()
        if "format" in values:
            defer_numpy_tools()
        return run(**values)

    command.callback = checked
    return command


def bundle(name: str, build: Callable[..., Any], /, **options: Decorator) -> Decorator:
    """Add options to a command, which gets what `build` makes of their values as one argument."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapped(**values: Any) -> Any:
            own = {option: values.pop(option) for option in options}
            return command(**values, **{name: build(**own)})

        for option in reversed(options.values()):
            wrapped = option(wrapped)  # type: ignore[assignment]
        return wrapped

    return decorate


def _models(mask: Path | None = None, rules: Path | None = None, **rest: Any) -> "ModelOptions":
    from typevec.embedding.encoder import ModelOptions
    from typevec.export.sources import lasting
    from typevec.model.masks import Mask
    from typevec.model.rules import Rules

    for name in ("model", "entity_model"):  # workers may start in another folder
        rest[name] = rest[name] and lasting(rest[name])
    return ModelOptions(
        mask=Mask.load(mask) if mask else None, rules=Rules.load(rules) if rules else None, **rest
    )


def model_options(*extra: str) -> Decorator:
    """`extra` names any of `mask`, `rules` and `top_k`."""
    optional = {
        "mask": click.option(
            "--mask", type=FILE, help="A table of the types to keep, with weights."
        ),
        "rules": click.option(
            "--rules", type=FILE, help="TOML rules that correct mentions' types."
        ),
        "top_k": click.option(
            "--top-k", type=COUNT, default=128, show_default=True, help="Types kept in a vector."
        ),
    }
    return bundle(
        "models",
        _models,
        model=click.option(
            "--model",
            type=SOURCE,
            help="`fast`, a folder or a hub name. Default: the index's, else `built-in`.",
        ),
        entity_model=click.option(
            "--entity-model", type=SOURCE, help="A second model, to read entities."
        ),
        device=click.option(
            "--device",
            default="auto",
            show_default=True,
            callback=_check_devices,
            help="auto, cpu, cuda, cuda:N or tensorrt. A job with -o takes several: cuda:0,cuda:1.",
        ),
        precision=click.option(
            "--precision",
            type=click.Choice(["auto", "fp32", "fp16", "int8"]),
            default="auto",
            help="auto is fp16 on a GPU and int8 on a CPU, or fp32 if the model needs it.",
        ),
        overlap=click.option(
            "--overlap",
            type=click.Choice(["short", "long"]),
            help="Of a long text's windows. `long` gives the vectors of release 0.1.0.",
        ),
        threads=click.option("--threads", type=COUNT, help="CPU threads. Default: one a core."),
        **{name: optional[name] for name in extra},
    )


def _check_devices(ctx: click.Context, param: click.Parameter, value: str) -> str:
    one = r"(cpu|(cuda|tensorrt)(:\d+)?)"
    if not re.fullmatch(f"auto|{one}(,{one})*", value):
        raise click.BadParameter(
            f"{value!r} is not auto, cpu, cuda[:N], tensorrt[:N] or a list of those"
        )
    return value


def _reading(
    column: tuple[str, ...],
    context_columns: str,
    keep: str | None = None,
    leave_out: str = "",
    **rest: Any,
) -> "ReadOptions":
    from typevec.files.fields import RENAMEABLE
    from typevec.files.source import ReadOptions
    from typevec.records import spelling

    columns = {}
    for pair in column:
        field, equals, name = pair.partition("=")
        if not equals or spelling(field) not in RENAMEABLE:
            raise click.UsageError(
                f"{pair!r} is not FIELD=COLUMN, such as text=body; "
                f"the fields are {', '.join(sorted(RENAMEABLE))}"
            )
        columns[spelling(field)] = name
    kept = None if keep is None else _names(keep)
    return ReadOptions(
        columns, tuple(_names(context_columns)), kept, leave_out=_names(leave_out) or None, **rest
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _read_options(prefix: str = "", entities: bool = True) -> dict[str, Decorator]:
    """Those that `--kb` has too, under a prefix."""
    formats = ["jsonl", "json", "csv", "tsv", "unquoted-tsv", "excel", "parquet", "txt"]
    formats += ["obo", "turtle", "rdfxml", "ntriples"] * entities
    settings: dict[str, dict[str, Any]] = {
        "column": {
            "multiple": True,
            "metavar": "FIELD=COLUMN",
            "help": "Where a field is, as text=body.",
        },
        "context-columns": {
            "default": "",
            "metavar": "A,B",
            "help": "Cells to join to a bare name.",
        },
        "format": {
            "type": click.Choice(formats),
            "help": "The input's. Default: by its extension.",
        },
        "encoding": {"default": "utf-8-sig", "help": "The input's. Default: UTF-8."},
        "sheet": {"help": "The sheet of a workbook."},
        "header": {
            "type": click.IntRange(min=0),
            "metavar": "ROW",
            "help": "A table's header, or 0 for none. Default: found.",
        },
    }
    if entities:
        settings |= {
            "language": {"metavar": "CODE", "help": "Of an ontology's names. Default: en."},
            "leave-out": {"default": "", "metavar": "A,B", "help": "Columns not to keep."},
        }
    for name, own in settings.items() if prefix else ():
        own["help"] = f"As --{name}, for --kb."
    return {
        f"{prefix}{name}".replace("-", "_"): click.option(f"--{prefix}{name}", **own)
        for name, own in settings.items()
    }


def read_options(keep: bool = False, entities: bool = False) -> Decorator:
    kept = click.option("--keep", metavar="A,B", help="Input columns to return beside the results.")
    return bundle(
        "reading",
        _reading,
        **_read_options(entities=entities),
        **({"keep": kept} if keep else {}),
        limit=click.option("--limit", type=click.IntRange(min=0), help="Read only so many rows."),
    )


def _knowledge_base(kb: Path | None, **values: Any) -> "KnowledgeBase | None":
    from typevec.files.source import ReadOptions
    from typevec.jobs.building import KnowledgeBase

    reading = _reading(**(own := {name.removeprefix("kb_"): v for name, v in values.items()}))
    found = KnowledgeBase(kb, reading) if kb else None
    if reading != ReadOptions() and (found is None or found.is_index):
        raise click.UsageError("the --kb-... options are for a file of entities that --kb names")
    given = click.get_current_context().params
    for name in ("column", "context_columns") if found and not found.is_index else ():
        if given.get(name) and not own[name] and _would_read(kb, own | {name: given[name]}):
            flag = name.replace("_", "-")
            log.info("--%s is for the input alone; %s takes --kb-%s", flag, kb, flag)
    return found


def _would_read(kb: Any, values: dict[str, Any]) -> bool:
    """Whether a file of entities has the columns that these options name."""
    from typevec.files.source import Source

    try:
        return kb.is_file() and bool(Source(kb, "entities", _reading(**values)))
    except InputError:
        return False


kb_option = bundle(
    "kb",
    _knowledge_base,
    kb=click.option("--kb", type=PATH, help="An index, or a file of entities."),
    **_read_options("kb-"),
)


def with_kb_flags(message: str) -> str:
    """A reader's message, with the flags that reach a knowledge base."""
    flags = "|".join(name.replace("_", "-") for name in _read_options())
    return re.sub(rf"(?<=\s)--(?=(?:{flags})\b)", "--kb-", message)


def _job(skip_bad: bool, **rest: Any) -> "JobOptions":
    from typevec.jobs.bulk import JobOptions

    return JobOptions(**rest)


def job_options(bulk: bool = True) -> Decorator:
    """What to do with bad rows and, for a `bulk` job, where it runs."""
    options = {
        "skip_bad": click.option("--skip-bad", is_flag=True, help="Set bad rows aside, and go on."),
        "rejects": click.option(
            "--rejects", type=WRITTEN, help="Where they go. Default: OUTPUT.rejects.jsonl."
        ),
    }
    if bulk:
        options |= {
            "workers": click.option(
                "--workers",
                type=COUNT,
                help="Processes. Default: as many as keep the machine busy.",
            ),
            "ray": click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster."),
            "shard_size": click.option(
                "--shard-size", type=COUNT, help="Most mentions in a shard."
            ),
            "restart": click.option("--restart", is_flag=True, help="Discard an unfinished run."),
        }
    return bundle("job", _job, **options)


output_option = click.option(
    "-o",
    "--output",
    type=paths.Written(allow_dash=True),
    metavar="OUT",
    help="A file, or a folder/ of Parquet shards. Default: stdout.",
)
type_option = click.option("--type", metavar="NAME", help="Prefer entities of this type.")
decisions_option = click.option("--decisions", type=FILE, help="Rows with a `gold`, to honour.")
show_option = click.option("--show", metavar="A,B", help="Attributes to return beside each entity.")
_MATCHING = {
    "match": click.option(
        "--match", metavar="A,B=C", multiple=True, help="Columns to compare with attributes."
    ),
    "require": click.option(
        "--require", metavar="A,B=C", multiple=True, help="The same, where none may disagree."
    ),
}
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _matching(**values: Any) -> dict[str, Any]:
    return values | {name: ",".join(values[name]) or None for name in _MATCHING}


match_options = bundle("matching", _matching, **_MATCHING)


def matched_columns(values: dict[str, Any]) -> list[str]:
    from typevec.attributes.matches import matches_of

    return [match.column for match in matches_of(values["match"], values["require"])]


def read_decisions(path: Path | None, reading: "ReadOptions | None" = None) -> "Decisions | None":
    from typevec.linking.decisions import Decisions

    return None if path is None else Decisions.load(path, reading)


def _linking(**values: Any) -> dict[str, Any]:
    if values["cosine_only"] and (values["min_confidence"] is not None or values["type"]):
        raise click.UsageError("--cosine-only takes neither --min-confidence nor --type")
    return _matching(**values)


link_options = bundle(
    "linking",
    _linking,
    top=click.option("--top", type=COUNT, default=5, show_default=True, help="Candidates to list."),
    explain=click.option("--explain", is_flag=True, help="Show the shared types and the signals."),
    cosine_only=click.option("--cosine-only", is_flag=True, help="Rank by cosine alone."),
    min_confidence=click.option(
        "--min-confidence", type=PROBABILITY, help="Link from this confidence up; 0 always links."
    ),
    type=type_option,
    **_MATCHING,
    show=show_option,
)
