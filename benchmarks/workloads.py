"""The suite's models and rows. Rows that are timed are used for no tuning or calibration."""

import json
import random
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import transformers
from common import Json, is_development, linking_set
from peers.base import Row
from safetensors.numpy import save_file

from typevec import export_model
from typevec.export.sources import load_model
from typevec.files.source import Source
from typevec.model.folder import BUILT_IN
from typevec.support import storage
from typevec.training.network import from_typevec

_CONTEXT_CHARACTERS = 150  # each side, for a pair model in a document
_LONG_WORDS = 78  # each side, which makes 200 tokens
_LARGE = {"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}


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
    return [
        (text, start, end, max(0, start - _CONTEXT_CHARACTERS), end + _CONTEXT_CHARACTERS)
        for text, start, end in spans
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
    """The built-in weights, which a pair model pools at [CLS]. Larger shapes get random ones."""
    folder = work / name
    if not folder.exists():
        with storage.atomic(folder) as scratch:
            _write_checkpoint(name, scratch / "checkpoint")
            export_model(
                scratch / "checkpoint", scratch / "typevec", pooling="cls", targets=[device]
            )
    return folder


def _write_checkpoint(name: str, folder: Path) -> None:
    model = load_model(None)
    encoder = from_typevec(model)[0]
    # The built-in model has positions for 128 tokens. They repeat, for the long rows.
    weights, config = encoder.state_dict(), encoder.config
    positions = "embeddings.position_embeddings.weight"
    weights[positions], config.max_position_embeddings = weights[positions].repeat(4, 1), 512
    transformers.set_seed(0)
    if name == "large":
        encoder = transformers.BertModel(transformers.BertConfig(num_hidden_layers=24, **_LARGE))
    else:
        encoder = transformers.BertModel(config)
        encoder.load_state_dict(weights, strict=False)  # all but the pooler, which nothing reads
    encoder.save_pretrained(folder)
    head, types = {part: model.weight(f"head.{part}") for part in ("weight", "bias")}, model.types
    if name != "small":
        width, types = encoder.config.hidden_size, tuple(map(str, range(60_000)))
        weight = np.random.default_rng(0).standard_normal((len(types), width), np.float32)
        head = {"weight": weight * 2 * width**-0.5, "bias": np.full(len(types), -6, np.float32)}
    save_file(head, folder / "head.safetensors")
    (folder / "types.txt").write_text("\n".join(types), "utf-8")
    shutil.copyfile(BUILT_IN / "tokenizer.json", folder / "tokenizer.json")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "model_max_length": 512}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
