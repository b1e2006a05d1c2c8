"""The corners where a trace could most easily differ from an eager call."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import npx
from tests.support.engine import assert_close, eager_and_every_flag, every_flag, hybridized, sample, variable


def draw():
    return mx.np.random.uniform(size=(2,))


def branches(x):
    return npx.cond(x > 1, lambda: draw() + draw(), lambda: mx.np.zeros(2))


def early_exit(x):
    return npx.while_loop(lambda i, y: i < x, lambda i, y: ([], [i + 1, y + draw()]), [x * 0, draw()], 5)[1][
        1
    ]


def random_test(x):
    return npx.while_loop(lambda i: draw().sum() < x, lambda i: ([], [i + 1]), [x * 0], 5)[1][0]


def nested(x):
    return npx.foreach(lambda row, y: ([], y + branches(row) + early_exit(row)), x - mx.np.arange(3), draw())[
        1
    ]


@every_flag
@pytest.mark.parametrize("function", [branches, early_exit, random_test, nested])
def test_only_the_steps_that_run_use_up_random_streams(function, flags):
    def twice(x):
        return [function(x), draw(), function(x)]

    net = hybridized(twice, **flags)
    for x in map(mx.np.array, [0.0, 1.5, 3.0, 9.0]):
        runs = []
        for each in twice, net:
            mx.random.seed(1)
            runs.append([*each(x), draw()])
        for expected, found in zip(*runs, strict=True):
            assert_close(found, expected)


UNUSED = {
    "of the input": lambda x: mx.np.sqrt(x),
    "of a shared value": lambda x: mx.np.sqrt(x * x),
    "of a row": lambda x: mx.np.log(x[0]),
    "of a lookup": lambda x: mx.np.sqrt(npx.embedding(mx.np.zeros(1), x, input_dim=2, output_dim=2)),
    "in a branch": lambda x: npx.cond(x.sum() > 0, lambda: mx.np.sqrt(x), lambda: x + 1),
    "in a loop": lambda x: npx.foreach(lambda row, state: (mx.np.sqrt(row), state), x, [])[0],
}


@eager_and_every_flag
@pytest.mark.parametrize("unused", UNUSED.values(), ids=UNUSED)
@pytest.mark.parametrize("create_graph", [False, True])
def test_an_unused_output_adds_nothing_to_a_gradient(unused, create_graph, flags):
    x = mx.np.array([[0.0, 1], [2, 3]])
    x.attach_grad()
    with mx.autograd.record():
        used, _ = hybridized(lambda x: [x * x, unused(x)], **flags)(x)
        (gradient,) = mx.autograd.grad(used, [x], create_graph=create_graph)
    assert_close(gradient, 2 * x)
    if create_graph:
        gradient.backward()
        assert_close(x.grad, np.full((2, 2), 2))


@eager_and_every_flag
def test_an_unused_output_may_come_from_an_operator_with_several_results(flags):
    def function(x):
        first, second = npx.cond(x.sum() > 0, lambda: [x * 2, x * 0], lambda: [x, x])
        return first, mx.np.sqrt(second)

    x = mx.np.ones(2)
    x.attach_grad()
    with mx.autograd.record():
        used, _ = hybridized(function, **flags)(x)
    used.backward()
    assert x.grad.tolist() == [2, 2]


@every_flag
def test_each_backward_leaves_out_the_outputs_that_it_was_not_given(flags):
    x = mx.np.array([0.0, 4])
    x.attach_grad()
    with mx.autograd.record():
        square, root = hybridized(lambda x: [x * x, mx.np.sqrt(x)], **flags)(x)
    for heads, expected in [([square], [0, 8]), ([root], [np.inf, 0.25]), ([root, square], [np.inf, 8.25])]:
        mx.autograd.backward(heads, retain_graph=True)
        assert x.grad.tolist() == expected


@eager_and_every_flag
def test_nothing_flows_back_through_an_input_of_unused_outputs_alone(flags):
    x, weight = mx.np.zeros(2), mx.np.zeros(2)
    x.attach_grad(), weight.attach_grad()
    with mx.autograd.record():
        used, _ = hybridized(lambda a, b: [a * 3, b * mx.np.log(weight)], **flags)(x, mx.np.sqrt(x))
    used.backward()
    assert x.grad.tolist() == [3, 3] and weight.grad.tolist() == [0, 0]


def only_the_other_branch(x, root):
    return npx.cond(x.sum() > 9, lambda: root * x, lambda: x * x)


def in_a_loop_that_takes_no_step(x, root):
    return npx.while_loop(lambda y: y.sum() > 9, lambda y: ([], [y * root]), [x], 3)[1][0] * x


def in_a_loop_over_no_rows(x, root):
    return npx.foreach(lambda row, y: ([], y * root), mx.np.zeros(0), x)[1] * x


def beside_a_used_result(x, root):
    return npx.cond(x.sum() > 0, lambda: [x * x, mx.np.sqrt(x) + root], lambda: [x, x])[0]


def in_an_unused_state(x, root):
    def step(row, states):
        return [], [states[0] * x, mx.np.sqrt(states[0]) + root]

    return npx.foreach(step, mx.np.zeros(1), [x, root])[1][0]


def in_the_last_step_alone(x, root):
    def step(row, state):
        return state, x * x + mx.np.sqrt(row * (1 + x - x))

    return npx.foreach(step, mx.np.array([1, 0]), x)[0][1]


def in_a_branch_of_a_loop(x, root):
    def step(row, y):
        return [], npx.cond(row > 0, lambda: y * x, lambda: y * root)

    return npx.foreach(step, mx.np.ones(2), mx.np.ones(2))[1]


@eager_and_every_flag
@pytest.mark.parametrize(
    "function",
    [
        only_the_other_branch,
        in_a_loop_that_takes_no_step,
        in_a_loop_over_no_rows,
        beside_a_used_result,
        in_an_unused_state,
        in_the_last_step_alone,
        in_a_branch_of_a_loop,
    ],
)
@pytest.mark.parametrize("inside", [False, True], ids=["an argument", "a value"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_what_a_body_leaves_unused_adds_nothing_to_a_gradient(function, inside, create_graph, flags):
    x = mx.np.array([0.0, 2])
    x.attach_grad()
    net = hybridized(lambda x, y: function(x, mx.np.sqrt(y) if inside else y), **flags)
    with mx.autograd.record():
        (gradient,) = mx.autograd.grad(net(x, x if inside else mx.np.sqrt(x)), [x], create_graph=create_graph)
    assert gradient.tolist() == [0, 4]
    if create_graph:
        gradient.backward()
        assert x.grad.tolist() == [2, 2]


@every_flag
def test_a_branch_that_runs_keeps_its_infinite_slope(flags):
    net = hybridized(lambda x: only_the_other_branch(x + 1, mx.np.sqrt(x)), **flags)
    for values, expected in [([0.0, 4], [2, 10]), ([0.0, 16], [np.inf, 6.125]), ([0.0, 4], [2, 10])]:
        x = mx.np.array(values)
        x.attach_grad()
        with mx.autograd.record():
            y = net(x)
        y.backward()
        assert x.grad.tolist() == expected


class TwoHeads(mx.gluon.HybridBlock):
    """Gives the result of one of two layers, and leaves the other unused or untaken."""

    def __init__(self, by_branch, **settings):
        super().__init__()
        self.by_branch = by_branch
        self.first, self.second = (mx.gluon.nn.Embedding(3, 2, **settings) for _ in range(2))

    def forward(self, x):
        if not self.by_branch:
            return self.first(x), self.second(x)
        return [npx.cond(x.sum() < 1, lambda: self.first(x), lambda: self.second(x))] * 2


@every_flag
@pytest.mark.parametrize("by_branch", [False, True], ids=["an unused output", "an untaken branch"])
@pytest.mark.parametrize("sparse_grad", [False, True], ids=["dense", "sparse"])
def test_a_parameter_that_was_not_used_keeps_its_gradient_and_is_not_updated(by_branch, sparse_grad, flags):
    runs = []
    for active in False, True:
        net = TwoHeads(by_branch, sparse_grad=sparse_grad)
        net.initialize(mx.init.One())
        net.hybridize(active, **flags)
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9, "wd": 0.1})
        runs.append([])
        for i in 0, 1, 1, 0:
            with mx.autograd.record():
                y = net(mx.np.array([i]))[i]
            y.backward()
            runs[-1] += [x.grad().asnumpy() for x in net.collect_params().values()]
            # MXNet's hybridized blocks give zeros there, so its programs do not ask.
            trainer.step(1, ignore_stale_grad=not active)
            runs[-1] += [x.data().asnumpy() for x in net.collect_params().values()]
        with pytest.raises(UserWarning, match="has not been written"):
            trainer.step(1)
    for expected, found in zip(*runs, strict=True):
        assert_close(found, expected)


@every_flag
def test_grad_gives_zeros_for_a_variable_of_unused_outputs_as_mxnet_does(flags):
    x, y = variable(2), variable(3)
    with mx.autograd.record():
        used, _ = hybridized(lambda x, y: [x * 2, y * 2], **flags)(x, y)
    assert [g.tolist() for g in mx.autograd.grad(used, [x, y])] == [[2, 2], [0, 0, 0]]


class Cube(mx.autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x**3

    def backward(self, head):
        return head * 3 * self.saved_tensors[0] ** 2


class Reversed(mx.autograd.Function):
    def forward(self, x):
        return x.copy()

    def backward(self, head):
        return Reversed()(-head)


@eager_and_every_flag
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: Cube()(x) ** 2, [30, 480]),
        (lambda x: npx.foreach(lambda row, _: (Cube()(row), []), x, [])[0], [6, 12]),
        (lambda x: Reversed()(x) ** 2, [-2, -2]),
    ],
    ids=["alone", "in a loop", "that applies itself"],
)
def test_the_backward_of_a_function_has_a_derivative(function, expected, flags):
    x = mx.np.array([1.0, 2])
    x.attach_grad()
    with mx.autograd.record():
        (gradient,) = mx.autograd.grad(hybridized(function, **flags)(x), [x], create_graph=True)
    gradient.backward()
    assert x.grad.tolist() == expected


@eager_and_every_flag
def test_a_write_through_a_view_of_everything_ends_the_old_history(flags):
    def function(x, y):
        root = mx.np.sqrt(x).copy()
        root[0][...] = y
        return root

    net = hybridized(function, **flags)
    for rows, expected in [(2, [[0, 0], [0.25, 0.25]]), (1, [[7, 7]])]:
        x, y = mx.np.full((rows, 2), 4.0), variable(2)
        x.attach_grad()
        x.grad[...] = 7
        with mx.autograd.record():
            root = net(x, y)
        root.backward()
        assert (x.grad.tolist(), y.grad.tolist()) == (expected, [1, 1])


def written_through(x):
    y = x + 1
    y.detach()[0] *= 2
    return y * 3


def written_behind(x):
    y = x + 1
    twin = y.detach()
    y[1] = x[0] * 5
    return twin * x


def with_a_history_of_its_own(x):
    y = x + 1
    twin = y.detach().detach()
    twin += x * 3
    y[0] = 7
    return twin * 2 + y * 5


def written_in_a_pause(x):
    y = x + 1
    row = y[0]
    with mx.autograd.pause():
        y[0] += 1
    return row * 3 + y


def viewed_in_a_pause(x):
    y = x + 1
    with mx.autograd.pause():
        row = y[0]
        y += 1
    without_history = row * 3
    y += x
    return without_history + row * 5


def written_in_a_loop(x):
    y = x + 1
    twin = y.detach()

    def step(row, state):
        twin[0] += row
        y[1] += 1
        return y.sum() + twin.sum(), state

    return npx.foreach(step, x, [])[0].sum() + y * 2 + twin


@every_flag
@pytest.mark.parametrize(
    "function",
    [
        written_through,
        written_behind,
        written_in_a_pause,
        viewed_in_a_pause,
        with_a_history_of_its_own,
        written_in_a_loop,
    ],
)
def test_detaching_and_pausing_share_memory_but_not_history(function, flags):
    runs = []
    for each in function, hybridized(function, **flags):
        x = variable(2, 3)
        with mx.autograd.record():
            y = each(x)
        y.backward()
        runs.append([y, x.grad])
    for expected, found in zip(*runs):
        assert_close(found, expected)


@eager_and_every_flag
def test_a_variable_may_be_written_through_detach_while_recording(flags):
    def function(x):
        x.detach()[...] = 4
        return x * 2

    x = variable(2)
    with mx.autograd.record():
        y = hybridized(function, **flags)(x)
    y.backward()
    assert (x.tolist(), y.tolist(), x.grad.tolist()) == ([4, 4], [8, 8], [2, 2])


OVERLAPS = {
    "a shifted view": lambda x: (x[:3], x[1:], x[:3].copy()),
    "a detached twin": lambda x: (x, x.detach(), x.copy()),
    "a weight": lambda x: (x[:2], x[2:], x[1:3]),
}


@every_flag
@pytest.mark.parametrize("split", OVERLAPS.values(), ids=OVERLAPS)
def test_a_call_that_writes_overlapping_arrays_runs_eagerly_and_says_so(split, flags):
    def run(**flags):
        def function(a, b):
            a += 1
            b *= 2
            return a + b + weight

        whole = sample(4)
        a, b, weight = split(whole)
        return hybridized(function, **flags)(a, b=b), whole

    with pytest.warns(UserWarning, match="runs eagerly"):
        runs = run(**flags)
    for found, expected in zip(runs, run(active=False)):
        assert_close(found, expected)


@pytest.mark.filterwarnings("error")
def test_separate_parts_of_one_array_do_not_overlap():
    x = mx.np.zeros((2, 2))
    hybridized(lambda a, b: [a.__iadd__(1), b.__iadd__(2)])(x[0], x[1])
    assert x.tolist() == [[1, 1], [2, 2]]


@eager_and_every_flag
def test_a_loop_that_takes_no_step_still_has_outputs(flags):
    def function(rows, state):
        (sums, signs), last = npx.foreach(lambda row, y: ([row + y, row > 0], y + 1), rows, state)
        padding, _ = npx.while_loop(lambda y: y.sum() > 9, lambda y: (y[:2], [y + 1]), [last], 4)
        return sums, signs, last, padding

    sums, signs, last, padding = hybridized(function, **flags)(mx.np.zeros((0, 3)), mx.np.ones(3))
    assert (sums.shape, signs.shape, signs.dtype) == ((0, 3), (0, 3), bool)
    assert last.tolist() == [1, 1, 1] and padding.tolist() == [[0, 0]] * 4


def test_a_classic_eager_while_loop_of_no_steps_has_no_outputs_as_in_mxnet():
    assert mx.nd.contrib.while_loop(lambda y: y > 9, lambda y: (y, [y + 1]), [mx.nd.ones(1)], 4)[0] == []


def test_an_eager_loop_of_no_steps_needs_no_traceable_body():
    outputs, last = npx.foreach(lambda row, y: (row * row.item(), y), mx.np.zeros(0), mx.np.ones(1))
    assert outputs == [] and last.tolist() == [1]


@eager_and_every_flag
def test_states_and_results_of_bodies_are_copies(flags):
    def function(x):
        total, start = mx.np.zeros(()), mx.np.zeros(())

        def step(row, count):
            count += 1
            total[...] += row
            return total, count

        sums, count = npx.foreach(step, x, start)
        npx.cond(count > 0, lambda: total, lambda: start)[...] = 9
        return sums, count, start, total

    results = hybridized(function, **flags)(mx.np.ones(3))
    assert [y.tolist() for y in results] == [[1, 2, 3], 3, 0, 3]


@eager_and_every_flag
@pytest.mark.parametrize(("limit", "expected"), [(5, [14, 3, 7]), (2, [12, 2, 6])])
def test_the_condition_of_a_loop_may_write(limit, expected, flags):
    def function(x):
        tests = mx.np.zeros(())

        def goes_on(total):
            total += x
            return tests.__iadd__(1) < 3

        return npx.while_loop(goes_on, lambda total: ([], [total * 2]), [x * 0], limit)[1][0], tests

    x = mx.np.array(2.0)
    x.attach_grad()
    with mx.autograd.record():
        total, tests = hybridized(function, **flags)(x)
    total.backward()
    assert [total.item(), tests.item(), x.grad.item()] == expected


INTEGER_CONTROL = {
    "foreach": lambda x: sum(y.sum() for y in npx.foreach(lambda row, y: (row * y, y + row * x[0]), x, x[1])),
    "while_loop": lambda x: npx.while_loop(lambda y: y < 30, lambda y: ([], [y * x[1]]), [x[0]], 9)[1][0],
    "cond": lambda x: npx.cond(x[0] > 0, lambda: x[1] * x[2], lambda: x[0]),
}


@every_flag
@pytest.mark.parametrize("function", INTEGER_CONTROL.values(), ids=INTEGER_CONTROL)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_have_gradients_through_branches_and_loops(function, dtype, flags):
    gradients = []
    for each in function, hybridized(function, **flags):
        x = mx.np.array([2, 3, 4], dtype=dtype)
        x.attach_grad()
        with mx.autograd.record():
            y = each(x)
        y.backward()
        gradients.append(x.grad.tolist())
    assert gradients[0] == gradients[1] and any(gradients[0])
