"""Works out the shapes and dtypes of a named graph from some of its variables'.

Shapes flow forwards by expanding each operator's body, to weights by its `weights` rule, and backwards
through operators that keep their shape. Dtypes flow the same ways. An unknown size is None.
"""

from __future__ import annotations

import ast
import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ... import _native
from ..engine import leaves
from ..errors import MXNetError, ShapeError
from ..graph import DType
from ..graph.dtype import ALL, float32, float64
from .graph import NamedNode, Output, depth_first, inline
from .trials import Partial, Trials, Typed

# MXNet's numbers for the dtypes, in the order of `ALL`.
DTYPE_FLAGS = dict(zip(ALL, (0, 1, 2, 12, 5, 3, 4, 6, 7), strict=True))
_BROADCASTING = ("broadcast_", "_npi_")
# These keep their statistics, scales and shifts in float32 beside half-precision data.
_WIDE_WEIGHTS = ("BatchNorm", "_contrib_SyncBatchNorm")
# The dtypes of these inputs say nothing of the others'.
_SELECTORS = frozenset(
    "condition data_lengths ind index index_vector indices label label_lengths length like mask positions "
    "sequence_length shape_like".split()
)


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


class _Queue:
    """Numbers, each at most once, of which the smallest comes first."""

    def __init__(self) -> None:
        self._heap: list[int] = []
        self.members: set[int] = set()

    def add(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if number not in self.members:
                self.members.add(number)
                heapq.heappush(self._heap, number)

    def pop(self) -> int:
        self.members.remove(number := heapq.heappop(self._heap))
        return number


class _Solver:
    """Visits a node again only when something was learnt of a value that it reads or gives."""

    def __init__(self, nodes: Sequence[NamedNode]) -> None:
        answers: dict[Any, Any] = {}
        self.steps = [Trials(node, answers) for node in nodes if node.op is not None]
        self.shapes: dict[Output, Partial] = {}
        self.dtypes: dict[Output, DType] = {}
        self._done: set[NamedNode] = set()
        self._defaults = False  # whether a result counts even if an input's dtype was only taken for float32
        self._stale = _Queue()
        self._namesakes: dict[str, list[Output]] = defaultdict(list)
        self._around: dict[Output, list[int]] = defaultdict(list)
        for node in nodes:
            if node.op is None:
                self._namesakes[node.name].append(Output(node))
        for i, step in enumerate(self.steps):
            for x in *step.inputs, *step.node.results():
                self._around[x].append(i)

    def note(self, table: dict[Output, Any], output: Output, fact: Any) -> None:
        if table.get(output) != fact:
            for x in self._namesakes[output.name] if output.node.op is None else [output]:
                table[x] = fact
                self._stale.add(self._around[x])

    def learn(self, output: Output, shape: Partial) -> None:
        old = self.shapes.get(output, shape)
        if len(old) != len(shape) or any(
            a != b and None not in (a, b) for a, b in zip(old, shape, strict=True)
        ):
            raise ShapeError(f"{output.name} has the shape {old}, but needs {shape}")
        self.note(self.shapes, output, tuple(a if b is None else b for a, b in zip(old, shape, strict=True)))

    def _given(self, step: Trials) -> Any:
        """The inputs, with None for each of which not even the rank is known."""
        return tuple(
            Typed(self.shapes[x], self.dtypes.get(x, float32)) if x in self.shapes else None
            for x in step.inputs
        )

    def _weights(self, step: Trials) -> None:
        for key, shape in step.weights(self._given(step)).items():
            given = step.node.arguments[key]
            # These may come in several shapes, so the rule's is only the default.
            is_default = key == "label" or step.op.name == "GroupNorm"
            if not isinstance(given, Output):
                for x, one in zip(given, shape, strict=False):
                    self.learn(x, one)
            elif not (is_default and _is_whole(self.shapes.get(given))):
                self.learn(given, shape)

    def _spread_dtypes(self, step: Trials) -> None:
        """Gives inputs without a dtype that of the others, or else that of a result which follows them."""
        node, inputs = step.node, step.inputs
        source: DType | None
        if step.op.name == "Embedding":
            inputs, stated = inputs[1:], node.arguments.get("dtype")
            source = float32 if stated is None else DType.of(stated)
        else:
            inputs = [x for x in inputs if x != node.arguments.get("condition")]
            source = next((self.dtypes[x] for x in self._carriers(step) if x in self.dtypes), None)
        if source is None and self._carriers(step) and self._fixed_dtypes(step) is None:
            source = self.dtypes.get(Output(node))
        for x in inputs:
            if source and x not in self.dtypes:
                is_wide = node.op_name in _WIDE_WEIGHTS and x != inputs[0]
                self.note(self.dtypes, x, source.wide if is_wide else source)

    @staticmethod
    def _carriers(step: Trials) -> list[Output]:
        """The inputs whose dtype the results have, as a rule."""
        aside = {"data"} if step.op.name == "Embedding" else _SELECTORS
        given = [x for key, x in step.node.arguments.items() if key not in aside]
        return [x for x in leaves(given) if isinstance(x, Output)]

    @staticmethod
    def _fixed_dtypes(step: Trials) -> list[DType] | None:
        """The results' dtypes, if those of the inputs have no say."""
        narrow, wide = (step.result_dtypes((x,) * len(step.inputs)) for x in (float32, float64))
        stated = step.node.arguments.get("dtype")
        if narrow is None and stated is not None:
            return [DType.of(stated)] * len(step.node.outputs)
        return narrow if narrow == wide else None

    def _dtypes_without_shapes(self, step: Trials) -> list[DType]:
        carried = [self.dtypes.get(x) for x in self._carriers(step)]
        tried = all(carried) and step.result_dtypes(tuple(self.dtypes.get(x, float32) for x in step.inputs))
        first = next(filter(None, carried), None if step.inputs else float32)
        like_the_first = [first] * len(step.node.outputs) if first else []
        return tried or self._fixed_dtypes(step) or like_the_first

    def forwards(self, step: Trials) -> None:
        node, inputs = step.node, step.inputs
        if step.op.weights and not all(_is_whole(self.shapes.get(x)) for x in inputs):
            self._weights(step)
        if not all(x in self.dtypes for x in inputs):
            self._spread_dtypes(step)
        given, dtypes = self._given(step), None
        if None not in given:
            # Until a node is done, the dtypes of its results are guesses.
            whole = all(_is_whole(self.shapes[x]) and (not x.node.op or x.node in self._done) for x in inputs)
            if (results := step.results(given)) is None and whole:
                step.expand(given)  # This raises.
            for y, result in zip(node.results(), results or (), strict=False):
                self.learn(y, result.shape)
                if whole and node not in self._done:
                    self._stale.add(self._around[y])
            if whole:
                self._done.add(node)
            if results and (self._defaults or all(x in self.dtypes for x in self._carriers(step))):
                dtypes = [result.dtype for result in results]
        for y, dtype in zip(node.results(), dtypes or self._dtypes_without_shapes(step), strict=False):
            self.note(self.dtypes, y, dtype)

    def backwards(self, step: Trials, assume: bool) -> None:
        """With `assume`, also takes the operands of `a + b` to have one shape."""
        node, inputs = step.node, step.inputs
        broadcasts = len(inputs) > 1 and node.op_name.startswith(_BROADCASTING)
        if (broadcasts and not (assume and node.overloaded)) or all(
            _is_whole(self.shapes.get(x)) for x in inputs
        ):
            return
        if None not in (given := self._given(step)):
            for x, shape in zip(inputs, step.completed(given, tuple(map(self.shapes.get, node.results())))):
                self.learn(x, shape)
        members = [*inputs, Output(node)]
        found = [self.shapes[x] for x in members if x in self.shapes]
        if len({*map(len, found)}) != 1 or step.op.weights:
            return
        if not step.keeps_shape([self.dtypes.get(x, float32) for x in inputs], len(found[0]), broadcasts):
            return
        largest = [max(filter(None, column), default=None) for column in zip(*found)]
        for member in members:
            # Operands that turn out to broadcast after all keep the sizes that they have.
            own = self.shapes.get(member, found[0])
            for shape in (
                [tuple(b if a is None else a for a, b in zip(own, largest))] if broadcasts else found
            ):
                self.learn(member, shape)

    def _settle(self) -> None:
        """Goes forwards while that tells anything, then backwards, and only then assumes."""
        unfinished: set[int] = set()
        while self._stale.members:
            visited = set()
            while self._stale.members:
                visited.add(i := self._stale.pop())
                self.forwards(self.steps[i])
            unfinished |= visited
            self._go_back(visited, assume=False)
            if not self._stale.members:
                self._go_back(unfinished, assume=True)
                unfinished.clear()

    def _go_back(self, numbers: Iterable[int], assume: bool) -> None:
        for i in sorted(numbers, reverse=True):
            if self.steps[i].node not in self._done:
                self.backwards(self.steps[i], assume)

    def solve(self) -> None:
        self._stale.add(range(len(self.steps)))
        self._settle()
        self._defaults = True
        self._stale.add(i for i, step in enumerate(self.steps) if Output(step.node) not in self.dtypes)
        self._settle()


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
                solver.note(solver.dtypes, Output(node), dtype)
    with _native.Scope(False, False):
        solver.solve()
    return Inferred(solver.shapes, solver.dtypes)
