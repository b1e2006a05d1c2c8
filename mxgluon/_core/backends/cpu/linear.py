"""Lowers convolution, which keeps its data channels-last, and matrix products."""

from __future__ import annotations

from typing import Any

from ... import primitives as p
from ...graph import Node, Value, example, product, same
from ...graph.dtype import float32
from ...transforms.fuse_epilogues import EPILOGUE_PARTS
from ..lowering import Lowering, Rule, as_shape
from ..operand import Operand, channels_last
from ..rules import part_of_concat

_GEOMETRY = ("strides", "pads_begin", "pads_end", "dilations", "groups")


def _parts(node: Node) -> dict[str, Value]:
    return dict(zip(node.attrs.get("epilogue", ()), node.inputs[2:], strict=True))


def _epilogue_attributes(node: Node) -> dict[str, Any]:
    flags = {f"has_{name}": name in _parts(node) for name in EPILOGUE_PARTS}
    return {**flags, "activation": node.attrs.get("activation", "")}


def convolution_attributes(node: Node) -> dict[str, Any]:
    return {**_epilogue_attributes(node), **{key: node.attrs[key] for key in _GEOMETRY}}


def _takes_any_output(node: Node, inputs: list[Operand]) -> bool:
    """Our own kernels do, and they run wide float32 convolutions with constant weights anyway."""
    data, weight = inputs[:2]
    is_ours = node.op is p.conv and weight.buffer.constant and min(map(example, weight.shape[:2])) >= 16
    return is_ours and data.dtype is float32 and "residual" not in _parts(node)


def _conv(lowering: Lowering, node: Node) -> Operand:
    result = node.outputs[0]
    order, of_weight = channels_last(result.ndim), node.op is p.conv_grad_weight
    parts, attrs = _parts(node), convolution_attributes(node)
    inputs = [
        lowering.dense(node.inputs[0], order),
        lowering.dense(node.inputs[1], order if of_weight else None),
    ]
    inputs += [lowering.dense(x, order if name == "residual" else None) for name, x in parts.items()]
    y = part_of_concat(lowering, result, 1, order) if _takes_any_output(node, inputs) else None
    y = y or lowering.new(result.shape, result.dtype, None if of_weight else order)
    lowering.emit(node.op.name, inputs, [y], attrs, [(0, len(inputs) - 1)] if "residual" in parts else [])
    return y


def _is_matrix(x: Operand) -> bool:
    """Whether the last two axes are a row-major or a column-major matrix, perhaps with gaps."""
    moving = [stride for size, stride in zip(x.shape[-2:], x.strides[-2:], strict=True) if not same(size, 1)]
    packed = len(moving) < 2 or any(same(stride, 1) for stride in moving)
    return packed and all(example(stride) > 0 for stride in moving) and min(map(example, x.strides)) >= 0


def _matmul(lowering: Lowering, node: Node) -> Operand:
    result = node.outputs[0]
    a, b = (
        lowering.operand(x) if _is_matrix(lowering.operand(x)) else lowering.dense(x) for x in node.inputs[:2]
    )
    shape = result.shape
    if len(b.shape) == 2 < len(a.shape):  # One tall product is faster than a batch of short ones.
        shape = (product(shape[:-1]), shape[-1])
        rows = a.reshaped((shape[0], a.shape[-1]))
        a = rows if rows and _is_matrix(rows) else lowering.shaped(node.inputs[0], (shape[0], a.shape[-1]))
    parts, attrs = _parts(node), _epilogue_attributes(node)
    inputs = [x.broadcast((*shape[:-2], *x.shape[-2:])) if len(shape) > 2 else x for x in (a, b)]
    inputs += [lowering.shaped(x, shape if name == "residual" else x.shape) for name, x in parts.items()]
    y = lowering.new(*result.type)
    lowering.emit(
        "matmul", inputs, [as_shape(y, shape)], attrs, [(0, len(inputs) - 1)] if "residual" in parts else []
    )
    return y


LINEAR_RULES: dict[p.Primitive, Rule] = {
    p.conv: _conv,
    p.conv_grad_data: _conv,
    p.conv_grad_weight: _conv,
    p.matmul: _matmul,
}
