"""A report of where a plan puts its intermediate values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Placement(NamedTuple):
    """One buffer of the arena, alive from the step `first` to the step `last`."""

    name: str
    offset: int
    bytes: int
    first: int
    last: int
    tenants: int  # how many values use it in turn, each overwriting the one before


def _readable(count: int) -> str:
    for unit, name in (1e9, "GB"), (1e6, "MB"), (1e3, "kB"):
        if count >= unit:
            return f"{count / unit:.2f} {name}"
    return f"{count} B"


class MemoryPlan:
    """The arena of one call: intermediate values and kernel scratch, but not inputs, outputs or weights.

    `arena_bytes` is its size, `peak_live_bytes` the least that any placement could need for this order of
    steps, and `naive_bytes` what it would need with no reuse. `buffers` lists the placements.
    """

    def __init__(self, arena_bytes: int, buffers: Iterable[Placement]) -> None:
        self.arena_bytes = arena_bytes
        self.buffers = sorted(buffers, key=lambda buffer: (buffer.first, buffer.offset))
        self.naive_bytes = sum(buffer.bytes * buffer.tenants for buffer in self.buffers)
        changes = [(b.first, b.bytes) for b in self.buffers] + [(b.last + 1, -b.bytes) for b in self.buffers]
        live = self.peak_live_bytes = 0
        for _, change in sorted(changes):
            live += change
            self.peak_live_bytes = max(self.peak_live_bytes, live)

    def __repr__(self) -> str:
        lines = [f"{'steps':>9}  {'offset':>10}  {'size':>10}  written by"]
        lines += [
            f"{f'{b.first}-{b.last}':>9}  {b.offset:>10}  {_readable(b.bytes):>10}  {b.name}"
            for b in self.buffers
        ]
        totals = f"arena {_readable(self.arena_bytes)}, lower bound {_readable(self.peak_live_bytes)}"
        return "\n".join([*lines, f"{totals}, without reuse {_readable(self.naive_bytes)}"])
