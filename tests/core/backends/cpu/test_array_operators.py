"""The operators that reach the kernels for arrays: against NumPy, and against their own definitions."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import Op
from tests.support.raw_kernels import threads

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def three_threads():
    with threads(3):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def array(x):
    return mx.np.array(x, dtype=x.dtype)


def run(function, *inputs):
    return Op(function, "test")(*map(array, inputs))


def gradient(function, x, head):
    x = array(x)
    x.attach_grad()
    with mx.autograd.record():
        y = function(x)
    y.backward(array(head))
    return x.grad.asnumpy()


def rows_to_order(rng, length):
    """Spread out, tied, constant, sorted, periodic, and equal in their leading bits."""
    odd = rng.normal(size=length)
    odd[::7] = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], len(odd[::7]))
    ramp = np.arange(length)
    near = np.where(ramp % 50, 1 + rng.integers(0, 99, length) * 2.0**-50, -1e300)
    return np.stack([odd, rng.integers(0, 5, length), ramp * 0, ramp, -ramp, ramp % 16, near])


def stable_order(x, descending):
    ranks = np.stack([np.unique(row, return_inverse=True)[1] for row in x])
    return (-ranks if descending else ranks).argsort(1, kind="stable")


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("length", [1, 2, 63, 64, 81, 700, 40_001])
def test_selection_gives_the_start_of_the_stable_order(rng, length, dtype):
    x = rows_to_order(rng, length).astype(dtype)
    for descending in False, True:
        expected = stable_order(x, descending)
        for k in {1, min(9, length), length // 6 or 1, length}:
            settings = dict(k=k, is_ascend=not descending, dtype="int64")
            same(mx.npx.topk(array(x), axis=1, **settings).asnumpy(), expected[:, :k])
            same(mx.npx.topk(array(x.T), axis=0, **settings).asnumpy(), expected[:, :k].T)
        places = rng.integers(0, length, 4)
        chosen = run(lambda x, at, down=descending: p.gather(p.argsort(x, 1, down), at, 1), x, places)
        same(chosen.asnumpy(), expected[:, places])


@pytest.mark.parametrize("spread", [1, 3, 2**11, 2**31, 2**33, 2**63])
def test_one_long_row_of_integers_is_sorted_by_all_threads(rng, spread):
    x = rng.integers(-spread, spread - 1, 150_001, endpoint=True)
    same(mx.np.argsort(array(x)).asnumpy(), x.argsort(kind="stable"))
    for got, expected in zip(mx.np.unique(array(x), True, True, True), np.unique(x, True, True, True)):
        same(got.asnumpy(), expected)


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2)])
def test_quantiles_of_long_axes(rng, axis):
    x, shares = rng.normal(size=(300, 257, 2)), np.array([[0, 0.5], [0.999, 1]])
    np.testing.assert_allclose(mx.np.quantile(array(x), array(shares), axis), np.quantile(x, shares, axis))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 1000])
def test_searchsorted_among_ties(rng, length, side):
    table, values = np.sort(rng.integers(0, 50, length)), rng.integers(-2, 53, 9001)
    same(mx.np.searchsorted(array(table), array(values), side).asnumpy(), table.searchsorted(values, side))


@pytest.mark.parametrize("index_dtype", ["int64", "int32", "float32", "float64", "int8"])
@pytest.mark.parametrize(
    ("shape", "counts", "axis"),
    [
        ((5,), (40_000,), 0),
        ((300, 9), (300, 120), 1),
        ((9, 700), (50, 700), 0),
        ((3, 9, 70), (1, 200, 1), 1),
        ((1, 9, 1), (4, 2, 3), 1),
        ((0, 9), (0, 3), 1),
        ((3, 9), (3, 0), 1),
    ],
)
def test_take_along_axis_and_its_gradient(rng, shape, counts, axis, index_dtype):
    x, at = rng.normal(size=shape), rng.integers(-shape[axis], shape[axis], counts)
    expected = np.take_along_axis(x, at, axis)
    head, total = rng.integers(-9, 9, expected.shape).astype("float64"), np.zeros(x.size)
    np.add.at(total, np.take_along_axis(np.arange(x.size).reshape(shape), at, axis), head)

    def take(x):
        return mx.np.take_along_axis(x, array(at.astype(index_dtype)), axis)

    same(take(array(x)).asnumpy(), expected)
    same(gradient(take, x, head), total.reshape(shape))


@pytest.mark.parametrize("index_dtype", ["int64", "int32", "float32"])
@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_indices_out_of_range_follow_the_mode(rng, mode, index_dtype):
    x, at = rng.normal(size=(50, 7)), rng.integers(-30, 30, 50)
    given = array(at.astype(index_dtype))
    same(mx.np.take(array(x), given, 1, mode).asnumpy(), x.take(at, 1, mode=mode))
    same(mx.npx.pick(array(x), given, mode=mode).asnumpy(), x.take(at, 1, mode=mode).diagonal())


@pytest.mark.parametrize("index", [-8, 7, 2**62])
def test_an_element_out_of_range_is_named_from_any_thread(index):
    at = np.zeros((9000, 7), "int64")
    at[-1, -1] = index
    with pytest.raises(IndexError, match=f"index {index} is out of range for an axis of size 7"):
        mx.np.take_along_axis(mx.np.ones(at.shape), array(at), 1).asnumpy()


def test_labels_may_be_overwritten_before_backward():
    x, labels = mx.np.zeros((2, 3)), mx.np.array([2, 0])
    x.attach_grad()
    with mx.autograd.record():
        y = mx.npx.pick(x, labels)
    labels[:] = 1
    y.backward()
    same(x.grad.asnumpy(), [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("shape", "widths"),
    [
        ((1,), [(3, 2)]),
        ((100_000,), [(5, 0)]),
        ((3, 2), [(8, 9), (0, 7)]),
        ((4, 9, 50, 51), [(0, 0), (0, 0), (1, 2), (3, 1)]),
        ((5, 4, 6, 3), [(1, 0), (0, 0), (2, 2), (0, 0)]),
        ((0, 3), [(0, 0), (1, 1)]),
    ],
)
def test_padding_and_its_gradient(rng, shape, widths, mode):
    x = rng.normal(size=shape).astype("float32")
    for data in x, x > 0:
        same(mx.np.pad(array(data), widths, mode).asnumpy(), np.pad(data, widths, mode))
    sources = np.pad(1 + np.arange(x.size).reshape(shape), widths, mode)
    head = rng.integers(-9, 9, sources.shape).astype("float32")
    expected = np.bincount(sources.ravel(), head.ravel(), x.size + 1)[1:].reshape(shape)
    same(gradient(lambda x: mx.np.pad(x, widths, mode), x, head), expected)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("shape", [(0,), (3, 0), (63,), (300_001,), (700, 1), (5, 70, 3, 301)])
def test_nonzero(rng, shape, share):
    flags = rng.random(shape) < share
    same(mx.np.argwhere(array(flags)).asnumpy(), np.argwhere(flags))
    same(mx.np.flatnonzero(array(flags * 0.5)).asnumpy(), np.flatnonzero(flags))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_strided_copies(rng, dtype):
    sizes = [1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 70]
    views = [
        (lambda x: p.transpose(x, (0, 2, 1)), lambda x: x.transpose(0, 2, 1)),
        (lambda x: p.transpose(x, (2, 1, 0)), lambda x: x.T),
        (lambda x: p.flip(x, 2), lambda x: x[..., ::-1]),
        (lambda x: p.flip(x, 1), lambda x: x[:, ::-1]),
        *(
            (lambda x, n=n: p.narrow(x, 2, 0, (x.shape[2] + n - 1) // n, n), lambda x, n=n: x[..., ::n])
            for n in (2, 3, 4)
        ),
        (lambda x: p.broadcast(p.reshape(x, (*x.shape, 1)), (*x.shape, 2)), lambda x: np.stack([x, x], -1)),
    ]
    for ours, numpys in views:
        copy = Op(ours, "test")
        for rows in sizes:
            for columns in [*sizes, 131]:
                x = rng.integers(0, 256, (2, rows, columns)).astype(dtype)
                assert np.array_equal(copy(array(x)).asnumpy(), numpys(x))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_gradient_of_a_running_sum_runs_backwards(rng, axis):
    head = rng.integers(-9, 9, (7, 30, 301)).astype("float32")
    expected = np.flip(np.flip(head, axis).cumsum(axis), axis)
    same(gradient(lambda x: mx.np.cumsum(x, axis), head, head), expected)


def agrees_with_its_definition(primitive, inputs, tolerance=0.0, **attrs):
    ours, defined = (
        run(lambda *values, f=f: f(*values, **attrs), *inputs) for f in (primitive, primitive.definition)
    )
    for got, expected in zip(*(x if isinstance(x, (list, tuple)) else [x] for x in (ours, defined))):
        np.testing.assert_allclose(got.asnumpy(), expected.asnumpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 9, 1), (45, 9, 1), (2, 9, 3), (3, 9, 77), (1, 9, 1100)])
def test_sparse_products(rng, shape, dtype):
    x, weights = (rng.integers(-9, 9, size).astype(dtype) for size in (shape, 60))
    targets, sources = rng.integers(1, 40, 60), rng.integers(0, 9, 60)
    for rows in targets, np.sort(targets):
        agrees_with_its_definition(p.sparse_product, [x, rows, sources, weights], axis=1, length=42)
    agrees_with_its_definition(p.blend_p, [x, sources.reshape(3, 20), weights.reshape(3, 20)], axis=1)


def some_boxes(rng, shape, extent):
    """On a grid, so that some are equal, empty or inside out, and some lie beyond the image."""
    corners = rng.integers(-4, 2 * extent, (*shape, 2)) / 2
    return np.concatenate([corners, corners + rng.integers(-1, 2 * extent, (*shape, 2)) / 2], -1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_suppression_and_matching(rng, dtype):
    boxes, entered = some_boxes(rng, (3, 150), 6).astype(dtype), rng.random((3, 150)) < 0.9
    for classes, inclusive, most in ([], False, 11), ([rng.integers(0, 3, (3, 150))], True, 150):
        settings = dict(threshold=0.5, inclusive=inclusive, most=most)
        agrees_with_its_definition(p.suppress, [boxes, entered, *classes], **settings)
    for shape, most in ((3, 40, 7), 7), ((2, 5, 30), 3):
        scores = rng.integers(0, 6, shape).astype(dtype)
        agrees_with_its_definition(p.greedy_matches_p, [scores, scores > 1], most=most)


@pytest.mark.parametrize(("channels", "dtype"), [(1, "float64"), (13, "float32"), (100, "float32")])
def test_pooling_over_regions(rng, channels, dtype):
    x = rng.integers(-9, 9, (2, channels, 9, 11)).astype(dtype)
    regions = np.concatenate([rng.integers(-1, 2, (40, 1)), some_boxes(rng, (40,), 16)], 1).astype(dtype)
    head = rng.normal(size=(40, channels, 2, 4)).astype(dtype)
    agrees_with_its_definition(p.roi_peaks, [x, regions], size=(2, 4), scale=0.5)
    for ratio, aligned in (2, False), (-1, True):
        settings = dict(size=(2, 4), scale=0.5, ratio=ratio, aligned=aligned, by_bin=False)
        agrees_with_its_definition(p.roi_align, [x, regions], 1e-4, **settings)
        agrees_with_its_definition(p.roi_align_grad, [head, regions], 1e-4, shape=x.shape, **settings)


@pytest.mark.parametrize(("window", "beta"), [(1, 0.75), (5, 0.75), (9, 0.6)])
@pytest.mark.parametrize("shape", [(2, 3, 1), (40, 33, 1), (3, 96, 13, 13), (2, 2, 5000)])
def test_local_response_normalization(rng, shape, window, beta):
    x, head = rng.normal(size=(2, *shape)).astype("float32")
    settings = dict(alpha=0.5, beta=beta, knorm=2.0, window=window)
    agrees_with_its_definition(p.local_response, [x], 1e-5, **settings)
    agrees_with_its_definition(p.local_response_grad, [x, head], 1e-5, **settings)
