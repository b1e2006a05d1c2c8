"""Rules for sequences of tensors. A trace knows a sequence's length, so it is a list that leaves no node."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from .... import primitives as p
from ....errors import BoundsError, ShapeError
from ....graph import Size, Value
from ....graph.dtype import int64
from ....ops.arguments import require
from ....ops.shapes import expand_dims
from .rules import rule
from .sizes import foreseen, integers, sizes
from .steps import Body, Tensors


def _place(position: Value, count: int, last: int) -> int:
    (index,) = integers(position)
    if not -count <= index <= last:
        raise BoundsError(f"the position {index} is out of range for a sequence of {count} tensors")
    return index + count if index < 0 else index


rule("SequenceEmpty")(lambda dtype=1: Tensors())
rule("SequenceConstruct")(lambda *xs: Tensors(xs))
rule("SequenceLength")(lambda xs: p.scalar(len(xs), int64))


@rule("SequenceAt")
def _(xs: Tensors, position: Value) -> Value:
    if xs and foreseen(position) is None and all(x.shape == xs[0].shape for x in xs):
        index = p.reshape(p.cast(position, int64), ())
        return p.gather(_joined(xs, 0, 1), p.where(index < 0, index + len(xs), index))
    return xs[_place(position, len(xs), len(xs) - 1)]


@rule("SequenceInsert")
def _(xs: Tensors, x: Value, position: Value | None = None) -> Tensors:
    at = len(xs) if position is None else _place(position, len(xs), len(xs))
    return Tensors((*xs[:at], x, *xs[at:]))


@rule("SequenceErase")
def _(xs: Tensors, position: Value | None = None) -> Tensors:
    at = _place(p.scalar(-1, int64) if position is None else position, len(xs), len(xs) - 1)
    return Tensors((*xs[:at], *xs[at + 1 :]))


@rule("ConcatFromSequence")
def _joined(xs: Tensors, axis: int, new_axis: int = 0) -> Value:
    require(len(xs) > 0, "expected at least one tensor in the sequence")
    return p.concat([expand_dims.body(x, [axis]) if new_axis else x for x in xs], axis)


@rule("SplitToSequence")
def _(x: Value, split: Value | None = None, axis: int = 0, keepdims: int = 1) -> Tensors:
    axis = p.axis_index(axis, x.ndim)
    size = x.shape[axis]
    parts: list[Size] = [1] if split is None else sizes(split)
    if split is None or not split.ndim:
        require(parts[0] > 0, f"expected parts of a positive size, but got {parts[0]}")
        whole: list[Size] = parts * int(size // parts[0])
        parts = whole if size == sum(whole) else [*whole, size - sum(whole)]
    if sum(parts) != size:
        raise ShapeError(f"the parts {parts} do not add up to the size {size} of axis {axis}")
    pieces = (p.narrow(x, axis, start, n) for start, n in zip(itertools.accumulate(parts, initial=0), parts))
    if split is None and not keepdims:
        return Tensors(p.reshape(y, (*x.shape[:axis], *x.shape[axis + 1 :])) for y in pieces)
    return Tensors(pieces)


@rule("SequenceMap")
def _(*inputs: Any, body: Body, run: Callable[..., list[Value]]) -> list[Tensors]:
    columns = [x if isinstance(x, Tensors) else [x] * len(inputs[0]) for x in inputs]
    rows = [run(body, row) for row in zip(*columns, strict=True)]
    return [Tensors(row[i] for row in rows) for i in range(len(body.outputs))]
