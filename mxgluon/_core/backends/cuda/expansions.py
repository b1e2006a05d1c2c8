"""Primitives that the GPU runs as fused loops, written so that they cross memory as seldom as they can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, product, rewrite_where, same, same_shape


def _others(x: Value, axis: int) -> list[int]:
    return [i for i in range(x.ndim) if i != axis]


def _batch_norm(x: Value, gamma: Value, beta: Value, axis: int, eps: float) -> Any:
    others = _others(x, axis)
    count = product(x.shape[i] for i in others)
    if count == 0:
        return None
    # Both sums come from one sweep. Measuring from a sample of the channel keeps them from cancelling.
    sample = p.slice_(x, [0] * x.ndim, p.replaced([1] * x.ndim, axis, x.shape[axis]))
    distance = p.wide(x) - p.wide(sample)
    first, second = (p.reduce_p(y, kind="sum", axes=tuple(others)) for y in (distance, distance * distance))
    first, second, sample = (p.reshape(y, gamma.shape) for y in (first, second, sample))
    shift = first / count
    centre, variance = p.wide(sample) + shift, p.relu(second / count - shift * shift)
    scale = gamma / p.sqrt(variance + eps)
    residue = (p.wide(sample) - centre) + shift  # what rounding took from the mean
    middle, scale, beta = (
        p.along(vector, axis, x.ndim) for vector in (centre, scale, beta - residue * scale)
    )
    return [p.cast((p.wide(x) - middle) * scale + beta, x.dtype), centre, variance]


def _batch_norm_grad(
    g: Value, x: Value, gamma: Value, centre: Value, variance: Value, axis: int, eps: float
) -> Any:
    others = _others(x, axis)
    count, middle = product(x.shape[i] for i in others), p.along(centre, axis, x.ndim)
    distance = p.wide(x) - middle
    sums = [
        p.reduce_p(y, kind="sum", axes=tuple(others)) for y in (p.wide(g), p.wide(g) * distance, distance)
    ]
    dbeta, moment, lost = (p.reshape(y, gamma.shape) for y in sums)
    inverse, residue = 1 / p.sqrt(variance + eps), lost / count  # The stored mean is rounded.
    dgamma = (moment - residue * dbeta) * inverse
    slope = dgamma * inverse / count
    vectors = dbeta / count - residue * slope, slope, gamma * inverse
    offset, slope, scale = (p.along(vector, axis, x.ndim) for vector in vectors)
    return [p.cast((p.wide(g) - offset - (p.wide(x) - middle) * slope) * scale, x.dtype), dgamma, dbeta]


def _argreduce(x: Value, axis: int, largest: bool) -> Value:
    size = x.shape[axis]
    positions = p.along(p.iota(size), axis, x.ndim)
    best = p.reduce(x, "max" if largest else "min", [axis], keepdims=True)
    return p.reduce(p.where(p.eq(x, best) | p.ne(x, x), positions, size), "min", [axis], keepdims=True)


def _global_pool(x: Value, **geometry: Any) -> Value | None:
    margins = (*geometry["pads_begin"], *geometry["pads_end"])
    if not same_shape(geometry["window"], x.shape[2:]) or not all(same(margin, 0) for margin in margins):
        return None
    axes = range(2, x.ndim)
    if geometry["kind"] == "max":
        return p.reduce(x, "max", axes, keepdims=True)
    return p.cast(p.reduce(p.wide(x), "sum", axes, keepdims=True) / product(x.shape[2:]), x.dtype)


EXPANSIONS: dict[p.Primitive, Callable[..., Any]] = {
    p.batch_norm: _batch_norm,
    p.batch_norm_grad: _batch_norm_grad,
    p.argreduce_p: _argreduce,
    p.pool: _global_pool,
}


def expand(graph: Graph) -> Graph:
    """Applies the expansions. Merging equal nodes afterwards would store what they mean to recompute."""

    def expanded(node: Node, *inputs: Value) -> Any:
        return EXPANSIONS[node.op](*inputs, **node.attrs)

    return rewrite_where(graph, lambda node: node.op in EXPANSIONS, expanded)


def _widening(x: Value) -> Node | None:
    cast = x.made_by(p.cast_p)
    return cast if cast and x.dtype.itemsize > cast.inputs[0].dtype.itemsize else None


def repeat_casts(graph: Graph) -> Graph:
    """Gives each loop that reads a widened value its own cast, so that only the narrow value is stored."""

    def reads_widened(node: Node) -> bool:
        return (node.op.elementwise or node.op is p.reduce_p) and any(map(_widening, node.inputs))

    def with_own_casts(node: Node, *inputs: Value) -> Any:
        own = [p.cast(cast.inputs[0], x.dtype) if (cast := _widening(x)) else x for x in inputs]
        return Node(node.op, own, node.attrs, node.outputs).outputs

    return rewrite_where(graph, reads_widened, with_own_casts)
