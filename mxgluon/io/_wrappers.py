"""Iterators over other iterators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._batches import DataBatch, DataDesc, WholeBatchIter
from ._threads import Threads


def _next_or_none(batches: Any) -> DataBatch | None:
    try:
        return batches.next()
    except StopIteration:
        return None


class ResizeIter(WholeBatchIter):
    """Passes of exactly `size` batches of `data_iter`, which restarts whenever it ends.

    With `reset_internal`, it also restarts at each `reset`.
    """

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        """Starts a new pass."""
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _advance(self) -> DataBatch | None:
        if self.cur >= self.size:
            return None
        self.cur += 1
        if (batch := _next_or_none(self.data_iter)) is None:
            self.data_iter.reset()
            batch = _next_or_none(self.data_iter)
        return batch


class PrefetchingIter(WholeBatchIter):
    """Joins the batches of one or more iterators, each of which works one batch ahead in a thread.

    `rename_data` and `rename_label` hold, for each iterator, a dict from its names to new ones.
    """

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        if not self.iters:
            raise ValueError("expected at least one iterator")
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(self.provide_data[0].shape[0])
        self._threads = [Threads(1) for _ in self.iters]
        self._fetch()

    def _fetch(self) -> None:
        self._coming = [thread.submit(_next_or_none, x) for thread, x in zip(self._threads, self.iters)]

    def _described(self, attribute: str, renames: Sequence[Mapping[str, str]] | None) -> list[DataDesc]:
        return [
            DataDesc(names.get(x[0], x[0]), x[1], *((x.dtype, x.layout) if isinstance(x, DataDesc) else ()))
            for batches, names in zip(self.iters, renames or [{}] * len(self.iters), strict=True)
            for x in getattr(batches, attribute) or ()
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        """The names and shapes of a batch's data."""
        return self._described("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The names and shapes of a batch's labels."""
        return self._described("provide_label", self.rename_label)

    def reset(self) -> None:
        """Takes each iterator back to its start."""
        for thread, batches in zip(self._threads, self.iters):
            thread.submit(lambda: None).result()  # After Ctrl-C it may have work that `_coming` lacks.
            batches.reset()
        self._fetch()

    def _advance(self) -> DataBatch | None:
        parts = [part for task in self._coming if (part := task.result()) is not None]
        if not parts:
            return None
        if len(parts) < len(self.iters) or len({part.pad for part in parts}) > 1:
            raise ValueError("expected as many samples from each iterator, but one has ended before another")
        self._fetch()
        data, label = (
            [x for part in parts for x in part.data],
            [x for part in parts for x in part.label or ()],
        )
        return DataBatch(data, label, parts[0].pad, parts[0].index)
