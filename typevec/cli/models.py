"""`types`, `export` and `info`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions


@click.command()
@click.argument("text", required=False)
@click.option(
    "--mention", multiple=True, metavar="WORDS", help="Default: each name, or else the whole text."
)
@click.option("--find", metavar="WORD", help="List the types whose names hold this.")
@click.option("--top", type=options.COUNT, default=12, show_default=True, help="Types to show.")
@options.model_options("mask", "rules")
def types(
    text: str | None, mention: tuple[str, ...], find: str | None, top: int, models: "ModelOptions"
) -> None:
    """Show the most probable types of mentions in a text, or search the type names."""
    from typevec.export.sources import load_model
    from typevec.files.rows import find_words
    from typevec.records import Mention

    if (text is None) == (find is None):
        raise click.UsageError("give either TEXT or --find WORD")
    if text is None:
        word = (find or "").casefold()
        names = load_model(models.model).types
        found = [(at, name) for at, name in enumerate(names) if word in name.casefold()]
        for at, name in sorted(found, key=lambda pair: pair[1].casefold() != word):
            if display.is_terminal():
                print(display.printable(name))
            else:
                display.print_json({"type": name, "type_id": at})
        click.echo(f"{len(found):,} of {len(names):,} types", err=True)
        return
    mentions = [Mention(text, *find_words(text, words.strip())) for words in mention]
    encoder = models.load()
    mentions = mentions or encoder.find([text]) or [Mention(text, 0, len(text))]
    vectors = encoder.embed(mentions, top_k=top)
    for row, own in enumerate(mentions):
        best = vectors.top(row, top)
        if display.is_terminal():
            display.print_bars(own.words, best)
        else:
            place = {"id": "0", "start": own.start, "end": own.end, "mention": own.words}
            display.print_json(place | {"types": {name: float(f"{p:.7g}") for name, p in best}})


@click.command()
@click.argument("checkpoint", type=options.SOURCE)
@click.option("-o", "--output", type=options.WRITTEN, required=True, help="The new model folder.")
@click.option("--types", type=options.FILE, help="Type names, one a line.")
@click.option(
    "--encoder",
    type=options.SOURCE,
    help="A .pt checkpoint's encoder, if not the one that it names.",
)
@click.option("--max-tokens", type=options.COUNT, help="Default: 128 for span, 512 for pair.")
@click.option("--architecture", type=click.Choice(["pair", "span"]), help="For a folder: span.")
@click.option("--pooling", type=click.Choice(["cls", "mean"]), help="For a pair model: cls.")
@click.option(
    "--target",
    "targets",
    type=click.Choice(["cpu", "cuda", "tensorrt"]),
    multiple=True,
    default=["cpu"],
    help="Graphs to build now; any other is built on first use. Default: cpu.",
)
@click.option("--int8-weights", is_flag=True, help="Store the weights in int8.")
def export(checkpoint: str, output: Path, **settings: Any) -> None:
    """Make a model folder, with checked ONNX graphs, from a checkpoint."""
    from typevec.export.exporter import export_model

    for graph in export_model(checkpoint, output, **settings):
        instead = "use cuda" if graph.target == "tensorrt" else "this target runs in fp32"
        verdict = "passed" if graph.parity.passed else f"REFUSED, so {instead}"
        name = f"{graph.target} {graph.parity.precision}"
        click.echo(f"{name}, checked on {graph.checked_on}: {verdict} ({graph.parity})", err=True)
    click.echo(f"Wrote {output}", err=True)


@click.command()
def info() -> None:
    """Show versions, the usable devices, and why one is not."""
    import platform

    import faiss
    import onnxruntime
    import tokenizers

    from typevec import __version__
    from typevec.export.sources import load_model
    from typevec.runtime import devices
    from typevec.support.cache import cache_folder
    from typevec.support.processes import usable_cores

    model, reason = load_model(None), devices.why_no_cuda()
    lacking = devices.why_no_tensorrt()
    gpus = [f"cuda:{number} {name}" for number, name in enumerate(devices.gpu_names())]
    display.print_fields(
        {
            "typevec": __version__,
            "python": platform.python_version(),
            "onnxruntime": onnxruntime.__version__,
            "faiss": faiss.__version__,
            "tokenizers": tokenizers.__version__,
            "cpu": f"usable: {usable_cores()} cores, {platform.machine()}",
            "cuda": f"not usable: {reason}" if reason else f"usable: {', '.join(gpus)}",
            "tensorrt": f"not usable: {lacking}" if lacking else "usable",
            "faiss_gpus": faiss.get_num_gpus(),
            "built_in_model": f"{len(model.types):,} types, fingerprint {model.fingerprint}",
            "cache": str(cache_folder()),
        }
    )


COMMANDS = (types, export, info)
