"""The gradient of an array from the middle of a hybridized call is the eager one, or an error."""

import pytest

import mxgluon as mx
from mxgluon import autograd
from tests.support.twins import Function, like_eager, ones


def keep(block, x):
    block.hidden = x * 2
    return block.hidden * 3


def variable():
    x = ones()
    x.attach_grad()
    return x


@pytest.mark.parametrize("direct", [0, 1])
def test_one_that_the_call_went_on_to_use_is_refused(direct):
    net = Function(keep)
    net.hybridize()
    x = variable()
    with autograd.record():
        loss = net(x)
        loss = loss + net.hidden if direct else loss
    with pytest.raises(mx.MXNetError, match="went on to use"):
        autograd.grad(loss, [net.hidden])
    loss.backward()
    assert x.grad.tolist() == [6 + 2 * direct] * 2


@like_eager()
def test_one_that_no_other_head_comes_from_has_its_gradient(ready):
    net = ready(Function(lambda block, x: (hidden := x * 2, hidden * 3, hidden.detach() * x)))
    with autograd.record():
        hidden, later, beside = net(variable())
        without, both = hidden * 5 + beside, hidden * later
    yield autograd.grad(without, [hidden], retain_graph=True)
    yield autograd.grad(both, [later])


@like_eager(as_python=True)
def test_one_that_forward_makes_a_variable_has_its_gradient(ready):
    def body(block, x):
        block.hidden = x * 2
        block.hidden.attach_grad()
        return block.hidden**2

    net = ready(Function(body))
    for i in range(3):
        with autograd.record():
            y = net(ones(i))
        y.backward()
        yield net.hidden.grad
