"""The usual spellings of a rotary embedding, for `recognize`. Each cuts `x` in two, and joins it again."""

from __future__ import annotations

from collections.abc import Sequence

from .. import primitives as p
from ..graph import Node, Size, Value, example, same_shape
from .fusion import Fusion
from .patterns import Pattern, op, operand, product

_A, _B, _COS, _SIN = map(operand, ("a", "b", "cos", "sin"))


def _equal(a: Sequence[Size], b: Sequence[Size]) -> bool:
    """A guard is recorded only for sizes that do agree."""
    return [*map(example, a)] == [*map(example, b)] and tuple(a) == tuple(b)


def _is_cut(part: Value, x: Value, start: Size, step: int) -> bool:
    node, leading = part.made_by(p.slice_p), x.ndim - 1
    return (
        node is not None
        and node.inputs[0] is x
        and _equal(node.attrs["starts"], (*[0] * leading, start))
        and node.attrs["steps"] == (*[1] * leading, step)
        and _equal((*part.shape[:-1], 2 * part.shape[-1]), x.shape)
    )


def _whole(a: Value, b: Value, interleaved: bool) -> Value | None:
    """What `a` and `b` are the halves of, or the even and the odd elements, along the last axis."""
    if (node := a.made_by(p.slice_p)) is None or not a.dtype.is_float:
        return None
    x, step = node.inputs[0], 2 if interleaved else 1
    return x if _is_cut(a, x, 0, step) and _is_cut(b, x, 1 if interleaved else a.shape[-1], step) else None


def _fit(tables: Sequence[Value], like: Value) -> bool:
    """Whether the tables have the last axis of `like`, and broadcast to the others."""
    return all(
        0 < x.ndim <= like.ndim
        and _equal(x.shape[-1:], like.shape[-1:])
        and all(
            _equal([own], [size]) or _equal([own], [1]) for own, size in zip(x.shape[::-1], like.shape[::-1])
        )
        for x in tables
    )


def _joins_last(join: Node) -> bool:
    return len(join.inputs) == 2 and bool(join.attrs["axis"] == join.outputs[0].ndim - 1)


def _split(x: Value, *sizes: Size) -> Value:
    return p.reshape(x, (*x.shape[:-1], *sizes))


def _with_swapped_halves(x: Value, a: Value, b: Value, cos: Value, sin: Value, join: Node) -> Value | None:
    if _whole(a, b, False) is not x or not (_joins_last(join) and _fit([cos, sin], x)):
        return None
    pairs = (_split(y, 2, a.shape[-1]) for y in (x, cos, sin))
    return p.reshape(p.rotate_pairs(*pairs, axis=x.ndim - 1), x.shape)


def _by_halves(a: Value, b: Value, cos: Value, sin: Value, join: Node) -> Value | None:
    x, half = _whole(a, b, False), a.shape[-1:]
    if x is None or not (_joins_last(join) and _fit([cos, sin], a)):
        return None
    rotated = p.rotate_pairs(
        _split(x, 2, *half), _split(cos, 1, *half), _split(sin, 1, *half), axis=x.ndim - 1
    )
    return p.reshape(rotated, x.shape)


def _by_neighbours(a: Value, b: Value, cos: Value, sin: Value, join: Node) -> Value | None:
    x, half = _whole(a, b, True), a.shape[-1:]
    stacks = all(same_shape(y.shape, (*a.shape, 1)) for y in join.inputs)
    if x is None or not (stacks and _joins_last(join) and _fit([cos, sin], a)):
        return None
    return p.rotate_pairs(_split(x, *half, 2), _split(cos, *half, 1), _split(sin, *half, 1), axis=x.ndim)


def _joined(first: Pattern, second: Pattern) -> Pattern:
    return op(p.concat_p, first, second).named("join")


_FIRST, _SECOND = _A * _COS - _B * _SIN, _B * _COS + _A * _SIN
_SWAPPED = _joined(op(p.neg, _B) | product(_B, times=-1), _A)

ROTARY = (
    Fusion(_SWAPPED * _SIN + operand("x") * _COS, _with_swapped_halves),
    Fusion(_joined(_FIRST, _SECOND), _by_halves),
    Fusion(_joined(op(p.reshape_p, _FIRST), op(p.reshape_p, _SECOND)), _by_neighbours),
)
