"""Masks: the types to keep, and how much each counts in a cosine."""

import csv
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from typevec.errors import InputError
from typevec.files.fields import as_number
from typevec.model.type_names import type_ids
from typevec.support import storage


@dataclass(frozen=True)
class Mask:
    """A weight in [0, 1] for each kept type, by name. Any other type has 0."""

    weights: Mapping[str, float]

    def __post_init__(self) -> None:
        kept = {name: float(w) for name, w in sorted(self.weights.items()) if _checked(name, w)}
        if not kept:
            raise InputError("the mask keeps no type; give at least one a weight above 0")
        object.__setattr__(self, "weights", kept)

    @classmethod
    def load(cls, path: storage.StrPath) -> "Mask":
        """Read a table with the columns `type` and `weight`."""
        from typevec.files.source import read_columns

        weights: dict[str, float] = {}
        for place, (name, weight) in read_columns(Path(path), ("type", "weight")):
            try:
                if (name := name.strip()) in weights:
                    raise InputError(f"{name!r} is listed twice")
                weights[name] = _checked(name, as_number("weight", weight.replace(",", ".")))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
        return cls(weights)

    def save(self, path: storage.StrPath) -> None:
        """Write a TSV file, heaviest type first."""
        with (
            storage.atomic(path) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            rows = sorted(self.weights.items(), key=lambda row: -row[1])
            csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
                [("type", "weight"), *rows]
            )

    def spelt_as(self, types: tuple[str, ...]) -> "Mask":
        """The same mask, with each name as the model writes it."""
        ids = type_ids(types)
        given: dict[str, str] = {}
        for name in self.weights:
            if (other := given.setdefault(own := types[ids.require(name)], name)) != name:
                raise InputError(f"the mask lists {own!r} twice, as {other!r} and {name!r}")
        return Mask({own: self.weights[name] for own, name in given.items()})

    def over(self, types: Sequence[str]) -> np.ndarray:
        """The weights by type id: float32 [types]."""
        weights = self.spelt_as(tuple(types)).weights
        return np.array([weights.get(name, 0) for name in types], np.float32)

    @cached_property
    def key(self) -> str:
        """The same for masks that keep the same types, which is all that the model sees of one."""
        return hashlib.sha256("\n".join(sorted(self.weights)).encode()).hexdigest()[:16]


def key_of(mask: Mask | None) -> str | None:
    return mask.key if mask else None


def _checked(name: str, weight: float) -> float:
    if not 0 <= weight <= 1:
        raise InputError(f"the weight of {name!r} is {weight}; it must lie in [0, 1]")
    return weight
