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


@pytest.mark.parametrize("arguments", [[], ["dance"]])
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
