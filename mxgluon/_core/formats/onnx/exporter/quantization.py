"""Rules that write a quantized model in ONNX's QDQ form, which runtimes turn into integer kernels."""

from __future__ import annotations

from typing import Any

import numpy

from .... import primitives as p
from ....graph import DType, Value
from .network import window_attributes
from .target import Target, fixed, onnx, rule


def _grid(codes: DType, scale: Value, zero: tuple[Value, ...]) -> list[Value]:
    # ONNX lets a zero point be left out, but runtimes' integer kernels want one.
    shape: Any = tuple(map(fixed, scale.shape))
    return [scale, *zero] if zero or None in shape else [scale, p.constant(numpy.zeros(shape, codes.numpy))]


@rule(p.quantize)
def _(t: Target, y: Value, x: Value, scale: Value, *zero: Value, axis: int) -> Value:
    return onnx(
        "QuantizeLinear", y, x, *_grid(y.dtype, scale, zero), **({"axis": axis} if scale.ndim else {})
    )


@rule(p.dequantize)
def _(t: Target, y: Value, x: Value, scale: Value, *zero: Value, axis: int) -> Value:
    return onnx(
        "DequantizeLinear", y, x, *_grid(x.dtype, scale, zero), **({"axis": axis} if scale.ndim else {})
    )


@rule(p.integer_matmul)
def _(t: Target, y: Value, *inputs: Value) -> Value:
    return onnx("MatMulInteger", y, *inputs)


@rule(p.integer_conv)
def _(t: Target, y: Value, *inputs: Value, **geometry: Any) -> Value:
    return onnx("ConvInteger", y, *inputs, **window_attributes(geometry, inputs[1].shape[2:]))
