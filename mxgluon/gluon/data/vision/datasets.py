"""Datasets whose samples are a uint8 image (height, width, channels) and a label.

Where a dataset takes `transform`, a sample is `transform(image, label)`.
"""

from __future__ import annotations

import gzip
import os
import tarfile
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy

from .... import _native, recordio
from ...._core.errors import MXNetError
from ...._core.formats.files.atomic import Path
from ...._core.formats.files.folders import entries_of
from ...._core.formats.files.foreign import FormatError
from ...._core.formats.files.idx import read_idx
from ...._core.formats.files.images import EXTENSIONS, UNREADABLE_EXTENSIONS
from ....image._arrays import loaded
from ....image._files import ALIKE, index_list, opened, read_file, read_list
from ....image._lazy import rendered
from ..._download import cache_folder, check_sha1, chunks_of, digest, save_checked
from .._deferring import finished_item
from ..dataset import Dataset, RecordFileDataset
from ._sources import CONTENTS, fetched

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageListDataset",
    "ImageRecordDataset",
]

Transform = Callable[[Any, Any], Any] | None


def _sample(transform: Transform, image: Any, label: Any) -> Any:
    return (image, label) if transform is None else transform(rendered(image), label)


class _Published(Dataset):
    _namespace: ClassVar[str]

    def __init__(self, root: Path | None = None, train: bool = True, transform: Transform = None) -> None:
        """The training or the test set, from the files in `root`. Those that are missing are downloaded.

        By default `root` is the dataset's folder under ~/.mxnet/datasets.
        """
        self._root, self._transform = cache_folder(root, "datasets", self._namespace), transform
        images, labels = self._read(train)
        self._data, self._label = loaded(images), labels.astype(numpy.int32)

    def _read(self, train: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def __getitem__(self, idx: Any) -> Any:
        image, label = self._data[idx], self._label[idx]
        if _native.is_np_array():
            image, label = image.as_np_ndarray(), loaded(numpy.asarray(label))
        return _sample(self._transform, image, label)

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_Published):
    """Handwritten digits, of 28 by 28 grey pixels."""

    _namespace = "mnist"
    _hashes: ClassVar[dict[str, tuple[str, str]]] = {  # of the images and the labels
        "train": ("6c95f4b05d2bf285e1bfb0e7960c31bd3b3f8a7d", "2a80914081dc54586dbdf242f9805a6b8d2a15fc"),
        "t10k": ("c3a25af1f52dad7f726cce8cacb138654b760d48", "763e7fa3757d93b0cdec073cef058b2004252c17"),
    }

    def _read(self, train: bool) -> tuple[Any, Any]:
        part = "train" if train else "t10k"
        images, labels = self._array(part, 0), self._array(part, 1)
        if len(images) != len(labels):
            raise FormatError(f"{self._root} has {len(images)} {part} images, but {len(labels)} labels")
        return images[..., None], labels

    def _array(self, part: str, which: int) -> Any:
        content, rank = (("images", 3), ("labels", 1))[which]
        name = f"{part}-{content}-idx{rank}-ubyte.gz"
        path = fetched(self._root, self._namespace, name, self._hashes[part][which])
        values, contents = read_idx(path, rank, "delete it to download it again")
        sha1 = digest([contents])
        # The two sets have files of the same names and shapes. Other data in this format is welcome.
        for other in MNIST, FashionMNIST:
            if other._namespace != self._namespace and (
                sha1 == CONTENTS[other._namespace][name] or check_sha1(path, other._hashes[part][which])
            ):
                raise FormatError(
                    f"{path} is a file of {other.__name__}, and not of {type(self).__name__}; "
                    "give each data set a `root` of its own"
                )
        return values


class FashionMNIST(MNIST):
    """Ten kinds of clothing, of 28 by 28 grey pixels."""

    _namespace = "fashion-mnist"
    _hashes = {
        "train": ("0cf37b0d40ed5169c6b3aba31069a9770ac9043d", "236021d52f1e40852b06a4c3008d8de8aef1e40b"),
        "t10k": ("626ed6a7c06dd17c0eec72fa3be1740f146a2863", "17f9ab60e7257a1620f4ad76bbbaf857c3920701"),
    }


class CIFAR10(_Published):
    """Photographs of ten classes, of 32 by 32 colour pixels."""

    _namespace = "cifar10"
    _archive = "cifar-10-binary.tar.gz", "fab780a1e191a7eda0f345501ccd62d20f7ed891"
    _train_files, _test_files = [f"data_batch_{i}.bin" for i in range(1, 6)], ["test_batch.bin"]
    _label_bytes, _label_index = 1, 0

    def _read(self, train: bool) -> tuple[Any, Any]:
        paths = {x: os.path.join(self._root, x) for x in (self._train_files if train else self._test_files)}
        if missing := {name: path for name, path in paths.items() if not os.path.exists(path)}:
            self._extract(missing)
        width, parts = self._label_bytes + 3 * 32 * 32, []
        for path in paths.values():
            values = numpy.fromfile(path, numpy.uint8)
            if not values.size or values.size % width:
                raise FormatError(f"expected rows of {width} bytes in {path}, but it has {values.size} bytes")
            parts.append(values.reshape(-1, width))
        rows = numpy.concatenate(parts)
        images = rows[:, self._label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return images, rows[:, self._label_index]

    def _extract(self, wanted: dict[str, str]) -> None:
        """Names in the archive only pick its members, and never say where they go."""
        path = fetched(self._root, self._namespace, *self._archive)
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.isfile() and (target := wanted.pop(member.name.rpartition("/")[2], None)):
                        source: Any = archive.extractfile(member)
                        save_checked(chunks_of(source), target, None)
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FormatError(f"{path} is damaged ({error}); delete it to download it again") from None
        if wanted:
            raise FormatError(f"expected {', '.join(wanted)} in {path}")


class CIFAR100(CIFAR10):
    """Photographs of 32 by 32 colour pixels, in 20 classes or, with `fine_label`, 100."""

    _namespace = "cifar100"
    _archive = "cifar-100-binary.tar.gz", "a0bb982c76b83111308126cc779a992fa506b90b"
    _train_files, _test_files = ["train.bin"], ["test.bin"]
    _label_bytes = 2

    def __init__(
        self,
        root: Path | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: Transform = None,
    ) -> None:
        self._label_index = int(fine_label)
        super().__init__(root, train, transform)


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of a .rec file: in colour, or grey for `flag` 0."""

    def __init__(self, filename: Path, flag: int = 1, transform: Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    __getitem__ = finished_item

    def _deferred_item(self, idx: Any) -> Any:
        record, name = super().__getitem__(idx), f"record {idx} of {self.filename}"
        try:
            header, data = recordio.unpack(record)
        except MXNetError as error:
            raise type(error)(f"{name}: {error}") from None
        return _sample(self._transform, opened(data, self._flag, name), header.label)


def _files_under(folder: str, within: tuple[str, ...] = ()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) not in within:  # A link may lead back up.
        for entry in entries_of(folder):
            yield from _files_under(entry.path, (*within, real)) if entry.is_dir() else (entry.path,)


class ImageFolderDataset(Dataset):
    """The image files in the folders of `root`, at any depth: in colour, or grey for `flag` 0.

    Each folder is a class. `synsets` lists their names in sorted order, and `items` each path and label.
    Hidden entries, and those that operating systems and editors leave, are neither classes nor images.
    """

    def __init__(self, root: Path, flag: int = 1, transform: Transform = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = list(EXTENSIONS)
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        self.synsets: list[str] = []
        self.items: list[tuple[str, int]] = []
        ignored = []
        for entry in entries_of(root):
            if not entry.is_dir():
                if not os.path.exists(entry):
                    raise FormatError(
                        f"{entry.path} is a broken link; if it is a class, later labels would shift"
                    )
                ignored.append(entry.path)
                continue
            for path in _files_under(entry.path, (os.path.realpath(root),)):
                if (extension := os.path.splitext(path)[1].lower()) in self._exts:
                    self.items.append((path, len(self.synsets)))
                elif extension in UNREADABLE_EXTENSIONS:
                    raise FormatError(f"cannot read {extension} images, such as {path}; convert or move them")
                else:
                    ignored.append(path)
            self.synsets.append(entry.name)
        self._check_layout(root)
        if ignored:
            warnings.warn(
                f"ignoring {len(ignored)} files that are not images of a class, such as {ignored[0]}",
                stacklevel=3,
            )

    def _check_layout(self, root: str) -> None:
        if not self.items:
            raise FormatError(f"expected a folder of images for each class in {root}, but found none")
        folders = {os.path.dirname(path): label for path, label in self.items}
        only_nested = folders.keys().isdisjoint(os.path.join(root, name) for name in self.synsets)
        if only_nested and len(folders) > len(set(folders.values())):
            raise FormatError(
                f"expected a folder of images for each class in {root}, but its folders hold only further "
                f"folders, such as {next(iter(folders))}; if those are classes, `root` is their parent"
            )

    __getitem__ = finished_item

    def _deferred_item(self, idx: Any) -> Any:
        path, label = self.items[idx]
        return _sample(self._transform, opened(read_file(path), self._flag, os.fspath(path)), label)

    def __len__(self) -> int:
        return len(self.items)


class ImageListDataset(Dataset):
    """Listed images under `root`, with float32 vectors as labels: in colour, or grey for `flag` 0.

    `imglist` holds rows `[label, ..., path]`, or names a .lst file under `root`, whose lines are a key,
    labels and a path, between tabs. Each line has as many labels as the others, unless they are boxes.
    """

    def __init__(self, root: Path = ".", imglist: Path | Sequence[Any] | None = None, flag: int = 1) -> None:
        self._root, self._flag = os.path.expanduser(root), flag
        if imglist is None:
            raise ValueError(
                "expected rows [label, path] or the name of a .lst file as imglist, but got None"
            )
        named = isinstance(imglist, (str, os.PathLike))
        entries = read_list(os.path.join(self._root, imglist), ALIKE) if named else index_list(imglist)  # type: ignore
        self._entries = list(entries.values())

    __getitem__ = finished_item

    def _deferred_item(self, idx: Any) -> Any:
        labels, name = self._entries[idx]
        path = os.path.join(self._root, name)
        return opened(read_file(path), self._flag, path), loaded(labels.astype(numpy.float32))

    def __len__(self) -> int:
        return len(self._entries)
