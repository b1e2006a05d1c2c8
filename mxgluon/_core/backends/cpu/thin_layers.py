"""Finds two convolutions that have kernels of their own: a network's first, and GhostNet's module."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, same_shape
from ...graph.dtype import float32
from ...transforms.fusion import Fusion, fuse
from ...transforms.hoist_constants import constant_values
from ...transforms.patterns import op, operand
from ..lowering import Lowering, Rule
from ..operand import Operand, channels_last
from .kernels import gains, takes


@p.primitive
def stem_conv(x: Value, weight: Value, *parts: Value, result: Type, **attrs: Any) -> Type:
    """A fused convolution of few channels, which it reads in any layout and rounds to the weights' dtype."""
    return result


@p.primitive
def ghost_conv(x: Value, weight: Value, *parts: Value, result: Type, **attrs: Any) -> Type:
    """`x` and then a fused depthwise convolution of it, along the channels. A residual is added to both."""
    return result


def _pin(weight: Value) -> None:
    """Records guards, since the kernel's answer holds only for weights of this shape."""
    list(map(int, weight.shape))


def _stem(node: Node, constants: Collection[Value]) -> Any:
    if node.inputs[0] in constants or not takes(stem_conv.name, node.inputs, node.attrs, constants):
        return None
    if not gains(stem_conv.name, node.inputs, node.attrs):
        return None
    _pin(node.inputs[1])
    x, *others = node.inputs
    if (cast := x.made_by(p.cast_p)) and cast.inputs[0].dtype is float32:
        x = cast.inputs[0]
    return stem_conv(x, *others, **node.attrs, result=node.outputs[0].type)


def _ghost(
    cheap: Node, whole: Node, x: Value, constants: Collection[Value], residual: Value | None = None
) -> Any:
    attrs, parts, y = cheap.attrs, cheap.attrs.get("epilogue", ()), whole.outputs[0]
    if len(whole.inputs) != 2 or "residual" in parts or attrs["pads_begin"] != attrs["pads_end"]:
        return None
    if x in constants or not takes(ghost_conv.name, cheap.inputs, attrs, constants):
        return None
    _pin(cheap.inputs[1])
    if residual is None:
        return ghost_conv(*cheap.inputs, **attrs, result=y.type)
    if attrs.get("activation") or not same_shape(residual.shape, y.shape):
        return None
    return ghost_conv(*cheap.inputs, residual, **{**attrs, "epilogue": (*parts, "residual")}, result=y.type)


_X = operand("x")
_MODULE = op(p.concat_p, _X, op(p.conv, _X).named("cheap"), axis=1).named("whole")
_GHOST = Fusion(_MODULE + operand("residual") | _MODULE, _ghost)
_STEM = Fusion(op(p.conv).named("node"), _stem)


def fuse_thin_layers(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Runs after epilogues are fused."""
    if not (parameters and any(node.op is p.conv for node in graph.nodes)):
        return graph
    return fuse(graph, [_GHOST, _STEM], constants=constant_values(graph, parameters))


def _lower(lowering: Lowering, node: Node) -> Operand:
    (x, *others), order = node.inputs, channels_last(4)
    residuals = [len(others)] if "residual" in node.attrs.get("epilogue", ()) else []
    inputs = [lowering.operand(x) if node.op is stem_conv else lowering.dense(x, order)]
    inputs += [lowering.dense(other, order if i in residuals else None) for i, other in enumerate(others, 1)]
    y = lowering.new(*node.outputs[0].type, order)
    lowering.emit(node.op.name, inputs, [y], node.attrs, [(0, i) for i in residuals])
    return y


THIN_RULES: dict[p.Primitive, Rule] = dict.fromkeys([stem_conv, ghost_conv], _lower)
