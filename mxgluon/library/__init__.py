"""Operators from shared libraries. docs/extensions.md says how to write one."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path

from .. import _native
from .._core.errors import MXNetError
from .._core.formats.files.foreign import foreign_cause_at
from ..operator._functions import name_clash
from ._operators import register

__all__ = ["include_dir", "load"]

_lock = threading.Lock()
_loaded: set[int] = set()


def include_dir() -> str:
    """The folder of `mxgluon_op.h`, for a compiler's `-I`."""
    return str(Path(__file__).resolve().parent / "include")


def _complaint(names: list[str], refused: list[str]) -> str | None:
    if refused:
        return f"mxgluon does not serve {', '.join(refused)}; `operators_only=True` loads the rest"
    return name_clash(names)


def load(path: str | os.PathLike[str], verbose: bool = True, *, operators_only: bool = False) -> list[str]:
    """Adds the operators of a shared library to `nd`, `sym` and `npx`, and gives their names.

    The library is built against `mxgluon_op.h`, or against `lib_api.h` of MXNet 1.9 or 2.0. Loading runs its
    code. If anything is wrong with it, that is an `MXNetError` and no operator is added. Loading it again
    changes nothing.

    `verbose` prints the names to stderr. With `operators_only`, the parts of MXNet's interface that are not
    served, such as graph passes, are left out rather than refused.
    """
    path = os.path.abspath(os.fsdecode(path))
    if not os.path.isfile(path):
        raise MXNetError(f"library {path}: there is no such file")
    if cause := foreign_cause_at(path):
        raise MXNetError(f"library {path}: cannot open it: {cause}")
    with _lock:
        library = _native.Library(path)
        names = [operator.name for operator in library.operators]
        if library.identity not in _loaded:
            if complaint := _complaint(names, [] if operators_only else library.refused):
                del library  # The traceback would keep the file open, and so hide its next build.
                raise MXNetError(f"library {path}: {complaint}")
            for operator, address in zip(library.operators, library.keep(), strict=True):
                register(operator, address, path)
            _loaded.add(library.identity)
    if verbose:
        print(f"{path} has the operators: {', '.join(names) or 'none'}", file=sys.stderr)
    return names
