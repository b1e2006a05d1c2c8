"""Primitives whose positions are data. Indices are int64 in [0, size): anything else raises at run time."""

from __future__ import annotations

from typing import Any

from ..errors import DTypeError, ShapeError
from ..graph import Node, Shape, Size, Type, Value, product
from ..graph.dtype import int64
from .base import axis_index, common_dtype, primitive
from .elementwise import add, cast, eq, maximum, minimum, where
from .layout import along, full, replaced, reshape, zeros_like
from .sources import iota


@primitive
def positions_p(indices: Value, *, size: Size, mode: str) -> Type:
    """Indices of any dtype as positions on an axis of `size`, by the mode "clip", "wrap" or "raise"."""
    return Type(indices.shape, int64)


@positions_p.define
def _(indices: Value, size: Size, mode: str) -> Value:
    indices = cast(indices, int64)
    if mode == "raise":
        return where(indices < 0, indices + size, indices)
    return minimum(maximum(indices, 0), size - 1) if mode == "clip" else indices % size


def _gathered_shape(x: Value, indices: Value, axis: int) -> Shape:
    if indices.dtype is not int64:
        raise DTypeError(f"expected int64 indices, but got {indices.dtype}")
    return (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@primitive
def gather_p(x: Value, indices: Value, *, axis: int) -> Type:
    return Type(_gathered_shape(x, indices, axis), x.dtype)


gather_p.define_gradient(
    lambda g, y, x, indices, axis: (scatter(zeros_like(x), indices, g, axis, True), None)
)


def gather(x: Value, indices: Value, axis: int = 0) -> Value:
    """`numpy.take`: the shape of `indices` replaces `axis`."""
    return gather_p(x, indices, axis=axis_index(axis, x.ndim))


@primitive
def scatter_p(x: Value, indices: Value, updates: Value, *, axis: int, add: bool) -> Type:
    if updates.shape != (expected := _gathered_shape(x, indices, axis)):
        raise ShapeError(f"expected updates of shape {expected}, but got {updates.shape}")
    return Type(x.shape, common_dtype(x, updates))


@scatter_p.define_gradient
def _(g: Value, y: Value, x: Value, indices: Value, updates: Value, axis: int, add: bool) -> tuple[Any, ...]:
    taken = gather(g, indices, axis)
    if add:
        return g, None, taken
    # Of the updates to one place only the last survives, so only it has a gradient.
    order = reshape(iota(indices.size), indices.shape)
    survivors = gather(scatter(full((x.shape[axis],), 0, int64), indices, order), indices)
    survived = reshape(eq(survivors, order), (*indices.shape, *[1] * (x.ndim - axis - 1)))
    return scatter(g, indices, zeros_like(updates), axis), None, where(survived, taken, 0)


def scatter(x: Value, indices: Value, updates: Value, axis: int = 0, add: bool = False) -> Value:
    """`x` with `updates` added to, or put in, the places that `gather` would read. The last write wins."""
    return scatter_p(x, indices, updates, axis=axis_index(axis, x.ndim), add=add)


@primitive
def lookup(table: Value, indices: Value) -> Type:
    """`gather` of rows. If the table is an input of a program, its gradient is those rows alone."""
    return Type(_gathered_shape(table, indices, 0), table.dtype)


@primitive
def spread_rows(indices: Value, rows: Value, *, count: Size) -> Type:
    """The gradient of `lookup`: `count` rows of zeros, with `rows` added."""
    return Type((count, *rows.shape[indices.ndim :]), rows.dtype)


lookup.define(gather)
lookup.define_gradient(lambda g, y, table, indices: (spread_rows(indices, g, count=table.shape[0]), None))


@spread_rows.define
def _(indices: Value, rows: Value, count: Size) -> Value:
    return scatter(full((count, *rows.shape[indices.ndim :]), 0, rows.dtype), indices, rows, add=True)


def summed_spreads(total: Value) -> list[Node]:
    """The `spread_rows` nodes that `total` is the sum of; none if anything else is part of it."""
    found, pending = [], [total]
    while pending:
        value = pending.pop()
        if node := value.made_by(spread_rows):
            found.append(node)
        elif (node := value.made_by(add)) and value.ndim == node.inputs[0].ndim == node.inputs[1].ndim:
            pending += node.inputs
        else:
            return []
    return found


@primitive
def gather_along_p(x: Value, indices: Value, *, axis: int) -> Type:
    _gathered_shape(x, indices, axis)
    if indices.ndim != x.ndim or replaced(indices.shape, axis, 0) != replaced(x.shape, axis, 0):
        raise ShapeError(f"the indices {indices.shape} must match the data {x.shape} on all but axis {axis}")
    return Type(indices.shape, x.dtype)


def _flat_along(shape: Shape, indices: Value, axis: int) -> Value:
    """The row-major positions, in an array of `shape`, that `gather_along` reads."""

    def stride(i: int) -> Size:
        return product(shape[i + 1 :])

    # A bad index must not land in a neighbouring row.
    flat = where((indices >= 0) & (indices < shape[axis]), indices * stride(axis), -product(shape))
    for i, size in enumerate(shape):
        if i != axis:
            flat = flat + along(iota(size), i, len(shape)) * stride(i)
    return flat


gather_along_p.define(
    lambda x, indices, axis: gather(reshape(x, (x.size,)), _flat_along(x.shape, indices, axis))
)


@primitive
def spread_along(indices: Value, terms: Value, *, axis: int, size: Size) -> Type:
    """The gradient of `gather_along`: zeros with `size` on `axis`, and `terms` added at `indices`."""
    return Type(replaced(terms.shape, axis, size), terms.dtype)


@spread_along.define
def _(indices: Value, terms: Value, axis: int, size: Size) -> Value:
    shape = replaced(terms.shape, axis, size)
    return reshape(spread_rows(_flat_along(shape, indices, axis), terms, count=product(shape)), shape)


gather_along_p.define_gradient(
    lambda g, y, x, indices, axis: (spread_along(indices, g, axis=axis, size=x.shape[axis]), None)
)
spread_along.define_gradient(lambda g, y, indices, terms, axis, size: (None, gather_along(g, indices, axis)))


@primitive
def count_below(table: Value, values: Value, *, inclusive: bool) -> Type:
    """For each of `values` (rows, m), how many in its row of the sorted `table` (rows, n) are below it."""
    common_dtype(table, values)
    return Type(values.shape, int64)


@count_below.define
def _(table: Value, values: Value, inclusive: bool) -> Value:
    size = int(table.shape[1])
    count = full(values.shape, 0, int64)
    for bit in reversed(range(size.bit_length())):
        further = count + 2**bit
        entry = gather_along(table, minimum(further, size) - 1, 1)
        count = where((further <= size) & (entry <= values if inclusive else entry < values), further, count)
    return count


def gather_along(x: Value, indices: Value, axis: int) -> Value:
    """`numpy.take_along_axis`, without broadcasting."""
    return gather_along_p(x, indices, axis=axis_index(axis, x.ndim))
