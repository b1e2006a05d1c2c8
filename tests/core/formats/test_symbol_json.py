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
