"""Functions that are written as formulas, where `floor` or `==` would show a last bit."""

import math

import numpy as np
import pytest

import mxgluon as mx

WHOLE = np.arange(-30.0, 31)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "x"), [("log2", 2**WHOLE), ("log10", 10**WHOLE), ("cbrt", WHOLE**3)])
def test_an_exact_power_gives_a_whole_number(name, x, dtype):
    np.testing.assert_array_equal(getattr(mx.nd, name)(mx.nd.array(x, dtype=dtype)).asnumpy(), WHOLE)


@pytest.mark.parametrize("name", ["log2", "log10", "cbrt"])
def test_special_and_extreme_values_match_numpy(name):
    x = np.float32([0, -1, np.inf, -np.inf, np.nan, 1e-44, 3e38, 1.0001])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    np.testing.assert_allclose(getattr(mx.nd, name)(mx.nd.array(x)).asnumpy(), expected, rtol=1e-6)


def test_gamma_gives_factorials_in_float32():
    expected = np.float32([math.factorial(n) for n in range(30)])
    np.testing.assert_array_equal(mx.nd.gamma(mx.nd.arange(1, 31)).asnumpy(), expected)
