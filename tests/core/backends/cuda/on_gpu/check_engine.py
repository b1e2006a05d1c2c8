"""The engine's rules hold when a step is replayed as a graph."""

import threading

import numpy
import pytest

import mxgluon as mx
from mxgluon import np, npx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction
from mxgluon._core.graph import Value
from mxgluon.gluon import nn
from tests.support.on_gpu import assert_agrees, assert_close, compiled, gpu_device, values


def mlp(device, *between):
    net = nn.HybridSequential()
    net.add(nn.Dense(16, in_units=8, activation="tanh"), *between, nn.Dense(4, in_units=16))
    net.initialize(ctx=device)
    for i, parameter in enumerate(net.collect_params().values()):
        parameter.set_data(values(*parameter.shape, seed=i).as_nd_ndarray())
    net.hybridize(static_alloc=True, static_shape=True)
    return net


def batch(seed, device, rows=6):
    return values(rows, 8, seed=seed).as_nd_ndarray().as_in_context(device)


def test_replay_reads_each_calls_input_and_leaves_earlier_outputs_alone():
    net, twin = mlp(mx.gpu()), mlp(mx.cpu())
    inputs = [batch(i, mx.gpu()) for i in range(6)]
    captures, replays = gpu_device().captures, gpu_device().replays
    outputs = [net(x) for x in inputs]
    assert (gpu_device().captures - captures, gpu_device().replays - replays) == (1, 5)
    assert_close(outputs, [twin(batch(i, mx.cpu())) for i in range(6)])


def test_an_input_that_moves_only_later_is_still_read():
    net, twin, x = mlp(mx.gpu()), mlp(mx.cpu()), batch(0, mx.gpu())
    for _ in range(4):
        net(x)
    x[:] = batch(1, mx.gpu())
    assert_close([net(x), net(batch(2, mx.gpu())), net(x)], [twin(batch(i, mx.cpu())) for i in (1, 2, 1)])


def test_replay_sees_new_weights_and_new_shapes():
    nets = {device: mlp(device) for device in (mx.gpu(), mx.cpu())}
    for step in range(9):
        if step == 7:
            for net in nets.values():
                net[0].weight.data()[:] *= -2
        assert_close(*(net(batch(step, device, rows=3 + step % 2)) for device, net in nets.items()))


def test_dropout_masks_change_between_replays_and_equal_the_cpus():
    outputs = []
    for device in (mx.gpu(), mx.cpu()):
        net, x = mlp(device, nn.Dropout(0.5)), batch(0, device)
        mx.random.seed(3)
        with mx.autograd.train_mode():
            outputs.append([net(x) for _ in range(4)])
    assert_close(*outputs)
    assert len({y.asnumpy().tobytes() for y in outputs[0]}) == 4


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "lamb"])
def test_a_whole_step_is_replayed_and_follows_the_learning_rate(optimizer):
    results = []
    for device in (mx.gpu(), mx.cpu()):
        net = mlp(device)
        trainer = mx.gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.01})
        for step in range(6):
            trainer.set_learning_rate(0.01 * (step % 3))
            replays = gpu_device().replays
            with mx.autograd.record():
                y = net(batch(step, device))
            y.backward()
            trainer.step(6)
        assert gpu_device().replays - replays == (3 if device == mx.gpu() else 0)
        results.append([parameter.data() for parameter in net.collect_params().values()])
    assert_close(*results)


def test_two_forwards_before_one_backward_keep_their_own_activations():
    results = []
    for device in (mx.gpu(), mx.cpu()):
        net = mlp(device)
        for step in range(4):
            with mx.autograd.record():
                loss = net(batch(step, device)) * net(batch(step + 10, device))
            loss.backward()
        results.append([parameter.grad() for parameter in net.collect_params().values()])
    assert_close(*results)


def test_a_written_argument_that_moves_is_written_back():
    def bump(x, y):
        x[1:] += y[1:] * 2

    bump, y = CachedFunction(bump, static_shape=True), values(5, 3)
    arrays = [values(5, 3, seed=i).as_in_context(mx.gpu()) for i in range(3)]
    for x in arrays * 2:
        bump(x, y.as_in_context(mx.gpu()))
    y[0] = 0
    assert_close(arrays, [values(5, 3, seed=i) + 4 * y for i in range(3)])


def test_a_graph_of_many_branches_keeps_every_dependency():
    def tangle(x):
        parts = [x, x.T]
        for i in range(300):
            parts.append(np.tanh(parts[-1].T + parts[i // 2] * parts[max(i - 3, 0)].T))
        return parts[-1], parts[150]

    tangle = CachedFunction(tangle, static_shape=True)
    for seed in range(3):
        assert_agrees(tangle, values(4, 4, seed=seed) / 4, tolerance=1e-3)


def test_threads_share_one_block():
    net, twin = mlp(mx.gpu()), mlp(mx.cpu())
    outputs = {}

    def serve(seed):
        outputs[seed] = [net(batch(seed, mx.gpu(), rows=2048)) for _ in range(4)][-1]

    threads = [threading.Thread(target=serve, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close([outputs[i] for i in range(4)], [twin(batch(i, mx.cpu(), rows=2048)) for i in range(4)])


def test_loops_and_sizes_that_depend_on_data_run_under_static_shape():
    def running(x, state):
        rows, last = mx.nd.contrib.foreach(lambda row, total: (row * total, row + total), x, state)
        return rows, last

    function, selection = (CachedFunction(f, static_shape=True) for f in (running, lambda x: x[x > 0] * 2))
    for seed in range(3):
        arrays = values(5, 4, seed=seed).as_nd_ndarray(), values(4).as_nd_ndarray()
        assert_agrees(function, *arrays, gradients=True)
        assert_agrees(selection, values(5, 4, seed=seed))


def test_copies_between_devices_keep_values_and_gradients():
    x = values(3, 4)
    pinned = x.as_in_context(mx.cpu_pinned())
    there = pinned.to_device(mx.gpu())
    pinned[:] = 0
    assert_close(there.copyto(pinned), x)
    assert_close(there.as_in_context(mx.gpu(mx.num_gpus() - 1)) + 1, x + 1)
    x.attach_grad()
    with mx.autograd.record():
        y = npx.relu(x.as_in_context(mx.gpu())).as_in_context(mx.cpu())
    y.backward()
    assert_close(x.grad, (x > 0).astype("float32"))


def test_an_upload_has_read_its_source_when_it_returns():
    for size, count in (1000, 50), (1_500_000, 2):  # Each of the second goes round the staging memory.
        source, arrays = numpy.arange(size, dtype="int32"), []
        for _ in range(count):
            arrays.append(np.array(source, "int32", ctx=mx.gpu()))
            source += 1
        for i, x in enumerate(arrays):
            numpy.testing.assert_array_equal(x.asnumpy(), source - count + i)


def test_mixed_devices_and_a_bad_index_are_named():
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\).*cpu\(0\)|cpu\(0\).*gpu\(0\)"):
        np.ones(3, ctx=mx.gpu()) + np.ones(3)
    with pytest.raises(mx.MXNetError, match=rf"no gpu\(99\).*sees {mx.num_gpus()} GPU"):
        np.ones(3, ctx=mx.gpu(99))


def test_the_gpu_is_usable_after_running_out_of_memory():
    free, total = mx.context.gpu_memory_info(0)
    assert 0 < free <= total
    with pytest.raises(MemoryError, match="out of memory"):
        np.ones(total, ctx=mx.gpu())
    assert np.ones(5, ctx=mx.gpu()).sum().item() == 5


def test_an_index_out_of_range_is_raised_once_at_the_next_wait():
    @compiled
    def take(x: Value, indices: Value):
        return p.gather(x, indices)

    x = values(4).as_in_context(mx.gpu())
    y = take(x, np.array([1, 7], dtype="int64", ctx=mx.gpu()))
    with pytest.raises(IndexError, match="index 7 .* size 4"):
        y.asnumpy()
    numpy.testing.assert_array_equal(x.asnumpy(), values(4).asnumpy())


def test_the_array_interface_shares_memory_and_keeps_its_owner():
    class Foreign:
        def __init__(self, array, **changes):
            self.array, self.__cuda_array_interface__ = array, {**array.__cuda_array_interface__, **changes}

    x = values(2, 3).as_in_context(mx.gpu())
    np.from_dlpack(Foreign(x))[0] = 5
    assert x[0].asnumpy().tolist() == [5, 5, 5]
    assert not hasattr(values(2), "__cuda_array_interface__")
    with pytest.raises(BufferError, match="contiguous"):
        np.from_dlpack(Foreign(x, strides=(4, 8)))


def test_the_profiler_runs_a_replayed_program_kernel_by_kernel_and_says_so():
    net, x = mlp(mx.gpu()), batch(0, mx.gpu())
    expected = [net(x) for _ in range(3)]
    replays = gpu_device().replays
    with mx.profiler.profile() as profile:
        profiled = net(x)
    assert gpu_device().replays == replays
    assert sum(row["calls"] for row in profile.rows() if row["kernel"] == "matmul") == 2
    assert "one at a time" in str(profile) and "one at a time" in profile.table()
    assert_close([profiled, net(x)], expected[:2])
    assert gpu_device().replays == replays + 1
    assert "FullyConnected in net[1]" in net.explain(x)


def test_poison_changes_no_result(monkeypatch):
    expected = mlp(mx.cpu())(batch(0, mx.cpu()))
    monkeypatch.setenv("MXGLUON_POISON", "1")
    net = mlp(mx.gpu())
    assert_close([net(batch(0, mx.gpu())) for _ in range(3)], [expected] * 3)
