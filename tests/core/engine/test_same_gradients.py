"""Gradients that once depended on whether a block was hybridized."""

import pytest

import mxgluon as mx
from mxgluon import autograd, np, npx
from tests.support.twins import Function, compare, like_eager

BLOCKED = {
    "sign": np.sign,
    "BlockGrad": npx.stop_gradient,
    "two ways": lambda root: np.sign(root) + np.floor(root * 2),
    "a view": lambda root: np.sign(root[:1]),
    "a write": lambda root: np.sign((copy := root * 1, copy[:1].__imul__(2))[0]),
}


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("way", BLOCKED)
def test_an_infinite_slope_behind_a_blocked_gradient_gives_zero(way, active):
    net, x = Function(lambda block, x: BLOCKED[way](np.sqrt(x)).sum() + x), np.zeros(2)
    net.hybridize(active)
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward()
    assert x.grad.tolist() == [1, 1]


def test_a_loss_head_behind_a_blocked_gradient_still_gives_its_own():
    x = mx.nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = mx.nd.BlockGrad(mx.nd.MakeLoss(x * 3))
    y.backward()
    assert x.grad.tolist() == [3, 3]


@like_eager()
def test_an_index_that_happens_to_overwrite_everything_leaves_a_zero_gradient(ready):
    def body(block, x, v):
        y = x.reshape(2, 1) * 2
        y[:, 0] = v
        return y

    net, x, v = ready(Function(body)), np.ones(2), np.ones(2)
    x.attach_grad(), v.attach_grad()
    x.grad[:] = 7
    with autograd.record():
        y = net(x, v)
    y.backward()
    yield x.grad, v.grad


def test_a_view_from_a_pause_gains_a_history_only_if_a_branch_writes_its_array():
    def body(block, x, flag):
        y = x * 2
        with autograd.pause():
            view = y[:1]
        npx.cond(flag, lambda: y.__imul__(3) * 1, lambda: y * 1)
        return view + x

    def scenario(ready):
        net, x = ready(Function(body)), np.ones(2)
        x.attach_grad()
        for flag in 0, 1, 0:
            with autograd.record():
                y = net(x, np.full(1, flag))
            y.backward()
            yield x.grad

    compare(scenario, as_python=True)
