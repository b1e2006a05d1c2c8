"""A parameter that changes while gradients of what read it are pending."""

import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd


def parameter(values, **options):
    made = gluon.Parameter("weight", shape=(len(values),), init=mx.init.Constant(values), **options)
    made.initialize()
    return made


def variable(values):
    (x := nd.array(values)).attach_grad()
    return x


@pytest.mark.parametrize("way", ["set_data", "write", "part", "load", "step"])
def test_each_gradient_uses_the_value_that_its_call_read(way, tmp_path):
    weight, xs, total = parameter([1, 2]), [variable([1, 1]) for _ in range(3)], 0
    named = gluon.ParameterDict()
    named.update({"weight": weight})
    trainer = gluon.Trainer(named, "sgd", {"learning_rate": 1})
    for x in xs:
        with autograd.record():
            total = total + x * weight.data()
        new = weight.data() + nd.array([0, 10])
        if way == "set_data":
            weight.set_data(new)
        elif way == "write":
            weight.data()[:] = new
        elif way == "part":
            weight.data()[1:] += 10
        elif way == "load":
            nd.save(tmp_path / "new", {"weight": new})
            named.load(tmp_path / "new")
        else:
            with autograd.record():
                loss = weight.data() * nd.array([0, -10])
            loss.backward()
            trainer.step(1)
    total.backward()
    assert [x.grad.tolist() for x in xs] == [[1, 2], [1, 12], [1, 22]]
    assert weight.data().tolist() == [1, 32]


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_block_sets_its_vector_after_reading_it(hybridize):
    class Doubling(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.u = parameter([1, 2], grad_req="null")

        def forward(self, x):
            y = x * self.u.data()
            with autograd.pause():
                self.u.set_data(2 * self.u.data())
            return y

    net, xs = Doubling(), [variable([1, 1]) for _ in range(3)]
    net.hybridize(hybridize)
    with autograd.record():
        total = xs[0] * net.u.data() + net(xs[1]) + net(xs[2])
    total.backward()
    assert [x.grad.tolist() for x in xs] == [[1, 2], [1, 2], [2, 4]]


def test_a_second_derivative_uses_the_value_that_was_read():
    weight, x = parameter([3]), variable([2])
    with autograd.record():
        y = weight.data() * x * x
        with autograd.pause():
            weight.set_data(nd.array([100]))
        (slope,) = autograd.grad(y, [x], create_graph=True)
    slope.backward()
    assert (slope.tolist(), x.grad.tolist(), weight.grad().tolist()) == ([12], [6], [4])


def test_an_old_value_is_freed_with_the_last_call_that_read_it():
    weight, x = parameter([1] * 2**16), variable([1] * 2**16)
    held = []
    for i in range(6):
        with autograd.record():
            y = x * weight.data()  # The call before lives until this one has been recorded.
        weight.set_data(nd.full(x.shape, i + 2))
        held.append(x._device.statistics()["live_bytes"])
    y.backward()
    assert held[-1] == held[1] and x.grad[0] == 6
