"""The time loops' kernels, against the derivatives of a cell that runs step by step in float64."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction, Op
from tests.support.raw_kernels import threads


def derivatives(layer, mode, dtype, lengths, order):
    random, width = np.random.default_rng(0), p.GATES[mode] * 19
    shapes = [(5, 26, 3), (width, 3), (width, 19), width, width, *[(26, 19)] * (1 + (mode == "lstm"))]
    arrays = [mx.np.array(random.normal(0, 0.3, shape).astype("float32"), dtype=dtype) for shape in shapes]
    for x in arrays:
        x.attach_grad()
    with mx.autograd.record():
        outputs = Op(layer, "layer", numpy=True)(*arrays, *lengths)
        loss = sum(mx.np.sin(y).sum() for y in outputs)
        if order == 2:
            loss = sum((g * g).sum() for g in mx.autograd.grad(loss, arrays, create_graph=True))
    loss.backward()
    return [x.asnumpy() for x in (*outputs, *(x.grad for x in arrays))]


@pytest.mark.parametrize("mode", p.GATES)
@pytest.mark.parametrize(("reverse", "has_lengths", "order"), [(0, 0, 2), (0, 1, 1), (1, 1, 1), (1, 1, 2)])
def test_the_loops_have_the_derivatives_of_the_cell(mode, reverse, has_lengths, order):
    attrs = {"mode": mode, "reverse": bool(reverse)}
    lengths = [mx.np.array(np.arange(26) * 5 % 8 - 1, dtype="int64")] * has_lengths

    def stepwise(*xs):
        return p.run_cell(*xs, **attrs, limit=lambda cell: cell)

    with threads(3):
        results = derivatives(lambda *xs: p.recurrence(*xs, **attrs), mode, "float32", lengths, order)
    for result, wanted in zip(results, derivatives(stepwise, mode, "float64", lengths, order), strict=True):
        np.testing.assert_allclose(result, wanted, atol=2e-5 * abs(wanted).max())


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_bidirectional_layer_with_lengths_trains_on_one_kernel_for_each_loop(kind):
    net = getattr(mx.gluon.rnn, kind)(8, bidirectional=True, input_size=4, use_sequence_length=True)
    net.initialize()
    function = CachedFunction(lambda x, lengths: net(x, sequence_length=lengths))
    with mx.autograd.record():
        kernels = [kernel for kernel, _, _ in function._steps((mx.nd.ones((6, 3, 4)), mx.nd.ones(3)), {})]
    assert kernels.count("recurrent") == kernels.count("recurrent_grad") == 2 and "jump" not in kernels


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_threads_that_share_the_depth_of_backward_get_the_same_gradients(mode):
    net = getattr(mx.gluon.rnn, mode.upper())(300, input_size=2, use_sequence_length=True)
    net.initialize(mx.init.Xavier())
    x, lengths = mx.nd.random.normal(shape=(4, 13, 2)), mx.nd.arange(13) % 5
    x.attach_grad()
    gradients = []
    for workers in 1, 6:
        with threads(workers):
            with mx.autograd.record():
                y = net(x, sequence_length=lengths)
            y.backward()
        gradients.append(x.grad.asnumpy())
    np.testing.assert_allclose(*gradients, atol=2e-5 * abs(gradients[0]).max())
