"""Views, writes and other state mean the same eager and hybridized."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import REGISTRY, Op
from tests.support.engine import assert_close, eager_and_every_flag, hybridized, kernels, sample, variable

DERIVED = {
    "a row": (lambda x: x[1], True),
    "rows": (lambda x: x[1:], True),
    "a reshape": (lambda x: x.reshape(-1), True),
    "a reshape of a reshape": (lambda x: x.reshape(2, 6).reshape(-1), True),
    "a reshape and back": (lambda x: x.reshape(-1).reshape(3, 4), True),
    "columns": (lambda x: x[:, 1:], False),
    "every other row": (lambda x: x[::2], False),
    "a transpose": (lambda x: x.T, False),
    "a copy": (lambda x: x.copy(), False),
}


@eager_and_every_flag
@pytest.mark.parametrize(("derive", "shares"), DERIVED.values(), ids=DERIVED)
def test_contiguous_slices_and_reshapes_are_views_and_the_rest_copy(derive, shares, flags):
    def clear(x):
        derive(x)[:] = 0

    x = mx.nd.ones((3, 4))
    hybridized(clear, **flags)(x)
    assert (x.asnumpy().min() == 0) == shares


@eager_and_every_flag
def test_inputs_can_be_swapped_or_be_one_array(flags):
    def swap_and_count(a, b):
        a[:], b[:] = b.copy(), a.copy()
        a += 1
        return b * 1

    net, a, b = hybridized(swap_and_count, **flags), mx.np.zeros(2), mx.np.ones(2)
    assert [net(a, b).tolist(), a.tolist(), b.tolist()] == [[0, 0], [2, 2], [0, 0]]
    assert net(a, a).tolist() == [3, 3]


def test_a_write_from_overlapping_memory_reads_the_old_values():
    x, expected = mx.np.arange(5000), np.arange(5000.0)
    x[1:] += x[:-1]
    expected[1:] += expected[:-1]
    assert_close(x, expected)


@eager_and_every_flag
def test_an_operator_writes_the_array_it_was_given_and_not_an_equal_one(flags):
    accumulate = Op(lambda x, total: p.assign(total, total + x), "accumulate")

    def function(x):
        total = x.copy()
        accumulate(x, total)
        return total

    x = mx.np.ones(2)
    assert (hybridized(function, **flags)(x).tolist(), x.tolist()) == ([2, 2], [1, 1])


def test_writing_a_row_does_not_touch_the_rest():
    def write_rows(x, row):
        x[1] = row
        x[3] = row

    x, row = sample(8, 4), sample(4, seed=1)
    assert len(kernels(REGISTRY["_setitem"], x, 2, row)) == 1
    assert len(kernels(hybridized(write_rows), x, row)) == 2
    assert_close(x[1:4], np.stack([row.asnumpy()] * 3))


@eager_and_every_flag
def test_a_variable_may_be_written_only_while_recording_is_paused(flags):
    weight = mx.np.array([1.0, 2.0])
    weight.attach_grad()

    def doubling(x):
        with mx.autograd.pause():
            weight[:] = weight * 2
        return x * weight

    net, x = hybridized(doubling, **flags), variable(2)
    for factor in (2, 4):
        with mx.autograd.record():
            y = net(x)
        y.backward()
        assert x.grad.tolist() == weight.tolist() == [factor, 2 * factor]
        assert_close(weight.grad, x)
    with mx.autograd.record(), pytest.raises(mx.MXNetError, match="pause"):
        hybridized(lambda x: weight.__iadd__(x), **flags)(x)


@eager_and_every_flag
def test_a_paused_write_leaves_the_history_alone(flags):
    def straight_through(x):
        y = x * 3
        with mx.autograd.pause():
            y[:] = mx.np.sign(y)
        return y

    x = variable(4)
    with mx.autograd.record():
        y = hybridized(straight_through, **flags)(x)
    y.backward()
    assert y.tolist() == np.sign(x.asnumpy()).tolist() and x.grad.tolist() == [3] * 4


@eager_and_every_flag
@pytest.mark.parametrize(("copies", "expected"), [(False, [3, 3, 3, 3]), (True, [0, 0, 0, 3])])
def test_assigning_an_array_to_itself_is_no_write(copies, expected, flags):
    def rewritten(x):
        y = x * 3
        with mx.autograd.pause():
            view = y[:3]
        view[:] = view.copy() if copies else view
        return y

    x = variable(4)
    with mx.autograd.record():
        y = hybridized(rewritten, **flags)(x)
    y.backward()
    assert x.grad.tolist() == expected


@eager_and_every_flag
def test_a_seed_gives_the_same_draws_and_each_call_new_ones(flags):
    def noisy(x):
        mx.np.random.uniform(size=2)
        rows, _ = mx.npx.foreach(lambda row, _: (row + mx.np.random.normal(size=4), []), x, [])
        return mx.npx.dropout(rows, p=0.5, mode="always")

    net, x = hybridized(noisy, **flags), sample(3, 4)
    mx.random.seed(5)
    expected = [noisy(x), noisy(x)]
    mx.random.seed(5)
    for value in expected:
        assert_close(net(x), value)
    assert expected[0].tolist() != expected[1].tolist()


@eager_and_every_flag
def test_a_shape_may_depend_on_data(flags):
    net = hybridized(lambda x: mx.np.cumsum(x[x > 0] * 2), **flags)
    for values in [1, -2, 3], [-1, -2, -3], [4, 5, 6, -7]:
        x, kept = mx.np.array(values), np.array(values) > 0
        x.attach_grad()
        with mx.autograd.record():
            y = net(x)
        y.backward()
        assert y.tolist() == np.cumsum(np.array(values)[kept] * 2).tolist()
        assert x.grad.tolist() == (2 * kept * np.cumsum(kept[::-1])[::-1]).tolist()
