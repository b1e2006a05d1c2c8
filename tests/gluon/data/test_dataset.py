import pickle

import numpy as np
import pytest

import mxgluon as mx
from mxgluon.gluon import data
from mxgluon.gluon.data import batchify


def numbers(count=10):
    return data.SimpleDataset(list(range(count)))


def test_transforms_unpack_tuples_and_can_run_once():
    pairs, calls = data.ArrayDataset([1, 2], [10, 20]), []
    assert list(pairs.transform(lambda a, b: a + b)) == [11, 22]
    assert list(pickle.loads(pickle.dumps(pairs.transform_first(str)))) == [("1", 10), ("2", 20)]
    eager = numbers(3).transform_first(lambda x: calls.append(x) or -x, lazy=False)
    assert (list(eager), list(eager), calls) == ([0, -1, -2], [0, -1, -2], [0, 1, 2])


def test_subsets():
    assert list(numbers().filter(lambda x: x % 4 == 0)) == [0, 4, 8]
    assert [list(numbers().shard(3, i)) for i in range(3)] == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert [len(numbers().take(count)) for count in (0, 3, 99, None)] == [0, 3, 10, 10]
    assert list(numbers().sample(data.SequentialSampler(2, start=5))) == [5, 6]
    with pytest.raises(ValueError, match="one of 3 shards"):
        numbers().shard(3, 3)


def test_columns_must_have_one_length():
    with pytest.raises(ValueError, match=r"\[2, 3\]"):
        data.ArrayDataset([1, 2], mx.nd.ones(3))


@pytest.mark.parametrize(
    ("last_batch", "passes"),
    [
        ("keep", [[[0, 1, 2], [3, 4]]] * 2),
        ("discard", [[[0, 1, 2]]] * 2),
        ("rollover", [[[0, 1, 2]], [[3, 4, 0], [1, 2, 3]], [[4, 0, 1], [2, 3, 4]]]),
    ],
)
def test_the_last_batch(last_batch, passes):
    sampler = data.BatchSampler(data.SequentialSampler(5), 3, last_batch)
    for batches in passes:
        assert len(sampler) == len(batches)
        assert list(sampler) == batches


def test_interval_sampler():
    assert list(data.IntervalSampler(7, 3)) == [0, 3, 6, 1, 4, 2, 5]
    assert len(data.IntervalSampler(7, 3, rollover=False)) == 3


def test_batchify_functions():
    make = batchify.Group(
        batchify.Pad(-1, round_to=2), batchify.Stack(), batchify.AsList(), batchify.Append()
    )
    padded, stacked, texts, appended = make([([1, 2, 3], 1, "a", [1.0]), ([], 2, "b", [1.0, 2.0])])
    assert (padded.dtype, padded.asnumpy().tolist()) == (np.int64, [[1, 2, 3, -1], [-1] * 4])
    assert (stacked.asnumpy().tolist(), texts) == ([1, 2], ["a", "b"])
    assert [x.shape for x in appended] == [(1, 1), (1, 2)]


def test_samples_that_cannot_be_stacked_are_explained():
    with pytest.raises(ValueError, match=r"\(2,\) and \(3,\).*Pad"):
        batchify.Stack()([np.ones(2), np.ones(3)])
    with pytest.raises(TypeError, match="batchify_fn"):
        batchify.Stack()(["a", "b"])
