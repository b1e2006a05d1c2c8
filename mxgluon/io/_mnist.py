"""An iterator over MNIST's files."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Any

import numpy

from .. import ndarray
from .._batches import DataBatch, DataDesc, MXDataIter
from .._core.formats.files.atomic import Path
from .._core.formats.files.foreign import FormatError
from .._core.formats.files.idx import read_idx
from ._options import lenient, part_of


def _mxnets_order(count: int, seed: int) -> list[int]:
    """The permutation that MXNet's Linux builds draw, so that a script sees the batches that it saw there."""
    words = random.Random()
    words.setstate((3, (*numpy.random.RandomState(seed % 2**32).get_state()[1].tolist(), 624), None))  # type: ignore

    order = list(range(count))
    for i in range(1, count):
        while (j := words.getrandbits(32) // ((2**32 - 1) // (i + 1))) > i:
            pass
        order[i], order[j] = order[j], order[i]
    return order


@lenient
@dataclass(eq=False, repr=False)
class MNISTIter(MXDataIter):
    """Batches of the IDX files `image` and `label`, which may be compressed with gzip.

    Pixels are divided by 256. An image has the shape (1, height, width), or with `flat` one axis. `shuffle`
    draws one order from `seed`, for all passes. A last, short batch is dropped. The images are cut into
    `num_parts` runs, of which this reads `part_index`. The arguments from `silent` on are not needed.
    """

    image: Path = "./train-images-idx3-ubyte"
    label: Path = "./train-labels-idx1-ubyte"
    batch_size: int = 128
    shuffle: bool = True
    flat: bool = False
    seed: int = 0
    num_parts: int = 1
    part_index: int = 0
    dtype: Any = "float32"
    data_name: str = "data"
    label_name: str = "softmax_label"
    silent: bool = False
    input_shape: Any = None
    data_shape: Any = None
    prefetch_buffer: int = 4
    ctx: Any = None
    device_id: int = -1

    def __post_init__(self) -> None:
        (images, _), (labels, _) = read_idx(self.image, 3), read_idx(self.label, 1)
        if len(images) != len(labels):
            raise FormatError(f"{self.image} has {len(images)} images, but {self.label} {len(labels)} labels")
        part = part_of(len(images), self.num_parts, self.part_index)
        if not 0 < self.batch_size <= (count := part.stop - part.start):
            raise ValueError(f"expected a batch_size from 1 to the {count} images, but got {self.batch_size}")
        order: Any = _mxnets_order(count, self.seed) if self.shuffle else slice(None)
        shape = (images[0].size,) if self.flat else (1, *images.shape[1:])
        self._images, self._labels = images[part][order].reshape(count, *shape), labels[part][order]
        dtype = numpy.dtype(self.dtype).type
        self.provide_data = [DataDesc(self.data_name, (self.batch_size, *shape), dtype)]
        self.provide_label = [DataDesc(self.label_name, (self.batch_size,), dtype)]
        self.reset()

    def reset(self) -> None:
        """Goes back to the start."""
        self._position = 0

    def _advance(self) -> DataBatch | None:
        rows = slice(self._position, self._position + self.batch_size)
        if rows.stop > len(self._labels):
            return None
        self._position = rows.stop
        data = ndarray.array(self._images[rows] * numpy.float32(1 / 256), dtype=self.dtype)
        return DataBatch([data], [ndarray.array(self._labels[rows], dtype=self.dtype)], 0)
