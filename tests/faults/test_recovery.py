"""After Ctrl-C, an exception or a failed allocation, a block goes on as if nothing had happened."""

import contextlib
import itertools
import os
import resource
import signal
import sys
import threading
import time

import pytest

import mxgluon as mx
from mxgluon import autograd, gluon
from tests.support.engine import assert_close, eager_and_every_flag, hybridized, sample, variable
from tests.support.isolation import cap_memory, run_alone

X = sample(4, 3)


def model(**flags):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(3), gluon.nn.BatchNorm(), gluon.nn.Dropout(0.1))
    net.initialize()
    net.hybridize(**flags)
    return net, gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9, "learning_rate": 1e-4})


def step(net, trainer):
    with autograd.record():
        loss = mx.np.square(net(X) - 1).mean()
    loss.backward()
    trainer.step(1)


def assert_usable(net, trainer):
    assert not (autograd.is_recording() or autograd.is_training() or mx.is_np_array() or mx.is_np_shape())
    dense, norm = net[0], net[1]
    net(X)
    before = norm.beta.data().asnumpy()
    step(net, trainer)
    assert (norm.beta.data().asnumpy() != before).any()
    weight, bias, gamma, beta, mean, var = (
        x.data().asnumpy() for block in (dense, norm) for x in block.collect_params().values()
    )
    assert_close(net(X), (X.asnumpy() @ weight.T + bias - mean) / (var + 1e-5) ** 0.5 * gamma + beta)


def interrupted(work, moment, counts=lambda frame: True):
    """Raises KeyboardInterrupt in `work` at one of the moments when Python looks for signals: as a function
    starts, and as a native one returns. Gives the number of moments that passed.
    """
    moments = itertools.count()

    def watch(frame, event, _):
        if event in ("call", "c_return") and counts(frame) and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        try:
            sys.setprofile(watch)
            work()
        finally:
            sys.setprofile(None)
    except KeyboardInterrupt as error:
        sys.last_value = error  # As at a prompt, where it keeps unfinished generators alive.
    return next(moments)


def interrupt_everywhere(active, first, count):
    step(*model(active=active))
    pair = model(active=active)
    if not first:
        step(*pair), step(*pair)
    moments = interrupted(lambda: step(*pair), -1)
    for moment in range(0, moments, max(1, moments // count)):
        pair = model(active=active) if first else pair
        interrupted(lambda pair=pair: step(*pair), moment)
        print("at moment", moment)
        assert_usable(*pair)


@pytest.mark.parametrize("active", [False, True], ids=["eager", "hybridized"])
@pytest.mark.parametrize(("first", "count"), [(True, 20), (False, 1000)], ids=["first step", "later step"])
def test_ctrl_c_at_any_moment_of_a_step_leaves_the_model_usable(active, first, count):
    run_alone(interrupt_everywhere, active, first, count)


def traced_work(folder):
    net = gluon.nn.Dense(2)
    net.initialize()
    net(X)
    net.hybridize()
    with mx.util.np_array():
        net(X)
    net.export(f"{folder}/net")
    net(mx.sym.var("data")).infer_shape(data=X.shape)


def interrupt_each_scope(folder):
    """Once at each place that enters or leaves a `with` block that is written in Python."""

    def first_at_its_place(frame):
        if frame.f_code.co_name not in ("__enter__", "__exit__"):
            return False
        place = frame.f_lineno, frame.f_code, frame.f_back.f_code, frame.f_back.f_lineno
        return place not in seen and not seen.add(place)

    seen = set()
    traced_work(folder)
    while interrupted(lambda: traced_work(folder), 0, first_at_its_place):
        assert (X + 1).asnumpy().shape == X.shape and not mx.is_np_array()
        assert gluon.nn.Dense(1).name.rstrip("0123456789") == "dense"
        assert mx.sym.sin(mx.sym.var("x")).name.startswith("sin")
        traced_work(folder)
        assert len(mx.nd.load(f"{folder}/net-0000.params")) == 2
        os.remove(f"{folder}/net-0000.params")
    assert seen
    assert_usable(*model())


def test_ctrl_c_at_the_edge_of_a_scope_leaves_the_thread_outside_it(tmp_path):
    run_alone(interrupt_each_scope, str(tmp_path))


class Slow(mx.io.NDArrayIter):
    def next(self):
        time.sleep(0.001)
        return super().next()


def interrupt_threads_everywhere():
    batches = mx.io.PrefetchingIter(Slow(X.asnumpy(), batch_size=2))
    loader = gluon.data.DataLoader(X.asnumpy(), 2, num_workers=2, thread_pool=True)

    def one_pass():
        batches.reset()
        return [batch.data[0] for batch in batches]

    for work in one_pass, lambda: list(loader):
        for moment in range(interrupted(work, -1)):
            with contextlib.suppress(RuntimeError):  # `Thread.start` may report the interrupt as this.
                interrupted(work, moment)
            assert [x for batch in work() for x in batch.tolist()] == X.tolist()


def test_ctrl_c_at_any_moment_blocks_neither_the_threads_that_work_ahead_nor_the_exit():
    run_alone(interrupt_threads_everywhere)


def train_until_signalled():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pair, large = model(static_alloc=True), sample(300, 300)
    step(*pair), large @ large
    for delay in range(10):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.01 + delay / 1000, os.kill, [os.getpid(), signal.SIGINT]).start()
            while True:
                step(*pair)
                large @ large
        assert_usable(*pair)


def test_a_real_sigint_stops_training_which_can_then_go_on():
    run_alone(train_until_signalled, threads=2)


class Faulty(autograd.Function):
    """Doubles its input, or raises in the phase that `failing` names."""

    failing = None

    def forward(self, x):
        return self._doubled(x, "forward")

    def backward(self, gradient):
        return self._doubled(gradient, "backward")

    def _doubled(self, x, phase):
        if phase == self.failing:
            raise ZeroDivisionError(phase)
        return x * 2


@eager_and_every_flag
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_an_exception_between_two_calls_of_a_block_leaves_it_usable(phase, flags):
    net, x = hybridized(lambda x: mx.np.sin(mx.np.sin(x) @ mx.np.ones((3, 3))), **flags), variable(4, 3)

    def gradient(failing=None):
        function = Faulty()
        function.failing = failing
        with autograd.record():
            y = net(function(net(x)))
        y.backward()
        return x.grad.tolist()

    expected = gradient()
    for _ in range(3):
        with pytest.raises(ZeroDivisionError, match=phase):
            gradient(phase)
        assert not autograd.is_recording() and gradient() == expected


@eager_and_every_flag
def test_an_exception_halfway_through_the_first_forward_leaves_the_block_usable(flags):
    net, trainer = model(**flags)

    def fail(*_):
        raise ZeroDivisionError

    hook = net[1].register_forward_pre_hook(fail)
    with pytest.raises(ZeroDivisionError):
        step(net, trainer)
    hook.detach()
    assert_usable(net, trainer)


@eager_and_every_flag
@pytest.mark.parametrize("scope", [autograd.pause, autograd.record])
@pytest.mark.parametrize("impossible", ["result", "intermediate"])
def test_an_impossible_allocation_is_a_memory_error_and_the_next_call_works(impossible, scope, flags):
    def function(x):
        cube = mx.np.cumsum(mx.np.broadcast_to(x, (x.size, x.size, x.size)), axis=0)
        return cube if impossible == "result" else cube[-1, -1]

    net, small, large = hybridized(function, **flags), variable(3), variable(2**18)
    for _ in range(2):
        with scope():
            with pytest.raises(MemoryError):
                net(large)
            assert_close(net(small), function(small))


def compile_with_no_room():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(32, 3), gluon.nn.MaxPool2D(), gluon.nn.Conv2DTranspose(8, 2, 2))
    net.initialize()
    net.hybridize()

    def train(x):
        with autograd.record():
            y = net(x)
        y.backward()
        return y

    small, large = sample(2, 3, 8, 8), sample(2, 3, 40, 40)
    train(small)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    cap_memory(1 << 17)
    with contextlib.suppress(MemoryError):
        train(large)
    resource.setrlimit(resource.RLIMIT_AS, limits)
    found = train(large)
    net.hybridize(False)
    assert_close(found, net(large))


@pytest.mark.unsanitized("it cannot run with so little memory")
def test_a_block_is_usable_after_memory_ran_out_while_its_kernels_were_made():
    run_alone(compile_with_no_room)
