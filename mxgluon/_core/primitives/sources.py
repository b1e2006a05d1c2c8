"""Primitives that make values from nothing."""

from __future__ import annotations

from typing import Any

import numpy

from ..errors import DTypeError
from ..graph import DType, Size, Type, Value, active_trace, number
from ..graph.dtype import float32, int64
from .base import primitive


@primitive
def scalar_p(*, value: Any, dtype: DType) -> Type:
    return Type((), dtype)


def scalar(value: Any, dtype: DType) -> Value:
    """A 0-d value from a Python number, a `Dim` or a `Real`. The last two are evaluated on each call."""
    if (plain := number(value)) is None:
        raise DTypeError(f"expected an array or a number, but got {type(value).__name__}")
    return scalar_p(value=plain, dtype=dtype)


def literal(value: Value) -> float | None:
    """The number that `value` is on every call, if it is a scalar that is fixed."""
    node = value.made_by(scalar_p)
    return node.attrs["value"] if node and type(node.attrs["value"]) in (int, float) else None


@primitive
def constant_p(*, array: Any) -> Type:
    return Type(array.shape, DType.of(array.dtype))


def constant(array: Any, dtype: DType | None = None) -> Value:
    """A table that is stored with the program."""
    return constant_p(array=numpy.array(array, dtype.numpy if dtype else None, order="C"))


@primitive
def iota_p(*, size: Size, dtype: DType) -> Type:
    return Type((size,), dtype)


def iota(size: Size, dtype: DType = int64) -> Value:
    """0, 1, ..., size - 1, as int64 or int32."""
    if not dtype.is_integer or dtype.itemsize < 4:
        raise DTypeError(f"iota counts in int32 or int64, not in {dtype}")
    return iota_p(size=size, dtype=dtype)


@primitive
def random_uniform_p(*offset: Value, size: Size, stream: int) -> Type:
    return Type((size,), float32)


def random_uniform(size: Size) -> Value:
    """`size` float32 numbers in [0, 1), from the generator's next Philox stream."""
    trace = active_trace()
    offset = [] if trace.stream_offset is None else [trace.stream_offset]
    return random_uniform_p(*offset, size=size, stream=trace.next_stream())
