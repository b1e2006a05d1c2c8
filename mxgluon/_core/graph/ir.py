"""Graphs. A value points to the node that made it and a node to its inputs, so a graph is its outputs."""

from __future__ import annotations

import enum
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

from ... import _native
from .dim import Shape, Size, product
from .dtype import DType
from .symbolic import example


class Type(NamedTuple):
    shape: Shape
    dtype: DType


class Operator(Protocol):
    """What a node applies: a named operator or a primitive."""

    name: str


class Phase(enum.IntEnum):
    """When a node runs."""

    PREPARE = 0  # when a parameter has changed
    FORWARD = 1
    BACKWARD = 2


class Origin(NamedTuple):
    """The user's code that a node came from."""

    op: str = ""
    block: str = ""  # such as "net.features[3]"
    block_type: str = ""
    recompute: bool = False  # whether backward computes the node's values again, rather than keep them
    precision: Any = None  # for `mix_precision`

    def __str__(self) -> str:
        return f"{self.op} in {self.block} ({self.block_type})" if self.block else self.op


class _Emitter(threading.local):
    origin = Origin()
    phase = Phase.FORWARD


_emitter = _Emitter()
_serials = itertools.count()


def next_serial() -> int:
    """A number above the serial of every node so far, and below all to come."""
    return next(_serials)


def emitting(origin: Origin | None = None, phase: Phase | None = None) -> _native.Swap:
    """A scope whose new nodes get this origin and phase. None keeps the present one."""
    phase = _emitter.phase if phase is None else phase
    return _native.Swap(_emitter, origin=origin or _emitter.origin, phase=phase)


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, *other: Any) -> Value:
        return Value.operators[name](*other, self) if reflected else Value.operators[name](self, *other)

    return method


class Value:
    """An array that a graph takes or computes. `==` is identity; the other operators add primitives."""

    __slots__ = ("dtype", "index", "name", "node", "shape")
    __array_ufunc__ = None
    operators: ClassVar[dict[str, Callable[..., Value]]] = {}  # filled by the primitives

    def __init__(
        self, shape: Shape, dtype: DType, node: Node | None = None, index: int = 0, name: str = ""
    ) -> None:
        self.shape, self.dtype, self.node, self.index, self.name = shape, dtype, node, index, name

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    def made_by(self, op: Operator) -> Node | None:
        """The node behind this value, if it applies `op`."""
        return self.node if self.node is not None and self.node.op is op else None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __and__, __or__, __xor__ = _operator("bit_and"), _operator("bit_or"), _operator("bit_xor")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs"), _operator("invert")

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value; use `is None` or `where`")

    def __repr__(self) -> str:
        return f"{self.dtype}{list(map(example, self.shape))}"


class Node:
    """One application of an operator. Nodes never change, and are younger than their inputs."""

    __slots__ = ("attrs", "inputs", "merged", "op", "origin", "outputs", "phase", "serial")

    def __init__(
        self, op: Any, inputs: Sequence[Value], attrs: dict[str, Any], types: Sequence[Type | Value]
    ) -> None:
        self.op, self.inputs, self.attrs = op, tuple(inputs), attrs
        self.outputs = tuple([Value(type.shape, type.dtype, self, i) for i, type in enumerate(types)])
        self.origin, self.phase, self.serial = _emitter.origin, _emitter.phase, next(_serials)
        # Those of the nodes that passes have folded into it; see `rewrite`.
        self.merged: Sequence[Origin] = ()


class Graph:
    """The nodes that `outputs` depend on, in the order in which they were made. Dead code is never in it."""

    source: tuple[Sequence[Value], Sequence[Value]] | None = (
        None  # the inputs and outputs that `extract` copied
    )

    def __init__(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.nodes = self.search(outputs)[0]

    @staticmethod
    def search(
        outputs: Sequence[Value], stops: Callable[[Value], bool] | None = None
    ) -> tuple[list[Node], list[Value]]:
        """The nodes behind `outputs`, in order, and the values where the search ended: inputs and `stops`."""
        found: set[Node] = set()
        ends: dict[Value, None] = {}
        pending = list(outputs)
        while pending:
            value = pending.pop()
            if value.node is None or (stops and stops(value)):
                ends[value] = None
            elif value.node not in found:
                found.add(value.node)
                pending.extend(value.node.inputs)
        return sorted(found, key=lambda node: (node.phase, node.serial)), list(ends)

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, once per use. None stands for being an output."""
        users: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        for value in self.outputs:
            users[value].append(None)
        return users

    def __repr__(self) -> str:
        names = {value: f"%{value.name or i}" for i, value in enumerate(self.inputs)}
        lines = ["graph(" + ", ".join(f"{names[value]}: {value}" for value in self.inputs) + ")"]
        phase = Phase.FORWARD
        for node in self.nodes:
            if node.phase is not phase:
                phase = node.phase
                lines.append(f" {phase.name.lower()}:")
            names.update({value: f"%{len(names) + i}" for i, value in enumerate(node.outputs)})
            arguments = [names.get(value, "?") for value in node.inputs]
            arguments += [f"{key}={value!r}" for key, value in node.attrs.items()]
            results = ", ".join(f"{names[value]}: {value}" for value in node.outputs)
            lines.append(f"  {results} = {node.op.name}({', '.join(arguments)})")
        return "\n".join([*lines, "  return " + ", ".join(names[value] for value in self.outputs)])


Rule = Callable[[Node, dict[Value, Value]], "Value | Sequence[Value] | None"]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Rebuilds a graph, in order.

    `rule(node, new)` gives what replaces the node's outputs, or None to keep the node. `new` maps each
    earlier value to its replacement. What a rule builds takes the node's origin and phase, and the
    origins of nodes that vanish go to those that took over their work.
    """
    new, changed = {value: value for value in graph.inputs}, False
    with emitting():
        for node in graph.nodes:
            _emitter.origin, _emitter.phase = node.origin, node.phase
            results = rule(node, new)
            if results is not None:
                changed = True
            elif changed:  # Even with the same inputs it is made again, to keep its place in the order.
                results = Node(node.op, [new[x] for x in node.inputs], node.attrs, node.outputs).outputs
            else:
                results = node.outputs
            new.update(zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True))
    if not changed:
        return graph
    result = Graph(graph.inputs, [new[value] for value in graph.outputs])
    if any(node.merged or node.origin is not graph.nodes[0].origin for node in graph.nodes):
        _hand_down_origins(graph, new, set(result.nodes))
    return result


def rewrite_where(graph: Graph, applies: Callable[[Node], Any], build: Callable[..., Any]) -> Graph:
    """`rewrite`, with `build(node, *inputs)` as the rule for some nodes. It is given their new inputs."""

    def rule(node: Node, new: dict[Value, Value]) -> Any:
        return build(node, *[new[x] for x in node.inputs]) if applies(node) else None

    return rewrite(graph, rule) if any(map(applies, graph.nodes)) else graph


def _hand_down_origins(old: Graph, new: dict[Value, Value], alive: set[Node]) -> None:
    """A node's heir is the one that now gives its result, or if none does, the heir of its reader."""
    heirs: dict[Node | None, Node] = {}
    gained: dict[Node, list[Origin]] = defaultdict(list)
    for node in reversed(old.nodes):
        heir = new[node.outputs[0]].node
        if heir not in alive:
            heir = next((new[y].node for y in node.outputs if new[y].node in alive), heirs.get(node))
        if heir is None or not node.inputs:
            continue
        for x in node.inputs:
            heirs[x.node] = heir
        if heir is not node and (node.merged or node.origin is not heir.origin):
            gained[heir] += [*reversed(node.merged), node.origin]
    for heir, origins in gained.items():
        heir.merged = [x for x in dict.fromkeys([*heir.merged, *reversed(origins)]) if x != heir.origin]


def _replay(inputs: Sequence[Value], outputs: Sequence[Value], given: Sequence[Value]) -> list[Value]:
    cut = dict(zip(inputs, given, strict=True))
    new: dict[Value, Value] = {}
    with emitting():
        for node in Graph.search(outputs, cut.__contains__)[0]:
            _emitter.origin = node.origin
            copy = Node(
                node.op, [cut[x] if x in cut else new[x] for x in node.inputs], node.attrs, node.outputs
            )
            new.update(zip(node.outputs, copy.outputs, strict=True))
    return [cut[y] if y in cut else new[y] for y in outputs]


def inline(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Repeats a graph's nodes on other inputs, in the present phase."""
    return _replay(graph.inputs, graph.outputs, inputs)


def extract(inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """A copy of the nodes between some values and others, as a graph of its own."""
    fresh = [Value(x.shape, x.dtype, name=x.name) for x in inputs]
    with emitting(phase=Phase.FORWARD):
        graph = Graph(fresh, _replay(inputs, outputs, fresh))
    graph.source = inputs, outputs
    return graph
