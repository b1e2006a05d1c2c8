"""Raises `softmax(q @ k.T * scale) @ v` to the composite `attention`, for kernels that store no scores.

Elementwise steps may stand on either side of the softmax, which covers dropout and the many ways to write a
mask. After differentiation the weights have a second reader, so training must raise it before.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from .. import primitives as p
from ..graph import Graph, Node, Shape, Value, same, same_shape
from ..primitives.reverse import decompose, differentiable, varying_values
from .fusion import fuse, fusion
from .patterns import Step, after, literal, op, operand

_STEPS = (p.add, p.sub, p.mul, p.div, p.where_p, p.tanh, p.reshape_p, p.softmax_p)

# Whether a back end has a kernel for a node of `attention`.
Fits = Callable[[Node], bool]


def _unflattened(x: Value) -> Value:
    """`x` before its leading axes were merged, which would have cost a copy."""
    node = x.made_by(p.reshape_p)
    return node.inputs[0] if node and same_shape(node.inputs[0].shape[-2:], x.shape[-2:]) else x


def _with_batch(x: Value, batch: Shape) -> Value:
    """Undoes the merging of leading axes, whether the matrices were transposed before it or after."""
    if x.ndim == len(batch) + 2 and x.shape[:-2] == batch:
        return x
    if x.made_by(p.transpose_p) and p.swap(x).made_by(p.reshape_p):
        return p.swap(_with_batch(p.swap(x), batch))
    return p.reshape(x, (*batch, *x.shape[-2:]))


def _unrepeated(x: Value, axis: int) -> Value:
    """`x` before each of its entries along `axis` was repeated."""
    if turned := x.made_by(p.transpose_p):
        axes = turned.attrs["axes"]
        return p.transpose(_unrepeated(turned.inputs[0], axes[axis]), axes)
    merged = x.made_by(p.reshape_p)
    if not (spread := merged and merged.inputs[0].made_by(p.broadcast_p)):
        return x
    source, whole = spread.inputs[0], spread.outputs[0].shape
    if not (
        source.ndim == len(whole) == x.ndim + 1
        and source.shape == p.replaced(whole, axis + 1, 1)
        and x.shape == (*whole[:axis], whole[axis] * whole[axis + 1], *whole[axis + 2 :])
    ):
        return x
    return p.reshape(source, p.replaced(x.shape, axis, whole[axis]))


def _is_scaling(step: Step) -> bool:
    return (step.node.op is p.mul or (step.node.op is p.div and step.place == 0)) and step.others[0].ndim == 0


def _scale(step: Step) -> Value:
    (number,) = step.others
    if step.node.op is p.mul:
        return number
    fixed = literal(number)
    return p.scalar(1 / fixed, number.dtype) if fixed else 1 / number


def _keeps_rows(step: Step) -> bool:
    node, x, y = step.node, step.node.inputs[step.place], step.node.outputs[0]
    if node.op is p.reshape_p:
        return x.ndim > 0 and y.ndim > 0 and same(x.shape[-1], y.shape[-1])
    if node.op is p.softmax_p:
        return not node.attrs["log"] and node.attrs["axis"] == y.ndim - 1
    return x.shape == y.shape


def _is_linear(step: Step) -> bool:
    if step.node.op is p.where_p:
        return literal(step.others[1]) == 0
    return step.node.op is p.mul or (step.node.op is p.div and step.place == 0)


def _suits_composite(path: Sequence[Step]) -> bool:
    ops = [step.node.op for step in path]
    return ops.count(p.softmax_p) == 1 and all(map(_is_linear, path[ops.index(p.softmax_p) + 1 :]))


def _for_scores(x: Value, step: Step, shape: Shape) -> Value:
    """An operand of `step`, so that it broadcasts to scores of this shape."""
    own = step.node.outputs[0].shape
    if same_shape(own, shape) or (x.ndim <= 2 and same_shape(own[-2:], shape[-2:])) or x.ndim <= 1:
        return x
    return p.reshape(p.broadcast(x, own), shape)


_WEIGHTS = after(op(p.matmul).named("first"), "path", _STEPS, most=15)


@fusion(op(p.matmul, _WEIGHTS, operand("v")).named("last"))
def _attend(first: Node, path: Sequence[Step], v: Value, last: Node, fits: Fits) -> Value | None:
    working = [step for step in path if step.node.op is not p.reshape_p]
    if not (_suits_composite(working) and all(map(_keeps_rows, path))):
        return None
    (q, k), scores, result = first.inputs, first.outputs[0], last.outputs[0]
    if not (q.ndim == k.ndim and k.shape[:-2] == v.shape[:-2] and q.dtype is result.dtype):
        return None
    if scores.shape != last.inputs[0].shape or q.shape[:-2] != scores.shape[:-2]:
        return None
    if q.shape[:-2] == k.shape[:-2]:
        batch = _unflattened(q).shape[:-2]
        q, k, v = (_with_batch(x, batch) for x in (q, k, v))
    elif q.shape[:-3] != k.shape[:-3]:
        return None
    k = p.swap(k)
    if k.ndim > 2:
        keys, values = _unrepeated(k, k.ndim - 3), _unrepeated(v, v.ndim - 3)
        k, v = (keys, values) if keys.shape[-3] == values.shape[-3] else (k, v)
    scale = _scale(working.pop(0)) if _is_scaling(working[0]) else p.scalar(1, q.dtype)
    others = [_for_scores(x, step, (*q.shape[:-1], k.shape[-2])) for step in working for x in step.others]
    steps = tuple((step.node.op.name, step.place) for step in working)
    y = p.attention(q, k, v, scale, *others, steps=steps, clears=False)[0]
    return p.reshape(y, result.shape) if fits(y.node) else None


def fuse_attention(graph: Graph, fits: Fits) -> Graph:
    return fuse(graph, [_attend], fits=fits)


def raise_attention(graph: Graph, sources: Collection[Value], fits: Fits) -> Graph:
    """Ahead of differentiation by `sources`. A learnt mask or scale needs the stored scores' gradient."""
    graph = fuse_attention(graph, fits)
    if not (sources and any(node.op is p.attention for node in graph.nodes)):
        return graph
    graph = differentiable(graph)
    varying = varying_values(graph, sources)
    learnt = {x.origin for x in graph.nodes if x.op is p.attention and not varying.isdisjoint(x.inputs[3:])}
    return decompose(graph, keep=lambda node: node.op is not p.attention or node.origin not in learnt)
