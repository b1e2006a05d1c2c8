"""Runs operations at a wider type, for back ends whose kernels lack the narrow ones."""

from __future__ import annotations

from collections.abc import Collection

from .. import primitives as p
from ..graph import DType, Graph, Node, Value, rewrite_where
from ..graph.dtype import int32


def _wider(dtype: DType) -> DType:
    return int32 if dtype.is_integer and dtype.itemsize == 1 else dtype.wide


def _widened(node: Node, *inputs: Value) -> list[Value]:
    results = node.op(*[p.cast(x, _wider(x.dtype)) for x in inputs], **node.attrs)
    results = [results] if isinstance(results, Value) else results
    return [p.cast(result, y.dtype) for result, y in zip(results, node.outputs, strict=True)]


def widen(graph: Graph, ops: Collection[p.Primitive]) -> Graph:
    """Casts the half-precision and 8-bit operands of `ops` to 32 bits, and their results back.

    A node whose result is wide already has a kernel that takes narrow operands.
    """

    def is_narrow(node: Node) -> bool:
        return node.op in ops and _wider(node.outputs[0].dtype) is not node.outputs[0].dtype

    return rewrite_where(graph, is_narrow, _widened)
