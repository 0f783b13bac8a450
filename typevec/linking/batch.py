"""A batch of documents and their mentions, as columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, groupby, islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.attributes.matches import Match
from typevec.attributes.priors import PRIORS
from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.files.memory import text_of, weight_of
from typevec.files.rows import Row, cell_in, cell_of
from typevec.files.sheets import Sheet
from typevec.index.catalogue import Catalogue
from typevec.index.index import Index
from typevec.index.segment import to_text
from typevec.index.sparse import UnitVectors, pair_cosines, topics
from typevec.index.writing import Block, description_keys
from typevec.linking.pairs import pair_keys
from typevec.model.rules import Rules
from typevec.names import surroundings
from typevec.names.abbreviations import abbreviations, expand
from typevec.names.columns import Names
from typevec.names.keywords import entity_keywords
from typevec.names.strings import numbered, objects, replaced, short_hashes
from typevec.names.vocabulary import forms_of
from typevec.records import Entity, Item, Mention, as_candidates, refuse_surrogates
from typevec.support.chunks import chunks
from typevec.support.threads import computed_once
from typevec.vectors import TypeVectors

SECTION = 512  # mentions; those of a longer document are linked in sections, to bound memory
_NO_CONTEXT = 2  # characters, such as a pair of quotes
_A_RULE = 40
_LATER: Any = None


def sections(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Neighbouring rows with one text and one sender are a document. Each section is linked by itself."""
    for _, document in groupby(rows, lambda row: (row.sender, row.document, text_of(row))):
        head = [*islice(rest := iter(document), 2)]
        if len(head) == 1 and len(head[0].items) < 2:  # as in any sheet
            yield head
            continue
        parts = (part for row in chain(head, rest) for part in _cut(row))
        yield from chunks(parts, lambda row: ("", weight_of(row)), repeat(SECTION))


def _cut(row: Row) -> Iterator[Row]:
    if len(row.items) < 2 or weight_of(row) <= SECTION:
        yield row
        return
    labels = iter(row.labels)
    for items in chunks(
        row.items,
        lambda m: ("", 1 + len(getattr(m, "candidates", None) or ()) // 4),
        repeat(SECTION),
    ):
        yield replace(row, items=items, labels=list(islice(labels, len(items))), text="")


@dataclass(frozen=True)
class Batch:
    """`document` has each mention's, rising. The model reads the mentions that are `typed`.

    A *row* is the catalogue's or, if negative, `~row` is a place in `inline`, the entities that
    came with their mentions. `hidden` has for each mention a row that is not to be found, or -1.
    """

    catalogue: Catalogue
    rows: Sequence[Row]  # none where it is a `sheet`
    words: pa.Array  # each mention's own
    document: np.ndarray
    around: np.ndarray  # how many characters of text each mention has besides its own
    typed: np.ndarray
    inline: Sequence[Entity]
    matches: Sequence[Match] = ()
    sheet: Sheet | None = None
    allowance: float = 0  # for look-alikes, where a cell is matched
    hidden: np.ndarray | None = None
    decided: np.ndarray | None = None  # the same for one that must be found
    # What `with_types` adds
    types: TypeVectors = _LATER
    queries: UnitVectors = _LATER  # the same, normalised
    inline_vectors: Block = _LATER
    readable: np.ndarray = _LATER  # whether a mention was read, and the tokeniser knows its name
    pieces: np.ndarray = _LATER  # tokens a letter of the name: few for one that the model knows
    gpu: int | None = None

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        documents: Sequence[Sequence[Row]],
        typed: bool,
        rules: Rules | None,
        matches: Sequence[Match] = (),
    ) -> "Batch":
        rows = [row for document in documents for row in document]
        mentions = [m for row in rows for m in row.items if isinstance(m, Mention)]
        refuse_surrogates("".join(words := [mention.words for mention in mentions]))
        sizes = [sum(len(row.items) for row in document) for document in documents]
        around = np.array([len(m.text) - (m.end - m.start) for m in mentions], np.int64)
        around[np.array([getattr(m, "is_foreign", False) for m in mentions], bool)] = 0
        if rules:  # a rule that fires on a bare name is its context
            around[
                np.array([*map(bool, rules.fired(mentions))], bool) & (around <= _NO_CONTEXT)
            ] = _A_RULE
        given = (c.entity for m in mentions if m.candidates for c in as_candidates(m.candidates))
        inline = [*dict.fromkeys(entity for entity in given if isinstance(entity, Entity))]
        document = np.repeat(np.arange(len(documents)), np.array(sizes, np.int64))
        is_read = typed | (around > _NO_CONTEXT)
        own = pa.array(words, pa.string())
        return cls(catalogue, rows, own, document, around, is_read, inline, matches)

    @classmethod
    def of_sheet(cls, catalogue: Catalogue, sheet: Sheet, matches: Sequence[Match]) -> "Batch":
        """Ready to link. Each name is a document of its own."""
        count = len(words := sheet.names.drop_null())
        around, typed = np.zeros(count, np.int64), np.zeros(count, bool)
        return cls(
            catalogue, (), words, np.arange(count), around, typed, (), matches, sheet
        ).unread()

    @computed_once
    def mentions(self) -> list[Mention]:
        if self.sheet is not None:
            return [Mention(name, 0, len(name)) for name in self.words.to_pylist()]
        return [own for row in self.rows for own in row.items if isinstance(own, Mention)]

    @property
    def to_read(self) -> list[Item]:
        return [*compress(self.mentions, self.typed), *self.inline]

    def with_types(self, vectors: TypeVectors, index: Index, encoder: Encoder) -> "Batch":
        """`vectors` are those of `to_read`. A mention that was not read gets one of zeros."""
        own, inline = vectors[: self.typed.sum()], vectors[self.typed.sum() :]
        arrays = [
            np.zeros((len(self), a.shape[1]), a.dtype) for a in (own.type_ids, own.probabilities)
        ]
        arrays[0][self.typed], arrays[1][self.typed] = own.type_ids, own.probabilities
        types, pieces = TypeVectors(arrays[0], arrays[1], own.types, own.origin), np.ones(len(self))
        pieces[self.typed] = encoder.pieces(self.words.filter(self.typed).to_pylist())
        return replace(
            self,
            types=types,
            queries=index.queries(types),
            inline_vectors=index.normalise(inline.cut(self.catalogue.k)),
            readable=self.typed & np.isfinite(pieces),
            pieces=np.minimum(pieces, 1),
            gpu=encoder.mentions.device.gpu,
        )

    def unread(self) -> "Batch":
        """Ready to link with no model, which bare names do not need."""
        queries = UnitVectors(
            np.zeros((len(self), 1), "i4"), np.zeros((len(self), 1), "f4"), self.catalogue.types
        )
        return replace(self, queries=queries, readable=np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.words)

    @computed_once
    def given(self) -> np.ndarray:
        """Whether each mention came with its candidates."""
        if self.sheet is not None:
            return np.zeros(len(self), bool)
        return np.array([mention.candidates is not None for mention in self.mentions], bool)

    @computed_once
    def in_table(self) -> np.ndarray:
        """Whether each is a name, whose context is a description or some cells."""
        return np.array([row.kind == "name" for row in self.rows for _ in row.items], bool)

    @computed_once
    def has_context(self) -> np.ndarray:
        return self.around > _NO_CONTEXT

    @computed_once
    def spelt_out(self) -> pa.Array:
        """Each mention's words, with the abbreviations that its text defines written out."""
        places, spellings, text, defined = [], [], None, {}
        for at in np.flatnonzero(self.has_context).tolist():
            if self.mentions[at].text is not text:
                defined = abbreviations(text := self.mentions[at].text)
            if defined:
                places.append(at)
                spellings.append(expand(self.mentions[at].words, defined))
        return replaced(self.words, np.array(places, np.int64), spellings)

    @computed_once
    def written(self) -> np.ndarray:
        return short_hashes(self.spelt_out)

    @computed_once
    def is_acronym(self) -> np.ndarray:
        is_short = pc.utf8_length(self.spelt_out).to_numpy() < 12
        return is_short & pc.utf8_is_upper(self.spelt_out).to_numpy(False)

    @computed_once
    def in_lower_case(self) -> np.ndarray:
        return pc.utf8_is_lower(self.spelt_out).to_numpy(False)

    @computed_once
    def _forms(self) -> tuple[pa.Array, np.ndarray]:
        return numbered(forms_of(self.spelt_out))

    @property
    def name(self) -> np.ndarray:
        """Each mention's place in `names`, which has the distinct ones."""
        return self._forms[1]

    @computed_once
    def names(self) -> Names:
        return Names(self._forms[0])

    @computed_once
    def nearby(self) -> dict[str, surroundings.Keywords]:
        return surroundings.nearby(self.mentions, self.has_context)

    @computed_once
    def longer_names(self) -> np.ndarray:
        return surroundings.longer_names(self.names, self.name, self.document)

    def label_column(self, rows: np.ndarray, column: str) -> pa.Array:
        """The `id` or the `name` of each row."""
        own = [getattr(self.inline[~row], column) for row in rows[rows < 0].tolist()]
        return replaced(self.catalogue.label_column(rows, column), np.flatnonzero(rows < 0), own)

    def labels(self, rows: np.ndarray, column: str) -> list[str]:
        found: list[str] = objects(self.label_column(rows, column)).tolist()
        return found

    def cells(self, column: str) -> pa.Array:
        """Each mention's, from its own fields or else from its row."""
        found = [cell_of(row, at, column) for row in self.rows for at in range(len(row.items))]
        found = found if self.sheet is None else self.sheet.column(column)
        refuse_surrogates("".join(found))
        return pa.array(found, pa.string())

    @computed_once
    def has_priors(self) -> bool:
        return self.catalogue.has_priors or any(own.attributes for own in self.inline)

    def attribute(self, name: str, rows: np.ndarray) -> pa.Array:
        values = self.catalogue.attribute(name, rows)
        if not self.inline:
            return values
        own = [cell_in(entity.attributes, name) or None for entity in self.inline]
        inline = pa.array(own, pa.large_string()).take(pa.array(~rows, mask=rows >= 0))
        return pc.coalesce(values, inline)

    def column(self, name: str, rows: np.ndarray) -> np.ndarray:
        """As `Catalogue.column`."""
        values = self.catalogue.column(name, rows)
        if self.inline:
            values[rows < 0] = self._inline_columns[name][~rows[rows < 0]]
        return values

    @computed_once
    def _inline_columns(self) -> dict[str, np.ndarray]:
        text = to_text([*self.inline])
        attributes = text["attributes"]
        return {
            **{name: compute(attributes) for name, compute in PRIORS.items()},
            "popularity": np.array([sum(entity.aliases.values()) for entity in self.inline]),
            "keywords": entity_keywords(text["name"], text["description"]),
            "description_keys": description_keys(text["description"]),
        }

    def vectors(self, rows: np.ndarray) -> Block:
        vectors, lengths = self.catalogue.vectors(rows)
        if self.inline:
            own, own_lengths = self.inline_vectors
            at, inline = rows < 0, ~rows[rows < 0]
            vectors.ids[at], vectors.values[at] = own.ids[inline], own.values[inline]
            lengths[at] = own_lengths[inline]
        return vectors, lengths

    def cosines(self, mention: np.ndarray, rows: np.ndarray, topic: bool = False) -> np.ndarray:
        """Of pairs that are sorted by mention; with `topic`, of their documents' types."""
        queries, query = (
            (self._topics, self.document[mention]) if topic else (self.queries, mention)
        )
        cosines, at = np.zeros(len(rows), np.float32), self.typed[mention]
        cosines[at] = self.catalogue.cosines(queries, query[at], rows[at])
        if (at := at & (rows < 0)).any():
            cosines[at] = pair_cosines(queries, query[at], self.inline_vectors[0], ~rows[at])
        return cosines

    @computed_once
    def _topics(self) -> UnitVectors:
        return topics(self.queries, self.document, self.catalogue.k)

    @computed_once
    def offered(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The given candidates: (mention, row, share of the prior). Those with one id are one."""
        inline_rows: dict[Entity | str, int] = {
            entity: ~at for at, entity in enumerate(self.inline)
        }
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
        rows = np.array([inline_rows.get(entity, 0) for entity in entities], np.int64)
        by_id = [at for at, entity in enumerate(entities) if isinstance(entity, str)]
        rows[by_id] = known_rows(self.catalogue, [e for e in entities if isinstance(e, str)])
        # Two ids may lead to one entity.
        _, first, same = np.unique(pair_keys(np.array(mention, np.int64), rows), True, True)
        return np.array(mention, np.int64)[first], rows[first], np.bincount(same, priors)


def known_rows(catalogue: Catalogue, ids: Sequence[str]) -> np.ndarray:
    rows = catalogue.resolve(ids)
    if (rows < 0).any():
        where = "is not in the knowledge base" if len(catalogue) else "is an id, and needs --kb"
        raise InputError(f"the candidate {ids[int(rows.argmin())]!r} {where}")
    return rows
