"""Lets the gradient of a small read or write be a small change to an array that the tape has already."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .. import primitives as p
from ..graph import Graph, Node, Phase, Value, emitting, example
from ..primitives.accumulation import addend, additions, with_additions

# As in csrc/runtime/tape/tape.h. Any other seed is the position of a head gradient.
NO_SEED, TOTAL = -1, -2
_CHANGES = p.update_slice_p, p.scatter_p


class Seeded(NamedTuple):
    graph: Graph  # with a further input for each `TOTAL`: the gradient so far, which the result includes
    seeds: list[int]  # for each gradient, what its memory holds when backward begins


def _changed_head(gradient: Value, heads: dict[Value, int]) -> int:
    """The head that `gradient` is but for some elements. It leaves `heads`, since it can seed only one."""
    is_changed = False
    while gradient.node is not None and gradient.node.op in (p.reshape_p, *_CHANGES):
        is_changed |= gradient.node.op in _CHANGES
        gradient = gradient.node.inputs[0]
    return heads.pop(gradient, NO_SEED) if is_changed else NO_SEED


def _are_few(nodes: Sequence[Node], whole: Value) -> bool:
    """One addition may be small in any call. Several that fill the array, as after a split, never are."""
    sizes = [example(part.size) for node in nodes if (part := addend(node)) is not None]
    return len(sizes) == 1 or (len(sizes) > 1 and 2 * sum(sizes) <= example(whole.size))


def seed_gradients(graph: Graph, heads: Sequence[Value], reached: Sequence[int]) -> Seeded:
    """The graph's outputs end with the gradients, and `reached` names the input that each is for."""
    first, free = len(graph.outputs) - len(reached), {head: i for i, head in enumerate(heads)}
    outputs, totals, seeds = list(graph.outputs), [], [NO_SEED] * len(reached)
    for i, gradient in enumerate(graph.outputs[first:]):
        # Indices come before a gradient that is only rows, and a flag after one that may not exist.
        if gradient.node is None or min(reached[max(i - 1, 0) : i + 2]) < 0:
            continue
        if _are_few(nodes := additions(gradient), gradient):
            totals.append(Value(gradient.shape, gradient.dtype))
            with emitting(gradient.node.origin, Phase.BACKWARD):
                outputs[first + i], seeds[i] = with_additions(totals[-1], nodes), TOTAL
        else:
            seeds[i] = _changed_head(gradient, free)
    return Seeded(Graph([*graph.inputs, *totals], outputs) if totals else graph, seeds)
