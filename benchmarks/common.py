"""What the benchmarks share: arguments, timing, peak memory, and raw results."""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from typevec import Mention
from typevec.benchmark import timing  # importing typevec also turns the libraries' telemetry off

Json = dict[str, Any]
_NUMBERS = re.compile(r"\[\n[-+.e\d,\s]+]")  # a list of them, which goes on one line
# A child's peak starts at its parent's size, so commands are started from a process that is small.
_LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def arguments(doc: str | None, *paths: str, **optional: Any) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    for name in paths:
        parser.add_argument(name, type=Path)
    for name, default in optional.items():
        parser.add_argument(
            f"--{name}", default=default, type=str if default is None else type(default)
        )
    return parser.parse_args()


def read_rows(path: Path) -> list[Json]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return [*map(orjson.loads, file)]


def write_rows(path: Path, rows: Any) -> Path:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(row) + b"\n" for row in rows)
    return path


def linking_set(data: Path, name: str) -> list[Json]:
    """One mention of wned-wiki ends past its text, and is left out."""
    rows = read_rows(data / "linking" / f"{name}.jsonl.gz")
    for row in rows:
        row["mentions"] = [m for m in row["mentions"] if m["end"] <= len(row["text"])]
    return rows


def same_entities(data: Path) -> Json:
    """For each title of an entity that has several, the one that stands for all."""
    return {
        title: row["name"]
        for row in read_rows(data / "wikipedia/same.jsonl.gz")
        for title in row["same"]
    }


def is_development(row: Json) -> bool:
    """The half of the documents on which design choices were made."""
    return zlib.crc32(row["id"].encode()) % 2 == 0


def mentions_of(rows: list[Json]) -> list[Mention]:
    return [Mention(r["text"], m["start"], m["end"]) for r in rows for m in r["mentions"]]


def seconds(runs: dict[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """The best time of each, taken in turns so that a slow spell of the machine hits all alike."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            best[name] = min(best[name], timing.elapsed(run))
    return best


def command(*args: object, python: str = sys.executable) -> tuple[float, float]:
    """Run Python with these arguments. Returns its seconds, and its peak resident memory in MB."""
    start = time.perf_counter()
    line = [sys.executable, "-c", _LAUNCHER, python, "-P", *map(str, args)]
    peak = int(subprocess.check_output(line)) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return time.perf_counter() - start, peak


def typevec(*args: object) -> tuple[float, float]:
    return command("-m", "typevec", *args)


def record(name: str, results: Json, shown: bool = True) -> Path:
    """Print results, and store them with the hardware and versions that gave them."""
    machine = timing.machine() | {"openblas_coretype": os.environ.get("OPENBLAS_CORETYPE")}
    results = json.loads(
        json.dumps(results, default=float), parse_float=lambda s: float(f"{float(s):.4g}")
    )
    path = Path(__file__).parent / "results" / f"{name}.json"
    text = json.dumps({"machine": machine, "results": results}, indent=1)
    path.write_text(_NUMBERS.sub(lambda found: json.dumps(json.loads(found[0])), text) + "\n")
    if shown:
        print(json.dumps(results, indent=1))
    return path
