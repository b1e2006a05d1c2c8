"""Iterators over tables in text files: CSV, and LibSVM's format."""

from __future__ import annotations

import array
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy

from .. import ndarray
from .._core.formats.foreign import FormatError
from .._core.formats.lines import bad_line, numbered_lines
from ._arrays import NDArrayIter
from ._base import DataBatch, MXDataIter


def _files_at(path: str | os.PathLike[str]) -> list[Path]:
    """The file, or those of a directory but for the hidden ones, which desktops and editors leave."""
    if not Path(path).is_dir():
        return [Path(path)]
    return sorted(file for file in Path(path).iterdir() if not file.name.startswith("."))


def _read_csv(path: str | os.PathLike[str], shape: Any, dtype: Any) -> Any:
    shape = numpy.atleast_1d(shape).tolist()
    kind, width = numpy.dtype(dtype), math.prod(shape)
    latest = Path(path), 0, ""  # the line that was read last, with its file and number

    def rows() -> Iterator[str]:
        nonlocal latest
        for file in _files_at(path):
            for number, line in numbered_lines(file):
                latest = file, number, line
                # Spreadsheets write unused columns, and unused rows, as bare commas.
                # A comment needs its space: "#N/A" and "#DIV/0!" are cells.
                if row := re.sub(r"#(\s.*|$)", "", line).strip().rstrip(","):
                    if row.count(",") != width - 1:
                        raise ValueError(f"it has {row.count(',') + 1}")
                    yield row

    try:
        lines = rows()
        if (first := next(lines, None)) is not None:
            table = numpy.loadtxt(
                itertools.chain([first], lines), kind, comments=None, delimiter=",", quotechar='"'
            )
            return ndarray.array(table.reshape(-1, *shape), dtype=kind)
    except ValueError as error:
        expected = f"{width} values between commas (and no header)"
        raise bad_line(*latest, expected, str(error).partition(" at row ")[0]) from None
    raise FormatError(f"expected lines of data in {os.fspath(path)}, but it has none")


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

    Each line has `data_shape`, and its label, by default 0, is the same line of `label_csv`. A last, short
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
        data = _read_csv(data_csv, data_shape, dtype or "float32")
        if label_csv is None:
            label = ndarray.zeros((len(data), 1), dtype=data.dtype)
        else:
            label = _read_csv(label_csv, label_shape, data.dtype)
        label = label.reshape(-1) if label.size == len(label) else label
        super().__init__({data_name: data}, {label_name: label}, batch_size, round_batch)


def _width(shape: int | Sequence[int], what: str) -> int:
    sizes = numpy.atleast_1d(shape).tolist()
    if len(sizes) != 1 or sizes[0] < 1:
        raise ValueError(f"expected a {what} of one size, the number of columns, but got {shape}")
    return sizes[0]


def _read_libsvm(path: str | os.PathLike[str], width: int, dtype: Any) -> tuple[Any, Any]:
    """The csr matrix of a file's lines, and the number that each starts with."""
    labels, values = array.array("d"), array.array("d")
    columns, starts = array.array("q"), array.array("q", [0])
    for name in _files_at(path):
        for number, line in numbered_lines(name):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                labels.append(float(words[0].partition(":")[0]))  # A weight may follow the label.
                for column, colon, value in (word.partition(":") for word in words[1:]):
                    if column == "qid":
                        continue
                    if not 0 <= int(column) < width:
                        raise ValueError(f"it has the column {int(column)}")
                    columns.append(int(column))
                    values.append(float(value) if colon else 1.0)
            except ValueError as error:
                expected = f"`label column:value ...` with columns from 0 to {width - 1}"
                raise bad_line(name, number, line, expected, str(error)) from None
            starts.append(len(columns))
    if not labels:
        raise FormatError(f"expected lines of data in {os.fspath(path)}, but it has none")
    matrix = ndarray.sparse.csr_matrix((values, columns, starts), (len(labels), width), dtype=dtype)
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
        if not 0 <= part_index < num_parts:
            raise ValueError(f"expected a part_index from 0 to {num_parts - 1}, but got {part_index}")
        data, label = _read_libsvm(data_libsvm, _width(data_shape, "data_shape"), dtype or "float32")
        if label_libsvm not in (None, "NULL"):
            label, _ = _read_libsvm(label_libsvm, _width(label_shape, "label_shape"), data.dtype)
        elif _width(label_shape, "label_shape") != 1:
            raise ValueError(f"expected a label_libsvm for labels of shape {label_shape}")
        if len(label) != len(data):
            raise FormatError(f"expected {len(data)} lines of labels in {label_libsvm}, but got {len(label)}")
        part = slice(len(data) * part_index // num_parts, len(data) * (part_index + 1) // num_parts)
        super().__init__({data_name: data[part]}, {label_name: label[part]}, batch_size, round_batch)
