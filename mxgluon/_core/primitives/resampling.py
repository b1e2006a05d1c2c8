"""Weighted sums of slices, and with them reading images between their pixels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from ..graph import DType, Shape, Size, Type, Value, larger, product, same
from ..graph.dtype import int64
from .base import axis_index, broadcast_shapes, common_dtype, float_dtype, primitive
from .elementwise import cast, floor, maximum, minimum, where
from .indexing import gather, scatter
from .layout import along, broadcast, concat, full, move_axis, replaced, reshape
from .reduction import reduce
from .sources import iota, scalar

__all__ = [
    "blend",
    "blend_p",
    "clamp",
    "corners",
    "mix_rows",
    "pixel_centres",
    "pixel_rows",
    "ramp",
    "resize_bilinear",
    "sparse_product",
    "total",
]


def total(terms: Iterable[Value]) -> Value:
    """The sum of one or more values."""
    return functools.reduce(operator.add, terms)


def clamp(x: Value, low: object, high: object) -> Value:
    """`x` within bounds, which may be sizes or values."""
    return minimum(maximum(x, low), high)


def ramp(size: Size, dtype: DType) -> Value:
    """0, 1, ..., size - 1, in any dtype."""
    return cast(iota(size), dtype)


def pixel_centres(old: Size, new: Size, dtype: DType) -> Value:
    """Where the centres of `new` pixels lie among `old` ones that cover the same extent."""
    return (ramp(new, dtype) + 0.5) * (scalar(old, dtype) / new) - 0.5


@primitive
def sparse_product(
    x: Value, targets: Value, sources: Value, weights: Value, *, axis: int, length: Size
) -> Type:
    """Multiplies `axis` by a sparse matrix of `length` rows, whose entries are three vectors.

    Slice `targets[i]` of the result has `weights[i]` times slice `sources[i]` of `x` added, in that order.
    """
    return Type(replaced(x.shape, axis, length), common_dtype(x, weights))


@sparse_product.define
def _(x: Value, targets: Value, sources: Value, weights: Value, axis: int, length: Size) -> Value:
    terms = gather(x, sources, axis) * along(weights, axis, x.ndim)
    return scatter(full(replaced(x.shape, axis, length), 0, x.dtype), targets, terms, axis, add=True)


def _sum_beside(terms: Value, axis: int, count: int) -> Value:
    """Sums over all but `count` axes from `axis` on."""
    return reduce(terms, "sum", [i for i in range(terms.ndim) if not axis <= i < axis + count])


@sparse_product.define_gradient
def _(
    g: Value, y: Value, x: Value, targets: Value, sources: Value, weights: Value, axis: int, length: Size
) -> tuple[Value | None, ...]:
    dx = sparse_product(g, sources, targets, weights, axis=axis, length=x.shape[axis])
    return dx, None, None, _sum_beside(gather(g, targets, axis) * gather(x, sources, axis), axis, 1)


@primitive
def blend_p(x: Value, *taps: Value, axis: int) -> Type:
    """A sum of weighted gathers. `taps` has their places and then their weights, each (terms, points)."""
    return Type(replaced(x.shape, axis, taps[0].shape[1]), float_dtype(x, *taps[len(taps) // 2 :]))


def _tap_sum(x: Value, places: Value, weights: Value, axis: int) -> Value:
    if same(places.shape[0], 1):
        return gather(x, reshape(places, places.shape[1:]), axis) * along(weights, axis, x.ndim)
    terms = gather(x, places, axis) * reshape(weights, (*weights.shape, *[1] * (x.ndim - axis - 1)))
    return reduce(terms, "sum", [axis])


@blend_p.define
def _(x: Value, *taps: Value, axis: int) -> Value:
    return total(_tap_sum(x, places, weights, axis) for places, weights in zip(taps, taps[len(taps) // 2 :]))


@blend_p.define_gradient
def _(g: Value, y: Value, x: Value, *taps: Value, axis: int) -> list[Value | None]:
    places = taps[: len(taps) // 2]
    sources, weights = concat(places, 0), concat(taps[len(places) :], 0)
    targets = broadcast(iota(sources.shape[1]), sources.shape)
    entries = [reshape(part, (part.size,)) for part in (sources, targets, weights)]
    heads = reshape(g, (*g.shape[:axis], 1, *g.shape[axis:]))
    return [
        sparse_product(g, *entries, axis=axis, length=x.shape[axis]),
        *[None] * len(places),
        *(_sum_beside(heads * gather(x, at, axis), axis, 2) for at in places),
    ]


def blend(x: Value, axis: int, taps: Iterable[tuple[Value, Value]]) -> Value:
    """Resamples `axis`. Each tap is a vector of positions, clamped to the edges, and one of their weights."""
    places, weights = zip(*taps)
    places = tuple(clamp(cast(place, int64), 0, x.shape[axis] - 1) for place in places)
    shape = (1, places[0].size)
    rows = [broadcast(reshape(part, (1, part.size)), shape) for part in (*places, *weights)]
    return blend_p(x, *rows, axis=axis_index(axis, x.ndim))


def mix_rows(rows: Value, taps: Iterable[tuple[Value, Value]], summed: int = 0) -> Value:
    """Weighted sums of the rows of a matrix, as (*points, columns).

    Each tap is row numbers and weights, which broadcast to `summed` axes to sum over, and then the points.
    """
    places, weights = zip(*taps)
    shape = broadcast_shapes(*(part.shape for part in (*places, *weights)))
    flat = product(shape[:summed]), product(shape[summed:])
    parts = (*places, *(cast(weight, rows.dtype) for weight in weights))
    mixed = blend_p(rows, *(reshape(broadcast(part, shape), flat) for part in parts), axis=0)
    return reshape(mixed, (*shape[summed:], rows.shape[1]))


@primitive
def resize_bilinear(x: Value, *, size: Shape, align_corners: bool) -> Type:
    """Resizes (N, C, H, W) data to `size`, matching up its corner pixels' centres, or else its edges."""
    return Type((*x.shape[:2], *size), float_dtype(x))


@resize_bilinear.define
def _(x: Value, size: Shape, align_corners: bool) -> Value:
    y = cast(x, x.dtype.wide)
    # Columns first: they move single elements, and an enlargement has fewer of them at the start.
    for axis in 3, 2:
        old, new = x.shape[axis], size[axis - 2]
        if align_corners:
            place = ramp(new, y.dtype) * (scalar(old - 1, y.dtype) / larger(new - 1, 1))
        else:
            place = pixel_centres(old, new, y.dtype)
        low = floor(place)
        y = blend(y, axis, [(low, 1 - (place - low)), (low + 1, place - low)])
    return cast(y, x.dtype)


def pixel_rows(x: Value) -> Value:
    """(N, C, H, W) data as one row of channels for each pixel."""
    return reshape(move_axis(x, 1, -1), (x.shape[0] * x.shape[2] * x.shape[3], x.shape[1]))


def corners(shape: Shape, image: Value, y: Value, x: Value) -> list[tuple[Value, Value]]:
    """The four `pixel_rows` around points in data of `shape`, and their weights: zero off the image.

    `image` holds int64 positions in the batch. It broadcasts with the coordinates.
    """

    def neighbours(place: Value, size: Size) -> list[tuple[Value, Value]]:
        low = floor(place)
        return [
            (clamp(cast(at, int64), 0, size - 1), where((at >= 0) & (at < size), weight, 0))
            for at, weight in ((low, 1 - (place - low)), (low + 1, place - low))
        ]

    rows, columns = neighbours(y, shape[2]), neighbours(x, shape[3])
    return [((image * shape[2] + i) * shape[3] + j, a * b) for i, a in rows for j, b in columns]
