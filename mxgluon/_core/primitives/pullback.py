"""The gradient of a body, and how gradients that may not exist pass into and out of one.

Only what can exist is passed, and a flag only where the trace cannot tell.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from ..graph import Graph, Value, inline
from ..graph.dtype import boolean
from .presence import ALWAYS, Conditions, Flagged, absent, members
from .reverse import Gradient, backpropagate
from .sources import literal, scalar

# The kind of a gradient is what the trace knows of its flag.
NEVER, CERTAIN, MAYBE = 0, 1, None
_WIDTHS: dict[float | None, int] = {NEVER: 0, CERTAIN: 1, MAYBE: 2}
Kinds = list[float | None]
Parts = Sequence[Flagged]


def kinds_of(parts: Parts) -> Kinds:
    return [literal(part.flag) for part in parts]


def joined(first: Kinds, second: Kinds) -> Kinds:
    return [a if a == b else MAYBE for a, b in zip(first, second, strict=True)]


def packed(parts: Parts, kinds: Kinds) -> list[Value]:
    """All of `parts` that `kinds` does not tell."""
    return [x for part, kind in zip(parts, kinds, strict=True) for x in part[: _WIDTHS[kind]]]


def unpacked(values: Sequence[Value], kinds: Kinds, likes: Sequence[Value]) -> list[Flagged]:
    rest = iter(values)
    return [
        absent(like)
        if kind == NEVER
        else Flagged(next(rest), next(rest) if kind == MAYBE else scalar(1, boolean))
        for like, kind in zip(likes, kinds, strict=True)
    ]


class Pullback:
    """From heads of these kinds to the gradients of the `wanted` inputs of `body`, whose kinds are `kinds`.

    With `some_given`, those need only be right if a head exists.
    """

    def __init__(self, body: Graph, heads: Kinds, wanted: Sequence[bool], some_given: bool = True) -> None:
        # Through stand-ins, so that the walk stops at the inputs and one value given twice counts as two.
        inputs = [Value(x.shape, x.dtype) for x in body.inputs]
        seeds = [Flagged(Value(y.shape, y.dtype), Value((), boolean)) for y in body.outputs]
        uncertain = [i for i, kind in enumerate(heads) if kind == MAYBE]

        def is_given(bits: int) -> Value:
            return functools.reduce(operator.or_, (seeds[uncertain[i]].flag for i in members(bits)))

        conditions = Conditions(len(uncertain), is_given, some_given and CERTAIN not in heads)
        when = {i: ALWAYS for i, kind in enumerate(heads) if kind == CERTAIN}
        when |= {i: conditions.head(position) for position, i in enumerate(uncertain)}
        given = {i: Gradient(seeds[i].value, when[i]) for i in sorted(when)}
        sources = [x for x, varies in zip(inputs, wanted, strict=True) if varies]
        outputs = inline(body, inputs)
        totals = backpropagate(Graph(inputs, outputs), sources, given, conditions)
        found = [totals[x].under(ALWAYS, conditions) if x in totals else None for x in inputs]
        parts = [Flagged(g.value, conditions.flag(g.when)) if g else absent(x) for x, g in zip(inputs, found)]
        self.kinds, self._heads = kinds_of(parts), heads
        self._graph = Graph([*inputs, *packed(seeds, heads)], packed(parts, self.kinds))
        self._conditions, self._given, self._found = conditions, given, found

    def __call__(self, inputs: Sequence[Value], heads: Parts) -> list[Flagged]:
        return unpacked(inline(self._graph, [*inputs, *packed(heads, self._heads)]), self.kinds, inputs)

    def leaves_some(self, states: int) -> bool:
        """Whether a head is sure to exist at the step before, in a loop of so many states."""
        heads = [*self._found[:states], *(g for i, g in self._given.items() if i >= states)]
        return functools.reduce(self._conditions.either, (g.when for g in heads if g), 0) == ALWAYS
