"""Moves what depends only on parameters out of the call: it is computed again when one changes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .. import primitives as p
from ..graph import Dim, Expression, Graph, Node, Phase, Value, emitting, known, rewrite_where


def _is_fixed(attribute: Any) -> bool:
    if isinstance(attribute, tuple):
        return all(map(_is_fixed, attribute))
    # Bodies may read sizes, and Python may not run there.
    if isinstance(attribute, Graph) or callable(attribute):
        return False
    return not isinstance(known(attribute) if isinstance(attribute, Dim) else attribute, Expression)


def constant_values(graph: Graph, parameters: Collection[Value]) -> set[Value]:
    """The values that are the same on every call while `parameters` are."""
    constants = set(parameters)
    for node in graph.nodes if parameters else ():
        if (
            node.op is not p.random_uniform_p
            and constants.issuperset(node.inputs)
            and all(map(_is_fixed, node.attrs.values()))
        ):
            constants.update(node.outputs)
    return constants


def hoist_constants(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Puts the nodes of constant values in the phase `PREPARE`."""
    constants = constant_values(graph, parameters)

    def hoist(node: Node, *inputs: Value) -> Any:
        with emitting(phase=Phase.PREPARE):
            return Node(node.op, inputs, node.attrs, node.outputs).outputs

    return rewrite_where(graph, lambda node: node.outputs[0] in constants, hoist)
