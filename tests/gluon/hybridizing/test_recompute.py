"""`hybridize(recompute=True)`: the same results from less memory."""

import gc
import json
from pathlib import Path

import numpy
import pytest

import mxgluon as mx
from benchmarks.gluon_models import chain, encoder
from mxgluon import autograd, gluon, nd
from mxgluon._core.engine.context import native_device
from mxgluon.gluon import nn
from tests.support.recomputed import MODELS, WAYS, assert_same_step, built, step


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("model", ["convnet", "encoder"])
def test_outputs_gradients_masks_and_statistics_are_those_of_a_plain_step(model, way):
    assert_same_step(model, way, mx.cpu())


@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"convnet", "encoder"}))
def test_loops_writes_and_sizes_from_data_are_recomputed_too(model):
    assert_same_step(model, "root", mx.cpu())


def held_and_arena(net, x):
    """The bytes that a forward leaves for its backward, and those of the largest arena among its blocks."""
    device = native_device(mx.cpu())
    gc.collect()  # Or what earlier tests left would be freed in the middle of the count.
    before = device.statistics()["live_bytes"]
    with autograd.record():
        y = net(x)
        held = device.statistics()["live_bytes"] - before
        programs = [net] if isinstance(net, gluon.HybridBlock) else list(net)
        arena = max(block.memory_plan(x).arena_bytes for block in programs)
    y.backward()
    return held, arena


@pytest.mark.parametrize("way", WAYS)
def test_a_deep_encoder_needs_under_half_the_memory(way):
    x = nd.ones((8, 32, 32))
    plain = built(lambda: encoder(12, 32, 2), x)
    plain.hybridize()
    saving = WAYS[way](built(lambda: encoder(12, 32, 2), x))
    assert sum(held_and_arena(saving, x)) < held_and_arena(plain, x)[0] / 2


def test_the_setting_lasts_until_it_is_changed_and_a_child_can_be_exempt():
    x = nd.ones((8, 32, 32))
    net = built(lambda: encoder(6, 32, 2), x)

    def arena(block, **flags):
        block.hybridize(**flags)
        with autograd.record():
            return net.memory_plan(x).arena_bytes

    plain, saving = arena(net), arena(net, recompute=True)
    assert arena(net, static_alloc=True) == saving < arena(net[0], recompute=False) < plain
    assert arena(net, recompute=False) == plain
    with pytest.raises(TypeError, match="True or False for recompute"):
        net.hybridize(recompute="layers")


def test_a_retained_graph_a_second_forward_and_a_second_derivative_work():
    def results(recompute):
        x = nd.array(numpy.linspace(-1, 1, 12).reshape(3, 4))
        net = built(lambda: chain(*(nn.Dense(4, activation="tanh") for _ in range(6))), x)
        net.hybridize(static_alloc=True, static_shape=True, recompute=recompute)
        x.attach_grad()
        with autograd.record():
            y, other = net(x), net(2 * x)
            slope = autograd.grad(y, [x], create_graph=True)[0].square()
        found = []
        for head in y, y, other, slope:
            head.backward(retain_graph=True)
            found.append(x.grad.asnumpy())
        return found

    numpy.testing.assert_allclose(results(True), results(False), rtol=1e-4, atol=1e-9)


def test_other_shapes_share_the_trace():
    net = built(MODELS["encoder"][0], nd.ones((2, 6, 16)))
    inputs = [nd.random.normal(shape=shape) for shape in [(2, 6, 16), (3, 9, 16)]]
    expected = [step(net, x) for x in inputs]
    net.hybridize(recompute=True)
    for x, want in zip(inputs, expected):
        for got, array in zip(step(net, x), want):
            numpy.testing.assert_allclose(got, array, atol=1e-4)
    assert net._trace_cache.statistics()["compilations"] == 1


def test_a_custom_operator_runs_once():
    calls = []

    class Count(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            calls.append(is_train)
            self.assign(out_data[0], req[0], 2 * in_data[0])

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], 2 * out_grad[0])

    @mx.operator.register("counted_doubling")
    class CountProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Count()

    net = nn.HybridLambda(lambda F, x: F.sin(F.Custom(F.sin(x), op_type="counted_doubling")))
    net.hybridize(recompute=True)
    gradient = step(net, nd.zeros((2, 3)))[1]
    assert calls == [True]
    numpy.testing.assert_allclose(gradient, 2 * numpy.cos(numpy.arange(6).reshape(2, 3)), rtol=1e-5)


def test_export_writes_the_same_graph(tmp_path):
    x = nd.ones(MODELS["convnet"][1])
    net = built(MODELS["convnet"][0], x)

    def exported(recompute):
        net.hybridize(recompute=recompute)
        step(net, x)
        nodes = json.loads(Path(net.export(tmp_path / "net")[0]).read_text())["nodes"]
        return [(node["op"], node.get("attrs"), node["inputs"]) for node in nodes]

    assert exported(True) == exported(False)
