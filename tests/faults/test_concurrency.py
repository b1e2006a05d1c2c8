"""Many threads, other processes and other libraries, each with our own threads at work too."""

import faulthandler
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxgluon as mx
from tests.support.engine import FLAGS, assert_close, convnet, hybridized, sample
from tests.support.isolation import BESIDE, run_alone, run_python

MODES = [{"active": False}, *FLAGS.values()]


def race(work, count=8):
    start = threading.Barrier(count)

    def run(i):
        start.wait()
        return work(i)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def share_one_block():
    sys.setswitchinterval(1e-5)
    inputs = [sample(1 + i % 3, 3, 40, 36 + i % 2, seed=i) for i in range(8)]

    def results(net, i):
        x = inputs[i].copy()
        x.attach_grad()
        y = net(x)
        with mx.autograd.record(train_mode=False):
            z = net(x)
        return y, mx.autograd.grad(z, [x])[0]

    eager = convnet(16, active=False)
    for flags in MODES:
        net = convnet(16, **flags)
        found = race(lambda i, net=net: [results(net, i) for _ in range(3)])
        for i, rounds in enumerate(found):
            assert_close(rounds[0][0], eager(inputs[i]))
            expected = [y.tolist() for y in results(net, i)]
            assert all([y.tolist() for y in pair] == expected for pair in rounds)


@pytest.mark.parametrize("threads", [1, 3])
def test_eight_threads_share_a_block_from_its_first_call(threads):
    run_alone(share_one_block, threads=threads)


def fail_in_some_threads():
    table = sample(2000, 64)
    net = hybridized(lambda table, rows: mx.np.tanh(mx.np.exp(table)[rows]).sum(axis=0), static_alloc=True)
    rows = mx.np.arange(2000, dtype="int64")
    expected = np.tanh(np.exp(table.asnumpy())).sum(axis=0)

    def work(i):
        for turn in range(12):
            if i == 0:
                mx.set_num_threads(1 + turn % 4)
            if (i + turn) % 3:
                assert_close(net(table, rows), expected)
            else:
                with pytest.raises(IndexError):
                    net(table, rows + 1)

    race(work)


def test_errors_and_new_thread_counts_leave_the_other_threads_alone():
    run_alone(fail_in_some_threads, threads=3)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_no_sum_is_lost_when_threads_add_to_one_gradient(stype):
    table, rows = mx.nd.ones((400, 400)), mx.nd.arange(400)
    table.attach_grad("add", stype)

    def work(_):
        for _ in range(10):
            with mx.autograd.record():
                y = mx.nd.Embedding(
                    rows, table, input_dim=400, output_dim=400, sparse_grad=stype != "default"
                )
            y.backward()

    race(work)
    assert np.unique(table.grad.asnumpy()).tolist() == [80]


def share_weights():
    first, x = convnet(16, active=False), sample(2, 3, 24, 24)

    def serve(_):
        net = convnet(16, **FLAGS["static_shape"])
        net.share_parameters(first._collect_params_with_prefix())
        return [net(x) for _ in range(3)][-1]

    first[3].weight.set_data(first[3].weight.data() * 2)
    for y in race(serve):
        assert_close(y, first(x))


def test_blocks_in_several_threads_share_weights_while_they_are_first_packed():
    run_alone(share_weights, threads=2)


def fork_amid_calls():
    net, eager, x = convnet(16), convnet(16, active=False), sample(4, 3, 48, 48)
    expected, tracing, done = eager(x).asnumpy(), threading.Event(), threading.Event()

    def slow_to_trace(x):
        if not tracing.is_set():
            tracing.set()
            done.wait()
        return x + 1

    def serve():
        while not done.is_set():
            assert_close(net(x), expected)

    slow = hybridized(slow_to_trace)
    assert_close(net(x), expected)  # It imports `numpy.testing`, and no import survives a fork halfway.
    with ThreadPoolExecutor(3) as threads:
        others = [threads.submit(serve), threads.submit(serve), threads.submit(slow, x)]
        tracing.wait()
        statuses = []
        for _ in range(3):
            if (child := os.fork()) == 0:
                faulthandler.dump_traceback_later(60, exit=True)
                try:
                    net[3].weight.set_data(net[3].weight.data())  # It must be packed again.
                    assert_close(net(x), expected)
                    assert_close(slow(x), x + 1)
                    os._exit(0)
                finally:
                    os._exit(1)
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
        for other in others:
            other.result()
    assert statuses == [0, 0, 0]


def test_a_child_computes_although_other_threads_were_running_and_tracing_at_the_fork():
    run_alone(fork_amid_calls, threads=3)


def call_in_workers():
    net, x = convnet(16, **FLAGS["static_shape"]), sample(2, 3, 40, 40)
    expected = net(x)
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as workers:
            assert workers.apply_async(net, (x,)).get(120).tolist() == expected.tolist()
        assert net(x).tolist() == expected.tolist()


def test_a_block_that_has_run_gives_the_same_in_a_forked_or_spawned_worker():
    run_alone(call_in_workers, threads=2)


@pytest.mark.parametrize("order", ["mxgluon, sklearn.cluster", "sklearn.cluster, mxgluon"])
def test_scikit_learn_works_in_the_same_process(order):
    theirs = "sklearn.cluster.KMeans(1, n_init=1).fit(table).cluster_centers_[0]"
    done = run_python(BESIDE.format(order=order, column_means=theirs), threads=2)
    assert (done.returncode, done.stderr) == (0, "")


AT_EXIT = """
import threading, time
import mxgluon as mx
from tests.support.engine import convnet, sample

net, x, started = convnet(16, static_alloc=True), sample(2, 3, 48, 48), threading.Semaphore(0)
with mx.autograd.record():
    unfinished = net(x)
net.cycle = [unfinished, mx.autograd.record(), lambda: net]
shared = mx.np.from_dlpack(x.asnumpy()), x.copy().__dlpack__()
batches = iter(mx.gluon.data.DataLoader(list(range(64)), batch_size=2, num_workers=1))
prefetched = mx.io.PrefetchingIter(mx.io.NDArrayIter(x.asnumpy()))
next(batches), next(prefetched)

def train():
    with mx.autograd.record(train_mode=False):
        net(x).backward()

def compile_anew():
    convnet(2)(x)

class Slow(mx.autograd.Function):
    def forward(self, x):
        return x + 1

    def backward(self, gradient):
        time.sleep(0.0001)
        return gradient

def run_python_in_backward(x=mx.nd.ones(1)):
    x.attach_grad()
    with mx.autograd.record():
        y = Slow()(Slow()(x))
    y.backward()

def for_ever(work):
    work()
    started.release()
    while True:
        work()

for work in lambda: net(x), train, compile_anew, run_python_in_backward:
    threading.Thread(target=for_ever, args=[work], daemon=True).start()
    started.acquire()
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_exit_is_silent_with_arrays_loaders_and_busy_threads_alive(threads):
    done = run_python(AT_EXIT, threads)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_thread_that_outlives_the_main_one_can_load_modules():
    late = "threading.main_thread().join(), mx.gluon.nn, mx.gluon.data.vision, mx.io, mx.image, mx.mod"
    done = run_python(f"import threading, mxgluon as mx; threading.Thread(target=lambda: ({late})).start()")
    assert (done.returncode, done.stderr) == (0, "")
