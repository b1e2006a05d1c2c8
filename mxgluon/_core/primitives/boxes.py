"""Choosing among boxes, and among their pairs, greedily. A box is (left, top, right, bottom)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..graph import Size, Trace, Type, Value, smaller
from ..graph.dtype import int64, uint8
from .base import float_dtype, primitive
from .control import while_loop
from .elementwise import cast, eq, maximum, minimum, relu, where, wide
from .gradients import stop_gradient
from .indexing import gather
from .layout import full, narrow, reshape, zeros_like
from .reduction import argreduce, reduce
from .sources import iota

__all__ = ["greedy_matches", "greedy_matches_p", "suppress", "survivors"]

Values = Sequence[Value]


def column(x: Value, index: int) -> Value:
    return reshape(narrow(x, -1, index, 1), x.shape[:-1])


def widened(x: Value) -> Value:
    """`x` with a last axis of size one."""
    return reshape(x, (*x.shape, 1))


def take_rows(x: Value, order: Value) -> Value:
    """The rows `order` (batch, count) of each sample of `x` (batch, rows, ...)."""
    batch, rows, *rest = x.shape
    index = where((order >= 0) & (order < rows), order + widened(iota(batch)) * rows, -1)
    return gather(reshape(x, (batch * rows, *rest)), index)


def overlap(a: Value, b: Value) -> Value:
    """The intersection over union of corner boxes, which broadcast."""
    dtype = float_dtype(a, b)
    # An area in pixels overflows float16.
    first, second = ([column(wide(boxes), i) for i in range(4)] for boxes in (a, b))
    width, height = (
        relu(minimum(first[i + 2], second[i + 2]) - maximum(first[i], second[i])) for i in (0, 1)
    )
    areas = [relu(right - left) * relu(bottom - top) for left, top, right, bottom in (first, second)]
    shared = width * height
    return cast(shared / where(shared > 0, areas[0] + areas[1] - shared, 1), dtype)


def _any(flags: Value) -> Value:
    return reduce(flags, "max")


@primitive
def suppress(boxes: Value, entered: Value, *classes: Value, **attrs: Any) -> Type:
    return entered.type


@suppress.define
def _(boxes: Value, entered: Value, *classes: Value, threshold: float, inclusive: bool, most: Size) -> Value:
    def step(state: Values) -> tuple[Values, Values]:
        pending, kept = state
        first = argreduce(cast(pending, uint8), 1, largest=True, keepdims=True)
        chosen, shared = eq(first, iota(boxes.shape[1])), overlap(take_rows(boxes, first), boxes)
        beaten = shared >= threshold if inclusive else shared > threshold
        if classes:
            beaten = beaten & eq(take_rows(classes[0], first), classes[0])
        return [pending & ~(chosen | beaten), kept | (chosen & pending)], []

    start = [entered, zeros_like(entered)]
    with Trace().activated():  # Definitions expand after the trace has ended.
        return while_loop(lambda state: _any(state[0]), step, start, most)[0][1]


def survivors(
    boxes: Value,
    classes: Value | None,
    entered: Value,
    threshold: float,
    inclusive: bool = False,
    most: Size | None = None,
) -> Value:
    """Which `entered` boxes (batch, count, 4) no earlier survivor of their class overlaps.

    Boxes with no classes may be limited to the first `most` survivors.
    """
    if entered.size == 0:
        return entered
    operands = [stop_gradient(boxes), entered, *([] if classes is None else [classes])]
    most = boxes.shape[1] if most is None else most
    return suppress(*operands, threshold=threshold, inclusive=inclusive, most=most)


@primitive
def greedy_matches_p(scores: Value, allowed: Value, *, most: Size) -> list[Type]:
    return [Type((scores.shape[0], size), int64) for size in scores.shape[1:]]


def _unmatched(scores: Value) -> list[Value]:
    return [full((scores.shape[0], size), -1, int64) for size in scores.shape[1:]]


@greedy_matches_p.define
def _(scores: Value, allowed: Value, most: Size) -> Values:
    batch, rows, columns = scores.shape

    def step(state: Values) -> tuple[Values, Values]:
        free, of_rows, of_columns = state
        best = argreduce(reshape(where(free, scores, -math.inf), (batch, rows * columns)), 1, True, True)
        found = widened(reduce(free, "max", [1, 2]))
        row, place = best / columns, best % columns
        in_row, in_column = found & eq(row, iota(rows)), found & eq(place, iota(columns))
        free = free & ~(widened(in_row) | reshape(in_column, (batch, 1, columns)))
        return [free, where(in_row, place, of_rows), where(in_column, row, of_columns)], []

    with Trace().activated():  # Definitions expand after the trace has ended.
        return while_loop(lambda state: _any(state[0]), step, [allowed, *_unmatched(scores)], most)[0][1:]


def greedy_matches(scores: Value, allowed: Value, limit: int = -1) -> Values:
    """Pairs the rows and columns of each matrix of `scores`, best first. Gives each one's partner, or -1."""
    if scores.size == 0:
        return _unmatched(scores)
    most = limit if limit > 0 else smaller(*scores.shape[1:])
    return greedy_matches_p(stop_gradient(scores), allowed, most=most)
