"""Adds a backward phase to a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..graph import Graph, Origin, Phase, Value, emitting
from ..graph.dtype import boolean
from ..primitives.presence import Conditions, members
from ..primitives.reverse import Gradient, backpropagate, differentiable, varying_values

HeadSet = tuple[int, ...]  # positions among the head gradients
# In place of an input, as csrc/runtime/tape/recorded_call.cc expects: whether the gradient before exists.
_PRESENCE = -2


class Differentiated(NamedTuple):
    graph: Graph  # the inputs, the head gradients and the flags, to the outputs and then the gradients
    heads: list[int]  # the outputs that take a head gradient
    reached: list[int]  # the input that each gradient is for
    # Of several head gradients some may be missing, and are then zeros.
    flags: list[HeadSet]  # for each flag, a bool input: the set of which it tells whether any was given
    feeds: dict[int, HeadSet]  # by input: its gradient means nothing unless one of these was given


def differentiate(graph: Graph, wanted: Sequence[int]) -> Differentiated:
    """Adds the gradients of the inputs at the positions `wanted`."""
    if not wanted:
        return Differentiated(graph, [], [], [], {})
    graph, sources = differentiable(graph), [graph.inputs[i] for i in wanted]
    varying = varying_values(graph, sources)
    heads = {i: Value(y.shape, y.dtype) for i, y in enumerate(graph.outputs) if y in varying}
    flags: dict[int, Value] = defaultdict(lambda: Value((), boolean))
    conditions = Conditions(len(heads), flags.__getitem__, some_given=True)
    seeds = {i: Gradient(head, conditions.head(position)) for position, (i, head) in enumerate(heads.items())}
    outputs, reached, feeds = list(graph.outputs), [], {}
    with emitting(Origin("backward"), Phase.BACKWARD):
        totals = backpropagate(graph, sources, seeds, conditions)
        for i, total in ((i, totals[x]) for i, x in zip(wanted, sources, strict=True) if x in totals):
            outputs.append(total.value)
            reached.append(i)
            if (deciding := conditions.heads_of(total.when)) is None:
                outputs.append(conditions.flag(total.when))
                reached.append(_PRESENCE)
            if len(heads) > 1:
                feeds[i] = deciding or (1 << len(heads)) - 1
    sets = {bits: tuple(members(bits)) for bits in {*flags, *feeds.values()}}
    return Differentiated(
        Graph([*graph.inputs, *heads.values(), *flags.values()], outputs),
        list(heads),
        reached,
        [sets[bits] for bits in flags],
        {i: sets[bits] for i, bits in feeds.items()},
    )
