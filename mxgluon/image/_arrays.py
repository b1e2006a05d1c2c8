"""Between NumPy's arrays and the two kinds of ours."""

from __future__ import annotations

from typing import Any

from .. import _native
from .._core.engine import Context, to_numpy
from .._core.engine.array import from_numpy
from ..ndarray import NDArray
from ..numpy import ndarray


def kind_in_use() -> Any:
    """The class of arrays that NumPy mode asks for."""
    return ndarray if _native.is_np_array() else NDArray


def loaded(values: Any) -> Any:
    """A NumPy array as data on the CPU, of the kind that NumPy mode asks for."""
    return from_numpy(kind_in_use(), values, Context("cpu"))


def like(model: Any, values: Any) -> Any:
    """`values` with the kind, dtype and device of `model`."""
    kind = ndarray if model._numpy else NDArray
    return from_numpy(kind, to_numpy(values).astype(model.dtype, copy=False), model.context)


def as_float(image: Any) -> Any:
    """An image of integers as float32, and any other as it is."""
    return image if image._dtype.is_float else image.astype("float32")
