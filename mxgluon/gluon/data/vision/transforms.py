"""Blocks that change an image, for `Dataset.transform_first`.

Images are (height, width, channels), with values from 0 to 255, until `ToTensor`. A size is (width, height),
or one number for both. Interpolations are numbered from 0 to 4, as in `mx.image.imresize`.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy

from ...._core import absent as _absent
from ....image import _geometry
from ....image._edits import edit
from ....image._lazy import LazyImage, rendered
from ...block import Block, HybridBlock
from ...nn import HybridSequential, Lambda, Sequential
from .._deferring import transformed

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "HybridCompose",
    "HybridRandomApply",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomGray",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]
_absent.lend_names(__name__)

Size = int | Sequence[int]


def _pair(size: Size) -> tuple[int, ...]:
    return tuple(numpy.broadcast_to(size, 2).tolist())


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"expected a probability from 0 to 1, but got {p}")
    return p


def _in_order(blocks: Iterable[Any], x: Any) -> Any:
    for block in blocks:
        x = transformed(block, x)
    return x


class HybridCompose(HybridSequential):
    """Applies hybrid transforms in order, as one program."""

    def __init__(self, transforms: Iterable[HybridBlock]) -> None:
        super().__init__()
        self.add(*transforms)
        self.hybridize()

    def _empty_copy(self) -> Any:
        return HybridCompose([])

    def _edit(self, image: LazyImage) -> Any:
        return _in_order(self, image) if len(self) and hasattr(self[0], "_edit") else None


class Compose(Sequential):
    """Applies transforms or functions in order.

    On a uint8 image on the CPU, crops, resizes, flips and changes of colour, and then `ToTensor` and
    `Normalize`, run as one native call that computes only the pixels of the result. Elsewhere, hybrid
    transforms that follow each other run as one program.
    """

    def __init__(self, transforms: Iterable[Any]) -> None:
        super().__init__()
        blocks: Iterable[Any] = (x if isinstance(x, Block) else Lambda(x) for x in transforms)
        for hybrid, group in itertools.groupby(blocks, lambda x: isinstance(x, HybridBlock)):
            run = list(group)
            self.add(*([HybridCompose(run)] if hybrid and len(run) > 1 else run))

    def _empty_copy(self) -> Any:
        return Compose([])

    def forward(self, x: Any, *args: Any) -> Any:
        return super().forward(x, *args) if args else rendered(_in_order(self, x))

    def _edit(self, image: LazyImage) -> Any:
        return _in_order(self, image)


class RandomApply(Block):
    """Applies a transform, or a list of them, with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms if callable(transforms) else Compose(transforms), _probability(p)

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if random.random() < self.p else x

    def _edit(self, image: LazyImage) -> Any:
        return transformed(self.transforms, image) if random.random() < self.p else image


class HybridRandomApply(HybridBlock):
    """`RandomApply` for hybrid transforms that keep the shape and dtype."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = transforms if callable(transforms) else HybridCompose(transforms)
        self.p = _probability(p)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.contrib.cond(F.random.uniform(shape=(1,)) < self.p, lambda: self.transforms(x), lambda: x)

    def _edit(self, image: LazyImage) -> Any:
        return transformed(self.transforms, image) if image.draws.random() < self.p else image


class Cast(HybridBlock):
    """Casts to `dtype`."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)


class _Operator(HybridBlock):
    """One of the `image` operators, which also take batches."""

    def __init__(self, operator: str, **settings: Any) -> None:
        super().__init__()
        self._operator, self._settings = operator, settings

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._operator)(x, **self._settings)

    def _edit(self, image: LazyImage) -> Any:
        return image if edit(image, self._operator, **self._settings) else None


class ToTensor(_Operator):
    """Gives float32 from 0 to 1, of the shape (channels, height, width)."""

    def __init__(self) -> None:
        super().__init__("to_tensor")


class Normalize(_Operator):
    """`(x - mean) / std` after `ToTensor`, by one number or one for each channel."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        mean, std = (tuple(numpy.asarray(x, float).ravel().tolist()) for x in (mean, std))
        super().__init__("normalize", mean=mean, std=std)


class Resize(_Operator):
    """Resizes to `size`. With `keep_ratio`, one number is the length of the shorter side."""

    def __init__(self, size: Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__("resize", size=size, keep_ratio=keep_ratio, interp=interpolation)


class CropResize(_Operator):
    """Takes `width` by `height` pixels from column `x` and row `y`, and resizes them if `size` is given."""

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: Size | None = None,
        interpolation: int | None = None,
    ) -> None:
        super().__init__("crop", x=x, y=y, width=width, height=height)
        self._size, self._interpolation = size, 1 if interpolation is None else interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = super().hybrid_forward(F, x)
        return x if self._size is None else F.image.resize(x, size=self._size, interp=self._interpolation)

    def _edit(self, image: LazyImage) -> Any:
        if (part := super()._edit(image)) is None or self._size is None:
            return part
        return _geometry.applied("resize", part, size=self._size, interp=self._interpolation)


class _Crop(Block):
    """Its `forward` takes a `LazyImage` too."""

    def _edit(self, image: LazyImage) -> Any:
        return None if image.planes else self.forward(image)


class CenterCrop(_Crop):
    """Takes the middle part of `size`, enlarged if the image is too small."""

    def __init__(self, size: Size, interpolation: int = 1) -> None:
        super().__init__()
        self._args = _pair(size), interpolation

    def forward(self, x: Any) -> Any:
        return _geometry.center_crop(x, *self._args)[0]


class RandomCrop(_Crop):
    """Takes a part of `size` from a random place, after adding `pad` pixels of `pad_value` on each side."""

    def __init__(
        self, size: Size, pad: int | None = None, pad_value: float = 0, interpolation: int = 1
    ) -> None:
        super().__init__()
        self._args, self._pad, self._pad_value = (_pair(size), interpolation), pad, pad_value

    def forward(self, x: Any) -> Any:
        if pad := self._pad:
            x = _geometry.copyMakeBorder(x, pad, pad, pad, pad, value=self._pad_value)
        return _geometry.random_crop(x, *self._args)[0]


class RandomResizedCrop(_Crop):
    """Resizes a random part to `size`. `scale` bounds its share of the image, and `ratio` its proportions."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._args = _pair(size), scale, ratio, interpolation

    def forward(self, x: Any) -> Any:
        return _geometry.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """`mx.image.imrotate`, after `ToTensor`."""

    def __init__(self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: Any) -> Any:
        return _geometry.imrotate(x, *self._args)


class RandomRotation(Block):
    """`mx.image.random_rotate`, after `ToTensor`, with probability `rotate_with_proba`."""

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        if len(angle_limits) != 2 or angle_limits[0] > angle_limits[1]:
            raise ValueError(f"expected the least angle and the greatest, but got {angle_limits}")
        self._args, self._p = (angle_limits, zoom_in, zoom_out), _probability(rotate_with_proba)

    def forward(self, x: Any) -> Any:
        return _geometry.random_rotate(x, *self._args) if numpy.random.random() < self._p else x


class RandomFlipLeftRight(_Operator):
    """Reverses the columns with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__("random_flip_left_right", p=_probability(p))


class RandomFlipTopBottom(_Operator):
    """Reverses the rows with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__("random_flip_top_bottom", p=_probability(p))


def _around_one(amount: float) -> dict[str, float]:
    return {"min_factor": max(0.0, 1.0 - amount), "max_factor": 1.0 + amount}


class RandomBrightness(_Operator):
    """Scales by a factor within `brightness` of 1."""

    def __init__(self, brightness: float) -> None:
        super().__init__("random_brightness", **_around_one(brightness))


class RandomContrast(_Operator):
    """Scales the distance from the image's mean grey by a factor within `contrast` of 1."""

    def __init__(self, contrast: float) -> None:
        super().__init__("random_contrast", **_around_one(contrast))


class RandomSaturation(_Operator):
    """Scales each pixel's distance from its own grey by a factor within `saturation` of 1."""

    def __init__(self, saturation: float) -> None:
        super().__init__("random_saturation", **_around_one(saturation))


class RandomHue(_Operator):
    """Rotates the hue by up to `hue` turns either way."""

    def __init__(self, hue: float) -> None:
        super().__init__("random_hue", min_factor=-float(hue), max_factor=float(hue))


class RandomColorJitter(_Operator):
    """Changes the four qualities in a random order, each by up to the amount given."""

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__(
            "random_color_jitter", brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
        )


class RandomLighting(_Operator):
    """Adds the principal components of natural colours, with normal weights of deviation `alpha`."""

    def __init__(self, alpha: float) -> None:
        super().__init__("random_lighting", alpha_std=alpha)


class RandomGray(HybridRandomApply):
    """With probability `p`, makes the three channels one grey."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(_Operator("random_saturation", min_factor=0.0, max_factor=0.0), p)
