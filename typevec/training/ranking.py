"""Fits a ranker's networks on labelled mentions."""

from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from typevec.errors import InputError
from typevec.files.memory import as_rows
from typevec.linking.labelled import Golds, Labelled
from typevec.linking.linker import Linker
from typevec.linking.ranker import Ranker
from typevec.model.folder import BUILT_IN
from typevec.support.arrays import ranges
from typevec.support.network import AdamW, Network

OF_THE_MODEL = ("types", "document", "given")  # the groups that read a model's vectors
_NAME_LAYERS, _OTHER_LAYERS = (64, 32), (32,)
_RATE, _MENTIONS_A_STEP = 4e-3, 256
_FEWEST_MENTIONS = 500
_NOISE = 0.2  # on the names' signals, the same for all of a mention's pairs: catalogues differ so


def collect(linker: Linker, rows: Iterable[Any], hidden: float = 0) -> Labelled:
    """Gather candidates as `link` does. A share of the mentions have their entities `hidden`."""
    random, parts = np.random.default_rng(0), []
    for batch in linker.batches(as_rows(rows, "link")):
        gold = batch.catalogue.rows_of([entity or "" for entity in Golds.of(batch).ids])
        gold[random.random(len(batch)) >= hidden] = -1
        parts.append(Labelled.of(replace(batch, hidden=gold)))
    return Labelled.concatenate(parts)


def fit_model(linker: Linker, rows: Iterable[Any], hidden: float) -> dict[str, Any]:
    """Refit the groups that read the model's vectors, and store the ranker if it is no worse."""
    folder, source = linker.encoder.model.folder, linker.encoder.mentions.source
    if folder == BUILT_IN or folder.resolve() != Path(source or "").resolve():
        raise InputError(
            "a ranker is stored in a model's folder; name one of your own with --model"
        )
    labelled, start = collect(linker, rows, hidden), linker.model_ranker
    if len(labelled) < _FEWEST_MENTIONS or "types" not in labelled.groups:
        raise InputError(f"give {_FEWEST_MENTIONS} or more mentions with a `gold` and some context")
    is_held = np.arange(len(labelled)) * 50 // len(labelled) % 5 == 0  # in runs, as documents are
    held, steps = labelled.only(is_held), min(2000, len(labelled) // 5)
    ranker = fit([(labelled.only(~is_held), 1)], steps, start, OF_THE_MODEL)
    before, after = (float(held.is_right(held.scores(own)).mean()) for own in (start, ranker))
    if after >= before:
        ranker.save(folder)
    figures = {"accuracy_before": round(before, 4), "accuracy_after": round(after, 4)}
    return {"mentions": len(labelled), **figures, "installed": after >= before}


def fit(
    sets: Sequence[tuple[Labelled, float]],
    steps: int,
    start: Ranker | None = None,
    only: Collection[str] = (),
    seed: int = 0,
) -> Ranker:
    """Each set has a weight, which its mentions share. From `start`, `only` those groups change."""
    random, whole = np.random.default_rng(seed), Labelled.concatenate([own for own, _ in sets])
    chances = np.concatenate([np.full(len(own), weight / len(own)) for own, weight in sets])
    drawn = random.choice(len(whole), (steps, _MENTIONS_A_STEP), p=chances / chances.sum())
    if start:
        ranker = Ranker(deepcopy(start.networks))
    else:
        learnt = [label for label, group in whole.groups.items() if not group.is_weighed]
        ranker = Ranker({label: _new_network(whole, label, random) for label in learnt})
    inputs, fixed = ranker.inputs(whole.groups), whole.scores(Ranker({}))
    places = {n: np.where(g.applies, np.cumsum(g.applies) - 1, -1) for n, g in whole.groups.items()}
    bounds = whole.mention.searchsorted(np.arange(len(whole) + 1))
    optimisers = {n: AdamW(ranker.networks[n]) for n in inputs if n in only or not start}
    for step, mentions in enumerate(drawn):
        mention, pair = ranges(bounds[mentions], bounds[mentions + 1])
        shared = inputs["name"][pair]
        shared += _NOISE * random.standard_normal((len(mentions), shared.shape[1]), "f4")[mention]
        scores, passes = fixed[pair], {}
        for label, own in inputs.items():
            at = np.flatnonzero((place := places[label][pair]) >= 0)
            x = shared if label == "name" else np.hstack([own[place[at]], shared[at]])
            passes[label] = at, ranker.networks[label].activations(x)
            scores[at] += passes[label][1][-1]
        some = Labelled(mention, whole.is_gold[pair], whole.is_nil[mentions], {})
        _, slopes = some.slopes(scores)
        for label, optimiser in optimisers.items():
            at, activations = passes[label]
            optimiser.step(activations, slopes[at], _RATE * min((step + 1) / 100, 1 - step / steps))
    return ranker


def _new_network(whole: Labelled, label: str, random: np.random.Generator) -> Network:
    group, names = whole.groups[label], len(whole.groups["name"].signals)
    widths = (
        [names, *_NAME_LAYERS] if label == "name" else [len(group.signals) + names, *_OTHER_LAYERS]
    )
    return Network.new(
        group.signals, group.values[:: len(group.values) // 100_000 + 1], widths, random
    )
