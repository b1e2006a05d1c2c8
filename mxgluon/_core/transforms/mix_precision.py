"""Runs matrix products and convolutions in half precision. All else, and every result, keeps float32."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..graph import DType, Graph, Node, Value, rewrite
from ..graph.dtype import float32

_PRODUCTS = (p.matmul, p.linear, p.conv, p.conv_grad_data)


def mix_precision(graph: Graph, dtype: DType) -> Graph:
    """Runs before differentiation, so that the gradients of these products are in `dtype` too."""

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node.op not in _PRODUCTS or node.outputs[0].dtype is not float32:
            return None
        return p.cast(node.op(*[p.cast(new[x], dtype) for x in node.inputs], **node.attrs), float32)

    return rewrite(graph, visit)
