"""The linker: mentions in, links out."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.files.frames import through_frame
from typevec.files.memory import as_rows, is_frame, row_chunks
from typevec.files.results import with_keys, with_ranks
from typevec.files.rows import Row
from typevec.index.index import Index
from typevec.linking import links, scoring, trust
from typevec.linking.evidence import Evidence, known_rows
from typevec.linking.links import Link
from typevec.linking.pairs import Pairs
from typevec.linking.ranking import Ranking
from typevec.linking.spotting import find_names
from typevec.model.rules import Rules
from typevec.records import Entity, Item, Mention, as_candidates
from typevec.support import storage
from typevec.vectors import TypeVectors

_HINT_MISSED = 0.03  # how often the model gives no sign of a type that an entity has


@dataclass(frozen=True)
class LinkOptions:
    """`top` is how many candidates are listed, and `type` one that the entities should have.

    `min_confidence` replaces the default decision, the likeliest answer, by a threshold on the
    best candidate. `cosine_only` is the paper's method.
    """

    top: int = 5
    explain: bool = False
    cosine_only: bool = False
    min_confidence: float | None = None
    type: str | None = None

    def __post_init__(self) -> None:
        if self.top < 1:
            raise InputError(f"top is {self.top}; it must be at least 1")
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise InputError(f"min_confidence is {self.min_confidence}; it must lie in [0, 1]")
        if self.cosine_only and (self.min_confidence is not None or self.type):
            raise InputError("ranking by cosine only takes neither a least confidence nor a type")


class Linker:
    """Links mentions to an index's entities, or to the candidates that they carry.

    Keyword options are those of `LinkOptions`; `link` can override them for one call.
    """

    def __init__(self, encoder: Encoder, index: Index | None = None, **options: Any) -> None:
        self.has_index = index is not None
        self.index = Index.build([], encoder) if index is None else index
        self.encoder = self.index.fit_encoder(encoder)
        self.options = LinkOptions(**options)
        self._proved: tuple[object, trust.Trust] | None = None
        if self.options.type:
            self.index.type_id(self.options.type)

    def link(self, mentions: Any, **options: Any) -> Any:
        """A list with one `Link` a mention, in order. A `str` is a plain document, whose names are found.

        A table in gives an Arrow table out. `columns`, `context_columns` and `keep` apply to one.
        """
        if not is_frame(mentions):
            return list(self.stream(mentions, **options))
        reading: dict[str, Any] = {
            k: options.pop(k) for k in ("columns", "context_columns", "keep") if k in options
        }
        return through_frame(
            mentions, "link", reading, partial(self.link_rows, **options), self.check
        )

    def with_rules(self, rules: Rules | None) -> "Linker":
        """The same linker, with other rules."""
        return self.with_encoder(self.encoder.with_rules(rules))

    def with_encoder(self, encoder: Encoder) -> "Linker":
        """The same linker, with a copy of its encoder."""
        other = copy.copy(self)
        other.encoder = encoder
        return other

    def stream(self, mentions: Iterable[Any], **options: Any) -> Iterator[Link]:
        for table in self.link_rows(as_rows(mentions, "link"), **options):
            yield from links.to_links(table)

    def link_rows(
        self, rows: Iterable[Row], kept: Mapping[str, pa.DataType] | None = None, **options: Any
    ) -> Iterator[pa.Table]:
        """Links as Arrow tables, a chunk at a time."""
        chosen = replace(self.options, **options)
        for chunk, evidence in self.evidence(rows):
            yield self.table(chunk, evidence, chosen, kept)

    def table(
        self,
        rows: Sequence[Row],
        evidence: Evidence,
        options: LinkOptions,
        kept: Mapping[str, pa.DataType] | None = None,
    ) -> pa.Table:
        return with_keys(rows, self.decide(evidence, options), kept or {})

    def check(self, row: Row) -> None:
        """Refuse a row that cannot be linked."""
        for mention in row.items:
            assert isinstance(mention, Mention)
            given = as_candidates(mention.candidates or ())
            if ids := [c.entity for c in given if isinstance(c.entity, str)]:
                known_rows(self.index.catalogue, ids)
        lacks = row.kind == "plain" or any(getattr(m, "candidates", ()) is None for m in row.items)
        if lacks and not self.has_index:
            raise InputError("a mention with no candidates needs a knowledge base: give --kb")

    def evidence(self, rows: Iterable[Row]) -> Iterator[tuple[list[Row], Evidence]]:
        """Embed chunks of rows, with their inline entities, while earlier ones are being linked."""
        # Linking is mostly one thread's work. Small chunks let the other cores embed meanwhile,
        # and large ones let inline entities be embedded once.
        size = max(1, self.encoder.rows_at_once() // (8 if self.has_index else 1))
        chunks = row_chunks(map(self._with_names_found, rows), size)
        tagged = (((chunk, own), own) for chunk in chunks for own in [_items(chunk)])
        for (chunk, items), vectors in self.encoder.pipeline(tagged):
            senders = [row.sender for row in chunk for _ in row.items]
            yield chunk, self._evidence(items, vectors, senders)

    def decide(self, evidence: Evidence, options: LinkOptions) -> pa.Table:
        """One row for each of the evidence's mentions."""
        if options.cosine_only:
            pairs, parts = evidence.gather_for_cosine(), None
            ranking = Ranking.of(evidence, pairs, pairs["cosine"].astype(np.float64), options.top)
        else:
            pairs = self.gather(evidence, options.type)
            parts = self._parts(evidence, pairs)
            ranking = Ranking.of(evidence, pairs, parts.sum(axis=1), options.top)
            ranking.weigh_nil(self._doubt(evidence), options.min_confidence)
        table = ranking.table(
            ranking.explanations(self.encoder.types, parts) if options.explain else {}
        )
        if options.explain and (rules := self.encoder.rules):
            fired = [[rules.rules[at].name for at in own] for own in rules.fired(evidence.mentions)]
            table = table.append_column("rules", pa.array(fired, pa.list_(pa.string())))
        return with_ranks(table, options.top)

    def gather(self, evidence: Evidence, hint: str | None = None) -> Pairs:
        """The candidates of each mention, with all their signals."""

        def score(pairs: Pairs) -> np.ndarray:
            return np.asarray(self._parts(evidence, pairs).sum(axis=1))

        if hint is None:
            return evidence.gather(score)
        pairs = evidence.gather(score, confident=np.inf)  # the sure one may be of another type
        has_type = self.index.probability(*evidence.vectors(pairs.row), hint)
        support = np.log(_HINT_MISSED + (1 - _HINT_MISSED) * has_type)
        # A hint mostly ranks. Where no namesake has the type, the model may just not know them.
        named = pairs["exact name"] + pairs["same words"] + pairs["misspelling"] > 0
        best = pairs.greatest(np.where(named, support, -np.inf))
        pairs["type hint"] = support - np.where(np.isfinite(best), best, 0) * (
            1 - self.trust.types / 2
        )
        return pairs

    @property
    def trust(self) -> trust.Trust:
        """What types prove on this index's own names. Measured once, and again after a change."""
        catalogue = self.index.catalogue
        if self._proved is None or self._proved[0] is not catalogue:
            plain = self.encoder.with_rules(None)
            proved = trust.prove(
                catalogue, self._table, lambda ms: self._evidence(ms, plain.embed(ms))
            )
            self._proved = catalogue, proved
        return self._proved[1]

    def weights(self, given: bool = False) -> np.ndarray:
        """The weight of each of SIGNALS, for candidates that are found or for those given."""
        if own := (self.index.header.scoring or {}).get("given" if given else "found"):
            return scoring.as_array(own)
        if given:
            return scoring.blend(self._table, "given", self.trust.types if len(self.index) else 1)
        return self.trust.weights(self._table)

    def _doubt(self, evidence: Evidence) -> np.ndarray:
        """For each mention. Weights from `calibrate` have met such cases, and need none."""
        if evidence.given.all() or "found" in (self.index.header.scoring or {}):
            return np.zeros(len(evidence.given))
        return np.where(evidence.given, 0, scoring.DOUBT.get(self.trust.situation, 0))

    def _parts(self, evidence: Evidence, pairs: Pairs) -> np.ndarray:
        """Each signal's part of each pair's log-odds, [pairs, SIGNALS]."""
        parts = np.zeros(pairs.signals.shape)
        for given in np.unique(evidence.given[pairs.mention]).tolist():
            own = evidence.given[pairs.mention] == given
            readable = evidence.readable[pairs.mention]
            parts[own & readable] = pairs.signals[own & readable] * self.weights(given)
            if (own & ~readable).any():  # its types say nothing of it
                situation = "given" if given else self.trust.situation
                wary = scoring.blend(self._table, situation, 0)
                parts[own & ~readable] = pairs.signals[own & ~readable] * wary
        return parts

    @property
    def ranker_key(self) -> str:
        return storage.checksum_of(repr(self._table).encode())

    @cached_property
    def _table(self) -> scoring.Table:
        return scoring.load_table(self.encoder.model.folder)

    def _with_names_found(self, row: Row) -> Row:
        if not self.has_index:
            self.check(row)
        if row.kind != "plain":
            return row
        spans = find_names(self.index.catalogue, row.text)
        return replace(row, items=[Mention(row.text, *span, id=row.id) for span in spans])

    def _evidence(
        self, items: Sequence[Item], vectors: TypeVectors, senders: Sequence[int] = ()
    ) -> Evidence:
        mentions = [item for item in items if isinstance(item, Mention)]
        inline = [item for item in items if isinstance(item, Entity)]
        return Evidence(
            self.index.catalogue,
            mentions,
            senders or [0] * len(mentions),
            vectors,
            self.index.queries(vectors[: len(mentions)]),
            self.encoder.can_read([mention.words for mention in mentions]),
            inline,
            self.index.normalise(vectors[len(mentions) :].cut(self.index.catalogue.k)),
            self.encoder.mentions.device.gpu,
        )


def _items(rows: Sequence[Row]) -> list[Item]:
    """The mentions, then each inline entity once."""
    mentions = [item for row in rows for item in row.items if isinstance(item, Mention)]
    given = (c.entity for m in mentions if m.candidates for c in as_candidates(m.candidates))
    return [*mentions, *dict.fromkeys(entity for entity in given if isinstance(entity, Entity))]
