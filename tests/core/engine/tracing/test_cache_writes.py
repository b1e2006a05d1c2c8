"""A write through index arrays costs what it writes, as a decoder's cache needs."""

import numpy
import pytest

from mxgluon import np
from tests.support.engine import hybridized

ROWS, PLACES = numpy.array([1, 0]), numpy.array([700, -3])
KEYS = [
    lambda rows, places: (slice(None), slice(None), slice(None), places),
    lambda rows, places: (1, slice(None), slice(None), places),
    lambda rows, places: (slice(None), rows, slice(None), places),
    lambda rows, places: (slice(None, None, -1), 0, rows[:, None], places, slice(1, 3)),
    lambda rows, places: (..., None, places, 2),
    lambda rows, places: (slice(1, None), rows, True, slice(None, None, 2), places, None),
]


@pytest.mark.parametrize("key", KEYS)
def test_a_write_by_index_arrays_copies_nothing_else(key):
    def write(cache, rows, places, values):
        cache[key(rows, places)] = values

    expected = numpy.zeros((2, 2, 3, 1024, 4), "float32")
    values = numpy.random.rand(*expected[key(ROWS, PLACES)].shape).astype("float32")
    cache, others = np.array(expected), [np.array(x, x.dtype) for x in (ROWS, PLACES, values)]
    write(expected, ROWS, PLACES, values)
    (net := hybridized(write))(cache, *others)
    numpy.testing.assert_array_equal(cache.asnumpy(), expected)
    assert net.memory_plan(cache, *others).arena_bytes < 4096
    for wrong in 1024, -1025:
        with pytest.raises(IndexError):
            net(cache, others[0], np.array([0, wrong], "int64"), others[2])
            cache.asnumpy()


def test_several_writes_to_one_cache_copy_none_of_it():
    def write(cache, places, x):
        for layer in range(3):
            cache[layer, places] = x
            x = cache[layer].sum(axis=0)
        return x

    inputs = np.zeros((3, 4096, 4)), np.array([5, 9], "int64"), np.ones(4)
    assert (net := hybridized(write))(*inputs).tolist() == [8] * 4
    assert inputs[0].sum(axis=(1, 2)).tolist() == [8, 16, 32]
    assert net.memory_plan(*inputs).arena_bytes < 4096
