"""Writes an ONNX graph node by node, with the layers whose best form depends on the target."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper

from typevec.export.rounding import BY_ROW, Rounding
from typevec.model.folder import quantise

OPSET = 24  # the first whose Attention takes each row's length
MICROSOFT = "com.microsoft"
_PAGE = 65_536  # ONNX Runtime maps weights that start on a page, on Windows too
_INLINE_BYTES = 1024

Value = str | np.ndarray | np.generic


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


class Builder:
    """Values are names. Weights go straight to `data`, so no graph meets protobuf's 2 GB limit.

    `kind` is a kind of device, or `packed`: for CUDA, with the padding dropped before the layers.
    An int8 graph needs the `peaks` that each of the fp32 graph's `calibrated` values reaches.
    """

    def __init__(
        self, kind: str, precision: str, data: BinaryIO, peaks: Iterable[np.ndarray] = ()
    ) -> None:
        self.kind = kind
        self.cuda = kind in ("cuda", "packed")
        self.int8 = precision == "int8"
        self.dtype = np.dtype(np.float16 if precision == "fp16" else np.float32)
        self.nodes: list[onnx.NodeProto] = []
        self._data = data
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self.calibrated: dict[str, None] = {}
        self._peaks = iter(peaks)
        self._rounded: dict[str, tuple[str, Value, np.ndarray]] = {}

    def input(self, name: str, dtype: type, shape: Sequence[str | int]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[str | int]) -> None:
        """`value` is renamed, since an Identity would copy it, so it cannot be used after this."""
        for node in self.nodes:
            for values in (node.input, node.output):
                values[:] = [name if own == value else own for own in values]
        self._outputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self._outputs]

    def cut(self, value: str, instead: str) -> None:
        """Have the nodes that read one value read another."""
        for node in self.nodes:
            node.input[:] = [instead if own == value else own for own in node.input]

    def constant(self, array: np.ndarray | np.generic, name: str | None = None) -> str:
        array = np.asarray(array)
        name = name or f"constant/{len(self._constants)}"
        if array.nbytes <= _INLINE_BYTES:
            tensor = numpy_helper.from_array(array, name)
        else:
            tensor = onnx.TensorProto(
                name=name, data_type=_onnx_type(array.dtype), dims=array.shape
            )
            tensor.data_location = onnx.TensorProto.EXTERNAL
            self._data.write(bytes(-self._data.tell() % (_PAGE if array.nbytes > _PAGE else 64)))
            place = {
                "location": Path(self._data.name).name,
                "offset": self._data.tell(),
                "length": array.nbytes,
            }
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            self._data.write(array.tobytes())
        self._constants.append(tensor)
        return name

    def real(self, array: np.ndarray) -> str:
        """A constant in the graph's floating-point type."""
        with np.errstate(over="ignore"):  # the parity check refuses what overflows
            return self.constant(array.astype(self.dtype, copy=False))

    def ops(self, kind: str, *inputs: Value, outputs: int, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        node = f"{kind}/{len(self.nodes)}"
        results = [f"{node}/{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, node, **attributes))
        return results

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        return self.ops(kind, *inputs, outputs=1, **attributes)[0]

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=_onnx_type(dtype))

    def count_to(self, x: str, axis: int, dtype: type) -> str:
        """0, 1, ... up to the size of one axis of `x`."""
        size = self.cast(self.op("Gather", self.op("Shape", x), np.int64(axis)), dtype)
        return self.op("Range", dtype(0), size, dtype(1))

    def unpadded(self) -> str:
        """bool [batch, length]: which tokens are no padding."""
        position = self.count_to("input_ids", 1, np.int32)
        return self.op("Less", position, self.op("Unsqueeze", "lengths", ints(1)))

    def lookup(self, table: np.ndarray, ids: str) -> str:
        if not self.int8:
            return self.op("Gather", self.real(table), ids)
        rounded, scale = quantise(table)
        rows = self.cast(self.op("Gather", rounded, ids), np.float32)
        return self.op("Mul", rows, self.op("Gather", scale[:, None], ids))

    def product(
        self,
        x: str,
        weight: np.ndarray,
        bias: np.ndarray | None = None,
        rounding: Rounding = BY_ROW,
    ) -> str:
        """[rows, inputs] times the transpose of `weight` [outputs, inputs], plus any bias."""
        if not self.int8:
            if rounding.is_calibrated:
                self.calibrated[x] = None
            y = self.op("MatMul", x, self.real(weight.T))
        else:
            if x not in self._rounded:
                self._rounded[x] = self._round(x, rounding)
            rows, scale, divisors = self._rounded[x]
            rounded, own_scale = quantise(weight * divisors)
            inputs = [rows, rounded.T, scale, own_scale, np.uint8(rounding.zero)]
            if rounding.fixed and bias is not None:  # with a scale a row, it would scale the bias
                inputs, bias = [*inputs, "", self.real(bias)], None
            y = self.op("MatMulIntegerToFloat", *inputs, domain=MICROSOFT)
        return y if bias is None else self.op("Add", y, self.real(bias))

    def product_of_rows(
        self, x: str, rows: str, weight: np.ndarray, bias: np.ndarray, peaks: np.ndarray
    ) -> str:
        """`product`, of several rows of `x` side by side. Row -1 is all zeros.

        `peaks` are its channels' largest magnitudes, by which it is rounded before it is repeated.
        """
        rounding, zero = Rounding(fixed=True), self.real(np.array(0))
        if self.int8:
            zero, scale = self.constant(np.uint8(rounding.zero)), np.float32(peaks.max() / 127)
            x = self.op("QuantizeLinear", x, scale, zero)
        x = self.op("Gather", self.op("Pad", x, ints(0, 0, 1, 0), zero), rows)
        x = self.op("Reshape", x, ints(-1, weight.shape[1]))
        if self.int8:
            self._rounded[x] = x, scale, np.ones(1, np.float32)
        return self.product(x, weight, bias, rounding)

    def _round(self, x: str, rounding: Rounding) -> tuple[str, Value, np.ndarray]:
        """`x` in 8 bits, its scale, and what its channels were divided by."""
        zero, divisors = np.uint8(rounding.zero), np.ones(1, np.float32)
        if rounding.is_calibrated:
            peaks = next(self._peaks)
            divisors = rounding.divisors(peaks)
            x = self.op("Mul", x, 1 / divisors) if rounding.smooth else x
        if rounding.fixed:
            fixed = rounding.scale(peaks)
            return self.op("QuantizeLinear", x, fixed, zero), fixed, divisors
        is_signed = zero == 128
        peak = self.op("ReduceMax", self.op("Abs", x) if is_signed else x, ints(1))
        peak = self.op("Reshape", peak, ints(-1))  # this also tells shape inference the rank
        floor = np.float32(1e-12 if is_signed else 0.17 / zero)
        scale = self.op("Max", self.op("Div", peak, np.float32(255 - zero)), floor)
        zeros = self.op("Expand", zero, self.op("Shape", scale))
        rows = self.op("QuantizeLinear", x, scale, zeros, axis=0)
        return rows, self.op("Unsqueeze", scale, ints(1)), divisors

    def save(self, path: Path, only: Sequence[str] = ()) -> None:
        """The whole graph, or what `only` some of its outputs need."""
        nodes = self.nodes
        values: list[Any] = [self._inputs, self._outputs, self._constants]
        if only:
            needed, nodes = {*only}, []
            for node in reversed(self.nodes):
                if needed.intersection(node.output):
                    nodes.insert(0, node)
                    needed.update(node.input)
            values = [[value for value in own if value.name in needed] for own in values]
        graph = helper.make_graph(nodes, "typevec", *values)
        opsets = [helper.make_opsetid("", OPSET)]
        if self.kind != "tensorrt":
            opsets.append(helper.make_opsetid(MICROSOFT, 1))
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=10, producer_name="typevec"
        )
        path.write_bytes(model.SerializeToString())


def _onnx_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
