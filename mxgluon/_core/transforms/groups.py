"""Fused loops, and how a pass grows them from groups of nodes.

A group stays open until a node outside it reads one of its values. Open groups therefore never depend on
each other, so merging them makes no cycle, and each can run where its last member stood.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from .. import primitives as p
from ..graph import DType, Graph, Node, Shape, Value, rewrite

_MAX_INPUTS = 32  # bounds a GPU kernel's parameters


class Instruction(NamedTuple):
    op: str
    dtype: DType
    args: tuple[int, ...]  # the inputs are numbered first, and then the instructions


class Chain(NamedTuple):
    """The body of a loop."""

    code: tuple[Instruction, ...]
    results: tuple[int, ...]  # the value behind each output
    reducers: tuple[str, ...]  # for each output: "store", or the kind of its reduction
    axes: tuple[int, ...] = ()  # that the reductions share

    def __repr__(self) -> str:
        reductions = [reducer for reducer in self.reducers if reducer != "store"]
        return f"[{', '.join([step.op for step in self.code] + reductions)}]"


def _built_by_the_pass(*inputs: Value, shape: Shape, chain: Chain) -> Any:
    raise TypeError("fused nodes are made by the passes that fuse")


# Inputs broadcast to the attribute `shape`; the attribute `chain` is the body.
fused = p.Primitive("fused", _built_by_the_pass)


class Group(abc.ABC):
    """The nodes that will be one loop. A pass says which belong together, and writes their body."""

    max_nodes: ClassVar[int]  # bounds the loop's registers
    ends_with_reductions: ClassVar[bool]  # whether their results are whole only when the loop has ended

    def __init__(self, node: Node) -> None:
        self.nodes, self.inputs, self.phase, self.open = [node], set(node.inputs), node.phase, True
        self.shape = (node.inputs if node.op is p.reduce_p else node.outputs)[0].shape

    def fits(self, other: Any) -> bool:
        return (
            other.open
            and other.phase == self.phase
            and len(self.nodes) + len(other.nodes) <= self.max_nodes
            and len(self.inputs) + len(other.inputs) <= _MAX_INPUTS
        )

    def absorb(self, other: Any) -> None:
        self.nodes += other.nodes
        self.inputs = (self.inputs | other.inputs) - {node.outputs[0] for node in self.nodes}

    @abc.abstractmethod
    def chain(self, nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Chain:
        """The loop's body, from the members in order."""


_G = TypeVar("_G", bound=Group)


def grow_groups(graph: Graph, kind: type[_G], admits: Callable[[Node], bool]) -> dict[Node, _G]:
    """The group of each admitted node."""
    groups: dict[Node, _G] = {}
    for node in graph.nodes:
        producers = [x.node for x in node.inputs if x.node in groups]
        group = kind(node) if admits(node) else None
        for producer in producers:
            if producer.op is p.reduce_p and kind.ends_with_reductions:
                groups[producer].open = False
        for producer in producers:
            other = groups[producer]
            if other is group:
                continue
            if group is not None and group.fits(other):
                group.absorb(other)
                groups.update(dict.fromkeys(other.nodes, group))
            else:
                other.open = False
        if group is not None:
            groups[node] = group
    return groups


def _build(group: Group, graph: Graph, new: dict[Value, Value]) -> None:
    nodes = sorted(group.nodes, key=lambda node: node.serial)
    members = set(nodes)
    inputs = list(dict.fromkeys(x for node in nodes for x in node.inputs if x.node not in members))
    outputs = [node.outputs[0] for node in nodes if not members.issuperset(graph.users[node.outputs[0]])]
    attrs = {"shape": group.shape, "chain": group.chain(nodes, inputs, outputs)}
    new.update(zip(outputs, Node(fused, [new[x] for x in inputs], attrs, outputs).outputs, strict=True))


def fuse_groups(graph: Graph, groups: dict[Node, _G]) -> Graph:
    """Puts one `fused` node in the place of each group."""

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in groups:
            return None
        if node is groups[node].nodes[0]:  # Each newcomer absorbs the rest, so the last member comes first.
            _build(groups[node], graph, new)
        return new.get(node.outputs[0], node.outputs[0])

    return rewrite(graph, visit) if groups else graph
