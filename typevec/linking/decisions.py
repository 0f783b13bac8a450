"""Answers that a person has given, which a linker honours."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike
from typing import Any

import xxhash

from typevec.errors import InputError
from typevec.files.fields import as_offset, as_text, is_missing
from typevec.files.memory import as_rows
from typevec.files.rows import Row, RowParser, cell_in, cell_of, labels_of
from typevec.files.source import ReadOptions, Source
from typevec.records import Mention, spelling
from typevec.support.storage import StrPath, checksum_of

log = logging.getLogger(__name__)


@lru_cache(4)  # a long document has many mentions
def _digest(text: str) -> int:
    return xxhash.xxh128_intdigest(text.encode(errors="replace"))


def key_of(row: Row, item: int, columns: Sequence[str]) -> Hashable:
    """Equal for the mentions that one decision covers. `columns` are those that are matched."""
    mention = row.items[item]
    assert isinstance(mention, Mention)
    is_name = row.kind == "name" or mention.words == mention.text
    cells = [cell_of(row, item, column) for column in columns] if is_name else ()
    return _digest(mention.text), mention.start, mention.end, *cells


@dataclass(eq=False)
class Decisions:
    """Labelled `rows`, and the labels of `spans` that name their text only by its id.

    A label is an id, or None for NIL. A span is (id, start, end, words).
    """

    rows: list[Row] = field(default_factory=list)
    spans: dict[tuple[str, int, int, str], str | None] = field(default_factory=dict)
    _by_key: dict[tuple[str, ...], dict[Hashable, str | None]] = field(
        default_factory=dict, repr=False
    )
    _places: dict[Hashable, set[tuple[int, int]]] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._places = defaultdict(set)
        for row, item, _ in self._labelled():
            if row.kind == "spans" and isinstance(mention := row.items[item], Mention):
                self._places[_digest(mention.text)].add((mention.start, mention.end))

    @classmethod
    def of(cls, given: "Decisions | StrPath | Iterable[Any]") -> "Decisions":
        """From a file, or from rows with a `gold`."""
        if isinstance(given, Decisions):
            return given
        if isinstance(given, str | PathLike):
            return cls.load(given)
        return cls([row for row in as_rows(given, "link") if {*labels_of(row)} - {""}])

    @classmethod
    def load(cls, path: StrPath, reading: ReadOptions | None = None) -> "Decisions":
        """`reading` is that of the input, whose columns a sheet of its results has too."""
        reading, rows, spans, parsers = reading or ReadOptions(), [], {}, {}
        is_read = has_labels = False
        for record in Source(path, "link", ReadOptions(keep=())).records():
            try:
                if isinstance(cells := record.cells, InputError):
                    raise InputError(cells.args[0])
                if not isinstance(cells, dict):
                    raise InputError(f"a row must be an object with fields, not {cells!r:.40}")
                own = {spelling(name): cell for name, cell in cells.items()}
                is_read, has_labels = True, has_labels or "gold" in own or "mentions" in own
                is_blank = "gold" not in own or (record.in_table and is_missing(own["gold"]))
                if is_blank and "mentions" not in own:
                    continue
                if not is_missing(own.get("start")) and not own.keys() & {
                    "text",
                    "context",
                    *map(spelling, reading.columns.values()),
                }:
                    start, end = (as_offset(name, own.get(name)) for name in ("start", "end"))
                    place = cell_in(own, "id"), start, end, cell_in(own, "mention")
                    spans[place] = as_text("gold", own["gold"]).strip() or None
                    continue
                if (names := tuple(own)) not in parsers:
                    renamed = {
                        k: c for k, c in reading.columns.items() if not c or spelling(c) in own
                    }
                    parsers[names] = RowParser("link", renamed, reading.context_columns)
                row = parsers[names](cells, record.number, in_table=record.in_table)
                rows += [row] * bool({*labels_of(row)} - {""})
            except InputError as error:
                raise InputError(f"{record.place}: {error}") from None
        if is_read and not has_labels:
            raise InputError(f"{path} has no `gold`; add that column, with an id or NIL in it")
        return cls(rows, spans)

    def _labelled(self) -> Iterator[tuple[Row, int, str | None]]:
        for row in self.rows:
            yield from ((row, at, own) for at, own in enumerate(labels_of(row)) if own != "")

    @property
    def labels(self) -> list[str | None]:
        return [*(label for *_, label in self._labelled()), *self.spans.values()]

    @property
    def key(self) -> str:
        """Changes whenever they do."""
        rows = [(key_of(row, item, ()), row.cells, label) for row, item, label in self._labelled()]
        return checksum_of(repr((rows, self.spans)).encode(errors="replace"))

    def __len__(self) -> int:
        return len(self.labels)

    def by_key(self, columns: Sequence[str]) -> dict[Hashable, str | None]:
        """Each label by its `key_of`. Those that contradict each other are left out."""
        if (columns := tuple(columns)) not in self._by_key:
            found: dict[Hashable, str | None] = {}
            torn: dict[Hashable, Any] = {}
            for row, item, label in self._labelled():
                if found.setdefault(key := key_of(row, item, columns), label) != label:
                    torn[key] = row.items[item]
            if torn:
                log.warning(
                    "The decisions on %d rows, such as %r, contradict each other and are not used",
                    *(len(torn), next(iter(torn.values())).words),
                )
            self._by_key[columns] = {key: own for key, own in found.items() if key not in torn}
        return self._by_key[columns]

    def of_rows(self, rows: Sequence[Row], columns: Sequence[str]) -> list[str | None]:
        """Each mention's label, and "" where it has none."""
        known, labels = self.by_key(columns), []
        for row in rows:
            for item, mention in enumerate(row.items):
                label = known.get(key_of(row, item, columns), "")
                if label == "" and self.spans and isinstance(mention, Mention):
                    label = self.spans.get((row.id, mention.start, mention.end, mention.words), "")
                labels.append(label)
        return labels

    def marked(self, document: Row) -> list[tuple[int, int]]:
        """The spans of a plain document that have a decision."""
        return sorted(self._places.get(_digest(document.text), ()))
