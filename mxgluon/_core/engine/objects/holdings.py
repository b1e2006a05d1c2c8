"""What a user's Python object holds, for saving it: nothing in it may be overlooked."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any

CONTAINERS = tuple, list, dict, set, frozenset, collections.deque
_WRAPPERS = types.FunctionType, types.MethodType, functools.partial, types.SimpleNamespace


def package_of(x: Any) -> str:
    """The top-level package that defines the class of `x`."""
    return str(type(x).__module__).partition(".")[0]


def is_users(x: Any) -> bool:
    """Whether it is a function, a namespace, or an instance of a class that is neither Python's nor ours."""
    if isinstance(x, (type, types.ModuleType)):
        return False
    package = package_of(x)
    return isinstance(x, _WRAPPERS) or not (
        package in sys.stdlib_module_names or package in ("mxgluon", "numpy")
    )


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def globals_of(function: types.FunctionType) -> dict[str, Any]:
    """The variables of its module that a function names."""
    return {
        name: function.__globals__[name]
        for name in function.__code__.co_names
        if name in function.__globals__
    }


def holdings(x: Any) -> dict[Any, Any]:
    """A container's items, an object's attributes, or what a function has captured; by key, place or name."""
    if isinstance(x, CONTAINERS):
        return dict(x if isinstance(x, Mapping) else enumerate(x))
    if isinstance(x, types.MethodType):
        return {"self": x.__self__}
    if isinstance(x, functools.partial):
        return {"func": x.func, **{str(i): given for i, given in enumerate(x.args)}, **x.keywords}
    found = dict(getattr(x, "__dict__", {}))
    if isinstance(x, types.FunctionType):
        arguments = x.__code__.co_varnames[: x.__code__.co_argcount]
        found |= dict(zip(reversed(arguments), reversed(x.__defaults__ or ()))) | (x.__kwdefaults__ or {})
        for name, cell in cells_of(x).items():
            with contextlib.suppress(ValueError):  # It has no value yet.
                found[name] = cell.cell_contents
        return found
    for kind in type(x).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(x)
    return found
