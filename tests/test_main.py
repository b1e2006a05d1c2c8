import os
import subprocess
import sys

import numpy
import pytest

import mxgluon as mx
from mxgluon.__main__ import main
from tests.support.onnx_runtime import run_onnx


def test_info_reports_what_the_process_really_uses():
    environment = {**os.environ, "OMP_NUM_THREADS": "3", "MXGLUON_MAX_ISA": "baseline"}
    printed = subprocess.check_output([sys.executable, "-m", "mxgluon", "info"], env=environment, text=True)
    rows = {line[:17].strip(): line[17:] for line in printed.splitlines()}
    features = mx.runtime.Features()
    assert rows["threads"] == "3"
    assert rows["instruction set"] in ("baseline", "neon")
    assert rows["oneDNN"].startswith(features.onednn_version or "not in this build")
    assert rows["CUDA"] == features.cuda


@pytest.mark.parametrize("arguments", [[], ["dance"], ["run"], ["run", "nowhere.py"]])
def test_a_missing_or_unknown_command_shows_the_usage(arguments, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == 2
    assert "usage: python -m mxgluon" in capsys.readouterr().err


def test_convert_writes_a_model_with_a_free_batch_size(tmp_path, capsys):
    net = mx.gluon.nn.Dense(2)
    net.initialize()
    net.hybridize()
    x = mx.nd.random.normal(shape=(5, 3))
    want, files, path = net(x).asnumpy(), net.export(tmp_path / "net"), str(tmp_path / "net.onnx")
    main(["convert", *files, "--input", "data:N,3", "-o", path, "--verify"])
    numpy.testing.assert_allclose(run_onnx(path, x.asnumpy())[0], want, atol=1e-6)
    with pytest.raises(SystemExit):
        main(["convert", *files, "--input", "image:N,3", "-o", path])
    assert "its inputs are data" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["folder/train.py"], ["-m", "folder.train"]])
def test_run_gives_a_script_mxnet_its_arguments_and_its_exit_status(tmp_path, command):
    (tmp_path / "folder").mkdir()
    (tmp_path / ("." if "-m" in command else "folder") / "beside.py").write_text("SIZE = 3")
    (tmp_path / "folder" / "train.py").write_text(
        "import sys, beside, mxnet as mx\n"
        "print(__name__, *sys.argv[1:], mx.nd.ones(beside.SIZE).sum().asscalar())\n"
        "sys.exit(7)"
    )
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(mx.__path__[0])}
    line = [sys.executable, "-m", "mxgluon", "run", *command, "--help", "-m", "x"]
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "__main__ --help -m x 3.0\n"), done.stderr


def test_convert_reads_sizes_as_typed_and_refuses_what_it_would_misplace(tmp_path, capsys):
    (mx.sym.dot(mx.sym.var("a"), mx.sym.var("b"))).save(symbol := str(tmp_path / "net.json"))
    mx.nd.save(params := str(tmp_path / "net.params"), {"arg:unused": mx.nd.ones(1)})
    path = str(tmp_path / "net.onnx")
    main(["convert", symbol, params, "--input", "b: (3, -1)", "--input", "a:-1, 3", "-o", path])
    assert run_onnx(path, numpy.ones((4, 3), "f"), numpy.ones((3, 5), "f"))[0].tolist() == [[3] * 5] * 4
    mistakes = [
        (["a:3,3", "a:3,3"], path, "one --input for each of a, b"),
        (["a:3x3", "b:3,3"], path, "something like"),
        (["a:3,3", "b:3,3"], params, "would overwrite"),
    ]
    for inputs, output, cause in mistakes:
        with pytest.raises(SystemExit):
            main(["convert", symbol, params, *(f"--input={x}" for x in inputs), "-o", output])
        assert cause in capsys.readouterr().err
