"""The nodes of a named graph, and walks over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..engine import Op, leaves, map_leaves
from ..graph import next_serial


@dataclass(frozen=True)
class Output:
    """One result of a node."""

    node: NamedNode
    index: int = 0

    @property
    def name(self) -> str:
        node = self.node
        return node.name if node.op is None else f"{node.name}_{node.outputs[self.index]}"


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

    @property
    def inputs(self) -> list[Output]:
        return [leaf for leaf in leaves(self.arguments) if isinstance(leaf, Output)]

    def results(self) -> list[Output]:
        return [Output(self, i) for i in range(len(self.outputs))]

    def bound(self, value_of: Callable[[Output], Any]) -> dict[str, Any]:
        """The arguments, with something in place of each input."""
        return map_leaves(lambda leaf: value_of(leaf) if isinstance(leaf, Output) else leaf, self.arguments)


def variable(name: str, annotations: dict[str, str] | None = None) -> Output:
    return Output(NamedNode(name, annotations=dict(annotations or {})))


def walk(outputs: Sequence[Output]) -> list[NamedNode]:
    """The nodes behind `outputs`, depth first with inputs in order. That fixes the order of the arguments."""
    order: list[NamedNode] = []
    seen: set[NamedNode] = set()
    pending = [(output.node, False) for output in reversed(outputs)]
    while pending:
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((x.node, False) for x in reversed(node.inputs))]
    return order


def arguments_and_states(nodes: Sequence[NamedNode]) -> tuple[list[NamedNode], list[NamedNode]]:
    """The variables among `nodes`: those that operators only read, and those that they update."""
    states = {node.inputs[i].node for node in nodes for i in node.states}
    variables = [node for node in nodes if node.op is None]
    return [x for x in variables if x not in states], [x for x in variables if x in states]


def substitute(outputs: Sequence[Output], replacements: dict[Output, Output]) -> list[Output]:
    """A copy of a graph, in which some values are others."""
    copies: dict[NamedNode, NamedNode] = {}

    def new(output: Output) -> Output:
        return replacements.get(output) or Output(copies[output.node], output.index)

    for node in walk(outputs):
        copies[node] = replace(node, arguments=node.bound(new), annotations=dict(node.annotations))
    return [new(output) for output in outputs]
