"""Primitives that rearrange elements. Most become a change of strides, and cost nothing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ..errors import ShapeError
from ..graph import DType, Shape, Size, Type, Value, example, product, same, same_shape
from .base import axis_index, broadcast_shapes, common_dtype, primitive
from .sources import scalar


@primitive
def reshape_p(x: Value, *, shape: Shape) -> Type:
    if any(example(size) < 0 for size in shape) or x.size != product(shape):
        raise ShapeError(f"cannot reshape {x.shape}, which has {x.size} elements, to {shape}")
    return Type(shape, x.dtype)


reshape_p.define_gradient(lambda g, y, x, shape: reshape(g, x.shape))


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """The same elements in row-major order. Every size is given: there is no -1."""
    if same_shape(x.shape, shape):
        return x
    inner = x.made_by(reshape_p)
    return reshape(inner.inputs[0], shape) if inner else reshape_p(x, shape=tuple(shape))


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along `axis` of an array of `rank` dimensions."""
    return reshape(vector, (vector.size, *[1] * (rank - axis - 1)))


@primitive
def transpose_p(x: Value, *, axes: tuple[int, ...]) -> Type:
    return Type(tuple(x.shape[axis] for axis in axes), x.dtype)


transpose_p.define_gradient(lambda g, y, x, axes: transpose(g, [axes.index(i) for i in range(len(axes))]))


def transpose(x: Value, axes: Sequence[int]) -> Value:
    """Axis `i` of the result is `axes[i]` of `x`."""
    order = [axis_index(axis, x.ndim) for axis in axes]
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"the axes {tuple(axes)} are not a permutation of those of {x.shape}")
    if inner := x.made_by(transpose_p):
        x, order = inner.inputs[0], [inner.attrs["axes"][axis] for axis in order]
    return x if order == sorted(order) else transpose_p(x, axes=tuple(order))


def move_axis(x: Value, source: int, destination: int) -> Value:
    """Moves one axis, and keeps the order of the rest."""
    axes = list(range(x.ndim))
    axes.insert(axis_index(destination, x.ndim), axes.pop(axis_index(source, x.ndim)))
    return transpose(x, axes)


@primitive
def broadcast_p(x: Value, *, shape: Shape) -> Type:
    if any(example(size) < 0 for size in shape) or broadcast_shapes(shape, x.shape) != shape:
        raise ShapeError(f"cannot broadcast {x.shape} to {shape}")
    return Type(shape, x.dtype)


broadcast_p.define_gradient(lambda g, y, x, shape: g)


def broadcast(x: Value, shape: Sequence[Size]) -> Value:
    """Repeats `x` by NumPy's rule."""
    return x if same_shape(x.shape, shape) else broadcast_p(x, shape=tuple(shape))


def full(shape: Sequence[Size], value: Any, dtype: DType) -> Value:
    """An array of one number."""
    return broadcast(scalar(value, dtype), shape)


def zeros_like(x: Value) -> Value:
    return full(x.shape, 0, x.dtype)


def _check_window(shape: Shape, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> None:
    # Kernels trust these bounds, so they are guards and not just checks of the example.
    for extent, start, size, step in zip(shape, starts, sizes, steps, strict=True):
        if same(start, 0) and step == 1 and same(size, extent):
            continue
        ends = start, start + (size - 1) * step
        low, high = ends if step > 0 else ends[::-1]
        inside = example(size) > 0 and size > 0 and low >= 0 and high < extent
        if not inside and size != 0:
            raise ShapeError(f"{sizes} elements from {starts} in steps of {steps} do not lie within {shape}")


@primitive
def slice_p(x: Value, *, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> Type:
    _check_window(x.shape, starts, sizes, steps)
    return Type(sizes, x.dtype)


@slice_p.define_gradient
def _(g: Value, y: Value, x: Value, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> Value:
    if same_shape(sizes, x.shape) and -1 in steps:  # A reversal undoes itself.
        return slice_(g, starts, sizes, steps)
    return update_slice(zeros_like(x), g, starts, steps)


def _steps(steps: Sequence[Size] | None, rank: int) -> tuple[int, ...]:
    return (1,) * rank if steps is None else tuple(map(int, steps))


def slice_(
    x: Value, starts: Sequence[Size], sizes: Sequence[Size], steps: Sequence[Size] | None = None
) -> Value:
    """On each axis, `size` elements from `start`. Nothing wraps or clips; steps may be negative."""
    strides = _steps(steps, x.ndim)
    if same_shape(sizes, x.shape) and all(same(start, 0) for start in starts) and set(strides) <= {1}:
        return x
    return slice_p(x, starts=tuple(starts), sizes=tuple(sizes), steps=strides)


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    """A shape, or the like, with one entry changed."""
    return (*items[:axis], item, *items[axis + 1 :])


def narrow(x: Value, axis: int, start: Size, size: Size, step: int = 1) -> Value:
    """`slice_` on one axis."""
    axis = axis_index(axis, x.ndim)
    starts, steps = replaced([0] * x.ndim, axis, start), replaced([1] * x.ndim, axis, step)
    return slice_(x, starts, replaced(x.shape, axis, size), steps)


@primitive
def update_slice_p(x: Value, update: Value, *, starts: Shape, steps: tuple[int, ...]) -> Type:
    _check_window(x.shape, starts, update.shape, steps)
    return Type(x.shape, common_dtype(x, update))


@update_slice_p.define_gradient
def _(g: Value, y: Value, x: Value, update: Value, starts: Shape, steps: Shape) -> tuple[Value, Value]:
    taken = slice_(g, starts, update.shape, steps)  # First, so that `g` can then be changed in place.
    return update_slice(g, zeros_like(update), starts, steps), taken


def update_slice(
    x: Value, update: Value, starts: Sequence[Size], steps: Sequence[Size] | None = None
) -> Value:
    """`x` with `update` in the place that `slice_` would read."""
    return update_slice_p(x, update, starts=tuple(starts), steps=_steps(steps, x.ndim))


@primitive
def pad_p(x: Value, fill: Value, *, before: Shape, after: Shape) -> Type:
    shape = tuple(a + size + b for a, size, b in zip(before, x.shape, after, strict=True))
    _check_window(shape, before, x.shape, (1,) * x.ndim)
    return Type(shape, x.dtype)


@pad_p.define
def _(x: Value, fill: Value, before: Shape, after: Shape) -> Value:
    return update_slice(broadcast(fill, pad_p.infer(x, fill, before=before, after=after).shape), x, before)


def pad(x: Value, before: Sequence[Size], after: Sequence[Size], fill: Any = 0) -> Value:
    """Surrounds `x` with a number."""
    if all(same(size, 0) for size in (*before, *after)):
        return x
    return pad_p(x, scalar(fill, x.dtype), before=tuple(before), after=tuple(after))


@primitive
def concat_p(*parts: Value, axis: int) -> Type:
    first = parts[0].shape
    for part in parts:
        if part.ndim != len(first) or replaced(part.shape, axis, 0) != replaced(first, axis, 0):
            raise ShapeError(f"cannot join {first} and {part.shape} along axis {axis}: other axes differ")
    return Type(replaced(first, axis, sum(part.shape[axis] for part in parts)), common_dtype(*parts))


@concat_p.define_gradient
def _(g: Value, y: Value, *parts: Value, axis: int) -> list[Value]:
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [narrow(g, axis, start, part.shape[axis]) for start, part in zip(starts, parts, strict=False)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    """Joins arrays along an axis that they have."""
    if not parts:
        raise ShapeError("expected at least one array to join")
    axis = axis_index(axis, parts[0].ndim)
    return parts[0] if len(parts) == 1 else concat_p(*parts, axis=axis)
