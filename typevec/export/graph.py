"""The whole graph: an encoder, then pooling, the type head, top-k and the sigmoid."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from typevec.export.bert import BertGraph
from typevec.export.builder import Builder, ints
from typevec.export.parity import read_items
from typevec.export.rounding import AFTER_POOLING
from typevec.export.tagging import tag
from typevec.export.traced import splice_encoder
from typevec.model.folder import Model
from typevec.model.tagger import TAGS, Tagger
from typevec.records import Mention
from typevec.runtime.batches import BatchPolicy, feed
from typevec.runtime.devices import CPU
from typevec.runtime.sequences import Sequencer, Sequences
from typevec.runtime.sessions import FIND, POOL, open_session
from typevec.support.processes import usable_cores


def write_graph(
    path: Path,
    model: Model,
    sequencer: Sequencer,
    kind: str,
    precision: str,
    kept: np.ndarray | None = None,
) -> None:
    """Write a graph, with its weights beside it. `kept` cuts the head to those type ids."""
    peaks = _calibrate(path, model, sequencer) if precision == "int8" else []
    with _building(path, kind, precision, peaks) as b:
        _head(b, model, _pool(b, _encode(b, model)), kept)


def write_halves(
    folder: Path,
    model: Model,
    tagger: Tagger,
    sequencer: Sequencer,
    kind: str,
    precision: str,
    kept: np.ndarray | None = None,
) -> None:
    """The graph cut before its last layer: FIND reads a text and tags it, and POOL types its names."""
    assert model.spec.bert
    whole = folder / "model.onnx"
    peaks = _calibrate(whole, model, sequencer) if precision == "int8" else []
    with _building(whole, kind, precision, peaks) as b:
        encoder = BertGraph(b, model, model.spec.bert)
        _head(b, model, _pool(b, encoder.encode()), kept)
        typing, cut, width = b.outputs, encoder.states[-1], len(model.weight("norm.bias"))
        # Each span that FIND is given is one token.
        tokens = b.op("Gather", "pooled_tokens", b.op("Gather", "spans", np.int64(0), axis=1))
        tags = b.op("Gather", tag(b, tagger, encoder.states), tokens)
        b.output("lower", b.op("Gather", cut, tokens), b.dtype, ["vectors", width])
        b.output("tags", b.cast(tags, np.float32), np.float32, ["vectors", TAGS])
        b.save(folder / f"{FIND}.onnx", ["lower", "tags"])
        b.cut(cut, b.input("states", b.dtype.type, ["all", width]))
        b.save(folder / f"{POOL}.onnx", typing)
    whole.unlink()


@contextmanager
def _building(path: Path, kind: str, precision: str, peaks: list[np.ndarray]) -> Iterator[Builder]:
    with path.with_name(f"{path.name}.data").open("wb") as data:
        b = Builder(kind, precision, data, peaks)
        b.input("input_ids", np.int32, ["batch", "length"])
        b.input("segment_ids", np.int32, ["batch", "length"])
        if kind != "packed":
            b.input("lengths", np.int32, ["batch"])
        b.input("pooled_tokens", np.int64, ["pooled"])
        b.input("spans", np.int32, ["vectors", 2])
        yield b
    b.save(path)


def _encode(b: Builder, model: Model) -> str:
    bert = model.spec.bert
    return BertGraph(b, model, bert).encode() if bert else splice_encoder(b, model)


def _calibrate(path: Path, model: Model, sequencer: Sequencer) -> list[np.ndarray]:
    """Each channel's largest magnitude in fp32, for each calibrated value. `path` is scratch."""
    with _building(path, "cpu", "fp32", []) as b:
        last = _encode(b, model)
        for number, value in enumerate([*b.calibrated, last]):  # the last stands in for its means
            peak = b.op("ReduceMax", b.op("Abs", value), ints(0), keepdims=0)
            b.output(f"peak/{number}", peak, np.float32, [f"width {number}"])
    items = read_items("calibration.txt")
    whole = " ".join(item.text for item in items if isinstance(item, Mention))
    # The rounding, and with it every entity's vector, is the same whatever the windows.
    sequencer = Sequencer(replace(model.spec, overlap="long"), sequencer.tokenizer)
    sequences = sequencer([*items, Mention(whole, len(whole) // 2, len(whole) // 2 + 20)])
    session = open_session(path, CPU, usable_cores())
    inputs, found = [value.name for value in session.get_inputs()], []
    for tokens, second in zip(
        np.split(sequences.tokens, sequences.bounds[1:-1]), sequences.second_segment, strict=True
    ):
        bounds, pools = np.array([0, len(tokens)]), np.array([[0, 0, len(tokens)]])
        row = Sequences(tokens, bounds, np.array([second]), pools, bounds[:1])
        found.append(session.run(None, feed(row, bounds[:1], BatchPolicy(0, 0, 0), inputs)))
    # What is not finite here is left to the parity check.
    peaks = (np.nan_to_num(own, posinf=0).max(axis=0) for own in zip(*found, strict=True))
    return [np.maximum(own, np.float32(1e-6)) for own in peaks]


def _pool(b: Builder, tokens: str) -> str:
    """The mean of each span of `tokens`, as a product with a matrix of zeros and ones."""
    # A product's rounding depends on where in the batch a span lies, and rounding to int8 would
    # magnify that. In float64 there is none left to magnify.
    dtype = np.float64 if b.kind == "cpu" else b.dtype
    first, end = b.ops("Split", "spans", outputs=2, axis=1, num_outputs=2)
    position = b.count_to("pooled_tokens", 0, np.int32)
    inside = b.op("And", b.op("GreaterOrEqual", position, first), b.op("Less", position, end))
    total = b.op("MatMul", b.cast(inside, dtype), b.cast(tokens, dtype))
    return b.cast(b.op("Div", total, b.cast(b.op("Sub", end, first), dtype)), b.dtype)


def _head(b: Builder, model: Model, hidden: str, kept: np.ndarray | None) -> None:
    rows = slice(None) if kept is None else kept
    weight, bias = model.weight("head.weight")[rows], model.weight("head.bias")[rows]
    logits = b.product(hidden, weight, bias, AFTER_POOLING)
    best, type_ids = b.ops("TopK", logits, b.input("top_k", np.int64, [1]), outputs=2)
    if kept is not None:
        type_ids = b.op("Gather", kept.astype(np.int32), type_ids)
    # TopK and rounding to int8 can both swallow a NaN. This is 0, or NaN for a row that had one.
    hidden = b.cast(hidden, np.float32)
    total = b.op("ReduceSum", hidden, ints(1))
    alarm = b.op("Sub", total, total)
    probabilities = b.op("Add", b.op("Sigmoid", b.cast(best, np.float32)), alarm)
    b.output("type_ids", b.cast(type_ids, np.int32), np.int32, ["vectors", "k"])
    b.output("probabilities", probabilities, np.float32, ["vectors", "k"])
    b.output("logits", logits, b.dtype, ["vectors", len(bias)])
    b.output("hidden", hidden, np.float32, ["vectors", weight.shape[1]])
