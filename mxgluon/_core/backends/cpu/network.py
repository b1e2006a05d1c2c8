"""Lowers pooling, the norms and softmax."""

from __future__ import annotations

from ... import primitives as p
from ...graph import Node, Shape, Value, product
from ..lowering import Lowering, Rule, around, as_shape
from ..operand import Operand, channels_last

_ROW_NORMS = (p.layer_norm, p.layer_norm_grad, p.rms_norm, p.rms_norm_grad)


def lower_windows(lowering: Lowering, node: Node, images: int = 2) -> Operand:
    """The result is channels-last, and so are the first `images` inputs."""
    order = channels_last(node.outputs[0].ndim)
    inputs = [lowering.dense(x, order if i < images else None) for i, x in enumerate(node.inputs)]
    y = lowering.new(*node.outputs[0].type, order)
    lowering.emit(node.op.name, inputs, [y], node.attrs)
    return y


def as_it_lies(lowering: Lowering, x: Value, axis: int) -> tuple[tuple[int, ...], Shape]:
    """The order of `x` in memory, and its shape there as (outer, axis, inner)."""
    operand = lowering.operand(x)
    order = tuple(range(x.ndim)) if operand.repeats() else operand.order()
    return order, around(tuple(x.shape[i] for i in order), order.index(axis))


def _softmax(lowering: Lowering, node: Node) -> Operand:
    order, shape = as_it_lies(lowering, node.inputs[-1], node.attrs["axis"])
    inputs = [lowering.shaped(x, shape, order) for x in node.inputs]
    y = lowering.new(*node.outputs[0].type, order)
    lowering.emit(node.op.name, inputs, [as_shape(y, shape)], node.attrs, reuses=[(0, 0)])
    return y


def _norm(lowering: Lowering, node: Node) -> list[Operand]:
    arrays = 2 if node.op in (p.batch_norm_grad, p.layer_norm_grad, p.rms_norm_grad) else 1
    fused = 5 if arrays == 2 else 3  # Vectors come next, and from here on the arrays that `fuse_norms` adds.
    x = node.inputs[arrays - 1]
    if node.op in (p.batch_norm, p.batch_norm_grad):
        order, shape = as_it_lies(lowering, x, node.attrs["axis"])
    else:
        order, shape = tuple(range(x.ndim)), (product(x.shape[:-1]), x.shape[-1])
    inputs = [lowering.shaped(array, shape, order) for array in node.inputs[:arrays]]
    inputs += [lowering.shaped(vector, (vector.size,)) for vector in node.inputs[arrays:fused]]
    inputs += [lowering.shaped(array, shape, order) for array in node.inputs[fused:]]
    y, vectors = lowering.new(*node.outputs[0].type, order), [lowering.new(*v.type) for v in node.outputs[1:]]
    outputs = [as_shape(y, shape), *(as_shape(vector, (vector.buffer.size,)) for vector in vectors)]
    reuses = [(0, 0)] if node.op is p.batch_norm_grad else []
    lowering.emit(node.op.name, inputs, outputs, node.attrs, reuses)
    return [y, *vectors]


def _group_norm(lowering: Lowering, node: Node) -> list[Operand]:
    arrays = 2 if node.op is p.group_norm_grad else 1
    x = node.inputs[arrays - 1]
    operand, order, pixels = lowering.operand(x), channels_last(x.ndim), product(x.shape[2:])
    is_last = operand.is_dense(order) and not operand.is_dense()
    shape = (x.shape[0], pixels, x.shape[1]) if is_last else (*x.shape[:2], pixels)
    order = order if is_last else tuple(range(x.ndim))
    inputs = [lowering.shaped(array, shape, order) for array in node.inputs[:arrays]]
    inputs += map(lowering.dense, node.inputs[arrays:])
    y, others = lowering.new(*x.type, order), [lowering.new(*v.type) for v in node.outputs[1:]]
    attrs = {"eps": node.attrs["eps"], "channels_last": is_last}
    lowering.emit(node.op.name, inputs, [as_shape(y, shape), *others], attrs, [(0, 0)] * (arrays - 1))
    return [y, *others]


NETWORK_RULES: dict[p.Primitive, Rule] = {
    **dict.fromkeys([p.pool, p.pool_grad], lower_windows),
    **dict.fromkeys([p.softmax_p, p.softmax_grad], _softmax),
    **dict.fromkeys([p.batch_norm, p.batch_norm_grad, *_ROW_NORMS], _norm),
    **dict.fromkeys([p.group_norm, p.group_norm_grad], _group_norm),
}


def has_kernel(node: Node) -> bool:
    """Whether a composite is better run by its kernel than by its definition."""
    if node.op in _ROW_NORMS:
        return bool(node.attrs["axis"] == node.inputs[0].ndim - 1)
    return node.op in NETWORK_RULES
