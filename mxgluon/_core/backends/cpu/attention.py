"""Gives attention and its gradient to their kernels, which take heads where they lie."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ... import transforms as t
from ...graph import Graph, Node, Value
from ...graph.dtype import bfloat16, int64
from ..heads import laid_like, with_rows
from ..lowering import Lowering, Rule
from ..operand import Operand
from .kernels import takes
from .quantized import QUANTIZED_RULES

_FIRST_OTHER = 4  # among the inputs, after the queries, keys, values and scale
_PASSING_ON = (p.reshape_p, p.transpose_p, p.slice_p, t.fused)


def _records(steps: p.AttentionSteps) -> list[dict[str, Any]]:
    return [{"op": name, "place": place} for name, place in steps]


def _fits(node: Node) -> bool:
    return takes("attention", node.inputs[:3], {"steps": _records(node.attrs["steps"])})


def fuse_attention(graph: Graph) -> Graph:
    """Simplifies afterwards, so that heads are not merged only to be split again."""
    fused = t.fuse_attention(graph, _fits)
    return graph if fused is graph else t.simplify(fused)


def raise_attention(graph: Graph, sources: Collection[Value]) -> Graph:
    return t.raise_attention(graph, sources, _fits)


def _may_narrow(node: Node) -> bool:
    """Under mixed precision, and where the values come from an int8 layer, which rounds more than that.

    An imported model has said where it rounds. A later layer would turn any further error into other codes.
    """
    if t.precision_of(node) is bfloat16:
        return True
    if node.origin.op in ("onnx", "_onnx"):
        return False
    sources = Graph.search(node.inputs[2:3], lambda x: x.node is None or x.node.op not in _PASSING_ON)[1]
    return any(x.node and x.node.op in QUANTIZED_RULES for x in sources)


def _emit(lowering: Lowering, node: Node, outputs: list[Operand], last: list[Operand]) -> None:
    q, k, v, scale = node.inputs[:_FIRST_OTHER]
    inputs = [with_rows(lowering, q), *map(lowering.operand, (k, v, scale))]
    scores, others = (*q.shape[:-1], k.shape[-2]), node.inputs[_FIRST_OTHER : len(node.inputs) - len(last)]
    inputs += [with_rows(lowering, x, may_repeat=True).broadcast(scores) for x in others]
    steps = node.attrs["steps"]
    for stream in (place for name, place in steps if name == "dropout"):
        inputs += [lowering.scalar(0, int64, "seed"), lowering.scalar(stream, int64, "stream")]
    records = _records(tuple((name, 0 if name == "dropout" else place) for name, place in steps))
    attrs = {**({} if last else node.attrs), "steps": records, "may_narrow": _may_narrow(node)}
    lowering.emit(node.op.name, inputs + last, outputs, attrs)


def _forward(lowering: Lowering, node: Node) -> list[Operand]:
    y, statistics = node.outputs
    outputs = [laid_like(lowering, y, lowering.operand(node.inputs[0])), lowering.new(*statistics.type)]
    _emit(lowering, node, outputs if lowering.graph.users[statistics] else outputs[:1], [])
    return outputs


def _backward(lowering: Lowering, node: Node) -> list[Operand]:
    outputs = [laid_like(lowering, y, lowering.operand(x)) for y, x in zip(node.outputs, node.inputs)]
    _emit(lowering, node, outputs, [with_rows(lowering, x) for x in node.inputs[-3:]])
    return outputs


ATTENTION_RULES: dict[p.Primitive, Rule] = {p.attention: _forward, p.attention_grad: _backward}
