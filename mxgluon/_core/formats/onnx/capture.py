"""Traces a function for export: in inference mode, with only the declared axes left symbolic."""

from __future__ import annotations

import itertools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from .... import _native
from ...engine import Array, Tracer, Tracing, current_tracing, from_numpy, leaves, map_leaves, trace
from ...graph import Dim, Graph, Guard, Size, Symbols, Value, known
from ...graph.symbolic import OPERATIONS, evaluate, symbols_in
from ...transforms import simplify
from .target import ExportError

_MEASURED = "data_dependent_"
_PACKAGE = __name__.partition(".")[0]


def inference() -> _native.Scope:
    return _native.Scope(False, False)


class _Attributing(Symbols):
    """Also tells the comparisons that the model's own code made from the checks of our operators."""

    branches: list[Guard]
    blocks: dict[int, str]  # by a guard's id, the block that was running

    def assume(self, relation: str, left: Any, right: Any, outcome: bool) -> None:
        count = len(self.guards)
        super().assume(relation, left, right, outcome)
        if len(self.guards) == count:
            return
        guard = next(reversed(self.guards.values()))
        if (tracing := current_tracing()) is not None and tracing.place.block:
            self.blocks[id(guard)] = f", in {tracing.place.block} ({tracing.place.block_type})"
        frame: Any = sys._getframe(1)
        while (module := frame.f_globals.get("__name__", "")).startswith(f"{_PACKAGE}._core.graph."):
            frame = frame.f_back
        if module.partition(".")[0] != _PACKAGE:
            self.branches.append(guard)


class Capture:
    """One trace of `function(*args)`. `axes` names the dynamic axes, by (position of the array, axis)."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        input_names: Sequence[str],
        axes: Mapping[tuple[int, int], str],
    ) -> None:
        self.function, self.input_names, self._axes = function, input_names, dict(axes)
        self._args = args
        self._branches: list[Guard] = []
        self._blocks: dict[int, str] = {}
        with inference():
            traced = trace(self._call, args, {})
        self.arrays, self._symbols = traced.tracing.arrays, traced.tracing.symbols
        self.sizes = {name: self.arrays[position].shape[axis] for (position, axis), name in axes.items()}
        self.graph, self.measured = results_graph(traced.tracing, traced.result)
        for size in self._symbols.expressions.values():
            if isinstance(size, Dim) and size.op == "symbol" and size.args[0] < 0:
                name = self._axes[size.args] = f"{_MEASURED}{size.args[1]}"
                self.sizes[name] = size.value

    def _call(self, *args: Any) -> Any:
        tracing: Any = current_tracing()
        tracing.symbols.__class__ = _Attributing
        tracing.symbols.branches, tracing.symbols.blocks = self._branches, self._blocks
        tracing.for_onnx = True
        first: dict[str, Dim] = {}
        for value in tracing.inputs:
            for size in value.shape:
                if size.args not in self._axes:
                    size.fix()
                elif size != first.setdefault(name := self._axes[size.args], size):
                    raise ValueError(f"the axes named {name!r} have the sizes {first[name]} and {size}")
        return self.function(*args)

    def axis_name(self, size: Dim) -> str | None:
        return self._axes.get(size.args) if size.op == "symbol" else None

    def _names(self, x: Any) -> set[str]:
        """The dynamic axes that an expression, or a tuple of them, depends on."""
        return {self._axes[symbol.args] for symbol in symbols_in(x) if symbol.args in self._axes}

    def _at(self, x: Any, sizes: Mapping[str, int]) -> Any:
        """What `x` comes to when the dynamic axes have these sizes."""
        given = {key: sizes[name] for key, name in self._axes.items() if name in sizes}
        return evaluate(x, lambda symbol: given.get(symbol.args, symbol.value))

    def _holds(self, guard: Guard, sizes: Mapping[str, int]) -> bool:
        try:
            sides = [self._at(side, sizes) for side in (guard.left, guard.right)]
        except ArithmeticError:
            return False
        return OPERATIONS[guard.relation](*sides) == guard.outcome

    def _fixed_by(self, guard: Guard) -> list[str]:
        """The axes that a guard pins. One such as `height % 2 == 0` only narrows them."""
        names = sorted(self._names(guard))
        for moved, factor in itertools.product([names, *zip(names)], [2, 3, 0.5]):
            sizes = {**self.sizes, **{name: math.ceil(self.sizes[name] * factor) for name in moved}}
            if sizes != self.sizes and self._holds(guard, sizes):
                return []
        return names

    def complaint(self) -> ExportError | None:
        """The error to raise if the trace holds for one size only of an axis that was declared dynamic."""
        for guard in list(self._symbols.guards.values()):
            names = self._fixed_by(guard)
            if any(name.startswith(_MEASURED) for name in names):
                return ExportError(
                    f"{guard.line} fixes a size that depends on data to what it is for the example. Do not "
                    "use the size as a Python number, and give an example for which it is at least 2."
                )
            if names:
                axes = " and ".join(f"{name!r} to {self.sizes[name]}" for name in names)
                axes += self._blocks.get(id(guard), "")
                return ExportError(
                    f"{guard.line} fixes the dynamic axis {axes}: it uses the size as a Python number, or "
                    "combines it with an array of a fixed size. Pass sizes to operators as `x.shape` "
                    "gives them, or leave the axis out of `dynamic_axes`."
                )
        return None

    def resized(self, sizes: Mapping[str, int]) -> Capture | None:
        """The trace for other sizes of the dynamic axes; None if the function refuses them."""
        positions, axes = itertools.count(), {key: name for key, name in self._axes.items() if key[0] >= 0}

        def resize(leaf: Any) -> Any:
            if not isinstance(leaf, Array):
                return leaf
            i = next(positions)
            shape = [sizes[axes[i, axis]] if (i, axis) in axes else n for axis, n in enumerate(leaf.shape)]
            return from_numpy(type(leaf), numpy.resize(leaf.asnumpy(), shape), leaf.context)

        try:
            return Capture(self.function, map_leaves(resize, self._args), self.input_names, axes)
        except Exception:  # The model's own code may refuse in any way.
            return None

    def stands_for(self, other: Capture) -> bool:
        """Whether this trace, at the sizes of another, takes the same branches and gives the same shapes."""

        def shapes(capture: Capture) -> list[list[Size]]:
            outputs = capture.graph.outputs
            return [[capture._at(known(n), other.sizes) for n in y.shape] for y in outputs]

        return all(self._holds(x, other.sizes) for x in self._branches) and shapes(self) == shapes(other)

    def _operator_branches(self) -> Iterator[Guard]:
        """Most of our operators' guards only check.

        Some, as in `squeeze`, choose: nearby sizes show which.
        """
        # That two axes must agree is no surprise, even if one of them could have broadcast.
        guards = [
            guard
            for guard in self._symbols.guards.values()
            if not (guard.relation == "eq" and guard.outcome and len(self._names(guard)) > 1)
        ]
        for name, size in () if self.measured else self.sizes.items():
            for nearby in {1, size + 1, size * 2 + 1} - {size}:
                sizes = {**self.sizes, name: nearby}
                broken = next((guard for guard in guards if not self._holds(guard, sizes)), None)
                if broken and (other := self.resized(sizes)) and not self.stands_for(other):
                    yield broken

    def warn_of_branches(self) -> None:
        guards = [guard for guard in self._branches if self._names(guard)] or self._operator_branches()
        for line, names in {guard.line: self._names(guard) for guard in guards}.items():
            warnings.warn(
                f"{line} compares the dynamic axis {' and '.join(map(repr, sorted(names)))}. "
                "The model is right only for sizes that give the same outcome as the example's.",
                stacklevel=4,
            )


def results_graph(tracing: Tracing, result: Any) -> tuple[Graph, list[Value]]:
    """The graph of the arrays in `result`, and the values behind the sizes that depend on data."""
    results = [leaf._read() for leaf in leaves(result) if isinstance(leaf, Tracer)]
    outputs = simplify(Graph(tracing.inputs, [*results, *tracing.measured])).outputs
    return Graph(tracing.inputs, outputs[: len(results)]), outputs[len(results) :]


def capture(
    function: Callable[..., Any],
    args: Sequence[Any],
    input_names: Sequence[str],
    axes: Mapping[tuple[int, int], str],
) -> Capture:
    """A trace that holds for any size of the dynamic axes, or an error that says which line prevents it."""
    given = Capture(function, args, input_names, axes)
    if (complaint := given.complaint()) is None:
        return given
    # Broadcasting, views and `squeeze` all treat a size of one apart, so try an example without it.
    unusual = (size for size in itertools.count(2) if size not in given.sizes.values())
    sizes = {name: size if size > 1 else next(unusual) for name, size in given.sizes.items()}
    general = given.resized(sizes) if sizes != given.sizes else None
    if general and general.complaint() is None and general.stands_for(given):
        return general
    raise complaint
