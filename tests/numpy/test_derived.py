import itertools

import numpy
import pytest
from numpy.testing import assert_allclose

import mxgluon as mx
from mxgluon import np
from tests.support.hybrid import both_ways

TABLE = numpy.random.default_rng(0).normal(size=(3, 5)).astype("float32")
WHOLE = numpy.int32([[12, -18, 0], [7, 0, 35]])
KNOTS, HEIGHTS = numpy.float32([-1, 0, 0, 0.5]), numpy.float32([3, 1, 2, -4])
FIBONACCI = numpy.int64([7540113804746346429]), numpy.int64([4660046610375530309])
CALLS = [
    ("isin", [WHOLE, numpy.int64([35, 0, 0, -20])], {}),
    ("isin", [WHOLE, [7, 99]], {"invert": True}),
    ("isin", [WHOLE, WHOLE[:0]], {}),
    ("isin", [numpy.int64([2**40, 2**40 + 1]), [2**40 + 1]], {}),
    ("isin", [numpy.float32([1, numpy.nan, 2.5]), numpy.float32([numpy.nan, 2.5])], {}),
    ("isin", [WHOLE, numpy.float32([7.5, 12])], {}),
    ("isin", [WHOLE > 0, numpy.array([True])], {}),
    ("interp", [TABLE, KNOTS, HEIGHTS], {}),
    ("interp", [numpy.float32([-numpy.inf, -1, 0, 0.5, numpy.inf, numpy.nan]), KNOTS, HEIGHTS], {}),
    ("interp", [TABLE, KNOTS, HEIGHTS], {"left": 9.0, "right": -9.0}),
    ("interp", [TABLE, [0.9, 0.1, 1.4], [1, 2, 5]], {"period": 1}),
    ("interp", [0.25, KNOTS, HEIGHTS], {}),
    ("interp", [TABLE, KNOTS[:1], HEIGHTS[:1]], {}),
    ("cov", [TABLE], {}),
    ("cov", [TABLE[0]], {"bias": True}),
    ("cov", [WHOLE], {"rowvar": False}),
    ("cov", [TABLE, TABLE[1] ** 2], {"ddof": 2}),
    ("cov", [TABLE], {"fweights": [1, 2, 0, 1, 3], "aweights": [0.5, 1, 1, 2, 1]}),
    ("corrcoef", [TABLE], {}),
    ("corrcoef", [TABLE[0]], {}),
    ("corrcoef", [TABLE[0], TABLE[1]], {"rowvar": False}),
    ("gcd", [WHOLE, WHOLE[::-1]], {}),
    ("gcd", FIBONACCI, {}),
    ("lcm", [WHOLE, 4], {}),
    ("lcm", [WHOLE, WHOLE[0]], {}),
    ("lcm", [WHOLE[:0], 0], {}),
    ("ediff1d", [TABLE], {}),
    ("ediff1d", [WHOLE], {"to_begin": 5, "to_end": [1, 2]}),
    ("resize", [TABLE, (4, 7)], {}),
    ("resize", [WHOLE, 4], {}),
    ("resize", [WHOLE[:0], (2, 1)], {}),
]


@both_ways
@pytest.mark.parametrize(("name", "args", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_values_are_numpys(compiled, name, args, options):
    ours = [np.array(x) if isinstance(x, numpy.ndarray) else x for x in args]
    found = compiled(lambda *given: getattr(np, name)(*given, **options))(*ours)
    wanted = numpy.asarray(getattr(numpy, name)(*args, **options))
    assert (type(found), found.shape, found.dtype.kind) == (np.ndarray, wanted.shape, wanted.dtype.kind)
    assert_allclose(found.asnumpy().astype(float), wanted.astype(float), rtol=1e-5, atol=1e-6)


@both_ways
def test_interp_has_the_slope_of_its_line(compiled):
    x = np.array([-2, -0.5, 0.25, 1])
    x.attach_grad()
    with mx.autograd.record():
        y = compiled(np.interp)(x, np.array(KNOTS), np.array(HEIGHTS))
    y.backward()
    assert x.grad.tolist() == [0, -2, -12, 0]


def test_the_diagonals_indices_select_it():
    x = np.array(TABLE[:, :3])
    assert x[np.diag_indices_from(x)].tolist() == TABLE.diagonal().tolist()


def test_results_are_on_the_device_of_the_arrays():
    x = np.array([4, 6], "int32", mx.cpu(1))
    results = np.isin(x, [4]), np.interp(x, [0, 9], [1, 2]), np.lcm(3, x), np.resize(x, 3), np.ediff1d(x, 1)
    assert {y.context for y in results} == {mx.cpu(1)}


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.interp(x, [1, 2], [1]),
        lambda x: np.cov(x[None]),
        lambda x: np.cov(x, fweights=[1]),
        lambda x: np.lcm(x, 2),
        lambda x: np.resize(x, -1),
        np.diag_indices_from,
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(mx.MXNetError, match="expected"):
        call(np.array(TABLE))


def test_result_types_are_those_that_operators_give():
    arrays = [np.ones(1, dtype) for dtype in ("bool", "uint8", "int8", "int64", "float16", "float32")]
    for a, b in itertools.product(arrays, [*arrays, 2, 0.5]):
        assert np.result_type(a, b) == np.result_type(a.dtype.name, b) == (a + b).dtype
    assert np.promote_types("int64", np.float16) == np.float16
    assert np.can_cast(arrays[2], "int32") and not np.can_cast("float32", "int32")
    assert np.can_cast(np.float64, np.float32, "same_kind")


def test_numpys_own_result_type_keeps_its_rules():
    assert numpy.result_type(np.ones(1, "int64"), numpy.complex64) == numpy.complex128
