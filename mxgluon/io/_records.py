"""What the iterators over image records share: the order of the records, threads, and normalization."""

from __future__ import annotations

import os
import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy

from .. import ndarray, recordio
from .._batches import DataBatch, DataDesc, MXDataIter
from .._core.engine import Context, current_context
from .._core.engine.array import view_of
from .._core.errors import MXNetError, ShapeError
from .._core.formats.files import images
from .._core.formats.files.atomic import Path
from .._core.formats.files.foreign import FormatError
from ..image._files import listed_labels
from ..image._geometry import _get_interp_method
from ..image._lazy import LazyImage, render_jpegs
from ._options import part_of
from ._threads import Task, Threads

# A thread takes this many images at a time. Each such run has its own generator, so that the draws do not
# depend on the number of threads.
_RUN = 8


class Sample(NamedTuple):
    image: LazyImage  # with all its edits
    key: int
    label: Any  # its row of the batch's labels
    mirrors_mean: bool = False


def _offsets(records: recordio.MXRecordIO, index: Path | None) -> list[int]:
    if index:
        with recordio.MXIndexedRecordIO(index, records.uri, "r") as indexed:
            return sorted(indexed._offsets)
    offsets = [0]
    while records.read() is not None:
        offsets.append(records.tell())
    return offsets[:-1]


@dataclass(eq=False, repr=False)
class RecordIter(MXDataIter):
    """A subclass sets `_listed` and `provide_label`, calls `_start`, and augments each image in `_sample`."""

    path_imgrec: Path
    data_shape: Sequence[int]
    batch_size: int
    _: KW_ONLY
    path_imgidx: Path | None = None
    path_imglist: Path | None = None
    shuffle: bool = False
    seed: int = 0
    seed_aug: int | None = None
    num_parts: int = 1
    part_index: int = 0
    round_batch: bool = True
    preprocess_threads: int = 4
    prefetch_buffer: int = 2
    dtype: Any = None
    data_name: str = "data"
    label_name: str = "softmax_label"
    resize: int = -1
    inter_method: int = 1
    mean_img: Path | None = None
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1
    # These only tune MXNet's pipeline.
    verbose: bool = True
    ctx: Any = None
    device_id: int = -1
    shuffle_chunk_size: int = 0
    shuffle_chunk_seed: int = 0
    aug_seq: str = ""

    def __post_init__(self) -> None:
        self.data_shape = shape = tuple(map(int, self.data_shape))
        if len(shape) != 3 or shape[0] not in (1, 3, 4) or min(shape) < 1:
            raise ValueError(f"expected a data_shape (1, 3 or 4, height, width), but got {shape}")
        if self.aug_seq not in ("", "aug_default", "det_aug_default"):
            raise ValueError(f"expected MXNet's default as aug_seq, but got {self.aug_seq!r}")
        _get_interp_method(self.inter_method, draws=random.Random())
        self._records = recordio.MXRecordIO(self.path_imgrec, "r")
        offsets = _offsets(self._records, self.path_imgidx)
        self._offsets = offsets[part_of(len(offsets), self.num_parts, self.part_index)]
        if self.batch_size < 1 or not self._offsets:
            raise ValueError(
                f"expected a positive batch_size and records, but got {self.batch_size} and "
                f"{len(self._offsets)} in part {self.part_index} of {self.num_parts}"
            )
        self.dtype = numpy.dtype(self.dtype or "float32").type
        self.provide_data = [DataDesc(self.data_name, (self.batch_size, *shape), self.dtype)]
        self.provide_label: list[DataDesc] = []
        self._listed: Any = None
        self._mean_pixels: Any = None
        self._threads: tuple[int, Threads] | None = None  # with their process

    def _start(self) -> None:
        channels = self.data_shape[0]
        means = [self.mean_r, self.mean_g, self.mean_b, self.mean_a][:channels]
        deviations = [self.std_r, self.std_g, self.std_b, self.std_a][:channels]
        if not self.scale:
            raise ValueError("expected a scale other than 0")
        planes = [(0 if self.mean_img else x, (y or 1) / self.scale) for x, y in zip(means, deviations)]
        if self.dtype is numpy.uint8 and (self.mean_img or set(planes) != {(0, 1)}):
            raise ValueError(
                "uint8 cannot hold normalized images; leave out mean_*, std_* and scale, or dtype"
            )
        if self.mean_img:
            self._mean_pixels = self._mean_image(self.mean_img)
        self._planes: list[tuple[float, float]] = planes
        self.set_epoch(0)

    def _mean_image(self, path: Path) -> Any:
        """If the file is missing, one pass makes it."""
        if not os.path.exists(path):
            self._planes, draws = [(0, 1)] * self.data_shape[0], random.Random(self.seed)
            total, pixels = numpy.zeros(self.data_shape), numpy.empty(self.data_shape, numpy.float32)
            for offset in self._offsets:
                self._read([offset], draws, pixels[None])
                total += pixels
            ndarray.save(path, {"mean_img": ndarray.array(total / len(self._offsets), dtype="float32")})
        stored = ndarray.load(path)
        arrays = list(stored.values() if isinstance(stored, dict) else stored)
        if (shapes := [x.shape for x in arrays]) != [self.data_shape]:
            raise FormatError(
                f"expected one array of the shape {self.data_shape} in {path}, but got {shapes}"
            )
        return arrays[0].asnumpy().astype(numpy.float32)

    def set_epoch(self, epoch: int) -> None:
        """Starts the pass that follows `epoch` whole ones, as when a run resumes."""
        self._offsets.sort()
        self._shuffler = random.Random(self.seed) if self.shuffle else None
        self._taken_early: int | None = None
        self._epoch = -1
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
        self._position, self._taken_early, self._epoch = self._taken_early or 0, None, self._epoch + 1
        self._pass_seed = None if self.seed_aug is None else hash((self.seed_aug, self._epoch)) % 2**64
        self._coming: dict[int, tuple[Any, ...]] = {}  # by position

    def _next_offsets(self) -> tuple[list[int], int]:
        """Those of the next batch, and how many of them only fill it up."""
        chosen = self._offsets[self._position : self._position + self.batch_size]
        if pad := -len(chosen) % self.batch_size:
            self._reorder()
            chosen += numpy.resize(self._offsets, pad).tolist()
            self._taken_early = pad % len(self._offsets) if self.round_batch else None
        self._position = len(self._offsets) if pad else self._position + self.batch_size
        return chosen, pad

    def _record(self, offset: int) -> tuple[int, Any, bytes]:
        """Its id, its labels and its image file."""
        header, file = recordio.unpack(self._records._read_at(offset)[0] or b"")
        return (
            header.id,
            header.label if self._listed is None else listed_labels(self._listed, header.id),
            file,
        )

    def _edited(self, offset: int, draws: random.Random) -> Sample:
        key, label, file = self._record(offset)
        if self.data_shape[0] < 4:
            image = LazyImage.of_file(file, self.data_shape[0] == 3, "it")
        elif (pixels := images.decode(file, -1, "it")).shape[2] == 4 and pixels.dtype == numpy.uint8:
            image = LazyImage.of_pixels(pixels)
        else:
            raise ShapeError(f"expected 4 channels of uint8, but got {pixels.shape[2]} of {pixels.dtype}")
        if self.resize > 0:
            height, width = (self.resize * n // min(image.shape[:2]) for n in image.shape[:2])
            self._resize(image, width, height, draws)
        image.planes = self._planes
        return self._sample(image, key, label, draws)

    def _read(self, offsets: Sequence[int], draws: random.Random, out: Any) -> list[Sample]:
        """Writes the images of these records into the rows of `out`."""
        samples = []
        try:
            for offset in offsets:
                samples.append(self._edited(offset, draws))
            for i in render_jpegs([sample.image for sample in samples], out):
                offset = offsets[i]
                samples[i].image.render(out[i])
        except MXNetError as error:
            raise type(error)(f"the record at byte {offset} of {self._records.uri}: {error}") from None
        for sample, row in zip(samples, out) if self._mean_pixels is not None else ():
            for plane, mean, (_, divisor) in zip(row, self._mean_pixels, sample.image.planes):
                plane -= (mean[:, ::-1] if sample.mirrors_mean else mean) / divisor
        return samples

    def _sample(self, image: LazyImage, key: int, label: Any, draws: random.Random) -> Sample:
        raise NotImplementedError

    def _method(self, image: LazyImage, width: int, height: int, draws: random.Random) -> int:
        return _get_interp_method(self.inter_method, (*image.shape[:2], height, width), draws)

    def _resize(self, image: LazyImage, width: int, height: int, draws: random.Random) -> None:
        image.resize(width, height, self._method(image, width, height, draws))

    def _begin(self, offsets: list[int], position: int) -> tuple[Any, ...]:
        """The arrays of a batch, and the tasks that fill them."""
        if self._pass_seed is None:
            self._pass_seed = random.getrandbits(64)
        if self._threads is None or self._threads[0] != os.getpid():
            self._threads = os.getpid(), Threads(max(self.preprocess_threads, 1))
        dtype = "uint8" if self.dtype is numpy.uint8 else "float32"
        data = ndarray.empty(self.provide_data[0].shape, Context("cpu"), dtype)
        pixels, seed = view_of(data), self._pass_seed
        labels = numpy.empty(self.provide_label[0].shape, numpy.float32)
        index = numpy.empty(self.batch_size, numpy.uint64)

        def fill(start: int) -> None:
            draws, run = random.Random((seed << 64) + position + start), slice(start, start + _RUN)
            for i, sample in enumerate(self._read(offsets[run], draws, pixels[run]), start):
                index[i], labels[i] = sample.key, sample.label

        return (
            data,
            labels,
            index,
            [self._threads[1].submit(fill, i) for i in range(0, self.batch_size, _RUN)],
        )

    def _advance(self) -> DataBatch | None:
        position, size = self._position, self.batch_size
        chosen, pad = self._next_offsets()
        if not chosen:
            return None
        if self._threads and self._threads[0] != os.getpid():
            self._coming.clear()
        tasks: list[Task]
        data, labels, index, tasks = self._coming.pop(position, None) or self._begin(chosen, position)
        # Only whole batches are made ahead: a short one moves the order on, which `reset` could not undo.
        for start in range(self._position, len(self._offsets) - size + 1, size)[: self.prefetch_buffer]:
            if start not in self._coming:
                self._coming[start] = self._begin(self._offsets[start : start + size], start)
        for task in reversed(tasks):  # So that this thread wakes once.
            task.wait()
        for task in tasks:
            task.result()
        if numpy.issubdtype(self.dtype, numpy.signedinteger):  # A cast would wrap around.
            data = data.rint().clip(numpy.iinfo(self.dtype).min, numpy.iinfo(self.dtype).max)
        data = data.astype(self.dtype, copy=False).as_in_context(current_context())
        return DataBatch([data], [ndarray.array(labels)], pad, index)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_threads": None, "_coming": {}}
