import pytest

import mxgluon as mx
from mxgluon import gluon
from mxgluon.gluon import nn
from tests.support.gluon_nets import backward, chain, close, floats, ready, value


@pytest.fixture
def checked(monkeypatch):
    monkeypatch.setenv("MXGLUON_CHECK", "1")


def test_state_and_random_streams_advance_once_and_gradients_work(monkeypatch):
    def double_in_place(F, x):
        x *= 2
        return x

    def run():
        net = ready(chain(nn.HybridLambda(double_in_place), nn.Dense(6), nn.BatchNorm(), nn.Dropout(0.5)), {})
        net.setattr("grad_req", "add")
        x = floats(4, 3)
        results = [backward(net, x) for _ in range(2)]
        return [*results, x, net[2].running_mean, net[1].weight.grad(), mx.nd.random.uniform(shape=3)]

    plain = [value(x) for x in run()]
    monkeypatch.setenv("MXGLUON_CHECK", "1")
    for got, expected in zip(run(), plain, strict=True):
        close(got, expected, 0)


def test_the_first_block_that_differs_is_named(checked):
    class Uneven(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return x * (2 if F is mx.nd else 3)

    net = ready(chain(nn.Dense(3), chain(Uneven()), nn.Dense(2)), {})
    with pytest.raises(mx.MXNetError, match=r"net\[1\]\[0\] \(Uneven\) differs"):
        net(floats(2, 3))


def test_the_first_block_that_makes_a_nan_is_named(checked):
    net = ready(chain(nn.Activation("tanh"), nn.HybridLambda("sqrt"), nn.Dense(2)), {})
    assert net(abs(floats(2, 3))).shape == (2, 2)
    with pytest.raises(mx.MXNetError, match=r"net\[1\] \(HybridLambda\) produces a NaN"):
        net(floats(2, 3))


def test_zeros_infinities_and_empty_arrays_are_no_difference(checked):
    net = ready(nn.HybridLambda(lambda F, x: (x * 0, 1 / (x * 0), F.argmax(x, axis=0), x[1:1])), {})
    assert len(net(floats(2, 3))) == 4


def test_blocks_inside_a_branch_are_no_difference(checked):
    class Switch(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Dense(2, in_units=3), nn.Dense(2, in_units=3)

        def hybrid_forward(self, F, x, choice):
            return F.contrib.cond(choice, lambda: self.left(x), lambda: self.right(x))

    net, x = ready(Switch(), {}), floats(2, 3)
    for choice, layer in enumerate([net.right, net.left]):
        close(net(x, mx.nd.array([choice])), layer(x))
