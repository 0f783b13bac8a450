"""Answers that a person has given, which a linker honours."""

import logging
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import orjson
import xxhash

from typevec.errors import InputError
from typevec.files.fields import FIELDS, as_offset, as_text, is_missing
from typevec.files.memory import as_rows
from typevec.files.rows import Row, RowParser, as_json, cell_in, cell_of, labels_of
from typevec.files.source import ReadOptions, Record, Source
from typevec.records import Mention, spelling
from typevec.support.storage import StrPath, checksum_of

log = logging.getLogger(__name__)

Span = tuple[str, int, int, str]  # id, start, end, words

_LONG_TEXT, _AROUND = 20_000, 2_000  # characters
_MADE_INERT = re.compile(r"'(?=[\t\r]|\s*[-+=@])")
_KEYINGS_KEPT = 8


@lru_cache(4)  # a long document has many mentions
def _digest(text: str) -> str:
    return xxhash.xxh128_hexdigest(text.encode(errors="replace"))


def is_name(row: Row, mention: Mention) -> bool:
    return row.kind == "name" or mention.words == mention.text


def key_of(row: Row, item: int, columns: Sequence[str]) -> tuple[Any, ...]:
    """Equal for the mentions that one decision covers. `columns` are those that are matched."""
    mention = row.items[item]
    assert isinstance(mention, Mention)
    match row.cells and row.cells.get("excerpt"):
        case {"of": str(digest), "at": int(at)}:
            return digest, at + mention.start, at + mention.end
    cells = [cell_of(row, item, column) for column in columns] if is_name(row, mention) else ()
    return _digest(mention.text), mention.start, mention.end, *cells


def alone(row: Row, item: int) -> Row:
    """The row with just one of its mentions."""
    return replace(row, items=row.items[item : item + 1], labels=row.labels[item : item + 1])


def as_decision(row: Row, item: int, gold: str | None, columns: Sequence[str]) -> dict[str, Any]:
    """A labelled row with the same key. Of a long text it holds an excerpt, and a digest."""
    fields = as_json(alone(row, item), [gold], columns)
    if len(text := fields.get("text", "")) > _LONG_TEXT:
        (span,) = fields["mentions"]
        at = max(0, span["start"] - _AROUND)
        fields["text"] = text[at : span["end"] + _AROUND]
        fields["excerpt"] = {"of": _digest(text), "at": at}
        span.update(start=span["start"] - at, end=span["end"] - at)
    own = fields["mentions"][0] if "mentions" in fields else fields
    cells = own.pop("attributes", {})
    # Under their own headings, which `calibrate --match` looks for, unless those mean a field
    plain = {c: cells.pop(c) for c in [*cells] if spelling(c) not in FIELDS | {*fields, "reviewed"}}
    return fields | plain | ({"attributes": cells} if cells else {})


def whole_lines(path: Path) -> tuple[list[bytes], bool]:
    """A JSON Lines file's, and whether a last one that a crash cut short has been left out."""
    *lines, last = path.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n")
    is_cut = last[:1] in (b"{", b"\0") and isinstance(_cells(last), InputError)
    if is_cut:
        log.warning("%s ends in half a line, which is left out: %.200r", path, last.strip(b"\0"))
    return lines + [last] * (bool(last) and not is_cut), is_cut


def records_of(path: Path, lines: Iterable[bytes]) -> Iterator[Record]:
    for number, line in enumerate(lines):
        if line.strip():
            yield Record(str(path), number + 1, number, _cells(line), False)


def _cells(line: bytes) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError as error:
        return InputError(f"broken JSON: {error.msg}")


@dataclass
class Reader:
    """`reading` is that of the input, whose columns a sheet of its results has too."""

    reading: ReadOptions = field(default_factory=ReadOptions)
    has_gold: bool | None = None  # None until a row is read
    _parsers: dict[tuple[str, ...], RowParser] = field(default_factory=dict)

    def __call__(self, record: Record) -> Row | tuple[Span, str | None] | None:
        """A labelled row, or a span without its text and its label, or None for no decision."""
        try:
            return self._read(record)
        except InputError as error:
            raise InputError(f"{record.place}: {error.args[0]}") from None

    def _read(self, record: Record) -> Row | tuple[Span, str | None] | None:
        if isinstance(cells := record.cells, InputError):
            raise cells
        if not isinstance(cells, dict):
            raise InputError(f"a row must be an object with fields, not {cells!r:.40}")
        if record.in_table and "entity_name" in cells:  # results, in which no formula may run
            cells = {
                name: cell[1:] if isinstance(cell, str) and _MADE_INERT.match(cell) else cell
                for name, cell in cells.items()
            }
        own = {spelling(name): cell for name, cell in cells.items()}
        # What `review` wrote has its fields in place, and its context joined.
        reading = ReadOptions() if "reviewed" in own and not record.in_table else self.reading
        self.has_gold = self.has_gold or "gold" in own or "mentions" in own
        is_blank = "gold" not in own or (record.in_table and is_missing(own["gold"]))
        if is_blank and "mentions" not in own:
            return None
        has_text = own.keys() & {"text", "context", *map(spelling, reading.columns.values())}
        if not is_missing(own.get("start")) and not has_text:
            start, end = (as_offset(name, own.get(name)) for name in ("start", "end"))
            gold = None if own["gold"] is None else as_text("gold", own["gold"]).strip()
            span = cell_in(own, "id"), start, end, cell_in(own, "mention")
            return None if gold == "" else (span, gold)
        if (names := tuple(own)) not in self._parsers:
            renamed = {k: c for k, c in reading.columns.items() if not c or spelling(c) in own}
            self._parsers[names] = RowParser("link", renamed, reading.context_columns)
        row = self._parsers[names](cells, record.number, in_table=record.in_table)
        return row if {*labels_of(row)} - {""} else None


@dataclass(eq=False)
class Decisions:
    """Labelled `rows`, and the labels of `spans` that name their text only by its id.

    A label is an id, or None for NIL.
    """

    rows: list[Row] = field(default_factory=list)
    spans: dict[Span, str | None] = field(default_factory=dict)
    _by_key: dict[tuple[str, ...], dict[Hashable, str | None]] = field(
        default_factory=dict, repr=False
    )
    _places: dict[Hashable, set[tuple[int, int]]] = field(init=False, repr=False)
    _by_id: dict[str, list[Span]] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._places = defaultdict(set)
        for row, item, _ in self._labelled():
            if row.kind == "spans":
                digest, start, end = key_of(row, item, ())
                self._places[digest].add((start, end))
        self._by_id = defaultdict(list)
        for span in self.spans:
            self._by_id[span[0]].append(span)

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
        path, read = Path(path), Reader(reading or ReadOptions())
        lines, is_cut = whole_lines(path) if path.suffix == ".jsonl" and path.is_file() else ([], 0)
        source = Source(path, "link", ReadOptions(keep=()))
        found = [*filter(None, map(read, records_of(path, lines) if is_cut else source.records()))]
        if read.has_gold is False:
            raise InputError(f"{path} has no `gold`; add that column, with an id or NIL in it")
        rows = [own for own in found if isinstance(own, Row)]
        return cls(rows, dict(own for own in found if not isinstance(own, Row)))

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
        if (known := self._by_key.get(columns := tuple(columns))) is not None:
            return known
        found: dict[Hashable, str | None] = {}
        torn: dict[Hashable, Any] = {}
        for row, item, label in self._labelled():
            earlier = found.setdefault(key := key_of(row, item, columns), label)
            if (earlier or "NIL") != (label or "NIL"):
                torn[key] = row.items[item]
        if torn:
            log.warning(
                "The decisions on %d rows, such as %r, contradict each other and are not used",
                *(len(torn), next(iter(torn.values())).words),
            )
        self._warn_of_lacking(columns)
        if len(self._by_key) >= _KEYINGS_KEPT:  # a server's callers choose their own columns
            self._by_key.clear()
        known = self._by_key[columns] = {key: own for key, own in found.items() if key not in torn}
        return known

    def _warn_of_lacking(self, columns: Sequence[str]) -> None:
        named = [row for row in self.rows if row.kind == "name"]
        for column in columns if named and not self._by_key else ():
            if not any(cell_of(row, 0, column) for row in named):
                log.warning(
                    "No decision has a %r, so they cover only rows where that is empty; "
                    "match the columns that they were made with",
                    column,
                )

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
        spans, text = self._by_id.get(document.id, ()), document.text
        by_id = {
            (start, end) for _, start, end, words in spans if words and text[start:end] == words
        }
        return sorted(by_id.union(self._places.get(_digest(text), ())))
