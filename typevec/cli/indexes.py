"""`index` and its commands, and `calibrate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.files.source import ReadOptions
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
@options.read_options()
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
@options.model_options()
@options.read_options()
@options.job_options(bulk=False)
def add(
    index: Path, entities: str, models: "ModelOptions", reading: "ReadOptions", job: "JobOptions"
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
            opened.add(source.entities(reject), encoder, progress=counting(status, report))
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
@click.argument("labelled", type=options.SOURCE)
@click.option("--kb", type=options.PATH, required=True, help="The index to refit.")
@options.model_options()
@options.read_options()
@options.job_options(bulk=False)
def calibrate(
    labelled: str, kb: Path, models: "ModelOptions", reading: "ReadOptions", job: "JobOptions"
) -> None:
    """Refit an index's scoring on mentions that have a `gold` entity."""
    from typevec.files.source import Source
    from typevec.index.index import Index
    from typevec.jobs.streaming import checked_rows
    from typevec.linking import calibration
    from typevec.linking.linker import Linker

    with Index.editing(kb) as index:
        linker = Linker(models.load(index), index)
        source = Source(labelled, "link", reading)
        with checked_rows(source, job.rejects, calibration.checker(linker)) as rows:
            outcome = calibration.calibrate(linker, rows)
    display.print_fields({name: round(value, 4) for name, value in outcome.items()})


COMMANDS = (group, calibrate)
