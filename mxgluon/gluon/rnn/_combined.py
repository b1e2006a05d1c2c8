"""Cells made of several others. Their states are those of the parts, one after another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from .._hybridizing.cache import is_free_symbol
from ._base import HybridRecurrentCell, RecurrentCell, as_steps, finished, operators, placeholder


class Wrapper(RecurrentCell):
    """A cell with no weights or states but those of the cells inside it."""

    @property
    def _cells(self) -> list[Any]:
        return list(self._children.values())

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [info for cell in self._cells for info in cell.state_info(batch_size)]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        options = kwargs if func is None else {"func": func, **kwargs}
        return [state for cell in self._cells for state in cell.begin_state(batch_size=batch_size, **options)]

    def _shares(self, states: Any) -> Iterator[tuple[Any, Any]]:
        """Each cell with its part of the states, if there are any."""
        counts = [len(cell.state_info()) for cell in self._cells]
        if states is not None and len(states) != sum(counts):
            raise ValueError(f"{type(self).__name__} expects {sum(counts)} states, but got {len(states)}")
        for i, cell in enumerate(self._cells):
            yield cell, None if states is None else list(states[sum(counts[:i]) : sum(counts[: i + 1])])

    def _infer_in_stack(self, i: int | None, x: Any, is_bidirect: bool = False) -> None:
        for cell in self._cells:
            cell.infer_shape(i, x, is_bidirect or isinstance(self, BidirectionalCell))

    def _keeps_sequence_state(self) -> bool:
        return any(isinstance(cell, Wrapper) and cell._keeps_sequence_state() for cell in self._cells)

    def hybridize(self, *args: Any, **kwargs: Any) -> None:
        super().hybridize(*args, **kwargs)
        # A program for one step cannot keep masks or outputs for the next. Inner cells still compile.
        if self._keeps_sequence_state():
            self._active = False


class _Stack(Wrapper):
    def add(self, cell: RecurrentCell) -> None:
        """Puts a cell on top."""
        self.register_child(cell)

    def __len__(self) -> int:
        return len(self._children)

    def __getitem__(self, i: int) -> Any:
        return self._cells[i]

    def _infer_in_stack(self, i: int | None, x: Any, is_bidirect: bool = False) -> None:
        given = x
        for place, cell in enumerate(self._cells):
            if given is None:  # Above a cell of the user's, all are taken to be equally wide.
                cell.infer_shape(place, x, is_bidirect)
            else:
                cell.infer_shape(0 if place else i, given, is_bidirect)
            given = cell._output_like(given)

    def _output_like(self, x: Any) -> Any:
        return functools.reduce(lambda below, cell: cell._output_like(below), self._cells, x)

    def _step(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        new: list[Any] = []
        for cell, own in self._shares(states):
            inputs, own = cell(inputs, own)
            new += own
        return inputs, new

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        last: list[Any] = []
        for i, (cell, own) in enumerate(self._shares(begin_state), 1):
            merge = merge_outputs if i == len(self) else None
            inputs, own = cell.unroll(length, inputs, own, layout, merge, valid_length)
            last += own
        return inputs, last


class SequentialRNNCell(_Stack):
    """A stack of cells, each of which takes the output of the one below. `add` puts a cell on top.

    Its states are those of all its cells, in one flat list.

    Args:
        prefix: As for `Block`.
        params: As for `Block`.
    """

    def forward(self, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A `SequentialRNNCell` of hybrid cells, which can itself be hybridized.

    Args:
        prefix: As for `Block`.
        params: As for `Block`.
    """

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return self._step(inputs, states)


class BidirectionalCell(Wrapper, HybridRecurrentCell):
    """Runs one cell forwards and another backwards, and joins their outputs along the features.

    It needs the whole sequence, so call `unroll`. Its states are those of both cells, in one flat list.

    Args:
        l_cell: The cell that runs from the first step to the last.
        r_cell: The cell that runs from the last step to the first.
        output_prefix: The start of the outputs' names in a graph of symbols.
    """

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self._output_prefix = output_prefix
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")

    def _output_like(self, x: Any) -> Any:
        left, right = (cell._output_like(x) for cell in self._cells)
        if left is None or right is None:
            return None
        return placeholder((1, left.shape[1] + right.shape[1], *left.shape[2:]))

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell needs the whole sequence: call unroll")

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
        F = operators(steps)

        def backwards(sequence: list[Any]) -> list[Any]:
            if valid_length is None:
                return sequence[::-1]
            return as_steps(
                F.SequenceReverse(F.stack(*sequence), valid_length, use_sequence_length=True), length, "TN"
            )

        (left, left_states), (right, right_states) = self._shares(begin_state)
        ahead, left_states = left.unroll(length, steps, left_states, layout, False, valid_length)
        behind, right_states = right.unroll(
            length, backwards(steps), right_states, layout, False, valid_length
        )
        outputs = [
            F.concat(*pair, dim=1, name=f"{self._output_prefix}t{i}" if is_free_symbol(pair[0]) else None)
            for i, pair in enumerate(zip(ahead, backwards(behind)))
        ]
        return finished(outputs, layout, merge_outputs, valid_length), [*left_states, *right_states]

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._cells)
