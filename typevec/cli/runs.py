"""`embed`, `search` and `link`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.files.source import ReadOptions, Source
    from typevec.jobs.building import KnowledgeBase
    from typevec.jobs.bulk import JobOptions
    from typevec.jobs.task import Task


@click.command()
@click.argument("input", type=options.SOURCE)
@options.output_option
@click.option("--min-probability", type=options.PROBABILITY, default=0, help="Drop types below it.")
@click.option("--dense", is_flag=True, help="Write every type's probability, to a .npy file.")
@options.model_options("top_k", "mask", "rules")
@options.read_options(keep=True, entities=True)
@options.job_options()
def embed(
    input: str,
    output: str | None,
    min_probability: float,
    dense: bool,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Turn mentions or entities into type vectors."""
    from typevec.jobs.task import Task

    if dense != (output or "").lower().endswith(".npy"):
        raise click.UsageError("--dense and an -o that ends in .npy go together")
    task = Task("embed", models, {"min_probability": min_probability})
    _run(task, _source(input, "embed", reading, output), output, job, dense)


@click.command()
@click.argument("index", type=options.PATH)
@click.argument("input", type=options.SOURCE)
@options.output_option
@click.option(
    "--top", type=options.COUNT, default=10, show_default=True, help="Neighbours to list."
)
@click.option("--exact", is_flag=True, help="Compare with every entity.")
@options.type_option
@options.show_option
@options.model_options("rules")
@options.read_options(keep=True)
@options.job_options()
def search(
    index: Path,
    input: str,
    output: str | None,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
    **own: Any,
) -> None:
    """List the nearest entities by type vector alone."""
    from typevec.jobs.task import Task

    task = Task("search", models, own, str(index.resolve()))
    _run(task, _source(input, "embed", reading, output), output, job)


@click.command()
@click.argument("input", type=options.SOURCE)
@options.kb_option
@options.output_option
@options.link_options
@options.decisions_option
@click.option(
    "--by-document", is_flag=True, help="A row for each entity of a document, with a count."
)
@options.model_options("mask", "rules")
@options.read_options(keep=True)
@options.job_options()
def link(
    input: str,
    kb: "KnowledgeBase | None",
    output: str | None,
    linking: dict[str, Any],
    decisions: Path | None,
    by_document: bool,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Link mentions, a column of names, or plain documents to a knowledge base."""
    from typevec.jobs.building import linking_task

    source = _source(input, "link", reading, output, options.matched_columns(linking))
    linking |= {
        "by_document": by_document or None,
        "decisions": options.read_decisions(decisions, reading),
    }
    near = Path(output).resolve().parent if job.ray and output else None  # where every node can see
    is_asked = any([models.rules, *(linking[name] for name in ("explain", "cosine_only", "type"))])
    with linking_task(kb, models, near, lambda: is_asked or not source.is_bare()) as task:
        _run(replace(task, options=linking), source, output, job)


def _source(
    input: str, purpose: Any, reading: "ReadOptions", output: str | None, needed: Sequence[str] = ()
) -> "Source":
    from typevec.files import formats, source

    kind = "parquet" if _is_folder(output) else formats.split_extension(Path(output or ""))[0]
    return source.Source(input, purpose, reading, kind, needed)


def _is_folder(output: str | None) -> bool:
    return (output or "").endswith(("/", os.sep))


def _run(
    task: "Task", source: "Source", output: str | None, job: "JobOptions", dense: bool = False
) -> None:
    from typevec.jobs import streaming
    from typevec.jobs.bulk import Status, run_job

    to_stdout = output in (None, "-")
    with display.progress(task.command, not (to_stdout and display.is_terminal())) as report:
        if output is not None and not to_stdout and not dense:
            sharded = _is_folder(output)
            status = run_job(task, source, Path(output), job, sharded=sharded, report=report)
        elif (job.workers or 1) > 1 or job.ray or "," in task.models.device:
            raise click.UsageError(
                "several workers or devices " + ("cannot write --dense" if dense else "need -o")
            )
        else:
            path = Path(output) if output and dense else None
            worker = task.open()
            status = Status(where=worker.encoder.where)
            with streaming.rejecting(job.rejects, status) as reject:
                if path:
                    streaming.embed_dense(worker, source, path, reject, status, report)
                else:
                    display.print_results(
                        streaming.stream_tables(worker, source, reject, status, report)
                    )
    display.print_closing_line(status, job.rejects)


COMMANDS = (embed, search, link)
