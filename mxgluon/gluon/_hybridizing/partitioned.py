"""A block through back ends and passes: its trace is written as a named graph, changed, and then replayed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from ... import _native, autograd, util
from ... import name as naming
from ..._core import partition
from ..._core import primitives as p
from ..._core.engine import (
    Array,
    Op,
    Tracer,
    Tracing,
    current_tracing,
    from_numpy,
    leaves,
    map_leaves,
    untraced,
)
from ..._core.engine.context import context_of
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.formats.mxnet.classic import Writer
from ..._core.formats.mxnet.classic.rules import Inexpressible
from ..._core.graph import Node, Origin, Value
from ..._core.graph.dtype import boolean, float32
from ..._core.named import NamedNode, Output, flattened, replay, users_of, variable, walk
from ..._core.named.control import Operator
from .export import input_names

if TYPE_CHECKING:
    from .hybrid import HybridBlock


def _as_written(value: Value) -> Value:
    return value if value.ndim else p.reshape(value, (1,))


def _as_traced(value: Value, like: Value) -> Value:
    """Undoes what the writer does to 0-d values and bools."""
    value = p.reshape(value, ()) if not like.ndim and value.ndim == 1 and value.size == 1 else value
    return p.cast(value, boolean) if like.dtype is boolean else value


class _LiveWriter(Writer):
    """Writes a graph that is never saved, so it also keeps what files lose: own gradients, places, modes."""

    def __init__(self) -> None:
        super().__init__(lambda name, hint: naming.current().get(name, hint))
        # A call's place and mode: by its first result, for each that is being written, and by node name.
        self._scopes: dict[Value, tuple[Origin, bool]] = {}
        self._open_calls: list[tuple[Origin, bool]] = []
        self._node_scopes: dict[str, tuple[Origin, bool]] = {}
        self._assigned: dict[Value, list[Value]] = {}  # what a call overwrites, by its first result
        self._overwritten: dict[NamedNode, set[Output]] = {}
        self.updates: set[tuple[Value, Value]] = set()  # each state of a call, with its new value

    def observe(self, op: Op, args: Any, kwargs: Any, name: str | None, results: Any) -> Any:
        marked = super().observe(op, args, kwargs, name, results)
        tracing = cast(Tracing, current_tracing())
        for first in [y for y in leaves(marked) if isinstance(y, Value)][:1]:
            self._assigned[first] = [state for state, _ in tracing.assignments]
            self._scopes[first] = tracing.place, _native.is_training()
        self.updates.update(tracing.assignments)
        return marked

    def unique(self, name: str) -> str:
        name = super().unique(name)
        if self._open_calls:
            self._node_scopes[name] = self._open_calls[-1]
        return name

    def _write_call(self, call: Any) -> None:
        self._open_calls.append(self._scopes[call.marks[0]])
        super()._write_call(call)
        self._open_calls.pop()
        if states := self._assigned[call.marks[0]]:
            self._overwritten[self.get(call.marks[0]).node] = set(map(self.get, states))

    def write(self, outputs: Sequence[Value]) -> list[Output]:
        written = super().write(outputs)
        nodes = walk(written)
        users = users_of(written, nodes)
        for node in nodes:
            # Others read the value from before the write, whenever they run, so it goes to a copy.
            shared = {x: self("_copy", x) for x in self._overwritten.get(node, ()) if len(users[x]) > 1}
            node.arguments = node.bound(lambda x: shared.get(x, x))  # noqa: B023
            node.scope = self._node_scopes.get(node.name)
        return written

    def _warn(self, message: str) -> None:
        """No MXNet will read this graph."""

    def _write_primitive(self, node: Node) -> None:
        if node.op is p.custom_gradient_p and _native.is_recording():
            return self._keep(node)
        try:
            super()._write_primitive(node)
        except Inexpressible:
            if self._open_calls:  # The call is then kept whole, under the name that back ends know it by.
                raise
            self._keep(node)

    def _keep(self, node: Node) -> None:
        """Writes a node that is the primitive itself."""

        def _primitive(*inputs: Any) -> Any:
            values = [_as_traced(x._read(), like) for x, like in zip(inputs, node.inputs)]
            results = [
                p.cast(y, float32) if y.dtype is boolean else y
                for y in leaves(node.op(*values, **node.attrs))
            ]
            return [FLAVOURS[False][1]._of(current_tracing(), _as_written(y)) for y in results]  # type: ignore[arg-type]

        op: Any = Operator(_primitive)
        inputs, outputs = tuple(map(self.get, node.inputs)), [f"output{i}" for i in range(len(node.outputs))]
        kept = NamedNode(self.name_for(node.op.name), op, op.name, {"inputs": inputs}, outputs)
        for value, output in zip(node.outputs, kept.results(), strict=True):
            self.know(value, output)


def _name_inputs(block: HybridBlock, tracing: Tracing, writer: Writer) -> dict[str, int]:
    """Makes a variable of each input of the trace, and gives their positions by name."""
    names = {id(x): name for name, one in block.collect_params().items() for x in one._data or ()}
    data, positions = getattr(block, "_input_names", None) or input_names(tracing.arguments), {}
    for i, (array, value) in enumerate(zip(tracing.arrays, tracing.inputs, strict=True)):
        name = data[i] if i < tracing.arguments else names.get(id(array), value.name or "constant")
        output = variable(writer.unique(name))
        positions[output.name] = i
        writer.know(value, writer("Cast", output, dtype="float32") if value.dtype is boolean else output)
    return positions


def through_steps(
    block: Any,
    steps: Sequence[partition.Step],
    body: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`body(*args, **kwargs)`, as the steps leave it."""
    tracing = current_tracing()
    if tracing is None or tracing.observer is not None:
        return body(*args, **kwargs)
    writer, first_draw = _LiveWriter(), tracing.generator
    tracing.observer = writer.observe
    try:
        with naming.NameManager():  # Each trace numbers its nodes alike.
            result = body(*args, **kwargs)
    finally:
        tracing.observer = None
    result = map_leaves(lambda y: tracing.tracer(y) if isinstance(y, Array) else y, result)
    positions = _name_inputs(block, tracing, writer)
    outputs = writer.write([y._read() for y in leaves(result) if isinstance(y, Tracer)])
    if not outputs:
        return result

    classic_array, classic_tracer = FLAVOURS[False]
    starts = {name: _as_written(tracing.inputs[i]) for name, i in positions.items()}
    feed: dict[str, Any] = {name: classic_tracer._of(tracing, value) for name, value in starts.items()}
    with untraced(), autograd.pause(_native.is_training()):
        given = {
            name: tracing.arrays[i]._alias(classic_array, True)
            for name, i in positions.items()
            if i >= tracing.arguments
        }
        given |= {
            name: from_numpy(classic_array, x, context_of(tracing.use_context(None)))
            for name, x in writer.tables.items()
        }
        feed |= {name: tracing.tracer(given[name]) for name in writer.tables}
        arrays = dict(given)
        # A back end may keep what it is shown, which must then hold no tracer.
        likes = {name: SimpleNamespace(shape=x.shape, _dtype=x._dtype) for name, x in feed.items()}
        outputs = partition.optimize(outputs, steps, partition.types_of(likes), arrays)
    outputs, nodes = flattened(outputs, replaced_too=False)
    if not any(x.is_pass for x in steps) and not any(node.enclosure for node in nodes):
        return result

    if any(x is not given.get(name) for name, x in arrays.items()):
        for parameter in block.collect_params().values():
            parameter._is_in_constants = True
    # The first run's values are dropped as unused, except for the writes that the graph does not make.
    last_stream, tracing.generator = tracing.streams, first_draw
    for name, x in arrays.items():
        if x is not given.get(name):
            feed[name] = classic_tracer._of(tracing, tracing.tracer(x)._read())
    is_numpy = any(node.op_name.startswith("_np") for node in flattened(outputs)[1])
    with util.np_shape(is_numpy), util.np_array(is_numpy):
        results = iter(replay(outputs, feed))
    tracing.streams = max(tracing.streams, last_stream)
    for name, i in positions.items():
        is_last = (tracing.inputs[i], tracing.tracers[i]._value) in writer.updates
        if is_last and arrays.get(name) is given.get(name) and feed[name]._value is not starts[name]:
            tracing.tracers[i]._write(_as_traced(feed[name]._value, tracing.inputs[i]))

    def replayed(y: Any) -> Any:
        if not isinstance(y, Tracer):
            return y
        return y._of(tracing, _as_traced(tracing.tracer(next(results))._read(), y._value))

    return map_leaves(replayed, result)
