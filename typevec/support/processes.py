"""The cores at hand, and settings for processes that are typevec's own, never a caller's."""

import atexit
import contextlib
import gc
import importlib.util
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

_is_own = False


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # a container's quota, where it has one
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, -(-int(quota) // int(period)))
    return cores or 1


def free_memory() -> int:
    """The bytes that more processes could take. Where that is not known, 4 GB."""
    free = _in_bytes("/proc/meminfo", "MemAvailable") or 4 << 30
    with contextlib.suppress(OSError, ValueError):  # a container's limit, where it has one
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        return min(free, limit - int(Path("/sys/fs/cgroup/memory.stat").read_text().split()[1]))
    return free


def own_memory() -> int:
    """The bytes that this process shares with no other. Where that is not known, 1 GB."""
    return _in_bytes("/proc/self/status", "RssAnon") or 1 << 30


def _in_bytes(file: str, name: str) -> int | None:
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path(file).read_text())[0])
    return None


def collect_seldom() -> None:
    """At its usual rate, the collector keeps rescanning the rows in hand, which hold no cycles."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or it would go through every module once more


def reuse_freed_memory() -> None:
    """glibc hands memory back to the system, to be faulted in again, until it has freed a large block.

    Any large array has this effect, so it changes nothing that a caller could count on.
    """
    bytes(30 << 20)


@contextlib.contextmanager
def ending_quickly() -> Iterator[None]:
    """Once the threads and exit handlers are done, skip taking apart all that was imported."""
    codes: list[int] = []

    def end() -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):  # Python then reports it
            sys.stdout.flush()
            sys.stderr.flush()
            for code in codes:
                os._exit(code)

    atexit.register(end)  # the first to be registered runs last
    try:
        yield
    except SystemExit as stop:
        codes += [stop.code] if isinstance(stop.code, int) else []
        raise


def claim_process() -> None:
    """Say that no caller's code runs in this process."""
    global _is_own
    _is_own = True


def is_own_process() -> bool:
    return _is_own


def become_worker() -> None:
    claim_process()
    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C stops


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ImportError(name)


def keep_pandas_out() -> None:
    """Arrow imports pandas to ask whether a list is a frame, which takes a tenth of a second.

    Afterwards it cannot turn nanoseconds, which Parquet may hold, into Python's values and back.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([])  # it asks only once
    finally:
        sys.meta_path.remove(finder)


def defer_numpy_tools() -> None:
    """SciPy touches each of NumPy's modules, and these take longest. They now load on first use."""
    import numpy

    for name in ("f2py", "testing", "polynomial"):
        spec = None if name in vars(numpy) else importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            sys.modules[spec.name] = vars(numpy)[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[spec.name])
