"""Who owns which memory: outputs, arenas and packed weights."""

import numpy as np
import pytest

import mxgluon as mx
from tests.support.engine import (
    FLAGS,
    assert_close,
    check_placement,
    convnet,
    counted,
    eager_and_every_flag,
    every_flag,
    hybridized,
    pool,
    sample,
    variable,
)

static = pytest.mark.parametrize("flags", [FLAGS["static_alloc"], FLAGS["static_shape"]], ids=list(FLAGS)[1:])


def requests(work):
    before = pool("requests")
    work()
    return pool("requests") - before


@static
def test_a_steady_static_call_requests_only_its_output(flags):
    net, inputs = convnet(**flags), [sample(2, 3, 8, 8), sample(1, 3, 12, 12), sample(2, 3, 8, 8, seed=1)]
    for x in inputs:
        net(x)
    assert [requests(lambda x=x: net(x)) for x in inputs] == [1, 1, 1]
    assert counted(net, "arenas") == 1


@static
def test_a_steady_static_training_step_requests_only_its_output(flags):
    net, x, head = convnet(**flags), sample(2, 3, 8, 8), sample(2, 4)

    def step():
        with mx.autograd.record():
            y = net(x)
        y.backward(head)

    step()
    assert requests(step) == 1


def test_a_plain_call_leases_one_arena_from_the_pool_and_gives_it_back():
    net, x = convnet(), sample(2, 3, 8, 8)
    net(x)
    live = pool("live_bytes")
    assert requests(lambda: net(x)) == 2 and pool("live_bytes") <= live


@pytest.mark.parametrize("ending", ["backward", "dropping the output"])
def test_a_recorded_call_holds_its_arena_until(ending):
    net = convnet(static_alloc=True)
    with mx.autograd.record():
        outputs = [net(sample(2, 3, 8, 8))]
    assert counted(net, "arenas") == 0
    outputs[0].backward() if ending == "backward" else outputs.clear()
    assert counted(net, "arenas") == 1


WEIGHT = sample(3, 4, seed=9)
TRIVIAL = {
    "one operator": lambda x: [mx.np.exp(x)],
    "its input": lambda x: [x],
    "a view of its input": lambda x: [x[1:], x.T],
    "a parameter": lambda x: [WEIGHT],
    "a constant": lambda x: [WEIGHT * 2, mx.np.zeros(2)],
    "one value twice": lambda x: [x + 1] * 2,
    "equal values": lambda x: [x + 1, x + 1],
}


@every_flag
@pytest.mark.parametrize("function", TRIVIAL.values(), ids=TRIVIAL)
def test_outputs_belong_to_the_caller(function, flags):
    net, inputs = hybridized(function, **flags), [sample(3, 4, seed=i) for i in range(3)] + [sample(5, 2)]
    expected = [[y.asnumpy() for y in function(x)] for x in inputs]
    results = [net(x) for x in inputs]
    for outputs, values, x in zip(results, expected, inputs):
        for y, value in zip(outputs, values):
            assert_close(y, value)
            y[...] = 99
        for y, value in zip(net(x), values):
            assert_close(y, value)


@every_flag
def test_two_forwards_before_one_backward_keep_their_own_activations(flags):
    gradients = []
    for net in convnet(active=False), convnet(**flags):
        for _ in range(2):
            with mx.autograd.record():
                first, second = net(sample(2, 3, 8, 8)), net(sample(2, 3, 8, 8, seed=1))
                loss = (first * second).sum()
            net(sample(2, 3, 8, 8, seed=2))
            loss.backward()
        gradients.append([net[i].weight.grad() for i in (0, 3, 7)])
    for eager, compiled in zip(*gradients):
        assert_close(compiled, eager)


@pytest.mark.parametrize("scope", [mx.autograd.pause, mx.autograd.record])
def test_no_two_live_buffers_overlap(scope):
    resnet = mx.gluon.model_zoo.vision.resnet18_v1()
    resnet.initialize()
    with scope():
        check_placement(resnet.memory_plan(sample(1, 3, 32, 32)))


def test_resnet50_needs_under_12_mb_and_little_more_than_the_bound():
    net = mx.gluon.model_zoo.vision.resnet50_v1()
    net.initialize(mx.init.Zero())
    plan = net.memory_plan(mx.np.zeros((1, 3, 224, 224)))
    assert plan.arena_bytes < 12e6 and plan.arena_bytes <= 1.1 * plan.peak_live_bytes
    assert "Convolution in" in str(plan) and "lower bound" in str(plan)


def test_reshapes_are_aliases_and_dying_values_are_overwritten():
    def function(x):
        for _ in range(4):
            x = mx.npx.softmax((x + 1).reshape(64, 16)).reshape(32, 32)
        return x.sum()

    plan = hybridized(function).memory_plan(sample(32, 32))
    assert plan.arena_bytes < 2 * 4096 and plan.naive_bytes >= 8 * 4096


CHANGES = {
    "set_data": lambda w: w.set_data(w.data() * 2),
    "in place": lambda w: w.data().__imul__(2),
    "through a view": lambda w: w.data()[1].__setitem__(..., 3),
    "out": lambda w: mx.nd.negative(w.data(), out=w.data()),
    "a hybridized write": lambda w: hybridized(lambda x: x.__iadd__(1))(w.data()),
}


@every_flag
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_folded_weights_are_kept_until_a_parameter_changes(change, flags):
    net, eager, inputs = convnet(**flags), convnet(active=False), [sample(1, 3, 8, 8), sample(4, 3, 6, 6)]
    for x in inputs * 2:
        net(x)
    assert counted(net, "preparations") == 1
    packings = counted(net, "packings")
    net(inputs[0])
    assert counted(net, "packings") == packings
    for pick in (lambda net: net[3].weight, lambda net: net[1].running_mean, lambda net: net[7].weight):
        change(pick(net)), change(pick(eager))
        for x in inputs:
            assert_close(net(x), eager(x))


def test_training_refreshes_the_folded_statistics():
    net, eager, x = convnet(), convnet(active=False), sample(2, 3, 8, 8)
    net(x)
    with mx.autograd.record():
        net(x), eager(x)
    assert_close(net(x), eager(x))


@every_flag
@pytest.mark.parametrize("direction", ["exported", "imported"])
def test_memory_shared_through_dlpack_is_never_trusted(direction, flags):
    theirs, x = np.ones((32, 32), "float32"), sample(4, 32)
    weight = mx.np.array(theirs) if direction == "exported" else mx.np.from_dlpack(theirs)
    net = hybridized(lambda x: x @ weight + (weight * 2).sum(axis=0), **flags)
    net(x)
    theirs = np.from_dlpack(weight) if direction == "exported" else theirs
    if not theirs.flags.writeable:
        pytest.skip("NumPy before 2.1 imports DLPack read-only")
    for value in (2, 3):
        theirs[0] = value
        assert_close(net(x), x.asnumpy() @ theirs + 2 * theirs.sum(0))


@eager_and_every_flag
def test_a_gradient_is_of_the_shared_memory_as_it_was_recorded(flags):
    theirs, x = np.full(3, 2, "float32"), variable(3)
    with mx.autograd.record():
        y = hybridized(lambda a, b: a * b, **flags)(x, mx.np.from_dlpack(theirs))
    theirs[:] = 5
    y.backward()
    assert x.grad.tolist() == [2, 2, 2]


@eager_and_every_flag
@pytest.mark.parametrize("create_graph", [False, True])
def test_memory_exported_after_recording_cannot_change_a_gradient(create_graph, flags):
    x, factors = variable(3), mx.np.full((2, 3), 2.0)
    net = hybridized(lambda a, b: a * b, **flags)
    with mx.autograd.record():
        results = [net(x, factors[1]) for _ in range(2)]
    live = pool("live_bytes")
    theirs = np.from_dlpack(factors)
    if not theirs.flags.writeable:
        pytest.skip("NumPy before 2.1 imports DLPack read-only")
    theirs[:] = 5
    for y in results:
        assert mx.autograd.grad(y, [x], create_graph=create_graph)[0].tolist() == [2, 2, 2]
    assert create_graph or pool("live_bytes") <= live


def test_dlpack_keeps_memory_alive_both_ways_and_refuses_strides():
    theirs = np.from_dlpack(mx.np.arange(6).reshape(2, 3)[1])
    ours = mx.np.from_dlpack(np.arange(6.0)[3:])
    mx.np.zeros(6), np.zeros(6)
    assert theirs.tolist() == ours.tolist() == [3, 4, 5]
    with pytest.raises(BufferError, match="contiguous"):
        mx.np.from_dlpack(np.ones((2, 3)).T)


def test_results_are_row_major_whatever_layout_the_plan_used():
    net = convnet()[:3]
    net.hybridize()
    y = net(sample(2, 3, 5, 6))
    assert np.from_dlpack(y).flags.c_contiguous
    assert_close(np.from_dlpack(y), convnet(active=False)[:3](sample(2, 3, 5, 6)))
