"""Gradients across calls."""

import numpy as np
import pytest

import mxgluon as mx
from tests.support.engine import assert_close, eager_and_every_flag, hybridized, pool, sample, variable


def layers(x, w):
    return mx.np.tanh(mx.np.tanh(x @ w) @ w)


def recorded(function, *args):
    with mx.autograd.record():
        return function(*args)


@eager_and_every_flag
def test_a_retained_graph_gives_the_same_gradient_again_and_then_is_freed(flags):
    x, w = sample(5, 4), variable(4, 4)
    y = recorded(hybridized(layers, **flags), x, w)
    y.backward(retain_graph=True)
    first = w.grad.asnumpy()
    y.backward(2 * mx.np.ones_like(y))
    assert_close(w.grad, 2 * first)
    with pytest.raises(mx.MXNetError, match="retain_graph"):
        y.backward()


@eager_and_every_flag
def test_gradients_can_be_differentiated_at_any_size(flags):
    net = hybridized(lambda x: (mx.np.sin(x) * 2).sum(axis=1), **flags)
    for shape in (1, 1), (3, 4), (0, 2):
        x = variable(*shape)
        with mx.autograd.record():
            (first,) = mx.autograd.grad(net(x), [x], create_graph=True)
            (second,) = mx.autograd.grad(first, [x], create_graph=True)
        second.backward()
        assert_close(second, -2 * np.sin(x.asnumpy()))
        assert_close(x.grad, -2 * np.cos(x.asnumpy()))


@eager_and_every_flag
def test_grad_req_writes_adds_or_skips(flags):
    net = hybridized(lambda a, b, c: a + 2 * b + a * 2 + c, **flags)
    written, added, skipped = (variable(2, grad_req=request) for request in ("write", "add", "null"))
    for _ in range(3):
        recorded(net, written, added, skipped).backward()
    assert (written.grad.tolist(), added.grad.tolist(), skipped.grad) == ([3, 3], [6, 6], None)
    skipped.attach_grad()
    recorded(net, written, added, skipped).backward()
    assert skipped.grad.tolist() == [1, 1]


@eager_and_every_flag
def test_an_output_with_no_head_gradient_adds_nothing(flags):
    x = variable(2)
    used, _ = recorded(hybridized(lambda x: (x * 3, mx.np.exp(x)), **flags), x)
    used.backward()
    assert x.grad.tolist() == [3, 3]


@eager_and_every_flag
@pytest.mark.parametrize("changed", ["input", "view of the input", "output"])
def test_changing_what_a_backward_needs_is_an_error_and_no_gradient_is_written(changed, flags):
    x, w = sample(5, 4), variable(4, 4)
    y = recorded(hybridized(layers, **flags), x, w)
    {"input": x, "view of the input": x[2], "output": y}[changed][...] = 1
    with pytest.raises(mx.MXNetError, match="changed in place"):
        y.backward()
    assert not w.grad.asnumpy().any()


@eager_and_every_flag
def test_what_a_backward_does_not_need_may_change(flags):
    x, w = sample(3), variable(3)
    y = recorded(hybridized(lambda x, w: x + w * 2, **flags), x, w)
    x[:] = 0
    y.backward()
    assert w.grad.tolist() == [2, 2, 2]


def test_a_gradient_buffer_may_be_an_operand_or_the_head_gradient():
    x = variable(3)
    x.grad[:] = mx.np.array([1, 2, 3])
    recorded(lambda: (x * x.grad)[::-1]).backward(x.grad)
    assert x.grad.tolist() == [3, 4, 3]


def test_gradients_cross_devices():
    x = variable(2)
    recorded(lambda: x.as_in_context(mx.cpu(1)) * 3).backward()
    assert x.grad.tolist() == [3, 3] and x.grad.context == mx.cpu(0)


@pytest.mark.parametrize("differentiated", [True, False])
def test_a_long_chain_needs_no_deep_stack_and_is_freed(differentiated):
    x = y = variable(1)
    live = pool("live_bytes")
    with mx.autograd.record():
        for _ in range(100_000):
            y = y + 1
    if differentiated:
        y.backward()
        assert x.grad.item() == 1
    del y
    assert pool("live_bytes") <= live
