"""The whole graph: an encoder, then pooling, the type head, top-k and the sigmoid."""

from pathlib import Path

import numpy as np

from typevec.export.bert import BertGraph
from typevec.export.builder import Builder, ints
from typevec.export.traced import splice_encoder
from typevec.model import Model


def write_graph(
    path: Path, model: Model, kind: str, precision: str, kept: np.ndarray | None = None
) -> None:
    """Write a graph, with its weights beside it. `kept` cuts the head to those type ids."""
    with path.with_name(f"{path.name}.data").open("wb") as data:
        b = Builder(kind, precision, data)
        b.input("input_ids", np.int32, ["batch", "length"])
        b.input("segment_ids", np.int32, ["batch", "length"])
        if kind != "packed":
            b.input("lengths", np.int32, ["batch"])
        b.input("pooled_tokens", np.int64, ["pooled"])
        b.input("spans", np.int32, ["vectors", 2])
        b.input("top_k", np.int64, [1])
        bert = model.spec.bert
        tokens = BertGraph(b, model, bert).encode() if bert else splice_encoder(b, model)
        _head(b, model, _pool(b, tokens), kept)
    b.save(path)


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
    logits = b.linear(hidden, weight, bias)
    best, type_ids = b.ops("TopK", logits, "top_k", outputs=2)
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
