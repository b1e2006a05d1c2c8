"""Large graphs take work in proportion to their size, and no deep stack. `check_large.py` goes further."""

import cProfile
import sys

import numpy as np
import pytest

import mxgluon as mx
from tests.support.engine import assert_close, hybridized, sample
from tests.support.large_graphs import SHAPES, stages


def calls_by_stage(shape, nodes, folder):
    counts = {}
    for name, stage in stages(shape, nodes, folder):
        with cProfile.Profile() as profile:
            stage()
        counts[name] = sum(entry.callcount for entry in profile.getstats())
    return counts


@pytest.mark.filterwarnings("ignore:.*mixed precision")
@pytest.mark.parametrize("shape", SHAPES)
def test_work_grows_linearly_at_every_stage_with_no_recursion(shape, tmp_path):
    calls_by_stage(shape, 6, tmp_path)
    few, limit = calls_by_stage(shape, 90, tmp_path), sys.getrecursionlimit()
    depth, frame = 0, sys._getframe()
    while frame := frame.f_back:
        depth += 1
    sys.setrecursionlimit(depth + 100)
    try:
        many = calls_by_stage(shape, 360, tmp_path)
    finally:
        sys.setrecursionlimit(limit)
    assert {name: many[name] / few[name] for name in few if many[name] > 4.4 * few[name]} == {}


def test_a_graph_of_50000_nodes_compiles():
    def chain(module, x):
        for _ in range(25_000):
            x = module.sin(x) + 0.1
        return x

    x = sample(3)
    assert_close(hybridized(lambda x: chain(mx.np, x))(x), chain(np, x.asnumpy()))


def test_sizes_and_floats_may_be_computed_in_long_chains(tmp_path):
    def chain(x, scale):
        for i in range(350):
            x, scale = x[: 500 - i], scale * 0.999 + 0.001
        return x * scale if x.shape[0] > 2 and x.shape[1] == 2 else x

    net = hybridized(chain)
    for rows, scale in (5, 2.0), (200, 3.0), (2, 1.0):
        assert_close(net(x := sample(rows, 2), scale), chain(x.asnumpy(), scale))
    net = hybridized(lambda x: chain(x, 2.0))
    net.export_onnx(tmp_path / "net.onnx", sample(5, 2), dynamic_axes=[{0: ("rows", 3, None)}], verify=True)


def test_a_size_that_each_step_uses_twice_can_be_traced_again_and_exported(tmp_path):
    def rolled(module, x):
        for _ in range(40):
            x = module.concatenate([x[1:], x[:1]])
        return x * 2 if x.shape[0] % 2 else x

    net = hybridized(lambda x: rolled(mx.np, x))
    for x in sample(6), sample(7):
        assert_close(net(x), rolled(np, x.asnumpy()))
    symbol, parameters = net.export(tmp_path / "net")
    loaded = mx.gluon.SymbolBlock.imports(symbol, "data", parameters)
    assert_close(loaded(x), net(x))
    with pytest.raises(mx.MXNetError, match=r"data.shape\[0\] == 7"):
        loaded(sample(6))


def repeating(module, x, steps):
    for _ in range(steps):
        x = module.concatenate([x, x[:1]])
    return x


def caching(module, x, steps):
    cache = x[:1]
    for t in range(steps):
        cache = module.concatenate([cache, x[t : t + 1]])
    return cache


def attending(module, x, steps):
    cache, y = x[:1], x[:1]
    for t in range(steps):
        cache = module.concatenate([cache, x[t : t + 1] + y])
        y = module.dot(module.dot(y, cache.T), cache) / cache.size * 0.01
    return cache[1:] + y


@pytest.mark.parametrize("grow", [repeating, caching, attending])
def test_a_size_that_gains_a_term_at_each_step_takes_linear_work(grow):
    def calls(steps):
        net, x = hybridized(lambda x: grow(mx.np, x, steps)), sample(steps, 2)
        x.attach_grad()
        with cProfile.Profile() as profile, mx.autograd.record():
            net(x).backward()
        gradient = x.grad.copy()
        with mx.autograd.record():
            grow(mx.np, x, steps).backward()
        assert_close(gradient, x.grad)
        assert_close(net(x := sample(steps + 3, 2)), grow(np, x.asnumpy(), steps))
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(200) < 4.6 * calls(50)


def test_deep_chains_of_sizes_and_floats_are_exported(tmp_path):
    def chain(x):
        size = scale = x.shape[0]
        for i in range(600):
            size, scale = (size * 3 + i) % 1009, scale * 0.5 + scale / 2.001
        return x * scale + size

    net, x = hybridized(chain), sample(5, 2)
    net(x)
    net.export_onnx(tmp_path / "net.onnx", x, dynamic_axes=[{0: "rows"}], verify=True)
    symbol, parameters = net.export(tmp_path / "net")
    loaded = mx.gluon.SymbolBlock.imports(symbol, "data", parameters)
    assert_close(loaded(x := sample(7, 2)), chain(x.asnumpy()))
