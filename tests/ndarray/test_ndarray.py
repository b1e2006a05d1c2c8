import copy
import pickle

import numpy
import pytest
from numpy.testing import assert_array_equal

import mxgluon as mx
from mxgluon import nd, np
from mxgluon._core.engine import REGISTRY, CachedFunction
from tests.support.hybrid import both_ways


def test_arrays_are_float32_unless_they_come_from_ours():
    sources = [[1, 2], numpy.ones(2, "int64"), nd.ones(2, dtype="int32"), 3]
    assert [nd.array(x).dtype for x in sources] == [numpy.float32, numpy.float32, numpy.int32, numpy.float32]
    assert nd.array(3).shape == ()


@both_ways
def test_operators_take_numbers_and_numpy_arrays_on_either_side(compiled):
    def function(x):
        return [
            2 - x,
            6 / x,
            2**x,
            x % 2,
            -x,
            x > 1,
            2 == x,
            numpy.float32(2) * x,
            numpy.float32([1, 1, 1]) - x,
        ]

    expected = function(numpy.float32([1, 2, 3]))
    for got, want in zip(compiled(function)(nd.array([1, 2, 3])), expected):
        assert type(got) is nd.NDArray and got.dtype == numpy.float32
        assert_array_equal(got.asnumpy(), want)


def test_shapes_and_axes_may_be_numpy_vectors():
    assert nd.zeros(numpy.array([2, 1])).broadcast_to(shape=numpy.array([2, 3])).sum(
        numpy.array([0])
    ).shape == (3,)


def test_numbers_do_not_cause_new_programs():
    x, before = nd.ones((1,) * 6), REGISTRY["broadcast_mul"].statistics()["compilations"]
    assert [(x * i).item() for i in range(5)] == list(range(5))
    assert REGISTRY["broadcast_mul"].statistics()["compilations"] == before + 1


@both_ways
def test_augmented_assignment_changes_the_array_itself(compiled):
    def function(x):
        alias = x
        x += 1
        x *= x
        x /= 2
        return alias * 1

    x = nd.array([1, 3])
    assert compiled(function)(x).tolist() == x.tolist() == [2, 8]


def test_an_array_made_in_a_trace_is_fresh_on_each_call():
    def function(x):
        total = nd.array([1, 2])
        total += x
        return total

    function = CachedFunction(function)
    assert [function(nd.ones(2)).tolist() for _ in range(2)] == [[2, 3]] * 2


def test_sizes_stay_symbolic_through_shapes_and_ranges():
    def function(x):
        batch, length = x.shape
        return x.reshape(batch, length, 1).sum(1) / length + nd.zeros((batch, 1)) + nd.arange(length).sum()

    function = CachedFunction(function)
    for batch, length in (2, 3), (4, 5), (7, 2):
        assert function(nd.ones((batch, length))).tolist() == [[1 + sum(range(length))]] * batch
    assert function.statistics()["compilations"] == 1


def test_an_array_of_one_element_is_a_number():
    x = nd.array([[2.5]])
    assert (float(x), int(x), bool(x), x.asscalar(), f"{x:.2f}") == (2.5, 2, True, 2.5, "2.50")
    assert "abc"[nd.array([1], dtype="int32")] == "b"
    with pytest.raises(ValueError, match="no single truth value"):
        bool(nd.ones(2))
    assert x not in [None, "all"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("module", [nd, np])
def test_copies_keep_kind_dtype_and_device_but_not_memory(duplicate, module):
    x = module.array([1, 2], dtype="int8", ctx=mx.cpu(1))
    y = duplicate(x)
    x[:] = 0
    assert (type(y), y.dtype, y.context, y.tolist()) == (type(x), x.dtype, mx.cpu(1), [1, 2])


def test_copies_between_devices_are_differentiated():
    x = nd.array([1, 2])
    x.attach_grad()
    with mx.autograd.record():
        y = (x.as_in_context(mx.cpu(1)) * 3).copyto(nd.zeros(2, mx.cpu(2), "float64"))
    y.backward()
    assert (y.context, y.tolist(), x.grad.tolist()) == (mx.cpu(2), [3, 6], [3, 3])
    assert x.as_in_context(mx.cpu()) is x


def test_numpy_reads_classic_arrays():
    x = nd.array([[1, 2], [3, 4]])
    assert numpy.asarray(x, "int8").tolist() == [[1, 2], [3, 4]]
    assert type(numpy.sum(x)) is numpy.float32
    with pytest.raises(TypeError):
        numpy.fill_diagonal(x, 0)


def test_dlpack_shares_memory_both_ways():
    source = numpy.zeros(3, "float32")
    x = nd.from_numpy(source)
    source[0] = 1
    nd.from_dlpack(x.to_dlpack_for_write())[1] = 2
    assert numpy.from_dlpack(x).tolist() == source.tolist() == [1, 2, 0]


def test_repr_shows_shape_and_device():
    assert repr(nd.ones((1, 2))) == "\n[[1. 1.]]\n<NDArray 1x2 @cpu(0)>"


X = numpy.ones((2, 3), "float32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + nd.ones(2), r"broadcast_add: the shapes \(2, 3\) and \(2,\)"),
        (lambda x: x + x.astype("int32"), "float32 and int32"),
        (lambda x: x + "a", "expected an array or a number, but got str"),
        (lambda x: nd.elemwise_add(x, x[:1]), "one shape"),
        (lambda x: x.reshape(4, -1), r"cannot reshape \(2, 3\) to \(4, -1\)"),
        (lambda x: x.reshape(0, 0, 0), "too few sizes"),
        (lambda x: x.sum(axis=2), "axis 2 is out of range"),
        (lambda x: nd.dot(x, x), r"cannot multiply \(2, 3\) and \(2, 3\)"),
        (lambda x: x.split(2), "into 2 equal parts"),
        (lambda x: x.squeeze(0), "only remove axes of size 1"),
        (lambda x: x.slice_axis(1, 2, 4), "does not lie within axis 1"),
        (lambda x: x.topk(k=4), "cannot take 4 elements"),
        (lambda x: x.take(x, mode="nearest"), "'clip', 'wrap', 'raise', but got 'nearest'"),
        (lambda x: x.pick(nd.zeros(3)), r"needs indices \(2,\)"),
        (lambda x: x.astype("complex64"), "expected one of the dtypes"),
        (lambda x: nd.zeros((2, -1)), "-1"),
        (lambda x: nd.sum([1, 2]), "expected an array"),
        (lambda x: nd.transpose(None), "expected an array"),
    ],
)
def test_errors_say_what_was_expected(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(nd.array(X))


def test_operands_may_be_named_left_and_right():
    graph = mx.sym.maximum(mx.sym.var("x"), right=2)
    assert graph.eval(x=nd.minimum(left=nd.arange(5), right=3))[0].tolist() == [2, 2, 2, 3, 3]


def test_the_default_context_can_be_read_and_assigned():
    with mx.cpu(1):
        assert mx.Context.default_ctx == mx.cpu(1)
        mx.Context.default_ctx = mx.cpu(2)
        assert nd.ones(1).context == mx.cpu(2)
    assert mx.Context.default_ctx == mx.cpu()


def test_a_histogram_with_no_range_is_float32_so_that_shares_are_not_truncated():
    x = mx.nd.array([1, 2, 2, 4], dtype="int32")
    counts, edges = mx.nd.histogram(x, bins=3)
    assert counts.asnumpy().dtype == edges.asnumpy().dtype == "float32"
    assert (counts / counts.sum()).asnumpy().tolist() == [0.25, 0.5, 0.25]
    assert mx.nd.histogram(x, bins=3, range=(1, 4))[0].asnumpy().dtype == "int64"
