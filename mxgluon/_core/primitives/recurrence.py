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
from .elementwise import relu, sigmoid, tanh, where
from .layout import concat, narrow, reshape, zeros_like
from .products import linear, matmul, swap
from .reduction import reduce
from .sources import iota

__all__ = ["GATES", "recurrence", "run_cell"]

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
Values = Sequence[Value]


def _over_time(
    step: Callable[[Values, Values], tuple[Values, Values]], state: Values, inputs: Values, reverse: bool
) -> tuple[Values, Values]:
    with Trace().activated():  # Definitions and gradients expand after the trace has ended.
        return scan(step, state, inputs, reverse=reverse)


def _gates(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [narrow(x, -1, i * width, width) for i in range(count)]


def _lstm_gates(fed: Value, looped: Value) -> list[Value]:
    sums = (a + b for a, b in zip(_gates(fed, 4), _gates(looped, 4)))
    return [activate(x) for activate, x in zip((sigmoid, sigmoid, tanh, sigmoid), sums)]


def _gru_gates(fed: Value, looped: Value) -> list[Value]:
    (fed_r, fed_z, fed_n), (looped_r, looped_z, looped_n) = _gates(fed, 3), _gates(looped, 3)
    reset = sigmoid(fed_r + looped_r)
    return [reset, sigmoid(fed_z + looped_z), tanh(fed_n + reset * looped_n), looped_n]


def _advance(mode: str, fed: Value, looped: Value, state: Values, limit: Callable[[Value], Value]) -> Values:
    if mode == "lstm":
        admit, keep, candidate, show = _lstm_gates(fed, looped)
        cell = limit(keep * state[1] + admit * candidate)
        return show * tanh(cell), cell
    if mode == "gru":
        _, update, candidate, _ = _gru_gates(fed, looped)
        return [candidate + update * (state[0] - candidate)]
    return [(relu if mode == "rnn_relu" else tanh)(fed + looped)]


def _retreat(
    mode: str, fed: Value, looped: Value, before: Values, gs: Values
) -> tuple[Value, Value, list[Any]]:
    """The gradient of `_advance`: for `fed`, for `looped`, and what reaches each old state directly."""
    if mode == "lstm":
        admit, keep, candidate, show = _lstm_gates(fed, looped)
        squashed = tanh(keep * before[1] + admit * candidate)
        g_cell = gs[1] + gs[0] * show * (1 - squashed * squashed)
        parts = [
            g_cell * candidate * admit * (1 - admit),
            g_cell * before[1] * keep * (1 - keep),
            g_cell * admit * (1 - candidate * candidate),
            gs[0] * squashed * show * (1 - show),
        ]
        g_gates = concat(parts, -1)
        return g_gates, g_gates, [None, g_cell * keep]
    if mode == "gru":
        reset, update, candidate, looped_n = _gru_gates(fed, looped)
        g_candidate = gs[0] * (1 - update) * (1 - candidate * candidate)
        shared = [
            g_candidate * looped_n * reset * (1 - reset),
            gs[0] * (before[0] - candidate) * update * (1 - update),
        ]
        return (
            concat([*shared, g_candidate], -1),
            concat([*shared, g_candidate * reset], -1),
            [gs[0] * update],
        )
    h = _advance(mode, fed, looped, before, lambda x: x)[0]
    g_sum = where(h > 0, gs[0], 0) if mode == "rnn_relu" else gs[0] * (1 - h * h)
    return g_sum, g_sum, [None]


def _split(mode: str, rest: Values) -> tuple[Values, Value | None]:
    count = 1 + (mode == "lstm")
    return rest[:count], rest[count] if len(rest) > count else None


def _live_steps(x: Value, lengths: Value | None) -> list[Value]:
    """A (time, batch, 1) mask of the steps within each length, if there are lengths."""
    if lengths is None:
        return []
    return [reshape(iota(x.shape[0]), (x.shape[0], 1, 1)) < reshape(lengths, (x.shape[1], 1))]


def run_cell(
    x: Value,
    w_input: Value,
    w_state: Value,
    b_input: Value,
    b_state: Value,
    *rest: Value,
    mode: str,
    reverse: bool,
    projection: Value | None = None,
    limit: Callable[[Value], Value] = lambda cell: cell,
) -> list[Value]:
    """The definition of `recurrence`. An LSTM may also project its output, and `limit` its cell."""
    first, lengths = _split(mode, rest)

    def step(state: Values, rows: Values) -> tuple[Values, Values]:
        looped = linear(state[0], w_state, b_state)
        h, *cell = _advance(mode, rows[0], looped, state, limit)
        y = h if projection is None else linear(h, projection)
        new = [y, *cell]
        if lengths is not None:
            y, new = where(rows[1], y, 0), [where(rows[1], a, b) for a, b in zip(new, state)]
        return new, [y, looped, *new[1:]]

    fed = linear(x, w_input, b_input)
    last, (y, *kept) = _over_time(step, first, [fed, *_live_steps(x, lengths)], reverse)
    return [y, *last, fed, *kept]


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
    cell. What follows is for the gradient: every step's two products, and for "lstm" its cell.
    """
    first, _ = _split(mode, rest)
    dtype = float_dtype(x, w_input, w_state, b_input, b_state, *first)
    if x.shape[0] < 1:
        raise ShapeError(f"expected at least one time step, but the data has the shape {x.shape}")
    outputs, products = (Type((*x.shape[:2], size), dtype) for size in reversed(w_state.shape))
    return [outputs, *(state.type for state in first), products, products, *[outputs] * (mode == "lstm")]


recurrence.define(run_cell)


def _previous(steps: Value, first: Value, reverse: bool) -> Value:
    """What each step began with, from what each ended with."""
    parts = [reshape(first, (1, *first.shape)), narrow(steps, 0, int(reverse), steps.shape[0] - 1)]
    return concat(parts[::-1] if reverse else parts, 0)


def _plus(a: Value, b: Value | None) -> Value:
    return a if b is None else a + b


@recurrence.define_gradient
def _(
    gs: Any, ys: Values, x: Value, w_input: Value, w_state: Value, *rest: Value, mode: str, reverse: bool
) -> Any:
    first, lengths = _split(mode, rest[2:])
    count, live = len(first), _live_steps(x, lengths)
    fed, looped, *cells = ys[1 + count :]
    before = [_previous(steps, state, reverse) for steps, state in zip([ys[0], *cells], first)]
    if lengths is not None and reverse:  # A short sequence begins part of the way along.
        before[0] = where(_live_steps(x, lengths - 1)[0], before[0], first[0])
    # Only a second derivative sends gradients to the kept products and cells.
    named = dict(y=gs[0], looped=gs[2 + count], cell=gs[-1] if cells else None)
    arriving = {name: g for name, g in named.items() if g is not None}

    def step(g_state: Values, rows: Values) -> tuple[Values, Values]:
        g = dict(zip(arriving, rows[2 + count + len(live) :]))
        g_state = [g_state[0], *(_plus(g_cell, g.get("cell")) for g_cell in g_state[1:])]
        g_new = [_plus(g_state[0], g.get("y")), *g_state[1:]]
        if live:
            g_new = [where(rows[2 + count], part, 0) for part in g_new]
        g_fed, g_looped, direct = _retreat(mode, rows[0], rows[1], rows[2 : 2 + count], g_new)
        g_looped = _plus(g_looped, g.get("looped"))
        g_old = [_plus(matmul(g_looped, w_state), direct[0]), *direct[1:]]
        if live:
            g_old = [part + where(rows[2 + count], 0, idle) for part, idle in zip(g_old, g_state)]
        return g_old, [g_fed] if g_looped is g_fed else [g_fed, g_looped]

    g_last = [zeros_like(state) if g is None else g for g, state in zip(gs[1:], first)]
    g_first, stacked = _over_time(
        step, g_last, [fed, looped, *before, *live, *arriving.values()], not reverse
    )
    g_fed, g_looped = _plus(stacked[0], gs[1 + count]), stacked[-1]

    def for_weight(g: Value, operand: Value) -> Value:
        steps = g.shape[0] * g.shape[1]
        return matmul(swap(reshape(g, (steps, g.shape[2]))), reshape(operand, (steps, operand.shape[2])))

    weights = for_weight(g_fed, x), for_weight(g_looped, before[0])
    biases = reduce(g_fed, "sum", [0, 1]), reduce(g_looped, "sum", [0, 1])
    return [matmul(g_fed, w_input), *weights, *biases, *g_first, *[None] * len(live)]
