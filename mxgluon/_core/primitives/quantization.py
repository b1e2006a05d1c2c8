"""Between real numbers and integer codes: `real = (code - zero) * scale`.

A quantized model is a float one with these two around its layers. Their definitions give it its meaning on
every device, and a back end that recognizes the patterns computes on the codes instead.
"""

from __future__ import annotations

import numpy

from ..errors import DTypeError, ShapeError
from ..graph import DType, Type, Value
from ..graph.dtype import float32, int8, int32, uint8
from .base import primitive
from .elementwise import cast, eq, maximum, minimum, round_even, where
from .layout import along, full
from .reduction import reduce, reduce_p

__all__ = ["dequantize", "fit_grid", "quantize", "saturate"]


def _check_grid(x: Value, codes: DType, scale: Value, zero: tuple[Value, ...], axis: int) -> None:
    if scale.dtype is not float32:
        raise DTypeError(f"expected a float32 scale, but got {scale.dtype}")
    if scale.ndim and scale.shape != x.shape[axis : axis + 1]:
        raise ShapeError(
            f"expected one scale, or one for each entry on axis {axis} of {x.shape}, but got {scale.shape}"
        )
    if zero and (zero[0].dtype is not codes or zero[0].shape != scale.shape):
        raise DTypeError(f"expected a zero point of {codes}{list(scale.shape)}, but got {zero[0]}")


def _spread(vector: Value, x: Value, axis: int) -> Value:
    return cast(along(vector, axis, x.ndim) if vector.ndim else vector, float32)


def saturate(whole: Value, dtype: DType) -> Value:
    """Whole floats as the nearest numbers that an 8-bit type has. NaN becomes the lowest."""
    limits = numpy.iinfo(dtype.numpy)
    return cast(minimum(where(whole > int(limits.min), whole, int(limits.min)), int(limits.max)), dtype)


@primitive
def quantize(x: Value, scale: Value, *zero: Value, axis: int) -> Type:
    """`x / scale`, rounded half to even, plus `zero`, and saturated.

    The codes have the dtype of `zero`, and without one are uint8. `scale` and `zero` are 0-d, or run along
    `axis`.
    """
    codes = zero[0].dtype if zero else uint8
    if x.dtype is not float32 or codes not in (int8, uint8):
        raise DTypeError(f"expected float32 data and int8 or uint8 codes, but got {x.dtype} and {codes}")
    _check_grid(x, codes, scale, zero, axis)
    return Type(x.shape, codes)


@quantize.define
def _(x: Value, scale: Value, *zero: Value, axis: int) -> Value:
    whole = round_even(x / _spread(scale, x, axis))
    return saturate(whole + _spread(zero[0], x, axis), zero[0].dtype) if zero else saturate(whole, uint8)


@primitive
def dequantize(codes: Value, scale: Value, *zero: Value, axis: int) -> Type:
    """`(codes - zero) * scale`, in float32."""
    if codes.dtype not in (int8, uint8, int32):
        raise DTypeError(f"expected int8, uint8 or int32 codes, but got {codes.dtype}")
    _check_grid(codes, codes.dtype, scale, zero, axis)
    return Type(codes.shape, float32)


@dequantize.define
def _(codes: Value, scale: Value, *zero: Value, axis: int) -> Value:
    whole = cast(codes, float32)
    return (whole - _spread(zero[0], codes, axis) if zero else whole) * _spread(scale, codes, axis)


@primitive
def fit_grid(x: Value, *, symmetric: bool, per_sample: bool) -> list[Type]:
    """The scale and the uint8 zero point that cover float32 `x` and zero, or each entry on its first axis."""
    reduce_p.infer(x, kind="max", axes=tuple(range(per_sample, x.ndim)))  # An empty sample has no range.
    return [Type(x.shape[:per_sample], dtype) for dtype in (float32, uint8)]


@fit_grid.define
def _(x: Value, *, symmetric: bool, per_sample: bool) -> tuple[Value, Value]:
    axes = range(per_sample, x.ndim)
    low, high = minimum(reduce(x, "min", axes), 0), maximum(reduce(x, "max", axes), 0)
    scale = maximum(-low, high) / 127 if symmetric else (high - low) / 255
    scale = where(eq(scale, 0), 1, scale)
    return scale, full(scale.shape, 128, uint8) if symmetric else saturate(round_even(-low / scale), uint8)
