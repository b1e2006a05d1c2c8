"""Writes the quantized graph: the float one, with `quantize_linear` and `dequantize_linear` around layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

from ..._core.errors import DTypeError
from ..._core.formats.mxnet.operators import operator
from ..._core.graph import DType
from ..._core.named import NamedNode, Output, apply, variable
from ..._core.named.inference import DTYPE_FLAGS
from ._placement import Placement, keeps_grid, kind_of, settings_of

# Without VNNI, x86 multiplies by adding two products in 16 bits, and 2 * 255 * 64 still fits.
_REDUCED_RANGE, _FULL_RANGE = 64, 127
# Leaves half of int32 for the products.
_LARGEST_BIAS = 2**30
# For a value that calibration only ever saw at zero.
_EMPTY_RANGE = 1e-6


@dataclass(frozen=True)
class Scheme:
    symmetric: bool  # whether signed activations centre on zero
    reduce_range: bool
    dense_per_channel: bool

    @property
    def weight_limit(self) -> int:
        return _REDUCED_RANGE if self.reduce_range else _FULL_RANGE

    def grid(self, low: float, high: float, unsigned: bool = False) -> tuple[float, int]:
        """The scale and the zero point with which uint8 covers a range."""
        if high - low < 1e-30:
            low, high = 0, _EMPTY_RANGE
        symmetric = self.symmetric and not unsigned
        step = float(numpy.float32(max(-low, high) / 127 if symmetric else (high - low) / 255))
        return step, 128 if symmetric else round(-low / step)


class _Codes(NamedTuple):
    data: Output
    grid: tuple[Output, ...]  # the scale, and the zero point unless it is 0
    step: float | None  # the scale's value, if calibration has fixed it


class Rewriter:
    """`outputs` is the new graph, and `arrays` holds the variables that it adds.

    `ranges` has the range of each measured value, which includes zero, or is None if the graph is to find
    them on each call. `evaluate` computes a value that depends only on weights.
    """

    def __init__(
        self,
        placement: Placement,
        ranges: Mapping[Output, tuple[float, float]] | None,
        evaluate: Callable[[Output], numpy.ndarray],
        scheme: Scheme,
    ) -> None:
        self._placement, self._ranges, self._evaluate, self._scheme = placement, ranges, evaluate, scheme
        self._names = {node.name for node in placement.nodes}
        # A range that is found in the call is one sample's, so that no other sample can spoil it.
        self._axis = {"axis": 0} if ranges is None else {}
        self._floats: dict[Output, Output] = {}
        self._codes: dict[Output, _Codes] = {}
        self._rows: dict[Output, _Codes] = {}
        self.arrays: dict[str, numpy.ndarray] = {}
        for node in placement.nodes:
            self._write(node)
        self.outputs = [self._float(y) for y in placement.outputs]

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _call(self, op_name: str, name: str, *inputs: Output, **settings: Any) -> list[Output]:
        op = operator(op_name)
        arguments = op.signature.bind(*inputs, **settings).arguments
        return apply(op, op_name, self._unique(name), arguments).results()

    def _parameter(self, name: str, values: Any, dtype: str) -> Output:
        array = self.arrays[name := self._unique(name)] = numpy.array(values, dtype, ndmin=1)
        return variable(name, {"__shape__": str(array.shape), "__dtype__": str(DTYPE_FLAGS[DType.of(dtype)])})

    def _float(self, value: Output) -> Output:
        if value not in self._floats:
            self._floats[value] = self._dequantized(self._codes[value], value.name)
        return self._floats[value]

    def _dequantized(self, codes: _Codes, name: str) -> Output:
        return self._call(
            "_contrib_dequantize_linear", f"{name}_dequantize", codes.data, *codes.grid, **self._axis
        )[0]

    def _quantize(self, value: Output, real: Output, name: str = "", like: _Codes | None = None) -> None:
        self._codes[value] = self._encoded(value, real, name or value.name, like)

    def _encoded(self, value: Output, real: Output, name: str, like: _Codes | None = None) -> _Codes:
        grid, step = (like.grid, like.step) if like else self._grid(value, real, name)
        (data,) = self._call("_contrib_quantize_linear", f"{name}_quantize", real, *grid, **self._axis)
        return _Codes(data, grid, step)

    def _grid(self, value: Output, real: Output, name: str) -> tuple[tuple[Output, ...], float | None]:
        unsigned = value in self._placement.unsigned
        symmetric = self._scheme.symmetric and not unsigned
        if self._ranges is None:
            found = self._call(
                "_contrib_quantization_grid", f"{name}_grid", real, symmetric=symmetric, per_sample=True
            )
            return tuple(found[: 2 - unsigned]), None
        step, zero = self._scheme.grid(*self._ranges[value], unsigned)
        grid = [self._parameter(f"{name}_scale", step, "float32")]
        if not unsigned:
            grid.append(self._parameter(f"{name}_zero_point", zero, "uint8"))
        return tuple(grid), step

    def _write(self, node: NamedNode) -> None:
        placement, results = self._placement, node.results()
        source = placement.sources.get(results[0])
        if results[0] in placement.coded and keeps_grid(node):
            self._write_on_codes(node)
            return
        if source is not None and source.node is not node:
            self._quantize(results[0], self._floats[source])
            return
        if node in placement.layers:
            written = self._layer(node)
        elif node in placement.norms:
            written = [self._floats[node.inputs[0]]]
        else:
            written = node.copy(node.bound(self._float)).results()
        if source is None:
            self._floats.update(zip(results, written, strict=True))
        else:
            self._quantize(results[0], written[0])

    def _write_on_codes(self, node: NamedNode) -> None:
        codes = self._codes[node.inputs[0]]
        if kind_of(node) == "pool":  # It takes only floats, but the back end sees through that.
            self._quantize(Output(node), node.copy(node.bound(self._float)).results()[0], like=codes)
            return
        moved = (
            [codes.data]
            if kind_of(node) == "dropout"
            else node.copy(node.bound(lambda _: codes.data)).results()
        )
        self._codes.update({y: codes._replace(data=x) for y, x in zip(node.results(), moved, strict=True)})

    def _folded(self, layer: NamedNode) -> tuple[numpy.ndarray, numpy.ndarray | None]:
        """The weight and bias, with the BatchNorm that follows folded in."""

        def values(node: NamedNode, key: str) -> Any:
            return None if node.arguments.get(key) is None else self._evaluate(node.arguments[key])

        weight, bias = values(layer, "weight"), values(layer, "bias")
        if weight.dtype != numpy.float32:
            raise DTypeError(
                f"expected float32 weights, but {layer.name} has {weight.dtype}; cast it, or exclude it"
            )
        if norm := self._placement.layers[layer]:
            gamma, beta, mean, variance = (
                values(norm, key) for key in ("gamma", "beta", "moving_mean", "moving_var")
            )
            settings = settings_of(norm)
            factor = (1 if settings["fix_gamma"] else gamma) / numpy.sqrt(variance + settings["eps"])
            weight = weight * factor.reshape(-1, *[1] * (weight.ndim - 1))
            bias = beta + factor * (-mean if bias is None else bias - mean)
        if not all(numpy.isfinite(x).all() for x in (weight, bias) if x is not None):
            raise ValueError(f"expected finite weights, but {layer.name} has NaN or infinity")
        return weight, bias

    def _layer(self, layer: NamedNode) -> list[Output]:
        x, settings, is_dense = layer.arguments["data"], settings_of(layer), kind_of(layer) == "dense"
        weight, bias = self._folded(layer)
        # Such a layer cannot tell which of its leading axes is the batch, so each row is a sample.
        by_rows = is_dense and not settings["flatten"] and self._ranges is None
        if by_rows:
            if x not in self._rows:
                (flat,) = self._call(
                    "Reshape", f"{layer.name}_rows", self._floats[x], shape=(-1, weight.shape[1])
                )
                self._rows[x] = self._encoded(x, flat, f"{layer.name}_data")
        elif x not in self._codes:
            self._quantize(x, self._floats[x], f"{layer.name}_data")
        codes = self._rows[x] if by_rows else self._codes[x]
        if is_dense and settings["flatten"]:
            codes = codes._replace(data=self._call("Flatten", f"{layer.name}_flatten", codes.data)[0])

        rows = weight.reshape(len(weight), -1)
        # Depthwise kernels never add products in 16 bits.
        depthwise = not is_dense and weight.shape[1] == 1 and 1 < len(weight) == settings["num_group"]
        limit = _FULL_RANGE if depthwise else self._scheme.weight_limit
        scales = numpy.abs(rows).max(axis=1, initial=0) / limit
        if bias is not None and codes.step is not None:
            scales = numpy.maximum(scales, numpy.abs(bias) / (codes.step * _LARGEST_BIAS))
        if is_dense and not self._scheme.dense_per_channel:
            scales = scales.max(keepdims=True)
        scales = numpy.where(scales > 1e-20, scales, 1).astype("float32")

        whole = numpy.rint(rows / scales[:, None]).reshape(weight.shape)
        arguments = {**layer.arguments, "data": self._dequantized(codes, f"{layer.name}_data")}
        arguments["weight"] = self._stored(f"{layer.name}_weight", whole, "int8", scales)
        if bias is not None:
            name, arguments["no_bias"] = f"{layer.name}_bias", False
            if codes.step is None:
                arguments["bias"] = self._parameter(name, bias, "float32")
            else:
                units = scales * numpy.float32(codes.step)
                arguments["bias"] = self._stored(name, numpy.rint(bias / units), "int32", units)
        assert layer.op is not None
        results = apply(layer.op, layer.op_name, layer.name, arguments, layer.annotations).results()
        if not by_rows:
            return results
        return self._call(
            "reshape_like", f"{layer.name}_shaped", *results, self._floats[x], lhs_end=1, rhs_end=-1
        )

    def _stored(self, name: str, whole: numpy.ndarray, dtype: str, scales: numpy.ndarray) -> Output:
        inputs = (
            self._parameter(f"{name}_quantize", whole, dtype),
            self._parameter(f"{name}_scale", scales, "float32"),
        )
        return self._call("_contrib_dequantize_linear", f"{name}_dequantize", *inputs, axis=0)[0]
