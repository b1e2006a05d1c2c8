"""The iterator that published loaders subclass, over a `multiprocessing.Pool` of their own.

Ours needs none.
"""

from __future__ import annotations

import pickle
from typing import Any


class _MultiWorkerIter:
    """Gives the batches in order. `worker_fn(indices, batchify_fn, dataset)` returns each one, pickled."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Any,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Any = None,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._batch_sampler, self._iter, self._dataset = batch_sampler, iter(batch_sampler), dataset
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx, self._rcvd_idx, self._timeout = 0, 0, timeout
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            arguments = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, arguments)
            self._sent_idx += 1

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> _MultiWorkerIter:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx == self._sent_idx:
            raise StopIteration
        self._rcvd_idx += 1
        return pickle.loads(self._data_buffer.pop(self._rcvd_idx - 1).get(self._timeout))
