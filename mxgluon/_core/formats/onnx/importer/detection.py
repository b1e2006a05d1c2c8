"""Rules for boxes, and for sampling images at given points."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import NamedTuple

from .... import primitives as p
from ....errors import ShapeError
from ....graph import Size, Value, product
from ....graph.dtype import boolean, int64
from ....ops.arguments import choice
from ....ops.boxes import converted, halves
from ....primitives.boxes import survivors, take_rows
from .resize import cubic_weight, for_blending, saturated
from .rules import rule
from .sizes import reals


@rule("NonMaxSuppression", settings=[3, 4])
def _(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    lowest: Value | None = None,
    center_point_box: int = 0,
) -> Value:
    batch, classes, count = scores.shape
    ends = halves(converted(boxes, "center" if center_point_box else "corner", "corner"))
    corners = p.reshape(p.concat([p.minimum(*ends), p.maximum(*ends)], -1), (batch, 1, count, 4))
    corners = p.reshape(p.broadcast(corners, (*scores.shape, 4)), (batch * classes, count, 4))
    scores = p.reshape(scores, (batch * classes, count))
    order = p.argsort(scores, 1, descending=True)
    entered = (
        p.full(scores.shape, 1, boolean) if lowest is None else p.gather_along(scores, order, 1) > lowest
    )
    kept = survivors(take_rows(corners, order), None, entered, 0 if overlap is None else reals(overlap)[0])
    found = p.nonzero(kept & (p.cumsum(p.cast(kept, int64), 1) <= (0 if limit is None else limit)))
    columns = (
        found / (classes * count),
        found / count % classes,
        p.gather(p.reshape(order, (order.size,)), found),
    )
    return p.concat([p.along(column, 0, 2) for column in columns], 1)


@rule("RoiAlign")
def _(
    x: Value,
    boxes: Value,
    images: Value,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    *,
    opset: int,
) -> Value:
    if x.ndim != 4 or boxes.shape != (images.size, 4):
        raise ShapeError(
            f"expected images of 4 axes and a box for each index, but got {x.shape} and {boxes.shape}"
        )
    mapping = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    aligned = choice(
        "coordinate_transformation_mode", mapping, {"half_pixel": True, "output_half_pixel": False}
    )
    regions = p.concat([p.reshape(p.cast(images, boxes.dtype.wide), (images.size, 1)), p.wide(boxes)], 1)
    pool = p.roi_align if choice("mode", mode, ("avg", "max")) == "avg" else p.roi_align_largest
    size = output_height, output_width
    return pool(
        x, regions, size=size, scale=spatial_scale, ratio=sampling_ratio, aligned=aligned, by_bin=False
    )


class _Tap(NamedTuple):
    pixel: Value
    weight: Value
    is_inside: Value


def _taps(place: Value, size: Size, mode: str, padding: str, corners: int) -> list[_Tap]:
    """The pixels around places from -1 to 1 on one axis."""
    span = size - corners

    def inside(at: Value) -> Value:
        if padding == "reflection":
            margin, period = 0.5 * (1 - corners), p.maximum(p.scalar(2 * span, at.dtype), 1)
            folded = (at + margin) % period
            at = p.minimum(folded, period - folded) - margin
        return p.clamp(at, 0, size - 1)

    at = (place + 1) * span / 2 - 0.5 * (1 - corners)
    if mode == "linear" and padding != "zeros":
        at = inside(at)
    low = p.floor(at)
    if mode == "nearest":
        taps = [(p.round_even(at), p.scalar(1, at.dtype))]
    elif mode == "linear":
        taps = [(low, 1 - (at - low)), (low + 1, at - low)]
    else:
        taps = [(low + i, cubic_weight(abs(low + i - at), -0.75)) for i in range(-1, 3)]
    return [
        _Tap(p.clamp(p.cast(inside(pixel), int64), 0, size - 1), weight, (pixel >= 0) & (pixel < size))
        for pixel, weight in taps
    ]


@rule("GridSample")
def _(
    x: Value, grid: Value, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    mode = choice("mode", mode.removeprefix("bi"), ("nearest", "linear", "cubic"))
    choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    choice("align_corners", align_corners, (0, 1))
    grid, spatial = p.wide(grid), x.shape[2:]
    if (grid.ndim, grid.shape[0], grid.shape[-1]) != (x.ndim, x.shape[0], len(spatial)):
        raise ShapeError(f"the grid {grid.shape} does not fit the data {x.shape}")
    rows = p.reshape(p.move_axis(x, 1, -1), (x.shape[0] * product(spatial), x.shape[1]))
    rows = rows if mode == "nearest" else for_blending(rows)
    axes = [
        _taps(p.narrow(grid, -1, len(spatial) - 1 - i, 1), size, mode, padding_mode, align_corners)
        for i, size in enumerate(spatial)
    ]
    terms = []
    for taps in itertools.product(*axes):
        row = p.along(p.iota(x.shape[0]), 0, grid.ndim)
        for tap, size in zip(taps, spatial):
            row = row * size + tap.pixel
        values = p.gather(rows, p.reshape(row, grid.shape[:-1]))
        weight = functools.reduce(operator.mul, (tap.weight for tap in taps))
        if padding_mode == "zeros":  # Both, since either may be infinite.
            is_inside = functools.reduce(operator.and_, (tap.is_inside for tap in taps))
            values, weight = p.where(is_inside, values, 0), p.where(is_inside, weight, 0)
        terms.append(values if mode == "nearest" else values * p.cast(weight, values.dtype))
    return saturated(p.move_axis(p.total(terms), -1, 1), x.dtype)
