import numpy

from .case import Case, floats, integers
from .recorded import recorded


def rnn(mode, count, layers=1, directions=1, width=2, **attrs):
    states = [floats(layers * directions, 2, width), floats(layers * directions, 2, 2, seed=1)]
    attrs = dict(
        mode=mode, state_size=2, num_layers=layers, bidirectional=directions == 2, state_outputs=True, **attrs
    )
    return recorded("RNN", [floats(3, 2, 3), floats(count), *states[: 1 + (mode == "lstm")]], attrs)


def tanh_layer(x, w, u, b, c):
    states = [numpy.zeros((x.shape[1], len(b)))]
    for step in x:
        states.append(numpy.tanh(step @ w.T + b + states[-1] @ u.T + c))
    return numpy.stack(states[1:]), states[-1][None]


def sequence(op, **attrs):
    lengths = integers(3 if attrs.get("axis") else 2, low=1, high=3).astype("float32")
    return recorded(op, [floats(3, 2, 2), lengths], dict(use_sequence_length=True, **attrs), wrt=[0])


CASES = [
    rnn("rnn_relu", 14),
    rnn("rnn_tanh", 26, layers=2),
    rnn("gru", 84, directions=2),
    rnn("lstm", 240, layers=2, directions=2),
    rnn("lstm", 56),
    Case(
        "_rnn_layers",
        [floats(3, 2, 3), floats(2, 3), floats(2, 2), floats(2), floats(2, seed=1)],
        reference=tanh_layer,
        call=lambda op, x, *weights: op(x, weights, state_size=2, mode="rnn_tanh"),
    ),
    sequence("SequenceMask", value=-2.0),
    sequence("SequenceMask", axis=1),
    sequence("SequenceLast"),
    sequence("SequenceLast", axis=1),
    sequence("SequenceReverse"),
    Case("SequenceLast", [floats(3, 2)], {}, lambda x: x[-1]),
    Case("SequenceReverse", [floats(3, 2)], {}, lambda x: x[::-1]),
    recorded("_contrib_interleaved_matmul_selfatt_qk", [floats(2, 2, 12)], dict(heads=2)),
    recorded(
        "_contrib_interleaved_matmul_selfatt_valatt", [floats(2, 2, 12), floats(4, 2, 2)], dict(heads=2)
    ),
    recorded("_contrib_interleaved_matmul_encdec_qk", [floats(3, 2, 4), floats(2, 2, 8)], dict(heads=2)),
    recorded("_contrib_interleaved_matmul_encdec_valatt", [floats(2, 2, 8), floats(4, 3, 2)], dict(heads=2)),
]
