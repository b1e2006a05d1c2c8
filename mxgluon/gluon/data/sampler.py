"""The orders in which a dataset's samples are read."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy

__all__ = [
    "BatchSampler",
    "FilterSampler",
    "IntervalSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
]

_LAST_BATCH = ("keep", "discard", "rollover")


def _at_least(least: int, name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"expected an integer of at least {least} for `{name}`, but got {value!r}")
    return int(value)


class Sampler:
    """An iterable of indices. Subclasses define `__iter__` and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class SequentialSampler(Sampler):
    """`length` indices in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._length, self._start = _at_least(0, "length", length), start

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """The indices below `length`, in a new order on each pass. `numpy.random.seed` fixes the orders."""

    def __init__(self, length: int) -> None:
        self._length = _at_least(0, "length", length)

    def __iter__(self) -> Iterator[int]:
        return iter(numpy.random.permutation(self._length).tolist())

    def __len__(self) -> int:
        return self._length


class FilterSampler(Sampler):
    """The indices of the samples of `dataset` for which `fn` is true."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [i for i in range(len(dataset)) if fn(dataset[i])]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class IntervalSampler(Sampler):
    """Every `interval`th index below `length`. With `rollover`, then those from 1, from 2, and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        length, interval = _at_least(0, "length", length), _at_least(1, "interval", interval)
        self._runs = [
            range(start, length, interval) for start in range(min(interval, length) if rollover else 1)
        ]

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))


class BatchSampler(Sampler):
    """Lists of `batch_size` indices from `sampler`.

    `last_batch` says what becomes of a short last batch: "keep" yields it, "discard" drops it, and "rollover"
    puts it at the start of the next pass.
    """

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in _LAST_BATCH:
            raise ValueError(
                f"expected one of {', '.join(_LAST_BATCH)} for `last_batch`, but got {last_batch!r}"
            )
        self._sampler, self._last_batch = sampler, last_batch
        self._batch_size = _at_least(1, "batch_size", batch_size)
        self._left_over: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        batch, self._left_over = self._left_over, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._left_over = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        full, rest = divmod(len(self._left_over) + len(self._sampler), self._batch_size)
        return full + (rest > 0 and self._last_batch == "keep")
