"""A report of what a device's memory is spent on."""

from __future__ import annotations

from dataclasses import dataclass

from ...labels import columns


def unit_for(count: int) -> tuple[float, str]:
    return next((x for x in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= x[0]), (1, "B"))


def readable(count: int) -> str:
    unit, name = unit_for(count)
    return f"{count / unit:.2f} {name}" if unit > 1 else f"{count} B"


_PARTS = {
    "weights": "this call's weights, in plain form",
    "packed": "its packed weights",
    "prepared": "its prepared values",
    "other_forms": "packed and prepared for other calls",
    "other_arrays": "other arrays, and arenas that await backward",
    "idle_arenas": "arenas kept by static_alloc",
    "plans": "plans (an estimate)",
    "pool_cache": "freed, and kept for reuse",
}


@dataclass(frozen=True, repr=False)
class HeldMemory:
    """The bytes that mxgluon holds on a call's device now. The first eight fields add up to `total`.

    `dropped` is the size of the call's weights that have only a packed form. `to_make` and `to_drop` are what
    the call would pack or prepare, and the plain weights that it would then free.
    """

    weights: int
    packed: int
    prepared: int
    other_forms: int
    other_arrays: int
    idle_arenas: int
    plans: int
    pool_cache: int
    dropped: int
    to_make: int
    to_drop: int

    @property
    def total(self) -> int:
        return sum(getattr(self, name) for name in _PARTS)

    def __repr__(self) -> str:
        rows = [[readable(size), label] for name, label in _PARTS.items() if (size := getattr(self, name))]
        lines = [columns([[readable(self.total), "held on the device"], *rows], numbers=1)]
        if self.dropped:
            lines.append(f"{readable(self.dropped)} of weights have only their packed form.")
        if self.to_make:
            freed = f", and free {readable(self.to_drop)} of plain weights" * (self.to_drop > 0)
            lines.append(f"The call will pack or prepare {readable(self.to_make)}{freed}.")
        return "\n".join(lines)
