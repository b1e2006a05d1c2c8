import collections
import sys

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from tests.conftest import SEED
from tests.kernels.case import Case, Draw, Expected, run
from tests.kernels.sweep import TURNS, Worker, sweep

CASES, PARTS = 4000, 4


@pytest.mark.parametrize("part", range(PARTS))
def test_kernels_match_numpy_on_random_geometries(part):
    kernels, count = collections.Counter(), CASES // PARTS
    failures = list(sweep(range(part * count, (part + 1) * count), int(SEED), kernels))
    assert not failures, "\n".join(failures)
    used = {name.split()[0] for name in kernels}
    assert used >= {"conv", "conv_grad_data", "conv_grad_weight", "matmul", "pool_grad", "quantized_conv"}
    assert "narrow_matmul" in used


@pytest.mark.parametrize("error", [1e-4, np.nan])
def test_one_wrong_element_fails_a_case(error):
    draw = Draw(0)
    draw.threads, x = mx._native.num_threads(), draw.normal((40, 50), 1e-9)
    wrong = np.maximum(x, 0)
    wrong[7, 9] += error * wrong.max()
    run(Case("", p.relu, [x], [], [Expected(np.maximum(x, 0))]), draw, set())
    with pytest.raises(AssertionError, match=r"wrong in 1 of 2000 elements. At \(7, 9\)"):
        run(Case("", p.relu, [x], [], [Expected(wrong)]), draw, set())


@pytest.mark.parametrize("ending, failure", [("os._exit(3)", "crashed with status 3"), ("input()", "hung")])
def test_a_crash_or_a_hang_is_a_failure_with_its_geometry(ending, failure):
    script = f"""import os; input(); print('{{"case": "a geometry"}}', flush=True); {ending}"""
    worker = Worker(TURNS[0], 0, [sys.executable, "-c", script])
    report = worker.run(0, patience=2 if failure == "hung" else 60)
    worker.end()
    assert report["case"] == "a geometry"
    assert report["failure"].startswith(failure)
