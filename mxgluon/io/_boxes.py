"""Batches of the images in a RecordIO file, with their boxes, augmented as for SSD."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from .._batches import DataDesc
from ..image._files import BOXES, read_list
from ..image._lazy import LazyImage
from ..image.detection import _objects
from ._options import lenient
from ._records import RecordIter, Sample

# Left, top, right and bottom, as fractions of the image. An object is a class, these four, and any more.
Box = Sequence[float]
Objects = list[list[float]]
PerSampler = float | Sequence[float]
_BOUNDED = "scales", "aspect_ratios", "overlaps", "sample_coverages", "object_coverages"


def _area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _overlaps(window: Box, box: Box) -> tuple[float, float, float]:
    """What the two share: of their union, of the window, and of the box."""
    shared = _area([*map(max, window[:2], box[:2]), *map(min, window[2:], box[2:])])
    return shared / (_area(window) + _area(box) - shared), shared / _area(window), shared / _area(box)


def _seen_from(window: Box, objects: Objects) -> Objects:
    x, y, w, h = window[0], window[1], window[2] - window[0], window[3] - window[1]
    return [
        [kind, max((a - x) / w, 0), max((b - y) / h, 0), min((c - x) / w, 1), min((d - y) / h, 1), *more]
        for kind, a, b, c, d, *more in objects
    ]


@lenient
@dataclass(eq=False, repr=False, kw_only=True)
class ImageDetRecordIter(RecordIter):
    """`ImageRecordIter` for images with boxes, which are stored as for `image.ImageDetIter`.

    A row of labels is the image's channels, height and width, the length of its label, and then that label,
    filled up with `label_pad_value` to `label_pad_width`: by default, the longest.

    Each `*_prob` is the probability of a step: colour jitter, a mirror, padding by up to `max_pad_scale`, and
    a crop. The `num_crop_sampler` samplers try in a random order, each `max_crop_trials` times, to find a
    crop that meets their `min_crop_*` and `max_crop_*` for some object. An object stays if the crop holds its
    centre, or with the `crop_emit_mode` "overlap" more than `emit_overlap_thresh` of it. The `resize_mode`
    "force" stretches the image to `data_shape`. "fit" and "shrink" keep its proportions, in the top left
    corner, and "shrink" never enlarges.
    """

    label_width: int = -1
    label_pad_width: int = 0
    label_pad_value: float = -1
    random_hue_prob: float = 0
    max_random_hue: int = 0
    random_saturation_prob: float = 0
    max_random_saturation: int = 0
    random_illumination_prob: float = 0
    max_random_illumination: int = 0
    random_contrast_prob: float = 0
    max_random_contrast: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    max_crop_trials: PerSampler = 25
    min_crop_scales: PerSampler = 0
    max_crop_scales: PerSampler = 1
    min_crop_aspect_ratios: PerSampler = 1
    max_crop_aspect_ratios: PerSampler = 1
    min_crop_overlaps: PerSampler = 0
    max_crop_overlaps: PerSampler = 1
    min_crop_sample_coverages: PerSampler = 0
    max_crop_sample_coverages: PerSampler = 1
    min_crop_object_coverages: PerSampler = 0
    max_crop_object_coverages: PerSampler = 1
    crop_emit_mode: str = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: str = "force"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop_emit_mode not in ("center", "overlap") or self.resize_mode not in (
            "force",
            "shrink",
            "fit",
        ):
            raise ValueError(
                "expected the crop_emit_mode center or overlap, and the resize_mode force, shrink or fit, "
                f"but got {self.crop_emit_mode!r} and {self.resize_mode!r}"
            )
        bounds = [list(zip(self._each(f"min_crop_{x}"), self._each(f"max_crop_{x}"))) for x in _BOUNDED]
        for name, pairs in zip(_BOUNDED, bounds):
            if not all(0 <= least <= most for least, most in pairs):
                raise ValueError(f"expected 0 <= min_crop_{name} <= max_crop_{name}, but got {pairs}")
        self._samplers = list(zip(self._each("max_crop_trials"), *bounds))
        self._fill = min(max(int(self.fill_value), 0), 255)
        self._listed = read_list(self.path_imglist, BOXES) if self.path_imglist else None
        widths = {numpy.size(self._record(offset)[1]) for offset in self._offsets}
        if self.label_width > 0 and widths != {self.label_width}:
            raise ValueError(f"expected {self.label_width} labels (label_width), but got {sorted(widths)}")
        if 0 < self.label_pad_width < max(widths):
            raise ValueError(
                f"expected a label_pad_width of {max(widths)} or more, but got {self.label_pad_width}"
            )
        self.label_pad_width = max(self.label_pad_width, *widths)
        self.provide_label = [DataDesc(self.label_name, (self.batch_size, 4 + self.label_pad_width))]
        self._start()

    def _each(self, name: str) -> list[float]:
        values, count = numpy.ravel(getattr(self, name)).tolist(), max(self.num_crop_sampler, 0)
        if count and len(values) not in (1, count):
            raise ValueError(f"expected 1 or {count} {name} (num_crop_sampler), but got {values}")
        return (values * count)[:count]

    def _jitter(self, image: LazyImage, draws: random.Random) -> None:
        hue, light, saturation, contrast = (
            draws.uniform(-most, most) if draws.random() < probability else 0
            for most, probability in (
                (self.max_random_hue, self.random_hue_prob),
                (self.max_random_illumination, self.random_illumination_prob),
                (self.max_random_saturation, self.random_saturation_prob),
                (self.max_random_contrast, self.random_contrast_prob),
            )
        )
        if int(hue) or int(light) or int(saturation):
            image.shift_hls(int(hue) / 30, int(light), int(saturation) / 255, False, 0.5)
        if contrast:
            image.mix(1 + contrast, 0, 0, (0.5, 0.5, 0.5))

    def _stays(self, window: Box, box: Box) -> bool:
        if self.crop_emit_mode == "overlap":
            return _overlaps(window, box)[2] > self.emit_overlap_thresh
        return all(window[i] <= (box[i] + box[i + 2]) / 2 < window[i + 2] for i in (0, 1))

    def _crop(self, aspect: float, objects: Objects, draws: random.Random) -> tuple[Box, Objects] | None:
        for trials, scales, ratios, *bounds in draws.sample(self._samplers, len(self._samplers)):
            for _ in range(int(trials)):
                scale = draws.uniform(*scales) + 1e-6
                ratio = draws.uniform(max(ratios[0] / aspect, scale**2), min(ratios[1] / aspect, scale**-2))
                w, h = min(scale * math.sqrt(ratio), 1), min(scale / math.sqrt(ratio), 1)
                window = (x := draws.uniform(0, 1 - w)), (y := draws.uniform(0, 1 - h)), x + w, y + h
                fits = (
                    all(least <= min(share, 1) <= most for share, (least, most) in zip(shares, bounds))
                    for shares in (_overlaps(window, row[1:5]) for row in objects)
                )
                kept = [row for row in objects if self._stays(window, row[1:5])]
                if not objects or (kept and any(fits)):
                    return window, kept
        return None

    def _moved(self, image: LazyImage, window: Box, objects: Objects) -> Objects:
        height, width, _ = image.shape
        w, h = (max(int((window[i + 2] - window[i]) * n), 1) for i, n in enumerate((width, height)))
        image.window(int(window[0] * width), int(window[1] * height), w, h, self._fill)
        return _seen_from(window, objects)

    def _sample(self, image: LazyImage, key: int, label: Any, draws: random.Random) -> Sample:
        objects = _objects(label).tolist()
        self._jitter(image, draws)
        if draws.random() < self.rand_mirror_prob:
            image.flip(True)
            objects = [[kind, 1 - c, b, 1 - a, d, *more] for kind, a, b, c, d, *more in objects]
        if draws.random() < self.rand_pad_prob and (scale := draws.uniform(1, self.max_pad_scale)) >= 1.05:
            x, y = draws.uniform(1 - scale, 0), draws.uniform(1 - scale, 0)
            objects = self._moved(image, (x, y, x + scale, y + scale), objects)
        if draws.random() < self.rand_crop_prob and (
            found := self._crop(image.shape[1] / image.shape[0], objects, draws)
        ):
            objects = self._moved(image, *found)

        (height, width, _), (channels, h, w) = image.shape, self.data_shape
        if self.resize_mode == "force":
            height, width = h, w
        elif self.resize_mode == "fit" or height > h or width > w:
            height, width = max(min(h, height * w // width), 1), max(min(w, width * h // height), 1)
        self._resize(image, width, height, draws)
        image.window(0, 0, w, h, 0)
        stored = [*label[: int(label[0])], *(x for row in objects for x in row)]
        padding = [self.label_pad_value] * (self.label_pad_width - len(stored))
        return Sample(image, key, [channels, height, width, len(stored), *stored, *padding])
