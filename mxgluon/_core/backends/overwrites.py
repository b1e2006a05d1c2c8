"""Finds the slices that would stand in the way of a write in place."""

from __future__ import annotations

from .. import primitives as p
from ..graph import Graph, Node, Value

_WRITES = p.update_slice_p, p.scatter_p
_VIEWS = p.reshape_p, p.transpose_p, p.broadcast_p, p.slice_p


def _unshaped(value: Value) -> Value:
    while node := value.made_by(p.reshape_p):
        value = node.inputs[0]
    return value


def slices_to_copy(graph: Graph) -> set[Node]:
    """The slices that are taken before a write to their array, and read after it.

    As views they would keep the old contents alive, and so each write of a loop would copy the whole array.
    """
    writes = {_unshaped(node.inputs[0]): i for i, node in enumerate(graph.nodes) if node.op in _WRITES}
    if not writes:
        return set()
    found, last_read = set(), dict.fromkeys(graph.outputs, len(graph.nodes))
    for i, node in reversed(list(enumerate(graph.nodes))):
        until = last_read[node.outputs[0]] if node.op in _VIEWS else i
        if node.op is p.slice_p and i < writes.get(_unshaped(node.inputs[0]), -1) <= until:
            found.add(node)
            until = i
        for x in node.inputs:
            last_read[x] = max(last_read.get(x, 0), until)
    return found
