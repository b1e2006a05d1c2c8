"""Runs a Python function on tracers, and gives the graph of primitives that it stands for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ... import _native
from ..errors import MXNetError, TracingError
from ..graph import Dim, Graph, Origin, Phase, Trace, Value, emitting
from .array import Array
from .assemble import Assembler
from .build import build
from .context import Context, context_of, native_device
from .tracer import FLAVOURS, Tracer
from .tree import leaves, map_leaves


class Tracing(Trace):
    """The trace of one call. While it is current, every operator adds to it instead of running."""

    def __init__(self) -> None:
        super().__init__()
        self.recording: bool = _native.is_recording()
        self.device: Any = None
        self.place = Origin()  # the block that is running
        # The arrays that the call was given come first, and then those that it reached for, such as
        # parameters.
        self.arrays: list[Array] = []
        self.inputs: list[Value] = []
        self.tracers: list[Tracer] = []
        self.arguments = 0
        self.reals: list[float] = []
        self.probes: list[Any] = []  # a program for each size that depends on data
        self.has_data = True  # False where only shapes are being worked out
        # Inside a branch or a loop: each tracer that has been written, by id, with the value that it had.
        self.journal: dict[int, tuple[Tracer, Value]] | None = None
        # Sees each operator call, as (operator, args, kwargs, name, results), and gives the results to go on
        # with.
        self.observer: Callable[..., Any] | None = None
        self.recorded_writes: set[int] = set()  # the ids of the tracers written outside `autograd.pause`
        self._positions: dict[int, int] = {}

    def use_device(self, device: Any) -> None:
        if self.device is None:
            self.device = device
        elif device is not self.device:
            raise MXNetError(
                f"expected all arrays on one device, but got {context_of(self.device)} and "
                f"{context_of(device)}; move one with as_in_context"
            )

    def use_context(self, context: Context | None) -> None:
        """Notes where an operator was told to put its result. Untold, it follows the rest of the trace."""
        if context is not None or self.device is None:
            self.use_device(native_device(context))

    def _add_input(self, array: Array, shape: Any, name: str) -> Tracer:
        self.use_device(array._device)
        self.inputs.append(Value(shape, array._dtype, name=name))
        self.arrays.append(array)
        self.tracers.append(FLAVOURS[array._numpy][1]._of(self, self.inputs[-1]))
        self.tracers[-1]._born = -1
        return self.tracers[-1]

    def argument(self, array: Array) -> Tracer:
        """The tracer of one of the call's arrays, whose sizes may differ from call to call."""
        position, self.arguments = self.arguments, self.arguments + 1
        return self._add_input(
            array, tuple(self.dim((position, i), n) for i, n in enumerate(array.shape)), ""
        )

    def tracer(self, array: Array | Tracer, name: str = "") -> Tracer:
        """The tracer of an array that the function reached for. The program keeps reading that very array."""
        if isinstance(array, Tracer):
            if array._tracing is not self:
                raise stale_tracer()
            return array
        if array._is_sparse:
            raise TracingError(
                f"a trace cannot hold on to a {array.stype} array; "  # type: ignore[attr-defined]
                'pass it to the block as an argument, or keep its tostype("default")'
            )
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.inputs)
            self._add_input(array, array.shape, name)
        return self.tracers[self._positions[id(array)]]

    def read_size(self, count: Value) -> Dim:
        if not self.has_data:
            return self.dim((-2, len(self.sizes)), 2)
        if not set(self.inputs).issuperset(Graph.search([count])[1]):
            raise TracingError(
                "a shape that depends on data cannot be used inside a loop of a hybridized block"
            )
        assembler = Assembler(self.device, self.symbols)
        build(assembler, Graph(self.inputs, [count]), parameters=range(self.arguments, len(self.inputs)))
        value = int(assembler.program.evaluate(self.arrays, self.sizes, self.reals).asnumpy())
        self.probes.append(assembler.program)
        self.measured.append(count)
        return self.dim((-2, len(self.measured) - 1), value)

    def block(self, path: str, block_type: str) -> _native.Swap:
        """A scope whose operators, and their errors, name this block."""
        return _native.Swap(self, place=self.place._replace(block=path, block_type=block_type))

    def marking(self, **fields: Any) -> _native.Swap:
        """A scope whose nodes have these fields in their origins, for a pass to find."""
        place = self.place._replace(**fields)
        return _native.Swap(self, place=place) | emitting(place)


def stale_tracer() -> TracingError:
    return TracingError(
        "an array was kept from inside a hybridized call, where it had no value. "
        "Return it from `forward` instead."
    )


def current_tracing() -> Tracing | None:
    """The trace that this thread is in."""
    return _native.current_tracing()


def swapped_in(tracing: Any) -> _native.Swap:
    """A scope in which operator calls go to `tracing`."""
    return _native.Swap(_native.modes, tracing=tracing)


def untraced() -> _native.Swap:
    """A scope in which operators run, although a trace is in progress."""
    return swapped_in(None)


def tracing_as(tracing: Tracing) -> _native.Swap:
    """A scope in which operators expand into `tracing`."""
    return swapped_in(tracing) | tracing.activated() | emitting(Origin(), Phase.FORWARD)


class Traced(NamedTuple):
    """A finished trace."""

    tracing: Tracing
    arguments: int  # how many of its arrays the call was given
    result: Any  # what the function returned, with a tracer for each array

    def written(self) -> list[int]:
        """The positions of the arrays that the function changed."""
        pairs = zip(self.tracing.tracers, self.tracing.inputs, strict=True)
        return [i for i, (tracer, value) in enumerate(pairs) if tracer._value is not value]

    def graph(self, results: Sequence[Tracer] | None = None) -> Graph:
        """From all inputs to `results`, by default every array returned, and then to the written inputs' new
        values.
        """
        if results is None:
            results = [leaf for leaf in leaves(self.result) if isinstance(leaf, Tracer)]
        outputs = [*results, *(self.tracing.tracers[i] for i in self.written())]
        return Graph(self.tracing.inputs, [tracer._read() for tracer in outputs])


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    roles: Sequence[Any] | None = None,
    observer: Callable[..., Any] | None = None,
    empty: Collection[int] = (),
) -> Traced:
    """Traces `function(*args, **kwargs)`.

    `roles` is the native cache's view of each leaf of the arguments: None for a fixed one, or a kind
    ("array", "real" or "size") and a position among that kind. Without it each array is an input, and all
    else is fixed.
    """
    tracing = Tracing()
    tracing.observer, tracing.empty = observer, empty
    remaining = iter(roles or ())

    def stand_in(leaf: Any) -> Any:
        if roles is None:
            return tracing.argument(leaf) if isinstance(leaf, Array) else leaf
        kind, position = next(remaining) or (None, 0)
        if kind == "array":
            return tracing.tracers[position] if position < len(tracing.tracers) else tracing.argument(leaf)
        if kind == "real":
            tracing.reals.append(float(leaf))
            return tracing.real(position, int(leaf) if hasattr(leaf, "__index__") else float(leaf))
        return tracing.dim((-1, position), int(leaf)) if kind == "size" else leaf

    def returned(leaf: Any) -> Any:
        if isinstance(leaf, (Array, Tracer)):
            return tracing.tracer(leaf)
        if any(isinstance(x, Tracer) for x in leaves(dict(getattr(leaf, "__dict__", {})))):
            raise TracingError(
                f"expected arrays alone, or in lists, tuples and dicts, as results, "
                f"but got a {type(leaf).__name__}"
            )
        return leaf

    positional, named = map_leaves(stand_in, (args, kwargs))
    with tracing_as(tracing):
        result = function(*positional, **named)
        result = map_leaves(returned, result)
    if unused := [i for i, size in enumerate(tracing.opened) if isinstance(size, Dim) and size.op == "open"]:
        return trace(function, args, kwargs, roles, observer, {*empty, *unused})
    tracing.use_context(None)
    return Traced(tracing, tracing.arguments, result)
