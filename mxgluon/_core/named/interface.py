"""What a named graph must know of an operator before any shape is known: its inputs, and how many results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..engine import Op, leaves
from ..engine.specification import Parameter
from ..errors import MXNetError
from ..ops import opaque
from .graph import NamedNode, Output, variable

Settings = Mapping[str, Any]

# The optional inputs that a graph has, and so makes a variable for, when the settings call for them.
_WANTED: dict[str, Callable[[Settings], Any]] = {
    "bias": lambda s: not s.get("no_bias"),
    "trans": lambda s: not s.get("no_trans"),
    "label": lambda s: True,
    "gamma": lambda s: s.get("act_type", "prelu") == "prelu",
    "state": lambda s: True,
    "state_cell": lambda s: s["mode"] == "lstm",
    "sequence_length": lambda s: s.get("use_sequence_length"),
    "length": lambda s: s.get("use_length"),
    "data_lengths": lambda s: s["use_data_lengths"],
    "label_lengths": lambda s: s["use_label_lengths"],
}
RESULT_COUNT = "__num_outputs__"  # an annotation, for where the settings do not tell
_MAX_RESULTS = 1 << 16
# The inputs that operators update, and how they start.
_FIRST_VALUES = {"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'}
_FIRST_SLOPES = {"gamma": '["Constant", {"value": 0.25}]'}


def _numbered(count: int) -> Sequence[str]:
    if not 0 < count <= _MAX_RESULTS:
        raise MXNetError(f"expected between 1 and {_MAX_RESULTS} outputs, but got {count}")
    return ("output",) if count == 1 else [f"output{i}" for i in range(count)]


def _result_names(op: Op, settings: Settings) -> Sequence[str]:
    results = op.results(settings) if callable(op.results) else op.results or settings.get("num_outputs") or 1
    return _numbered(results) if isinstance(results, int) else results


def with_defaults(op: Op, given: Settings) -> dict[str, Any]:
    return {**op.spec.defaults, **given}


def _is_wanted(parameter: Parameter, settings: Settings) -> bool:
    if parameter.is_required:
        return True
    if parameter.name == "weight":
        return settings.get("sample_type") == "bilinear"
    return parameter.name in _WANTED and bool(_WANTED[parameter.name](settings))


def place_inputs(op: Op, settings: Settings, inputs: Sequence[Any]) -> dict[str, Any]:
    """Which parameter each of a stored node's inputs is for."""
    settings, remaining, placed = with_defaults(op, settings), list(inputs), {}
    for parameter in op.spec.arrays:
        if parameter.is_variadic:
            placed[parameter.name], remaining = tuple(remaining), []
        elif remaining and (parameter.name not in _WANTED or _is_wanted(parameter, settings)):
            placed[parameter.name] = remaining.pop(0)
    if remaining:
        raise MXNetError(
            f"{op.name} takes {len(inputs) - len(remaining)} input(s) here, but got {len(inputs)}"
        )
    return placed


def missing_inputs(op: Op, given: Settings) -> list[str]:
    """The inputs that a graph needs for these settings, and that are not among them."""
    settings = with_defaults(op, given)
    single = [x for x in op.spec.arrays if not x.is_variadic]
    return [x.name for x in single if given.get(x.name) is None and _is_wanted(x, settings)]


def _apply_opaque(op: Op, name: str, given: Settings, annotations: dict[str, str]) -> NamedNode:
    """A custom operator, or a library's, names its own inputs and outputs."""
    assert op.ports is not None
    ports, settings = op.ports(**given), given.get("settings", {})
    inputs = opaque.in_order(ports, given.get("data", ()), settings)
    data = tuple(variable(f"{name}_{key}") if x is None else x for key, x in zip(ports.inputs, inputs))
    if not is_input(data) and data:
        raise TypeError(f"{op.name}: expected symbols for the inputs {list(ports.inputs)}, but got {data}")
    arguments = {**given, "data": data, "settings": opaque.as_text(settings)}
    return NamedNode(name, op, op.name, arguments, ports.outputs, annotations, ports.updated)


def apply(
    op: Op,
    op_name: str,
    name: str,
    given: Settings,
    annotations: dict[str, str] | None = None,
    complete: bool = True,
) -> NamedNode:
    """A node with these arguments. With `complete`, it gets a new variable for each missing input."""
    if op.ports:
        return _apply_opaque(op, name, given, dict(annotations or {}))
    settings, arguments = with_defaults(op, given), dict(given)
    first_values = _FIRST_SLOPES if op.name == "LeakyReLU" else _FIRST_VALUES
    for key in missing_inputs(op, given) if complete else ():
        first = {"__init__": first_values[key]} if key in first_values else {}
        arguments[key] = variable(f"{name}_{key}", {**(annotations or {}), **first})
    for key in op.spec.positional:
        if key not in arguments and key not in op.spec.defaults:
            raise TypeError(f"{op_name} needs the argument {key}")
    ordered = {key: arguments[key] for key in op.spec.parameters if key in arguments}
    notes = dict(annotations or {})
    results = _numbered(int(notes[RESULT_COUNT])) if RESULT_COUNT in notes else _result_names(op, settings)
    node = NamedNode(name, op, op_name, ordered, results, notes)
    node.states = [node.inputs.index(ordered[key]) for key in _FIRST_VALUES if ordered.get(key) is not None]
    return node


def call(op: Op, arguments: Settings, **common: Any) -> list[Any]:
    """Calls an operator with arguments by parameter name, and lists its results."""
    parameters = list(op.signature.parameters.values())
    variadic = next((i for i, x in enumerate(parameters) if x.kind is x.VAR_POSITIONAL), 0)
    leading = {x.name: x.default for x in parameters[:variadic]}  # These can only be given by position.
    bound = inspect.BoundArguments(op.signature, {**leading, **arguments})  # type: ignore[arg-type]
    return leaves(op(*bound.args, **bound.kwargs, **common))


def is_input(argument: Any) -> bool:
    """Whether an argument is an array, or nothing but arrays."""
    found = leaves(argument)
    return bool(found) and all(isinstance(leaf, Output) for leaf in found)
