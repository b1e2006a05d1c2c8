"""Rules for recurrent layers.

The usual ones become `recurrence`, and the rest a loop over ONNX's formulas.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .... import primitives as p
from ....graph import Value
from ....graph.dtype import int64
from ....ops.arguments import choice, require
from .rules import OPERATORS, rule

Activation = Callable[[Value], Value]
_DEFAULTS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# By operator and activations: the mode of `recurrence`, and where ONNX keeps each of its gates.
_MODES = {
    ("RNN", "tanh"): ("rnn_tanh", [0]),
    ("RNN", "relu"): ("rnn_relu", [0]),
    ("GRU", "sigmoid", "tanh"): ("gru", [1, 0, 2]),
    ("LSTM", "sigmoid", "tanh", "tanh"): ("lstm", [0, 2, 3, 1]),
}
_ACTIVATIONS = "Relu Tanh Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus".split()


def _parts(x: Value, count: int, axis: int = -1) -> list[Value]:
    width = x.shape[axis] // count
    return [p.narrow(x, axis, i * width, width) for i in range(count)]


def _row(x: Value, i: int) -> Value:
    return p.reshape(p.narrow(x, 0, i, 1), x.shape[1:])


def _activation(name: str, extras: dict[str, list[float]], clip: float | None) -> Activation:
    found = OPERATORS[choice("activations", name, {key.lower(): key for key in _ACTIVATIONS})]
    assert found is not None
    given = {key: values.pop(0) for key, values in extras.items() if values and key in found.parameters}
    return lambda x: found.function(x if clip is None else p.clamp(x, -clip, clip), **given)


def _advance(
    op: str,
    fed: Value,
    state: Sequence[Value],
    r: Value,
    bias: Value,
    fs: Sequence[Activation],
    **options: Any,
) -> list[Value]:
    h, looped = state[0], p.linear(state[0], r, bias)
    if op == "RNN":
        return [fs[0](fed + looped)]
    if op == "GRU":
        update, reset = map(fs[0], _parts(fed + looped, 3)[:2])
        if options["linear_before_reset"]:
            recalled = reset * _parts(looped, 3)[2]
        else:
            recalled = p.linear(reset * h, _parts(r, 3, 0)[2], _parts(bias, 3)[2])
        return [(1 - update) * fs[1](_parts(fed, 3)[2] + recalled) + update * h]
    admit, show, keep, candidate = _parts(fed + looped, 4)
    peep: Any = [0] * 3 if options["peepholes"] is None else _parts(options["peepholes"], 3)
    admit = fs[0](admit + state[1] * peep[0])
    keep = 1 - admit if options["input_forget"] else fs[0](keep + state[1] * peep[2])
    cell = keep * state[1] + admit * fs[1](candidate)
    return [fs[0](show + cell * peep[1]) * fs[2](cell), cell]


def _loop(
    advance: Callable[..., list[Value]],
    fed: Value,
    state: Sequence[Value],
    lengths: Value | None,
    reverse: bool,
) -> list[Value]:
    def step(state: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        new = advance(rows[0], state)
        if lengths is None:
            return new, new[:1]
        live = rows[1] < p.along(lengths, 0, 2)
        return [p.where(live, a, b) for a, b in zip(new, state)], [p.where(live, new[0], 0)]

    last, outputs = p.scan(step, state, [fed, p.iota(fed.shape[0])], reverse=reverse)
    return [*outputs, *last]


def _layer(
    op: str,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    require(
        x.ndim == w.ndim == r.ndim == 3 and x.shape[2] == w.shape[2],
        f"expected X, W and R of 3 axes, and X as wide as W, but got {x.shape}, {w.shape} and {r.shape}",
    )
    ways = choice(
        "direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    require(hidden_size in (0, r.shape[-1]), f"`hidden_size` is {hidden_size}, but R has the shape {r.shape}")
    require(w.shape[0] == len(ways), f"`direction` is {direction}, but W has the shape {w.shape}")
    require(op == "LSTM" or not input_forget, "only LSTM has `input_forget`")
    require(op == "GRU" or not linear_before_reset, "only GRU has `linear_before_reset`")
    x = p.move_axis(x, choice("layout", layout, (0, 1)), 0)
    zeros = p.full((len(ways), x.shape[1], r.shape[2]), 0, x.dtype)
    first = [zeros if s is None else p.move_axis(s, layout, 0) for s in ([h, c] if op == "LSTM" else [h])]
    for given in first:
        require(
            given.shape == zeros.shape, f"expected initial states of {zeros.shape}, but got {given.shape}"
        )
    bias = p.full((len(ways), 2 * r.shape[1]), 0, x.dtype) if bias is None else bias
    lengths = None if lengths is None else p.cast(lengths, int64)
    extras, count = {"alpha": list(activation_alpha), "beta": list(activation_beta)}, len(_DEFAULTS[op])
    # RNN's default names two activations whatever the direction, and exporters copy that.
    allowed = (0, count * len(ways), 2) if op == "RNN" else (0, count * len(ways))
    require(len(activations) in allowed, f"expected {count * len(ways)} activations, but got {activations}")
    is_usual = (
        peepholes is None and clip is None and not input_forget and (op != "GRU" or linear_before_reset)
    )
    results = []
    for i, reverse in enumerate(ways):
        names = [name.lower() for name in activations[i * count : (i + 1) * count]] or _DEFAULTS[op]
        weights, state = [_row(w, i), _row(r, i), *_parts(_row(bias, i), 2)], [_row(s, i) for s in first]
        if is_usual and (op, *names) in _MODES:
            mode, order = _MODES[(op, *names)]
            weights = [p.concat([_parts(v, len(order), 0)[gate] for gate in order], 0) for v in weights]
            rest = state if lengths is None else [*state, lengths]
            results.append(p.recurrence(x, *weights, *rest, mode=mode, reverse=reverse))
            continue
        advance = functools.partial(
            _advance,
            op,
            r=weights[1],
            bias=weights[3],
            fs=[_activation(name, extras, clip if j < 2 else None) for j, name in enumerate(names)],
            peepholes=None if peepholes is None else _row(peepholes, i),
            input_forget=input_forget,
            linear_before_reset=linear_before_reset,
        )
        results.append(_loop(advance, p.linear(x, weights[0], weights[2]), state, lengths, reverse))
    y, *last = (p.concat([p.reshape(v, (1, *v.shape)) for v in both], 0) for both in zip(*results))
    return [
        p.transpose(y, (2, 1, 0, 3) if layout else (1, 0, 2, 3)),
        *(p.move_axis(s, 0, layout) for s in last),
    ]


for _op in _DEFAULTS:
    rule(_op)(functools.partial(_layer, _op))
