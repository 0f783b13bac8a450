"""Runs over whole inputs: streamed, or as shards that resume, on any number of workers."""

import gc


def collect_seldom() -> None:
    """For our own processes. At its usual rate, the collector keeps rescanning a shard's rows."""
    gc.set_threshold(100_000)
