"""The kernel sweep, on the generated kernels and whichever algorithms of the libraries win."""

import collections

import pytest

from tests.conftest import SEED
from tests.kernels.sweep import sweep
from tests.support.on_gpu import EMULATED

# Each case compiles its kernels, which takes most of the time.
PARTS, CASES_EACH = (1, 8) if EMULATED else (16, 50)


@pytest.mark.parametrize("part", range(PARTS))
def test_kernels_match_numpy_on_random_geometries(part):
    kernels, numbers = collections.Counter(), range(part * CASES_EACH, (part + 1) * CASES_EACH)
    failures = list(sweep(numbers, int(SEED), kernels, ["emulated-gpu" if EMULATED else "gpu"]))
    assert not failures, "\n".join(failures)
    assert any("generated" in name for name in kernels)
