"""typevec against its peers: throughput, latency, peak memory, cold start and parity.

python benchmarks/suite.py DATA WORK [--device cuda]

It writes results/suite-DEVICE.json, and then runs report.py on that. WORK keeps the models, each
process's log, and an environment for the peers that need Optimum, which pip fills on the first run.
--only and --workloads take regular expressions, and --scale multiplies the rows; with any of these,
or with --shapes (another device's workloads), the tables are printed and nothing is stored.
"""

import json
import os
import re
import subprocess
import sys
import time
import venv
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

import report
import workloads
from common import Json, arguments, record
from contestant import ENTRIES, REFERENCE, cosines, shared_texts

from typevec import Encoder, Mention
from typevec.benchmark import timing
from typevec.support.processes import usable_cores

HERE = Path(__file__).resolve().parent
ROUNDS = 5
PARITY_ROWS = 200
OVERLAP = "long"  # the windows that the peers copy
_MORE_CALLS = {1: 10, 8: 3, 64: 1}  # than a workload gives for its largest batch


class Failed(Exception):
    """A contestant's process ended."""


class Process:
    def __init__(self, name: str, layout: str, workload: Path) -> None:
        python = optimum_python() if ENTRIES[name].needs_optimum else sys.executable
        self.log = workload.with_name(f"{workload.stem} {name} {layout}.log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [python, HERE / "contestant.py", name, layout, workload],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=os.environ | {"PYTHONPATH": str(HERE.parent)},
            )

    def __call__(self, *request: Any) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            last = (self.log.read_text().strip().splitlines() or ["killed"])[-1]
            raise Failed(last.replace(str(args.work.resolve()), "WORK"))
        return json.loads(answer)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()


def optimum_python() -> Path:
    folder = args.work / f"optimum-{args.device}"
    python, ready = folder / "bin/python", folder / "ready"
    if not ready.exists():
        venv.create(folder, with_pip=True)
        torch = f"torch=={metadata.version('torch').partition('+')[0]}"
        runtime = "onnxruntime" if args.device == "cpu" else "onnxruntime-gpu[cuda,cudnn]"
        wanted = ["-r", HERE / "peers/requirements.txt", torch, runtime]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        ready.touch()
    return python


def write_workload(key: str, workload: workloads.Workload) -> tuple[Path, list[workloads.Row]]:
    count = max(max(timing.BATCH_SIZES), round(workload.count * args.scale))
    parts = {
        "rows": workloads.enough(workload.rows(args.data, False), count),
        "tuning": workloads.enough(workload.rows(args.data, True), count),
        "calibration": workloads.sentences(args.data, True)[-200:]
        + workloads.paragraphs(args.data, True)[-100:],
    }
    folder = workloads.model_folder(workload.model, args.work.resolve(), args.device)
    content = shared_texts(parts) | {
        "folder": str(folder),
        "device": args.device,
        "overlap": OVERLAP,
    }
    path = args.work.resolve() / f"{key}.json"
    path.write_text(json.dumps(content | {"threads": args.threads}))
    # A cold start reads one row, and not all of them.
    text, *spans = parts["tuning"][0]
    one = {name: [(0, *spans)] for name in parts} | {"texts": [text]}
    path.with_stem(f"{key}-start").write_text(json.dumps(content | one | {"threads": args.threads}))
    return path, parts["rows"]


def enter(name: str, layout: str, path: Path, stack: ExitStack) -> tuple[Process, Json]:
    """A first process exports and tunes, so that the one which is measured has done neither."""
    with Process(name, layout, path) as first:
        row = {"versions": first("first"), "batch_size": first("tune", 0.3)}
    start = time.perf_counter()
    with Process(name, layout, path.with_stem(f"{path.stem}-start")) as cold:
        cold("first")
        row["cold_start_seconds"] = time.perf_counter() - start
    process = stack.enter_context(Process(name, layout, path))
    process("use", row["batch_size"])
    process("end_to_end")
    return process, row | {"peak_memory_mb": process("peak_memory_mb")}


def contestants(workload: workloads.Workload) -> list[tuple[str, str]]:
    chosen = []
    for name, entry in ENTRIES.items():
        if args.device in entry.devices and (
            name in ("typevec", REFERENCE) or re.search(args.only, name)
        ):
            if not (workload.documents and name.startswith("typevec")):
                chosen.append((name, "pair"))
            if workload.documents and entry.one_pass:
                chosen.append((name, "one-pass"))
    return chosen


def measure(key: str, workload: workloads.Workload) -> Json:
    """All take turns in each round, so that a slow spell of the machine hits them alike."""
    path, rows = write_workload(key, workload)
    results: dict[tuple[str, str], Json] = {}
    running: dict[tuple[str, str], Process] = {}
    with ExitStack() as stack:
        for who in contestants(workload):
            print(key, *who, file=sys.stderr)
            try:
                running[who], results[who] = enter(*who, path, stack)
            except Failed as error:
                results[who] = {"failed": str(error)}
        calls = -(-round(workload.calls * min(1, args.scale)) // ROUNDS)
        for turn in range(ROUNDS):
            for who, process in running.items():
                results[who].setdefault("end_to_end", []).append(process("end_to_end"))
                if turn % 2:
                    results[who].setdefault("model_alone", []).append(process("model_alone"))
            for batch in timing.BATCH_SIZES if calls else ():
                for who, process in running.items():
                    own = results[who].setdefault("latency", {}).setdefault(batch, [])
                    own += process("latencies", batch, calls * _MORE_CALLS[batch], len(own))
        tops = {who: process("top", PARITY_ROWS) for who, process in running.items()}
    for (name, layout), top in tops.items():
        results[name, layout]["parity"] = cosines(top, tops[REFERENCE, layout])
    return {
        "title": workload.title,
        "rows": len(rows),
        "tokens_a_row": tokens_a_row(workload, rows[:2000]),
        "contestants": [{"name": n, "layout": layout, **r} for (n, layout), r in results.items()],
    }


def tokens_a_row(workload: workloads.Workload, rows: list[workloads.Row]) -> Json:
    sequencer = Encoder.load(device="cpu", overlap=OVERLAP).mentions.graphs.sequencer
    parts = [part for t, start, end, left, right in rows for part in (t[start:end], t[left:right])]
    tokens = {"pair": sum(map(len, sequencer.tokenizer.ids(parts))) / len(rows) + 3}
    if workload.documents:
        tokens["one-pass"] = len(sequencer([Mention(*row[:3]) for row in rows]).tokens) / len(rows)
    return tokens


args = arguments(
    __doc__, "data", "work", device="cpu", threads=usable_cores(), scale=1.0,
    only="", workloads="", shapes="",
)  # fmt: skip
args.work.mkdir(parents=True, exist_ok=True)
chosen = workloads.WORKLOADS[args.shapes or args.device]
results: Json = {
    "device": args.device,
    "threads": args.threads,
    "workloads": {k: measure(k, w) for k, w in chosen.items() if re.search(args.workloads, k)},
}
if args.only or args.workloads or args.shapes or args.scale != 1:
    print(report.tables(json.loads(json.dumps(results, default=float))))
else:
    report.write(record(f"suite-{args.device}", results, shown=False))
