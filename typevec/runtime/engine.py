"""Runs one graph on one device, on threads of its own, while the caller tokenises and writes."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnxruntime as ort

from typevec.errors import DeviceError, ModelError
from typevec.records import Item, Mention
from typevec.runtime import batches
from typevec.runtime.devices import Device, is_out_of_memory, open_session, usable_cores
from typevec.runtime.sequences import Sequencer, Sequences

log = logging.getLogger(__name__)

Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Request:
    """The graph's outputs to fetch, each [vectors, ...]. The last shows a row that is not finite."""

    outputs: tuple[str, ...]
    top_k: int = 1


LOGITS = Request(("logits",))
HIDDEN = Request(("hidden",))


def top_types(k: int) -> Request:
    return Request(("type_ids", "probabilities"), k)


class Engine:
    """`exact` makes the fp32 engine that takes over rows which overflow in this one."""

    def __init__(
        self,
        sequencer: Sequencer,
        graph: Path,
        device: Device,
        threads: int | None = None,
        exact: Callable[[], "Engine"] | None = None,
    ) -> None:
        self.sequencer = sequencer
        self.device = device
        self._graph = graph
        self._exact = exact
        longest = sequencer.spec.max_tokens
        if device.gpu is None:
            # Batches that fit a core's cache, one a core, beat cores that share a larger batch.
            self.policy = batches.BatchPolicy(512, 512, longest)
            self.chunk_size = 2048
            self._workers = threads or usable_cores()
        else:
            # One thread copies while the other's batch runs.
            self.policy = batches.BatchPolicy(32_768, 4096, longest, few_shapes=True)
            self.chunk_size = 32_768
            self._workers = 2
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._pool = ThreadPoolExecutor(self._workers, thread_name_prefix="typevec")
        self._sessions: dict[int, ort.InferenceSession] = {}
        self._lock = threading.Lock()

    def submit(self, items: Sequence[Item], request: Request) -> "Pending":
        """Tokenise one or more items, and start on their batches."""
        if self._process != os.getpid():  # a fork has none of our threads, and would wait for them
            self._inherited = self._sessions  # as would closing these
            self._start()
        sequences = self.sequencer(items)
        plan = batches.plan(sequences, self.policy)
        work: list[Future[Arrays]] = []
        if len(plan) == 1:  # the caller is waiting: skip the hand-over and use every core
            work.append(Future())
            session = self._session(self._workers if self.device.gpu is None else 1)
            work[0].set_result(self._run(session, sequences, plan[0], request))
        else:
            session = self._session(1)
            work += [self._pool.submit(self._run, session, sequences, b, request) for b in plan]
        rows = np.argsort(np.concatenate(plan))[sequences.vector_of_item]
        return Pending(self, items, request, work, rows)

    def _session(self, threads: int) -> ort.InferenceSession:
        with self._lock:
            if threads not in self._sessions:
                try:
                    self._sessions[threads] = open_session(self._graph, self.device, threads)
                except DeviceError:
                    raise
                except Exception as error:
                    raise ModelError(
                        f"{self._graph} did not load on {self.device} ({error}); "
                        f"if it is damaged, delete {self._graph.parent} to have it made again"
                    ) from error
            return self._sessions[threads]

    def _run(
        self,
        session: ort.InferenceSession,
        sequences: Sequences,
        vectors: np.ndarray,
        request: Request,
    ) -> Arrays:
        feed = batches.feed(sequences, vectors, self.policy)
        try:
            top_k = np.array([request.top_k], np.int64)
            outputs: Arrays = session.run(list(request.outputs), {**feed, "top_k": top_k})
            return outputs
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if len(vectors) == 1:
                raise DeviceError(f"{self.device} has no memory for even one row") from error
        tokens = min(self.policy.tokens, max(1, feed["input_ids"].size // 2))
        if tokens < self.policy.tokens:
            log.warning("%s ran out of memory; batches now hold %d tokens", self.device, tokens)
            self.policy = replace(self.policy, tokens=tokens)
        return _stack(
            [self._run(session, sequences, h, request) for h in np.array_split(vectors, 2)]
        )

    def recompute(self, items: Sequence[Item], request: Request) -> Arrays:
        """Outputs for items whose vectors were not finite."""
        if self._exact is None and len(items) > 1:  # one row's NaN spreads to its batch mates
            return _stack([self.submit([item], request).result() for item in items])
        if self._exact is None:
            item = items[0]
            words = item.words if isinstance(item, Mention) else item.name
            raise ModelError(
                f"the model's vector for {words!r} (id {item.id}) is not finite, even in fp32"
            )
        log.warning("%d vectors were not finite, and are recomputed in fp32", len(items))
        return self._exact().submit(items, request).result()


@dataclass(frozen=True)
class Pending:
    """A chunk that is being computed."""

    engine: Engine
    items: Sequence[Item]
    request: Request
    work: list[Future[Arrays]]
    rows: np.ndarray  # each item's row in the batches' outputs, stacked

    def unchecked(self) -> Arrays:
        """Wait for the outputs, in the items' order."""
        return [array[self.rows] for array in _stack([batch.result() for batch in self.work])]

    def result(self) -> Arrays:
        """The same, with every row finite."""
        outputs = self.unchecked()
        bad = np.flatnonzero(~np.isfinite(outputs[-1]).all(axis=1))
        if len(bad):
            again = self.engine.recompute([self.items[i] for i in bad.tolist()], self.request)
            for output, rows in zip(outputs, again, strict=True):
                output[bad] = rows
        return outputs

    def cancel(self) -> None:
        for batch in self.work:
            batch.cancel()


def _stack(parts: list[Arrays]) -> Arrays:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
