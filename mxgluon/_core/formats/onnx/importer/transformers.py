"""Rules for attention and rotary embeddings, as the composites that have kernels."""

from __future__ import annotations

import math
from typing import Any

from .... import primitives as p
from ....graph import Size, Value
from ....graph.dtype import boolean, int64
from ....ops.arguments import require
from ....ops.attention import attention
from .rules import rule


def by_heads(x: Value, heads: Size) -> Value:
    """(batch, heads, length, width), from that or from (batch, length, heads * width)."""
    if x.ndim == 4:
        return x
    require(x.ndim == 3 and heads > 0, f"expected 4 axes, or 3 and a number of heads, but got {x.shape}")
    return p.transpose(p.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merged_heads(y: Value) -> Value:
    batch, heads, length, width = y.shape
    return p.reshape(p.transpose(y, (0, 2, 1, 3)), (batch, length, heads * width))


def _laid_out_like(y: Value, x: Value) -> Value:
    return y if x.ndim == 4 else merged_heads(y)


@rule("RotaryEmbedding")
def rotated(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    num_heads: Size = 0,
) -> Value:
    data = by_heads(x, num_heads)
    turned, rest = rotary_embedding_dim or data.shape[3], []
    if rotary_embedding_dim and turned != data.shape[3]:
        rest = [p.narrow(data, 3, turned, data.shape[3] - turned)]
    half = turned // 2
    pairs, of_angles = ((half, 2), (half, 1)) if interleaved else ((2, half), (1, half))
    tables = [z if positions is None else p.gather(z, p.cast(positions, int64)) for z in (cos, sin)]
    for z in tables:
        require(z.ndim == 3 and z.shape[2] == half, f"expected {half} angles for a token, but got {z.shape}")
    tables = [p.reshape(z, (z.shape[0], 1, z.shape[1], *of_angles)) for z in tables]
    part = p.narrow(data, 3, 0, turned)
    y = p.rotate_pairs(p.reshape(part, (*data.shape[:3], *pairs)), *tables, axis=4 if interleaved else 3)
    return _laid_out_like(p.concat([p.reshape(y, part.shape), *rest], 3), x)


@rule("Attention")
def _(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    outputs: int,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Any:
    has_window = max(left_window_size, right_window_size) >= 0
    if (
        outputs > 3
        or lengths is not None
        or softcap
        or softmax_precision
        or has_window
        or v.dtype is not q.dtype
    ):
        return None
    queries, keys, values = by_heads(q, q_num_heads), by_heads(k, kv_num_heads), by_heads(v, kv_num_heads)
    past: Size = 0
    if past_key is not None and past_value is not None:
        past, keys, values = (
            past_key.shape[2],
            p.concat([past_key, keys], 2),
            p.concat([past_value, values], 2),
        )
    count, total = queries.shape[2], keys.shape[2]
    if mask is not None and (not mask.ndim or mask.shape[-1] != total):  # A shorter one is padded.
        return None
    if mask is not None and mask.dtype is not boolean:
        mask = p.cast(mask, q.dtype)
    # Our causal mask pairs the last query with the last key, and ONNX's the first with the first new key.
    if is_causal and past + count != total:
        earlier, is_causal = p.iota(total) <= p.along(p.iota(count), 0, 2) + past, 0
        mask = earlier if mask is None else p.where(earlier, mask, 0 if mask.dtype is boolean else -math.inf)
    y = attention.body(queries, keys, values, mask, causal=bool(is_causal), scale=scale)
    return [_laid_out_like(y, q), keys, values]
