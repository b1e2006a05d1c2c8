"""A report of where a plan puts its intermediate values."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...extras import require
from ...labels import in_html, visible
from .held_memory import HeldMemory, readable, unit_for

_COLOURS = ("#9ecae1", "#fdd0a2", "#a1d99b", "#dadaeb", "#fcbba1", "#c7eae5", "#fff2a8", "#d9d9d9")
_MOST_ROWS = 500  # of a table in a notebook


class Placement(NamedTuple):
    """One buffer of the arena, alive from the step `first` to the step `last`."""

    name: str
    offset: int
    bytes: int
    first: int
    last: int
    tenants: int  # how many values use it in turn, each overwriting the one before


class MemoryPlan:
    """The arena of one call: intermediate values and kernel scratch.

    `arena_bytes` is its size, `peak_live_bytes` the least that any placement could need for this order of
    steps, and `naive_bytes` what it would need with no reuse. `buffers` lists the placements. `held` has the
    weights, their packed forms, and all else that the device holds.
    """

    def __init__(
        self, arena_bytes: int, buffers: Iterable[Placement], held: HeldMemory | None = None
    ) -> None:
        self.arena_bytes, self.held = arena_bytes, held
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
            f"{f'{b.first}-{b.last}':>9}  {b.offset:>10}  {readable(b.bytes):>10}  {b.name}"
            for b in self.buffers
        ]
        return "\n".join([*lines, self._totals(), *(["", repr(self.held)] if self.held else [])])

    def _totals(self) -> str:
        totals = f"arena {readable(self.arena_bytes)}, lower bound {readable(self.peak_live_bytes)}"
        return f"{totals}, without reuse {readable(self.naive_bytes)}"

    def _steps(self) -> int:
        return max((b.last + 1 for b in self.buffers), default=1)

    def plot(self, ax: Any = None) -> Any:
        """Draws each buffer as a box, across its steps and up its offsets, and returns the Matplotlib axes.

        By default they are those of a new figure. A box is named if the name fits.
        """
        if ax is None:
            ax = require("matplotlib.pyplot").subplots(figsize=(9, 4), layout="constrained")[1]
        unit, name = unit_for(self.arena_bytes)
        ax.set(xlim=(0, self._steps()), ylim=(0, 1.04 * max(self.arena_bytes, 1) / unit))
        ax.set(xlabel="step", ylabel=f"offset ({name})")
        ax.set_title(self._totals(), fontsize="medium")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.axhline(self.peak_live_bytes / unit, color="#555555", linestyle="--", linewidth=0.8)
        rectangle, font = (
            require("matplotlib.patches").Rectangle,
            require("matplotlib.font_manager").FontProperties(size=7),
        )
        measure = require("matplotlib.textpath").TextToPath().get_text_width_height_descent
        for i, b in enumerate(self.buffers):
            x, y, width, height = b.first, b.offset / unit, b.last + 1 - b.first, b.bytes / unit
            look = {"facecolor": _COLOURS[i % len(_COLOURS)], "edgecolor": "#555555", "linewidth": 0.4}
            box = ax.add_patch(rectangle((x, y), width, height, **look))
            across, up = box.get_window_extent().size * 72 / ax.figure.dpi
            if min(across, up) < 8:
                continue
            for text in dict.fromkeys([visible(b.name), visible(b.name).partition(" ")[0]]):
                length = measure(text, font, False)[0] + 4
                if length <= max(across, up):
                    plain = {"parse_math": False, "usetex": False, "fontproperties": font}
                    angle = 0 if length <= across else 90
                    ax.text(
                        x + width / 2, y + height / 2, text, ha="center", va="center", rotation=angle, **plain
                    )
                    break
        return ax

    def _repr_html_(self) -> str:
        """The picture of `plot`, with no Matplotlib and with a box's name under the pointer; the table."""
        across, up = 720 / self._steps(), 200 / max(self.arena_bytes, 1)
        boxes = "".join(
            f'<rect x="{b.first * across:.1f}" y="{200 - (b.offset + b.bytes) * up:.1f}" '
            f'width="{(b.last + 1 - b.first) * across:.1f}" height="{b.bytes * up:.1f}" '
            f'fill="{_COLOURS[i % len(_COLOURS)]}">'
            f"<title>{html.escape(visible(b.name))}: {readable(b.bytes)}</title></rect>"
            for i, b in enumerate(self.buffers)
        )
        rows = "".join(
            f"<tr><td>{b.first}-{b.last}</td><td>{b.offset}</td><td>{readable(b.bytes)}</td>"
            f'<td style="text-align:left">{in_html(b.name)}</td></tr>'
            for b in self.buffers[:_MOST_ROWS]
        )
        count = f"{len(self.buffers)} buffers" + f", the first {_MOST_ROWS}" * (
            len(self.buffers) > _MOST_ROWS
        )
        held = f"<pre>{html.escape(repr(self.held))}</pre>" if self.held else ""
        return (
            f"<div><p>Memory plan: {self._totals()}. Steps run across, and offsets up.</p>"
            f'<svg viewBox="0 0 720 200" width="720" style="max-width:100%" stroke="#555" stroke-width="0.4">'
            f"{boxes}</svg><details><summary>{count}</summary><table><tr><th>steps</th><th>offset</th>"
            f'<th>size</th><th style="text-align:left">written by</th></tr>{rows}</table></details>'
            f"{held}</div>"
        )
