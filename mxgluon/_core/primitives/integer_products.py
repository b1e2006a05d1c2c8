"""Exact int32 products of 8-bit codes, each less its zero point. Weights may have one a channel."""

from __future__ import annotations

from typing import Any

from ..graph import DType, Type, Value
from ..graph.dtype import float64, int32
from .base import primitive
from .elementwise import cast, round_even
from .layout import along
from .products import conv, matmul

__all__ = ["integer_conv", "integer_matmul"]


def _centred(codes: Value, zero: Value, axis: int, dtype: DType) -> Value:
    return cast(codes, dtype) - cast(along(zero, axis, codes.ndim) if zero.ndim else zero, dtype)


@primitive
def integer_matmul(x: Value, w: Value, x_zero: Value, w_zero: Value) -> Type:
    return matmul.infer(Value(x.shape, int32), Value(w.shape, int32))


integer_matmul.define(
    lambda x, w, x_zero, w_zero: matmul(_centred(x, x_zero, 0, int32), _centred(w, w_zero, 1, int32))
)


@primitive
def integer_conv(x: Value, w: Value, x_zero: Value, w_zero: Value, **geometry: Any) -> Type:
    return Type(conv.infer(Value(x.shape, float64), Value(w.shape, float64), **geometry).shape, int32)


@integer_conv.define
def _(x: Value, w: Value, x_zero: Value, w_zero: Value, **geometry: Any) -> Value:
    sums = conv(_centred(x, x_zero, 0, float64), _centred(w, w_zero, 0, float64), **geometry)
    return cast(round_even(sums), int32)
