"""`python -m mxgluon check`. The missing names are made up, or belong to C and to plugins."""

import json

import pytest

import mxgluon as mx
from mxgluon.__main__ import main
from mxgluon._check import check


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def checked(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return check(["."])

    return checked


def lacking(report):
    assert report.unread == {}
    return [f"{x.place.line} {x.what}{'?' * x.optional}" for x in report.lacking()]


def graph(op, **attrs):
    nodes = [
        {"op": "null", "name": "data", "inputs": []},
        {"op": op, "name": "y", "attrs": attrs, "inputs": [[0, 0, 0]]},
    ]
    return json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]]}, indent=1)


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": kind, "source": text} for kind, text in cells]})


@pytest.mark.parametrize(
    "code, expected",
    [
        ("mx.nd.ones(2).sum(); mx.gluon.nn.Dense(3, flatten=False); mx.init.Xavier", []),
        ("mx.nd.nothing(1).more", ["2 mx.nd.nothing"]),
        ("from mxnet.base import MXNetError, _LIB as lib\nlib.call()", ["2 mx.base._LIB"]),
        ("import mxnet.nowhere", ["2 mx.nowhere"]),
        ("ops, n = mx.sym.contrib, 1\nops.nothing", ["3 mx.sym.contrib.nothing"]),
        ("def f():\n  return late.nothing\nlate = mx.io", ["3 mx.io.nothing"]),
        ("def f(mx):\n  return mx.nothing\n[mx.nothing for mx in ()]", []),
        ("class A:\n  def hybrid_forward(self, G, x):\n    return G.relu(G.nothing(x))", ["4 F.nothing"]),
        ("import torch.nn.functional as F\ndef f(F):\n  return F.nothing", []),
        (
            "from mxnet.initializer import *\nXavier, sqrt, len, own, Nothing\nown = 1",
            ["3 mx.initializer.Nothing"],
        ),
        ("from mxnet import *\ngluon.rnn.GRU, init.Nothing", ["3 mx.init.Nothing"]),
        ("getattr(mx.nd, 'nothing'), getattr(mx.nd, 'neither', None)", ["2 mx.nd.nothing"]),
        ("mx.nd.concat(x, x, dim=0, name='y',\n  direction=0)", ["3 mx.nd.concat(direction=)"]),
        ("mx.kv.create('dist_async'), mx.kv.create('local')", ['2 the store "dist_async"']),
        ("import horovod.mxnet as hvd, horovod.torch", ["2 horovod.mxnet"]),
        ("try:\n  from mxnet import nothing\nexcept ImportError:\n  pass", ["3 mx.nothing?"]),
        ("try:\n  mx.nothing\nexcept Exception:\n  raise", ["3 mx.nothing"]),
        ("if hasattr(mx, 'nothing'):\n  mx.nothing", ["3 mx.nothing?"]),
        (
            "mx.library.load('own.so')\nmx.nd.own_relu, mx.io.nothing",
            ["3 mx.io.nothing", "3 mx.nd.own_relu?"],
        ),
        ("mx.nd.own = len\nmx.nd.own", []),
        ("'mx.nothing'  # mx.nothing", []),
        ("print 'a `b`', 010, mx.nothing", ["2 Python 2", "2 mx.nothing"]),
    ],
)
def test_it_follows_names_through_a_program(project, code, expected):
    assert lacking(project({"train.py": f"import mxnet as mx\n{code}\n"})) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_script_may_be_saved_in_any_usual_way(project, encoding, end):
    text = end.join(["import mxnet as mx", "x = 'café'", "mx.nothing"])
    assert lacking(project({"train.py": text.encode(encoding)})) == ["3 mx.nothing"]


def test_a_notebook_keeps_its_names_from_cell_to_cell(project):
    book = notebook(
        ("code", ["!pip install mxnet\n", "import mxnet as mx"]),
        ("markdown", "mx.prose"),
        ("code", "%%bash\nmx.shell"),
        ("code", "%matplotlib inline\n%time mx.nothing()"),
    )
    assert [(str(x.place), x.what) for x in project({"a.ipynb": book}).lacking()] == [
        ("a.ipynb:cell 4:2", "mx.nothing")
    ]


@pytest.mark.parametrize(
    "op, attrs, expected",
    [
        ("Activation", {"act_type": "relu", "__lr_mult__": "2"}, []),
        ("Activation", {"act_type": "relu", "shade": "2"}, ["9 the setting shade of Activation"]),
        ("CaffeOp", {}, ["9 the operator CaffeOp"]),
        ("Custom", {"op_type": "theirs"}, ['9 the custom operator "theirs"']),
        ("Custom", {"op_type": "own"}, []),
    ],
)
def test_it_reads_the_operators_of_a_symbol_file(project, op, attrs, expected):
    own = "import mxnet as mx\n@mx.operator.register('own')\nclass Own: pass"
    assert lacking(project({"net-symbol.json": graph(op, **attrs), "own.py": own})) == expected


def test_a_file_that_mxgluon_wrote_passes(project):
    report = project({"net.json": mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2).tojson()})
    assert (report.passes, report.users) == (True, 1)


def test_other_files_and_installed_packages_are_passed_over(project):
    code = "import mxnet.nowhere"
    files = {"env/pyvenv.cfg": "", "env/a.py": code, "site-packages/a.py": code, "a.txt": code}
    report = project(files | {"labels.json": '{"nodes": [{"op": "+"}]}', "broken.py": "def ("})
    assert (lacking(report), report.files, report.users) == ([], 2, 0)


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.py", "import mxnet\ndef (", "line 2 is not valid Python"),
        ("a.py", "import mxnet".encode("utf-16"), "UTF-16"),
        ("a.py", "import mxnet\n" + "-" * 10**5 + "1", "nested too deeply"),
        ("a.ipynb", notebook(("code", "import mxnet"))[:-3], "cut short"),
        ("a-symbol.json", graph("relu")[:-9], "cut short"),
        ("a-symbol.json", graph("relu").replace("[\n   1,", "[7,"), "node 7"),
    ],
    ids=["syntax", "encoding", "depth", "notebook", "symbol", "edge"],
)
def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_checked(project, name, content, cause):
    report = project({name: content, "b.py": "import mxnet\nmxnet.nd"})
    assert list(report.unread) == [name] and cause in report.unread[name]
    assert (report.passes, report.users) == (False, 1)


def test_the_command_runs_nothing_and_says_what_to_use(project, capsys, tmp_path):
    project(
        {
            "a.py": "import mxnet as mx\nopen('ran', 'w')\nmx.sym.WarpCTC\nmx.gluon.Trainr",
            "b.py": "import mxnet",
        }
    )
    with pytest.raises(SystemExit) as stopped:
        main(["check", "."])
    assert stopped.value.code == 1 and not (tmp_path / "ran").exists()
    assert capsys.readouterr().out.splitlines() == [
        "a.py:3: mx.sym.WarpCTC: use CTCLoss, or gluon.loss.CTCLoss",
        "a.py:4: mx.gluon.Trainr: no such name; Trainer is the nearest",
        "Found MXNet in 2 of 2 files. mxgluon lacks 2 things, in 1 file.",
    ]
    main(["check", "b.py"])
    assert "Nothing that they need is known to be missing" in capsys.readouterr().out
