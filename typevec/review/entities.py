"""Entities as a person looks them up: by id, or by a few words."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from rapidfuzz.fuzz import ratio

from typevec.index.index import Index
from typevec.names.columns import Names
from typevec.names.words import form_of
from typevec.records import Entity, spelling
from typevec.support.arrays import greatest

Json = dict[str, Any]

LONGEST_QUERY = 300  # characters
_LONGEST_TEXT, _ALIASES, _TYPES = 1000, 12, 12
_NEAR_FORMS, _OF_A_FORM, _STARTING, _ATTRIBUTES_SEARCHED = 40, 200, 2000, 20


def shortened(text: str, most: int = _LONGEST_TEXT) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


class Entities:
    """Only these `attributes` are given out, or searched."""

    def __init__(self, index: Index, attributes: Iterable[str]) -> None:
        self._index, self._catalogue = index, index.catalogue
        spelt = {spelling(name): name for name in self._catalogue.attributes}
        self.attributes = [spelt[own] for own in map(spelling, attributes) if own in spelt]

    def whole(self, ids: Sequence[str]) -> list[Entity]:
        """Those of them that exist, with no hidden attribute and nothing shortened."""
        rows = self._catalogue.rows_of(ids)
        return [*map(self._visible, self._catalogue.entities(rows[rows >= 0]))]

    def _visible(self, entity: Entity) -> Entity:
        own = {spelling(name): value for name, value in entity.attributes.items()}
        shown = {name: own.get(spelling(name)) for name in self.attributes}
        return Entity(
            entity.name, entity.description, id=entity.id, aliases=entity.aliases, attributes=shown
        )

    def described(
        self, ids: Sequence[str], given: Iterable[Entity | str] = (), name: str = ""
    ) -> list[Json]:
        """Those of them that exist, in order. `given` entities came with a mention of this `name`."""
        found = {own.id: _about(own, name) for own in self.whole(ids)}
        for own, types in zip(found.values(), self.types([*found]), strict=True):
            own["types"] = types
        found |= {own.id: _about(own, name) for own in given if isinstance(own, Entity)}
        return [found[own] for own in ids if own in found]

    def types(self, ids: Sequence[str]) -> list[list[tuple[str, float]]]:
        """The likeliest of each, with their probabilities."""
        header = self._index.header
        vectors, lengths = self._catalogue.vectors(self._catalogue.rows_of(ids))
        chances = vectors.values * lengths[:, None]
        if header.mask:
            chances /= np.sqrt(header.mask.over(header.types)[vectors.ids]).clip(1e-9)
        return [
            [
                (header.types[types[at]], round(min(1, float(own[at])), 3))
                for at in np.argsort(-own, kind="stable")[:_TYPES]
                if own[at] > 0
            ]
            for types, own in zip(vectors.ids, chances, strict=True)
        ]

    def search(self, words: str, most: int) -> list[str]:
        """Ids, the best first. The words are an id, a name or its start, and perhaps attributes."""
        catalogue, words = self._catalogue, words.strip()[:LONGEST_QUERY]
        if not words or not len(catalogue):
            return []
        parts = [self._near(words), self._starting(words)]
        if (by_id := catalogue.rows_of([words]))[0] >= 0:  # an id may well be some other's name
            parts.append((by_id, np.array([1.2])))
        rows, row = np.unique(np.concatenate([own for own, _ in parts]), return_inverse=True)
        merit = greatest(row, np.concatenate([own for _, own in parts]), len(rows))
        names, asked = catalogue.labels(rows, "name"), {*form_of(words).split()}
        unexplained = [
            set()
            if name.casefold().startswith(words.casefold())
            else asked - {*form_of(name).split()}
            for name in names
        ]
        for attribute in self.attributes[:_ATTRIBUTES_SEARCHED] if len(asked) > 1 else ():
            for at, value in enumerate(catalogue.attribute(attribute, rows).to_pylist()):
                if value and unexplained[at]:
                    unexplained[at] -= {*form_of(value[:LONGEST_QUERY]).split()}
        merit += 0.5 * np.array([not own for own in unexplained])
        merit += 0.3 * np.array([name.casefold() == words.casefold() for name in names])
        merit += 0.01 * self._fame(rows)
        return catalogue.labels(rows[np.argsort(-merit, kind="stable")[:most]], "id")

    def best_known(self, most: int) -> list[str]:
        rows = self._catalogue.living_rows()
        rows = rows[:: len(rows) // 20_000 + 1]
        order = np.argsort(-self._fame(rows), kind="stable")
        return self._catalogue.labels(rows[order[:most]], "id")

    def _fame(self, rows: np.ndarray) -> np.ndarray:
        column = self._catalogue.column
        return np.log1p(column("popularity", rows)) + column("prominence", rows)

    def _near(self, words: str) -> tuple[np.ndarray, np.ndarray]:
        _, forms, scores = self._catalogue.near(Names([form_of(words)]).features, _NEAR_FORMS, 0)
        form, spellings = self._catalogue.spellings(forms, _OF_A_FORM)
        return spellings["row"].astype(np.int64), scores[form] / scores.max(initial=1e-9)

    def _starting(self, words: str) -> tuple[np.ndarray, np.ndarray]:
        found = []
        for part, start in zip(self._catalogue.parts, self._catalogue.starts, strict=False):
            starts = pc.starts_with(part.segment.labels["name"], words, ignore_case=True)
            rows = np.flatnonzero(starts.to_numpy(zero_copy_only=False))
            found.append(np.setdiff1d(rows, part.dead) + start)
        rows = np.concatenate(found)
        rows = rows[np.argsort(-self._fame(rows), kind="stable")[:_STARTING]]
        return rows, np.ones(len(rows))


def _about(entity: Entity, like: str) -> Json:
    """With the commonest aliases, and the one that is most `like` a name."""
    aliases = sorted(entity.aliases, key=lambda alias: -entity.aliases[alias])
    if like and aliases:
        likest = max(aliases, key=lambda alias: ratio(alias.casefold(), like.casefold()))
        aliases.insert(0, aliases.pop(aliases.index(likest)))
    return {
        "id": entity.id,
        "name": entity.name,
        "description": shortened(entity.description),
        "aliases": [alias for alias in aliases if alias != entity.name][:_ALIASES],
        "attributes": {name: shortened(value) for name, value in entity.attributes.items()},
        "types": [],
    }
