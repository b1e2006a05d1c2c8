"""Reads a dataset in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import ForkingPickler  # noqa: F401
from typing import Any

import numpy

from ..._core.engine import REGISTRY, Array, Context, empty, from_numpy
from ..._core.engine.array import view_of
from ...image._lazy import LazyImage
from ._deferring import deferred_item, finished
from ._pooled import _MultiWorkerIter  # noqa: F401
from .batchify import _stack, _to_array
from .dataset import ArrayDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler, _at_least

__all__ = ["DataLoader", "default_batchify_fn", "default_mp_batchify_fn"]


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stacks samples into an array of their dtype. Tuples give a list of arrays, and dicts a dict."""
    return _stack(data)


default_mp_batchify_fn = default_batchify_fn


def _as_in_context(data: Any, ctx: Context) -> Any:
    if isinstance(data, Array):
        return data.as_in_context(ctx)  # type: ignore[attr-defined]
    if isinstance(data, dict):
        return {key: _as_in_context(item, ctx) for key, item in data.items()}
    return type(data)(_as_in_context(item, ctx) for item in data) if type(data) in (list, tuple) else data


def _rows(column: Any, indices: Sequence[int]) -> Any:
    """What stacking `column[i]` would give, in one step where the column is an array."""
    if isinstance(column, (numpy.ndarray, Array)) and (rows := numpy.asarray(indices)).dtype == numpy.int64:
        if isinstance(column, numpy.ndarray) and column.dtype != object:
            return _to_array(column[rows])
        # A row of a csr matrix is a matrix, so its stack has an axis more.
        is_csr = getattr(column, "stype", None) == "csr"
        if isinstance(column, Array) and not is_csr and 0 <= rows.min() and rows.max() < column.shape[0]:
            return REGISTRY["take"](column, from_numpy(Array, rows, column.context))
    return _stack([column[i] for i in indices])


def _stacked(dataset: Any, indices: Sequence[Any]) -> Any:
    """The default batch. Each `LazyImage` is computed straight into its row, before the next is read."""
    images: Any = None
    others: list[Any] = []
    for i, index in enumerate(indices := list(indices)):
        sample = deferred_item(dataset, index)
        image = sample[0] if type(sample) is tuple and len(sample) > 1 else None
        if type(image) is LazyImage and not i:
            kind, shape, dtype = form = image.form
            rows = view_of(images := empty(kind, (len(indices), *shape), dtype, Context("cpu")))
        if type(image) is not LazyImage or images is None or image.form != form:
            done = [(images[j], *rest) for j, rest in enumerate(others)]
            return _stack([*done, finished(sample), *(dataset[later] for later in indices[i + 1 :])])
        image.render(rows[i])
        others.append(sample[1:])
    return [images, *_stack(others)]


class DataLoader:
    """An iterable of batches from `dataset`.

    - `batch_size`, `shuffle`, `sampler` and `last_batch` ("keep", "discard" or "rollover") choose the indices
      of each batch. `batch_sampler`, an iterable of lists of indices, replaces all four.
    - `batchify_fn` makes a batch from a list of samples. The default stacks them.
    - `num_workers` processes, or threads with `thread_pool`, make up to `prefetch` batches ahead, by default
      two each. Batches keep their order. Processes are forked for each pass, and end with it.
    - `timeout` is the most seconds to wait for one batch from a worker, or None.
    - `pin_memory` puts batches on `cpu_pinned(pin_device_id)`.
    - `try_nopython` and `auto_reload` are accepted for older code, and change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
        auto_reload: bool = False,
        try_nopython: bool | None = None,
    ) -> None:
        if batch_sampler is None:
            if batch_size is None:
                raise ValueError("expected a `batch_size` or a `batch_sampler`, but got neither")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            elif shuffle:
                raise ValueError("a `sampler` decides the order, so `shuffle` cannot be given with it")
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or any(option is not None for option in (batch_size, sampler, last_batch)):
            raise ValueError(
                "a `batch_sampler` decides the batches, so `batch_size`, `shuffle`, `sampler` and "
                "`last_batch` cannot be given with it"
            )
        if timeout is not None and timeout <= 0:
            raise ValueError(f"expected a positive `timeout` or None, but got {timeout}")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = default_batchify_fn if batchify_fn is None else batchify_fn
        self._num_workers = max(num_workers, 0)
        self._prefetch = 2 * self._num_workers if prefetch is None else _at_least(0, "prefetch", prefetch)
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._thread_pool, self._timeout = thread_pool, timeout

    def _make_batch(self, indices: Sequence[Any]) -> Any:
        if type(self._dataset) is ArrayDataset and self._batchify_fn is default_batchify_fn:
            fields = [_rows(column, indices) for column in self._dataset._data]
            return fields if len(fields) > 1 else fields[0]
        if self._batchify_fn is default_batchify_fn:
            return _stacked(self._dataset, indices)
        return self._batchify_fn([self._dataset[i] for i in indices])

    def __iter__(self) -> Iterator[Any]:
        batches: Iterator[Any] = (self._make_batch(indices) for indices in self._batch_sampler)
        if self._num_workers:
            from . import _workers

            run = _workers.in_threads if self._thread_pool else _workers.in_processes
            batches = run(
                self._make_batch,
                self._batch_sampler,
                self._num_workers,
                max(self._prefetch, 1),
                self._timeout,
            )
        if self._pin_memory:
            return (_as_in_context(batch, Context("cpu_pinned", self._pin_device_id)) for batch in batches)
        return batches

    def __len__(self) -> int:
        return len(self._batch_sampler)
