"""Lowers products with weights that stay in bfloat16, int8 or int4."""

from __future__ import annotations

from ... import primitives as p
from ...graph import Node, product, same
from ..lowering import Lowering, Rule, as_shape
from ..operand import Operand


def _narrow_matmul(lowering: Lowering, node: Node) -> Operand:
    x, codes, *others = node.inputs
    names, result = node.attrs["epilogue"], node.outputs[0]
    scales, parts = others[: len(others) - len(names)], others[len(others) - len(names) :]
    count = product(x.shape[:-1])
    rows, shape = lowering.operand(x).reshaped((count, x.shape[-1])), (count, codes.shape[0])
    if rows is None or not same(rows.strides[1], 1):
        rows = lowering.shaped(x, (count, x.shape[-1]))
    inputs = [rows, lowering.dense(codes)]
    inputs += [lowering.shaped(y, shape if name == "residual" else y.shape) for name, y in zip(names, parts)]
    reuses = [(0, len(inputs) - 1)] if "residual" in names else []
    inputs += map(lowering.dense, scales)
    y, attrs = lowering.new(*result.type), {"epilogue": names, "activation": node.attrs["activation"]}
    if node.attrs.get("rounds"):
        attrs["rounds"] = True
    lowering.emit("narrow_matmul", inputs, [as_shape(y, shape)], attrs, reuses)
    return y


NARROW_RULES: dict[p.Primitive, Rule] = {p.narrow_matmul: _narrow_matmul}
