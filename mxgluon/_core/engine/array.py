"""The array that the front ends build theirs on, and its way in from NumPy and out again."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

import numpy

from ... import _native
from ..backends import backend_for
from ..graph import DType
from ..graph.dtype import ALL
from .context import Context, context_of, native_device
from .dlpack import device_pair, to_dlpack

_A = TypeVar("_A", bound="Array")


class Array(_native.Array):
    """Packed, row-major elements on a device. Its shape and dtype never change."""

    __slots__ = ()
    _numpy: ClassVar[bool] = False  # whether it follows NumPy's conventions
    # A sparse array has no native part, so the cache diverts each call that is given one.
    _is_sparse: ClassVar[bool] = False
    # How the tape adds to a gradient in place: some rows, and an array of its shape.
    _add_rows: ClassVar[Any]
    _add_to: ClassVar[Any]

    @property
    def _dtype(self) -> DType:
        return ALL[self._dtype_code]

    @property
    def _on_tape(self) -> Array:
        """The native array that has this one's history."""
        return self

    @property
    def context(self) -> Context:
        """The device that holds the array."""
        return context_of(self._device)

    def asnumpy(self) -> Any:
        """A copy, as a NumPy array."""
        tracing = _native.current_tracing()
        if tracing is None or not getattr(tracing, "watch", None):
            return self._values()
        return tracing.values_of(self)._values()

    def _values(self) -> Any:
        """`asnumpy` that no trace learns of."""
        result = numpy.empty(self._fixed_shape, ALL[self._dtype_code].numpy)
        self._download(result)
        return result

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        return to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return device_pair(self._device)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device.kind != "cuda":
            raise AttributeError(f"an array on {self.context} has no __cuda_array_interface__")
        return backend_for("cuda").array_interface(self)


def is_sparse(x: Any) -> bool:
    return isinstance(x, Array) and x._is_sparse


def to_numpy(data: Any) -> Any:
    """A copy of one of our arrays, and anything else as `numpy.asarray` gives it."""
    return data.asnumpy() if isinstance(data, Array) else numpy.asarray(data)


def view_of(array: Any) -> Any:
    """The memory of an array on the CPU, as a NumPy array that keeps it. A write goes unnoticed."""
    interface = {
        "data": (array._address, False),
        "shape": array.shape,
        "typestr": numpy.dtype(array.dtype).str,
    }
    return numpy.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def empty(kind: type[_A], shape: tuple[int, ...], dtype: DType, context: Context | None = None) -> _A:
    """An array whose contents are not set."""
    return _native.empty(kind, shape, dtype.code, native_device(context))


def from_numpy(kind: type[_A], source: Any, context: Context | None = None) -> _A:
    """A copy of a NumPy array, with its dtype."""
    dtype = DType.of(source.dtype)
    packed = numpy.asarray(source, dtype.numpy, "C")
    return _native.from_buffer(kind, packed, dtype.code, native_device(context))
