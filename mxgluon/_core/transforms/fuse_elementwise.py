"""Gathers elementwise nodes of one shape, and reductions of their results, into single loops.

A group stays open until a node outside it reads one of its values. Open groups therefore never depend on
each other, so merging them makes no cycle, and each can run where its last member stood.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import primitives as p
from ..graph import DType, Graph, Node, Shape, Value, rewrite, same_shape

# Bounds a loop's registers and a GPU kernel's parameters.
_MAX_NODES, _MAX_INPUTS = 128, 32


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


def _built_by_the_pass(*inputs: Value, shape: Shape, chain: Chain) -> Any:
    raise TypeError("fused nodes are made by fuse_elementwise")


# Inputs broadcast to the attribute `shape`; the attribute `chain` is the body.
fused = p.Primitive("fused", _built_by_the_pass)


class _Group:
    def __init__(self, node: Node) -> None:
        reduces = node.op is p.reduce_p
        self.nodes, self.inputs, self.phase = [node], set(node.inputs), node.phase
        self.shape = node.inputs[0].shape if reduces else node.outputs[0].shape
        self.axes: tuple[int, ...] = node.attrs["axes"] if reduces else ()
        self.open = True

    def fits(self, other: _Group) -> bool:
        return (
            other.open
            and other.phase == self.phase
            and same_shape(other.shape, self.shape)
            and (not self.axes or not other.axes or self.axes == other.axes)
            and len(self.nodes) + len(other.nodes) <= _MAX_NODES
            and len(self.inputs) + len(other.inputs) <= _MAX_INPUTS
        )

    def absorb(self, other: _Group) -> None:
        self.nodes += other.nodes
        self.axes = self.axes or other.axes
        self.inputs = (self.inputs | other.inputs) - {node.outputs[0] for node in self.nodes}


def _find_groups(graph: Graph) -> dict[Node, _Group]:
    groups: dict[Node, _Group] = {}
    for node in graph.nodes:
        producers = [x.node for x in node.inputs if x.node in groups]
        group = _Group(node) if node.op.elementwise or node.op is p.reduce_p else None
        for producer in producers:
            if producer.op is p.reduce_p:  # Its result is whole only when the loop has ended.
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


def _build(group: _Group, graph: Graph, new: dict[Value, Value]) -> None:
    nodes = sorted(group.nodes, key=lambda node: node.serial)
    members = set(nodes)
    inputs = list(dict.fromkeys(x for node in nodes for x in node.inputs if x.node not in members))
    numbers = {x: i for i, x in enumerate(inputs)}
    code: list[Instruction] = []
    outputs, results, reducers = [], [], []
    for node in nodes:
        y, args, reduces = node.outputs[0], tuple(numbers[x] for x in node.inputs), node.op is p.reduce_p
        if not reduces:
            numbers[y] = len(inputs) + len(code)
            code.append(Instruction(node.op.name, y.dtype, args))
        if not members.issuperset(graph.users[y]):
            outputs.append(y)
            results.append(args[0] if reduces else numbers[y])
            reducers.append(node.attrs["kind"] if reduces else "store")
    chain = Chain(tuple(code), tuple(results), tuple(reducers), group.axes)
    loop = Node(fused, [new[x] for x in inputs], {"shape": group.shape, "chain": chain}, outputs)
    new.update(zip(outputs, loop.outputs, strict=True))


def fuse_elementwise(graph: Graph) -> Graph:
    """Leaves no elementwise node or reduction outside a `fused` node."""
    groups = _find_groups(graph)

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in groups:
            return None
        if node is groups[node].nodes[0]:  # Each newcomer absorbs the rest, so the last member comes first.
            _build(groups[node], graph, new)
        return new.get(node.outputs[0], node.outputs[0])

    return rewrite(graph, visit) if groups else graph
