"""Recognizes `softmax(q @ k.T * scale + mask) @ v`, and runs it as one kernel that stores no scores.

The kernel takes operands of any strides, so heads are never copied apart or together again. It does not use
tensor cores: it is for problems so small that launches and copies are what they cost. Larger ones, and those
whose backward needs the probabilities, stay two library products around a fused softmax.
"""

from __future__ import annotations

from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, example, known, product, rewrite, same, same_shape
from ..lowering import Lowering, Rule
from ..operand import Operand
from .source import Source, Wide

_MAX_WIDTH = 128
_MAX_MULTIPLICATIONS = 2**28
_QUERIES = 16  # in a block, as in include/attention.cuh


@p.primitive
def attention(q: Value, k: Value, v: Value, scale: Value, *mask: Value, divides: bool) -> Type:
    """With `divides`, the scores are divided by the scale."""
    return q.type


@attention.define
def _(q: Value, k: Value, v: Value, scale: Value, *mask: Value, divides: bool) -> Value:
    scores = (p.div if divides else p.mul)(p.matmul(q, p.swap(k)), scale)
    return p.matmul(p.softmax(scores + mask[0] if mask else scores), v)


def _fits(q: Value, k: Value, v: Value) -> bool:
    width = known(q.shape[-1])
    return (
        type(width) is int
        and 0 < width <= _MAX_WIDTH
        and width % 4 == 0
        and q.dtype.is_float
        and q.dtype.itemsize <= 4
        and k.shape == v.shape
        and q.shape[:-2] == k.shape[:-2]
        and 2 * example(q.size) * example(k.shape[-2]) <= _MAX_MULTIPLICATIONS
        and k.shape[-2] > 0
    )


def _match(graph: Graph, last: Node) -> tuple[Node, Node | None, list[Value]] | None:
    """The product of the scores, the node that scales them, and the mask."""

    def only(value: Value, *ops: p.Primitive) -> Node | None:
        node = value.node
        return node if node and node.op in ops and len(graph.users[value]) == 1 else None

    softmax = only(last.inputs[0], p.softmax_p)
    if not softmax or softmax.attrs["log"] or softmax.attrs["axis"] != last.inputs[0].ndim - 1:
        return None
    scores = softmax.inputs[0]
    added = only(scores, p.add)
    for x, *mask in (added.inputs, added.inputs[::-1]) if added else [(scores,)]:
        scaled = only(x, p.mul, p.div)
        if scaled:
            x, factor = scaled.inputs[:: -1 if scaled.op is p.mul and not scaled.inputs[0].ndim else 1]
            if factor.ndim:
                continue
        if (first := only(x, p.matmul)) and x.shape == scores.shape:
            return first, scaled, mask
    return None


def _unflattened(x: Value) -> Value:
    """`x` before its leading axes were merged, which would have cost a copy."""
    node = x.made_by(p.reshape_p)
    return node.inputs[0] if node and same_shape(node.inputs[0].shape[-2:], x.shape[-2:]) else x


def fuse_attention(graph: Graph) -> Graph:
    """Replaces each match that the kernel suits by an `attention` node."""
    matches = {node: found for node in graph.nodes if node.op is p.matmul and (found := _match(graph, node))}

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node not in matches:
            return None
        first, scaled, masks = matches[node]
        q, k, v = new[first.inputs[0]], p.swap(new[first.inputs[1]]), new[node.inputs[1]]
        if not _fits(q, k, v):
            return None
        scale = next(new[x] for x in scaled.inputs if not x.ndim) if scaled else p.scalar(1, q.dtype)
        batch = _unflattened(q).shape[:-2]
        operands = [q, k, v, *(p.broadcast(new[mask], first.outputs[0].shape) for mask in masks)]
        q, k, v, *mask = (p.reshape(x, (*batch, *x.shape[-2:])) for x in operands)
        mixed = attention(q, k, v, scale, *mask, divides=bool(scaled and scaled.op is p.div))
        return p.reshape(mixed, node.outputs[0].shape)

    return rewrite(graph, visit) if matches else graph


def _attention(lowering: Lowering, node: Node) -> Operand:
    inputs = dict(zip(("q", "k", "v", "scale", "mask"), map(lowering.operand, node.inputs), strict=False))
    for name, value in zip("qkv", node.inputs, strict=False):
        inputs[name] = inputs[name] if same(inputs[name].strides[-1], 1) else lowering.dense(value)
    result = node.outputs[0]
    # Laid out like the queries, the heads are already side by side for the layer that follows.
    order = (*(axis for axis in inputs["q"].order() if axis != result.ndim - 1), result.ndim - 1)
    y = lowering.new(*result.type, None if lowering.leaves(result) else order)
    k = Source("attention", inputs, {"y": y})
    *batch, queries, width = y.shape
    grid, names = (*batch, (queries + _QUERIES - 1) // _QUERIES), [f"b{i}" for i in range(len(batch))]

    def rows(name: str, x: Operand) -> str:
        return f"[&](i64 i) {{ return a.{name} + {k.offset([*names, 'i'], x.strides[:-1])}; }}"

    mask = inputs.get("mask")
    masking = f"widen(a.mask[{k.offset([*names, 'i', 'j'], mask.strides)}])" if mask else "0.f"
    matrices = {**{name: inputs[name] for name in "qkv"}, "y": y}
    body = f"""{k.unravel("blockIdx.x", [*names, "tile"], grid)}
        attend<{example(width)}, V>(tile * kQueries, {k.size(queries)}, {k.size(inputs["k"].shape[-2])},
            {"1 / " * node.attrs["divides"]}widen(*a.scale),
            {", ".join(rows(name, x) for name, x in matrices.items())},
            [&](i64 i, i64 j) {{ return {masking}; }});"""
    wide = Wide(4, [stride for name in "qkv" for stride in inputs[name].strides[:-1]], ["q", "k", "v"])
    k.emit(lowering, body, "tiles", [product(grid), 1], wide)
    return y


ATTENTION_RULES: dict[p.Primitive, Rule] = {attention: _attention}
