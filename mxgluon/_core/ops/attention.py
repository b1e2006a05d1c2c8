"""Scaled dot-product attention."""

from __future__ import annotations

import math

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value
from ..graph.dtype import boolean
from .network import drop
from .settings import check_rank


def _check_shapes(query: Value, key: Value, value: Value) -> None:
    for name, x in ("queries", query), ("keys", key), ("values", value):
        check_rank(f"{name} (batch, heads, length, width)", x, 4)
    if key.shape[0] != query.shape[0] or key.shape[3] != query.shape[3]:
        raise ShapeError(f"the queries {query.shape} and the keys {key.shape} differ in batch size or width")
    if value.shape[:3] != key.shape[:3]:
        raise ShapeError(f"the keys {key.shape} and the values {value.shape} may differ only in width")
    if key.shape[1] == 0 or query.shape[1] % key.shape[1] != 0:
        raise ShapeError(f"{key.shape[1]} heads of keys do not divide {query.shape[1]} heads of queries")


@op
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Value:
    """`softmax(query @ key.T * scale) @ value`, on arrays of (batch, heads, length, width).

    Keys and values may have fewer heads than the queries. Each then serves a group of consecutive heads.

    - `mask` broadcasts to (batch, heads, queries, keys). A bool or integer mask is nonzero where a query may
      see a key. A floating-point mask is added to the scaled scores.
    - `causal` also hides later keys. The last query goes with the last key.
    - `scale` is `1 / sqrt(width)` by default.
    - `dropout` is the probability of zeroing each weight, in training.

    A query that sees no key gives zeros. The result is (batch, heads, queries, width of the values).
    """
    _check_shapes(query, key, value)
    dtype = p.float_dtype(query, key, value)
    (batch, heads, queries, width), (_, groups, keys, _) = query.shape, key.shape
    shape, rows = (batch, heads, queries, keys), (batch, groups, heads // groups * queries)
    factor = 1 / p.sqrt(p.scalar(width, dtype.wide)) if scale is None else p.scalar(scale, dtype.wide)
    scores = p.matmul(p.reshape(p.wide(query), (*rows, width)), p.swap(p.wide(key)))
    scores = p.reshape(scores, shape) * factor
    if mask is not None:
        mask = p.broadcast(mask, shape)
        if mask.dtype.is_float:
            scores = scores + p.cast(mask, dtype.wide)
        else:
            scores = p.where(p.cast(mask, boolean), scores, -math.inf)
    if causal:
        scores = p.where(p.iota(keys) <= p.along(p.iota(queries), 0, 2) + (keys - queries), scores, -math.inf)
    sees = p.reduce(p.cast(p.ne(scores, -math.inf), dtype.wide), "sum", [3], keepdims=True) > 0
    weights = drop(p.where(sees, p.softmax(p.where(sees, scores, 0)), 0), dropout)
    mixed = p.matmul(p.reshape(weights, (*rows, keys)), p.wide(value))
    return p.cast(p.reshape(mixed, (*shape[:3], value.shape[3])), dtype)
