"""Rules whose positions are data."""

from __future__ import annotations

from typing import Any

from .... import primitives as p
from ....errors import ShapeError
from ....graph import Size, Value, product
from ....graph.dtype import int64
from ....ops.arguments import choice, positions, require
from ....ops.subscripts import flat_positions
from ....transforms.patterns import literal
from .rules import rule
from .sizes import sizes


@rule("Gather")
def _(x: Value, indices: Value, axis: int = 0) -> Value:
    axis = p.axis_index(axis, x.ndim)
    if (index := literal(indices)) is None:
        return p.gather(x, positions(indices, x.shape[axis], "raise"), axis)
    row = p.narrow(x, axis, int(index) + (x.shape[axis] if index < 0 else 0), 1)
    return p.reshape(row, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@rule("GatherElements")
def _(x: Value, indices: Value, axis: int = 0) -> Value:
    axis = p.axis_index(axis, x.ndim)
    window = p.slice_(x, [0] * x.ndim, p.replaced(indices.shape, axis, x.shape[axis]))
    return p.gather_along(window, positions(indices, x.shape[axis], "raise"), axis)


def _flat_places(coordinates: list[Value], shape: tuple[Size, ...]) -> Value:
    return flat_positions([positions(at, size, "raise") for at, size in zip(coordinates, shape)], shape)


def _rows(x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    """`x` with the axes that the tuples in `indices` address merged into one, and the places in it."""
    shape, depth = indices.shape[:-1], batch_dims + int(indices.shape[-1])
    if not 0 < depth <= x.ndim:
        raise ShapeError(f"the indices {indices.shape} address no axis, or too many, of the data {x.shape}")
    batch = [p.along(p.iota(shape[i]), i, len(shape)) for i in range(batch_dims)]
    given = [p.reshape(p.narrow(indices, -1, i, 1), shape) for i in range(depth - batch_dims)]
    places = p.broadcast(_flat_places(batch + given, x.shape[:depth]), shape)
    return p.reshape(x, (product(x.shape[:depth]), *x.shape[depth:])), places


rule("GatherND")(lambda x, indices, batch_dims=0: p.gather(*_rows(x, indices, batch_dims)))


def _scatter(rows: Value, places: Value, updates: Value, reduction: str) -> Value:
    if reduction == "mean":  # The old value counts as one, and integers round down.
        total = p.scatter(rows, places, updates, add=True)
        count = p.scatter(p.full(rows.shape, 1, int64), places, p.full(updates.shape, 1, int64), add=True)
        count = p.cast(count, rows.dtype)
        return (total if rows.dtype.is_float else total - total % count) / count
    combine = choice(
        "reduction", reduction, {"none": None, "add": None, "mul": p.mul, "max": p.maximum, "min": p.minimum}
    )
    if combine is None:
        return p.scatter(rows, places, updates, add=reduction == "add")

    def step(state: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
        return [p.scatter(state[0], row[0], combine(p.gather(state[0], row[0]), row[1]))], []

    one_by_one = [p.reshape(places, (places.size,)), p.reshape(updates, (places.size, *rows.shape[1:]))]
    return p.scan(step, [rows], one_by_one)[0][0]


@rule("ScatterND")
def _(x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    return p.reshape(_scatter(*_rows(x, indices), updates, reduction), x.shape)


@rule("ScatterElements", "Scatter")
def _(x: Value, indices: Value, updates: Value, axis: int = 0, reduction: str = "none") -> Value:
    grid = [p.along(p.iota(size), i, x.ndim) for i, size in enumerate(indices.shape)]
    grid[p.axis_index(axis, x.ndim)] = indices
    places = _flat_places(grid, x.shape)
    return p.reshape(_scatter(p.reshape(x, (x.size,)), places, updates, reduction), x.shape)


def written_into(cache: Value, update: Value, places: Value, axis: int) -> Value:
    """`cache` with `update` along an axis. `places` is (batch, the update's size on that axis)."""
    lines, size, inner = product(cache.shape[:axis]), cache.shape[axis], cache.shape[axis + 1 :]
    starts = p.reshape(p.iota(lines) * size, (cache.shape[0], product(cache.shape[1:axis]), 1))
    places = p.reshape(places, (places.shape[0], 1, places.shape[1]))
    # A place beyond its own line must be an error, and not the start of the next.
    rows = p.reshape(
        p.where((places >= 0) & (places < size), starts + places, lines * size), update.shape[: axis + 1]
    )
    return p.reshape(p.scatter(p.reshape(cache, (lines * size, *inner)), rows, update), cache.shape)


@rule("TensorScatter")
def _(
    cache: Value, update: Value, starts: Value | None = None, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = p.axis_index(axis, cache.ndim)
    require(axis > 0, "the first axis is the batch, and cannot be the sequence")
    if p.replaced(update.shape, axis, 0) != p.replaced(cache.shape, axis, 0):
        raise ShapeError(
            f"the update {update.shape} and the cache {cache.shape} may differ only on axis {axis}"
        )
    places = p.reshape(p.iota(update.shape[axis]), (1, update.shape[axis]))
    places = places if starts is None else places + p.along(p.cast(starts, int64), 0, 2)
    wraps = choice("mode", mode, {"linear": False, "circular": True})
    return written_into(cache, update, places % cache.shape[axis] if wraps else places, axis)


@rule("OneHot", settings=[1, 2])
def _(indices: Value, depth: Value, values: Value, axis: int = -1, *, opset: int) -> Value:
    (size,), axis = sizes(depth), p.axis_index(axis, indices.ndim + 1)
    at = positions(indices, size, "raise") if opset >= 11 else p.cast(indices, int64)
    at = p.reshape(at, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    off, on = (p.narrow(values, 0, i, 1) for i in (0, 1))
    return p.where(p.eq(at, p.along(p.iota(size), axis, at.ndim)), on, off)


@rule("NonZero")
def _(x: Value) -> Value:
    return p.narrow(p.coordinates(x), 0, 0, x.ndim)


@rule("Compress")
def _(x: Value, condition: Value, axis: Any = None) -> Value:
    return p.gather(p.reshape(x, (x.size,)) if axis is None else x, p.nonzero(condition), axis or 0)


@rule("ReverseSequence")
def _(x: Value, lengths: Value, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "expected the axes of batch and time to be 0 and 1")
    time, lengths = (
        p.along(p.iota(x.shape[time_axis]), time_axis, x.ndim),
        p.along(lengths, batch_axis, x.ndim),
    )
    return p.gather_along(
        x, p.broadcast(p.where(time < lengths, lengths - 1 - time, time), x.shape), time_axis
    )
