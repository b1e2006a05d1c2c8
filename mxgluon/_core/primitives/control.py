"""Branches and loops. Their bodies are graphs of their own, whose last inputs are the outer values they read.

A gradient runs the body again rather than keep its intermediate values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import DTypeError, ShapeError
from ..graph import Graph, Size, Type, Value, active_trace, extract, inline, next_serial
from ..graph.dtype import boolean, int64
from .base import primitive
from .elementwise import bit_and
from .gradients import stop_gradient
from .layout import reshape, zeros_like
from .presence import Flagged, absent
from .pullback import MAYBE, NEVER, Kinds, Parts, Pullback, joined, kinds_of, packed, unpacked
from .sources import scalar

Values = Sequence[Value]


def _fresh(values: Sequence[Value | Type]) -> list[Value]:
    return [Value(value.shape, value.dtype) for value in values]


def _close(parameters: Values, bodies: Sequence[Values], since: int) -> tuple[list[Graph], list[Value]]:
    """Makes a graph of each body.

    What they read from before the serial number `since` becomes further inputs.
    """
    outputs = [y for body in bodies for y in body]
    _, found = Graph.search(outputs, lambda value: value.node is None or value.node.serial < since)
    own = set(parameters)
    outer = [value for value in found if value not in own]
    return [extract([*parameters, *outer], body) for body in bodies], outer


def _check_alike(what: str, first: Values, second: Values) -> None:
    if len(first) != len(second) or any(a.shape != b.shape for a, b in zip(first, second, strict=True)):
        raise ShapeError(f"{what} must have the same shapes, but got {list(first)} and {list(second)}")
    if any(a.dtype is not b.dtype for a, b in zip(first, second, strict=True)):
        raise DTypeError(f"{what} must have the same dtypes, but got {list(first)} and {list(second)}")


def _flag(value: Value) -> Value:
    if value.dtype is not boolean:
        raise DTypeError(f"expected a bool condition, but got {value.dtype}")
    if value.size != 1:
        raise ShapeError(f"expected a condition of one element, but got the shape {value.shape}")
    return reshape(value, ())


@primitive
def cond_p(flag: Value, *operands: Value, branches: tuple[Graph, Graph]) -> list[Type]:
    return [y.type for y in branches[0].outputs]


@cond_p.define_gradient
def _(
    heads: Parts, wanted: Sequence[bool], flag: Value, *operands: Value, branches: tuple[Graph, Graph]
) -> Parts:
    since = next_serial()
    pullbacks = [Pullback(branch, kinds_of(heads), wanted[1:]) for branch in branches]
    kinds = joined(pullbacks[0].kinds, pullbacks[1].kinds)
    results = _cond(flag, [packed(pullback(operands, heads), kinds) for pullback in pullbacks], since)
    return [absent(flag), *unpacked(results, kinds, operands)]


def _cond(flag: Value, results: Sequence[Values], since: int) -> list[Value]:
    branches, outer = _close([], results, since)
    return list(cond_p(flag, *outer, branches=tuple(branches)))


def cond(flag: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> list[Value]:
    """The values of one of two functions, chosen by a bool. Only that one runs."""
    flag, since, trace = _flag(flag), next_serial(), active_trace()
    start, results, ends = trace.generator, [], []
    for branch in if_true, if_false:
        trace.generator = start
        results.append(list(branch()))
        ends.append(trace.generator)
    _check_alike("the results of the two branches", *results)
    if ends[0] == ends[1]:
        return _cond(flag, results, since)
    # Later draws follow on from those of the branch that runs.
    reserved = max(streams for streams, _ in ends)
    for values, (streams, offset) in zip(results, ends, strict=True):
        values.append(scalar(streams - reserved, int64) if offset is None else offset + (streams - reserved))
    *taken, offset = _cond(flag, results, since)
    trace.generator = reserved, stop_gradient(offset)
    return taken


@primitive
def scan_p(
    *inputs: Value, body: Graph, states: int, sequences: int, length: Size, reverse: bool, stops: bool
) -> list[Type]:
    """Takes states, sequences and outer values; gives the last states, and the body's other outputs stacked.

    The body takes the states, one row of each sequence, and the outer values. With `stops`, the first state
    is a bool, and once it is false the body keeps the states and gives zeros, so that a back end may leave
    early.
    """
    return [x.type for x in inputs[:states]] + [
        Type((length, *y.shape), y.dtype) for y in body.outputs[states:]
    ]


def _step_pullback(body: Graph, heads: Kinds, wanted: Sequence[bool], states: int) -> tuple[Pullback, Kinds]:
    """A pullback that suits every step, and the kinds of its heads, which states pass from step to step."""
    some_given = True
    while True:
        step = Pullback(body, heads, wanted, some_given)
        if (later := [*joined(heads[:states], step.kinds[:states]), *heads[states:]]) != heads:
            heads = later
        elif some_given and not step.leaves_some(states):
            some_given = False
        else:
            return step, heads


@scan_p.define_gradient
def _(
    heads: Parts,
    wanted: Sequence[bool],
    *inputs: Value,
    body: Graph,
    states: int,
    sequences: int,
    **attrs: Any,
) -> Parts:
    end, length = states + sequences, attrs["length"]
    initial, rows, outer = inputs[:states], inputs[states:end], inputs[end:]
    if not length > 0:
        return [*heads[:states], *map(absent, inputs[states:])]
    # A state may come to vary, although it does not at first.
    integers = any(x.dtype.is_integer and varies for x, varies in zip(inputs, wanted, strict=True))
    carried = [x.dtype.is_float or (integers and x.dtype.is_integer) for x in initial]
    step, kinds = _step_pullback(body, kinds_of(heads), [*carried, *wanted[states:]], states)
    first = packed(heads[:states], kinds[:states])
    stacked = [i for i in range(states, len(heads)) if kinds[i] != NEVER]
    found = [i for i in range(states, len(inputs)) if step.kinds[i] != NEVER]
    per_row, summed = [i for i in found if i < end], [i for i in found if i >= end]
    uncertain = [i for i in found if step.kinds[i] == MAYBE]

    def remember(state: Values, row: Values) -> tuple[Values, Values]:
        return inline(body, [*state, *row, *outer])[:states], state

    def step_back(totals: Values, row: Values) -> tuple[Values, Values]:
        given = [*unpacked(totals[: len(first)], kinds[:states], initial), *heads[states:]]
        for i, head in zip(stacked, row[end:], strict=True):
            given[i] = Flagged(head, heads[i].flag)
        parts, earlier = step([*row[:end], *outer], given), iter(totals[len(first) :])
        sums = [next(earlier) + parts[i].value for i in summed]
        sums += [next(earlier) | parts[i].flag for i in uncertain]
        return [*packed(parts[:states], kinds[:states]), *sums], [parts[i].value for i in per_row]

    history = _scan(remember, initial, rows, length, attrs["reverse"])[1]
    start = [*first, *(zeros_like(inputs[i]) for i in summed), *(scalar(0, boolean) for _ in uncertain)]
    backwards = [*history, *rows, *(heads[i].value for i in stacked)]
    totals, stacks = _scan(step_back, start, backwards, length, not attrs["reverse"])
    last, rest = unpacked(totals[: len(first)], kinds[:states], initial), iter(totals[len(first) :])
    values = {i: x.value for i, x in enumerate(last)} | dict(zip(per_row, stacks)) | dict(zip(summed, rest))
    flags = {i: x.flag for i, x in enumerate(last)} | dict(zip(uncertain, rest))
    return [
        absent(x) if kind == NEVER else Flagged(values[i], flags[i] if kind == MAYBE else scalar(1, boolean))
        for i, (x, kind) in enumerate(zip(inputs, step.kinds, strict=True))
    ]


cond_p.has_bodies = scan_p.has_bodies = True

Body = Callable[[list[Value], list[Value]], tuple[Values, Values]]


def _scan(
    body: Body, states: Values, sequences: Values, length: Size, reverse: bool, stops: bool = False
) -> tuple[list[Value], list[Value]]:
    since = next_serial()
    parameters = _fresh([*states, *(Type(x.shape[1:], x.dtype) for x in sequences)])
    new_states, outputs = body(parameters[: len(states)], parameters[len(states) :])
    _check_alike("a loop's states before and after a step", states, new_states)
    (graph,), outer = _close(parameters, [[*new_states, *outputs]], since)
    counts = {"states": len(states), "sequences": len(sequences), "length": length}
    results = scan_p(*states, *sequences, *outer, body=graph, reverse=reverse, stops=stops, **counts)
    return list(results[: len(states)]), list(results[len(states) :])


def scan(
    body: Body,
    states: Values,
    sequences: Values = (),
    length: Size | None = None,
    reverse: bool = False,
    stops: bool = False,
) -> tuple[list[Value], list[Value]]:
    """Runs `states, outputs = body(states, rows)` for each row of `sequences`, or `length` times.

    Gives the last states, and each output stacked. With `reverse` the rows are visited from the last, and the
    outputs still line up with them. The body may read outer values, and states keep their shapes and dtypes.
    """
    if length is None:
        length = sequences[0].shape[0] if sequences and sequences[0].ndim else 0
    if any(x.ndim == 0 or x.shape[0] != length for x in sequences):
        raise ShapeError(
            f"expected sequences of one length, but got the shapes {[x.shape for x in sequences]}"
        )
    trace = active_trace()
    first_stream, outer_offset = trace.generator
    is_regular = not stops  # whether the number of draws is known beforehand

    def counting(state: list[Value], row: list[Value]) -> tuple[Values, Values]:
        # Each step draws the random streams that it would in an unrolled loop.
        nonlocal is_regular
        trace.stream_offset = state[-1]
        try:
            new_states, outputs = body(state[:-1], row)
            offset = trace.stream_offset
        finally:
            trace.stream_offset = outer_offset
        drawn = trace.streams - first_stream
        is_regular = is_regular and offset is state[-1]
        return [*new_states, offset + drawn if drawn else offset], outputs

    offset = scalar(0, int64) if outer_offset is None else outer_offset
    last, outputs = _scan(counting, [*states, offset], sequences, length, reverse, stops)
    if trace.streams > first_stream:
        reserved = (trace.streams - first_stream) * int(length)
        offset_after = outer_offset if is_regular else stop_gradient(last[-1] - reserved)
        trace.generator = first_stream + reserved, offset_after
    return last[:-1], outputs


def while_loop(
    goes_on: Callable[[list[Value]], Value],
    body: Callable[[list[Value]], tuple[Values, Values]],
    states: Values,
    limit: Size,
) -> tuple[list[Value], list[Value]]:
    """Runs `states, outputs = body(states)` while `goes_on(states)`, at most `limit` times.

    Gives the last states, and each output stacked to `limit` rows, with zeros after the last step.
    `goes_on` may change states too, by replacing them in its list.
    """

    def step(state: list[Value], row: list[Value]) -> tuple[Values, Values]:
        current = state[1:]
        active = bit_and(state[0], _flag(goes_on(current)))
        if changed := [i for i, x in enumerate(current) if x is not state[1 + i]]:
            # Once the loop has ended, it is tested no more.
            new, old = [current[i] for i in changed], [state[1 + i] for i in changed]
            for i, x in zip(changed, cond(state[0], lambda: new, lambda: old), strict=True):
                current[i] = x
        made: list[Value] = []

        def advance() -> Values:
            new_states, outputs = body(current)
            _check_alike("a loop's states before and after a step", current, new_states)
            made.extend(outputs)
            return [*new_states, *outputs]

        results = cond(active, advance, lambda: [*current, *map(zeros_like, made)])
        return [active, *results[: len(current)]], results[len(current) :]

    last, outputs = scan(step, [scalar(1, boolean), *states], length=limit, stops=True)
    return last[1:], outputs
