"""Rules that make tensors, or rearrange their elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....errors import ShapeError
from ....graph import Size, Value, example, known, larger, product, same, smaller
from ....graph.dtype import float32, int64
from ....ops.arguments import axes_of, choice, require
from ....ops.indexing import diagonal_offsets
from ....ops.shapes import expand_dims, squeeze
from .rules import element_type, rule
from .sizes import integers, sizes, tensor, vector

_ENDLESS = 2**31 - 1  # Exporters write "to the end" as this, or as more.


@rule("Constant")
def _(
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    forms = (value, None), (value_float, "float32"), (value_floats, "float32")
    given = [
        numpy.asarray(x, dtype)
        for x, dtype in (*forms, (value_int, "int64"), (value_ints, "int64"))
        if x is not None
    ]
    require(len(given) == 1, f"expected one value, but got {len(given)}")
    return tensor(given[0])


@rule("ConstantOfShape")
def _(shape: Value, value: Any = None) -> Value:
    return p.broadcast(p.scalar(0, float32) if value is None else tensor(value.reshape(())), sizes(shape))


@rule("Range", settings=[0, 1, 2])
def _(start: Value, limit: Value, delta: Value, stash_type: int = 1) -> Value:
    dtype = start.dtype
    work = dtype if dtype.wide is dtype else element_type(stash_type)
    start, limit, delta = (p.cast(p.reshape(x, ()), work) for x in (start, limit, delta))
    if dtype.is_float:
        (count,) = sizes(p.ceil((limit - start) / delta))
    else:
        (span,), (step,) = sizes(limit - start), sizes(delta)
        require(step != 0, "expected a step that is not zero")
        count = (span + step - 1) // step if step > 0 else (-span - step - 1) // -step
    return p.cast(start + p.ramp(_at_least_zero(count), work) * delta, dtype)


def _is_natural(size: Any) -> bool:
    """Whether a size plainly cannot be negative."""
    if isinstance(size, (int, tuple)):
        return size >= 0 if isinstance(size, int) else all(map(_is_natural, size))
    if size.op == "symbol":
        return bool(size.args[0] >= 0)  # the axis of an input
    return (any if size.op == "max" else all)(map(_is_natural, size.args))


def _at_least_zero(size: Size) -> Size:
    return size if _is_natural(size) else larger(size, 0)


def _is_negative(size: Size) -> bool:
    return not _is_natural(size) and size < 0


@rule("EyeLike")
def _(x: Value, dtype: int = 0, k: int = 0) -> Value:
    return p.cast(p.eq(diagonal_offsets(*x.shape), k), element_type(dtype) if dtype else x.dtype)


@rule("Trilu")
def _(x: Value, k: Any = 0, upper: int = 1) -> Value:
    offsets = diagonal_offsets(*x.shape[-2:])
    return p.where(offsets >= k if upper else offsets <= k, x, 0)


rule("Shape")(lambda x, start=0, end=None: vector(x.shape[start:end]))
rule("Size")(lambda x: p.scalar(x.size, int64))
rule("Transpose")(lambda x, perm=None: p.transpose(x, range(x.ndim)[::-1] if perm is None else perm))
rule("Concat")(lambda *parts, axis: p.concat(parts, axis))
rule("Squeeze")(lambda x, axes=None: squeeze.body(x, None if axes is None else integers(axes)))
rule("Unsqueeze")(lambda x, axes: expand_dims.body(x, integers(axes)))
rule("Expand")(lambda x, shape: p.broadcast(x, p.broadcast_shapes(x.shape, sizes(shape))))


@rule("Reshape")
def _(x: Value, shape: Value, allowzero: int = 0) -> Value:
    # A symbolic size that is 0 is an empty axis. Only a constant, or data, can mean "as it was".
    wanted = [
        x.shape[i] if not allowzero and (type(size) is int or not _is_natural(size)) and size == 0 else size
        for i, size in enumerate(sizes(shape))
    ]
    open_axes = [i for i, size in enumerate(wanted) if _is_negative(size)]
    if open_axes:
        rest = product(size for i, size in enumerate(wanted) if i not in open_axes)
        if len(open_axes) > 1 or example(rest) == 0 or wanted[open_axes[0]] != -1:
            raise ShapeError(f"cannot reshape {x.shape} to {tuple(wanted)}")
        wanted[open_axes[0]] = known(x.size) // rest
    return p.reshape(x, wanted)


@rule("Flatten")
def _(x: Value, axis: int = 1) -> Value:
    require(abs(axis) <= x.ndim, f"axis {axis} is out of range for an array of {x.ndim} dimensions")
    return p.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@rule("Tile")
def _(x: Value, repeats: Value) -> Value:
    pairs = list(zip(sizes(repeats), x.shape, strict=True))
    for axis, (count, size) in enumerate(pairs):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        spread = p.broadcast(p.reshape(x, (*before, 1, size, *after)), (*before, count, size, *after))
        x = p.reshape(spread, (*before, count * size, *after))
    return x


def _bound(position: Size, size: Size, low: int, high: Size) -> Size:
    """A position, perhaps from the end, within `low` and `high`."""
    if type(position) is int and abs(position) >= _ENDLESS:
        return high if position > 0 else low
    if _is_negative(position):
        return larger(position + size, low)
    # A table cut to an input's length has just that length.
    if type(known(high)) is int and position <= high:
        return position
    return 0 if same(position, 0) and high is size else smaller(position, high)


@rule("Slice")
def _(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    starts, ends = sizes(starts), sizes(ends)
    axes = range(len(starts)) if axes is None else axes_of(integers(axes), x.ndim)
    steps = [1] * len(starts) if steps is None else integers(steps)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        require(step != 0, "expected steps that are not zero")
        size, step = x.shape[axis], max(min(step, _ENDLESS), -_ENDLESS)
        if step > 0:
            start, end = _bound(start, size, 0, size), _bound(end, size, 0, size)
            count = (end - start + step - 1) // step
        else:
            start, end = smaller(_bound(start, size, 0, size), size - 1), _bound(end, size, -1, size - 1)
            count = (start - end - step - 1) // -step
        x = p.narrow(x, axis, start, _at_least_zero(count), step)
    return x


@rule("Split")
def _(x: Value, split: Any = None, axis: int = 0, num_outputs: int = 0, *, outputs: int) -> list[Value]:
    size, count = x.shape[p.axis_index(axis, x.ndim)], num_outputs or outputs
    even = (size + count - 1) // count
    parts = [even] * (count - 1) + [size - even * (count - 1)] if split is None else sizes(split)
    require(len(parts) == count == outputs, f"expected {outputs} parts, one for each output")
    if sum(parts) != size:
        raise ShapeError(f"the parts {parts} do not add up to the size {size} of axis {axis}")
    return [p.narrow(x, axis, start, n) for start, n in zip(itertools.accumulate(parts, initial=0), parts)]


def padded(x: Value, before: Sequence[Size], after: Sequence[Size], fill: Value | None = None) -> Value:
    """`x` with margins, which crop where they are negative."""
    first, last = (tuple(map(_at_least_zero, side)) for side in (before, after))
    y = p.pad(x, first, last) if fill is None else p.pad_p(x, fill, before=first, after=last)
    shape = [a + size + b for a, size, b in zip(before, x.shape, after, strict=True)]
    return p.slice_(y, [a - b for a, b in zip(first, before)], shape)


@rule("Pad", settings=[2])
def _(x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Value:
    given = sizes(pads)
    axes = range(x.ndim) if axes is None else axes_of(integers(axes), x.ndim)
    margins = dict(zip(axes, zip(given[: len(axes)], given[len(axes) :], strict=True), strict=True))
    before, after = ([margins.get(axis, (0, 0))[side] for axis in range(x.ndim)] for side in (0, 1))
    if mode == "constant":
        fill = p.reshape(value, ()) if isinstance(value, Value) else p.scalar(value or 0, x.dtype)
        return padded(x, before, after, fill)
    first, last = (tuple(map(_at_least_zero, side)) for side in (before, after))
    kept = [
        size - (a - low) - (b - high) for size, a, low, b, high in zip(x.shape, first, before, last, after)
    ]
    x = p.slice_(x, [a - low for a, low in zip(first, before)], kept)
    return p.extend(x, before=first, after=last, mode=choice("mode", mode, ("edge", "wrap", "reflect")))


@rule("DepthToSpace")
def _(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    c //= b * b
    forms = {"DCR": ((b, b, c), (0, 3, 4, 1, 5, 2)), "CRD": ((c, b, b), (0, 1, 4, 2, 5, 3))}
    depth, order = choice("mode", mode, forms)
    return p.reshape(p.transpose(p.reshape(x, (n, *depth, h, w)), order), (n, c, h * b, w * b))


@rule("SpaceToDepth")
def _(x: Value, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = x.shape, blocksize
    order = choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = p.transpose(p.reshape(x, (n, c, h // b, b, w // b, b)), order)
    return p.reshape(blocks, (n, c * b * b, h // b, w // b))
