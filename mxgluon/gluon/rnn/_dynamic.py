"""Runs a cell in a loop whose length follows the input."""

from __future__ import annotations

from typing import Any

from ._base import operators, time_axis


def dynamic_unroll(
    cell: Any,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> tuple[Any, list[Any]]:
    """`cell.unroll` with merged outputs, as one loop: hybridized, one trace serves every length.

    The dropout of inputs and of outputs has one mask for all steps.
    """
    F, axis = operators(inputs), time_axis(layout)

    def step(row: Any, states: Any) -> Any:
        output, new = cell(row if valid_length is None else row[0], states)
        if valid_length is None:
            return output, new
        return output, [F.where(row[1], fresh, old) for fresh, old in zip(new, states)]

    steps = F.swapaxes(inputs, 0, axis)
    steps = F.Dropout(steps, p=drop_inputs, axes=(0,)) if drop_inputs else steps
    if valid_length is not None:
        ones = F.ones_like(F.sum(steps, axis=(0, 1), exclude=True))
        steps = [steps, F.SequenceMask(ones, valid_length, use_sequence_length=True)]
    outputs, states = F.contrib.foreach(step, steps, list(begin_state))
    outputs = F.Dropout(outputs, p=drop_outputs, axes=(0,)) if drop_outputs else outputs
    if valid_length is not None:
        outputs = F.SequenceMask(outputs, valid_length, use_sequence_length=True)
    return F.swapaxes(outputs, 0, axis), states
