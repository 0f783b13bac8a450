"""Gathers one chunk's candidates, cheap sources first, and measures their signals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from typevec.errors import InputError
from typevec.index.catalogue import Catalogue
from typevec.index.sparse import UnitVectors, pair_cosines
from typevec.linking import context
from typevec.linking.matching import LIKENESS_COLUMNS, exact_pairs, likeness, near_pairs, words_of
from typevec.linking.pairs import Pairs, union
from typevec.linking.scoring import derive_cosine_signals, probabilities
from typevec.names.keywords import description_keywords, keywords
from typevec.names.spelling import fold, singular, stems, unqualified
from typevec.records import Entity, Mention, as_candidates
from typevec.vectors import TypeVectors

CONFIDENT = 0.9  # an exact name that is this sure ends the search
_TYPE_NEIGHBOURS, _NEIGHBOUR_EFFORT = 3, 0.25  # these seldom win, so a quick search will do
_LEAST_PRIOR = 0.01  # so that no prior can rule out what the context says


@dataclass(frozen=True)
class Evidence:
    """`queries` are the mentions' `types`, normalised.

    `inline` holds entities that came with their mentions."""

    catalogue: Catalogue
    mentions: Sequence[Mention]
    senders: Sequence[int]
    types: TypeVectors
    queries: UnitVectors
    readable: np.ndarray  # [mentions]: whether the tokeniser could read the name
    inline: Sequence[Entity]
    inline_vectors: tuple[UnitVectors, np.ndarray]
    gpu: int | None = None

    @cached_property
    def given(self) -> np.ndarray:
        """Whether each mention came with its candidates."""
        return np.array([mention.candidates is not None for mention in self.mentions], bool)

    def gather(self, score: Callable[[Pairs], np.ndarray], confident: float = CONFIDENT) -> Pairs:
        """All pairs. `score` gives their log-odds, which decide where to look further."""
        pairs = self.measure(union(self._given_pairs(), self._exact_pairs()))
        chance, _ = probabilities(pairs, score(pairs), len(self.mentions))
        settled = self.given.copy()
        settled[pairs.mention[chance >= confident]] = True
        pairs = self._with(pairs, self._further(np.flatnonzero(~settled)))
        return self._with_short_forms(pairs, score)

    def gather_for_cosine(self) -> Pairs:
        """Pairs for ranking by cosine alone: exact names where there are any."""
        pairs = self.measure(union(self._given_pairs(), self._exact_pairs()))
        lacking = np.setdiff1d(np.flatnonzero(~self.given), pairs.mention)
        return self._with(pairs, self._further(lacking))

    def labels(self, rows: np.ndarray, column: str) -> list[str]:
        """The `id` or the `name` of each row."""
        labels = self.catalogue.labels(rows, column)
        for at in np.flatnonzero(rows < 0).tolist():
            labels[at] = getattr(self.inline[~rows[at]], column)
        return labels

    def vectors(self, rows: np.ndarray) -> tuple[UnitVectors, np.ndarray]:
        vectors, lengths = self.catalogue.vectors(rows)
        if (inline := rows < 0).any():
            own, own_lengths = self.inline_vectors
            vectors.ids[inline], vectors.values[inline] = (
                own.ids[~rows[inline]],
                own.values[~rows[inline]],
            )
            lengths[inline] = own_lengths[~rows[inline]]
        return vectors, lengths

    def measure(self, pairs: Pairs) -> Pairs:
        """Fill in the signals that do not depend on how a candidate was found."""
        pairs["base"], pairs["cosine"] = 1, self._cosines(pairs)
        pairs["short text"] = self._short_text[pairs.mention]
        pairs["lower-case mention"] = self._lower_case[pairs.mention]
        pairs["one-word mention"] = self._one_word[pairs.mention]
        pairs["popularity"] = np.log1p(self.catalogue.popularity(pairs.row))
        rows, which = np.unique(pairs.row, return_inverse=True)
        names = [stems(fold(name)) for name in self.labels(rows, "name")]
        own, nearby, shares = self._own_words, self._nearby, []
        for mention, name in zip(pairs.mention.tolist(), which.tolist(), strict=True):
            rest = {*names[name]} - own[mention]
            shares.append(len(rest & nearby[mention]) / len(rest) if rest else 0)
        pairs["name in context"] = shares
        pairs["description in context"] = self._description_in_context(pairs)
        derive_cosine_signals(pairs)
        return pairs

    def _cosines(self, pairs: Pairs) -> np.ndarray:
        cosines = self.catalogue.cosines(self.queries, pairs.mention, pairs.row)
        inline = pairs.row < 0
        own = self.inline_vectors[0]
        cosines[inline] = pair_cosines(self.queries, pairs.mention[inline], own, ~pairs.row[inline])
        return cosines

    def _with(self, pairs: Pairs, more: Pairs) -> Pairs:
        more = more.take(~np.isin(more.keys, pairs.keys))
        if len(more):
            pairs = union(pairs, self.measure(more))
            derive_cosine_signals(pairs)
        return pairs

    def _exact_pairs(self) -> Pairs:
        """An abbreviation means what its text says, if that is a name; else whatever it is one of."""
        free = np.flatnonzero(~self.given)
        written_out = exact_pairs(self.catalogue, free, [self._written_out[m] for m in free])
        rest = np.setdiff1d(free, written_out.mention)
        rest = rest[[self._written_out[m] != self.mentions[m].words for m in rest]]
        as_is = exact_pairs(self.catalogue, rest, [self.mentions[m].words for m in rest])
        return union(written_out, as_is)

    def _further(self, mentions: np.ndarray) -> Pairs:
        if not len(mentions):
            return Pairs.of([], [])
        near = near_pairs(self.catalogue, mentions, [self._written_out[m] for m in mentions])
        mentions = mentions[self.readable[mentions]]
        rows, cosines = self.catalogue.search(
            self.queries[mentions], _TYPE_NEIGHBOURS, gpu=self.gpu, effort=_NEIGHBOUR_EFFORT
        )
        by_type = Pairs.of(np.repeat(mentions, rows.shape[1]), rows.ravel())
        return union(near, by_type.take(cosines.ravel() > 0))

    def _with_short_forms(self, pairs: Pairs, score: Callable[[Pairs], np.ndarray]) -> Pairs:
        """Offer "Borg" what "Björn Borg" was linked to in the same document."""
        forms = [
            (document[short], document[long])
            for document in self._documents
            if len(document) > 1
            for short, long in context.longer_forms(self._keys[document.start : document.stop])
        ]
        if not forms:
            return pairs
        chance, nil = probabilities(pairs, score(pairs), len(self.mentions))
        likely = np.flatnonzero(chance > 0.5)
        link = np.full(len(self.mentions), -1)
        link[pairs.mention[likely]] = likely
        short, long = np.array(forms).T
        linked = link[long] >= 0
        offered = Pairs.of(short[linked], pairs.row[link[long[linked]]])
        sureness = chance[link[long[linked]]]
        wanted = ~self.given[offered.mention] & (offered.row >= 0)
        pairs = self._with(pairs, union(offered.take(wanted)))
        keys = pairs.keys
        present = np.isin(offered.keys, keys)
        at = np.searchsorted(keys, offered.keys[present])
        np.maximum.at(pairs["short form"], at, sureness[present])
        doubt = np.zeros(len(self.mentions))
        np.maximum.at(doubt, short, np.where(self.given[long], 0, nil[long]))
        pairs["longer mention is NIL"] = doubt[pairs.mention]
        return pairs

    def _given_pairs(self) -> Pairs:
        inline_rows = {entity: ~at for at, entity in enumerate(self.inline)}
        mention, entities, priors = [], [], []
        for at in np.flatnonzero(self.given).tolist():
            candidates = as_candidates(self.mentions[at].candidates or ())
            peak = max((c.prior or 0 for c in candidates), default=0)
            merged: dict[str, tuple[Entity | str, float]] = {}
            for c in sorted(candidates, key=lambda c: (c.id, getattr(c.entity, "description", ""))):
                entity, earlier = merged.get(c.id, (c.entity, 0))
                merged[c.id] = entity, (earlier + (c.prior or 0) / peak if peak else 1)
            total = sum(prior for _, prior in merged.values())
            mention += [at] * len(merged)
            entities += [entity for entity, _ in merged.values()]
            priors += [prior / total for _, prior in merged.values()]
        rows = np.array(
            [inline_rows[e] if isinstance(e, Entity) else 0 for e in entities], np.int64
        )
        by_id = [at for at, entity in enumerate(entities) if isinstance(entity, str)]
        rows[by_id] = known_rows(self.catalogue, [e for e in entities if isinstance(e, str)])
        pairs = Pairs.of(mention, rows)
        pairs["given"] = 1
        pairs["prior"] = np.log(np.array(priors) + _LEAST_PRIOR)
        # Against the likeliest, so that a long list does not speak for NIL.
        pairs["prior"] = pairs["prior"] - pairs.greatest(pairs["prior"])
        if len(pairs):
            self._compare_names(pairs)
        return pairs

    def _compare_names(self, pairs: Pairs) -> None:
        """The signals of a name, for candidates that were not found by one."""
        given = np.flatnonzero(self.given)
        aliased = exact_pairs(self.catalogue, given, [self._written_out[m] for m in given])
        exact, titles, bare_titles, alike = np.isin(pairs.keys, aliased.keys).tolist(), [], [], []
        names = self.labels(pairs.row, "name")
        for at, (mention, row) in enumerate(
            zip(pairs.mention.tolist(), pairs.row.tolist(), strict=True)
        ):
            key, title, bare = self._keys[mention], fold(names[at]), fold(unqualified(names[at]))
            aliases = self.inline[~row].aliases if row < 0 else ()
            exact[at] = exact[at] or key in (title, bare) or key in map(fold, aliases)
            titles.append(key == title)
            bare_titles.append(key == bare != title)
            alike.append(likeness(words_of(key), words_of(bare)))
        pairs["exact name"], pairs["title"] = exact, titles
        pairs["title without qualifier"] = bare_titles
        pairs.signals[:, LIKENESS_COLUMNS] = np.array(alike) & ~np.array(exact)[:, None]

    @cached_property
    def _documents(self) -> list[range]:
        return context.documents(self.mentions, self.senders)

    @cached_property
    def _written_out(self) -> list[str]:
        """Each mention's words, with the abbreviations that its text defines written out."""
        spellings = [mention.words for mention in self.mentions]
        for document in self._documents:
            if defined := context.abbreviations(self.mentions[document.start].text):
                for at in document:
                    spellings[at] = context.expand(spellings[at], defined)
        return spellings

    @cached_property
    def _keys(self) -> list[str]:
        return [*map(fold, self._written_out)]

    @cached_property
    def _own_words(self) -> list[frozenset[str]]:
        return [frozenset(stems(key)) for key in self._keys]

    @cached_property
    def _stretches(self) -> tuple[list[str], list[int]]:
        return context.stretches(self.mentions)

    @cached_property
    def _nearby(self) -> list[frozenset[str]]:
        """The stems around each mention."""
        texts, which = self._stretches
        words = [frozenset(map(singular, fold(text).split())) for text in texts]
        return [words[at] for at in which]

    @cached_property
    def _nearby_keywords(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sorted numbers for (stretch, keyword) and (mention, its own keyword), and the stretches' sizes."""

        def numbered(texts: Sequence[str]) -> np.ndarray:
            found = [(at << 16) + key for at, text in enumerate(texts) for key in keywords(text)]
            return np.sort(np.array([*found, 1 << 62], np.int64))

        around = numbered(self._stretches[0])
        sizes = np.bincount(around[:-1] >> 16, minlength=len(self._stretches[0]))
        return around, numbered([mention.words for mention in self.mentions]), sizes

    @cached_property
    def _inline_keywords(self) -> np.ndarray:
        return description_keywords(
            [e.name for e in self.inline], [e.description for e in self.inline]
        )

    def _description_in_context(self, pairs: Pairs) -> np.ndarray:
        """The keywords that a description shares with the text around the mention, for its length."""
        words, inline = self.catalogue.keywords(pairs.row), pairs.row < 0
        words[inline] = self._inline_keywords[~pairs.row[inline]]
        around, own, sizes = self._nearby_keywords
        stretch = np.array(self._stretches[1], np.int64)[pairs.mention]

        def holds(known: np.ndarray, owner: np.ndarray) -> np.ndarray:
            wanted = (owner[:, None] << 16) + words
            return known[np.searchsorted(known, wanted)] == wanted

        shared = (holds(around, stretch) & ~holds(own, pairs.mention)).sum(axis=1)
        return np.sqrt(shared / np.sqrt(sizes[stretch] + 4))

    @cached_property
    def _lower_case(self) -> np.ndarray:
        return np.array([mention.words.islower() for mention in self.mentions], bool)

    @cached_property
    def _short_text(self) -> np.ndarray:
        """1 for a headline or less, falling to 0 for a paragraph."""
        return np.interp([len(mention.text) for mention in self.mentions], [120, 400], [1, 0])

    @cached_property
    def _one_word(self) -> np.ndarray:
        return np.array([" " not in key for key in self._keys], bool)


def known_rows(catalogue: Catalogue, ids: Sequence[str]) -> np.ndarray:
    rows = catalogue.rows_of(ids)
    if (rows < 0).any():
        where = "is not in the knowledge base" if len(catalogue) else "is an id, and needs --kb"
        raise InputError(f"the candidate {ids[int(rows.argmin())]!r} {where}")
    return rows
