"""Describes one of mxgluon's steps on a GPU by its kernels, so that it can be studied without the GPU."""

from __future__ import annotations

import collections
from collections.abc import Callable

import torch

# The name of a library's kernel may run to thousands of characters.
_NAME_LENGTH = 120


def _on_device(step: Callable[[], object]) -> list[tuple[float, float, str]]:
    """Each kernel's start, duration and name. PyTorch's profiler sees the whole process, graphs included."""
    with torch.profiler.profile() as profile:
        step()
    events = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    return sorted((x.time_range.start, x.time_range.elapsed_us(), x.name[:_NAME_LENGTH]) for x in events)


def tables(kernels: list[tuple[float, float, str]]) -> list[str]:
    if not kernels:
        return ["The device reported no kernels."]
    durations = collections.defaultdict(list)
    for _, duration, name in kernels:
        durations[name].append(duration)
    totals = sorted(((sum(times), len(times), name) for name, times in durations.items()), reverse=True)
    first = kernels[0][0]
    return [
        "## On the device, by kernel: microseconds, launches",
        "\n".join(f"{total:10.1f} {count:5} {name}" for total, count, name in totals),
        "## On the device, in order: start and duration in microseconds",
        "\n".join(f"{start - first:10.1f} {duration:8.1f} {name}" for start, duration, name in kernels),
    ]


def describe(step: Callable[[], object]) -> str:
    import mxgluon as mx

    with mx.profiler.profile() as profile:
        step()
    ours = ["## By kernel", profile.table("kernel"), "## By step", profile.table("step")]
    try:
        return "\n\n".join(ours + tables(_on_device(step)))
    except RuntimeError as error:  # Some machines forbid CUPTI.
        return "\n\n".join([*ours, f"The device could not be profiled: {error}"])
