"""Runs code that says `import mxnet` on mxgluon.

    import mxgluon.compat
    mxgluon.compat.install()

    import mxnet as mx

Importing this module changes nothing: only `install` does, and only in this process.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._core import absent, borrowed
from .context import Context

__all__ = ["install"]

_THEIRS, _OURS = "mxnet", "mxgluon"


def _ours(name: str) -> str:
    return _OURS + name.removeprefix(_THEIRS)


class _Package(ModuleType):
    """`mxnet` itself. It reports another version, so it cannot be our package, and forwards to it instead."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules[_OURS], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(sys.modules[_OURS], name, value)

    def __delattr__(self, name: str) -> None:
        delattr(sys.modules[_OURS], name)

    def __dir__(self) -> list[str]:
        return dir(sys.modules[_OURS])


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers for every name under `mxnet`.

    An alias in `sys.modules` would not do: Python would load each submodule a second time, with new classes.
    """

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] != _THEIRS:
            return None
        if _ours(fullname) not in sys.modules and importlib.util.find_spec(_ours(fullname)) is None:
            return None
        module = importlib.import_module(_ours(fullname))
        absent.add_getattr()
        origin = getattr(module, "__file__", None)
        return ModuleSpec(fullname, self, origin=origin, is_package=hasattr(module, "__path__"))

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Package(_THEIRS, sys.modules[_OURS].__doc__) if spec.name == _THEIRS else None

    def exec_module(self, module: ModuleType) -> None:
        if isinstance(module, _Package):
            vars(module)["__version__"] = "1.9.1"
        else:
            # Returned by `create_module`, our module would have had its `__spec__` overwritten.
            name = module.__name__
            for path in name, *(f"{name}.{file}" for file in borrowed.files(name)):
                sys.modules[path] = sys.modules[_ours(name)]


class _LastFinder(importlib.abc.MetaPathFinder):
    """Comes after all other finders, and points to the guide where they have found nothing."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        package, _, rest = fullname.partition(".")
        # `importlib.util.find_spec` must get None, and only the caller tells it from an import.
        is_asking = sys._getframe(2).f_globals is vars(importlib.util)
        if package in (_THEIRS, _OURS) and not is_asking:
            # `from package import name` would discard an error that bears the very name it asked for.
            twin = _OURS if package == _THEIRS else _THEIRS
            raise ModuleNotFoundError(absent.message(fullname), name=f"{twin}.{rest}")


def install() -> None:
    """Makes `mxnet` and every `mxnet.*` module resolve to mxgluon's, reporting version 1.9.1.

    Call it before anything imports `mxnet`. A second call does nothing.

    Raises:
        ImportError: another `mxnet` has been imported already.
    """
    present = sys.modules.get(_THEIRS)
    if present is not None and not isinstance(present, _Package):
        raise ImportError(
            f"another mxnet is imported already (from {getattr(present, '__file__', 'an unknown place')}), "
            "and its arrays would not mix with ours: call mxgluon.compat.install() before any import of it"
        )
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Importer())
        sys.meta_path.append(_LastFinder())
    # Importing MXNet loads this, and packages use it without an import of their own.
    importlib.import_module("multiprocessing.pool")
    # Packages store a device with the name of its class, and may accept only the name that they know.
    Context.__module__ = f"{_THEIRS}.context"
