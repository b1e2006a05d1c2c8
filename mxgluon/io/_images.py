"""Batches of the images in a RecordIO file."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import numpy

from .. import image, ndarray, recordio
from .._batches import DataBatch, DataDesc, MXDataIter
from .._core.errors import MXNetError
from .._core.formats.files.atomic import Path
from ..image._augmenters import colour_augmenters
from ..image._files import listed_labels, read_list
from ._threads import Threads

# MXNet's options that only tune its C++ pipeline.
_NOT_NEEDED = {"verbose", "device_id", "shuffle_chunk_size", "shuffle_chunk_seed", "prefetch_buffer", "ctx"}
# Those that we lack, with the value that turns each off.
_LACKING = {
    **dict.fromkeys(["max_rotate_angle", "max_shear_ratio", "random_h", "random_s", "random_l", "mean_a"], 0),
    **dict.fromkeys(["max_random_contrast", "max_random_illumination", "min_img_size"], 0),
    **dict.fromkeys(["max_random_scale", "min_random_scale", "std_a"], 1),
    **dict.fromkeys(["max_crop_size", "min_crop_size", "rotate"], -1),
    **dict(mean_img="", max_img_size=1e10, aug_seq="aug_default", seed_aug=None),
}


def _check_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _NOT_NEEDED and name not in _LACKING:
            raise TypeError(f"ImageRecordIter has no argument {name!r}")
        if value is not None and value != _LACKING.get(name, value):
            raise NotImplementedError(
                f"mxgluon's ImageRecordIter lacks {name}={value!r}; see docs/migration.md"
            )


def _offsets(records: recordio.MXRecordIO, index: Path | None) -> list[int]:
    if index:
        with recordio.MXIndexedRecordIO(index, records.uri, "r") as indexed:
            return sorted(indexed._offsets)
    offsets = [0]
    while records.read() is not None:
        offsets.append(records.tell())
    return offsets[:-1]


class ImageRecordIter(MXDataIter):
    """Batches of `data_shape`, (channels, height, width), from the records of `path_imgrec`.

    An image has its shorter side set to `resize`, gets a border of `pad`, and is cropped: in the middle, at
    random with `rand_crop`, or with `random_resized_crop` to a random area and aspect ratio. Its colours are
    jittered, it is mirrored, and it becomes `(image - mean) / std * scale`. These draw from Python's `random`
    and NumPy's, and `shuffle` from `seed`. A last, short batch is filled up from the start; with
    `round_batch`, the next pass goes on from there. `path_imglist` replaces the labels, and
    `preprocess_threads` decode.
    """

    def __init__(
        self,
        path_imgrec: Path,
        data_shape: Sequence[int],
        batch_size: int,
        *,
        path_imgidx: Path | None = None,
        path_imglist: Path | None = None,
        label_width: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        num_parts: int = 1,
        part_index: int = 0,
        round_batch: bool = True,
        preprocess_threads: int = 4,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        resize: int = -1,
        inter_method: int = 1,
        pad: int = 0,
        fill_value: int = 255,
        rand_crop: bool = False,
        random_resized_crop: bool = False,
        min_random_area: float = 1,
        max_random_area: float = 1,
        min_aspect_ratio: float | None = None,
        max_aspect_ratio: float = 0,
        brightness: float = 0,
        contrast: float = 0,
        saturation: float = 0,
        pca_noise: float = 0,
        mirror: bool = False,
        rand_mirror: bool = False,
        mean_r: float = 0,
        mean_g: float = 0,
        mean_b: float = 0,
        std_r: float = 1,
        std_g: float = 1,
        std_b: float = 1,
        scale: float = 1,
        **options: Any,
    ) -> None:
        super().__init__(batch_size)
        _check_options(options)
        if len(data_shape) != 3 or data_shape[0] not in (1, 3):
            raise ValueError(f"expected a data_shape (1 or 3, height, width), but got {data_shape}")
        if max_aspect_ratio and not random_resized_crop:
            raise NotImplementedError(
                "max_aspect_ratio needs random_resized_crop here; see docs/migration.md"
            )
        self._records = recordio.MXRecordIO(path_imgrec, "r")
        offsets = _offsets(self._records, path_imgidx)
        self._offsets = offsets[
            len(offsets) * part_index // num_parts : len(offsets) * (part_index + 1) // num_parts
        ]
        if batch_size < 1 or not 0 <= part_index < num_parts or not self._offsets:
            raise ValueError(
                f"expected a positive batch_size and records, but got {batch_size} and {len(self._offsets)} "
                f"in part {part_index} of {num_parts}"
            )
        self._labels = read_list(path_imglist, label_width) if path_imglist else None
        self._seed = seed if shuffle else None
        self._round_batch, self._threads = round_batch, max(preprocess_threads, 1)
        self._label_width, dtype = label_width, numpy.dtype(dtype or "float32").type
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape), dtype)]
        self.provide_label = [
            DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))
        ]

        size, channels = (data_shape[2], data_shape[1]), data_shape[0]
        crop: Any = (image.RandomCropAug if rand_crop else image.CenterCropAug)(size, inter_method)
        if random_resized_crop:
            most = max_aspect_ratio
            ratios = (1 - most, 1 + most) if min_aspect_ratio is None else (min_aspect_ratio, most)
            crop = image.RandomSizedCropAug(size, (min_random_area, max_random_area), ratios, inter_method)
        colours = colour_augmenters(None, None, (brightness, contrast, saturation), 0, pca_noise, 0)
        steps = (
            (resize > 0, image.ResizeAug(resize, inter_method)),
            (pad > 0, lambda x: image.copyMakeBorder(x, pad, pad, pad, pad, value=fill_value)),
            (True, crop),
            (len(colours) > 1, lambda x: image.SequentialAug(colours)(x).clip(0, 255)),
            (mirror or rand_mirror, image.HorizontalFlipAug(1 if mirror else 0.5)),
        )
        self._augment = image.SequentialAug([step for wanted, step in steps if wanted])
        self._mean = numpy.array([mean_r, mean_g, mean_b][:channels], "float32")
        self._factor = scale / numpy.array([std_r, std_g, std_b][:channels], "float32")
        if dtype is numpy.uint8 and (self._mean.any() or (self._factor != 1).any()):
            raise ValueError(
                "uint8 cannot hold normalized images; leave out mean_*, std_* and scale, or dtype"
            )
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Starts the pass that follows `epoch` whole ones, as when a run resumes."""
        self._offsets.sort()
        self._shuffler = None if self._seed is None else random.Random(self._seed)
        self._taken_early: int | None = None
        self.reset()
        for _ in range(epoch):
            while self._next_offsets()[0]:
                pass
            self.reset()

    def _reorder(self) -> None:
        if self._shuffler:
            self._shuffler.shuffle(self._offsets)

    def reset(self) -> None:
        """Starts a new pass."""
        if self._taken_early is None:
            self._reorder()
        self._position, self._taken_early = self._taken_early or 0, None

    def _label(self, header: Any) -> Any:
        label = numpy.ravel(header.label if self._labels is None else listed_labels(self._labels, header.id))
        if label.size != self._label_width:
            raise ValueError(
                f"expected {self._label_width} labels (label_width), but record {header.id} has {label.size}"
            )
        return label

    def _next_offsets(self) -> tuple[list[int], int]:
        """Those of the next batch, and how many of them only fill it up."""
        chosen = self._offsets[self._position : self._position + self.batch_size]
        if pad := -len(chosen) % self.batch_size:
            self._reorder()
            chosen += numpy.resize(self._offsets, pad).tolist()
            self._taken_early = pad % len(self._offsets) if self._round_batch else None
        self._position = len(self._offsets) if pad else self._position + self.batch_size
        return chosen, pad

    def _decoded(self, offset: int) -> tuple[Any, Any]:
        try:
            header, file = recordio.unpack(self._records._read_at(offset)[0] or b"")
            return header, image.imdecode(file, flag=self.provide_data[0].shape[1] == 3)
        except MXNetError as error:
            raise type(error)(f"the record at byte {offset} of {self._records.uri}: {error}") from None

    def _advance(self) -> DataBatch | None:
        chosen, pad = self._next_offsets()
        if not chosen:
            return None
        (data,), (label,) = self.provide_data, self.provide_label
        threads = Threads(self._threads)
        try:
            decoded = (task.result() for task in [threads.submit(self._decoded, x) for x in chosen])
            headers, images = zip(*((header, self._augment(x).asnumpy()) for header, x in decoded))
        finally:
            threads.close()
        pixels = ((numpy.array(images) - self._mean) * self._factor).transpose(0, 3, 1, 2)
        if numpy.issubdtype(data.dtype, numpy.integer):  # A cast would wrap around.
            pixels = pixels.round().clip(numpy.iinfo(data.dtype).min, numpy.iinfo(data.dtype).max)
        labels = numpy.reshape([self._label(header) for header in headers], label.shape)
        index = numpy.array([header.id for header in headers], numpy.uint64)
        return DataBatch([ndarray.array(pixels, dtype=data.dtype)], [ndarray.array(labels)], pad, index)
