"""The blocks of thin networks run with no copies between their layers, at any size and in training."""

import numpy as np
import pytest

import mxgluon as mx
from benchmarks import thin_gluon as thin
from mxgluon._core.graph import Phase
from mxgluon.gluon import nn
from tests.support.engine import assert_close

# The layers between a first and a last convolution, and the kernels of all of them.
BLOCKS = {
    "shuffle v1": (lambda: [thin.ShuffleUnitV1(96, 96, 1, first=False)], ["chained_convs"]),
    "shuffle v2": (
        lambda: [thin.ShuffleUnitV2(96, 96, 2), thin.ShuffleUnitV2(96, 96, 1)],
        ["chained_convs"] * 3 + ["pick_channels"] * 2,
    ),
    "ghost": (lambda: [thin.ghost_unit(96, 96, 1, 3, 40, False)], ["chained_convs"]),
    "convnext": (
        lambda: [nn.LayerNorm(axis=1), thin.ConvNextUnit(96)],
        ["conv", "layer_norm", "layer_norm", "matmul", "matmul"],
    ),
}
every_block = pytest.mark.parametrize("name", BLOCKS)


def network(name):
    net = thin.chain(thin.conv_norm(96, 3, 2), *BLOCKS[name][0](), nn.GlobalMaxPool2D())
    net.initialize(mx.init.Xavier())
    net(mx.nd.ones((1, 3, 8, 8)))
    for parameter in net.collect_params(".*(scale|gamma|beta|mean)").values():
        parameter.set_data(mx.nd.random.uniform(0.5, 1, parameter.shape))
    return net


@every_block
def test_a_block_has_only_its_kernels_and_serves_every_size(name):
    net = network(name)
    images = [mx.nd.random.normal(shape=shape) for shape in [(1, 3, 30, 36), (3, 3, 17, 9), (2, 3, 2, 3)]]
    expected = [net(x) for x in images]
    net.hybridize()
    steps = [step.kernel for step in net.explain(images[0]).steps if step.phase is Phase.FORWARD]
    assert sorted(steps[:-1]) == sorted(["stem_conv", *BLOCKS[name][1]])
    for x, y in zip(images, expected, strict=True):
        assert_close(net(x), y)


@every_block
def test_a_block_has_the_eager_gradient(name):
    net, x, gradients = network(name), mx.nd.random.normal(shape=(2, 3, 12, 12)), []
    x.attach_grad()
    for active in False, True:
        net.hybridize(active)
        with mx.autograd.record(train_mode=False):
            y = net(x)
        y.backward(train_mode=False)
        gradients.append(x.grad.copy())
    assert_close(*gradients)


@pytest.mark.parametrize("activation", ["sigmoid", "silu"])
def test_an_epilogues_sigmoid_holds_over_the_whole_range(activation):
    values = [0, 1e-20, 0.3, 5, 20, 80, 86.9, 88.5, 89, 200, 1e30]
    x = mx.np.array([[sign * value] for value in values for sign in (1, -1)])
    net = thin.chain(
        nn.Dense(16, use_bias=False), nn.Swish() if activation == "silu" else nn.Activation(activation)
    )
    net.initialize(mx.init.One())
    net.hybridize()
    wide = x.asnumpy().astype(float)
    expected = np.exp(-np.logaddexp(0, -wide)) * (wide if activation == "silu" else 1)
    np.testing.assert_allclose(net(x).asnumpy(), expected.repeat(16, 1), rtol=1e-6, atol=1e-35)
