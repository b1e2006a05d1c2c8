"""Patterns: descriptions of how a value was computed. `fusion.py` replaces what they match.

`x * op(p.sigmoid, x)`, where `x = operand("x")`, matches SiLU. Sums and products match in either order, and a
number in a pattern matches a literal that equals it to rounding.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import primitives as p
from ..graph import Expression, Graph, Node, Value

_COMMUTATIVE = (p.add, p.mul, p.maximum, p.minimum)
_SCALINGS = frozenset([p.mul, p.div])


def read_only_by(graph: Graph, value: Value, readers: Collection[Node | None]) -> bool:
    """Whether each use of `value` is by one of `readers`, in its own phase, so that it need not be stored."""
    phase = value.node and value.node.phase
    return all(user and user in readers and user.phase is phase for user in graph.users[value])


def feeds_only(graph: Graph, value: Value, node: Node) -> bool:
    """Whether `value` has a single use, by `node`."""
    return node.inputs.count(value) == 1 and read_only_by(graph, value, [node])


class Match(NamedTuple):
    graph: Graph
    found: dict[str, Any]  # what the pattern names
    inner: tuple[Value, ...] = ()  # the values that it looked into, and that a replacement would drop

    def naming(self, name: str, thing: Any) -> Match:
        return Match(self.graph, {**self.found, name: thing}, self.inner)

    def entering(self, *values: Value) -> Match:
        return Match(self.graph, self.found, self.inner + values)


@dataclass(frozen=True)
class Pattern:
    # Gives each way to extend a match so that it covers the value.
    search: Callable[[Value, Match], Iterator[Match]]
    # Whether a graph of these primitives could hold a match. Most graphs are then never searched.
    may_occur: Callable[[Collection[p.Primitive]], bool] = lambda ops: True
    # The primitives that can have made a value that it matches, so that no other is tried. None is any.
    tops: frozenset[p.Primitive] | None = None

    def may_end_in(self, node: Node | None) -> bool:
        return self.tops is None or (node is not None and node.op in self.tops)

    def __add__(self, other: Pattern | float) -> Pattern:
        return op(p.add, self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return op(p.sub, self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return op(p.mul, self, other)

    def __or__(self, other: Pattern) -> Pattern:
        def search(y: Value, match: Match) -> Iterator[Match]:
            for choice in self, other:
                if choice.may_end_in(y.node):
                    yield from choice.search(y, match)

        return Pattern(search, lambda ops: self.may_occur(ops) or other.may_occur(ops), _or(self, other.tops))

    def where(self, holds: Callable[[Any], Any]) -> Pattern:
        """The same, if `holds(value)`."""
        return replace(self, search=lambda y, match: (m for m in self.search(y, match) if holds(y)))

    def named(self, name: str) -> Pattern:
        """The same, and the replacement is given the value's node."""
        return replace(self, search=lambda y, match: (m.naming(name, y.node) for m in self.search(y, match)))

    def shared(self) -> Pattern:
        """The same, but others may read its values too, in any phase."""
        return replace(
            self, search=lambda y, match: (m._replace(inner=match.inner) for m in self.search(y, match))
        )


def _or(pattern: Pattern, tops: Collection[p.Primitive] | None) -> frozenset[p.Primitive] | None:
    return None if pattern.tops is None or tops is None else pattern.tops.union(tops)


def operand(name: str) -> Pattern:
    """Any value, but the same one wherever the name stands."""
    return Pattern(lambda y, match: iter([match.naming(name, y)] if match.found.get(name, y) is y else []))


def literal(y: Value) -> float | None:
    """The number that `y` is, if it is one fixed number, of any rank."""
    return p.literal(y.node.inputs[0] if y.node and y.node.op is p.reshape_p else y)


def _equals(number: float | None, expected: float, like: Value) -> bool:
    tolerance = 1e-14 if like.dtype.itemsize == 8 else 1e-6
    return number is not None and math.isclose(number, expected, rel_tol=tolerance)


def _youngest_first(node: Node) -> list[int]:
    """The places of the inputs. Of two that could join the node the later does, so work stays in order."""
    serials = [x.node.serial if x.node else -1 for x in node.inputs]
    return sorted(range(len(serials)), key=serials.__getitem__, reverse=True)


def _search_all(pairs: list[tuple[Pattern, Value]], match: Match) -> Iterator[Match]:
    if not pairs:
        yield match
        return
    (pattern, value), *rest = pairs
    for longer in pattern.search(value, match):
        yield from _search_all(rest, longer)


def _number(expected: float) -> Pattern:
    return Pattern(lambda y, match: iter([match] if _equals(literal(y), expected, y) else []))


def op(primitive: p.Primitive, *operands: Pattern | float, **attrs: Any) -> Pattern:
    """The first result of a node with these attributes, whose inputs begin with `operands`."""
    patterns = [x if isinstance(x, Pattern) else _number(x) for x in operands]

    def search(y: Value, match: Match) -> Iterator[Match]:
        if not (node := y.made_by(primitive)) or y.index:
            return
        # Comparing a size or a run-time number would add a guard.
        if any(isinstance(node.attrs[key], Expression) or node.attrs[key] != attrs[key] for key in attrs):
            return
        orders = [node.inputs]
        if primitive in _COMMUTATIVE:
            younger, older = (node.inputs[place] for place in _youngest_first(node))
            orders = [(younger, older), (older, younger)]
        for inputs in orders:
            if all(pattern.may_end_in(x.node) for pattern, x in zip(patterns, inputs)):
                yield from _search_all(list(zip(patterns, inputs)), match.entering(y))

    def may_occur(ops: Collection[p.Primitive]) -> bool:
        return primitive in ops and all(x.may_occur(ops) for x in patterns)

    return Pattern(search, may_occur, frozenset([primitive]))


def _factorings(y: Value, depth: int) -> Iterator[tuple[float, list[Value], list[Value], list[Value]]]:
    """Each way to read `y` as a number, factors and divisors, with the values that it takes apart."""
    if number := literal(y):
        yield number, [], [], []
        return
    yield 1, [y], [], []
    if depth and (node := y.made_by(p.mul) or y.made_by(p.div)):
        sides = itertools.product(*(_factorings(x, depth - 1) for x in node.inputs))
        for (a, above, below, left), (b, up, down, right) in sides:
            if node.op is p.div:
                b, up, down = 1 / b if b else math.inf, down, up
            yield a * b, above + up, below + down, [y, *left, *right]


def product(*factors: Pattern, times: float = 1, over: Pattern | None = None) -> Pattern:
    """The factors, `times` a number and `over` a divisor, in any order and grouping."""
    patterns = [*factors, over] if over else list(factors)

    def search(y: Value, match: Match) -> Iterator[Match]:
        for number, above, below, inner in _factorings(y, depth=3):
            if len(above) == len(factors) and len(below) == bool(over) and _equals(number, times, y):
                for order in itertools.permutations(above):
                    yield from _search_all(list(zip(patterns, [*order, *below])), match.entering(*inner))

    tops = _or(patterns[0], _SCALINGS) if len(patterns) == 1 and times == 1 else _SCALINGS
    return Pattern(search, lambda ops: all(x.may_occur(ops) for x in patterns), tops)


class Step(NamedTuple):
    node: Node
    place: int  # of the input that comes from the step before
    others: tuple[Value, ...]  # the other inputs


def after(first: Pattern, name: str, primitives: Collection[p.Primitive], most: int) -> Pattern:
    """`first`, and then up to `most` nodes of these primitives. The replacement is given them as `Step`s."""

    def search(y: Value, match: Match, steps: tuple[Step, ...] = ()) -> Iterator[Match]:
        yield from (longer.naming(name, steps) for longer in first.search(y, match))
        if len(steps) < most and (node := y.node) and node.op in primitives:
            for place in _youngest_first(node):
                if feeds_only(match.graph, node.inputs[place], node):
                    step = Step(node, place, node.inputs[:place] + node.inputs[place + 1 :])
                    yield from search(node.inputs[place], match.entering(y), (step, *steps))

    return Pattern(search, first.may_occur, _or(first, primitives))
