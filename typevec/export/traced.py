"""Encoders outside the BERT family: traced once with PyTorch, then fitted to each target."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from typevec.errors import ModelError
from typevec.export.builder import OPSET, Builder, ints
from typevec.model.folder import TRACED_ENCODER, Model
from typevec.runtime.devices import CPU
from typevec.runtime.sessions import open_session


def trace_encoder(encoder: Any, max_tokens: int, folder: Path) -> None:
    """Write a Transformers model's graph into a model folder, and check it against PyTorch."""
    import torch

    has_segments = getattr(encoder.config, "type_vocab_size", 0) > 1

    class LastLayer(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = encoder.float()

        def forward(self, ids: Any, mask: Any, segments: Any) -> Any:
            extra = {"token_type_ids": segments} if has_segments else {}
            return self.encoder(input_ids=ids, attention_mask=mask, **extra).last_hidden_state

    def sample(rows: int, length: int) -> dict[str, Any]:
        position = torch.arange(length).expand(rows, length)
        return {
            "ids": (position * 7 + 5) % encoder.config.vocab_size,
            "mask": (position < length - torch.arange(rows)[:, None]).long(),
            "segments": (position > 3).long(),
        }

    module, inputs = LastLayer().eval(), sample(2, 11)
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=max_tokens)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                dynamic_shapes=(axes,) * len(inputs),
                opset_version=OPSET,
                dynamo=True,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ModelError(f"PyTorch could not trace this encoder: {error}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():  # stack traces, with this machine's paths
        node.metadata_props.clear()
    program.save(folder / TRACED_ENCODER, external_data=True)

    session = open_session(folder / TRACED_ENCODER, CPU, threads=0)
    for inputs in (sample(1, 5), sample(3, max_tokens)):
        with torch.no_grad():
            expected = module(**inputs).numpy()
        (found,) = session.run(None, {i.name: inputs[i.name].numpy() for i in session.get_inputs()})
        real = inputs["mask"].numpy() == 1
        error_size = np.abs(found - expected)[real].max() / np.abs(expected).max()
        if not error_size < 1e-3:
            raise ModelError(f"the traced encoder is off PyTorch's output by {error_size:.1%}")


def splice_encoder(b: Builder, model: Model) -> str:
    """Copy a traced encoder into a graph. Returns its last layer at `pooled_tokens`."""
    traced = onnx.load(model.folder / TRACED_ENCODER)
    if b.dtype == np.float16:
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        traced = convert_float_to_float16(traced, disable_shape_infer=True)
        OnnxModel.graph_topological_sort(traced.graph)
    graph = traced.graph

    real = b.unpadded()
    for name, value in {"ids": "input_ids", "mask": real, "segments": "segment_ids"}.items():
        b.nodes.append(helper.make_node("Identity", [b.cast(value, np.int64)], [name]))

    weights = {tensor.name: tensor for tensor in graph.initializer}
    written: set[str] = set()
    flat: dict[str, str] = {}
    for node in graph.node:
        weight = weights.get(node.input[1]) if node.op_type == "MatMul" else None
        if b.int8 and weight is not None and len(weight.dims) == 2:
            x = node.input[0]
            if x not in flat:
                flat[x] = b.op("Flatten", x, axis=-1)
            rows = b.product(flat[x], numpy_helper.to_array(weight).T)
            shape = b.op("Concat", b.op("Shape", x, end=-1), ints(-1), axis=0)
            b.nodes.append(helper.make_node("Reshape", [rows, shape], node.output))
            continue
        for name in node.input:
            if name in weights and name not in written:
                written.add(b.constant(numpy_helper.to_array(weights[name]), name))
        b.nodes.append(node)
    return b.op("Gather", b.op("Flatten", graph.output[0].name, axis=2), "pooled_tokens")
