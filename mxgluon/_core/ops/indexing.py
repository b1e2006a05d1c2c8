"""Operators that read or write at positions held in another array."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Shape, Size, Value, larger, product, smaller
from ..graph.dtype import int64
from .arguments import as_value, axes_of, dtype_of, numpy_op, positions, shape_of, size_of
from .reductions import flattened
from .subscripts import flat_positions


@op(aliases=["_npi_take"])
def take(a: Value, indices: Value, axis: int = 0, mode: str = "clip") -> Value:
    """Selects slices along an axis, by their indices.

    Args:
        a: The array.
        indices: Integers or floats, of any shape. That shape replaces `axis` in the result.
        axis: The axis to select from.
        mode: What an index out of range does: "clip", "wrap" or "raise".
    """
    axis = p.axis_index(axis, a.ndim)
    return p.gather(a, positions(as_value(indices), a.shape[axis], mode), axis)


@op(numpy=True, scalars=["indices"])
def _np_take(a: Value, indices: Value, axis: int | None = None, mode: str = "raise") -> Value:
    """The slices at `indices` along `axis`, or among all elements. `mode` is raise, clip or wrap."""
    a, axis = flattened(as_value(a), axis)
    return take.body(a, indices, axis, mode)


@op(aliases=["choose_element_0index"])
def pick(
    data: Value, index: Value, axis: int | None = -1, keepdims: bool = False, mode: str = "clip"
) -> Value:
    """Selects one element along an axis, for each position on the other axes.

    Args:
        data: The array, such as scores of (N, classes).
        index: Which element to select, in the shape of `data` without `axis`.
        axis: The axis to select from.
        keepdims: Whether the result keeps that axis, at size 1.
        mode: What an index out of range does: "clip" or "wrap".

    Example:
        >>> npx.pick(np.array([[1, 2], [3, 4]]), np.array([1, 0])).tolist()
        [2.0, 3.0]
    """
    data, axis = flattened(data, axis)
    kept, dropped = p.replaced(data.shape, axis, 1), (*data.shape[:axis], *data.shape[axis + 1 :])
    if index.shape != (kept if index.ndim == data.ndim else dropped):
        raise ShapeError(
            f"picking along axis {axis} of {data.shape} needs indices {dropped}, but got {index.shape}"
        )
    picked = p.gather_along(data, positions(p.reshape(index, kept), data.shape[axis], mode), axis)
    return picked if keepdims else p.reshape(picked, dropped)


@op
def batch_take(a: Value, indices: Value) -> Value:
    """One element from each row of a matrix."""
    return pick.body(a, indices, 1)


@op
def fill_element_0index(lhs: Value, mhs: Value, rhs: Value) -> Value:
    """A copy of the matrix `lhs`, in which each row has its element of `mhs` at its position in `rhs`."""
    return p.where(p.eq(p.along(p.cast(rhs, int64), 0, 2), p.iota(lhs.shape[1])), p.along(mhs, 0, 2), lhs)


@numpy_op
def _np_take_along_axis(arr: Value, indices: Value, axis: int | None = -1) -> Value:
    """The elements at `indices` along `axis`. On the other axes the two arrays broadcast."""
    arr, axis = flattened(arr, axis)
    if indices.ndim != arr.ndim:
        raise ShapeError(f"expected indices of {arr.ndim} dimensions, but got the shape {indices.shape}")
    shape = p.broadcast_shapes(p.replaced(arr.shape, axis, 1), indices.shape)
    at = positions(p.broadcast(indices, shape), arr.shape[axis], "raise")
    return p.gather_along(p.broadcast(arr, p.replaced(shape, axis, arr.shape[axis])), at, axis)


@op(sizes=["depth"], synonyms={"data": "indices"})
def one_hot(
    indices: Value, depth: int, on_value: float = 1.0, off_value: float = 0.0, dtype: Any = "float32"
) -> Value:
    """Turns each index into a vector that marks its position.

    Args:
        indices: An array of any shape (...). The result is (..., depth). An index out of range marks nothing.
        depth: The length of each vector.
        on_value: The value at the index.
        off_value: The value elsewhere.
        dtype: The element type of the result.
    """
    hit = p.eq(p.reshape(p.cast(indices, int64), (*indices.shape, 1)), p.iota(shape_of(depth)[0]))
    return p.where(hit, p.scalar(on_value, dtype_of(dtype)), off_value)


def _rows(shape: Shape, indices: Value) -> tuple[Shape, Value]:
    """`shape` with the axes that `indices` has coordinates for as one, and the positions on that axis."""
    if indices.ndim < 1 or not 0 < (count := int(indices.shape[0])) <= len(shape):
        raise ShapeError(f"the indices {indices.shape} must have one row for each leading axis of {shape}")
    rows = [p.reshape(p.narrow(indices, 0, i, 1), indices.shape[1:]) for i in range(count)]
    flat = flat_positions([positions(row, size, "raise") for row, size in zip(rows, shape)], shape[:count])
    return (product(shape[:count]), *shape[count:]), flat


@op(aliases=["_npi_gather_nd"])
def gather_nd(data: Value, indices: Value) -> Value:
    """`data[indices[0], indices[1], ...]`."""
    shape, flat = _rows(data.shape, indices)
    return p.gather(p.reshape(data, shape), flat)


@op(aliases=["_npi_scatter_set_nd"])
def _scatter_set_nd(lhs: Value, rhs: Value, indices: Value, shape: Any = None) -> Value:
    """A copy of `lhs`, with `rhs` in the places that `gather_nd` would read."""
    merged, flat = _rows(lhs.shape, indices)
    updates = p.broadcast(rhs, (*flat.shape, *merged[1:]))
    return p.reshape(p.scatter(p.reshape(lhs, merged), flat, updates), lhs.shape)


@op(numpy=True)
def _npx_index_update(a: Value, ind: Value, val: Value) -> Value:
    """A copy of `a`, with `val` in the places that `gather_nd` would read."""
    return _scatter_set_nd.body(a, as_value(val, a.dtype), ind)


@op(numpy=True)
def _npx_index_add(a: Value, ind: Value, val: Value) -> Value:
    """A copy of `a`, with `val` added in the places that `gather_nd` would read. Repeats add up."""
    merged, flat = _rows(a.shape, ind)
    updates = p.broadcast(as_value(val, a.dtype), (*flat.shape, *merged[1:]))
    return p.reshape(p.scatter(p.reshape(a, merged), flat, updates, add=True), a.shape)


@op(sizes=["shape"])
def scatter_nd(data: Value, indices: Value, shape: Any) -> Value:
    """Zeros of `shape`, with `data` in the places that `gather_nd` would read."""
    return _scatter_set_nd.body(p.full(shape_of(shape), 0, data.dtype), data, indices)


@op
def _contrib_index_copy(old_tensor: Value, index_vector: Value, new_tensor: Value) -> Value:
    """A copy of `old_tensor`, with the rows of `new_tensor` at `index_vector`."""
    return p.scatter(old_tensor, positions(index_vector, old_tensor.shape[0], "raise"), new_tensor)


@op
def _contrib_index_array(data: Value, axes: Any = None) -> Value:
    """Each element's coordinates on `axes`, by default all, along a new last axis."""
    shape = (*data.shape, 1)
    chosen = axes_of(axes, data.ndim) or range(data.ndim)
    if not chosen:
        return p.full((0,), 0, int64)
    return p.concat([p.broadcast(p.along(p.iota(shape[i]), i, len(shape)), shape) for i in chosen], -1)


@op(aliases=["ravel_multi_index"])
def _ravel_multi_index(data: Value, shape: Any) -> Value:
    """The row-major positions in `shape` of the coordinates in the columns of `data`."""
    sizes = tuple(map(size_of, shape))
    if data.ndim < 1 or data.shape[0] != len(sizes):
        raise ShapeError(f"expected a row of coordinates for each axis of {sizes}, but got {data.shape}")
    strides = as_value([product(sizes[i + 1 :]) for i in range(len(sizes))], int64)
    return p.cast(p.reduce(p.cast(data, int64) * p.along(strides, 0, data.ndim), "sum", [0]), data.dtype)


@op(numpy=True)
def _np_unravel_index(indices: Value, shape: Any) -> tuple[Value, ...]:
    """The coordinates in `shape` of row-major positions, as one array for each axis."""
    flat, sizes = as_value(indices, int64), tuple(map(size_of, shape))
    quotients = [flat / product(sizes[i + 1 :]) for i in range(len(sizes))]
    return (quotients[0], *(quotient % size for quotient, size in zip(quotients[1:], sizes[1:])))


@op(aliases=["unravel_index"])
def _unravel_index(data: Value, shape: Any) -> Value:
    """The coordinates in `shape` of row-major positions, with one row for each axis."""
    rows = [p.cast(row, data.dtype) for row in _np_unravel_index.body(data, shape)]
    return p.concat([p.reshape(row, (1, *data.shape)) for row in rows], 0)


def diagonal_offsets(rows: Size, columns: Size) -> Value:
    """A matrix that holds, at each position, how far above the main diagonal it lies."""
    return p.iota(columns) - p.along(p.iota(rows), 0, 2)


def diagonal_positions(rows: Size, columns: Size, offset: int) -> Value:
    """The row-major positions, in a matrix, of the diagonal `offset` above the main one."""
    row, column = max(-offset, 0), max(offset, 0)
    count = larger(smaller(rows - row, columns - column), 0)
    return p.iota(count) * (columns + 1) + (row * columns + column)


@numpy_op
def _np_diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The diagonal of the planes of two axes, as a new last axis."""
    plane = axes_of((axis1, axis2), a.ndim)
    a = p.transpose(a, [*(i for i in range(a.ndim) if i not in plane), *plane])
    *rest, rows, columns = a.shape
    return p.gather(p.reshape(a, (*rest, rows * columns)), diagonal_positions(rows, columns, offset), -1)


@numpy_op
def _np_trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The sum along a diagonal."""
    return p.reduce(_np_diagonal.body(a, offset, axis1, axis2), "sum", [-1])


@numpy_op
def _np_diagflat(v: Value, k: int = 0) -> Value:
    """A matrix of zeros, with the elements of `v` on the diagonal `k` above the main one."""
    size = v.size + abs(k)
    places = diagonal_positions(size, size, k)
    # Adding has the cheaper gradient.
    flat = p.scatter(
        p.full((size * size,), 0, v.dtype), places, p.reshape(v, (v.size,)), add=v.dtype.is_float
    )
    return p.reshape(flat, (size, size))


@op
def diag(data: Value, k: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The diagonal `k` above the main one; or, from a vector, a matrix with that diagonal."""
    return _np_diagflat.body(data, k) if data.ndim == 1 else _np_diagonal.body(data, k, axis1, axis2)


@numpy_op(synonyms={"array": "v"})
def _np_diag(v: Value, k: int = 0) -> Value:
    """The diagonal `k` above the main one; or, from a vector, a matrix with that diagonal."""
    if (v := as_value(v)).ndim not in (1, 2):
        raise ShapeError(f"expected a vector or a matrix, but got the shape {v.shape}")
    return diag.body(v, k)


def _offsets_of(m: Value) -> Value:
    if m.ndim == 0:
        raise ShapeError("expected matrices, but got an array of no dimensions")
    return diagonal_offsets(m.shape[max(-2, -m.ndim)], m.shape[-1])


@numpy_op
def _npi_tril(m: Value, k: int = 0) -> Value:
    """Zeroes the elements above the diagonal `k`."""
    return p.where(_offsets_of(m) <= k, m, 0)


@numpy_op
def _npi_triu(m: Value, k: int = 0) -> Value:
    """Zeroes the elements below the diagonal `k`."""
    return p.where(_offsets_of(m) >= k, m, 0)
