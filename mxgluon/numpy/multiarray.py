"""The NumPy-style array, and how it meets NumPy itself."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy

from .. import _native
from .._core.engine import Array, Context, Op, Tracer, dlpack, leaves, map_leaves
from .._core.errors import MXNetError
from .._core.graph import DType
from .._core.graph.dtype import float32
from ..ndarray import _interop
from ..ndarray.ndarray import NDArray, converted, on_host, with_out_by_keyword
from ._methods import NumpyMethods

__all__ = ["array", "asarray", "from_dlpack", "from_numpy", "ndarray"]


# Whoever asks NumPy these means its own dtypes and rules.
_ABOUT_DTYPES = numpy.result_type, numpy.can_cast


def _our_own(module: str, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The function of `mx.np` that stands for one of NumPy's, if there is one that takes these arguments."""
    function = getattr(sys.modules.get(f"mxgluon.{module}"), name, None)
    try:
        signature = function.signature if isinstance(function, Op) else inspect.signature(function)  # type: ignore[arg-type]
        signature.bind(*args, **{key: value for key, value in kwargs.items() if key != "out"})
    except (TypeError, ValueError):
        return None
    return function


class ndarray(NumpyMethods, NDArray):
    """An array on a device, with NumPy's conventions. `np.array` makes one."""

    __slots__ = ()
    _numpy = True

    def __repr__(self) -> str:
        data = self.asnumpy()
        extras = [] if data.dtype.name in ("float32", "bool") else [f"dtype={data.dtype}"]
        extras += [] if data.size or data.ndim == 1 else [f"shape={data.shape}"]
        extras += [] if self.context.device_type == "cpu" else [f"ctx={self.context}"]
        return f"array({', '.join([numpy.array2string(data, separator=', ', prefix='array('), *extras])})"

    def __str__(self) -> str:
        return f"{self.asnumpy()}" + ("" if self.context.device_type == "cpu" else f" @{self.context}")

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def _beside(self, tree: Any) -> Any:
        return map_leaves(lambda x: array(x, ctx=self.context) if isinstance(x, numpy.ndarray) else x, tree)

    def _refuse_to_lose_gradients(self, name: str, arguments: Any) -> None:
        if _native.is_recording() and any(
            isinstance(x, Array) and x._requires_grad for x in leaves(arguments)
        ):
            raise MXNetError(f"mx.np has no {name} with these arguments, and NumPy's own cannot be recorded")

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = with_out_by_keyword(function, args, kwargs)
        kwargs = {key: x for key, x in kwargs.items() if key != "out" or x is not None}
        on_numpy = isinstance(kwargs.get("out"), numpy.ndarray) or function in _ABOUT_DTYPES
        if not on_numpy and (ours := _our_own(function.__module__, function.__name__, args, kwargs)):
            return ours(*self._beside(args), **self._beside(kwargs))
        self._refuse_to_lose_gradients(function.__name__, (args, kwargs))
        return super().__array_function__(function, types, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        outs = kwargs.get("out", ())
        if method == "__call__" and len(outs) <= 1 and not any(isinstance(x, numpy.ndarray) for x in outs):
            if ours := _our_own("numpy", ufunc.__name__, inputs, kwargs):
                return ours(
                    *self._beside(inputs), **self._beside(kwargs) | ({"out": outs[0]} if outs else {})
                )
        if any(isinstance(x, Array) for x in outs) or (method == "at" and isinstance(inputs[0], Array)):
            return NotImplemented
        self._refuse_to_lose_gradients(ufunc.__name__, inputs)
        return getattr(ufunc, method)(*on_host(inputs), **on_host(kwargs))


def array(
    object: Any, dtype: Any = None, ctx: Context | None = None, device: Context | None = None
) -> ndarray:
    """A copy of an array, which keeps its dtype unless told, or of nested lists, which become float32."""
    if dtype is None:
        dtype = object if isinstance(object, (Array, Tracer, numpy.ndarray, numpy.generic)) else float32
    return converted(ndarray, object, DType.of(dtype), ctx or device)


def asarray(
    obj: Any, dtype: Any = None, ctx: Context | None = None, device: Context | None = None
) -> ndarray:
    """`array`, without the copy where it can be spared."""
    if not isinstance(obj, (Array, Tracer)):
        return array(obj, dtype, ctx, device)
    given: Any = obj
    return (
        given.as_np_ndarray().astype(dtype or given, copy=False).as_in_context(ctx or device or given.context)
    )


def from_dlpack(x: Any) -> ndarray:
    """An array on the memory of an object that has `__dlpack__`, or of a DLPack capsule."""
    return dlpack.from_dlpack(ndarray, x)


def from_numpy(ndarray: Any, zero_copy: bool = True) -> Any:
    """An array on the memory of a contiguous NumPy array. Without `zero_copy`, a copy of any."""
    return _interop.from_numpy(ndarray, zero_copy).as_np_ndarray()
