import copy
import functools
import warnings

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd, sym
from mxgluon._core.partition.registry import REGISTERED
from mxgluon.gluon import nn
from mxgluon.subgraph import register_backend, register_pass
from tests.support.libraries import STRICT_C, load_once
from tests.support.op_table import all_cases
from tests.support.partitioning import as_it_is, assert_same, stored

X = np.random.RandomState(0).uniform(0.5, 2, (4, 3)).astype("float32")


class Of(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arrays):
        return self.function(*arrays)


@pytest.fixture(autouse=True)
def steps(own_registry):
    register_pass("same")(lambda graph: graph.symbol)
    register_backend("all", select=lambda node: True, replace=as_it_is)
    register_backend("root", op_names=["exp"], replace=lambda _: "sqrt")


def mlp():
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Dense(5), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.3), nn.Dense(2))
    net.initialize()
    return net


def trained(net, array):
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    mx.random.seed(1)
    for rows in 4, 3, 4:
        with autograd.record():
            loss = (net(array(X[:rows])) ** 2).mean()
        loss.backward()
        trainer.step(1)
    return [x.asnumpy() for x in (net(array(X)), *(x.data() for x in net.collect_params().values()))]


@pytest.mark.parametrize("array", [nd.array, mx.np.array])
@pytest.mark.parametrize("backend", ["default", "ONEDNN", "same", "all"])
def test_a_block_trains_as_it_did(backend, array):
    expected, net = trained(mlp(), array), mlp()
    net.hybridize(backend=backend, static_alloc=True)
    assert_same(trained(net, array), expected)


def test_a_norm_that_is_used_twice_moves_its_statistics_twice():
    def twice():
        net, norm = nn.HybridSequential(), nn.BatchNorm()
        net.add(norm, nn.Activation("tanh"), norm)
        net.initialize()
        return net

    expected, net = trained(twice(), nd.array), twice()
    net.hybridize(backend="all")
    assert_same(trained(net, nd.array), expected)


@pytest.mark.parametrize("backend", ["same", "all"])
def test_recomputation_and_the_names_of_blocks_are_kept(backend):
    net = nn.HybridSequential()
    net.add(*(nn.Dense(64, "tanh") for _ in range(16)))
    net.initialize()

    def plan(**options):
        net.hybridize(**options)
        with autograd.record():
            return net.memory_plan(nd.ones((256, 64)))

    whole, lean, parted = plan(), plan(recompute=True), plan(recompute=True, backend=backend)
    assert parted.arena_bytes == lean.arena_bytes < whole.arena_bytes
    assert {x.name for x in parted.buffers} == {x.name for x in lean.buffers}


def test_a_library_operator_replaces_a_layer_in_training_and_in_files(tmp_path, tmp_path_factory):
    load_once("operators.c", "lib_affine", tmp_path_factory, *STRICT_C, "-ldl")

    def replace(subgraph):
        return functools.partial(nd.lib_affine, units=subgraph.nodes[0].attrs["num_hidden"], scale=2)

    def model(scale):
        mx.random.seed(0)
        net = nn.HybridSequential()
        net.add(nn.Dense(2, use_bias=False), Of(lambda x: x * scale))
        net.initialize()
        return net

    register_backend("library", op_names=["FullyConnected"], replace=replace)
    expected, net = trained(model(2), nd.array), model(1)
    net.hybridize(backend="library")
    assert_same(trained(net, nd.array), expected)
    files = net.export(tmp_path / "net")
    del REGISTERED["library"]
    assert_same([gluon.SymbolBlock.imports(files[0], "data", files[1])(nd.array(X)).asnumpy()], expected[:1])


def test_statistics_are_those_of_the_replaced_graph():
    def model(function):
        net = nn.HybridSequential()
        net.add(Of(function), nn.BatchNorm())
        net.initialize()
        return net

    expected, net = trained(model(nd.sqrt), nd.array), model(nd.exp)
    net.hybridize(backend="root")
    assert_same(trained(net, nd.array), expected)


CASES = {name: case for name, case in all_cases().items() if case.inputs}


@pytest.mark.parametrize(
    "name", [x for i, (x, case) in enumerate(CASES.items()) if case.writes or i % 5 == 0]
)
def test_rows_of_the_op_table_keep_their_values_and_gradients(name):
    case = CASES[name]
    net = Of(case.function)
    net.hybridize(backend="all")
    case.verify(case.run(net))
    if case.differentiable and not case.writes:
        case.assert_close(case.gradients(net), case.gradients(), 1e-4)


def test_optimize_for_prepares_an_export_that_imports(tmp_path):
    net = mlp()
    net.optimize_for(nd.array(X), backend="default", op_names=["FullyConnected", "BatchNorm"])
    files = net.export(tmp_path / "net")
    assert stored(sym.load(files[0])) == [
        ["FullyConnected", "BatchNorm"],
        "Activation",
        "Dropout",
        ["FullyConnected"],
    ]
    again = gluon.SymbolBlock.imports(files[0], "data", files[1])
    assert_same([again(nd.array(X)).asnumpy()], [net(nd.array(X)).asnumpy()])
    again.hybridize(backend="default", backend_opts={"op_names": ["Activation"]})
    assert ["Activation"] in stored(sym.load(again.export(tmp_path / "again")[0]))


def test_a_replacement_runs_in_the_block_its_copy_and_its_export(tmp_path):
    net = Of(lambda x: {"y": mx.np.exp(x).sum(), "large": x > 1})
    net.hybridize(backend="root")
    for block in net, copy.deepcopy(net):
        result = block(mx.np.array(X))
        assert (
            isinstance(result["y"], mx.np.ndarray)
            and result["y"].shape == ()
            and result["large"].dtype == bool
        )
        assert result["y"].item() == pytest.approx(np.sqrt(X).sum())
    again = gluon.SymbolBlock.imports(net.export(tmp_path / "net")[0], "data")
    for active in True, False:
        again.hybridize(active)
        assert again(mx.np.array(X))[0].item() == pytest.approx(np.sqrt(X).sum())


def test_steps_add_up_until_they_are_cleared():
    @register_pass("twice")
    def twice(graph):
        return graph.symbol * graph.options["by"]

    net, x = Of(nd.exp), nd.array(X)
    net.optimize_for(x, backend="twice", by=2)
    net.optimize_for(x, backend="root")
    with pytest.raises(KeyError):
        net.optimize_for(x, backend="twice")
    assert_same([net(x).asnumpy()], [2 * np.sqrt(X)])
    net.hybridize(clear=False, static_alloc=True)
    assert_same([net(x).asnumpy()], [2 * np.sqrt(X)])
    net.hybridize()
    assert_same([net(x).asnumpy()], [np.exp(X)])


def test_a_choice_by_shape_is_made_again_for_other_shapes():
    register_backend("short", op_names=["exp"], select=lambda x: x.shape[0] < 4, replace=lambda _: "sqrt")
    net = Of(nd.exp)
    net.hybridize(backend="short")
    assert_same([net(nd.array(X[:3])).asnumpy(), net(nd.array(X)).asnumpy()], [np.sqrt(X[:3]), np.exp(X)])


def test_a_back_end_that_reads_no_shape_is_asked_once():
    asked = []
    register_backend("mine", op_names=["exp"], replace=lambda g: asked.append(g) or "sqrt")
    net = Of(nd.exp)
    net.hybridize(backend="mine")
    assert [net(nd.array(X[:rows])).shape[0] for rows in (2, 3, 4)] == [2, 3, 4] and len(asked) == 1


def test_arrays_from_a_pass_are_used_and_exported(tmp_path):
    @register_pass("halve")
    def halve(graph):
        for name, array in graph.arrays.items():
            graph.arrays[name] = array / 2
        return graph.symbol

    net, x = nn.Dense(2, in_units=3), nd.array(X)
    net.initialize()
    whole = net(x).asnumpy()
    net.optimize_for(x, backend="halve")
    files = net.export(tmp_path / "net")
    again = gluon.SymbolBlock.imports(files[0], "data", files[1])
    assert_same([net(x).asnumpy() * 200, again(x).asnumpy() * 200], [whole * 100] * 2)
    net.hybridize()
    assert_same([net(x).asnumpy() * 100], [whole * 100])


class Tripled(autograd.Function):
    def forward(self, x):
        return x * 1

    def backward(self, g):
        return g * 3


def other_mode(x):
    with autograd.predict_mode():
        return nd.Dropout(x, 0.9) * nd.Dropout(x, 0.9)


def writes(x):
    y = x * 2
    y[1] = x[0] * x[2]
    with autograd.pause():
        z = y + 1
    return y * z


def loops(x):
    return nd.contrib.foreach(lambda row, total: (row * total, total + row), x, nd.ones((3,)))[0]


@pytest.mark.parametrize("function", [lambda x: Tripled()(x) * x, other_mode, writes, loops])
@pytest.mark.parametrize("backend", ["same", "all"])
def test_what_files_cannot_say_is_kept(function, backend):
    def step(block):
        x = nd.array(X)
        x.attach_grad()
        with autograd.record():
            y = block(x)
        y.backward()
        return y.asnumpy(), x.grad.asnumpy()

    net = Of(function)
    net.hybridize(backend=backend)
    assert_same(step(net), step(function))


def test_a_write_to_an_input_still_lands():
    def function(x):
        x += 1
        return nd.exp(x)

    net, x = Of(function), nd.array(X)
    net.hybridize(backend="root")
    assert_same([net(x).asnumpy(), x.asnumpy()], [np.sqrt(X + 1), X + 1])


@pytest.mark.parametrize("value", ["", "NONE", "MKLDNN", "ONEDNN", "default"])
def test_the_usual_values_of_the_variable_cost_nothing(value, monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", value)
    monkeypatch.setattr("mxgluon.gluon._hybridizing.hybrid.through_steps", None)
    net = Of(nd.exp)
    net.hybridize()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same([net(nd.array(X)).asnumpy()], [np.exp(X)])


def test_the_variable_serves_blocks_with_no_back_end_of_their_own(monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "root")
    net = Of(nd.exp)
    net.hybridize()
    assert_same([net(nd.array(X)).asnumpy()], [np.sqrt(X)])
    net.hybridize(backend="default")
    assert_same([net(nd.array(X)).asnumpy()], [np.exp(X)])


@pytest.mark.parametrize("was_called", [False, True])
def test_a_back_end_does_not_reach_into_another_trace(was_called, tmp_path):
    child, x = Of(nd.exp), nd.array(X)
    parent = Of(child)
    parent.hybridize()
    child.hybridize(backend="root")
    if was_called:
        assert_same([child(x).asnumpy()], [np.sqrt(X)])
    assert_same([parent(x).asnumpy()], [np.exp(X)])
    assert b"Sqrt" not in child.export_onnx(tmp_path / "child.onnx", x).read_bytes()


def test_a_plain_block_hands_the_back_end_to_its_children():
    net = nn.Sequential()
    net.add(Of(nd.exp), nn.Lambda(lambda x: x))
    net.hybridize(backend="root")
    assert_same([net(nd.array(X)).asnumpy()], [np.sqrt(X)])


@pytest.mark.parametrize(
    ("args", "keywords", "flags"),
    [
        ((True,), {}, (False, False)),
        ((True, True), {}, (True, False)),
        ((False, False, True), {}, (False, True)),
        ((True,), {"static_alloc": True}, (True, False)),
        (("default", True, True, False), {}, (True, False)),
        ((), {"backend": None, "backend_opts": {}}, (False, False)),
    ],
)
def test_hybridize_takes_the_arguments_of_either_mxnet(args, keywords, flags):
    net = mlp()
    net.hybridize(True, *args, **keywords)
    assert net._flags == flags and len(net._backend_steps) == ("default" in args)


def test_options_need_a_back_end_that_exists():
    with pytest.raises(TypeError, match="but got op_names"):
        mlp().hybridize(op_names=["exp"])
    with pytest.raises(mx.MXNetError, match="but got 'unheard'"):
        mlp().hybridize(backend="unheard")


def test_the_constants_of_a_pass_follow_parameters_that_are_loaded():
    @mx.subgraph.register_pass("doubling")
    def doubling(graph):
        graph.arrays.update({name: x * 2 for name, x in graph.arrays.items()})
        return graph.symbol

    net, x = mx.gluon.nn.Dense(1, use_bias=False, in_units=1), mx.nd.ones((1, 1))
    net.initialize("ones")
    net.optimize_for(x, backend="doubling")
    assert net(x).asscalar() == 2
    net.load_dict({"weight": x * 5})
    assert net(x).asscalar() == 10
