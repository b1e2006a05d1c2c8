"""Operators that make arrays of constants and ranges."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import primitives as p
from ..engine import op
from ..graph import DType, Size, Value, larger, number
from ..graph.dtype import float64, int64
from .arguments import as_value, choice, dtype_of, is_float, new_shape, numpy_op, require, shape_of, size_of
from .indexing import diagonal_offsets, diagonal_positions
from .shapes import repeat as repeat_op


@op(sizes=["shape"], scalars=["value"])
def _full(shape: Any, value: float, dtype: Any = None) -> Value:
    """An array filled with `value`."""
    return p.broadcast(as_value(value, dtype_of(dtype)), new_shape(shape))


@op(numpy=True, sizes=["shape"], scalars=["fill_value"])
def _np_full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    """An array filled with a number, or with copies of an array."""
    fill = as_value(fill_value)
    kept = isinstance(fill_value, (Value, bool))
    return p.broadcast(
        as_value(fill_value, dtype_of(dtype, fill.dtype) if kept else dtype_of(dtype)), shape_of(shape)
    )


@op(numpy=True)
def _npi_full(shape: Any, value: float, dtype: Any = None) -> Value:
    """`np.full`, as files have it."""
    return _full.body(shape, value, dtype)


@numpy_op(scalars=["fill_value"])
def _npi_full_like(a: Value, fill_value: Any, dtype: Any = None, order: str = "C") -> Value:
    """An array of the shape and, by default, the dtype of `a`, filled with `fill_value`."""
    choice("order", order, ("C",))
    return p.broadcast(as_value(fill_value, dtype_of(dtype, (a := as_value(a)).dtype)), a.shape)


def _register_constant(name: str, value: int) -> None:
    def filled(shape: Any, dtype: Any = None, order: str = "C") -> Value:
        choice("order", order, ("C",))
        return _full.body(shape, value, dtype)

    def like(data: Value, dtype: Any = None) -> Value:
        return p.full(data.shape, value, data.dtype)

    def numpy_like(a: Value, dtype: Any = None, order: str = "C") -> Value:
        return _npi_full_like.body(a, value, dtype, order)

    filled.__name__, filled.__doc__ = name, f"An array of {name}, by default float32."
    like.__name__ = numpy_like.__name__ = f"{name}_like"
    like.__doc__ = f"An array of {name} with another's shape and dtype. As in MXNet, `dtype` has no effect."
    numpy_like.__doc__ = f"An array of {name} with another's shape and, by default, its dtype."
    op(name=f"_{name}", sizes=["shape"])(filled)
    op(like)
    # Memory that an operator returns is always written, so an empty array is one of zeros.
    numpy_op(filled, name=f"_npi_{name}", sizes=["shape"], aliases=[] if value else ["_np_empty"])
    numpy_op(numpy_like, name=f"_np_{name}_like", aliases=[] if value else ["_np_empty_like"])


_register_constant("zeros", 0)
_register_constant("ones", 1)


def _progression(start: Any, step: Any, count: Size, dtype: DType) -> Value:
    """Counted in 64 bits, so that only the last conversion rounds."""
    steps = p.cast(p.iota(count), float64 if is_float(start) or is_float(step) else int64)
    return p.cast(steps * step + start, dtype)


def _range_of_arrays(bounds: tuple[Any, ...], dtype: DType) -> Value:
    """The length depends on the data, as some of the bounds are arrays of one float."""
    start, stop, step = (as_value(x, float64) for x in bounds)
    require(start.size == stop.size == step.size == 1, "expected one number each as start, stop and step")
    start, stop, step = (p.reshape(x, ()) for x in (start, stop, step))
    require(size_of(p.cast(abs(step) > 0, int64)) == 1, "the step cannot be zero")
    count = size_of(p.cast(p.maximum(p.ceil((stop - start) / step), 0), int64))
    if dtype.is_integer:
        start, step = p.cast(start, int64), p.cast(start + step, int64) - p.cast(start, int64)
    return _progression(start, step, count, dtype)


def _range(start: Any, stop: Any, step: Any, dtype: Any) -> Value:
    start, stop, step = (0, start, step) if stop is None else (start, stop, step)
    bounds = start, stop, 1 if step is None else step
    if any(isinstance(x, Value) and is_float(x) for x in bounds):
        return _range_of_arrays(bounds, dtype_of(dtype))
    start, stop, step = (
        size_of(x) if isinstance(x, Value) and not is_float(x) else number(x) for x in bounds
    )
    if any(x is None for x in (start, stop, step)):
        raise TypeError("expected numbers for the start, the stop and the step")
    require(step != 0, "the step cannot be zero")
    # A float that is whole counts as an int, so that a size among the bounds stays symbolic.
    start, stop, step = (int(x) if type(x) is float and x.is_integer() else x for x in (start, stop, step))
    if any(map(is_float, (start, stop, step))):
        count: Size = max(math.ceil(float((stop - start) / step)), 0)
        if dtype_of(dtype).is_integer:  # As in NumPy, the first two numbers set the spacing.
            start, step = int(start), int(start + step) - int(start)
    else:
        stride = int(step)
        span = size_of(stop) - size_of(start) if stride > 0 else size_of(start) - size_of(stop)
        count = (span + abs(stride) - 1) // abs(stride) if span >= 0 else 0
    return _progression(start, step, count, dtype_of(dtype))


@op(sizes=["start", "stop"])
def _arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: Any = None,
) -> Value:
    """Numbers from `start` up to, but not including, `stop`, each `repeat` times."""
    require(not infer_range, "`infer_range` is not supported; use contrib.arange_like")
    return repeat_op.body(_range(start, stop, step, dtype), repeat)


@numpy_op(sizes=["start", "stop"])
def _npi_arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Value:
    """Numbers from `start` up to, but not including, `stop`; by default float32."""
    return _range(start, stop, step, dtype)


@op
def _contrib_arange_like(
    data: Value, start: float = 0.0, step: float = 1.0, repeat: int = 1, axis: int | None = None
) -> Value:
    """A range in the shape of `data`, or as long as one of its axes. Each number comes `repeat` times."""
    require(repeat > 0, f"expected a positive `repeat`, but got {repeat}")
    shape = data.shape if axis is None else (data.shape[p.axis_index(axis, data.ndim)],)
    steps = p.iota(data.size if axis is None else shape[0])
    steps = p.cast(
        steps / repeat if repeat > 1 else steps, data.dtype.wide if data.dtype.is_float else float64
    )
    return p.reshape(p.cast(steps * step + start, data.dtype), shape)


def _spaced(start: float, stop: float, num: Any, endpoint: bool) -> tuple[Value, Any]:
    (count,) = shape_of(num)
    step = (stop - start) / larger(count - bool(endpoint), 1)
    values = _progression(start * 1.0, step, count, float64)
    return (p.where(p.eq(p.iota(count), larger(count - 1, 1)), stop, values) if endpoint else values), step


@op(sizes=["num"], scalars=["start", "stop"])
def _linspace(start: float, stop: float, num: int, endpoint: bool = True, dtype: Any = None) -> Value:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return p.cast(_spaced(start, stop, num, endpoint)[0], dtype_of(dtype))


@numpy_op(sizes=["num"], scalars=["start", "stop"])
def _npi_linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`; with `retstep`, also the spacing."""
    values, step = _spaced(start, stop, num, endpoint)
    values = p.cast(values if dtype_of(dtype).is_float else p.floor(values), dtype_of(dtype))
    return (values, step) if retstep else values


@numpy_op(sizes=["num"], scalars=["start", "stop"])
def _npi_logspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None
) -> Value:
    """`base` to the power of `num` evenly spaced numbers from `start` to `stop`."""
    return p.cast(p.power(base, _spaced(start, stop, num, endpoint)[0]), dtype_of(dtype))


@op(sizes=["N", "M"])
def _eye(N: int, M: int = 0, k: int = 0, dtype: Any = None) -> Value:
    """An N by M matrix, square if M is 0, with ones on the diagonal `k` above the main one."""
    return _npi_eye.body(N, M if M is not None and M != 0 else None, k, dtype)


@numpy_op(sizes=["N", "M"])
def _npi_eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Value:
    """An N by M matrix, by default square, with ones on the diagonal `k` above the main one."""
    (rows, columns), dtype = shape_of((N, N if M is None else M)), dtype_of(dtype)
    places = diagonal_positions(rows, columns, k)
    flat = p.scatter(p.full((rows * columns,), 0, dtype), places, p.full(places.shape, 1, dtype))
    return p.reshape(flat, (rows, columns))


@op(numpy=True, sizes=["n"])
def _np_identity(n: int, dtype: Any = None) -> Value:
    """The n by n identity matrix."""
    return _npi_eye.body(n, dtype=dtype)


@numpy_op(sizes=["N", "M"])
def _npi_tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Value:
    """An N by M matrix, by default square, with ones on and below the diagonal `k`."""
    return p.cast(diagonal_offsets(*shape_of((N, N if M is None else M))) <= k, dtype_of(dtype))


@numpy_op
def _np_meshgrid(*xi: Value, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> list[Value]:
    """The coordinates of a grid, from a vector for each axis. "xy" indexing swaps the first two axes."""
    vectors, axes = [as_value(x) for x in xi], list(range(len(xi)))
    if choice("indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [p.reshape(x, p.replaced([1] * len(axes), axis, x.size)) for x, axis in zip(vectors, axes)]
    return lines if sparse else [p.broadcast(x, [vectors[axis].size for axis in axes]) for x in lines]


@numpy_op(sizes=["dimensions"])
def _npi_indices(dimensions: Any, dtype: Any = "int32") -> Value:
    """The coordinates of each position in a grid, along a new first axis."""
    grids = _np_meshgrid.body(*map(p.iota, shape_of(dimensions)), indexing="ij")
    return p.cast(p.concat([p.reshape(grid, (1, *grid.shape)) for grid in grids], 0), dtype_of(dtype))


def _register_window(name: str, shape: Callable[[Value], Value]) -> None:
    def body(M: int, dtype: Any = None) -> Value:
        if M <= 1:
            return p.full((max(M, 0),), 1, dtype_of(dtype))
        return p.cast(shape(_progression(0.0, 2 * math.pi / (M - 1), M, float64)), dtype_of(dtype))

    body.__name__, body.__doc__ = f"_npi_{name}", f"The {name.title()} window of `M` points."
    numpy_op(body)


_register_window("hanning", lambda angle: 0.5 - 0.5 * p.cos(angle))
_register_window("hamming", lambda angle: 0.54 - 0.46 * p.cos(angle))
_register_window("blackman", lambda angle: 0.42 - 0.5 * p.cos(angle) + 0.08 * p.cos(2 * angle))


def _register_triangle(name: str, side: str, inside: Callable[[Value, int], Value]) -> None:
    def body(n: int, k: int = 0, m: int | None = None) -> tuple[Value, Value]:
        rows, columns = shape_of((n, n if m is None else m))
        flat = p.nonzero(inside(diagonal_offsets(rows, columns), k))
        return flat / columns, flat % columns

    body.__name__ = f"_np_{name}_indices"
    body.__doc__ = (
        f"The rows and the columns of the elements on and {side} the diagonal `k` of an n by m matrix."
    )
    numpy_op(body)


_register_triangle("tril", "below", lambda offsets, k: offsets <= k)
_register_triangle("triu", "above", lambda offsets, k: offsets >= k)
