"""Threads share blocks, but no activations and no scopes."""

import concurrent.futures
import sys
import threading

import mxgluon as mx
from tests.support.engine import assert_close, convnet, counted, every_flag, hybridized, sample


def in_threads(function, items):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        return list(threads.map(function, items))


@every_flag
def test_threads_can_share_a_block_from_its_first_call(flags):
    net, inputs = convnet(16, **flags), [sample(1 + i % 3, 3, 40, 40, seed=i) for i in range(24)]
    eager = convnet(16, active=False)
    for y, x in zip(in_threads(net, inputs), inputs):
        assert_close(y, eager(x))
    assert counted(net, "compilations") == 1


@every_flag
def test_threads_can_differentiate_one_block_at_once(flags):
    def gradient(net, seed):
        x = sample(2, 3, 40, 40, seed=seed)
        x.attach_grad()
        with mx.autograd.record(train_mode=False):
            y = net(x)
        return mx.autograd.grad(y, [x])[0]

    net = convnet(16, **flags)
    for seed, found in enumerate(in_threads(lambda seed: gradient(net, seed), range(12))):
        assert found.tolist() == gradient(net, seed).tolist()


def test_python_runs_in_other_threads_during_a_sizeable_kernel():
    x, interval = sample(300, 300), sys.getswitchinterval()
    x @ x
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    # With no switches forced, the other thread runs only if this one lets go of the lock.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(5000):
            if not ran:
                x @ x
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_scopes_belong_to_their_thread():
    def scopes(_=None):
        modes = mx.autograd.is_recording(), mx.autograd.is_training(), mx.is_np_shape(), mx.is_np_array()
        return *modes, mx.nd.ones(1).context, mx.name.current().get("given", "hint")

    with mx.autograd.record(), mx.np_shape(), mx.np_array(), mx.cpu(1), mx.name.Prefix("outer_"):
        assert scopes() == (True, True, True, True, mx.cpu(1), "outer_given")
        assert in_threads(scopes, [0]) == [(False, False, False, False, mx.cpu(0), "given")]


def test_a_trace_in_one_thread_does_not_capture_another():
    def function(x):
        return x + in_threads(lambda _: (mx.np.ones(2) * 3).sum().item(), [0])[0]

    assert hybridized(function)(mx.np.zeros(1)).item() == 6
