"""Pooling, the norms and softmax: the default kernels and the plain ones against NumPy."""

import numpy as np
import pytest

from mxgluon import _native
from mxgluon._core import primitives as p
from mxgluon._core.engine import Array, Op, from_numpy, leaves
from tests.support import references
from tests.support.isolation import run_tests

EPS = 1e-5


@pytest.fixture(params=["default-float32", "plain-float32", "plain-float64"])
def dtype(request):
    kernels, name = request.param.split("-")
    threads = _native.num_threads()
    _native.set_num_threads(3)  # so that chunks are uneven
    _native.set_plain_only(kernels == "plain")
    yield np.dtype(name)
    _native.set_plain_only(False)
    _native.set_num_threads(threads)


def run(body, *inputs):
    # A new operator each time, since its plans keep the kernels that they were made with.
    results = Op(body, "under_test")(*(from_numpy(Array, x) for x in inputs))
    return [result.asnumpy() for result in leaves(results)]


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        scale = max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1)
        allowed = 1e-5 if result.dtype == np.float32 else 1e-12
        np.testing.assert_allclose(result, wanted.reshape(result.shape), rtol=0, atol=allowed * scale)


def check_pool(x, random, **geometry):
    (y,) = run(lambda x: p.pool(x, **geometry), x)
    dy = random.standard_normal(y.shape).astype(x.dtype)
    inputs = [x, dy] if geometry["kind"] == "max" else [dy]
    (dx,) = run(lambda *inputs: p.pool_grad(*inputs, size=x.shape[2:], **geometry), *inputs)
    with np.errstate(invalid="ignore"):
        assert_close([y, dx], references.pool(x, dy, **geometry))


def square(kind, window, stride, pad=0):
    pairs = {"window": window, "strides": stride, "pads_begin": pad, "pads_end": pad}
    return {"kind": kind, "count_pad": True, "ceil": False, **{key: (n, n) for key, n in pairs.items()}}


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_and_its_gradient_match_numpy_on_random_geometry(dtype, kind):
    random = np.random.default_rng(0)

    def draw(low, high):
        return tuple(int(n) for n in random.integers(low, high, rank))

    for trial in range(45):
        rank = trial % 3 + 1
        window = draw(1, 4)
        size = np.add(window, draw(0, (40, 10, 4)[rank - 1]))
        # Few distinct values, so that windows have ties; wide padding, so that some windows miss the data.
        x = random.integers(-4, 2, (random.integers(1, 5), random.choice([1, 5, 16, 43, 150]), *size))
        widest = 5 if trial % 5 == 0 else window
        pads = {"pads_begin": draw(0, widest), "pads_end": draw(0, widest)}
        flags = {"count_pad": bool(random.integers(2)), "ceil": bool(random.integers(2))}
        check_pool(x.astype(dtype), random, kind=kind, window=window, strides=draw(1, 4), **pads, **flags)


def test_max_pooling_keeps_nan_and_negative_infinity(dtype):
    random = np.random.default_rng(1)
    x = random.standard_normal((2, 19, 16, 16)).astype(dtype)
    x[0, :, :6, :6] = -np.inf
    x[1, ::2, 7, 8] = np.nan
    check_pool(x, random, **square("max", 3, 2, 1))


def check_norm(name, x, axis, random):
    gamma, beta = random.standard_normal((2, x.shape[axis])).astype(x.dtype)
    dy = random.standard_normal(x.shape).astype(x.dtype)

    def body(x, gamma, beta, dy):
        y, mean, var = getattr(p, name)(x, gamma, beta, axis=axis, eps=EPS)
        # A temporary, which the gradient is free to overwrite.
        return y, mean, var, *getattr(p, f"{name}_grad")(-dy, x, gamma, mean, var, axis=axis, eps=EPS)

    over = (axis,) if name == "layer_norm" else tuple(i for i in range(x.ndim) if i != axis)
    results = run(body, x, gamma, beta, -dy)
    # NumPy sums down columns naively, which in float64 is less accurate than the kernel under test.
    assert_close(results, references.norm(x, gamma, beta, dy, axis, over, EPS, np.longdouble))
    return results


@pytest.mark.parametrize("name", ["batch_norm", "layer_norm"])
def test_norms_and_their_gradients_match_numpy_on_random_shapes(dtype, name):
    random = np.random.default_rng(2)
    for _ in range(25):
        shape = (
            random.choice([5, 37, 100, 700]),
            random.choice([7, 16, 45, 130]),
            random.choice([1, 1, 6, 21]),
        )
        x = random.normal(1, 2, shape).astype(dtype)
        check_norm(name, x if name == "batch_norm" else x.reshape(-1, shape[1]), 1, random)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("batch_norm", s) for s in [(64, 80), (30000, 9), (8, 3, 5000)]] + [("layer_norm", (6, 3000))],
)
def test_norms_stay_accurate_when_the_mean_dwarfs_the_spread(dtype, name, shape):
    random = np.random.default_rng(3)
    # Rounding a mean of 1000 to float32 alone moves it by 3e-5, and the one-pass formula is off by 0.1.
    check_norm(name, random.normal(1000, 1, shape).astype(dtype), 1, random)


@pytest.mark.parametrize("shape", [(1, 1), (9, 17), (700, 130), (3, 5000), (2, 3, 45), (4, 7, 1)])
@pytest.mark.parametrize("axis", [1, -1])
def test_rms_norm_and_its_gradient_match_numpy(dtype, shape, axis):
    random, axis = np.random.default_rng(2), axis % len(shape)
    x, dy = random.normal(1, 2, (2, *shape)).astype(dtype)
    gamma, attrs = random.standard_normal(shape[axis]).astype(dtype), dict(axis=axis, eps=0.1)

    def body(x, gamma, dy):
        return p.rms_norm(x, gamma, **attrs), *p.rms_norm_grad(dy, x, gamma, **attrs)

    expected = references.rms_norm(*(y.astype(np.longdouble) for y in (x, gamma, dy)), **attrs)
    assert_close(run(body, x, gamma, dy), expected)


def test_batch_norm_recovers_from_outliers_among_its_samples(dtype):
    random = np.random.default_rng(4)
    x = random.standard_normal((200_001, 2)).astype(dtype)
    x[200_000 * np.arange(1, 17, 2) // 17] = 1e4
    check_norm("batch_norm", x, 1, random)


def test_batch_norm_repeats_bit_for_bit(dtype):
    x = np.random.default_rng(5).standard_normal((9000, 24)).astype(dtype)
    first, second = (check_norm("batch_norm", x, 1, np.random.default_rng(6)) for _ in range(2))
    assert [a.tobytes() for a in first] == [b.tobytes() for b in second]


def check_softmax(x, log, random):
    dy = random.standard_normal(x.shape).astype(x.dtype)

    def body(x, dy):
        y = p.softmax(-x, 1, log)
        return y, p.softmax_grad(-dy, y, axis=1, log=log), p.softmax(-x * 1.0, 1, log) * 2

    result, dx = references.softmax(x, dy, 1, log)
    assert_close(run(body, -x, -dy), [result, dx, 2 * result])


@pytest.mark.parametrize("log", [False, True])
def test_softmax_and_its_gradient_match_numpy_on_random_shapes(dtype, log):
    random = np.random.default_rng(7)
    for _ in range(20):
        shape = random.choice([1, 3, 50]), random.choice([1, 2, 10, 64, 301]), random.choice([1, 1, 3, 70])
        check_softmax(random.normal(0, 4, shape).astype(dtype), log, random)
    check_softmax(random.normal(0, 4, (3, 9001)).astype(dtype), log, random)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape", [(4, 11), (70, 75), (4, 75, 20)])
def test_softmax_handles_masked_and_very_negative_scores(dtype, log, shape):
    random = np.random.default_rng(8)
    x = random.standard_normal(shape).astype(dtype)
    x[0] -= 1e6
    x[1, 1::2] = -np.inf
    x[2, :-1] = -np.inf
    check_softmax(x, log, random)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape", [(4, 11), (70, 75), (4, 75, 20)])
def test_softmax_gives_nan_only_where_there_is_no_distribution(dtype, log, shape):
    random = np.random.default_rng(9)
    x = random.standard_normal(shape).astype(dtype)
    x[0] = -np.inf
    x[1, 3] = np.nan
    check_softmax(x, log, random)


def test_an_empty_batch_gives_empty_results_and_zero_parameter_gradients(dtype):
    x, ones = np.zeros((0, 4), dtype), np.ones(4, dtype)
    for norm, gradient in [(p.batch_norm, p.batch_norm_grad), (p.layer_norm, p.layer_norm_grad)]:

        def body(x, ones, norm=norm, gradient=gradient):
            _, mean, var = norm(x, ones, ones, axis=1, eps=EPS)
            return gradient(x, x, ones, mean, var, axis=1, eps=EPS)

        assert [result.tolist() for result in run(body, x, ones)] == [[], [0] * 4, [0] * 4]
    results = run(lambda x, ones: p.rms_norm_grad(x, x, ones, axis=1, eps=EPS), x, ones)
    assert [result.tolist() for result in results] == [[], [0] * 4]
    assert run(p.softmax, x)[0].shape == (0, 4)
    assert run(lambda x: p.pool(x, **square("max", 2, 2)), x.reshape(0, 4, 6, 6))[0].shape == (0, 4, 3, 3)


def test_padding_alone_pools_to_zero(dtype):
    (y,) = run(lambda x: p.pool(x, **square("max", 2, 1, 1)), np.zeros((1, 2, 0, 3), dtype))
    np.testing.assert_array_equal(y, np.zeros((1, 2, 1, 4)))


@pytest.mark.parametrize("plain", [False, True])
def test_onednn_runs_by_default_and_never_when_plain_is_asked_for(plain):
    def body(image, rows, ones):
        return p.pool(image, **square("avg", 2, 2)), p.layer_norm(rows, ones, ones, axis=1, eps=EPS)

    inputs = [from_numpy(Array, np.ones(shape, np.float32)) for shape in [(2, 32, 16, 16), (64, 128), (128,)]]
    _native.set_plain_only(plain)
    try:
        steps = Op(body, "under_test")._steps(tuple(inputs), {})
    finally:
        _native.set_plain_only(False)
    library = "onednn" if _native.onednn_version() and not plain else "plain"
    used = {kernel: implementation.split()[0] for kernel, implementation, _ in steps}
    assert (used["pool"], used["layer_norm"]) == (library, "plain")


@pytest.mark.parametrize("limit", ["baseline", "avx2"])
def test_narrower_instruction_sets_pass_too(limit):
    run_tests(__file__, "-k", "plain-float32", MXGLUON_MAX_ISA=limit)
