"""Passes that rearrange constant weights, so that inference has less to do on each call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, rewrite
from ...transforms.hoist_constants import constant_values


def _after_convolution(x: Value) -> bool:
    biased = x.made_by(p.add)
    return any(y.made_by(p.conv) for y in (biased.inputs if biased else [x]))


def narrow_batch_norms(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Writes BatchNorm after a half-precision convolution with no casts, which would end its epilogue."""
    constants = constant_values(graph, parameters)
    norms = {
        node
        for node in graph.nodes
        if node.op is p.batch_norm_inference
        and node.inputs[0].dtype.is_half
        and constants.issuperset(node.inputs[1:])
        and _after_convolution(node.inputs[0])
    }

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in norms:
            return None
        x, gamma, beta, centre, variance = (new[value] for value in node.inputs)
        scale = gamma / p.sqrt(variance + node.attrs["eps"])
        scale, bias = (
            p.along(p.cast(v, x.dtype), node.attrs["axis"], x.ndim) for v in (scale, beta - centre * scale)
        )
        return x * scale + bias

    return rewrite(graph, visit) if norms else graph


def fold_scales(graph: Graph) -> Graph:
    """Multiplies filters by their epilogue's scale."""

    def has_scale(node: Node) -> bool:
        return "scale" in node.attrs.get("epilogue", ())

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if not has_scale(node):
            return None
        x, w, scale, *rest = (new[value] for value in node.inputs)
        attrs = {**node.attrs, "epilogue": node.attrs["epilogue"][1:]}
        return Node(node.op, [x, w * p.along(scale, 0, w.ndim), *rest], attrs, node.outputs).outputs

    return rewrite(graph, visit) if any(map(has_scale, graph.nodes)) else graph


def ahead_of_turn(value: Value, new: dict[Value, Value]) -> Value:
    """The replacement of a value that a rewrite may not have reached yet."""
    if value in new:
        return new[value]
    node: Any = value.node
    return Node(node.op, [ahead_of_turn(x, new) for x in node.inputs], node.attrs, node.outputs).outputs[
        value.index
    ]


def merge_products(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Makes one product of those that apply constant weights to the same data: queries, keys and values."""
    constants = constant_values(graph, parameters)
    families: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op is p.matmul and node.inputs[1].ndim == 2 and constants.issuperset(node.inputs[1:]):
            epilogue = node.attrs.get("epilogue", ())
            if "residual" not in epilogue and None not in graph.users[node.outputs[0]]:
                families[node.inputs[0], epilogue, node.attrs.get("activation", "")].append(node)
    family_of = {node: family for family in families.values() if len(family) > 1 for node in family}

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in family_of:
            return None
        if node is (family := family_of[node])[0]:
            weights = p.swap(p.concat([p.swap(ahead_of_turn(member.inputs[1], new)) for member in family], 0))
            biases = [ahead_of_turn(bias, new) for member in family for bias in member.inputs[2:]]
            x = new[node.inputs[0]]
            inputs = [x, weights, *([p.concat(biases, 0)] if biases else [])]
            whole = Node(p.matmul, inputs, node.attrs, [p.matmul.infer(x, weights)]).outputs[0]
            start = 0
            for member in family:
                y = member.outputs[0]
                new[y], start = p.narrow(whole, -1, start, y.shape[-1]), start + y.shape[-1]
        return new[node.outputs[0]]

    return rewrite(graph, visit) if family_of else graph
