"""Lowers convolution, which keeps its data channels-last, and matrix products."""

from __future__ import annotations

from ... import primitives as p
from ...graph import Node, Value, example, product, same
from ..lowering import Lowering, Rule, as_shape
from ..operand import Operand, channels_last
from ..rules import part_of_concat
from .kernels import takes

_LAYERS = {"FullyConnected", "RNN", "_rnn_layers"}


def _parts(node: Node) -> dict[str, Value]:
    return dict(zip(node.attrs.get("epilogue", ()), node.inputs[2:], strict=True))


def _reuses(node: Node) -> list[tuple[int, int]]:
    return [(0, len(node.inputs) - 1)] if "residual" in _parts(node) else []


def _conv(lowering: Lowering, node: Node) -> Operand:
    result, parts = node.outputs[0], _parts(node).items()
    order, of_weight = channels_last(result.ndim), node.op is p.conv_grad_weight
    x, w = lowering.dense(node.inputs[0], order), lowering.dense(node.inputs[1], order if of_weight else None)
    inputs = [x, w, *(lowering.dense(part, order if name == "residual" else None) for name, part in parts)]
    as_part = {**node.attrs, "is_part": True}

    def takes_part() -> bool:
        constants = {x for x, operand in zip(node.inputs, inputs, strict=True) if operand.buffer.constant}
        return node.op is p.conv and takes("conv", node.inputs, as_part, constants)

    y = part_of_concat(lowering, result, 1, order, takes_part)
    attrs = as_part if y else node.attrs
    y = y or lowering.new(result.shape, result.dtype, None if of_weight else order)
    lowering.emit(node.op.name, inputs, [y], attrs, _reuses(node))
    return y


def _is_matrix(x: Operand) -> bool:
    """Whether the last two axes are a row-major or a column-major matrix, perhaps with gaps."""
    moving = [stride for size, stride in zip(x.shape[-2:], x.strides[-2:], strict=True) if not same(size, 1)]
    packed = len(moving) < 2 or any(same(stride, 1) for stride in moving)
    return packed and all(example(stride) > 0 for stride in moving) and min(map(example, x.strides)) >= 0


def _is_of_layer(node: Node, b: Operand) -> bool:
    """Whether the product may round as a layer does. `dot` and `matmul` are exact on exact inputs."""
    return node.origin.op in _LAYERS or (node.origin.op in ("onnx", "_onnx") and b.buffer.constant)


def _matmul(lowering: Lowering, node: Node) -> Operand:
    result, parts = node.outputs[0], _parts(node)
    factors = {x: lowering.operand(x) for x in node.inputs[:2]}
    a, b = (factors[x] if _is_matrix(factors[x]) else lowering.dense(x) for x in node.inputs[:2])
    shape = result.shape
    if len(b.shape) == 2 < len(a.shape):  # One tall product is faster than a batch of short ones.
        shape = (product(shape[:-1]), shape[-1])
        rows = a.reshaped((shape[0], a.shape[-1]))
        a = rows if rows and _is_matrix(rows) else lowering.shaped(node.inputs[0], (shape[0], a.shape[-1]))
    inputs = [x.broadcast((*shape[:-2], *x.shape[-2:])) if len(shape) > 2 else x for x in (a, b)]
    inputs += [lowering.shaped(x, shape if name == "residual" else x.shape) for name, x in parts.items()]
    y = lowering.new(*result.type)
    lowering.emit(
        "matmul",
        inputs,
        [as_shape(y, shape)],
        {**node.attrs, "of_layer": _is_of_layer(node, b)},
        _reuses(node),
    )
    return y


_CONVOLUTIONS = (p.conv, p.conv_grad_data, p.conv_grad_weight)
LINEAR_RULES: dict[p.Primitive, Rule] = {p.matmul: _matmul, **dict.fromkeys(_CONVOLUTIONS, _conv)}
