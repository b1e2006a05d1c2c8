"""MXNet's error type, and the type lists and helpers that code written for it imports."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import numpy

from ._core.errors import MXNetError

__all__ = [
    "MXNetError",
    "NotImplementedForSymbol",
    "data_dir",
    "integer_types",
    "mx_real_t",
    "numeric_types",
    "py_str",
    "string_types",
]

string_types = (str,)
integer_types = (int, numpy.integer)
numeric_types = (float, int, numpy.generic)
mx_real_t = numpy.float32
NDArrayHandle = ctypes.c_void_p  # Published packages import it. Nothing here takes one.


def py_str(text: bytes) -> str:
    """Decodes UTF-8."""
    return text.decode()


class NotImplementedForSymbol(MXNetError, NotImplementedError):
    """Something that only an array with values can do was asked of a symbol."""


def _as_list(obj: Any) -> Any:
    """A list or tuple as it is, and anything else in a list. Published packages import it."""
    return obj if isinstance(obj, (list, tuple)) else [obj]


def data_dir() -> str:
    """The folder of data sets and models: `$MXNET_HOME`, or else ~/.mxnet."""
    return os.path.expanduser(os.environ.get("MXNET_HOME") or os.path.join("~", ".mxnet"))
