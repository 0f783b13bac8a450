"""A shallow model: a few of a model's layers, taught to give the vectors that all of them give."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.model.folder import Model
from typevec.records import Entity, Item, Mention
from typevec.runtime.sessions import HIDDEN
from typevec.support.arrays import ranges
from typevec.training.augment import roughen
from typevec.training.corpus import Corpus, Example
from typevec.training.network import Network
from typevec.training.objective import rival_loss
from typevec.training.settings import Settings
from typevec.training.tagging import Marked, fit_tagger, read_steps

_TOKENS_TAUGHT = 0.5  # the share of all tokens whose states are compared, besides the mentions'
_STATES, _COSINE = 200, 50  # their weights beside the cross-entropy, which is a sum over types
_ENTITY_TYPES = 128
_MOST_ENTITIES = 500_000  # whose vectors are kept
_TAGGED_TEXTS, _TAGGER_EPOCHS = 20_000, 3


def keep_layers(encoder: Any, count: int, model: Model, teacher: Model) -> None:
    """The first, the last, and others evenly between. Only their matrices are to change."""
    layers = encoder.encoder.layer
    if teacher.fingerprint not in (model.fingerprint, model.stands_for):
        raise InputError("with --layers, a --teacher must be the model that --model is a copy of")
    if not 2 <= count <= (most := len(layers) - (teacher.fingerprint == model.fingerprint)):
        raise InputError(f"--layers is {count}; for this model, give 2 to {most}")
    kept = np.linspace(0, len(layers) - 1, count).astype(int).tolist()
    encoder.encoder.layer = torch.nn.ModuleList(layers[at] for at in kept)
    encoder.config.num_hidden_layers = count
    for name, parameter in encoder.named_parameters():
        parameter.requires_grad_(name.startswith("encoder.") and parameter.ndim == 2)


class Imitation(torch.nn.Module):
    """The loss of one batch. The head is the teacher's, and labels play no part."""

    def __init__(
        self, network: Network, settings: Settings, corpus: Corpus, teacher: Encoder
    ) -> None:
        super().__init__()
        self.network = network
        self._settings, self._corpus, self._teacher = settings, corpus, teacher
        self._entities: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        network.head.requires_grad_(False)

    def forward(self, batch: Sequence[Example], rng: random.Random) -> torch.Tensor:
        settings, head = self._settings, self.network.eval().head  # dropout would only be noise
        items = [roughen(e.item, rng) if rng.random() < settings.augment else e.item for e in batch]
        ours, theirs = self._states(items, np.random.default_rng(rng.getrandbits(63)))
        logits, wanted = head(ours[: len(items)]).float(), head(theirs[: len(items)]).float()
        loss = functional.binary_cross_entropy_with_logits(
            logits, wanted.sigmoid(), reduction="sum"
        )
        cosines = functional.cosine_similarity(logits.sigmoid(), wanted.sigmoid())
        loss = loss + _COSINE * (1 - cosines).sum()
        if settings.rival_weight:
            rivals = rival_loss(batch, logits, self._corpus, rng, self._entity_vectors)
            loss = loss + settings.rival_weight * rivals
        apart = functional.mse_loss(ours.float(), theirs) / theirs.var()
        return loss / len(batch) + _STATES * apart

    def _states(
        self, items: Sequence[Item], rng: np.random.Generator | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Both models' hidden vectors: the items', and with `rng` those of some single tokens."""
        sequences = self.network.sequencer(items)
        if rng:
            row, place = ranges(sequences.bounds[:-1], sequences.bounds[1:])
            place -= sequences.bounds[row]
            single = np.c_[row, place, place + 1][rng.random(len(row)) < _TOKENS_TAUGHT]
            more = len(sequences.pools) + np.arange(len(single))
            sequences = replace(
                sequences,
                pools=np.r_[sequences.pools, single],
                vector_of_item=np.r_[sequences.vector_of_item, more],
            )
        (theirs,) = self._teacher.engines[0].start(sequences, HIDDEN).wait()
        ours = self.network.read(sequences)
        return ours, torch.as_tensor(theirs, device=ours.device)

    def _entity_vectors(self, entities: Sequence[Entity]) -> torch.Tensor:
        """The teacher's, as its indexes hold them: [entities, types]."""
        known = self._entities
        if len(known) > _MOST_ENTITIES:
            known.clear()
        if new := {entity.id: entity for entity in entities if entity.id not in known}:
            found = self._teacher.embed([*new.values()], top_k=_ENTITY_TYPES)
            known.update(
                zip(new, zip(found.type_ids, found.probabilities, strict=True), strict=True)
            )
        ids, values = (np.stack(own) for own in zip(*(known[e.id] for e in entities), strict=True))
        dense = np.zeros((len(entities), len(self.network.types)), np.float32)
        np.put_along_axis(dense, ids, values, 1)
        return torch.as_tensor(dense, device=self.network.head.weight.device)

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> dict[str, float]:
        """The mean cosine with the teacher's vectors."""
        cosines, head = [], self.network.eval().head
        for at in range(0, len(examples), 64):
            states = self._states([example.item for example in examples[at : at + 64]])
            cosines.append(functional.cosine_similarity(*(head(own).sigmoid() for own in states)))
        return {"cosine": torch.cat(cosines).mean().item()}


def add_tagger(folder: Path, teacher: Encoder, examples: Iterable[Example], device: str) -> None:
    """Teach a tagger the names that the teacher finds in the examples' texts, if they have enough."""
    model, mentions = Model.load(folder), (e.item for e in examples if isinstance(e.item, Mention))
    texts = [text for text, _ in islice(groupby(m.text for m in mentions), _TAGGED_TEXTS)]
    if len(texts) < _TAGGED_TEXTS // 4 or model.spec.architecture != "span":
        return
    marked = [Marked(text, []) for text in texts]
    for number, found in groupby(teacher.find(texts), lambda name: int(name.id or 0)):
        marked[number] = Marked(texts[number], [(name.start, name.end) for name in found])
    fit_tagger(model, [*read_steps(model, marked, device)], _TAGGER_EPOCHS, device).save(folder)
