"""Tokenising in several processes. One would leave a GPU waiting, however many threads it had."""

import multiprocessing
import weakref
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from typevec.errors import TypevecError
from typevec.model.folder import Spec
from typevec.records import Entity, Item, Mention
from typevec.runtime.sequences import LONG_TEXT, Sequencer, Sequences
from typevec.runtime.tokens import TextTokenizer
from typevec.support.processes import become_worker

_FEWEST_ITEMS = 8192  # below this, starting the processes takes longer than the work
_MOST_PROCESSES = 16
_IDLE_SECONDS = 30

# An item's own pickle is slow to make, and holds its candidates and aliases.
Fields = tuple[str, int, int, str] | tuple[str, str]


class SharedSequencer:
    """A `Sequencer` that shares large calls among processes, which end when they are idle."""

    def __init__(self, sequencer: Sequencer, processes: int) -> None:
        self._sequencer = sequencer
        self._processes = min(processes, _MOST_PROCESSES)

    def __call__(self, items: Sequence[Item]) -> Sequences:
        if (
            len(items) < _FEWEST_ITEMS
            or self._processes < 2
            or multiprocessing.current_process().daemon  # which may have no children
        ):
            return self._sequencer(items)
        fields: list[Fields] = [
            (i.text, i.start, i.end, i.document_title)
            if isinstance(i, Mention)
            else (i.name, i.description)
            for i in items
        ]
        if any(len(own[0]) > LONG_TEXT for own in fields):  # each would tokenise all of a book
            return self._sequencer(items)
        from loky import BrokenProcessPool

        parts = [fields[start:end] for start, end in pairwise(_cuts(fields, 2 * self._processes))]
        try:
            return Sequences.concatenate(list(self._pool.map(_sequence, parts)))
        except BrokenProcessPool:
            self.__dict__.pop("_pool", None)
            raise TypevecError("a tokenising process died, perhaps for lack of memory") from None

    @cached_property
    def _pool(self) -> Any:
        # Unlike the standard library's, these processes do not run the user's main module again.
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(
            self._processes,
            timeout=_IDLE_SECONDS,
            initializer=_start,
            initargs=(self._sequencer.spec, self._sequencer.tokenizer.definition),
            env={"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"},
        )
        weakref.finalize(self, pool.shutdown, wait=False)  # before Python takes its modules apart
        return pool


def _cuts(fields: list[Fields], parts: int) -> list[int]:
    """About even parts, with a document's mentions in one."""
    size, cuts = -(-len(fields) // parts), [0]
    while (at := cuts[-1] + size) < len(fields):
        while at < len(fields) and fields[at][0] == fields[at - 1][0]:
            at += 1
        cuts.append(at)
    return cuts if cuts[-1] == len(fields) else [*cuts, len(fields)]


_sequencer: Sequencer


def _start(spec: Spec, tokenizer: str) -> None:
    global _sequencer
    become_worker()
    _sequencer = Sequencer(spec, TextTokenizer(tokenizer))


def _sequence(fields: list[Fields]) -> Sequences:
    return _sequencer(
        [Entity(*f) if len(f) == 2 else Mention(*f[:3], document_title=f[3]) for f in fields]
    )
