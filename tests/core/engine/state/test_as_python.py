"""A block whose Python differs on every call runs as Python, and says so once."""

import io
import itertools
import logging
import math
import queue
import random
import time
import warnings

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, np, npx
from mxgluon.gluon import nn
from tests.support.engine import counted
from tests.support.twins import Function, compare, like_eager, ones


def warm_up(block, x):
    block.steps += 1
    return x * min(block.steps / 4, 3)


def count_in_numpy(block, x):
    block.held[0] += 1
    return x * block.held[0]


def keep_and_read(block, x):
    block.held.append(x * 1)
    return sum(block.held)


def read_own_state(block, x):
    y = x * float(block.held.sum())
    block.held = block.held + 1
    return y


def count_in_a_loop(block, x):
    def step(row, states):
        block.steps += 1
        return row * block.steps, states

    return npx.foreach(step, x, [])[0]


def keep_in_a_branch(block, x):
    def keep():
        block.held = x * 2
        return x

    return npx.cond(x.sum() > 4, keep, lambda: -x) + block.held


def seed_inside(block, x):
    mx.random.seed(3)
    return x + np.random.uniform(size=2)


def numbers():
    yield from itertools.count()


DIFFERING = {
    "counter": (warm_up, None),
    "counter in NumPy": (count_in_numpy, lambda: numpy.zeros(1)),
    "growing list": (keep_and_read, list),
    "value of a state": (read_own_state, ones),
    "loop": (count_in_a_loop, None),
    "branch": (keep_in_a_branch, ones),
    "seed": (seed_inside, None),
    "random": (lambda block, x: x * random.uniform(0, 1), None),
    "own random": (lambda block, x: x * block.held.choice([1, 2, 3]), lambda: random.Random(1)),
    "NumPy's random": (lambda block, x: x * numpy.random.beta(1, 1), None),
    "NumPy's generator": (lambda block, x: x * block.held.random(), lambda: numpy.random.default_rng(1)),
    "NumPy's method": (lambda block, x: x * block.held(), lambda: numpy.random.rand),
    "count": (lambda block, x: x * next(block.held), itertools.count),
    "cycle": (lambda block, x: x * next(block.held), lambda: itertools.cycle([1, 2, 3])),
    "iterator": (lambda block, x: x * next(block.held), lambda: iter(range(99))),
    "generator": (lambda block, x: x * next(block.held), numbers),
    "file": (lambda block, x: x * block.held.write("ab") * block.held.tell(), io.StringIO),
    "queue": (lambda block, x: block.held.put(1) or x * block.held.qsize(), queue.SimpleQueue),
    "clock": (lambda block, x: x * (time.time() > 0), None),
    "closure": (lambda block, x: setattr(block, "held", lambda: x * 2) or block.held(), None),
}


@pytest.mark.parametrize("kind", DIFFERING)
def test_it_equals_eager_and_names_the_line_once(kind):
    body, make = DIFFERING[kind]

    def scenario(ready):
        net = ready(Function(body, steps=0, held=make and make()))
        for i in range(24):
            yield net(ones(i)), net.steps

    net, (message,) = compare(scenario, as_python=True, traces=9)
    assert "To keep it compiled" in message and f"{__file__}:" in message
    assert "runs as Python" in net.explain(ones())


def test_the_line_is_that_of_the_change():
    net = Function(warm_up, steps=0)
    net.hybridize()
    line = f"{__file__}:{warm_up.__code__.co_firstlineno + 1} changes net.steps on every call"
    with pytest.warns(RuntimeWarning) as caught:
        net(ones()), net(ones())
    assert line in str(caught[0].message) and caught[0].filename == __file__
    assert net.explain(ones()).steps == [] and net.steps == 2


def test_only_the_blocks_around_the_cause_run_as_python():
    def scenario(ready):
        net = nn.HybridSequential()
        for _ in range(3):
            net.add(nn.Dense(2), nn.HybridSequential())
            net[-1].add(Function(warm_up, steps=0), nn.Dense(2))
        net = ready(net)
        for i in range(12):
            with autograd.record():
                y = net(np.full((2, 2), i / 9))
            y.backward()
            yield y, net[0].weight.grad()

    net, (message,) = compare(scenario, as_python=True)
    assert "changes net[1][0].steps" in message
    assert net[0]._trace_cache._hits >= 8 and net[1][1]._trace_cache._hits >= 4


def test_a_block_that_draws_only_in_training_predicts_compiled():
    def body(block, x):
        return x * random.random() if autograd.is_training() else x * 2

    def scenario(ready):
        net = ready(Function(body))
        for _ in range(6):
            with autograd.record():
                yield net(ones())
            yield net(ones())

    net, _ = compare(scenario, as_python=True, traces=3)
    assert net._trace_cache._hits == 5 and net.explain(ones()).steps


def test_a_block_is_compiled_again_once_it_has_settled():
    def body(block, x):
        if block.steps < 5:
            block.steps += 1
        return x * block.steps

    def scenario(ready):
        net = ready(Function(body, steps=0))
        for _ in range(40):
            yield net(ones())

    net, _ = compare(scenario, as_python=True, traces=3)
    assert net._trace_cache._hits >= 20 and net.explain(ones()).steps


@like_eager(as_python=True, traces=9)
def test_a_setting_that_the_caller_changes_each_time(ready):
    net = ready(Function(lambda block, x: x * block.table, table=numpy.zeros(2, "float32")))
    for _ in range(30):
        net.table += 1
        yield net(ones())


@like_eager(as_python=True, traces=9)
def test_a_number_that_keeps_changing_and_that_python_needs(ready):
    net = ready(Function(lambda block, x: x * math.exp(-block.heat), heat=0.0))
    for i in range(20):
        net.heat = i / 9
        yield net(ones())


@like_eager(as_python=True)
def test_a_list_argument_that_grows(ready):
    net, items = ready(Function(lambda block, x, items: items.append(x * 2) or sum(items))), []
    for i in range(12):
        yield net(ones(i), items), items


@like_eager(traces=1)
def test_reports_and_unused_sources_keep_a_block_compiled(ready):
    def body(block, x):
        logging.getLogger("state").critical("traced")
        if block.shuffles:
            x = x * block.generator.random() * numpy.random.rand() * random.random() * next(block.numbers)
        return x

    net = ready(Function(body, shuffles=False, generator=numpy.random.default_rng(), numbers=numbers()))
    for _ in range(4):
        numpy.random.rand()
        yield net(ones())


def accumulate(block, x):
    block.state = block.state + x
    return block.state


def keep(block, x):
    block.attention = x * 2
    if block.state is None:
        block.state = np.arange(2)
    return block.attention + block.state


@pytest.mark.parametrize(
    ("body", "lost"),
    [(warm_up, "changes net.steps"), (accumulate, "carries net.state"), (DIFFERING["random"][0], "draws")],
)
def test_an_export_says_what_it_cannot_keep_and_changes_nothing(body, lost, tmp_path):
    net = Function(body, steps=0, state=ones(0))
    net.hybridize()
    net(ones())
    steps, state, generator = net.steps, net.state, random.getstate()
    with pytest.warns(UserWarning, match=rf"test_as_python\.py:\d+ {lost}"):
        symbols, parameters = net.export(tmp_path / "net")
    assert (net.steps, random.getstate()) == (steps, generator) and net.state is state
    if body is not DIFFERING["random"][0]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert (
                gluon.SymbolBlock.imports(symbols, "data", parameters)(ones()).tolist()
                == net(ones()).tolist()
            )


def test_an_export_loses_nothing_of_a_table_or_a_kept_activation(tmp_path):
    net = Function(keep, state=None)
    net.hybridize()
    net(ones(3))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        files = net.export(tmp_path / "net")
    assert gluon.SymbolBlock.imports(files[0], "data", files[1])(ones()).tolist() == [2, 3]
    assert net.attention.tolist() == [6, 6] and counted(net, "compilations") == 1
