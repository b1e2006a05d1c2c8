"""`cond`, `foreach` and `while_loop` over arrays: Python's own control flow when eager, primitives in a
trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ... import _native
from .. import primitives as p
from ..errors import ShapeError
from ..graph import Value, emitting, next_serial
from .array import Array, from_numpy
from .objects.tree import leaves, map_leaves
from .op import Op
from .state import trace
from .tracing.tracer import FLAVOURS, Tracer
from .tracing.tracing import Tracing, current_tracing


def _like(structure: Any, items: Sequence[Any]) -> Any:
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), structure)


def _arrays(what: str, tree: Any) -> list[Any]:
    found = leaves([] if tree is None else tree)
    if not all(isinstance(x, (Array, Tracer)) for x in found):
        raise TypeError(f"expected {what} to be arrays, alone or in lists, but got {tree!r}")
    return found


def _stacked(*rows: Value, length: int) -> Value:
    joined = p.concat([p.reshape(row, (1, *row.shape)) for row in rows], 0)
    return p.pad(joined, [0] * joined.ndim, p.replaced([0] * joined.ndim, 0, length - len(rows)))


_stack = Op(_stacked, "foreach", sizes=["length"])
_row = Op(lambda x, i: p.reshape(p.narrow(x, 0, i, 1), x.shape[1:]), "foreach", sizes=["i"])
_is_true = Op(lambda x: _truth(x), "cond")


def _truth(flag: Value) -> Value:
    if flag.size != 1:
        raise ShapeError(f"expected a condition of one element, but got the shape {flag.shape}")
    return p.ne(flag, 0)


def _holds(flag: Any) -> bool:
    return bool(_is_true(flag).asnumpy().item()) if isinstance(flag, Array) else bool(flag)


def _copies(tree: Any) -> Any:
    """What enters or leaves a body is a value, as in a trace: no write reaches it or its source."""
    return map_leaves(lambda x: x.copy() if isinstance(x, Array) else x, tree)  # type: ignore[attr-defined]


def _gathered(steps: Sequence[Any], length: int) -> Any:
    columns = zip(*(_arrays("a step's outputs", step) for step in steps), strict=True)
    return (
        _like(steps[0], [_stack(*column, length=length) for column in columns])
        if steps[0] is not None
        else []
    )


def _blank_outputs(loop: Callable[[], tuple[Any, Any]]) -> Any:
    """The outputs of an eager loop that took no step. Only a trace can tell their shapes."""
    try:
        outputs = trace(lambda: loop()[0], (), {}).result
    except Exception:  # The body was never due to run, and need not suit a trace.
        return []

    def zeros(y: Tracer) -> Array:
        return from_numpy(
            FLAVOURS[y._numpy][0], numpy.zeros(tuple(map(int, y.shape)), y._dtype.numpy), y.context
        )

    return map_leaves(zeros, outputs)


class _Bodies:
    """Traces the bodies of one branch or loop. Outer arrays that they write become further states."""

    def __init__(self, tracing: Tracing, name: str) -> None:
        self.tracing, self.origin = tracing, tracing.place._replace(op=name)
        self.written: list[Tracer] = []
        self.results: Any = None  # what a body last returned, for its structure

    def values(self, what: str, tree: Any) -> list[Value]:
        return [self.tracing.tracer(x)._read() for x in _arrays(what, tree)]

    def wrap(self, structure: Any, values: Sequence[Value]) -> Any:
        def one(like: Any, value: Value) -> Tracer:
            classic = not (value.shape or like._numpy or _native.is_np_shape())
            return FLAVOURS[like._numpy][1]._of(self.tracing, p.reshape(value, (1,)) if classic else value)

        return [] if structure is None else _like(structure, list(map(one, leaves(structure), values)))

    def state(self) -> list[Value]:
        return [tracer._value for tracer in self.written]

    def enter(self, values: Sequence[Value]) -> None:
        """Gives the written arrays the last of `values`."""
        for tracer, value in zip(self.written, values[len(values) - len(self.written) :], strict=True):
            tracer._rebind(value)

    def run(self, attempt: Callable[[], tuple[list[Value], list[Value]]]) -> tuple[list[Value], list[Value]]:
        """`attempt` gives states, ending in those of the written arrays, and outputs.

        A second one knows them all.
        """
        tracing, since = self.tracing, next_serial()
        outer, generator, watch = tracing.journal, tracing.generator, tracing.watch
        python_state = watch and (watch.snapshot(), len(watch.draws.found))
        while True:
            journal: dict[int, tuple[Tracer, Value]] = {}
            tracing.journal = journal
            try:
                with emitting(self.origin):
                    states, outputs = attempt()
            finally:
                tracing.journal = outer
                if watch is not None:
                    watch.forbid_changes_since(*python_state, f"`{self.origin.op}`")
            changed = [(tracer, old) for tracer, old in journal.values() if tracer._born < since]
            for tracer, old in changed:
                tracer._value = old
            if len(changed) == len(self.written):
                self.enter(states)
                return states, outputs
            self.written, tracing.generator = [tracer for tracer, _ in changed], generator


def cond(flag: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if (tracing := current_tracing()) is None or not isinstance(flag, (Array, Tracer)):
        results = if_true() if _holds(flag) else if_false()
        return _copies(results) if isinstance(flag, Array) else results
    bodies = _Bodies(tracing, "cond")

    def attempt() -> tuple[list[Value], list[Value]]:
        before = bodies.state()

        def branch(function: Callable[[], Any]) -> list[Value]:
            bodies.enter(before)
            bodies.results = function()
            return bodies.values("a branch's results", bodies.results) + bodies.state()

        test = _truth(bodies.values("a condition", flag)[0])
        return p.cond(test, lambda: branch(if_true), lambda: branch(if_false)), []

    results = bodies.run(attempt)[0]
    return bodies.wrap(bodies.results, results)


def foreach(body: Callable[[Any, Any], Any], data: Any, states: Any) -> tuple[Any, Any]:
    sequences = _arrays("the data", data)
    if not sequences or any(x.ndim == 0 or x.shape[0] != sequences[0].shape[0] for x in sequences):
        raise ShapeError(
            f"foreach: expected data of one length, but got the shapes {[x.shape for x in sequences]}"
        )
    if (tracing := current_tracing()) is None:
        steps, data, states = [], _copies(data), _copies(states)
        sequences = leaves(data)
        for i in range(sequences[0].shape[0]):
            outputs, states = _copies(body(_like(data, [_row(x, i) for x in sequences]), states))
            steps.append(outputs)
        if steps:
            return _gathered(steps, len(steps)), states
        return _blank_outputs(lambda: foreach(body, data, states)), states
    bodies = _Bodies(tracing, "foreach")

    def step(current: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        bodies.enter(current)
        outputs, new = bodies.results = body(bodies.wrap(data, rows), bodies.wrap(states, current))
        return bodies.values("the states", new) + bodies.state(), bodies.values("a step's outputs", outputs)

    first, rows = bodies.values("the states", states), bodies.values("the data", data)
    last, outputs = bodies.run(lambda: p.scan(step, first + bodies.state(), rows))
    return bodies.wrap(bodies.results[0], outputs), bodies.wrap(bodies.results[1], last)


def while_loop(
    goes_on: Callable[..., Any], body: Callable[..., Any], states: Any, limit: Any
) -> tuple[Any, Any]:
    def spread(current: Any) -> Sequence[Any]:
        return current if isinstance(current, (list, tuple)) else [current]

    if (tracing := current_tracing()) is None:
        steps: list[Any] = []
        states = _copies(states)
        while len(steps) < limit and _holds(goes_on(*spread(states))):
            outputs, states = _copies(body(*spread(states)))
            steps.append(outputs)
        if steps:
            return _gathered(steps, limit), states
        if not any(getattr(x, "_numpy", False) for x in leaves(states)):
            return [], states  # Programs written for MXNet count on it.
        return _blank_outputs(lambda: while_loop(lambda *_: False, body, states, limit)), states
    bodies = _Bodies(tracing, "while_loop")

    def test(current: list[Value]) -> Value:
        bodies.enter(current)
        given = bodies.wrap(states, current)
        flag = goes_on(*spread(given))
        current[:] = bodies.values("the states", given) + bodies.state()
        return _truth(
            bodies.values("a condition", flag)[0]
            if isinstance(flag, (Array, Tracer))
            else p.scalar(bool(flag), first[0].dtype)
        )

    def step(current: list[Value]) -> tuple[list[Value], list[Value]]:
        bodies.enter(current)
        outputs, new = bodies.results = body(*spread(bodies.wrap(states, current)))
        return bodies.values("the states", new) + bodies.state(), bodies.values("a step's outputs", outputs)

    first = bodies.values("the states", states)
    last, outputs = bodies.run(lambda: p.while_loop(test, step, first + bodies.state(), limit))
    return bodies.wrap(bodies.results[0], outputs), bodies.wrap(bodies.results[1], last)
