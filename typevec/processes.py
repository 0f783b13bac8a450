"""Settings for the processes that are typevec's own, and never a caller's."""

import gc
import signal


def collect_seldom() -> None:
    """At its usual rate, the collector keeps rescanning the rows in hand, which hold no cycles."""
    gc.set_threshold(100_000)


def become_worker() -> None:
    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C stops
