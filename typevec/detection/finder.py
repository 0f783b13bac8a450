"""Turns plain documents into rows of the mentions in them, a stretch at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby, pairwise, repeat
from typing import NamedTuple

import numpy as np

from typevec.detection.language import is_foreign
from typevec.detection.spans import Matches, choose
from typevec.files.rows import Row
from typevec.names.characters import Characters
from typevec.runtime.engine import Engine, Work
from typevec.runtime.reading import FoundMention, Layout
from typevec.support.chunks import chunks

_STRETCH = 30_000  # characters
_CHARACTERS_AN_ITEM = 20  # of the engine's chunk size
_AHEAD = 3  # chunks, so that the model has work while the last ones are linked
_CUTS = [re.compile(f"(?s).*{own}") for own in (r"\n\s*\n", r"[.!?。]\s", r"\s")]
_DOCUMENTS = count(1)

Lookup = Callable[[Characters], Matches]
Marked = Callable[[Row], Sequence[tuple[int, int]]]


class _Stretch(NamedTuple):
    row: Row
    start: int
    text: str


@dataclass
class Finder:
    """`on_foreign` hears of each text that the tagger cannot read. `marked` spans are mentions anyhow."""

    engine: Callable[[], Engine]
    on_foreign: Callable[[], None]
    lookup: Lookup | None = None
    marked: Marked | None = None

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Other rows pass through. A long document may give several, and one without names none."""
        for is_plain, own in groupby(rows, lambda row: row.kind == "plain"):
            yield from (self._found if is_plain else iter)(own)

    def _found(self, rows: Iterable[Row]) -> Iterator[Row]:
        engine = self.engine()
        stretches = (stretch for row in rows for stretch in _stretches(row))
        sizes = repeat(engine.chunk_size * _CHARACTERS_AN_ITEM)
        running: list[tuple[list[_Stretch], Layout, Work]] = []
        try:
            for chunk in filter(
                None, chunks(stretches, lambda own: ("", len(own.text) + 20), sizes)
            ):
                layout = Layout(engine.sequencer, [own.text for own in chunk])
                if len(layout.tokens):
                    running.append((chunk, layout, engine.tag(layout)))
                if len(running) > _AHEAD:
                    yield from self._finish(engine, *running.pop(0))
            while running:
                yield from self._finish(engine, *running.pop(0))
        finally:
            for *_, work in running:
                work.cancel()

    def _finish(
        self, engine: Engine, chunk: list[_Stretch], layout: Layout, work: Work
    ) -> Iterator[Row]:
        foreign = np.array([is_foreign(own.text) for own in chunk])
        if foreign.any():
            self.on_foreign()
        matches = self.lookup(layout.characters) if self.lookup else None
        reading, logits = engine.tagged(layout, work)
        shifts = np.array([own.start for own in chunk]) - layout.text_starts[:-1]
        marked = [
            (start - shift, end - shift)
            for own, shift in zip(chunk, shifts.tolist(), strict=True)
            for start, end in (self.marked(own.row) if self.marked else ())
            if own.start <= start < end <= own.start + len(own.text)
        ]
        spans = choose(layout, logits, matches, foreign, np.array(marked, np.int64).reshape(-1, 2))
        text, pools = layout.text_at(spans[:, 0]), layout.pools(*spans.T).tolist()
        placed = (spans + shifts[text, None]).tolist()
        bounds = text.searchsorted(range(len(chunk) + 1))
        for (row, *_), is_unread, (first, end) in zip(
            chunk, foreign.tolist(), pairwise(bounds), strict=True
        ):
            mentions = [
                FoundMention(
                    row.text,
                    *span,
                    id=row.id,
                    reading=reading if pool[0] >= 0 else None,
                    pool=pool,
                    is_foreign=is_unread,
                )
                for span, pool in zip(placed[first:end], pools[first:end], strict=True)
            ]
            if mentions:
                yield replace(row, kind="spans", items=mentions, text="")


def _stretches(row: Row) -> Iterator[_Stretch]:
    """Each ends with a paragraph if it can, or else with a sentence or a word."""
    row, start = replace(row, document=next(_DOCUMENTS)), 0
    while start < len(row.text):
        end = start + _STRETCH
        if end < len(row.text):
            cuts = (pattern.match(row.text, end - _STRETCH // 4, end) for pattern in _CUTS)
            end = next((cut.end() for cut in cuts if cut), end)
        yield _Stretch(row, start, row.text[start:end])
        start = end
