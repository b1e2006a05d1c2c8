"""Other libraries in the process: their threads, their memory and their arrays."""

import ctypes
import sys

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd


@pytest.fixture
def openmp():
    library, ours = ctypes.CDLL("libgomp.so.1"), mx.get_num_threads()
    theirs = library.omp_get_max_threads()
    mx.set_num_threads(2)
    yield library
    mx.set_num_threads(ours)
    library.omp_set_num_threads(theirs)


@pytest.mark.skipif(sys.platform != "linux", reason="names libgomp")
@pytest.mark.parametrize("count", [1, 5])
def test_the_thread_count_of_other_openmp_users_is_left_alone(openmp, count):
    seen = []

    class Look(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            seen.append(openmp.omp_get_max_threads())

    @mx.operator.register("look_at_threads")
    class LookProp(mx.operator.CustomOpProp):
        def create_operator(self, *types):
            return Look()

    net = gluon.nn.HybridSequential()
    net.add(
        gluon.nn.Conv2D(16, 3), gluon.nn.HybridLambda(lambda F, x: F.Custom(x, op_type="look_at_threads"))
    )
    net.initialize()
    openmp.omp_set_num_threads(count)
    for flags in {"active": False}, {}, {"static_shape": True}:
        net.hybridize(**flags)
        net(x := nd.ones((2, 16, 20, 20)))
        with autograd.record():
            y = net(x)
        y.backward()
        with pytest.raises(IndexError):
            mx.np.ones(2)[mx.np.array([5], "int64")]
        seen.append(openmp.omp_get_max_threads())
    assert seen == [count] * 9 and mx.get_num_threads() == 2


@pytest.mark.parametrize("size", [6, 100_000])
@pytest.mark.parametrize("source", ["numpy", "ours", "another cpu"])
def test_imports_of_one_buffer_are_seen_to_overlap(source, size):
    own = mx.np.arange(size, ctx=mx.cpu(source == "another cpu"))
    memory, before = own.asnumpy() if source == "numpy" else np.from_dlpack(own), np.arange(size)
    first, rest = mx.np.from_dlpack(memory[:-1]), mx.np.from_dlpack(memory[1:])
    assert mx.np.shares_memory(first, rest) and mx.np.shares_memory(own, rest) == (source != "numpy")
    rest += first
    assert memory[1:].tolist() == (before[1:] + before[:-1]).tolist()
    memory[:] = before
    target = own if source == "ours" else mx.np.from_dlpack(memory)
    mx.np.flip(mx.np.from_dlpack(memory), out=target)
    assert memory.tolist() == before[::-1].tolist()


@pytest.mark.filterwarnings("ignore:.*shares memory")
def test_a_hybridized_block_sees_its_write_through_another_import():
    class Net(gluon.HybridBlock):
        def forward(self, a, b):
            a += 1
            return b * 2

    (net := Net()).hybridize()
    memory = np.zeros(3, "float32")
    assert net(nd.from_numpy(memory), nd.from_numpy(memory)).tolist() == [2, 2, 2]


def test_a_head_gradient_may_be_an_import_of_the_gradients_buffer():
    x = nd.ones(64)
    x.attach_grad()
    x.grad[:] = nd.arange(64)
    with autograd.record():
        y = x.flip(0)
    y.backward(nd.from_numpy(np.from_dlpack(x.grad)))
    assert x.grad.tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (False, 0), (True, 2)])
def test_a_capsule_says_whether_it_is_a_copy(copy, flags):
    capsule = mx.np.ones(2).__dlpack__(max_version=(1, 0), copy=copy)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(address + 24).value == flags


WRITES = {
    "clip": lambda x, out: np.clip(x, 0, 1, out),
    "round": lambda x, out: np.round(x, 0, out),
    "cumsum": lambda x, out: np.cumsum(x, 0, None, out),
    "nancumsum": lambda x, out: np.nancumsum(x, 0, None, out),
    "sum": lambda x, out: np.sum(x.reshape(1, 3), 0, None, out, False),
    "take": lambda x, out: np.take(x, np.array([2, 1, 9]), 0, out, "clip"),
    "concatenate": lambda x, out: np.concatenate([x[1:], x[:1]], 0, out),
    "dot": lambda x, out: np.dot(np.eye(3, dtype="float32"), x, out),
    "add": lambda x, out: np.add(x, 1, out),
    "second of two": lambda x, out: np.modf(x, out=(None, out)),
    "copyto": lambda x, out: np.copyto(dst=out, src=x),
}


@pytest.mark.parametrize("target", [np.array, nd.array, mx.np.array], ids=["numpy", "nd", "np"])
@pytest.mark.parametrize("source", [np.array, nd.array, mx.np.array], ids=["numpy", "nd", "np"])
@pytest.mark.parametrize("write", WRITES)
def test_numpy_fills_an_out_or_refuses_it(write, source, target):
    x, expected = np.array([1.25, -2.25, 3.25], "float32"), np.zeros(3, "float32")
    out = target(expected)
    WRITES[write](x, expected)
    try:
        WRITES[write](source(x), out)
    except TypeError:
        assert target is not np.array and not any(out.tolist())
    else:
        assert out.tolist() == expected.tolist()


def test_numpy_refuses_to_clean_a_copy_in_place():
    with pytest.raises(TypeError, match="nan_to_num"):
        np.nan_to_num(nd.array([np.nan]), copy=False)


def test_our_operators_never_ignore_an_out():
    x, out = mx.np.ones(2), nd.zeros(2)
    for call in lambda y: mx.np.add(x, x, out=y), lambda y: x.clip(0, 1, y), lambda y: mx.np.exp(x, y):
        with pytest.raises(TypeError, match="`out`.*NumPy"):
            call(np.zeros(2, "float32"))
    assert nd.add(1, 2, out=out) is out and out.tolist() == [3, 3]
    places = mx.np.zeros(2, "int64")
    mx.np.where(x, out=places)
    assert places.tolist() == [0, 1]
