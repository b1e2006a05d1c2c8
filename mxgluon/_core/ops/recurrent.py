"""Stacks of recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Shape, Size, Value, product
from ..graph.dtype import int64
from .arguments import ArgumentError, choice
from .network import drop
from .settings import check_rank, check_shape, optional_input

_PARTS = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight")


def _layer_shapes(
    data: Any, state_size: int, num_layers: int, bidirectional: bool, mode: str, projection_size: int | None
) -> list[list[Shape]]:
    """The shapes of `_PARTS`, for each direction of each layer."""
    check_rank("data (time, batch, features)", data, 3)
    return _shapes_for(data.shape[2], state_size, num_layers, bidirectional, mode, projection_size)


def _shapes_for(
    features: Size,
    state_size: int,
    num_layers: int,
    bidirectional: bool,
    mode: str,
    projection_size: int | None,
) -> list[list[Shape]]:
    rows = choice("mode", mode, p.GATES) * state_size
    if state_size < 1 or num_layers < 1:
        raise ArgumentError(
            f"expected a positive state_size and num_layers, but got {state_size} and {num_layers}"
        )
    if projection_size and mode != "lstm":
        raise ArgumentError(f"only the mode 'lstm' has a projection, but got {mode!r}")
    directions, width = 1 + bool(bidirectional), projection_size or state_size
    projection: list[Shape] = [(width, state_size)] if projection_size else []
    inputs: list[Size] = [features] * directions + [width * directions] * (directions * (num_layers - 1))
    return [[(rows, size), (rows, width), (rows,), (rows,), *projection] for size in inputs]


def packed_shapes(
    features: int,
    state_size: int,
    num_layers: int,
    bidirectional: bool,
    mode: str,
    projection_size: int | None = None,
) -> dict[str, Any]:
    """The shapes in `RNN`'s vector, in its order, under names such as "l0_i2h_weight"."""
    layers = _shapes_for(features, state_size, num_layers, bidirectional, mode, projection_size)
    places = (f"{side}{layer}" for layer in range(num_layers) for side in "lr"[: 1 + bool(bidirectional)])
    shapes = [(f"{place}_{x}", shape) for place, own in zip(places, layers) for x, shape in zip(_PARTS, own)]
    return dict(sorted(shapes, key=lambda pair: len(pair[1]) == 1))


def packed_features(size: int, *layers: Any) -> int:
    """The width of the data that a vector of this size is for. `layers` are as for `packed_shapes`."""
    fixed, with_one = (sum(map(math.prod, packed_shapes(n, *layers).values())) for n in (0, 1))
    features, remainder = divmod(size - fixed, with_one - fixed)
    if remainder or features < 1:
        raise ShapeError(
            f"a vector of {size} elements fits no {layers[3]} of {layers[1]} x {layers[0]} units"
        )
    return features


def unpacked(vector: Any, *layers: Any) -> dict[str, Any]:
    """The parts of an array that is `RNN`'s vector, by name. `layers` are as for `packed_shapes`."""
    parts, start = {}, 0
    for name, shape in packed_shapes(packed_features(vector.size, *layers), *layers).items():
        parts[name] = vector[start : (start := start + math.prod(shape))].reshape(shape)
    return parts


def _state_shapes(data: Any, layers: list[list[Shape]], state_size: int, mode: str) -> list[Shape]:
    sizes = [layers[0][1][1], state_size][: 1 + (mode == "lstm")]
    return [(len(layers), data.shape[1], size) for size in sizes]


def _result_names(given: Mapping[str, Any]) -> Sequence[str]:
    count = 1 if not given.get("state_outputs", True) else 3 if given["mode"] == "lstm" else 2
    return ("output", "state_output", "statecell_output")[:count]


@op(name="_rnn_layers", results=_result_names)
def rnn_layers(
    data: Value,
    weights: Sequence[Value],
    states: Sequence[Value | None] | None = None,
    sequence_length: Value | None = None,
    *,
    state_size: int,
    num_layers: int = 1,
    bidirectional: bool = False,
    mode: str = "lstm",
    dropout: float = 0.0,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
) -> list[Value]:
    """`RNN` with its weights apart. Gives the outputs and then the last states. Missing states are zero.

    For each direction of each layer in turn, `weights` holds i2h_weight, h2h_weight, i2h_bias, h2h_bias and,
    with a projection, h2r_weight.
    """
    layers = _layer_shapes(data, state_size, num_layers, bidirectional, mode, projection_size)
    parts, directions = len(layers[0]), 1 + bool(bidirectional)
    if len(weights) != parts * len(layers):
        raise ArgumentError(f"expected {parts * len(layers)} weights and biases, but got {len(weights)}")
    shapes = _state_shapes(data, layers, state_size, mode)
    if states is not None and len(states) != len(shapes):
        raise ArgumentError(f"the mode {mode!r} has {len(shapes)} state(s), but got {len(states)}")
    first = []
    for state, shape in zip(states or [None] * len(shapes), shapes):
        first.append(p.full(shape, 0, data.dtype) if state is None else state)
        check_shape("a state (layers * directions, batch, units)", first[-1], shape)
    lengths = [] if sequence_length is None else [p.cast(sequence_length, int64)]
    for length in lengths:
        check_shape("sequence_length", length, data.shape[1:2])
        # Padding may hold anything, and a NaN there would reach the weights' gradients.
        data = p.where(p.along(p.iota(data.shape[0]), 0, 3) < p.along(length, 1, 3), data, 0)
    limit = _cell_limit(mode, lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)

    def run(x: Value, index: int) -> Sequence[Value]:
        own = weights[index * parts : (index + 1) * parts]
        for name, weight, shape in zip(_PARTS, own, layers[index]):
            check_shape(
                f"{'lr'[index % directions]}{index // directions}_{name} for the data {x.shape}",
                weight,
                shape,
            )
        start = [p.reshape(p.narrow(state, 0, index, 1), state.shape[1:]) for state in first]
        inputs, reverse = [x, *own[:4], *start, *lengths], bool(index % directions)
        extras: Any = ({"projection": own[4]} if projection_size else {}) | (
            {"limit": limit} if limit else {}
        )
        return (p.run_cell if extras else p.recurrence)(*inputs, mode=mode, reverse=reverse, **extras)

    last: list[Sequence[Value]] = []
    for layer in range(num_layers):
        x = drop(data, dropout) if layer else data
        results = [run(x, layer * directions + direction) for direction in range(directions)]
        data = p.concat([result[0] for result in results], 2)
        last += [result[1:] for result in results]
    return [data, *(p.concat([p.reshape(x, (1, *x.shape)) for x in column], 0) for column in zip(*last))]


def _cell_limit(mode: str, low: Any, high: Any, clip_nan: bool) -> Any:
    if low is None and high is None:
        return None
    if mode != "lstm" or low is None or high is None:
        raise ArgumentError(
            f"clipping needs the mode 'lstm' and both bounds, but got {mode!r}, {low} and {high}"
        )
    return lambda cell: p.clip(p.where(p.ne(cell, cell), low, cell) if clip_nan else cell, low=low, high=high)


def _packed_size(layers: list[list[Shape]]) -> Size:
    return sum(product(shape) for layer in layers for shape in layer)


def _unpack(parameters: Value, layers: list[list[Shape]]) -> list[Value]:
    size = _packed_size(layers)
    if parameters.size != size:
        raise ShapeError(f"these layers and this data need {size} parameters, but got {parameters.shape}")
    flat, shapes = p.reshape(parameters, (size,)), [shape for layer in layers for shape in layer]
    found: dict[int, Value] = {}
    offset: Size = 0
    for i in sorted(range(len(shapes)), key=lambda i: len(shapes[i]) == 1):
        found[i] = p.reshape(p.narrow(flat, 0, offset, product(shapes[i])), shapes[i])
        offset = offset + found[i].size
    return [found[i] for i in range(len(shapes))]


def _packed_weights(
    data: Any,
    state_size: int,
    num_layers: int,
    bidirectional: bool,
    mode: str,
    projection_size: int | None,
    use_sequence_length: bool,
    **_: Any,
) -> dict[str, Any]:
    layers = _layer_shapes(data, state_size, num_layers, bidirectional, mode, projection_size)
    states = dict(zip(("state", "state_cell"), _state_shapes(data, layers, state_size, mode)))
    lengths = {"sequence_length": data.shape[1:2]} if use_sequence_length else {}
    return {"parameters": (_packed_size(layers),), **states, **lengths}


@op(weights=_packed_weights, results=_result_names)
def RNN(
    data: Value,
    parameters: Value,
    state: Value | None = None,
    state_cell: Value | None = None,
    sequence_length: Value | None = None,
    state_size: int = 0,
    num_layers: int = 1,
    bidirectional: bool = False,
    mode: str | None = None,
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> Any:
    """Runs "rnn_relu", "rnn_tanh", "gru" or "lstm" layers over data of shape (time, batch, features).

    `parameters` is one vector: every layer's and direction's input, state and projection weights, and then
    their input and state biases. States are (layers * directions, batch, units), and `state_outputs` returns
    the last ones after the outputs. `p` is the dropout between layers. Outputs beyond a `sequence_length` are
    zero.
    """
    if mode != "lstm" and sequence_length is None:  # Inputs come by position, and only an LSTM has a cell.
        sequence_length = state_cell
    results = rnn_layers.body(
        data,
        _unpack(
            parameters, _layer_shapes(data, state_size, num_layers, bidirectional, str(mode), projection_size)
        ),
        [state, state_cell] if mode == "lstm" else [state],
        optional_input("sequence_length", sequence_length, "use_sequence_length", use_sequence_length),
        state_size=state_size,
        num_layers=num_layers,
        bidirectional=bidirectional,
        mode=mode,
        dropout=p,
        projection_size=projection_size,
        lstm_state_clip_min=lstm_state_clip_min,
        lstm_state_clip_max=lstm_state_clip_max,
        lstm_state_clip_nan=lstm_state_clip_nan,
    )
    return results if state_outputs else results[0]
