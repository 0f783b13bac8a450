"""The steps of gpu.py, in their order. Where time runs out, the last ones are left out."""

import re
from dataclasses import dataclass
from pathlib import Path

MINUTES = 8
SIDE_BY_SIDE_SECONDS = 210  # for the steps that time nothing, which go first
ALL_SECONDS = 455  # the rest of the minutes is for starting and cleaning up


class Skipped(Exception):
    """A step cannot run on this machine."""


@dataclass(frozen=True)
class Place:
    """Where a step runs. On the CPU it is a rehearsal, with tiny sizes."""

    work: Path
    device: str

    @property
    def rehearsal(self) -> bool:
        return self.device == "cpu"


@dataclass(frozen=True)
class Step:
    """`call` is a module, a function in it, and the arguments that follow the `Place`.

    The function returns its figures, or raises. It starts once the steps in `after` have passed,
    and has `seconds` at most. A `timed` step has the machine to itself.
    """

    call: tuple[str, ...]
    seconds: float
    after: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    timed: bool = False


PEERS = ("sentence-transformers", "ONNX Runtime recipe")
_TORCH = ("torch", "transformers")


def _speed(workload: str, model: str, seconds: float) -> dict[str, Step]:
    def step(entry: str, *packages: str, after: tuple[str, ...] = (f"{model} model",)) -> Step:
        return Step(("gpu_speed", "contest", entry, workload), seconds, after, packages, True)

    ours = step("typevec", after=("parity",)) if workload == "documents" else step("typevec")
    return {
        f"{workload}: typevec": ours,
        f"{workload}: {PEERS[0]}": step(PEERS[0], "sentence_transformers"),
        f"{workload}: {PEERS[1]}": step(PEERS[1]),
    }


STEPS = {
    "device": Step(("gpu_checks", "device"), 40),
    "large model": Step(("gpu_data", "model", "large"), 200),
    "catalogue": Step(("gpu_data", "catalogue"), 200),
    "parity": Step(("gpu_checks", "parity"), 90),
    "6-layer model": Step(("gpu_data", "model", "6-layer"), 90),
    "pair model": Step(("gpu_data", "model", "documents"), 90),
    "tests": Step(("gpu_checks", "tests"), 120, packages=("pytest", "hypothesis", *_TORCH)),
    "plain text": Step(("gpu_checks", "plain_text"), 60, ("parity",)),
    "overflow": Step(("gpu_checks", "overflow"), 40),
    "out of memory": Step(("gpu_checks", "out_of_memory"), 60, ("parity",)),
    "fast model": Step(("gpu_checks", "parity", "fast"), 60),
    "training": Step(("gpu_checks", "training"), 90, ("6-layer model",), (*_TORCH, "accelerate")),
    "several devices": Step(("gpu_checks", "several_devices"), 90, ("parity",)),
    "TensorRT": Step(("gpu_checks", "tensorrt"), 180, ("6-layer model",), ("tensorrt_libs",)),
    **_speed("large", "large", 45),
    "linked": Step(("gpu_speed", "linked"), 50, ("catalogue",), timed=True),
    **_speed("6-layer", "6-layer", 30),
    "CUDA graphs": Step(("gpu_speed", "graphs"), 20, ("parity",), timed=True),
    "packed": Step(("gpu_speed", "packed"), 20, ("6-layer model",), timed=True),
    "fast: typevec": Step(
        ("gpu_speed", "contest", "typevec fast", "documents"), 30, ("fast model",), timed=True
    ),
    **_speed("documents", "pair", 30),
    "TensorRT: typevec": Step(
        ("gpu_speed", "contest", "typevec TensorRT", "6-layer"), 30, ("TensorRT",), timed=True
    ),
    "faiss-gpu": Step(("gpu_speed", "faiss_gpu"), 45, ("catalogue",), timed=True),
}


def chosen(pattern: str) -> dict[str, Step]:
    """The steps whose names match, with those that they come after."""
    names = {name for name in STEPS if re.search(pattern, name)}
    for name, step in reversed(STEPS.items()):
        names.update(step.after if name in names else ())
    return {name: step for name, step in STEPS.items() if name in names}
