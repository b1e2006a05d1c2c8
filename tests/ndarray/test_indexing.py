import random

import numpy
import pytest
from numpy.testing import assert_array_equal

from mxgluon import nd, np
from mxgluon._core.engine import REGISTRY, CachedFunction
from tests.support.hybrid import both_ways

DATA = numpy.arange(120, dtype="float32").reshape(2, 3, 4, 5)


def random_key(seed):
    rng = random.Random(seed)

    def item(size):
        def bound():
            return rng.choice([None, rng.randint(-size - 2, size + 2)])

        return rng.choice(
            [
                rng.randrange(-size, size),
                slice(bound(), bound(), rng.choice([None, 1, 2, -1, -3])),
                slice(bound(), bound()),
                slice(None),
                [rng.randrange(-size, size) for _ in range(2)],
                numpy.array([[rng.randrange(size)] for _ in range(3)]),
                numpy.array(rng.sample([True, True] + [False] * (size - 2), size)),
            ]
        )

    key = [item(size) for size in DATA.shape]
    start = rng.randint(0, 4)
    key[start : rng.randint(start, 4)] = [...]
    for _ in range(rng.randint(0, 2)):
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


@both_ways
def test_random_keys_read_and_write_as_in_numpy(compiled):
    for key in map(random_key, range(150)):
        expected = DATA.copy()
        value = -1 - numpy.arange(expected[key].size, dtype="float32").reshape(expected[key].shape)
        expected[key] = value

        def function(x, value, key=key):
            part = x[key] * 1
            x[key] = value
            return part

        x = np.array(DATA)
        part = compiled(function)(x, np.array(value))
        assert part.shape == DATA[key].shape, key
        assert_array_equal(part.asnumpy(), DATA[key], str(key))
        assert_array_equal(x.asnumpy(), expected, str(key))


@both_ways
def test_masks_select_as_many_elements_as_each_call_has(compiled):
    def function(x):
        y = x * 1
        y[y < 0] = 0
        y[y > 2] *= 10
        return x[x > 0], y

    function = compiled(function)
    assert [y.tolist() for y in function(np.array([[1, -2], [3, 0]]))] == [[1, 3], [[1, 0], [30, 0]]]
    assert [y.tolist() for y in function(np.array([[-1, -2], [-3, 0]]))] == [[], [[0, 0], [0, 0]]]


@both_ways
@pytest.mark.parametrize(
    ("view", "shares"),
    [
        (lambda x: x[1], True),
        (lambda x: x[1, 1:3], True),
        (lambda x: x.reshape(-1, 2), True),
        (lambda x: x.expand_dims(0, inplace=True), True),
        (lambda x: x.as_np_ndarray()[0], True),
        (lambda x: x[:, 1], False),
        (lambda x: x[[1]], False),
        (lambda x: nd.reshape(x, (-1,)), False),
        (lambda x: x.as_np_ndarray().reshape(-1), False),
    ],
)
def test_only_packed_ranges_share_memory(compiled, view, shares):
    def function(x):
        y = x + 1
        view(y)[:] = 0
        return y.min()

    assert compiled(function)(nd.zeros((3, 4))).item() == (0 if shares else 1)


@pytest.mark.parametrize(
    "key", [3, -4, (0, 0, 0), (..., ...), 0.5, [3], ([0], [4]), ([0, 1], [0, 1, 2]), [True, False]]
)
def test_a_bad_key_is_an_index_error_and_changes_nothing(key):
    x = nd.ones((3, 4))
    with pytest.raises(IndexError):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 0
    assert x.sum() == 12


@both_ways
def test_an_array_of_one_element_can_bound_a_slice_or_a_range(compiled):
    function = compiled(lambda x, n: (x[:n], np.arange(n)))
    for n in 1, 3:
        part, numbers = function(np.arange(5), np.array(n, "int32"))
        assert part.tolist() == numbers.tolist() == list(range(n))


def test_overlapping_assignment_reads_before_it_writes():
    x = nd.arange(5)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]
    x[::-1] = x
    assert x.tolist() == [3, 2, 1, 0, 0]


def test_assigned_values_take_the_dtype_of_the_array():
    x = nd.zeros((3, 2), dtype="int64")
    x[0], x[1], x[2] = [2**60 + 1, 2], numpy.float64([3.9, 4]), nd.array([5.5])
    assert x.tolist() == [[2**60 + 1, 2], [3, 4], [5, 5]]


def test_a_loop_over_positions_compiles_once():
    x, read = nd.zeros((50, 2, 1, 1, 1)), REGISTRY["_getitem"]
    before = read.statistics()["compilations"]
    assert len([x[i] for i in range(50)]) == 50
    assert read.statistics()["compilations"] == before + 1


def test_one_trace_slices_every_length():
    function = CachedFunction(lambda x: (x[1:] - x[:-1], x[:4], x[-1], x[::-2]))
    for length in 3, 6, 9:
        x = numpy.arange(2.0 * length).reshape(length, 2) ** 2
        for got, want in zip(function(np.array(x)), (x[1:] - x[:-1], x[:4], x[-1], x[::-2])):
            assert_array_equal(got.asnumpy(), want)
    assert function.statistics()["compilations"] == 1
