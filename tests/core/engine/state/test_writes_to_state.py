"""A hybridized call changes Python's state as an eager one does, and stays compiled."""

import collections
import copy
import dataclasses
import functools
import gc
import pickle
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, np, npx
from mxgluon.gluon import nn
from tests.support.engine import counted
from tests.support.twins import Function, compare, like_eager, ones

TOTAL = None


class Recurrent(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.layer, self.state = nn.Dense(2, "tanh"), None

    def forward(self, x):
        if self.state is None:
            self.state = np.zeros((x.shape[0], 2))
        self.state = self.layer(np.concatenate([x, self.state], axis=1))
        return self.state * 2


def accumulate(block, x):
    block.state = block.state + x
    return block.state


@like_eager(traces=1)
def test_a_carried_array_takes_one_trace(ready):
    net = ready(Function(accumulate, state=ones(0)))
    for i in range(6):
        y = net(ones(i))
        yield y, net.state, y is net.state
        if i == 3:
            net.state = ones(100)


def test_no_python_runs_for_a_carried_state():
    net, x, heard = Function(accumulate, state=ones(0)), ones(), []
    net.hybridize()
    net(x)
    sys.setprofile(lambda frame, event, _: event == "call" and heard.append(frame.f_code.co_name))
    net(x)
    sys.setprofile(None)
    assert heard == ["__call__"]


@like_eager(traces=2)
def test_a_cache_on_the_block_may_grow(ready):
    def body(block, x):
        block.keys = x if block.keys is None else np.concatenate([block.keys, x])
        return block.keys.sum() / block.keys.shape[0]

    net = ready(Function(body, keys=None))
    for i in range(12):
        yield net(ones(i, 2 + i % 3)), net.keys
        if i == 7:
            net.keys = None


@like_eager(traces=2)
def test_a_cache_may_grow_by_a_size_that_depends_on_data(ready):
    def body(block, x):
        chosen = x[x > 0]
        block.keys = np.concatenate([block.keys, chosen])
        return block.keys.sum()

    net = ready(Function(body, keys=ones()))
    for i in range(10):
        yield net(np.arange(6) - i % 3), net.keys


@like_eager(traces=4)
def test_a_position_on_the_block_moves_by_the_length(ready):
    def body(block, x):
        block.cache[block.position : block.position + x.shape[0]] = x
        block.position += x.shape[0]
        return block.cache[: block.position].sum()

    net = ready(Function(body, cache=np.zeros(64), position=0))
    for i in range(12):
        yield net(ones(i, 2 + i % 3)), net.position, net.cache


@dataclasses.dataclass
class Pair:
    first: object
    second: object


class Slotted:
    __slots__ = ("first", "second")

    def __init__(self, first, second):
        self.first, self.second = first, second


Named = collections.namedtuple("Named", "first second")
PAIRS = {
    "tuple": (lambda *x: x, tuple),
    "list": (lambda *x: list(x), tuple),
    "named tuple": (Named, tuple),
    "dict": (lambda a, b: {"a": a, 2: b}, lambda x: (x["a"], x[2])),
    "ordered dict": (lambda a, b: collections.OrderedDict(a=a, b=b), lambda x: x.values()),
    "default dict": (lambda a, b: collections.defaultdict(list, a=a, b=b), lambda x: x.values()),
    "deque": (lambda *x: collections.deque(x, 2), tuple),
    "dataclass": (Pair, lambda x: (x.first, x.second)),
    "slots": (Slotted, lambda x: (x.first, x.second)),
    "namespace": (lambda a, b: types.SimpleNamespace(a=[a], b=b), lambda x: (x.a[0], x.b)),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_a_structure_that_is_made_anew_is_carried(kind):
    pack, unpack = PAIRS[kind]

    def body(block, x):
        h, c = unpack(block.state)
        block.state = pack(np.tanh(h + x), h)
        return c + x

    def scenario(ready):
        net = ready(Function(body, state=pack(ones(1), ones(2))))
        for i in range(6):
            before = net.state
            yield net(ones(i)), type(net.state).__name__, list(unpack(net.state)), list(unpack(before))
            yield list(unpack(net.state))[1] is list(unpack(before))[0]

    compare(scenario, traces=1)


@like_eager(traces=3)
def test_globals_cells_classes_and_items_are_written(ready):
    global TOTAL

    class Shared:
        total = ones(0)

    def body(block, x, default={"total": ones(0)}):  # noqa: B006, B008
        global TOTAL
        nonlocal total
        TOTAL, total, Shared.total = TOTAL + x, total + 2 * x, Shared.total + 3 * x
        block.layers[1]["h"] = block.layers[1]["h"] - x
        default["total"] = default["total"] + x
        return default["total"] * 1

    TOTAL, total, net = ones(0), ones(1), ready(Function(body, layers=[None, {"h": ones(2)}]))
    for i in range(5):
        yield net(ones(i)), TOTAL, total, Shared.total, net.layers


@like_eager(traces=2)
def test_keys_and_attributes_are_deleted(ready):
    def body(block, x):
        y = block.pending.pop("a", x) + getattr(block, "extra", 0)
        if hasattr(block, "extra"):
            del block.extra
        return y

    net = ready(Function(body, pending={}))
    for i in range(6):
        if i % 2:
            net.pending["a"] = ones(i)
        yield net(ones()), net.pending


@like_eager(traces=1)
def test_an_activation_is_kept_for_each_call(ready):
    def body(block, x):
        block.attention, block.last, block.length, block.ran = npx.softmax(x), x, x.shape[0], True
        block.maps.append(x * 2)
        return x + 1

    net = ready(Function(body, maps=[]))
    for i in range(2, 8):
        net(x := np.arange(i))
        yield net.attention, net.last is x, net.length, net.ran, net.maps
        net.ran = False


@like_eager()
def test_a_flag_that_was_already_set_is_set_again(ready):
    def body(block, x):
        block.ran = True
        return x

    net = ready(Function(body, ran=True))
    for net.ran in True, False, True, False:
        net(ones())
        yield net.ran


@like_eager(traces=2)
def test_a_flag_that_alternates_stays_compiled(ready):
    def body(block, x):
        block.odd = not block.odd
        return x * (2 if block.odd else 3)

    net = ready(Function(body, odd=False))
    for _ in range(10):
        yield net(ones()), net.odd


@like_eager(traces=4)
def test_a_window_of_the_last_arrays_stays_compiled(ready):
    def body(block, x):
        block.window.append(x * 1)
        return sum(block.window)

    net = ready(Function(body, window=collections.deque(maxlen=3)))
    for i in range(10):
        yield net(ones(i)), net.window


@like_eager()
def test_what_is_kept_shares_memory_as_it_does_eagerly(ready):
    def body(block, x):
        if block.buffer is None:
            block.buffer = np.zeros((2, 2))
            block.row = block.buffer[1]
        block.head, block.twin = x[:1], x.detach()
        block.row += x
        return block.row + 0

    net = ready(Function(body, buffer=None))
    for i in range(4):
        y = net(x := ones(i))
        x += 10
        yield y, net.buffer, net.head, net.twin


@like_eager(traces=2)
def test_hooks_on_children_store_on_every_call(ready):
    net, features, history = nn.HybridSequential(), {}, []
    net.add(nn.Dense(2), nn.Dense(3))
    net[0].register_forward_hook(lambda block, inputs, output: features.update(first=output))
    net[1].register_forward_pre_hook(lambda block, inputs: history.append(inputs[0]))
    net = ready(net)
    for i in range(5):
        yield net(np.full((1, 2), float(i))), features, history


@like_eager(traces=4)
def test_gradients_flow_through_a_carried_state(ready):
    net = ready(Recurrent())
    for _ in range(3):
        inputs = [np.full((3, 1), i / 4) for i in range(4)]
        for x in inputs:
            x.attach_grad()
        with autograd.record():
            loss = sum(net(x).sum() for x in inputs[:-1])
            net(inputs[-1])
            loss = loss + (net.state**2).sum()
        loss.backward()
        yield loss, [x.grad for x in inputs], net.layer.weight.grad()
        net.state = net.state.detach()


@like_eager(traces=1)
def test_an_auxiliary_loss_on_the_block_has_gradients(ready):
    def body(block, x):
        y = block.layer(x)
        block.losses = {"size": (y**2).sum()}
        return y

    net = ready(Function(body, layer=nn.Dense(2)))
    for i in range(3):
        with autograd.record():
            loss = net(np.full((2, 2), i + 1.0)).sum() + net.losses["size"]
        loss.backward()
        yield net.layer.weight.grad()


@like_eager(traces=4)
def test_a_table_is_built_on_first_use_and_again_for_a_longer_input(ready):
    def body(block, x):
        if x.shape[0] > block.length:
            block.length = 2 * x.shape[0]
            block.table = np.cos(np.arange(block.length))
        return x * block.table[: x.shape[0]]

    net = ready(Function(body, length=0))
    for size in 3, 3, 4, 9, 9, 3, 12, 5:
        yield net(ones(1, size)), net.length, net.table


@pytest.mark.parametrize("size", [None, 2])
def test_an_lru_cache_keeps_a_real_array(size):
    def scenario(ready):
        @functools.lru_cache(maxsize=size)
        def mask(length):
            return np.tril(np.ones((length, length)))

        nets = [ready(Function(lambda block, x: mask(x.shape[0]) @ x)) for _ in range(2)]
        for length in 2, 2, 3, 2, 3, 3, 4, 2:
            with autograd.record(length == 3):
                yield [net(ones(2, length)) for net in nets], mask(length)

    compare(scenario)


@like_eager()
def test_a_number_that_an_lru_cache_made_from_a_size_serves_other_traces(ready):
    settings = functools.cache(lambda width: (width**-0.5, width // 2))

    def body(block, *arrays):
        x = arrays[-1]
        scale, half = settings(x.shape[-1])
        return x[..., :half] * scale * (scale * x.shape[0]) + (half + x.shape[0]) + (half < x.shape[0]), half

    net = ready(Function(body))
    for arrays in [ones(2, 4)], [ones(1, 9), np.ones((3, 4))], [np.ones((7, 2, 4))], [np.ones((1, 4))]:
        yield net(*arrays)
    yield np.ones(4)[: settings(4)[1]] * settings(4)[0]


@like_eager(traces=2)
def test_a_cached_property_and_a_memo_by_shape(ready):
    class Net(gluon.HybridBlock):
        @functools.cached_property
        def table(self):
            return np.arange(2) + numpy.random.rand()

        def forward(self, x):
            if x.shape not in memo:
                memo[x.shape] = np.ones(x.shape) * self.table
            return x + memo[x.shape]

    memo, net = {}, ready(Net())
    for i in range(4):
        yield net(ones(i)), net.table, memo


@like_eager(traces=4)
def test_a_layer_is_built_on_first_use(ready):
    def body(block, x):
        if block.layer is None:
            block.layer = nn.Dense(x.shape[1])
            block.layer.initialize()
        return block.layer(x)

    net = ready(Function(body, layer=None))
    for rows in 2, 3, 4:
        yield net(np.ones((rows, 3))), type(net.layer._units).__name__, len(net.collect_params())
    with autograd.record():
        y = net(np.ones((2, 3)))
    y.backward()
    yield net.layer.weight.grad()


@like_eager(traces=3)
def test_a_scratch_numpy_array_is_filled(ready):
    def body(block, x):
        block.scratch[:] = 3
        return x * block.scratch

    net = ready(Function(body, scratch=numpy.zeros(2, "float32")))
    for i in range(6):
        yield net(ones(i)), net.scratch
        net.scratch[0] = i % 2 * 3


@like_eager()
def test_a_parameter_is_set_from_state(ready):
    def body(block, x):
        y = x * block.weight.data()
        block.weight.set_data(block.source)
        return y

    net = ready(Function(body, weight=gluon.Parameter("weight", shape=(2,)), source=ones(2)))
    for i in range(4):
        yield net(ones()), net.weight.data()
        net.weight.set_data(ones(-1))
        net.source[:] = i


@like_eager()
def test_what_came_before_an_exception_stays_done(ready):
    def body(block, x, fails):
        block.state = block.state + x
        block.buffer += 1
        if fails:
            raise KeyError("on purpose")
        return block.state * 1

    net = ready(Function(body, state=ones(0), buffer=ones(0)))
    for fails in True, False, True, True, True, False:
        try:
            yield net(ones(), fails)
        except KeyError as error:
            yield str(error)
        yield net.state, net.buffer


def test_a_cache_has_its_array_although_the_program_fails():
    table = functools.cache(lambda: np.arange(2))
    net = Function(lambda block, at: table()[at])
    net.hybridize()
    with pytest.raises(IndexError):
        net(np.array([5], "int64"))
    assert net(np.array([1], "int64")).tolist() == [1]


def test_a_trace_that_cannot_go_on_leaves_the_state_alone():
    table = functools.cache(lambda: np.arange(2))

    def body(block, x):
        block.state, block.steps = block.state + x * table(), block.steps + 1
        return x if x.sum() > 0 else -x

    net = Function(body, state=(first := ones(0)), steps=0)
    net.hybridize()
    with pytest.raises(mx.MXNetError, match="needs the value"):
        net(ones())
    assert net.state is first and net.steps == 0 and table().tolist() == [0, 1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_from_the_same_state(clone):
    def scenario(ready):
        net, x = ready(Recurrent()), np.ones((3, 1))
        for _ in range(3):
            net(x)
            other = clone(net)
            yield other(x), other(x), net.state

    compare(scenario)


def test_blocks_in_threads_each_carry_their_own():
    table, start = functools.cache(lambda: np.ones(2)), threading.Barrier(4)
    shared = Function(lambda block, x: setattr(block, "last", x * table()) or x * table())
    shared.hybridize()

    def work(step):
        net = Function(accumulate, state=ones(0))
        net.hybridize()
        start.wait()
        return [net(shared(ones(step))) for _ in range(50)][-1].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[50 * step] * 2 for step in range(4)]


def test_neither_a_block_nor_an_old_state_waits_for_the_garbage_collector():
    net = Function(accumulate, state=ones(0))
    net.hybridize()
    gc.disable()
    try:
        net(ones())
        state, block = weakref.ref(net.state), weakref.ref(net)
        net(ones())
        assert state() is None
        del net
        assert block() is None
    finally:
        gc.enable()


@like_eager()
def test_cells_that_remember_between_steps(ready):
    base = gluon.contrib.rnn.VariationalDropoutCell(gluon.rnn.LSTMCell(3), 0.5, 0.5, 0.5)
    cell, x = ready(gluon.rnn.ZoneoutCell(base, 0.5)), mx.nd.ones((2, 2))
    for _ in range(2):
        cell.reset()
        states = cell.begin_state(2)
        with autograd.record():
            for _ in range(4):
                output, states = cell(x, states)
                yield output


@pytest.mark.parametrize("look", ["explain", "memory_plan", "infer_shape"])
@pytest.mark.parametrize("active", [False, True])
def test_looking_at_a_block_leaves_its_state_alone(look, active):
    net, x = Recurrent(), np.ones((3, 1))
    net.initialize()
    net.hybridize(active)
    getattr(net, look)(x)
    assert net.state is None
    net(x)
    state = net.state
    getattr(net, look)(x)
    assert net.state is state and net(x).shape == (3, 2)


def test_the_debug_check_advances_the_state_once(monkeypatch):
    monkeypatch.setenv("MXGLUON_CHECK", "1")

    def body(block, x, cache):
        cache["total"], block.buffer[:] = cache["total"] + x, block.buffer + 1
        return accumulate(block, x) + block.buffer

    net, cache = Function(body, state=ones(0), buffer=ones(0, 1)), {"total": ones(0)}
    net.hybridize()
    assert [net(ones(), cache)[0].item() for _ in range(3)] == [2, 4, 6]
    assert cache["total"].tolist() == [3, 3] and counted(net, "compilations") == 1


@like_eager()
def test_a_parameter_that_is_set_from_the_first_recorded_batch(ready):
    def body(block, x):
        if not block.is_set:
            block.shift.set_data(-x)
            block.is_set = True
        return x * block.shift.data()

    net = ready(Function(body, is_set=False, shift=gluon.Parameter("shift", shape=(2,))))
    for i in range(1, 4):
        (x := ones(i)).attach_grad()
        with autograd.record():
            y = net(x)
        y.backward()
        yield y, x.grad, net.shift.grad()
