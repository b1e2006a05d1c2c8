"""The `image` operators as edits of a `LazyImage`, by name and with the same settings.

An edit says False if it leaves the case to the operator, which also raises for a wrong setting.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

from .._core.ops.image import LIGHTING
from ._lazy import LazyImage

_NO_SHIFT = 0, 0, 0


def _to_tensor(image: LazyImage) -> None:
    image.planes = [(0, 255)] * image.shape[2]


def _normalize(image: LazyImage, mean: Sequence[float], std: Sequence[float]) -> bool:
    count = len(image.planes)
    if not {len(mean), len(std)} <= {1, count}:
        return False
    image.planes = [
        (shift + mean[i % len(mean)] * divisor, divisor * std[i % len(std)])
        for i, (shift, divisor) in enumerate(image.planes)
    ]
    return True


def _crop(image: LazyImage, x: int, y: int, width: int, height: int) -> bool:
    rows, columns, _ = image.shape
    if not _are_whole(x, y, width, height):
        return False
    if inside := 0 <= x < x + width <= columns and 0 <= y < y + height <= rows:
        image.window(x, y, width, height, 0)
    return inside


def _resize(image: LazyImage, size: Any, keep_ratio: bool = False, interp: int = 1) -> bool:
    sizes = size if isinstance(size, (tuple, list)) else (size,)
    if len(sizes) not in (1, 2) or not _are_whole(*sizes, interp) or min(sizes) < 1 or not 0 <= interp <= 4:
        return False
    if keep_ratio and len(sizes) == 1:
        sizes = [sizes[0] * n // min(image.shape[:2]) for n in image.shape[1::-1]]
    image.resize(sizes[0], sizes[-1], interp)
    return True


def _are_whole(*numbers: Any) -> bool:
    return all(type(n) is int for n in numbers)


def _flip(left_right: bool) -> Callable[..., None]:
    return lambda image, p: image.flip(left_right) if image.draws.random() < p else None


def _brightness(image: LazyImage, factor: float) -> None:
    image.mix(factor, 0, 0, _NO_SHIFT)


def _contrast(image: LazyImage, factor: float) -> None:
    image.mix(factor, 0, 1 - factor, _NO_SHIFT)


def _saturation(image: LazyImage, factor: float) -> None:
    image.mix(factor, 1 - factor, 0, _NO_SHIFT)


def _hue(image: LazyImage, turns: float) -> None:
    image.shift_hls(6 * turns, 0, 0, True, 0)


def _drawn(change: Callable[[LazyImage, float], None]) -> Callable[..., None]:
    return lambda image, min_factor, max_factor: change(image, image.draws.uniform(min_factor, max_factor))


def _jitter(image: LazyImage, brightness: float, contrast: float, saturation: float, hue: float) -> None:
    changes: list[tuple[Callable[[LazyImage, float], None], float, float]] = [
        (_brightness, 1, brightness),
        (_contrast, 1, contrast),
        (_saturation, 1, saturation),
        (_hue, 0, hue),
    ]
    image.draws.shuffle(changes)
    for change, rest, by in changes:
        if by > 0:
            change(image, image.draws.uniform(rest - by, rest + by))


def light(image: LazyImage, alpha_std: float, draws: random.Random | None = None) -> None:
    """Adds the principal components of natural colours, with normal weights."""
    if image.shape[2] > 1:
        x, y, z = ((draws or image.draws).gauss(0, alpha_std) for _ in range(3))
        image.mix(1, 0, 0, [a * x + b * y + c * z for a, b, c in LIGHTING])


_OF_PIXELS: dict[str, Callable[..., bool | None]] = {
    "to_tensor": _to_tensor,
    "crop": _crop,
    "resize": _resize,
    "random_flip_left_right": _flip(True),
    "random_flip_top_bottom": _flip(False),
    "random_brightness": _drawn(_brightness),
    "random_contrast": _drawn(_contrast),
    "random_saturation": _drawn(_saturation),
    "random_hue": _drawn(_hue),
    "random_color_jitter": _jitter,
    "random_lighting": light,
}
_OF_PLANES: dict[str, Callable[..., bool | None]] = {"normalize": _normalize}


def edit(image: LazyImage, operator: str, **settings: Any) -> bool:
    """Adds the operator to the image's edits, if it can be one."""
    change = (_OF_PLANES if image.planes else _OF_PIXELS).get(operator)
    return change is not None and change(image, **settings) is not False
