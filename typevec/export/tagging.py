"""The tagger's part of a graph."""

from collections.abc import Sequence

import numpy as np

from typevec.export.builder import Builder, ints
from typevec.export.rounding import AFTER_NORM
from typevec.model.tagger import Tagger
from typevec.runtime.reading import LOOKS


def tag(b: Builder, tagger: Tagger, states: Sequence[str]) -> str:
    """`states` are the layers' outputs, [batch * length, width]. Returns the tags' logits."""
    weight, width = tagger.weight, len(tagger.weight("read.bias"))
    looks = b.op(
        "Gather", b.real(weight("looks.weight")), b.input("looks", np.int32, ["all", LOOKS])
    )
    x = b.op("Add", b.op("ReduceSum", looks, ints(1), keepdims=0), b.real(weight("read.bias")))
    for layer, part in zip(
        tagger.layers, np.split(weight("read.weight"), len(tagger.layers), 1), strict=True
    ):
        x = b.op("Add", x, b.product(states[layer], part, None, AFTER_NORM))
    shape = b.op("Concat", b.op("Shape", "input_ids"), ints(width), axis=0)
    is_real = b.op("Unsqueeze", b.unpadded(), ints(2))

    def normed(name: str) -> str:
        scale, shift = (b.real(weight(f"{name}.{part}")) for part in ("weight", "bias"))
        return b.op("LayerNormalization", x, scale, shift)

    for at, reach in enumerate(tagger.reaches):
        own = b.op(
            "Where", is_real, b.op("Reshape", normed(f"norms.{at}"), shape), b.real(np.array(0))
        )
        padded = b.op("Pad", own, ints(0, reach, 0, 0, reach, 0))
        left = b.op("Slice", padded, ints(0), ints(-2 * reach), ints(1))
        right = b.op("Slice", padded, ints(2 * reach), ints(1 << 30), ints(1))
        around = b.op("Reshape", b.op("Concat", left, own, right, axis=2), ints(-1, 3 * width))
        update = b.product(around, weight(f"blocks.{at}.weight"), weight(f"blocks.{at}.bias"))
        x = b.op("Add", x, b.op("Relu", update))
    logits = b.op("MatMul", normed("last"), b.real(weight("tags.weight").T))
    return b.op("Add", logits, b.real(weight("tags.bias")))
