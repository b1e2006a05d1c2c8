"""What leads to a size that depends on data runs once."""

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, np
from mxgluon._core.engine.tracing.probes import Probes


class Selecting(gluon.HybridBlock):
    """Three selections, each from what the last has left, and all from one product."""

    def __init__(self):
        super().__init__()
        self.dense = gluon.nn.Dense(8, in_units=4)
        self.initialize(mx.init.Normal(1))

    def forward(self, x):
        y = self.dense(x)
        kept = y[y[:, 0] > 0]
        fewer = np.tanh(kept)[kept[:, 1] > 0]
        return fewer[fewer[:, 2] > y.mean()] + y.max(axis=0), x[y[:, 0] > 0]


def pair():
    eager, net = Selecting(), Selecting()
    net.load_dict({name: x.data() for name, x in eager._collect_params_with_prefix().items()})
    net.hybridize()
    return eager, net


def rows(count):
    return np.array(numpy.random.default_rng(count).normal(size=(count, 4)), "float32")


def assert_same_results(eager, net):
    for count in 60, 90, 1, 60, 7:
        for got, want in zip(net(rows(count)), eager(rows(count)), strict=True):
            numpy.testing.assert_allclose(got.asnumpy(), want.asnumpy(), atol=1e-5)


def test_a_product_behind_several_sizes_runs_once():
    eager, net = pair()
    assert_same_results(eager, net)
    x = rows(90)
    with mx.profiler.profile() as profile:
        net(x)
    assert sum(row["calls"] for row in profile.rows(by="kernel") if row["kernel"] == "matmul") == 1


def test_a_size_that_is_asked_for_twice_is_measured_once(monkeypatch):
    measured, measure = [], Probes.measure
    monkeypatch.setattr(Probes, "measure", lambda *args: measured.append(args) or measure(*args))
    pair()[1](rows(60))
    assert len(measured) == 3


def test_gradients_pass_through_what_led_to_a_size():
    gradients = []
    for net in pair():
        (x := rows(60)).attach_grad()
        with autograd.record():
            loss = sum((y * y).sum() for y in net(x))
        loss.backward()
        gradients.append([x.grad.asnumpy(), net.dense.weight.grad().asnumpy()])
    for got, want in zip(*gradients):
        numpy.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_the_drafts_serve_if_the_final_probes_count_otherwise(monkeypatch):
    from mxgluon._core.engine.tracing import probes
    from mxgluon._core.graph import Graph

    def miscounting(*args, split=probes.split_at_sizes):
        first, *others = split(*args)
        return [Graph(first.inputs, [*first.outputs[:-1], first.outputs[-1] + 1]), *others]

    eager, net = pair()
    monkeypatch.setattr(probes, "split_at_sizes", miscounting)
    assert_same_results(eager, net)


@pytest.mark.parametrize("active", [False, True])
def test_random_numbers_that_give_a_size_are_the_ones_returned(active):
    class Sampling(gluon.HybridBlock):
        def forward(self, x):
            noise = np.random.uniform(size=x.shape)
            return noise, noise[noise > 0.5]

    (net := Sampling()).hybridize(active)
    for _ in range(3):
        noise, chosen = (y.asnumpy() for y in net(np.ones(50)))
        assert chosen.tolist() == noise[noise > 0.5].tolist()
