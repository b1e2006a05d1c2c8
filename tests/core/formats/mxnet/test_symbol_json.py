"""Reading symbol files of every age, and refusing bad ones."""

import json

import numpy
import pytest

import mxgluon as mx
from mxgluon import nd, sym


def document(*nodes, **top):
    return json.dumps({"nodes": list(nodes), "heads": [[len(nodes) - 1, 0]], **top})


def variable(name, **more):
    return {"op": "null", "name": name, "inputs": [], **more}


def node(op, *inputs, **more):
    return {"op": op, "name": "y", "inputs": [[i, 0] for i in inputs], **more}


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_settings_are_found_under_each_key(key):
    text = document(variable("x"), node("Reshape", 0, **{key: {"shape": "(2L, -1L)", "reverse": "false"}}))
    assert sym.load_json(text).eval(x=nd.ones(6))[0].shape == (2, 3)


def test_the_oldest_files_keep_annotations_apart_and_omit_auxiliary_states():
    norm = node("BatchNorm", 0, 1, 2, param={"eps": "0.001"}, attr={"ctx_group": "a", "mine": "1"})
    graph = sym.load_json(document(variable("x"), variable("g"), variable("b"), norm))
    assert graph.list_auxiliary_states() == ["y_moving_mean", "y_moving_var"]
    assert (graph.attr("ctx_group"), graph.attr("mine")) == ("a", "1")


def test_a_file_survives_an_editor(tmp_path):
    graph = sym.relu(sym.var("données"), name="层")
    path = tmp_path / "modèle.json"
    for encoding in "utf-8-sig", "utf-16":
        path.write_bytes(graph.tojson().replace("\n", "\r\n").encode(encoding))
        assert sym.load(path).tojson() == graph.tojson()


def test_unknown_operators_are_listed_together():
    with pytest.raises(mx.MXNetError, match="Alpha, Beta"):
        sym.load_json(document(variable("x"), node("Beta", 0), node("relu", 1), node("Alpha", 2)))


def test_attributes_are_never_evaluated(tmp_path):
    text = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    graph = sym.load_json(document(variable("x"), node("Reshape", 0, attrs={"shape": text})))
    with pytest.raises((mx.MXNetError, TypeError, ValueError)):
        graph.eval(x=nd.ones(2))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (document(variable("x"), node("relu", 0))[:-9], "cut short"),
        ("[1, 2]", "lacks"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (document(variable("x"), node("relu", 1)), "comes later"),
        (document(variable("x"), node("relu", -1)), "not there"),
        (document(variable("x"), node("relu", 0, 0)), "takes 1 input"),
        (document(variable("x"), node("relu", 0, attrs={"slope": "2"})), "no attribute slope"),
        (document(variable("x"), node("split", 0, attrs={"num_outputs": "9" * 12})), "outputs"),
        (document({"op": "null"}), "malformed"),
        ("[" * 100000, "not valid JSON"),
    ],
    ids=lambda x: x[:20],
)
def test_a_bad_file_is_named_with_the_cause(contents, cause, tmp_path):
    (tmp_path / "bad.json").write_text(contents)
    with pytest.raises(mx.MXNetError, match=rf"bad\.json.*{cause}"):
        sym.load(tmp_path / "bad.json")


def test_an_index_with_slices_and_arrays_round_trips():
    graph = sym.load_json(sym.var("x")[sym.var("rows"), ..., ::-2].tojson())
    x = numpy.arange(12.0).reshape(3, 4)
    assert graph.eval(x=nd.array(x), rows=nd.array([2, 0]))[0].asnumpy().tolist() == x[[2, 0], ::-2].tolist()


X = numpy.arange(1, 13, dtype="float32").reshape(3, 4) / 7
TYPED_RANGE = {f"{end}_{kind}": "0" for end in ("start", "stop") for kind in ("int", "uint", "double")}
# Nodes as MXNet writes them in NumPy mode: the operator, its number of inputs, its settings and the result.
NUMPY_NODES = [
    ("_npi_mean", 1, {"axis": "[1]", "dtype": "float32", "initial": "None", "keepdims": "0"}, X.mean(1)),
    ("_npi_norm", 1, {"axis": "None", "flag": "-2", "ord": "2"}, numpy.linalg.norm(X)),
    ("_npi_norm", 1, {"axis": "None", "flag": "-1", "ord": "1"}, numpy.linalg.norm(X, 1)),
    ("_npi_norm", 1, {"axis": "[1]", "flag": "1", "ord": "2"}, numpy.linalg.norm(X, axis=1)),
    (
        "_npi_pad",
        1,
        {"constant_value": "2", "pad_width": "((1, 1), (1, 1))"},
        numpy.pad(X, 1, constant_values=2),
    ),
    ("_npi_around", 1, {"decimal": "1"}, X.round(1)),
    ("_npi_moveaxis", 1, {"source": "[0]", "destination": "[1]"}, X.T),
    ("_npi_hsplit", 1, {"axis": "0", "indices": "[0,1]", "sections": "0"}, X[:, :1]),
    ("_npi_average", 2, {"axis": "[1]", "weighted": "1"}, numpy.average(X, 1, X)),
    ("_npi_uniform", 2, {"low": "None", "high": "None", "size": "None"}, X),
    ("_npi_normal", 1, {"loc": "None", "scale": "1e-09", "size": "None"}, X),
    ("_npi_arange", 0, {"start": "0", "stop": "3", "repeat": "1", "infer_range": "0"}, numpy.arange(3)),
    ("_npi_identity", 0, {"shape": "[2,2]", "dtype": "float32"}, numpy.eye(2)),
    ("_npi_linspace", 0, {**TYPED_RANGE, "stop_int": "1", "value_type": "0", "num": "3"}, [0, 0.5, 1]),
    ("_split_v2", 1, {"axis": "1", "indices": "[]", "sections": "3"}, X[:, :2]),
    ("sort", 1, {"axis": "-1", "is_ascend_s": "0"}, X[:, ::-1]),
    ("Concat", 2, {"dim": "None", "num_args": "2"}, numpy.concatenate([X, X], None)),
]


@pytest.mark.parametrize(("op", "count", "attrs", "expected"), NUMPY_NODES)
def test_nodes_are_read_as_numpy_mode_spells_them(op, count, attrs, expected):
    text = document(variable("x"), node("_np_copy", 0), node(op, *[1] * count, attrs=attrs))
    graph = sym.load_json(sym.load_json(text).tojson())
    block = mx.gluon.SymbolBlock(graph, [sym.var("x")] * bool(count))
    numpy.testing.assert_allclose(block(*[mx.np.array(X)] * bool(count)).asnumpy(), expected, rtol=1e-5)


def test_a_setting_that_we_lack_is_refused_unless_it_is_idle():
    with pytest.raises(mx.MXNetError, match="no attribute repeat"):
        sym.load_json(document(node("_npi_arange", attrs={"start": "3", "repeat": "2"})))


def test_a_group_norm_may_have_a_gain_for_each_channel():
    gains = [variable(name, attrs={"__shape__": "(4,)"}) for name in ("gamma", "beta")]
    graph = sym.load_json(
        document(variable("x"), *gains, node("GroupNorm", 0, 1, 2, attrs={"num_groups": "2"}))
    )
    assert graph.infer_shape_partial()[0][1:] == [(4,), (4,)]
