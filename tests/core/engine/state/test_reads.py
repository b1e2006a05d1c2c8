"""A hybridized call follows whatever its forward reads."""

import argparse
import collections
import contextvars
import dataclasses
import enum
import functools
import operator
import os
import sys
import threading
import types
import weakref

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, np
from mxgluon.gluon import nn
from tests.support.twins import Function, compare, like_eager, ones

SCALE = 1.0
SETTINGS = {"scale": 1.0}


class Slotted:
    __slots__ = ("scale", "unset")


class Forwarding:
    def __init__(self):
        self._values = {}

    def __getattr__(self, name):
        return self.__dict__["_values"][name]


class WithProperty:
    _half = 0.5

    @property
    def scale(self):
        return self._half * 2


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


class Mirrored(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


@dataclasses.dataclass
class Config:
    scale: float = 1.0


def set_scale(holder, value):
    holder.scale = value


def set_item(key):
    return lambda holder, value: holder.__setitem__(key, value)


def scale_of(holder):
    return holder.scale


def by_computed_name(holder, start="sc"):
    return getattr(holder, start + "ale")


# How to make a holder, change it, and read it.
HOLDERS = {
    "namespace": (types.SimpleNamespace, set_scale, scale_of),
    "argparse": (argparse.Namespace, set_scale, scale_of),
    "dataclass": (Config, set_scale, scale_of),
    "asdict": (Config, set_scale, lambda x: dataclasses.asdict(x)["scale"]),
    "replace": (Config, set_scale, lambda x: dataclasses.replace(x).scale),
    "vars": (Config, set_scale, lambda x: sum(vars(x).values())),
    "getattr": (Config, set_scale, lambda x: getattr(x, "scale", 0)),
    "computed name": (Config, set_scale, by_computed_name),
    "attrgetter": (Config, set_scale, lambda x: operator.attrgetter("scale")(x)),
    "kept attrgetter": (Config, set_scale, operator.attrgetter("scale")),
    "dict view": (
        lambda: types.SimpleNamespace(items=(items := {}), view=items.values()),
        lambda x, value: x.items.update(a=value),
        lambda x: sum(x.view),
    ),
    "slots": (Slotted, set_scale, scale_of),
    "class": (lambda: type("Holder", (), {}), set_scale, scale_of),
    "base class": (
        lambda: type("Holder", (type("Base", (), {}),), {})(),
        lambda x, value: set_scale(type(x).__base__, value),
        scale_of,
    ),
    "module": (lambda: types.ModuleType("settings"), set_scale, scale_of),
    "function": (lambda: lambda: None, set_scale, scale_of),
    "thread": (threading.local, set_scale, scale_of),
    "property": (WithProperty, lambda x, value: setattr(x, "_half", value / 2), scale_of),
    "__getattr__": (Forwarding, lambda x, value: x._values.update(scale=value), scale_of),
    "attribute dict": (AttributeDict, set_scale, scale_of),
    "mirrored dict": (Mirrored, set_scale, scale_of),
    "dict": (dict, set_item("a"), lambda x: x["a"]),
    "ordered dict": (collections.OrderedDict, set_item("a"), lambda x: x["a"]),
    "user dict": (collections.UserDict, set_item("a"), lambda x: x["a"]),
    "chain map": (collections.ChainMap, set_item("a"), lambda x: x["a"]),
    "list": (lambda: [0.0], set_item(0), sum),
    "long list": (lambda: [0.0] * 500, set_item(300), sum),
    "deque": (lambda: collections.deque([0.0]), set_item(0), sum),
    "set": (set, lambda x, value: (x.clear(), x.add(value)), sum),
    "set of objects": (
        lambda: {Slotted()},
        lambda x, value: set_scale(*x, value),
        lambda x: sum(item.scale for item in x),
    ),
    "frozen set": (lambda: frozenset({Slotted()}), lambda x, v: set_scale(*x, v), lambda x: scale_of(*x)),
    "nested": (
        lambda: ({"a": [Config()]},),
        lambda x, v: set_scale(x[0]["a"][0], v),
        lambda x: x[0]["a"][0].scale,
    ),
    "numpy": (lambda: numpy.zeros(3), set_item(1), lambda x: float(x.sum())),
    "numpy operand": (lambda: numpy.zeros(2, "float32"), set_item(1), lambda x: x),
    "strided numpy": (lambda: numpy.zeros((4, 4))[::2, 1], set_item(1), lambda x: np.array(x, "float32")),
    "bytearray": (lambda: bytearray(1), lambda x, value: x.__setitem__(0, int(value)), sum),
    "array": (ones, set_item(0), lambda x: x),
    "array as a number": (lambda: ones(size=1), set_item(0), float),
    "computed number": (ones, set_item(0), lambda x: (x * 2).sum().item()),
    "array on the host": (ones, set_item(0), lambda x: float(x.asnumpy().max())),
    "context variable": (lambda: contextvars.ContextVar("scale"), lambda x, v: x.set(v), lambda x: x.get()),
}


@pytest.mark.parametrize("route", ["attribute", "argument", "closure"])
@pytest.mark.parametrize("kind", HOLDERS)
def test_a_change_in_place_reaches_the_next_call(kind, route):
    make, change, read = HOLDERS[kind]
    if route == "argument" and "array" in kind.split() or kind == "computed number":
        inner, (make, change, read) = HOLDERS[kind], HOLDERS["namespace"]
        make, read = lambda: Config(inner[0]()), lambda x: inner[2](x.scale)
        change = lambda x, value: inner[1](x.scale, value)  # noqa: E731

    def scenario(ready):
        holder = make()
        bodies = {
            "attribute": lambda block, x: x * read(block.holder),
            "argument": lambda block, x, given: x * read(given),
            "closure": lambda block, x: x * read(holder),
        }
        net = ready(Function(bodies[route], holder=holder))
        for value in 1.0, 2.0, 3.0, 5.0, 2.0:
            change(holder, value)
            for _ in range(2):
                yield net(ones(), *[holder] * (route == "argument"))

    compare(scenario, traces=5)


def scaled(x):
    return x * SCALE * SETTINGS["scale"]


@like_eager()
def test_globals_of_any_function_that_runs(ready):
    global SCALE
    net = ready(Function(lambda block, x: scaled(x)))
    for SCALE, SETTINGS["scale"] in (1.0, 1.0), (2.0, 1.0), (2.0, 3.0), (5.0, 7.0), (1.0, 1.0):  # noqa: B007
        yield net(ones())


@like_eager()
def test_a_module_that_forward_imports(ready):
    def body(block, x):
        import state_settings

        return x * state_settings.scale + getattr(state_settings, "shift", 0)

    module = sys.modules["state_settings"] = types.ModuleType("state_settings")
    net = ready(Function(body))
    for name, value in ("scale", 1), ("scale", 2), ("shift", 3):
        setattr(module, name, value)
        yield net(ones())
    del sys.modules["state_settings"]


@like_eager()
def test_the_environment(ready):
    net = ready(Function(lambda block, x: x * int(os.getenv("STATE_TEST_SCALE", "7"))))
    for value in "2", "3":
        os.environ["STATE_TEST_SCALE"] = value
        yield net(ones())
    del os.environ["STATE_TEST_SCALE"]
    yield net(ones())


@like_eager()
def test_cells_defaults_and_what_decorators_and_partials_hold(ready):
    shift, table, config = 0, {"a": 1}, Config()

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args) + shift

        return wrapper

    @mx.util.use_np
    @logged
    def inner(holder, x, defaults=table):
        return x * defaults["a"] * holder().scale

    net = ready(
        Function(lambda block, x: block.inner(x), inner=functools.partial(inner, weakref.ref(config)))
    )
    yield net(ones())
    shift = 1
    yield net(ones())
    table["a"] = 3
    yield net(ones())
    config.scale = 5
    yield net(ones())


@like_eager()
def test_a_cell_that_only_an_inner_function_reads(ready):
    scales = [1, 2]
    net = ready(Function(lambda block, x: sum(x * scales[i] for i in range(2))))
    for scales[0] in range(3):
        yield net(ones())


@like_eager()
def test_attributes_that_appear_shadow_and_vanish(ready):
    class Holder:
        scale = 2

    holder = Holder()
    net = ready(Function(lambda block, x: x * holder.scale + hasattr(holder, "shift")))
    yield net(ones())
    holder.scale = 3
    yield net(ones())
    del holder.scale
    holder.shift = None
    yield net(ones())
    holder.__class__ = type("Other", (), {"scale": 7})
    yield net(ones())


@like_eager()
def test_a_method_that_is_replaced(ready):
    class Net(gluon.HybridBlock):
        def forward(self, x):
            return self.finish(x)

        def finish(self, x):
            return x + 1

    net = ready(Net())
    yield net(ones())
    Net.finish = lambda self, x: x + 2
    yield net(ones())
    Net.forward = lambda self, x: x * 9
    yield net(ones())


@like_eager()
def test_equal_values_of_another_type_or_sign_differ(ready):
    net = ready(Function(lambda block, x: (repr(block.value), x)))
    for net.value in 1, 1.0, True, (1,), (1.0,), 0.0, -0.0, enum.Enum("Kind", "a b").a:
        yield net(ones())[0], net(ones())[0], net(ones())[0], net(ones())[0]


@like_eager()
def test_settings_of_built_in_layers(ready):
    net = nn.HybridSequential()
    net.add(nn.Conv1D(2, 1), nn.BatchNorm(), nn.Dropout(0.0), nn.Activation("relu"), nn.Flatten())
    net, x = ready(net), np.arange(24).reshape(2, 3, 4) / 10
    changes = [
        lambda: None,
        lambda: net[1]._kwargs.update(use_global_stats=True),
        lambda: net[0]._kwargs.update(stride=(2,)),
        lambda: setattr(net[2], "_rate", 0.5),
        lambda: vars(net[3]).update(_act_type="tanh"),
        lambda: net._children.pop("4"),
    ]
    for change in changes:
        change()
        with autograd.train_mode():
            yield net(x)


@like_eager(traces=1)
def test_what_no_code_names_needs_no_new_trace(ready):
    net = ready(Function(lambda block, x: x * block.config.scale, config=Config(), epoch=0, history=[]))
    for i in range(5):
        net.epoch, net.config.other = i, i
        net.history.append(i)
        yield net(ones())


@like_eager(traces=2)
def test_a_setting_that_comes_back_finds_its_trace(ready):
    net = ready(Function(lambda block, x: x + 1 if block.mode == "a" else x * 3, mode="a"))
    for net.mode in "abababab":
        yield net(ones())


@like_eager(traces=3)
def test_a_number_that_keeps_changing_becomes_an_input(ready):
    net = ready(Function(lambda block, x: x / block.heat + block.config.scale, config=Config(), heat=1.0))
    for i in range(1, 20):
        net.heat, net.config.scale = numpy.exp(-i / 9), i
        yield net(ones()), net.heat, net.config.scale


@like_eager(traces=2)
def test_an_array_that_keeps_being_replaced_becomes_an_input(ready):
    net = ready(
        Function(lambda block, x: x.sum() * block.mask + block.mask.shape[0] + block.mask.size, mask=None)
    )
    for i in range(2, 20):
        net.mask = ones(i, i)
        yield net(ones())


@like_eager()
def test_a_replaced_array_may_have_another_dtype_or_rank(ready):
    net = ready(Function(lambda block, x: (block.mask * 2, block.mask.ndim, len(block.mask)), mask=None))
    for net.mask in ones(1), ones(2), ones(3).astype("float64"), np.ones((2, 2)), ones(4, 3):
        yield net(ones())


@like_eager()
def test_the_value_of_a_parameter(ready):
    def body(block, x):
        return x if block.gate.data().item() > 0 else -x

    net = ready(Function(body, gate=gluon.Parameter("gate", shape=(1,))))
    for value in 1, -1, 2:
        net.gate.set_data(ones(value, 1))
        yield net(ones())


@like_eager()
def test_the_settings_of_a_parameter(ready):
    def body(block, x):
        return x * block.weight.lr_mult * len(block.weight.grad_req)

    net = ready(Function(body, weight=gluon.Parameter("weight", shape=(1,))))
    for net.weight.lr_mult, net.weight.grad_req in (1, "write"), (2, "write"), (2, "add"):
        yield net(ones())


@like_eager()
def test_the_settings_of_collected_parameters(ready):
    def body(block, x):
        return x * sum(p.grad_req != "null" for p in block.collect_params().values())

    net = ready(Function(body, layer=nn.Dense(1, in_units=1)))
    for net.layer.bias.grad_req in "write", "null":
        yield net(ones())


@like_eager()
def test_the_learning_rate_of_a_trainer(ready):
    net = ready(
        Function(lambda block, x: block.layer(x) * trainer.learning_rate, layer=nn.Dense(1, in_units=1))
    )
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for rate in 0.5, 0.25:
        trainer.set_learning_rate(rate)
        yield net(ones())


def test_what_a_closure_holds_is_prepared_once_as_a_parameter_is():
    def scaling(scales):
        return lambda x: x * np.exp(scales[0])

    steps = [scaling([ones(1)]), functools.partial(scaling([ones(2)]))]
    net = Function(lambda block, x: steps[1](steps[0](x)))
    net.hybridize()
    assert [step.kernel for step in net.explain(ones()).steps if step.phase.name == "PREPARE"]
    assert not net._trace_cache._placements((ones(),), {})[0].guards.feeds


def test_the_value_of_an_argument_is_still_an_error():
    net = Function(lambda block, x: float((x * block.mask).sum()), mask=ones())
    net.hybridize()
    with pytest.raises(mx.MXNetError, match=r"test_reads\.py:\d+ needs the value"):
        net(ones())


def test_a_profiler_goes_on_hearing_during_a_trace_and_after():
    heard, net = [], Function(lambda block, x: scaled(x))
    net.hybridize()
    sys.setprofile(listen := lambda frame, event, _: heard.append(frame.f_code.co_name))
    try:
        net(ones())
        assert sys.getprofile() is listen
    finally:
        sys.setprofile(None)
    assert "scaled" in heard


@pytest.mark.parametrize("size", [None, 4])
@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("make", [float, ones])
def test_a_cache_that_is_cleared(size, is_warm, make):
    def scenario(ready):
        settings = {"scale": 1}
        table = functools.lru_cache(size)(lambda: make(settings["scale"]))
        net = ready(Function(lambda block, x: x * table()))
        if is_warm:
            table()
        for scale in 2, 3:
            yield net(ones()), net(ones())
            settings["scale"] = scale
            yield net(ones())
            table.cache_clear()
            yield net(ones())

    compare(scenario)


@like_eager()
def test_a_numpy_array_of_objects(ready):
    def body(block, x):
        block.cells[0, 1] = x * block.cells[0, 0]["scale"]
        return x

    net = ready(Function(body, cells=numpy.array([[{}, None]])))
    for i in range(4):
        net.cells[0, 0]["scale"] = i // 2
        yield net(ones(i)), net.cells[0, 1]


@like_eager()
def test_the_dtype_of_a_parameter_whose_value_is_not_used(ready):
    layer = nn.Dense(1, in_units=1)
    net = ready(Function(lambda block, x: x.astype(layer.weight.dtype), layer=layer))
    yield net(ones())
    net.cast("float64")
    yield net(ones())


@like_eager()
def test_gradients_that_are_replaced(ready):
    def body(block, x):
        return x + block.noise.grad + block.weight.grad()

    net = ready(Function(body, noise=ones(), weight=gluon.Parameter("weight", shape=(2,))))
    for i in range(1, 5):
        if i % 2:
            net.noise.attach_grad()
        else:
            net.weight.grad_req = "null"
            net.weight.grad_req = "write"
        with autograd.record():
            y = (net.noise + net.weight.data()) * i
        y.backward()
        yield net(ones())
