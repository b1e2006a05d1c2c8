import numpy
import pytest
from numpy.testing import assert_array_equal

import mxgluon as mx
from mxgluon import np
from tests.support.hybrid import both_ways


@both_ways
def test_operators_and_methods_agree_with_numpy(compiled):
    def function(x):
        mask = x > 2
        return [
            *(x // 2, 7 % x, x @ x.T, x / 2, ~mask, mask & (x < 5), mask | False, mask.sum(), abs(-x)),
            *(
                x.reshape(-1, 1),
                x.flatten(),
                x.transpose(1, 0),
                x.clip(max=3),
                x.cumsum(1),
                x.argmax(),
                mask.all(0),
            ),
            *x.nonzero(),
        ]

    data = numpy.int64([[1, 2, 3], [4, 5, 6]])
    for got, want in zip(compiled(function)(np.array(data)), function(data), strict=True):
        assert type(got) is np.ndarray and got.shape == want.shape and got.dtype.kind == want.dtype.kind
        assert_array_equal(got.asnumpy(), want)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("float16", "float32", "float32"),
        ("float16", "int64", "float16"),
        ("uint8", "int8", "int32"),
        ("bool", "int32", "int32"),
        ("uint8", 3, "uint8"),
        ("bool", 3, "int64"),
        ("bool", 0.5, "float32"),
        ("int32", 0.5, "float64"),
        ("float16", 0.5, "float16"),
    ],
)
def test_mixed_dtypes_are_promoted(left, right, expected):
    other = np.ones(1, right) if isinstance(right, str) else right
    assert (np.ones(1, left) * other).dtype == (other * np.ones(1, left)).dtype == expected


def test_augmented_assignment_keeps_the_dtype_or_refuses():
    x, counts = np.ones(2), np.ones(2, "int32")
    x += np.ones(2, "float64")
    assert (x.dtype, x.tolist()) == ("float32", [2, 2])
    with pytest.raises(TypeError, match="float32 result into a int32"):
        counts += x


def test_functions_take_classic_arrays_lists_and_numbers():
    results = [np.sum(mx.nd.ones(3)), mx.npx.relu(mx.nd.ones(())), np.dot([1, 2], [3, 4.0]), np.sqrt([4])]
    assert [type(y) for y in results] == [np.ndarray] * 4
    assert [y.item() for y in results] == [3, 1, 11, 2]


def test_elementwise_functions_of_numbers_give_numbers():
    results = [np.sqrt(4), np.sqrt(9), np.maximum(1, 2), np.isnan(0.5)]
    assert [(type(y), y) for y in results] == [(float, 2), (float, 3), (int, 2), (bool, False)]


def test_numpy_hands_its_calls_to_ours_and_they_are_recorded():
    x = np.array([1, 2])
    x.attach_grad()
    with mx.autograd.record():
        y = numpy.sum(numpy.concatenate([numpy.square(x), numpy.float32([3]) * x]))
    y.backward()
    assert x.grad.tolist() == [5, 7]


def test_numpy_computes_what_we_lack_unless_a_gradient_would_be_lost():
    x = np.array([3, 1, 2])
    assert type(numpy.unwrap(x)) is numpy.ndarray
    total = numpy.zeros(3)
    total += x
    assert total.tolist() == [3, 1, 2]
    x.attach_grad()
    with mx.autograd.record(), pytest.raises(mx.MXNetError, match="cannot be recorded"):
        numpy.unwrap(x)


def test_python_answers():
    x = np.arange(6).reshape(2, 3)
    assert (np.shape(x), np.ndim(x), np.size(x, 1), 4 in x, 9 in x) == ((2, 3), 2, 3, True, False)
    assert (
        np.allclose(x, x + 1e-9) and np.array_equal(np.fliplr(x), x[:, ::-1]) and not np.array_equal(x, x.T)
    )
    assert np.shares_memory(x, x[1]) and not np.shares_memory(x[0], x[1])
    assert np.asarray(x) is x
    assert [y.shape for y in np.broadcast_arrays(x[0], x[:, :1])] == [(2, 3)] * 2


def test_repr_names_what_is_not_the_default():
    assert repr(np.ones(2)) == "array([1., 1.])"
    assert repr(np.zeros((0, 2), "int32")) == "array([], dtype=int32, shape=(0, 2))"


@pytest.mark.parametrize("subscripts", ["ij,jk->il", "ij,jk->ii", "ij", "i.j,jk", "ijk,jk", "ij,ij"])
def test_einsum_refuses_subscripts_that_do_not_fit(subscripts):
    with pytest.raises(ValueError, match="einsum"):
        np.einsum(subscripts, np.ones((2, 3)), np.ones((3, 4)))


@both_ways
def test_out_and_what_follows_it_may_be_given_by_position(compiled):
    def function(x):
        out = np.zeros_like(x)
        np.add(x, x, out)
        return out, np.var(x, 0, None, None, 1, True)

    x = numpy.arange(6, dtype="float32").reshape(2, 3)
    doubled, variance = compiled(function)(np.array(x))
    assert_array_equal(doubled.asnumpy(), 2 * x)
    assert_array_equal(variance.asnumpy(), x.var(0, ddof=1, keepdims=True))


def test_a_device_may_be_given_by_position():
    assert [np.zeros(2, "int32", "C", mx.cpu(i)).device for i in (1, 2)] == [mx.cpu(1), mx.cpu(2)]


@both_ways
def test_the_names_and_keywords_of_version_2_work(compiled):
    def function(x):
        ones = np.ones(2)
        y = mx.npx.batch_norm(x=x, gamma=ones, beta=ones, running_mean=ones, running_var=ones, eps=0)
        return np.concat([mx.npx.fully_connected(x=y, weight=x, no_bias=True), np.pow(np.permute_dims(x), 2)])

    assert compiled(function)(np.array([[1, 2], [3, 4]])).tolist() == [[5, 11], [11, 25], [1, 9], [4, 16]]
    with pytest.raises(TypeError, match="twice"):
        np.var(np.ones(2), ddof=1, correction=1)


def test_npx_shares_memory_with_numpy():
    source = numpy.zeros(2)
    shared = mx.npx.from_numpy(source)
    mx.npx.from_dlpack(mx.npx.to_dlpack_for_write(shared))[0] = 3
    assert isinstance(shared, np.ndarray)
    assert source.tolist() == [3, 0]


@both_ways
def test_arrays_to_join_may_come_from_a_generator(compiled):
    def function(x):
        return np.concatenate(x[i] * 2 for i in (1, 0)) + np.stack(map(abs, [x[0], x[1]])).reshape(-1)

    (x := np.array([[1, 2], [3, 4]])).attach_grad()
    with mx.autograd.record():
        y = compiled(function)(x)
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([7, 10, 5, 8], [[3, 3], [3, 3]])
