"""Folds a residual and ReLU into batch norm in training, and that ReLU's gradient into the norm's.

A fused `batch_norm` has the residual as a fourth input, and the attribute `rectifies` for ReLU. A fused
`batch_norm_grad` has the ReLU's output as a sixth input.
"""

from __future__ import annotations

from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, rewrite, same_shape


def _only_user(graph: Graph, y: Value, op: p.Primitive) -> Node | None:
    user, *others = graph.users[y] or [None]
    fits = user is not None and not others and user.op is op
    return user if fits and user and y.node and user.phase == y.node.phase else None


def _forward(graph: Graph, norm: Node, new: dict[Value, Value]) -> Any:
    y, inputs, attrs = norm.outputs[0], list(norm.inputs), dict(norm.attrs)
    if total := _only_user(graph, y, p.add):
        other = total.inputs[total.inputs[0] is y]
        # Of two norms that meet in a sum, only the later has the other's result at hand.
        if other not in new or not same_shape(other.shape, y.shape):
            return None
        y, inputs = total.outputs[0], [*inputs, other]
    if rectifier := _only_user(graph, y, p.relu):
        y, attrs["rectifies"] = rectifier.outputs[0], True
    if y is norm.outputs[0]:
        return None
    outputs = Node(norm.op, [new[x] for x in inputs], attrs, norm.outputs).outputs
    new[y] = outputs[0]
    return outputs


def _backward(graph: Graph, grad: Node, new: dict[Value, Value]) -> Any:
    g, *rest = grad.inputs
    if not (choice := g.made_by(p.where_p)) or not _only_user(graph, g, grad.op):
        return None
    condition, passed, gate = choice.inputs
    positive = condition.made_by(p.lt)
    if not positive or p.literal(positive.inputs[0]) != 0 or positive.inputs[1] is not gate:
        return None
    # A loop that has to compute the gradient anyway gates it for less.
    if passed.node is not None and passed.node.op.elementwise:
        return None
    if not (same_shape(passed.shape, g.shape) and same_shape(gate.shape, g.shape)):
        return None
    return Node(grad.op, [new[x] for x in (passed, *rest, gate)], grad.attrs, grad.outputs).outputs


_RULES = {p.batch_norm: _forward, p.batch_norm_grad: _backward}


def fuse_norms(graph: Graph) -> Graph:
    """Saves a pass over the data for each addition and ReLU that it absorbs."""

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node.outputs[0] in new:  # An earlier norm has computed it.
            return new[node.outputs[0]]
        return _RULES[node.op](graph, node, new) if node.op in _RULES else None

    return rewrite(graph, visit) if any(node.op in _RULES for node in graph.nodes) else graph
