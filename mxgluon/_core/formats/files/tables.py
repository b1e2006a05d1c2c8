"""Tables of numbers in text: CSV, and LibSVM's format. A path is a file, or a folder of them."""

from __future__ import annotations

import array
import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy

from .atomic import Path
from .folders import entries_of
from .foreign import FormatError
from .lines import bad_line, numbered_lines
from .plain_tables import plain_csv, plain_libsvm

# A comment needs its space: "#N/A" and "#DIV/0!" are cells.
_CSV_COMMENT = re.compile(r"#(\s.*|$)")
_LIBSVM_COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?]).*")
# A comma that cannot stand between thousands.
_DECIMAL_COMMA = re.compile(r",(?!\d{3}(?!\d))|(?<!\d)0,|\d{4},")
_SEPARATORS = ",;\t"
# A tab on either side of a comma only aligns the columns.
_SEPARATED = {";": re.compile(r"[^,\s] *;"), "\t": re.compile(r"[^,\s] *\t(?!\s*,)")}
# What programs write in a cell that has no number. A line of these is a row, and not a header.
_VALUE_WORDS = "na n/a nan nat null none nil missing inf infinity true false".split()


def _files_at(path: Path) -> list[Path]:
    return [entry.path for entry in entries_of(path)] if os.path.isdir(path) else [path]


def _rereadable(path: Path) -> list[Path]:
    """The files, unless one is a pipe, which a failed attempt would use up."""
    return files if all(map(os.path.isfile, files := _files_at(path))) else []


def _empty(path: Path) -> FormatError:
    return FormatError(f"expected lines of data in {os.fspath(path)}, but it has none")


class Table(NamedTuple):
    """The rows of CSV files. `gaps` names the empty lines between rows, by the index of the next row."""

    path: Path
    values: Any
    gaps: dict[int, str]


def _is_header(row: str) -> bool:
    """Whether every cell that is not empty is a name."""
    cells = filter(None, (cell.strip(' "').lower() for cell in re.split(f"[{_SEPARATORS}]", row)))
    return all(cell.lstrip("_")[:1].isalpha() and cell not in _VALUE_WORDS for cell in cells)


class _Rows:
    """The rows of CSV files, with commas between their values and points in them."""

    def __init__(self, path: Path, width: int) -> None:
        self.path, self.width, self.count = path, width, 0
        self.gaps: dict[int, str] = {}
        self.latest: tuple[Path, int, str] = path, 0, ""  # the line that an error is about

    def __iter__(self) -> Iterator[str]:
        for file in _files_at(self.path):
            yield from self._with_points(self._of(file))

    def _of(self, file: Path) -> Iterator[str]:
        """The first row sets the separator, and may follow lines of names."""
        self.separator, previous, header = "", 0, None
        for number, line in numbered_lines(file):
            self.latest = file, number, line
            text = _CSV_COMMENT.sub("", line) if "#" in line else line
            # Spreadsheets write unused columns, and unused rows, as bare separators.
            if not (row := text.rstrip(f"{_SEPARATORS} \n")):
                previous += text != line
                continue
            if not self.separator:
                if _is_header(row):
                    header = header or self.latest
                    continue
                self.separator = next((x for x, form in _SEPARATED.items() if form.search(row)), ",")
            elif number > previous + 1:
                self.gaps[self.count] = f"line {number - 1} of {os.fspath(file)}"
            if row.count(self.separator) != self.width - 1:
                raise ValueError(f"it has {row.count(self.separator) + 1}")
            previous, self.count = number, self.count + 1
            yield row.replace("\N{MINUS SIGN}", "-")
        if header and not self.separator:
            self.latest = header
            raise ValueError("no line of the file has numbers")

    def _with_points(self, rows: Iterator[str]) -> Iterator[str]:
        """Between other separators, commas are decimal if one must be, and the file has no point."""
        comma, certain, point = None, False, False
        for row in rows:
            if self.separator != ",":
                if "," in row:
                    comma, certain = comma or self.latest, certain or bool(_DECIMAL_COMMA.search(row))
                point = point or "." in row
                if comma and point:
                    break
                row = row.replace(",", ".").replace(self.separator, ",")
            yield row
        if comma and (point or not certain):
            self.latest = comma
            raise ValueError("its commas may group thousands; write numbers with a point and no grouping")


def read_csv(path: Path, shape: Any, dtype: Any) -> Table:
    """Rows of `shape`."""
    shape = numpy.atleast_1d(shape).tolist()
    if (values := plain_csv(_rereadable(path), math.prod(shape), dtype)) is not None:
        return Table(path, values.reshape(-1, *shape), {})
    rows = _Rows(path, math.prod(shape))
    try:
        lines = iter(rows)
        if (first := next(lines, None)) is not None:
            all_lines = itertools.chain([first], lines)
            values = numpy.loadtxt(all_lines, dtype, comments=None, delimiter=",", quotechar='"')
            return Table(path, values.reshape(-1, *shape), rows.gaps)
    except ValueError as error:
        expected = f"{rows.width} values between commas, semicolons or tabs"
        raise bad_line(*rows.latest, expected, str(error).partition(" at row ")[0]) from None
    raise _empty(path)


def check_aligned(data: Table, labels: Table) -> None:
    """Raises unless each row has its label. An empty line may be a lost value, which shifts the rest."""
    odd = sorted(data.gaps.keys() ^ labels.gaps.keys())
    gap = f"; {(data.gaps | labels.gaps)[odd[0]]} is empty" if odd else ""
    if len(data.values) != len(labels.values):
        raise FormatError(
            f"expected as many rows in {os.fspath(labels.path)} as in {os.fspath(data.path)}, "
            f"but got {len(labels.values)} and {len(data.values)}{gap}"
        )
    if odd and data.gaps and labels.gaps:
        raise FormatError(f"the data and the labels have empty lines in different places{gap}")


def read_libsvm(path: Path, width: int) -> tuple[Any, Any, Any, Any]:
    """The label of each line, and then the values, columns and row starts of a csr matrix."""
    if plain := plain_libsvm(_rereadable(path), width):
        return plain
    labels, values = array.array("d"), array.array("d")
    columns, starts = array.array("q"), array.array("q", [0])
    expected = f"`label column:value ...` with columns from 0 to {width - 1}"
    for file in _files_at(path):
        # `1:0.5` may be a label with its weight, or start a line that has no label. `2` may be a column that
        # is 1, or lack its value. The other lines tell which, so this holds the first line of each form.
        first: dict[str, tuple[int, str]] = {}
        for number, line in numbered_lines(file):
            if not (words := _LIBSVM_COMMENT.sub("", line).split()):
                continue
            try:
                label, weighted, _ = words[0].partition(":")
                if weighted and line[0].isspace():
                    raise ValueError("it has no label")
                labels.append(float(label))
                for column, colon, value in (word.partition(":") for word in words[1:]):
                    if column == "qid":
                        continue
                    if not 0 <= int(column) < width:
                        raise ValueError(f"it has the column {int(column)}")
                    columns.append(int(column))
                    values.append(float(value) if colon else 1.0)
                    if (form := "value" if colon else "bare") not in first:
                        first[form] = number, line
                if len(set(row := columns[starts[-1] :])) < len(row):
                    raise ValueError("it has a column twice")
            except ValueError as error:
                raise bad_line(file, number, line, expected, str(error)) from None
            starts.append(len(columns))
            if not weighted:
                first.setdefault("no weight", (number, line))
            elif label.isdecimal() and int(label) < width and "qid:" not in line:
                first.setdefault("like a column", (number, line))
            if weighted and (not label.isdecimal() or int(label) >= min(row, default=width)):
                first.setdefault("weight", (number, line))  # It is no column, since those rise along a line.
        if "like a column" in first and ("no weight" in first or "weight" not in first):
            raise bad_line(file, *first["like a column"], expected, "it has no label")
        if "bare" in first and "value" in first:
            raise bad_line(file, *first["bare"], expected, "a column has no value")
    if not labels:
        raise _empty(path)
    return labels, values, columns, starts
