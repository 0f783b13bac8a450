"""The cores at hand, and settings for processes that are typevec's own, never a caller's."""

import contextlib
import gc
import os
import signal
from pathlib import Path

_is_own = False


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # a container's quota, where it has one
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, -(-int(quota) // int(period)))
    return cores or 1


def collect_seldom() -> None:
    """At its usual rate, the collector keeps rescanning the rows in hand, which hold no cycles."""
    gc.set_threshold(100_000)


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
