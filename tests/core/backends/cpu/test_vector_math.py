"""The vector forms of scalar functions, over the whole range of each float type.

`test_processor.py` repeats these tests on each narrower instruction set.
"""

import numpy as np
import pytest
from scipy import special

from tests.support.fused_loops import ELEMENTARY, apply, edge_values

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
]


def in_float64(function):
    return lambda x: function(x.astype("float64"))


FUNCTIONS = {
    **ELEMENTARY,
    "log2": np.log2,
    "log10": np.log10,
    "erf": in_float64(special.erf),
    "erfinv": in_float64(lambda x: np.copysign(special.erfinv(x), x)),
}


def whole_range(dtype, seed=0, count=2000):
    """Numbers of every exponent, ordinary ones, and those beside the points where a formula changes."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * limits.bits // 4), dtype)
    subnormal = limits.tiny * 2 ** rng.uniform(-limits.nmant, 2, count // 8)
    ordinary = [rng.uniform(0, bound, count) for bound in (1, 4, 20, 1.1 * np.log(limits.max), 2e6)]
    points = [1, 2, 0.5, np.sqrt(2), np.log(limits.max), np.pi / 2 * rng.integers(1, 5000, count)]
    near = [x * (1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-limits.nmant, -2, count)) for x in points]
    sizes = np.concatenate([subnormal, *ordinary, *near]).astype(dtype)
    signed = np.where(rng.random(sizes.size) < 0.5, sizes, -sizes)
    finite = any_bits[np.isfinite(any_bits)][:count]
    return rng.permutation(np.concatenate([finite, signed, edge_values(dtype)]))


def assert_close(actual, exact, ulps, at, floor=0):
    """Within `ulps` of `exact`, or of `floor` if that is larger. Zeros and what is not finite must agree."""
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite], err_msg=f"at {at[~finite]}")
    zero = (exact == 0) & (floor == 0)
    wrong = zero & ((actual != 0) | (np.signbit(actual) != np.signbit(exact)))
    assert not wrong.any(), f"{actual[wrong]} for {exact[wrong]} at {at[wrong]}"
    unit = np.spacing(np.clip(abs(rounded), floor, np.finfo(actual.dtype).max / 2).astype(actual.dtype))
    error = np.where(finite, abs(actual - exact) / unit, 0)
    worst = error.argmax()
    assert error[worst] <= ulps, f"{actual[worst]!r} for {exact[worst]!r} at {at[worst]!r}"


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_are_within_a_few_ulps_everywhere(op, dtype):
    x = whole_range(dtype)
    assert_close(apply(op, dtype, x), FUNCTIONS[op](x.astype("longdouble")), 6 if "erf" in op else 4, x)


@pytest.mark.parametrize(("op", "reference"), [("lgamma", special.gammaln), ("digamma", special.digamma)])
def test_gamma_functions_are_accurate_on_both_sides_of_zero(op, reference, dtype):
    x = whole_range(dtype)
    x = x[np.isfinite(x) & (abs(x) >= np.finfo("float64").tiny) & (abs(x) < 1e300)]
    if op == "digamma":  # SciPy's is inexact beside the poles, so its reflection is taken here.
        size, fraction = np.where(x < 0, 1 - x.astype("float64"), x), (x - np.rint(x)).astype("longdouble")
        pi = 4 * np.arctan(np.longdouble(1))
        exact = reference(size) - np.where(x < 0, np.where(fraction, pi / np.tan(pi * fraction), np.nan), 0)
    else:
        exact = reference(x.astype("float64"))
    # Beside a root, the terms of float64 cancel, and the error is that of the terms.
    terms = np.where(x < 0, 16, 4) if dtype == "float64" else 0
    assert_close(apply(op, dtype, x), exact, 8 if dtype == "float64" else 1, x, floor=terms)


@pytest.mark.parametrize(
    ("op", "reference", "ulps"),
    [("pow", np.power, 1), ("atan2", np.arctan2, 4), ("mod", np.mod, 0.5), ("copysign", np.copysign, 0)],
)
def test_functions_of_two_numbers_are_accurate_everywhere(op, reference, ulps, dtype):
    edges, x = edge_values(dtype), whole_range(dtype)
    y = np.resize(whole_range(dtype, seed=1), x.shape)
    for a, b in [(x, y), (x, np.rint(y)), (np.repeat(edges, edges.size), np.tile(edges, edges.size))]:
        exact = reference(a.astype("longdouble"), b.astype("longdouble"))
        assert_close(apply(op, dtype, a, b), exact, ulps + 0.01, np.stack([a, b], 1))


@pytest.mark.parametrize("number", [0, -0.0, 1, -1, 2, -2, 3, 0.5, -0.5, 10, 1 / 3, np.inf, np.nan])
def test_powers_with_one_base_or_one_exponent(number, dtype):
    x, number = whole_range(dtype, count=200), np.array(number, dtype)
    for a, b in [(x, number), (number, x)]:
        exact = np.power(a.astype("longdouble"), np.full(x.shape, b, "longdouble"))
        assert_close(apply("pow", dtype, a, b), exact, 2, x)


def test_powers_and_logarithms_that_the_type_can_hold_are_exact(dtype):
    for base, op, most in [(2, "log2", 127), (10, "log10", 10 if dtype == "float32" else 22)]:
        exponents = np.arange(most + 1, dtype=dtype)
        powers = np.array([float(base**n) for n in range(most + 1)], dtype)
        for bases in (np.array(base, dtype), np.full_like(powers, base)):
            np.testing.assert_array_equal(apply("pow", dtype, bases, exponents), powers)
        np.testing.assert_array_equal(apply(op, dtype, powers), exponents)


@pytest.mark.parametrize(
    ("op", "reference"), [("floor", np.floor), ("ceil", np.ceil), ("trunc", np.trunc), ("round", np.rint)]
)
def test_rounding_is_exact_and_keeps_the_sign_of_zero(op, reference, dtype):
    x = whole_range(dtype)
    assert_close(apply(op, dtype, x), reference(x), 0, x)


def test_a_result_does_not_depend_on_its_neighbours(dtype):
    x = whole_range(dtype, count=200)
    order = np.argsort(x)
    for op in [*FUNCTIONS, "lgamma", "digamma"]:
        np.testing.assert_array_equal(apply(op, dtype, x)[order], apply(op, dtype, x[order]), err_msg=op)


def test_casts_to_and_from_long_integers_are_exact_at_every_size(dtype):
    rng = np.random.default_rng(0)
    whole = rng.integers(-(2**63), 2**63, 4000) >> np.sort(rng.integers(0, 64, 4000))
    np.testing.assert_array_equal(apply("cast", dtype, whole), whole.astype(dtype))
    x = (whole * 0.7).astype(dtype)
    np.testing.assert_array_equal(apply("cast", "int64", x), x.astype("int64"))
