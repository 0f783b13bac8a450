"""The encoder of BERT, RoBERTa, XLM-R and DistilBERT, as a graph built from the weights."""

from dataclasses import dataclass

import numpy as np

from typevec.export.builder import MICROSOFT, Builder, ints
from typevec.model import BertShape, Model


@dataclass(frozen=True)
class BertGraph:
    """Tokens flow as [batch * length, width], and get their batch axis back for attention only."""

    b: Builder
    model: Model
    shape: BertShape

    def encode(self) -> str:
        """The last layer at `pooled_tokens`: [pooled tokens, width]."""
        b = self.b
        embedded = self._embed()
        batched = b.op("Shape", embedded)
        flat = b.constant(ints(-1, len(self.model.weight("norm.bias"))))
        x = self._norm(b.op("Reshape", embedded, flat), "norm")
        for layer in range(self.shape.layers):
            name = f"layers.{layer}"
            attended = b.op("Reshape", self._attend(x, name, batched), flat)
            if layer == self.shape.layers - 1:  # no later attention reads the other tokens
                x, attended = (b.op("Gather", y, "pooled_tokens") for y in (x, attended))
            x = self._finish(x, attended, name)
        return x

    def _embed(self) -> str:
        b, weight = self.b, self.model.weight
        positions = b.op(
            "Slice", b.real(weight("positions")), ints(0), b.op("Shape", "input_ids", start=1)
        )
        x = b.op("Add", b.lookup(weight("words"), "input_ids"), positions)
        if "segments" in self.model.weight_names:
            x = b.op("Add", x, b.op("Gather", b.real(weight("segments")), "segment_ids"))
        return x

    def _attend(self, x: str, layer: str, batched: str) -> str:
        """Attention with the query's bias alone.

        The key's bias cancels in the softmax, and `_finish` folds the value's into the next one.
        """
        b, heads = self.b, self.shape.heads
        weights = [
            self.model.weight(f"{layer}.{part}.weight") for part in ("query", "key", "value")
        ]
        bias = self.model.weight(f"{layer}.query.bias")
        if b.cuda:
            return b.op(
                "Attention",
                b.op("Reshape", x, batched),
                b.real(np.concatenate(weights).T),
                b.real(np.pad(bias, (0, 2 * len(bias)))),
                "lengths",
                num_heads=heads,
                domain=MICROSOFT,
            )
        parts = [b.linear(x, weights[0], bias), b.product(x, weights[1]), b.product(x, weights[2])]
        return b.op(
            "Attention",
            *(b.op("Reshape", part, batched) for part in parts),
            *("", "", ""),  # no mask, and no cache of keys and values
            b.cast("lengths", np.int64),
            q_num_heads=heads,
            kv_num_heads=heads,
        )

    def _finish(self, x: str, attended: str, layer: str) -> str:
        b = self.b

        def weight(name: str) -> np.ndarray:
            return self.model.weight(f"{layer}.{name}")

        mix = weight("mix.weight")
        bias = weight("mix.bias") + (mix * weight("value.bias")).sum(axis=1)
        x = self._add_and_norm(x, b.product(attended, mix), bias, f"{layer}.mix_norm")
        wide = self._activate(b.product(x, weight("up.weight")), weight("up.bias"))
        narrow = b.product(wide, weight("down.weight"), after_gelu=True)
        return self._add_and_norm(x, narrow, weight("down.bias"), f"{layer}.down_norm")

    def _activate(self, x: str, bias: np.ndarray) -> str:
        b, activation = self.b, self.shape.activation
        if activation == "gelu_tanh":
            return b.op("FastGelu", x, b.real(bias), domain=MICROSOFT)
        if activation == "gelu" and b.cuda:
            return b.op("BiasGelu", x, b.real(bias), domain=MICROSOFT)
        x = b.op("Add", x, b.real(bias))
        return b.op("Relu", x) if activation == "relu" else b.op("Gelu", x, domain=MICROSOFT)

    def _add_and_norm(self, x: str, update: str, bias: np.ndarray, name: str) -> str:
        b = self.b
        if not b.cuda:
            return self._norm(b.op("Add", b.op("Add", update, b.real(bias)), x), name)
        # From ONNX Runtime 1.27, this kernel sums its squares in fp32.
        return b.op(
            "SkipLayerNormalization",
            *(update, x, *self._norm_weights(name), b.real(bias)),
            epsilon=self.shape.epsilon,
            domain=MICROSOFT,
        )

    def _norm(self, x: str, name: str) -> str:
        return self.b.op(
            "LayerNormalization", x, *self._norm_weights(name), epsilon=self.shape.epsilon
        )

    def _norm_weights(self, name: str) -> list[str]:
        return [self.b.real(self.model.weight(f"{name}.{part}")) for part in ("weight", "bias")]
