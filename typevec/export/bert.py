"""The encoder of BERT, RoBERTa, XLM-R and DistilBERT, as a graph built from the weights."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from typevec.export.builder import MICROSOFT, Builder, ints
from typevec.export.rounding import AFTER_ATTENTION, AFTER_GELU, AFTER_NORM, Rounding
from typevec.model.folder import BertShape, Model


@dataclass(frozen=True)
class BertGraph:
    """Tokens flow as [batch * length, width], and get their batch axis back for attention only."""

    b: Builder
    model: Model
    shape: BertShape
    states: list[str] = field(default_factory=list)  # each layer's input, once encoded

    def encode(self) -> str:
        """The last layer at `pooled_tokens`: [pooled tokens, width]."""
        b = self.b
        x = self._flat(self._embed())
        if b.kind == "packed":
            b.input("token_offset", np.int32, ["batch", "length"])
            b.input("token_bounds", np.int32, ["bounds"])
            x = b.op("Gather", x, b.input("real_tokens", np.int64, ["tokens"]))
        self.states.append(x := self._norm(x, "norm"))
        for name in (f"layers.{layer}" for layer in range(self.shape.layers - 1)):
            self.states.append(x := self._finish(x, self._attend(x, name), name))
        # No later attention reads the other tokens.
        name, pooled = f"layers.{self.shape.layers - 1}", b.op("Gather", x, "pooled_tokens")
        if b.kind == "cpu":
            return self._finish(pooled, self._attend_on_cpu(x, name, pooled), name)
        return self._finish(pooled, b.op("Gather", self._attend(x, name), "pooled_tokens"), name)

    @cached_property
    def _width(self) -> int:
        return len(self.model.weight("norm.bias"))

    @cached_property
    def _batch_shape(self) -> str:
        return self.b.op("Concat", self.b.op("Shape", "input_ids"), ints(self._width), axis=0)

    def _batched(self, x: str) -> str:
        return self.b.op("Reshape", x, self._batch_shape)

    def _flat(self, x: str) -> str:
        return self.b.op("Reshape", x, ints(-1, self._width))

    def _embed(self) -> str:
        b, weight = self.b, self.model.weight
        length = b.op("Shape", "input_ids", start=1)
        positions = b.op("Slice", b.real(weight("positions")), ints(0), length, ints(0))
        x = b.op("Add", b.lookup(weight("words"), "input_ids"), positions)
        if "segments" in self.model.weight_files:
            x = b.op("Add", x, b.op("Gather", b.real(weight("segments")), "segment_ids"))
        return x

    def _attend(self, x: str, layer: str) -> str:
        return {
            "cpu": self._attend_on_cpu,
            "cuda": self._attend_fused,
            "packed": self._attend_packed,
            "tensorrt": self._attend_plainly,
        }[self.b.kind](x, layer)

    def _attention_weights(self, layer: str) -> tuple[list[np.ndarray], np.ndarray]:
        """The query's, key's and value's weights, and the query's bias alone.

        The key's bias cancels in the softmax, and `_finish` folds the value's into the next one.
        """
        weights = [self.model.weight(f"{layer}.{p}.weight") for p in ("query", "key", "value")]
        return weights, self.model.weight(f"{layer}.query.bias")

    def _project(self, x: str, layer: str, asking: str | None = None) -> list[str]:
        """The queries of `asking`, or else of `x`, and the keys and values of `x`."""
        (query, key, value), bias = self._attention_weights(layer)
        parts = (asking or x, query, bias), (x, key, None), (x, value, None)
        return [self.b.product(source, weight, own, AFTER_NORM) for source, weight, own in parts]

    def _attend_on_cpu(self, x: str, layer: str, pooled: str | None = None) -> str:
        """With `pooled`, only those tokens ask, and get an answer."""
        b, heads = self.b, self.shape.heads
        query, key, value = self._project(x, layer, pooled)
        if pooled:
            query = b.op("Gather", query, b.input("queries", np.int64, ["batch", "asking"]))
        attended = b.op(
            "Attention",
            *(query if pooled else self._batched(query), self._batched(key), self._batched(value)),
            *("", "", ""),  # no mask, and no cache of keys and values
            b.cast("lengths", np.int64),
            q_num_heads=heads,
            kv_num_heads=heads,
        )
        if pooled:
            return b.op("Gather", self._flat(attended), b.input("answers", np.int64, ["pooled"]))
        return self._flat(attended)

    def _attend_fused(self, x: str, layer: str) -> str:
        b, (weights, bias) = self.b, self._attention_weights(layer)
        attended = b.op(
            "Attention",
            self._batched(x),
            b.real(np.concatenate(weights).T),
            b.real(np.pad(bias, (0, 2 * len(bias)))),
            "lengths",
            num_heads=self.shape.heads,
            domain=MICROSOFT,
        )
        return self._flat(attended)

    def _attend_packed(self, x: str, layer: str) -> str:
        """Given three inputs and no bias, the kernel reads them where they lie."""
        return self.b.op(
            "PackedMultiHeadAttention",
            *(*self._project(x, layer), "", "token_offset", "token_bounds"),
            num_heads=self.shape.heads,
            domain=MICROSOFT,
        )

    def _attend_plainly(self, x: str, layer: str) -> str:
        """In the pattern that TensorRT fuses."""
        b, heads = self.b, self.shape.heads
        query, key, value = (
            b.op("Reshape", self._batched(part), ints(0, 0, heads, self._width // heads))
            for part in self._project(x, layer)
        )
        query = b.op("Mul", query, b.real(np.array((self._width // heads) ** -0.5)))
        query, value = (b.op("Transpose", part, perm=[0, 2, 1, 3]) for part in (query, value))
        scores = b.op("MatMul", query, b.op("Transpose", key, perm=[0, 2, 3, 1]))
        shares = b.op("Softmax", b.op("Add", scores, self._padding_penalty), axis=-1)
        return self._flat(b.op("Transpose", b.op("MatMul", shares, value), perm=[0, 2, 1, 3]))

    @cached_property
    def _padding_penalty(self) -> str:
        b = self.b
        penalty = b.op("Where", b.unpadded(), b.real(np.array(0)), b.real(np.array(-30_000)))
        return b.op("Unsqueeze", penalty, ints(1, 2))

    def _finish(self, x: str, attended: str, layer: str) -> str:
        weight = self.model.weight
        folded = (weight(f"{layer}.mix.weight") * weight(f"{layer}.value.bias")).sum(axis=1)
        x = self._update(x, attended, f"{layer}.mix", AFTER_ATTENTION, folded)
        return self._update(x, self._widen(x, f"{layer}.up"), f"{layer}.down", AFTER_GELU)

    def _widen(self, x: str, name: str) -> str:
        b, activation = self.b, self.shape.activation
        weight, bias = self.model.weight(f"{name}.weight"), self.model.weight(f"{name}.bias")
        if b.cuda and activation != "relu":
            fused = "FastGelu" if activation == "gelu_tanh" else "BiasGelu"
            return b.op(fused, b.product(x, weight), b.real(bias), domain=MICROSOFT)
        x = b.product(x, weight, bias, AFTER_NORM)
        if activation == "relu":
            return b.op("Relu", x)
        return b.op("Gelu", x, approximate="tanh" if activation == "gelu_tanh" else "none")

    def _update(
        self, x: str, source: str, name: str, rounding: Rounding, more_bias: np.ndarray | int = 0
    ) -> str:
        """The layer norm of `x` plus a linear function of `source`."""
        b, weight = self.b, self.model.weight(f"{name}.weight")
        bias = self.model.weight(f"{name}.bias") + more_bias
        if not b.cuda:
            update = b.product(source, weight, bias, rounding)
            return self._norm(b.op("Add", update, x), f"{name}_norm")
        # From ONNX Runtime 1.27, this kernel sums its squares in fp32.
        return b.op(
            "SkipLayerNormalization",
            *(b.product(source, weight), x, *self._norm_weights(f"{name}_norm"), b.real(bias)),
            epsilon=self.shape.epsilon,
            domain=MICROSOFT,
        )

    def _norm(self, x: str, name: str) -> str:
        return self.b.op(
            "LayerNormalization", x, *self._norm_weights(name), epsilon=self.shape.epsilon
        )

    def _norm_weights(self, name: str) -> list[str]:
        return [self.b.real(self.model.weight(f"{name}.{part}")) for part in ("weight", "bias")]
