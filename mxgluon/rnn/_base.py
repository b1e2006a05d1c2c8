"""The base of cells, and their variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import ndarray, symbol
from ..gluon.rnn._base import as_steps, time_axis

Arrays = Mapping[str, Any]


def in_form(sequence: Any, length: int, layout: str, merge: bool | None) -> Any:
    """The sequence as one symbol if `merge`, as a list of steps if not, and as it is for None."""
    if merge is None or bool(merge) == isinstance(sequence, symbol.Symbol):
        return sequence
    return symbol.stack(*sequence, axis=time_axis(layout)) if merge else as_steps(sequence, length, layout)


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Any] = {}

    def get(self, name: str, **kwargs: Any) -> Any:
        """The variable named prefix + `name`, which `sym.var` makes from `kwargs` on first use."""
        if (name := self._prefix + name) not in self._params:
            self._params[name] = symbol.var(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """One step of a recurrence: `output, states = cell(input, states)`. `unroll` runs it over a sequence.

    A subclass defines `__call__` and `state_info`, the "shape" and "__layout__" of each state, with 0 for the
    batch size.
    """

    _gate_names: Sequence[str] = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params = prefix, params or RNNParams(prefix)
        self._counter = self._init_counter = -1

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        raise NotImplementedError(f"a {type(self).__name__} takes no single steps: call unroll")

    @property
    def params(self) -> RNNParams:
        """The cell's variables."""
        return self._params

    @property
    def state_info(self) -> list[Any]:
        """A description of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @property
    def state_shape(self) -> list[Any]:
        """The shape of each state."""
        return [info["shape"] for info in self.state_info]

    def reset(self) -> None:
        """Starts a new sequence."""
        self._counter = self._init_counter = -1

    def begin_state(self, func: Callable[..., Any] | None = None, **kwargs: Any) -> list[Any]:
        """The states before the first step: `func(name=..., shape=..., **kwargs)`, by default zeros."""
        states = []
        for info in self.state_info:
            self._init_counter += 1
            name = f"{self._prefix}begin_state_{self._init_counter}"
            states.append((func or symbol.zeros)(name=name, **{**kwargs, **(info or {})}))
        return states

    def _gates_by_array(self) -> Iterator[tuple[str, list[str]]]:
        for source in ("i2h", "h2h") if self._gate_names else ():
            for kind in "weight", "bias":
                start = self._prefix + source
                yield f"{start}_{kind}", [f"{start}{gate}_{kind}" for gate in self._gate_names]

    def unpack_weights(self, args: Arrays) -> dict[str, Any]:
        """A copy of `args` with an array for each gate, as checkpoints have them."""
        result = dict(args)
        for whole, names in self._gates_by_array():
            rows = len(array := result.pop(whole)) // len(names)
            result |= {name: array[i * rows : (i + 1) * rows].copy() for i, name in enumerate(names)}
        return result

    def pack_weights(self, args: Arrays) -> dict[str, Any]:
        """The inverse of `unpack_weights`."""
        result = dict(args)
        for whole, names in self._gates_by_array():
            result[whole] = ndarray.concat(*map(result.pop, names), dim=0)
        return result

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, list[Any]]:
        """Runs `length` steps over one symbol in `layout`, or over a list of steps.

        Returns the outputs and the last states. `merge_outputs` makes the outputs one symbol, or if false a
        list. By default they have the form that the cell computes.
        """
        self.reset()
        states = self.begin_state() if begin_state is None else begin_state
        outputs, states = self._unroll(length, inputs, states, layout)
        return in_form(outputs, length, layout, merge_outputs), states

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str) -> tuple[Any, list[Any]]:
        outputs = []
        for step in as_steps(inputs, length, layout):
            output, states = self(step, states)
            outputs.append(output)
        return outputs, states

    def _get_activation(self, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return symbol.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)
