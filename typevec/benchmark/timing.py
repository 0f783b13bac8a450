"""How anything that embeds rows is timed. Peers import this in environments of their own."""

import platform
import re
import sys
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

BATCH_SIZES = (1, 8, 64)
_PACKAGES = (
    "typevec onnxruntime onnxruntime-gpu tensorrt-cu13-libs faiss-cpu faiss-gpu tokenizers numpy "
    "torch transformers sentence-transformers optimum-onnx optimum-intel openvino nncf"
)


def elapsed(run: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - start


def rows_for(run: Callable[[Sequence[T]], object], rows: Sequence[T], seconds: float) -> int:
    """About how many of the first rows take so long. Finding out also warms `run` up."""
    count = min(16, len(rows))
    run(rows[:count])
    while (took := elapsed(run, rows[:count])) < seconds / 4 and count < len(rows):
        count = min(4 * count, len(rows))
    return max(1, min(len(rows), round(count * seconds / took)))


def latencies(
    run: Callable[[Sequence[T]], object], rows: Sequence[T], batch: int, calls: int, first: int = 0
) -> list[float]:
    """The seconds of each call, with the next `batch` rows. `first` counts earlier calls."""
    starts = range(0, len(rows) - batch + 1, batch)
    taken = (starts[call % len(starts)] for call in range(first, first + calls))
    return [elapsed(run, rows[at : at + batch]) for at in taken]


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """In milliseconds."""
    return {f"p{share}": 1000 * float(np.percentile(seconds, share)) for share in (50, 95, 99)}


def peak_memory_mb() -> float | None:
    """The most that this process has had resident. A GPU's own memory is not in it."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":  # there, `getrusage` starts from the parent's peak
        return (
            int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6
        )
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def versions() -> dict[str, str]:
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    found = {name: installed[name] for name in _PACKAGES.split() if name in installed}
    return {"python": platform.python_version(), **found}


def machine() -> dict[str, Any]:
    from typevec.runtime import devices
    from typevec.support.processes import usable_cores

    cpuinfo = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    names = re.findall(r"model name\s*: (.*)", cpuinfo)
    return {
        "cpu": names[0] if names else platform.processor(),
        "cpu_features": sorted(
            {*re.findall(r"\b(avx2|avx\w*vnni|avx512_bf16|amx_int8)\b", cpuinfo)}
        ),
        "cores": usable_cores(),
        "gpus": list(devices.gpu_names()),
        "versions": versions(),
    }
