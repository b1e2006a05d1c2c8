"""The primitives of the 8-bit kernels, and their lowering. csrc/cpu/quantized/quantized.h defines them.

A layer's inputs are its data, its weights, and then the parts that its attribute `epilogue` names.
"""

from __future__ import annotations

import functools
from typing import Any

from ... import primitives as p
from ...graph import Node, Type, Value, product
from ..lowering import Lowering, Rule, as_shape
from ..operand import Operand, channels_last
from .network import lower_windows

# In the order of `Epilogue`, in csrc/cpu/product/linear.h.
_PARTS = ("shift", "scale", "bias", "residual", "coding", "row_scale", "row_zero")


def _as_stated(*inputs: Value, type: Type, **attrs: Any) -> Type:
    return type


conv, linear, pool, encode, pad, add = (
    p.Primitive(f"quantized_{name}", _as_stated)
    for name in ("conv", "linear", "pool", "encode", "pad", "sum")
)
fit = p.Primitive("quantized_fit", lambda x, *, type, **attrs: list(type))


def layer(kind: p.Primitive, data: Value, weight: Value, parts: dict[str, Value], **attrs: Any) -> Value:
    """A `conv` or a `linear` with these parts of an epilogue."""
    names = tuple(name for name in _PARTS if name in parts)
    y: Value = kind(data, weight, *map(parts.__getitem__, names), **{**attrs, "epilogue": names})
    return y


def parts_of(layer: Node) -> dict[str, Value]:
    return dict(zip(layer.attrs["epilogue"], layer.inputs[2:], strict=True))


def _lower_layer(lowering: Lowering, node: Node) -> Operand:
    """A dense layer's rows are the pixels of a 1-D image, under a window of one."""
    result, attrs, parts = node.outputs[0], node.attrs, parts_of(node)
    order = channels_last(result.ndim) if node.op is conv else None

    def image(x: Operand) -> Operand:
        return x if order else as_shape(x, (1, product(x.shape[:-1]), x.shape[-1])).transposed((0, 2, 1))

    data, weight = image(lowering.dense(node.inputs[0], order)), lowering.dense(node.inputs[1])
    if node.op is linear:
        weight = as_shape(weight, (*weight.shape, 1))
        attrs = {**attrs, "groups": 1, "strides": (1,), "pads_begin": (0,)}
    others = [
        image(lowering.dense(x, order)) if name == "residual" else lowering.dense(x)
        for name, x in parts.items()
    ]
    reuses = [(0, 2 + i) for i, name in enumerate(parts) if name == "residual"]
    y = lowering.new(*result.type, order)
    lowering.emit(conv.name, [data, weight, *others], [image(y)], attrs, reuses)
    return y


def _lower_flat(lowering: Lowering, node: Node) -> list[Operand]:
    result, *grid = node.outputs
    first = lowering.operand(node.inputs[0])
    # Where an axis has size one, several orders fit: channels-last is the one that the next layer wants.
    last = channels_last(result.ndim) if result.ndim > 2 else None
    order, flat = last if first.is_dense(last) else None, (result.size,)
    inputs = [
        lowering.shaped(x, flat, order) if x.ndim == result.ndim else lowering.dense(x) for x in node.inputs
    ]
    y, others = lowering.new(*result.type, order), [lowering.new(*x.type) for x in grid]
    reuses = [(0, 0), (0, 2)] if node.op is add else []
    lowering.emit(node.op.name, inputs, [as_shape(y, flat), *others], node.attrs, reuses)
    return [y, *others]


QUANTIZED_RULES: dict[p.Primitive, Rule] = {
    **dict.fromkeys([conv, linear], _lower_layer),
    **dict.fromkeys([encode, fit, add], _lower_flat),
    pool: functools.partial(lower_windows, images=1),
    pad: lambda lowering, node: lower_windows(lowering, node, images=not node.inputs[0].dtype.is_float),
}
