"""What `forward` can reach but does not read costs nothing, and what it does read is followed."""

import types

import numpy
import pytest

from mxgluon._core.engine.state.watch import Watch
from tests.support.twins import Function, compare, like_eager, ones


def samples():
    return [([i], {"label": i}) for i in range(200)]


@pytest.mark.parametrize(
    "body",
    [
        lambda block, x: x.mean() * block.holder.classes,
        lambda block, x: x * len(block.holder.mean),
        lambda block, x: x * block.holder.table.shape[0],
        lambda block, x: x * block.holder.words["7"],
    ],
)
def test_items_are_not_visited_in_vain(body, monkeypatch):
    visited, follow = [], Watch._follow
    monkeypatch.setattr(Watch, "_follow", lambda *args, **kwargs: visited.append(follow(*args, **kwargs)))
    words = {str(i): i for i in range(200)}
    holder = types.SimpleNamespace(classes=3, mean=samples(), table=numpy.zeros(200), words=words)

    def scenario(ready):
        net = ready(Function(body, holder=holder))
        for i in range(3):
            holder.mean[i][1]["label"] += 1
            holder.table[i] += 1
            yield net(ones())

    compare(scenario, traces=1)
    assert len(visited) < 100


@like_eager(traces=1)
def test_a_growing_list_with_the_name_of_a_method(ready):
    history = types.SimpleNamespace(scale=2, sum=[])
    net = ready(Function(lambda block, x: x.sum() * history.scale))
    for i in range(10):
        history.sum.append(i)
        yield net(ones(i))


@like_eager()
def test_the_length_and_the_shape_of_large_containers(ready):
    def body(block, x):
        return x * len(block.items) + block.table.shape[0]

    net = ready(Function(body, items=samples(), table=numpy.zeros(200)))
    yield net(ones())
    net.items.pop()
    yield net(ones())
    net.table = numpy.zeros(300)
    yield net(ones())
    net.items = [0]
    yield net(ones())


@like_eager(as_python=True)
def test_a_large_list_that_is_measured_and_appended_to(ready):
    def note(block):
        block.log.append(0)

    def body(block, x):
        x = x * len(block.log)
        note(block)
        return x

    net = ready(Function(body, log=[0] * 200))
    for _ in range(7):
        yield net(ones()), len(net.log)


@like_eager()
def test_a_word_of_a_large_vocabulary(ready):
    words, ranks = {str(i): i for i in range(200)}, list(range(200))
    net = ready(Function(lambda block, x: x * words.get("new", 1) * words["7"] + ranks[7]))
    for change in None, (words, "7", 3), (words, "new", 5), (ranks, 7, 0):
        if change:
            change[0][change[1]] = change[2]
        yield net(ones())


@pytest.mark.parametrize(
    "read",
    [
        lambda holder, i: getattr(holder, f"scale{i}", 1),
        lambda holder, i: getattr(holder, "scale" + str(i), 1),
        lambda holder, i: getattr(holder, "scale%d" % i, 1),  # noqa: UP031
        lambda holder, i: getattr(holder, "scale{}".format(i), 1),  # noqa: UP032
    ],
)
def test_a_computed_name_stands_only_for_those_that_start_like_it(read):
    def scenario(ready):
        holder = types.SimpleNamespace(scale0=2, history=[])
        net = ready(Function(lambda block, x: x * read(holder, 0) + read(holder, 1)))
        for i in range(12):
            holder.history.append(i)
            vars(holder).update({4: {"scale0": 3}, 8: {"scale1": 5}}.get(i, {}))
            yield net(ones())

    compare(scenario, traces=3)


@pytest.mark.parametrize(
    "read",
    [
        lambda holders, name: getattr(holders["a" + name], name),
        lambda holders, name: getattr(holders.get("a" + name), name),
        lambda holders, name: getattr(holders["ax"], f"X{name[1:]}".lower()),
    ],
)
def test_other_text_in_the_call_is_not_the_start_of_the_name(read):
    def scenario(ready):
        holders = {"ax": types.SimpleNamespace()}
        net = ready(Function(lambda block, x: x * read(holders, "x")))
        for holders["ax"].x in 1, 2:
            yield net(ones())

    compare(scenario)
