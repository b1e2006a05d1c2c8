"""Checks that every rank of one job runs, since a job for each would spend its time on starting.

`test_ranks.py` starts this file with a folder, in which each check that passes leaves a mark.
"""

import copy
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxgluon as mx
from mxgluon import autograd, gluon
from mxgluon._core.distributed import collectives
from mxgluon.gluon import nn
from mxgluon.gluon.contrib.estimator import Estimator
from tests.support.gluon_nets import chain

CHECKS = {}
SGD = "sgd", {"learning_rate": 0.1, "momentum": 0.9}
BATCH = 12
RANK, SIZE, WORLD, FOLDER, DEVICE = 0, 1, None, Path(), mx.cpu()


def check(function):
    CHECKS[function.__name__] = function


def values(net):
    return [x.list_data()[-1].asnumpy().astype("float64") for x in net.collect_params().values()]


def assert_same_on_all_ranks(arrays):
    for other in WORLD.allgather(arrays):
        for a, b in zip(arrays, other, strict=True):
            assert_array_equal(a, b)


def assert_matches(net, alone, tolerance=2e-5):
    assert_same_on_all_ranks(values(net))
    for a, b in zip(values(net), values(alone), strict=True):
        assert_allclose(a, b, atol=tolerance * max(1, abs(b).max()))


def batches(*shape, steps=3, dtype="float32"):
    return [mx.nd.array(x, DEVICE, dtype) for x in np.random.RandomState(0).randn(steps, BATCH, *shape)]


def share(x):
    return x[RANK * BATCH // SIZE : (RANK + 1) * BATCH // SIZE]


def backward(net, x):
    with autograd.record():
        loss = (net(x) - 1) ** 2 / 20
    loss.backward()


def train(net, trainer, data, part=share):
    for x in data:
        backward(net, part(x))
        trainer.step(BATCH)


def made(make, seed, hybridize=False, ctx=None):
    mx.random.seed(seed)
    net = make()
    net.initialize(mx.init.Xavier(), ctx or DEVICE)
    net.hybridize(hybridize, static_alloc=True, static_shape=True)
    return net


def trained_alone(make, data, optimizer=SGD):
    net = made(make, 0)
    train(net, gluon.Trainer(net.collect_params(), *optimizer), data, lambda x: x)
    return net


def together(make, optimizer=SGD, kvstore="mpi", **options):
    net = made(make, RANK, **options)
    return net, gluon.Trainer(net.collect_params(), *optimizer, kvstore=kvstore)


def mlp(inputs=0):
    return chain(nn.Dense(7, "tanh", in_units=inputs), nn.Dense(3, in_units=inputs and 7))


@check
def shares_of_batches_train_as_whole_batches_do():
    data = batches(5)
    for kvstore, inputs, hybridize, optimizer in (
        ("mpi", 0, False, SGD),
        ("dist_sync", 0, True, ("adam", {})),
        ("dist_device_sync", 5, True, SGD),
        (mx.kv.create("mpi"), 5, False, SGD),
    ):

        def make(inputs=inputs):
            return mlp(inputs)

        net, trainer = together(make, optimizer, kvstore, hybridize=hybridize)
        train(net, trainer, data)
        assert_matches(net, trained_alone(make, data, optimizer))


@check
def values_and_running_statistics_come_from_rank_0():
    own = mx.init.Constant(RANK + 3)
    for channels in 0, 2:
        net = nn.BatchNorm(in_channels=channels, gamma_initializer=own, running_mean_initializer=own)
        net.initialize(ctx=DEVICE)
        gluon.Trainer(net.collect_params(), *SGD, kvstore="mpi")
        net(mx.nd.ones((1, 2), DEVICE))
        assert net.gamma.data().asnumpy().tolist() == net.running_mean.data().asnumpy().tolist() == [3, 3]


@check
def a_trainer_may_come_before_initialize_and_rank_0_may_run_ahead():
    net, data = mlp(), batches(5)
    trainer = gluon.Trainer(net.collect_params(), *SGD, kvstore="mpi")
    mx.random.seed(RANK)
    net.initialize(mx.init.Xavier(), DEVICE)
    if RANK == 0:
        net(data[0])
    train(net, trainer, data)
    assert_matches(net, trained_alone(mlp, data))


@check
def arrays_of_any_size_and_dtype_are_summed():
    many = [collectives._ALONE_BYTES // 4 - 1] * 10  # more than one bucket
    long = (collectives._IN_FLIGHT + 1) * collectives.BUCKET_BYTES // 8 + 5
    types = [(n, "float32") for n in (0, 1, *many, 70000)] + [(long, "float64"), (3, "int64"), (9, "uint8")]
    types += [(n, dtype) for n in (6, 70000) for dtype in ("float16", "bfloat16")]
    store, keys = mx.kv.create("mpi"), list(range(len(types)))
    with mx.np_shape():
        arrays = [mx.nd.array(np.arange(n) % 11 + RANK, DEVICE).astype(dtype) for n, dtype in types]
        store.broadcast(keys, arrays, first := [x.copy() for x in arrays])
        store.pushpull(keys, arrays)
    for x, y in zip(first, arrays):
        assert_array_equal(x.asnumpy().astype(float), np.arange(x.size) % 11)
        assert_array_equal(y.asnumpy().astype(float), np.arange(x.size) % 11 * SIZE + sum(range(SIZE)))


@check
def a_store_sums_over_devices_and_ranks_and_updates():
    store, out = mx.kv.create("dist_sync"), mx.nd.zeros(2)
    assert (store.rank, store.num_workers, store.type) == (RANK, SIZE, "dist_sync")
    store.init("w", mx.nd.full(2, 10 + RANK))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5))
    store.push("w", [mx.nd.ones(2, mx.cpu(i)) for i in range(2)])
    store._barrier()
    store.pull("w", out)
    assert out.asnumpy().tolist() == [10 - SIZE] * 2
    store.push("w", pushed := mx.nd.ones(2))
    assert pushed.asnumpy().tolist() == [1, 1]
    with pytest.raises(mx.MXNetError, match=r"same keys, shapes and dtypes.*\(1,\).*\(2,\)"):
        store.init("v", mx.nd.ones(1 + RANK))


@check
def each_rank_may_have_several_devices():
    data, devices = batches(5), [DEVICE, mx.cpu(1)]
    net, trainer = together(mlp, ctx=devices)
    for x in data:
        for part in gluon.utils.split_and_load(share(x), devices):
            backward(net, part)
        trainer.step(BATCH)
    assert_matches(net, trained_alone(mlp, data))


@check
def sixteen_bit_weights_train_alike():
    for dtype, tolerance in ("float16", 4e-3), ("bfloat16", 3e-2):

        def make(dtype=dtype):
            (net := mlp()).cast(dtype)
            return net

        data, optimizer = batches(5, dtype=dtype), ("sgd", {"learning_rate": 0.1, "multi_precision": True})
        net, trainer = together(make, optimizer)
        train(net, trainer, data)
        assert_matches(net, trained_alone(make, data, optimizer), tolerance)


@check
def gradients_may_be_accumulated_and_changed_after_their_sum():
    data, results = batches(5), []
    for seed, kvstore, part in (RANK, "mpi", share), (0, "local", lambda x: x):
        net = made(mlp, seed)
        net.collect_params().setattr("grad_req", "add")
        trainer = gluon.Trainer(net.collect_params(), *SGD, kvstore=kvstore)
        for _ in range(2):
            for x in data:
                backward(net, part(x))
            trainer.allreduce_grads()
            gluon.utils.clip_global_norm([x.grad() for x in net.collect_params().values()], 0.5)
            trainer.update(BATCH)
            net.collect_params().zero_grad()
        results.append(net)
    assert_matches(*results)


@check
def a_layer_that_only_some_ranks_use_is_updated_on_all():
    net = chain(*(nn.Dense(1, use_bias=False) for _ in range(SIZE + 1)))
    net.initialize(mx.init.One(), DEVICE)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}, kvstore="mpi")
    for step in range(2):
        with autograd.record():
            loss = net[(RANK + step) % SIZE](mx.nd.full((1, 1), RANK + 1, DEVICE))
        loss.backward()
        trainer.step(1, ignore_stale_grad=True)
    assert [x.weight.data().asscalar() for x in net[:SIZE]] == [-i - (i - 1) % SIZE - 1 for i in range(SIZE)]


@check
def differences_between_ranks_are_errors_at_the_first_step():
    x = batches(5)[0]

    def dense(units=3, dtype="float32", frozen=False, **options):
        net = nn.Dense(units, dtype=dtype, **options)
        net.weight.grad_req = "null" if frozen else "write"
        return net

    for odd, complaint in (
        (dict(units=4), r"different models: parameter 0 .* \(3, 5\).* on rank 0.* \(4, 5\).* on rank 1"),
        (dict(units=4, in_units=5), r"different models: parameter 0"),
        (dict(use_bias=False), r"parameter 1 .* but missing on rank 1"),
        (dict(dtype="float64"), r"float32.* but .*float64"),
        (dict(frozen=True), r"same frozen parameters"),
    ):
        net, trainer = together(lambda odd=odd: dense(**odd) if RANK == 1 else dense())
        backward(net, x.astype(net.weight.dtype))
        with pytest.raises(mx.MXNetError, match=complaint):
            trainer.step(BATCH)
    net, trainer = together(dense)
    backward(net, x)
    with pytest.raises(mx.MXNetError, match="global batch size.* rank 0 has 12.0 and rank 1 has 13.0"):
        trainer.step(BATCH + RANK)
    with pytest.raises(mx.MXNetError, match="same calls"):
        trainer.step(BATCH) if RANK else trainer.allreduce_grads()
    trainer.step(BATCH)
    assert_same_on_all_ranks(values(net))


@check
def a_checkpoint_that_all_ranks_write_resumes_bit_for_bit():
    data, params, states = batches(5, steps=4), str(FOLDER / "net.params"), FOLDER / "net.states"
    net, trainer = together(mlp, ("adam", {}))
    train(net, trainer, data[:2])
    for _ in range(5):
        net.save_parameters(params)
        trainer.save_states(states)
        mx.nd.load(params)
    train(net, trainer, data[2:])
    for all_read in True, False:
        resumed = made(mlp, 7 + RANK)
        if all_read or RANK == 0:
            resumed.load_parameters(params, DEVICE)
        else:
            resumed(data[0])
        trainer = gluon.Trainer(resumed.collect_params(), "adam", kvstore="mpi")
        if all_read or RANK == 0:
            trainer.load_states(states)
        train(resumed, trainer, data[2:])
        assert_matches(resumed, net, 0)


@check
def an_optimizers_noise_is_the_same_on_ranks_with_different_seeds():
    net, trainer = together(mlp, ("sgld", {}))
    store, weight = mx.kv.create("mpi"), mx.nd.zeros(4, DEVICE)
    store.init(0, weight)
    store.set_optimizer(mx.optimizer.SGLD())
    mx.random.seed(RANK)
    train(net, trainer, batches(5))
    store.pushpull(0, weight)
    assert weight.abs().min() > 0
    assert_same_on_all_ranks([*values(net), weight.asnumpy()])


@check
def a_write_on_one_rank_and_a_copy_leave_the_ranks_alike():
    data = batches(5)
    net, trainer = together(mlp)
    train(net, trainer, data)
    if RANK == 0:
        net[1].bias.set_data(mx.nd.full(3, 50))
    train(net, trainer, data[:1])
    assert net[1].bias.data().min() > 40
    net, trainer = copy.deepcopy((net, trainer))
    train(net, trainer, data)
    assert_same_on_all_ranks(values(net))


@check
def values_that_all_ranks_set_differently_become_rank_zero_s():
    net, trainer = together(mlp)
    for value in 50, 20:
        net(batches(5)[0])
        net[1].bias.set_data(mx.nd.full(3, value * (RANK + 1)))
        train(net, trainer, batches(5, steps=1))
        assert_same_on_all_ranks(values(net))
        assert 0.8 * value < net[1].bias.data().min() < value


@check
def an_optimizer_s_settings_must_agree():
    net, trainer = together(mlp, ("sgd", {"momentum": 0.5 if RANK else 0.9}))
    with pytest.raises(mx.MXNetError, match=r"same momentum on all ranks, but rank 0 has 0\.9"):
        train(net, trainer, batches(5))


def convnet(norm):
    return chain(nn.Conv2D(4, 2), norm(), nn.Activation("tanh"), nn.Dense(3), norm(scale=False))


@check
def sync_batch_norm_trains_as_batch_norm_on_whole_batches():
    data = batches(2, 3, 3)
    alone = trained_alone(lambda: convnet(nn.BatchNorm), data)
    ends = [0, 1, *range(BATCH - SIZE + 2, BATCH + 1)]  # uneven, with a single sample on rank 0
    for hybridize, part in (False, share), (True, share), (True, lambda x: x[ends[RANK] : ends[RANK + 1]]):
        net, trainer = together(lambda: convnet(nn.SyncBatchNorm), hybridize=hybridize)
        train(net, trainer, data, part)
        assert_matches(net, alone)
    if RANK == 0:  # Predicting needs no other rank.
        assert_allclose(net(data[0]).asnumpy(), alone(data[0]).asnumpy(), atol=1e-4)


@check
def sync_batch_norm_takes_an_empty_share_and_recomputation():
    data = batches(2, 3, 3)
    net, trainer = together(lambda: chain(nn.SyncBatchNorm()), hybridize=True)
    with mx.np_shape():
        train(net, trainer, data, lambda x: x if RANK == 1 else x[0:0])
    assert_matches(net, trained_alone(lambda: chain(nn.BatchNorm()), data))
    net, trainer = together(lambda: convnet(nn.SyncBatchNorm))
    net.hybridize(recompute=True)
    train(net, trainer, data)
    assert_matches(net, trained_alone(lambda: convnet(nn.BatchNorm), data))


@check
def sync_batch_norm_is_accurate_far_from_zero_and_in_16_bits():
    for dtype, offset, tolerance in ("float32", 1000, 1e-3), ("float16", 2, 1e-2), ("float64", 2, 1e-10):
        x, head = batches(3, 4, steps=2, dtype=dtype)
        results = []
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            pooling = nn.SyncBatchNorm(num_devices=SIZE)
        for net, part, own in (pooling, share, lambda y: y), (nn.BatchNorm(), lambda y: y, share):
            net.cast(dtype)
            net.initialize(ctx=DEVICE)
            (data := part(x + offset).copy()).attach_grad()
            with autograd.record():
                y = net(data)
            y.backward(part(head))
            results.append([own(y), own(data.grad), net.running_var.data()])
        for a, b in zip(*results):
            assert_allclose(a.asnumpy(), b.asnumpy(), atol=tolerance)


@check
def sync_batch_norm_keeps_a_small_spread_about_a_huge_mean():
    noise = np.random.RandomState(0).randn(BATCH, 2, 3)
    for dtype, spread in ("float32", 0), ("float32", 1000), ("float64", 1):
        x = (1.7e9 + spread * noise).astype(dtype)
        centred = (near := x.astype(float) - 1.7e9) - near.mean((0, 2), keepdims=True)
        expected = centred / np.sqrt(near.var((0, 2), keepdims=True) + 1e-5)
        (net := nn.SyncBatchNorm()).cast(dtype)
        net.initialize(ctx=DEVICE)
        with autograd.record():
            y = net(share(mx.nd.array(x, DEVICE, dtype)))
        assert_allclose(y.asnumpy(), share(mx.nd.array(expected)).asnumpy(), atol=2e-6 if spread else 0)


@check
def sparse_gradients_train_as_on_whole_batches():
    def make():
        return chain(nn.Embedding(50, 4, sparse_grad=True), nn.Dense(2))

    data = [mx.nd.array(x, DEVICE) for x in np.random.RandomState(0).randint(20, size=(3, BATCH, 2))]
    for hybridize, optimizer in (False, SGD), (True, ("adam", {"wd": 0.1})):
        net, trainer = together(make, optimizer, hybridize=hybridize)
        train(net, trainer, data)
        assert_matches(net, trained_alone(make, data, optimizer))
        assert_array_equal(net[0].weight.grad().indices.asnumpy(), np.unique(data[-1].asnumpy()))


@check
def a_sparse_table_that_one_rank_uses_is_updated_on_all():
    net, trainer = together(lambda: chain(*(nn.Embedding(4, 2, sparse_grad=True) for _ in range(SIZE))))
    before = values(net)
    for step in range(2):
        backward(net[(RANK + step) % SIZE], mx.nd.array([step], DEVICE))
        trainer.step(1, ignore_stale_grad=True)
    for layer, old, new in zip(net, before, values(net)):
        assert layer.weight.grad().indices.asnumpy().tolist() == [1]
        assert (old != new).any(1).tolist() == [True, True, False, False]
    assert_same_on_all_ranks(values(net))


@check
def a_store_sums_sparse_rows_of_which_a_rank_may_have_none():
    def rows(rank):
        return np.eye(5, 2, -rank) * rank

    store, out = mx.kv.create("mpi"), mx.nd.sparse.zeros("row_sparse", (5, 2))
    store.init(0, mx.nd.array(rows(RANK + 1)).tostype("row_sparse"))
    store.row_sparse_pull(0, out, row_ids=mx.nd.arange(5))
    assert_array_equal(out.asnumpy(), rows(1))
    store.push(0, mx.nd.array(rows(RANK)).tostype("row_sparse"))
    store.row_sparse_pull(0, out, row_ids=mx.nd.arange(5))
    assert_array_equal(out.asnumpy(), sum(map(rows, range(SIZE))))


@check
def a_module_fits_as_on_whole_batches():
    x, modules = np.random.RandomState(0).randn(36, 5), []
    for seed, kvstore, rows, size in (
        (RANK, "dist_sync", x[RANK::SIZE], BATCH // SIZE),
        (0, "local", x, BATCH),
    ):
        mx.random.seed(seed)
        net = mx.sym.BatchNorm(mx.sym.var("data"), use_global_stats=True, name="norm")
        net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=2, name="fc"), name="softmax")
        modules.append(mx.mod.Module(net, context=DEVICE))
        modules[-1].fit(
            mx.io.NDArrayIter(rows, (rows[:, 0] > 0) * 1.0, size),
            kvstore=kvstore,
            num_epoch=2,
            aux_params={"norm_moving_mean": mx.nd.full(5, seed), "norm_moving_var": mx.nd.ones(5)},
        )
    for ours, theirs in zip(*(module.get_params() for module in modules)):
        for name in ours:
            assert_allclose(ours[name].asnumpy(), theirs[name].asnumpy(), atol=1e-6)


@check
def an_estimator_fits_as_on_whole_batches():
    data, alone = batches(5), made(lambda: mlp(5), 0)
    net, trainer = together(lambda: mlp(5))
    runs = (net, trainer, share), (alone, gluon.Trainer(alone.collect_params(), *SGD), lambda x: x)
    for model, own, part in runs:
        dataset = gluon.data.ArrayDataset(*[mx.nd.concat(*map(part, data), dim=0)] * 2)
        loader = gluon.data.DataLoader(dataset.transform(lambda x, y: (x, y[:3])), len(part(data[0])))
        fitter = Estimator(model, gluon.loss.L2Loss(), mx.metric.MSE(), trainer=own, context=DEVICE)
        fitter.fit(loader, epochs=1)
    assert_matches(net, alone)


@check
def loader_workers_feed_each_rank_its_shard():
    dataset = gluon.data.ArrayDataset(np.arange(25, dtype="float32")[:, None])
    loader = gluon.data.DataLoader(dataset, 4, sampler=gluon.data.ShardSampler(25), num_workers=2)
    net, trainer = together(mlp)
    for _ in range(2):
        seen = []
        for x in loader:
            backward(net, x.as_in_context(DEVICE))
            trainer.step(len(x) * SIZE)
            seen += x.asnumpy().ravel().tolist()
        assert {x for part in WORLD.allgather(seen) for x in part} == set(range(25))
    assert_same_on_all_ranks(values(net))
    stepping = gluon.data.DataLoader(dataset.transform(lambda x: trainer.step(1)), 1, num_workers=1)
    with pytest.raises(mx.MXNetError, match="forked"):
        next(iter(stepping))


@check
def an_overflow_on_one_rank_skips_the_step_on_all():  # Last, since `amp.init` lasts.
    mx.amp.init()
    net, trainer = together(lambda: mlp(5))
    mx.amp.init_trainer(trainer)
    trainer._amp_loss_scaler.loss_scale = 64.0
    for x, overflows in zip(batches(5), (False, True, False)):
        before = values(net)
        with autograd.record():
            loss = net(share(x)) * (1e38 if overflows and RANK == 1 else 1)
            with mx.amp.scale_loss(loss, trainer) as scaled:
                scaled.backward()
        trainer.step(BATCH)
        assert np.array_equal(before[0], values(net)[0]) == overflows
    assert trainer._amp_loss_scaler.loss_scale == 32
    assert_same_on_all_ranks(values(net))


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD as WORLD

    RANK, SIZE, FOLDER = WORLD.rank, WORLD.size, Path(sys.argv[1])
    if sys.argv[2] == "gpu" and RANK == 0:  # The other ranks stay on the CPU, which must not matter.
        from tests.support import cuda_emulation

        cuda_emulation.install()
        DEVICE = mx.gpu()
    for name in sys.argv[3:] or CHECKS:
        CHECKS[name]()
        (FOLDER / f"{name}.{RANK}").touch()
