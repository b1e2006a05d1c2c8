"""Shares GPU memory with other libraries, and orders their streams with ours."""

from __future__ import annotations

from typing import Any

import numpy

from .... import _native
from ...graph import DType
from ..operand import dense_strides
from .devices import device

# In both protocols: CUDA's legacy default stream, which is ours; and in DLPack, "order nothing".
_OURS, _UNORDERED = 1, -1


def dlpack_stream(gpu: _native.Gpu) -> int:
    """The stream that a producer must make its array ready on."""
    return _OURS


def hand_over(gpu: _native.Gpu, stream: int | None) -> None:
    """Makes a consumer's stream wait for our work so far."""
    if stream is not None and (not isinstance(stream, int) or stream < _UNORDERED):
        raise ValueError(f"expected a CUDA stream's handle, or -1, but got {stream!r}")
    if stream not in (None, 0, _OURS, _UNORDERED):
        gpu.order(_OURS, stream)


def array_interface(array: Any) -> dict[str, Any]:
    """Version 3 of `__cuda_array_interface__`."""
    if array._dtype.name == "bfloat16":
        raise AttributeError("__cuda_array_interface__ has no name for bfloat16; use DLPack")
    array._mark_shared()
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": array._dtype.numpy.str,
        "data": (array._address if array.size else 0, False),
        "strides": None,
        "stream": _OURS,
    }


def borrow(kind: Any, source: Any) -> Any:
    """An array of `kind` on the memory of an object that has `__cuda_array_interface__`."""
    interface = source.__cuda_array_interface__
    shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
    named = numpy.dtype(interface["typestr"])
    dtype = DType.of(named)
    if read_only or interface.get("mask") is not None or not named.isnative or address % dtype.itemsize:
        raise BufferError("only a writable, unmasked, aligned array in native byte order can be shared")
    if 0 in shape:
        return _native.empty(kind, shape, dtype.code, device("gpu", 0))
    axes = zip(shape, interface.get("strides") or (), dense_strides(shape))
    if any(size > 1 and given != packed * dtype.itemsize for size, given, packed in axes):
        raise BufferError("only a contiguous, row-major array can be shared; make it contiguous first")
    gpu = device("gpu", _native.cuda_device_of(address))
    if (stream := interface.get("stream")) not in (None, _OURS):
        gpu.order(stream, _OURS)
    return _native.cuda_borrow(kind, shape, dtype.code, gpu, address, source)
