"""Keeps this process's other GPU calls out of the way while a CUDA graph is captured.

ONNX Runtime captures in CUDA's global mode, in which any thread's allocation or wait is an error.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


class Turns:
    def __init__(self) -> None:
        self._door = threading.Lock()
        self._left = threading.Condition()
        self._inside = 0

    def shared(self, gpu: int | None) -> AbstractContextManager[None]:
        """Around any use of a GPU. It must not be nested."""
        return nullcontext() if gpu is None else self._shared()

    @contextmanager
    def _shared(self) -> Iterator[None]:
        with self._door, self._left:
            self._inside += 1
        try:
            yield
        finally:
            with self._left:
                self._inside -= 1
                self._left.notify()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._door:
            with self._left:
                self._left.wait_for(lambda: not self._inside)
            yield


GPU = Turns()
