"""The decisions file of a review: JSON Lines, with one row a decision."""

import datetime
import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import orjson

from typevec.errors import InputError, TypevecError
from typevec.files.results import to_json
from typevec.files.rows import Row, labels_of
from typevec.files.source import ReadOptions
from typevec.linking.decisions import (
    Decisions,
    Reader,
    as_decision,
    key_of,
    records_of,
    whole_lines,
)
from typevec.records import spelling
from typevec.support import storage


class ChangedElsewhere(TypevecError):
    """Writing now could lose what another program has written."""


class Journal:
    """A change is on the disk when its call returns. If it fails, nothing has changed.

    A new decision is appended, and any other change replaces the file. `columns` are matched.
    """

    def __init__(
        self, path: Path, columns: Sequence[str] = (), reading: ReadOptions | None = None
    ) -> None:
        if path.suffix != ".jsonl":
            raise InputError(f"{path}: a review keeps its decisions as JSON Lines; name a .jsonl")
        folder = next(own for own in path.resolve().parents if own.exists())
        if not folder.is_dir() or not storage.is_writable(folder):
            raise InputError(f"{path} cannot be written; keep the decisions in another folder")
        self.path, self._columns, self._read = path, columns, Reader(reading or ReadOptions())
        self._state = self._found_state()
        lines, is_cut = whole_lines(path) if path.exists() else ([], False)
        # By a number that rises with each line, and is not used again
        self._lines: dict[int, bytes] = {}
        self._rows: dict[int, Row] = {}
        self._places: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)  # line, mention
        self._count = 0
        for record in records_of(path, lines):
            if isinstance(row := self._read(record), tuple):
                raise InputError(f"{record.place}: a review needs each decision's `text` too")
            self._note(lines[record.number], row)
        if self._read.has_gold is False:
            raise InputError(f"{path} holds rows with no `gold`, so it is no file of decisions")
        self._must_replace = not path.exists() or path.read_bytes()[-1:] not in (b"", b"\n")
        if is_cut:
            self._replace(self._lines)

    @property
    def decisions(self) -> Decisions:
        return Decisions([*self._rows.values()])

    def age(self, key: Hashable) -> int:
        """Higher for a later decision."""
        return self._places[key][-1][0]

    def decide(self, row: Row, item: int, gold: str | None) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        line = to_json(as_decision(row, item, gold, self._columns) | {"reviewed": now})
        self._change(key_of(row, item, self._columns), line)

    def undo(self, key: Hashable) -> None:
        if key in self._places:
            self._change(key, None)

    def _change(self, key: Hashable, line: bytes | None) -> None:
        if self._found_state() != self._state:
            raise ChangedElsewhere(
                f"another program has changed {self.path}; start the review again to go on"
            )
        edited = self._without(key)
        if edited or self._must_replace:
            self._replace(self._lines | edited | {self._count: line or b""})
        elif line:
            self._append(line)
        self._places.pop(key, None)
        for number, own in edited.items():
            self._lines[number] = own
            if (row := self._parsed(own)) is None:
                del self._rows[number]
            else:
                self._rows[number] = row
        if line:
            self._note(line, self._parsed(line))

    def _without(self, key: Hashable) -> dict[int, bytes]:
        """The lines that hold a key's label, without it. Most are then empty."""
        edited: dict[int, bytes] = {}
        for number, item in self._places.get(key, ()):
            if len(self._rows[number].items) == 1:
                edited[number] = b""
                continue
            cells = orjson.loads(edited.get(number, self._lines[number]))
            span = next(own for name, own in cells.items() if spelling(name) == "mentions")[item]
            del span[next(name for name in span if spelling(name) == "gold")]
            edited[number] = to_json(cells)
        return edited

    def _parsed(self, line: bytes) -> Row | None:
        row = next(map(self._read, records_of(self.path, [line])), None)
        assert not isinstance(row, tuple)
        return row

    def _note(self, line: bytes, row: Row | None) -> None:
        number, self._count = self._count, self._count + 1
        self._lines[number] = line
        if row:
            self._rows[number] = row
            for item in (at for at, label in enumerate(labels_of(row)) if label != ""):
                self._places[key_of(row, item, self._columns)].append((number, item))

    def _append(self, line: bytes) -> None:
        self._must_replace = True  # if this fails, it may leave a part of the line
        try:
            with self.path.open("ab") as file:
                file.write(line + b"\n")
                file.flush()
                os.fsync(file.fileno())
            self._must_replace = False
        finally:
            self._state = self._found_state()

    def _replace(self, lines: dict[int, bytes]) -> None:
        with storage.atomic(self.path) as scratch:
            scratch.write_bytes(b"".join([line + b"\n" for line in lines.values() if line]))
        self._state, self._must_replace = self._found_state(), False

    def _found_state(self) -> tuple[int, int] | None:
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return None
        return found.st_size, found.st_mtime_ns
