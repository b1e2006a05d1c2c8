"""Dropout and shortcuts for cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._base import HybridRecurrentCell, as_steps, finished, operators, time_axis
from ._combined import BidirectionalCell, Wrapper


class DropoutCell(HybridRecurrentCell):
    """Dropout as a cell with no state, to put between other cells. Each step draws a new mask.

    Args:
        rate: The share of elements that are set to zero in training.
        axes: The axes along which the mask is shared.
        prefix: As for `Block`.
        params: As for `Block`.
    """

    def __init__(
        self, rate: float, axes: Sequence[int] = (), prefix: str | None = None, params: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return []

    def _output_like(self, x: Any) -> Any:
        return x

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return F.Dropout(inputs, p=self._rate, axes=self._axes) if self._rate else inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        listed = isinstance(inputs, (list, tuple))
        if merge_outputs or (merge_outputs is None and not listed):
            # Here `axes` are those of the whole sequence.
            whole = operators(inputs).stack(*inputs, axis=time_axis(layout)) if listed else inputs
            return self(whole, [])
        return super().unroll(length, inputs, [], layout, False, valid_length)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"


class ModifierCell(Wrapper, HybridRecurrentCell):
    """The base of cells that wrap another cell, and have its parameters and states.

    Args:
        base_cell: The cell to wrap.
    """

    def __init__(self, base_cell: Any) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    @property
    def _cells(self) -> list[Any]:
        return [self.base_cell]

    @property
    def params(self) -> Any:
        """Those of `base_cell`."""
        return self.base_cell.params

    def _output_like(self, x: Any) -> Any:
        return self.base_cell._output_like(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"


class ResidualCell(ModifierCell):
    """Adds a cell's input to its output. The two must have the same shape.

    Args:
        base_cell: The cell to wrap.
    """

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return output + inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        steps = as_steps(inputs, length, layout)
        outputs, states = self.base_cell.unroll(length, steps, begin_state, layout, False, valid_length)
        return finished([y + x for y, x in zip(outputs, steps)], layout, merge_outputs, valid_length), states


class _Remembering(ModifierCell):
    """Keeps arrays from step to step, until `reset`."""

    def __init__(self, base_cell: Any) -> None:
        super().__init__(base_cell)
        self._memory: dict[str, Any] = {}

    def _keeps_sequence_state(self) -> bool:
        return True

    def reset(self) -> None:
        super().reset()
        self._memory.clear()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_memory": {}}


def zoned_out(F: Any, new: Any, old: Any, rate: float) -> Any:
    """`new`, in training with this share of its elements from `old`, which before the first step is None."""
    if not rate:
        return new
    return F.where(F.Dropout(F.ones_like(new), p=rate), new, F.zeros_like(new) if old is None else old)


class ZoneoutCell(_Remembering):
    """In training, random elements of a cell's output and states keep their values from the previous step.

    Args:
        base_cell: The cell to wrap. It cannot be a `BidirectionalCell`.
        zoneout_outputs: The share of the output's elements that keep their values.
        zoneout_states: The same, for the states.
    """

    def __init__(self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        if isinstance(base_cell, BidirectionalCell):
            raise ValueError(
                "a BidirectionalCell takes no single steps: apply ZoneoutCell to the cells inside it"
            )
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, new_states = self.base_cell(inputs, states)
        if self.zoneout_outputs:
            previous = self._memory.get("output")
            output = self._memory["output"] = zoned_out(F, output, previous, self.zoneout_outputs)
        return output, [zoned_out(F, new, old, self.zoneout_states) for new, old in zip(new_states, states)]

    def __repr__(self) -> str:
        rates = f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}"
        return f"{type(self).__name__}({rates}, {self.base_cell})"


class VariationalDropoutCell(_Remembering):
    """Dropout around a cell, with the same masks for every step of a sequence.

    If you take the steps yourself, call `reset` between sequences.

    Args:
        base_cell: The cell to wrap.
        drop_inputs: The rate of dropout on its input.
        drop_states: The rate on its first state, which for an LSTM is `h`.
        drop_outputs: The rate on its output.
    """

    def __init__(
        self, base_cell: Any, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        if drop_states and isinstance(base_cell, BidirectionalCell):
            raise ValueError(
                "a BidirectionalCell takes no single steps: drop the states of the cells inside it"
            )
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def _dropped(self, F: Any, role: str, x: Any) -> Any:
        if not (rate := getattr(self, f"drop_{role}")):
            return x
        if role not in self._memory:
            self._memory[role] = F.Dropout(F.ones_like(x), p=rate)
        return x * self._memory[role]

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        states = [self._dropped(F, "states", state) if i == 0 else state for i, state in enumerate(states)]
        output, states = self.base_cell(self._dropped(F, "inputs", inputs), states)
        return self._dropped(F, "outputs", output), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        self.reset()
        F = operators(inputs)
        steps = [self._dropped(F, "inputs", x) for x in as_steps(inputs, length, layout)]
        outputs, states = self.base_cell.unroll(length, steps, begin_state, layout, False, valid_length)
        return finished(
            [self._dropped(F, "outputs", y) for y in outputs], layout, merge_outputs is not False, None
        ), states

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"
