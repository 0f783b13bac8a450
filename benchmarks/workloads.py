"""The suite's models and rows. Rows that are timed are used for no tuning or calibration."""

import json
import random
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import Json, is_development, linking_set
from peers.base import Row
from safetensors.numpy import save_file

from typevec import export_model
from typevec.export.checkpoint import to_bert
from typevec.export.sources import load_model
from typevec.files.source import Source
from typevec.model.folder import BUILT_IN
from typevec.support import storage

_CONTEXT_CHARACTERS = 150  # each side, for a pair model in a document
_LONG_WORDS = 78  # each side, which makes 200 tokens
_SIZES = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
_SHAPES = {
    "large": dict(zip(_SIZES, (24, 1024, 16, 4096), strict=True)),
    "tiny": dict(zip(_SIZES, (2, 32, 1, 64), strict=True)),
}


@dataclass(frozen=True)
class Workload:
    """`rows` gives those to time, or with `tuning` others. `calls` is for the latency at 64."""

    title: str
    model: str
    rows: Callable[[Path, bool], list[Row]]
    count: int
    calls: int = 100
    documents: bool = False


def sentences(data: Path, tuning: bool) -> list[Row]:
    rows = Source(data / f"typing/ufet/{'train' if tuning else 'test'}.json", "embed").rows()
    return _as_pairs([(m.text, m.start, m.end) for row in rows for m in row.items])


def paragraphs(data: Path, tuning: bool) -> list[Row]:
    found = []
    for text, start, end, _, _ in _documents(data, "wned-wiki", tuning):
        before, after = text[:start].split()[-_LONG_WORDS:], text[end:].split()[:_LONG_WORDS]
        if len(before) == len(after) == _LONG_WORDS:
            left, words = " ".join(before) + " ", text[start:end]
            found.append((f"{left}{words} {' '.join(after)}", len(left), len(left) + len(words)))
    random.Random(0).shuffle(found)
    return _as_pairs(found)


def _as_pairs(mentions: list[tuple[str, int, int]]) -> list[Row]:
    """Those that typevec would not trim, so that all read the same tokens."""
    return [
        (text, start, end, 0, len(text))
        for text, start, end in dict.fromkeys(mentions)
        if len(text[start:end].split()) <= 10
        and max(len(text[:start].split()), len(text[end:].split())) <= 100
    ]


def _documents(data: Path, name: str, tuning: bool) -> list[Row]:
    rows: list[Json] = [row for row in linking_set(data, name) if is_development(row) == tuning]
    random.Random(0).shuffle(rows)
    spans = dict.fromkeys((r["text"], m["start"], m["end"]) for r in rows for m in r["mentions"])
    return in_context(spans)


def in_context(mentions: Iterable[tuple[str, int, int]]) -> list[Row]:
    """Mentions in documents, each with the part that a pair model reads."""
    return [
        (text, start, end, max(0, start - _CONTEXT_CHARACTERS), end + _CONTEXT_CHARACTERS)
        for text, start, end in mentions
    ]


def news(data: Path, tuning: bool) -> list[Row]:
    return _documents(data, "candidates", tuning)


def articles(data: Path, tuning: bool) -> list[Row]:
    return _documents(data, "wned-wiki", tuning)


WORKLOADS = {
    "cpu": {
        "short": Workload("The same pair model, short rows", "small", sentences, 640, 20),
        "long": Workload("The same pair model, long rows", "small", paragraphs, 128, 10),
        "news": Workload("The same job, news and web text", "small", news, 512, 20, True),
        "articles": Workload("The same job, Wikipedia articles", "small", articles, 384, 0, True),
    },
    "cuda": {
        "large-short": Workload("BERT-large pair, short rows", "large", sentences, 60_000),
        "large-long": Workload("BERT-large pair, long rows", "large", paragraphs, 12_000),
        "short": Workload("6-layer pair, short rows", "small-60k", sentences, 130_000),
        "long": Workload("6-layer pair, long rows", "small-60k", paragraphs, 60_000),
        "news": Workload("The same job, news and web text", "small", news, 260_000, 100, True),
    },
}


def enough(rows: list[Row], count: int) -> list[Row]:
    """Copies differ in a word of every few, since typevec would compute a repeated window once."""
    copies = list(rows)
    while len(copies) < count:
        number = len(copies) // len(rows)
        texts = {text: _varied(text, number) for text in {row[0] for row in rows}}
        copies += [(texts[text], *spans) for text, *spans in rows]
    return copies[:count]


def _varied(text: str, seed: int) -> str:
    """The same length, and about the same number of tokens."""
    rng, words = random.Random(seed), _SWAPS
    swapped = re.sub(r"\b(the|and|for|was|its)\b", lambda _: rng.choice(words), text)
    return swapped[:-4] + f" {seed % 1000:03}" if len(text) < 1000 else swapped


_SWAPS = "the and for was its our his her one two new old any all few but not yet nor now".split()


def model_folder(name: str, work: Path, device: str) -> Path:
    """The built-in weights, which a pair model pools at [CLS]. Other shapes get random ones."""
    folder = work / name
    if not folder.exists():
        with storage.atomic(folder) as scratch:
            write_checkpoint(name, scratch / "checkpoint")
            export_model(
                scratch / "checkpoint", scratch / "typevec", pooling="cls", targets=[device]
            )
    return folder


def write_checkpoint(name: str, folder: Path) -> None:
    """In Hugging Face's layout, with a type head. `small` alone keeps the built-in model's head."""
    model, rng = load_model(None), np.random.default_rng(0)
    config, weights = to_bert(model)
    # The built-in model has positions for 128 tokens. They repeat, for the long rows.
    positions = "embeddings.position_embeddings.weight"
    weights[positions] = np.tile(weights[positions], (4, 1))
    config |= {"model_type": "bert", "max_position_embeddings": 512}
    if name in _SHAPES:
        weights = _random_like(weights, config, _SHAPES[name], rng)
        config |= _SHAPES[name]
    width = config["hidden_size"]
    weights["pooler.dense.weight"] = np.zeros((width, width), np.float32)  # which nothing reads
    weights["pooler.dense.bias"] = np.zeros(width, np.float32)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    head, types = {part: model.weight(f"head.{part}") for part in ("weight", "bias")}, model.types
    if name != "small":
        types = tuple(map(str, range(200 if name == "tiny" else 60_000)))
        weight = rng.standard_normal((len(types), width), np.float32)
        head = {"weight": weight * 2 * width**-0.5, "bias": np.full(len(types), -6, np.float32)}
    save_file(head, folder / "head.safetensors")
    (folder / "types.txt").write_text("\n".join(types), "utf-8")
    shutil.copyfile(BUILT_IN / "tokenizer.json", folder / "tokenizer.json")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "model_max_length": 512}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _random_like(
    weights: dict[str, np.ndarray], config: Json, shape: dict[str, int], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The weights of a BERT of another shape, as they are before training."""
    sizes = {config[key]: shape[key] for key in ("hidden_size", "intermediate_size")}
    tensors = {name: own for name, own in weights.items() if ".layer." not in name}
    for layer in range(shape["num_hidden_layers"]):
        tensors |= {
            name.replace(".layer.0.", f".layer.{layer}."): own
            for name, own in weights.items()
            if ".layer.0." in name
        }
    for name, own in tensors.items():
        size = [sizes.get(axis, axis) for axis in own.shape]
        tensors[name] = (
            0.02 * rng.standard_normal(size, np.float32)
            if own.ndim == 2
            else np.full(size, name.endswith("LayerNorm.weight"), np.float32)
        )
    return tensors
