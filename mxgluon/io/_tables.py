"""Iterators over tables in text files: CSV, and LibSVM's format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy

from .. import ndarray
from .._batches import DataBatch, MXDataIter
from .._core.formats.files.foreign import FormatError
from .._core.formats.files.tables import check_aligned, read_csv, read_libsvm
from ._arrays import NDArrayIter
from ._options import part_of


class _TableIter(MXDataIter):
    """Batches of a file that has been read into memory. A last, short one is filled up from the start."""

    def __init__(
        self, data: dict[str, Any], label: dict[str, Any], batch_size: int, round_batch: bool
    ) -> None:
        super().__init__(batch_size)
        self._rows = NDArrayIter(data, label, batch_size, last_batch_handle="discard")
        self._rows.last_batch_handle = "pad"
        self.provide_data, self.provide_label = self._rows.provide_data, self._rows.provide_label
        self._round_batch, self._taken_early = round_batch, 0

    def reset(self) -> None:
        """Goes back to the start."""
        self._rows.reset()
        self._rows._waiting, self._taken_early = self._rows._waiting[self._taken_early :], 0

    def _advance(self) -> DataBatch | None:
        batch = self._rows._advance()
        if batch is not None and self._round_batch:
            self._taken_early = (batch.pad or 0) % self._rows.num_data
        return batch


class CSVIter(_TableIter):
    """Batches of the lines of a file of numbers, or of a directory of them, which is read into memory.

    Each line has `data_shape`, and its label, by default 0, is the same line of `label_csv`. Values stand
    between commas, semicolons or tabs, and may follow a header of names. A last, short
    batch is filled up from the start; with `round_batch`, the next pass goes on from there. `ctx` and
    `prefetch_buffer` are accepted and not needed.
    """

    def __init__(
        self,
        data_csv: str | os.PathLike[str],
        data_shape: int | Sequence[int],
        batch_size: int,
        label_csv: str | os.PathLike[str] | None = None,
        label_shape: int | Sequence[int] = (1,),
        round_batch: bool = True,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int = 4,
        ctx: Any = None,
    ) -> None:
        table = read_csv(data_csv, data_shape, dtype or "float32")
        data = ndarray.array(table.values, dtype=table.values.dtype)
        if label_csv is None:
            label = ndarray.zeros((len(data), 1), dtype=data.dtype)
        else:
            check_aligned(table, labels := read_csv(label_csv, label_shape, data.dtype))
            label = ndarray.array(labels.values, dtype=data.dtype)
        label = label.reshape(-1) if label.size == len(label) else label
        super().__init__({data_name: data}, {label_name: label}, batch_size, round_batch)


def _width(shape: int | Sequence[int], what: str) -> int:
    sizes = numpy.atleast_1d(shape).tolist()
    if len(sizes) != 1 or sizes[0] < 1:
        raise ValueError(f"expected a {what} of one size, the number of columns, but got {shape}")
    return sizes[0]


def _read_libsvm(path: str | os.PathLike[str], width: int, dtype: Any) -> tuple[Any, Any]:
    """The csr matrix of a file's lines, and the number that each starts with."""
    labels, *parts = read_libsvm(path, width)
    matrix = ndarray.sparse.csr_matrix(tuple(parts), (len(labels), width), dtype=dtype)
    return matrix, ndarray.array(labels, dtype=dtype)


class LibSVMIter(_TableIter):
    """csr batches of the lines `label column:value ...` of a file, or of a directory, read into memory.

    Columns count from 0, and `data_shape` is their number. With `label_libsvm`, the labels are csr too: the
    columns of that file's lines. The lines are cut into `num_parts` runs, of which this reads `part_index`. A
    last, short batch is filled up from the start; with `round_batch`, the next pass goes on from there. `ctx`
    and `prefetch_buffer` are accepted and not needed.
    """

    def __init__(
        self,
        data_libsvm: str | os.PathLike[str],
        data_shape: int | Sequence[int],
        batch_size: int,
        label_libsvm: str | os.PathLike[str] | None = None,
        label_shape: int | Sequence[int] = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        round_batch: bool = True,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int = 4,
        ctx: Any = None,
    ) -> None:
        data, label = _read_libsvm(data_libsvm, _width(data_shape, "data_shape"), dtype or "float32")
        if label_libsvm not in (None, "NULL"):
            label, _ = _read_libsvm(label_libsvm, _width(label_shape, "label_shape"), data.dtype)
        elif _width(label_shape, "label_shape") != 1:
            raise ValueError(f"expected a label_libsvm for labels of shape {label_shape}")
        if len(label) != len(data):
            raise FormatError(f"expected {len(data)} lines of labels in {label_libsvm}, but got {len(label)}")
        part = part_of(len(data), num_parts, part_index)
        super().__init__({data_name: data[part]}, {label_name: label[part]}, batch_size, round_batch)
