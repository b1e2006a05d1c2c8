"""Reverse-mode differentiation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .. import primitives as p
from ..graph import Graph, Node, Origin, Phase, Value, emitting
from .decompose import decompose


class Differentiated(NamedTuple):
    graph: Graph  # the inputs and then the head gradients, to the outputs and then the gradients
    heads: list[int]  # the outputs that take a head gradient
    reached: list[int]  # the inputs that get a gradient


def _is_zero(value: Value) -> bool:
    spread = value.made_by(p.broadcast_p)
    return p.literal(spread.inputs[0] if spread else value) == 0


def _accumulate(total: Value | None, part: Value) -> Value:
    if total is None:
        return part
    # The gradients of slices and lookups are mostly zeros. Adding each where it lies keeps a loop over the
    # rows of an array linear.
    if (node := part.made_by(p.update_slice_p)) and _is_zero(node.inputs[0]):
        update, starts, steps = node.inputs[1], node.attrs["starts"], node.attrs["steps"]
        return p.update_slice(total, p.slice_(total, starts, update.shape, steps) + update, starts, steps)
    if (node := part.made_by(p.scatter_p)) and node.attrs["add"] and _is_zero(node.inputs[0]):
        return p.scatter_p(total, *node.inputs[1:], **node.attrs)
    return total + part


def _input_gradients(node: Node, gradients: list[Value | None]) -> Sequence[Value | None]:
    g, y = (gradients[0], node.outputs[0]) if len(gradients) == 1 else (tuple(gradients), node.outputs)
    parts = node.op.gradient(g, y, *node.inputs, **node.attrs)
    return parts if isinstance(parts, (tuple, list)) else [parts]


def differentiate(graph: Graph, wanted: Sequence[int], phase: Phase = Phase.BACKWARD) -> Differentiated:
    """Adds, in `phase`, the gradients of the inputs at the positions `wanted`."""
    graph = decompose(graph, keep=lambda node: node.op.gradient is not None)
    varying = {graph.inputs[i] for i in wanted if graph.inputs[i].dtype.is_float}
    for node in graph.nodes:
        if node.op.gradient is not None and not varying.isdisjoint(node.inputs):
            varying.update(y for y in node.outputs if y.dtype.is_float)

    heads = {i: Value(y.shape, y.dtype) for i, y in enumerate(graph.outputs) if y in varying}
    totals: dict[Value, Value] = {}
    with emitting(Origin("backward"), phase):
        for i, head in heads.items():
            totals[graph.outputs[i]] = _accumulate(totals.get(graph.outputs[i]), head)
    for node in reversed(graph.nodes):
        gradients = [totals.get(y) for y in node.outputs]
        if all(g is None for g in gradients):
            continue
        with emitting(node.origin, phase):
            for x, part in zip(node.inputs, _input_gradients(node, gradients), strict=True):
                if x in varying:
                    part = p.zeros_like(x) if part is None else p.sum_to(part, x.shape)
                    totals[x] = _accumulate(totals.get(x), part)

    reached = [i for i in wanted if graph.inputs[i] in totals]
    outputs = graph.outputs + [totals[graph.inputs[i]] for i in reached]
    return Differentiated(Graph([*graph.inputs, *heads.values()], outputs), list(heads), reached)
