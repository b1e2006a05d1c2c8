"""Gives the time loop of a recurrent layer to one kernel, and that of its gradient to another."""

from __future__ import annotations

from ... import primitives as p
from ...graph import Node
from ..lowering import Lowering, Rule
from ..operand import Operand
from .kernels import takes


def has_time_loop(node: Node) -> bool:
    """Under mixed precision, a layer whose narrow products are not ours runs as a loop in the graph."""
    return node.op in RECURRENT_RULES and takes("recurrent", node.inputs[:2], {})


def _forward(lowering: Lowering, node: Node) -> list[Operand]:
    inputs, outputs = [lowering.dense(x) for x in node.inputs], [lowering.new(*y.type) for y in node.outputs]
    results = 2 + (node.attrs["mode"] == "lstm")
    if any(lowering.graph.users[y] for y in node.outputs[results:]):
        lowering.emit("recurrent", inputs, outputs, node.attrs, reuses=[(results, 0)])
    else:
        lowering.emit("recurrent", inputs, outputs[:results], node.attrs)
    return outputs


def _backward(lowering: Lowering, node: Node) -> list[Operand]:
    inputs, outputs = [lowering.dense(x) for x in node.inputs], [lowering.new(*y.type) for y in node.outputs]
    reuses = [(0, 0), (2, 2) if node.attrs["mode"] == "gru" else (0, 2)]
    attrs = {**node.attrs, "reaches_first": bool(lowering.graph.users[node.outputs[1]])}
    lowering.emit("recurrent_grad", inputs, outputs, attrs, reuses)
    return outputs


RECURRENT_RULES: dict[p.Primitive, Rule] = {p.time_loop: _forward, p.time_loop_grad: _backward}
