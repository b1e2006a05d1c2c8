"""Runs fused attention as one kernel.

The kernel takes operands of any strides, so heads are never copied apart or together again. It does not use
tensor cores: it is for problems so small that launches and copies are what they cost. Larger ones stay
two library products around a fused softmax.
"""

from __future__ import annotations

from ... import primitives as p
from ...graph import Graph, Node, example, known, product, same
from ...transforms import decompose
from ...transforms.fuse_attention import order_of_result
from ..lowering import Lowering, Rule
from ..operand import Operand
from .source import Source, Wide

_MAX_WIDTH = 128
_MAX_MULTIPLICATIONS = 2**28
_QUERIES = 16  # in a block, as in include/attention.cuh


def expand_attention(graph: Graph) -> Graph:
    """Its gradient has no kernel, so backward keeps the weights rather than compute them again."""
    return decompose(graph, keep=lambda node: node.op is not p.attention)


def suits_kernel(node: Node) -> bool:
    q, k, v = node.inputs[:3]
    width = known(q.shape[-1])
    return (
        [name for name, _ in node.attrs["steps"]] in (["softmax"], ["add", "softmax"])
        and type(width) is int
        and 0 < width <= _MAX_WIDTH
        and width % 4 == 0
        and q.dtype.is_float
        and q.dtype.itemsize <= 4
        and k.shape == v.shape
        and 2 * example(q.size) * example(k.shape[-2]) <= _MAX_MULTIPLICATIONS
        and k.shape[-2] > 0
    )


def _attention(lowering: Lowering, node: Node) -> list[Operand]:
    inputs = dict(zip(("q", "k", "v", "scale", "mask"), map(lowering.operand, node.inputs), strict=False))
    for name, value in zip("qkv", node.inputs, strict=False):
        inputs[name] = inputs[name] if same(inputs[name].strides[-1], 1) else lowering.dense(value)
    result, keys = node.outputs[0], inputs["k"].shape[-2]
    if "mask" in inputs:
        inputs["mask"] = inputs["mask"].broadcast((*result.shape[:-1], keys))
    order = order_of_result(inputs["q"].order())
    y = lowering.new(*result.type, None if lowering.leaves(result) else order)
    k = Source("attention", inputs, {"y": y})
    *batch, queries, width = y.shape
    grid, names = (*batch, (queries + _QUERIES - 1) // _QUERIES), [f"b{i}" for i in range(len(batch))]

    def rows(name: str, x: Operand) -> str:
        at = list(names)
        if batch and not same(x.shape[-3], batch[-1]):
            at[-1] = f"({at[-1]} / {k.size(batch[-1] // x.shape[-3])})"
        return f"[&](i64 i) {{ return a.{name} + {k.offset([*at, 'i'], x.strides[:-1])}; }}"

    mask = inputs.get("mask")
    masking = f"widen(a.mask[{k.offset([*names, 'i', 'j'], mask.strides)}])" if mask else "0.f"
    matrices = {**{name: inputs[name] for name in "qkv"}, "y": y}
    body = f"""{k.unravel("blockIdx.x", [*names, "tile"], grid)}
        attend<{example(width)}, V>(tile * kQueries, {k.size(queries)}, {k.size(keys)},
            widen(*a.scale),
            {", ".join(rows(name, x) for name, x in matrices.items())},
            [&](i64 i, i64 j) {{ return {masking}; }});"""
    wide = Wide(4, [stride for name in "qkv" for stride in inputs[name].strides[:-1]], ["q", "k", "v"])
    k.emit(lowering, body, "tiles", [product(grid), 1], wide)
    return [y, y]  # Nothing reads the statistics.


ATTENTION_RULES: dict[p.Primitive, Rule] = {p.attention: _attention}
