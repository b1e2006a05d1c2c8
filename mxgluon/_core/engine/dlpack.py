"""Sharing memory with other libraries through DLPack."""

from __future__ import annotations

from typing import Any

from ... import _native
from ..backends import backend_for
from .context import Context, native_device

_CPU, _CUDA, _CUDA_HOST = 1, 2, 3  # DLDeviceType


def device_pair(device: _native.Device) -> tuple[int, int]:
    return (_CUDA, device.index) if device.kind == "cuda" else (_CPU, 0)


def _find_device(device_type: int, index: int) -> _native.Device:
    if device_type not in (_CPU, _CUDA, _CUDA_HOST):
        raise BufferError(
            f"expected an array on the CPU or on a CUDA device, but got the DLPack device type {device_type}"
        )
    return native_device(Context("gpu", index) if device_type == _CUDA else Context("cpu"))


def to_dlpack(array: Any, stream: int | None, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """The work of `__dlpack__`."""
    original = array
    if dl_device is not None and tuple(dl_device) != device_pair(array._device):
        if copy is False:
            raise BufferError(
                f"an array on {array.context} cannot be shared with the DLPack device {dl_device}"
            )
        array = array._moved(_find_device(*dl_device))
    elif copy:
        array = array._moved(array._device)
    device = array._device
    if device.kind == "cuda":
        backend_for("cuda").hand_over(device, stream)
    versioned = max_version is not None and max_version[0] >= 1
    return _native.to_dlpack(array, device_pair(device)[0], versioned, array is not original)


def from_dlpack(kind: Any, source: Any) -> Any:
    """An array of `kind` on the memory of a capsule, or of an object that has `__dlpack__`."""
    if hasattr(source, "__dlpack__"):
        device = _find_device(*source.__dlpack_device__())
        ordering = {"stream": backend_for("cuda").dlpack_stream(device)} if device.kind == "cuda" else {}
        try:
            source = source.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:  # A producer from before version 1.
            source = source.__dlpack__(**ordering)
    elif hasattr(source, "__cuda_array_interface__"):
        return backend_for("cuda").borrow(kind, source)
    return _native.from_dlpack(kind, source, _find_device)
