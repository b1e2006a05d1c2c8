"""Operators whose results have a size that depends on the data."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value, product, smaller
from ..graph.dtype import boolean, int64
from .arguments import as_value, numpy_op, positions, size_of
from .reductions import any_of, flattened
from .subscripts import window


@op(numpy=True)
def _np_nonzero(a: Value) -> tuple[Value, ...]:
    """The coordinates of the elements that are not zero, as one array for each axis."""
    found = p.coordinates(as_value(a))
    return tuple(p.reshape(p.narrow(found, 0, i, 1), found.shape[1:]) for i in range(found.shape[0]))


@op(aliases=["_npi_nonzero", "_np_argwhere"], numpy=True)
def _npx_nonzero(x: Value) -> Value:
    """The coordinates of the elements that are not zero, as one row for each."""
    return p.transpose(p.coordinates(as_value(x)), (1, 0))


@numpy_op
def _np_flatnonzero(a: Value) -> Value:
    """The row-major positions of the elements that are not zero."""
    return p.nonzero(as_value(a))


@op(aliases=["_npi_boolean_mask"])
def _contrib_boolean_mask(data: Value, index: Value, axis: int = 0) -> Value:
    """The slices along `axis` for which the vector `index` is not zero."""
    if index.shape != (size := data.shape[p.axis_index(axis, data.ndim)],):
        raise ShapeError(
            f"expected a mask of {size} elements for {data.shape}, but got the shape {index.shape}"
        )
    return p.gather(data, p.nonzero(index), axis)


@numpy_op
def _np_delete(arr: Value, obj: Any, axis: int | None = None) -> Value:
    """A copy without the slices along `axis` that an int, a slice, indices or a mask name."""
    arr, axis = flattened(arr, axis)
    size = arr.shape[axis]
    if isinstance(obj, slice):
        start, count, step = window(obj, size)
        obj = p.iota(count) * step + start
    if (unwanted := as_value(obj)).dtype is not boolean:
        marks = p.full(unwanted.shape, True, boolean)
        unwanted = p.scatter(p.full((size,), False, boolean), positions(unwanted, size, "raise"), marks)
    return _contrib_boolean_mask.body(arr, ~unwanted, axis)


@numpy_op
def _npi_unique(
    ar: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """The distinct elements, or slices along `axis`, in order.

    On request, also where each first occurs, which of them each element is, and how often each occurs.
    """
    ar, axis = flattened(as_value(ar), axis)
    moved = p.move_axis(ar, axis, 0)
    size, width = moved.shape[0], product(moved.shape[1:])
    rows, order = p.reshape(moved, (size, width)), None
    for column in reversed(range(width)):  # Stable sorts, from the least significant column.
        keys = p.reshape(p.narrow(rows, 1, column, 1), (size,))
        order = p.argsort(keys, 0) if order is None else p.gather(order, p.argsort(p.gather(keys, order), 0))
    order = p.iota(size) if order is None else order
    ordered, leading = p.gather(rows, order), smaller(size, 1)
    differs = p.ne(*(p.narrow(ordered, 0, start, size - leading) for start in (0, leading)))
    differs = p.reshape(differs, differs.shape[:1]) if width == 1 else any_of(differs, [1])
    starts_run = p.pad(differs, [leading], [0], True)
    starts = p.nonzero(starts_run)
    first = p.gather(order, starts)
    inverse = p.scatter(p.zeros_like(order), order, p.cumsum(p.cast(starts_run, int64), 0) - 1)
    counts = p.narrow(p.pad(starts, [0], [1], size), 0, 1, starts.size) - starts
    extras = [
        x
        for x, wanted in ((first, return_index), (inverse, return_inverse), (counts, return_counts))
        if wanted
    ]
    return (p.gather(ar, first, axis), *extras) if extras else p.gather(ar, first, axis)


@numpy_op
def _np_bincount(x: Value, weights: Value | None = None, minlength: int = 0) -> Value:
    """How often each integer from 0 up occurs in a vector, or the sum of its weights."""
    if (bins := as_value(x, int64)).ndim != 1:
        raise ShapeError(f"expected a vector, but got the shape {bins.shape}")
    size = size_of(minlength)
    if bins.size > 0:
        size = p.read_size(p.maximum(p.reduce(bins, "max") + 1, size))
    amounts = p.full(bins.shape, 1, int64) if weights is None else as_value(weights)
    return p.scatter(p.full((size,), 0, amounts.dtype), bins, amounts, add=True)
