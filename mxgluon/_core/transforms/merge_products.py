"""Makes one product of those that apply constant weights to the same data: queries, keys and values."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Type, Value, emitting
from .fusion import substitute
from .hoist_constants import constant_values
from .keep_weights_narrow import weight_format


def _merged(family: list[Node]) -> dict[Value, Value]:
    x, results = family[0].inputs[0], [member.outputs[0] for member in family]
    weights = p.swap(p.concat([p.swap(member.inputs[1]) for member in family], 0))
    biases = [bias for member in family for bias in member.inputs[2:]]
    inputs = [x, weights, *([p.concat(biases, 0)] if biases else [])]
    result = Type(p.matmul.infer(x, weights).shape, results[0].dtype)
    (whole,) = Node(p.matmul, inputs, family[0].attrs, [result]).outputs
    starts = itertools.accumulate((y.shape[-1] for y in results), initial=0)
    return {y: p.narrow(whole, -1, start, y.shape[-1]) for y, start in zip(results, starts)}


def _kind(node: Node) -> Any:
    """Products merge if this is equal.

    So SwiGLU's gate and up stay apart: one product is no faster there, since the activation must leave its
    epilogue for a loop over strided halves.
    """
    x, weight = node.inputs[:2]
    narrow = p.swap(weight).made_by(p.unpack_weight)
    epilogue = node.attrs.get("epilogue", ()), node.attrs.get("activation", "")
    return x, node.phase, node.outputs[0].dtype, epilogue, narrow and weight_format(narrow)


def merge_products(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Runs after epilogues are fused. The weights are joined ahead of the call."""
    constants = constant_values(graph, parameters)
    families: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op is p.matmul and node.inputs[1].ndim == 2 and constants.issuperset(node.inputs[1:]):
            x, y, epilogue = node.inputs[0], node.outputs[0], node.attrs.get("epilogue", ())
            if x not in constants and "residual" not in epilogue and None not in graph.users[y]:
                families[_kind(node)].append(node)
    replacements: dict[Value, Value] = {}
    for family in families.values():
        with emitting(family[0].origin, family[0].phase):
            replacements |= _merged(family) if len(family) > 1 else {}
    return substitute(graph, replacements)
