"""Traces a function for export: in inference mode, with only the declared axes left symbolic."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .... import _native
from ...engine import Array, Tracer, Tracing, current_tracing, leaves, map_leaves, trace
from ...graph import Dim, Graph, Guard, Symbols, Value, identity
from ...graph.symbolic import symbols_in
from ...transforms import simplify
from .axes import Axis, Sample, Sizes
from .writes import Write, entries, find_writes, written_arrays

MEASURED = "data_dependent_"
_PACKAGE = __name__.partition(".")[0]


def inference() -> _native.Scope:
    return _native.Scope(False, False)


class _Attributing(Symbols):
    """Also notes who made each comparison."""

    capture: Capture

    def assume(self, relation: str, left: Any, right: Any, outcome: bool) -> None:
        super().assume(relation, left, right, outcome)
        guard, capture = self.guards[relation, identity(left), identity(right)], self.capture
        if (tracing := current_tracing()) is not None and tracing.place.block:
            capture.blocks.setdefault(id(guard), f", in {tracing.place.block} ({tracing.place.block_type})")
        frame: Any = sys._getframe(1)
        while (module := frame.f_globals.get("__name__", "")).startswith(f"{_PACKAGE}._core.graph."):
            if frame.f_code.co_name == "_as_text":
                capture.spelt.add(id(guard))
            frame = frame.f_back
        if module.partition(".")[0] != _PACKAGE:
            capture.branches[id(guard)] = guard


class Capture:
    """One trace of `function(*args)`. `axes` has the dynamic axes, by (position of the array, axis).

    With `sizes` it is the trace for those sizes of the axes, and reads no data. If that one fails, `failure`
    has the exception, and `guards` what was assumed up to there.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        input_names: Sequence[str],
        axes: Mapping[tuple[int, int], Axis],
        sizes: Sizes | None = None,
    ) -> None:
        self.function, self.args, self.input_names = function, args, input_names
        self.declared, self.axes, self._wanted = axes, dict(axes), sizes
        self.sizes: dict[str, int] = {}
        self.example = self.sizes  # the sizes in `args`, for a trace that is to be exported
        # By the id of a guard: those of the model's own code, those that only made a size into text, and the
        # block that was running.
        self.branches: dict[int, Guard] = {}
        self.spelt: set[int] = set()
        self.blocks: dict[int, str] = {}
        self.failure: Exception | None = None
        try:
            with inference():
                traced = trace(self._call, args, {})
        except Exception as error:  # The model's own code may refuse in any way.
            if sizes is None:
                raise
            self.failure = error
            return
        self.arrays = traced.tracing.arrays
        self.written_weights = [self.arrays[i] for i in traced.written() if i >= traced.arguments]
        self.graph, self.measured = results_graph(traced.tracing, traced.result)

    def _call(self, *args: Any) -> Any:
        tracing: Any = current_tracing()
        self._symbols = tracing.symbols
        tracing.symbols.__class__, tracing.symbols.capture = _Attributing, self
        tracing.for_onnx, tracing.read_size = True, self._read_size
        first: dict[str, Dim] = {}
        for size in (size for value in tracing.inputs for size in value.shape):
            if size.args not in self.declared:
                size.fix()
                continue
            name = self.declared[size.args].name
            if self._wanted is not None:
                size.value = self._wanted[name]
            if size != first.setdefault(name, size):
                raise ValueError(f"the axes named {name!r} have the sizes {first[name]} and {size}")
            self.sizes[name] = size.value
        before, given = dict(entries(args)), list(zip(tracing.tracers, tracing.inputs))
        result = self.function(*args)
        after = dict(entries(args))
        # An argument that is also returned has its output already.
        returned = set(map(id, leaves(result)))
        written = [x for x, old in given if x._value is not old and id(x) not in returned]
        self.writes: list[Write] = find_writes(before, after, written)
        return result, written_arrays(self.writes, before, after)

    def _read_size(self, count: Value) -> Dim:
        """A size that depends on data is one more dynamic axis."""
        tracing: Any = current_tracing()
        name = f"{MEASURED}{len(tracing.measured)}"
        if self._wanted is None:
            size = Tracing.read_size(tracing, count)
        else:
            tracing.measured.append(count)
            size = tracing.dim((-2, len(tracing.measured) - 1), self._wanted.get(name, 2))
        self.axes[size.args], self.sizes[name] = Axis(name), size.value
        return size

    def replayed(self, *args: Any) -> Any:
        """Calls the function on copies of arrays, or of tracers. Gives all that the model has as outputs."""
        arrays: Any = Array, Tracer
        args = map_leaves(lambda x: x.copy() if isinstance(x, arrays) else x, args)
        before = dict(entries(args))
        result = self.function(*args)
        return result, written_arrays(self.writes, before, dict(entries(args)))

    def resized(self, sizes: Sizes) -> Capture:
        return Capture(self.function, self.args, self.input_names, self.declared, sizes)

    @property
    def named_axes(self) -> dict[str, Axis]:
        return {axis.name: axis for axis in self.axes.values()}

    @property
    def guards(self) -> list[Guard]:
        """Those on dynamic axes. Translating the graph adds some."""
        return [guard for guard in list(self._symbols.guards.values()) if self.names(guard)]

    def names(self, guard: Guard) -> list[str]:
        """The dynamic axes that a guard depends on."""
        symbols = symbols_in((guard.left, guard.right))
        return sorted({self.axes[symbol.args].name for symbol in symbols if symbol.args in self.axes})

    def axis_name(self, size: Dim) -> str | None:
        return self.axes[size.args].name if size.op == "symbol" and size.args in self.axes else None

    def columns(self, names: Sequence[str]) -> dict[Any, int]:
        return {key: names.index(axis.name) for key, axis in self.axes.items() if axis.name in names}

    def sample(self, points: Any, names: Sequence[str]) -> Sample:
        return Sample(points, self.columns(names))


def results_graph(tracing: Tracing, result: Any) -> tuple[Graph, list[Value]]:
    """The graph of the arrays in `result`, and the values behind the sizes that depend on data."""
    results = [tracing.tracer(x)._read() for x in leaves(result) if isinstance(x, (Array, Tracer))]
    outputs = simplify(Graph(tracing.inputs, [*results, *tracing.measured])).outputs
    return Graph(tracing.inputs, outputs[: len(results)]), outputs[len(results) :]
