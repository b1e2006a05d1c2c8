"""Operators on images of shape (height, width, channels), or batches of them, with values from 0 to 255."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import DType, Size, Value
from ..graph.dtype import float32, int8, uint8
from .arguments import as_tuple, as_value, choice, require, shape_of
from .sampling import normal, uniform
from .settings import check_rank, check_shape

Taps = list[tuple[Value, Value]]
_LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours, one to a column, each scaled by its eigenvalue.
LIGHTING = (
    (-31.47355, 3.4478448, 0.4602332),
    (-32.211166, -0.021573, -0.934472),
    (-32.366455, -3.330871, 0.4825044),
)


def _check(image: Value) -> None:
    check_rank("an image (height, width, channels), or a batch,", image, 3, 4)


def _as_float(image: Value) -> Value:
    _check(image)
    return p.cast(image, image.dtype.wide if image.dtype.is_float else float32)


def _saturated(x: Value, dtype: DType) -> Value:
    bounds = {uint8: (0, 255), int8: (-128, 127)}.get(dtype)
    return p.cast(p.clamp(x, *bounds) if bounds else x, dtype)


@op(name="_image_to_tensor")
def to_tensor(data: Value) -> Value:
    """float32 from 0 to 1, with the channels before the height and width."""
    _check(data)
    return p.cast(p.move_axis(data, -1, -3), float32) / 255


@op(name="_image_normalize")
def normalize(data: Value, mean: float | Sequence[float] = 0.0, std: float | Sequence[float] = 1.0) -> Value:
    """`(data - mean) / std` on (channels, height, width) or a batch, by one number or one a channel."""
    check_rank("a tensor (channels, height, width), or a batch,", data, 3, 4)
    shift, scale = (as_value(x, p.float_dtype(data)) for x in (mean, std))
    if any(x.size != 1 and x.size != data.shape[-3] for x in (shift, scale)):
        raise ShapeError(
            f"expected 1 or {data.shape[-3]} means and deviations, but got {shift.size} and {scale.size}"
        )
    return (data - p.along(shift, 0, 3)) / p.along(scale, 0, 3)


@op(name="_image_crop", sizes=("x", "y", "width", "height"))
def crop(data: Value, x: int, y: int, width: int, height: int) -> Value:
    """The rectangle whose top left corner is at column `x` and row `y`."""
    _check(data)
    if not (0 <= x and 0 < width <= data.shape[-2] - x and 0 <= y and 0 < height <= data.shape[-3] - y):
        raise ShapeError(
            f"{width} by {height} pixels from x={x}, y={y} do not lie within the image {data.shape}"
        )
    return p.narrow(p.narrow(data, -3, y, height), -2, x, width)


def _nearest(old: Size, new: Size, dtype: DType) -> Taps:
    return [(p.iota(new) * old / new, p.full((new,), 1, dtype))]


def _area(old: Size, new: Size, dtype: DType) -> Taps:
    # In units of 1 / new of an old pixel, every edge is a whole number.
    start = p.iota(new) * old
    places = [start / new + i for i in range(old // new + 2)]
    overlaps = [p.minimum((at + 1) * new, start + old) - p.maximum(at * new, start) for at in places]
    return [(at, p.cast(p.relu(overlap), dtype) / old) for at, overlap in zip(places, overlaps)]


def _filter(radius: int, kernel: Callable[[Value], Value]) -> Callable[..., Taps]:
    def taps(old: Size, new: Size, dtype: DType) -> Taps:
        centre = p.pixel_centres(old, new, dtype)
        places = [p.floor(centre) + i for i in range(1 - radius, 1 + radius)]
        weights = [kernel(abs(at - centre)) for at in places]
        total = p.total(weights)
        return [(at, weight / total) for at, weight in zip(places, weights)]

    return taps


def _cubic(t: Value) -> Value:
    return p.where(t < 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) * (t - 2))


def _lanczos(t: Value) -> Value:
    angle = math.pi * p.maximum(t, 1e-6)
    return p.sin(angle) * p.sin(angle / 4) / (angle * angle)


# By OpenCV's numbers.
_INTERPOLATIONS = {
    0: _nearest,
    1: _filter(1, lambda t: 1 - t),
    2: _filter(2, _cubic),
    3: _area,
    4: _filter(4, _lanczos),
}


@op(name="_image_resize", sizes=("size",))
def resize(data: Value, size: int | Sequence[int] = (), keep_ratio: bool = False, interp: int = 1) -> Value:
    """Resizes to `size`: (width, height), or one number for both or, with `keep_ratio`, for the shorter side.

    `interp` is 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for area and 4 for Lanczos interpolation.
    """
    x, wanted, taps = _as_float(data), shape_of(size), choice("interp", interp, _INTERPOLATIONS)
    require(
        len(wanted) in (1, 2) and all(n > 0 for n in wanted),
        f"expected one or two positive sizes, but got {size}",
    )
    (height, width), new = data.shape[-3:-1], [wanted[-1], wanted[0]]
    if height < 1 or width < 1:
        raise ShapeError(f"cannot resize the empty image {data.shape}")
    if keep_ratio and len(wanted) == 1:
        new = [height * new[0] // width, new[1]] if height > width else [new[0], width * new[1] // height]
    for axis, count in enumerate(new, data.ndim - 3):
        x = p.blend(x, axis, taps(x.shape[axis], count, x.dtype))
    return _saturated(x if data.dtype.is_float else p.floor(x + 0.5), data.dtype)


def _flip(data: Value, axis: int, probability: float | None = None) -> Value:
    _check(data)
    flipped = p.flip(data, axis)
    return flipped if probability is None else p.where(uniform((), float32) < probability, flipped, data)


@op(name="_image_flip_left_right")
def flip_left_right(data: Value) -> Value:
    """Reverses the columns."""
    return _flip(data, -2)


@op(name="_image_flip_top_bottom")
def flip_top_bottom(data: Value) -> Value:
    """Reverses the rows."""
    return _flip(data, -3)


@op(name="_image_random_flip_left_right")
def random_flip_left_right(data: Value, p: float = 0.5) -> Value:
    """Reverses the columns with probability `p`."""
    return _flip(data, -2, p)


@op(name="_image_random_flip_top_bottom")
def random_flip_top_bottom(data: Value, p: float = 0.5) -> Value:
    """Reverses the rows with probability `p`."""
    return _flip(data, -3, p)


def _is_grey(x: Value) -> bool:
    if x.shape[-1] != 1 and x.shape[-1] != 3:
        raise ShapeError(f"expected an image of 1 or 3 channels, but got the shape {x.shape}")
    return x.shape[-1] == 1


def _grey(x: Value) -> Value:
    return x if _is_grey(x) else p.reduce(x * p.constant(_LUMA, x.dtype), "sum", [-1], keepdims=True)


def _brightness(x: Value, factor: Value) -> Value:
    return x * factor


def _contrast(x: Value, factor: Value) -> Value:
    return x * factor + p.mean(_grey(x), [-3, -2], keepdims=True) * (1 - factor)


def _saturation(x: Value, factor: Value) -> Value:
    return x * factor + _grey(x) * (1 - factor)


def _hue(x: Value, turns: Value) -> Value:
    if _is_grey(x):
        return x
    red, green, blue = (p.narrow(x, -1, i, 1) for i in range(3))
    top, bottom = p.maximum(p.maximum(red, green), blue), p.minimum(p.minimum(red, green), blue)
    chroma = top - bottom
    lean = p.where(p.eq(top, green), blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = p.where(p.eq(top, red), green - blue, lean) / p.where(chroma > 0, chroma, 1) + 6 * turns
    # Each channel is the same trapezium of the hue, a third of a turn apart.
    phase = (sixths + p.constant([5, 3, 1], x.dtype)) % 6
    return top - chroma * p.clamp(p.minimum(phase, 4 - phase), 0, 1)


def _adjusted(data: Value, change: Callable[[Value, Value], Value], low: float, high: float) -> Value:
    x = _as_float(data)
    return _saturated(change(x, low + uniform((), x.dtype) * (high - low)), data.dtype)


@op(name="_image_random_brightness")
def random_brightness(data: Value, min_factor: float, max_factor: float) -> Value:
    """Scales by a factor drawn between the bounds."""
    return _adjusted(data, _brightness, min_factor, max_factor)


@op(name="_image_random_contrast")
def random_contrast(data: Value, min_factor: float, max_factor: float) -> Value:
    """Scales the distance from the image's mean grey by a factor drawn between the bounds."""
    return _adjusted(data, _contrast, min_factor, max_factor)


@op(name="_image_random_saturation")
def random_saturation(data: Value, min_factor: float, max_factor: float) -> Value:
    """Scales each pixel's distance from its own grey by a factor drawn between the bounds."""
    return _adjusted(data, _saturation, min_factor, max_factor)


@op(name="_image_random_hue")
def random_hue(data: Value, min_factor: float, max_factor: float) -> Value:
    """Rotates the hue by a number of turns drawn between the bounds."""
    return _adjusted(data, _hue, min_factor, max_factor)


@op(name="_image_random_color_jitter")
def random_color_jitter(
    data: Value, brightness: float = 0.0, contrast: float = 0.0, saturation: float = 0.0, hue: float = 0.0
) -> Value:
    """Changes the four qualities in a random order, each by up to the amount given."""
    _check(data)
    amounts = (
        (_brightness, 1, brightness),
        (_contrast, 1, contrast),
        (_saturation, 1, saturation),
        (_hue, 0, hue),
    )
    changes: list[Any] = [(change, rest - by, rest + by) for change, rest, by in amounts if by > 0]
    order = p.argsort(uniform((len(changes),), float32), 0)

    def adjusted_if(chosen: Value, x: Value, change: Any) -> Value:
        return p.cond(chosen, lambda: [_adjusted(x, *change)], lambda: [x])[0]

    def step(state: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        (x,) = state
        for i, change in enumerate(changes):
            x = adjusted_if(p.eq(row[0], i), x, change)
        return [x], []

    return p.scan(step, [data], [order])[0][0]


def _lit(data: Value, alpha: Value) -> Value:
    x = _as_float(data)
    check_shape("alpha", alpha, (3,))
    shift = p.reduce(p.constant(LIGHTING, x.dtype) * p.cast(alpha, x.dtype), "sum", [1])
    return data if _is_grey(x) else _saturated(x + shift, data.dtype)


@op(name="_image_adjust_lighting")
def adjust_lighting(data: Value, alpha: Sequence[float]) -> Value:
    """Adds the three principal components of natural images' colours, each weighted by `alpha`."""
    return _lit(data, as_value(as_tuple(alpha), float32))


@op(name="_image_random_lighting")
def random_lighting(data: Value, alpha_std: float = 0.05) -> Value:
    """`adjust_lighting` with normally distributed weights."""
    return _lit(data, normal((3,), float32) * alpha_std)
