"""What a Transformer does with its tokens' positions: rotary embeddings, and writes to a cache."""

from __future__ import annotations

from collections.abc import Sequence

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Size, Value, known
from ..graph.dtype import float32, float64, int64
from .arguments import ArgumentError
from .settings import check_rank


def _by_token(positions: Value, data: Value) -> Value:
    """The positions as (batch or 1, 1, length)."""
    batch, _, length, _ = data.shape
    if positions.ndim not in (1, 2) or positions.shape[-1] != length:
        fits = False
    else:
        fits = positions.ndim == 1 or positions.shape[0] == batch or positions.shape[0] == 1
    if not fits:
        raise ShapeError(f"expected positions of {(length,)} or {(batch, length)}, but got {positions.shape}")
    return p.reshape(positions, (*(positions.shape[:-1] or (1,)), 1, length))


def _frequencies(width: Size, base: float, factor: float, ramp: Sequence[float] | None) -> Value:
    # Rounded as published models round them, since a position multiplies any difference.
    exponents = p.cast(p.cast(p.iota(width // 2) * 2, float32) / p.scalar(width, float32), float64)
    plain = 1 / p.cast(p.scalar(base, float64) ** exponents, float32)
    if ramp is None:
        return plain / factor
    low, high = ramp
    kept = p.minimum(p.relu((plain - low) / (high - low)), 1)
    return kept * plain + (1 - kept) * (plain / factor)


@op
def rotary_embedding(
    data: Value,
    positions: Value | None = None,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    width: int | None = None,
    factor: float = 1.0,
    ramp: tuple[float, float] | None = None,
) -> Value:
    """Rotates pairs of features by angles that grow with the position.

    Pair `i` turns by `position * base ** (-2 * i / width)`.

    Args:
        data: An array of (batch, heads, length, features). The result has its shape.
        positions: An array of (length,) or (batch, length). By default it counts from 0.
        base: A larger one makes the later pairs turn more slowly.
        interleaved: Whether a pair is features `2 * i` and `2 * i + 1`. Otherwise it is `i` and `i + width /
            2`.
        width: How many of the first features are rotated. The default is all.
        factor: The frequencies are divided by it, to serve a longer context.
        ramp: Two frequencies. `factor` then applies fully below the first, not at all above the second, and
            in proportion between them.
    """
    check_rank("data (batch, heads, length, features)", data, 4)
    features = data.shape[3]
    turned: Size = features if width is None else width
    if turned % 2 != 0 or not 0 < turned <= features:
        raise ArgumentError(f"expected to rotate an even number of the {features} features, but got {turned}")
    dtype, half = p.float_dtype(data).wide, turned // 2
    places = p.cast(_by_token(p.iota(data.shape[2]) if positions is None else positions, data), dtype)
    pairs, of_angles = ((half, 2), (half, 1)) if interleaved else ((2, half), (1, half))
    frequencies = p.reshape(p.cast(_frequencies(turned, base, factor, ramp), dtype), of_angles)
    angles = p.reshape(places, (*places.shape, 1, 1)) * frequencies
    part = p.narrow(data, 3, 0, turned)
    rotated = p.rotate_pairs(
        p.reshape(part, (*data.shape[:3], *pairs)), p.cos(angles), p.sin(angles), axis=4 if interleaved else 3
    )
    rest = [] if width is None or width == features else [p.narrow(data, 3, turned, features - turned)]
    return p.concat([p.reshape(rotated, part.shape), *rest], 3)


@op
def write_cache(cache: Value, data: Value, positions: Value) -> Value:
    """`cache`, of (batch, heads, capacity, width), with `data`, of (batch, heads, length, width), put in it.

    `positions` is (length,) or (batch, length), and must lie within the capacity. With `out=cache` only those
    places are written, and since the positions are an array, a step at another position needs no new plan.
    """
    check_rank("a cache (batch, heads, capacity, width)", cache, 4)
    if data.ndim != 4 or p.replaced(data.shape, 2, cache.shape[2]) != cache.shape:
        raise ShapeError(f"the cache {cache.shape} and the data {data.shape} may differ only in length")
    places, data = _by_token(p.cast(positions, int64), data), p.cast(data, cache.dtype)
    if positions.ndim == 1:
        return p.scatter(cache, p.cast(positions, int64), data, 2)
    batch, heads, capacity, width = map(known, cache.shape)  # So all layers share the rows' numbers.
    starts = p.reshape(p.iota(batch * heads) * capacity, (batch, heads, 1))
    # A bad position must not land in another head's part.
    rows = p.where((places >= 0) & (places < capacity), starts + places, batch * heads * capacity)
    flat = p.reshape(cache, (batch * heads * capacity, width))
    return p.reshape(p.scatter(flat, rows, data), cache.shape)
