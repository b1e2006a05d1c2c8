"""`python -m mxgluon check`: what a project uses of MXNet, and mxgluon lacks. None of its code is run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from .._core.formats.files.folders import entries_of
from .._core.formats.files.foreign import FormatError
from . import parsing
from .findings import Report
from .python import check_python
from .symbols import check_symbol

_SUFFIXES = ".py", ".ipynb", ".json"
# A file without any of these is not parsed, which is most of the work in a large tree.
_MAY_USE_MXNET = re.compile(rb"mxnet|mxgluon|hybrid_forward|mx\.|m\0x\0")
_GRAPH_START = re.compile(rb'"(?:arg_nodes|nodes|heads|mxnet_version)"')


def _is_installed(folder: os.DirEntry[str]) -> bool:
    """Whether it is an environment, or a copy of MXNet itself, and so no part of the project."""
    marks = ["pyvenv.cfg", "conda-meta", *["libinfo.py"] * (folder.name == "mxnet")]
    is_marked = any(os.path.exists(os.path.join(folder, mark)) for mark in marks)
    return is_marked or folder.name in ("site-packages", "node_modules")


def _files_in(top: str, report: Report) -> Iterator[str]:
    folders = [top]
    while folders:
        try:
            entries = entries_of(folder := folders.pop())
        except OSError as error:
            report.unread[folder] = error.strerror or str(error)
            continue
        for entry in entries:
            if os.path.isfile(entry) and entry.name.lower().endswith(_SUFFIXES):
                yield entry.path
            elif entry.is_dir(follow_symlinks=False) and not _is_installed(entry):
                folders.append(entry.path)


def _check_file(path: str, report: Report) -> None:
    with open(path, "rb") as file:
        content = file.read(4096)
        if path.lower().endswith(".json"):
            # Other JSON files, such as a data set's labels, may be huge.
            if path.endswith("symbol.json") or _GRAPH_START.search(content.replace(b"\0", b"")):
                check_symbol(path, content + file.read(), report)
            return
        content += file.read()
    if not _MAY_USE_MXNET.search(content):
        return
    parts = list(parsing.notebook(content)) if path.lower().endswith(".ipynb") else [parsing.script(content)]
    check_python(path, [x for x in parts if isinstance(x, parsing.Source)], report)
    for error in parts:
        if isinstance(error, FormatError):
            raise error


def check(paths: Iterable[str]) -> Report:
    """Reads these files, and the Python files, notebooks and symbol files below these folders."""
    report = Report()
    files = [x for path in paths for x in (_files_in(path, report) if os.path.isdir(path) else [path])]
    for path in dict.fromkeys(map(os.path.normpath, files)):
        report.files += 1
        try:
            _check_file(path, report)
        except (FormatError, OSError) as error:
            report.unread[path] = getattr(error, "strerror", None) or str(error)
        except (RecursionError, MemoryError):  # The second is the parser's, when its stack is full.
            report.unread[path] = "it is nested too deeply"
    return report
