"""The walk that turns a graph of primitives into kernel calls. Each back end subclasses it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from ... import _native
from .. import primitives as p
from ..errors import MXNetError
from ..graph import Dim, DType, Graph, Node, Origin, Phase, Shape, Size, Value, identity, product
from ..transforms import Chain
from .operand import Buffer, Operand, Space, dense_strides
from .overwrites import slices_to_copy

COPY = Chain((), (0,), ("store",))


class Step(NamedTuple):
    """One kernel call."""

    kernel: str
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    attrs: Mapping[str, Any]  # see `encoded`
    # The (output, input) pairs that the kernel lets be the same memory.
    reuses: Sequence[tuple[int, int]]
    phase: Phase
    origin: Origin
    copies: bool = False  # whether it only moves its input to its output
    merged: Sequence[Origin] = ()  # of what was fused into it


class Scalar(NamedTuple):
    """An entry in the call's table of numbers."""

    source: str  # "number", or the random generator's "seed" or "stream"
    value: Any
    dtype: DType


# Gives the operands that hold the node's outputs.
Rule = Callable[["Lowering", Node], "Operand | Sequence[Operand]"]


class Lowering:
    """Gives each value an operand, and gathers the steps that compute them."""

    rules: ClassVar[Mapping[p.Primitive, Rule]]

    def __init__(self, device: _native.Device) -> None:
        self.device = device
        self.steps: list[Step] = []
        self.scalars: list[Scalar] = []
        self.tables: list[tuple[Buffer, Any]] = []  # NumPy arrays that the program keeps on the device
        self.sources: dict[str, str] = {}  # the text of generated kernels, by its hash
        self.phase, self.origin = Phase.FORWARD, Origin()
        self._merged: Sequence[Origin] = ()
        self._operands: dict[Value, Operand] = {}
        self._copies: dict[Any, Operand] = {}
        self._scalars: dict[Any, Operand] = {}
        self._overwritten: Collection[Buffer] = ()
        self.graph = Graph([], [])  # that is being walked
        self.copied_slices: set[Node] = set()
        self.begun: dict[Node, Operand] = {}  # results that earlier steps have written parts of
        self._makers: dict[Buffer, Origin] = {}  # of the outputs, whose copies to the caller count for them

    def optimize(self, graph: Graph, parameters: Collection[Value]) -> Graph:
        """The back end's passes. They leave only primitives that it has rules for."""
        raise NotImplementedError

    def emit_loop(self, chain: Chain, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        """Runs `chain` over operands of one shape. A storing output may reuse any input."""
        raise NotImplementedError

    def emit_scatter(self, table: Operand, indices: Operand, updates: Operand) -> None:
        """Overwrites rows of a dense (outer, axis, inner) `table`, where it lies.

        The indices are distinct.
        """
        self.emit("scatter", [table, indices, updates], [table], {"add": False}, [(0, 0)])

    @staticmethod
    def declared(kernel: str, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The attributes that the kernel is given."""
        return attrs

    def finish(self) -> None:
        """Called once every step has been emitted."""

    def lower(
        self, graph: Graph, inputs: Sequence[Operand], overwritten: Collection[Buffer]
    ) -> list[Operand]:
        """Gives the operands of the outputs.

        The forward phase ends by changing the inputs in `overwritten`.
        """
        self._overwritten = overwritten
        outputs = self._walk(graph, inputs, None)
        self._makers = {
            y.buffer: x.node.origin for x, y in zip(graph.outputs, outputs, strict=True) if x.node
        }
        return outputs

    def lower_body(self, graph: Graph, inputs: Sequence[Operand]) -> list[Operand]:
        """Optimizes and lowers the body of a branch or a loop, in the present phase."""
        outer = self._operands, self._copies, self.graph, self.origin
        outputs = self._walk(self.optimize(graph, ()), inputs, self.phase)
        self._operands, self._copies, self.graph, self.origin = outer
        return outputs

    def _walk(self, graph: Graph, inputs: Sequence[Operand], phase: Phase | None) -> list[Operand]:
        self._operands = dict(zip(graph.inputs, inputs, strict=True))
        self._copies, self.graph = {}, graph
        self.copied_slices |= slices_to_copy(graph)
        for node in graph.nodes:
            self.phase, self.origin = node.phase if phase is None else phase, node.origin
            if node.op not in self.rules:
                raise MXNetError(f"{node.origin}: {self.device.kind} has no kernel for {node.op.name}")
            self._merged = node.merged
            results = self.rules[node.op](self, node)
            self._merged = ()
            results = [results] if isinstance(results, Operand) else results
            self._operands.update(zip(node.outputs, results, strict=True))
        return [self._operands[value] for value in graph.outputs]

    def operand(self, value: Value) -> Operand:
        """Where `value` lies, in whatever layout it has."""
        operand = self._operands[value]
        if self.phase is Phase.BACKWARD and operand.buffer in self._overwritten:
            operand = self._operands[value] = self.copy_of(operand, phase=Phase.FORWARD)
        return operand

    def dense(self, value: Value, order: Sequence[int] | None = None) -> Operand:
        """`value` packed with its axes in `order`, by default row-major; a copy only if it is not."""
        operand = self.operand(value)
        if operand.is_dense(order):
            return operand
        # Backward converts the caller's arrays again, so that an eager call need not keep its arena.
        key = (value, order and tuple(order), operand.buffer.space is Space.EXTERNAL and self.phase)
        if key not in self._copies:
            hoists = operand.buffer.constant and value.node is not None and value.node.phase is Phase.PREPARE
            self._copies[key] = self.copy_of(operand, order, Phase.PREPARE if hoists else self.phase)
        return self._copies[key]

    def shaped(self, value: Value, shape: Shape, order: Sequence[int] | None = None) -> Operand:
        """`dense`, with the memory then read as a row-major array of `shape`."""
        return as_shape(self.dense(value, order), shape)

    def new(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Operand:
        """Fresh, packed memory."""
        constant = self.phase is Phase.PREPARE
        buffer = Buffer(Space.PREPARED if constant else Space.ARENA, product(shape), dtype, constant=constant)
        return Operand(buffer, shape, dense_strides(shape, order))

    def leaves(self, value: Value) -> bool:
        """Whether `value` goes to the caller, who takes it row-major."""
        return None in self.graph.users[value]

    def scalar(self, value: Any, dtype: DType, source: str = "number") -> Operand:
        """A 0-d operand that each call fills in."""
        key = (source, identity(value), dtype)
        if key not in self._scalars:
            self._scalars[key] = Operand(Buffer(Space.SCALARS, 1, dtype, len(self.scalars)), (), ())
            self.scalars.append(Scalar(source, value, dtype))
        return self._scalars[key]

    def emit(
        self,
        kernel: str,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        attrs: Mapping[str, Any] | None = None,
        reuses: Sequence[tuple[int, int]] = (),
    ) -> None:
        attrs = self.declared(kernel, attrs or {})
        step = Step(kernel, inputs, outputs, attrs, reuses, self.phase, self.origin, merged=self._merged)
        self.steps.append(step)

    def label(self, label: object) -> None:
        """Marks the place that a jump to `label` goes to."""
        self.emit("label", [], [], {"label": label})

    def jump(self, label: object, unless: Operand | None = None, rounds: Size = 1) -> None:
        """Goes on at `label`, always or if a bool is false. A jump back closes a loop of at most `rounds`."""
        self.emit("jump", [] if unless is None else [unless], [], {"label": label, "rounds": rounds})

    def copy(self, source: Operand, destination: Operand) -> None:
        self.origin = self._makers.get(source.buffer, self.origin)
        self.emit_loop(COPY, [source], [destination._replace(shape=source.shape)])
        if self.steps[-1].inputs:  # A back end may write a fixed number into the kernel, making it a fill.
            self.steps[-1] = self.steps[-1]._replace(copies=True)

    def copy_of(
        self, source: Operand, order: Sequence[int] | None = None, phase: Phase | None = None
    ) -> Operand:
        """A packed copy, made in `phase`, by default the present one."""
        present, self.phase = self.phase, self.phase if phase is None else phase
        merged, self._merged = self._merged, ()
        result = self.new(source.shape, source.dtype, order)
        self.copy(source, result)
        self.phase, self._merged = present, merged
        return result


def encoded(value: Any, size: Callable[[Size], int]) -> Any:
    """Attributes as csrc/runtime/programs/kernel.h types them, with `size` applied to each integer.

    Each is a flag, a size, a float or text; or a sequence of sizes, of names, or of further attributes.
    """
    if isinstance(value, (tuple, list)):
        return [encoded(item, size) for item in value]
    if isinstance(value, (str, float)) or callable(value):
        return value
    if isinstance(value, dict):
        return {key: encoded(item, size) for key, item in value.items()}
    return size(value if isinstance(value, Dim) else int(value))


def as_shape(dense: Operand, shape: Shape) -> Operand:
    """The memory of a packed operand, read as a row-major array of `shape`."""
    return Operand(dense.buffer, shape, dense_strides(shape), dense.offset)


def around(shape: Shape, axis: int) -> Shape:
    """`shape` as (outer, the axis, inner)."""
    return product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
