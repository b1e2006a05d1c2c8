"""`HybridBlock.export`, `SymbolBlock.imports` and checkpoints."""

import json
import pickle

import numpy
import pytest

import mxgluon as mx
from mxgluon import gluon, nd, np, npx, sym
from mxgluon.gluon import nn
from tests.support.op_table.case import floats


def sequence(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


class Attention(gluon.HybridBlock):
    """In the NumPy dialect, and reading its sizes."""

    def __init__(self):
        super().__init__()
        self.project = nn.Dense(12, flatten=False)
        self.gain = gluon.Parameter("gain", shape=(4,))

    def forward(self, x):
        batch, length, _ = x.shape
        parts = self.project(x).reshape(batch, length, 3, 2, 2).transpose(2, 0, 3, 1, 4)
        scores = parts[0] @ parts[1].swapaxes(-1, -2) / length
        causal = np.arange(length)[:, None] >= np.arange(length)
        y = npx.softmax(np.where(causal, scores, -1e9)) @ parts[2]
        y = y.transpose(0, 2, 1, 3).reshape(batch, length, 4) * self.gain.data()
        return y[:, 1:], y.mean(), y > 0


MODELS = {
    "convolutional": lambda: (
        sequence(
            nn.Conv2D(4, 3),
            nn.BatchNorm(),
            nn.Activation("relu"),
            nn.GlobalAvgPool2D(),
            nn.Dropout(0.5),
            nn.Dense(2),
        ),
        nd,
        (2, 3, 6, 6),
        (3, 3, 9, 7),
    ),
    "recurrent": lambda: (gluon.rnn.LSTM(4, 2, bidirectional=True), nd, (3, 2, 5), (6, 1, 5)),
    "encoder": lambda: (nn.TransformerEncoderLayer(8, 16, 2), nd, (2, 5, 8), (3, 7, 8)),
    "rms_norm": lambda: (nn.RMSNorm(), nd, (2, 5), (3, 5)),
    "attention": lambda: (Attention(), np, (2, 5, 3), (3, 7, 3)),
}


def exported(net, folder, *inputs):
    net.initialize(mx.init.Uniform(0.5))
    net.hybridize()
    net(*inputs)
    return net.export(folder / "net")


def assert_same(got, want):
    got, want = (x if isinstance(x, (list, tuple)) else [x] for x in (got, want))
    for a, b in zip(got, want, strict=True):
        assert (type(a), a.shape, a.dtype) == (type(b), b.shape, b.dtype)
        numpy.testing.assert_allclose(a.asnumpy(), b.asnumpy(), atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_and_takes_other_sizes(name, tmp_path):
    net, module, *shapes = MODELS[name]()
    symbol_file, param_file = exported(net, tmp_path, module.array(floats(*shapes[0])))
    loaded = gluon.SymbolBlock.imports(symbol_file, "data", param_file)
    for shape in shapes:
        assert_same(loaded(module.array(floats(*shape))), net(module.array(floats(*shape))))


def test_layers_keep_their_operators_and_names(tmp_path):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(2), nn.BatchNorm(), nn.Dropout(0.5))
    symbol_file, param_file = exported(net, tmp_path, nd.ones((1, 3)))
    nodes = json.loads((tmp_path / "net-symbol.json").read_text())["nodes"]
    assert [(x["op"], x["name"]) for x in nodes if x["op"] != "null"] == [
        ("FullyConnected", "net_dense0_fwd"),
        ("BatchNorm", "net_batchnorm0_fwd"),
        ("Dropout", "net_dropout0_fwd"),
    ]
    assert sorted(nd.load(param_file))[-2:] == [
        "aux:net_batchnorm0_running_mean",
        "aux:net_batchnorm0_running_var",
    ]
    assert sym.load(symbol_file).list_arguments()[:2] == ["data", "net_dense0_weight"]


def test_what_python_assumed_of_a_size_is_checked(tmp_path):
    net = nn.HybridLambda(lambda F, x, y: x * 2 + y if x.shape[0] > 2 else x)
    files = exported(net, tmp_path, nd.ones(3), nd.ones(3))
    loaded = gluon.SymbolBlock.imports(files[0], ["data0", "data1"], files[1])
    assert loaded(nd.ones(4), nd.ones(4)).asnumpy().tolist() == [3] * 4
    with pytest.raises(mx.MXNetError, match=r"exported for inputs with .*data0.shape\[0\]"):
        loaded(nd.ones(2), nd.ones(2))


def test_a_node_that_mxnet_lacks_is_named_in_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="my_digamma"):
        files = exported(nn.HybridLambda(lambda F, x: F.digamma(x, name="my_digamma")), tmp_path, nd.ones(2))
    assert_same(gluon.SymbolBlock.imports(files[0], "data")(nd.ones(2)), nd.digamma(nd.ones(2)))


def test_export_needs_a_traced_call(tmp_path):
    with pytest.raises(mx.MXNetError, match="hybridize"):
        nn.Dense(2).export(tmp_path / "net")
    assert not list(tmp_path.iterdir())


def test_an_imported_model_trains_pickles_and_exports_again(tmp_path):
    x = nd.array(floats(4, 3))
    files = exported(sequence(nn.Dense(2), nn.BatchNorm()), tmp_path, x)
    loaded = gluon.SymbolBlock.imports(files[0], "data", files[1])
    before = loaded(x).asnumpy()
    with mx.autograd.record():
        loss = (loaded(x) - 1) ** 2
    loss.backward()
    gluon.Trainer(loaded.collect_params(), "sgd", {"learning_rate": 0.5}).step(4)
    assert not numpy.allclose(loaded(x).asnumpy(), before)
    assert_same(pickle.loads(pickle.dumps(loaded))(x), loaded(x))
    again = loaded.export(tmp_path / "again", epoch=3)
    graph, arguments, states = mx.model.load_checkpoint(tmp_path / "again", 3)
    assert again[1].endswith("again-0003.params")
    assert_same(graph.eval(data=x, **arguments, **states), [loaded(x)])


def test_a_checkpoint_round_trips(tmp_path):
    graph = sym.BatchNorm(sym.var("data"), name="bn")
    mx.model.save_checkpoint(
        tmp_path / "m", 7, graph, {"bn_gamma": nd.ones(2)}, {"bn_moving_var": nd.zeros(2)}
    )
    loaded, arguments, states = mx.model.load_checkpoint(tmp_path / "m", 7)
    assert (loaded.tojson(), list(arguments), list(states)) == (
        graph.tojson(),
        ["bn_gamma"],
        ["bn_moving_var"],
    )


def test_wrong_files_and_names_are_explained(tmp_path):
    symbol_file, param_file = exported(nn.Dense(2), tmp_path, nd.ones((1, 3)))
    with pytest.raises(mx.MXNetError, match=r"net-0000\.params.*file of arrays"):
        gluon.SymbolBlock.imports(param_file, "data", symbol_file)
    with pytest.raises(mx.MXNetError, match="no input named"):
        gluon.SymbolBlock.imports(symbol_file, "image", param_file)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"attention"}))
def test_built_in_layers_can_be_called_on_a_bare_variable(name):
    net, _, shape, _ = MODELS[name]()
    net.initialize()
    x, data = nd.array(floats(*shape)), sym.var("data")
    want = net(x)
    assert_same(gluon.SymbolBlock(net(data), data, net.collect_params())(x), want)


@pytest.mark.parametrize("active", [False, True])
def test_a_deferred_weight_learns_its_shape_through_another_operator(active):
    class Sine(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(1, 0, 2, 2), allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            return F.Convolution(x, F.sin(weight) * 2, kernel=(2, 2), num_filter=1, no_bias=True)

    block = Sine()
    block.initialize()
    block.hybridize(active)
    assert (block(nd.ones((3, 3, 10, 10))).shape, block.weight.shape) == ((3, 1, 9, 9), (1, 3, 2, 2))


def stored_nodes(graph):
    return [
        x for node in graph["nodes"] for x in (node, *sum(map(stored_nodes, node.get("subgraphs", ())), []))
    ]


def assigned(F, x):
    y = x * 2
    y[1:, ::-2] = x[:-1, :2]
    y[0, 1:3] = 5
    return y


def doubled_while_small(F, x):
    return F.contrib.while_loop(lambda y: y.sum() < 90, lambda y: (y, [y * 2]), [x * x], max_iterations=5)[1][
        0
    ]


@pytest.mark.parametrize("function", [assigned, doubled_while_small])
def test_writes_and_loops_avoid_what_mxnet_cannot_import(function, tmp_path):
    net, x = nn.HybridLambda(function), nd.array(floats(3, 4))
    net.hybridize()
    expected = net(x).asnumpy()
    files = net.export(tmp_path / "net")
    nodes = stored_nodes(json.loads((tmp_path / "net-symbol.json").read_text()))
    assert not {"_slice_assign", "_cond"} & {node["op"] for node in nodes}
    assert all(node["attrs"]["lhs_end"] != "0" for node in nodes if node["op"] == "reshape_like")
    numpy.testing.assert_allclose(
        gluon.SymbolBlock.imports(files[0], "data", files[1])(x).asnumpy(), expected
    )


def test_an_imported_block_nests_its_results_as_the_format_that_it_is_given(tmp_path):
    net = nn.HybridLambda(lambda F, x: ((x + 1, x + 2), None, x + 3))
    net.hybridize()
    net(nd.zeros(1))
    assert (net._in_format, net._out_format) == ([0], [[0, 0], -1, 0])
    imported = gluon.SymbolBlock.imports(net.export(tmp_path / "net")[0], "data")
    imported._out_format = net._out_format
    (first, second), nothing, third = imported(nd.zeros(1))
    assert [first.asscalar(), second.asscalar(), nothing, third.asscalar()] == [1, 2, None, 3]
