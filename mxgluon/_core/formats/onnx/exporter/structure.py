"""Rules for the primitives that make, move, pick and reduce elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....graph import DType, Shape, Size, Trace, Type, Value, product, same, same_shape
from ....graph.dtype import boolean, float32, float64, int64
from .target import ABSENT, Target, fixed, ints, onnx, onnx_many, rule

_END = numpy.iinfo(numpy.int64).max
_LARGEST_TABLE = 4096  # Up to this many elements, a constant is stored and not computed.


def _is_small(y: Value) -> bool:
    return None not in map(fixed, y.shape) and fixed(y.size) <= _LARGEST_TABLE


@rule(p.stop_gradient, p.custom_gradient_p)
def _(t: Target, y: Value, x: Value, *others: Value, **attrs: Any) -> Value:
    return x


@rule(p.scalar_p)
def _(t: Target, y: Value, value: Any, dtype: DType) -> Value:
    return t.number(value, dtype)


@rule(p.iota_p)
def _(t: Target, y: Value, size: Size, dtype: DType) -> Value:
    if _is_small(y):
        return p.constant(numpy.arange(fixed(size)), dtype)
    return onnx("Range", y, *(t.number(bound, dtype) for bound in (0, size, 1)))


def _uniform_from_bits(size: Size) -> Value:
    """From opset 22, ONNX Runtime's only source of random numbers is `Dropout`. Each takes 24 of its bits."""
    ones = p.full((size, 24), 1, float32)
    settings = p.scalar(0.5, float32), p.scalar(1, boolean)
    _, bits = onnx_many("Dropout", [ones, Type(ones.shape, boolean)], ones, *settings)
    return p.reduce(p.cast(bits, float32) * p.constant(numpy.float32(0.5 ** numpy.arange(1, 25))), "sum", [1])


@rule(p.random_uniform_p)
def _(t: Target, y: Value, *offset: Value, size: Size, stream: int) -> Value:
    # ONNX Runtime gives its nodes linear generators with consecutive seeds, so three nodes' draws are
    # linearly dependent. Skipping a different number of draws in each breaks that.
    skipped = stream % 1021
    if t.opset >= 22:
        return p.narrow(_uniform_from_bits(size + skipped), 0, skipped, size)
    like = p.full((size + skipped,), 0, float32)
    if fixed(like.size) is None:
        return p.narrow(onnx("RandomUniformLike", like, like), 0, skipped, size)
    return p.narrow(onnx("RandomUniform", like, shape=[fixed(like.size)]), 0, skipped, size)


def _added_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size one that make `short` into `long`, if that is all the difference."""
    added, rest = [], list(short)
    for axis, size in enumerate(long):
        if rest and same(rest[0], size):
            del rest[0]
        elif same(size, 1):
            added.append(axis)
        else:
            return None
    return None if rest else added


def _enlarged(y: Value, blocks: Value) -> Value | None:
    """`y` as a Resize, if it is images whose pixels were broadcast to blocks (N, C, H, rows, W, columns)."""
    node = blocks.made_by(p.broadcast_p)
    if node is None or blocks.ndim != 6 or y.dtype.wide is not float32:
        return None
    n, c, h, rows, w, columns = blocks.shape
    scales = [1, 1, fixed(rows), fixed(columns)]
    if None in scales or not same_shape(node.inputs[0].shape, (n, c, h, 1, w, 1)):
        return None
    if not same_shape(y.shape, (n, c, h * rows, w * columns)):
        return None
    images = p.cast(p.reshape(node.inputs[0], (n, c, h, w)), float32)
    attrs = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return p.cast(
        onnx("Resize", Type(y.shape, float32), images, ABSENT, p.constant(scales, float32), **attrs), y.dtype
    )


@rule(p.reshape_p)
def _(t: Target, y: Value, x: Value, shape: Shape) -> Value:
    if same_shape(x.shape, shape):
        return x
    if fixed(y.size) == 0:
        return p.full(shape, 0, x.dtype)
    if (enlarged := _enlarged(y, x)) is not None:
        return enlarged
    if len(shape) == 2 < x.ndim and same(shape[0], x.shape[0]):
        return onnx("Flatten", y, x, axis=1)
    if axes := _added_ones(x.shape, shape):
        return onnx("Unsqueeze", y, x, ints(*axes))
    if axes := _added_ones(shape, x.shape):
        return onnx("Squeeze", y, x, ints(*axes))
    # A constant shape, where 0 copies a size and -1 takes the rest, is what optimizers match.
    codes = [
        0 if fixed(size) is None and axis < x.ndim and same(size, x.shape[axis]) else fixed(size)
        for axis, size in enumerate(shape)
    ]
    if codes.count(None) <= 1:
        return onnx("Reshape", y, x, ints(*(-1 if code is None else code for code in codes)))
    return onnx("Reshape", y, x, t.sizes(shape), **({"allowzero": 1} if t.opset >= 14 else {}))


@rule(p.transpose_p)
def _(t: Target, y: Value, x: Value, axes: tuple[int, ...]) -> Value:
    return onnx("Transpose", y, x, perm=axes)


@rule(p.broadcast_p)
def _(t: Target, y: Value, x: Value, shape: Shape) -> Value:
    if p.literal(x) is not None and _is_small(y):
        table = t.number(p.literal(x), x.dtype).node.attrs["array"]  # type: ignore[union-attr]
        return p.constant(numpy.broadcast_to(table, [fixed(size) for size in shape]))
    return onnx("Expand", y, x, t.sizes(shape))


def _partial_axes(x: Value, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> list[int]:
    return [
        i for i in range(x.ndim) if not (same(starts[i], 0) and same(sizes[i], x.shape[i]) and steps[i] == 1)
    ]


@rule(p.slice_p)
def _(t: Target, y: Value, x: Value, starts: Shape, sizes: Shape, steps: tuple[int, ...]) -> Value:
    if fixed(y.size) == 0:
        return p.full(sizes, 0, x.dtype)
    if not (axes := _partial_axes(x, starts, sizes, steps)):
        return x

    def position(index: Size, extent: Size) -> Size:
        """Counted from the end where that makes it a constant."""
        behind = fixed(index - extent)
        return index if fixed(index) is not None or behind is None else behind if behind < 0 else _END

    begins, ends = [], []
    for i in axes:
        end = starts[i] + sizes[i] * steps[i]
        begins.append(position(starts[i], x.shape[i]))
        # Going down, the end may lie before the first element, which only a negative index can say.
        ends.append(position(end, x.shape[i]) if steps[i] > 0 else end - x.shape[i])
    return onnx("Slice", y, x, t.sizes(begins), t.sizes(ends), ints(*axes), ints(*(steps[i] for i in axes)))


@rule(p.update_slice_p)
def _(t: Target, y: Value, x: Value, update: Value, starts: Shape, steps: tuple[int, ...]) -> Value:
    if fixed(update.size) == 0:
        return x
    axes = _partial_axes(x, starts, update.shape, steps)
    if not axes:
        return update
    axis, size = axes[0], update.shape[axes[0]]
    if len(axes) > 1:
        rows = p.narrow(x, axis, starts[axis], size, steps[axis])
        update = p.update_slice(rows, update, p.replaced(starts, axis, 0), p.replaced(steps, axis, 1))
    return p.scatter(x, p.iota(size) * steps[axis] + starts[axis], update, axis)


@rule(p.pad_p)
def _(t: Target, y: Value, x: Value, fill: Value, before: Shape, after: Shape) -> Value:
    return onnx("Pad", y, x, t.sizes([*before, *after]), fill)


@rule(p.concat_p)
def _(t: Target, y: Value, *parts: Value, axis: int) -> Value:
    return onnx("Concat", y, *parts, axis=axis)


@rule(p.gather_p)
def _(t: Target, y: Value, x: Value, indices: Value, axis: int) -> Value:
    return onnx("Gather", y, x, indices, axis=axis)


@rule(p.gather_along_p)
def _(t: Target, y: Value, x: Value, indices: Value, axis: int) -> Value:
    return onnx("GatherElements", y, x, indices, axis=axis)


@rule(p.scatter_p)
def _(t: Target, y: Value, x: Value, indices: Value, updates: Value, axis: int, add: bool) -> Value:
    if fixed(updates.size) == 0:
        return x
    updates = p.reshape(updates, p.replaced(x.shape, axis, indices.size))
    if add and t.opset < 16:
        return x + p.cast(
            _sums_by_index(p.reshape(indices, (indices.size,)), updates, axis, x.shape), x.dtype
        )
    # ScatterND would need no broadcast, but ONNX Runtime's races on repeated indices.
    places = p.broadcast(p.along(indices, axis, x.ndim), updates.shape)
    if not add:
        return onnx("ScatterElements", y, x, places, updates, axis=axis)
    x, updates = p.wide(x), p.cast(updates, x.dtype.wide)
    return p.cast(onnx("ScatterElements", x, x, places, updates, axis=axis, reduction="add"), y.dtype)


def _sums_by_index(indices: Value, updates: Value, axis: int, shape: Shape) -> Value:
    """For opsets whose scatter cannot add: once sorted, each index's sum is a difference of running sums."""
    order, spare = p.argsort(indices, 0), shape[axis]
    indices = p.gather(indices, order)
    updates = p.cast(p.gather(updates, order, axis), float64 if updates.dtype.is_float else int64)
    running, zeros = p.cumsum(updates, axis), p.full(p.replaced(shape, axis, spare + 1), 0, updates.dtype)

    def at_edge(neighbour: int, values: Value) -> Value:
        inside = p.eq(p.narrow(p.pad(indices, [1], [1], -1), 0, 1 + neighbour, indices.size), indices)
        return p.scatter(zeros, p.where(inside, spare, indices), values, axis)

    return p.narrow(at_edge(1, running) - at_edge(-1, running - updates), axis, 0, spare)


def _reduce(t: Target, op_type: str, y: Value, x: Value, axes: tuple[int, ...]) -> Value:
    if op_type == "ReduceSum" or t.opset >= 18:
        return onnx(op_type, y, x, ints(*axes))
    return onnx(op_type, y, x, axes=axes)


@rule(p.reduce_p)
def _(t: Target, y: Value, x: Value, kind: str, axes: tuple[int, ...]) -> Value:
    if fixed(product(x.shape[axis] for axis in axes)) == 0:
        return p.full(y.shape, kind == "prod", x.dtype)
    if kind == "prod" and not x.dtype.is_float:
        is_fixed = None not in (fixed(x.shape[axis]) for axis in axes)
        return _product_by_halves(x, axes) if is_fixed else _product_by_rows(y, x, axes)
    if kind == "max" and x.dtype.is_float and _is_spatial(x, axes):
        result = onnx("GlobalMaxPool", y, x)
    else:
        result = _reduce(t, f"Reduce{kind.capitalize()}", y, x, axes)
    if kind in ("max", "min") and x.dtype.is_float:  # ONNX leaves open whether NaN wins, as it does for us.
        return p.where(_has_nan(x, axes), numpy.nan, result)
    return result


def _is_nan(x: Value) -> Value:
    return onnx("IsNaN", Type(x.shape, boolean), x)


def _has_nan(x: Value, axes: Sequence[int]) -> Value:
    return p.reduce(p.cast(_is_nan(x), float32), "sum", axes, keepdims=True) > 0


def _product_by_rows(y: Value, x: Value, axes: tuple[int, ...]) -> Value:
    rows = p.transpose(x, [*axes, *(axis for axis in range(x.ndim) if axis not in axes)])
    rows = p.reshape(rows, (product(rows.shape[: len(axes)]), *y.shape))
    ones = p.full(y.shape, 1, x.dtype)
    rows = p.concat([p.reshape(ones, (1, *y.shape)), rows], 0)  # Scan needs a row.
    with Trace().activated():  # Rules run after the trace has ended.
        return p.scan(lambda state, row: ([state[0] * row[0]], []), [ones], [rows])[0][0]


def _product_by_halves(x: Value, axes: tuple[int, ...]) -> Value:
    """Mul wraps around as we do, and ONNX Runtime's ReduceProd does not."""
    for axis in axes:
        while (size := fixed(x.shape[axis])) > 1:
            half = size // 2
            pairs = p.narrow(x, axis, 0, half) * p.narrow(x, axis, half, half)
            x = p.concat([pairs, p.narrow(x, axis, size - 1, 1)], axis) if size % 2 else pairs
    return x


def _is_spatial(x: Value, axes: tuple[int, ...]) -> bool:
    # The pooling operators refuse an empty array, and runtimes have them only for single precision or less.
    return x.ndim >= 4 and axes == tuple(range(2, x.ndim)) and x.dtype.wide is float32 and fixed(x.size) != 0


@rule(p.mean_p)
def _(t: Target, y: Value, x: Value, axes: tuple[int, ...]) -> Value | None:
    # ReduceMean leaves the mean of nothing open.
    if fixed(x.size) == 0 or any(t.may_be_empty(x.shape[axis]) for axis in axes if not _is_spatial(x, axes)):
        return None
    return onnx("GlobalAveragePool", y, x) if _is_spatial(x, axes) else _reduce(t, "ReduceMean", y, x, axes)


@rule(p.argreduce_p)
def _(t: Target, y: Value, x: Value, axis: int, largest: bool) -> Value:
    found = onnx("ArgMax" if largest else "ArgMin", y, x, axis=axis)
    if not x.dtype.is_float:
        return found
    return p.where(_has_nan(x, [axis]), onnx("ArgMax", y, p.cast(_is_nan(x), float32), axis=axis), found)


@rule(p.argsort_p)
def _(t: Target, y: Value, x: Value, axis: int, descending: bool) -> Value:
    if x.dtype.is_float:  # TopK leaves the place of NaN open.
        largest = float(numpy.finfo(x.dtype.numpy).max)
        x = p.where(_is_nan(x), numpy.inf, p.where(_has_nan(x, [axis]) & (x > largest), largest, x))
    likes = [x.type, Type(x.shape, int64)]
    return onnx_many("TopK", likes, x, t.size(x.shape[axis]), axis=axis, largest=int(descending))[1]


@rule(p.cumsum_p)
def _(t: Target, y: Value, x: Value, axis: int) -> Value:
    x = p.wide(x)
    return p.cast(onnx("CumSum", x, x, t.number(axis, int64)), y.dtype)
