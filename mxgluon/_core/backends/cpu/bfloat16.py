"""Prepares bfloat16 products for their kernels, which sum in float32 and store either type.

A result is rounded only where it is next read as bfloat16, so float32 code that follows it, such as BatchNorm
and ReLU, still fuses into the product. The graph is the same whether or not the processor has bfloat16.
"""

from __future__ import annotations

import functools
import warnings
from typing import Any

from .... import _native
from ... import primitives as p
from ...graph import DType, Graph, Node, Type, Value, rewrite
from ...graph.dtype import bfloat16, float16, float32
from ...transforms import Precision
from ...transforms.fuse_epilogues import EPILOGUE_OPS
from ...transforms.patterns import feeds_only

_PRODUCTS = (p.matmul, p.conv, p.conv_grad_data, p.conv_grad_weight)
_LACKS = {
    bfloat16: "this CPU or build has no bfloat16 arithmetic, which takes oneDNN and AVX512-BF16 or AMX",
    float16: "there is no float16 arithmetic on the CPU, where mixed precision takes 'bfloat16'",
}


@functools.cache
def _warn_once(dtype: DType) -> None:
    warnings.warn(
        f"{_LACKS[dtype]}. Products round their operands to {dtype} as they would otherwise, but then run in "
        "float32, so they are slower than plain float32.",
        RuntimeWarning,
        stacklevel=2,
    )


def _multiplies(node: Node, dtype: DType = bfloat16) -> bool:
    return node.op in _PRODUCTS and node.inputs[0].dtype is dtype


def _as(x: Value, dtype: DType) -> Value:
    """`x` as `dtype`, which is what it was cast from if it was."""
    cast = x.made_by(p.cast_p)
    return cast.inputs[0] if cast and cast.inputs[0].dtype is dtype else p.cast(x, dtype)


def widen_sums(graph: Graph) -> Graph:
    """Gives each bfloat16 product a float32 result, and moves what could be its epilogue to float32."""
    if any(
        _multiplies(node, float16) and (node.origin.precision or Precision.default) for node in graph.nodes
    ):
        _warn_once(float16)
    if not any(map(_multiplies, graph.nodes)):
        return graph
    if not _native.has_bfloat16():
        _warn_once(bfloat16)
    wide: dict[Value, Value] = {}

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        y = node.outputs[0]
        if node.op is p.cast_p and y.dtype is float32:
            return wide.get(node.inputs[0])
        if _multiplies(node):
            operands = [new[x] for x in node.inputs]
            wide[y] = Node(node.op, operands, node.attrs, [Type(y.shape, float32)]).outputs[0]
        elif node.op in EPILOGUE_OPS and any(x in wide and feeds_only(graph, x, node) for x in node.inputs):
            operands = [wide[x] if x in wide else p.cast(new[x], float32) for x in node.inputs]
            wide[y] = node.op(*operands, **node.attrs)
        else:
            return None
        return p.cast(wide[y], bfloat16)

    return rewrite(graph, visit)


def narrow_results(graph: Graph) -> Graph:
    """After `fuse_epilogues`: stores as bfloat16 what is only read so."""
    products = [node for node in graph.nodes if _multiplies(node)]
    narrow: set[Node] = set()

    def reads_narrow(user: Node | None, y: Value) -> bool:
        if user in narrow:  # A residual has the type of the result that it joins.
            return "residual" in user.attrs.get("epilogue", ()) and y not in user.inputs[:-1]
        if user is not None and user.op is p.slice_p:
            return all(reads_narrow(reader, user.outputs[0]) for reader in graph.users[user.outputs[0]])
        return user is not None and user.op is p.cast_p and user.outputs[0].dtype is bfloat16

    for node in reversed(products):
        if all(reads_narrow(user, node.outputs[0]) for user in graph.users[node.outputs[0]]):
            narrow.add(node)

    def visit(node: Node, new: dict[Value, Value]) -> Any:
        if node.op is p.cast_p and node.inputs[0].node in narrow:
            return _as(new[node.inputs[0]], bfloat16)
        if node.op is p.slice_p and node.inputs[0].node in narrow:
            narrow.add(node)
            return p.cast(p.slice_p(_as(new[node.inputs[0]], bfloat16), **node.attrs), float32)
        if not _multiplies(node):
            return None
        x, w, *rest = (new[value] for value in node.inputs)
        parts = dict(zip(node.attrs.get("epilogue", ()), rest, strict=True))
        result = Type(node.outputs[0].shape, bfloat16 if node in narrow else float32)
        if "residual" in parts and node in narrow:
            parts["residual"] = _as(parts["residual"], bfloat16)
        return p.cast(Node(node.op, [x, w, *parts.values()], node.attrs, [result]).outputs[0], float32)

    return rewrite(graph, visit) if products else graph
