"""What an operator does with shapes and dtypes, found by expanding its body on stand-ins.

An unknown size is None. Nodes with the same operator and settings share their answers, so a network that is
unrolled over many steps costs little more than one step.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy

from ..engine import Op, Tracer, Tracing, leaves
from ..engine.context import Context
from ..engine.tracing.tracing import tracing_as
from ..errors import MXNetError, ShapeError
from ..graph import Dim, DType, Value, example, known
from ..graph.dim import solve
from .graph import NamedNode, Output
from .interface import call, with_defaults

Partial = tuple[int | None, ...]
_FAILURES = (MXNetError, ValueError, TypeError, IndexError, ZeroDivisionError)
_EXAMPLE = 5040  # for an unknown size: large, and with many divisors
_PLAIN = (
    int,
    float,
    str,
    type(None),
    type,
    DType,
    numpy.dtype,
    numpy.generic,
    Output,
)  # whose `repr` tells them apart
_Method = TypeVar("_Method", bound=Callable[..., Any])


class Typed(NamedTuple):
    shape: Partial
    dtype: DType


def _partial(shape: Sequence[Any]) -> Partial:
    return tuple(None if isinstance(size, Dim) else int(size) for size in map(known, shape))


def _scratch_trace() -> Tracing:
    tracing = Tracing()
    tracing.use_context(Context("cpu"))
    tracing.has_data = False
    return tracing


def _stand_in(tracing: Tracing, x: Typed, like: Partial = ()) -> Any:
    """An unknown size is traced as a symbol, whose example is the size of `like` there, if it has one."""
    examples = like if len(like) == len(x.shape) else (None,) * len(x.shape)
    sizes = tuple(
        tracing.dim((len(tracing.sizes), 0), example or _EXAMPLE) if size is None else size
        for size, example in zip(x.shape, examples, strict=True)
    )
    return Tracer._of(tracing, Value(sizes, x.dtype))


def _remembered(method: _Method) -> _Method:
    @functools.wraps(method)
    def ask(self: Trials, *question: Any) -> Any:
        if (key := (method, *question)) not in self._answers:
            self._answers[key] = method(self, *question)
        return self._answers[key]

    return cast(_Method, ask)


class Trials:
    """Questions about one node. Shapes and dtypes come in the order of `inputs`, which has no repeats."""

    def __init__(self, node: NamedNode, answers: dict[Any, dict[Any, Any]]) -> None:
        assert node.op is not None
        self.node, self.op, self.inputs = node, node.op, list(dict.fromkeys(node.inputs))
        positions = {x: f"\0{i}" for i, x in enumerate(self.inputs)}
        self._is_plain = all(isinstance(leaf, _PLAIN) for leaf in leaves(node.arguments))
        settings = repr(node.bound(positions.__getitem__)) if self._is_plain else node
        self._answers = answers.setdefault((node.op, settings), {})

    def expand(self, given: Sequence[Typed], like: Partial = ()) -> tuple[list[Any], list[Any]]:
        """Tracers for the inputs, and for the results. It raises what the operator does."""
        with tracing_as(tracing := _scratch_trace()), tracing.block(self.node.name, "Symbol"):
            inputs = {x: _stand_in(tracing, one, like) for x, one in zip(self.inputs, given, strict=True)}
            results = call(self.op, self.node.bound(inputs.__getitem__))
        if any(
            known(size) is not size and example(size) == _EXAMPLE == _partial([size])[0]
            for x in inputs.values()
            for size in x._value.shape
        ):
            raise ShapeError("the operator needs a size that is not known")
        return list(inputs.values()), results

    @_remembered
    def results(self, given: tuple[Typed, ...]) -> list[Typed] | None:
        """None if the operator refuses."""
        try:
            return [Typed(_partial(y.shape), y._dtype) for y in self.expand(given)[1]]
        except _FAILURES:
            return None

    @_remembered
    def completed(self, given: tuple[Typed, ...], wanted: tuple[Partial | None, ...]) -> list[Partial]:
        """The inputs' shapes, with the sizes that are tied to another input's, or that the results need."""
        rank = len(given[0].shape)
        columns = zip(*(x.shape for x in given if len(x.shape) == rank), strict=True)
        for like in tuple(max(filter(None, column), default=None) for column in columns), ():
            try:
                tracers, results = self.expand(given, like)
            except _FAILURES:
                continue
            solved = dict(
                found
                for y, want in zip(results, wanted, strict=False)
                if want is not None
                for a, b in zip(y.shape, want, strict=True)
                if b is not None and (found := solve(a, b))
            )
            return [
                tuple(solved.get(size.serial) if isinstance(size, Dim) else size for size in tracer.shape)
                for tracer in tracers
            ]
        return [x.shape for x in given]

    def keeps_shape(self, dtypes: Sequence[DType], rank: int, may_broadcast: bool) -> bool:
        """Whether the inputs and the result must all have one shape, judged by trying some."""

        def result(shapes: Sequence[Partial]) -> Any:
            found = self.results(tuple(map(Typed, shapes, dtypes)))
            return found and found[0].shape

        count, first, second = len(dtypes), tuple(range(2, rank + 2)), tuple(range(rank + 9, 9, -1))
        if any(result([shape] * count) != shape for shape in (first, second)):
            return False
        uneven = (
            [other if i == odd else first for i in range(count)]
            for odd in range(count)
            for other in (second, (1,) * rank)
        )
        return count == 1 or may_broadcast or all(result(shapes) is None for shapes in uneven)

    @_remembered
    def result_dtypes(self, dtypes: tuple[DType, ...]) -> list[DType] | None:
        """For inputs of unknown shapes; None if none of a few small ones will do."""
        # Users' code and loops do not get made-up shapes, and layers keep their data's dtype.
        if not (self._is_plain and isinstance(self.op, Op)) or self.op.ports or self.op.weights:
            return None
        shapes = (2, 2), (2, 2, 2, 2), (2, 2, 2), (2,)
        trials = (self.results(tuple(Typed(shape, dtype) for dtype in dtypes)) for shape in shapes)
        return next(([y.dtype for y in found] for found in trials if found), None)

    @_remembered
    def weights(self, given: tuple[Typed | None, ...]) -> dict[str, Any]:
        """The shapes that the operator's `weights` rule gives, by parameter: one, or a list of several."""
        assert self.op.weights is not None
        with tracing_as(tracing := _scratch_trace()):
            inputs = {x: one and _stand_in(tracing, one) for x, one in zip(self.inputs, given, strict=True)}
            try:
                shapes = self.op.weights(**with_defaults(self.op, self.node.bound(inputs.__getitem__)))
            # It has not enough to go on, or expanding will say what is wrong.
            except (*_FAILURES, AttributeError):
                return {}
        arguments = self.node.arguments
        return {
            key: _partial(shape) if isinstance(arguments[key], Output) else list(map(_partial, shape))
            for key, shape in shapes.items()
            if isinstance(arguments.get(key), (Output, tuple))
        }
