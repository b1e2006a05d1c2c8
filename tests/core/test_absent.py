import importlib
import subprocess
import sys

import pytest

import mxgluon as mx


@pytest.mark.parametrize(
    "module", ["", ".gluon", ".gluon.nn", ".gluon.loss", ".ndarray", ".ndarray.linalg", ".symbol", ".contrib"]
)
def test_a_missing_name_points_to_the_guide(module):
    found, words = (
        importlib.import_module(f"mxgluon{module}"),
        rf"no {module[1:]}\.?Unheard.*docs/migration\.md",
    )
    with pytest.raises(AttributeError, match=words):
        found.Unheard()
    with pytest.raises(ImportError, match="Unheard"):
        exec(f"from mxgluon{module} import Unheard")


def test_importing_installs_no_hook_and_submodules_still_load_on_first_use():
    program = """if True:
        import dis, sys, numpy
        before = list(sys.meta_path), list(sys.path_hooks)
        dis.get_instructions = dis.opmap = None
        import mxgluon.gluon.contrib
        assert (sys.meta_path, sys.path_hooks) == before
        assert "mxgluon.gluon.contrib.estimator" not in sys.modules
        assert mxgluon.gluon.contrib.estimator.Estimator and not hasattr(mxgluon.gluon.contrib, "unheard")
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_extension_that_does_not_load_is_explained():
    program = "import sys; sys.modules['mxgluon._native'] = None; import mxgluon"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert "could not load its native extension" in done.stderr


def test_submodules_load_when_they_are_first_named():
    assert mx.contrib.onnx.export_model is mx.onnx.export_model
    assert importlib.import_module("mxgluon.contrib.ndarray") is mx.contrib.nd is mx.nd.contrib
