"""Every dtype, and sizes at both extremes."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core.graph.dtype import ALL
from tests.support.engine import assert_close, eager_and_every_flag, hybridized, variable

HUGE = 2**31 + 64


@pytest.mark.parametrize("active", [False, True], ids=["eager", "hybridized"])
@pytest.mark.parametrize("dtype", ALL, ids=repr)
def test_every_dtype_is_stored_and_computed_at_every_size(dtype, active):
    def function(xp, a, b):
        return xp.where(a > b, a * b, a + b).T, xp.concatenate([a.reshape(-1), b.reshape(-1)])

    net = hybridized(lambda a, b: function(mx.np, a, b), active=active)
    for shape in (2, 3), (), (0, 3), (1, 70):
        a, b = (np.random.default_rng(i).integers(0, 5, shape).astype(dtype.numpy) for i in range(2))
        for ours, theirs in zip(net(*(mx.np.array(x, dtype=x.dtype) for x in (a, b))), function(np, a, b)):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_array_equal(ours.asnumpy(), theirs)


def test_integer_scalars_keep_all_64_bits():
    for big in 2**53 + 1, 2**62 + 3:
        assert (mx.np.ones(1, dtype="int64") * big).item() == big


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_an_infinite_bound_clips_no_integer(dtype):
    x = mx.nd.array([0, 5, 127], dtype=dtype)
    assert mx.nd.clip(x, -np.inf, np.inf).tolist() == [0, 5, 127]


@eager_and_every_flag
def test_an_empty_batch_has_zero_gradients(flags):
    net, w = hybridized(lambda x, w: mx.np.tanh(x @ w).sum(), **flags), variable(3, 2)
    for rows in (2, 0, 2):
        with mx.autograd.record():
            y = net(mx.np.zeros((rows, 3)) + 1e-3, w)
        y.backward()
        assert y.shape == ()
        assert_close(w.grad, np.full((3, 2), rows * 1e-3))


@eager_and_every_flag
def test_offsets_beyond_32_bits_reach_their_elements(flags):
    # The pages that are never touched take no memory.
    x = mx.np.from_dlpack(np.empty(HUGE, "int8"))

    def function(x):
        x[-2:] = 7
        x[0] = 3
        return x[-2:] + 1, x[:: HUGE - 1] * 2, x[mx.np.array([HUGE - 1], dtype="int64")], x.size

    *arrays, size = hybridized(function, **flags)(x)
    assert [y.tolist() for y in arrays] == [[8, 8], [6, 14], [7]] and size == HUGE


def test_a_plan_may_exceed_32_bits():
    net = hybridized(lambda x: mx.np.cumsum(x[:, None] * x)[-1])
    assert net.memory_plan(mx.np.ones(2**16)).arena_bytes >= 4 * 2**32


@pytest.mark.parametrize("shape", [(2**55,), (2**40, 2**40)])
def test_an_impossible_size_is_a_memory_error(shape):
    with pytest.raises(MemoryError):
        mx.np.ones(shape)
