"""An iterator over arrays in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy

from .. import ndarray
from .._batches import DataBatch, DataDesc, WholeBatchIter
from .._core.engine import REGISTRY


def _named(source: Any, default_name: str) -> list[tuple[str, Any]]:
    if source is None:
        return []
    if isinstance(source, Mapping):
        items = sorted(source.items())
    else:
        arrays = source if isinstance(source, list) else [source]
        items = [
            (default_name if len(arrays) == 1 else f"_{i}_{default_name}", x) for i, x in enumerate(arrays)
        ]
    for name, x in items:
        if not (hasattr(x, "shape") and hasattr(x, "dtype")):
            raise TypeError(
                f"expected an array for {name}, or a list or dict of them, but got {type(x).__name__}"
            )
    return [(name, ndarray.array(x) if hasattr(x, "tocsr") else x) for name, x in items]


def _rows(source: Any, positions: numpy.ndarray) -> Any:
    if isinstance(source, ndarray.NDArray):
        return REGISTRY["take"](source.as_nd_ndarray(), ndarray.array(positions, source.context, "int64"))
    if type(source) is numpy.ndarray:
        return ndarray.array(source[positions], dtype="float32")
    # A data set on disk, such as h5py's, wants its indices distinct and in order.
    distinct, inverse = numpy.unique(positions, return_inverse=True)
    return ndarray.array(numpy.asarray(source[distinct])[inverse], dtype="float32")


class NDArrayIter(WholeBatchIter):
    """Batches of the rows of `data` and `label`: each an array, or a list or dict of them.

    Arrays of this library keep their dtype and device, and others become float32. `shuffle` draws a new order
    from `numpy.random` for each pass. `last_batch_handle` says what becomes of a last, short batch: "pad"
    fills it up from the start, "discard" drops it, and "roll_over" puts it at the front of the next pass.
    A csr array, ours or SciPy's, gives csr batches, and needs "discard".
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        lengths = {name: x.shape[0] for name, x in self.data + self.label}
        if not self.data or len(set(lengths.values())) != 1:
            raise ValueError(f"expected data, and as many rows in each array, but got {lengths}")
        if batch_size < 1:
            raise ValueError(f"expected a batch_size of 1 or more, but got {batch_size}")
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(
                f"expected the last_batch_handle pad, discard or roll_over, but got {last_batch_handle!r}"
            )
        if last_batch_handle != "discard" and any(
            isinstance(x, ndarray.NDArray) and x.stype == "csr" for _, x in self.data + self.label
        ):
            raise NotImplementedError(
                f"expected the last_batch_handle discard for csr data, but got {last_batch_handle!r}"
            )
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self.num_data = self.data[0][1].shape[0]
        self.idx = numpy.arange(self.num_data)
        self.hard_reset()

    def _described(self, arrays: list[tuple[str, Any]], layout: str) -> list[DataDesc]:
        return [
            DataDesc(
                name,
                (self.batch_size, *x.shape[1:]),
                x.dtype if isinstance(x, ndarray.NDArray) else numpy.float32,
                layout,
            )
            for name, x in arrays
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        """The names and shapes of a batch's data."""
        return self._described(self.data, self.layout)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The names and shapes of a batch's labels."""
        return self._described(self.label, "NCHW")

    def hard_reset(self) -> None:
        """Goes back to the start, and drops what would have rolled over."""
        self._waiting = self.idx[:0]
        self.reset()

    def reset(self) -> None:
        """Goes back to the start."""
        rolls = self.last_batch_handle == "roll_over" and len(self._waiting) < self.batch_size
        carried = self._waiting if rolls else self.idx[:0]
        if self.shuffle:
            self.idx.sort()  # So that the order follows from the random state alone, as a resumed run needs.
            numpy.random.shuffle(self.idx)
        self._waiting, self._carried = numpy.concatenate([carried, self.idx]), len(carried)

    def _advance(self) -> DataBatch | None:
        positions = self._waiting[: self.batch_size]
        missing = self.batch_size - len(positions)
        if missing and (self.last_batch_handle != "pad" or not len(positions)):
            return None
        positions = numpy.concatenate([positions, numpy.resize(self.idx, missing)])
        pad, self._waiting, self._carried = missing or self._carried, self._waiting[self.batch_size :], 0
        data, label = ([_rows(x, positions) for _, x in arrays] for arrays in (self.data, self.label))
        return DataBatch(data, label, pad)
