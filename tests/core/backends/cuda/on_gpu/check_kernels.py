"""The generated kernels against the CPU's, at sizes on both sides of every width, team and split."""

import numpy
import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction
from mxgluon._core.graph import DType, Value
from tests.support.on_gpu import assert_agrees, assert_close, compiled, kernels_of, values

FLOATS = ["float32", "float64", "float16", "bfloat16"]
DTYPES = [*FLOATS, "int8", "uint8", "int32", "int64", "bool"]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, 7, 100, -130, 300, 3e9, -1e30, "inf", "-inf", "nan"]
BINARY = "add sub mul div mod pow atan2 copysign maximum minimum eq ne lt le bit_and bit_or bit_xor".split()


@pytest.mark.parametrize("dtype", DTYPES)
def test_scalar_primitives_agree_on_special_values(dtype):
    x = np.array([float(number) for number in SPECIAL], dtype="float64").astype(dtype)
    scalars = [op for op in p.PRIMITIVES.values() if isinstance(op, p.Elementwise)]

    @compiled
    def everything(a: Value, b: Value):
        results = [p.cast(a, DType.of(name)) for name in DTYPES]
        for op in scalars:
            try:
                results.append(op(a, b) if op.name in BINARY else op(a))
            except TypeError:  # not defined for this dtype
                continue
        return results

    pairs = [np.repeat(x, len(SPECIAL)), np.tile(x, len(SPECIAL))]
    precision = {"float64": 1e-11, "float16": 2e-3, "bfloat16": 2e-2}.get(dtype, 2e-6)
    for got, want in zip(
        everything(*[y.as_in_context(mx.gpu()) for y in pairs]), everything(*pairs), strict=True
    ):
        if want._dtype.is_float:
            got, want = (y.asnumpy().astype("float64") for y in (got, want))
            numpy.testing.assert_allclose(got, want, rtol=precision, atol=1e-37)
        else:
            numpy.testing.assert_array_equal(got.asnumpy(), want.asnumpy())


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_loops_follow_broadcast_transposed_and_reversed_operands(dtype):
    mix = CachedFunction(lambda a, b, c: (a + b.transpose(0, 2, 1) * c, a[:, ::-1, 1:] - a[:, :, :-1]))
    for n, rows, columns in [(3, 16, 24), (2, 9, 7), (1, 33, 8), (2, 1, 5), (0, 4, 4)]:
        shapes = (n, rows, columns), (n, columns, rows), (columns,)
        assert_agrees(mix, *(values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)))


def test_a_view_at_an_odd_address_is_read_correctly():
    x, w = values(1 + 64 * 64), values(64, 64)
    on_gpu, on_cpu = x.as_in_context(mx.gpu())[1:].reshape(64, 64), x[1:].reshape(64, 64)
    assert_close([on_gpu * 2, on_gpu @ w.as_in_context(mx.gpu())], [on_cpu * 2, on_cpu @ w])


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2)])
def test_reductions_agree_for_every_team_and_split(axes):
    several = CachedFunction(
        lambda x, n: (x * 2, abs(x * 2).sum(axes), x.max(axes), n.sum(axes), n.min(axes))
    )
    for shape in [(2, 3, 5), (700, 3, 4), (3, 701, 2), (2, 2, 12000), (5, 40, 72), (300, 40, 1), (1, 1, 1)]:
        assert_agrees(several, values(*shape), values(*shape, dtype="int32"))


def test_an_empty_sum_is_zero_and_an_empty_product_one():
    assert_agrees(lambda x: (x.sum(1), x.prod(1), x.sum(0), x.sum()), values(3, 0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_and_layer_norm_are_one_kernel_each(dtype):
    def both(x, gamma, beta):
        return npx.softmax(x * 0.5), npx.log_softmax(x), npx.layer_norm(x + x * x, gamma, beta)

    both = CachedFunction(both)
    for rows, length in [(5, 7), (70, 64), (3, 1000), (2, 1027)]:
        vectors = [values(length, dtype=DType.of(dtype).wide.name, seed=i) for i in (1, 2)]
        arrays = [values(2, rows, length, dtype=dtype), *vectors]
        assert_agrees(both, *arrays, gradients=True, tolerance={"float16": 8e-3, "bfloat16": 6e-2}.get(dtype))
    assert kernels_of(both, *arrays) == ["rows"] * 3


def test_softmax_of_huge_scaled_numbers_is_finite():
    assert_agrees(lambda x: npx.softmax(x * 0.3), values(4, 16) * 1e30)


def test_batch_statistics_survive_a_large_mean():
    @compiled
    def norm(x: Value, gamma: Value, beta: Value):
        return p.batch_norm(x, gamma, beta, axis=1, eps=1e-5)

    for shape in [(6, 8, 9, 9), (3, 5, 7), (500, 12)]:
        vectors = [values(shape[1], seed=i) for i in (1, 2)]
        assert_agrees(norm, values(*shape), *vectors, gradients=True)
        assert_agrees(norm, values(*shape) + 1000, *vectors, tolerance=2e-4)


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "int64"])
def test_matrix_products_agree_in_every_orientation(dtype):
    def products(a, b, c):
        return a @ b, c.swapaxes(-1, -2) @ a, a @ a.swapaxes(-1, -2), a[:, :, 1:] @ b[1:], c[0].T @ a

    products = CachedFunction(products)
    for batch, m, k, n in [(2, 8, 16, 12), (3, 5, 7, 3), (1, 70, 200, 68), (2, 1, 9, 1), (2, 3, 1, 4)]:
        shapes = (batch, m, k), (k, n), (batch, m, n)
        assert_agrees(products, *(values(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)))


@pytest.mark.parametrize(
    "activation",
    [
        npx.relu,
        np.tanh,
        npx.sigmoid,
        lambda x: npx.leaky_relu(x, act_type="gelu"),
        lambda x: np.clip(x, 0, 6),
        lambda x: x * npx.sigmoid(x),
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
    ],
)
def test_a_product_takes_its_epilogue(activation):
    layer = CachedFunction(lambda x, w, b, r: activation(npx.fully_connected(x, w, b, num_hidden=96) + r))
    arrays = values(130, 64) / 8, values(96, 64), values(96), values(130, 96)
    assert_agrees(layer, *arrays)
    assert kernels_of(layer, *arrays) == ["matmul"]


def test_relu_after_a_product_keeps_nan():
    x, image = values(128, 64), values(2, 16, 12, 12)
    x[3, 5] = image[1, 2, 3, 4] = float("nan")
    assert_agrees(lambda x, w, b: npx.relu(x @ w + b), x, values(64, 96), values(96))
    convolve = lambda x, w, b: npx.relu(npx.convolution(x, w, b, kernel=(3, 3), num_filter=16))  # noqa: E731
    assert numpy.isnan(
        CachedFunction(convolve)(
            *[y.as_in_context(mx.gpu()) for y in (image, values(16, 16, 3, 3), values(16))]
        ).asnumpy()[1, :, 2, 3]
    ).all()


CONVOLUTIONS = {
    "plain": ((2, 8, 9, 10), (16, 8, 3, 3), dict(pad=(1, 1))),
    "pointwise": ((3, 16, 7, 7), (72, 16, 1, 1), {}),
    "stem": ((2, 3, 17, 16), (8, 3, 7, 7), dict(stride=(2, 2), pad=(3, 3))),
    "dilated groups": ((1, 6, 11, 9), (9, 2, 3, 2), dict(dilate=(2, 1), stride=(1, 3), num_group=3)),
    "depthwise": ((2, 8, 8, 7), (8, 1, 3, 3), dict(stride=(2, 1), pad=(1, 1), num_group=8)),
    "line": ((2, 4, 30), (4, 4, 5), dict(stride=(2,), pad=(1,))),
    "volume": ((1, 4, 5, 6, 5), (8, 4, 2, 3, 3), dict(pad=(0, 1, 1))),
}


@pytest.mark.parametrize(
    "name, dtype",
    [*((name, "float32") for name in CONVOLUTIONS), *(("plain", dtype) for dtype in FLOATS[1:])],
)
def test_convolution_and_its_gradients_agree(name, dtype):
    data, weight, attrs = CONVOLUTIONS[name]

    def layer(x, w, b):
        y = npx.convolution(x, w, b, kernel=weight[2:], num_filter=weight[0], **attrs)
        return y + npx.convolution(x * x, w, kernel=weight[2:], num_filter=weight[0], no_bias=True, **attrs)

    assert_agrees(
        layer, *(values(*shape, dtype=dtype) for shape in (data, weight, weight[:1])), gradients=True
    )


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_and_its_gradient_agree(kind):
    def pools(x):
        return [
            npx.pooling(x, pool_type=kind, **attrs)
            for attrs in (
                dict(kernel=(3, 3), stride=(2, 2), pad=(1, 1)),
                dict(
                    kernel=(2, 3),
                    stride=(3, 2),
                    pad=(1, 1),
                    pooling_convention="full",
                    count_include_pad=False,
                ),
                dict(global_pool=True),
            )
        ]

    pools = CachedFunction(pools)
    for shape in [(2, 8, 9, 10), (1, 3, 6, 5)]:
        assert_agrees(pools, np.round(values(*shape)), gradients=True)  # rounded, to have ties


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
def test_scatter_adds_all_updates_or_keeps_the_last(dtype):
    @compiled
    def indexed(x: Value, indices: Value, updates: Value):
        return [p.gather(x, indices, 1), *(p.scatter(x, indices, updates, 1, add) for add in (False, True))]

    for count, inner in (300, 1), (300, 8), (20, 8):
        indices = np.array(numpy.random.default_rng(0).integers(0, 9, count), dtype="int64")
        assert_agrees(
            indexed, values(2, 11, inner, dtype=dtype), indices, values(2, count, inner, dtype=dtype)
        )


@pytest.mark.parametrize("size", [1, 7, 1024, 1030])
def test_random_numbers_equal_the_cpus(size):
    draws = []
    for device in (mx.gpu(), mx.cpu()):
        mx.random.seed(2**40 + 5)
        draws.append([mx.nd.random.uniform(-1, 3, size, ctx=device).asnumpy() for _ in range(2)])
    numpy.testing.assert_array_equal(*draws)
