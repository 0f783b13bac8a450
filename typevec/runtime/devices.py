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
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, cast

from typevec.errors import DeviceError
from typevec.support.turns import GPU

Kind = Literal["cpu", "cuda", "tensorrt"]
PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
# As CUDA, cuBLAS, cuDNN, TensorRT, C++ and ONNX Runtime's arena each say it.
_OUT_OF_MEMORY = re.compile(
    "out.?of.?memory|MemoryAllocation|alloc(ation)?.failed|failed to allocate|bad.alloc"
    "|smaller than requested bytes",
    re.I,
)
_NO_CODE = re.compile("no kernel image|invalid device function|unsupported toolchain", re.I)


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
    """`auto`, `cpu`, `cuda[:N]` or `tensorrt[:N]`. One that cannot be used is an error.

    With no number, it is the first GPU that can be used. With one, no other GPU is opened.
    """
    if name == "cpu":
        return CPU
    if name == "auto":
        return CPU if (gpu := _first_usable()) is None else Device("cuda", gpu)
    match = re.fullmatch(r"(cuda|tensorrt)(?::(\d+))?", name)
    if not match:
        raise DeviceError(f"unknown device {name!r}; use auto, cpu, cuda, cuda:N or tensorrt")
    gpu = int(match[2]) if match[2] else _first_usable() or 0
    if reason := why_no_cuda(gpu) if match[1] == "cuda" else why_no_tensorrt(gpu):
        raise DeviceError(f"{name} cannot be used: {reason}")
    return Device(cast(Kind, match[1]), gpu)


def _first_usable() -> int | None:
    return next((gpu for gpu in range(len(gpu_names())) if not why_no_cuda(gpu)), None)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextlib.contextmanager
def using(gpu: int | None) -> Iterator[None]:
    """Around any call into ONNX Runtime. It must not be nested.

    ONNX Runtime makes its GPU the thread's current one, so the caller's is put back afterwards.
    """
    if gpu is None or not (driver := _driver()):
        yield
        return
    context = ctypes.c_void_p()
    with GPU.shared(gpu):
        driver.cuCtxGetCurrent(ctypes.byref(context))
        try:
            yield
        finally:
            if context:
                driver.cuCtxSetCurrent(context)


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
def _driver() -> ctypes.CDLL | None:
    try:
        return _library("libcuda.so.1", "nvcuda.dll")
    except OSError:
        return None


@cache
def gpu_names() -> tuple[str, ...]:
    """The GPUs that NVIDIA's driver shows."""
    count, handle = ctypes.c_int(), ctypes.c_int()
    if (
        not (driver := _driver())
        or driver.cuInit(0)
        or driver.cuDeviceGetCount(ctypes.byref(count))
    ):
        return ()
    names, name = [], ctypes.create_string_buffer(256)
    for number in range(count.value):
        driver.cuDeviceGet(ctypes.byref(handle), number)
        driver.cuDeviceGetName(name, len(name), handle)
        names.append(name.value.decode())
    return tuple(names)


def why_no_cuda(gpu: int | None = None) -> str | None:
    """Why CUDA cannot be used on that GPU, or by default on any. None if it can."""
    if reason := _why_no_provider():
        return reason
    if gpu is None:
        gpu = _first_usable() or 0
    if gpu >= len(gpu_names()):
        return f"the last GPU is number {len(gpu_names()) - 1}"
    try:
        _run_a_kernel(gpu)
    except Exception as error:
        card = f"GPU {gpu} ({gpu_names()[gpu]})"
        if is_out_of_memory(error):
            return f"{card} has too little free memory"
        if _NO_CODE.search(str(error)):
            return (
                f"onnxruntime-gpu {onnxruntime_version()} has no code for {card}; "
                "install a build that has"
            )
        return _did_not_load(error)
    return None


@cache
def _why_no_provider() -> str | None:
    if not gpu_names():
        return "there is no NVIDIA driver, or it shows no GPU"
    import onnxruntime as ort

    if PROVIDERS["cuda"] not in ort.get_available_providers():
        return "this build of ONNX Runtime has no CUDA provider (onnxruntime-gpu has one)"
    with contextlib.redirect_stdout(io.StringIO()):  # our own output goes there
        ort.preload_dlls()
    ort.set_default_logger_severity(3)  # or each session warns that the provider is no plugin
    try:
        # The provider starts without cuDNN, and then attention fails.
        _library("libcudnn.so.9", "cudnn64_9.dll")
    except OSError as error:
        return _did_not_load(error)
    return None


def _did_not_load(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0]
    return f"CUDA 13 did not load ({cause}); install the `gpu` extra and driver 580 or newer"


@cache  # which keeps only a success: a GPU that is full now may be free later
def _run_a_kernel(gpu: int) -> None:
    """A session also opens on a GPU that ONNX Runtime has no code for. Only a launch fails."""
    import numpy as np
    import onnxruntime as ort
    from onnxruntime.datasets import get_example

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    graph, providers = get_example("mul_1.onnx"), [(PROVIDERS["cuda"], {"device_id": gpu})]
    with using(gpu):
        ort.InferenceSession(graph, options, providers, enable_fallback=False).run(
            None, {"X": np.ones((3, 2), np.float32)}
        )


@cache
def tensorrt_version() -> int | None:
    """Of the TensorRT 10 that is installed, as 101601 for 10.16.1."""
    try:
        with contextlib.suppress(ImportError):  # pip's copy is off the path, and loads on import
            importlib.import_module("tensorrt_libs")
        return int(_library("libnvinfer.so.10", "nvinfer_10.dll").getInferLibVersion())
    except OSError:
        return None


def why_no_tensorrt(gpu: int | None = None) -> str | None:
    """As `why_no_cuda`, for TensorRT."""
    if reason := why_no_cuda(gpu):
        return reason
    import onnxruntime as ort

    if PROVIDERS["tensorrt"] not in ort.get_available_providers() or not tensorrt_version():
        return "TensorRT 10 did not load; install the `tensorrt` extra (version 11 does not serve)"
    return None


def alike(device: Device) -> list[Device]:
    """The usable GPUs that give the same results as this one, which is among them."""
    found = (Device(device.kind, gpu) for gpu in range(len(gpu_names())))
    return [own for own in found if own.hardware == device.hardware and not why_no_cuda(own.gpu)]


def free_memory(device: Device) -> int:
    """A GPU's, in bytes, or 0 if the driver does not say."""
    driver, handle, context = _driver(), ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if not driver or driver.cuDeviceGet(ctypes.byref(handle), device.gpu):
        return 0
    with GPU.shared(device.gpu), contextlib.suppress(AttributeError):
        if not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), handle):
            driver.cuCtxPushCurrent_v2(context)
            driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
            driver.cuCtxPopCurrent_v2(ctypes.byref(context))
            driver.cuDevicePrimaryCtxRelease_v2(handle)
    return free.value
