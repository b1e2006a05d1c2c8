import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import nd
from mxgluon.gluon.data import ArrayDataset, DataLoader, SimpleDataset

WAYS = {"inline": {}, "processes": dict(num_workers=2), "threads": dict(num_workers=2, thread_pool=True)}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def computed(function, count=12):
    return SimpleDataset(range(count)).transform(function)


def resources():
    gc.collect()
    return multiprocessing.active_children(), len(os.listdir("/dev/fd"))


@every_way
@pytest.mark.parametrize("wrap", [lambda dataset: dataset, lambda dataset: dataset.take(None)])
@pytest.mark.parametrize("module", [np, nd, mx.np], ids=["numpy", "nd", "np"])
def test_batches_keep_order_dtype_and_kind(module, wrap, way):
    images, labels = np.arange(42, dtype="float16").reshape(7, 2, 3), np.arange(7, dtype="int32")
    columns = [module.array(column, dtype=column.dtype) for column in (images, labels)]
    loader = DataLoader(wrap(ArrayDataset(*columns)), 3, **way)
    assert len(loader) == 3
    for start, batch in zip((0, 3, 6), loader, strict=True):
        for got, want in zip(batch, (images, labels), strict=True):
            assert isinstance(got, mx.np.ndarray) == (module is mx.np)
            found, wanted = got.asnumpy(), want[start : start + 3]
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_array_equal(found, wanted)


@every_way
def test_numpy_mode_gives_numpy_arrays(way):
    mx.npx.set_np()
    try:
        assert isinstance(next(iter(DataLoader(computed(float), 2, **way))), mx.np.ndarray)
    finally:
        mx.npx.reset_np()


@every_way
def test_a_seed_fixes_the_shuffle(way):
    loader = DataLoader(computed(int, 20), 5, shuffle=True, **way)
    np.random.seed(3)
    first, second = (np.concatenate([batch.asnumpy() for batch in loader]).tolist() for _ in range(2))
    assert first == np.random.RandomState(3).permutation(20).tolist()
    assert first != second and sorted(second) == list(range(20))


@every_way
def test_batches_of_any_structure_and_size_outlive_the_loader(way):
    def batchify(samples):
        return {"array": nd.ones((samples[0], 1000)) * samples[0], "rest": (samples, "text", np.ones(2))}

    sizes = [[1], [300, 5], [2], [900], [1], [40]]
    batches = list(DataLoader(computed(int, 1000), batch_sampler=sizes, batchify_fn=batchify, **way))
    for batch, indices in zip(batches, sizes, strict=True):
        assert batch["rest"][:2] == (indices, "text")
        np.testing.assert_array_equal(batch["array"].asnumpy(), np.full((indices[0], 1000), indices[0]))


def test_workers_compute_after_the_parent_and_survive_a_break():
    nd.dot(nd.ones((256, 256)), nd.ones((256, 256))).wait_to_read()
    before = resources()
    loader = DataLoader(computed(lambda i: nd.square(nd.ones((3, 128, 128)) * i)), 2, num_workers=2)
    for _ in range(3):
        assert next(iter(loader)).asnumpy()[:, 0, 0, 0].tolist() == [0, 1]
    pairs = [(a.asnumpy()[0, 0, 0, 0], b.asnumpy()[1, 0, 0, 0]) for a, b in zip(loader, loader)]
    assert pairs == [(i**2, (i + 1) ** 2) for i in range(0, 12, 2)]
    assert resources() == before


def test_workers_draw_different_numbers_that_seeds_repeat():
    dataset = computed(
        lambda i: np.array([random.random(), np.random.rand(), nd.random.uniform().asscalar()]), 4
    )

    def two_epochs(workers):
        for seed in random.seed, np.random.seed, mx.random.seed:
            seed(5)
        loader = DataLoader(dataset, 1, num_workers=workers)
        return [x for _ in range(2) for batch in loader for x in batch.asnumpy()[0]]

    draws = two_epochs(2)
    assert len(set(draws)) == 24
    assert draws == two_epochs(3)


@every_way
def test_an_error_reaches_the_caller_in_its_turn(way):
    before, seen = resources(), []
    with pytest.raises(ZeroDivisionError) as caught:
        for batch in DataLoader(computed(lambda i: 1 / (i - 4)), 2, **way):
            seen.append(batch)
    assert len(seen) == 2
    assert way is not WAYS["processes"] or "1 / (i - 4)" in str(caught.value.__cause__)
    assert resources() == before


def test_an_error_that_cannot_be_pickled_still_arrives():
    class Local(Exception):
        pass

    def fail(i):
        raise Local("the reason")

    with pytest.raises(mx.MXNetError, match="Local: the reason"):
        list(DataLoader(computed(fail), 2, num_workers=1))


def test_a_dead_or_stuck_worker_is_reported():
    before = resources()
    with pytest.raises(mx.MXNetError, match="killed by signal 9"):
        list(DataLoader(computed(lambda i: os.kill(os.getpid(), signal.SIGKILL)), 2, num_workers=2))
    with pytest.raises(TimeoutError, match="0.1 seconds"):
        list(DataLoader(computed(lambda i: time.sleep(60)), 2, num_workers=2, timeout=0.1))
    assert resources() == before


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_workers_end_with_their_parent(ending):
    script = f"""
import os
from mxgluon.gluon.data import DataLoader
batches = iter(DataLoader(range(99), 1, num_workers=2, batchify_fn=lambda _: os.getpid()))
print(next(batches), next(batches), flush=True)
{ending}
"""
    # The workers hold the pipes too, so this returns only once they have ended.
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (run.returncode, len(set(run.stdout.split())), run.stderr) == (0, 2, "")


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(batch_size=0),
        dict(batch_size=2, last_batch="pad"),
        dict(batch_size=2, shuffle=True, sampler=[0]),
        dict(batch_size=2, batch_sampler=[[0]]),
    ],
)
def test_contradictory_options_are_refused(options):
    with pytest.raises(ValueError, match="batch|sampler"):
        DataLoader(computed(int), **options)


def test_workers_need_no_memfd(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    (batch,) = DataLoader(np.arange(4.0), batch_size=4, num_workers=1)
    assert batch.asnumpy().tolist() == [0, 1, 2, 3]


GENERATORS = {
    "RandomState": (np.random.RandomState, lambda x: x.standard_normal()),
    "RandomState of PCG64": (lambda seed: np.random.RandomState(np.random.PCG64(seed)), lambda x: x.randn()),
    "Generator": (np.random.default_rng, lambda x: x.random()),
    "Random": (random.Random, lambda x: x.gauss(0, 1)),
}


@pytest.mark.parametrize(("make", "draw"), GENERATORS.values(), ids=GENERATORS)
def test_a_data_sets_own_generator_moves_on_and_follows_its_own_seed(make, draw):
    def epochs(seed, **options):
        own, twin, unused = make(seed), make(seed), make(seed)
        dataset = computed(lambda i: np.array([draw(own), draw(twin)]), 4)
        early = next(iter(DataLoader(dataset, 1, **options))).asnumpy()
        rows = [x.asnumpy() for _ in range(2) for x in DataLoader(dataset, 1, **options)]
        drawn, twins = np.concatenate([early, *rows]).T.tolist()
        assert drawn == twins and draw(unused) == draw(make(seed))
        return drawn

    drawn = epochs(0, num_workers=2)
    assert len(set(drawn)) == 9 and drawn == epochs(0, num_workers=3, prefetch=1)
    assert set(drawn).isdisjoint(epochs(1, num_workers=1))


def test_a_generator_for_each_sample_moves_on_too_even_if_frozen():
    own = [random.Random(0) for _ in range(300)]
    loader = DataLoader(computed(lambda i: own[i].random(), 2), 1, num_workers=2)
    gc.freeze()
    try:
        assert len({x.asscalar() for _ in range(2) for x in loader}) == 4
    finally:
        gc.unfreeze()


def test_a_key_that_the_first_sample_lacks_is_not_dropped():
    with pytest.raises(ValueError, match="same keys"):
        list(DataLoader([{"a": 1}, {"a": 2, "b": 3}], 2))


def test_a_worker_returns_empty_repeated_and_shrinking_arrays():
    def batchify(sizes):
        x = mx.np.arange(sizes[0], dtype="int64")
        return {"twice": (x, x), "empty": x[:0], "view": x[1:], "half": x.astype("bfloat16")[:3], "text": "a"}

    sizes = [30_000, 5, 9000, 4]
    loader = DataLoader(sizes, 1, batchify_fn=batchify, num_workers=1, prefetch=1)
    for size, batch in zip(sizes, loader, strict=True):
        assert [x.tolist() for x in batch["twice"]] == [list(range(size))] * 2
        assert batch["view"].tolist() == list(range(1, size)) and batch["half"].tolist() == [0, 1, 2]
        assert (batch["empty"].shape, batch["text"]) == ((0,), "a")


def test_a_worker_frees_each_batch_without_the_collector():
    def batchify(samples):
        gc.disable()
        return (x := nd.ones(1 << 18)), x._device.statistics()["live_bytes"]

    held = [size for _, size in DataLoader(range(6), 1, batchify_fn=batchify, num_workers=1)]
    assert max(held) < held[0] + (1 << 20)
