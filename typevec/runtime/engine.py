"""Runs one graph on one device, on threads of its own, while the caller reads and writes."""

import copy
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np

from typevec.errors import DeviceError, ModelError
from typevec.records import Item, Mention
from typevec.runtime import batches, choosing
from typevec.runtime.devices import Device, is_out_of_memory
from typevec.runtime.gpu.replay import Replays
from typevec.runtime.gpu.tokenising import SharedSequencer
from typevec.runtime.reading import Layout, Reading, to_pool
from typevec.runtime.sequences import Sequencer, Sequences
from typevec.runtime.sessions import TAGGED, Arrays, Request, Session, top_types
from typevec.support.processes import usable_cores

log = logging.getLogger(__name__)

_FEWEST_TOKENS = 64  # below these, a CPU spends its time fetching the weights
_TOKENISED_BY_CALLER = 1024  # items; more are tokenised while the caller reads the next chunk


class Engine:
    """`exact` makes the fp32 engine that takes over rows which overflow in this one.

    `padded` is the graph that small batches are replayed from, on CUDA. `halves` makes the folder
    of the graphs for plain text. `kept` has the types that its head is cut to.
    """

    def __init__(
        self,
        sequencer: Sequencer,
        graph: Path,
        device: Device,
        threads: int | None = None,
        exact: Callable[[], "Engine"] | None = None,
        padded: Path | None = None,
        halves: Callable[[], Path] | None = None,
        kept: np.ndarray | None = None,
    ) -> None:
        self.sequencer, self._kept = sequencer, kept
        self.device = device
        self._graph, self._padded, self._exact, self._halves = graph, padded, exact, halves
        self._cores = threads or usable_cores()
        longest = sequencer.spec.max_tokens
        if device.gpu is None:
            # Batches that fit a core's cache, one a core, beat cores that share a larger batch.
            self.policy = batches.BatchPolicy(512, 512, longest)
            self.chunk_size, self.chunks_ahead, self.workers = 2048, 1, self._cores
        else:
            # One thread's batch is copied while the other's runs.
            self.policy = gpu_policy(device.kind, longest)
            self.chunk_size, self.chunks_ahead, self.workers = 32_768, 2, 2
        self._start()

    def _start_threads(self) -> None:
        self._pool = ThreadPoolExecutor(self.workers, "typevec")
        self._planner = ThreadPoolExecutor(1, "typevec-tokens")

    def _start(self) -> None:
        self._process = os.getpid()
        self._start_threads()
        self._sequence = SharedSequencer(self.sequencer, self._cores - 1)
        self._replays = self._padded and Replays(self._padded, self.device, self.policy.max_length)
        self._sessions: dict[tuple[int, str | None], Session] = {}
        self._lock = threading.Lock()

    @contextmanager
    def apart(self) -> Iterator["Engine"]:
        """The same sessions, with a queue of their own. What waits in it at the end is dropped."""
        other = copy.copy(self)
        other._start_threads()
        try:
            yield other
        finally:
            for pool in (other._planner, other._pool):
                pool.shutdown(wait=False, cancel_futures=True)

    def submit(self, items: Sequence[Item], request: Request) -> "Pending":
        """Start on one or more items."""
        self._follow_fork()
        if request.half:
            return Pending(self, items, request, self.start(to_pool(cast(Any, items)), request))
        if self.device.gpu is not None and len(items) > _TOKENISED_BY_CALLER:
            started = self._planner.submit(lambda: self.start(self._sequence(items), request))
            return Pending(self, items, request, started)
        return Pending(self, items, request, self.start(self.sequencer(items), request))

    def _follow_fork(self) -> None:
        if self._process != os.getpid():  # a fork has none of our threads, and would wait for them
            self._inherited = self._sessions  # as would closing these
            self._start()

    def tag(self, layout: Layout) -> "Work":
        """Start on the states and the tags at each place."""
        self._follow_fork()
        return self.start(layout.to_tag(), TAGGED)

    def tagged(self, layout: Layout, work: "Work") -> tuple[Reading | None, np.ndarray]:
        """Wait for those. After an overflow the tags are computed again, and the states are lost."""
        states, tags = work.unordered()
        if np.isfinite(tags := tags[work.rows]).all():
            return Reading(self.sequencer, layout.tokens, layout.bounds, states, work.rows), tags
        if self._exact is None:
            raise ModelError("the tagger's output is not finite, even in fp32")
        return None, self._exact().tagged(layout, self._exact().tag(layout))[1]

    def start(self, sequences: Sequences, request: Request) -> "Work":
        """Start on items that are tokenised already."""
        policy = self.policy
        if request == TAGGED:
            policy = replace(policy, vectors=policy.tokens + policy.max_length)
        if self.device.gpu is None and len(sequences.second_segment) >= self.workers:
            # A small call's rows differ in length, so one batch of them would be half padding.
            share = max(_FEWEST_TOKENS, len(sequences.tokens) // (2 * self.workers))
            policy = replace(policy, tokens=min(policy.tokens, share))
        plan = batches.plan(sequences, policy)
        if len(plan) == 1:  # the caller is waiting: skip the hand-over and use every core
            return Work(self._run_alone(sequences, request), [], sequences.vector_of_item)
        session = self._session(1, request.half)
        outputs = session.room_for(request, len(sequences.pools))
        places = pairwise(accumulate(map(len, plan), initial=0))
        running = [
            self._pool.submit(self._run, session, sequences, vectors, request, _rows(outputs, *at))
            for vectors, at in zip(plan, places, strict=True)
        ]
        return Work(outputs, running, np.argsort(np.concatenate(plan))[sequences.vector_of_item])

    def _run_alone(self, sequences: Sequences, request: Request) -> Arrays:
        def plain() -> Arrays:
            session = self._session(self._cores if self.device.gpu is None else 1, request.half)
            outputs = session.room_for(request, len(sequences.pools))
            self._run(session, sequences, np.arange(len(sequences.pools)), request, outputs)
            return outputs

        return (
            self._replays.run(sequences, request, plain)
            if self._replays and not request.half
            else plain()
        )

    def _session(self, threads: int, half: str | None = None) -> Session:
        with self._lock:
            if (threads, half) not in self._sessions:
                if half and self._halves:
                    device = (
                        self.device
                        if self.device.gpu is None
                        else replace(self.device, kind="cuda")
                    )
                    session = Session(self._halves() / f"{half}.onnx", device, threads)
                elif self.device.kind == "tensorrt":
                    session = Session.with_tensorrt(self._graph, self.device, self.policy)
                else:
                    session = Session(self._graph, self.device, threads)
                if "real_tokens" in session.inputs:  # no padding is computed, and no shape planned
                    self.policy = replace(self.policy, shapes="exact")
                self._sessions[threads, half] = session
            return self._sessions[threads, half]

    def _run(
        self,
        session: Session,
        sequences: Sequences,
        vectors: np.ndarray,
        request: Request,
        outputs: Arrays,
    ) -> None:
        feed = batches.feed(sequences, vectors, self.policy, session.inputs)
        try:
            return self._fill(session, feed, request, outputs)
        except Exception as error:
            if not is_out_of_memory(error):
                raise DeviceError(f"the model failed on {self.device}: {error}") from error
            if len(vectors) == 1:
                raise DeviceError(f"{self.device} has no memory for even one row") from error
        tokens = min(self.policy.tokens, max(1, feed["input_ids"].size // 2))
        if tokens < self.policy.tokens:
            log.warning("%s ran out of memory; batches now hold %d tokens", self.device, tokens)
            self.policy = replace(self.policy, tokens=tokens)
        for at in pairwise((0, len(vectors) // 2, len(vectors))):
            self._run(session, sequences, vectors[slice(*at)], request, _rows(outputs, *at))

    def _fill(
        self, session: Session, feed: batches.Feed, request: Request, outputs: Arrays
    ) -> None:
        if not (
            self.device.gpu is None
            and request.outputs == top_types(1).outputs
            and choosing.is_worthwhile(len(outputs[0]), request.top_k, session.types)
        ):
            return session.run(feed, request, outputs)
        unchosen = replace(request, outputs=("logits", "hidden"), top_k=0)
        session.run(feed, unchosen, found := session.room_for(unchosen, len(outputs[0])))
        columns, outputs[1][:] = choosing.choose_types(found[0], found[1], request.top_k)
        outputs[0][:] = columns if self._kept is None else self._kept[columns]

    def recompute(self, items: Sequence[Item], request: Request) -> Arrays:
        """Outputs for items whose vectors were not finite."""
        request = replace(request, half=None)
        if self._exact is None and len(items) > 1:  # one row's NaN spreads to its batch mates
            alone = [self.submit([item], request).result() for item in items]
            return [np.concatenate(arrays) for arrays in zip(*alone, strict=True)]
        if self._exact is None:
            item = items[0]
            words = item.words if isinstance(item, Mention) else item.name
            raise ModelError(
                f"the model's vector for {words!r} (id {item.id}) is not finite, even in fp32"
            )
        log.warning("%d vectors were not finite, and are recomputed in fp32", len(items))
        return self._exact().submit(items, request).result()


def gpu_policy(kind: str, max_length: int) -> batches.BatchPolicy:
    if kind == "tensorrt":  # its memory is planned for the most rows at the greatest length
        rows = min(4096, max(1, 131_072 // max_length))
        return batches.BatchPolicy(32_768, 4096, max_length, rows=rows)
    return batches.BatchPolicy(32_768, 4096, max_length, "few")


@dataclass(frozen=True)
class Work:
    """Batches that are filling `outputs`. `rows` has each item's row there."""

    outputs: Arrays
    running: list[Future[None]]
    rows: np.ndarray

    def unordered(self) -> Arrays:
        for batch in self.running:
            batch.result()
        return self.outputs

    def wait(self) -> Arrays:
        return [array[self.rows] for array in self.unordered()]

    def cancel(self) -> None:
        for batch in self.running:
            batch.cancel()


@dataclass(frozen=True)
class Pending:
    """A chunk that is being computed."""

    engine: Engine
    items: Sequence[Item]
    request: Request
    work: Work | Future[Work]

    def unchecked(self) -> Arrays:
        """Wait for the outputs, in the items' order."""
        return (self.work if isinstance(self.work, Work) else self.work.result()).wait()

    def result(self) -> Arrays:
        """The same, with every row finite."""
        outputs = self.unchecked()
        if not (finite := np.isfinite(outputs[-1])).all():
            bad = np.flatnonzero(~finite.all(axis=1))
            again = self.engine.recompute([self.items[i] for i in bad.tolist()], self.request)
            for output, rows in zip(outputs, again, strict=True):
                output[bad] = rows
        return outputs

    def cancel(self) -> None:
        if isinstance(self.work, Work):
            self.work.cancel()
        elif not self.work.cancel():
            self.work.add_done_callback(_cancel_started)


def _cancel_started(work: Future[Work]) -> None:
    if not work.exception():
        work.result().cancel()


def _rows(arrays: Arrays, start: int, end: int) -> Arrays:
    return [array[start:end] for array in arrays]
