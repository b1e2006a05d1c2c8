"""Batches, their descriptions, and the protocol of iterators. `io` shows them; `image` uses them too."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterable
from typing import Any

import numpy


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    """The pair (name, shape) of one input, with its `dtype`, and a `layout` in which N is the batch axis."""

    dtype: Any
    layout: str | None

    def __new__(
        cls, name: str, shape: Any, dtype: Any = numpy.float32, layout: str | None = "NCHW"
    ) -> DataDesc:
        self = super().__new__(cls, name, shape)
        self.dtype, self.layout = dtype, layout
        return self

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The position of N: 0 with no layout, and -1 in a layout that has none."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[Any], types: Iterable[Any] | None) -> list[DataDesc]:
        """Descriptions from pairs (name, shape) and, if given, pairs (name, dtype)."""
        dtypes = None if types is None else dict(types)
        return [
            DataDesc(name, shape, numpy.float32 if dtypes is None else dtypes[name]) for name, shape in shapes
        ]


class DataBatch:
    """Lists of `data` and `label` arrays. The last `pad` samples only fill the batch up."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for what, arrays in ("data", data), ("label", label):
            if arrays is not None and not isinstance(arrays, (list, tuple)):
                raise TypeError(f"expected {what} to be a list of arrays, but got {type(arrays).__name__}")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = bucket_key, provide_data, provide_label

    def __str__(self) -> str:
        data, label = ([x.shape for x in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base of iterators over `DataBatch`es. One pass ends in StopIteration, and `reset` starts the next.

    A subclass overrides `next`, or else `iter_next` and the getters. It describes its batches by
    `provide_data` and `provide_label`, which are lists of `DataDesc`.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> DataIter:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Goes back to the start."""

    def next(self) -> DataBatch:
        """The next batch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Moves to the next batch, and says whether there is one."""
        return False

    def getdata(self) -> Any:
        """The data of the current batch."""

    def getlabel(self) -> Any:
        """The labels of the current batch."""

    def getindex(self) -> Any:
        """The positions of the current batch's samples, if they are known."""

    def getpad(self) -> Any:
        """The number of samples that only fill the current batch up."""


class WholeBatchIter(DataIter):
    """An iterator whose `_advance` makes the next batch, or gives None."""

    current_batch: Any = None

    def _advance(self) -> DataBatch | None:
        raise NotImplementedError

    def iter_next(self) -> bool:
        self.current_batch = self._advance()
        return self.current_batch is not None

    def next(self) -> DataBatch:
        batch = super().next()
        for name in "bucket_key", "provide_data", "provide_label":
            setattr(batch, name, getattr(self.current_batch, name, None))
        return batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getindex(self) -> Any:
        return self.current_batch.index

    def getpad(self) -> Any:
        return self.current_batch.pad


class MXDataIter(WholeBatchIter):
    """The base of the iterators that read files, which MXNet has in C++. Their getters give single arrays."""

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def getdata(self) -> Any:
        return self.current_batch.data[0]

    def getlabel(self) -> Any:
        return self.current_batch.label[0]
