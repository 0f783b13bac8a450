"""Optimum's exports, as its documentation makes them. Each is made once, and kept."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from peers.base import Setup, pairs_of
from peers.by_hand import ByHand


def onnx_options(setup: Setup) -> dict[str, Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    # As for typevec: these fusions are far slower than their parts on a CPU.
    if setup.device == "cpu":
        slow = "SkipLayerNormFusion,BiasGeluFusion"
        options.add_session_config_entry("optimization.disable_specified_optimizers", slow)
    provider = "CPUExecutionProvider" if setup.device == "cpu" else "CUDAExecutionProvider"
    return {"session_options": options, "provider": provider}


def onnx_folder(setup: Setup, optimised: bool, int8: bool) -> Path:
    """`optimised` is level O3 on a CPU, and O4, which is fp16, on a GPU."""
    from optimum import onnxruntime as ort

    folder = setup.folder / f"onnx-{setup.device}{'-optimised' * optimised}{'-int8' * int8}"
    if folder.exists():
        return folder
    if int8 and optimised:  # Optimum's own quantiser fails on the operators that it has fused
        from onnxruntime.quantization import quantize_dynamic

        graph = shutil.copytree(onnx_folder(setup, True, False), folder) / "model.onnx"
        quantize_dynamic(graph, graph, per_channel=True, extra_options={"DefaultTensorType": 1})
    elif int8:
        config = ort.AutoQuantizationConfig.avx512_vnni(is_static=False, per_channel=True)
        quantiser = ort.ORTQuantizer.from_pretrained(onnx_folder(setup, False, False))
        quantiser.quantize(config, folder, file_suffix=None)
    elif optimised:
        level = "O3" if setup.device == "cpu" else "O4"
        config = ort.AutoOptimizationConfig.with_optimization_level(level, setup.device != "cpu")
        config.disable_skip_layer_norm_fusion = setup.device == "cpu"
        optimiser = ort.ORTOptimizer.from_pretrained(onnx_folder(setup, False, False))
        optimiser.optimize(config, folder, file_suffix=None)
    else:
        model = ort.ORTModelForFeatureExtraction.from_pretrained(setup.checkpoint, export=True)
        model.save_pretrained(folder)
    return folder


def openvino_options(setup: Setup) -> dict[str, Any]:
    return {"ov_config": {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": setup.threads}}


def openvino_folder(setup: Setup, int8: bool) -> Path:
    """int8 is static, with scales from rows that are not timed."""
    from optimum import intel

    folder = setup.folder / f"openvino{'-int8' * int8}"
    if folder.exists():
        return folder
    model = intel.OVModelForFeatureExtraction.from_pretrained(
        setup.checkpoint, export=True, load_in_8bit=False
    )
    if int8:
        import datasets
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(setup.checkpoint)
        rows = datasets.Dataset.from_dict(dict(tokenizer(pairs_of(setup.calibration))))
        config = intel.OVConfig(quantization_config=intel.OVQuantizationConfig())
        intel.OVQuantizer.from_pretrained(model).quantize(
            rows, save_directory=folder, ov_config=config
        )
        tokenizer.save_pretrained(folder)
    else:
        model.save_pretrained(folder)
    return folder


def optimum(setup: Setup, int8: bool = False) -> ByHand:
    from optimum.onnxruntime import ORTModelForFeatureExtraction

    folder = onnx_folder(setup, True, int8)
    encoder = ORTModelForFeatureExtraction.from_pretrained(folder, **onnx_options(setup))
    return _with_head(setup, encoder)


def openvino(setup: Setup) -> ByHand:
    """With a stream and a thread on each core, which is its fastest way through many batches."""
    import openvino

    graph = openvino_folder(setup, True) / "openvino_model.xml"
    settings = {"NUM_STREAMS": setup.threads, "INFERENCE_NUM_THREADS": setup.threads}
    model, own = openvino.Core().compile_model(graph, "CPU", settings), threading.local()

    def encoder(**inputs: torch.Tensor) -> SimpleNamespace:
        if not hasattr(own, "request"):
            own.request = model.create_infer_request()
        own.request.start_async({name: x.numpy() for name, x in inputs.items()}, share_inputs=True)
        own.request.wait()
        last = own.request.get_tensor("last_hidden_state").data
        return SimpleNamespace(last_hidden_state=torch.from_numpy(last))

    contestant = _with_head(setup, encoder)
    pool = ThreadPoolExecutor(setup.threads, initializer=torch.set_num_threads, initargs=(1,))
    contestant.map = pool.map
    return contestant


def _with_head(setup: Setup, encoder: Any) -> ByHand:
    torch.set_num_threads(1)  # its idle threads would spin against the encoder's
    return ByHand(setup, encoder, torch.float32 if setup.device == "cpu" else torch.float16)
