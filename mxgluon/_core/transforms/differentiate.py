"""Adds a backward phase to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..graph import Graph, Origin, Phase, Value, emitting
from ..primitives.reverse import backpropagate, differentiable, varying_values


class Differentiated(NamedTuple):
    graph: Graph  # the inputs and then the head gradients, to the outputs and then the gradients
    heads: list[int]  # the outputs that take a head gradient
    reached: list[int]  # the inputs that get a gradient


def differentiate(graph: Graph, wanted: Sequence[int]) -> Differentiated:
    """Adds the gradients of the inputs at the positions `wanted`."""
    graph, sources = differentiable(graph), [graph.inputs[i] for i in wanted]
    varying = varying_values(graph, sources)
    heads = {i: Value(y.shape, y.dtype) for i, y in enumerate(graph.outputs) if y in varying}
    with emitting(Origin("backward")):
        totals = backpropagate(
            graph, sources, [heads.get(i) for i in range(len(graph.outputs))], Phase.BACKWARD
        )
    reached = [i for i in wanted if graph.inputs[i] in totals]
    outputs = graph.outputs + [totals[graph.inputs[i]] for i in reached]
    return Differentiated(Graph([*graph.inputs, *heads.values()], outputs), list(heads), reached)
