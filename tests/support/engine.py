"""Blocks made from plain functions, and what their caches and devices have counted."""

import itertools

import numpy as np
import pytest

import mxgluon as mx

FLAGS = {
    "plain": {},
    "static_alloc": {"static_alloc": True},
    "static_shape": {"static_alloc": True, "static_shape": True},
}
every_flag = pytest.mark.parametrize("flags", FLAGS.values(), ids=FLAGS)
eager_and_every_flag = pytest.mark.parametrize(
    "flags", [{"active": False}, *FLAGS.values()], ids=["eager", *FLAGS]
)


class Wrapped(mx.gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def hybridized(function, **flags):
    net = Wrapped(function)
    net.hybridize(**flags)
    return net


def counted(net, what):
    """One of the statistics of a hybridized block's cache, or of an operator."""
    return getattr(net, "_trace_cache", net).statistics()[what]


def kernels(net, *args):
    """The names of the kernels that a call runs."""
    net(*args)
    return [kernel for kernel, _, _ in getattr(net, "_trace_cache", net)._steps(args, {})]


def pool(what):
    """One of the statistics of the CPU's storage."""
    return mx._native.cpu_device("cpu", 0).statistics()[what]


def sample(*shape, seed=0, dtype="float32"):
    return mx.np.array(np.random.default_rng(seed).uniform(-1, 1, shape), dtype=dtype)


def variable(*shape, seed=0, grad_req="write"):
    x = sample(*shape, seed=seed)
    x.attach_grad(grad_req)
    return x


def assert_close(actual, expected):
    """To within 1e-4 of the largest magnitude, as eager and hybridized float32 results must be."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(initial=1e-30))


def check_placement(plan):
    for a, b in itertools.combinations(plan.buffers, 2):
        if a.first <= b.last and b.first <= a.last and a.bytes and b.bytes:
            assert a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset, (a, b)
    assert all(b.offset % 64 == 0 and b.offset + b.bytes <= plan.arena_bytes for b in plan.buffers)
    assert plan.peak_live_bytes <= plan.arena_bytes <= plan.naive_bytes


def convnet(channels=8, **flags):
    """Convolution, BatchNorm and ReLU twice, and a Dense layer. BatchNorm is far from the identity."""
    nn = mx.gluon.nn
    net = nn.HybridSequential()
    for inputs in (3, channels):
        norm = nn.BatchNorm(in_channels=channels)
        net.add(nn.Conv2D(channels, 3, padding=1, in_channels=inputs), norm, nn.Activation("relu"))
    net.add(nn.GlobalAvgPool2D(), nn.Dense(4, in_units=channels))
    net.initialize()
    for seed, (name, parameter) in enumerate(net.collect_params().items()):
        parameter.set_data(sample(*parameter.shape, seed=seed) + (2 if "var" in name else 0))
    net.hybridize(**flags)
    return net
