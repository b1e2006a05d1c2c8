"""Lowers fused attention.

Its kernel takes heads where they lie, so they are never copied apart or together.
"""

from __future__ import annotations

from ... import primitives as p
from ...graph import Node, Value, same
from ...transforms.fuse_attention import Steps, attention, order_of_result
from ..lowering import Lowering, Rule
from ..operand import Operand
from .kernels import takes


def suits_kernel(q: Value, k: Value, v: Value, steps: Steps) -> bool:
    return takes("attention", [q, k, v], {})


def _lower(lowering: Lowering, node: Node) -> Operand:
    inputs, result = [lowering.operand(x) for x in node.inputs], node.outputs[0]
    if not same(inputs[0].strides[-1], 1):
        inputs[0] = lowering.dense(node.inputs[0])
    for i, x in enumerate(inputs[4:], 4):
        if not (same(x.strides[-1], 0) or same(x.strides[-1], 1)):
            inputs[i] = lowering.dense(node.inputs[i])
    steps = [{"op": op.name, "place": place} for op, place in node.attrs["steps"]]
    y = lowering.new(*result.type, None if lowering.leaves(result) else order_of_result(inputs[0].order()))
    lowering.emit("attention", inputs, [y], {**node.attrs, "steps": steps})
    return y


ATTENTION_RULES: dict[p.Primitive, Rule] = {attention: _lower}
