"""Folds a residual and ReLU into batch norm in training, and that ReLU's gradient into the norm's.

A fused `batch_norm` has the residual as a fourth input, and the attribute `rectifies` for ReLU. A fused
`batch_norm_grad` has the ReLU's output as a sixth input.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, same_shape
from ...transforms.fusion import Fusion, fuse, fusion
from ...transforms.patterns import op, operand


def _forward(norm: Node, residual: Value | None = None, **attrs: bool) -> Any:
    if residual is None:
        return Node(norm.op, norm.inputs, {**norm.attrs, **attrs}, norm.outputs).outputs
    # The kernel stays where the norm stood, since its statistics may be read before the sum.
    is_late = residual.node and (residual.node.phase, residual.node.serial) >= (norm.phase, norm.serial)
    if is_late or not same_shape(residual.shape, norm.outputs[0].shape):
        return None
    return Node(norm.op, [*norm.inputs, residual], {**norm.attrs, **attrs}, norm.outputs).outputs


_NORM, _GATE = op(p.batch_norm).named("norm"), operand("gate")
_SUM = _NORM + operand("residual")
_RECTIFIED = Fusion(op(p.relu, _SUM | _NORM), partial(_forward, rectifies=True))
_GATED = op(p.where_p, op(p.lt, 0, _GATE).shared(), operand("passed"), _GATE)


@fusion(op(p.batch_norm_grad, _GATED).named("grad"))
def _backward(grad: Node, passed: Value, gate: Value) -> Any:
    g, *rest = grad.inputs
    if passed.node and passed.node.op.elementwise:  # A loop that computes the gradient gates it for less.
        return None
    if not (same_shape(passed.shape, g.shape) and same_shape(gate.shape, g.shape)):
        return None
    return Node(grad.op, [passed, *rest, gate], grad.attrs, grad.outputs).outputs


def fuse_norms(graph: Graph) -> Graph:
    """Saves a pass over the data for each addition and ReLU that it absorbs."""
    return fuse(graph, [_RECTIFIED, Fusion(_SUM, _forward), _backward])
