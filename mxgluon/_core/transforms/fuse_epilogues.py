"""Folds what follows a convolution or a matrix product into it.

The result is `activation((product + shift) * scale + bias + residual)`. A fused node has the parts that are
present as further inputs, in that order; the attribute `epilogue` names them, and `activation` is "" or a key
of `ACTIVATIONS`. BatchNorm needs no rule: at inference its definition is a shift, a scale and a bias. Only a
convolution has the first two.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Value, same, same_shape
from .fusion import Fusion, fuse
from .hoist_constants import constant_values
from .patterns import Step, after, op

EPILOGUE_PARTS = ("shift", "scale", "bias", "residual")
# The primitive and attributes of each. CUDA generates them from their definitions, and the CPU knows them by
# these names, in csrc/cpu/product/activation.h.
ACTIVATIONS: dict[str, tuple[p.Primitive, dict[str, Any]]] = {
    "relu": (p.relu, {}),
    "relu6": (p.clip, {"low": 0, "high": 6}),
    "gelu": (p.gelu, {}),
    "gelu_tanh": (p.gelu_tanh, {}),
    "tanh": (p.tanh, {}),
    "sigmoid": (p.sigmoid, {}),
    "silu": (p.silu, {}),
    "hard_swish": (p.hard_swish, {}),
}
EPILOGUE_OPS = {p.add, p.mul, *(primitive for primitive, _ in ACTIVATIONS.values())}


def _is_per_channel(x: Value, product: Node) -> bool:
    shape = product.outputs[0].shape
    axis = (1 - len(shape)) if product.op is p.conv else -1
    expected = p.replaced([1] * x.ndim, x.ndim + axis, shape[axis])
    return x.ndim >= -axis and all(map(same, x.shape, expected))


def _gather(parts: dict[str, Value], combine: p.Primitive, vector: Value) -> None:
    """Extends the parts of an epilogue by a sum or a product with one number for each channel."""
    if combine is p.mul and "bias" in parts and "scale" not in parts:
        parts["shift"] = parts.pop("bias")
    elif combine is p.mul and "bias" in parts:
        parts["bias"] = parts["bias"] * vector
    name = "scale" if combine is p.mul else "bias"
    parts[name] = combine(parts[name], vector) if name in parts else vector


def _fuse(product: Node, steps: Sequence[Step], constants: Collection[Value], activation: str = "") -> Any:
    y = product.outputs[0]
    if not (y.dtype.is_float and (steps or activation)):
        return None
    parts: dict[str, Value] = {}
    folds = True  # Several parts are combined ahead of the call, and a scale may go into the weights.
    for node, _, (other,) in steps:
        if "residual" in parts:
            return None
        folds = folds and other in constants
        scales = folds and product.op is p.conv and product.inputs[1] in constants
        if _is_per_channel(other, product) and (scales if node.op is p.mul else folds or not parts):
            _gather(parts, node.op, p.reshape(other, (other.size,)))
        elif node.op is p.add and same_shape(other.shape, y.shape):
            parts["residual"] = other
        else:
            return None
    names = tuple(name for name in EPILOGUE_PARTS if name in parts)
    attrs = {**product.attrs, "epilogue": names, "activation": activation}
    return Node(product.op, [*product.inputs, *map(parts.__getitem__, names)], attrs, [y]).outputs


_SUMS = after((op(p.conv) | op(p.matmul)).named("product"), "steps", (p.add, p.mul), most=8)
_FUSIONS = [Fusion(_SUMS, _fuse)] + [
    Fusion(op(primitive, _SUMS, **attrs), partial(_fuse, activation=name))
    for name, (primitive, attrs) in ACTIVATIONS.items()
]


def fuse_epilogues(graph: Graph, parameters: Collection[Value]) -> Graph:
    return fuse(graph, _FUSIONS, constants=constant_values(graph, parameters))
