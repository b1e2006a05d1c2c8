"""Recognizes `softmax(q @ k.T * scale) @ v`, for a kernel that stores no scores.

Elementwise steps may stand on either side of the softmax, which covers the many ways to write a mask. Where
backward needs the probabilities they have a second reader, and so it stays two products and a softmax.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .. import primitives as p
from ..graph import Graph, Node, Type, Value, same, same_shape
from .fusion import fuse, fusion
from .patterns import Step, after, op, operand
from .simplify import simplify

_STEPS = (p.add, p.sub, p.mul, p.div, p.where_p, p.tanh, p.reshape_p, p.softmax_p)

# What happens to the scores: each operation, and their place among its operands.
Steps = tuple[tuple[p.Primitive, int], ...]
# Whether a back end's kernel takes these queries, keys, values and steps.
Fits = Callable[[Value, Value, Value, Steps], bool]


@p.primitive
def attention(
    q: Value, k: Value, v: Value, scale: Value, *others: Value, steps: Steps, divides: bool
) -> Type:
    """`others` are the other operands of each step in turn. With `divides`, the scale is a divisor."""
    return Type((*q.shape[:-1], v.shape[-1]), q.dtype)


def order_of_result(of_queries: Sequence[int]) -> tuple[int, ...]:
    """Laid out like the queries, the heads are already side by side for the layer that follows."""
    last = len(of_queries) - 1
    return (*(axis for axis in of_queries if axis != last), last)


def _unflattened(x: Value) -> Value:
    """`x` before its leading axes were merged, which would have cost a copy."""
    node = x.made_by(p.reshape_p)
    return node.inputs[0] if node and same_shape(node.inputs[0].shape[-2:], x.shape[-2:]) else x


def _is_scaling(step: Step) -> bool:
    return (step.node.op is p.mul or (step.node.op is p.div and step.place == 0)) and step.others[0].ndim == 0


def _keeps_rows(step: Step) -> bool:
    node, x, y = step.node, step.node.inputs[step.place], step.node.outputs[0]
    if node.op is p.reshape_p:
        return x.ndim > 0 and y.ndim > 0 and same(x.shape[-1], y.shape[-1])
    if node.op is p.softmax_p:
        return not node.attrs["log"] and node.attrs["axis"] == y.ndim - 1
    return x.shape == y.shape


_WEIGHTS = after(op(p.matmul).named("first"), "path", _STEPS, most=15)


@fusion(op(p.matmul, _WEIGHTS, operand("v")).named("last"))
def _attend(first: Node, path: Sequence[Step], v: Value, last: Node, fits: Fits) -> Value | None:
    if sum(step.node.op is p.softmax_p for step in path) != 1 or not all(map(_keeps_rows, path)):
        return None
    path = [step for step in path if step.node.op is not p.reshape_p]
    q, k, scores = first.inputs[0], p.swap(first.inputs[1]), first.outputs[0]
    scale, divides = p.scalar(1, q.dtype), False
    if _is_scaling(path[0]):
        scale, divides, path = path[0].others[0], path[0].node.op is p.div, path[1:]
    steps = tuple((step.node.op, step.place) for step in path)
    alike = q.shape[:-2] == k.shape[:-2] == v.shape[:-2] and scores.shape == last.inputs[0].shape
    if not (alike and q.dtype is last.outputs[0].dtype and fits(q, k, v, steps)):
        return None
    batch = _unflattened(q).shape[:-2]
    others = [
        p.reshape(p.broadcast(x, step.node.outputs[0].shape), (*batch, *scores.shape[-2:]))
        for step in path
        for x in step.others
    ]
    q, k, v = (p.reshape(x, (*batch, *x.shape[-2:])) for x in (q, k, v))
    return p.reshape(attention(q, k, v, scale, *others, steps=steps, divides=divides), last.outputs[0].shape)


def fuse_attention(graph: Graph, fits: Fits) -> Graph:
    fused = fuse(graph, [_attend], fits=fits)
    return graph if fused is graph else simplify(fused)  # so that heads are not merged only to be split again
