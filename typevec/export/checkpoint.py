"""An encoder in Hugging Face's layout, with a type head, turned into a model folder."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from typevec.errors import InputError, ModelError
from typevec.model.folder import Architecture, BertShape, Model, Pooling, Spec, write_model

_FEWEST_TOKENS = 16
_ACTIVATIONS: dict[str, Any] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_BERT_LAYER = {
    "query": "encoder.layer.{}.attention.self.query",
    "key": "encoder.layer.{}.attention.self.key",
    "value": "encoder.layer.{}.attention.self.value",
    "mix": "encoder.layer.{}.attention.output.dense",
    "mix_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "up": "encoder.layer.{}.intermediate.dense",
    "down": "encoder.layer.{}.output.dense",
    "down_norm": "encoder.layer.{}.output.LayerNorm",
}
_DISTILBERT_LAYER = {
    "query": "transformer.layer.{}.attention.q_lin",
    "key": "transformer.layer.{}.attention.k_lin",
    "value": "transformer.layer.{}.attention.v_lin",
    "mix": "transformer.layer.{}.attention.out_lin",
    "mix_norm": "transformer.layer.{}.sa_layer_norm",
    "up": "transformer.layer.{}.ffn.lin1",
    "down": "transformer.layer.{}.ffn.lin2",
    "down_norm": "transformer.layer.{}.output_layer_norm",
}
_FAMILY = {
    "bert": _BERT_LAYER,
    "roberta": _BERT_LAYER,
    "xlm-roberta": _BERT_LAYER,
    "distilbert": _DISTILBERT_LAYER,
}


@dataclass(frozen=True)
class Checkpoint:
    """`config` is the content of `config.json`. `torch_encoder` is called only for tracing."""

    config: dict[str, Any]
    encoder: dict[str, np.ndarray]
    head_weight: np.ndarray
    head_bias: np.ndarray | None
    tokenizer: str
    types: Sequence[str]
    architecture: Architecture
    pooling: Pooling
    torch_encoder: Callable[[], Any]
    max_tokens: int | None = None

    @property
    def spec(self) -> Spec:
        return Spec(self.architecture, self.pooling, self._max_tokens(), _bert_shape(self.config))

    def write(self, folder: Path, stands_for: str | None = None) -> None:
        types = _head_types(self.types, len(self.head_weight))
        spec = self.spec
        shape = spec.bert
        bias = np.zeros(len(types), np.float32) if self.head_bias is None else self.head_bias
        weights = {"head.weight": self.head_weight, "head.bias": bias}
        width = self.config.get("hidden_size") or self.config.get("dim")
        if self.head_weight.shape[1:] != (width,) or bias.shape != (len(types),):
            raise ModelError(
                f"the head's weight is {self.head_weight.shape} and its bias {bias.shape}; "
                f"this encoder needs (types, {width}) and (types,)"
            )
        if shape:
            weights |= self._bert_weights(spec.max_tokens, shape)
        for name, tensor in weights.items():
            if tensor.dtype not in (np.float16, np.float32):
                weights[name] = tensor = tensor.astype(np.float32)
            if not np.isfinite(tensor).all():
                raise ModelError(f"the checkpoint's {name} holds values that are not finite")
        folder.mkdir(exist_ok=True)
        if not shape:
            from typevec.export.traced import trace_encoder

            trace_encoder(self.torch_encoder(), spec.max_tokens, folder)
        write_model(folder, spec, weights, self.tokenizer, types, stands_for)

    @property
    def _first_position(self) -> int:
        """RoBERTa and its kin count positions from after the padding token's id."""
        counts_on = self.config["model_type"] in ("roberta", "xlm-roberta", "camembert", "mpnet")
        return int(self.config.get("pad_token_id", 1)) + 1 if counts_on else 0

    def _max_tokens(self) -> int:
        most = int(self.config.get("max_position_embeddings", 512)) - self._first_position
        if self.max_tokens is None:
            return min(most, 128 if self.architecture == "span" else 512)
        if not _FEWEST_TOKENS <= self.max_tokens <= most:
            raise ModelError(
                f"--max-tokens is {self.max_tokens}; this encoder takes {_FEWEST_TOKENS} to {most}"
            )
        return self.max_tokens

    def _bert_weights(self, max_tokens: int, shape: BertShape) -> dict[str, np.ndarray]:
        words = "embeddings.word_embeddings.weight"
        prefix = next((key.removesuffix(words) for key in self.encoder if key.endswith(words)), "")

        def take(name: str) -> np.ndarray:
            older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
            for key in (prefix + name, prefix + older):
                if key in self.encoder:
                    return self.encoder[key]
            raise ModelError(f"the checkpoint has no {name}, which its encoder's config needs")

        modules = _modules(_FAMILY[self.config["model_type"]], shape.layers)
        weights = {
            f"{ours}.{part}": take(f"{theirs}.{part}")
            for ours, theirs in modules.items()
            for part in ("weight", "bias")
        }
        beyond = _FAMILY[self.config["model_type"]]["query"].format(shape.layers)
        if f"{prefix}{beyond}.weight" in self.encoder:
            raise ModelError(f"the checkpoint has more layers than its config's {shape.layers}")
        weights["words"] = take(words)
        positions = take("embeddings.position_embeddings.weight")
        weights["positions"] = positions[self._first_position :][:max_tokens]
        if self.config["model_type"] != "distilbert":
            segments = take("embeddings.token_type_embeddings.weight")
            weights["segments"] = segments[[0, min(1, len(segments) - 1)]]
        return weights


def choose_layout(
    own_architecture: Architecture,
    own_pooling: Pooling,
    architecture: Architecture | None,
    pooling: Pooling | None,
) -> tuple[Architecture, Pooling]:
    """What was asked for, with the rest from a model's own layout."""
    if architecture is None:
        architecture = "pair" if pooling in ("cls", "mean") else own_architecture
    if pooling is None:
        pooling = (
            own_pooling
            if architecture == own_architecture
            else "span"
            if architecture == "span"
            else "cls"
        )
    if (architecture == "span") != (pooling == "span"):
        raise InputError(f"a {architecture} model cannot use {pooling} pooling")
    return architecture, pooling


def to_bert(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The config and weights of a Transformers `BertModel` that computes a model's encoder."""
    shape = model.spec.bert
    if shape is None:
        raise ModelError(
            "a traced model keeps no weights to train on; give its first encoder instead"
        )
    weights = {
        f"{theirs}.{part}": model.weight(f"{ours}.{part}")
        for ours, theirs in _modules(_BERT_LAYER, shape.layers).items()
        for part in ("weight", "bias")
    }
    words, positions = model.weight("words"), model.weight("positions")
    segments = model.weight("segments") if "segments" in model.weight_files else 0 * positions[:2]
    for name, table in {"word": words, "position": positions, "token_type": segments}.items():
        weights[f"embeddings.{name}_embeddings.weight"] = table
    config = {
        "vocab_size": len(words),
        "hidden_size": words.shape[1],
        "max_position_embeddings": len(positions),
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "intermediate_size": len(model.weight("layers.0.up.bias")),
        "hidden_act": next(
            theirs for theirs, ours in _ACTIVATIONS.items() if ours == shape.activation
        ),
        "layer_norm_eps": shape.epsilon,
    }
    return config, weights


def _modules(layer_names: dict[str, str], layers: int) -> dict[str, str]:
    """Our name for each module that has a weight and a bias, and theirs."""
    named = (
        (f"layers.{n}.{ours}", theirs.format(n))
        for n in range(layers)
        for ours, theirs in layer_names.items()
    )
    return {"norm": "embeddings.LayerNorm", **dict(named)}


def _bert_shape(config: dict[str, Any]) -> BertShape | None:
    """None for an encoder that our own graph does not compute."""
    activation = _ACTIVATIONS.get(config.get("hidden_act") or config.get("activation") or "gelu")
    if (
        config.get("model_type") not in _FAMILY
        or (config.get("position_embedding_type") or "absolute") != "absolute"
        or config.get("is_decoder")
        or activation is None
    ):
        return None
    if config["model_type"] == "distilbert":
        return BertShape(config["n_layers"], config["n_heads"], activation, 1e-12)
    epsilon = config.get("layer_norm_eps", 1e-12)
    return BertShape(
        config["num_hidden_layers"], config["num_attention_heads"], activation, epsilon
    )


def _head_types(names: Sequence[str], rows: int) -> list[str]:
    if len(names) < rows:
        raise ModelError(f"the head has {rows:,} rows, but there are {len(names):,} type names")
    types = [name.strip() for name in names[:rows]]
    if "" in types:
        raise ModelError(f"line {types.index('') + 1} of the type names is empty")
    # Results map names to probabilities, so a repeated name would lose one.
    seen: Counter[str] = Counter()
    for row, name in enumerate(types):
        seen[name] += 1
        if seen[name] > 1:
            types[row] = f"{name} #{seen[name]}"
    return types
