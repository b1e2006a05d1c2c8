"""Makes one launch of neighbouring loops that have one shape and do not depend on each other.

Such are the gradients of a norm's scale and shift, and the many updates of small vectors.
"""

from __future__ import annotations

from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, emitting, same_shape
from ...transforms import Chain, fused
from ...transforms.fusion import substitute
from .loops import REDUCTIONS

_FREE = (p.scalar_p, p.reshape_p, p.transpose_p, p.broadcast_p, p.slice_p)
_MAX_OPERANDS = 32


def _sweeps_once(node: Node) -> bool:
    return node.op is fused and not any(op in REDUCTIONS for op, _, _ in node.attrs["chain"].code)


def _joins(group: list[Node], node: Node) -> bool:
    first, shape, chain = group[0], node.attrs["shape"], node.attrs["chain"]
    # Loops over larger arrays may each have their own layout, unless they store nothing or read the same
    # data.
    alike = len(shape) < 2 or all("store" not in loop.attrs["chain"].reducers for loop in (first, node))
    return (
        first.phase == node.phase
        and same_shape(first.attrs["shape"], shape)
        and first.attrs["chain"].axes == chain.axes
        and (alike or any(x in first.inputs and same_shape(x.shape, shape) for x in node.inputs))
        and sum(len(loop.inputs) + len(loop.outputs) for loop in (*group, node)) <= _MAX_OPERANDS
    )


def _find_groups(graph: Graph) -> list[list[Node]]:
    groups: list[list[Node]] = [[]]
    made: set[Value] = set()  # by the open group, and views of that
    for node in graph.nodes:
        depends = not made.isdisjoint(node.inputs)
        if node.op in _FREE:
            made.update(node.outputs if depends else ())
            continue
        if depends or not (groups[-1] and _sweeps_once(node) and _joins(groups[-1], node)):
            groups.append([])
            made = set()
        if _sweeps_once(node):
            groups[-1].append(node)
            made.update(node.outputs)
    return [group for group in groups if len(group) > 1]


def _merged(group: list[Node]) -> dict[Value, Value]:
    inputs = list(dict.fromkeys(x for node in group for x in node.inputs))
    code: list[Any] = []
    results: list[int] = []
    for node in group:
        chain, start = node.attrs["chain"], len(inputs) + len(code)
        numbers = [*map(inputs.index, node.inputs), *range(start, start + len(chain.code))]
        code += [step._replace(args=tuple(numbers[i] for i in step.args)) for step in chain.code]
        results += [numbers[i] for i in chain.results]
    reducers = tuple(reducer for node in group for reducer in node.attrs["chain"].reducers)
    attrs = {**group[0].attrs, "chain": Chain(tuple(code), tuple(results), reducers, chain.axes)}
    outputs = [y for node in group for y in node.outputs]
    with emitting(group[0].origin, group[0].phase):
        return dict(zip(outputs, Node(fused, inputs, attrs, outputs).outputs, strict=True))


def merge_loops(graph: Graph) -> Graph:
    """Each merged loop runs where its first member stood."""
    return substitute(graph, {y: new for group in _find_groups(graph) for y, new in _merged(group).items()})
