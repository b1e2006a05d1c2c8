"""Plain, pinned and shared host memory mix."""

import itertools

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd

SHARED, PINNED = mx.Context("cpu_shared", 0), mx.cpu_pinned()


@pytest.mark.parametrize(("a", "b"), list(itertools.product([mx.cpu(), SHARED, PINNED], repeat=2)), ids=str)
def test_operands_and_out_may_be_of_any_kinds(a, b):
    x, y, out = nd.array([1, 2], a), nd.array([3, 5], b), nd.zeros((2, 2), b)
    assert (x + y).asnumpy().tolist() == [4, 7] and (x + y).context == mx.cpu()
    assert nd.stack(x, x, out=out) is out and out.context == b
    out[1] += x
    assert out.asnumpy().tolist() == [[1, 2], [2, 4]]
    assert out[1].context == out.reshape(-1).context == out.copy().context == b
    rows = nd.array([[0, 1], [0, 0]], a).tostype("csr")
    assert nd.dot(rows, out).asnumpy().tolist() == [[2, 4], [0, 0]]


def test_a_result_goes_to_the_plain_device_among_the_operands():
    shared, second = nd.ones(2, SHARED), nd.ones(2, mx.cpu(1))
    assert (shared + second).context == (second + shared).context == mx.cpu(1)
    with pytest.raises(mx.MXNetError, match="one device"):
        nd.add_n(shared, second, nd.ones(2))


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("ctx", [SHARED, PINNED], ids=str)
def test_a_block_trains_on_a_batch_that_was_not_moved(ctx, hybridize):
    net = gluon.nn.Dense(1, use_bias=False)
    net.initialize(mx.init.Constant(2))
    net.hybridize(hybridize)
    x = nd.array([[1, 3]], ctx)
    x.attach_grad()
    with autograd.record():
        y = net(x) + x.sum()
    y.backward(nd.array([[10]], ctx))
    assert y.asscalar() == 12 and x.grad.context == ctx
    numpy.testing.assert_array_equal(x.grad.asnumpy(), [[30, 30]])
    numpy.testing.assert_array_equal(net.weight.grad(ctx).asnumpy(), [[10, 30]])


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_stacks_into_shared_memory(workers):
    def stack(samples):
        return nd.stack(*samples, out=nd.empty((len(samples), 1), SHARED))

    loader = gluon.data.DataLoader(nd.arange(4).reshape(4, 1), 2, batchify_fn=stack, num_workers=workers)
    assert [(x + nd.ones(1)).asnumpy().tolist() for x in loader] == [[[1], [2]], [[3], [4]]]
