"""`benchmark`: how fast a model is on this machine, with these rows."""

import statistics
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import cycle
from typing import TYPE_CHECKING, Any

from typevec.benchmark import timing
from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.export.parity import check_items
from typevec.files.memory import item_chunks
from typevec.records import Entity, Item, Mention
from typevec.runtime.sessions import top_types

if TYPE_CHECKING:
    from typevec.linking.linker import Linker

MOST_ITEMS = {"cpu": 20_000, "cuda": 500_000, "tensorrt": 500_000}  # that are worth reading
_ROUNDS = 3
_FEWEST_CALLS, _MOST_CALLS = 10, 1000

Run = Callable[[Sequence[Item]], object]


def sample_items(size: int) -> list[Item]:
    """Mentions in two sentences each, with a number, since a repeat would be computed once."""
    mentions = [m for m in check_items() if isinstance(m, Mention) and len(m.text) < 200]
    pairs = zip(range(size), cycle(mentions), cycle(mentions[:0:-1]))
    return [Mention(f"{m.text} {more.text} {n}", m.start, m.end) for n, m, more in pairs]


def benchmark(
    encoder: Encoder, items: Sequence[Item], seconds: float = 1, linker: "Linker | None" = None
) -> dict[str, Any]:
    """Rates are medians of three rounds. Each round, and each latency, takes about `seconds`."""
    if not items:
        raise InputError("there are no mentions or entities to time")
    embed = embedding(encoder)
    timed = items[: timing.rows_for(embed, items, seconds)]
    alone, tokens = model_alone(encoder, timed)
    runs = {"end_to_end": (lambda: embed(timed), len(timed)), "model_alone": (alone, len(timed))}
    if linker:
        linked = items[: timing.rows_for(linker.link, items, seconds)]
        runs["linked"] = lambda: linker.link(linked), len(linked)
    rounds = [
        {n: rows / timing.elapsed(run) for n, (run, rows) in runs.items()} for _ in range(_ROUNDS)
    ]
    runner = encoder.mentions
    is_exact = runner.precision == "fp32"
    parity = None if is_exact else asdict(runner.graphs.parity(runner.device.kind, runner.device))
    return {
        "where": encoder.where,
        "parity": parity,
        "rows": len(timed),
        "tokens_a_row": tokens / len(timed),
        "rows_a_second": {name: statistics.median(r[name] for r in rounds) for name in runs},
        "latency_ms": {
            str(batch): _latency(embed, items, batch, seconds)
            for batch in timing.BATCH_SIZES
            if batch <= len(items)
        },
        "peak_memory_mb": timing.peak_memory_mb(),
        "cold_start_seconds": _cold_start(encoder),
        "machine": timing.machine(),
    }


def embedding(encoder: Encoder) -> Run:
    """Text in, vectors on the host, in bounded memory."""
    return lambda items: deque(encoder.stream(items), maxlen=0)


def model_alone(encoder: Encoder, items: Sequence[Item]) -> tuple[Callable[[], None], int]:
    """The same for items that are tokenised already, and the number of their tokens."""
    request, parts = top_types(encoder.width()), []
    for chunk in item_chunks(items, encoder.rows_at_once()):
        for engine, kind in ((encoder.engines[0], Mention), (encoder.engines[-1], Entity)):
            if own := [item for item in chunk if isinstance(item, kind)]:
                parts.append((engine, engine.sequencer(own)))

    def run() -> None:
        for work in [engine.start(sequences, request) for engine, sequences in parts]:
            work.wait()

    return run, sum(len(sequences.tokens) for _, sequences in parts)


def _latency(run: Run, items: Sequence[Item], batch: int, seconds: float) -> dict[str, float]:
    """The same calls are made beforehand, so that no GPU is still planning for their shapes."""
    trial = statistics.median(timing.latencies(run, items, batch, 5))
    calls = min(_MOST_CALLS, max(_FEWEST_CALLS, round(seconds / trial)))
    timing.latencies(run, items, batch, calls)
    return timing.percentiles(timing.latencies(run, items, batch, calls)) | {"calls": calls}


def _cold_start(encoder: Encoder) -> float:
    """From starting `typevec types` to its answer, with the graphs in the cache."""
    runner = encoder.mentions
    line = [sys.executable, "-m", "typevec", "types", "Paris", f"--device={runner.device}"]
    line += [f"--precision={runner.precision}"]
    line += [f"--model={runner.source}"] if runner.source else []
    return timing.elapsed(lambda: subprocess.run(line, capture_output=True, check=True))
