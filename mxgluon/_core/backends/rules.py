"""The lowering rules that all back ends share: views, loops, and kernels over (outer, axis, inner) data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from .. import primitives as p
from ..graph import Node, Shape, Value, same, same_shape
from ..graph.dtype import int64
from ..transforms import Chain, Instruction, fused
from ..transforms.patterns import feeds_only
from .control import CONTROL_RULES
from .lowering import Lowering, Rule, around, as_shape
from .operand import Buffer, Operand, Space, dense_strides


def _scalar(lowering: Lowering, node: Node) -> Operand:
    return lowering.scalar(node.attrs["value"], node.attrs["dtype"])


def _constant(lowering: Lowering, node: Node) -> Operand:
    y = node.outputs[0]
    buffer = Buffer(Space.EXTERNAL, y.size, y.dtype, constant=True)
    lowering.tables.append((buffer, node.attrs["array"]))
    return Operand(buffer, y.shape, dense_strides(y.shape))


def _reshape(lowering: Lowering, node: Node) -> Operand:
    x, shape = node.inputs[0], node.outputs[0].shape
    return lowering.operand(x).reshaped(shape) or lowering.shaped(x, shape)


def _slice(lowering: Lowering, node: Node) -> Operand:
    view = lowering.operand(node.inputs[0]).sliced(**node.attrs)
    if node not in lowering.copied_slices:
        return view
    return lowering.copy_of(view, None if view.repeats() else view.order())


def _order_like(lowering: Lowering, node: Node, operands: Sequence[Operand]) -> tuple[int, ...] | None:
    """The order for a result: that of its inputs, so that a layout lasts from one convolution to the next."""
    if any(lowering.leaves(y) and same_shape(y.shape, operands[0].shape) for y in node.outputs):
        return None
    orders = (x.order() for x in operands if len(x.shape) > 1 and not x.repeats())
    return next((order for order in orders if order != tuple(range(len(order)))), None)


def _loop(lowering: Lowering, node: Node) -> list[Operand]:
    shape = node.attrs["shape"]
    inputs = [lowering.operand(x).broadcast(shape) for x in node.inputs]
    order = _order_like(lowering, node, inputs)
    outputs = [lowering.new(y.shape, y.dtype, order) for y in node.outputs]
    lowering.emit_loop(node.attrs["chain"], inputs, [y.broadcast(shape) for y in outputs])
    return outputs


def _update_slice(lowering: Lowering, node: Node) -> Operand:
    x, update = map(lowering.operand, node.inputs)
    y = lowering.copy_of(x, _order_like(lowering, node, [x, update]))
    lowering.copy(update, y.sliced(node.attrs["starts"], update.shape, node.attrs["steps"]))
    return y


def part_of_concat(
    lowering: Lowering, value: Value, axis: int, order: Sequence[int], may: Callable[[], bool]
) -> Operand | None:
    """Where to compute `value` so that it need not be copied, if it is only joined to others along `axis`.

    `may` tells whether its kernel can write there.
    """
    node: Node | None = next(iter(lowering.graph.users[value]), None)
    if not (node and node.op is p.concat_p and node.attrs["axis"] == axis):
        return None
    if not feeds_only(lowering.graph, value, node) or lowering.leaves(node.outputs[0]) or not may():
        return None
    whole = lowering.begun.setdefault(node, lowering.new(*node.outputs[0].type, order))
    start = sum(x.shape[axis] for x in itertools.takewhile(lambda x: x is not value, node.inputs))
    return whole.sliced(p.replaced([0] * value.ndim, axis, start), value.shape)


def _concat(lowering: Lowering, node: Node) -> Operand:
    parts, result, axis = [lowering.operand(x) for x in node.inputs], node.outputs[0], node.attrs["axis"]
    y = lowering.begun.pop(node, None) or lowering.new(
        result.shape, result.dtype, None if lowering.leaves(result) else _order_like(lowering, node, parts)
    )
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    for part, start in zip(parts, starts, strict=False):
        if part.buffer is not y.buffer and not same(part.shape[axis], 0):
            lowering.copy(part, y.sliced(p.replaced([0] * result.ndim, axis, start), part.shape))
    return y


def on_dense(kernel: str) -> Rule:
    """The rule for a kernel that takes a node's inputs and outputs as they are, packed and row-major."""

    def lower(lowering: Lowering, node: Node) -> list[Operand]:
        outputs = [lowering.new(*y.type) for y in node.outputs]
        lowering.emit(kernel, [lowering.dense(x) for x in node.inputs], outputs, node.attrs)
        return outputs

    return lower


def _random_uniform(lowering: Lowering, node: Node) -> Operand:
    y = lowering.new(*node.outputs[0].type)
    key = [lowering.scalar(0, int64, "seed"), lowering.scalar(node.attrs["stream"], int64, "stream")]
    if node.inputs:
        parts, key[1] = [key[1], lowering.operand(node.inputs[0])], lowering.new((), int64)
        lowering.emit_loop(Chain((Instruction("add", int64, (0, 1)),), (2,), ("store",)), parts, key[1:])
    lowering.emit("random_uniform", key, [y])
    return y


def _indexed(lowering: Lowering, node: Node) -> tuple[Operand, Operand, Shape]:
    x, indices = node.inputs[:2]
    outer, size, inner = around(x.shape, node.attrs["axis"])
    table = lowering.shaped(x, (outer, size, inner))
    return table, lowering.shaped(indices, (indices.size,)), (outer, indices.size, inner)


def _gather(lowering: Lowering, node: Node) -> Operand:
    table, indices, taken = _indexed(lowering, node)
    y = lowering.new(*node.outputs[0].type)
    lowering.emit("gather", [table, indices], [as_shape(y, taken)])
    return y


def _scatter(lowering: Lowering, node: Node) -> Operand:
    table, indices, taken = _indexed(lowering, node)
    inputs, y = [table, indices, lowering.shaped(node.inputs[2], taken)], lowering.new(*node.outputs[0].type)
    lowering.emit("scatter", inputs, [as_shape(y, table.shape)], node.attrs, reuses=[(0, 0)])
    return y


COMMON_RULES: dict[p.Primitive, Rule] = {
    **CONTROL_RULES,
    p.scalar_p: _scalar,
    p.constant_p: _constant,
    p.reshape_p: _reshape,
    p.transpose_p: lambda lowering, node: lowering.operand(node.inputs[0]).transposed(node.attrs["axes"]),
    p.broadcast_p: lambda lowering, node: lowering.operand(node.inputs[0]).broadcast(node.attrs["shape"]),
    p.slice_p: _slice,
    fused: _loop,
    p.update_slice_p: _update_slice,
    p.concat_p: _concat,
    p.iota_p: on_dense("iota"),
    p.random_uniform_p: _random_uniform,
    p.gather_p: _gather,
    p.scatter_p: _scatter,
}
