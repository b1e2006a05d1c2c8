"""Finds layers between `dequantize` and `quantize`, and runs them on the codes.

The kernels know no scales or zero points, only factors and offsets. The graph computes those, so for a
calibrated model they are hoisted out of the call.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, emitting, identity, same, same_shape
from ...graph.dtype import float32, int8, uint8
from ...transforms.fuse_epilogues import ACTIVATIONS
from ...transforms.fusion import Fusion, fuse, fusion, substitute
from ...transforms.hoist_constants import constant_values
from ...transforms.patterns import Pattern, op, operand
from ...transforms.simplify import simplify
from . import quantized as q
from .kernels import gains, takes
from .unsigned_codes import resigned, resigned_zero, unsign_codes

_WORD = 4  # channels that a product takes in one step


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


def _padded(x: _Coded, weight: Value, node: Node) -> tuple[Value, Value, dict[str, Any]]:
    """The data, weights and geometry for a kernel that pads with the code 0."""
    if node.op is not p.conv:
        return x.codes, weight, node.attrs
    before, after, coding = node.attrs["pads_begin"], node.attrs["pads_end"], x.codes.made_by(p.quantize)
    samples, channels, *sizes = x.codes.shape
    inputs, missing = [x.codes, x.offset], _WORD - int(weight.shape[1])
    is_image = missing > 0 and node.attrs["groups"] == 1 and gains(q.conv.name, [x.codes, weight], node.attrs)
    if is_image and coding and _coded(coding, x.codes, *coding.inputs[1:]) == x:
        # One pass encodes the planes, pads them, and interleaves them as whole words.
        inputs, channels, none = [coding.inputs[0], x.offset, x.scale], _WORD, [0] * weight.ndim
        weight = p.pad(weight, none, p.replaced(none, 1, missing))
    elif x.zero is None or not any((*before, *after)):
        return x.codes, weight, node.attrs
    shape = (samples, channels, *map(sum, zip(sizes, before, after, strict=True)))
    unpadded = dict.fromkeys(["pads_begin", "pads_end"], (0,) * len(before))
    return q.pad(*inputs, pads_begin=before, type=Type(shape, uint8)), weight, {**node.attrs, **unpadded}


_DECODED = op(p.dequantize).shared()


def _data(x: Value) -> _Coded | None:
    node = x.made_by(p.dequantize)
    if node and node.inputs[0].dtype is int8 and node.inputs[1].ndim == 0:
        codes, scale, *zero = node.inputs
        return _Coded(resigned(codes), scale, resigned_zero(scale, next(iter(zero), None), int8))
    return _source(x, per_sample=True)


def _filters(node: Node) -> _Coded | None:
    """A product's weights as int8 codes with their units first, and their grid."""
    weight, by_columns = p.weight_of(node.op, node.inputs[1]) or (None, False)
    if weight is None or not (stored := weight.made_by(p.dequantize)):
        return None
    codes, scales, *rest = stored.inputs
    zero = next(iter(rest), None)
    if codes.dtype not in (int8, uint8) or (scales.ndim and stored.attrs["axis"] != by_columns):
        return None
    if codes.dtype is uint8:
        codes, zero = resigned(codes), resigned_zero(scales, zero, uint8)
    return _Coded(p.swap(codes) if by_columns else codes, scales, zero)


@fusion((op(p.conv, _DECODED) | op(p.linear, _DECODED) | op(p.matmul, _DECODED)).named("node"))
def _product(node: Node, constants: Collection[Value]) -> Value | None:
    if node.op is p.matmul and node.inputs[1] not in constants:
        return None
    if (x := _data(node.inputs[0])) is None or (w := _filters(node)) is None:
        return None
    list(map(int, w.codes.shape))  # Records guards, since the answers hold only for weights of this shape.
    if not takes(q.conv.name, [x.codes, w.codes], node.attrs):
        return None
    y = _layer(node, x, w.codes, w.scale, node.inputs[2:])
    return y if w.zero is None else y - _offset_of_filters(node, x, w)


def _offset_of_filters(node: Node, x: _Coded, w: _Coded) -> Value:
    """What the weights' zero point adds to a product: a multiple of each group's sum of the data."""
    y, groups = node.outputs[0], node.attrs.get("groups", 1)
    ones = p.constant(numpy.ones((groups, *map(int, w.codes.shape[1:])), "int8"))
    sums, factors = _layer(node, x, ones, p.scalar(1, float32), ()), w.offset * w.scale
    if node.op is not p.conv:
        return sums * factors
    if 1 < groups < y.shape[1]:
        sums = p.gather(sums, p.iota(y.shape[1]) / (y.shape[1] // groups), 1)
    return sums * (p.along(factors, 1, y.ndim) if factors.ndim else factors)


def _layer(node: Node, x: _Coded, codes: Value, scales: Value, biases: Sequence[Value]) -> Value:
    """The product `node`, of `x` and symmetric weights."""
    data, weight, geometry = _padded(x, codes, node)
    kind, axis = (q.conv, 1) if node.op is p.conv else (q.linear, node.outputs[0].ndim - 1)
    result = Type(p.replaced(node.outputs[0].shape, axis, codes.shape[0]), float32)

    def kernel(**parts: Value) -> Value:
        return q.layer(kind, data, weight, parts, type=result, **geometry)

    scales = p.broadcast_p(scales, shape=codes.shape[:1])
    zeros = scales * 0  # Unlike a repeated number, this is hoisted.
    bias = biases[0] if biases else zeros
    sums = p.reduce(p.cast(codes, float32), "sum", range(1, codes.ndim))
    # A grid that each call finds goes by row, so that the factors by filter stay constants.
    by_rows = (x.scale.ndim or x.scale.made_by(p.fit_grid)) and gains(q.conv.name, [data, weight], geometry)
    if x.scale.ndim == 0 and not by_rows:
        bias = bias if x.zero is None else bias - sums * scales * (x.offset * x.scale)
        return kernel(scale=x.scale * scales, bias=bias)

    if by_rows:
        rows = (*result.shape[:axis], *result.shape[axis + 1 :])

        def by_row(grid: Value) -> Value:
            return p.broadcast(_by_sample(grid, len(rows)), rows)

        of_zero = {} if x.zero is None else {"shift": -sums, "row_zero": by_row(x.zero)}
        return kernel(scale=scales, bias=bias, row_scale=by_row(x.scale), **of_zero)

    # Other kernels' factors go by filter, so those that go by sample are applied to the result.
    y = kernel(scale=scales, bias=zeros)
    y = y if x.zero is None else y - _by_sample(x.offset, y.ndim) * p.along(sums * scales, axis, y.ndim)
    y = y * _by_sample(x.scale, y.ndim)
    return y + p.along(bias, axis, y.ndim) if biases else y


def _changed(layer: Node, parts: dict[str, Value], **attrs: Any) -> Value:
    data, weight = layer.inputs[:2]
    return q.layer(layer.op, data, weight, {**q.parts_of(layer), **parts}, **{**layer.attrs, **attrs})


@fusion((op(q.conv) | op(q.linear)).named("layer") + operand("bias"))
def _biased(layer: Node, bias: Value) -> Value | None:
    y = layer.outputs[0]
    axis = 1 if layer.op is q.conv else y.ndim - 1
    shape = (*[1] * (y.ndim - bias.ndim), *bias.shape)
    if not same_shape(shape, p.replaced([1] * y.ndim, axis, y.shape[axis])):
        return None
    return _changed(layer, {"bias": q.parts_of(layer)["bias"] + p.reshape(bias, (y.shape[axis],))})


@fusion(op(p.reshape_p, op(q.linear).named("layer")).named("shaping"))
def _reshaped(layer: Node, shaping: Node) -> Value | None:
    """Rows may be grouped in any way, so that what follows can still join the layer."""
    y = shaping.outputs[0]
    keeps_rows = y.ndim > 0 and same(y.shape[-1], layer.outputs[0].shape[-1])
    return _changed(layer, {}, type=y.type) if keeps_rows else None


def _one_grid(coding: Node) -> _Coded | None:
    y = _coded(coding, coding.outputs[0], *coding.inputs[1:])
    return y if y and y.scale.ndim == 0 else None


def _on_grid(layer: Node, y: _Coded | None) -> dict[str, Value] | None:
    """The scale and bias with which a layer gives codes."""
    parts = q.parts_of(layer)
    if y is None or "row_scale" in parts:
        return None
    return {"scale": parts["scale"] / y.scale, "bias": parts["bias"] / y.scale + y.offset}


def _finished(
    layer: Node,
    rounding: Node | None = None,
    decoding: Node | None = None,
    residual: Value | None = None,
    activation: Node | None = None,
    coding: Node | None = None,
) -> Value | None:
    """A layer with all that follows it. If the model rounds its result to codes first, so does the kernel."""
    y, last = layer.outputs[0], _one_grid(coding) if coding else None
    if coding and not _on_grid(layer, last):
        return None
    if residual is None and activation is None:
        folded = None if rounding else _on_grid(layer, last)
        return _changed(layer, folded, type=last.codes.type) if last and folded else None

    zero, one = p.scalar(0, float32), p.scalar(1, float32)
    parts, numbers = q.parts_of(layer), [one, one, zero, zero, zero]  # those of `Coding`
    offset = None
    if rounding and decoding:
        inner, on_grid = _source(decoding.outputs[0]), _on_grid(layer, _one_grid(rounding))
        if not (inner and on_grid):
            return None
        parts, numbers[3:] = on_grid, (inner.scale, -inner.offset * inner.scale)
    if residual is not None:
        if not same_shape(residual.shape, y.shape):
            return None
        parts["residual"] = residual
        if added := _source(residual):
            parts["residual"], numbers[0], offset = added.codes, added.scale, added.offset * added.scale
            if rounding:
                numbers[4] -= offset
            elif added.zero is not None:
                parts["bias"] -= offset
    if last:
        numbers[1:3] = one / last.scale, last.offset
    if rounding or last or offset is not None:
        parts["coding"] = p.concat([p.reshape(number, (1,)) for number in numbers], 0)
    attrs = {
        "activation": _ACTIVATION_NAMES[activation.op] if activation else "",
        "rounds": rounding is not None,
        "type": last.codes.type if last else y.type,
    }
    fused = _changed(layer, parts, **attrs)
    assert fused.node is not None
    return fused if takes(q.conv.name, fused.node.inputs, fused.node.attrs) else None


_ACTIVATION_NAMES = {primitive: name for name, (primitive, _) in ACTIVATIONS.items()}
_LAYER = (op(q.conv) | op(q.linear)).named("layer")
_RESULT = op(p.dequantize, op(p.quantize, _LAYER).named("rounding")).named("decoding") | _LAYER
_SUM = (_RESULT + operand("residual")) | _RESULT
_ACTIVATED = [op(primitive, _SUM, **attrs).named("activation") for primitive, attrs in ACTIVATIONS.values()]
_REAL = functools.reduce(operator.or_, [*_ACTIVATED, _SUM])
_FINISHED = Fusion(op(p.quantize, _REAL).named("coding") | _REAL, _finished)


def _as_codes(layer: Pattern) -> Callable[[Callable[[Node, _Coded], Value | None]], Fusion]:
    """Makes a fusion of a layer and its `quantize`, from a function of the layer and its result's grid."""

    def replace(build: Callable[[Node, _Coded], Value | None], node: Node, coding: Node) -> Value | None:
        y = _one_grid(coding)
        return y and build(node, y)

    pattern = op(p.quantize, layer.named("node")).named("coding")
    return lambda build: Fusion(pattern, functools.partial(replace, build))


def _summed(a: _Coded, b: _Coded | None, y: _Coded) -> Value:
    first = a.scale / y.scale
    b, second = (a, p.scalar(0, float32)) if b is None else (b, b.scale / y.scale)
    offset = y.offset - a.offset * first - b.offset * second
    return q.add(a.codes, first, b.codes, second, offset, type=a.codes.type)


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
    return x and q.pool(x.codes, x.scale / y.scale, x.offset, y.offset, type=y.codes.type, **node.attrs)


@fusion(op(p.quantize, operand("x")).named("coding"))
def _encoded(x: Value, coding: Node) -> Value | None:
    y = _coded(coding, coding.outputs[0], *coding.inputs[1:])
    return y and q.encode(x, y.scale, y.offset, type=y.codes.type)


def _fit_while_encoding(graph: Graph) -> Graph:
    """One kernel finds the grid of a value and encodes it."""
    replacements: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.op is p.quantize and (grid := node.inputs[1].made_by(p.fit_grid)):
            x, *used = node.inputs
            y = _coded(node, node.outputs[0], *used)
            if y and grid.phase is node.phase and [x, *used] == [*grid.inputs, *grid.outputs[: len(used)]]:
                results = [y.codes, *grid.outputs]
                attrs = {"symmetric": grid.attrs["symmetric"], "adds_zero": y.zero is not None}
                with emitting(node.origin, node.phase):
                    replacements.update(zip(results, Node(q.fit, [x], attrs, results).outputs, strict=True))
    return substitute(graph, replacements)


def _merged(family: list[Node]) -> dict[Value, Value]:
    first, results = family[0], [member.outputs[0] for member in family]
    weight = p.concat([member.inputs[1] for member in family], 0)
    parts = {
        name: part if name.startswith("row") else p.concat([q.parts_of(x)[name] for x in family], 0)
        for name, part in q.parts_of(first).items()
    }
    result = Type((*results[0].shape[:-1], weight.shape[0]), float32)
    whole = q.layer(q.linear, first.inputs[0], weight, parts, **{**first.attrs, "type": result})
    starts = itertools.accumulate((y.shape[-1] for y in results), initial=0)
    return {y: p.narrow(whole, -1, start, y.shape[-1]) for y, start in zip(results, starts)}


def _merge_layers(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Makes one dense layer of those that turn the same codes into floats: queries, keys and values."""
    layers = [node for node in graph.nodes if node.op is q.linear]
    constants = constant_values(graph, parameters) if layers else set()
    families: dict[Any, list[Node]] = defaultdict(list)
    for node in layers:
        (data, weight), y, parts = node.inputs[:2], node.outputs[0], q.parts_of(node)
        is_plain = y.dtype is float32 and parts.keys().isdisjoint(["residual", "coding"])
        if is_plain and weight in constants and data not in constants and None not in graph.users[y]:
            shared = (node.attrs.get("activation"), parts.get("row_scale"), parts.get("row_zero"))
            families[data, node.phase, identity(y.shape[:-1]), shared].append(node)
    replacements: dict[Value, Value] = {}
    for family in families.values():
        with emitting(family[0].origin, family[0].phase):
            replacements |= _merged(family) if len(family) > 1 else {}
    return substitute(graph, replacements)


def fuse_quantized(graph: Graph, parameters: Collection[Value]) -> Graph:
    """What it does not recognize is left to the definitions, and so computes in float32."""
    if not any(node.op in (p.quantize, p.dequantize) for node in graph.nodes):
        return graph
    graph = simplify(unsign_codes(graph))  # Equal grids become the same values.
    graph = simplify(fuse(graph, [_product], constants=constant_values(graph, parameters)))
    graph = _fit_while_encoding(fuse(fuse(graph, [_biased]), [_reshaped]))
    graph = fuse(graph, [_FINISHED, _sum_as_codes, _concat_as_codes, _pool_as_codes, _encoded])
    return _merge_layers(graph, parameters)
