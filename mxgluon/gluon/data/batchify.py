"""Functions that make a batch from a list of samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from ... import _native
from ..._core.engine import REGISTRY, Array, from_numpy, to_numpy
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.errors import DTypeError, ShapeError

__all__ = ["Append", "AsList", "Group", "Pad", "Stack", "Tuple"]


def _to_array(data: Any, like: Any = None) -> Any:
    """Host data as an array with its dtype, of the kind of `like` or else the thread's."""
    data = numpy.asarray(data)
    if data.dtype.kind in "OSUM":
        raise DTypeError(f"expected samples of numbers or arrays, but got {data.dtype}; give a `batchify_fn`")
    if data.dtype.name in ("int16", "uint16", "uint32"):  # Arrays have no such types, and these hold them.
        data = data.astype("int32" if data.itemsize == 2 else "int64")
    is_numpy = like._numpy if isinstance(like, Array) else _native.is_np_array()
    return from_numpy(FLAVOURS[is_numpy][0], data if is_numpy else numpy.atleast_1d(data))


def _stack(data: Sequence[Any]) -> Any:
    if not len(data):
        raise ValueError("expected at least one sample in a batch")
    first = data[0]
    if isinstance(first, Mapping):
        if other := next((sample for sample in data if sample.keys() != first.keys()), None):
            raise ValueError(f"expected samples with the same keys, but got {list(first)} and {list(other)}")
        return {key: _stack([sample[key] for sample in data]) for key in first}
    if isinstance(first, tuple) or (isinstance(first, list) and first and isinstance(first[0], Array)):
        return [_stack(field) for field in _fields(data, len(first))]
    shapes = {sample.shape if hasattr(sample, "shape") else numpy.shape(sample) for sample in data}
    if len(shapes) > 1:
        raise ShapeError(
            f"expected samples of one shape, but got {' and '.join(map(str, sorted(shapes)[:2]))}; "
            "resize them, or pad them with batchify.Pad"
        )
    return REGISTRY["stack"](*data) if isinstance(first, Array) else _to_array(data)


def _fields(data: Sequence[Any], count: int) -> list[list[Any]]:
    for sample in data:
        if len(sample) != count:
            raise ValueError(f"expected samples of {count} items, but got one of {len(sample)}")
    return [[sample[i] for sample in data] for i in range(count)]


class Stack:
    """Stacks samples of one shape along a new first axis. Tuples and dicts are stacked item by item.

    Here and in the other classes, `use_shared_mem` changes nothing: workers always share their batches.
    """

    def __init__(self, use_shared_mem: bool = False) -> None:
        pass

    def __call__(self, data: Sequence[Any]) -> Any:
        return _stack(data)


class Pad:
    """Stacks samples, padding the end of each axis with `val` to the longest or a multiple of `round_to`."""

    def __init__(
        self,
        val: float | None = None,
        dtype: Any = None,
        round_to: int | None = None,
        use_shared_mem: bool = False,
    ) -> None:
        self._value, self._dtype, self._multiple = val or 0, dtype, round_to or 1

    def __call__(self, data: Sequence[Any]) -> Any:
        samples = [to_numpy(sample) for sample in data]
        if len(ranks := {sample.ndim for sample in samples}) != 1:
            raise ShapeError(f"expected samples of one rank, but got the ranks {sorted(ranks)}")
        longest = map(max, zip(*(sample.shape for sample in samples)))
        shape = [-(-size // self._multiple) * self._multiple for size in longest]
        # An empty list has no dtype of its own.
        dtypes = {sample.dtype for sample in samples if sample.size} or {samples[0].dtype}
        batch = numpy.full((len(samples), *shape), self._value, self._dtype or numpy.result_type(*dtypes))
        for i, sample in enumerate(samples):
            corner: Any = (i, *map(slice, sample.shape))
            batch[corner] = sample
        return _to_array(batch, data[0])


class Append:
    """Gives a list with an array for each sample. With `expand`, each gains an axis at `batch_axis`."""

    def __init__(self, expand: bool = True, batch_axis: int = 0, use_shared_mem: bool = False) -> None:
        self._axes = (batch_axis,) if expand else ()

    def __call__(self, data: Sequence[Any]) -> list[Any]:
        return [_to_array(numpy.expand_dims(to_numpy(sample), self._axes), sample) for sample in data]


class AsList:
    """Gives the samples as they are, in a list: for text, and whatever else is no array."""

    def __call__(self, data: Sequence[Any]) -> list[Any]:
        return list(data)


class Group:
    """Applies one function to each item of the samples. Takes the functions as a list or as arguments."""

    def __init__(self, fn: Any, *args: Callable[..., Any]) -> None:
        self._fns = [*fn, *args] if isinstance(fn, (list, tuple)) else [fn, *args]
        if not all(map(callable, self._fns)):
            raise TypeError(f"expected a function for each item of a sample, but got {self._fns}")

    def __call__(self, data: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(fn(field) for fn, field in zip(self._fns, _fields(data, len(self._fns))))


Tuple = Group
