"""Attention as a composite, for kernels that store no scores.

Queries are (..., heads, queries, depth), keys (..., key heads, keys, depth) and values (..., key heads, keys,
width). Each head of keys serves a group of consecutive heads of queries.

The scaled scores become weights by `steps`. Each is a name and the place of the scores among its operands,
and takes its other operands, which broadcast, from `others` in turn. One step is "softmax". Before it,
"causal" hides the keys that follow a query, where the last query goes with the last key. The rest are
elementwise primitives, and those after the softmax must be linear in the weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from ..graph import Graph, Type, Value, same
from ..graph.dtype import boolean
from .base import PRIMITIVES, float_dtype, primitive
from .elementwise import cast, exp, ne, where, wide
from .layout import along, concat, full, reshape
from .normalization import softmax
from .presence import Flagged
from .products import matmul, swap
from .pullback import CERTAIN, Pullback
from .reduction import reduce
from .sources import iota, scalar, scalar_p

__all__ = ["AttentionSteps", "attention", "attention_grad", "attention_steps"]

_T = TypeVar("_T")
AttentionSteps = tuple[tuple[str, int], ...]
_OTHER_OPERANDS = {"softmax": 0, "causal": 0, "tanh": 0, "add": 1, "sub": 1, "mul": 1, "div": 1, "where": 2}
_OTHER_OPERANDS["dropout"] = 2  # Only kernels meet this step: see transforms/draw_dropout.py.


def attention_steps(steps: AttentionSteps, others: Sequence[_T]) -> Iterator[tuple[str, int, list[_T]]]:
    """Each step's name, its place and its other operands."""
    rest = iter(others)
    for name, place in steps:
        yield name, place, [next(rest) for _ in range(_OTHER_OPERANDS[name])]


@primitive
def attention(
    q: Value, k: Value, v: Value, scale: Value, *others: Value, steps: AttentionSteps, clears: bool
) -> list[Type]:
    """With `clears`, a query whose scores are all minus infinity has weights of zero, and not NaN.

    The second result is for the gradient: each query's largest score, and the factor that normalizes its
    weights.
    """
    dtype = float_dtype(q, k, v, scale)
    return [Type((*q.shape[:-1], v.shape[-1]), dtype), Type((*q.shape[:-1], 2), dtype.wide)]


def _grouped_product(rows: Value, matrices: Value) -> Value:
    if rows.ndim < 3 or same(rows.shape[-3], matrices.shape[-3]):
        return matmul(rows, matrices)
    stacked = rows.shape[-3] // matrices.shape[-3] * rows.shape[-2]
    y = matmul(reshape(rows, (*matrices.shape[:-2], stacked, rows.shape[-1])), matrices)
    return reshape(y, (*rows.shape[:-1], matrices.shape[-1]))


def _hide_later_keys(scores: Value) -> Value:
    queries, keys = scores.shape[-2:]
    return where(iota(keys) <= along(iota(queries), 0, 2) + (keys - queries), scores, -math.inf)


def _normalize(scores: Value, clears: bool) -> tuple[Value, Value]:
    """The weights and the statistics."""
    if scores.shape[-1] == 0:
        return scores, full((*scores.shape[:-1], 2), 0, scores.dtype.wide)
    top = wide(reduce(scores, "max", [-1], keepdims=True))
    factor = 1 / reduce(exp(wide(scores) - top), "sum", [-1], keepdims=True)
    statistics = concat([top, factor], -1)
    if not clears:
        return softmax(scores), statistics
    sees = reduce(cast(ne(scores, -math.inf), top.dtype), "sum", [-1], keepdims=True) > 0
    return where(sees, softmax(where(sees, scores, 0)), 0), where(sees, statistics, 0)


@attention.define
def _attend(
    q: Value, k: Value, v: Value, scale: Value, *others: Value, steps: AttentionSteps, clears: bool
) -> list[Value]:
    x = _grouped_product(q, swap(k)) * scale
    for name, place, operands in attention_steps(steps, others):
        if name == "softmax":
            x, statistics = _normalize(x, clears)
        elif name == "causal":
            x = _hide_later_keys(x)
        elif name == "where":
            x = where(cast(operands[0], boolean), *((x, operands[1]) if place == 1 else (operands[1], x)))
        else:
            x = PRIMITIVES[name](*operands[:place], x, *operands[place:])
    return [_grouped_product(x, v), statistics]


def _pull_back(g: Value, inputs: Sequence[Value], wanted: Sequence[bool], **attrs: Any) -> list[Value]:
    """The gradients by the definition, which computes the weights again."""
    fresh = [Value(x.shape, x.dtype) for x in inputs]
    pullback = Pullback(Graph(fresh, _attend(*fresh, **attrs)[:1]), [CERTAIN], wanted)
    return [part.value for part in pullback(inputs, [Flagged(g, scalar(1, boolean))])]


@primitive
def attention_grad(*inputs: Value, steps: AttentionSteps, clears: bool) -> list[Type]:
    """The gradients of the queries, keys and values.

    The inputs are those of `attention`, its two results, and the gradient of the first.
    """
    return [x.type for x in inputs[:3]]


@attention_grad.define
def _(*inputs: Value, **attrs: Any) -> list[Value]:
    return _pull_back(inputs[-1], inputs[:-3], [i < 3 for i in range(len(inputs) - 3)], **attrs)[:3]


@attention.define_gradient
def _(gs: Any, ys: Sequence[Value], *inputs: Value, **attrs: Any) -> list[Value | None]:
    wanted = [i >= 3 and x.dtype.is_float and not x.made_by(scalar_p) for i, x in enumerate(inputs)]
    rest = _pull_back(gs[0], inputs, wanted, **attrs) if any(wanted) else [None] * len(inputs)
    return [*attention_grad(*inputs, *ys, gs[0], **attrs), *rest[3:]]
