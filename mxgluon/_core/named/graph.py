"""The nodes of a named graph, and walks over them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..engine import Op, leaves, map_leaves
from ..engine.tracing.tracer import FLAVOURS
from ..graph import Origin, next_serial


@dataclass(frozen=True)
class Output:
    """One result of a node."""

    node: NamedNode
    index: int = 0

    @property
    def origin(self) -> Output:
        """The same result, at the operator that gives it inside any enclosing node."""
        enclosure = self.node.enclosure
        return self if enclosure is None else enclosure.outputs[self.index].origin

    @property
    def name(self) -> str:
        node, index = self.origin.node, self.origin.index
        return node.name if node.op is None else f"{node.name}_{node.outputs[index]}"


@dataclass(eq=False)
class Enclosure:
    """The graph that a node stands for after partitioning. Its variables are the node's inputs, in order."""

    outputs: Sequence[Output]
    replacement: Callable[..., list[Any]] | None = None  # what a back end runs in its place
    attributes: dict[str, str] = field(default_factory=dict)  # those that MXNet gave the node

    @functools.cached_property
    def variables(self) -> list[NamedNode]:
        return [node for node in depth_first(self.outputs) if node.op is None]


@dataclass(eq=False, repr=False)
class NamedNode:
    """A call of an operator, or with no operator a variable."""

    name: str
    op: Op | None = None
    op_name: str = "null"  # as files spell it
    # By parameter, in the signature's order, with an `Output` for each array.
    arguments: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ("output",)
    annotations: dict[str, str] = field(default_factory=dict)
    states: Sequence[int] = ()  # the inputs that the operator updates: MXNet's auxiliary states
    # Written as `a + b`. Shape inference may then assume, as MXNet does, that nothing broadcasts.
    overloaded: bool = False
    serial: int = field(default_factory=next_serial)
    enclosure: Enclosure | None = None
    # In a graph that is replayed into the trace that it came from: the call's place, and whether it trained.
    scope: tuple[Origin, bool] | None = None

    @property
    def inputs(self) -> list[Output]:
        return [leaf for leaf in leaves(self.arguments) if isinstance(leaf, Output)]

    def results(self) -> list[Output]:
        return [Output(self, i) for i in range(len(self.outputs))]

    def bound(self, value_of: Callable[[Output], Any]) -> dict[str, Any]:
        """The arguments, with something in place of each input."""
        return map_leaves(lambda leaf: value_of(leaf) if isinstance(leaf, Output) else leaf, self.arguments)

    def copy(self, arguments: dict[str, Any]) -> NamedNode:
        """The same call on other arguments, with annotations of its own."""
        return replace(self, arguments=arguments, annotations=dict(self.annotations))


def variable(name: str, annotations: dict[str, str] | None = None) -> Output:
    return Output(NamedNode(name, annotations=dict(annotations or {})))


def from_outputs(outputs: Sequence[Output], numpy: bool = False) -> Any:
    """A Symbol with these outputs."""
    kind = FLAVOURS[numpy][1]
    symbol = kind.__new__(kind)
    symbol._tracing, symbol._named = None, list(outputs)  # type: ignore[assignment,attr-defined]
    return symbol


def depth_first(outputs: Sequence[Output], since: int = -1) -> list[NamedNode]:
    """The nodes behind `outputs`, depth first with inputs in order. Files count a body's variables so.

    It stops at those whose serial is not above `since`.
    """
    order: list[NamedNode] = []
    seen: set[NamedNode] = set()
    pending = [(output.node, False) for output in reversed(outputs)]
    while pending:
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in seen and node.serial > since:
            seen.add(node)
            pending += [(node, True), *((x.node, False) for x in reversed(node.inputs))]
    return order


def inline(outputs: Sequence[Output], replaced_too: bool = True) -> dict[Output, Output]:
    """Each value of a graph, in a copy that has the same variables and the enclosed operators themselves."""
    return _inlined(depth_first(outputs), {}, replaced_too)


def _inlined(
    nodes: Sequence[NamedNode], new: dict[Output, Output], replaced_too: bool
) -> dict[Output, Output]:
    for node in nodes:
        inner = node.enclosure
        if node.op is None:
            results = [new.get(Output(node), Output(node))]
        elif inner is None or (inner.replacement and not replaced_too):
            results = replace(node, arguments=node.bound(new.__getitem__)).results()
        else:
            given = {Output(v): new[x] for v, x in zip(inner.variables, node.inputs, strict=True)}
            inside = _inlined(depth_first(inner.outputs), given, replaced_too)
            results = [inside[y] for y in inner.outputs]
        new.update(zip(node.results(), results, strict=True))
    return new


def flattened(outputs: Sequence[Output], replaced_too: bool = True) -> tuple[list[Output], list[NamedNode]]:
    """The outputs and the nodes of the graph as it was before partitioning."""
    nodes = depth_first(outputs)
    if any(node.enclosure for node in nodes):
        new = _inlined(nodes, {}, replaced_too)
        outputs = [new[y] for y in outputs]
        nodes = depth_first(outputs)
    return list(outputs), nodes


def walk(outputs: Sequence[Output]) -> list[NamedNode]:
    """The nodes behind `outputs`, each after its inputs. That fixes the order of the arguments.

    It is depth first, but variables keep the order that they had before partitioning.
    """
    nodes = depth_first(outputs)
    if not any(node.enclosure for node in nodes):
        return nodes
    return list(dict.fromkeys([*(x for x in flattened(outputs)[1] if x.op is None), *nodes]))


def users_of(outputs: Sequence[Output], nodes: Sequence[NamedNode]) -> dict[Output, list[NamedNode | None]]:
    """Those of `nodes` that read each value, once per use. None stands for being an output."""
    users: dict[Output, list[NamedNode | None]] = defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            users[x].append(node)
    for y in outputs:
        users[y].append(None)
    return users


def arguments_and_states(nodes: Sequence[NamedNode]) -> tuple[list[NamedNode], list[NamedNode]]:
    """The variables among `nodes`: those that operators only read, and those that they update."""
    states = {
        inputs[i].node for node in nodes if node.states and (inputs := node.inputs) for i in node.states
    }
    variables = [node for node in nodes if node.op is None]
    return [x for x in variables if x not in states], [x for x in variables if x in states]


def substitute(outputs: Sequence[Output], replacements: dict[Output, Output]) -> list[Output]:
    """A copy of a graph, in which some values are others."""
    copies: dict[NamedNode, NamedNode] = {}

    def new(output: Output) -> Output:
        return replacements.get(output) or Output(copies[output.node], output.index)

    for node in walk(outputs):
        copies[node] = node.copy(node.bound(new))
        copies[node].serial = next_serial()  # A copy that is made in a loop's body belongs to that body.
    return [new(output) for output in outputs]
