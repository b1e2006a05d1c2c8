"""Rules for ONNX Runtime's own attention operators."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from .... import primitives as p
from ....graph import Size, Value, larger
from ....graph.dtype import int64
from ....ops.arguments import require
from ....ops.attention import attention
from .indexing import written_into
from .network import rms_norm
from .quantized import scaled_matmul
from .rules import MICROSOFT, rule, with_attributes_of
from .sizes import sizes
from .transformers import by_heads, merged_heads, rotated


def _split(x: Value, axis: int, parts: Sequence[Size]) -> list[Value]:
    return [p.narrow(x, axis, start, n) for start, n in zip(itertools.accumulate(parts, initial=0), parts)]


def _unstacked(x: Value, axis: int) -> list[Value]:
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [p.reshape(part, shape) for part in _split(x, axis, [1] * int(x.shape[axis]))]


@rule(f"{MICROSOFT}RotaryEmbedding")
def _(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    require(not is_packed_batching, "packed batches are not supported")
    if places.ndim < 2:  # the first position
        places = p.reshape(p.cast(places, int64), (1, 1)) + p.iota(x.shape[-2])
    turned = 2 * int(cos.shape[1])
    return rotated(x, cos, sin, places, interleaved, turned, num_heads or x.shape[-1] // turned)


def _visible(mask: Value, batch: Size, queries: Size, keys: Size) -> Value:
    """Which keys a query sees, from a mask of ones, or from where each row's keys end and perhaps start."""
    mask = p.cast(mask, int64)
    if mask.ndim == 1:
        ends, *rest = (
            p.along(x, 0, 4) for x in _split(mask, 0, [batch] * (2 if mask.size == 2 * batch else 1))
        )
        return (p.iota(keys) < ends) & (p.iota(keys) >= rest[0]) if rest else p.iota(keys) < ends
    if mask.ndim == 4:  # over the longest sequence
        return p.narrow(p.narrow(mask, 2, keys - queries, queries), 3, 0, keys) > 0
    return p.reshape(mask, (mask.shape[0], *[1] * (4 - mask.ndim), *mask.shape[1:])) > 0


def _attended(
    heads: Sequence[Value],
    past: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
) -> list[Value]:
    """The result, and all the keys and values. A padded key is not hidden, but has a large number added."""
    q, k, v = heads
    if past:
        k, v = (p.concat([old, new], 2) for old, new in zip(past, (k, v), strict=True))
    if mask is not None:
        visible = _visible(mask, q.shape[0], q.shape[2], k.shape[2])
        added = p.where(visible, p.scalar(0, q.dtype), mask_filter_value)
        bias = added if bias is None else bias + added
    return [
        merged_heads(attention.body(q, k, v, bias, causal=bool(unidirectional), scale=scale or None)),
        k,
        v,
    ]


def _self_attended(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: int = 1,
) -> list[Value]:
    require(not (do_rotary or past_present_share_buffer), "rotation and shared buffers are not supported")
    parts = _split(projected, 2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    heads, earlier = [by_heads(x, num_heads) for x in parts], [] if past is None else _unstacked(past, 0)
    y, *present = _attended(heads, earlier, mask, bias, unidirectional, scale, mask_filter_value)
    return [y, p.concat([p.reshape(x, (1, *x.shape)) for x in present], 0)] if outputs > 1 else [y]


@rule(f"{MICROSOFT}Attention")
@with_attributes_of(_self_attended)
def _(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    added: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    projected = p.matmul(x, weight)
    return _self_attended(projected if bias is None else projected + bias, mask, past, added, **attributes)


@rule(f"{MICROSOFT}QAttention", settings=[3, 4])
@with_attributes_of(_self_attended)
def _(*inputs: Any, **attributes: Any) -> list[Value]:
    x, weight, bias, x_scale, w_scale, mask, x_zero, w_zero, past = (*inputs, *[None] * 4)[:9]
    projected = scaled_matmul(x, weight, x_scale, w_scale, x_zero, w_zero, bias)
    return _self_attended(projected, mask, past, None, **attributes)


@rule(f"{MICROSOFT}MultiHeadAttention")
def _(
    q: Value,
    k: Any = None,
    v: Any = None,
    bias: Value | None = None,
    mask: Value | None = None,
    added: Value | None = None,
    *past: Any,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    require(len(past) <= 2, "shared buffers are not supported")
    has_bias = [True, *[v is None or v.ndim == 3] * 2]  # Keys and values that come by heads have had theirs.
    if v is None:  # packed, as (batch, length, heads, parts, width)
        unpacked = [p.transpose(x, (0, 2, 1, 3)) for x in _unstacked(q if k is None else k, 3)]
        q, k, v = unpacked if k is None else (q, *unpacked)
    heads = [by_heads(x, num_heads) for x in (q, k, v)]
    if bias is not None:
        parts = _split(bias, 0, [num_heads * x.shape[3] for x in heads])
        heads = [
            x + p.reshape(part, (num_heads, 1, x.shape[3])) if adds else x
            for x, part, adds in zip(heads, parts, has_bias)
        ]
    return _attended(heads, past, mask, added, unidirectional, scale, mask_filter_value)


def _with_sink(x: Value, axis: int, sink: Any) -> Value:
    """`x` with one more entry on an axis."""
    entry = p.broadcast(
        sink if isinstance(sink, Value) else p.scalar(sink, x.dtype), p.replaced(x.shape, axis, 1)
    )
    return p.concat([x, entry], axis)


@rule(f"{MICROSOFT}GroupQueryAttention")
def _(
    q: Value,
    k: Any,
    v: Any,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    *inputs: Any,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    sliding_window_cache: int = 0,
) -> list[Value]:
    optional: list[Any] = [*inputs, *[None] * 10]
    cos, sin, positions, bias, sink, k_scale, v_scale, q_norm, k_norm, chunks = optional[:10]
    require(
        k_scale is v_scale is chunks is None and not (qk_output or sliding_window_cache),
        "quantized and sliding caches, padded chunks and scores are not supported",
    )
    if k is None:
        q, k, v = _split(
            by_heads(q, num_heads + 2 * kv_num_heads), 1, [num_heads, kv_num_heads, kv_num_heads]
        )
    q, k, v = by_heads(q, num_heads), by_heads(k, kv_num_heads), by_heads(v, kv_num_heads)
    if q_norm is not None:
        q = rms_norm(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = rms_norm(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    # A prompt is padded on the right, so its rows start at 0. Later tokens end each row.
    ends = p.reshape(p.cast(last_places, int64), (q.shape[0], 1)) + 1
    starts = p.maximum(ends - q.shape[2], 0)
    places = starts + p.iota(q.shape[2])
    if do_rotary:
        angles = cos, sin, places if positions is None else positions
        q, k = (rotated(x, *angles, rotary_interleaved, 2 * int(cos.shape[1])) for x in (q, k))

    def cached(past: Value | None, new: Value) -> Value:
        old = p.narrow(new, 2, 0, 0) if past is None else past
        more = larger(sizes(total)[0] - old.shape[2], 0)
        return written_into(p.pad(old, [0] * 4, [0, 0, more, 0]), new, places, 2)

    present = k, v = cached(past_key, k), cached(past_value, v)
    keys, own = p.iota(k.shape[2]), p.reshape(places, (q.shape[0], 1, q.shape[2], 1))
    visible = keys < p.reshape(ends, (q.shape[0], 1, 1, 1))
    visible = visible & (keys <= own) if causal else visible
    visible = visible & (keys > own - local_window_size) if local_window_size >= 0 else visible
    added = p.scalar(0, q.dtype) if bias is None else p.with_length(bias, 3, k.shape[2])
    added = p.where(visible, added, -math.inf)
    if sink is not None or smooth_softmax > 0:  # One more key, with a score of its own and no value.
        by_head = p.broadcast(added, (q.shape[0], num_heads, *added.shape[2:]))
        added = _with_sink(by_head, 3, 0 if sink is None else p.along(sink, 1, 4))
        k, v = _with_sink(k, 2, 0), _with_sink(v, 2, 0)
    if not softcap:
        return [merged_heads(attention.body(q, k, v, added, scale=scale or None)), *present]
    factor, cap = (p.scalar(x, q.dtype) for x in ((scale or q.shape[3] ** -0.5) / softcap, softcap))
    steps = ("tanh", 0), ("mul", 0), ("add", 0), ("softmax", 0)
    return [merged_heads(p.attention(q, k, v, factor, cap, added, steps=steps, clears=True)[0]), *present]
