"""Removes repeated and needless nodes.

Runs after differentiation, since it drops what only shapes gradients.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Value, identity, rewrite


def _multiply(a: Value, b: Value) -> Value | None:
    return a if p.literal(b) == 1 else b if p.literal(a) == 1 else None


def _power(x: Value, exponent: Value) -> Value | None:
    if p.literal(exponent) == 2:
        return x * x
    return x if p.literal(exponent) == 1 else None


_SHORTCUTS: dict[p.Primitive, Callable[..., Value | None]] = {
    p.stop_gradient: lambda x: x,
    p.custom_gradient_p: lambda x, *others, rule: x,
    p.reshape_p: p.reshape,
    p.transpose_p: p.transpose,
    p.mul: _multiply,
    p.div: lambda a, b: a if p.literal(b) == 1 else None,
    p.power: _power,
}


def simplify(graph: Graph) -> Graph:
    """Merges equal nodes of one phase, and takes the shortcuts above."""
    if len(graph.nodes) < 2 and not any(node.op in _SHORTCUTS for node in graph.nodes):
        return graph
    seen: dict[Any, Node] = {}

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node.op is p.constant_p:
            return None
        inputs = [new[x] for x in node.inputs]
        key = (node.op, node.phase, *inputs, *map(identity, node.attrs.items()))
        if key in seen:
            return [new[y] for y in seen[key].outputs]
        seen[key] = node
        return _SHORTCUTS[node.op](*inputs, **node.attrs) if node.op in _SHORTCUTS else None

    return rewrite(graph, visit)
