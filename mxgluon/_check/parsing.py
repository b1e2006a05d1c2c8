"""Syntax trees of Python files and notebooks, also of those that only Python 2 or IPython would run."""

from __future__ import annotations

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from .._core.formats.files.foreign import FormatError, foreign_cause

_TEXT = re.compile(
    r"""\#.* | \"\"\"(?:\\(?s:.)|[^\\])*?\"\"\" | '''(?:\\(?s:.)|[^\\])*?'''
    | "(?:\\(?s:.)|[^\\"\n])*" | '(?:\\(?s:.)|[^\\'\n])*'""",
    re.VERBOSE,
)
_HOLE = "\0"  # stands for a string or a comment
# Each makes something that Python 3 can parse, with the same names on the same lines. It need not run.
_PYTHON_2 = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in {
        r"(^[ \t]*|[:;] *)(?:print|exec)(?:[ \t]+(?=[\w\0\[{(`~\\-])|(?=\0))": r"\1print, ",
        r"^([ \t]*except\b[^:\n]*), *(\w+ *:)": r"\1 as \2",
        r"\braise +([\w.]+) *,": r"assert \1,",
        r"\b(lambda *)\(([\w, ]*)\)": r"\1\2",
        r"\b(def \w+\((?:[\w ]*,)* *)\(([\w, ]*\w) *\)": r"\1\2",
        r"\b(\d+|0[xX][\da-fA-F]+)[lL]\b": r"\1",
        r"(?<![\w.])0+(?=\d+\b)": "",
        r"\b[uU]([rR]\0)": r"\1",
        r"`([^`\n]*)`": r"(\1)",
        r"<>": "!=",
        r"\basync\b(?! +(?:def|for|with)\b)": "async_",
    }.items()
]
_MAGIC = re.compile(
    r"^([ \t]*)(?:(?:\w+ *= *)?(?:!(?!=)|%+[a-zA-Z]|\?).*(?:(?<=\\)\n.*)*|[\w.]+\?+ *$)", re.M
)
_TIMED = re.compile(r"^([ \t]*)%time(?:it)? +(?:-\w *\d* +)*", re.MULTILINE)
_PYTHON_CELL = re.compile(r"\s*(?!\s|%%)|\s*%%(?:time|capture|prun|px|python|writefile +\S+\.py)")


class Source(NamedTuple):
    tree: ast.Module
    cell: int = 0
    python_2_line: int = 0  # the first that Python 3 refuses


def _tree(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the program's escapes and the like
        return ast.parse(source)


def _as_python_3(text: str) -> str:
    held = iter(_TEXT.findall(text))
    code = _TEXT.sub(_HOLE, text).expandtabs()
    for pattern, replacement in _PYTHON_2:
        code = pattern.sub(replacement, code)
    # Python 2 is laxer about escapes, and about what bytes may hold.
    return re.sub(_HOLE, lambda _: re.sub(r"\\[NuUx]|[^\0-\x7f]", "_", next(held)), code)


def _parsed(text: str, cell: int = 0) -> Source:
    text = re.sub(r"\r\n?", "\n", text).replace(_HOLE, "")
    try:
        return Source(_tree(text), cell)
    except SyntaxError as error:
        line = error.lineno or 1
    try:
        return Source(_tree(_as_python_3(text)), cell, line)
    except SyntaxError as error:
        place = f"line {error.lineno}{f' of cell {cell}' if cell else ''}"
        raise FormatError(f"{place} is not valid Python ({error.msg})") from None


def script(content: bytes) -> Source:
    """The tree of a Python file."""
    try:
        return Source(_tree(content))
    except (SyntaxError, ValueError):
        if b"\0" in content and (cause := foreign_cause(content[:64])):
            raise FormatError(cause) from None
    # MXNet's names are ASCII, so it does not matter what other bytes mean.
    return _parsed(content.decode("utf-8-sig", "replace"))


def notebook(content: bytes) -> Iterator[Source | FormatError]:
    """The tree of each cell of Python code, or why it has none. All cells count in their numbers."""
    try:
        book = json.loads(content)
        cells = book["cells"] if "cells" in book else [x for one in book["worksheets"] for x in one["cells"]]
        texts = ["".join(x.get("source", x.get("input", ""))) * (x["cell_type"] == "code") for x in cells]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"it is not a notebook, or is cut short ({error})") from None
    for number, text in enumerate(texts, 1):
        if text and _PYTHON_CELL.match(text):
            try:
                yield _cell(text, number)
            except FormatError as error:
                yield error


def _cell(text: str, number: int) -> Source:
    try:
        return Source(_tree(text), number)
    except (SyntaxError, ValueError):
        code = _MAGIC.sub(
            lambda found: f"{found[1]}pass" + "\n" * found[0].count("\n"), _TIMED.sub(r"\1", text)
        )
    return _parsed(textwrap.dedent(code), number)
