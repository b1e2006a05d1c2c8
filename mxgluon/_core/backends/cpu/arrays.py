"""Lowers sorting, scans, gathers of elements, padding, masks, resampling, LRN and detectors."""

from __future__ import annotations

import itertools
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Size, Type, Value, product, rewrite_where, same
from ...graph.dtype import float32, float64, int32, int64
from ...transforms.fusion import fuse, fusion
from ...transforms.patterns import op, operand
from ..lowering import Lowering, Rule, around, as_shape
from ..operand import Operand, channels_last
from ..rules import on_dense
from ..selection import ranking, select_first
from .network import as_it_lies

_REGIONS = p.roi_align, p.roi_align_grad, p.roi_peaks
_RESPONSES = p.local_response, p.local_response_grad


@fusion(op(p.gather_p, op(p.argsort_p, operand("x")).named("sort"), operand("places")).named("pick"))
def _order_statistics(x: Value, places: Value, sort: Node, pick: Node) -> Value | None:
    if pick.attrs["axis"] != sort.attrs["axis"] or places.ndim != 1:
        return None
    return ranking(x, places, **sort.attrs, size=places.size)  # type: ignore[no-any-return]


@fusion(op(p.matmul, operand("a"), operand("b")))
def _inner_product(a: Value, b: Value) -> Value | None:
    """A product of matrices would use one lane of each vector, and one thread."""
    if not (a.dtype in (float32, float64, int32, int64) and same(a.shape[-2], 1) and same(b.shape[-1], 1)):
        return None
    return p.reduce(a * p.swap(b), "sum", [-1], keepdims=True)


@fusion(op(p.reduce_p, op(p.reshape_p).named("split"), kind="sum").named("total"))
def _sum_of_slices(split: Node, total: Node) -> Value | None:
    """For the gradient of repeated pixels. A reduction would fold a whole vector for each few terms."""
    x, axes = split.outputs[0], total.attrs["axes"]
    counts = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    is_short = all(type(count) is int for count in counts) and 2 <= product(counts) <= 9
    if not (is_short and x.ndim - 1 in axes and x.ndim > 2 and x.dtype in (float32, float64)):
        return None
    whole, shape = p.reshape(split.inputs[0], x.shape), total.outputs[0].shape
    return p.total([p.slice_(whole, starts, shape) for starts in itertools.product(*map(range, counts))])


def _ranking(lowering: Lowering, node: Node) -> Operand:
    x, result, axis = node.inputs[0], node.outputs[0], node.attrs["axis"]
    order = (*(i for i in range(x.ndim) if i != axis), axis)
    rows, y = product(x.shape[i] for i in order[:-1]), lowering.new(*result.type, order)
    inputs = [lowering.shaped(x, (rows, x.shape[axis]), order), *map(lowering.dense, node.inputs[1:])]
    lowering.emit("ranking", inputs, [as_shape(y, (rows, result.shape[axis]))], node.attrs)
    return y


def _as_given(indices: Value, length: Size) -> tuple[Value, str]:
    """The indices before `positions` mended them, and its mode, if a kernel can do that as it reads them."""
    node = indices.made_by(p.positions_p)
    if node and node.inputs[0].dtype in (int64, int32, float32) and same(node.attrs["size"], length):
        return node.inputs[0], node.attrs["mode"]
    return indices, ""


def _gather_elements(node: Node, x: Value, indices: Value) -> Value:
    axis, shape = node.attrs["axis"], node.outputs[0].shape
    indices, mode = _as_given(indices, x.shape[axis])
    if node.op is p.gather_p:
        x = p.reshape(x, x.shape[: axis + 1])
        indices = p.broadcast(p.reshape(indices, (indices.size,)), (*x.shape[:axis], indices.size))
    return p.reshape(gather_elements(x, indices, axis=axis, mode=mode), shape)


def _spread_elements(node: Node, indices: Value, terms: Value) -> Value:
    indices, mode = _as_given(indices, node.attrs["size"])
    return spread_elements(indices, terms, **node.attrs, mode=mode)  # type: ignore[no-any-return]


def _joined_taps(node: Node, x: Value, *taps: Value) -> Value:
    places, weights = p.concat(taps[: len(taps) // 2], 0), p.concat(taps[len(taps) // 2 :], 0)
    return p.blend_p(x, places, weights, **node.attrs)  # type: ignore[no-any-return]


def _at_one_width(node: Node, *inputs: Value) -> Any:
    """For the kernels of detectors, whose floats are all float32 or all float64."""
    widths = [x.dtype.wide for x in inputs if x.dtype.is_float]
    dtype = max(widths, key=lambda width: width.itemsize)
    results = node.op(*(p.cast(x, dtype) if x.dtype.is_float else x for x in inputs), **node.attrs)
    return p.cast(results, node.outputs[0].dtype) if isinstance(results, Value) else results


# `gather_along` and `spread_along`, with indices as the user gave them.
gather_elements = p.Primitive("gather_along_given", lambda x, indices, **_: Type(indices.shape, x.dtype))
spread_elements = p.Primitive(
    "spread_along_given", lambda *inputs, mode, **attrs: p.spread_along.infer(*inputs, **attrs)
)
_PREPARATIONS: dict[p.Primitive, Any] = {
    p.gather_p: _gather_elements,
    p.gather_along_p: _gather_elements,
    p.spread_along: _spread_elements,
    p.blend_p: _joined_taps,
    **dict.fromkeys([*_REGIONS, p.suppress, p.greedy_matches_p], _at_one_width),
}


def _is_prepared(node: Node) -> bool:
    if node.op is p.gather_p:
        x, axis = node.inputs[0], node.attrs["axis"]
        return same(product(x.shape[axis + 1 :]), 1) and bool(_as_given(node.inputs[1], x.shape[axis])[1])
    return node.op in _PREPARATIONS and awaits_array_kernel(node)


def choose_array_kernels(graph: Graph) -> Graph:
    """Selects where only part of an order is read, respells some sums, and lets gathers mend indices."""
    graph = fuse(graph, [select_first, _order_statistics, _inner_product, _sum_of_slices])
    return rewrite_where(graph, _is_prepared, lambda node, *inputs: _PREPARATIONS[node.op](node, *inputs))


def _strided(lowering: Lowering, value: Value, axis: int) -> Operand:
    shape = around(value.shape, axis)
    return lowering.operand(value).reshaped(shape) or lowering.shaped(value, shape)


def _gather_along(lowering: Lowering, node: Node) -> Operand:
    axis, y = node.attrs["axis"], lowering.new(*node.outputs[0].type)
    inputs = [_strided(lowering, x, axis) for x in node.inputs]
    lowering.emit("gather_along", inputs, [as_shape(y, around(y.shape, axis))], node.attrs)
    return y


def _spread_along(lowering: Lowering, node: Node) -> Operand:
    (indices, terms), axis, y = node.inputs, node.attrs["axis"], lowering.new(*node.outputs[0].type)
    inputs = [_strided(lowering, indices, axis), lowering.shaped(terms, around(terms.shape, axis))]
    lowering.emit("spread_along", inputs, [as_shape(y, around(y.shape, axis))], node.attrs)
    return y


def _pad(lowering: Lowering, node: Node) -> Operand:
    x, result, before = lowering.operand(node.inputs[0]), node.outputs[0], node.attrs["before"]
    order = tuple(range(result.ndim)) if lowering.leaves(result) or x.repeats() else x.order()
    fill, y = [lowering.operand(value) for value in node.inputs[1:]], lowering.new(*result.type, order)
    if fill and not x.is_dense(order):  # The kernel would need a copy of its own first.
        lowering.copy(fill[0].broadcast(y.shape), y)
        lowering.copy(x, y.sliced(before, x.shape))
        return y
    attrs = {"before": [before[i] for i in order], "mode": node.attrs.get("mode", "constant")}
    x = lowering.dense(node.inputs[0], order)
    source, target = (as_shape(part, part.transposed(order).shape) for part in (x, y))
    lowering.emit("pad", [source, *fill], [target], attrs)
    return y


def _sparse_product(lowering: Lowering, node: Node) -> Operand:
    (x, *entries), result, axis = node.inputs, node.outputs[0], node.attrs["axis"]
    order, shape = as_it_lies(lowering, x, axis)
    y = lowering.new(*result.type, order)
    inputs = [lowering.shaped(x, shape, order), *map(lowering.dense, entries)]
    lowering.emit(node.op.name, inputs, [as_shape(y, p.replaced(shape, 1, result.shape[axis]))])
    return y


def _over_regions(lowering: Lowering, node: Node) -> Operand:
    order, result = channels_last(4), node.outputs[0]
    inputs = [lowering.dense(node.inputs[0], order), lowering.dense(node.inputs[1])]
    y = lowering.new(*result.type, None if node.op is p.roi_peaks else order)
    attrs = {key: value for key, value in node.attrs.items() if key != "shape"}
    lowering.emit(node.op.name, inputs, [y.transposed((0, 3, 1, 2)) if node.op is p.roi_peaks else y], attrs)
    return y


def _argreduce(lowering: Lowering, node: Node) -> Operand:
    shape, y = around(node.inputs[0].shape, node.attrs["axis"]), lowering.new(*node.outputs[0].type)
    lowering.emit(
        "argreduce", [lowering.shaped(node.inputs[0], shape)], [as_shape(y, shape[::2])], node.attrs
    )
    return y


def _cumsum(lowering: Lowering, node: Node) -> Operand:
    """A reversed view, as in the gradient, is summed from its far end. Its result is such a view too."""
    x, axis, y = lowering.operand(node.inputs[0]), node.attrs["axis"], lowering.new(*node.outputs[0].type)
    shape, starts = around(x.shape, axis), p.replaced([0] * len(x.shape), axis, x.shape[axis] - 1)
    flipped = [part.sliced(starts, x.shape, p.replaced([1] * len(x.shape), axis, -1)) for part in (x, y)]
    backwards = not x.is_dense() and flipped[0].is_dense()
    source = as_shape(flipped[0], shape) if backwards else lowering.shaped(node.inputs[0], shape)
    lowering.emit("cumsum", [source], [as_shape(y, shape)], {"backwards": backwards})
    return flipped[1] if backwards else y


def _cumprod(lowering: Lowering, node: Node) -> Operand:
    y = lowering.new(*node.outputs[0].type)
    shape = around(y.shape, node.attrs["axis"])
    lowering.emit(
        "cumprod", [lowering.shaped(x, shape) for x in node.inputs], [as_shape(y, shape)], node.attrs
    )
    return y


def _local_response(lowering: Lowering, node: Node) -> Operand:
    order, shape = as_it_lies(lowering, node.inputs[0], 1)
    inputs, y = (
        [lowering.shaped(x, shape, order) for x in node.inputs],
        lowering.new(*node.outputs[0].type, order),
    )
    lowering.emit("local_response", inputs, [as_shape(y, shape)], node.attrs)
    return y


def _nonzero(lowering: Lowering, node: Node) -> Operand:
    y = lowering.new(*node.outputs[0].type)
    lowering.emit("nonzero", [lowering.dense(node.inputs[0])], [y])
    return y


# Their kernels take float32 and float64, so half precision is widened around them.
OF_FLOATS = {p.spread_along, p.blend_p, p.sparse_product}
ARRAY_RULES: dict[p.Primitive, Rule] = {
    **dict.fromkeys([p.argsort_p, ranking], _ranking),
    **dict.fromkeys([p.gather_along_p, gather_elements], _gather_along),
    **dict.fromkeys([p.spread_along, spread_elements], _spread_along),
    **dict.fromkeys([p.pad_p, p.extend], _pad),
    **dict.fromkeys([p.blend_p, p.sparse_product], _sparse_product),
    **dict.fromkeys(_REGIONS, _over_regions),
    **dict.fromkeys([p.nonzero_p, p.coordinates_p], _nonzero),
    **dict.fromkeys(_RESPONSES, _local_response),
    **{x: on_dense(x.name) for x in (p.count_true, p.count_below, p.suppress, p.greedy_matches_p)},
    p.argreduce_p: _argreduce,
    p.cumsum_p: _cumsum,
    p.cumprod: _cumprod,
}


def awaits_array_kernel(node: Node) -> bool:
    """Whether `choose_array_kernels`, or a rule, is waiting for a composite."""
    if node.op in OF_FLOATS:
        return node.outputs[0].dtype.is_float
    if node.op in _RESPONSES:
        return node.outputs[0].dtype is float32
    return node.op in ARRAY_RULES or node.op is p.positions_p


def has_array_kernel(node: Node) -> bool:
    return node.op in ARRAY_RULES and awaits_array_kernel(node)
