"""Lets look-ups and products read a narrow weight's codes, so that its float32 form is never stored."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Value, rewrite, same


def _unpacked_matrix(x: Value) -> Node | None:
    return x.made_by(p.unpack_weight) if x.ndim == 2 else None


def weight_format(unpacking: Node) -> Any:
    """Narrow weights can be joined if this is equal."""
    return *(x.dtype for x in unpacking.inputs), unpacking.attrs.get("rounds")


def _takes_whole_rows(node: Node) -> bool:
    if node.op is p.slice_p:
        return same(node.attrs["sizes"][1], node.inputs[0].shape[1]) and node.attrs["steps"][1] == 1
    return node.op is p.gather_p and node.attrs["axis"] == 0


def _rows(node: Node, part: Value, *indices: Value) -> Value:
    if indices:
        return p.gather(part, indices[0])
    return p.narrow(part, 0, *(node.attrs[key][0] for key in ("starts", "sizes", "steps")))


def _visit(node: Node, new: dict[Value, Value]) -> Any:
    inputs = [new[x] for x in node.inputs]
    if node.op is p.matmul and (turn := inputs[1].made_by(p.transpose_p)):
        weight = _unpacked_matrix(turn.inputs[0])
        if weight and node.outputs[0].dtype is inputs[0].dtype:
            attrs = {"epilogue": (), "activation": "", **node.attrs, **weight.attrs}
            return p.narrow_matmul(inputs[0], *weight.inputs, *inputs[2:], **attrs)
    weights = [_unpacked_matrix(x) for x in inputs]
    if weights and (first := weights[0]):
        if _takes_whole_rows(node):
            return p.unpack_weight(*(_rows(node, x, *inputs[1:]) for x in first.inputs), **first.attrs)
        alike = [x.inputs for x in weights if x and weight_format(x) == weight_format(first)]
        if node.op is p.concat_p and node.attrs["axis"] == 0 and len(alike) == len(inputs):
            return p.unpack_weight(*(p.concat(parts, 0) for parts in zip(*alike)), **first.attrs)
    # Backward unpacks one weight at a time, rather than have forward keep them all.
    if any(x and x.phase is not node.phase for x in weights):
        inputs = [p.unpack_weight(*w.inputs, **w.attrs) if w else x for w, x in zip(weights, inputs)]
        return Node(node.op, inputs, node.attrs, node.outputs).outputs
    return None


def keep_weights_narrow(graph: Graph) -> Graph:
    """Runs after epilogues are fused and products merged."""
    return rewrite(graph, _visit) if any(node.op is p.unpack_weight for node in graph.nodes) else graph
