"""A Gluon loader as an iterator for `Module`."""

from __future__ import annotations

from typing import Any

from .. import ndarray
from .._batches import DataBatch, DataDesc, WholeBatchIter

__all__ = ["DataLoaderIter"]


class DataLoaderIter(WholeBatchIter):
    """The pairs (data, label) of a `gluon.data.DataLoader`, as `dtype`. Zeros fill up a last, short batch."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        if (first := next(iter(loader), None)) is None:
            raise ValueError("expected a loader that has a batch, but it has none")
        data, label = first
        super().__init__(data.shape[0])
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self.reset()

    def reset(self) -> None:
        """Starts a new pass."""
        self._pairs = iter(self._loader)

    def _filled(self, x: Any) -> Any:
        if len(x) == self.batch_size:
            return x.as_nd_ndarray().astype(self.dtype)
        full = ndarray.zeros((self.batch_size, *x.shape[1:]), x.context, self.dtype)
        full[: len(x)] = x.as_nd_ndarray()
        return full

    def _advance(self) -> DataBatch | None:
        if (pair := next(self._pairs, None)) is None:
            return None
        data, label = pair
        return DataBatch([self._filled(data)], [self._filled(label)], self.batch_size - len(data))
