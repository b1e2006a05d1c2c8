"""One copy of each weight: who shares its packed form, and when the plain form goes and comes back."""

import copy
import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core.engine import empty
from mxgluon._core.graph.dtype import uint8
from mxgluon.gluon import nn
from tests.support.engine import assert_close, convnet, counted, every_flag, hybridized, pool, sample

UNITS, INPUTS = 200, 300
BYTES = 4 * UNITS * INPUTS


def dense(units=UNITS, inputs=INPUTS, dtype="float32", seed=0, **flags):
    """A layer, and the values of its weight."""
    net = nn.Dense(units, in_units=inputs, flatten=False, use_bias=False, dtype=dtype)
    net.initialize()
    net.weight.set_data(sample(units, inputs, seed=seed))
    net.hybridize(**flags)
    return net, net.weight.data().asnumpy()


def is_plain(parameter):
    return parameter.data()._is_resident


def live():
    gc.collect()
    return pool("live_bytes")


@every_flag
def test_traces_plans_and_blocks_share_one_packed_copy(flags):
    (net, weight), other = dense(**flags), nn.Dense(UNITS, in_units=INPUTS, use_bias=False)
    other.weight = net.weight
    other.hybridize()
    before = live()
    for block, shape in [(net, (1,)), (net, (40,)), (net, (2, 3)), (net, (2, 1, 3)), (other, (5,))]:
        x = sample(*shape, INPUTS)
        assert_close(block(x), x.asnumpy() @ weight.T)
    assert counted(net, "packings") + counted(other, "packings") == 1 < counted(net, "traces")
    mx.cpu().empty_cache()  # for the arenas
    assert not is_plain(net.weight) and live() - before < 0.3 * BYTES


def saved(net, tmp_path):
    net.save_parameters(tmp_path / "net.params")
    return mx.nd.load(str(tmp_path / "net.params"))["weight"].asnumpy()


READINGS = {
    "asnumpy": lambda net, _: net.weight.data().asnumpy(),
    "an operator": lambda net, _: mx.nd.identity(net.weight.data()).asnumpy(),
    "views": lambda net, _: np.stack([net.weight.data()[i].asnumpy() for i in range(UNITS)]),
    "dlpack": lambda net, _: np.from_dlpack(net.weight.data()),
    "another device": lambda net, _: net.weight.data().as_in_context(mx.cpu(1)).asnumpy(),
    "a deep copy": lambda net, _: copy.deepcopy(net).weight.data().asnumpy(),
    "a file": saved,
}


@pytest.mark.parametrize("read", READINGS.values(), ids=READINGS)
def test_a_weight_comes_back_bit_for_bit(read, tmp_path):
    net, _ = dense()
    bits = np.random.default_rng(0).integers(0, 2**32, (UNITS, INPUTS), np.uint32)  # with every kind of NaN
    net.weight.set_data(bits.view(np.float32))
    net(sample(3, INPUTS))
    assert not is_plain(net.weight)
    np.testing.assert_array_equal(read(net, tmp_path).view(np.uint32), bits)


def test_saving_leaves_a_weight_dropped(tmp_path):
    net, weight = dense()
    net(sample(3, INPUTS))
    np.testing.assert_array_equal(saved(net, tmp_path), weight)
    assert not is_plain(net.weight)


@pytest.mark.parametrize("ending", ["empty_cache", "hybridize", "the block goes"])
def test_a_weight_outlives_the_plans_that_packed_it(ending):
    net, weight = dense()
    array = net.weight.data()
    net(sample(3, INPUTS))
    if ending == "the block goes":
        del net
        gc.collect()
    else:
        mx.cpu().empty_cache() if ending == "empty_cache" else net.hybridize()
        net(sample(3, INPUTS))
        assert counted(net, "packings") == (ending == "empty_cache")
    assert not array._is_resident
    np.testing.assert_array_equal(array.asnumpy(), weight)


@every_flag
def test_a_write_to_part_of_a_dropped_weight_keeps_the_rest(flags):
    (net, weight), x = dense(**flags), sample(3, INPUTS)
    row = net.weight.data()[7]
    for value in range(4):
        net(x)
        row[:] = weight[7] = value
        assert_close(net(x), x.asnumpy() @ weight.T)
    np.testing.assert_array_equal(net.weight.data().asnumpy(), weight)


def test_a_weight_that_numpy_shares_stays_where_it_is():
    (net, weight), x = dense(), sample(3, INPUTS)
    net(x)
    outside = np.from_dlpack(net.weight.data())
    for _ in range(3):
        outside *= 2
        weight *= 2
        assert_close(net(x), x.asnumpy() @ weight.T)
    assert is_plain(net.weight)


def test_inference_between_a_recording_and_its_backward_changes_no_gradient():
    (net, weight), x = dense(), sample(3, INPUTS)
    net(x)
    x.attach_grad()
    with mx.autograd.record():
        y = net(x)
    net(x)
    y.backward()
    assert_close(x.grad, np.ones((3, UNITS)) @ weight)
    mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert_close(net(x), x.asnumpy() @ (weight - x.asnumpy().sum(0)).T)


def test_a_weight_that_is_read_between_all_calls_stays_until_that_stops():
    (net, _), x = dense(), sample(3, INPUTS)
    drops = 0
    for _ in range(20):
        net(x)
        drops += not is_plain(net.weight)
        net.weight.data().sum()
    assert drops == 2 and counted(net, "packings") == 1
    net(x), net(x)
    assert not is_plain(net.weight)


@pytest.mark.parametrize("given", [False, True], ids=["captured", "as an argument"])
def test_a_call_that_reads_a_weight_both_ways_keeps_it(given):
    (layer, weight), x = dense(), sample(3, INPUTS)
    net = hybridized(lambda x, w=None: (layer(x), x[0] * (layer.weight.data() if w is None else w)))
    for _ in range(3):
        y, scaled = net(x, *[layer.weight.data().as_np_ndarray()] * given)
        assert is_plain(layer.weight)
        assert_close(y, x.asnumpy() @ weight.T), assert_close(scaled, x.asnumpy()[0] * weight)


@pytest.mark.parametrize("transposed", [False, True])
def test_merged_projections_are_the_only_copy_of_their_weights(transposed):
    shapes = [(INPUTS, units) if transposed else (units, INPUTS) for units in (200, 70, 33)]
    weights, x = [sample(*shape, seed=i) for i, shape in enumerate(shapes)], sample(5, INPUTS)
    values = [w.asnumpy() for w in weights]
    net = hybridized(lambda x: [mx.np.exp(x @ (w if transposed else w.T) / 9) for w in weights])
    before = live()
    for change in range(3):
        for shape in [(5, INPUTS), (1, 5, INPUTS)]:
            for y, w in zip(net(x.reshape(shape)), values):
                assert_close(y.reshape(5, -1), np.exp(x.asnumpy() @ (w if transposed else w.T) / 9))
        assert counted(net, "packings") == change + 1
        if change == 0:
            assert not any(w._is_resident for w in weights) and live() - before < 0.3 * BYTES
        weights[change][1] = values[change][1] = 0.5
    for w, expected in zip(weights, values):
        np.testing.assert_array_equal(w.asnumpy(), expected)


def test_a_weight_whose_slices_are_all_packed_is_dropped_and_one_with_a_rest_is_not():
    x = sample(5, INPUTS)
    for rows in (200, 210):
        w = sample(rows, INPUTS)
        values = w.asnumpy()
        y = hybridized(lambda x, w=w: x @ w[:100].T + (x + 1) @ w[100:200].T)(x)
        assert_close(y, x.asnumpy() @ values[:100].T + (x.asnumpy() + 1) @ values[100:200].T)
        assert w._is_resident == (rows > 200)
        np.testing.assert_array_equal(w.asnumpy(), values)


@every_flag
@pytest.mark.parametrize(("words", "width"), [(1003, 50), (70, 1100)])
def test_a_tied_embedding_reads_the_packed_weight(flags, words, width):
    head, weight = dense(words, width)
    embedding = nn.Embedding(words, width)
    embedding.weight = head.weight
    net = hybridized(lambda tokens: (embedding(tokens), head(embedding(tokens))), **flags)
    tokens = np.array([[0, words - 1, 64, 5, 5], [1, 2, 63, 65, 17]])
    for _ in range(2):
        rows, logits = net(mx.np.array(tokens, dtype="int64"))
        assert not is_plain(head.weight)
        np.testing.assert_array_equal(rows.asnumpy(), weight[tokens])
        assert_close(logits, weight[tokens] @ weight.T)
        head.weight.data()[5] = weight[5] = 2


def test_prepared_values_that_differ_only_in_a_number_or_a_view_are_not_confused():
    w, x, nets = sample(6, 6), sample(6), []
    for make in [lambda w: w * 2, lambda w: w * 3, lambda w: w + 3, lambda w: w.T + 3, lambda w: w[::-1] + 3]:
        nets += [hybridized(lambda x, make=make: make(w) * x) for _ in range(2)]
        for net in nets[-2:]:
            assert_close(net(x), make(w.asnumpy()) * x.asnumpy())
        assert [counted(net, "preparations") for net in nets[-2:]] == [1, 0]


def test_only_the_weight_that_changed_is_packed_again():
    net, x = nn.HybridSequential(), sample(3, INPUTS)
    net.add(dense(INPUTS)[0], dense(INPUTS, seed=1)[0])
    net.hybridize()
    net(x)
    net[0].weight.data()[:] = 0.01
    net(x)
    assert counted(net, "packings") == 3 and not is_plain(net[1].weight)


def test_threads_read_and_rewrite_a_weight_while_others_infer():
    (net, weight), x, faults = dense(512, 512), sample(16, 512), []
    expected, array = net(x).asnumpy(), net.weight.data()
    fresh = dense(512, 512)[0].weight.data()

    def repeat(work):
        try:
            for _ in range(60):
                work()
        except Exception as fault:
            faults.append(fault)

    works = [
        lambda: np.testing.assert_array_equal(net(x).asnumpy(), expected),
        lambda: np.testing.assert_array_equal(net(x).asnumpy(), expected),
        lambda: np.testing.assert_array_equal(mx.nd.identity(array).asnumpy(), weight),
        lambda: fresh.copyto(array),
    ]
    threads = [threading.Thread(target=repeat, args=(work,)) for work in works]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert not faults


def test_a_forked_child_rebuilds_its_own_copy():
    net, weight = dense(1024, 1024)
    net(sample(3, 1024))
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal((net.weight.data() * 1).asnumpy(), weight)))
    assert os.waitpid(child, 0)[1] == 0 and not is_plain(net.weight)


def test_a_gradient_takes_no_memory_until_it_is_needed():
    before = live()
    net, x = dense(active=False)[0], sample(3, INPUTS)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    net(x)
    assert live() - before < 1.3 * BYTES and not net.weight.grad()._is_resident
    assert not net.weight.grad().asnumpy().any()
    with mx.autograd.record():
        net(x).backward()
    trainer.step(1)
    assert_close(net.weight.grad(), np.ones((UNITS, 3)) @ x.asnumpy())


def weight_alone(layer, shape):
    """Calls the layer hybridized, and gives the values of its weight."""
    layer.initialize()
    x = sample(*shape)
    expected, weight = layer(x), layer.weight.data().asnumpy()
    layer.hybridize()
    assert_close(layer(x), expected)
    return weight


@pytest.mark.parametrize(
    ("layer", "shape", "is_dropped"),
    [
        (lambda: nn.Conv2D(70, (1, 3), strides=2), (2, 37, 9, 9), True),
        (lambda: nn.Conv1D(64, 5, groups=2), (2, 80, 9), True),
        (lambda: nn.Conv1DTranspose(64, 16, 8, 4), (1, 48, 20), True),
        (lambda: nn.Conv2DTranspose(40, (2, 5), 3), (1, 33, 4, 4), True),
        (lambda: nn.Conv2D(256, 3, padding=6, dilation=6), (1, 256, 14, 14), True),
        # Taps that never meet the data are not packed.
        (lambda: nn.Conv2D(256, 3, padding=12, dilation=12), (1, 256, 8, 8), False),
        (lambda: nn.Conv1DTranspose(64, 8, 8, 3), (1, 64, 1), False),
    ],
)
def test_a_convolution_keeps_its_plain_weight_only_if_packing_loses_some(layer, shape, is_dropped):
    layer = layer()
    weight = weight_alone(layer, shape)
    assert is_plain(layer.weight) != is_dropped
    np.testing.assert_array_equal(layer.weight.data().asnumpy(), weight)


def test_winograd_keeps_to_a_budget_unless_told_to_spend(monkeypatch):
    net, x = nn.HybridSequential(), sample(1, 512, 24, 24)
    net.add(*(nn.Conv2D(512, 3, padding=1, in_channels=512) for _ in range(3)))
    net.initialize(mx.init.Zero())
    weights = 3 * 512 * 512 * 9 * 4
    held = net.memory_plan(x).held
    assert held.weights - held.to_drop + held.to_make <= 2 * weights + (48 << 20)
    monkeypatch.setenv("MXGLUON_SPEND_MEMORY", "1")
    assert net.memory_plan(x).held.to_make >= 4 * weights


def test_the_report_follows_the_weights_and_adds_up_to_the_pool():
    (net, _), x = dense(256, 512, static_alloc=True), sample(3, 512)
    size, before = 4 * 256 * 512, net.memory_plan(x).held
    assert (before.weights, before.packed, before.to_drop) == (size, 0, size)
    assert size <= before.to_make < 1.05 * size and "will pack or prepare" in repr(before)
    net(x)
    gc.collect()
    held = net.memory_plan(x).held
    assert (held.weights, held.packed, held.dropped, held.to_make) == (0, before.to_make, size, 0)
    assert repr(held).splitlines()[-1] in net.explain(x) and repr(held) in repr(net.memory_plan(x))
    mx.cpu().empty_cache()
    held = net.memory_plan(x).held
    assert held.other_forms == held.idle_arenas == 0
    assert held.total == pool("live_bytes") + pool("cached_bytes") + held.plans


def test_empty_cache_frees_plans_arenas_and_forms():
    net, x = convnet(32, static_alloc=True), sample(2, 3, 16, 16)
    mx.cpu().empty_cache()
    before, expected = live(), net(x).asnumpy()
    assert live() > before + 50_000
    mx.cpu().empty_cache()
    assert live() < before + 10_000 and counted(net, "plans") == counted(net, "arenas") == 0
    np.testing.assert_array_equal(net(x).asnumpy(), expected)


@pytest.mark.parametrize("size", [2**21 + 1, 2**25 + 2**20 + 1, 2**30 + 1])
def test_a_large_array_wastes_little(size):
    mx.cpu().empty_cache()
    before = live()
    array = empty(mx.nd.NDArray, (size,), uint8)
    assert array.size <= live() - before <= 1.032 * size
    del array
    mx.cpu().empty_cache()


@pytest.mark.unsanitized("limits the address space")
def test_the_exact_size_is_tried_before_memory_runs_out():
    code = """
import resource, mxgluon as mx
from mxgluon._core.engine import empty
from mxgluon._core.graph.dtype import uint8
size, used = 2**30 + 2**20, int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + size + 2**23,) * 2)
empty(mx.nd.NDArray, (size,), uint8)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
