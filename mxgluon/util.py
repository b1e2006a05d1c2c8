"""NumPy mode, and MXNet's helpers for GPUs and the environment.

NumPy mode is two flags of each thread. With the *shape* flag, classic operators may give 0-d arrays, and -1
stands for an unknown size instead of 0. With the *array* flag, parameters and data are `mx.np` arrays.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar

from . import _native
from .context import gpu_memory_info, num_gpus

__all__ = [
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "np_array",
    "np_shape",
    "reset_np",
    "set_np",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_array",
    "use_np_shape",
]

_T = TypeVar("_T")


def is_np_shape() -> bool:
    """Whether shapes follow NumPy in this thread."""
    return _native.is_np_shape()


def is_np_array() -> bool:
    """Whether Gluon makes `mx.np` arrays in this thread."""
    return _native.is_np_array()


def set_np_shape(active: bool) -> bool:
    """Sets the shape flag, and returns what it was."""
    if not active and is_np_array():
        raise ValueError("NumPy arrays need NumPy shapes; turn both off with reset_np()")
    return _native.set_np_shape(bool(active))


def set_np(shape: bool = True, array: bool = True) -> None:
    """Turns NumPy mode on for this thread."""
    if array and not shape:
        raise ValueError("NumPy arrays need NumPy shapes, but got array=True and shape=False")
    _native.set_np_shape(bool(shape))
    _native.set_np_array(bool(array))


def reset_np() -> None:
    """Turns NumPy mode off for this thread."""
    set_np(False, False)


def np_shape(active: bool = True) -> contextlib.AbstractContextManager[None]:
    """A `with` block in which the shape flag is `active`."""
    return _native.Swap(_native.modes, np_shape=bool(active))


def np_array(active: bool = True) -> contextlib.AbstractContextManager[None]:
    """A `with` block in which the array flag is `active`."""
    return _native.Swap(_native.modes, np_array=bool(active))


def _within(scope: Callable[[], Any], target: Any) -> Any:
    if inspect.isclass(target):
        for name, member in list(vars(target).items()):
            is_code = inspect.isfunction(member) or type(member) in (property, staticmethod, classmethod)
            if is_code and (name in ("__init__", "__call__") or not name.startswith("__")):
                setattr(target, name, _within(scope, member))
        return target
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(_within(scope, target.__func__))
    if isinstance(target, property):
        get, put, delete = (x and _within(scope, x) for x in (target.fget, target.fset, target.fdel))
        return property(get, put, delete, target.__doc__)
    if not callable(target):
        raise TypeError(f"expected a function or a class to decorate, but got {target!r}")

    @functools.wraps(target)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return target(*args, **kwargs)

    return scoped


def use_np_shape(func: _T) -> _T:
    """Decorates a function, or the methods of a class, to run with the shape flag on."""
    return _within(np_shape, func)


def use_np_array(func: _T) -> _T:
    """Decorates a function, or the methods of a class, to run with the array flag on."""
    return _within(np_array, func)


def use_np(func: _T) -> _T:
    """Decorates a function, or the methods of a class, to run in NumPy mode."""
    return use_np_shape(use_np_array(func))


def get_gpu_count() -> int:
    """`mx.num_gpus`."""
    return num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    """`mx.context.gpu_memory_info`."""
    return gpu_memory_info(gpu_dev_id)


def getenv(name: str) -> str | None:
    """The value of an environment variable, or None."""
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """Sets an environment variable, or with None removes it."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
