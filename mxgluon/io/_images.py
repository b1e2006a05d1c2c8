"""Batches of the images in a RecordIO file, augmented for classification."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from .._batches import DataDesc
from .._core.errors import ShapeError
from ..image._edits import light
from ..image._files import read_list
from ..image._lazy import LazyImage
from ._options import lenient
from ._records import RecordIter, Sample


@lenient
@dataclass(eq=False, repr=False, kw_only=True)
class ImageRecordIter(RecordIter):
    """Batches of `data_shape`, (channels, height, width), from the records of `path_imgrec`.

    An image is resized, warped, padded, cropped, jittered, mirrored and normalized, in that order; the guide
    to data has the arguments of each step. The draws follow from `seed_aug` if it is given, and otherwise
    from Python's `random`. `shuffle` draws from `seed`. A last, short batch is filled up from the start; with
    `round_batch`, the next pass goes on from there. `path_imglist` replaces the labels.
    `preprocess_threads` make up to `prefetch_buffer` batches ahead.
    """

    label_width: int = 1
    max_rotate_angle: int = 0
    rotate: int = -1
    rotate_list: str | Sequence[int] = ()
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = 1e10
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    min_crop_size: int = -1
    max_crop_size: int = -1
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0
    mirror: bool = False
    rand_mirror: bool = False
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        least, most = self.min_aspect_ratio, self.max_aspect_ratio
        self._ratios = (1 - most, 1 + most) if least is None else (least, most)
        self._scales = self.min_random_scale, self.max_random_scale
        self._sides = self.min_crop_size, self.max_crop_size
        if self.random_resized_crop and (self._scales != (1, 1) or self._sides != (-1, -1)):
            raise ValueError("random_resized_crop cannot be given with *_random_scale or *_crop_size")
        if self._sides != (-1, -1) and not 0 < self.min_crop_size <= self.max_crop_size:
            raise ValueError(f"expected 0 < min_crop_size <= max_crop_size, but got {self._sides}")
        if min(self._ratios) < 0 or min(self._scales) <= 0:
            raise ValueError(
                f"expected positive ratios and scales, but got {self._ratios} and {self._scales}"
            )
        angles = self.rotate_list.split(",") if isinstance(self.rotate_list, str) else self.rotate_list
        limit = int(self.max_rotate_angle)
        self._angles = [int(x) for x in angles if x != ""] or (
            [self.rotate] if self.rotate > 0 else list(range(-limit, limit + 1))
        )
        self._stretches = (1, 1) if self.random_resized_crop else self._ratios
        self._warps = (self._angles, self.max_shear_ratio, self._scales, self._stretches) != (
            [0], 0, (1, 1), (1, 1)
        ) or (self.min_img_size, self.max_img_size) != (0, 1e10)  # fmt: skip
        self._fill = min(max(int(self.fill_value), 0), 255)
        self._listed = read_list(self.path_imglist, self.label_width) if self.path_imglist else None
        row = (self.label_width,) if self.label_width > 1 else ()
        self.provide_label = [DataDesc(self.label_name, (self.batch_size, *row))]
        self._start()

    def _warp(self, image: LazyImage, draws: random.Random) -> None:
        """Rotates, stretches and shears about the middle."""
        shear = draws.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        angle = math.radians(draws.choice(self._angles))
        scale, ratio = draws.uniform(*self._scales), draws.uniform(*self._stretches)
        cos, sin, across = math.cos(angle), math.sin(angle), 2 * scale / (1 + ratio)
        c, d = -sin * across * ratio, cos * across * ratio
        a, b = across * cos + shear * c, across * sin + shear * d
        height, width, _ = image.shape
        # In float32, where 0.7 * 40 is 28.
        w, h = (
            max(self.min_img_size, min(self.max_img_size, float(numpy.float32(scale * n))), 1)
            for n in (width, height)
        )
        a, b, c, d = (x / (a * d - b * c) for x in (d, -b, -c, a))
        inverse = a, b, (width - a * w - b * h) / 2, c, d, (height - c * w - d * h) / 2
        image.warp(int(w), int(h), inverse, self._method(image, int(w), int(h), draws), self._fill)

    def _crop_size(self, image: LazyImage, draws: random.Random) -> tuple[int, int, bool]:
        """Its width and height, and whether it is placed at random. A small image is first enlarged."""
        (height, width, _), areas = image.shape, (self.min_random_area, self.max_random_area)
        for _ in range(10 if self.random_resized_crop and (areas, self._ratios) != ((1, 1), (1, 1)) else 0):
            area, ratio = draws.uniform(*areas) * width * height, draws.uniform(*self._ratios)
            w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            w, h = (h, w) if draws.random() < 0.5 else (w, h)
            if 0 < w <= width and 0 < h <= height:
                return w, h, True
        if self._sides != (-1, -1):
            if self.max_crop_size > min(width, height):
                raise ShapeError(
                    f"{width} by {height} pixels are fewer than max_crop_size, {self.max_crop_size}"
                )
            return (side := draws.randint(*self._sides)), side, self.rand_crop
        _, h, w = self.data_shape
        if height < h:
            self._resize(image, width := width * h // height, height := h, draws)
        if width < w:
            self._resize(image, w, height * w // width, draws)
        return w, h, self.rand_crop

    def _jitter(self, image: LazyImage, draws: random.Random) -> None:
        """The halves make each step round to the nearest byte."""
        if self.brightness > 0 or self.contrast > 0 or self.saturation > 0:
            # Each moves the colours away from something: black, the mean grey, or the pixel's grey.
            changes = [(self.brightness, 0, 0), (self.contrast, 0, 1), (self.saturation, 1, 0)]
            draws.shuffle(changes)
            for most, grey, mean in changes:
                if by := draws.uniform(-most, most):
                    image.mix(1 + by, -by * grey, -by * mean, (0.5, 0.5, 0.5))
        if self.random_h or self.random_s or self.random_l:
            hue, lightness, saturation = (
                int(most * (draws.uniform(-0.2, 0.2) + draws.uniform(-0.8, 0.8)))
                for most in (self.random_h, self.random_l, self.random_s)
            )
            image.shift_hls(hue / 30, lightness, saturation / 255, False, 0.5)
        if self.pca_noise > 0:
            light(image, self.pca_noise, draws)

    def _sample(self, image: LazyImage, key: int, label: Any, draws: random.Random) -> Sample:
        if (count := getattr(label, "size", 1)) != self.label_width:
            raise ValueError(
                f"expected {self.label_width} labels (label_width), but record {key} has {count}"
            )
        if self._warps:
            self._warp(image, draws)
        if (pad := self.pad) > 0:
            image.window(-pad, -pad, image.shape[1] + 2 * pad, image.shape[0] + 2 * pad, self._fill)
        w, h, at_random = self._crop_size(image, draws)
        x, y = image.shape[1] - w, image.shape[0] - h
        image.window(
            *((draws.randint(0, x), draws.randint(0, y)) if at_random else (x // 2, y // 2)), w, h, 0
        )
        if image.shape[:2] != self.data_shape[1:]:
            self._resize(image, self.data_shape[2], self.data_shape[1], draws)
        self._jitter(image, draws)
        if mirrored := bool(self.mirror or (self.rand_mirror and draws.random() < 0.5)):
            image.flip(True)
        if self.max_random_contrast or self.max_random_illumination:
            gain = 1 + draws.uniform(-self.max_random_contrast, self.max_random_contrast)
            shift = draws.uniform(-self.max_random_illumination, self.max_random_illumination)
            image.planes = [(mean - shift / gain, divisor / gain) for mean, divisor in image.planes]
        label = label.item() if count == 1 and isinstance(label, numpy.ndarray) else label
        return Sample(image, key, label, mirrored)


@lenient
@dataclass(eq=False, repr=False, kw_only=True)
class ImageRecordUInt8Iter(ImageRecordIter):
    """`ImageRecordIter` with the `dtype` uint8."""

    dtype: Any = "uint8"


@lenient
@dataclass(eq=False, repr=False, kw_only=True)
class ImageRecordInt8Iter(ImageRecordIter):
    """`ImageRecordIter` with the `dtype` int8."""

    dtype: Any = "int8"
