"""The tagger's part of a graph."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from typevec.export.builder import Builder, ints
from typevec.export.rounding import AFTER_NORM
from typevec.model.tagger import Tagger
from typevec.runtime.reading import LOOKS

_SPREADS = 5  # standard deviations, within which a layer norm leaves nearly every value


def tag(b: Builder, tagger: Tagger, states: Sequence[str]) -> str:
    """`states` are the layers' outputs, [batch * length, width]. Returns the tags' logits."""
    weight = tagger.weight
    table, looks = b.real(weight("looks.weight")), b.input("looks", np.int32, ["all", LOOKS])
    # On a GPU, ReduceSum over a middle axis would go through cuDNN.
    rows = [
        b.op("Gather", table, b.op("Gather", looks, np.int64(at), axis=1)) for at in range(LOOKS)
    ]
    x = reduce(partial(b.op, "Add"), [*rows, b.real(weight("read.bias"))])
    for layer, part in zip(
        tagger.layers, np.split(weight("read.weight"), len(tagger.layers), 1), strict=True
    ):
        x = b.op("Add", x, b.product(states[layer], part, None, AFTER_NORM))

    def normed(name: str) -> str:
        scale, shift = (b.real(weight(f"{name}.{part}")) for part in ("weight", "bias"))
        return b.op("LayerNormalization", x, scale, shift)

    for at, reach in enumerate(tagger.reaches):
        scale, shift = (np.abs(weight(f"norms.{at}.{part}")) for part in ("weight", "bias"))
        update = b.product_of_rows(
            normed(f"norms.{at}"),
            _neighbours(b, reach),
            weight(f"blocks.{at}.weight"),
            weight(f"blocks.{at}.bias"),
            peaks=_SPREADS * scale + shift,
        )
        x = b.op("Add", x, b.op("Relu", update))
    logits = b.op("MatMul", normed("last"), b.real(weight("tags.weight").T))
    return b.op("Add", logits, b.real(weight("tags.bias")))


def _neighbours(b: Builder, reach: int) -> str:
    """[batch, length, 3]: each token's row, and those `reach` to either side, or -1 outside its text."""
    position = b.op("Unsqueeze", b.count_to("input_ids", 1, np.int64), ints(1))
    position = b.op("Add", position, ints(-reach, 0, reach))
    lengths = b.op("Unsqueeze", b.cast("lengths", np.int64), ints(1, 2))
    is_real = b.op(
        "And", b.op("GreaterOrEqual", position, ints(0)), b.op("Less", position, lengths)
    )
    starts = b.op("Mul", b.count_to("input_ids", 0, np.int64), b.op("Shape", "input_ids", start=1))
    rows = b.op("Add", b.op("Unsqueeze", starts, ints(1, 2)), position)
    return b.op("Where", is_real, rows, ints(-1))
