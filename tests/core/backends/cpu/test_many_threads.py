"""Fusions that keep data in the cache are still made, and still small, on a machine of many cores."""

import pytest

import mxgluon as mx
from mxgluon.gluon import nn, rnn
from tests.support.engine import assert_close, sample
from tests.support.raw_kernels import threads

pytestmark = pytest.mark.parametrize("workers", [8, 16, 64])


def planned(net, x):
    """The implementation of each kernel of the hybridized block."""
    net.initialize(mx.init.Xavier())
    net(x[:1])
    net.hybridize()
    return {step.kernel: step.implementation for step in net.explain(x).steps}


def convolutions(*links):
    net = nn.HybridSequential()
    for filters, taps, groups in links:
        net.add(nn.Conv2D(filters, taps, padding=taps // 2, groups=groups, activation="relu"))
    return net


def test_an_inverted_residual_block_runs_in_strips(workers):
    with threads(workers):
        steps = planned(convolutions((144, 1, 1), (144, 3, 144), (24, 1, 1)), mx.np.zeros((1, 24, 56, 56)))
    assert steps["chained_convs"].endswith("in strips") and "conv" not in steps


def test_a_bottleneck_block_takes_a_large_batch_in_slices(workers):
    with threads(workers):
        net = convolutions((16, 1, 1), (16, 3, 1), (64, 1, 1))
        steps = planned(net, mx.np.empty((4 * workers, 64, 56, 56)))
    assert "in slices" in steps["chained_convs"] and "conv" not in steps


def test_attention_stores_no_scores(workers):
    net, x = nn.MultiHeadAttention(32, 4), sample(1, 2048, 32)
    with threads(1):
        net.initialize(mx.init.Xavier())
        net(x[:, :2])
    with threads(workers):
        net.hybridize()
        assert "attention" in {step.kernel for step in net.explain(x).steps}
        assert net.memory_plan(x).arena_bytes < 4 * 2048 * 2048 * 4 / 2


def test_a_recurrent_layer_is_one_time_loop(workers):
    net, x = rnn.LSTM(64), sample(5, 4, 16)
    net.initialize(mx.init.Xavier())
    with threads(1):
        expected = net(x)
    with threads(workers):
        net.hybridize()
        assert "recurrent" in {step.kernel for step in net.explain(x).steps}
        assert_close(net(x), expected)
