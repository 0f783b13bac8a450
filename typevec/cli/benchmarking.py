"""`benchmark`."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.files.source import ReadOptions
    from typevec.jobs.building import KnowledgeBase
    from typevec.jobs.bulk import JobOptions


@click.command()
@click.argument("input", type=options.SOURCE, required=False)
@options.kb_option
@click.option(
    "--seconds",
    type=click.FloatRange(0, 600, min_open=True),
    default=1,
    show_default=True,
    help="About how long each of a dozen measurements takes.",
)
@options.json_option
@options.model_options("top_k", "mask", "rules")
@options.read_options()
@options.job_options(bulk=False)
def benchmark(
    input: str | None,
    kb: "KnowledgeBase | None",
    seconds: float,
    as_json: bool,
    models: "ModelOptions",
    reading: "ReadOptions",
    job: "JobOptions",
) -> None:
    """Time a model on this machine, with your rows or with short sentences."""
    from typevec.benchmark import measures as timed
    from typevec.files.source import Source
    from typevec.jobs.building import linking_task
    from typevec.jobs.streaming import checked_rows

    source = None if input is None else Source(input, "link" if kb else "embed", reading)
    with linking_task(kb, models) as task:
        worker = replace(task, command="link" if kb else "embed").open()
        most = timed.MOST_ITEMS[worker.encoder.mentions.device.kind]
        if source is None:
            items = timed.sample_items(most)
        else:
            with checked_rows(source, job.rejects, worker.check) as rows:
                items = list(islice((item for row in rows for item in row.items), most))
        results = timed.benchmark(worker.encoder, items, seconds, worker.linker)
    if as_json or not display.is_terminal():
        display.print_json(results)
    else:
        _show(results)


def _show(results: dict[str, Any]) -> None:
    parity, memory = results["parity"], results["peak_memory_mb"]
    display.print_fields(
        {
            "timed": f"{results['rows']:,} rows, {results['tokens_a_row']:.0f} tokens a row",
            "cosine with fp32": f"{parity['mean']:.4f} on the check's sentences" if parity else "1",
            **{
                name: f"{rate:,.0f} rows a second"
                for name, rate in results["rows_a_second"].items()
            },
            "peak memory": f"{memory:,.0f} MB" if memory else "not known",
            "cold start": f"{results['cold_start_seconds']:.2f} s",
        }
    )
    print()
    display.print_table(
        ["batch", "p50 ms", "p95 ms", "p99 ms", "calls"],
        [
            [batch, *(f"{own[share]:.2f}" for share in ("p50", "p95", "p99")), own["calls"]]
            for batch, own in results["latency_ms"].items()
        ],
    )


COMMANDS = (benchmark,)
