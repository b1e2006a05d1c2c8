"""Joins convolutions that feed only each other, so that their kernel can take them through in slices.

The kernel judges a chain by the example sizes, and then chooses the slices for the sizes of each call.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, emitting
from ...transforms.fusion import substitute
from ...transforms.hoist_constants import constant_values
from ...transforms.patterns import feeds_only
from ..lowering import Lowering, Rule
from ..operand import Operand, channels_last
from .kernels import gains, takes


@p.primitive
def chained_convs(
    x: Value, *others: Value, links: tuple[dict[str, Any], ...], in_place: bool, result: Type
) -> Type:
    """`others` are the further inputs of each fused convolution in turn. Only the last has a residual."""
    return result


def _problem(chain: list[Node]) -> tuple[list[Value], dict[str, Any]]:
    """The inputs and attributes of the kernel."""
    inputs = [chain[0].inputs[0], *(x for link in chain for x in link.inputs[1:])]
    return inputs, {"links": tuple({**link.attrs, "shape": link.outputs[0].shape} for link in chain)}


def chain_convolutions(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Runs after epilogues are fused."""
    if sum(node.op is p.conv for node in graph.nodes) < 2:
        return graph
    constants = constant_values(graph, parameters)
    chains: dict[Any, list[Node]] = {}  # by their last link

    def fits(chain: list[Node]) -> bool:
        return takes("chained_convs", *_problem(chain), constants)

    for node in graph.nodes:
        if node.op is p.conv and (x := node.inputs[0]) not in constants and fits([node]):
            joins = x.node in chains and feeds_only(graph, x, node)
            chains[node] = [*(chains.pop(x.node) if joins and fits([*chains[x.node], node]) else ()), node]
    replacements = {}
    for last, chain in chains.items():
        (inputs, attrs), y = _problem(chain), last.outputs[0]
        if gains("chained_convs", inputs, attrs):
            in_place = takes("chained_convs", inputs, {**attrs, "in_place": True}, constants)
            with emitting(last.origin, last.phase):
                replacements[y] = chained_convs(*inputs, **attrs, in_place=in_place, result=y.type)
    return substitute(graph, replacements)


def _lower(lowering: Lowering, node: Node) -> Operand:
    links, order = node.attrs["links"], channels_last(4)
    images = {0, len(node.inputs) - 1} if "residual" in links[-1].get("epilogue", ()) else {0}
    inputs = [lowering.dense(x, order if i in images else None) for i, x in enumerate(node.inputs)]
    y = lowering.new(*node.outputs[0].type, order)
    reusable = images if node.attrs["in_place"] else images - {0}
    lowering.emit("chained_convs", inputs, [y], node.attrs, [(0, i) for i in reusable])
    return y


CHAIN_RULES: dict[p.Primitive, Rule] = {chained_convs: _lower}
