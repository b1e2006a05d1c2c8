"""A fusion is a pattern and a replacement.

The replacement is called with what the pattern names. It gives the value to use instead, or None to decline.
It is only offered matches that lie in one phase, and whose inner values nothing else reads. Its nodes have
the origin of the innermost named node, and it may give a list to replace that node's further results too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..graph import Graph, Node, Value, emitting, rewrite, same_shape
from .patterns import Match, Pattern, read_only_by


class Fusion(NamedTuple):
    pattern: Pattern
    replace: Callable[..., Value | Sequence[Value] | None]


def fusion(pattern: Pattern) -> Callable[[Callable[..., Any]], Fusion]:
    """Makes a fusion of the function that it decorates."""
    return lambda replace: Fusion(pattern, replace)


def substitute(graph: Graph, replacements: Mapping[Value, Value]) -> Graph:
    """Swaps values for others that were built on the same graph.

    A new node runs where the first value that it replaces stood, and what it needs is brought forward.
    """

    def renewed(value: Value, new: dict[Value, Value]) -> Value:
        if value in replacements:
            return renewed(replacements[value], new)
        for node in Graph.search([value], lambda x: x in new or x in replacements)[0]:
            inputs = [renewed(x, new) for x in node.inputs]
            if node.outputs[0] not in new:
                with emitting(node.origin, node.phase):
                    new.update(zip(node.outputs, Node(node.op, inputs, node.attrs, node.outputs).outputs))
        return new[value]

    def visit(node: Node, new: dict[Value, Value]) -> list[Value] | None:
        is_affected = any(y in replacements or y in new for y in node.outputs)
        return [renewed(y, new) for y in node.outputs] if is_affected else None

    return rewrite(graph, visit) if replacements else graph


def _apply(fusion: Fusion, match: Match, last: Node, context: dict[str, Any]) -> dict[Value, Value]:
    y, nodes = last.outputs[0], {x.node for x in match.inner}
    if not all(x is y or read_only_by(match.graph, x, nodes) for x in match.inner):
        return {}
    if any(x in match.inner for x in match.found.values()):  # The replacement itself would read it.
        return {}
    main = next((x for x in match.found.values() if isinstance(x, Node)), last)
    with emitting(main.origin, last.phase):
        results = fusion.replace(**match.found, **context)
    results = [results] if isinstance(results, Value) else results
    # An operand may have broadcast the result to a larger shape.
    if not (results and results[0].dtype is y.dtype and same_shape(results[0].shape, y.shape)):
        return {}
    return dict(zip([y, *main.outputs[1:]], results))


def fuse(graph: Graph, fusions: Sequence[Fusion], **context: Any) -> Graph:
    """Works from the end of the graph, so that the longest match wins. Replacements also get `context`."""
    primitives = {node.op for node in graph.nodes}
    fusions = [fusion for fusion in fusions if fusion.pattern.may_occur(primitives)]
    replacements: dict[Value, Value] = {}
    dropped: set[Value] = set()
    ending_in = {
        op: [x for x in fusions if x.pattern.tops is None or op in x.pattern.tops] for op in primitives
    }
    for node in reversed(graph.nodes):
        if not ending_in[node.op] or (y := node.outputs[0]) in dropped:
            continue
        matches = ((x, match) for x in ending_in[node.op] for match in x.pattern.search(y, Match(graph, {})))
        for fusion, match in matches:
            if replaced := _apply(fusion, match, node, context):
                replacements.update(replaced)
                dropped.update(match.inner)
                break
    return substitute(graph, replacements)
