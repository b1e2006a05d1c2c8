"""Rules for quantized models, in ONNX's own operators and in those of ONNX Runtime.

Each becomes float arithmetic between `dequantize` and `quantize`, which is the form that our own quantizer
writes, and that the CPU runs on the codes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....graph import DType, Value, same
from ....graph.dtype import float32, float64, int8, int32, uint8
from ....ops.arguments import require
from . import elementwise, recurrent  # noqa: F401  # Their rules are used by name.
from .blocked import blocked_matrix
from .network import conv, kernel_geometry
from .reductions import matmul
from .rules import MICROSOFT, element_type, function_of, rule, with_attributes_of

_BYTES = (int8, uint8)


def _per_block(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    if block_size:
        return p.gather(parameter, p.iota(x.shape[axis]) / block_size, axis)
    if parameter.size == 1:
        return p.reshape(parameter, ())
    return p.along(parameter, p.axis_index(axis, x.ndim), x.ndim)


def _grid(x: Value, scale: Value, zero: Value | None, axis: int) -> tuple[list[Value], int]:
    """The scale and the zero point, both of no axis or both along one, and that axis."""
    given = [scale] if zero is None else [scale, zero]
    if all(part.size == 1 for part in given):
        return [p.reshape(part, ()) for part in given], 0
    axis = p.axis_index(axis, x.ndim)
    return [p.broadcast(p.reshape(part, (part.size,)), x.shape[axis : axis + 1]) for part in given], axis


@rule("QuantizeLinear", f"{MICROSOFT}QuantizeLinear", settings=[1])
def quantized(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    code_range: Sequence[int] = (),
) -> Value:
    dtype = zero.dtype if zero is not None else element_type(output_dtype) if output_dtype else uint8
    require(
        not output_dtype or element_type(output_dtype) is dtype, "expected the zero point's `output_dtype`"
    )
    real = element_type(precision) if precision else scale.dtype if scale.dtype.is_float else float64
    if x.dtype is scale.dtype is real is float32 and dtype in _BYTES and not (block_size or code_range):
        grid, axis = _grid(x, scale, p.scalar(0, int8) if zero is None and dtype is int8 else zero, axis)
        return p.quantize(x, *grid, axis=axis)
    y = p.cast(p.round_even(p.cast(x, real) / p.cast(_per_block(scale, x, axis, block_size), real)), float32)
    if zero is not None:
        y = y + p.cast(_per_block(zero, x, axis, block_size), float32)
    limits = numpy.iinfo(dtype.numpy)
    return p.cast(p.clamp(y, *(code_range or (limits.min, limits.max))), dtype)


@rule("DequantizeLinear", f"{MICROSOFT}DequantizeLinear", settings=[1])
def dequantized(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    code_range: Sequence[int] = (),
) -> Value:
    dtype, scale = element_type(output_dtype) if output_dtype else scale.dtype, p.cast(scale, float32)
    if not block_size and x.dtype in (*_BYTES, int32):
        grid, axis = _grid(x, scale, zero, axis)
        return p.cast(p.dequantize(x, *grid, axis=axis), dtype)
    if block_size and (matrix := blocked_matrix(x, scale, zero, axis, block_size, code_range)) is not None:
        return p.cast(matrix, dtype)
    y = p.cast(x, float32)
    if zero is not None:
        y = y - p.cast(_per_block(zero, x, axis, block_size), float32)
    return p.cast(y * _per_block(scale, x, axis, block_size), dtype)


@rule("DynamicQuantizeLinear")
def _fitted(x: Value) -> list[Value]:
    grid = p.fit_grid(x, symmetric=False, per_sample=False)
    return [p.quantize(x, *grid, axis=0), *grid]


# Products of integers. Their sums are exact, but a model that only rescales them needs no int32 result.


def _zero(given: Value | None, codes: Value) -> Value:
    if given is None:
        return p.scalar(0, codes.dtype)
    return p.reshape(given, ()) if given.size == 1 else given


@rule("MatMulInteger")
def _integer_matmul(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    a_zero, b_zero = _zero(a_zero, a), _zero(b_zero, b)
    if a_zero.ndim == 1:
        a_zero = p.reshape(a_zero, (a_zero.size, 1))
    if a.ndim < 2 or b.ndim != 2 or a_zero.ndim or b_zero.ndim > 1:
        return matmul(*(p.cast(x, int32) - p.cast(zero, int32) for x, zero in ((a, a_zero), (b, b_zero))))
    return p.integer_matmul(a, b, a_zero, b_zero)


@rule("ConvInteger")
@with_attributes_of(conv)
def _(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Value:
    return p.integer_conv(x, w, _zero(x_zero, x), _zero(w_zero, w), **kernel_geometry(x, w, **attributes))


def _channel_scales(scale: Value, sums: Value, axis: int) -> Value | None:
    """`scale` with one axis or none, if it is the same all over each channel of `sums`."""
    shape = (*[1] * (sums.ndim - scale.ndim), *scale.shape)
    if len(shape) > sums.ndim or not all(
        same(size, 1) for i, size in enumerate(shape) if i != axis % sums.ndim
    ):
        return None
    return p.reshape(scale, ()) if same(scale.size, 1) else p.reshape(scale, (scale.size,))


def _rescaled(real: Value, scale: Value) -> Value | None:
    """`real * scale` as a layer on decoded operands, if `real` is an integer product, perhaps with a bias."""
    if real.dtype is not float32 or not (cast := real.made_by(p.cast_p)):
        return None
    sums, *bias = added.inputs if (added := cast.inputs[0].made_by(p.add)) else cast.inputs
    if not (node := sums.made_by(p.integer_matmul) or sums.made_by(p.integer_conv)):
        return None
    (x, w, x_zero, w_zero), is_conv = node.inputs, node.op is p.integer_conv
    x_scale, w_scale = p.scalar(1, float32), scale
    if (factors := scale.made_by(p.mul)) and same(factors.inputs[0].size, 1):
        x_scale, w_scale = p.reshape(factors.inputs[0], ()), factors.inputs[1]
    if scale.ndim > sums.ndim or (by_channel := _channel_scales(w_scale, sums, 1 if is_conv else -1)) is None:
        return None
    operands = dequantized(x, x_scale, x_zero), dequantized(w, by_channel, w_zero, 0 if is_conv else 1)
    y = p.conv(*operands, **node.attrs) if is_conv else p.matmul(*operands)
    return y + p.cast(bias[0], float32) * scale if bias else y


@rule("Mul")
def _times(a: Value, b: Value) -> Value:
    for pair in (a, b), (b, a):
        if (y := _rescaled(*pair)) is not None:
            return y
    return p.mul(a, b)


@rule(f"{MICROSOFT}MatMulIntegerToFloat", settings=[2, 3])
def scaled_matmul(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = _times(p.cast(_integer_matmul(a, b, a_zero, b_zero), float32), p.wide(a_scale) * p.wide(b_scale))
    return p.cast(y if bias is None else y + p.wide(bias), a_scale.dtype)


@rule(f"{MICROSOFT}DynamicQuantizeMatMul", settings=[2])
def _(x: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None) -> Value:
    codes, scale, zero = _fitted(x)
    return scaled_matmul(codes, b, scale, b_scale, zero, b_zero, bias)


# The QLinear operators: each operand, and the result, is followed by its scale and its zero point.


def _encoded(y: Value, scale: Value, zero: Value | None, default: DType) -> Value:
    return quantized(p.wide(y), p.wide(scale), p.scalar(0, default) if zero is None else zero)


def _bias(codes: Value, x_scale: Value, w_scale: Value) -> Value:
    return dequantized(codes, p.reshape(x_scale, ()) * w_scale, axis=-1)


@rule("QLinearMatMul", settings=[1, 4, 6])
def _(*inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    a_scale = p.reshape(a_scale, (a_scale.size, 1)) if a_scale.ndim == 1 and a_scale.size != 1 else a_scale
    y = scaled_matmul(a, b, p.wide(a_scale), p.wide(b_scale), a_zero, b_zero)
    return _encoded(y, scale, zero, a.dtype)


@rule("QLinearConv", settings=[1, 4, 6])
@with_attributes_of(conv)
def _(*inputs: Value, **attributes: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    operands = dequantized(x, x_scale, x_zero), dequantized(w, w_scale, w_zero, 0)
    y = conv(*operands, *(_bias(codes, x_scale, w_scale) for codes in bias), **attributes)
    return _encoded(y, scale, zero, x.dtype)


@rule(f"{MICROSOFT}QGemm", settings=[1, 4, 7])
def _(*inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero = inputs[:6]
    bias, scale, zero = (*inputs[6:], None, None, None)[:3]
    operands = (
        dequantized(p.swap(a) if transA else a, a_scale, a_zero),
        dequantized(b, b_scale, b_zero, 1 - transB),
    )
    y = p.linear(*operands) if transB else p.matmul(*operands)
    y = y if bias is None else y + p.cast(bias, float32) * (p.reshape(a_scale, ()) * b_scale)
    y = y if alpha == 1 else y * alpha
    return y if scale is None else _encoded(y, scale, zero, a.dtype)


def _register_qlinear(op: str, operands: int) -> None:
    function = function_of(op)

    @rule(f"{MICROSOFT}QLinear{op}", settings=range(1, 3 * operands + 1))
    @with_attributes_of(function)
    def _(*given: Any, channels_last: int = 0, **attributes: Any) -> Value:
        inputs, (scale, *zeros) = given[: 3 * operands], given[3 * operands :]
        zero = zeros[0] if zeros else None
        reals = [dequantized(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
        y = function(*(p.move_axis(x, -1, 1) if channels_last else x for x in reals), **attributes)
        return _encoded(p.move_axis(y, 1, -1) if channels_last else y, scale, zero, inputs[0].dtype)


for _op, _count in dict(Add=2, Mul=2, AveragePool=1, GlobalAveragePool=1, LeakyRelu=1, Sigmoid=1).items():
    _register_qlinear(_op, _count)


@rule(f"{MICROSOFT}QLinearSoftmax", settings=[1, 3])
def _(
    x: Value, x_scale: Value, x_zero: Any, scale: Value, zero: Any = None, axis: int = -1, *, opset: int
) -> Value:
    # Here `opset` is an attribute, that of the `Softmax` which the node replaces.
    y = function_of("Softmax")(dequantized(x, x_scale, x_zero), axis, opset=opset)
    return _encoded(y, scale, zero, x.dtype)


@rule(f"{MICROSOFT}QLinearConcat")
def _(scale: Value, zero: Value, *inputs: Any, axis: int) -> Value:
    parts = [dequantized(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return _encoded(p.concat(parts, axis), scale, zero, inputs[0].dtype)


@rule(f"{MICROSOFT}QLinearWhere", settings=[2, 5, 7])
def _(condition: Value, *inputs: Any) -> Value:
    y = p.where(condition, dequantized(*inputs[:3]), dequantized(*inputs[3:6]))
    return _encoded(y, inputs[6], inputs[7], inputs[0].dtype)


@rule(f"{MICROSOFT}DynamicQuantizeLSTM", settings=[8, 10])
@with_attributes_of(function_of("LSTM"))
def _(x: Value, w: Value, r: Value, *inputs: Any, **attributes: Any) -> list[Value]:
    # The time loop has no integer kernel, so the data are not rounded.
    def matrices(codes: Value, scale: Value, zero: Value) -> Value:
        spread = functools.partial(p.reshape, shape=(codes.shape[0], 1, scale.size // codes.shape[0]))
        return p.swap((p.cast(codes, float32) - p.cast(spread(zero), float32)) * spread(scale))

    return function_of("LSTM")(
        x, matrices(w, *inputs[5:7]), matrices(r, *inputs[7:9]), *inputs[:5], **attributes
    )
