"""Tables as programs write them, with nothing but numbers, read natively.

Each function gives None for any other file. `tables` then reads it line by line, or says what is wrong.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from .... import _native
from .atomic import Path

_BLOCK = 1 << 18  # bytes, so that the numbers of a block stay in the cache
_QUERY = re.compile(rb" qid:\d+(?= )")
_COLON, _COMMA, _END, _SPACE = b":,\n "


def _blocks(files: Sequence[Path]) -> Iterator[bytes]:
    """Whole lines."""
    for path in files:
        with open(path, "rb") as file:
            while block := file.read(_BLOCK) + file.readline():
                yield block


def _numbers(block: bytes) -> tuple[Any, Any] | None:
    """Each number, and the mark after it."""
    values, marks = numpy.empty(most := len(block) // 2 + 1), numpy.empty(most, numpy.uint8)
    count = _native.read_numbers(block, values, marks)
    return (values[:count], marks[:count]) if count > 0 and marks[count - 1] == _END else None


def plain_csv(files: Sequence[Path], width: int, dtype: Any) -> Any:
    """The values of lines that have `width` each, as one vector."""
    parts = []
    for block in _blocks(files):
        if (found := _numbers(block)) is None or width < 1 or found[0].size % width:
            return None
        values, marks = found[0], found[1].reshape(-1, width)
        if (marks[:, :-1] != _COMMA).any() or (marks[:, -1] != _END).any():
            return None
        with numpy.errstate(all="ignore"):
            parts.append(values.astype(dtype))
        if parts[-1].dtype.kind != "f" and (
            re.search(rb"[-.eE]" if parts[-1].dtype.kind == "u" else rb"[.eE]", block)
            or abs(values).max() >= 2**53
            or (parts[-1] != values).any()
        ):
            return None
    return numpy.concatenate(parts) if parts else None


def plain_libsvm(files: Sequence[Path], width: int) -> tuple[Any, Any, Any, Any] | None:
    """What `read_libsvm` gives, if each line is `label column:value ...`."""
    parts: list[tuple[Any, ...]] = [(numpy.empty(0), numpy.empty(0), numpy.empty(0, numpy.int64), [0])]
    for block in _blocks(files):
        if (found := _numbers(_QUERY.sub(b"", block) if b"q" in block else block)) is None:
            return None
        numbers, marks = found
        # A column is what follows a space, so every other number but the labels is one.
        is_column = marks == _COLON
        if is_column[0] or (is_column[1:] != (marks[:-1] == _SPACE)).any() or (marks == _COMMA).any():
            return None
        places, ends = numpy.flatnonzero(is_column), numpy.flatnonzero(marks == _END)
        columns, firsts = numbers[places], numpy.append(0, ends[:-1] + 1)
        if places.size and not 0 <= columns.min() <= columns.max() < min(width, 2**53):
            return None
        lengths = (ends - firsts) // 2
        if ((columns[1:] <= columns[:-1]) & (numpy.diff(places) == 2)).any():  # not in order
            keys = numpy.sort(numpy.repeat(numpy.arange(ends.size) * float(width), lengths) + columns)
            if (keys[1:] == keys[:-1]).any():
                return None
        parts.append((numbers[firsts], numbers[places + 1], columns.astype(numpy.int64), lengths))
    labels, values, columns, lengths = map(numpy.concatenate, zip(*parts))
    return (labels, values, columns, lengths.cumsum()) if labels.size else None
