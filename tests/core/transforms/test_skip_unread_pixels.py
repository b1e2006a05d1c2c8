import numpy as np
import pytest

import mxgluon as mx
from mxgluon.contrib.quantization import quantize_net
from mxgluon.gluon import nn
from tests.support.engine import counted, hybridized

nd = mx.nd


def flops(net, x):
    """Of all convolutions in a call."""
    with mx.profiler.profile() as profile:
        net(x)
    return round(
        sum(row["gflops"] * row["ms"] * 1e6 for row in profile.rows("step") if "conv" in row["kernel"])
    )


class Stage(mx.gluon.HybridBlock):
    """A bottleneck, and the two layers that read it."""

    def __init__(self, strides=(2, 2), padding=0):
        super().__init__()
        self.first, self.body = nn.Conv2D(16, 1), nn.HybridSequential()
        self.body.add(nn.Conv2D(16, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(16, 1))
        self.left, self.right = nn.Conv2D(16, 1, strides[0]), nn.Conv2D(16, 1, strides[1], padding)

    def hybrid_forward(self, F, x):
        x = self.first(x)
        y = F.relu(self.body(x) + x)
        return self.left(y), self.right(y)


def made(**settings):
    net = Stage(**settings)
    net.initialize(mx.init.Xavier())
    return net


def assert_close(got, expected, share=1e-5):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a.asnumpy(), b.asnumpy(), atol=share * abs(b.asnumpy()).max())


@pytest.mark.parametrize(
    ("settings", "pixels"),
    [({}, 36), ({"strides": [(3, 2)] * 2}, 24), ({"strides": (2, 3)}, 144), ({"padding": 1}, 144)],
)
def test_a_block_computes_only_the_pixels_that_all_its_readers_want(settings, pixels):
    net, inputs = made(**settings), [nd.random.normal(shape=(1, 16, *size)) for size in [(12, 12), (9, 14)]]
    expected = list(map(net, inputs))
    net.hybridize()
    for x, wanted in zip(inputs, expected, strict=True):
        assert_close(net(x), wanted)
    assert counted(net, "traces") == 1
    outputs = sum(y.size for y in expected[0]) // 16
    assert flops(net, inputs[0]) == pytest.approx(2 * 16 * 16 * (144 + 10 * pixels + outputs), rel=0.01)


def test_a_quantized_block_skips_them_too():
    x = nd.random.normal(shape=(2, 16, 11, 12))
    net = quantize_net(made(), calib_data=x, calib_mode="naive")
    got = net(x)
    assert flops(net, x) == pytest.approx(2 * 2 * 16 * 16 * (132 + 12 * 36), rel=0.01)
    net.hybridize(False)
    assert_close(got, net(x), share=0.02)


@pytest.mark.parametrize("shape", [(1,), (8,), (7, 1), (4, 7, 8), (2, 4, 1, 1), (2, 4, 7, 8)])
@pytest.mark.parametrize("is_returned", [False, True])
def test_other_operands_are_sliced_as_they_broadcast(shape, is_returned):
    def forward(x, other, wide, single):
        y = nd.tanh(nd.broadcast_mul(nd.Convolution(x, wide, stride=2, dilate=2, pad=2), other))
        return [nd.Convolution(y, single, stride=3), *[y] * is_returned]

    inputs = [nd.random.normal(shape=x) for x in [(2, 3, 13, 16), shape, (4, 3, 3, 3), (5, 4, 1, 1)]]
    assert_close(hybridized(forward)(*inputs), forward(*inputs))


def test_gradients_are_unchanged():
    net, x, gradients = made(), nd.random.normal(shape=(2, 16, 7, 8)), []
    x.attach_grad()
    for active in (False, True):
        net.hybridize(active)
        with mx.autograd.record(train_mode=False):
            left, right = net(x)
            loss = left * right
        loss.backward()
        gradients.append([x.grad.copy(), net.body[0].weight.grad().copy()])
    assert_close(*gradients, share=1e-4)
