"""`prepare` and `train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.files.source import ReadOptions
    from typevec.jobs.bulk import JobOptions

_POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command()
@click.argument("dumps", metavar="DUMP...", type=options.FILE, nargs=-1, required=True)
@click.option("-o", "--output", type=options.WRITTEN, required=True, help="A new folder.")
@click.option(
    "--language", metavar="CODE", help="Of Wikidata's labels. Default: the wiki's, or en."
)
@click.option(
    "--class",
    "instances_of",
    metavar="QID",
    multiple=True,
    help="Keep the instances of this class and of its subclasses.",
)
@click.option(
    "--subclasses-of", metavar="QID", multiple=True, help="Keep the classes below this one."
)
@click.option("--workers", type=options.COUNT, help="Processes that parse. Default: one a core.")
def prepare(dumps: tuple[Path, ...], output: Path, **choices: Any) -> None:
    """Turn a wiki's dump, Wikidata's or both into entities and linked passages."""
    from typevec.jobs.bulk import Status
    from typevec.training import dump

    status = Status()
    with display.progress("prepare") as report:

        def progress(pages: int, fraction: float) -> None:
            status.rows, status.fraction = pages, fraction
            report(status)

        counts = dump.prepare(dumps, output, **choices, progress=progress)
    click.echo(
        f"Wrote {', '.join(f'{n:,} {what}' for what, n in counts.items())} to {output}", err=True
    )


@click.command(context_settings={"show_default": True})
@click.argument("data", type=options.SOURCE, nargs=-1, required=True)
@click.option("-o", "--output", type=options.WRITTEN, required=True, help="The new model folder.")
@click.option(
    "--entities",
    type=options.SOURCE,
    help="Entities whose labels a mention gets through its `gold`.",
)
@click.option(
    "--dev", type=options.SOURCE, help="Rows to score on. Default: one page in twenty, held out."
)
@click.option(
    "--encoder",
    type=options.SOURCE,
    help="A hub name or a folder. Default: the built-in model's encoder.",
)
@click.option(
    "--model",
    type=options.SOURCE,
    help="Go on from this typevec model, or `built-in`, and keep its types.",
)
@click.option("--teacher", type=options.SOURCE, help="A typevec model to distil. Default: --model.")
@click.option(
    "--layers", type=options.COUNT, help="Make a faster --model of so many layers, for its indexes."
)
@click.option("--architecture", type=click.Choice(["pair", "span"]), help="Default: span.")
@click.option("--pooling", type=click.Choice(["cls", "mean"]), help="For a pair model: cls.")
@click.option("--max-tokens", type=options.COUNT, help="Default: 128 for span, 512 for pair.")
@click.option("--types", type=click.Path(exists=True), help="The type names, one a line.")
@click.option("--max-types", type=click.IntRange(min=0), default=12_000, help="Most new types.")
@click.option("--min-count", type=options.COUNT, default=1, help="Fewest uses of a new type.")
@click.option("--epochs", type=_POSITIVE, default=3.0)
@click.option(
    "--batch-size", type=options.COUNT, default=32, help="Examples a step, on each device."
)
@click.option(
    "--learning-rate", type=_POSITIVE, help="The encoder's: 5e-5, or 1.5e-3 with --layers."
)
@click.option("--head-learning-rate", type=_POSITIVE, default=1e-3)
@click.option("--positive-weight", type=_POSITIVE, default=1.0, help="Above 1, favours recall.")
@click.option(
    "--augment", type=options.PROBABILITY, default=0.0, help="Share of examples roughened."
)
@click.option(
    "--rival-weight", type=click.FloatRange(min=0), default=0.0, help="Of the loss on namesakes."
)
@click.option("--hyperlink-loss", type=click.Choice(["context", "mention"]), help="EntEval's.")
@click.option("--seed", type=int, default=0)
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@click.option("--precision", type=click.Choice(["auto", "fp32", "bf16", "fp16"]), default="auto")
@click.option(
    "--save-every", type=click.FloatRange(min=0), default=300.0, help="Seconds between saves."
)
@click.option("--restart", is_flag=True, help="Discard an unfinished run.")
@options.read_options()
@options.job_options(bulk=False)
def train(output: Path, reading: "ReadOptions", job: "JobOptions", **values: Any) -> None:
    """Train a typing model. If it is cut short, the same command resumes it."""
    from typevec.jobs.bulk import Status
    from typevec.jobs.streaming import counting, rejecting
    from typevec.support.extras import need

    if (values["rival_weight"] or values["hyperlink_loss"]) and not values["entities"]:
        raise click.UsageError("--rival-weight and --hyperlink-loss need --entities")
    for module in ("torch", "transformers", "accelerate"):
        need(module, "train", "`train`")
    from typevec.training import trainer
    from typevec.training.settings import Settings

    machine = trainer.Machine(
        *(values.pop(name) for name in ("device", "precision", "save_every", "restart"))
    )
    settings = Settings(**values, reading=reading, skip_bad=job.rejects is not None)
    status = Status()
    with display.progress("train") as report, rejecting(job.rejects, status) as reject:
        trainer.train(settings, output, machine, reject=reject, progress=counting(status, report))
    click.echo(f"Wrote {output}; {status.rejects:,} rows were rejected", err=True)


COMMANDS = (prepare, train)
