"""The tables of gpu.py, from its JSON file, into docs/unverified.md.

python benchmarks/gpu_report.py benchmarks/results/gpu.json
"""

import json
import sys

from common import Json, arguments
from gpu_steps import PEERS
from report import DOCS, fill, table

_RATE, _LATENCY = "{rate:,.0f}", "{p50:.2f} ms"
# A row's title and target, its step, and how that step's figures are shown.
_SPEEDS = [
    ("BERT-large pair, 60,000 types", "16,000", "large: typevec", _RATE),
    ("6-layer pair, 60,000 types", "80,000", "6-layer: typevec", _RATE),
    ("The same on TensorRT", "", "TensorRT: typevec", _RATE),
    ("The built-in model on documents", "120,000", "documents: typevec", _RATE),
    ("The same with `--model fast`", "", "fast: typevec", _RATE),
    ("`typevec link` to 352,000 entities, start-up included", "30,000", "linked", _RATE),
    ("One mention with BERT-large, p50", "1.5 ms", "large: typevec", _LATENCY),
    ("One mention with the built-in model, p50", "0.6 ms", "CUDA graphs", _LATENCY),
]
_WITH_PEERS = ("large", "6-layer", "documents")
_COSINE = "cosine {cosine:.4f}"
_PATHS = {
    "device": ("The driver and libraries load, and a kernel runs", "{hardware}"),
    "tests": ("The GPU tests: threads, against PyTorch", "{passed} passed, {skipped} skipped"),
    "parity": ("The padded and packed graphs, against fp32 on the CPU", _COSINE),
    "fast model": ("The same for `--model fast`", _COSINE),
    "packed": ("Packed batches against padded ones", "{ratio:.2f} times the rate"),
    "CUDA graphs": ("CUDA graphs against plain runs", "{p50:.2f} and {p50_without:.2f} ms"),
    "plain text": ("Names found in fp16, against fp32 on the CPU", "{same:.1%} the same"),
    "overflow": ("A row that overflows in fp16 is computed again", _COSINE),
    "out of memory": ("Batches shrink under a memory limit", "to {tokens:,} tokens"),
    "TensorRT": ("TensorRT passes the parity check, and reuses its engine", _COSINE),
    "faiss-gpu": (
        "Search on `faiss-gpu`, against the CPU",
        "recall {recall:.3f} and {cpu_recall:.3f}; {ratio:.1f} times the rate",
    ),
    "several devices": ("A job on two GPUs, against one", _COSINE),
    "training": ("A few steps of `typevec train`", "passed"),
}


def tables(stored: Json | None) -> str:
    """With nothing stored, every cell says that it is not measured."""
    steps = stored["steps"] if stored else {}

    def cell(name: str, shown: str) -> str:
        if name not in steps:
            return "not measured"
        own = steps[name]
        return shown.format(**own["figures"]) if own["status"] == "passed" else own["status"]

    speeds = []
    for title, target, name, shown in _SPEEDS:
        workload = name.partition(":")[0]
        peers = [cell(f"{workload}: {own}", shown) * (workload in _WITH_PEERS) for own in PEERS]
        speeds.append([title, target, cell(name, shown), *peers])
    paths = [[f"`{name}`", title, cell(name, shown)] for name, (title, shown) in _PATHS.items()]
    parts = [
        _about(stored) if stored else "",
        table(["mentions a second", "target on an H100", "typevec", *PEERS], speeds),
        table(["step", "what it checks", "result"], paths),
        "".join(
            f"- `{name}`, {own['status']}: {' '.join(own['reason'].split())[:300]}\n"
            for name, own in steps.items()
            if own["status"] != "passed"
        ),
    ]
    return "\n".join(filter(None, parts))


def _about(stored: Json) -> str:
    machine = stored["machine"]
    if stored["device"] == "cpu":
        return "A rehearsal on the CPU, with tiny models. Its figures mean nothing.\n"
    gpus = ", ".join(machine["gpus"])
    return f"On {gpus}, with {machine['cores']} cores of {machine['cpu']}.\n"


if __name__ == "__main__":
    stored = json.loads(arguments(__doc__, "raw").raw.read_text())
    if stored["device"] == "cpu":
        sys.exit("This file is of a rehearsal on the CPU, and the docs take only a GPU's figures")
    fill(DOCS / "unverified.md", "gpu", tables(stored))
