"""Recognizes `softmax(q @ k.T * scale) @ v`, for a kernel that stores no scores.

Elementwise steps may stand on either side of the softmax, which covers the many ways to write a mask. Where
backward needs the probabilities they have a second reader, and so it stays two products and a softmax.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Type, Value, rewrite, same, same_shape
from .simplify import simplify

_ELEMENTWISE = (p.add, p.sub, p.mul, p.div, p.where_p, p.tanh)
_LONGEST_PATH = 16

# What happens to the scores: each operation, and their place among its operands.
Steps = tuple[tuple[p.Primitive, int], ...]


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


def _path(
    graph: Graph, last: Node, value: Value, has_softmax: bool, room: int
) -> list[tuple[Node, int]] | None:
    """The nodes from a product to `value`, each with the place at which it reads the one before."""
    node = value.node
    if not (room and node and node.phase is last.phase and len(graph.users[value]) == 1 and value.ndim):
        return None
    if node.op is p.matmul:
        return [(node, 0)] if has_softmax else None
    if node.op is p.softmax_p:
        if has_softmax or node.attrs["log"] or node.attrs["axis"] != value.ndim - 1:
            return None
        has_softmax = True
    elif node.op is not p.reshape_p and node.op not in _ELEMENTWISE:
        return None
    for place, x in enumerate(node.inputs):
        if node.op is p.reshape_p:
            keeps_rows = x.ndim > 0 and same(x.shape[-1], value.shape[-1])
        else:
            keeps_rows = x.ndim == value.ndim and sum(other is x for other in node.inputs) == 1
        path = _path(graph, last, x, has_softmax, room - 1) if keeps_rows else None
        if path and (node.op is p.reshape_p or x.shape == value.shape):
            return [*path, (node, place)]
    return None


def _unflattened(x: Value) -> Value:
    """`x` before its leading axes were merged, which would have cost a copy."""
    node = x.made_by(p.reshape_p)
    return node.inputs[0] if node and same_shape(node.inputs[0].shape[-2:], x.shape[-2:]) else x


def _is_scaling(node: Node, place: int) -> bool:
    return (node.op is p.mul or (node.op is p.div and place == 0)) and node.inputs[1 - place].ndim == 0


def fuse_attention(graph: Graph, fits: Callable[[Value, Value, Value, Steps], bool]) -> Graph:
    """Replaces each match whose queries, keys, values and steps the kernel `fits` by an `attention` node."""
    products = (node for node in graph.nodes if node.op is p.matmul)
    matches = {x: path for x in products if (path := _path(graph, x, x.inputs[0], False, _LONGEST_PATH))}
    # A product is the end of one match, or the start of another.
    matches = {last: path for last, path in matches.items() if path[0][0] not in matches}

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in matches:
            return None
        (first, _), *path = (step for step in matches[node] if step[0].op is not p.reshape_p)
        q, k, v = new[first.inputs[0]], p.swap(new[first.inputs[1]]), new[node.inputs[1]]
        scale, divides = None, False
        if _is_scaling(*path[0]):
            scaling, place = path.pop(0)
            scale, divides = new[scaling.inputs[1 - place]], scaling.op is p.div
        steps = tuple((step.op, place) for step, place in path)
        if not (
            q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
            and first.outputs[0].shape == node.inputs[0].shape
            and q.dtype is node.outputs[0].dtype
            and fits(q, k, v, steps)
        ):
            return None
        batch = _unflattened(q).shape[:-2]
        others = [
            p.reshape(p.broadcast(new[x], step.outputs[0].shape), (*batch, *first.outputs[0].shape[-2:]))
            for step, place in path
            for x in (*step.inputs[:place], *step.inputs[place + 1 :])
        ]
        q, k, v = (p.reshape(x, (*batch, *x.shape[-2:])) for x in (q, k, v))
        scale = p.scalar(1, q.dtype) if scale is None else scale
        return p.reshape(
            attention(q, k, v, scale, *others, steps=steps, divides=divides), node.outputs[0].shape
        )

    # Simplified, so that heads are not merged only to be split again.
    return simplify(rewrite(graph, visit)) if matches else graph
