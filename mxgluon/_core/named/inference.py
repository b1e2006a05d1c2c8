"""Works out the shapes and dtypes of a named graph from some of its variables'.

Shapes flow forwards by expanding each operator's body, to weights by its `weights` rule, and backwards
through operators that keep their shape. An unknown size is None.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ... import _native
from ..engine import Tracer, Tracing
from ..engine.context import Context
from ..engine.tracing.tracing import tracing_as
from ..errors import MXNetError, ShapeError
from ..graph import Dim, DType, Value, example, known
from ..graph.dim import solve
from ..graph.dtype import ALL, float32, int64
from .graph import NamedNode, Output, depth_first, inline
from .interface import call, with_defaults

Partial = tuple[int | None, ...]
# MXNet's numbers for the dtypes, in the order of `ALL`.
DTYPE_FLAGS = dict(zip(ALL, (0, 1, 2, 12, 5, 3, 4, 6, 7), strict=True))
_FAILURES = (MXNetError, ValueError, TypeError, IndexError, ZeroDivisionError)
_BROADCASTING = ("broadcast_", "_npi_")
_EXAMPLE = 5040  # for an unknown size: large, and with many divisors
# These keep their statistics, scales and shifts in float32 beside half-precision data.
_WIDE_WEIGHTS = ("BatchNorm", "_contrib_SyncBatchNorm")


class Inferred(NamedTuple):
    shapes: dict[Output, Partial]
    dtypes: dict[Output, DType]


def declared_shape(node: NamedNode) -> Partial | None:
    """The shape that a variable was made with, in which -1, and 0 outside NumPy mode, are unknown."""
    text = node.annotations.get("__shape__")
    try:
        sizes = ast.literal_eval(text.replace("L", "")) if text else None
        sizes = [sizes] if isinstance(sizes, int) else sizes
        empty = "__np_shape__" in node.annotations
        if sizes is None or not (sizes or empty):
            return None
        return tuple(
            None if size is None or size < 0 or (size == 0 and not empty) else int(size) for size in sizes
        )
    except (SyntaxError, TypeError, ValueError):
        raise MXNetError(f"the variable {node.name} has the shape {text!r}, which is none") from None


def declared_dtype(node: NamedNode) -> DType | None:
    flag = node.annotations.get("__dtype__")
    return next((dtype for dtype, number in DTYPE_FLAGS.items() if str(number) == flag), None)


def _is_whole(shape: Partial | None) -> bool:
    return shape is not None and None not in shape


def _scratch_trace() -> Tracing:
    tracing = Tracing()
    tracing.use_context(Context("cpu"))
    tracing.has_data = False
    return tracing


class _Solver:
    def __init__(self, nodes: Sequence[NamedNode]) -> None:
        self.nodes = [node for node in nodes if node.op is not None]
        self.shapes: dict[Output, Partial] = {}
        self.dtypes: dict[Output, DType] = {}
        self.changed = False
        self._done: set[NamedNode] = set()
        self._namesakes: dict[str, list[Output]] = {}
        for node in nodes:
            if node.op is None:
                self._namesakes.setdefault(node.name, []).append(Output(node))

    def learn(self, output: Output, shape: Partial) -> None:
        old = self.shapes.get(output, shape)
        if len(old) != len(shape) or any(
            a != b and None not in (a, b) for a, b in zip(old, shape, strict=True)
        ):
            raise ShapeError(f"{output.name} has the shape {old}, but needs {shape}")
        merged = tuple(a if b is None else b for a, b in zip(old, shape, strict=True))
        self.changed |= self.shapes.get(output) != merged
        self.shapes.update(
            dict.fromkeys(self._namesakes[output.name] if output.node.op is None else [output], merged)
        )

    def _stand_in(self, tracing: Tracing, output: Output, shape: Partial | None, like: Partial = ()) -> Any:
        """An unknown size is traced as a symbol, whose example is the size of `like` there, if it has one."""
        if shape is None:
            return None
        examples = like if len(like) == len(shape) else (None,) * len(shape)
        sizes = tuple(
            tracing.dim((len(tracing.sizes), 0), example or _EXAMPLE) if size is None else size
            for size, example in zip(shape, examples, strict=True)
        )
        return Tracer._of(tracing, Value(sizes, self.dtypes.get(output, float32)))

    def _expand(
        self, node: NamedNode, shapes: Mapping[Output, Partial], like: Partial = ()
    ) -> tuple[list[Any], list[Any]]:
        """Tracers for the node's inputs, and for its results."""
        assert node.op is not None
        with tracing_as(tracing := _scratch_trace()), tracing.block(node.name, "Symbol"):
            inputs = {x: self._stand_in(tracing, x, shapes[x], like) for x in node.inputs}
            results = call(node.op, node.bound(inputs.__getitem__))
        if any(
            known(size) is not size and example(size) == _EXAMPLE == _partial([size])[0]
            for x in inputs.values()
            for size in x._value.shape
        ):
            raise ShapeError("the operator needs a size that is not known")
        return list(inputs.values()), results

    def _complete_inputs(self, node: NamedNode) -> None:
        """Learns the unknown sizes that the node ties to another input's, or that a known size of a result
        needs.
        """
        inputs = list(dict.fromkeys(node.inputs))
        if any(x not in self.shapes for x in inputs):
            return
        rank = len(self.shapes[inputs[0]])
        columns = zip(*(self.shapes[x] for x in inputs if len(self.shapes[x]) == rank), strict=True)
        for like in tuple(max(filter(None, column), default=None) for column in columns), ():
            try:
                tracers, results = self._expand(node, self.shapes, like)
            except _FAILURES:
                continue
            pairs = [
                (y.shape, self.shapes[output])
                for y, output in zip(results, node.results(), strict=False)
                if output in self.shapes
            ]
            solved = dict(
                found
                for got, want in pairs
                for a, b in zip(got, want, strict=True)
                if b is not None and (found := solve(a, b))
            )
            for x, tracer in zip(inputs, tracers, strict=True):
                self.learn(
                    x,
                    tuple(
                        solved.get(size.serial) if isinstance(size, Dim) else size for size in tracer.shape
                    ),
                )
            return

    def _keeps_shape(self, node: NamedNode, rank: int) -> bool:
        """Whether the inputs and the result must all have one shape, judged by trying some."""
        inputs = set(node.inputs)

        def result(shapes: Mapping[Output, Partial]) -> Any:
            try:
                return self._expand(node, shapes)[1][0].shape
            except _FAILURES:
                return None

        first, second = tuple(range(2, rank + 2)), tuple(range(rank + 9, 9, -1))
        if any(result(dict.fromkeys(inputs, shape)) != shape for shape in (first, second)):
            return False
        if len(inputs) == 1 or (node.overloaded and node.op_name.startswith(_BROADCASTING)):
            return True
        uneven = (
            {**dict.fromkeys(inputs, first), x: other} for x in inputs for other in (second, (1,) * rank)
        )
        return all(result(shapes) is None for shapes in uneven)

    def _weights(self, node: NamedNode) -> None:
        assert node.op is not None and node.op.weights is not None
        with tracing_as(tracing := _scratch_trace()):
            arguments = node.bound(lambda x: self._stand_in(tracing, x, self.shapes.get(x)))
            try:
                shapes = node.op.weights(**with_defaults(node.op, arguments))
            # It has not enough to go on, or expanding will say what is wrong.
            except (*_FAILURES, AttributeError):
                return
        for key, shape in shapes.items():
            given = node.arguments.get(key)
            # These may come in several shapes, so the rule's is only the default.
            is_default = key == "label" or node.op.name == "GroupNorm"
            if isinstance(given, Output) and not (is_default and _is_whole(self.shapes.get(given))):
                self.learn(given, _partial(shape))
            elif isinstance(given, tuple):
                for x, one in zip(given, shape, strict=False):
                    self.learn(x, _partial(one))

    def spread_dtypes(self, node: NamedNode) -> None:
        """A first guess, which needs no shapes: one dtype throughout, unless the node states its result's."""
        inputs, stated = node.inputs, node.arguments.get("dtype")
        stated = None if stated is None else DType.of(stated)
        if node.op_name == "Embedding":  # Its indices say nothing of the table.
            inputs, stated = inputs[1:], self.dtypes.setdefault(inputs[1], stated or float32)
        elif node.op_name in ("shape_array", "size_array"):
            inputs, stated = [], int64
        elif node.op_name == "where":
            inputs = inputs[1:]
        first = next(
            (self.dtypes[x] for x in (*inputs, *node.results()[: stated is None]) if x in self.dtypes), None
        )
        for x in inputs:
            if first and x not in self.dtypes:
                self.dtypes[x], self.changed = (
                    first.wide if node.op_name in _WIDE_WEIGHTS and x != inputs[0] else first,
                    True,
                )
        if result := stated or first or (None if inputs else float32):
            for y in node.results():
                self.dtypes.setdefault(y, result)

    def forwards(self, node: NamedNode) -> bool:
        """Says whether the node is done."""
        assert node.op is not None
        inputs = node.inputs
        if node.op.weights and not all(_is_whole(self.shapes.get(x)) for x in inputs):
            self._weights(node)
        self.spread_dtypes(node)
        if any(x not in self.shapes for x in inputs):
            return False
        # Until a node is done, the dtypes of its results are guesses.
        whole = all(_is_whole(self.shapes[x]) and (x.node.op is None or x.node in self._done) for x in inputs)
        try:
            results = self._expand(node, self.shapes)[1]
        except _FAILURES:
            if whole:
                raise
            return False
        for y, tracer in zip(node.results(), results, strict=False):
            self.learn(y, _partial(tracer.shape))
            self.dtypes[y] = tracer._dtype
        if whole:
            self._done.add(node)
        return whole

    def backwards(self, node: NamedNode, assume: bool) -> None:
        """With `assume`, also takes the operands of `a + b` to have one shape."""
        inputs = node.inputs
        broadcasts = len(set(inputs)) > 1 and node.op_name.startswith(_BROADCASTING)
        if (broadcasts and not (assume and node.overloaded)) or all(
            _is_whole(self.shapes.get(x)) for x in inputs
        ):
            return
        self._complete_inputs(node)
        members = [*inputs, Output(node)]
        found = [self.shapes[x] for x in members if x in self.shapes]
        if (
            len({*map(len, found)}) == 1
            and not (node.op and node.op.weights)
            and self._keeps_shape(node, len(found[0]))
        ):
            for member in members:
                for shape in (
                    found[:1] if broadcasts and member not in self.shapes else () if broadcasts else found
                ):
                    self.learn(member, shape)

    def solve(self) -> None:
        pending, assume = self.nodes, False
        while pending:
            self.changed = False
            pending = [node for node in pending if not self.forwards(node)]
            for node in reversed(pending):
                self.backwards(node, assume)
            if assume and not self.changed:
                return
            assume = not self.changed


def _partial(shape: Sequence[Any]) -> Partial:
    return tuple(None if isinstance(size, Dim) else int(size) for size in map(known, shape))


def infer(outputs: Sequence[Output], shapes: Mapping[str, Partial], dtypes: Mapping[str, DType]) -> Inferred:
    """All that follows from these variables' shapes and dtypes, and from those that others were made with."""
    nodes = depth_first(outputs)
    if any(node.enclosure for node in nodes):
        new = inline(outputs)
        found = infer([*(new[y] for y in outputs), *new.values()], shapes, dtypes)
        return Inferred(
            {x: found.shapes[y] for x, y in new.items() if y in found.shapes},
            {x: found.dtypes[y] for x, y in new.items() if y in found.dtypes},
        )
    solver = _Solver(nodes)
    for node in nodes:
        if node.op is None:
            if (shape := shapes.get(node.name, declared_shape(node))) is not None:
                solver.learn(Output(node), shape)
            if dtype := dtypes.get(node.name) or declared_dtype(node):
                solver.dtypes[Output(node)] = dtype
    with _native.Scope(False, False):
        solver.solve()
    return Inferred(solver.shapes, solver.dtypes)
