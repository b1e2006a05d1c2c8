"""Pools (N, C, H, W) data to (regions, C, *size). A region is a row (image, left, top, right, bottom).

How many pixels a bin covers is data, so the definitions loop: step `i` visits the `i`-th point of every bin
that has so many. Channels are last inside, so that each point is one contiguous row.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..graph import Shape, Trace, Type, Value, product
from ..graph.dtype import int64
from .base import float_dtype, primitive
from .control import while_loop
from .elementwise import cast, ceil, floor, maximum, sign, where
from .gradients import stop_gradient
from .indexing import gather, gather_along, scatter
from .layout import along, broadcast, full, move_axis, narrow, reshape
from .reduction import reduce
from .resampling import clamp, corners, pixel_rows, ramp, total
from .sources import scalar

__all__ = ["roi_align", "roi_align_grad", "roi_align_largest", "roi_peaks", "roi_pool"]

Values = Sequence[Value]
_NO_LIMIT = 2**31


def rounded(x: Value) -> Value:
    """To the nearest integer, with halves away from zero."""
    return sign(x) * floor(abs(x) + 0.5)


def region_fields(regions: Value) -> list[Value]:
    """The five columns, each as (regions, 1, 1)."""
    wide = cast(stop_gradient(regions), regions.dtype.wide)
    return [reshape(narrow(wide, 1, i, 1), (regions.shape[0], 1, 1)) for i in range(5)]


def _for_points(counts: Value, visit: Callable[[Value, Values], Values], state: Values) -> Values:
    """Runs `state = visit(i, state)` for each `i` below the largest of `counts`."""
    if counts.size == 0:
        return state
    most = reduce(counts, "max")
    start = [scalar(0, int64), *state]
    with Trace().activated():  # Definitions expand after the trace has ended.
        return while_loop(
            lambda s: s[0] < most, lambda s: ([s[0] + 1, *visit(s[0], s[1:])], []), start, _NO_LIMIT
        )[0][1:]


def _samples(
    shape: Shape, regions: Value, size: Shape, scale: float, ratio: int, aligned: bool, by_bin: bool
) -> tuple[Value, Callable[[Value], list[tuple[Value, Value]]]]:
    """How many samples each region's bins have, and the `corners` of sample `i`, as shares of their mean."""
    image, *edges = region_fields(regions)
    left, top, right, bottom = (edge * scale - 0.5 * aligned for edge in edges)
    extents = [x if aligned else maximum(x, 1) for x in (bottom - top, right - left)]
    bins = [extent / n for extent, n in zip(extents, size)]
    grid = [full(x.shape, ratio, int64) if ratio > 0 else maximum(cast(ceil(x), int64), 0) for x in bins]
    counts, source = where(image >= 0, grid[0] * grid[1], 0), maximum(cast(image, int64), 0)
    if by_bin:
        source = (source * size[0] + along(ramp(size[0], int64), 0, 2)) * size[1] + ramp(size[1], int64)

    def sample(i: Value) -> list[tuple[Value, Value]]:
        counted, places = i < counts, []
        for axis, (start, step) in enumerate(zip((top, left), (i / grid[1], i % maximum(grid[1], 1)))):
            within = (cast(step, start.dtype) + 0.5) / cast(maximum(grid[axis], 1), start.dtype)
            place = start + (along(ramp(size[axis], start.dtype), axis, 2) + within) * bins[axis]
            counted = counted & (place >= -1) & (place <= shape[2 + axis])
            places.append(clamp(place, 0, shape[2 + axis] - 1))
        shares = [
            (index, where(counted, weight / cast(counts, weight.dtype), 0))
            for index, weight in corners(shape, source, *places)
        ]
        return [(index, reshape(share, (*share.shape, 1))) for index, share in shares]

    return counts, sample


@primitive
def roi_align(x: Value, regions: Value, **attrs: Any) -> Type:
    """The mean of `ratio` by `ratio` bilinear samples in each bin, or of one a pixel if `ratio` <= 0.

    `scale` takes the regions to the data's pixels, less a half if `aligned`. With `by_bin`, the batch holds
    one image for each bin of each true image. A negative image gives zeros.
    """
    return Type((regions.shape[0], x.shape[1], *attrs["size"]), float_dtype(x))


@roi_align.define
def _(x: Value, regions: Value, **attrs: Any) -> Value:
    rows, (counts, sample) = cast(pixel_rows(x), x.dtype.wide), _samples(x.shape, regions, **attrs)

    def visit(i: Value, sums: Values) -> Values:
        return [sums[0] + total(gather(rows, index) * cast(share, rows.dtype) for index, share in sample(i))]

    (sums,) = _for_points(
        counts, visit, [full((regions.shape[0], *attrs["size"], x.shape[1]), 0, rows.dtype)]
    )
    return cast(move_axis(sums, -1, 1), x.dtype)


def roi_align_largest(x: Value, regions: Value, **attrs: Any) -> Value:
    """ONNX's other mode of `roi_align`: the largest of the samples' corners, each times its weight."""
    rows, (counts, sample) = cast(pixel_rows(x), x.dtype.wide), _samples(x.shape, regions, **attrs)
    counts = reshape(counts, (*counts.shape, 1))

    def visit(i: Value, best: Values) -> Values:
        terms = (
            gather(rows, index) * cast(share, rows.dtype) * cast(counts, rows.dtype)
            for index, share in sample(i)
        )
        largest = functools.reduce(maximum, terms)
        return [where(i < counts, where(i > 0, maximum(best[0], largest), largest), best[0])]

    start = full((regions.shape[0], *attrs["size"], x.shape[1]), 0, rows.dtype)
    return cast(move_axis(_for_points(counts, visit, [start])[0], -1, 1), x.dtype)


@primitive
def roi_align_grad(g: Value, regions: Value, *, shape: Shape, **attrs: Any) -> Type:
    return Type(shape, g.dtype)


@roi_align_grad.define
def _(g: Value, regions: Value, shape: Shape, **attrs: Any) -> Value:
    parts, (counts, sample) = cast(move_axis(g, 1, -1), g.dtype.wide), _samples(shape, regions, **attrs)

    def visit(i: Value, sums: Values) -> Values:
        rows = sums[0]
        for index, share in sample(i):
            rows = scatter(rows, index, parts * cast(share, parts.dtype), add=True)
        return [rows]

    (rows,) = _for_points(counts, visit, [full((shape[0] * shape[2] * shape[3], shape[1]), 0, parts.dtype)])
    return cast(move_axis(reshape(rows, (shape[0], *shape[2:], shape[1])), -1, 1), g.dtype)


roi_align.define_gradient(
    lambda g, y, x, regions, **attrs: (roi_align_grad(g, regions, shape=x.shape, **attrs), None)
)
roi_align_grad.define_gradient(
    lambda h, y, g, regions, shape, **attrs: (roi_align(h, regions, **attrs), None)
)


@primitive
def roi_pool(x: Value, regions: Value, *, size: Shape, scale: float) -> Type:
    """The maximum in each bin of regions rounded to pixels. An empty bin, or a missing image, gives zero."""
    return Type((regions.shape[0], x.shape[1], *size), float_dtype(x))


@primitive
def roi_peaks(x: Value, regions: Value, *, size: Shape, scale: float) -> Type:
    """Which of the `pixel_rows` has each maximum of `roi_pool`, as (regions, *size, C); or -1."""
    return Type((regions.shape[0], *size, x.shape[1]), int64)


@roi_peaks.define
def _(x: Value, regions: Value, size: Shape, scale: float) -> Value:
    image, *edges = region_fields(regions)
    left, top, right, bottom = (rounded(edge * scale) for edge in edges)
    starts, spans = [], []
    for axis, (first, last) in enumerate([(top, bottom), (left, right)]):
        step, n = maximum(last - first + 1, 1) / size[axis], along(ramp(size[axis], first.dtype), axis, 2)
        start, stop = (
            cast(clamp(first + end, 0, x.shape[2 + axis]), int64)
            for end in (floor(n * step), ceil((n + 1) * step))
        )
        starts.append(start)
        spans.append(stop - start)
    counts = where((image >= 0) & (image < x.shape[0]), spans[0] * spans[1], 0)
    origin = (cast(image, int64) * x.shape[2] + starts[0]) * x.shape[3] + starts[1]
    rows, shape = pixel_rows(x), (*counts.shape, x.shape[1])

    def visit(i: Value, state: Values) -> Values:
        index = where(i < counts, origin + i / spans[1] * x.shape[3] + i % maximum(spans[1], 1), 0)
        value = gather(rows, index)
        wins = reshape(i < counts, (*counts.shape, 1)) & (value > state[0])
        return where(wins, value, state[0]), where(wins, reshape(index, (*counts.shape, 1)), state[1])

    first = broadcast(reshape(where(counts > 0, origin, -1), (*counts.shape, 1)), shape)
    return _for_points(counts, visit, [full(shape, -math.inf, x.dtype), first])[1]


@roi_pool.define
def _(x: Value, regions: Value, size: Shape, scale: float) -> Value:
    # Reading the maxima after they are found is what carries the gradient.
    peaks = roi_peaks(stop_gradient(x), regions, size=size, scale=scale)
    rows = pixel_rows(x)
    places = reshape(peaks, (product(peaks.shape[:3]), x.shape[1]))
    found = gather_along(rows, clamp(places, 0, rows.shape[0] - 1), 0)
    return move_axis(where(peaks >= 0, reshape(found, peaks.shape), 0), -1, 1)
