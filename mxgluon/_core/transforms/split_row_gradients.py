"""Keeps the gradient of a table that is only looked up as small as the lookups."""

from __future__ import annotations

from collections.abc import Sequence

from .. import primitives as p
from ..graph import Graph, Origin, Phase, emitting


def split_row_gradients(graph: Graph, reached: Sequence[int]) -> tuple[Graph, list[int]]:
    """Gives each such gradient, of those that end the graph's outputs, as two: indices, and then rows.

    `reached` names the input that each gradient is for. Indices get -1, as csrc/runtime/tape/recorded_call.cc
    expects.
    """
    first = len(graph.outputs) - len(reached)
    outputs, owners = graph.outputs[:first], []
    for owner, total in zip(reached, graph.outputs[first:], strict=True):
        parts = [node.inputs for node in p.summed_spreads(total)]
        with emitting(Origin("backward"), Phase.BACKWARD):
            indices = [p.reshape(at, (at.size,)) for at, _ in parts]
            rows = [p.reshape(values, (at.size, *total.shape[1:])) for at, values in parts]
            outputs += [p.concat(indices, 0), p.concat(rows, 0)] if parts else [total]
        owners += [-1, owner] if parts else [owner]
    return graph if len(owners) == len(reached) else Graph(graph.inputs, outputs), owners
