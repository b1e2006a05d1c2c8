"""One direction of one recurrent layer, as a composite.

Data is (time, batch, features). The rows of a weight hold its gates in turn: input, forget, candidate and
output for "lstm"; reset, update and candidate for "gru", whose reset gate acts after the recurrent product.

Only the product with the previous state has to run step by step. The inputs' product and, in the gradient,
all the weights' products are each one large matmul outside the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import ShapeError
from ..graph import Trace, Type, Value
from .base import float_dtype, primitive
from .control import scan
from .elementwise import cast, relu, sigmoid, tanh, where
from .layout import concat, narrow, reshape, zeros_like
from .products import linear, matmul, swap
from .reduction import reduce
from .sources import iota

__all__ = ["GATES", "recurrence", "run_cell", "time_loop", "time_loop_grad"]

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
Values = Sequence[Value]


def _over_time(
    step: Callable[[Values, Values], tuple[Values, Values]], state: Values, inputs: Values, reverse: bool
) -> tuple[Values, Values]:
    with Trace().activated():  # Definitions and gradients expand after the trace has ended.
        return scan(step, state, inputs, reverse=reverse)


def _times(x: Value, matrix: Value) -> Value:
    """The product, in the precision of the matrix."""
    return cast(matmul(cast(x, matrix.dtype), matrix), x.dtype)


def _gates(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [narrow(x, -1, i * width, width) for i in range(count)]


def _lstm_gates(sums: Value) -> list[Value]:
    return [activate(x) for activate, x in zip((sigmoid, sigmoid, tanh, sigmoid), _gates(sums, 4))]


def _gru_gates(fed: Value, looped: Value) -> list[Value]:
    (fed_r, fed_z, fed_n), (looped_r, looped_z, looped_n) = _gates(fed, 3), _gates(looped, 3)
    reset = sigmoid(fed_r + looped_r)
    return [reset, sigmoid(fed_z + looped_z), tanh(fed_n + reset * looped_n), looped_n]


def _advance(mode: str, fed: Value, sums: Value, state: Values, limit: Callable[[Value], Value]) -> Values:
    if mode == "lstm":
        admit, keep, candidate, show = _lstm_gates(sums)
        cell = limit(keep * state[1] + admit * candidate)
        return show * tanh(cell), cell
    if mode == "gru":
        _, update, candidate, _ = _gru_gates(fed, sums)
        return [candidate + update * (state[0] - candidate)]
    return [(relu if mode == "rnn_relu" else tanh)(sums)]


def _retreat(
    mode: str, fed: Value, sums: Value, before: Value, gs: Values
) -> tuple[Value, Values, list[Any]]:
    """The gradient of `_advance`: for `sums`, for a GRU's `fed`, and what reaches each old state directly.

    `before` is an LSTM's old cell, or a GRU's old state.
    """
    if mode == "lstm":
        admit, keep, candidate, show = _lstm_gates(sums)
        squashed = tanh(keep * before + admit * candidate)
        g_cell = gs[1] + gs[0] * show * (1 - squashed * squashed)
        parts = [
            g_cell * candidate * admit * (1 - admit),
            g_cell * before * keep * (1 - keep),
            g_cell * admit * (1 - candidate * candidate),
            gs[0] * squashed * show * (1 - show),
        ]
        return concat(parts, -1), [], [None, g_cell * keep]
    if mode == "gru":
        reset, update, candidate, looped_n = _gru_gates(fed, sums)
        g_candidate = gs[0] * (1 - update) * (1 - candidate * candidate)
        shared = [
            g_candidate * looped_n * reset * (1 - reset),
            gs[0] * (before - candidate) * update * (1 - update),
        ]
        g_fed = concat([*shared, g_candidate], -1)
        return concat([*shared, g_candidate * reset], -1), [g_fed], [gs[0] * update]
    h = _advance(mode, fed, sums, [], lambda x: x)[0]
    return where(h > 0, gs[0], 0) if mode == "rnn_relu" else gs[0] * (1 - h * h), [], [None]


def _split(mode: str, rest: Values) -> tuple[Values, Values]:
    """A value for each state, and the lengths if there are any."""
    count = 1 + (mode == "lstm")
    return rest[:count], rest[count:]


def _live_steps(x: Value, lengths: Values) -> list[Value]:
    """A (time, batch, 1) mask of the steps within each length, if there are lengths."""
    return [reshape(iota(x.shape[0]), (x.shape[0], 1, 1)) < reshape(n, (x.shape[1], 1)) for n in lengths]


def _run_steps(
    fed: Value,
    weight: Value,
    bias: Value,
    *rest: Value,
    mode: str,
    reverse: bool,
    projection: Value | None = None,
    limit: Callable[[Value], Value] = lambda cell: cell,
) -> list[Value]:
    first, lengths = _split(mode, rest)

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        sums = _plus(_times(state[0], swap(weight)) + bias, None if mode == "gru" else rows[0])
        h, *cell = _advance(mode, rows[0], sums, state, limit)
        y = h if projection is None else linear(h, projection)
        new = [y, *cell]
        if lengths:
            y, new = where(rows[1], y, 0), [where(rows[1], a, b) for a, b in zip(new, state)]
        return new, [y, sums, *state[1:]]

    last, (y, *kept) = _over_time(step, first, [fed, *_live_steps(fed, lengths)], reverse)
    return [y, *last, *kept]


@primitive
def time_loop(fed: Value, weight: Value, bias: Value, *rest: Value, mode: str, reverse: bool) -> list[Type]:
    """`recurrence` after the inputs' product, which is `fed`. The weight may have a narrower type.

    Further results are for the gradient, and mean nothing beyond a length. They are each step's sums before
    the activations, which for "gru" leave out `fed`, and for "lstm" the cell that each step began with.
    """
    sequence = Type((*fed.shape[:2], weight.shape[1]), fed.dtype)
    return [sequence, *(x.type for x in _split(mode, rest)[0]), fed.type, *[sequence] * (mode == "lstm")]


time_loop.define(_run_steps)


def run_cell(
    x: Value,
    w_input: Value,
    w_state: Value,
    b_input: Value,
    b_state: Value,
    *rest: Value,
    mode: str,
    reverse: bool,
    **extras: Any,
) -> list[Value]:
    """The definition of `recurrence`. An LSTM may also have a `projection`, and a `limit` for its cell."""
    loop = _run_steps if extras else time_loop
    results = loop(linear(x, w_input, b_input), w_state, b_state, *rest, mode=mode, reverse=reverse, **extras)
    return list(results[: 2 + (mode == "lstm")])


@primitive
def recurrence(
    x: Value,
    w_input: Value,
    w_state: Value,
    b_input: Value,
    b_state: Value,
    *rest: Value,
    mode: str,
    reverse: bool,
) -> list[Type]:
    """`rest` is the first state (batch, units), for "lstm" the first cell, and optionally int64 lengths.

    The results are the outputs, which are zero beyond each length, the last state, and for "lstm" the last
    cell.
    """
    first, _ = _split(mode, rest)
    dtype = float_dtype(x, w_input, w_state, b_input, b_state, *first)
    if x.shape[0] < 1:
        raise ShapeError(f"expected at least one time step, but the data has the shape {x.shape}")
    return [Type((*x.shape[:2], w_state.shape[1]), dtype), *(state.type for state in first)]


recurrence.define(run_cell)


def _plus(a: Value, b: Value | None) -> Value:
    return a if b is None else a + b


def _retrace_steps(
    sums: Value,
    weight: Value,
    fed: Value,
    before: Value,
    g_outputs: Value,
    *rest: Value,
    mode: str,
    reverse: bool,
    g_kept: Values = (),
) -> list[Value]:
    """`g_kept` has the gradients of what `time_loop` keeps, which only a second derivative gives."""
    g_last, lengths = _split(mode, rest)
    live = _live_steps(sums, lengths)

    def step(g_state: Values, rows: Values) -> tuple[Values, Values]:
        g_new, arriving = [g_state[0] + rows[3], *g_state[1:]], [*rows[4 + len(live) :], None, None]
        if live:
            g_new = [where(rows[4], part, 0) for part in g_new]
        g_sums, g_fed, direct = _retreat(mode, rows[1], rows[0], rows[2], g_new)
        g_sums = _plus(g_sums, arriving[0])
        g_old = [_plus(_times(g_sums, weight), direct[0]), *(_plus(g, arriving[1]) for g in direct[1:])]
        if live:
            g_old = [part + where(rows[4], 0, idle) for part, idle in zip(g_old, g_state)]
        return g_old, [g_sums, *g_fed]

    sequences = [sums, fed, before, g_outputs, *live, *g_kept]
    g_first, (g_sums, *g_fed) = _over_time(step, g_last, sequences, not reverse)
    return [g_sums, *g_first, *g_fed]


@primitive
def time_loop_grad(
    sums: Value,
    weight: Value,
    fed: Value,
    before: Value,
    g_outputs: Value,
    *rest: Value,
    mode: str,
    reverse: bool,
) -> list[Type]:
    """The gradients of the sums and of the first states, and for "gru" that of `fed`, which only it reads.

    `before` is the cell that each step began with, or else the state. `rest` is the gradients of the last
    states, and the lengths.
    """
    return [sums.type, *(g.type for g in _split(mode, rest)[0]), *[fed.type] * (mode == "gru")]


time_loop_grad.define(_retrace_steps)


def _previous(steps: Value, first: Value, lengths: Values, reverse: bool) -> Value:
    """What each step began with, from what each ended with."""
    parts = [reshape(first, (1, *first.shape)), narrow(steps, 0, int(reverse), steps.shape[0] - 1)]
    shifted = concat(parts[::-1] if reverse else parts, 0)
    if lengths and reverse:  # A short sequence begins part of the way along.
        return where(_live_steps(steps, [lengths[0] - 1])[0], shifted, first)
    return shifted


@time_loop.define_gradient
def _(gs: Any, ys: Values, fed: Value, weight: Value, bias: Value, *rest: Value, **attrs: Any) -> Any:
    first, lengths = _split(attrs["mode"], rest)
    count, is_gru = len(first), attrs["mode"] == "gru"
    sums, *cells = ys[1 + count :]
    states = _previous(ys[0], first[0], lengths, attrs["reverse"])
    heads = [zeros_like(y) if g is None else g for g, y in zip(gs, ys)]
    inputs = [sums, weight, fed if is_gru else sums, cells[0] if cells else states, *heads[: 1 + count]]
    if all(g is None for g in gs[1 + count :]):
        g_sums, *others = time_loop_grad(*inputs, *lengths, **attrs)
    else:
        g_sums, *others = _retrace_steps(*inputs, *lengths, **attrs, g_kept=heads[1 + count :])
    rows = fed.shape[0] * fed.shape[1]
    g_weight = matmul(swap(reshape(g_sums, (rows, fed.shape[2]))), reshape(states, (rows, states.shape[2])))
    g_fed, g_bias = others[count] if is_gru else g_sums, reduce(g_sums, "sum", [0, 1])
    return [g_fed, g_weight, g_bias, *others[:count], *[None] * len(lengths)]
