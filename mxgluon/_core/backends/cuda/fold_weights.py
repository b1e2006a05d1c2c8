"""Passes that rearrange constant weights, so that inference has less to do on each call."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, rewrite
from ...transforms.fuse_epilogues import without_scale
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
        x, w, *rest = (new[value] for value in node.inputs)
        w, parts = without_scale(w, dict(zip(node.attrs["epilogue"], rest, strict=True)))
        attrs = {**node.attrs, "epilogue": tuple(parts)}
        return Node(node.op, [x, w, *parts.values()], attrs, node.outputs).outputs

    return rewrite(graph, visit) if any(map(has_scale, graph.nodes)) else graph
