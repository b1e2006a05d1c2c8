"""The hook changes the interpreter for good, so each test runs in one of its own."""

import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run(tmp_path):
    """Runs a script beside another package called mxnet."""
    (tmp_path / "mxnet").mkdir()
    (tmp_path / "mxnet" / "__init__.py").write_text("__version__ = 'other'")

    def run(script):
        prelude = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\nimport mxgluon, mxgluon.compat\n"
        done = subprocess.run(
            [sys.executable, "-c", prelude + textwrap.dedent(script)], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_every_module_is_the_very_same_and_only_the_version_differs(run):
    output = run("""
        mxgluon.compat.install()
        finders = list(sys.meta_path)
        import mxnet as mx
        mxgluon.compat.install()
        assert sys.meta_path == finders

        import pkgutil, mxnet.gluon.nn.basic_layers, mxnet.numpy.random
        from mxnet import nd, init
        from mxnet.gluon.data import DataLoader
        from mxnet.ndarray.ndarray import NDArray
        for name in [name for name in sys.modules if name.startswith("mxnet.")]:
            assert sys.modules[name] is pkgutil.resolve_name("mxgluon:" + name[6:]), name
        assert mx.gluon.nn.__spec__.name == "mxgluon.gluon.nn"
        assert nd is mxgluon.nd and init is mxgluon.initializer and type(mx.nd.ones(1)) is NDArray

        mx.cpu = "patched"
        assert mxgluon.cpu == "patched"
        from mxnet import *
        assert autograd is mxgluon.autograd
        print(mx.__version__, mxgluon.__version__ != mx.__version__)
    """)
    assert output.split() == ["1.9.1", "True"]


def test_another_mxnet_is_left_alone_and_cannot_be_replaced_once_imported(run):
    output = run("""
        import mxnet
        assert mxnet.__version__ == "other"
        try:
            mxgluon.compat.install()
        except ImportError as error:
            print(error)
    """)
    assert "imported already" in output and "__init__.py" in output


def test_a_missing_name_says_that_we_lack_it(run):
    output = run("""
        mxgluon.compat.install()
        import mxnet
        imports = ["import mxnet.absent", "from mxnet import absent", "import mxnet.gluon.absent"]
        import importlib.util
        assert importlib.util.find_spec("mxnet.absent") is None
        for line in [*imports, "mxnet.absent", "from mxnet.gluon.nn import Absent", "mxnet.init.Absent"]:
            try:
                exec(line)
            except (ImportError, AttributeError) as error:
                print(error)
    """)
    assert output.count("mxgluon has no absent") == 3 and "mxgluon has no gluon.absent" in output
    assert "mxgluon has no gluon.nn.Absent" in output and "mxgluon has no initializer.Absent" in output
