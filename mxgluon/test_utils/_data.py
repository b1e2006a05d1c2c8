"""The data of MXNet's examples. Files that are there already are used as they are."""

from __future__ import annotations

import bz2
import gzip
import os
import zipfile
from typing import Any

import numpy

import mxgluon as mx

from .._batches import DataIter
from ..gluon._download import chunks_of, save_checked
from ._harness import download

__all__ = [
    "DummyIter",
    "get_bz2_data",
    "get_cifar10",
    "get_mnist",
    "get_mnist_iterator",
    "get_mnist_ubyte",
    "get_zip_data",
]


def _fetched(*file: str) -> str:
    from ..gluon.data.vision._sources import fetched  # Most users of `test_utils` need no data sets.

    return fetched(*file)


def get_mnist(path: str = ".") -> dict[str, Any]:
    """MNIST as NumPy arrays: "train_data" and "test_data", (n, 1, 28, 28) in [0, 1], and "*_label"."""
    arrays = {}
    for part in "train", "test":
        images, labels = mx.gluon.data.vision.MNIST(path, part == "train")[:]
        arrays[f"{part}_data"] = images.asnumpy().transpose(0, 3, 1, 2).astype(numpy.float32) / 255
        arrays[f"{part}_label"] = numpy.array(labels.tolist(), numpy.int8)
    return arrays


def get_mnist_ubyte(path: str = "data") -> None:
    """Puts MNIST's four unpacked files, which `io.MNISTIter` reads, into the folder `path`."""
    for part, hashes in mx.gluon.data.vision.MNIST._hashes.items():
        for name, sha1 in zip((f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"), hashes):
            if not os.path.exists(target := os.path.join(path, name)):
                with gzip.open(_fetched(path, "mnist", f"{name}.gz", sha1)) as packed:
                    save_checked(chunks_of(packed), target, None)  # type: ignore[arg-type]


def get_mnist_iterator(
    batch_size: int, input_shape: Any, num_parts: int = 1, part_index: int = 0, path: str = "data"
) -> tuple[Any, ...]:
    """Iterators over MNIST's training and test sets. Images are flat unless `input_shape` has three axes."""
    get_mnist_ubyte(path)
    return tuple(
        mx.io.MNISTIter(
            image=os.path.join(path, f"{part}-images-idx3-ubyte"),
            label=os.path.join(path, f"{part}-labels-idx1-ubyte"),
            batch_size=batch_size,
            flat=len(input_shape) != 3,
            num_parts=num_parts,
            part_index=part_index,
        )
        for part in ("train", "t10k")
    )


def _unzip(archive: str, folder: str) -> None:
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)


def get_cifar10(path: str = "data") -> None:
    """Puts CIFAR-10 into `path`/cifar, as the image records train.rec and test.rec."""
    if not all(os.path.exists(os.path.join(path, "cifar", name)) for name in ("train.rec", "test.rec")):
        _unzip(
            _fetched(path, "cifar10", "cifar10-b9ac2870.zip", "b9ac287012f2dad9dfb49d8271c39ecdd7db376c"),
            path,
        )


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Downloads a zip archive into `data_dir` as `data_origin_name`, and unpacks it there."""
    if not os.path.exists(os.path.join(data_dir, data_origin_name)):
        _unzip(download(url, data_origin_name, data_dir), data_dir)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    """Downloads a bz2 file as `data_origin_name`, and leaves only its content, `data_name`, in `data_dir`."""
    if not os.path.exists(target := os.path.join(data_dir, data_name)):
        with bz2.open(archive := download(url, data_origin_name, data_dir)) as packed:
            save_checked(chunks_of(packed), target, None)
        os.remove(archive)


class DummyIter(DataIter):
    """The first batch of `real_iter`, for ever: for timing a model without its input."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.real_iter, self.the_batch = real_iter, next(real_iter)

    def next(self) -> Any:
        """That batch."""
        return self.the_batch
