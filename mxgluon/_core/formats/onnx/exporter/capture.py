"""Traces a function for export: in inference mode, with only the declared axes left symbolic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from ..... import _native
from ....engine import Array, Tracer, Tracing, closed, current_tracing, leaves, map_leaves, opened, trace
from ....graph import Dim, Graph, Guard, Value, identity
from ....graph.symbolic import symbols_in
from ....transforms import simplify
from .axes import Axis, Sample, Sizes
from .writes import Write, entries, find_writes, written_arrays

MEASURED = "data_dependent_"


def inference() -> _native.Scope:
    return _native.Scope(False, False)


class Capture:
    """One trace of `function(*args)`. `axes` has the dynamic axes, by (position of the array, axis).

    With `sizes` it is the trace for those sizes of the axes, and reads no data. If that one fails, `failure`
    has the exception, and `guards` what was assumed up to there. It is the trace's `SizeObserver`.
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
        self.failure: Exception | None = None
        self._blocks: dict[Any, str] = {}  # by a guard's key, the block that was running
        self._for_text: set[Any] = set()  # the keys of the guards that made a size into text
        try:
            with inference():
                traced = trace(self._call, args, {})
        except Exception as error:  # The model's own code may refuse in any way.
            if sizes is None:
                raise
            self.failure = error
            return
        self.arrays, self.lost = traced.tracing.arrays, traced.tracing.lost
        self.written_weights = [self.arrays[i] for i in traced.written() if i >= traced.arguments]
        self.graph, self.measured = results_graph(traced.tracing, traced.result)

    def _call(self, *args: Any) -> Any:
        tracing = cast(Tracing, current_tracing())
        self._symbols = tracing.symbols
        tracing.for_onnx, tracing.symbols.observer = True, self
        first: dict[str, Dim] = {}
        for size in (cast(Dim, size) for value in tracing.inputs for size in value.shape):
            if size.args not in self.declared:
                size.fix()
                continue
            name = self.declared[size.args].name
            if self._wanted is not None:
                size.value = self._wanted[name]
            if size != first.setdefault(name, size):
                raise ValueError(f"the axes named {name!r} have the sizes {first[name]} and {size}")
            self.sizes[name] = size.value
        before, given = dict(entries(opened(args))), list(zip(tracing.tracers, tracing.inputs))
        result = self.function(*args)
        after = dict(entries(opened(args)))
        # An argument that is also returned has its output already.
        returned = set(map(id, leaves(opened(result))))
        written = [x for x, old in given if x._value is not old and id(x) not in returned]
        self.writes: list[Write] = find_writes(before, after, written)
        return opened(result), written_arrays(self.writes, before, after)

    def on_guard(self, key: Any, is_for_text: bool) -> None:
        if (tracing := current_tracing()) is not None and tracing.place.block:
            self._blocks[key] = f", in {tracing.place.block} ({tracing.place.block_type})"
        if is_for_text:
            self._for_text.add(key)

    def measure(self, index: int, compute: Callable[[], int]) -> int:
        """A size that depends on data is one more dynamic axis."""
        name = f"{MEASURED}{index}"
        self.sizes[name] = compute() if self._wanted is None else self._wanted.get(name, 2)
        self.axes[-2, index] = Axis(name)
        return self.sizes[name]

    def replayed(self, *args: Any) -> Any:
        """Calls the function on copies of arrays, or of tracers. Gives all that the model has as outputs."""
        arrays: Any = Array, Tracer
        args = closed(map_leaves(lambda x: x.copy() if isinstance(x, arrays) else x, opened(args)))
        before = dict(entries(opened(args)))
        result = opened(self.function(*args))
        return result, written_arrays(self.writes, before, dict(entries(opened(args))))

    def resized(self, sizes: Sizes) -> Capture:
        return Capture(self.function, self.args, self.input_names, self.declared, sizes)

    @property
    def named_axes(self) -> dict[str, Axis]:
        return {axis.name: axis for axis in self.axes.values()}

    @property
    def guards(self) -> list[Guard]:
        """Those on dynamic axes. Translating the graph adds some."""
        guards = dict(self._symbols.guards)
        # A refusal's message may spell a size out, which says nothing of what else is refused.
        ignored = self._for_text if self.failure else ()
        return [guard for key, guard in guards.items() if key not in ignored and self.names(guard)]

    @functools.cached_property
    def branches(self) -> list[Guard]:
        """The guards of the model's own code."""
        return [guard for guard in self.guards if guard.is_branch]

    def block_of(self, guard: Guard) -> str:
        """The end of a sentence that names the block in which a guard was recorded."""
        return self._blocks.get((guard.relation, identity(guard.left), identity(guard.right)), "")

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
