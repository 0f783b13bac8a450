"""`index` and its commands, and `calibrate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.files.source import ReadOptions
    from typevec.jobs.building import KnowledgeBase
    from typevec.jobs.bulk import JobOptions

index_argument = click.argument("index", type=options.PATH)


@click.group("index")
def group() -> None:
    """Build, change and inspect an index of entities."""


@group.command()
@click.argument("entities", type=options.SOURCE)
@click.option("-o", "--output", type=options.WRITTEN, required=True, help="The index's folder.")
@click.option("--vectors", type=options.PATH, help="What `embed` wrote for these entities.")
@click.option("--exact", is_flag=True, help="Always search exactly, whatever the size.")
@options.model_options("top_k", "mask")
@options.read_options(entities=True)
@options.job_options()
def build(
    entities: str,
    output: Path,
    vectors: Path | None,
    exact: bool,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Embed and index a file of entities."""
    from typevec.files.source import Source
    from typevec.jobs.building import build_index

    source = Source(entities, "entities", reading)
    with display.progress("index") as report:
        status = build_index(
            source, output, models, job, vectors=vectors, exact=exact, report=report
        )
    display.print_closing_line(status, job.rejects)


@group.command()
@index_argument
@click.argument("entities", type=options.SOURCE)
@click.option("--merge", is_flag=True, help="Add aliases and attributes, and replace nothing.")
@options.model_options()
@options.read_options(entities=True)
@options.job_options(bulk=False)
def add(
    index: Path,
    entities: str,
    merge: bool,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Insert entities, or replace them by id."""
    from typevec.files.source import Source
    from typevec.index.index import Index
    from typevec.jobs.bulk import Status
    from typevec.jobs.streaming import counting, rejecting

    source = Source(entities, "entities", reading)
    with Index.editing(index) as opened, display.progress("add") as report:
        encoder = models.load(opened)
        status = Status(where=encoder.where)
        with rejecting(job.rejects, status) as reject:
            opened.add(
                source.entities(reject, distinct=not merge),
                encoder,
                merge=merge,
                progress=counting(status, report),
            )
    display.print_closing_line(status, job.rejects)


@group.command()
@index_argument
@click.argument("ids", nargs=-1, required=True)
def remove(index: Path, ids: tuple[str, ...]) -> None:
    """Remove entities by id."""
    from typevec.index.index import Index

    with Index.editing(index) as opened:
        opened.remove(ids)
    click.echo(f"Removed {len(set(ids)):,}; {len(opened):,} entities are left", err=True)


@group.command()
@index_argument
@click.option("--verify", is_flag=True, help="Read every file's checksum, however large.")
def info(index: Path, verify: bool) -> None:
    """Show an index's size, model, search settings and measured recall."""
    from typevec.index.index import Index

    display.print_fields(Index.load(index, verify=verify).info())


@group.command()
@index_argument
@click.option("-o", "--output", type=options.WRITTEN, help="Another folder. Default: in place.")
@options.model_options("top_k", "mask")
def reembed(index: Path, output: Path | None, models: "ModelOptions") -> None:
    """Embed an index's own text again, with --model or else the built-in model."""
    from typevec.index.index import Index
    from typevec.jobs.bulk import Status
    from typevec.jobs.streaming import counting

    source = click.get_current_context().get_parameter_source("top_k")
    if source is click.core.ParameterSource.DEFAULT:
        models = replace(models, top_k=Index.load(index).header.top_k)
    encoder = models.load()
    status = Status(where=encoder.where)
    with display.progress("reembed") as report:
        Index.reembed(index, encoder, output=output, progress=counting(status, report))
    display.print_closing_line(status, None)


@click.command()
@click.argument("labelled", type=options.SOURCE, required=False)
@click.option("--kb", type=options.PATH, required=True, help="The index to refit.")
@click.option("--undo", is_flag=True, help="Go back to the index's ranking before the last fit.")
@options.match_options
@options.model_options()
@options.read_options()
@options.job_options(bulk=False)
def calibrate(
    labelled: str | None,
    kb: Path,
    undo: bool,
    matching: dict[str, Any],
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Refit an index's ranking on mentions that have a `gold`, or on the labels that it kept."""
    from typevec.evaluation.linking import checker
    from typevec.files.source import Source
    from typevec.index.index import Index
    from typevec.jobs.streaming import checked_rows
    from typevec.linking import calibration
    from typevec.linking.linker import Linker

    if undo and labelled:
        raise click.UsageError("--undo takes no labels")
    with Index.editing(kb) as index:
        if undo:
            calibration.undo(index)
            return click.echo("The last calibration is undone", err=True)
        kept = index.info()["labels"]
        if not labelled and not kept:
            raise click.UsageError("this index has kept no labels; name a file of them")
        linker = Linker(models.load(index), index, **matching)
        needed = options.matched_columns(matching) if labelled else []
        source = Source(labelled or kb / kept, "link", reading, needed=needed)
        with checked_rows(source, job.rejects, checker(linker)) as rows:
            outcome = calibration.calibrate(linker, rows)
    display.print_fields(outcome)


@click.command()
@click.argument("labelled", type=options.SOURCE)
@options.kb_option
@click.option(
    "--hide",
    type=options.PROBABILITY,
    default=0.15,
    show_default=True,
    help="The share of mentions whose entity is hidden, to make cases of NIL.",
)
@options.model_options()
@options.read_options()
@options.job_options(bulk=False)
def fit(
    labelled: str,
    kb: "KnowledgeBase | None",
    hide: float,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Teach the ranker how far to go by your own model's types, and store it with the model."""
    from typevec.evaluation.linking import checker
    from typevec.files.source import Source
    from typevec.jobs.building import open_linker
    from typevec.jobs.streaming import checked_rows
    from typevec.training.ranking import fit_model

    source = Source(labelled, "link", reading)
    with (
        open_linker(kb, models) as linker,
        checked_rows(source, job.rejects, checker(linker)) as rows,
    ):
        outcome = fit_model(linker, rows, hide)
    display.print_fields(outcome)


COMMANDS = (group, calibrate, fit)
