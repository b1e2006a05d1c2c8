"""Decides how attention runs: on cuDNN, on a generated kernel, or as two products around a softmax."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ... import transforms as t
from ...graph import DType, Graph, Node, Type, Value, example, rewrite_where
from ...graph.dtype import float32
from .devices import uses_libraries, uses_tf32

FEW_QUERIES = 4  # Each then gets a block of its own.
_MAX_LIBRARY_WIDTH = 128  # Only on Hopper has cuDNN a gradient for wider heads.
# Scores are stored only for this many keys, so that memory stays linear in the length.
_MAX_STORED_KEYS = 512
_MAX_SMALL_MULTIPLICATIONS = 2**28


def _dtype_of_products(node: Node) -> DType:
    dtype: DType = node.inputs[0].dtype
    return (t.precision_of(node) or dtype) if dtype is float32 else dtype


def suits_cudnn(node: Node) -> bool:
    """cuDNN gets no mask that is data: its releases differ on a query that sees no key."""
    q, k, v = node.inputs[:3]
    steps = [name for name, _ in node.attrs["steps"]]
    return (
        uses_libraries()
        and _dtype_of_products(node).is_half
        and q.ndim <= 4
        and (steps == ["softmax"] or (steps == ["causal", "softmax"] and q.shape[-2] == k.shape[-2]))
        and all(0 < x.shape[-1] <= _MAX_LIBRARY_WIDTH and x.shape[-1] % 8 == 0 for x in (q, v))
        and q.shape[-2] > FEW_QUERIES
    )


def suits_kernel(node: Node) -> bool:
    """The generated kernel has no tensor cores. Where only it would serve, many short rows go to cuBLASLt."""
    (q, k), dtype = node.inputs[:2], _dtype_of_products(node)
    return not (
        uses_libraries()
        and (dtype.is_half or (dtype is float32 and uses_tf32()))
        and 2 * example(q.size) * example(k.shape[-2]) > _MAX_SMALL_MULTIPLICATIONS
        and not suits_cudnn(node)
        and k.shape[-2] <= _MAX_STORED_KEYS
    )


def raise_attention(graph: Graph, sources: Collection[Value]) -> Graph:
    graph = t.decompose(graph, keep=lambda node: node.op is not p.attention or suits_kernel(node))
    return t.raise_attention(graph, sources, suits_kernel)


def _narrowed(node: Node, *inputs: Value) -> Any:
    def narrow(x: Value) -> Value:
        cast = x.made_by(p.cast_p)
        return cast.inputs[0] if cast and cast.inputs[0].dtype is dtype else p.cast(x, dtype)

    dtype, is_forward = _dtype_of_products(node), node.op is p.attention
    data = {0, 1, 2} if is_forward else {0, 1, 2, len(inputs) - 3, len(inputs) - 1}
    types = [Type(y.shape, y.dtype if is_forward and i else dtype) for i, y in enumerate(node.outputs)]
    results = Node(node.op, [narrow(x) if i in data else x for i, x in enumerate(inputs)], node.attrs, types)
    return [p.cast(y, float32) for y in results.outputs]


def narrow_attention(graph: Graph) -> Graph:
    """Mixed precision. The scale, the masks and the statistics keep their bits."""

    def is_selected(node: Node) -> bool:
        is_attention = node.op in (p.attention, p.attention_grad)
        return is_attention and _dtype_of_products(node) is not node.inputs[0].dtype

    return rewrite_where(graph, is_selected, _narrowed)
