"""Runs callers' rows together. Whatever arrives while a batch runs makes the next, so none waits idle."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from typevec.files.memory import row_chunks, weight_of
from typevec.files.results import nested_rows
from typevec.files.rows import Row

Json = dict[str, Any]
Compute = Callable[[Any, Sequence[Row], dict[str, pa.DataType]], Iterator[pa.Table]]

_SENDER = "sender"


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
    """`compute` gets a key and rows. Only jobs with equal keys share a batch. Weights are mentions."""

    def __init__(
        self, compute: Compute, batch: int, capacity: int, observe: Callable[[int], None]
    ) -> None:
        self._compute, self._batch, self._capacity, self._observe = (
            compute,
            batch,
            capacity,
            observe,
        )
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

    async def run(self, key: Hashable, rows: Sequence[Row]) -> list[Json]:
        """A large request queues a piece at a time, so that small ones pass between its pieces."""
        results: list[Json] = []
        for chunk in filter(None, row_chunks(rows, self._batch)):
            job = _Job(
                key, chunk, sum(map(weight_of, chunk)), asyncio.get_running_loop().create_future()
            )
            self._waiting.append(job)
            if self._draining is None or self._draining.done():
                self._draining = asyncio.create_task(self._drain())
            results += await job.done
        return results

    async def _drain(self) -> None:
        while self._waiting:
            jobs = self._take()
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
        jobs, others, weight = [self._waiting.popleft()], [], 0
        while self._waiting and weight < self._batch:
            job = self._waiting.popleft()
            if job.key == jobs[0].key:
                jobs.append(job)
                weight += job.weight
            else:
                others.append(job)
        self._waiting.extendleft(reversed(others))
        self._observe(weight + jobs[0].weight)
        return jobs

    def _work(self, jobs: list[_Job]) -> list[list[Json] | Exception]:
        rows = [
            replace(row, kept=[at], sender=at) for at, job in enumerate(jobs) for row in job.rows
        ]
        results: list[list[Json]] = [[] for _ in jobs]
        try:
            for table in self._compute(jobs[0].key, rows, {_SENDER: pa.int32()}):
                for result in nested_rows(table):
                    results[result.pop(_SENDER)].append(result)
        except Exception as error:  # apart, only the caller whose row it was gets the error
            return [error] if len(jobs) == 1 else [self._work([job])[0] for job in jobs]
        return list(results)
