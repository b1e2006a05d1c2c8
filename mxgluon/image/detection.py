"""Augmenters and an iterator for images with boxes.

A label is a NumPy array with a row for each object: its class, its left, top, right and bottom as fractions
of the image, and any further columns.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy

from .._core.engine import REGISTRY, to_numpy
from .._core.errors import ShapeError
from .._core.formats.files.atomic import Path
from ._augmenters import Described, ForceResizeAug, ResizeAug, colour_augmenters
from ._files import BOXES, are_boxes, read_list
from ._geometry import copyMakeBorder, fixed_crop, size_of
from ._iterator import ImageIter

__all__ = [
    "CreateDetAugmenter",
    "CreateMultiRandCropAugmenter",
    "DetAugmenter",
    "DetBorrowAug",
    "DetHorizontalFlipAug",
    "DetRandomCropAug",
    "DetRandomPadAug",
    "DetRandomSelectAug",
    "ImageDetIter",
]


class DetAugmenter(Described):
    """A change to an image and its label. Subclasses define `__call__`, which returns both."""

    def __call__(self, src: Any, label: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """Applies an `Augmenter` that moves no object."""

    def __init__(self, augmenter: Any) -> None:
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        """The name, and what the augmenter dumps."""
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: Any, label: Any) -> tuple[Any, Any]:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """Applies one of `aug_list` at random or, with probability `skip_prob`, none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__()
        self.aug_list, self.skip_prob = [aug_list] if callable(aug_list) else list(aug_list), skip_prob

    def dumps(self) -> Any:
        """The name, and what each augmenter dumps."""
        return [type(self).__name__.lower(), [x.dumps() for x in self.aug_list]]

    def __call__(self, src: Any, label: Any) -> tuple[Any, Any]:
        if not self.aug_list or random.random() < self.skip_prob:
            return src, label
        return random.choice(self.aug_list)(src, label)


class DetHorizontalFlipAug(DetAugmenter):
    """With probability `p`, reverses the columns."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = p

    def __call__(self, src: Any, label: Any) -> tuple[Any, Any]:
        if random.random() >= self.p:
            return src, label
        flipped = numpy.array(label)
        flipped[:, [1, 3]] = 1 - flipped[:, [3, 1]]
        return REGISTRY["_image_flip_left_right"](src), flipped


def _areas(label: Any) -> Any:
    return (label[:, 3:5] - label[:, 1:3]).clip(0).prod(1)


def _seen_from(label: Any, size: Sequence[int], x: int, y: int, w: int, h: int) -> Any:
    """The label in a window of the image, which may reach outside it."""
    moved = numpy.array(label)
    moved[:, 1:5] = ((moved[:, 1:5] * [*size, *size] - [x, y, x, y]) / [w, h, w, h]).clip(0, 1)
    return moved


class _Windowing(DetAugmenter):
    def __init__(self, aspect_ratio_range: Any, area_range: Any, max_attempts: int, **others: Any) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range, area_range=area_range, max_attempts=max_attempts, **others
        )
        ranges = [tuple(numpy.broadcast_to(x, 2).tolist()) for x in (aspect_ratio_range, area_range)]
        if not all(0 <= low <= high for low, high in ranges) or not ranges[0][0]:
            raise ValueError(f"expected rising ranges of positive ratios and areas, but got {ranges}")
        (self.aspect_ratio_range, self.area_range), self.max_attempts = ranges, max_attempts

    def _draw_size(self, pixels: int, least: float, most: float) -> tuple[int, int]:
        area = pixels * random.uniform(*numpy.clip(self.area_range, least, most))
        aspect = random.uniform(*self.aspect_ratio_range)
        return round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class DetRandomCropAug(_Windowing):
    """Crops a random share `area_range` of the image, or nothing if `max_attempts` draws all fail.

    A crop must touch an object, and hold more than `min_object_covered` of each that it touches. Objects of
    which it holds no more than `min_eject_coverage` leave the label.
    """

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        limits = {"min_object_covered": min_object_covered, "min_eject_coverage": min_eject_coverage}
        super().__init__(aspect_ratio_range, area_range, max_attempts, **limits)
        self.min_object_covered, self.min_eject_coverage = min_object_covered, min_eject_coverage

    def __call__(self, src: Any, label: Any) -> tuple[Any, Any]:
        size = width, height = size_of(src)
        for _ in range(self.max_attempts):
            w, h = self._draw_size(width * height, 0, 1)
            if not (0 < w <= width and 0 < h <= height):
                continue
            box = random.randint(0, width - w), random.randint(0, height - h), w, h
            moved = _seen_from(label, size, *box)
            held = _areas(moved) * (w * h) / numpy.maximum(_areas(label) * (width * height), 1e-9)
            kept = held > self.min_eject_coverage
            if kept.any() and (held[held > 0] > self.min_object_covered).all():
                return fixed_crop(src, *box), moved[kept]
        return src, label


class DetRandomPadAug(_Windowing):
    """Puts the image at a random place on a canvas of the colour `pad_val`, `area_range` times as large."""

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(aspect_ratio_range, area_range, max_attempts, pad_val=pad_val)
        self.pad_val = pad_val

    def __call__(self, src: Any, label: Any) -> tuple[Any, Any]:
        size = width, height = size_of(src)
        for _ in range(self.max_attempts):
            w, h = self._draw_size(width * height, 1, math.inf)
            if w >= width and h >= height:
                x, y = random.randint(0, w - width), random.randint(0, h - height)
                colour = numpy.resize(self.pad_val, src.shape[2]).tolist()
                padded = copyMakeBorder(src, y, h - height - y, x, w - width - x, values=colour)
                return padded, _seen_from(label, size, -x, -y, w, h)
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among `DetRandomCropAug`s. A setting that is a list has a value for each of them."""
    given = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    columns = [x if isinstance(x, list) else [x] for x in given]
    count = max(map(len, columns))
    if any(len(x) not in (1, count) for x in columns):
        raise ValueError(f"expected lists of one length, but got {[len(x) for x in columns]}")
    crops = [DetRandomCropAug(*(x[i % len(x)] for x in columns)) for i in range(count)]
    return DetRandomSelectAug(crops, skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: int = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """`CreateAugmenter` for images with boxes. `rand_crop` and `rand_pad` are probabilities."""
    augmenters: list[DetAugmenter] = [DetBorrowAug(ResizeAug(resize, inter_method))] if resize > 0 else []
    if rand_crop > 0:
        limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        augmenters.append(CreateMultiRandCropAugmenter(*limits, skip_prob=1 - rand_crop))
    if rand_mirror:
        augmenters.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        padding = DetRandomPadAug(aspect_ratio_range, (1.0, max(area_range[1], 1.0)), max_attempts, pad_val)
        augmenters.append(DetRandomSelectAug([padding], 1 - rand_pad))
    colours = colour_augmenters(mean, std, (brightness, contrast, saturation), hue, pca_noise, rand_gray)
    resizing = ForceResizeAug((data_shape[2], data_shape[1]), inter_method)
    return augmenters + [DetBorrowAug(x) for x in (resizing, *colours)]


def _objects(stored: Any) -> Any:
    """The rows that have an area."""
    flat = to_numpy(stored).ravel().astype(numpy.float32)
    if not are_boxes(flat):
        raise ShapeError(
            f"expected a label [header length, row length, ..., rows of 5 or more], but got {flat.size} "
            f"numbers that start with {flat[:2].tolist()}"
        )
    rows = flat[int(flat[0]) :].reshape(-1, int(flat[1]))
    return rows[_areas(rows) > 0]


class ImageDetIter(ImageIter):
    """`ImageIter` for images with boxes. Labels have the shape `label_shape`, with -1 in unused rows.

    A stored label is the length of its header, the length of a row, the rest of the header, and the rows.
    Without `aug_list`, further keywords go to `CreateDetAugmenter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: Path | None = None,
        path_imglist: Path | None = None,
        path_root: Path | None = None,
        path_imgidx: Path | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        self.check_data_shape(data_shape)
        augmenters = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        source = path_imgrec, path_imglist, path_root, path_imgidx
        order, names = (shuffle, part_index, num_parts), (data_name, label_name)
        super().__init__(
            batch_size,
            data_shape,
            1,
            *source,
            *order,
            augmenters,
            imglist,
            *names,
            "float32",
            last_batch_handle,
        )
        stored = (x for x, _ in (self.imglist.values() if self.imglist else self._samples()))
        shapes = [_objects(x).shape for x in stored]
        if len(widths := {width for _, width in shapes}) != 1:
            raise ShapeError(f"expected labels whose rows have one length, but got {sorted(widths)}")
        self.label_shape = max(shapes)
        self._rewind()

    def _read_list(self, path: Path) -> Any:
        return read_list(path, BOXES)

    def _augmented(self, image: Any, label: Any) -> tuple[Any, Any]:
        image, rows = self.augmentation_transform(image, _objects(label))
        padded = numpy.full(self.label_shape, -1, numpy.float32)
        padded[: len(rows)] = rows
        return image, padded

    def augmentation_transform(self, data: Any, label: Any) -> tuple[Any, Any]:  # type: ignore[override]
        """The image and the label after each augmenter."""
        for augmenter in self.auglist:
            data, label = augmenter(data, label)
        return data, label

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        """Raises unless every label fits the shape."""
        rows, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < rows or label_shape[1] != width:
            raise ValueError(f"expected a label_shape ({rows} or more, {width}), but got {label_shape}")

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        """Changes the shape of the images, and the augmenter that sets it; or gives the labels more rows."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape, self._kept = tuple(data_shape), []
            for borrowed in self.auglist:
                if isinstance(resizing := getattr(borrowed, "augmenter", None), ForceResizeAug):
                    borrowed.augmenter = ForceResizeAug((data_shape[2], data_shape[1]), resizing.interp)
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape, self._kept = tuple(label_shape), []

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Gives the labels of this iterator and of `it` one shape, and returns `it`."""
        shape = max(self.label_shape, it.label_shape)
        for iterator in (self, it):
            iterator.reshape(label_shape=shape)
        if verbose:
            print(f"labels have the shape {shape}")
        return it
