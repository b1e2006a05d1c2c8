"""The operators that MXNet keeps under `contrib`, and control flow, on symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .. import name as naming
from .._core.engine import Tracing, current_tracing, leaves, map_leaves
from .._core.graph import next_serial
from .._core.named import Output, control, variable
from ..ndarray import contrib as _on_arrays
from ._compose import from_outputs, mirror, only_output

if TYPE_CHECKING:
    from .._stubs.symbol_contrib import *  # noqa: F403


def _outputs(tree: Any) -> list[Output]:
    return [only_output(x) for x in leaves([] if tree is None else tree)]


def _like(tree: Any, outputs: Sequence[Output]) -> Any:
    remaining = iter(outputs)
    return map_leaves(lambda x: from_outputs([next(remaining)], x._numpy), [] if tree is None else tree)


def _stand_ins(name: str, tree: Any) -> Any:
    return _like(tree, [variable(f"{name}_step{i}") for i in range(len(_outputs(tree)))])


def _split(outputs: Any, states: Any, results: Sequence[Output]) -> tuple[Any, Any]:
    return _like(outputs, results), _like(states, results[len(_outputs(outputs)) :])


def _is_tracing() -> bool:
    return isinstance(current_tracing(), Tracing)


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    """See `nd.contrib.foreach`."""
    if _is_tracing():
        return _on_arrays.foreach(body, data, init_states)
    name, since = naming.current().get(None, name), next_serial()
    parameters = _stand_ins(name, [data, init_states])
    outputs, states = body(*parameters)
    given, results = _outputs([data, init_states]), _outputs(outputs) + _outputs(states)
    return _split(
        outputs,
        states,
        control.foreach(name, since, given, _outputs(parameters), len(_outputs(data)), results),
    )


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> Any:
    """See `nd.contrib.while_loop`."""
    if _is_tracing() or max_iterations is None:
        return _on_arrays.while_loop(cond, func, loop_vars, max_iterations)
    name, since = naming.current().get(None, name), next_serial()
    parameters = _stand_ins(name, loop_vars if isinstance(loop_vars, (list, tuple)) else [loop_vars])
    test, (outputs, states) = only_output(cond(*parameters)), func(*parameters)
    given, results = _outputs(loop_vars), _outputs(outputs) + _outputs(states)
    return _split(
        outputs,
        states,
        control.while_loop(name, since, given, _outputs(parameters), test, results, max_iterations),
    )


def cond(
    pred: Any,
    then_func: Callable[..., Any],
    else_func: Callable[..., Any],
    inputs: Any = None,
    name: str = "cond",
) -> Any:
    """See `nd.contrib.cond`."""
    if isinstance(inputs, str):  # MXNet 1.9 has the name there.
        inputs, name = None, inputs
    if _is_tracing():
        return _on_arrays.cond(pred, then_func, else_func, inputs)
    given = () if inputs is None else inputs if isinstance(inputs, (list, tuple)) else (inputs,)
    pred = pred if inputs is None else pred(*given)
    name, since = naming.current().get(None, name), next_serial()
    first, second = then_func(*given), else_func(*given)
    if len(_outputs(first)) != len(_outputs(second)):
        raise ValueError(f"expected as many results from each branch, but got {first!r} and {second!r}")
    return _like(first, control.cond(name, since, only_output(pred), _outputs(first), _outputs(second)))


mirror(globals(), _on_arrays)
for _name in dir(_on_arrays):  # Published packages look these up in the module's `__dict__`.
    if not _name.startswith("__") and _name not in globals():
        globals()["__getattr__"](_name)
