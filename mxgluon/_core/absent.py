"""What a name that a public module lacks leads to: a submodule, a borrowed name, or a pointer."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import pkgutil
import sys
from typing import Any

from . import borrowed

_PREFIX = __name__.partition(".")[0] + "."


def message(path: str) -> str:
    return (
        f"mxgluon has no {path.partition('.')[2]}. If MXNet has it, docs/migration.md says what to use "
        "in its place."
    )


def missing_name(module: str, name: str) -> AttributeError:
    """The error for a module's `__getattr__` to raise."""
    if name.startswith("__"):
        return AttributeError(f"module {module!r} has no attribute {name!r}")
    return AttributeError(message(f"{module}.{name}"))


def starred(package: str) -> list[str]:
    """What a star import of a package without `__all__` brings, with its unloaded submodules."""
    found = sys.modules[package]
    names = {*vars(found), *(x.name for x in pkgutil.iter_modules(found.__path__))}
    return sorted(name for name in names if not name.startswith("_"))


def submodule(module: str, name: str) -> Any:
    """The public submodule or the borrowed name, imported now. Without one, it raises `missing_name`."""
    is_package = "__path__" in getattr(sys.modules.get(module), "__dict__", ())
    if name == "__all__" and is_package:
        return starred(module)
    if (found := borrowed.find(module, name)) is not None:
        return found
    path, is_public = f"{module}.{name}", name.isidentifier() and not name.startswith("_")
    if not (is_public and is_package and importlib.util.find_spec(path)):
        raise missing_name(module, name)
    found = importlib.import_module(path)
    add_getattr()
    return found


def add_getattr() -> None:
    """Makes `submodule` the `__getattr__` of each public module that is loaded and has none of its own.

    A package calls this after its imports if it has submodules to load later, or lacks names of MXNet's.
    """
    for name, module in sys.modules.copy().items():
        if name.startswith(_PREFIX) and "._" not in name and module is not None:
            vars(module).setdefault("__getattr__", functools.partial(submodule, name))


def lend_names(module: str) -> None:
    """Makes a star import of the module bring its borrowed names too. It comes after `__all__`."""
    namespace = vars(sys.modules[module])
    namespace["__all__"] = [*namespace["__all__"], *borrowed.names(module)]
    namespace.setdefault("__getattr__", functools.partial(submodule, module))
