"""Tables in text, with one row on each line."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterator

from .atomic import Path
from .foreign import FormatError, foreign_cause_at


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a file in UTF-8 that are not blank.

    Bytes of another encoding pass through, so that a path in them still names the same file.
    """
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if not line.isspace())


def tabbed_fields(line: str) -> list[str]:
    """The fields up to the last that is not empty, without the quotes that a spreadsheet may give them."""
    if '"' not in line:
        return [field.strip() for field in line.rstrip().split("\t")]
    try:
        return [field.strip() for field in next(csv.reader([line.rstrip()], delimiter="\t", strict=True))]
    except csv.Error as error:
        raise ValueError(error) from None


def integer(field: str) -> int:
    """Also as "7.0", which pandas writes for a column that once had a gap."""
    return int(field.rstrip().removesuffix(".0"))


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def bad_line(path: Path, number: int, line: str, expected: str, problem: str = "") -> FormatError:
    if os.path.isfile(path) and (cause := foreign_cause_at(path)):
        return FormatError(f"expected UTF-8 lines of {expected} in {os.fspath(path)}, but {cause}")
    found = f"{line.strip()[:80]!r}: {problem}".removesuffix(": ")
    return FormatError(f"expected {expected} on line {number} of {os.fspath(path)}, but got {found}")
