"""Rules for the operators that ONNX has for Transformers from opset 23. Before it, definitions serve."""

from __future__ import annotations

import math
from typing import Any

from .... import primitives as p
from ....graph import Type, Value, same
from ....graph.dtype import boolean, float64, int32
from .network import epsilon_of
from .target import Target, fixed, onnx, rule

_FIRST_OPSET = 23


def _applies(t: Target, *operands: Value) -> bool:
    """ONNX Runtime's kernels for these take neither float64 nor empty arrays."""
    return t.opset >= _FIRST_OPSET and not any(x.dtype is float64 or t.may_be_empty(x.size) for x in operands)


def _with_rank(x: Value, rank: int) -> Value:
    return p.reshape(x, (*[1] * (rank - x.ndim), *x.shape))


@rule(p.rms_norm)
def _(t: Target, y: Value, x: Value, gamma: Value, axis: int, eps: float) -> Value | None:
    if not _applies(t, x) or (epsilon := epsilon_of(x, eps)) is None:
        return None
    rows = p.move_axis(p.wide(x), axis, -1)
    rows = onnx("RMSNormalization", rows, rows, gamma, axis=-1, epsilon=epsilon)
    return p.cast(p.move_axis(rows, -1, axis), y.dtype)


@rule(p.rotate_pairs)
def _(t: Target, y: Value, x: Value, cos: Value, sin: Value, axis: int) -> Value | None:
    if x.ndim != 5 or axis < 3 or not _applies(t, x):
        return None
    tables, half = [_with_rank(table, 5) for table in (cos, sin)], x.shape[7 - axis]
    # ONNX has one angle for both halves of a pair, and for all heads.
    if not all(same(table.shape[1], 1) and same(table.shape[axis], 1) for table in tables):
        return None
    batch, heads, length = x.shape[:3]
    rows = p.reshape(p.wide(x), (batch, heads, length, 2 * half))
    tables = [p.reshape(z, (z.shape[0], z.shape[2], z.shape[7 - axis])) for z in tables]
    tables = [p.broadcast(p.cast(z, rows.dtype), (batch, length, half)) for z in tables]
    rotated = onnx("RotaryEmbedding", rows, rows, *tables, interleaved=int(axis == 4))
    return p.cast(p.reshape(rotated, x.shape), y.dtype)


def _mask(steps: p.AttentionSteps, others: tuple[Value, ...]) -> list[Value] | None:
    """The steps before a softmax as one mask, or as none. None if they do more than mask."""
    if steps == (("where", 1),) and p.literal(others[1]) == -math.inf:
        return [p.cast(others[0], boolean)]
    return [p.wide(x) for x in others] if steps in ((), (("add", 0),)) else None


@rule(p.attention)
def _(t: Target, ys: Any, q: Value, k: Value, v: Value, scale: Value, *others: Value, **attrs: Any) -> Any:
    *steps, (last, _) = attrs["steps"]
    is_causal = steps[-1:] == [("causal", 0)]
    masks = _mask(tuple(steps[: len(steps) - is_causal]), others)
    if last != "softmax" or masks is None or q.ndim != 4 or t.users[ys[1]] or not _applies(t, q, k, v):
        return None
    queries, keys = q.shape[2], k.shape[2]
    # ONNX's causal mask pairs the first query with the first key, and ours the last with the last.
    if is_causal and (masks or not same(queries, keys)):
        earlier, is_causal = p.iota(keys) <= p.along(p.iota(queries), 0, 2) + (keys - queries), False
        masks = [p.where(earlier, x, -math.inf) if x.dtype.is_float else earlier & x for x in masks] or [
            earlier
        ]
    masks = [p.broadcast(x, (*x.shape[:-2], queries, keys)) for x in masks]
    q, k, v = map(p.wide, (q, k, v))
    factor = fixed(scale.node.attrs["value"]) if scale.node and scale.node.op is p.scalar_p else None
    if factor is None or not factor > 0:  # The attribute is a constant, and its square root is taken.
        q, factor = q * p.wide(scale), 1
    like = Type(ys[0].shape, q.dtype)
    y = onnx("Attention", like, q, k, v, *masks, is_causal=int(is_causal), scale=float(factor))
    for mask in masks:  # Runtimes differ on a query that sees no key.
        seen = p.cast(p.ne(mask, -math.inf) if mask.dtype.is_float else mask, int32)
        y = p.where(p.reduce(seen, "max", [-1], keepdims=True) > 0, y, 0 if attrs["clears"] else math.nan)
    return [p.cast(y, ys[0].dtype)]
