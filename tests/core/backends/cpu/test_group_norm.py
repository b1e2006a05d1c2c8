"""The kernels of GroupNorm and InstanceNorm against NumPy, with the channels first or last in memory."""

import numpy
import pytest

from mxgluon import autograd, gluon, np, npx
from tests.support.raw_kernels import threads


class Norm(gluon.HybridBlock):
    def __init__(self, groups, channels_last):
        super().__init__()
        self.groups, self.channels_last = groups, channels_last

    def forward(self, x, gamma, beta):
        return npx.group_norm(np.moveaxis(x, -1, 1) if self.channels_last else x, gamma, beta, self.groups)


def exact(x, gamma, beta, g, groups):
    """The result and the three gradients, for data of (samples, channels, pixels)."""

    def mean(terms):
        means = terms.reshape(len(x), groups, -1).mean(2, keepdims=True)
        return means.repeat(x.shape[1] // groups, 1)

    inverse = 1 / numpy.sqrt(mean((x - mean(x)) ** 2) + 1e-5)
    normal, h = (x - mean(x)) * inverse, g * gamma[:, None]
    dx = (h - mean(h) - normal * mean(h * normal)) * inverse
    return normal * gamma[:, None] + beta[:, None], dx, (g * normal).sum((0, 2)), g.sum((0, 2))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-10)])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("shape", "groups"), [((1, 140, 300), 7), ((5, 6, 49), 6), ((3, 64, 1), 2), ((2, 3, 5000), 1)]
)
def test_results_and_gradients_with_a_large_mean_and_an_outlier(
    shape, groups, channels_last, dtype, tolerance
):
    rng = numpy.random.default_rng(0)
    x, g = rng.normal(size=(2, *shape)).astype(dtype)
    x += 1000
    x[0, 0, 0] = 1100
    gamma, beta = rng.normal(size=(2, shape[1])).astype(dtype)
    inputs = [np.array(a, dtype=dtype) for a in (x.swapaxes(1, 2) if channels_last else x, gamma, beta)]
    for a in inputs:
        a.attach_grad()
    net = Norm(groups, channels_last)
    net.hybridize()
    with threads(3):
        with autograd.record():
            y = net(*inputs)
        y.backward(np.array(g, dtype=dtype))
    got = [y.asnumpy(), *(a.grad.asnumpy() for a in inputs)]
    got[1] = got[1].swapaxes(1, 2) if channels_last else got[1]
    for a, b in zip(got, exact(*(a.astype("float64") for a in (x, gamma, beta, g)), groups), strict=True):
        numpy.testing.assert_allclose(a, b, rtol=0, atol=tolerance * abs(b).max())


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
def test_empty_data_gives_zero_gradients(shape):
    gamma = np.ones(4)
    gamma.attach_grad()
    with autograd.record():
        y = npx.group_norm(np.ones(shape), gamma, gamma, 2)
    y.backward()
    assert (y.shape, gamma.grad.tolist()) == (shape, [0] * 4)
