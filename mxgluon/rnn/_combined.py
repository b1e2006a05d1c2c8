"""Cells that combine or modify others. Their states are those of the parts, one after another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from .. import symbol
from ..gluon.rnn._modifiers import zoned_out
from ._base import Arrays, BaseRNNCell, RNNParams, in_form


class _Wrapper(BaseRNNCell):
    def __init__(self, *cells: Any, params: RNNParams | None = None) -> None:
        super().__init__("", params)
        self._cells: list[Any] = []
        for cell in cells:
            self._add(cell)

    def _add(self, cell: BaseRNNCell) -> None:
        self._cells.append(cell)
        self._params._params |= cell.params._params

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    def reset(self) -> None:
        super().reset()
        for cell in self._cells:
            cell.reset()

    def begin_state(self, func: Callable[..., Any] | None = None, **kwargs: Any) -> list[Any]:
        func = kwargs.pop("init_sym", func) or symbol.zeros
        return [state for cell in self._cells for state in cell.begin_state(func=func, **kwargs)]

    def unpack_weights(self, args: Arrays) -> dict[str, Any]:
        return functools.reduce(lambda arrays, cell: cell.unpack_weights(arrays), self._cells, dict(args))

    def pack_weights(self, args: Arrays) -> dict[str, Any]:
        return functools.reduce(lambda arrays, cell: cell.pack_weights(arrays), self._cells, dict(args))

    def _shares(self, states: Any) -> Iterator[tuple[Any, list[Any]]]:
        """Each cell with its part of the states."""
        remaining = iter(states)
        return ((cell, list(itertools.islice(remaining, len(cell.state_info)))) for cell in self._cells)


class SequentialRNNCell(_Wrapper):
    """A stack of cells, each of which takes the output of the one below."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__(params=params)

    def add(self, cell: BaseRNNCell) -> None:
        """Puts a cell on top."""
        self._add(cell)

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        new = []
        for cell, own in self._shares(states):
            inputs, own = cell(inputs, own)
            new += own
        return inputs, new

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str) -> tuple[Any, list[Any]]:
        last = []
        for cell, own in self._shares(states):
            inputs, own = cell.unroll(length, inputs, own, layout)
            last += own
        return inputs, last


class BidirectionalCell(_Wrapper):
    """Runs `l_cell` forwards and `r_cell` backwards, and joins their outputs.

    It can only be unrolled, and gives a list of last states for each direction.
    """

    def __init__(
        self, l_cell: Any, r_cell: Any, params: RNNParams | None = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(l_cell, r_cell, params=params)
        self._output_prefix = output_prefix

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str) -> tuple[Any, list[Any]]:
        steps = in_form(inputs, length, layout, False)
        (ahead, left), (behind, right) = (
            cell.unroll(length, steps[::direction], own, layout, False)
            for (cell, own), direction in zip(self._shares(states), (1, -1))
        )
        pairs = enumerate(zip(ahead, behind[::-1]))
        return [symbol.concat(*pair, dim=1, name=f"{self._output_prefix}t{i}") for i, pair in pairs], [
            left,
            right,
        ]


class DropoutCell(_Wrapper):
    """Dropout as a cell with no state, to put between others."""

    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(params=params)
        self.dropout = dropout

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        return symbol.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str) -> tuple[Any, list[Any]]:
        if isinstance(inputs, symbol.Symbol):
            return self(inputs, [])
        return super()._unroll(length, inputs, states, layout)


class ModifierCell(_Wrapper):
    """The base of cells that change what `base_cell` does, with the same variables and states."""

    def __init__(self, base_cell: Any) -> None:
        super().__init__(base_cell, params=base_cell.params)
        self.base_cell = base_cell


class ZoneoutCell(ModifierCell):
    """In training, keeps the previous value for these shares of the outputs and of the states."""

    def __init__(self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states
        self.prev_output: Any = None

    def reset(self) -> None:
        super().reset()
        self.prev_output = None

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        output, new = self.base_cell(inputs, states)
        self.prev_output = zoned_out(symbol, output, self.prev_output, self.zoneout_outputs)
        return self.prev_output, [zoned_out(symbol, *pair, self.zoneout_states) for pair in zip(new, states)]


def _with_shortcut(output: Any, inputs: Any) -> Any:
    return symbol.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        output, states = self.base_cell(inputs, states)
        return _with_shortcut(output, inputs), states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str) -> tuple[Any, list[Any]]:
        outputs, states = self.base_cell.unroll(length, inputs, states, layout)
        inputs = in_form(inputs, length, layout, merged := isinstance(outputs, symbol.Symbol))
        return _with_shortcut(outputs, inputs) if merged else list(
            map(_with_shortcut, outputs, inputs)
        ), states
