"""Where shards run: in this process, or in several, each with a device or a share of the cores."""

import logging
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from typevec.errors import TypevecError
from typevec.jobs.shards import Plan, Shard, Shards, run_shard
from typevec.jobs.sizing import Pace, Room, Watch, places
from typevec.jobs.task import Task, Worker
from typevec.runtime.devices import choose_device
from typevec.support.processes import become_worker, usable_cores
from typevec.support.threads import in_order

log = logging.getLogger(__name__)

OnRows = Callable[[int, int], None]  # a shard's number, and some more of its rows


class JobRunner(Protocol):
    def describe(self, task: Task) -> tuple[dict[str, Any], str]:
        """The settings that its workers will have, and in words where they run."""

    def run(self, plan: Plan, shards: Shards, on_rows: OnRows) -> Iterator[Shard]:
        """Run the shards that have records, and yield every shard once it is finished."""


class LocalRunner:
    """`devices` lists one or more. `workers` is how many processes share them.

    Left to itself, it starts in this process, and goes on in several if those would be faster.
    """

    def __init__(self, devices: Sequence[str], workers: int | None = None) -> None:
        self._devices = list(devices)
        self._processes = max(workers or 1, len(devices))
        self._is_free = workers is None and len(devices) == 1
        self._takes_any_gpu = self._devices == ["auto"]
        self._worker: Worker | None = None

    def describe(self, task: Task) -> tuple[dict[str, Any], str]:
        if len(self._devices) > 1:
            if len({choose_device(device).kind for device in self._devices}) > 1:
                raise TypevecError("a job runs on GPUs or on the CPU, whose precisions differ")
            task = task.on(device=self._devices[0])
        self._worker = task.open()
        if len(self._devices) == 1:
            self._devices = [self._worker.encoder.device]
        processes = f" ({self._processes} processes)" * (self._processes > 1)
        return self._worker.settings(), ",".join(self._devices) + processes

    def run(self, plan: Plan, shards: Shards, on_rows: OnRows) -> Iterator[Shard]:
        rest = iter(shards)
        if self._processes == 1:
            worker, watch = self._worker or plan.open(), Watch()
            is_free = self._is_free and plan.task.models.threads is None
            some = _as_long_as(lambda: self._processes == 1, rest)
            for shard in self._in_threads(worker, plan, some, on_rows):
                yield shard
                pace = watch.finished(shard.span, shard.number not in shards.finished)
                if pace and is_free and self._processes == 1:
                    self._spread(pace, worker)
            del worker
        if self._processes > 1:
            yield from self._in_processes(plan, rest)

    def _spread(self, pace: Pace, worker: Worker) -> None:
        if found := places(pace, Room.here(worker.encoder.mentions.device, self._takes_any_gpu)):
            log.info("Going on in %d processes", len(found))
            self._devices, self._processes = found, len(found)

    def _in_threads(
        self, worker: Worker, plan: Plan, shards: Iterable[Shard], on_rows: OnRows
    ) -> Iterator[Shard]:
        """Two at a time, so that the device has work while a shard is being read or written."""
        stopping = threading.Event()

        def run(shard: Shard) -> None:
            def count(rows: int) -> None:
                if stopping.is_set():
                    raise InterruptedError
                on_rows(shard.number, rows)

            count(0)
            run_shard(worker, plan, shard, count)

        with ThreadPoolExecutor(2, "typevec-shard") as pool:
            try:
                yield from _in_order(pool, run, shards, ahead=2)
            finally:
                stopping.set()

    def _in_processes(self, plan: Plan, shards: Iterable[Shard]) -> Iterator[Shard]:
        said = self._worker.encoder.notices.given if self._worker else set()
        self._worker = None
        context = multiprocessing.get_context("spawn")
        threads = plan.task.models.threads or -(-usable_cores() // self._processes)
        waiting = context.SimpleQueue()
        for number in range(self._processes):
            waiting.put({"device": self._devices[number % len(self._devices)], "threads": threads})
        others = set(multiprocessing.active_children())
        with ProcessPoolExecutor(self._processes, context, _start, (plan, waiting, said)) as pool:
            try:
                yield from _in_order(pool, _run, shards, ahead=2 * self._processes)
            except BaseException as error:
                for process in set(multiprocessing.active_children()) - others:
                    process.kill()
                if isinstance(error, BrokenProcessPool):
                    raise TypevecError(
                        "a worker died, perhaps for lack of memory; the same command resumes the job"
                    ) from None
                raise


def _as_long_as(holds: Callable[[], bool], shards: Iterator[Shard]) -> Iterator[Shard]:
    """Unlike `takewhile`, it takes none that it does not give."""
    while holds() and (shard := next(shards, None)):
        yield shard


def _in_order(
    pool: Executor, run: Callable[[Shard], None], shards: Iterable[Shard], ahead: int
) -> Iterator[Shard]:
    """In order, so that the bad row that stops a job is always its first."""

    def start(shard: Shard) -> Future[Shard]:
        if shard.records is not None:
            return pool.submit(_finished, run, shard)
        earlier: Future[Shard] = Future()
        earlier.set_result(shard)
        return earlier

    return in_order(map(start, shards), ahead)


def _finished(run: Callable[[Shard], None], shard: Shard) -> Shard:
    run(shard)
    return replace(shard, records=None)


class Resident:
    """A worker in another process. It opens on its first shard, which then carries any error."""

    def __init__(self, plan: Plan, placement: dict[str, Any], said: Iterable[object] = ()) -> None:
        logging.getLogger("typevec").setLevel(logging.WARNING)
        self._plan, self._placement, self._said = plan, placement, said

    @cached_property
    def _worker(self) -> Worker:
        worker = self._plan.open(**self._placement)
        for subject in self._said:
            worker.encoder.notices.is_new(subject)
        return worker

    def run(self, shard: Shard) -> None:
        run_shard(self._worker, self._plan, shard)


_resident: Resident


def _start(plan: Plan, waiting: Any, said: set[object]) -> None:
    global _resident
    become_worker()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _resident = Resident(plan, waiting.get(), said)


def _run(shard: Shard) -> None:
    _resident.run(shard)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
