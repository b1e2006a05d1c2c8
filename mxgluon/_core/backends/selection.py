"""Finds a sort of which only the start is read, as in top-k. A back end then need not order the rest."""

from __future__ import annotations

from .. import primitives as p
from ..graph import Node, Size, Type, Value, same
from ..graph.dtype import int64
from ..transforms.fusion import fusion
from ..transforms.patterns import op, operand


@p.primitive
def ranking(x: Value, *places: Value, axis: int, descending: bool, size: Size) -> Type:
    """`size` positions of `argsort`: the first, or on the CPU those at a vector of places."""
    return Type(p.replaced(x.shape, axis, size), int64)


@fusion(op(p.slice_p, op(p.argsort_p, operand("x")).named("sort")).named("window"))
def select_first(x: Value, sort: Node, window: Node) -> Value | None:
    axis, starts, steps = sort.attrs["axis"], window.attrs["starts"], window.attrs["steps"]
    if not all(same(start, 0) for start in starts) or set(steps) != {1}:
        return None
    return ranking(x, **sort.attrs, size=window.attrs["sizes"][axis])  # type: ignore[no-any-return]
