"""The two walks over primitives' own rules: expanding definitions, and following gradients backwards."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ..graph import Graph, Node, Value, emitting, rewrite_where
from ..graph.dtype import boolean
from .accumulation import accumulate
from .layout import zeros_like
from .presence import ALWAYS, Conditions, Flagged, absent, is_zero, only_if
from .reduction import sum_to
from .sources import literal


def decompose(graph: Graph, keep: Callable[[Node], bool]) -> Graph:
    """Expands every composite that `keep` declines, and those that its definition uses in turn."""

    def expands(node: Node) -> bool:
        # Every back end has the scalar primitives. Their definitions are for file formats.
        return node.op.definition is not None and not node.op.elementwise and not keep(node)

    while any(map(expands, graph.nodes)):
        graph = rewrite_where(graph, expands, lambda node, *inputs: node.op.definition(*inputs, **node.attrs))
    return graph


def differentiable(graph: Graph) -> Graph:
    """Expands the composites that have no gradient rule."""
    return decompose(graph, keep=lambda node: node.op.gradient is not None)


def varying_values(graph: Graph, sources: Collection[Value]) -> set[Value]:
    """The values of a `differentiable` graph that gradients pass through on their way to `sources`.

    Integers vary only with integer sources, so that indices computed from floats cost nothing.
    """
    varying = {x for x in sources if x.dtype is not boolean}
    for node in graph.nodes:
        if node.op.gradient is not None and not varying.isdisjoint(node.inputs):
            integers = any(x.dtype.is_integer and x in varying for x in node.inputs)
            varying.update(y for y in node.outputs if y.dtype.is_float or (integers and y.dtype.is_integer))
    return varying


class Gradient(NamedTuple):
    value: Value
    when: int  # the condition under which it exists
    valid: int = ALWAYS  # that under which the value is right, which means zeros if it does not exist

    def under(self, condition: int, conditions: Conditions) -> Gradient:
        """The same, with a value that is right whenever `condition` holds."""
        if conditions.implies(condition, self.valid):
            return self
        return Gradient(only_if(conditions.flag(self.when), self.value), self.when)


def _sum(total: Gradient | None, part: Gradient, conditions: Conditions) -> Gradient:
    if total is None:
        return part
    when = conditions.either(total.when, part.when)
    total, part = total.under(when, conditions), part.under(when, conditions)
    valid = (
        total.valid if part.valid in (ALWAYS, total.valid) else part.valid if total.valid == ALWAYS else when
    )
    return Gradient(accumulate(total.value, part.value), when, valid)


def _input_gradients(
    node: Node, given: Sequence[Gradient | None], own: int, varying: Collection[Value], conditions: Conditions
) -> Sequence[Value | Flagged | None]:
    """What the node's rule gives. That need only be right under the condition `own`."""
    if node.op.has_bodies:
        heads = [
            Flagged(g.value, conditions.flag(ALWAYS if conditions.implies(own, g.when) else g.when))
            if g
            else absent(y)
            for y, g in zip(node.outputs, given, strict=True)
        ]
        return node.op.gradient(heads, [x in varying for x in node.inputs], *node.inputs, **node.attrs)
    # Behind a blocked gradient all is zero, and need not be computed.
    if node.op.is_linear_in_head and all(g is None or is_zero(g.value) for g in given):
        return [None] * len(node.inputs)
    values = tuple(g.value if g else None for g in given)
    g, y = (values[0], node.outputs[0]) if len(values) == 1 else (values, node.outputs)
    parts = node.op.gradient(g, y, *node.inputs, **node.attrs)
    return parts if isinstance(parts, (tuple, list)) else [parts]


def backpropagate(
    graph: Graph, sources: Collection[Value], heads: Mapping[int, Gradient], conditions: Conditions
) -> dict[Value, Gradient]:
    """The gradient of each value that lies between `sources` and an output with one of the `heads`."""
    graph = differentiable(graph)
    varying = varying_values(graph, sources)
    totals: dict[Value, Gradient] = {}
    for i, head in heads.items():
        if (y := graph.outputs[i]) in varying:
            totals[y] = _sum(totals.get(y), head, conditions)
    for node in reversed(graph.nodes):
        given = [totals.get(y) for y in node.outputs]
        if not any(given):
            continue
        with emitting(node.origin):
            own = functools.reduce(conditions.either, (g.when for g in given if g))
            given = [g and g.under(own, conditions) for g in given]
            parts = _input_gradients(node, given, own, varying, conditions)
            for x, part in zip(node.inputs, parts, strict=True):
                value, flag = part if isinstance(part, Flagged) else (part, None)
                if x not in varying or (flag is not None and literal(flag) == 0):
                    continue
                when = own if flag is None or literal(flag) else conditions.narrowed(own, flag)
                value = zeros_like(x) if value is None else sum_to(value, x.shape)
                totals[x] = _sum(totals.get(x), Gradient(value, when, own), conditions)
    return totals
