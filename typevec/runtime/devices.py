"""Which devices there are, and why one cannot be used.

ONNX Runtime is slow to import, so it is asked only once NVIDIA's driver has shown a GPU.
"""

import contextlib
import ctypes
import importlib.util
import io
import os
import platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, cast

from typevec.errors import DeviceError

Kind = Literal["cpu", "cuda", "tensorrt"]
PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}


@dataclass(frozen=True)
class Device:
    """The CPU, or the GPU of that number as run by CUDA or TensorRT."""

    kind: Kind = "cpu"
    gpu: int | None = None

    @property
    def hardware(self) -> str:
        """What decides, with the graph, how results are rounded."""
        chip = platform.machine() if self.gpu is None else gpu_names()[self.gpu]
        tensorrt = f", tensorrt {tensorrt_version()}" if self.kind == "tensorrt" else ""
        return f"{chip}, onnxruntime {onnxruntime_version()}{tensorrt}"

    @property
    def memory(self) -> tuple[str, int]:
        """ONNX Runtime's name and number for the memory that its arrays are in."""
        return ("cpu", 0) if self.gpu is None else ("cuda", self.gpu)

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"{self.kind}:{self.gpu}"


CPU = Device()


def choose_device(name: str) -> Device:
    """`auto`, `cpu`, `cuda[:N]` or `tensorrt[:N]`. One that cannot be used is an error."""
    if name == "cpu":
        return CPU
    if name == "auto":
        return CPU if why_no_cuda() else Device("cuda", 0)
    match = re.fullmatch(r"(cuda|tensorrt)(?::(\d+))?", name)
    if not match:
        raise DeviceError(f"unknown device {name!r}; use auto, cpu, cuda, cuda:N or tensorrt")
    if reason := why_no_cuda() if match[1] == "cuda" else why_no_tensorrt():
        raise DeviceError(f"{name} cannot be used: {reason}")
    number = int(match[2] or 0)
    if number >= len(gpu_names()):
        raise DeviceError(f"{name} cannot be used: the last GPU is number {len(gpu_names()) - 1}")
    return Device(cast(Kind, match[1]), number)


@cache
def onnxruntime_version() -> str:
    """Read from its source: the metadata is slow, and can be that of a build since overwritten."""
    spec = importlib.util.find_spec("onnxruntime")
    with contextlib.suppress(OSError):
        source = Path(spec.origin).read_text("utf-8") if spec and spec.origin else ""
        if found := re.search(r'^__version__ = "(.+)"', source, re.M):
            return found[1]
    return importlib.import_module("onnxruntime").__version__


def _library(posix: str, windows: str) -> ctypes.CDLL:
    return ctypes.CDLL(windows if os.name == "nt" else posix)


@cache
def gpu_names() -> tuple[str, ...]:
    """The GPUs that NVIDIA's driver shows."""
    try:
        driver = _library("libcuda.so.1", "nvcuda.dll")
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
    if not gpu_names():
        return "there is no NVIDIA driver, or it shows no GPU"
    import onnxruntime as ort
    from onnxruntime.datasets import get_example

    if PROVIDERS["cuda"] not in ort.get_available_providers():
        return "this build of ONNX Runtime has no CUDA provider (onnxruntime-gpu has one)"
    with contextlib.redirect_stdout(io.StringIO()):  # our own output goes there
        ort.preload_dlls()
    ort.set_default_logger_severity(3)  # or each session warns that the provider is no plugin
    try:
        _library(
            "libcudnn.so.9", "cudnn64_9.dll"
        )  # the provider starts without it; attention fails
        example = get_example("mul_1.onnx")
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        ort.InferenceSession(example, options, [PROVIDERS["cuda"]], enable_fallback=False)
    except Exception as error:
        cause = str(error).strip().splitlines()[0]
        return f"CUDA 13 did not load ({cause}); install the `gpu` extra and driver 580 or newer"
    return None


@cache
def tensorrt_version() -> int | None:
    """Of the TensorRT 10 that is installed, as 101601 for 10.16.1."""
    try:
        with contextlib.suppress(ImportError):  # pip's copy is off the path, and loads on import
            importlib.import_module("tensorrt_libs")
        return int(_library("libnvinfer.so.10", "nvinfer_10.dll").getInferLibVersion())
    except OSError:
        return None


def why_no_tensorrt() -> str | None:
    """Why TensorRT cannot be used, or None if it can."""
    if reason := why_no_cuda():
        return reason
    import onnxruntime as ort

    if PROVIDERS["tensorrt"] not in ort.get_available_providers() or not tensorrt_version():
        return "TensorRT 10 did not load; install the `tensorrt` extra (version 11 does not serve)"
    return None
