"""What the tests of Gluon's layers and trainer share."""

import numpy as np
import pytest

import mxgluon as mx

MODES = {"eager": dict(active=False), "hybridized": {}, "static": dict(static_alloc=True, static_shape=True)}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def floats(*shape, seed=0):
    return mx.nd.array(np.random.default_rng([seed, *shape]).uniform(-1, 1, shape))


def chain(*layers):
    net = mx.gluon.nn.HybridSequential()
    net.add(*layers)
    return net


def ready(net, mode=MODES["eager"], **options):
    mx.random.seed(1)
    net.initialize(mx.init.Uniform(0.5), **options)
    net.hybridize(**mode)
    return net


def value(x):
    x = x.data() if isinstance(x, mx.gluon.Parameter) else x
    return x.asnumpy() if hasattr(x, "asnumpy") else np.asarray(x)


def close(got, expected, tolerance=1e-5):
    assert value(got).shape == value(expected).shape
    np.testing.assert_allclose(value(got), value(expected), tolerance, tolerance, equal_nan=False)


def dense(x, layer):
    return value(x) @ value(layer.weight).T + value(layer.bias)


def backward(net, *inputs):
    with mx.autograd.record():
        y = net(*inputs)
    y.backward()
    return y
