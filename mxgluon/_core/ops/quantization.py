"""Conversions between float32 and 8-bit codes. All of them round half to even, and saturate."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import DTypeError, ShapeError
from ..graph import DType, Value, same
from ..graph.dtype import float32, int8, int32, uint8
from .arguments import ArgumentError, choice

# The steps of each type across a range: from its low end for uint8, and otherwise from zero.
_STEPS = {uint8: 255.0, int8: 127.0, int32: 2147483647.0}
_TYPES = {"int8": int8, "uint8": uint8}


def _grid(data: Value, scale: Value, zero_point: Value | None, axis: int) -> tuple[list[Value], int]:
    grid = [scale] if zero_point is None else [scale, zero_point]
    # A batch of one keeps its scale by sample, and so is computed exactly as it is in a larger batch.
    is_by_sample = axis == 0 and data.ndim > 1 and scale.ndim == 1 and same(scale.size, data.shape[0])
    if not is_by_sample and scale.size == 1:
        return [p.reshape(x, ()) if x.size == 1 else x for x in grid], 0
    return grid, p.axis_index(axis, data.ndim)


@op(name="_contrib_quantize_linear")
def quantize_linear(data: Value, scale: Value, zero_point: Value | None = None, axis: int = 1) -> Value:
    """`round(data / scale) + zero_point`, in the dtype of `zero_point` or else uint8, as in ONNX.

    There is one scale and zero point, or one for each entry on `axis`.
    """
    grid, axis = _grid(data, scale, zero_point, axis)
    return p.quantize(data, *grid, axis=axis)


@op(name="_contrib_dequantize_linear")
def dequantize_linear(data: Value, scale: Value, zero_point: Value | None = None, axis: int = 1) -> Value:
    """`(data - zero_point) * scale` in float32: the inverse of `quantize_linear`."""
    grid, axis = _grid(data, scale, zero_point, axis)
    return p.dequantize(data, *grid, axis=axis)


@op(name="_contrib_unpack_weight")
def unpack_weight(codes: Value, scales: Value | None = None, *, depth: int) -> Value:
    """The float32 weight of (units, depth) that the codes and scales from `quantize_weights` stand for."""
    return p.unpack_weight(codes, *([] if scales is None else [scales]), depth=int(depth))


def _extremes(x: Value) -> tuple[Value, Value]:
    return p.reduce(x, "min"), p.reduce(x, "max")


def _magnitude(low: Value, high: Value) -> Value:
    return p.maximum(abs(low), abs(high))


@op(name="_contrib_quantization_grid", results=2)
def quantization_grid(data: Value, symmetric: bool = False, per_sample: bool = False) -> tuple[Value, Value]:
    """The scale and the uint8 zero point with which `quantize_linear` covers `data` and zero.

    With `per_sample`, each entry on the first axis has its own. The scale of data that holds NaN is NaN.
    """
    scale, zero = p.fit_grid(_real(data), symmetric=bool(symmetric), per_sample=bool(per_sample))
    return scale, zero


def _real(data: Value) -> Value:
    if data.dtype.wide is not float32:
        raise DTypeError(f"expected float32, float16 or bfloat16 data, but got {data.dtype}")
    return p.cast(data, float32)


def _bounds(min_range: Value, max_range: Value) -> tuple[Value, Value]:
    if min_range.size != 1 or max_range.size != 1:
        raise ShapeError(
            f"expected one number for each end of the range, but got {min_range.shape} and {max_range.shape}"
        )
    return p.reshape(p.cast(min_range, float32), ()), p.reshape(p.cast(max_range, float32), ())


def _encoded(x: Value, low: Value, high: Value, dtype: DType) -> tuple[Value, Value, Value]:
    if dtype is int8:
        extent = _magnitude(low, high)
        low, high = -extent, extent
    else:
        x, extent = x - low, high - low
    whole = p.round_even(x * p.where(extent > 0, _STEPS[dtype] / extent, 0))
    return p.saturate(whole, dtype), p.reshape(low, (1,)), p.reshape(high, (1,))


def _decoded(codes: Value, low: Value, high: Value) -> Value:
    if codes.dtype not in _STEPS:
        raise DTypeError(f"expected int8, uint8 or int32 data, but got {codes.dtype}")
    whole, steps = p.cast(codes, float32), _STEPS[codes.dtype]
    if codes.dtype is uint8:
        return whole * ((high - low) / steps) + low
    return whole * (_magnitude(low, high) / steps)


def _calibrated(low: Any, high: Any) -> tuple[Value, Value] | None:
    if low is None and high is None:
        return None
    if low is None or high is None or not low <= high:
        raise ArgumentError(
            f"expected min_calib_range <= max_calib_range, or neither, but got {low} and {high}"
        )
    return p.scalar(low, float32), p.scalar(high, float32)


def _out_type(name: str, calibrated_low: Any) -> DType:
    unsigned = calibrated_low is not None and calibrated_low >= 0
    return choice("out_type", name, {**_TYPES, "auto": uint8 if unsigned else int8})


@op(name="_contrib_quantize", results=3)
def quantize(data: Value, min_range: Value, max_range: Value, out_type: str = "uint8") -> Any:
    """`data` as 8-bit codes, and the two ends of the range that they stand for.

    uint8 maps the range onto 0 to 255. int8 widens it to be symmetric, and maps that onto -127 to 127.
    """
    return _encoded(_real(data), *_bounds(min_range, max_range), choice("out_type", out_type, _TYPES))


@op(name="_contrib_quantize_v2", results=3)
def quantize_v2(
    data: Value,
    out_type: str = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Any:
    """`quantize` over the calibrated range, or without one over that of `data`.

    The `out_type` "auto" is uint8 for a calibrated range that is not negative, and otherwise int8. Data that
    are 8-bit already pass through.
    """
    bounds, dtype = _calibrated(min_calib_range, max_calib_range), _out_type(out_type, min_calib_range)
    if data.dtype in (int8, uint8):
        ends = (0.0, 255.0) if data.dtype is uint8 else (-127.0, 127.0)
        return data, *(p.reshape(end, (1,)) for end in bounds or [p.scalar(x, float32) for x in ends])
    x = _real(data)
    return _encoded(x, *(bounds or _extremes(x)), dtype)


@op(name="_contrib_dequantize")
def dequantize(data: Value, min_range: Value, max_range: Value, out_type: str = "float32") -> Value:
    """The float32 numbers that int8, uint8 or int32 codes stand for: the inverse of `quantize`."""
    choice("out_type", out_type, ("float32",))
    return _decoded(data, *_bounds(min_range, max_range))


@op(name="_contrib_requantize", results=3)
def requantize(
    data: Value,
    min_range: Value,
    max_range: Value,
    out_type: str = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Any:
    """int32 codes as 8-bit ones: `dequantize`, and then `quantize_v2`."""
    if data.dtype is not int32:
        raise DTypeError(f"expected int32 data, but got {data.dtype}")
    x = _decoded(data, *_bounds(min_range, max_range))
    return quantize_v2.body(x, out_type, min_calib_range, max_calib_range)
