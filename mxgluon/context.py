"""Devices."""

from __future__ import annotations

from ._core.backends import backend_for
from ._core.engine import Context, current_context

__all__ = [
    "Context",
    "Device",
    "cpu",
    "cpu_pinned",
    "current_context",
    "current_device",
    "gpu",
    "gpu_memory_info",
    "num_gpus",
]

Device, current_device = Context, current_context


def cpu(device_id: int = 0) -> Context:
    """The CPU. Every id has all the cores, but arrays on different ids do not mix.

    Arrays in pinned and shared memory mix with those on any id.
    """
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """Host memory meant for copies to a GPU."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """An NVIDIA GPU. Naming one that is not there is an error only once it is used."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    """How many GPUs can be used."""
    return backend_for("cuda").num_gpus()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """The free and the total bytes of a GPU's memory."""
    return backend_for("cuda").memory_info(device_id)


Context.__module__ = __name__  # so that pickles hold the public name
