import numpy
import pytest

import mxgluon as mx
from mxgluon import nd
from mxgluon._core.engine import REGISTRY, CachedFunction
from tests.support.op_table import floats

layers = REGISTRY["_rnn_layers"]
GATES = dict(rnn_relu=1, rnn_tanh=1, gru=3, lstm=4)
every_mode = pytest.mark.parametrize("mode", GATES)


def array(*shape, seed=0):
    return nd.array(floats(*shape, seed=seed), dtype="float64")


def weights_for(mode, directions=1, width=2):
    rows = 2 * GATES[mode]
    shapes = [(rows, 3), (rows, width), (rows,), (rows,), *[(width, 2)] * (width != 2)] * directions
    return [array(*shape, seed=i) for i, shape in enumerate(shapes)]


def close(got, want):
    numpy.testing.assert_allclose(
        got.asnumpy(), want.asnumpy() if hasattr(want, "asnumpy") else want, atol=1e-9
    )


def slope(function, x, direction, step=1e-6):
    return ((function(x + step * direction) - function(x - step * direction)) / (2 * step)).asscalar()


@every_mode
def test_padded_sequences_give_the_results_and_gradients_of_separate_ones(mode):
    x, lengths, weights = array(4, 3, 3), [2, 4, 1], weights_for(mode, directions=2)
    x[2:, 0] = numpy.nan
    states = [array(2, 3, 2, seed=i) for i in range(1 + (mode == "lstm"))]
    variables, settings = [x, *weights, *states], dict(state_size=2, mode=mode, bidirectional=True)
    for variable in variables:
        variable.attach_grad()

    def score(outputs):
        return sum(nd.sin(y).sum() for y in outputs)

    with mx.autograd.record():
        together = layers(x, weights, states, nd.array(lengths), **settings)
        apart = [
            layers(x[:n, i : i + 1], weights, [s[:, i : i + 1] for s in states], **settings)
            for i, n in enumerate(lengths)
        ]
        scores = score(together), sum(map(score, apart))
    for i, n in enumerate(lengths):
        close(together[0][:, i], numpy.pad(apart[i][0][:, 0].asnumpy(), [(0, 4 - n), (0, 0)]))
        for last, own in zip(together[1:], apart[i][1:]):
            close(last[:, i], own[:, 0])
    for got, want in zip(*(mx.autograd.grad(total, variables) for total in scores)):
        close(got, want)


@pytest.mark.parametrize("mode", ["gru", "lstm"])
def test_the_gradient_has_a_gradient(mode):
    x, (w_input, w_state, *biases) = array(3, 2, 3), weights_for(mode)

    def penalty(w_state):
        x.attach_grad()
        with mx.autograd.record():
            y = layers(x, [w_input, w_state, *biases], state_size=2, mode=mode)[0]
            (gradient,) = mx.autograd.grad((y * y).sum(), [x], create_graph=True)
            return (gradient * gradient).sum()

    direction = array(*w_state.shape, seed=9)
    expected = slope(penalty, w_state, direction)
    w_state.attach_grad()
    penalty(w_state).backward()
    assert (w_state.grad * direction).sum().asscalar() == pytest.approx(expected, rel=1e-5)


def test_an_lstm_projects_its_output_and_clips_its_cell():
    x, weights = array(4, 2, 3), weights_for("lstm", width=1)
    w_input, w_state, b_input, b_state, projection = (w.asnumpy() for w in weights)
    h, cell = numpy.zeros((2, 1)), numpy.zeros((2, 2))
    for step in x.asnumpy():
        admit, keep, candidate, show = numpy.split(step @ w_input.T + b_input + h @ w_state.T + b_state, 4, 1)
        cell = (cell / (1 + numpy.exp(-keep)) + numpy.tanh(candidate) / (1 + numpy.exp(-admit))).clip(
            -0.1, 0.2
        )
        h = (numpy.tanh(cell) / (1 + numpy.exp(-show))) @ projection.T

    def run(x):
        return layers(
            x, weights, state_size=2, projection_size=1, lstm_state_clip_min=-0.1, lstm_state_clip_max=0.2
        )

    x.attach_grad()
    with mx.autograd.record():
        y, last, last_cell = run(x)
    y.backward()
    close(last[0], h)
    close(last_cell[0], cell)
    direction = array(*x.shape, seed=1)
    assert (x.grad * direction).sum().asscalar() == pytest.approx(
        slope(lambda x: run(x)[0].sum(), x, direction)
    )


def test_dropout_acts_between_layers_in_training_only():
    x = nd.array(floats(3, 2, 2))

    def run(count, rate, training):
        with mx.autograd.pause(train_mode=training):
            parameters = nd.array(floats(12 * count))
            return nd.RNN(x, parameters, state_size=2, num_layers=count, mode="rnn_tanh", p=rate).asnumpy()

    numpy.testing.assert_array_equal(run(1, 0.9, True), run(1, 0.0, True))
    numpy.testing.assert_array_equal(run(2, 0.9, False), run(2, 0.0, False))
    assert not numpy.allclose(run(2, 0.9, True), run(2, 0.0, True))


def test_one_trace_serves_every_length():
    weights = weights_for("lstm")
    compiled = CachedFunction(lambda x: layers(x, weights, state_size=2)[0])
    longest = array(9, 2, 3)
    for length in 9, 4, 7, 2:
        close(compiled(longest[:length]), layers(longest, weights, state_size=2)[0][:length])
    assert compiled.statistics()["compilations"] == 1
