import subprocess
import sys

import mxgluon as mx
from benchmarks import input as benchmark
from benchmarks.input_cases import IMAGE_CASES
from benchmarks.pipes import ROOT


def test_each_pipeline_makes_batches_of_one_shape(tmp_path, monkeypatch):
    benchmark.write_data(tmp_path, 32, 100)
    shapes = []

    def first(mx, batches):
        batch = next(iter(batches))
        shapes.append((batch.data if isinstance(batch, mx.io.DataBatch) else batch)[0].shape)

    monkeypatch.setattr("benchmarks.input_cases._one_pass", first)
    for case in IMAGE_CASES.values():
        case(mx, tmp_path, 0)()
    assert shapes == [(32, 3, 32, 32) if "small" in name else (32, 3, 224, 224) for name in IMAGE_CASES]


def test_the_report_says_that_mxnet_is_missing(tmp_path):
    options = ["-k", "CSV", "--images", "1", "--bursts", "1", "--mxnet-python", tmp_path / "python"]
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.input", *options], cwd=ROOT, text=True
    )
    missing, result = output.splitlines()
    assert "MXNet is left out" in missing and result.startswith("CSVIter") and result.endswith(" ms")
