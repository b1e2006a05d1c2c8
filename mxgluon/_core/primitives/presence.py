"""Whether a gradient exists, which may be known only at run time.

An eager backward skips what no head depends on: an unused result, or a value that only an untaken branch
reads. A program computes it all the same, from zeros, and zero times an infinite slope is NaN. So each
gradient has a condition, and is masked where it joins one that may exist without it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..graph import Type, Value
from ..graph.dtype import boolean
from .base import primitive
from .elementwise import where
from .indexing import scatter_p, spread_rows, summed_spreads
from .layout import broadcast_p, update_slice_p, zeros_like
from .sources import literal, scalar

ALWAYS = 1


class Flagged(NamedTuple):
    """A gradient that exists if the bool `flag` holds, and is zeros otherwise. A rule may give these."""

    value: Value
    flag: Value


def absent(like: Value) -> Flagged:
    return Flagged(zeros_like(like), scalar(0, boolean))


def is_zero(value: Value) -> bool:
    spread = value.made_by(broadcast_p)
    return literal(spread.inputs[0] if spread else value) == 0


@primitive
def only_if_p(flag: Value, x: Value) -> Type:
    """`x` if the bool holds. Otherwise zeros, and unlike with `where`, `x` then has no gradient."""
    return x.type


only_if_p.define(lambda flag, x: where(flag, x, zeros_like(x)))
only_if_p.define_gradient(lambda g, y, flag, x: (None, Flagged(only_if(flag, g), flag)))


def only_if(flag: Value, x: Value) -> Value:
    """`only_if_p`, in a form that keeps a gradient of slices or lookups as small as it was."""
    if literal(flag) is not None or is_zero(x):
        return x if literal(flag) else zeros_like(x)
    if parts := summed_spreads(x):
        masked = (spread_rows(part.inputs[0], only_if(flag, part.inputs[1]), **part.attrs) for part in parts)
        return functools.reduce(operator.add, masked)
    if (node := x.node) and node.op in (update_slice_p, scatter_p) and is_zero(node.inputs[0]):
        return node.op(*node.inputs[:-1], only_if(flag, node.inputs[-1]), **node.attrs)
    return only_if_p(flag, x)


def members(bits: int) -> Iterator[int]:
    """The positions of the set bits, from the highest."""
    while bits:
        yield (position := bits.bit_length() - 1)
        bits ^= 1 << position


class Conditions:
    """The conditions of one backward walk. Each is a set of bools, as bits, and holds if any of them does.

    The lowest bit is `ALWAYS`. Then comes one for each of the `heads` that may be missing, and then those
    that rules bring. `is_given` takes a set of such heads, as bits from the lowest, and tells whether any is
    there. With `some_given`, one always is.
    """

    def __init__(self, heads: int, is_given: Callable[[int], Value], some_given: bool) -> None:
        self._heads, self._is_given, self._some_given = (2 << heads) - 2, is_given, some_given and heads > 0
        self._first = heads + 1
        self._narrowed: list[tuple[int, Value]] = []  # what each later bit implies, and its bool
        self._flags: dict[int, Value] = {}

    def head(self, i: int) -> int:
        return self._shortened(2 << i)

    def heads_of(self, condition: int) -> int | None:
        """The heads, as `is_given` takes them, if those alone decide the condition."""
        if condition >> self._first:
            return None
        return (self._heads if condition == ALWAYS else condition) >> 1

    def narrowed(self, condition: int, flag: Value) -> int:
        """The condition that `flag` holds as well."""
        self._narrowed.append((condition, flag if condition == ALWAYS else self.flag(condition) & flag))
        return 1 << (self._first + len(self._narrowed) - 1)

    def implies(self, a: int, b: int) -> bool:
        if b == ALWAYS:
            return True
        while a := a & ~b:
            last = a.bit_length() - 1
            if last < self._first or a < b & -b:
                return False
            a = a ^ 1 << last | self._narrowed[last - self._first][0]
        return True

    def either(self, a: int, b: int) -> int:
        """Here 0 may stand for never."""
        return b if self.implies(a, b) else a if self.implies(b, a) else self._shortened(a | b)

    def _shortened(self, condition: int) -> int:
        return ALWAYS if self._some_given and condition & self._heads == self._heads else condition

    def flag(self, condition: int) -> Value:
        """The condition as a bool, which is a literal if it always holds."""
        if condition == ALWAYS:
            return scalar(1, boolean)
        if condition not in self._flags:
            bools = [self._narrowed[i][1] for i in members(condition >> self._first)]
            bools += [self._is_given(heads >> 1)] if (heads := condition & self._heads) else []
            self._flags[condition] = functools.reduce(operator.or_, bools)
        return self._flags[condition]
