"""Square brackets, by NumPy's rules, and the named operators that slice."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import primitives as p
from ..engine import op
from ..errors import BoundsError, ShapeError
from ..graph import Shape, Size, Value, example, number, product, same, smaller
from ..graph.dtype import boolean, int64
from .arguments import as_tuple, as_value, axes_of, positions, require, size_of


def _bound(given: Any, extent: Size, low: int, high: Size, guarded: bool) -> Size:
    at = size_of(given)
    if at < 0:
        return at + extent if at + extent >= 0 else low
    if same(at, 0) and low == 0:
        return 0
    return smaller(at, high) if not guarded else at if at <= high else high


def window(part: slice, extent: Size) -> tuple[Size, Size, int]:
    """The start, size and step of a Python slice of an axis."""
    step = 1 if part.step is None else int(size_of(part.step))
    require(step != 0, "the step of a slice cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    start, stop = (low, high) if step > 0 else (high, low)
    if part.start is not None:
        start = _bound(part.start, extent, low, high, True)
    # `x[:limit]` is often meant to clip on some calls only, so it gets no guard.
    if part.stop is not None:
        stop = _bound(part.stop, extent, low, high, step < 0)
    span = stop - start if step > 0 else start - stop
    if not (same(start, 0) and step > 0) and not same(span, extent) and span <= 0:
        return 0, 0, 1
    return start, (span + (abs(step) - 1)) // abs(step), step


class _Selection(NamedTuple):
    """What a key means: a window, then axes dropped and added, and then a gather over some of the axes."""

    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]
    shape: Shape  # of the window, once axes are dropped and added
    indices: dict[int, Value]  # by axis of that shape
    position: int  # where the axes of the indices go in the result
    sources: dict[int, int]  # for each axis of that shape but the added ones, the data's axis


def _is_integer(item: Any) -> bool:
    return not isinstance(item, bool) and type(example(number(item))) is int


def _select(shape: Shape, key: Any) -> _Selection:
    items = [
        as_value(x) if isinstance(x, (list, tuple, range)) else x
        for x in (key if isinstance(key, tuple) else (key,))
    ]
    used = sum(not (item is None or item is ... or isinstance(item, bool)) for item in items)
    if sum(item is ... for item in items) > 1:
        raise BoundsError("an index can have only one ellipsis")
    if used > len(shape):
        raise BoundsError(f"got {used} indices for an array of shape {shape}")
    windows: list[tuple[Size, Size, int]] = []
    kept: list[Size] = []
    indices: dict[int, Value] = {}
    sources: dict[int, int] = {}
    advanced: list[tuple[int, int]] = []  # where each int and array is, in the key and in the result
    for place, item in enumerate(items if any(item is ... for item in items) else [*items, ...]):
        axis = len(windows)
        if item is None or isinstance(item, bool):
            if item is not None:
                advanced.append((place, len(kept)))
                indices[len(kept)] = p.full((int(item),), 0, int64)
            kept.append(1)
        elif item is ... or isinstance(item, slice):
            for extent in shape[axis : axis + (len(shape) - used if item is ... else 1)]:
                sources[len(kept)] = len(windows)
                windows.append(window(slice(None) if item is ... else item, extent))
                kept.append(windows[-1][1])
        elif isinstance(item, Value) and item.dtype is not boolean:
            advanced.append((place, len(kept)))
            indices[len(kept)] = positions(item, shape[axis], "raise")
            sources[len(kept)] = axis
            windows.append((0, shape[axis], 1))
            kept.append(shape[axis])
        elif _is_integer(item):
            at = size_of(item)
            at = at + shape[axis] if at < 0 else at
            if not 0 <= at < shape[axis]:
                raise BoundsError(
                    f"index {item} is out of range for axis {axis} of an array of shape {shape}"
                )
            advanced.append((place, len(kept)))
            windows.append((at, 1, 1))
        else:
            raise BoundsError(
                f"expected ints, slices, None, an ellipsis or arrays as indices, but got {item!r}"
            )
    together = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    starts, sizes, steps = zip(*windows) if windows else ((), (), ())
    return _Selection(starts, sizes, steps, tuple(kept), indices, advanced[0][1] if together else 0, sources)


def flat_positions(indices: list[Value], sizes: Shape) -> Value:
    """Row-major positions among `sizes`. One whose index is out of range on any axis is so too."""
    if len(indices) == 1:
        return indices[0]
    try:
        p.broadcast_shapes(*(index.shape for index in indices))
    except ShapeError:
        raise BoundsError(
            f"index arrays of the shapes {[x.shape for x in indices]} do not broadcast"
        ) from None
    flat, inside = indices[0], (indices[0] >= 0) & (indices[0] < sizes[0])
    for index, size in zip(indices[1:], sizes[1:]):
        flat, inside = flat * size + index, inside & (index >= 0) & (index < size)
    return p.where(inside, flat, product(sizes))


def _merged(x: Value, selection: _Selection) -> tuple[Value, Value]:
    """`x` with its indexed axes as one, and the positions on that axis."""
    indexed, at = list(selection.indices), selection.position
    rest = [axis for axis in range(x.ndim) if axis not in indexed]
    order = [*rest[:at], *indexed, *rest[at:]]
    x, end = p.transpose(x, order), at + len(indexed)
    flat = flat_positions(list(selection.indices.values()), x.shape[at:end])
    return p.reshape(x, (*x.shape[:at], product(x.shape[at:end]), *x.shape[end:])), flat


def _window_of(x: Value, selection: _Selection) -> Value:
    return p.reshape(p.slice_(x, selection.starts, selection.sizes, selection.steps), selection.shape)


def _read(data: Value, key: Any) -> Value:
    selection = _select(data.shape, key)
    part = _window_of(data, selection)
    return p.gather(*_merged(part, selection), selection.position) if selection.indices else part


def _fitted(value: Any, shape: Shape, like: Value) -> Value:
    value = as_value(value, like.dtype)
    extra = max(value.ndim - len(shape), 0)
    if all(size == 1 for size in value.shape[:extra]):
        value = p.reshape(value, value.shape[extra:])
    return p.broadcast(value, shape)


def _is_whole(part: slice) -> bool:
    return part.start is None and part.stop is None and (part.step is None or part.step == 1)


def _covers(data: Value, selection: _Selection, axis: int) -> bool:
    return selection.steps[axis] == 1 and same(selection.sizes[axis], data.shape[axis])


def _scattered(data: Value, selection: _Selection, value: Any) -> Value:
    """Writes rows straight into `data`, so that the cost follows what is written, whatever the key."""
    indexed, at, sources = selection.indices, selection.position, selection.sources
    rest = [axis for axis in range(len(selection.shape)) if axis not in indexed]
    flat = flat_positions(list(indexed.values()), tuple(selection.shape[axis] for axis in indexed))
    shape = (*(selection.shape[x] for x in rest[:at]), *flat.shape, *(selection.shape[x] for x in rest[at:]))
    updates, end = _fitted(value, shape, data), data.ndim
    while len(rest) > at and sources.get(rest[-1]) == end - 1 and _covers(data, selection, end - 1):
        rest, end = rest[:-1], end - 1
    is_in_order = [sources.get(axis) for axis in (*rest[:at], *indexed, *rest[at:])] == list(range(end))
    if is_in_order and len(rest) == at and all(_covers(data, selection, axis) for axis in range(end)):
        merged = p.reshape(data, (*data.shape[:at], product(data.shape[at:end]), *data.shape[end:]))
        return p.reshape(p.scatter(merged, flat, updates, at), data.shape)

    rank, count = len(rest) + flat.ndim, product(data.shape[:end])
    strides = [product(data.shape[axis + 1 : end]) for axis in range(end)]
    rows = p.total([x * strides[sources[axis]] if axis in sources else x for axis, x in indexed.items()])
    is_inside = (flat >= 0) & (flat < product(selection.shape[axis] for axis in indexed))
    rows = p.where(is_inside, rows + sum(a * b for a, b in zip(selection.starts, strides)), 2 * count)
    rows = p.reshape(rows, (*flat.shape, *[1] * (len(rest) - at)))
    for i, axis in enumerate(rest):
        if axis in sources:
            steps = p.iota(selection.shape[axis]) * (selection.steps[sources[axis]] * strides[sources[axis]])
            rows = rows + p.along(steps, i if i < at else i + flat.ndim, rank)
    table = p.reshape(data, (count, *data.shape[end:]))
    return p.reshape(p.scatter(table, p.broadcast(rows, shape[:rank]), updates), data.shape)


def _written(data: Value, key: Any, value: Any) -> Value:
    selection = _select(data.shape, key)
    if selection.indices:
        return _scattered(data, selection, value)
    part = p.reshape(_fitted(value, selection.shape, data), selection.sizes)
    # This ends the history of `data`, so it must not depend on which sizes a trace happens to know.
    items = key if isinstance(key, tuple) else (key,)
    if all(x is None or x is ... or (isinstance(x, slice) and _is_whole(x)) for x in items):
        return part
    return p.update_slice(data, part, selection.starts, selection.steps)


@op(view=True, sizes=["key"])
def _getitem(data: Value, key: Any) -> Value:
    """`data[key]`. A result that is a packed range of `data` shares its memory."""
    return _read(data, key)


@op(sizes=["key"], scalars=["value"])
def _setitem(data: Value, key: Any, value: Value) -> None:
    """`data[key] = value`."""
    p.assign(data, _written(data, key, value))


@op(scalars=["value"])
def _fill_where(data: Value, mask: Value, value: Value, axis: int = 0) -> None:
    """`data[mask] = value`, for a mask of the axes from `axis` on, and one value for all that it selects."""
    end = axis + mask.ndim
    if end > data.ndim or mask.shape != data.shape[axis:end]:
        raise BoundsError(
            f"a mask of shape {mask.shape} does not fit axis {axis} of an array of shape {data.shape}"
        )
    mask = p.reshape(mask, (*mask.shape, *[1] * (data.ndim - end)))
    p.assign(data, p.where(mask, _fitted(value, data.shape[end:], data), data))


def _slices(begin: Any, end: Any, step: Any) -> tuple[slice, ...]:
    begin, end, step = (
        (x,) if x is None else as_tuple(x) for x in (begin, end, () if step is None else step)
    )
    fits = len(begin) == len(end) and len(step) in (0, len(begin))
    require(fits, f"expected a begin, an end and a step for the same axes, but got {begin}, {end} and {step}")
    return tuple(map(slice, begin, end, step or [None] * len(begin)))


@op(name="slice", aliases=["crop", "_npi_slice"], sizes=["begin", "end"])
def slice_(data: Value, begin: Any, end: Any, step: Any = None) -> Value:
    """A copy of `data[begin[0]:end[0]:step[0], ...]`. Any entry may be None."""
    return _read(data, _slices(begin, end, step))


@op(aliases=["_crop_assign", "_npi_slice_assign"], sizes=["begin", "end"])
def _slice_assign(lhs: Value, rhs: Value, begin: Any, end: Any, step: Any = None) -> Value:
    """A copy of `lhs`, with `rhs` in the place that `slice` would read."""
    return _written(lhs, _slices(begin, end, step), rhs)


@op(aliases=["_crop_assign_scalar", "_npi_slice_assign_scalar"], sizes=["begin", "end"], scalars=["scalar"])
def _slice_assign_scalar(data: Value, scalar: float, begin: Any, end: Any, step: Any = None) -> Value:
    """A copy of `data`, with `scalar` in the place that `slice` would read."""
    return _written(data, _slices(begin, end, step), scalar)


@op(sizes=["begin", "end"])
def slice_axis(data: Value, axis: int, begin: int | None, end: int | None) -> Value:
    """A copy of the range from `begin` to `end` on one axis. Negative bounds count from its end."""
    extent = data.shape[p.axis_index(axis, data.ndim)]
    start, stop = size_of(0 if begin is None else begin), size_of(extent if end is None else end)
    start, stop = (at + extent if at is not extent and at < 0 else at for at in (start, stop))
    if not 0 <= start <= stop <= extent:
        raise BoundsError(f"the range from {begin} to {end} does not lie within axis {axis} of {data.shape}")
    return p.narrow(data, axis, start, stop - start)


@op
def slice_like(data: Value, shape_like: Value, axes: Any = ()) -> Value:
    """The start of `data`, cut to the sizes of `shape_like` on `axes`, by default all."""
    for axis in axes_of(axes, data.ndim) or range(data.ndim):
        if axis >= shape_like.ndim:
            raise ShapeError(
                f"the array of shape {shape_like.shape} has no axis {axis} to cut {data.shape} to"
            )
        data = p.narrow(data, axis, 0, shape_like.shape[axis])
    return data
