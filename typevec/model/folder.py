"""The model folder: weights, tokeniser, type names, and how the model reads text."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from typevec.errors import FormatError
from typevec.support import storage

FORMAT_VERSION = 2  # 1 has no `digests`
BUILT_IN = Path(__file__).parents[1] / "builtin"
FAST = BUILT_IN / "fast"
NAMED = {"built-in": BUILT_IN, "fast": FAST}
WEIGHTS = "weights.safetensors"
BORROWED = ("words", "positions", "segments", "head.weight", "head.bias")  # by FAST
TRACED_ENCODER = "encoder.onnx"
TRACED_WEIGHTS = "encoder.onnx.data"

Architecture = Literal["pair", "span"]
Overlap = Literal["short", "long"]
Pooling = Literal["cls", "mean", "span"]


@dataclass(frozen=True)
class BertShape:
    """What the weights of a BERT-family encoder do not say themselves."""

    layers: int
    heads: int
    activation: Literal["gelu", "gelu_tanh", "relu"]
    epsilon: float


@dataclass(frozen=True)
class Spec:
    """How a model reads text. `bert` is None where the encoder is a traced graph.

    `overlap` is that of a long text's windows. It is the reader's choice, and is not stored.
    """

    architecture: Architecture
    pooling: Pooling
    max_tokens: int
    bert: BertShape | None
    overlap: Overlap = "short"

    @property
    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "overlap"}


@dataclass(frozen=True)
class Model:
    """A model folder. `fingerprint` covers all that decides its vectors, and no device or graph.

    A shallow model `stands_for` the model of that fingerprint, and can search its indexes. The
    folder FAST holds only what differs from the built-in model, and the rest is read from there.
    """

    folder: Path
    spec: Spec
    types: tuple[str, ...]
    fingerprint: str
    stands_for: str | None = None

    @classmethod
    def load(cls, folder: Path) -> "Model":
        fields = storage.read_manifest(folder, "model", FORMAT_VERSION)
        with storage.reading(folder, "model"):
            bert, recorded = fields.pop("bert"), fields.pop("digests", {})
            stands_for, whole = fields.pop("stands_for", None), _folders(folder)[-1]
            spec = Spec(**fields, bert=BertShape(**bert) if bert else None)
            types = read_types(whole / "types.txt")
            with safe_open(whole / WEIGHTS, "numpy") as weights:
                rows = weights.get_slice("head.weight").get_shape()[0]
            if rows != len(types):
                raise FormatError(
                    f"{folder}: types.txt has {len(types):,} lines, but the head has {rows:,} rows"
                )
            names = [WEIGHTS, *([] if bert else [TRACED_ENCODER, TRACED_WEIGHTS])]
            # Text files count by content, so that another line ending leaves the model the same.
            tokenizer = "".join((whole / "tokenizer.json").read_text("utf-8").splitlines())
            digests = {name: digest(folder / name) for name in names}
            if changed := [
                name for name in names if recorded.get(name, digests[name]) != digests[name]
            ]:
                raise ValueError(f"{changed[0]} has changed")
            parts = [spec.stored, types, tokenizer, [*digests.values()]]
        fingerprint = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
        return cls(folder, spec, types, fingerprint, stands_for)

    @property
    def tokenizer(self) -> str:
        """The JSON of a `tokenizers.Tokenizer`."""
        return (_folders(self.folder)[-1] / "tokenizer.json").read_text("utf-8")

    @cached_property
    def weight_files(self) -> dict[str, Path]:
        """Each tensor's name, and the file that holds it."""
        found: dict[str, Path] = {}
        for folder in _folders(self.folder):
            with safe_open(folder / WEIGHTS, "numpy") as weights:
                names = [name for name in [*weights.keys()] if not name.endswith(".scale")]
            is_own = folder == self.folder
            found |= {name: folder / WEIGHTS for name in names if is_own or name in BORROWED}
        return found

    def weight(self, name: str) -> np.ndarray:
        """One tensor in float32, however it is stored. Matrices are [outputs, inputs]."""
        with safe_open(self.weight_files[name], "numpy") as weights:
            tensor: np.ndarray = weights.get_tensor(name)
            if tensor.dtype == np.int8:
                return tensor * weights.get_tensor(f"{name}.scale")[:, None]
            return tensor.astype(np.float32, copy=False)


def _folders(folder: Path) -> list[Path]:
    return [folder, BUILT_IN] if folder.resolve() == FAST.resolve() else [folder]


def write_model(
    folder: Path,
    spec: Spec,
    weights: Mapping[str, np.ndarray],
    tokenizer: str,
    types: Sequence[str],
    stands_for: str | None = None,
) -> None:
    """Fill a model folder. `tokenizer` is the JSON of a `tokenizers.Tokenizer`."""
    (folder / WEIGHTS).write_bytes(save({k: np.ascontiguousarray(v) for k, v in weights.items()}))
    (folder / "tokenizer.json").write_text(tokenizer, "utf-8")
    (folder / "types.txt").write_text("".join(f"{name}\n" for name in types), "utf-8")
    files = [folder / name for name in (WEIGHTS, TRACED_ENCODER, TRACED_WEIGHTS)]
    digests = {file.name: digest(file) for file in files if file.exists()}
    more = {"digests": digests} | ({"stands_for": stands_for} if stands_for else {})
    storage.write_manifest(folder, "model", FORMAT_VERSION, spec.stored | more)


def read_types(path: Path) -> tuple[str, ...]:
    """Type names, one a line. The line number is the type's id."""
    return tuple(path.read_text("utf-8-sig").rstrip("\n").split("\n"))


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def quantise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round [rows, columns] to int8 with one float32 scale a row. Doing it twice loses no more."""
    matrix = matrix.astype(np.float32, copy=False)
    scale = np.maximum(np.abs(matrix).max(axis=1), 1e-20) / np.float32(127)
    return np.rint(matrix / scale[:, None]).astype(np.int8), scale
