"""The base of cells, and the two forms of a sequence: one array, or a list of steps."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy

from ... import _native, ndarray, symbol
from ..._core.engine import Array
from .._blocks.block import Block, first_array
from .._hybridizing.cache import is_free_symbol
from .._hybridizing.hybrid import HybridBlock


def operators(inputs: Any) -> Any:
    """The `F` that goes with these inputs."""
    return (
        ndarray if isinstance(first_array((inputs,), {}), Array) and not _native.current_tracing() else symbol
    )


def time_axis(layout: str) -> int:
    if "T" not in layout or "N" not in layout:
        raise ValueError(
            f'expected a layout with time and batch axes, such as "NTC" or "TNC", but got {layout!r}'
        )
    return layout.find("T")


def as_steps(inputs: Any, length: int, layout: str) -> list[Any]:
    """A sequence as a list with one array for each step."""
    if not isinstance(inputs, (list, tuple)):
        axis = time_axis(layout)
        if not is_free_symbol(inputs) and inputs.shape[axis] != length:
            raise ValueError(
                f"expected {length} steps, but got the shape {inputs.shape} in the layout {layout}"
            )
        parts = operators(inputs).split(inputs, num_outputs=int(length), axis=axis, squeeze_axis=True)
        return [parts] if length == 1 else list(parts)
    if len(inputs) != length:
        raise ValueError(f"expected {length} steps, but got {len(inputs)}")
    return list(inputs)


def finished(steps: list[Any], layout: str, merge: bool | None, valid_length: Any) -> Any:
    """The outputs of `unroll`, which are zero beyond each valid length."""
    F, axis = operators(steps), time_axis(layout)
    if valid_length is None:
        return F.stack(*steps, axis=axis) if merge else steps
    masked = F.SequenceMask(F.stack(*steps, axis=axis), valid_length, use_sequence_length=True, axis=axis)
    return masked if merge or merge is None else as_steps(masked, len(steps), layout)


def placeholder(shape: tuple[int, ...]) -> Any:
    """Has a `shape` and `ndim`, and takes no memory."""
    return numpy.broadcast_to(numpy.float32(0), shape)


def new_states(
    infos: list[dict[str, Any]], prefix: str, func: Callable[..., Any] | None, options: Any
) -> list[Any]:
    """One array from `func`, by default zeros, for each description of a state."""
    states = []
    for i, info in enumerate(infos):
        settings = {**{key: value for key, value in info.items() if not key.startswith("__")}, **options}
        state = (
            (func or ndarray.zeros)(**settings)
            if func is None or _native.is_np_array()
            else func(name=f"{prefix}begin_state_{i}", **settings)
        )
        states.append(state.as_np_ndarray() if _native.is_np_array() else state)
    return states


class RecurrentCell(Block):
    """The base of cells. A cell computes one step: `output, states = cell(input, states)`.

    `begin_state` makes the first states, and `unroll` runs the cell over a sequence. A subclass defines
    `forward` and `state_info`.

    Args:
        prefix: As for `Block`.
        params: As for `Block`.
    """

    # The number of the step that is running or ran last. Subclasses name their symbols by it. A trace does
    # not follow it, or no block that calls a cell would ever find its state unchanged.
    _counter = -1
    _unwatched_names = Block._unwatched_names | {"_counter"}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs one step."""
        vars(self)["_counter"] = self._counter + 1
        return super().__call__(*args, **kwargs)

    def reset(self) -> None:
        """Forgets what the cell keeps during one sequence, such as dropout masks.

        `unroll` starts with this.
        """
        vars(self)["_counter"] = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """The "shape" and "__layout__" of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        """The states before the first step: `func(shape=..., **kwargs)`, by default zeros."""
        return new_states(self.state_info(batch_size), self.prefix, func, kwargs)

    def infer_shape(self, *args: Any, **kwargs: Any) -> None:
        """Completes the shapes of the parameters, which otherwise the first step does.

        It takes the arguments of a step, or those of MXNet 2.0, `(i, x, is_bidirect)`. There `x` is the input
        of a stack of equal cells, and `i` is this one's place in it. With `is_bidirect`, each layer of the
        stack has two directions.
        """
        if kwargs or (args and (args[0] is None or isinstance(args[0], Integral))):
            self._infer_in_stack(*args, **kwargs)
        elif isinstance(self, HybridBlock):
            HybridBlock.infer_shape(self, *args)
        else:
            raise TypeError(f"{type(self).__name__}.infer_shape takes (i, x, is_bidirect)")

    def _infer_in_stack(self, i: int | None, x: Any, is_bidirect: bool = False) -> None:
        """A cell that has nothing to learn from it, or leaves that to its first step, does nothing."""

    def _output_like(self, x: Any) -> Any:
        """Something with the `shape` and `ndim` of an output for the input `x`, or None if unknown."""
        return None

    def _first_states(self, step: Any, layout: str, given: Any) -> list[Any]:
        if given is not None:
            return list(given)
        F, axis = operators(step), layout.replace("T", "").find("N")

        def zeros_for_each_sample(shape: tuple[int, ...], **_: Any) -> Any:
            column = F.zeros_like(F.sum(step, axis=axis, exclude=True))
            return F.broadcast_to(F.reshape(column, shape=(-1, *(1 for _ in shape[1:]))), shape=shape)

        if is_free_symbol(step):  # Its batch size is not known yet.
            return self.begin_state(func=zeros_for_each_sample)
        states = self.begin_state(
            batch_size=step.shape[axis], func=F.zeros, ctx=step.context, dtype=step.dtype
        )
        return [state.as_np_ndarray() for state in states] if step._numpy else states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        """Runs the cell over a sequence, and returns the outputs and the last states.

        Args:
            length: The number of steps.
            inputs: One array in `layout`, or a list with an array for each step.
            begin_state: The first states. The default is zeros.
            layout: "NTC" if the batch axis comes first, or "TNC" if time does.
            merge_outputs: Whether the outputs are one array or a list. By default they are one array only if
                `valid_length` is given.
            valid_length: The number of valid steps of each sample. Later outputs are zero, and the returned
                states are those after the last valid step.
        """
        self.reset()
        steps = as_steps(inputs, length, layout)
        states = self._first_states(steps[0], layout, begin_state)
        outputs, history = [], []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is not None:
            F = operators(steps)
            states = [
                F.SequenceLast(F.stack(*each), valid_length, use_sequence_length=True)
                for each in zip(*history)
            ]
        return finished(outputs, layout, merge_outputs, valid_length), states

    def _named_as_output(self, F: Any, output: Any) -> Any:
        """Gives a free symbol the name that MXNet gives to the output of this step."""
        if not is_free_symbol(output):
            return output
        return F.identity(output, name=f"t{self._counter}_out")

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if not isinstance(activation, str):
            return activation(inputs)
        return F.Activation(inputs, act_type=activation, **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """The base of cells that can be hybridized. See `RecurrentCell`.

    Args:
        prefix: As for `Block`.
        params: As for `Block`.
    """

    def _infer_by_own_rule(self, args: Any) -> bool:
        if type(self).infer_shape is RecurrentCell.infer_shape:
            return False
        arguments = inspect.signature(self.infer_shape).parameters.values()
        is_of_stack = len(args) == 2 and sum(x.kind is x.POSITIONAL_OR_KEYWORD for x in arguments) == 3
        self.infer_shape(*((0, args[0], False) if is_of_stack else args))
        return True
