"""Runs a Python function on tracers, and gives the graph of primitives that it stands for."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from .... import _native
from ...errors import MXNetError, TracingError
from ...graph import Dim, Graph, Origin, Phase, Trace, Value, emitting
from ...graph.symbolic import symbols_in
from ...primitives.sources import random_uniform_p
from ..array import Array
from ..compiling.assemble import Assembler
from ..compiling.build import build
from ..context import Context, can_mix, context_of, is_staging, native_device
from ..objects.tree import children, leaves, map_leaves, rebuild
from .probes import Probes, ValueNumbers
from .tracer import FLAVOURS, Tracer, no_value


class Tracing(Trace):
    """The trace of one call. While it is current, every operator adds to it instead of running."""

    def __init__(self) -> None:
        super().__init__()
        self.recording: bool = _native.is_recording()
        self.device: _native.Device | None = None
        self.place = Origin()  # the block that is running
        self.is_classic = False  # whether that has a `hybrid_forward`
        # The arrays that the call was given come first, and then those that it reached for, such as
        # parameters.
        self.arrays: list[Array] = []
        self.inputs: list[Value] = []
        self.tracers: list[Tracer] = []
        self.arguments = 0
        self.reals: list[float] = []
        self._only_staging = False  # whether all arrays so far are pinned or shared, so that any CPU will do
        self.probes = Probes()
        self._numbers, self._read_sizes = ValueNumbers(), dict[Any, Dim]()
        self.has_data = True  # False where only shapes are being worked out
        # Inside a branch or a loop: each tracer that has been written, by id, with the value that it had.
        self.journal: dict[int, tuple[Tracer, Value]] | None = None
        # Sees each operator call, as (operator, args, kwargs, name, results), and gives the results to go on
        # with.
        self.observer: Callable[..., Any] | None = None
        self.recorded_writes: set[int] = set()  # the ids of the tracers written outside `autograd.pause`
        # With this, whether a slice is a view is guarded only if it comes to matter. So `cache[:, :n]` needs
        # no other trace when it happens to be all of the cache. Below are the tracers in doubt, by family.
        self.defers_views = False
        self.doubtful: dict[int, list[weakref.ref[Tracer]]] = collections.defaultdict(list)
        self.paused_views: list[weakref.ref[Tracer]] = []  # those that have no history yet
        self._positions: dict[int, int] = {}
        # Of Python's state; see state/watch.py. An operator's trace has none.
        self.watch: Any = None
        self.values_read: set[int] = set()  # the ids of the arrays whose elements have reached Python
        self.made: list[weakref.ref[Tracer]] = []  # under a watch, each tracer
        self.originals: dict[int, Any] = {}  # what each copy or symbol among the arguments stands for, by id
        self.names: dict[tuple[str, int], str] = {}  # of the numbers and arrays of the state, by role
        # What a file of this graph would leave out, as kinds and sentences: an entry set in an
        # "argument", an array that is "carried" to the next call, and whatever else "python" does.
        self.lost: list[tuple[str, str]] = []
        self.fixed_types: Collection[type] = ()  # of the numbers that stay plain, at the price of guards
        self.free_types: set[type] = set()  # of those that symbols stand in for
        self.given_sizes = 0  # how many of the sizes are the arguments'
        self.copies: dict[int, Any] = {}  # by the original's id

    def use_device(self, device: _native.Device) -> _native.Device:
        """Notes the device of an array, and gives that of the trace, which its results will be on."""
        if self.device is None or (self._only_staging and device.kind == "cpu" and not is_staging(device)):
            self._only_staging = is_staging(device)
            self.device = native_device(Context("cpu", device.index)) if self._only_staging else device
        elif not can_mix(device, self.device):
            raise MXNetError(
                f"expected all arrays on one device, but got {context_of(self.device)} and "
                f"{context_of(device)}; move one with as_in_context"
            )
        return self.device

    def use_context(self, context: Context | None) -> _native.Device:
        """The device of an operator that was told to use `context`. Untold, it follows the trace."""
        if self.device is None:
            self.device = native_device(context)
        return self.device if context is None else self.use_device(native_device(context))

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
            array, tuple(self.dim((position, i), n) for i, n in enumerate(array._fixed_shape)), ""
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
            self.use_device(array._device)
            position = self._positions[id(array)] = len(self.inputs)
            shape: Any = array._fixed_shape
            if self.watch and (path := self.watch.path_if_resized(array, is_parameter=bool(name))):
                shape = tuple(self.dim((position, i), n) for i, n in enumerate(shape))
                self.names["array", position] = path
            self._add_input(array, shape, name)
        if name and self.watch:
            self.watch.pin(array)
        return self.tracers[self._positions[id(array)]]

    def has_input(self, array: Array) -> bool:
        return id(array) in self._positions

    def number(self, value: float, name: str) -> Any:
        """A symbol for one more of the call's numbers."""
        self.free_types.add(type(value))
        if type(value) is int:
            self.names["size", len(self.sizes)] = name
            return self.dim((-1, len(self.sizes)), value)
        self.names["real", len(self.reals)] = name
        self.reals.append(value)
        return self.real(len(self.reals) - 1, value)

    def stand_ins(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any] | None) -> Any:
        """The arguments as the traced function gets them: copies of containers, with tracers and symbols.

        `roles` is the native cache's view of each leaf: None for a fixed one, or a kind ("array", "real" or
        "size") and a position among that kind. Without it each array is an input, and all else is fixed.
        """
        remaining = iter(roles or ())

        def of_leaf(leaf: Any) -> Any:
            if roles is None:
                return self.argument(leaf) if isinstance(leaf, Array) else leaf
            kind, position = next(remaining) or (None, 0)
            if kind == "array":
                return self.tracers[position] if position < len(self.tracers) else self.argument(leaf)
            if kind is None:
                return leaf
            value = int(leaf) if hasattr(leaf, "__index__") else float(leaf)
            self.reals += [float(value)] * (kind == "real")
            symbol = self.real(position, value) if kind == "real" else self.dim((-1, position), int(value))
            if type(value) not in self.fixed_types:
                self.free_types.add(type(value))
                return symbol
            symbol.fix()
            return leaf

        def of_tree(tree: Any) -> Any:
            items = children(tree)
            made = of_leaf(tree) if items is None else rebuild(tree, [of_tree(item) for item in items])
            if isinstance(tree, (list, dict)):  # One that is passed twice is still one.
                made = self.copies.setdefault(id(tree), made)
            if not isinstance(made, Tracer) and made is not tree:
                self.copies[id(made)], self.originals[id(made)] = made, tree
            return made

        given = (
            map_leaves(of_leaf, (args, kwargs))
            if self.watch is None
            else (of_tree(tuple(args)), of_tree(kwargs))
        )
        self.given_sizes = len(self.sizes)
        return given

    def unused_open_sizes(self) -> list[int]:
        """Those that turned out to mean 0. With any, the function must be traced again."""
        return [i for i, size in enumerate(self.opened) if isinstance(size, Dim) and size.op == "open"]

    def program_for(self, graph: Graph) -> _native.Program:
        """For a graph whose inputs begin with those of the trace."""
        assembler = Assembler(self.use_context(None), self.symbols)
        # An array of Python's state may turn out to be another in each call.
        held = self.watch.nodes if self.watch else ()
        steady = [i for i in range(self.arguments, len(self.inputs)) if id(self.arrays[i]) not in held]
        build(assembler, graph, parameters=steady)
        return assembler.program

    def evaluate(self, value: Value) -> Array:
        """What a value comes to in the call that is traced."""
        with self.activated(), _native.Swap(self.symbols, in_model=False):
            program = self.program_for(Graph(self.inputs, [value]))
            return program.evaluate(self.arrays, self.sizes, self.reals)[0]

    def values_of(self, x: Array | Tracer) -> Array:
        """An array with the elements that `x` has now. The trace then holds only while they are the same."""
        if isinstance(x, Array) and not self.has_input(x):
            self.watch.saw_values(x)
            self.values_read.add(id(x))
            return x
        value = self.tracer(x)._read()
        nodes, ends = Graph.search([value])
        positions = {known: i for i, known in enumerate(self.inputs) if i >= self.arguments}
        settings = leaves([node.attrs for node in nodes])
        is_steady = not any(node.op is random_uniform_p for node in nodes) and self.has_data
        if not (is_steady and positions.keys() >= set(ends)) or any(isinstance(y, Graph) for y in settings):
            raise no_value()
        for symbol in symbols_in((*settings, *(y.shape for node in nodes for y in node.outputs))):
            symbol.fix()
        for end in ends:
            self.watch.saw_values(self.arrays[positions[end]], end.name)
            self.values_read.add(id(self.arrays[positions[end]]))
        return self.evaluate(value) if nodes else self.arrays[positions[value]]

    def read_size(self, count: Value) -> Dim:
        if not self.has_data:
            return self.dim((-2, len(self.sizes)), 2)
        if (number := self._numbers(count)) not in self._read_sizes:
            index, observer = len(self.measured), self.symbols.observer
            value = (
                observer.measure(index, lambda: self._measure(count)) if observer else self._measure(count)
            )
            self.measured.append(count)
            self._read_sizes[number] = self.dim((-2, index), value)
        return self._read_sizes[number]

    def _measure(self, count: Value) -> int:
        if not set(self.inputs).issuperset(Graph.search([count])[1]):
            raise TracingError(
                "a shape that depends on data cannot be used inside a loop of a hybridized block"
            )
        if self.watch and not self.measured:
            self.watch.add_resized_inputs()
        return self.probes.measure(self, count)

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
    in_model = _native.Swap(tracing.symbols, in_model=True)
    return swapped_in(tracing) | tracing.activated() | in_model | emitting(Origin(), Phase.FORWARD)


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


def trace_call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    roles: Sequence[Any],
    empty: Collection[int] = (),
) -> Traced:
    """Traces a function that has no Python state, such as an operator. For `roles`, see `stand_ins`."""
    tracing = Tracing()
    tracing.empty = empty

    def returned(leaf: Any) -> Any:
        if isinstance(leaf, (Array, Tracer)):
            return tracing.tracer(leaf)
        if any(isinstance(x, Tracer) for x in leaves(dict(getattr(leaf, "__dict__", {})))):
            raise TracingError(
                f"expected arrays alone, or in lists, tuples and dicts, as results, "
                f"but got a {type(leaf).__name__}"
            )
        return leaf

    positional, named = tracing.stand_ins(args, kwargs, roles)
    with tracing_as(tracing):
        result = map_leaves(returned, function(*positional, **named))
    if unused := tracing.unused_open_sizes():
        return trace_call(function, args, kwargs, roles, {*empty, *unused})
    tracing.use_context(None)
    return Traced(tracing, tracing.arguments, result)
