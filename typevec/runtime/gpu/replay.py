"""Small batches as CUDA graphs: all their kernels in one launch, captured once for each shape."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from typevec.runtime import batches
from typevec.runtime.devices import Device
from typevec.runtime.sequences import Sequences
from typevec.runtime.sessions import Arrays, Request, Session
from typevec.support.processes import is_own_process
from typevec.support.turns import GPU

log = logging.getLogger(__name__)

_MOST_TOKENS = 4096  # past these, the kernels take longer than their launches
_MOST_BYTES = 1 << 20  # of outputs
_MOST_SHAPES = 64
_MEETINGS = 3  # of a shape before it is captured, so that a short program never pays for one
_ALIGNMENT = 256

Key = tuple[Request, tuple[tuple[int, ...], ...]]


def may_capture() -> bool:
    """A capture fails the GPU calls of every other thread, and only typevec's own wait for it.

    PyTorch has such threads too, as in `typevec train` on several GPUs.
    """
    if asked := os.environ.get("TYPEVEC_CUDA_GRAPHS"):
        return asked == "1"
    return is_own_process() and "torch" not in sys.modules


class Replays:
    """`graph` is a padded one. ONNX Runtime keeps captures by thread, so all are on one."""

    def __init__(self, graph: Path, device: Device, max_length: int) -> None:
        self._graph, self._device = graph, device
        self._policy = batches.BatchPolicy(_MOST_TOKENS, _MOST_TOKENS, max_length, "buckets")
        self._thread = ThreadPoolExecutor(1, "typevec-replay")
        self._session: Session | None = None
        self._captures: dict[Key, _Capture] = {}
        self._met: Counter[Key] = Counter()
        self._refused = False

    def run(self, sequences: Sequences, request: Request, plain: Callable[[], Arrays]) -> Arrays:
        """The outputs for all the vectors, in their order. `plain` computes them otherwise."""
        rows, longest = len(sequences.bounds) - 1, int(np.diff(sequences.bounds).max())
        if self._refused or np.prod(self._policy.shape(rows, longest)) > _MOST_TOKENS:
            return plain()
        count = len(sequences.pools)
        feed = batches.feed(sequences, np.arange(count), self._policy)
        key = request, tuple(array.shape for array in feed.values())
        if capture := self._captures.get(key):
            return self._thread.submit(capture.replay, feed, count).result()
        expected = plain()
        if len(self._captures) < _MOST_SHAPES and sum(a.nbytes for a in expected) <= _MOST_BYTES:
            if len(self._met) > _MOST_SHAPES**2:
                self._met.clear()
            self._met[key] += 1
            if self._met[key] >= _MEETINGS and np.isfinite(expected[-1]).all():
                self._thread.submit(self._capture, key, feed, expected).result()
        return expected

    def _capture(self, key: Key, feed: Mapping[str, np.ndarray], expected: Arrays) -> None:
        """A capture is made on blank inputs, and is used only if it then replays these rightly."""
        if self._refused or key in self._captures:
            return
        try:
            self._session = self._session or Session(self._graph, self._device, enable_cuda_graph=1)
            capture = _Capture(self._session, len(self._captures) + 1, key[0], feed)
            if not agree(capture.replay(feed, len(expected[-1]))[-1], expected[-1]):
                raise ValueError("a replay gave other values than a plain run")
            self._captures[key] = capture
        except Exception as error:
            self._refused = True
            log.warning("Small batches run without CUDA graphs: %s", error)


def agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Within what two fp16 kernels for the same operator may differ by."""
    found, expected = found.astype(np.float32), expected.astype(np.float32)
    apart, size = (np.linalg.norm(x, axis=1) for x in (found - expected, expected))
    return bool((apart <= 0.03 * size).all())


class _Capture:
    def __init__(
        self, session: Session, number: int, request: Request, feed: Mapping[str, np.ndarray]
    ) -> None:
        import onnxruntime as ort

        self._session = session
        self._options = ort.RunOptions()
        self._options.add_run_config_entry("gpu_graph_id", str(number))
        outputs = session.room_for(request, len(feed["spans"]))
        with GPU.alone():
            self._binding = session.bind(request)
            self._inputs = _Block(session.device, feed)
            self._outputs = _Block(session.device, dict(zip(request.outputs, outputs, strict=True)))
            self._inputs.bind(self._binding.bind_input)
            self._outputs.bind(self._binding.bind_output)
            self._inputs.send(batches.blank(feed))
            session.raw.run_with_iobinding(self._binding, self._options)

    def replay(self, feed: Mapping[str, np.ndarray], vectors: int) -> Arrays:
        with GPU.shared(self._session.device.gpu):
            self._inputs.send(feed)
            self._session.raw.run_with_iobinding(self._binding, self._options)
            return [array[:vectors].copy() for array in self._outputs.fetch()]


class _Block:
    """Arrays end to end at one fixed address of a device, so that one copy moves them all."""

    def __init__(self, device: Device, like: Mapping[str, np.ndarray]) -> None:
        import onnxruntime as ort

        self._place = device.memory
        self._parts, size = {}, 0
        for name, array in like.items():
            self._parts[name] = array.shape, array.dtype, size
            size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        self._host = np.zeros(size, np.uint8)
        self._views = self._split(self._host)
        self._value = ort.OrtValue.ortvalue_from_shape_and_type([size], np.uint8, *self._place)

    def _split(self, memory: np.ndarray) -> Arrays:
        return [np.ndarray(shape, dtype, memory, at) for shape, dtype, at in self._parts.values()]

    def bind(self, bind: Callable[..., None]) -> None:
        for name, (shape, dtype, at) in self._parts.items():
            bind(name, *self._place, dtype, shape, self._value.data_ptr() + at)

    def send(self, arrays: Mapping[str, np.ndarray]) -> None:
        for view, array in zip(self._views, arrays.values(), strict=True):
            view[...] = array
        self._value.update_inplace(self._host)

    def fetch(self) -> Arrays:
        return self._split(self._value.numpy())
