"""`cluster`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.files.source import ReadOptions
    from typevec.jobs.bulk import JobOptions


@click.command()
@click.argument("input", type=options.SOURCE)
@click.option(
    "-o", "--output", type=options.WRITTEN, metavar="OUT", help="A file. Default: stdout."
)
@click.option(
    "--entities", type=options.WRITTEN, help="Also write one entity a cluster, as .jsonl."
)
@click.option("--nil", is_flag=True, help="Of what `link` wrote, take the rows that are NIL.")
@click.option("--min-confidence", type=options.PROBABILITY, help="Higher gives smaller clusters.")
@options.match_options
@options.read_options(keep=True)
@options.job_options(bulk=False)
def cluster(
    input: str,
    output: Path | None,
    entities: Path | None,
    nil: bool,
    min_confidence: float | None,
    matching: dict[str, Any],
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Group the rows of one list that name the same thing."""
    from typevec.attributes.matches import matches_of
    from typevec.files.formats import split_extension
    from typevec.files.results import to_json
    from typevec.files.rows import cell_in
    from typevec.files.source import Source
    from typevec.files.writers import output_format, write_tables
    from typevec.jobs.bulk import Status
    from typevec.jobs.streaming import checked_rows, counting
    from typevec.linking.clusters import Clusters, check
    from typevec.support import storage

    if entities and split_extension(entities) != ("jsonl", None):
        raise click.UsageError("--entities takes a file that ends in .jsonl")
    if nil:
        reading = replace(reading, columns={"name": "mention", **reading.columns})
    kind, needed = output_format(output)[0] if output else None, options.matched_columns(matching)
    source = Source(input, "link", reading, kind, needed + ["entity"] * nil)
    with checked_rows(source, job.rejects, check) as rows, display.progress("cluster") as report:
        wanted = (row for row in rows if not (nil and cell_in(row.cells, "entity")))
        found = Clusters.of(
            wanted, matches_of(**matching), min_confidence, None, counting(Status(), report)
        )
    if output:
        write_tables(output, found.tables(source.kept))
    if entities:
        with storage.atomic(entities) as scratch, scratch.open("wb") as file:
            for own in found.entities():
                file.write(to_json(asdict(own) | {"aliases": [*own.aliases]}) + b"\n")
    if not output:
        display.print_results(found.tables(source.kept))
    click.echo(f"Done: {len(found.name):,} names in {len(found):,} clusters", err=True)


COMMANDS = (cluster,)
