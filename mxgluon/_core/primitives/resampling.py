"""Reads images between their pixels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from ..graph import DType, Shape, Size, Type, Value, larger
from ..graph.dtype import int64
from .base import float_dtype, primitive
from .elementwise import cast, floor, maximum, minimum, where
from .indexing import gather
from .layout import along, move_axis, reshape
from .sources import iota, scalar

__all__ = ["blend", "clamp", "corners", "pixel_centres", "pixel_rows", "ramp", "resize_bilinear", "total"]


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


def blend(x: Value, axis: int, taps: Iterable[tuple[Value, Value]]) -> Value:
    """Resamples `axis`. Each tap is a vector of positions, clamped to the edges, and one of their weights."""
    return total(
        gather(x, clamp(cast(place, int64), 0, x.shape[axis] - 1), axis) * along(weight, axis, x.ndim)
        for place, weight in taps
    )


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
