"""A model's tagger: a few convolutions over its frozen layers, which mark the names in a text."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from typevec.errors import FormatError
from typevec.model.folder import Model
from typevec.support import storage

FORMAT_VERSION = 1
FILE = "tagger.safetensors"

# A word is no part of a name, or is its first, an inner, its last or its only one.
OUTSIDE, FIRST, INNER, LAST, ONLY = range(TAGS := 5)


@dataclass(frozen=True)
class Tagger:
    """It reads the outputs of `layers`, counted from 1. Each block looks `reaches[i]` tokens aside.

    `model` is the fingerprint of the model that it was trained on.
    """

    model: str
    layers: tuple[int, ...]
    reaches: tuple[int, ...]
    weights: Mapping[str, np.ndarray]

    @classmethod
    def load(cls, model: Model) -> "Tagger | None":
        """None if the model has none, or if its weights are no longer those that the tagger knows."""
        if not (path := model.folder / FILE).exists():
            return None
        with storage.reading(path, "tagger"), safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["typevec"])
            if about["format_version"] > FORMAT_VERSION:
                raise FormatError(f"{path} was written by a newer typevec: upgrade typevec")
            weights = {name: file.get_tensor(name) for name in [*file.keys()]}
            tagger = cls(about["model"], (*about["layers"],), (*about["reaches"],), weights)
            if tagger.key != about["checksum"]:
                raise ValueError("its weights have changed")
        return tagger if tagger.model == model.fingerprint else None

    def save(self, folder: Path) -> None:
        about = {name: getattr(self, name) for name in ("model", "layers", "reaches")}
        about |= {"format_version": FORMAT_VERSION, "checksum": self.key}
        with storage.atomic(folder / FILE) as scratch:
            scratch.write_bytes(save(dict(self.weights), {"typevec": json.dumps(about)}))

    @cached_property
    def key(self) -> str:
        weights = b"".join(self.weights[name].tobytes() for name in sorted(self.weights))
        return storage.checksum_of(weights + repr((self.layers, self.reaches)).encode())

    def weight(self, name: str) -> np.ndarray:
        return self.weights[name].astype(np.float32)
