"""Datasets: sequences of samples."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ... import _native
from ..._core.engine import Array
from ..._core.formats.files.atomic import Path
from ...recordio import MXIndexedRecordIO
from ._deferring import deferred_item, finished_item, transformed
from .sampler import FilterSampler, _at_least

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class Dataset:
    """Samples that can be read in any order. Subclasses define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """The dataset of `fn(sample)`, or of `fn(*sample)` for tuples.

        With `lazy`, `fn` runs on each read, as random augmentation needs. Otherwise it runs now, once.
        """
        samples = _Transformed(self, fn)
        return samples if lazy else SimpleDataset(list(samples))

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """`transform` for the first item of each sample, which leaves the label as it is."""
        return self.transform(_OnFirst(fn), lazy)

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """The samples for which `fn(sample)` is true."""
        return self.sample(FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """Part `index` of `num_shards` consecutive parts. The first parts may have one more sample."""
        if _at_least(0, "index", index) >= _at_least(1, "num_shards", num_shards):
            raise ValueError(f"expected the index of one of {num_shards} shards, but got {index}")
        size, extra = divmod(len(self), num_shards)
        start, stop = (size * i + min(i, extra) for i in (index, index + 1))
        return _Subset(self, range(start, stop))

    def take(self, count: int | None) -> Dataset:
        """The first `count` samples, or all if there are fewer or `count` is None."""
        return _Subset(self, range(len(self))[: None if count is None else _at_least(0, "count", count)])

    def sample(self, sampler: Iterable[int]) -> Dataset:
        """The samples at the indices that one pass of `sampler` gives."""
        return _Subset(self, list(sampler))


class SimpleDataset(Dataset):
    """A dataset over anything that has a length and can be indexed."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class ArrayDataset(Dataset):
    """Sample `i` is `(a[i], b[i], ...)` for arrays, lists or datasets of one length; `a[i]` for just one."""

    def __init__(self, *args: Any) -> None:
        lengths = [len(column) for column in args]
        if len(set(lengths)) != 1:
            raise ValueError(f"expected one or more arrays of the same length, but got the lengths {lengths}")
        self._length, self._data = lengths[0], [_column(column) for column in args]

    def __getitem__(self, idx: Any) -> Any:
        sample = tuple(column[idx] for column in self._data)
        return sample if len(sample) > 1 else sample[0]

    def __len__(self) -> int:
        return self._length


class RecordFileDataset(Dataset):
    """The records of a .rec file, as bytes, in the order of the .idx file beside it."""

    def __init__(self, filename: Path) -> None:
        self.filename = os.path.expanduser(filename)
        self.idx_file = os.path.splitext(self.filename)[0] + ".idx"
        self._record = MXIndexedRecordIO(self.idx_file, self.filename, "r")
        self._keys = self._record._distinct_keys()

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._keys[idx])

    def __len__(self) -> int:
        return len(self._keys)


def _column(data: Any) -> Any:
    # The items of a classic vector have the shape (1,), so a batch of its labels would be a matrix.
    scalars = isinstance(data, Array) and data.ndim == 1 and (not data._numpy or _native.is_np_array())
    return data.asnumpy() if scalars else data


class _Transformed(Dataset):
    def __init__(self, data: Dataset, fn: Callable[..., Any]) -> None:
        self._data, self._fn = data, fn

    __getitem__ = finished_item

    def _deferred_item(self, idx: Any) -> Any:
        on_first = type(self._fn) is _OnFirst
        sample = deferred_item(self._data, idx) if on_first else self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)

    def __len__(self) -> int:
        return len(self._data)


class _OnFirst:
    """A class and not a closure, so that the dataset can be pickled."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, first: Any, *rest: Any) -> Any:
        first = transformed(self._fn, first)
        return (first, *rest) if rest else first


class _Subset(Dataset):
    def __init__(self, data: Dataset, indices: Sequence[int]) -> None:
        self._data, self._indices = data, indices

    __getitem__ = finished_item

    def _deferred_item(self, idx: Any) -> Any:
        return deferred_item(self._data, self._indices[idx])

    def __len__(self) -> int:
        return len(self._indices)
