"""A loop that reads or writes one row at a time costs what those rows cost, and keeps its gradients right."""

import math

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, nd, np, npx


def reads(x):
    h = x[:, 0]
    for t in range(x.shape[1]):
        h = np.tanh(h * 0.5 + x[:, t])
    return h


def reads_views(x):
    x, h = x.transpose(1, 0, 2), 0
    for t in range(x.shape[0]):
        h = np.tanh(h + x[t] * x[-1 - t])
    return h


def reads_after_reshapes(x):
    batch, steps, width = x.shape
    parts = (x.as_nd_ndarray().reshape(batch, -1)[:, t * width : (t + 1) * width] for t in range(steps))
    return sum(map(nd.sin, parts)).as_np_ndarray()


def takes(x):
    return sum(np.sin(np.take(x, t, axis=1)) for t in range(x.shape[1]))


def slices_classically(x):
    x = x.as_nd_ndarray()
    return sum(nd.sin(nd.slice_axis(x, 1, t, t + 1)) for t in range(x.shape[1])).as_np_ndarray()


def looks_up(x):
    table = x.transpose(1, 0, 2).reshape(x.shape[1], -1)
    return sum(np.sin(npx.embedding(np.full((1,), t), table, *table.shape)) for t in range(x.shape[1]))


def reads_behind_a_sign(x):
    return sum(np.sign(x[:, t]) * np.sin(x[:, t]) for t in range(x.shape[1]))


def writes(x):
    y, h = np.zeros_like(x), x[:, 0]
    for t in range(x.shape[1]):
        h = np.sin(h)
        y[:, t] = h
    return y


def recurs(x):
    y = np.zeros_like(x)
    for t in range(1, x.shape[1]):
        y[:, t] = np.sin(y[:, t - 1] * x[:, t] + 1)
    return y


def recurs_on_views(x):
    x = x.transpose(1, 0, 2)
    y = np.zeros_like(x)
    for t in range(1, x.shape[0]):
        y[t] = np.sin(y[t - 1] + x[t])
    return y


def adds_in_place(x):
    y = x * 1
    for t in range(1, x.shape[1]):
        y[:, t] += y[:, t - 1] * 0.5
    return y * y


def adds_to_views(x):
    y = x.transpose(1, 0, 2) * 1
    for t in range(1, y.shape[0]):
        row = y[t]
        row += y[t - 1] * 0.5
    return y * y


def writes_at_indices(x):
    y = np.zeros_like(x)
    for t in range(x.shape[1]):
        y[:, np.full((1,), t, "int64")] = np.sin(x[:, t : t + 1])
    return y


def clears(x):
    y = np.sin(x)
    for t in range(0, x.shape[1], 2):
        y[:, t] = 0
    return y


LOOPS = [
    reads,
    reads_views,
    reads_after_reshapes,
    takes,
    slices_classically,
    looks_up,
    reads_behind_a_sign,
    writes,
    recurs,
    recurs_on_views,
    adds_in_place,
    adds_to_views,
    writes_at_indices,
    clears,
]
each_loop = pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.__name__)
each_mode = pytest.mark.parametrize("hybrid", [False, True], ids=["eager", "hybridized"])


class Call(mx.gluon.HybridBlock):
    def __init__(self, function, hybrid=True):
        super().__init__()
        self.function = function
        self.hybridize(hybrid)

    def forward(self, *args):
        return self.function(*args)


def variable(*shape, grad_req="write", seed=0):
    x = np.array(numpy.random.default_rng(seed).uniform(0.2, 1, shape))
    x.attach_grad(grad_req)
    return x


def slope(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)).asnumpy() / (2 * step)


@each_mode
@each_loop
def test_gradients_match_finite_differences(loop, hybrid):
    x, net = variable(2, 4, 3, grad_req="add"), Call(loop, hybrid)
    with autograd.record():
        y = net(x)
    head, direction = variable(*y.shape, seed=1).detach(), variable(*x.shape, seed=2).detach()
    before = head.asnumpy()
    y.backward(head, retain_graph=True)
    y.backward(head)
    expected = 2 * (slope(loop, x.detach(), direction) * before).sum()
    assert (x.grad * direction).sum().item() == pytest.approx(expected, rel=1e-6)
    numpy.testing.assert_array_equal(head.asnumpy(), before)


@each_mode
@pytest.mark.parametrize("loop", [reads, reads_views, takes, looks_up, recurs, adds_to_views])
def test_second_derivatives_match_finite_differences(loop, hybrid):
    net, x, direction = Call(loop, hybrid), variable(2, 3, 2), variable(2, 3, 2, seed=1).detach()

    def gradient(x):
        x.attach_grad()
        with autograd.record():
            return autograd.grad(net(x), x, create_graph=True)[0]

    gradient(x).backward(direction)
    expected = slope(gradient, x.detach(), direction)
    numpy.testing.assert_allclose(x.grad.asnumpy(), expected, rtol=1e-5, atol=1e-7)


def whole_passes(net, steps):
    """How many kernels of a training step write as many elements as the input has."""
    x = variable(7, steps, 11)
    with mx.profiler.profile() as profile:
        with autograd.record():
            y = net(x)
        y.backward()
    results = [(row["shapes"].partition("-> ")[2].split()[0], row["calls"]) for row in profile.rows("shape")]
    return sum(calls for shape, calls in results if math.prod(map(int, shape.split("x"))) == x.size)


@each_mode
@pytest.mark.parametrize("loop", [x for x in LOOPS if x not in (takes, looks_up, writes_at_indices)])
def test_more_steps_add_no_pass_over_the_whole_array(loop, hybrid):
    assert whole_passes(Call(loop, hybrid), 9) == whole_passes(Call(loop, hybrid), 5)


@pytest.mark.parametrize("loop", [recurs, recurs_on_views, writes_at_indices, takes])
def test_a_program_keeps_no_old_versions_of_an_array(loop):
    x = variable(16, 24, 16)
    with autograd.record():
        assert Call(loop).memory_plan(x).arena_bytes < 7 * x.size * 8


@each_mode
def test_a_gradient_that_two_arrays_share_is_not_changed_in_place(hybrid):
    def shared(a, b):
        first = a[:, 0] * 3
        y = b * 1
        y[:, 1] = first
        return a + y

    a, b = variable(2, 3), variable(2, 3)
    with autograd.record():
        y = Call(shared, hybrid)(a, b)
    y.backward()
    assert a.grad.tolist() == [[4, 1, 1]] * 2 and b.grad.tolist() == [[1, 0, 1]] * 2


def test_a_wanted_gradient_is_not_changed_in_place():
    x = variable(2, 3)
    with autograd.record():
        y = x * 1
        view = y.reshape(3, 2)
        first = view[:, 0]
        y = npx.slice(y, (0, 0), (2, 3)) * 1
        y[:, 0] = 0
        loss = (y * 2).sum() + first.sum()
    of_x, of_y, of_view = autograd.grad(loss, [x, y, view])
    assert of_y.tolist() == [[2, 2, 2]] * 2 and of_view.tolist() == [[1, 0]] * 3
    assert of_x.tolist() == [[1, 2, 3], [0, 3, 2]]


def test_a_cell_whose_result_is_unused_leaves_the_total_alone():
    cell = Call(lambda x, h, t: (np.sqrt(x[:, t] * 0), h * 2))
    x, h = variable(2, 3), variable(2)
    with autograd.record():
        loss = cell(x, h, 0)[1].sum() + (x * 5).sum()
    loss.backward()
    assert x.grad.tolist() == [[5, 5, 5]] * 2 and h.grad.tolist() == [2, 2]


def test_one_array_under_two_names_gets_both_gradients():
    cell, x = Call(lambda a, b: a[:, 0] * 2 + b[:, 0] * 3), variable(2, 3)
    with autograd.record():
        loss = cell(x, x.as_nd_ndarray().as_np_ndarray()).sum() + (x * 5).sum()
    loss.backward()
    assert x.grad.tolist() == [[10, 5, 5]] * 2
