"""What the parts for many ranks do without MPI."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core.distributed import job
from mxgluon.gluon.data import ShardSampler


@pytest.mark.parametrize("length", [0, 1, 7, 12])
@pytest.mark.parametrize("parts", [1, 3, 5])
def test_shards_are_equally_long_and_deal_out_one_order(length, parts):
    whole = list(ShardSampler(length, seed=4))
    assert sorted(whole) == list(range(length))
    for remainder, each in ("pad", -(-length // parts)), ("discard", length // parts):
        samplers = [ShardSampler(length, parts, i, seed=4, remainder=remainder) for i in range(parts)]
        assert [len(x) for x in samplers] == [each] * parts
        assert [i for row in zip(*samplers, strict=True) for i in row] == (whole * parts)[: each * parts]


def test_the_order_depends_only_on_the_seed_and_the_epoch():
    sampler = ShardSampler(50, 2, 1)
    epochs = [list(sampler) for _ in range(2)]
    np.random.seed(9)
    sampler.set_epoch(1)
    assert epochs[0] != epochs[1] == list(sampler)
    assert list(ShardSampler(50, 2, 1, seed=2**40)) != epochs[0]
    assert list(ShardSampler(5, 2, 1, shuffle=False)) == [1, 3, 0]


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (dict(num_parts=2), "part_index"),
        (dict(num_parts=2, part_index=2), "part_index"),
        (dict(num_parts=0, part_index=0), "num_parts"),
        (dict(remainder="keep"), "remainder"),
        (dict(seed=-1), "seed"),
    ],
)
def test_bad_shards_are_refused(settings, name):
    with pytest.raises(ValueError, match=name):
        ShardSampler(10, **settings)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("kind", ["devices", "num_devices", "imported"])
def test_sync_batch_norm_refuses_to_train_on_devices_that_cannot_pool(kind, hybridize):
    x = mx.nd.array([[0], [2]])
    net = mx.gluon.nn.SyncBatchNorm(num_devices=2 if kind == "num_devices" else None)
    if kind == "imported":
        net = mx.gluon.SymbolBlock(net(mx.sym.var("x")), mx.sym.var("x"))
    net.initialize(ctx=[mx.cpu(0)] if kind == "num_devices" else [mx.cpu(0), mx.cpu(1)])
    net.hybridize(hybridize)
    with pytest.raises(mx.MXNetError, match="over 2 devices.*one rank for each device"), mx.autograd.record():
        net(x)
    np.testing.assert_allclose(net(x).asnumpy(), x.asnumpy(), rtol=1e-4)


def test_a_module_refuses_to_train_sync_batch_norm_on_several_devices():
    module = mx.mod.Module(
        mx.sym.contrib.SyncBatchNorm(mx.sym.var("data")), label_names=None, context=[mx.cpu(0), mx.cpu(1)]
    )
    module.bind([("data", (4, 1))])
    module.init_params()
    module.forward(batch := mx.io.DataBatch([mx.nd.ones((4, 1))]), is_train=False)
    with pytest.raises(mx.MXNetError, match="over 2 devices"):
        module.forward(batch)


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ("SLURM_STEP_NUM_TASKS=4 SLURM_NTASKS=4 SLURM_PROCID=0", 4),
        ("SLURM_NTASKS=4 SLURM_PROCID=0", 1),  # the batch script itself
        ("SLURM_NTASKS=4 SLURM_PROCID=2", 3),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=2 PMI_SIZE=2", 2),  # mpiexec within an allocation
        ("SLURM_STEP_NUM_TASKS=4 MXGLUON_INDEPENDENT_RANKS=1", 1),
        ("WORLD_SIZE=2 RANK=0", 2),
        ("WORLD_SIZE=2", 1),
        ("PMIX_RANK=1", 2),
    ],
)
def test_the_size_of_a_job_is_that_of_its_innermost_launcher(variables, size, monkeypatch):
    monkeypatch.setattr(job.os, "environ", dict(x.split("=") for x in variables.split()))
    assert job._announced()[0] == size
