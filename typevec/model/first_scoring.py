"""Converts the linker's weights of release 0.1.0: a model's own, or an index's calibration.

Those were a weighted sum of signals. Where today's ranker has the same signal, the change that a
user made to its weight is carried over.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from typevec.support import storage
from typevec.support.network import Network

log = logging.getLogger(__name__)

_KINDS = ("counted", "described", "names", "given")
# A signal's name today, and its default weights for each kind: with types trusted, and not.
_SIGNALS = {
    "base": ("name: applies", (-8.001, -8.888, -8.145, -2.644), (-4.544, -3.586, -3.058, 0.447)),
    "lower-case mention": (
        "name: lower case, unlike the name",
        (0.347, 0.552, 0.483, 0.308),
        (0.297, 0.338, 0.257, 0.335),
    ),
    "exact name": ("name: exact", (4.084, 5.792, 5.29, 1.098), (3.17, 3.685, 3.665, 1.535)),
    "listed name": ("name: same letters", (0, 0.488, 0.547, 0), (0, 0.813, 0.742, 0)),
    "title": ("name: title exact", (1.182, 0.899, 0.976, 1.077), (1.145, 1.064, 1.245, 1.882)),
    "same spelling": ("name: as written", (0.815, 0.834, 1.046, 0), (0.92, 0.835, 0.924, 0)),
    "acronym and word": (
        "name: acronym and word",
        (-0.699, -0.614, -0.199, 0),
        (-0.757, -0.73, -0.476, 0),
    ),
    "alias count": ("popularity: count exact", (0.176, 0, 0, 0), (0.376, 0, 0, 0)),
    "alias share": ("popularity: share exact", (0.867, 0, 0, 0), (0.724, 0, 0, 0)),
    "popularity": ("popularity: popularity", (0.288, 0, 0, 0), (0.301, 0, 0, 0)),
    "prior": ("given: prior", (0, 0, 0, 1.5), (0, 0, 0, 1.5)),
    "name in context": (
        "context: name in context",
        (1.261, 1.052, 1.245, 1.52),
        (1.481, 1.752, 1.985, 2.238),
    ),
    "short form": (
        "document: longer name is exact",
        (3.937, 2.941, 3.231, 0),
        (3.433, 1.98, 2.336, 0),
    ),
}


def of_model(folder: Path) -> dict[str, dict[str, float]] | None:
    if not storage.manifest_path(folder, "scoring").exists():
        return None
    log.warning(
        "The scoring weights of %s are carried over only in part; `typevec fit` makes new ones",
        folder,
    )
    return {
        kind: own["trusted"] for kind, own in storage.read_manifest(folder, "scoring", 1).items()
    }


def converted(
    weights: Mapping[str, Mapping[str, float]], networks: Mapping[str, Network]
) -> Mapping[str, float]:
    """The ranker's adjustments: each weight's mean change from the nearest blend of the defaults."""
    changes = []
    for kind in [kind for kind in weights if kind != "given"] or weights:
        own = np.array([weights[kind].get(signal, 0.0) for signal in _SIGNALS])
        trusted, wary = np.array([row[1:] for row in _SIGNALS.values()])[:, :, _KINDS.index(kind)].T
        trust = np.clip((own - wary) @ (trusted - wary) / np.sum((trusted - wary) ** 2), 0, 1)
        changes.append(own - wary - trust * (trusted - wary))
    adjustments: dict[str, float] = defaultdict(float)
    for (term, *_), change in zip(_SIGNALS.values(), np.mean(changes, axis=0), strict=True):
        label, _, signal = term.partition(": ")
        mean, network = 1.0, networks[label]
        if signal != "applies":  # today's weights are those of standardised signals
            at = network.inputs.index(signal)
            mean, adjustments[term] = network.mean[at], float(change * network.spread[at])
        adjustments[f"{label}: applies"] += float(change * mean)
    return adjustments
