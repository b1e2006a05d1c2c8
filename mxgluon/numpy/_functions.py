"""The functions of `mx.np` that are no operators: they answer in Python values, or choose among operators."""

from __future__ import annotations

from typing import Any

import numpy

from .._core.engine import REGISTRY, Context
from .._core.graph import DType, Value
from .._core.ops.arguments import promoted_dtype
from ..ndarray._methods import Methods
from .multiarray import array, asarray

__all__ = [
    "allclose",
    "array_equal",
    "broadcast_arrays",
    "can_cast",
    "fliplr",
    "flipud",
    "genfromtxt",
    "may_share_memory",
    "ndim",
    "promote_types",
    "result_type",
    "shape",
    "shares_memory",
    "size",
    "where",
]


def shape(a: Any) -> tuple[int, ...]:
    """The sizes of the axes."""
    return a.shape if isinstance(a, Methods) else numpy.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> int:
    """The number of elements, in all or along one axis."""
    return asarray(a).size if axis is None else shape(a)[axis]


def result_type(*arrays_and_dtypes: Any) -> Any:
    """The dtype in which operators combine these arrays, dtypes and numbers.

    Floats are not widened for ints.
    """
    operands = [x if type(x) in (int, float) else Value((), _dtype_of(x)) for x in arrays_and_dtypes]
    return promoted_dtype(operands).numpy


def _dtype_of(x: Any) -> DType:
    return DType.of(type(x) if isinstance(x, (bool, numpy.generic)) else x)


def promote_types(type1: Any, type2: Any) -> Any:
    """`result_type` of two dtypes."""
    return result_type(type1, type2)


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether NumPy's rule `casting` lets an array, or a dtype, become the dtype `to`."""
    return numpy.can_cast(_dtype_of(from_).numpy, DType.of(to).numpy, casting)


def where(condition: Any, x: Any = None, y: Any = None, **common: Any) -> Any:
    """`x` where `condition` is not zero, and `y` elsewhere. With neither, `nonzero(condition)`."""
    if x is None and y is None:
        return REGISTRY["_np_nonzero"](condition, **common)
    return REGISTRY["_np_where"](condition, x, y, **common)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(REGISTRY["_np_isclose"](a, b, rtol, atol, equal_nan).all())


def array_equal(a1: Any, a2: Any) -> bool:
    """Whether two arrays have the same shape and elements."""
    return shape(a1) == shape(a2) and bool(REGISTRY["_np_all"](REGISTRY["_np_equal"](a1, a2)))


def broadcast_arrays(*args: Any) -> list[Any]:
    """The arrays, each repeated to the shape that they broadcast to."""
    common = numpy.broadcast_shapes(*(tuple(map(int, shape(x))) for x in args))
    return [REGISTRY["_np_broadcast_to"](x, common) for x in args]


def flipud(m: Any) -> Any:
    """Reverses the first axis."""
    return REGISTRY["_np_flip"](m, 0)


def fliplr(m: Any) -> Any:
    """Reverses the second axis."""
    return REGISTRY["_np_flip"](m, 1)


def shares_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    """Whether two arrays have an element in the same place."""
    ends = [x._address + x.size * x._dtype.itemsize for x in (a, b)]
    is_one_memory = a._device is b._device or a._device.kind == b._device.kind == "cpu"
    return is_one_memory and max(a._address, b._address) < min(ends)


may_share_memory = shares_memory


def genfromtxt(*args: Any, ctx: Context | None = None, **kwargs: Any) -> Any:
    """Reads a text table with `numpy.genfromtxt`."""
    return array(numpy.genfromtxt(*args, **kwargs), ctx=ctx)
