"""What `explain` prints."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ...graph import Graph, Origin, Phase
from ...labels import columns, visible
from .held_memory import HeldMemory
from .steps import KernelCall

_TITLES = {
    Phase.PREPARE: "Prepare (runs again only when a parameter changes)",
    Phase.FORWARD: "Forward",
    Phase.BACKWARD: "Backward",
}
_MOST_SHOWN = 12


def _few(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_SHOWN
    return ", ".join(names[:_MOST_SHOWN]) + f" and {rest} more" * (rest > 0)


def _short(origin: Origin) -> str:
    return f"{origin.op} in {origin.block}" if origin.block else origin.op


def _row(index: int, call: KernelCall, packed_bytes: int) -> list[str]:
    kernel = call.kernel + (f"({_few(call.work)})" if call.work else "")
    implementation = call.implementation + ", packed weights" * (packed_bytes > 0)
    fused = _few([_short(origin) for origin in call.origins[1:]])
    return [str(index), _short(call.origins[0]), kernel, implementation, call.shapes, fused]


class Explanation(str):
    """The text that was printed.

    `steps` lists its kernel calls, and `cause` is that of the last recompilation.
    """

    steps: list[KernelCall]
    cause: str | None

    @classmethod
    def of(
        cls, rows: Sequence[Any], arena_bytes: int, held: HeldMemory, history: str, cause: str | None
    ) -> Explanation:
        steps = [(index, KernelCall.from_native(row), packed) for index, row, packed in rows]
        lines = [
            f"Kernel calls: {len(steps)}. Arena: {arena_bytes:,} bytes. Unmarked data is row-major float32."
        ]
        for phase, group in itertools.groupby(steps, lambda step: step[1].phase):
            heading = ["step", "from", "kernel", "implementation", "operands", "fused into it"]
            lines += ["", _TITLES[phase], columns([heading, *(_row(*step) for step in group)], numbers=1)]
        self = cls("\n".join([*lines, "", "Memory", repr(held), "", visible(history)]))
        self.steps, self.cause = [call for _, call, _ in steps], cause
        return self

    @classmethod
    def without_program(cls, text: str, cause: str) -> Explanation:
        """That of a call which runs as Python."""
        self = cls(visible(text))
        self.steps, self.cause = [], cause
        return self

    def with_note(self, note: str) -> Explanation:
        return self._with_text(f"{self}\n{visible(note)}")

    def with_passes(self, graphs: Sequence[tuple[str, Graph]]) -> Explanation:
        """Begins with the graph after each pass that changed it."""
        sections = []
        for text, passes in itertools.groupby(graphs, key=lambda result: repr(result[1])):
            name, *idle = (name for name, _ in passes)
            sections.append("\n".join([f"After {name}", *map(visible, text.splitlines())]))
            sections += [f"No change from {', '.join(idle)}."] if idle else []
        return self._with_text("\n\n".join([*sections, self]))

    def _with_text(self, text: str) -> Explanation:
        longer = Explanation(text)
        longer.steps, longer.cause = self.steps, self.cause
        return longer

    def __repr__(self) -> str:  # Brief, since a prompt would otherwise show the text a second time.
        return f"<explanation of {len(self.steps)} kernel calls>"
