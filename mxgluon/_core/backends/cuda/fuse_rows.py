"""Gathers reductions along the last axis, and the elementwise work before *and after* them, into single
loops.

This makes one kernel of softmax, a layer norm, their gradients and the like, together with the scales, masks
and residuals around them. Groups grow as in `fuse_elementwise`, which takes whatever this pass leaves. In the
chain, a reduction is an instruction, and an output with one value for each row has the reducer "line".
"""

from __future__ import annotations

from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, rewrite, same, same_shape
from ...transforms import Chain, Instruction, fused

_MAX_NODES, _MAX_INPUTS = 96, 32
# One block takes a row. Longer rows are too few to fill the GPU that way.
_MAX_LENGTH = 32768


class _Group:
    def __init__(self, node: Node) -> None:
        self.nodes, self.inputs, self.phase, self.open = [node], set(node.inputs), node.phase, True
        self.shape = (node.inputs if node.op is p.reduce_p else node.outputs)[0].shape

    def fits(self, other: _Group) -> bool:
        mine, theirs = self.shape[-1], other.shape[-1]
        return (
            other.open
            and other.phase == self.phase
            and same_shape(other.shape[:-1], self.shape[:-1])
            and (same(mine, theirs) or same(mine, 1) or same(theirs, 1))
            and len(self.nodes) + len(other.nodes) <= _MAX_NODES
            and len(self.inputs) + len(other.inputs) <= _MAX_INPUTS
        )

    def absorb(self, other: _Group) -> None:
        self.nodes += other.nodes
        self.shape = other.shape if same(self.shape[-1], 1) else self.shape
        self.inputs = (self.inputs | other.inputs) - {node.outputs[0] for node in self.nodes}

    def sweeps_again(self) -> bool:
        """Whether something as long as the row depends on one of the group's reductions."""
        later: set[Value] = set()
        for node in sorted(self.nodes, key=lambda node: node.serial):
            follows = not later.isdisjoint(node.inputs)
            if follows and not same(node.outputs[0].shape[-1], 1):
                return bool(self.shape[-1] <= _MAX_LENGTH)
            if follows or node.op is p.reduce_p:
                later.add(node.outputs[0])
        return False


def _is_rowwise(node: Node) -> bool:
    if node.op is p.reduce_p:
        x = node.inputs[0]
        return node.attrs["axes"] == (x.ndim - 1,) and not same(x.shape[-1], 1)
    return bool(node.op.elementwise and node.outputs[0].ndim)


def _find_groups(graph: Graph) -> dict[Node, _Group]:
    groups: dict[Node, _Group] = {}
    for node in graph.nodes:
        group = _Group(node) if _is_rowwise(node) else None
        for producer in [x.node for x in node.inputs if x.node in groups]:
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
    worthwhile = {group for group in dict.fromkeys(groups.values()) if group.sweeps_again()}
    return {node: group for node, group in groups.items() if group in worthwhile}


def _build(group: _Group, graph: Graph, new: dict[Value, Value]) -> None:
    nodes = sorted(group.nodes, key=lambda node: node.serial)
    members = set(nodes)
    inputs = list(dict.fromkeys(x for node in nodes for x in node.inputs if x.node not in members))
    values = [node.outputs[0] for node in nodes]
    numbers = {x: i for i, x in enumerate([*inputs, *values])}
    code = tuple(
        Instruction(node.attrs.get("kind", node.op.name), y.dtype, tuple(numbers[x] for x in node.inputs))
        for node, y in zip(nodes, values, strict=True)
    )
    outputs = [y for y in values if not members.issuperset(graph.users[y])]
    reducers = tuple("line" if same(y.shape[-1], 1) else "store" for y in outputs)
    chain = Chain(code, tuple(numbers[y] for y in outputs), reducers, (len(group.shape) - 1,))
    loop = Node(fused, [new[x] for x in inputs], {"shape": group.shape, "chain": chain}, outputs)
    new.update(zip(outputs, loop.outputs, strict=True))


def fuse_rows(graph: Graph) -> Graph:
    """Makes a `fused` node of each group that needs more than one sweep over its rows."""
    groups = _find_groups(graph) if any(node.op is p.reduce_p for node in graph.nodes) else {}

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in groups:
            return None
        if node is groups[node].nodes[0]:  # Each newcomer absorbs the rest, so the last member comes first.
            _build(groups[node], graph, new)
        return new.get(node.outputs[0], node.outputs[0])

    return rewrite(graph, visit) if groups else graph
