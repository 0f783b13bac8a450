"""Runs callers' rows.

Small requests run together: whatever arrives while a batch runs makes the next, so none waits
idle. A large one has a thread and a queue for the model to itself, and so holds up no other.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa

from typevec.embedding.encoder import Encoder
from typevec.files.memory import text_of, weight_of
from typevec.files.results import nested_rows
from typevec.files.rows import Row
from typevec.support.chunks import CHARACTERS_A_MENTION

Json = dict[str, Any]
Compute = Callable[[Encoder, Any, Sequence[Row], dict[str, pa.DataType]], Iterator[pa.Table]]

_SENDER = "sender"
_LARGE_AT_ONCE = 4


class Overloaded(Exception):
    """The queue is full for now."""


class TooLarge(Exception):
    """A request that would never fit."""


@dataclass(frozen=True)
class _Job:
    key: Hashable
    rows: list[Row]
    weight: int
    done: asyncio.Future[list[Json]]


class Batcher:
    """`compute` gets an encoder, a key and rows. Only jobs with equal keys share a batch.

    `batch` and `capacity` count mentions.
    """

    def __init__(
        self,
        encoder: Encoder,
        compute: Compute,
        batch: int,
        capacity: int,
        observe: Callable[[int], None],
    ) -> None:
        self._encoder, self._compute, self._observe = encoder, compute, observe
        self._batch, self._capacity = batch, capacity
        self._large = ThreadPoolExecutor(_LARGE_AT_ONCE, "typevec-large")
        self._waiting: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1, "typevec-batch")
        self._draining: asyncio.Task[None] | None = None
        self.load = 0

    @contextmanager
    def admitting(self, rows: Sequence[Row]) -> Iterator[None]:
        weight = sum(map(weight_of, rows))
        if weight > self._capacity:
            raise TooLarge(f"about {weight:,} mentions; a request may hold {self._capacity:,}")
        if self.load + weight > self._capacity:
            raise Overloaded
        self.load += weight
        try:
            yield
        finally:
            self.load -= weight

    async def run(self, key: Hashable, rows: Sequence[Row], slow: bool = False) -> list[Json]:
        """If this is cancelled, the work is dropped. `slow` rows count as large, however few."""
        weight = sum(map(weight_of, rows))
        characters = sum(len(text) for text, _ in groupby(map(text_of, rows)))
        if slow or 4 * max(weight, characters // CHARACTERS_A_MENTION) > self._batch:
            self._observe(weight)
            return await self._run_apart(key, rows)
        if not rows:
            return []
        job = _Job(key, list(rows), weight, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await job.done

    async def _run_apart(self, key: Hashable, rows: Sequence[Row]) -> list[Json]:
        dropped = threading.Event()

        def work() -> list[Json]:
            results: list[Json] = []
            for table in self._compute(encoder, key, rows, {}):
                if dropped.is_set():
                    break
                results += nested_rows(table)
            return results

        with self._encoder.apart() as encoder:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._large, work)
            finally:
                dropped.set()

    async def _drain(self) -> None:
        while jobs := self._take():
            outcomes = await asyncio.get_running_loop().run_in_executor(
                self._thread, self._work, jobs
            )
            for job, outcome in zip(jobs, outcomes, strict=True):
                if job.done.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    job.done.set_exception(outcome)
                else:
                    job.done.set_result(outcome)

    def _take(self) -> list[_Job]:
        jobs: list[_Job] = []
        others, weight = [], 0
        while self._waiting and weight < self._batch:
            job = self._waiting.popleft()
            if job.done.cancelled():
                continue
            if jobs and job.key != jobs[0].key:
                others.append(job)
            else:
                jobs.append(job)
                weight += job.weight
        self._waiting.extendleft(reversed(others))
        if jobs:
            self._observe(weight)
        return jobs

    def _work(self, jobs: list[_Job]) -> list[list[Json] | Exception]:
        rows = [
            replace(row, kept=[at], sender=at) for at, job in enumerate(jobs) for row in job.rows
        ]
        results: list[list[Json]] = [[] for _ in jobs]
        try:
            for table in self._compute(self._encoder, jobs[0].key, rows, {_SENDER: pa.int32()}):
                for result in nested_rows(table):
                    results[result.pop(_SENDER)].append(result)
        except Exception as error:  # apart, only the caller whose row it was gets the error
            return [error] if len(jobs) == 1 else [self._work([job])[0] for job in jobs]
        return list(results)
