"""Finds layers between `dequantize` and `quantize`, and runs them on the codes.

The kernels know no scales or zero points, only factors and offsets. The graph computes those, so for a
calibrated model they are hoisted out of the call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, product, same_shape
from ...graph.dtype import float32, int8, uint8
from ...transforms.fusion import Fusion, fuse, fusion
from ...transforms.patterns import Pattern, op, operand
from ..lowering import Lowering, Rule, as_shape
from ..operand import Operand, channels_last
from .kernels import takes
from .network import lower_windows


def _as_stated(*inputs: Value, type: Type, **attrs: Any) -> Type:
    return type


# csrc/cpu/quantized/quantized.h says what they compute.
_conv, _linear, _pool, _encode, _sum = (
    p.Primitive(f"quantized_{name}", _as_stated) for name in ("conv", "linear", "pool", "encode", "sum")
)


class _Coded(NamedTuple):
    """uint8 data with one scale, or one for each sample."""

    codes: Value
    scale: Value
    zero: Value | None

    @property
    def offset(self) -> Value:
        return p.zeros_like(self.scale) if self.zero is None else p.cast(self.zero, float32)


def _coded(node: Node, codes: Value, scale: Value, zero: Value | None = None) -> _Coded | None:
    """The grid of a `quantize` or `dequantize` node."""
    fits = codes.dtype is uint8 and (scale.ndim == 0 or (node.attrs["axis"] == 0 and codes.ndim > 1))
    return _Coded(codes, scale, zero) if fits else None


def _source(x: Value, per_sample: bool = False) -> _Coded | None:
    node = x.made_by(p.dequantize)
    coded = _coded(node, *node.inputs) if node else None
    return coded if coded and (per_sample or coded.scale.ndim == 0) else None


def _by_sample(grid: Value, rank: int) -> Value:
    return p.along(grid, 0, rank) if grid.ndim else grid


def _with_zero_point_padding(x: _Coded, geometry: dict[str, Any]) -> tuple[Value, dict[str, Any]]:
    """The kernel pads with the code 0, so any other padding is written out beforehand."""
    before, after = geometry.get("pads_begin", ()), geometry.get("pads_end", ())
    if x.zero is None or not any((*before, *after)):
        return x.codes, geometry
    shape = (*x.codes.shape[:2], *map(sum, zip(x.codes.shape[2:], before, after, strict=True)))
    padded = p.update_slice(
        p.broadcast_p(_by_sample(x.zero, len(shape)), shape=shape), x.codes, (0, 0, *before)
    )
    return padded, {**geometry, **dict.fromkeys(["pads_begin", "pads_end"], (0,) * len(before))}


_DECODED = op(p.dequantize).shared()


@fusion((op(p.conv, _DECODED, _DECODED) | op(p.linear, _DECODED, _DECODED)).named("node"))
def _product(node: Node) -> Value | None:
    x, stored, bias = _source(node.inputs[0], per_sample=True), node.inputs[1].node, node.inputs[2:]
    if x is None or stored is None or len(stored.inputs) > 2:
        return None
    codes, scales = stored.inputs
    if codes.dtype is not int8 or (scales.ndim and stored.attrs["axis"]):
        return None
    int(product(codes.shape[1:]))  # Records a guard, since the answer holds only for this depth.
    if not takes(_conv.name, [x.codes, codes], node.attrs):
        return None
    data, geometry = _with_zero_point_padding(x, node.attrs)
    result = node.outputs[0]
    kernel = functools.partial(
        _conv if node.op is p.conv else _linear,
        data,
        codes,
        type=result.type,
        epilogue=("scale", "bias"),
        **geometry,
    )
    scales = p.broadcast_p(scales, shape=codes.shape[:1])
    of_zero = p.reduce(p.cast(codes, float32), "sum", range(1, codes.ndim)) * scales
    if x.scale.ndim == 0:
        offset = bias[0] if bias else p.zeros_like(scales)
        return kernel(x.scale * scales, offset if x.zero is None else offset - of_zero * (x.offset * x.scale))

    # The kernel's factors go by filter, so those that go by sample are applied to its result.
    def by_filter(vector: Value) -> Value:
        return p.along(vector, 1 if node.op is p.conv else result.ndim - 1, result.ndim)

    y = kernel(scales, p.zeros_like(scales))
    y = y if x.zero is None else y - _by_sample(x.offset, y.ndim) * by_filter(of_zero)
    y = y * _by_sample(x.scale, y.ndim)
    return y + by_filter(bias[0]) if bias else y


@fusion(op(_conv).named("conv") + operand("bias"))
def _biased(conv: Node, bias: Value) -> Value | None:
    y = conv.outputs[0]
    if not same_shape(bias.shape, (y.shape[1], *[1] * (y.ndim - 2))):
        return None
    return _conv(*conv.inputs[:3], conv.inputs[3] + p.reshape(bias, y.shape[1:2]), **conv.attrs)


def _as_codes(layer: Pattern) -> Callable[[Callable[[Node, _Coded], Value | None]], Fusion]:
    """Makes a fusion of a layer and its `quantize`, from a function of the layer and its result's grid."""

    def replace(build: Callable[[Node, _Coded], Value | None], node: Node, coding: Node) -> Value | None:
        y = _coded(coding, coding.outputs[0], *coding.inputs[1:])
        return build(node, y) if y and y.scale.ndim == 0 else None

    pattern = op(p.quantize, layer.named("node")).named("coding")
    return lambda build: Fusion(pattern, functools.partial(replace, build))


@_as_codes(op(_conv) | op(_linear))
def _product_as_codes(node: Node, y: _Coded) -> Value:
    data, weight, factor, offset = node.inputs
    attrs = {**node.attrs, "type": y.codes.type}
    return node.op(data, weight, factor / y.scale, offset / y.scale + y.offset, **attrs)


def _summed(a: _Coded, b: _Coded | None, y: _Coded) -> Value:
    first = a.scale / y.scale
    b, second = (a, p.scalar(0, float32)) if b is None else (b, b.scale / y.scale)
    offset = y.offset - a.offset * first - b.offset * second
    return _sum(a.codes, first, b.codes, second, offset, type=a.codes.type)


@_as_codes(op(p.add))
def _sum_as_codes(node: Node, y: _Coded) -> Value | None:
    a, b = map(_source, node.inputs)
    if a is None or b is None or a.codes.ndim != b.codes.ndim or a.codes.shape != b.codes.shape:
        return None
    return _summed(a, b, y)


@_as_codes(op(p.concat_p))
def _concat_as_codes(node: Node, y: _Coded) -> Value | None:
    parts = [part for x in node.inputs if (part := _source(x))]
    if len(parts) < len(node.inputs):
        return None
    return p.concat([_summed(part, None, y) for part in parts], node.attrs["axis"])


@_as_codes(op(p.pool))
def _pool_as_codes(node: Node, y: _Coded) -> Value | None:
    x = _source(node.inputs[0])
    return x and _pool(x.codes, x.scale / y.scale, x.offset, y.offset, type=y.codes.type, **node.attrs)


@fusion(op(p.quantize, operand("x")).named("coding"))
def _encoded(x: Value, coding: Node) -> Value | None:
    y = _coded(coding, coding.outputs[0], *coding.inputs[1:])
    return y and _encode(x, y.scale, y.offset, type=y.codes.type)


def fuse_quantized(graph: Graph) -> Graph:
    """What it does not recognize is left to the definitions, and so computes in float32."""
    graph = fuse(fuse(graph, [_product]), [_biased])
    return fuse(graph, [_product_as_codes, _sum_as_codes, _concat_as_codes, _pool_as_codes, _encoded])


def _lower_linear(lowering: Lowering, node: Node) -> Operand:
    """The rows are the pixels of a 1-D image, under a window of one."""

    def image(rows: Operand) -> Operand:
        return as_shape(rows, (1, product(rows.shape[:-1]), rows.shape[-1])).transposed((0, 2, 1))

    x, weight, *vectors = map(lowering.dense, node.inputs)
    y = lowering.new(*node.outputs[0].type)
    inputs = [image(x), as_shape(weight, (*weight.shape, 1)), *vectors]
    lowering.emit(
        _conv.name, inputs, [image(y)], {**node.attrs, "groups": 1, "strides": (1,), "pads_begin": (0,)}
    )
    return y


def _lower_flat(lowering: Lowering, node: Node) -> Operand:
    result = node.outputs[0]
    first = lowering.operand(node.inputs[0])
    # Where an axis has size one, several orders fit: channels-last is the one that the next layer wants.
    last = channels_last(result.ndim) if result.ndim > 2 else None
    order, flat = last if first.is_dense(last) else None, (result.size,)
    inputs = [
        lowering.shaped(x, flat, order) if x.ndim == result.ndim else lowering.dense(x) for x in node.inputs
    ]
    y = lowering.new(*result.type, order)
    reuses = [(0, 0), (0, 2)] if node.op is _sum else []
    lowering.emit(node.op.name, inputs, [as_shape(y, flat)], reuses=reuses)
    return y


QUANTIZED_RULES: dict[p.Primitive, Rule] = {
    _conv: functools.partial(lower_windows, images=1),
    _pool: functools.partial(lower_windows, images=1),
    _linear: _lower_linear,
    _encode: _lower_flat,
    _sum: _lower_flat,
}
