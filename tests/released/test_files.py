"""The files that each release wrote still open whole, and compute what they did then."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxgluon as mx
from mxgluon import gluon, nd
from tests.released.write import DTYPES, NARROW, WORDS, convnet, language_model, train, trainer_of, update

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.npz"))
since_the_second = pytest.mark.parametrize("folder", RELEASES[1:], ids=lambda path: path.name)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    with numpy.load(folder / "expected.npz") as arrays:
        return dict(arrays)


def assert_close(found, wanted, tolerance=1e-4):
    assert_allclose(found.asnumpy(), wanted, rtol=0, atol=tolerance * abs(wanted).max())


def test_the_first_release_is_among_them():
    assert RELEASES[0].name == "0.1.0"


# In 8 and 16 bits, another processor may round a value to its neighbour.
@pytest.mark.parametrize(
    ("name", "marks", "tolerance"),
    [
        ("plain", ["BatchNorm"], 1e-4),
        ("control_flow", ["_foreach", "_cond"], 1e-4),
        ("composed", ["_foreach", "_while_loop", "_cond"], 1e-4),
        ("partitioned", ["_CachedOp"], 1e-4),
        ("quantized", ["quantize_linear"], 1e-2),
        ("mixed_precision", ["bfloat16"], 1e-2),
    ],
)
@pytest.mark.filterwarnings("ignore:this CPU or build has no bfloat16")
@pytest.mark.parametrize("hybridized", [False, True])
def test_exported_models(folder, expected, name, marks, tolerance, hybridized):
    graph, weights = folder / f"{name}-symbol.json", folder / f"{name}-0000.params"
    assert all(mark in mx.sym.load(graph).tojson() for mark in marks)
    net = gluon.SymbolBlock.imports(graph, "data", weights)
    net.hybridize(hybridized)
    assert len(net.collect_params()) == len(nd.load(weights))
    for sign, wanted in zip((1, -1), expected[name], strict=True):
        assert_close(net(nd.array(sign * expected["x"])), wanted, tolerance)


def test_a_saved_block(folder, expected):
    (net := convnet()).load(folder / "block")
    assert_close(net(nd.array(expected["x"])), expected["net"])
    assert (net._active, net._flags) == (True, (True, False))


def test_safetensors(folder, expected):
    (net := convnet()).load_parameters(folder / "net.safetensors")
    assert_close(net(nd.array(expected["x"])), expected["net"])


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_training_resumes_where_it_was(folder, expected, optimizer):
    (net := convnet()).load_parameters(folder / f"{optimizer}.params")
    (trainer := trainer_of(net, optimizer)).load_states(folder / f"{optimizer}.states")
    train(net, trainer, x := nd.array(expected["x"]), 2)
    assert_close(net(x), expected[optimizer])


def test_an_updater_resumes_with_its_settings(folder, expected):
    updater = mx.optimizer.get_updater(mx.optimizer.RMSProp(centered=True))
    updater.set_states((folder / "updater.states").read_bytes())
    assert_allclose(update(updater, nd.array(expected["weight"])), expected["updater"], atol=1e-5)


def test_dense_sparse_and_numpy_arrays(folder, expected):
    dense = nd.load(folder / "dense.nd")
    assert {name: x.asnumpy().dtype.name for name, x in dense.items()} == dict(zip(DTYPES, DTYPES))
    for dtype, x in dense.items():
        assert_array_equal(x.asnumpy(), expected["table"].astype(dtype))
    sparse = nd.load(folder / "sparse.nd")
    assert [(x.stype, x.indices.size) for x in sparse] == [("csr", 4), ("row_sparse", 2)]
    for x in sparse:
        assert_array_equal(x.asnumpy(), expected["table"])
    scalar, empty = mx.npx.load(folder / "numpy.nd")
    assert (scalar.shape, scalar.item(), empty.shape) == ((), 7, (0, 3))


@since_the_second
def test_a_tied_weight_loads_under_each_of_its_names(folder, expected):
    net = language_model()
    net[2].weight = gluon.Parameter("weight", shape=(8, 64))
    net.load_parameters(folder / "tied.params")
    assert_close(net(nd.array(WORDS)), expected["tied"])


@since_the_second
@pytest.mark.parametrize("narrow", NARROW)
def test_narrow_weights(folder, expected, narrow):
    (net := language_model(narrow)).load_parameters(folder / f"{narrow}.safetensors")
    imported = gluon.SymbolBlock.imports(
        folder / f"{narrow}-symbol.json", "data", folder / f"{narrow}-0000.params"
    )
    for model in net, imported:
        assert_close(model(nd.array(WORDS)), expected[narrow], 1e-2)


@since_the_second
def test_a_random_state_gives_the_same_draws(folder, expected):
    mx.random.load_state(folder / "random.state")
    assert_array_equal(nd.random.uniform(shape=8).asnumpy(), expected["drawn"])


def test_no_file_names_a_module_of_ours(folder):
    for path in folder.iterdir():
        assert b"mxgluon." not in path.read_bytes(), path


def test_our_own_formats_refuse_a_later_version(folder, tmp_path):
    shutil.copy(folder / "block-model.params", tmp_path)
    outline = json.loads((folder / "block-model.json").read_text())
    (tmp_path / "block-model.json").write_text(json.dumps(outline | {"version": 99}))
    with pytest.raises(mx.MXNetError, match="expected version .* but got 99"):
        convnet().load(tmp_path / "block")
    with zipfile.ZipFile(folder / "sgd.states") as old, zipfile.ZipFile(tmp_path / "states", "w") as new:
        new.writestr("state.json", json.dumps(json.loads(old.read("state.json")) | {"version": 99}))
    with pytest.raises(mx.MXNetError, match="expected version .* but got 99"):
        trainer_of(convnet(), "sgd").load_states(tmp_path / "states")


def test_a_symbol_of_a_later_version_is_refused_before_its_operators():
    graph = json.loads(mx.sym.relu(mx.sym.var("x")).tojson())
    assert graph["attrs"]["mxgluon_format"] == ["int", 1]
    graph["attrs"]["mxgluon_format"][1], graph["nodes"][1]["op"] = 99, "later"
    with pytest.raises(mx.MXNetError, match="expected version .* but got 99"):
        mx.sym.load_json(json.dumps(graph))
