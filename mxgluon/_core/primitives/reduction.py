"""Primitives that combine or order the elements along axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import DTypeError, ShapeError
from ..graph import Shape, Size, Type, Value, product, same
from ..graph.dtype import boolean, int64
from .base import axis_index, float_dtype, primitive
from .elementwise import cast, eq, where
from .layout import broadcast, narrow, replaced, reshape


def _collapsed(x: Value, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _axes(x: Value, axes: Iterable[Any] | None) -> tuple[int, ...]:
    found = sorted(range(x.ndim) if axes is None else [axis_index(axis, x.ndim) for axis in axes])
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {axes} name an axis twice")
    return tuple(found)


def _dropping(y: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return y if keepdims else reshape(y, [size for axis, size in enumerate(y.shape) if axis not in axes])


def _check_not_empty(x: Value, axes: Sequence[int]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(
            f"an array of shape {x.shape} has no extreme along the empty axes among {tuple(axes)}"
        )


@primitive
def reduce_p(x: Value, *, kind: str, axes: tuple[int, ...]) -> Type:
    if kind in ("max", "min"):
        _check_not_empty(x, axes)
    elif x.dtype is boolean:
        raise DTypeError(f"expected numeric data for a {kind}, but got bool")
    return Type(_collapsed(x, axes), x.dtype)


@reduce_p.define_gradient
def _(g: Value, y: Value, x: Value, kind: str, axes: tuple[int, ...]) -> Value:
    if kind == "sum":
        return broadcast(g, x.shape)
    if kind != "prod":  # Every tie takes the whole gradient, as in MXNet.
        return where(eq(x, y), g, 0)
    # The product of the others, without dividing by a zero.
    zero = eq(x, 0)
    safe, zeros = where(zero, 1, x), cast(zero, x.dtype)
    other_zeros = reduce(zeros, "sum", axes, keepdims=True) - zeros
    return where(other_zeros > 0, 0, g * reduce(safe, "prod", axes, keepdims=True) / safe)


def reduce(x: Value, kind: str, axes: Iterable[Any] | None = None, keepdims: bool = False) -> Value:
    """The "sum", "prod", "max" or "min" over `axes`, by default all. The dtype stays."""
    found = _axes(x, axes)
    return _dropping(reduce_p(x, kind=kind, axes=found), found, keepdims) if found else x


def sum_to(g: Value, shape: Shape) -> Value:
    """Undoes a broadcast from `shape`, by summing."""
    if g.shape is shape:
        return g
    extra = g.ndim - len(shape)
    if extra < 0:
        return broadcast(g, shape)
    axes = [
        i for i, size in enumerate(g.shape) if (i < extra or same(shape[i - extra], 1)) and not same(size, 1)
    ]
    g = reduce(g, "sum", axes, keepdims=True)
    return broadcast(reshape(g, g.shape[extra:]), shape)


@primitive
def mean_p(x: Value, *, axes: tuple[int, ...]) -> Type:
    return Type(_collapsed(x, axes), float_dtype(x))


@mean_p.define
def _(x: Value, axes: tuple[int, ...]) -> Value:
    count: Size = product(x.shape[axis] for axis in axes)
    return cast(reduce(cast(x, x.dtype.wide), "sum", axes, keepdims=True) / count, x.dtype)


def mean(x: Value, axes: Iterable[Any] | None = None, keepdims: bool = False) -> Value:
    """The average of floating-point data over `axes`, by default all."""
    found = _axes(x, axes)
    return _dropping(mean_p(x, axes=found), found, keepdims) if found else x


@primitive
def argreduce_p(x: Value, *, axis: int, largest: bool) -> Type:
    _check_not_empty(x, [axis])
    return Type(replaced(x.shape, axis, 1), int64)


def argreduce(x: Value, axis: int, largest: bool, keepdims: bool = False) -> Value:
    """The int64 position of the first largest, or smallest, element along `axis`. NaN wins."""
    axis = axis_index(axis, x.ndim)
    return _dropping(argreduce_p(x, axis=axis, largest=largest), [axis], keepdims)


@primitive
def argsort_p(x: Value, *, axis: int, descending: bool) -> Type:
    return Type(x.shape, int64)


def argsort(x: Value, axis: int, descending: bool = False) -> Value:
    """The int64 positions that sort `x` along `axis`. Ties keep their order, and NaN counts as largest."""
    return argsort_p(x, axis=axis_index(axis, x.ndim), descending=bool(descending))


@primitive
def cumsum_p(x: Value, *, axis: int) -> Type:
    if x.dtype is boolean:
        raise DTypeError("expected numeric data for a running sum, but got bool")
    return x.type


cumsum_p.define_gradient(lambda g, y, x, axis: flip(cumsum(flip(g, axis), axis), axis))


def cumsum(x: Value, axis: int) -> Value:
    """The running sum along `axis`."""
    return cumsum_p(x, axis=axis_index(axis, x.ndim))


def flip(x: Value, axis: int) -> Value:
    """Reverses one axis."""
    size = x.shape[axis_index(axis, x.ndim)]
    return narrow(x, axis, size - 1, size, -1)
