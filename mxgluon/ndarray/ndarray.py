"""The classic array, and its ways in from Python and out again."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy

from .. import _native, autograd
from .._core import engine
from .._core.engine import REGISTRY, Array, Context, Tracer, current_tracing, leaves, map_leaves
from .._core.engine.context import native_device
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.graph import DType
from .._core.graph.dtype import float32
from .._core.ops import loss_scale
from ._methods import Methods

__all__ = ["NDArray", "array", "waitall"]

_A = TypeVar("_A", bound="NDArray")


def on_host(tree: Any) -> Any:
    """The same nested arguments, with NumPy arrays for ours."""
    return map_leaves(lambda x: x.asnumpy() if isinstance(x, Array) else x, tree)


class NDArray(Methods, Array):
    """An array on a device, with MXNet's classic conventions. `nd.array` makes one."""

    __slots__ = ()
    writable = True

    def asscalar(self) -> Any:
        """The only element, as a NumPy scalar."""
        if self.size != 1:
            raise ValueError(f"expected an array of one element, but its shape is {self.shape}")
        return self.asnumpy().reshape(())[()]

    def item(self, *position: Any) -> Any:
        """The only element, or the one at a position, as a Python number."""
        number = None if position else self._as_number()
        return self.asnumpy().item(*position) if number is None else number

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        lists = self._as_lists()
        return self.asnumpy().tolist() if lists is None else lists

    def __bool__(self) -> bool:
        if (number := self._as_number()) is not None:
            return bool(number)
        if self.size > 1:
            raise ValueError(f"an array of shape {self.shape} has no single truth value")
        return self.size == 1 and bool(self.item())

    def _number(self) -> Any:
        if self.size != 1:
            raise TypeError(f"only an array of one element is a number, but the shape is {self.shape}")
        return self.item()

    def __float__(self) -> float:
        return float(self._as_number() or self._number())

    def __int__(self) -> int:
        return int(self._as_number() or self._number())

    def __index__(self) -> int:
        return operator.index(self._as_number() or self._number())

    def __format__(self, spec: str) -> str:
        return format(self._number(), spec) if spec else str(self)

    def __repr__(self) -> str:
        return f"\n{self.asnumpy()}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("NumPy gets a copy of an array; to share memory, use numpy.from_dlpack")
        return numpy.asarray(self.asnumpy(), dtype)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = with_out_by_keyword(function, args, kwargs)
        if any(isinstance(x, Array) for x in leaves(_written_by(function, args, kwargs))):
            return NotImplemented
        return getattr(function, "_implementation", function)(*on_host(args), **on_host(kwargs))

    def __reduce__(self) -> tuple[Any, ...]:
        return engine.from_numpy, (type(self), self.asnumpy(), self.context)

    def __copy__(self: _A) -> _A:
        if current_tracing():
            return self.detach().copy()
        result = engine.empty(type(self), self.shape, self._dtype, self.context)
        result._copy_from(self)
        return result

    def __deepcopy__(self: _A, memo: Any) -> _A:
        return self.__copy__()

    def as_in_context(self, context: Context) -> Any:
        """The array itself if it is on this device, and otherwise a copy there."""
        device = native_device(context)
        if device is self._device:
            return self
        if watch := getattr(current_tracing(), "watch", None):  # The copy is a constant of the trace.
            watch.saw_values(self)
        return self._moved(device)

    def as_np_ndarray(self) -> Any:
        """The same memory, as an `mx.np` array."""
        return self._as_flavour(True)

    def as_nd_ndarray(self) -> Any:
        """The same memory, as a classic array."""
        return self._as_flavour(False)

    def _as_flavour(self, numpy_style: bool) -> Any:
        if self._numpy == numpy_style:
            return self
        if tracing := current_tracing():
            symbol: Any = tracing.tracer(self)
            return symbol._as_flavour(numpy_style)
        return self._alias(FLAVOURS[numpy_style][0], False)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule of the array's memory."""
        return self.__dlpack__()

    to_dlpack_for_write = to_dlpack_for_read

    def wait_to_read(self) -> None:
        """Returns once the array has been computed."""
        self._device.synchronize()

    def detach(self) -> Any:
        """The same memory, cut off from what was recorded."""
        return super().detach() if current_tracing() else self._alias(type(self), True)

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Makes the array a variable, whose gradient `backward` will "write" or "add" to `grad`.

        `stype` is the gradient's storage type, by default the array's own.
        """
        from .._sparse.array import kind_of

        if (stype := stype or self.stype) != "default":
            zeros = kind_of(stype)._zeros(self.shape, self._dtype, self.context)
        else:
            with engine.untraced(), autograd.pause():
                zeros = REGISTRY["_npi_zeros"](self.shape, self._dtype.name, ctx=self.context)
        autograd.mark_variables(self, zeros._alias(FLAVOURS[self._numpy][0], True), grad_req)

    def tostype(self, stype: str) -> Any:
        """A copy in the storage type "default", "row_sparse" or "csr". In a trace, all are dense."""
        from .._sparse.array import to_stype

        return super().tostype(stype) if current_tracing() else to_stype(self, stype)

    @property
    def grad(self) -> Any:
        """The gradient array of a variable; otherwise None."""
        if watch := getattr(current_tracing(), "watch", None):
            watch.saw_gradient(self)
        return self._grad

    def backward(
        self, out_grad: NDArray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """`autograd.backward` from this array, whose own gradient is `out_grad`, by default ones."""
        if out_grad is None and not loss_scale.is_used:
            _native.backward((self._on_tape,), (None,), bool(retain_graph))
        else:
            autograd.backward(self, [out_grad], retain_graph, train_mode)


# NumPy's functions that change their first argument, with its name.
_WRITERS: dict[Any, str] = dict.fromkeys((numpy.put, numpy.putmask, numpy.fill_diagonal), "a")
_WRITERS |= {numpy.copyto: "dst", numpy.place: "arr", numpy.put_along_axis: "arr"}
# Those that take `out` by position, and of which older releases of NumPy give no signature.
_BUILT_IN = {numpy.concatenate: ("arrays", "axis", "out"), numpy.dot: ("a", "b", "out")}


@functools.lru_cache(maxsize=1024)
def _positions(function: Any) -> tuple[str, ...]:
    with contextlib.suppress(ValueError):
        parameters = inspect.signature(function).parameters.values()
        return tuple(x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD))
    return _BUILT_IN.get(function, ())


def with_out_by_keyword(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The same call of one of NumPy's functions, with keywords from `out` on."""
    names = _positions(function)
    first = names.index("out") if "out" in names else len(args)
    return args[:first], dict(zip(names[first:], args[first:])) | kwargs


def _written_by(function: Any, args: Any, kwargs: Any) -> Any:
    """The arguments that NumPy's function changes. Of our arrays it would get copies."""
    if function in _WRITERS:
        return args[0] if args else kwargs.get(_WRITERS[function])
    if function is numpy.nan_to_num:
        given = dict(zip(_positions(function), args)) | kwargs
        return None if given.get("copy", True) else given["x"]
    return kwargs.get("out")


def converted(kind: type[NDArray], source: Any, dtype: DType, context: Context | None) -> Any:
    """A new array of this kind and dtype, from an array or whatever NumPy can read."""
    if isinstance(source, (Array, Tracer)):
        given: Any = source
        if isinstance(source, Array) and not current_tracing():
            given = given.as_in_context(context or engine.current_context())
        return REGISTRY["Cast"](given._as_flavour(kind._numpy), dtype.name, ctx=context)
    data = numpy.asarray(source, dtype.numpy)
    tracing = current_tracing()
    if tracing is None:
        return engine.from_numpy(kind, data, context)
    # Each call must start from these values, whatever the last one wrote.
    device = engine.context.context_of(tracing.device) if tracing.device else None
    return REGISTRY["_copy"](engine.from_numpy(kind, data, context or device))


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of an array, a NumPy array or nested lists. Only our own arrays keep their dtype unasked.

    A sparse array stays sparse, and one of SciPy's becomes csr, with its dtype.
    """
    if hasattr(source_array, "tocsr"):
        from . import sparse

        return sparse.array(source_array, ctx, dtype)
    natural = source_array._dtype if isinstance(source_array, (Array, Tracer)) else float32
    return converted(NDArray, source_array, natural if dtype is None else DType.of(dtype), ctx)


def waitall() -> None:
    """Returns once every device has finished its work."""
    gpus = sys.modules.get("mxgluon._core.backends.cuda.devices")  # The CPU is always done.
    for device in list(gpus._devices.values()) if gpus else ():
        device.synchronize()
