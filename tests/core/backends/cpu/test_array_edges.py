"""Sorting, searching, padding, short rows, selections and running products, at their edges."""

import itertools

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.graph.dtype import float64
from tests.core.backends.cpu.test_array_operators import array, gradient, run, same
from tests.support.raw_kernels import threads

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
close = np.testing.assert_allclose


@pytest.fixture
def rng():
    """Also runs the test on several threads."""
    with threads(7):
        yield np.random.default_rng(0)


def with_specials(rng, shape, dtype):
    x = rng.integers(-3, 4, shape).astype(dtype)
    if x.dtype.kind == "f":
        for special in np.nan, np.inf, -np.inf, -0.0:
            x[rng.random(shape) < 0.03] = special
    return x


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_puts_nan_last(side):
    values = np.array([np.nan, np.inf, -np.inf, 1, 2.5], "float32")
    for table in [1, 1, 2, np.inf, np.nan, np.nan], [0, 1], [np.nan], []:
        table = np.array(table, "float32")
        same(
            mx.np.searchsorted(array(table), array(values), side).asnumpy(), table.searchsorted(values, side)
        )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_orders_and_extremes_with_ties_and_strides(rng, dtype):
    for shape in (3, 1), (5, 161), (2, 4099), (1, 70001):
        x = with_specials(rng, shape, dtype)
        if dtype == "int64":
            x += rng.integers(-1, 2, shape) * 2**62
        for got, want in zip(
            run(lambda x: [p.argsort(p.flip(x, 1), 1), *(p.argreduce(x, 1, b) for b in (True, False))], x),
            [x[:, ::-1].argsort(1, kind="stable"), x.argmax(1), x.argmin(1)],
        ):
            same(got.asnumpy(), want)
        k = min(shape[1], 9)
        least = mx.npx.topk(array(x), k=k, is_ascend=True, dtype="int64")
        same(least.asnumpy(), x.argsort(1, kind="stable")[:, :k])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_padding_many_short_rows(rng, mode):
    for (shape, widths), dtype in itertools.product(
        [
            ((41, 67, 29), ((0, 0), (2, 3), (1, 2))),
            ((900, 1), ((1, 0), (3, 1))),
            ((5000, 3), ((0, 0), (7, 9))),
            ((5, 70, 2, 3), ((0, 1), (0, 0), (2, 1), (0, 0))),
        ],
        ["uint8", "float32"],
    ):
        x = rng.integers(0, 250, shape).astype(dtype)
        same(mx.np.pad(array(x), widths, mode).asnumpy(), np.pad(x, widths, mode))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_reversing_short_rows(rng, dtype):
    for columns, axis in itertools.product([2, 3, 4, 5, 7, 8], [0, 1, (0, 1)]):
        for rows in 32, 37, 2003:
            x = rng.integers(0, 250, (rows, columns)).astype(dtype)
            same(mx.np.flip(array(x), axis).asnumpy(), np.flip(x, axis))
    x = rng.integers(0, 250, (333, 5)).astype(dtype)
    for key in np.s_[:, 1:3], np.s_[::-1, 4:0:-2], np.s_[:, ::2]:
        same(array(x)[key].copy().asnumpy(), x[key])


def test_the_gradient_of_a_flip(rng):
    x, head = rng.random((2, 50, 3, 4), "float32")
    for axis in None, 2, (0, 1):
        same(gradient(lambda x: mx.np.flip(x, axis), x, head), np.flip(head, axis))  # noqa: B023


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
def test_a_comparison_that_is_chosen_by_and_also_read(rng, dtype):
    def choices(a, b, row):
        tests = [a < b, a <= row, p.eq(a, 1), p.ne(a, b)]
        others = [
            p.where(tests[0], p.cast(a, float64), 7),
            tests[1],
            tests[2] | tests[3],
        ]
        return [*(p.where(test, b, a) for test in tests), p.where(row < 0, 2, a), *others]

    for shape in (1, 1), (3, 11), (70, 301):
        a, b, row = (with_specials(rng, each, dtype) for each in (shape, shape, shape[1:]))
        tests = [a < b, a <= row, a == 1, a != b]
        others = [np.where(tests[0], a.astype("float64"), 7), tests[1], tests[2] | tests[3]]
        wanted = [*(np.where(test, b, a) for test in tests), np.where(row < 0, 2, a), *others]
        for got, want in zip(run(choices, a, b, row), wanted, strict=True):
            same(got.asnumpy(), want)


def test_int64_division_on_both_sides_of_what_float64_holds():
    sizes = [0, 1, 2, 3, 7, 2**26 + 1, 2**52 - 1, 2**52, 2**53 + 1, 2**63 - 1]
    pairs = [(a * i, b * j) for a in sizes for b in sizes[1:] for i in (1, -1) for j in (1, -1)]
    a, b = np.repeat(np.array([*pairs, (5, 0), (-(2**63), -1)]).T, 9, axis=1)
    quotient, rest = run(lambda a, b: [a / b, a % b], a, b)
    same(quotient.asnumpy(), (a - np.fmod(a, b)) // b)
    same(rest.asnumpy(), a % b)


@pytest.mark.parametrize("shape", [(3, 9, 300), (4, 9, 1), (2, 1, 2), (2, 0, 2)])
def test_running_products_and_their_gradient_through_zeros(rng, shape):
    x, head = rng.integers(-2, 3, (2, *shape)).astype("float64")
    same(mx.np.cumprod(array(x), 1).asnumpy(), x.cumprod(1))
    same(mx.np.cumprod(array(x.astype("int64")), 1).asnumpy(), x.cumprod(1))
    slopes = np.zeros(shape)
    for i in range(shape[1]):
        others = np.where(np.arange(shape[1])[:, None] == i, 1, x)
        slopes[:, i] = (others.cumprod(1) * head)[:, i:].sum(1)
    same(gradient(lambda x: mx.np.cumprod(x, 1), x, head), slopes)
    for backwards in False, True:
        attrs = {"axis": 1, "backwards": backwards}
        got, want = run(lambda *x: [p.cumprod(*x, **attrs), p.cumprod.definition(*x, **attrs)], x, head)  # noqa: B023
        same(got.asnumpy(), want.asnumpy())


def test_a_running_product_takes_its_factors_in_order():
    for x in [0, 1e30, 1e30, 1], [1e-30, 1e30, 1e30, 1e-30]:
        x = np.array(x, "float32")
        close(mx.np.cumprod(array(x)).asnumpy(), x.cumprod(), rtol=1e-6)


@pytest.mark.parametrize("count", [0, 16, 17, 1200])
def test_polyval_of_any_degree(rng, count):
    c, x, head = rng.normal(size=count), rng.uniform(-1, 1, 5), rng.normal(size=5)
    close(mx.np.polyval(array(c), array(x)).asnumpy(), np.polyval(c, x))
    if count:
        close(gradient(lambda x: mx.np.polyval(array(c), x), x, head), head * np.polyval(np.polyder(c), x))
        close(gradient(lambda c: mx.np.polyval(c, array(x)), c, head), head @ np.vander(x, count), atol=1e-12)


def test_diagonals_and_counts_that_are_empty_or_outside():
    for n, m, k in (3, 5, 1), (5, 3, -4), (3, 3, 7), (3, 3, -3), (0, 2, 0):
        same(mx.np.eye(n, m, k).asnumpy(), np.eye(n, m, k))
    for v in np.array([np.nan, np.inf, 2], "float32"), np.array([True, False]), np.zeros(0, "int32"):
        same(mx.np.diag(array(v), -2).asnumpy(), np.diag(v, -2))
    for x, least in itertools.product([np.zeros(0, "int64"), np.array([4, 0, 4])], [0, 3, 9]):
        same(mx.np.bincount(array(x), minlength=least).asnumpy(), np.bincount(x, minlength=least))


def test_a_zero_gradient_overwrites_the_one_before():
    x = mx.np.array([0.0, 2.5])
    x.attach_grad()
    for function, want in (lambda x: x * 3, 3), (mx.np.floor, 0), (lambda x: mx.np.sign(mx.np.sqrt(x)), 0):
        x.grad[:] = 5
        with mx.autograd.record():
            y = function(x)
        y.backward()
        same(x.grad.asnumpy(), [want, want])
