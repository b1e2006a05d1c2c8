"""Batches of small matrices, inner products, and the places of extremes in long rows."""

import numpy
import pytest

from mxgluon import MXNetError, autograd, nd, np
from tests.support.raw_kernels import run_kernel, sample, threads

FLOATS = ["float32", "float64"]


def array(x):
    return np.array(x, dtype=x.dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_small_matrices_in_any_layout(dtype):
    rng = numpy.random.default_rng(0)

    def operand(batch, rows, columns):
        own = [size if rng.random() < 0.8 else 1 for size in batch]
        turned = rng.random() < 0.5
        x = sample(rng, (*own, *((columns, rows) if turned else (rows, columns))), dtype)
        return numpy.broadcast_to(x.swapaxes(-1, -2) if turned else x, (*batch, rows, columns))

    small = [(*rng.integers(1, 18, 2), depth) for depth in [*range(1, 18)] * 4]
    for rows, columns, depth in [*small, *((1, n, depth) for n in (15, 16, 17, 70) for depth in (3, 17, 40))]:
        batch = [(5,), (300,), (70, 3), (2, 1, 9)][rng.integers(4)]
        a, b = operand(batch, rows, depth), operand(batch, depth, columns)
        out = numpy.full((*batch, rows, columns), 77, dtype)
        with threads(int(rng.choice([1, 3]))):
            run_kernel("matmul", [a, b], [out])
        numpy.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_inner_products(dtype):
    a, b = sample(numpy.random.default_rng(0), (2, 3, 5001), dtype)
    assert np.vdot(array(a), array(b)).item() == numpy.vdot(a, b)
    products = np.matmul(array(a[:, None]), array(b[0, :, None]))
    numpy.testing.assert_array_equal(products.asnumpy(), a[:, None] @ b[0, :, None])


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_gradient_of_upsampling_sums_each_block(scale):
    x, g = nd.ones((2, 3, 5, 19)), sample(numpy.random.default_rng(0), (2, 3, 5, scale, 19, scale), "float32")
    x.attach_grad()
    with autograd.record():
        y = nd.UpSampling(x, scale=scale, sample_type="nearest")
    y.backward(nd.array(g.reshape(y.shape)))
    numpy.testing.assert_array_equal(x.grad.asnumpy(), g.sum((3, 5)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-10)])
@pytest.mark.parametrize("side", [1, 2, 3, 4, 7, 16, 17])
def test_small_factorizations_equal_lapack(side, dtype, tolerance):
    rng = numpy.random.default_rng(side)
    a, b = (rng.normal(size=(2, 300, side, width)).astype(dtype) for width in (side, 3))
    positive = a @ a.swapaxes(-1, -2) + numpy.eye(side, dtype=dtype)
    for name, operands in ("solve", [a, b]), ("inv", [a]), ("slogdet", [a]), ("cholesky", [positive]):
        with threads(3):
            got = getattr(np.linalg, name)(*map(array, operands))
        wanted = getattr(numpy.linalg, name)(*(x.astype("float64") for x in operands))
        got = [x.asnumpy() for x in got] if name == "slogdet" else got.asnumpy()
        numpy.testing.assert_allclose(got, wanted, rtol=100 * tolerance, atol=tolerance, err_msg=name)


def test_an_unusual_matrix_in_a_batch_gets_lapacks_answer():
    a = numpy.stack([numpy.eye(3)[::-1], numpy.ones((3, 3)), 1e200 * numpy.eye(3), 1e-200 * numpy.eye(3)])
    numpy.testing.assert_allclose([x.asnumpy() for x in np.linalg.slogdet(array(a))], numpy.linalg.slogdet(a))
    with pytest.raises(MXNetError, match="Singular"):
        np.linalg.inv(array(a)).asnumpy()
    with pytest.raises(MXNetError, match="positive definite"):
        np.linalg.cholesky(array(a)).asnumpy()


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "int64"])
@pytest.mark.parametrize("length", [256, 301, 9000])
def test_long_rows_give_their_first_extreme_or_nan(length, dtype):
    rng = numpy.random.default_rng(0)
    x = rng.integers(-length // 4, length // 4, (40, length)).astype(dtype)
    x[0], x[1, -1], x[2, -1] = 3, length, -length
    if dtype in FLOATS:
        x[3, [200, 250]], x[4, 0], x[5], x[6] = numpy.nan, numpy.nan, -numpy.inf, numpy.inf
    for name in "argmax", "argmin":
        numpy.testing.assert_array_equal(getattr(array(x), name)(1).asnumpy(), getattr(x, name)(1))


@pytest.mark.parametrize("dtype", [*FLOATS, "float16"])
def test_round_takes_only_true_halves_away_from_zero(dtype):
    halves = numpy.array([0.5, 1.5, 2.5, 2 ** (numpy.finfo(dtype).nmant - 1) + 0.5], dtype)
    odd = numpy.array([2 ** numpy.finfo(dtype).nmant + 1, numpy.inf], dtype)
    x = numpy.concatenate([halves, numpy.nextafter(halves, halves * 0), odd])
    wanted = numpy.concatenate([numpy.ceil(halves), numpy.floor(halves), odd])
    for sign in 1, -1:
        numpy.testing.assert_array_equal(nd.round(nd.array(sign * x, dtype=dtype)).asnumpy(), sign * wanted)
