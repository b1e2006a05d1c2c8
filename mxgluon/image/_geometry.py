"""Resizing, cropping, padding and rotating."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy

from .._core.engine import REGISTRY, to_numpy
from .._core.errors import ShapeError
from ._arrays import like
from ._edits import edit
from ._files import written
from ._lazy import LazyImage, rendered

__all__ = [
    "center_crop",
    "copyMakeBorder",
    "fixed_crop",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]

Box = tuple[int, int, int, int]
_LINEAR, _CUBIC, _AREA, _LANCZOS, _BY_SIZE, _AT_RANDOM = 1, 2, 3, 4, 9, 10
_BORDERS = {0: "constant", 1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}  # by OpenCV's numbers


def size_of(image: Any) -> tuple[int, int]:
    """The width and the height."""
    if image.ndim != 3:
        raise ShapeError(f"expected an image (height, width, channels), but got the shape {image.shape}")
    return image.shape[1], image.shape[0]


def _get_interp_method(interp: int, sizes: Sequence[int] = (), draws: Any = random) -> int:
    """The method from 0 to 4 that `interp` stands for, given the old height and width, and then the new."""
    if interp == _AT_RANDOM:
        return draws.randint(0, _LANCZOS)
    if interp == _BY_SIZE:
        if not sizes:
            return _CUBIC
        height, width, new_height, new_width = sizes
        if new_height > height and new_width > width:
            return _CUBIC
        return _AREA if new_height < height and new_width < width else _LINEAR
    if interp not in range(_LANCZOS + 1):
        raise ValueError(f"expected an interpolation from 0 to 4, 9 or 10, but got {interp!r}")
    return int(interp)


def applied(operator: str, src: Any, **settings: Any) -> Any:
    """What an `image` operator gives. A `LazyImage` stays one."""
    image = src if type(src) is LazyImage else LazyImage.of_array(src)
    if image is not None and edit(image, operator, **settings):
        return src if image is src else image.array()
    return REGISTRY[f"_image_{operator}"](rendered(src), **settings)


def imresize(src: Any, w: int, h: int, interp: int = 1, out: Any = None) -> Any:
    """The image at the width `w` and the height `h`.

    `interp` is 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for area and 4 for Lanczos interpolation. 9 is
    bicubic to enlarge, area to shrink and otherwise bilinear, and 10 picks at random.
    """
    width, height = size_of(src)
    method = _get_interp_method(interp, (height, width, h, w))
    image = applied("resize", src, size=(int(w), int(h)), interp=method)
    return image if out is None else written(image, out)


def resize_short(src: Any, size: int, interp: int = 2) -> Any:
    """The image in its proportions, with the shorter side at `size`."""
    width, height = size_of(src)
    shorter = max(min(width, height), 1)
    return imresize(src, size * width // shorter, size * height // shorter, interp)


def scale_down(src_size: Sequence[int], size: Sequence[int]) -> tuple[int, int]:
    """`size`, shrunk in proportion if it does not fit within `src_size`."""
    width: float
    height: float
    (most_width, most_height), (width, height) = src_size, size
    if height > most_height:
        width, height = width * most_height / height, most_height
    if width > most_width:
        width, height = most_width, height * most_width / width
    return int(width), int(height)


def fixed_crop(
    src: Any, x0: int, y0: int, w: int, h: int, size: Sequence[int] | None = None, interp: int = 2
) -> Any:
    """What the image has of `w` by `h` pixels from column `x0` and row `y0`, resized to `size` if given."""
    width, height = size_of(src)
    w, h = min(w, width - x0), min(h, height - y0)
    part = applied("crop", src, x=int(x0), y=int(y0), width=int(w), height=int(h))
    return part if size is None or tuple(size) == size_of(part) else imresize(part, size[0], size[1], interp)


def _fitted(src: Any, size: Sequence[int]) -> tuple[int, int]:
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"expected a positive width and height, but got {size}")
    width, height = scale_down(size_of(src), size)
    return max(width, 1), max(height, 1)


def _placed_at_random(src: Any, w: int, h: int) -> Box:
    return random.randint(0, src.shape[1] - w), random.randint(0, src.shape[0] - h), w, h


def random_crop(src: Any, size: Sequence[int], interp: int = 2) -> tuple[Any, Box]:
    """A part of `size` from a random place, enlarged if the image is too small, and its (x, y, w, h)."""
    box = _placed_at_random(src, *_fitted(src, size))
    return fixed_crop(src, *box, size, interp), box


def center_crop(src: Any, size: Sequence[int], interp: int = 2) -> tuple[Any, Box]:
    """The middle part of `size`, enlarged if the image is too small, and its (x, y, w, h)."""
    w, h = _fitted(src, size)
    box = (src.shape[1] - w) // 2, (src.shape[0] - h) // 2, w, h
    return fixed_crop(src, *box, size, interp), box


def random_size_crop(
    src: Any, size: Sequence[int], area: Any, ratio: Sequence[float], interp: int = 2
) -> tuple[Any, Box]:
    """A random part resized to `size`, and its (x, y, w, h). If ten draws do not fit, the middle part.

    `area` bounds its share of the image (one number is the least), and `ratio` its width over its height.
    """
    width, height = size_of(src)
    least, most = area if numpy.ndim(area) else (area, 1.0)
    for _ in range(10):
        pixels = random.uniform(least, most) * width * height
        aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        w, h = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < w <= width and 0 < h <= height:
            box = _placed_at_random(src, w, h)
            return fixed_crop(src, *box, size, interp), box
    return center_crop(src, size, interp)


def copyMakeBorder(
    src: Any,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Sequence[float] = (),
    out: Any = None,
) -> Any:
    """The image with a border, which is not differentiable.

    `type` 0 fills it with `value`, or `values` by channel. 1 repeats the edge, 2 mirrors with the edge, 3
    wraps around, and 4 mirrors without the edge.
    """
    width, height = size_of(src)
    if type not in _BORDERS or min(top, bot, left, right) < 0:
        raise ValueError(
            f"expected a type from 0 to 4 and no negative width, but got {type} and {top, bot, left, right}"
        )
    if isinstance(src, LazyImage) and not (type or len(values)):
        src.window(-left, -top, left + width + right, top + height + bot, round(min(max(value, 0), 255)))
        return src
    pixels = to_numpy(src := rendered(src))
    if type:
        padded = numpy.pad(pixels, ((top, bot), (left, right), (0, 0)), _BORDERS[type])  # type: ignore
    else:
        channels = pixels.shape[2]
        fill = numpy.array([*values, *[0 if len(values) else value] * channels][:channels], float)
        if pixels.dtype.kind in "iu":
            fill = fill.round().clip(numpy.iinfo(pixels.dtype).min, numpy.iinfo(pixels.dtype).max)
        padded = numpy.empty((top + height + bot, left + width + right, channels), pixels.dtype)
        padded[:] = fill
        padded[top : top + height, left : left + width] = pixels
    return like(src, padded) if out is None else written(like(src, padded), out)


def imrotate(src: Any, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> Any:
    """Turns a float32 (channels, height, width) anticlockwise; or a batch, by one angle or one for each.

    `zoom_in` enlarges it so that less padding shows, and `zoom_out` shrinks it so that no corner is lost.
    """
    if zoom_in and zoom_out:
        raise ValueError("expected at most one of zoom_in and zoom_out, but got both")
    if src.dtype != numpy.float32:
        raise TypeError(f"expected a float32 image to rotate, but got {numpy.dtype(src.dtype)}")
    if src.ndim not in (3, 4):
        raise ValueError(f"expected (channels, height, width), or a batch, but got the shape {src.shape}")
    angles, batch = (
        numpy.radians(to_numpy(rotation_degrees), dtype=float),
        src if src.ndim == 4 else src[None],
    )
    if angles.ndim and src.ndim == 3:
        raise TypeError(f"expected one number as the angle of one image, but got the shape {angles.shape}")
    if angles.ndim and angles.shape != batch.shape[:1]:
        raise ValueError(f"expected one angle or {len(batch)}, but got the shape {angles.shape}")
    angles = numpy.broadcast_to(angles, len(batch)).reshape(-1, 1, 1)
    cos, sin, (height, width) = numpy.cos(angles), numpy.sin(angles), src.shape[-2:]
    growth = abs(cos) + abs(sin) * max(height / width, width / height)
    scale = growth if zoom_out else 1 / growth if zoom_in else 1
    x, y = numpy.arange(width) - (width - 1) / 2, numpy.arange(height)[:, None] - (height - 1) / 2
    grid = (x * cos - y * sin) * scale / max(width - 1, 1), (x * sin + y * cos) * scale / max(height - 1, 1)
    turned = REGISTRY["BilinearSampler"](batch, like(src, 2 * numpy.stack(grid, 1)))
    return turned if src.ndim == 4 else turned[0]


def random_rotate(
    src: Any, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> Any:
    """`imrotate` of each image by an angle drawn between the limits."""
    low, high = angle_limits
    return imrotate(
        src, numpy.random.uniform(low, high, len(src) if src.ndim == 4 else None), zoom_in, zoom_out
    )
