"""The harness, with expected outputs from NumPy instead of PyTorch. Nothing here tests speed."""

import sys

import numpy as np
import pytest

from benchmarks import report, threads
from benchmarks.__main__ import main
from benchmarks.race import Result, case_folder
from benchmarks.worker import disagreement


@pytest.fixture
def case(tmp_path):
    random = np.random.default_rng(0)
    x = y = random.standard_normal((1, 64)).astype(np.float32)
    weights = []
    for units in (64, 64, 64, 64, 10):
        weights += [random.normal(0, 0.2, shape).astype(np.float32) for shape in [(units, 64), units]]
        y = y @ weights[-2].T + weights[-1]
        y = np.maximum(y, 0) if units == 64 else y
    folder = case_folder("mlp-tiny-b1", tmp_path)
    folder.mkdir()
    np.savez(folder / "weights.npz", *weights)
    np.save(folder / "input.npy", x)
    np.save(folder / "expected.npy", y[None])
    (folder / "arrays.done").touch()
    return folder


def race(case, *flags):
    paths = ["--cache", case.parent, "--peers-python", sys.executable, "--mxnet-python", case / "absent"]
    brief = ["-w", "mlp-t*", "-e", "mxgluon,mxnet", "--bursts", "1", "--seconds", "0.01"]
    failed = main([*map(str, paths), *brief, *flags, "--output", str(case)])
    text = (case / "results.md").read_text(encoding="utf-8")
    row = next(line for line in text.splitlines() if line.startswith("| mlp-tiny-b1"))
    return failed, [cell.strip() for cell in row.split("|")[2:4]], text


def test_an_engine_that_agrees_is_timed_and_an_absent_one_is_named(case):
    failed, (ours, mxnet), text = race(case)
    assert not failed and float(ours) > 0 and mxnet == "not run"
    assert "MXNet, not run: its environment is not installed" in text


def test_the_slowdown_beside_a_busy_process_is_reported_on_request(case):
    assert "busy" not in race(case)[2]
    row = race(case, "--busy")[2].partition("Slowdown beside one busy process.")[2].splitlines()[4]
    assert float(row.split("|")[2]) > 0


def test_an_engine_that_disagrees_is_not_timed_and_fails_the_run(case):
    np.save(case / "expected.npy", np.load(case / "expected.npy") * 1.001)
    failed, (ours, _), _ = race(case)
    assert failed and ours == "disagrees"


def test_an_engine_that_crashes_is_reported_with_its_error(case):
    (case / "weights.npz").unlink()
    failed, (ours, _), text = race(case)
    assert failed and ours == "failed" and "FileNotFoundError" in text


def test_training_that_learns_nothing_or_gives_nan_disagrees():
    expected = 1 + 1e-5 * np.arange(3)[:, None] * np.ones((3, 4))
    assert disagreement(expected, expected) is None
    assert "learns" in disagreement(np.ones((3, 4)), expected)
    assert "off by nan" in disagreement(np.full((3, 4), np.nan), expected)


def test_training_in_bfloat16_may_be_noisy_but_must_learn_as_much():
    expected = 1 + 1e-3 * np.arange(3)[:, None] * np.ones((3, 4))
    noisy = expected + 1e-3 * np.outer([0, 0, 1], [1, -1, 1, -1])
    assert disagreement(noisy, expected, "bfloat16") is None
    assert "learns" in disagreement(1 + (noisy - 1) / 2, expected, "bfloat16")


def test_the_ratio_is_to_the_fastest_peer_that_agreed(tmp_path):
    row = {
        "mxgluon": Result("ok", samples=[1.0, 2.0, 9.0]),
        "pytorch": Result("ok", samples=[5.0]),
        "onnxruntime": Result("ok", samples=[3.0]),
        "openvino": Result("disagrees", "by a mile"),
    }
    assert "1.50× ONNX Runtime" in report.markdown({"net": row}, "a machine")
    report.chart({"net": row}, "a machine", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_on_avx2_says_so(case):
    failed, (ours, _), text = race(case, "--avx2")
    assert not failed and float(ours) > 0 and "held to AVX2" in text


def test_all_precisions_of_a_workload_share_its_files(tmp_path):
    assert case_folder("resnet50-b1-int8", tmp_path) == case_folder("resnet50-b1", tmp_path)
    assert case_folder("resnet50-b16", tmp_path) != case_folder("resnet50-b1", tmp_path)


def test_a_row_against_our_own_float32_has_a_column_of_its_own():
    ours, other = Result("ok", samples=[2.0]), Result("ok", samples=[3.0])
    results = {"a": {"mxgluon": ours, "pytorch": other}, "b": {"mxgluon": ours, "float32": other}}
    row = next(line for line in report.markdown(results, "").splitlines() if line.startswith("| b"))
    assert [cell.strip() for cell in row.split("|")[2:-1]] == ["2000", "", "3000", "1.50× our float32"]


@pytest.mark.parametrize("counts", [[1], [1, 2], [1, 2, 4, 6], [1, 4, 16, 64], [1, 4, 32, 96]])
def test_thread_counts_run_from_one_to_all(counts):
    assert threads.thread_counts(counts[-1]) == counts


def test_scaling_has_a_row_for_each_thread_count(case, capsys):
    paths = ["--cache", str(case.parent), "--peers-python", sys.executable]
    brief = ["-w", "mlp-t*", "-e", "mxgluon", "--threads", "2", "--bursts", "1", "--seconds", "0.01"]
    assert not threads.main([*paths, *brief])
    rows = [line.replace(" ", "").split("|") for line in capsys.readouterr().out.splitlines()[-2:]]
    assert [row[2] for row in rows] == ["1", "2"] and rows[0][4] == "1.00×"


def test_an_unknown_workload_is_an_error_that_lists_the_known(capsys):
    with pytest.raises(SystemExit):
        main(["-w", "resnet19"])
    assert "resnet18-b1" in capsys.readouterr().err
