"""An input's mentions and their links. Those that one decision covers are one case."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from typevec.files.results import with_keys
from typevec.files.rows import Row
from typevec.linking.decisions import Decisions, key_of
from typevec.linking.linker import Linker
from typevec.records import Mention
from typevec.runtime.reading import FoundMention

CANDIDATES = 9  # one for each digit key

Progress = Callable[[int], object]  # mentions so far


def link_all(
    linker: Linker, rows: Iterable[Row], decisions: Decisions, progress: Progress
) -> tuple[list[Row], pa.Table]:
    """The rows with their names found, and the linker's own answer for each mention.

    `decisions` only see to it that their spans are among the names.
    """
    options = replace(linker.options, top=CANDIDATES, decisions=None)
    found, tables, done = list[Row](), [], 0
    for batch in linker.batches(rows, replace(options, decisions=decisions)):
        tables.append(linker.table(batch, options))
        found += map(_without_reading, batch.rows)
        progress(done := done + len(batch))
    return found, pa.concat_tables(tables).combine_chunks()


def _without_reading(row: Row) -> Row:
    """The model's reading of a whole corpus would fill the memory."""
    if not row.items or not isinstance(row.items[0], FoundMention):
        return row
    return replace(row, items=[replace(own, reading=None, pool=()) for own in row.items])  # type: ignore[call-arg]


class Cases:
    """Numbered as they first appear. `ids` stay the same from one run to the next."""

    def __init__(self, rows: Sequence[Row], columns: Sequence[str]) -> None:
        self.rows, self.keys, self._firsts = rows, list[Any](), list[tuple[Row, int]]()
        numbers: dict[Any, int] = {}
        case = []
        for row in rows:
            for item in range(len(row.items)):
                case.append(numbers.setdefault(key := key_of(row, item, columns), len(numbers)))
                if case[-1] == len(self.keys):
                    self.keys.append(key)
                    self._firsts.append((row, item))
        self.of_mention = np.array(case, np.int64)
        _, self.first, self.sizes = np.unique(self.of_mention, True, return_counts=True)
        self.ids = [xxhash.xxh128_hexdigest(ascii(key).encode()) for key in self.keys]
        self.numbers = {own: number for number, own in enumerate(self.ids)}

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, case: int) -> tuple[Row, int]:
        """Its first mention's row, and that mention's place in it."""
        return self._firsts[case]

    def mention(self, case: int) -> Mention:
        row, item = self[case]
        mention = row.items[item]
        assert isinstance(mention, Mention)
        return mention

    def holding(self, words: str) -> np.ndarray:
        """Whether each case's name holds these, in any letter case."""
        return pc.match_substring(self._names, words, ignore_case=True).to_numpy(False)

    @cached_property
    def _names(self) -> pa.Array:
        return pa.array([self.mention(case).words for case in range(len(self))], pa.large_string())

    def table(
        self, links: pa.Table, decided: np.ndarray, answers: pa.Table, kept: Mapping[str, Any]
    ) -> pa.Table:
        """Each row's results: `answers` for the cases that are `decided`, and else `links`."""
        place = np.full(len(self), -1)
        place[decided] = len(links) + np.arange(len(decided))
        own = place[self.of_mention]
        links = links.append_column("decided", pa.array(np.zeros(len(links), bool)))
        both = pa.concat_tables([links.select(answers.column_names), answers])
        return with_keys(self.rows, both.take(np.where(own < 0, np.arange(len(own)), own)), kept)
