"""The ranker: a candidate's log-odds against NIL is a sum of parts, one for each group of signals.

Each part is a small network over its own group's signals and those of the names. A group of
attributes needs none, since its first signal is its part.
"""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from typevec.errors import FormatError
from typevec.linking.signals.groups import Group
from typevec.model import first_scoring
from typevec.model.folder import BUILT_IN
from typevec.support import storage
from typevec.support.arrays import greatest, ranks
from typevec.support.network import Network

FORMAT_VERSION = 1
FILE = "ranker.safetensors"

Groups = Mapping[str, Group]


@dataclass(frozen=True)
class Ranker:
    """`adjustments` are weights of the `terms`, as `calibrate` fits them."""

    networks: Mapping[str, Network]
    adjustments: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls, model: Path = BUILT_IN) -> "Ranker":
        """A model's own, or else the built-in model's."""
        if not (path := model / FILE).exists():
            weights = first_scoring.of_model(model)
            return cls.load().adjusted({"first format": weights} if weights else {})
        with storage.reading(path, "ranker"), safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["typevec"])
            if about["format_version"] > FORMAT_VERSION:
                raise FormatError(f"{path} was written by a newer typevec: upgrade typevec")
            networks = {}
            for label, (inputs, count) in about["networks"].items():
                mean, spread, *layers = (file.get_tensor(f"{label}/{at}") for at in range(count))
                networks[label] = Network(tuple(inputs), mean, spread, layers)
            if (ranker := cls(networks)).key != about["checksum"]:
                raise ValueError("its weights have changed")
        return ranker

    def save(self, model: Path) -> None:
        sizes = {label: (own.inputs, 2 + len(own.layers)) for label, own in self.networks.items()}
        about = {"format_version": FORMAT_VERSION, "checksum": self.key, "networks": sizes}
        with storage.atomic(model / FILE) as scratch:
            scratch.write_bytes(save(self._tensors(), {"typevec": json.dumps(about)}))

    def _tensors(self) -> dict[str, np.ndarray]:
        arrays = {
            label: [own.mean, own.spread, *own.layers] for label, own in self.networks.items()
        }
        return {f"{label}/{at}": a for label, own in arrays.items() for at, a in enumerate(own)}

    @cached_property
    def key(self) -> str:
        """Changes whenever its answers might."""
        weights = b"".join(array.tobytes() for array in self._tensors().values())
        return storage.checksum_of(weights + repr(self.adjustments).encode())

    def adjusted(self, weights: Mapping[str, Any]) -> "Ranker":
        """With these added to its adjustments."""
        if first := weights.get("first format"):
            weights = first_scoring.converted(first, self.networks)
        total = Counter(self.adjustments)
        total.update(weights)
        return replace(self, adjustments=dict(total))

    def inputs(self, groups: Groups) -> dict[str, np.ndarray]:
        own = ((label, groups[label]) for label in self.networks if label in groups)
        return {label: self.networks[label].standardised(g.signals, g.values) for label, g in own}

    @cached_property
    def _raw(self) -> dict[str, Network]:
        return {
            label: own.for_raw_values(*[self.networks["name"]] * (label != "name"))
            for label, own in self.networks.items()
        }

    def parts(self, groups: Groups) -> dict[str, np.ndarray]:
        """Each group's part of each pair's log-odds."""
        parts = {}
        inputs = {
            label: np.ascontiguousarray(own.chosen(groups[label].signals, groups[label].values).T)
            for label, own in self.networks.items()
            if label in groups
        }
        for label, own in inputs.items():
            at, shared = np.flatnonzero(groups[label].applies), inputs["name"]
            parts[label] = np.zeros(len(groups[label].applies))
            parts[label][at] = self._raw[label](own, shared[:0] if label == "name" else shared, at)
        for label in (label for label in groups if label not in self.networks):
            if groups[label].is_weighed:
                parts[label] = np.zeros(len(groups[label].applies))
                parts[label][groups[label].applies] = groups[label].values[:, 0]
        if parts and self.adjustments:
            names, values = self.terms(groups, parts)
            weights = np.array([self.adjustments.get(name, 0.0) for name in names])
            owners = np.array([name.rpartition(": ")[0] for name in names])
            for label in [*parts.keys() - self.networks.keys()]:  # a column keeps its own line
                parts[label] += np.einsum("ij,j->i", values, weights * (owners == label))
                weights[owners == label] = 0
            parts["calibration"] = np.einsum("ij,j->i", values, weights)
        return parts

    def scores(self, groups: Groups, pairs: int) -> np.ndarray:
        """Each pair's log-odds."""
        return sum(self.parts(groups).values(), np.zeros(pairs))

    def terms(
        self, groups: Groups, parts: Mapping[str, np.ndarray]
    ) -> tuple[list[str], np.ndarray]:
        """What `calibrate` weighs: each whole part, whether it applies, and each signal."""
        names, columns, standardised = [], [], self.inputs(groups)
        for label, part in parts.items():
            group = groups[label]
            inputs = standardised.get(label, group.values)
            signals = self.networks[label].inputs if label in standardised else group.signals
            columns.append(own := np.zeros((len(part), 2 + len(signals)), np.float32))
            own[:, 0], own[:, 1], own[group.applies, 2:] = part, group.applies, inputs
            names += [f"{label}: {name}" for name in ("part", "applies", *signals)]
        return names, np.hstack(columns)


def probabilities(
    mention: np.ndarray, scores: np.ndarray, mentions: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's probability and each mention's probability of NIL, which scores 0."""
    shift = greatest(mention, scores, mentions)
    odds, nil = np.exp(scores - shift[mention]), np.exp(-shift)
    total = nil + np.bincount(mention, odds, mentions)
    return odds / total[mention], nil / total


def decide(
    mention: np.ndarray, scores: np.ndarray, mentions: int, least: float | None = None
) -> np.ndarray:
    """Each mention's pair, or -1 for NIL: the likeliest answer, or the best pair from `least` up.

    Of equal pairs, the first is taken.
    """
    is_enough = (
        scores >= 0 if least is None else probabilities(mention, scores, mentions)[0] >= least
    )
    best, chosen = (
        np.flatnonzero((ranks(mention, scores.round(9)) == 0) & is_enough),
        np.full(mentions, -1),
    )
    chosen[mention[best]] = best
    return chosen
