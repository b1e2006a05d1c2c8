import importlib.util

import pytest

import mxgluon as mx


@pytest.mark.parametrize(
    "module", ["", ".gluon", ".gluon.nn", ".gluon.loss", ".ndarray", ".ndarray.linalg", ".symbol", ".contrib"]
)
def test_a_missing_name_points_to_the_guide_however_it_is_asked_for(module):
    found, words = (
        importlib.import_module(f"mxgluon{module}"),
        rf"no {module[1:]}\.?Unheard.*docs/migration\.md",
    )
    with pytest.raises(AttributeError, match=words):
        found.Unheard()
    with pytest.raises(ImportError, match=words):
        exec(f"from mxgluon{module} import Unheard")


def test_a_missing_module_does_too_but_can_be_looked_for():
    with pytest.raises(ModuleNotFoundError, match=r"docs/migration\.md"):
        importlib.import_module("mxgluon.gluon.unheard")
    assert importlib.util.find_spec("mxgluon.gluon.unheard") is None


def test_submodules_load_when_they_are_first_named():
    assert mx.contrib.onnx.export_model is mx.onnx.export_model
    assert importlib.import_module("mxgluon.contrib.ndarray") is mx.contrib.nd is mx.nd.contrib
