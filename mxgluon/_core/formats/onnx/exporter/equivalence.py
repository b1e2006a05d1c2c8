"""Tells from their graphs alone that two traces of a function compute the same at some sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....graph import Dim, Expression, Graph, Node, Value, known
from .axes import Sample
from .capture import Capture

# Each gives its first input back if the result has that shape, and a slice also goes forwards.
_MAY_DO_NOTHING = p.reshape_p, p.broadcast_p, p.pad_p, p.slice_p


class _Numbering:
    """Gives values that are computed alike the same number, in whichever trace they are."""

    def __init__(self, shared: set[int]) -> None:
        self._shared = shared  # the ids of the arrays that both traces read
        self._numbers: dict[Any, int] = {}
        self._shapes: dict[int, Any] = {}  # as the first trace that has the value says
        self._unreshaped: dict[int, int] = {}

    def _number(self, key: Any, shape: Any) -> int:
        number = self._numbers.setdefault(key, len(self._numbers))
        self._shapes.setdefault(number, shape)
        return number

    def _key(self, x: Any, sample: Sample) -> Any:
        if isinstance(x, Expression):
            values = numpy.ravel(sample.at(known(x) if isinstance(x, Dim) else x))
            return values[0].item() if (values == values[0]).all() else values.tobytes()
        if isinstance(x, (tuple, list)):
            return tuple(self._key(item, sample) for item in x)
        if isinstance(x, numpy.ndarray):
            return x.dtype, x.shape, x.tobytes()
        if isinstance(x, Graph):
            inputs = [self._number(("body", i), self._key(y.shape, sample)) for i, y in enumerate(x.inputs)]
            return tuple(self._of(x, inputs, sample))
        return "nan" if isinstance(x, float) and x != x else x

    def _results(self, node: Node, inputs: list[int], sample: Sample) -> list[int]:
        shapes = [self._key(y.shape, sample) for y in node.outputs]
        if node.op is p.reshape_p:
            inputs = [self._unreshaped.get(inputs[0], inputs[0])]
        is_forwards = min(node.attrs.get("steps") or [1]) > 0 if node.op is p.slice_p else True
        if node.op in _MAY_DO_NOTHING and is_forwards and shapes[0] == self._shapes[inputs[0]]:
            return inputs[:1]
        key = node.op, *inputs, self._key(list(node.attrs.items()), sample)
        numbers = [self._number((key, i), shape) for i, shape in enumerate(shapes)]
        if node.op is p.reshape_p:
            self._unreshaped[numbers[0]] = inputs[0]
        return numbers

    def _of(self, graph: Graph, inputs: Sequence[int], sample: Sample) -> list[int]:
        numbers: dict[Value, int] = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            numbers.update(zip(node.outputs, self._results(node, [numbers[x] for x in node.inputs], sample)))
        return [numbers[y] for y in graph.outputs]

    def outputs(self, captured: Capture, sample: Sample) -> list[int]:
        inputs = []
        for i, (x, array) in enumerate(zip(captured.graph.inputs, captured.arrays, strict=True)):
            is_argument, is_shared = i < len(captured.input_names), id(array) in self._shared
            key = (
                i
                if is_argument
                else ("array", id(array))
                if is_shared
                else self._key(array.asnumpy(), sample)
            )
            inputs.append(self._number(key, self._key(x.shape, sample)))
        return self._of(
            Graph(captured.graph.inputs, [*captured.graph.outputs, *captured.measured]), inputs, sample
        )


def has_empty_values(captured: Capture, points: Any, names: Sequence[str]) -> Any:
    """For each point, whether a dynamic size in the graph is 0 there."""
    values = [*captured.graph.inputs, *(y for node in captured.graph.nodes for y in node.outputs)]
    sample, found = captured.sample(points, names), numpy.zeros(len(points), bool)
    for size in {id(n): n for y in values for n in y.shape if isinstance(known(n), Dim)}.values():
        found |= sample.at(size) <= 0
    return found


def are_equivalent(exported: Capture, true: Capture, points: Any, names: Sequence[str]) -> bool:
    """Whether `exported` has the nodes of `true`, the right trace at these points, bar those that do nothing.

    False means "not known to be".
    """
    numbering = _Numbering({*map(id, exported.arrays)} & {*map(id, true.arrays)})
    # The true one goes first, since the other's shapes may be wrong here.
    wanted, got = (numbering.outputs(x, x.sample(points, names)) for x in (true, exported))
    return wanted == got
