"""The norms at a large mean, through their layers. The sweep in tests/kernels covers their kernels."""

import numpy as np
import pytest

import mxgluon as mx
from benchmarks.gluon_models import chain
from mxgluon.gluon import nn
from tests.support import references

SHAPE = (6, 8, 5, 7)
# Each with the shape in which it sees the data, and the axes of that which it normalizes over.
NORMS = {
    "batch": (nn.BatchNorm, SHAPE, (0, 2, 3)),
    "layer": (nn.LayerNorm, SHAPE, (3,)),
    "layer on channels": (lambda: nn.LayerNorm(axis=1), SHAPE, (1,)),
    "instance": (nn.InstanceNorm, SHAPE, (2, 3)),
    "group": (lambda: nn.GroupNorm(2), (6, 2, 140), (2,)),
}


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("mean, spread", [(98765.4, 0), (1.7e9, 1000), (-3e4, 0.5)])
@pytest.mark.parametrize("name", NORMS)
def test_results_and_gradients_do_not_depend_on_the_mean(name, mean, spread, active):
    make, shape, over = NORMS[name]
    layer, random = make(), np.random.default_rng(0)
    layer.initialize()
    layer.hybridize(active)
    x, head = np.float32(random.normal(mean, spread, SHAPE)), np.float32(random.normal(size=SHAPE))
    data = mx.nd.array(x)
    data.attach_grad()
    with mx.autograd.record():
        y = layer(data)
    y.backward(mx.nd.array(head))
    ones = np.ones(shape[1])
    expected = references.norm(x.reshape(shape), ones, 0 * ones, head.reshape(shape), 1, over, 1e-5)
    for got, want in (y, expected[0]), (data.grad, expected[3]):
        np.testing.assert_allclose(got.asnumpy().reshape(shape), want, rtol=0, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("before", ["nothing", "dense", "pointwise", "depthwise", "3x3"])
def test_batch_norm_at_inference_subtracts_the_mean_before_it_scales(before, active):
    channels, kernel = 12, 3 if before == "3x3" else 1
    net = chain(nn.BatchNorm(in_channels=channels, axis=-1 if before == "dense" else 1))
    if before == "dense":
        net = chain(nn.Dense(channels, flatten=False, in_units=channels), net[0])
    elif before != "nothing":
        groups = channels if before == "depthwise" else 1
        net = chain(
            nn.Conv2D(channels, kernel, padding=kernel // 2, groups=groups, in_channels=channels), net[0]
        )
    net.initialize()
    if before != "nothing":  # It passes its data on.
        identity = np.zeros(net[0].weight.shape)
        centre = identity if before == "dense" else identity[:, :, kernel // 2, kernel // 2]
        centre[:] = 1 if before == "depthwise" else np.eye(channels)
        net[0].weight.set_data(mx.nd.array(identity))
    net[-1].running_mean.set_data(mx.nd.full(channels, 1.7e9))
    net[-1].running_var.set_data(mx.nd.full(channels, 1e6))
    net.hybridize(active)
    x = np.float32(np.random.default_rng(0).normal(1.7e9, 1000, (2, channels, 9, channels)))
    np.testing.assert_allclose(net(mx.nd.array(x)).asnumpy(), (x.astype(float) - 1.7e9) / 1000, atol=1e-5)


@pytest.mark.parametrize("layer", [nn.LayerNorm, nn.BatchNorm])
def test_second_gradients_at_a_large_mean_are_those_of_float64(layer):
    data, results = np.float32(np.random.default_rng(1).normal(1e6, 1, SHAPE)), []
    for dtype in "float32", "float64":
        net, x = layer(), mx.nd.array(data, dtype=dtype)
        net.cast(dtype)
        net.initialize()
        x.attach_grad()
        with mx.autograd.record():
            (first,) = mx.autograd.grad(net(x).sin().sum(), [x], create_graph=True)
            loss = (first * first).sum()
        loss.backward()
        results.append(x.grad.asnumpy())
    np.testing.assert_allclose(*results, rtol=0, atol=1e-4 * abs(results[1]).max())


@pytest.mark.parametrize("size", [7, 1000, 12345])
def test_constant_data_whose_rounding_error_has_no_square_is_normalized_to_zero(size):
    x = mx.nd.full((2, 1, size), 1e30)
    assert not mx.nd.InstanceNorm(x, mx.nd.ones(1), mx.nd.zeros(1)).asnumpy().any()


def test_the_variance_of_constant_data_is_zero():
    x = mx.np.full((7, 333), 98765.4)
    assert not mx.np.var(x, axis=0).asnumpy().any()
    assert not mx.nd.moments(x.as_nd_ndarray(), axes=1)[1].asnumpy().any()
