"""Joins convolutions that feed only each other, so that their kernel can take them through in slices.

A channel shuffle or a max pooling among them joins too. The kernel judges a chain by the example sizes, and
then chooses the slices for the sizes of each call.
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
from . import quantized
from .channel_moves import pick_channels
from .kernels import KernelLowering, gains, takes
from .thin_layers import ghost_conv, stem_conv


@p.primitive
def chained_convs(
    x: Value, *others: Value, links: tuple[dict[str, Any], ...], in_place: bool, result: Type
) -> Type:
    """`others` are the further inputs of each link in turn. Only the last has a residual."""
    return result


def _is_link(node: Node) -> bool:
    if node.op in (p.pool, pick_channels):
        return len(node.inputs) == len(node.outputs) == 1
    return node.op in (p.conv, quantized.conv, ghost_conv, stem_conv)


def _described(link: Node) -> dict[str, Any]:
    y, attrs = link.outputs[0], KernelLowering.declared(link.op.name, link.attrs)
    return {**attrs, "kernel": link.op.name, "shape": y.shape, "dtype": y.dtype.code}


def _problem(chain: list[Node]) -> tuple[list[Value], dict[str, Any]]:
    """The inputs and attributes of the kernel."""
    inputs = [chain[0].inputs[0], *(x for link in chain for x in link.inputs[1:])]
    return inputs, {"links": tuple(map(_described, chain))}


def chain_convolutions(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Runs after epilogues are fused."""
    links = [node for node in graph.nodes if _is_link(node)]
    if len(links) < 2:
        return graph
    constants = constant_values(graph, parameters)
    chains: dict[Any, list[Node]] = {}  # by their last link

    def fits(chain: list[Node]) -> bool:
        return takes("chained_convs", *_problem(chain), constants)

    for node in links:
        if (x := node.inputs[0]) not in constants and fits([node]):
            joins = x.node in chains and feeds_only(graph, x, node) and fits([*chains[x.node], node])
            # The lowering of a shuffle by itself reads a slice where it lies.
            if joins or node.op is not pick_channels:
                chains[node] = [*(chains.pop(x.node) if joins else ()), node]
    replacements = {}
    for last, chain in chains.items():
        (inputs, attrs), y = _problem(chain), last.outputs[0]
        if gains("chained_convs", inputs, attrs, constants):
            in_place = takes("chained_convs", inputs, {**attrs, "in_place": True}, constants)
            with emitting(last.origin, last.phase):
                replacements[y] = chained_convs(*inputs, **attrs, in_place=in_place, result=y.type)
    return substitute(graph, replacements)


def _lower(lowering: Lowering, node: Node) -> Operand:
    links, order, (data, *others) = node.attrs["links"], channels_last(4), node.inputs
    parts = links[-1].get("epilogue", ())
    residuals = [len(node.inputs) - len(parts) + i for i, name in enumerate(parts) if name == "residual"]
    inputs = [lowering.operand(data) if links[0]["kernel"] == stem_conv.name else lowering.dense(data, order)]
    inputs += [lowering.dense(x, order if i in residuals else None) for i, x in enumerate(others, 1)]
    y = lowering.new(*node.outputs[0].type, order)
    reusable = [i for i in [*[0] * node.attrs["in_place"], *residuals] if inputs[i].dtype is y.dtype]
    lowering.emit("chained_convs", inputs, [y], node.attrs, [(0, i) for i in reusable])
    return y


CHAIN_RULES: dict[p.Primitive, Rule] = {chained_convs: _lower}
