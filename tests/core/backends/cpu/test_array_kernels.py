"""Indexing, sorting, scans and random numbers against NumPy."""

import numpy as np
import pytest

from tests.support.raw_kernels import BFLOAT16, DTYPES, run_kernel, sample, threads

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != BFLOAT16]
SHAPES = [(1, 1, 1), (1, 9, 1), (3, 40, 2), (2, 7, 300), (700, 33, 1), (1, 300, 520), (5, 60, 257)]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def three_threads():
    with threads(3):
        yield


def result_of(name, inputs, shape, dtype, **attrs):
    out = np.ones(shape, dtype)
    run_kernel(name, inputs, [out], **attrs)
    return out


def with_ties_and_nans(rng, shape, dtype):
    x = sample(rng, shape, dtype)
    if x.dtype.kind == "f":
        special = rng.random(shape) < 0.05
        x[special] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], special.sum())
    return x


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("count", [1, 37, 300_001])
def test_iota_counts_from_zero(count, dtype):
    np.testing.assert_array_equal(result_of("iota", [], count, dtype), np.arange(count))


def philox(counter, key):
    """Philox4x32-10 on four and two words, each an integer or a uint64 array."""
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low, second & 0xFFFFFFFF, first >> 32 ^ d ^ high, first & 0xFFFFFFFF
        low, high = (low + 0x9E3779B9) & 0xFFFFFFFF, (high + 0xBB67AE85) & 0xFFFFFFFF
    return a, b, c, d


def test_the_reference_philox_gives_the_known_answers_of_random123():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    digits_of_pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]
    assert philox(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


@pytest.mark.parametrize("count", [1, 4, 63, 257, 100_003])
@pytest.mark.parametrize(("seed", "stream"), [(0, 0), (-1, -1), (0x299F31D0A4093822, 0x0370734413198A2E)])
def test_random_uniform_is_philox(seed, stream, count):
    blocks = np.arange((count + 3) // 4, dtype="uint64")
    seed_words, stream_words = ([x & 0xFFFFFFFF, x >> 32 & 0xFFFFFFFF] for x in (seed, stream))
    words = philox([blocks, *(np.full_like(blocks, word) for word in (0, *stream_words))], seed_words)
    expected = (np.stack(words, 1).ravel()[:count] >> 8) * 2.0**-24
    inputs = [np.array(seed, "int64"), np.array(stream, "int64")]
    np.testing.assert_array_equal(result_of("random_uniform", inputs, count, "float32"), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_gather_takes_rows(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x, indices = sample(rng, shape, dtype), rng.integers(0, shape[1], rng.integers(1, 400))
        expected = x.take(indices, 1)
        np.testing.assert_array_equal(result_of("gather", [x, indices], expected.shape, dtype), expected)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("add", [0, 1])
def test_scatter_applies_updates_in_order(add, dtype):
    rng = np.random.default_rng(0)
    for (outer, length, inner), count in zip(SHAPES, [0, 20, 5, 30, 50, 400, 90], strict=True):
        base, indices = sample(rng, (outer, length, inner), dtype), rng.integers(0, length, count)
        updates = (sample(rng, (outer, count, inner), dtype) * 1.1).astype(dtype)
        expected = base.copy()
        for position, index in enumerate(indices):
            expected[:, index] = expected[:, index] + updates[:, position] if add else updates[:, position]
        inputs = [base, indices, updates]
        np.testing.assert_array_equal(result_of("scatter", inputs, base.shape, dtype, add=add), expected)
        run_kernel("scatter", inputs, [base], add=add)
        np.testing.assert_array_equal(base, expected)


@pytest.mark.parametrize("index", [-1, 5, 1 << 62])
def test_an_index_out_of_range_is_named_and_nothing_is_written(index):
    x, rows = np.zeros((1, 5, 2), "float32"), np.ones((1, 2, 2), "float32")
    indices = np.array([0, index], "int64")
    message = f"index {index} is out of range for an axis of size 5"
    with pytest.raises(IndexError, match=message):
        run_kernel("gather", [x, indices], [rows])
    with pytest.raises(IndexError, match=message):
        run_kernel("scatter", [x, indices, rows], [x], add=1)
    assert rows.all()
    assert not x.any()


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_argreduce_prefers_nan_and_then_the_first_of_ties(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x = with_ties_and_nans(rng, shape, dtype)
        for largest, expected in ((1, x.argmax(1)), (0, x.argmin(1))):
            actual = result_of("argreduce", [x], expected.shape, "int64", largest=largest)
            np.testing.assert_array_equal(actual, expected)


def test_argreduce_of_an_empty_axis_is_an_error():
    with pytest.raises(RuntimeError, match="empty axis"):
        result_of("argreduce", [np.zeros((2, 0, 1), "float32")], (2, 1), "int64", largest=1)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_ranking_is_stable_and_counts_nan_as_largest(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x = with_ties_and_nans(rng, (shape[0] * shape[2], shape[1]), dtype)
        ranks = np.nan_to_num(x.astype("float64"), nan=2000, posinf=1000, neginf=-1000)
        for descending, keys in ((0, ranks), (1, -ranks)):
            actual = result_of("ranking", [x], x.shape, "int64", descending=descending)
            np.testing.assert_array_equal(actual, keys.argsort(1, kind="stable"))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_cumsum_rounds_only_its_results(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        x = (sample(rng, shape, dtype) * 1.1).astype(dtype)
        expected = x.cumsum(1, "float64" if x.dtype.kind == "f" else "int64").astype(dtype)
        np.testing.assert_array_equal(result_of("cumsum", [x], shape, dtype), expected)
