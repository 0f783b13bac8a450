"""Keeps engines working on the next chunks while the caller uses one."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from typevec.records import Entity, Item
from typevec.runtime.engine import Engine, Pending
from typevec.runtime.reading import FoundMention
from typevec.runtime.sessions import POOL, Arrays, Request

T = TypeVar("T")

Parts = list[tuple[list[int], Pending]]  # each engine's share of a chunk, with its rows there


def overlap(
    engines: Sequence[Engine], chunks: Iterable[tuple[T, Sequence[Item]]], request: Request
) -> Iterator[tuple[T, Arrays]]:
    """Each chunk's tag and outputs, in order. A second engine takes the entities."""
    running: deque[tuple[T, Parts]] = deque()

    def finish(keep: int) -> Iterator[tuple[T, Arrays]]:
        while len(running) > keep:
            yield running[0][0], _collect(running[0][1])
            running.popleft()

    try:
        for tag, items in chunks:
            running.append((tag, _submit(engines, items, request)))
            yield from finish(engines[0].chunks_ahead)
        yield from finish(0)
    finally:
        for _, parts in running:
            for _, pending in parts:
                pending.cancel()


def _submit(engines: Sequence[Engine], items: Sequence[Item], request: Request) -> Parts:
    if len(engines) == 1 and FoundMention not in map(type, items):
        return [([], engines[0].submit(items, request))] if items else []
    rows: list[list[int]] = [[], [], []]
    for row, item in enumerate(items):
        reading = item.reading if isinstance(item, FoundMention) else None
        is_read = reading and reading.reader is engines[0].sequencer
        rows[2 if is_read else isinstance(item, Entity)].append(row)
    ways = (engines[0], request), (engines[-1], request), (engines[0], replace(request, half=POOL))
    return [
        (own, engine.submit([items[row] for row in own], asked))
        for own, (engine, asked) in zip(rows, ways, strict=True)
        if own
    ]


def _collect(parts: Parts) -> Arrays:
    results = [pending.result() for _, pending in parts]
    if len(results) < 2:
        return results[0] if results else []
    order = np.argsort([row for rows, _ in parts for row in rows])
    return [np.concatenate(arrays)[order] for arrays in zip(*results, strict=True)]
