"""Branches and loops as nodes of a named graph, in the form that MXNet's files give them.

Each body is a graph of its own. Attributes such as `in_data_locs` tie its variables, counted in the order of
`depth_first`, to the node's inputs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..engine import control
from ..engine.specification import Specification
from ..errors import MXNetError
from ..graph import Value
from ..ops.namespaces import find
from .graph import NamedNode, Output, arguments_and_states, depth_first, variable
from .interface import apply
from .replay import replay

Outputs = Sequence[Output]


@dataclass(frozen=True)
class Subgraph:
    outputs: tuple[Output, ...]
    sources: tuple[int, ...]  # for each variable, the node's input that it stands for or starts from

    @property
    def variables(self) -> list[NamedNode]:
        return [node for node in depth_first(self.outputs) if node.op is None]

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(self.variables, self.sources, strict=True)
        return replay(self.outputs, {node.name: inputs[source] for node, source in pairs})

    def states(self) -> list[int]:
        """The node's inputs that the body updates."""
        states = arguments_and_states(depth_first(self.outputs))[1]
        return [source for x, source in zip(self.variables, self.sources, strict=True) if x in states]


class Operator:
    """Stands where a node has its operator. Bodies are calls in their own right, so these are not `Op`s."""

    weights = None

    def __init__(self, body: Callable[..., Any]) -> None:
        self.body, self.name, self.signature = body, body.__name__, inspect.signature(body)
        self.spec = Specification(self.signature)

    def __call__(self, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        return self.body(*args, **kwargs)


def _foreach(*inputs: Value, subgraphs: Any, num_outputs: int, num_out_data: int, sequences: int) -> Any:
    end = sequences + num_outputs - num_out_data

    def step(rows: list[Any], states: list[Any]) -> Any:
        results = subgraphs[0]([*rows, *states, *inputs[end:]])
        return results[:num_out_data], results[num_out_data:]

    return control.foreach(step, list(inputs[:sequences]), list(inputs[sequences:end]))


def _cond(*inputs: Value, subgraphs: Any, num_outputs: int) -> Any:
    test, if_true, if_false = subgraphs
    return control.cond(test(inputs)[0], lambda: if_true(inputs), lambda: if_false(inputs))


def _while_loop(
    *inputs: Value, subgraphs: Any, num_outputs: int, num_out_data: int, max_iterations: int, states: Any
) -> Any:
    def run(subgraph: Subgraph, current: Sequence[Any]) -> list[Any]:
        replaced = dict(zip(states, current, strict=True))
        return subgraph([replaced.get(i, x) for i, x in enumerate(inputs)])

    def step(*current: Any) -> Any:
        results = run(subgraphs[1], current)
        return results[:num_out_data], results[num_out_data:]

    first = [inputs[i] for i in states]
    return control.while_loop(lambda *current: run(subgraphs[0], current)[0], step, first, max_iterations)


OPERATORS: dict[str, Any] = {body.__name__: Operator(body) for body in (_foreach, _cond, _while_loop)}
_LOCATIONS = {
    "_cond": ("cond_input_locs", "then_input_locs", "else_input_locs"),
    "_while_loop": ("cond_input_locs", "func_input_locs"),
}


def from_stored(
    op_name: str, name: str, inputs: Outputs, stored: dict[str, Any], bodies: Sequence[Outputs]
) -> NamedNode:
    """A node, from the attributes and the bodies in a file."""
    settings: dict[str, Any] = {
        key: stored[key] for key in ("num_outputs", "num_out_data", "max_iterations") if key in stored
    }
    for key, count in settings.items():
        if type(count) is not int or count < 0:
            raise MXNetError(f"expected a count for {key}, but got {count!r}")
    if settings["num_outputs"] != (results := len(bodies[-1])):
        raise MXNetError(f"it claims {settings['num_outputs']} outputs, but its body has {results}")
    if op_name == "_foreach":
        places = [*stored["in_data_locs"], *stored["in_state_locs"], *stored["remain_locs"]]
        sources = [sorted(range(len(places)), key=places.__getitem__)]
        settings["sequences"] = len(stored["in_data_locs"])
    else:
        sources = [stored[key] for key in _LOCATIONS[op_name]]
    if op_name == "_while_loop":
        settings["states"] = [sources[1][i] for i in stored["func_var_locs"]]
    subgraphs = [Subgraph(tuple(body), tuple(source)) for body, source in zip(bodies, sources, strict=True)]
    return _node(op_name, name, inputs, subgraphs=subgraphs, **settings)[0].node


def to_stored(node: NamedNode) -> dict[str, Any]:
    """The attributes that a file gives a node."""
    settings, subgraphs, count = node.arguments, node.arguments["subgraphs"], len(node.inputs)
    stored: dict[str, Any] = {
        key: settings[key] for key in ("num_outputs", "num_out_data", "max_iterations") if key in settings
    }
    stored["num_args"] = count + len(subgraphs)
    if node.op_name != "_foreach":
        stored.update(zip(_LOCATIONS[node.op_name], (list(x.sources) for x in subgraphs), strict=True))
        if node.op_name == "_while_loop":
            stored["func_var_locs"] = [subgraphs[1].sources.index(i) for i in settings["states"]]
        return stored
    places = [subgraphs[0].sources.index(i) for i in range(count)]
    rows, end = (
        settings["sequences"],
        settings["sequences"] + settings["num_outputs"] - settings["num_out_data"],
    )
    return {
        **stored,
        "in_data_locs": places[:rows],
        "in_state_locs": places[rows:end],
        "remain_locs": places[end:],
    }


def _call(op_name: str, name: str, **arguments: Any) -> Output:
    op = find(op_name)
    assert op is not None
    return Output(apply(op, op_name, name, arguments))


def _enclose(
    name: str, since: int, outputs: Outputs, parameters: Outputs, inputs: list[Output], uses_all: bool
) -> Subgraph:
    """Makes a body of the calls made after the serial number `since`.

    All else that they read joins `inputs`.
    """
    inner = {x: x for x in parameters}
    sources = {x.node: i for i, x in enumerate(parameters)}

    def inside(x: Output) -> Output:
        if x not in inner:
            if x not in inputs[len(parameters) :]:
                inputs.append(x)
            position = inputs.index(x, len(parameters))
            inner[x] = variable(f"{name}_input{position}")
            sources[inner[x].node] = position
        return inner[x]

    for node in depth_first(outputs):
        if node.op is not None and node.serial > since:
            inner.update(
                zip(node.results(), replace(node, arguments=node.bound(inside)).results(), strict=True)
            )
    # MXNet needs each result to be a node of its own, and each loop variable to be read.
    results = [_call("_copy", f"{name}_result{i}", data=inside(x)) for i, x in enumerate(outputs)]
    used = set(depth_first(results))
    for i, unused in enumerate(x for x in parameters if uses_all and x.node not in used):
        # This gives a new first axis the size 1 of `size_array`, and so `results[0]` back.
        first_axes = {"lhs_begin": 0, "lhs_end": 1, "rhs_begin": 0, "rhs_end": 1}
        size = _call("size_array", f"{name}_size{i}", data=unused)
        row = _call("expand_dims", f"{name}_row{i}", data=results[0], axis=0)
        row = _call("reshape_like", f"{name}_reads{i}", lhs=row, rhs=size, **first_axes)
        results[0] = _call("squeeze", f"{name}_same{i}", data=row, axis=0)
    return Subgraph(tuple(results), tuple(sources[x] for x in depth_first(results) if x.op is None))


def _node(op_name: str, name: str, inputs: Outputs, **settings: Any) -> list[Output]:
    outputs = (
        ("output",)
        if settings["num_outputs"] == 1
        else [f"output{i}" for i in range(settings["num_outputs"])]
    )
    node = NamedNode(name, OPERATORS[op_name], op_name, {"inputs": tuple(inputs), **settings}, outputs)
    node.states = [i for body in settings["subgraphs"] for i in body.states()]
    return node.results()


def foreach(
    name: str, since: int, given: Outputs, parameters: Outputs, sequences: int, results: Outputs
) -> list[Output]:
    """`given` and `parameters` are the sequences and then the states; `results` the outputs and then the
    states.
    """
    inputs = list(given)
    body = _enclose(name, since, results, parameters, inputs, True)
    counts = {"num_outputs": len(results), "num_out_data": len(results) - len(given) + sequences}
    return _node("_foreach", name, inputs, subgraphs=[body], sequences=sequences, **counts)


def cond(name: str, since: int, flag: Output, if_true: Outputs, if_false: Outputs) -> list[Output]:
    inputs, test = [flag], variable(f"{name}_flag")
    bodies = [Subgraph((_call("_copy", f"{name}_test", data=test),), (0,))]
    bodies += [
        _enclose(f"{name}_{key}", since, x, (), inputs, False)
        for key, x in (("then", if_true), ("else", if_false))
    ]
    return _node("_cond", name, inputs, subgraphs=bodies, num_outputs=len(if_true))


def while_loop(
    name: str, since: int, given: Outputs, parameters: Outputs, test: Output, results: Outputs, limit: int
) -> list[Output]:
    inputs = list(given)
    bodies = [
        _enclose(f"{name}_cond", since, [test], parameters, inputs, False),
        _enclose(name, since, results, parameters, inputs, True),
    ]
    counts = {"num_outputs": len(results), "num_out_data": len(results) - len(given), "max_iterations": limit}
    return _node("_while_loop", name, inputs, subgraphs=bodies, states=list(range(len(given))), **counts)
