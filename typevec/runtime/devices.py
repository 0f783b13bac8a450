"""Which devices there are, and the one place that opens ONNX Runtime sessions."""

import contextlib
import ctypes
import io
import os
import platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime.datasets import get_example

from typevec.errors import DeviceError

_CUDA = "CUDAExecutionProvider"
# On a CPU the fused kernels are slower than their parts: the layer norm's by a factor of ten.
_SLOW_CPU_FUSIONS = ["SkipLayerNormFusion", "BiasGeluFusion"]
_OUT_OF_MEMORY = re.compile(
    "out of memory|failed to allocate|bad.alloc|alloc_failed|smaller than requested bytes", re.I
)


@dataclass(frozen=True)
class Device:
    """The CPU, or the GPU of that number."""

    gpu: int | None = None

    @property
    def kind(self) -> str:
        return "cpu" if self.gpu is None else "cuda"

    @property
    def hardware(self) -> str:
        """What decides, with the graph, how results are rounded."""
        chip = platform.machine() if self.gpu is None else gpu_names()[self.gpu]
        return f"{chip}, onnxruntime {ort.__version__}"

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"


CPU = Device()


def choose_device(name: str) -> Device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. A named device that cannot be used is an error."""
    if name == "cpu":
        return CPU
    if name == "auto":
        return CPU if why_no_cuda() else Device(0)
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise DeviceError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if reason := why_no_cuda():
        raise DeviceError(f"{name} cannot be used: {reason}")
    number = int(match[1] or 0)
    if number >= len(gpu_names()):
        raise DeviceError(f"{name} cannot be used: the last GPU is cuda:{len(gpu_names()) - 1}")
    return Device(number)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # a container's quota, where it has one
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, -(-int(quota) // int(period)))
    return cores or 1


@cache
def gpu_names() -> tuple[str, ...]:
    """The GPUs that NVIDIA's driver shows."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return ()
    count, handle = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    names, name = [], ctypes.create_string_buffer(256)
    for number in range(count.value):
        driver.cuDeviceGet(ctypes.byref(handle), number)
        driver.cuDeviceGetName(name, len(name), handle)
        names.append(name.value.decode())
    return tuple(names)


@cache
def why_no_cuda() -> str | None:
    """Why CUDA cannot be used, or None if it can."""
    if _CUDA not in ort.get_available_providers():
        return "this build of ONNX Runtime has no CUDA provider (onnxruntime-gpu has one)"
    if not gpu_names():
        return "there is no NVIDIA driver, or it shows no GPU"
    with contextlib.redirect_stdout(io.StringIO()) as said:  # our own output goes there
        ort.preload_dlls()
    try:
        open_session(Path(get_example("mul_1.onnx")), Device(0), threads=1)
    except Exception as error:
        cause = (said.getvalue() or str(error)).strip().splitlines()[0]
        return f"CUDA 13 did not load ({cause}); install the `gpu` extra and driver 580 or newer"
    return None


@cache
def _products_saturate() -> bool:
    """Whether this CPU clips sums of u8 x s8 products, as x86 does without VNNI."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    graph = Path(__file__).with_name("product.onnx")  # one node: c = MatMulInteger(a, b)
    session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
    factors = {"a": np.full((16, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    return bool((session.run(None, factors)[0] != 64 * 255 * 127).any())


def open_session(graph: Path, device: Device, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # every error also reaches us as an exception
    options.enable_mem_pattern = False  # it would keep one plan for each shape ever seen
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if _products_saturate():  # u8 x u8 products are exact, at half the speed
        options.add_session_config_entry("session.x64quantprecision", "1")
    if device.gpu is None:
        providers: list[object] = ["CPUExecutionProvider"]
    else:
        providers = [(_CUDA, {"device_id": device.gpu, "use_tf32": 0})]
    session = ort.InferenceSession(
        graph,
        options,
        providers,
        disabled_optimizers=_SLOW_CPU_FUSIONS if device.gpu is None else [],
        enable_fallback=False,
    )
    if device.gpu is not None and _CUDA not in session.get_providers():
        raise DeviceError(f"ONNX Runtime could not start its CUDA provider on {device}")
    return session


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
