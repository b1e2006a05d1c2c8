"""Probes: the programs that run ahead of a trace's own, each to compute one size that depends on data.

A probe's last result is its size. Its other results are carried over, as further inputs of all that follow.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from .... import _native
from ...graph import Graph, Node, Value, extract, identity
from ...transforms.stages import is_worth_keeping, split_at_sizes
from ..array import Array
from ..compiling.assemble import Assembler
from ..compiling.build import build

if TYPE_CHECKING:
    from .tracing import Tracing


class ValueNumbers:
    """Gives equal numbers to values that are computed in the same way."""

    def __init__(self) -> None:
        self._of_node: dict[Node | None, int] = {}
        self._of_work: dict[Any, int] = {}

    def __call__(self, value: Value) -> Any:
        for node in Graph.search([value], lambda x: x.node in self._of_node)[0]:
            attrs = (id(x) if type(x).__hash__ is None else identity(x) for x in node.attrs.values())
            work = node.op, *map(self._number, node.inputs), *node.attrs, *attrs
            self._of_node[node] = self._of_work.setdefault(work, len(self._of_work))
        return self._number(value)

    def _number(self, value: Value) -> Any:
        return value if value.node is None else (self._of_node[value.node], value.index)


class Probes:
    """Those of one trace.

    While it is being made, nobody knows what later code will read. So these drafts keep a value only once a
    second of them needs it. `finish` knows, and makes probes that compute nothing twice.
    """

    def __init__(self) -> None:
        self._drafts: list[_native.Program] = []
        self._computed: set[Node | None] = set()
        self._kept: dict[Value, Array] = {}

    def measure(self, tracing: Tracing, count: Value) -> int:
        """What `count` comes to in the call that is traced."""
        kept = self._kept
        nodes, ends = Graph.search([count], lambda x: x.node in self._computed and is_worth_keeping(x))
        again = [x for x in ends if x.node is not None and x not in kept]
        graph = extract([*tracing.inputs, *kept], [*again, count])
        self._drafts.append(program := tracing.program_for(graph))
        *arrays, size = program.evaluate([*tracing.arrays, *kept.values()], tracing.sizes, tracing.reals)
        kept.update(zip(again, arrays, strict=True))
        self._computed.update(nodes)
        return int(size._values())

    def finish(
        self, tracing: Tracing, graph: Graph, parameters: Collection[int], wanted: Sequence[int]
    ) -> tuple[list[_native.Program], Graph]:
        """The probes, and what they leave of the graph, whose inputs go on with what they carry over."""
        drafts, kept, self._drafts, self._kept = self._drafts, list(self._kept), [], {}
        *parts, rest = split_at_sizes(graph, tracing.measured, parameters, wanted)
        if kept or len(rest.inputs) > len(graph.inputs):
            probes, arrays = [], list(tracing.arrays)
            for given, part in enumerate(parts, len(tracing.sizes) - len(parts)):
                assembler = Assembler(tracing.use_context(None), tracing.symbols, given)
                build(assembler, part, parameters=parameters)
                probes.append(assembler.program)
                *carried, size = probes[-1].evaluate(arrays, tracing.sizes[:given], tracing.reals)
                arrays += carried
                # Cut elsewhere, the graph fuses and rounds otherwise. The trace relied on the draft's size.
                if size._values() != tracing.sizes[given]:
                    break
            else:
                return probes, rest
        return drafts, Graph([*graph.inputs, *(Value(x.shape, x.dtype) for x in kept)], graph.outputs)
