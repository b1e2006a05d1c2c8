"""Batches of images, for code written before `gluon.data`."""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from .. import recordio
from .._batches import DataBatch, DataDesc, DataIter
from .._core.engine import to_numpy
from .._core.errors import MXNetError, ShapeError
from .._core.formats.files.atomic import Path
from .._core.formats.files.foreign import FormatError
from ._arrays import loaded
from ._augmenters import CreateAugmenter
from ._files import imdecode, index_list, listed_labels, read_list

__all__ = ["ImageIter"]

_ENDINGS = ("pad", "discard", "roll_over")


class ImageIter(DataIter):
    """Batches of float32 images of `data_shape`, (channels, height, width), and labels of `dtype`.

    The images are in the RecordIO file `path_imgrec`, or in files under `path_root`. The .lst file
    `path_imglist`, or the rows `[label, path]` of `imglist`, name those files, or replace the records'
    labels. To shuffle records, or to read one of `num_parts` equal parts, give their index `path_imgidx`.
    Without `aug_list`, further keywords go to `CreateAugmenter`.

    `last_batch_handle` says what becomes of a short last batch: "pad" fills it from the start, "discard"
    drops it, and "roll_over" keeps it to begin the next epoch. A batch's `pad` counts the images that filled
    it up.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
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
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        self.check_data_shape(data_shape)
        if batch_size < 1 or not 0 <= part_index < num_parts or last_batch_handle not in _ENDINGS:
            raise ValueError(
                f"expected a positive batch_size, part_index below num_parts, and last_batch_handle in "
                f"{_ENDINGS}, but got {batch_size}, {part_index} of {num_parts}, and {last_batch_handle!r}"
            )
        self.data_shape, self.label_width, self.dtype = tuple(data_shape), label_width, numpy.dtype(dtype)
        self.path_root, self.shuffle, self.last_batch_handle = path_root or "", shuffle, last_batch_handle
        self.label_shape: tuple[int, ...] = (label_width,) if label_width > 1 else ()
        self._names = data_name, label_name
        self.auglist: Any = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list

        self.imglist: Any = self._read_list(path_imglist) if path_imglist else index_list(imglist or ())
        self.imgrec: Any = None
        self.seq: list[Any] | None = None  # the keys, unless records can only be read in order
        if path_imgrec and path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self.seq = list(self.imglist) if path_imglist else self.imgrec._distinct_keys()
            if path_imglist and (absent := self.imglist.keys() - self.imgrec.idx.keys()):
                raise FormatError(f"{path_imglist} has the key {min(absent)}, which {path_imgidx} lacks")
        elif path_imgrec:
            self.imgrec = recordio.MXRecordIO(path_imgrec, "r")
            if shuffle or num_parts > 1:
                raise ValueError(f"to shuffle or split {path_imgrec}, give its index as path_imgidx")
        elif self.imglist:
            self.seq = list(self.imglist)
        else:
            raise ValueError("expected images in path_imgrec, path_imglist or imglist, but got none")
        if self.seq is not None:
            share = len(self.seq) // num_parts
            self.seq = self.seq[part_index * share : (part_index + 1) * share]
        self.hard_reset()

    def _read_list(self, path: Path) -> Any:
        return read_list(path, self.label_width)

    @property
    def provide_data(self) -> list[Any]:
        """The name and shape of the data."""
        return [DataDesc(self._names[0], (self.batch_size, *self.data_shape))]

    @property
    def provide_label(self) -> list[Any]:
        """The name and shape of the labels."""
        return [DataDesc(self._names[1], (self.batch_size, *self.label_shape), self.dtype.type)]

    def reset(self) -> None:
        """Starts an epoch."""
        if self.shuffle and self.seq is not None:
            # Sorted, so that the order follows from the random state alone, as a resumed run needs.
            self.seq.sort(key=lambda key: key if isinstance(key, tuple) else (key,))
            random.shuffle(self.seq)
        self._rewind()
        self._ended = False

    def hard_reset(self) -> None:
        """Starts an epoch, and forgets images that would roll over."""
        self._kept: list[tuple[Any, Any]] = []
        self.reset()

    def _rewind(self) -> None:
        self.cur = 0
        if self.seq is None:
            self.imgrec.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label and encoded image. Raises StopIteration after the last."""
        if self.seq is None:
            if (record := self.imgrec.read()) is None:
                raise StopIteration
            header, data = recordio.unpack(record)
            key = header.id
        elif self.cur == len(self.seq):
            raise StopIteration
        elif self.imgrec is None:
            key = self.seq[self.cur]
            data = self.read_image(self.imglist[key][1])
        else:
            key = self.seq[self.cur]
            header, data = recordio.unpack(self.imgrec.read_idx(key))
        self.cur += 1
        self._key = key
        return (listed_labels(self.imglist, key) if self.imglist else header.label), data

    def _samples(self) -> Iterator[tuple[Any, bytes]]:
        return iter(self.next_sample, None)

    def _augmented(self, image: Any, label: Any) -> tuple[Any, Any]:
        if (label := to_numpy(label)).size != self.label_width:
            raise ShapeError(f"expected {self.label_width} labels (label_width), but got {label.size}")
        return self.augmentation_transform(image), label.reshape(self.label_shape)

    def _take(self, count: int) -> list[tuple[Any, Any]]:
        examples = []
        for label, data in itertools.islice(self._samples(), count):
            image, label = self._augmented(self.imdecode(data), label)
            image = to_numpy(self.postprocess_data(image))
            if image.shape != self.data_shape:
                raise ShapeError(f"expected {self.data_shape} from the augmenters, but got {image.shape}")
            examples.append((image, label))
        return examples

    def next(self) -> Any:
        """The next `DataBatch`."""
        if self._ended:
            raise StopIteration
        pad = self.batch_size - len(self._kept) if self._kept else 0
        examples, self._kept = self._kept + self._take(self.batch_size - len(self._kept)), []
        if len(examples) < self.batch_size:
            self._ended = True
            if self.last_batch_handle == "roll_over":
                self._kept = examples
            if self.last_batch_handle != "pad" or not examples:
                raise StopIteration
            pad = self.batch_size - len(examples)
            while len(examples) < self.batch_size:
                self._rewind()
                examples += self._take(self.batch_size - len(examples))
        images, labels = zip(*examples)
        data, label = numpy.array(images, numpy.float32), numpy.array(labels).astype(self.dtype)
        return DataBatch([loaded(data)], [loaded(label)], pad=pad)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Raises unless the shape is that of grey or colour images."""
        if len(data_shape) != 3 or data_shape[0] not in (1, 3):
            raise ValueError(f"expected a data_shape (1 or 3, height, width), but got {data_shape}")

    def read_image(self, fname: str) -> bytes:
        """The bytes of a file under `path_root`."""
        with open(os.path.join(self.path_root, fname), "rb") as file:
            return file.read()

    def imdecode(self, s: bytes) -> Any:
        """The image in the bytes of the latest sample."""
        try:
            return imdecode(s, flag=self.data_shape[0] == 3)
        except MXNetError as error:
            if (key := getattr(self, "_key", None)) is None:
                raise
            source = self.imglist[key][1] if self.imgrec is None else f"record {key} of {self.imgrec.uri}"
            raise type(error)(f"{source}: {error}") from None

    def augmentation_transform(self, data: Any) -> Any:
        """The image after each augmenter."""
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        """The image with its channels first."""
        return datum.transpose((2, 0, 1))
