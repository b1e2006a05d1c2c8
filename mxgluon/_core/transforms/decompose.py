"""Replaces composites by their definitions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..graph import Graph, Node, Value, rewrite


def decompose(graph: Graph, keep: Callable[[Node], bool]) -> Graph:
    """Expands every composite that `keep` declines, and those that its definition uses in turn."""

    def expands(node: Node) -> bool:
        return node.op.definition is not None and not keep(node)

    def expand(node: Node, new: dict[Value, Value]) -> Any:
        return node.op.definition(*[new[x] for x in node.inputs], **node.attrs) if expands(node) else None

    while any(map(expands, graph.nodes)):
        graph = rewrite(graph, expand)
    return graph
