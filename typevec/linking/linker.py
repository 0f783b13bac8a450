"""The linker: mentions in, links out."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, groupby, pairwise, repeat
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from typevec.attributes.matches import Listed, Match, listed, matches_of
from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.files.frames import FrameSource
from typevec.files.memory import as_rows, is_frame, weight_of
from typevec.files.results import with_keys, with_ranks
from typevec.files.rows import Row
from typevec.files.sheets import Sheet, as_single_rows
from typevec.files.source import ReadOptions
from typevec.index.index import Index
from typevec.index.lookup import Lookup
from typevec.linking.advice import advise
from typevec.linking.batch import Batch, known_rows, sections
from typevec.linking.decisions import Decisions
from typevec.linking.documents import by_document
from typevec.linking.labelled import Golds
from typevec.linking.links import Link, link_table, to_links
from typevec.linking.lookalikes import allowance
from typevec.linking.pairs import Pairs
from typevec.linking.ranker import Ranker
from typevec.linking.retrieval import for_cosine, retrieve
from typevec.linking.signals.groups import measure
from typevec.model.rules import Rules
from typevec.support.chunks import chunks
from typevec.support.processes import reuse_freed_memory, usable_cores
from typevec.support.threads import mapped

_MOST_AT_ONCE = 8192
_THREADS = 2  # more would only wait for the interpreter
_SHARED, _OF_A_SHEET = 1000, 5000  # rows: from which threads share a sheet, and in one batch
_DECIDED = 40  # log-odds, which round to certainty
_HINT_MISSED = 0.03  # how often the model gives no sign of a type that an entity has

RowOrSheet = TypeVar("RowOrSheet", bound=Row | Sheet)


@dataclass(frozen=True)
class LinkOptions:
    """`top` is how many candidates are listed, and `type` one that the entities should have.

    `min_confidence` replaces the default decision, the likeliest answer, by a threshold on the
    best candidate. `cosine_only` is the paper's method. `match` and `require` name columns to compare
    with attributes, as `COLUMN` or `COLUMN=ATTRIBUTE`, and `show` attributes to return.
    `by_document` gives one link for each entity of a document, with its `count`.
    `decisions` are labelled rows to honour, or their file.
    """

    top: int = 5
    explain: bool = False
    cosine_only: bool = False
    min_confidence: float | None = None
    type: str | None = None
    match: Listed = None
    require: Listed = None
    show: Listed = None
    by_document: bool = False
    decisions: Any = None

    @property
    def matches(self) -> tuple[Match, ...]:
        return matches_of(self.match, self.require)

    @property
    def typed(self) -> bool:
        """Whether the model reads even bare names."""
        return self.explain or self.cosine_only

    def __post_init__(self) -> None:
        if self.decisions is not None:
            object.__setattr__(self, "decisions", Decisions.of(self.decisions))
        if self.cosine_only and (self.matches or self.decisions is not None):
            raise InputError("ranking by cosine only matches no columns, and takes no decisions")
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

    def __init__(
        self,
        encoder: Encoder,
        index: Index | None = None,
        *,
        ranker: Ranker | None = None,
        **options: Any,
    ) -> None:
        reuse_freed_memory()
        self.has_index = index is not None
        self.index = Index.build([], encoder) if index is None else index
        self.encoder = self.index.fit_encoder(encoder)
        self.model_ranker = ranker or Ranker.load(self.encoder.model.folder)
        self.options = LinkOptions(**options)
        if self.options.type:
            self.index.type_id(self.options.type)
        self._lookup = Lookup(self.index.catalogue)
        self.check_options(self.options)

    def check_options(self, options: LinkOptions) -> None:
        if self.has_index:
            wanted = [*(match.attribute for match in options.matches), *listed(options.show)]
            self.index.check_attributes(wanted)
        if (
            self.has_index
            and options.decisions is not None
            and self.encoder.notices.is_new(options.decisions)
        ):
            ids = [own for own in options.decisions.labels if own and own.upper() != "NIL"]
            if gone := [*compress(ids, self.index.catalogue.resolve(ids) < 0)]:
                self.encoder.notices.say(
                    f"{len(gone):,} decisions are not used, since the knowledge base lacks their "
                    f"entities: {', '.join(map(repr, [*dict.fromkeys(gone)][:10]))}"
                )

    @property
    def ranker(self) -> Ranker:
        """The model's, with the index's calibration."""
        history = self.index.header.calibrations
        return self.model_ranker.adjusted(history[-1].weights) if history else self.model_ranker

    def link(self, mentions: Any, **options: Any) -> Any:
        """A list with one `Link` a mention, in order. A `str` is a plain document, whose names are found.

        A table in gives an Arrow table out. `columns`, `context_columns` and `keep` apply to one.
        """
        if not is_frame(mentions):
            return list(self.stream(mentions, **options))
        reading: dict[str, Any] = {
            k: options.pop(k) for k in ("columns", "context_columns", "keep") if k in options
        }
        needed = [match.column for match in replace(self.options, **options).matches]
        source = FrameSource(mentions, "link", ReadOptions(**reading), needed)
        rows = source.sheets(check=self.check)
        return pa.concat_tables(self.link_rows(rows, source.kept, **options))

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
            yield from to_links(table)

    def link_rows(
        self,
        rows: Iterable[Row | Sheet],
        kept: Mapping[str, pa.DataType] | None = None,
        **options: Any,
    ) -> Iterator[pa.Table]:
        """Links as Arrow tables, a batch at a time."""
        chosen = replace(self.options, **options)
        self.check_options(chosen)
        first = [next(batches := self.batches(rows, chosen))]
        threads = self._threads(first[0])
        tables = mapped(
            lambda batch: with_keys(
                batch.sheet or batch.rows, self.table(batch, chosen), kept or {}
            ),
            chain((first.pop() for _ in range(1)), batches),  # so that nothing holds on to it
            threads,
        )
        yield from by_document(tables) if chosen.by_document else tables

    def _threads(self, first: Batch) -> int:
        """A second thread helps where the model leaves it a core, or the first is finding names."""
        runner = self.encoder.mentions
        is_reading = runner.device.gpu is None and bool(first.typed.any())
        is_reading &= not any(row.document for row in first.rows[:1])
        cores = (runner.threads or usable_cores()) // (4 if is_reading else 1)
        return min(_THREADS, max(1, cores))

    def check(self, row: RowOrSheet) -> RowOrSheet:
        """The row, unless it cannot be linked."""
        is_open = isinstance(row, Sheet) or row.kind == "plain"
        given = [getattr(mention, "candidates", None) for mention in getattr(row, "items", ())]
        if any(given) and (
            ids := [c.entity for own in given for c in own or () if isinstance(c.entity, str)]
        ):
            known_rows(self.index.catalogue, ids)
        if not self.has_index and (is_open or None in given):
            raise InputError("a mention with no candidates needs a knowledge base: give --kb")
        return row

    def with_names(self, rows: Iterable[Row], decisions: Decisions | None = None) -> Iterator[Row]:
        """The rows, with the mentions of each plain document found."""
        if self._lookup.catalogue is not self.index.catalogue:
            self._lookup = Lookup(self.index.catalogue)
        marked = None if decisions is None else decisions.marked
        return self.encoder.with_names(rows, self._lookup if self.has_index else None, marked)

    def batches(
        self, rows: Iterable[Row | Sheet], options: LinkOptions | None = None
    ) -> Iterator[Batch]:
        """One or more. Types have no part in a bare name's link, so the model reads those only to explain."""
        options = options or self.options
        if options.typed or options.decisions is not None or self.encoder.rules:
            rows = as_single_rows(rows)
        runs = groupby(rows, lambda own: isinstance(own, Sheet))
        for is_sheet, own in chain([next(runs, (False, iter(())))], runs):
            make: Any = self._of_sheets if is_sheet else self._of_rows
            for batch in make(own, options):
                advise(batch, self.encoder.notices)
                taken_off = allowance(batch.catalogue, batch.matches, self.model_ranker)
                yield replace(batch, allowance=taken_off) if taken_off else batch

    def _of_sheets(self, sheets: Iterable[Sheet], options: LinkOptions) -> Iterator[Batch]:
        """Even parts, so that the threads end together. A row has more candidates with columns or a type."""
        most = _OF_A_SHEET // (3 if options.matches or options.type else 1)
        for sheet in sheets:
            turns = math.ceil(len(sheet) / (_THREADS * most))
            count = _THREADS * turns if len(sheet) >= _SHARED else 1
            for start, end in pairwise(len(sheet) * at // count for at in range(count + 1)):
                yield Batch.of_sheet(self.index.catalogue, sheet.part(start, end), options.matches)

    def _of_rows(self, rows: Iterable[Row], options: LinkOptions) -> Iterator[Batch]:
        """The model reads the next chunk while this one is being linked."""
        # A small first chunk lets the other cores embed while it is linked. Large ones cost less a
        # mention, and let inline entities be embedded once.
        most = min(self.encoder.rows_at_once(), _MOST_AT_ONCE)
        sizes = chain([most // 4 or 1, most // 2 or 1] * self.has_index, repeat(most))
        rows = rows if self.has_index else map(self.check, rows)
        documents = sections(self.with_names(rows, options.decisions))
        cut = chunks(documents, lambda own: ("", sum(map(weight_of, own))), sizes)
        batches = (
            Batch.of(
                self.index.catalogue, chunk, options.typed, self.encoder.rules, options.matches
            )
            for chunk in cut
        )
        for batch, vectors in self.encoder.pipeline((batch, batch.to_read) for batch in batches):
            yield batch.with_types(vectors, self.index, self.encoder)

    def table(self, batch: Batch, options: LinkOptions) -> pa.Table:
        """One row for each of the batch's mentions."""
        hint = partial(self._hint, batch, options.type) if options.type else None
        golds = None
        if options.decisions is not None:
            columns = [match.column for match in batch.matches]
            golds = Golds.of(batch, options.decisions.of_rows(batch.rows, columns))
            batch = replace(
                batch, decided=batch.catalogue.rows_of([own or "" for own in golds.ids])
            )
        pairs, names = retrieve(batch, hint, by_type=options.cosine_only)
        parts = None
        if options.cosine_only:
            pairs = for_cosine(batch, pairs)
        else:
            parts = self.ranker.parts(measure(batch, pairs, names))
            if hint:  # it mostly ranks: if no namesake has the type, the model may not know them
                best = pairs.greatest(
                    np.where(pairs["exact"], support := hint(pairs), -np.inf), -np.inf
                )
                parts["type hint"] = support - 0.75 * np.where(np.isfinite(best), best, 0)
        decided = None if golds is None or parts is None else _honour(batch, pairs, parts, golds)
        table = link_table(
            batch,
            pairs,
            parts,
            options.top,
            options.min_confidence,
            options.explain,
            listed(options.show),
            decided,
        )
        if options.explain and (rules := self.encoder.rules):
            fired = [[rules.rules[at].name for at in own] for own in rules.fired(batch.mentions)]
            table = table.append_column("rules", pa.array(fired, pa.list_(pa.string())))
        return with_ranks(table, options.top)

    def _hint(self, batch: Batch, name: str, pairs: Pairs) -> np.ndarray:
        has_type = self.index.probability(*batch.vectors(pairs.row), name)
        return np.log(_HINT_MISSED + (1 - _HINT_MISSED) * has_type)


def _honour(batch: Batch, pairs: Pairs, parts: dict[str, np.ndarray], golds: Golds) -> np.ndarray:
    """Add a part that settles the mentions with a decision, and say which those are."""
    is_chosen = np.array(batch.labels(pairs.row, "id"), object) == golds.ids[pairs.mention]
    is_found = np.bincount(pairs.mention, is_chosen, len(batch)) > 0
    decided = golds.is_labelled & ~golds.is_unknown & (is_found | ~golds.ids.astype(bool))
    parts["decision"] = np.where(is_chosen, _DECIDED, -_DECIDED) * decided[pairs.mention]
    return decided
