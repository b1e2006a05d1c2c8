"""Scaled dot-product attention."""

from __future__ import annotations

import math

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value, larger
from ..graph.dtype import boolean, float16
from .network import dropout_mask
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
    """Scaled dot-product attention: `softmax(query @ key.T * scale) @ value`.

    Args:
        query: An array of (batch, heads, queries, width).
        key: An array of (batch, key heads, keys, width). If it has fewer heads than `query`, each serves a
            group of consecutive heads.
        value: An array of (batch, key heads, keys, value width).
        mask: It broadcasts to (batch, heads, queries, keys). A bool or integer mask is nonzero where a query
            may see a key. A floating-point mask is added to the scaled scores.
        causal: Whether later keys are hidden too. The last query is aligned with the last key.
        scale: The factor on the scores. The default is `1 / sqrt(width)`.
        dropout: The probability of zeroing each weight, in training.

    Shapes:
        The result is (batch, heads, queries, value width). A query that sees no key gives zeros.

    Example:
        >>> x = np.array([[[[2], [4]]]])
        >>> npx.attention(0 * x, x, x, causal=True).tolist()
        [[[[2.0], [3.0]]]]
    """
    _check_shapes(query, key, value)
    dtype, shape = p.float_dtype(query, key, value), (*query.shape[:3], key.shape[2])
    factor = p.scalar(larger(query.shape[3], 1) ** -0.5 if scale is None else scale, dtype)
    if dtype is float16:  # Unscaled scores could overflow.
        query, factor = query * factor, p.scalar(1, dtype)
    steps: list[tuple[str, int]] = []
    others: list[Value] = []
    if mask is not None:
        if mask.ndim > 4 or any(a != b and a != 1 for a, b in zip(mask.shape[::-1], shape[::-1])):
            raise ShapeError(
                f"the mask {mask.shape} does not broadcast to (batch, heads, queries, keys) {shape}"
            )
        if mask.dtype.is_float:
            steps, others = [("add", 0)], [p.cast(mask, dtype)]
        else:
            steps, others = [("where", 1)], [p.cast(mask, boolean), p.scalar(-math.inf, dtype)]
    steps += [("causal", 0)] * causal + [("softmax", 0)]
    if dropped := dropout_mask(shape, dropout):
        steps += [("mul", 0), ("where", 1)]
        others += [p.scalar(dropped.gain, dtype), dropped.kept, p.scalar(0, dtype)]
    clears = causal or mask is not None
    return p.attention(query, key, value, factor, *others, steps=tuple(steps), clears=clears)[0]
