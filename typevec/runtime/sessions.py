"""The one place that opens ONNX Runtime sessions, and runs them on bound arrays.

ONNX Runtime is imported with the first session, so that a job which runs no model never waits for it.
"""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from typevec.errors import DeviceError, ModelError
from typevec.runtime import batches
from typevec.runtime.devices import PROVIDERS, Device, is_out_of_memory, using
from typevec.support import storage
from typevec.support.cache import cached

if TYPE_CHECKING:
    import onnxruntime as ort

log = logging.getLogger(__name__)

Arrays = list[np.ndarray]

# On a CPU the fused kernels are slower than their parts: the layer norm's by a factor of ten.
_SLOW_CPU_FUSIONS = ["SkipLayerNormFusion", "BiasGeluFusion"]
_LENGTHS_A_KERNEL = 128  # attention changes its kernel only at multiples of this length
_DTYPES = {"tensor(int32)": np.int32, "tensor(float)": np.float32, "tensor(float16)": np.float16}
# These stay with CUDA, so that one engine serves every k and cannot simplify the NaN alarm away.
NOT_FOR_TENSORRT = ("TopK", "ReduceSum")


@dataclass(frozen=True)
class Request:
    """The graph's outputs to fetch, each [vectors, ...]. The last shows a row that is not finite.

    `half` is FIND or POOL for one of the two graphs that read plain text.
    """

    outputs: tuple[str, ...]
    top_k: int = 1
    half: str | None = None


FIND, POOL = "find", "pool"
TAGGED = Request(("lower", "tags"), half=FIND)
LOGITS = Request(("logits",))
HIDDEN = Request(("hidden",))


def top_types(k: int) -> Request:
    return Request(("type_ids", "probabilities"), k)


class Session:
    """A model's graph on a device. Threads may run it at once; on a GPU each has its own stream."""

    def __init__(self, graph: Path, device: Device, threads: int = 1, **provider: Any) -> None:
        self.device = device
        try:
            with using(device.gpu):
                self.raw = open_session(graph, device, threads, **provider)
        except DeviceError:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise DeviceError(f"{device} has too little free memory for the model") from error
            raise ModelError(f"{graph} did not load on {device}: {error}") from error
        self.inputs = frozenset(value.name for value in self.raw.get_inputs())
        self._outputs = {o.name: (o.shape[1], _DTYPES[o.type]) for o in self.raw.get_outputs()}
        self._first_run = threading.Lock()
        self._kernels_made: set[int] = set()

    @classmethod
    def with_tensorrt(cls, graph: Path, device: Device, policy: batches.BatchPolicy) -> "Session":
        """Build one engine for all the policy's shapes, or load it from the cache."""
        # An engine is built again at every start if its profile names an input that no node reads.
        read = _names_read(graph)
        options: dict[str, Any] = {
            f"trt_profile_{which}_shapes": ",".join(
                f"{name}:{'x'.join(map(str, shape))}"
                for name, shape in shapes.items()
                if name in read
            )
            for which, shapes in batches.profile(policy).items()
        }
        hardware = storage.checksum_of(f"{device.hardware}, {options}".encode())

        def build(scratch: Path) -> None:
            log.info(
                "Building a TensorRT engine, which can take minutes; it is kept for later runs"
            )
            cls(graph, device, trt_engine_cache_path=str(scratch), **options)
            if not any(scratch.iterdir()):  # ONNX Runtime would run all of it on CUDA instead
                raise DeviceError(f"TensorRT could not build {graph}; use cuda")

        folder = cached(f"tensorrt/{graph.parent.name}-{hardware}", build)
        return cls(graph, device, trt_engine_cache_path=str(folder), **options)

    @property
    def types(self) -> int:
        """How many its head has."""
        return int(self._outputs["logits"][0])

    def room_for(self, request: Request, vectors: int) -> Arrays:
        """Arrays that the outputs fit."""
        return [
            np.empty((vectors, request.top_k if width == "k" else width), dtype)
            for width, dtype in map(self._outputs.__getitem__, request.outputs)
        ]

    def bind(self, request: Request) -> "ort.IOBinding":
        """A binding that has k, which kernels read on the host."""
        binding = self.raw.io_binding()
        if "top_k" in self.inputs:
            binding.bind_cpu_input("top_k", np.array([request.top_k], np.int64))
        return binding

    def run(self, feed: Mapping[str, np.ndarray], request: Request, outputs: Arrays) -> None:
        """Write the outputs straight into the caller's arrays."""
        import onnxruntime as ort

        place = self.device.memory
        with self._one_first_run(feed), using(self.device.gpu):
            binding = self.bind(request)
            inputs = {
                name: ort.OrtValue.ortvalue_from_numpy(feed[name], *place)
                for name in feed
                if name in self.inputs
            }
            for name, value in inputs.items():
                binding.bind_ortvalue_input(name, value)
            for name, array in zip(request.outputs, outputs, strict=True):
                binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
            self.raw.run_with_iobinding(binding)

    @contextmanager
    def _one_first_run(self, feed: Mapping[str, np.ndarray]) -> Iterator[None]:
        """Packed attention makes its kernel on the first run that needs it, with no lock."""
        if "token_offset" in self.inputs:
            kernel = (feed["token_offset"].shape[1] - 1) // _LENGTHS_A_KERNEL
            with self._first_run:
                if kernel not in self._kernels_made:
                    yield
                    self._kernels_made.add(kernel)
                    return
        yield


def _names_read(graph: Path) -> set[str]:
    import onnx

    nodes = onnx.load(graph, load_external_data=False).graph.node
    return {name for node in nodes for name in node.input}


def open_session(
    graph: Path, device: Device, threads: int = 1, **provider: Any
) -> "ort.InferenceSession":
    """`provider` has more options for the device's own provider."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # every error also reaches us as an exception
    options.enable_mem_pattern = False  # it would keep one plan for each shape ever seen
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if _products_saturate():  # u8 x u8 products are exact, at half the speed
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(
        graph,
        options,
        _providers(device, provider),
        disabled_optimizers=_SLOW_CPU_FUSIONS if device.gpu is None else [],
        enable_fallback=False,
    )
    if PROVIDERS[device.kind] not in session.get_providers():
        raise DeviceError(f"ONNX Runtime could not start its provider for {device}")
    return session


def _providers(device: Device, own: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    if device.kind == "cpu":
        return [(PROVIDERS["cpu"], {})]
    cuda = {"device_id": device.gpu, "use_tf32": 0}
    if device.kind == "cuda":
        return [(PROVIDERS["cuda"], cuda | own)]
    tensorrt = {
        "device_id": device.gpu,
        "trt_fp16_enable": True,
        "trt_layer_norm_fp32_fallback": True,
        "trt_engine_cache_enable": True,
        "trt_op_types_to_exclude": ",".join(NOT_FOR_TENSORRT),
        "trt_min_subgraph_size": 20,  # nor is what follows them a second engine, with no profile
    }
    return [(PROVIDERS["tensorrt"], tensorrt | own), (PROVIDERS["cuda"], cuda)]


@cache
def _products_saturate() -> bool:
    """Whether this CPU clips sums of u8 x s8 products, as x86 does without VNNI."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    graph = Path(__file__).with_name("product.onnx")  # one node: c = MatMulInteger(a, b)
    session = ort.InferenceSession(graph, options, [PROVIDERS["cpu"]])
    factors = {"a": np.full((16, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    return bool((session.run(None, factors)[0] != 64 * 255 * 127).any())
