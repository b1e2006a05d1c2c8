"""Primitives that pass a value on and change only its gradient, and the writing of state."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..graph import Value, active_trace
from .base import Primitive, like_first

# The first input is the value. `rule(g, *others)` gives the gradients of the other inputs.
custom_gradient_p = Primitive("custom_gradient", like_first)
custom_gradient_p.define_gradient(lambda g, y, value, *others, rule: (None, *rule(g, *others)))
custom_gradient_p.is_linear_in_head = False
stop_gradient = Primitive("stop_gradient", like_first)


def custom_gradient(
    value: Value, inputs: Sequence[Value], rule: Callable[..., Sequence[Value | None]]
) -> Value:
    """`value`, whose gradient goes to `inputs` as `rule(g, *inputs)` says.

    The rule captures no other value.
    """
    return custom_gradient_p(stop_gradient(value), *inputs, rule=rule)


def assign(state: Value, value: Value) -> None:
    """Overwrites the array that the running operator received as `state`, once the operator returns."""
    active_trace().assignments.append((state, value))


def advance(state: Value, value: Value, locate: Callable[[int], None] | None = None) -> None:
    """`assign` for an auxiliary state: no gradient passes, so it may be an array that has one.

    If the state is an input of the program, `locate` is told which.
    """
    assign(state, value := stop_gradient(value))
    active_trace().new_states[value] = locate
