"""Cuts a graph where sizes depend on data, so that what leads to each size is computed once.

Each part but the last ends in a size, which the plans of the later ones need. A part takes the graph's inputs
and then all that the earlier parts carried over.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .. import primitives as p
from ..graph import Graph, Node, Value, extract
from ..primitives.reverse import differentiable, varying_values
from ..primitives.sources import random_uniform_p

# Each part repeats these, and any operand is carried. They cost nothing, or only as a part of their reader.
_REPEATED = frozenset(
    {p.scalar_p, p.constant_p, p.iota_p, p.reshape_p, p.transpose_p, p.broadcast_p, p.slice_p, p.dequantize}
)


def is_worth_keeping(x: Value) -> bool:
    return x.node is not None and x.node.op not in _REPEATED


def _portable(graph: Graph, parameters: Collection[int], wanted: Sequence[int]) -> set[Value]:
    """Not constants, which passes must see to prepare them; nor what gradients pass through."""
    changing = {x for i, x in enumerate(graph.inputs) if i not in parameters}
    for node in graph.nodes:
        if node.op is random_uniform_p or not changing.isdisjoint(node.inputs):
            changing.update(node.outputs)
    changing -= varying_values(graph, [graph.inputs[i] for i in wanted]) if wanted else set()
    return set(filter(is_worth_keeping, changing))


def split_at_sizes(
    graph: Graph, counts: Sequence[Value], parameters: Collection[int], wanted: Sequence[int]
) -> list[Graph]:
    """One part for each of `counts`, which is its last output, and then one that gives the graph's outputs.

    The inputs at the positions `parameters` seldom change, and those at `wanted` get gradients.
    """
    whole = Graph(graph.inputs, [*counts, *graph.outputs])
    whole = differentiable(whole) if wanted else whole
    ends = [*([count] for count in whole.outputs[: len(counts)]), whole.outputs[len(counts) :]]
    portable = _portable(whole, set(parameters), wanted)
    part_of: dict[Node | None, int] = {}
    carried: list[list[Value]] = [[] for _ in counts]
    taken: set[Value] = set()
    for part, outputs in enumerate(ends):
        nodes, needed = Graph.search(outputs, lambda x: x in portable and x.node in part_of)
        for x in needed:
            if x.node is not None and x not in taken:
                carried[part_of[x.node]].append(x)
                taken.add(x)
        for node in nodes:
            part_of.setdefault(node, part)
    parts, inputs = [], list(graph.inputs)
    for values, outputs in zip([*carried, []], ends, strict=True):
        parts.append(extract(inputs, [*values, *outputs]))
        inputs = inputs + values
    return parts
