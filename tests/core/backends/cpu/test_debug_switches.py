"""MXNET_ONEDNN_DEBUG, MXGLUON_POISON and MXGLUON_GUARD_PAGES."""

import ctypes
import re

import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd, nd
from mxgluon._core.engine import CachedFunction
from mxgluon._core.engine.compiling import assemble
from mxgluon.gluon import nn
from tests.support.check_zoo import infer_and_train
from tests.support.engine import (
    assert_close,
    convnet,
    eager_and_every_flag,
    every_flag,
    hybridized,
    kernels,
    sample,
    variable,
)
from tests.support.mixed_precision import back_to_float32  # noqa: F401


@pytest.fixture
def switch(monkeypatch):
    """Sets a variable.

    Plans read it as they are made, so those of other tests are dropped, before and after.
    """

    def forget():
        for function in list(CachedFunction._instances):
            function.clear()

    yield lambda name, value="1": (monkeypatch.setenv(name, value), forget())
    forget()


@pytest.fixture
def checked(switch):
    switch("MXNET_ONEDNN_DEBUG")


def train(net, x):
    with autograd.record():
        y = net(x)
    y.backward(sample(*y.shape, seed=1).as_nd_ndarray())
    return y


def every_kernel():
    net = nn.HybridSequential()
    net.add(
        nn.Conv2D(16, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(16, 3, groups=16), nn.MaxPool2D()
    )
    net.add(nn.Dropout(0.5), nn.Dense(8), nn.LayerNorm(), nn.HybridLambda(lambda F, x: F.softmax(F.sin(x))))
    net.initialize()
    net.hybridize()
    return net


@pytest.mark.parametrize(
    ("kernel", "origin"),
    [
        ("conv", "Convolution in net[0] (Conv2D)"),
        ("conv_grad_data", "Convolution in net[3] (Conv2D)"),
        ("conv_grad_weight", "Convolution in net[3] (Conv2D)"),
        ("matmul", "FullyConnected in net[6] (Dense)"),
        ("batch_norm", "BatchNorm in net[1] (BatchNorm)"),
        ("batch_norm_grad", "BatchNorm in net[1] (BatchNorm)"),
        ("layer_norm", "LayerNorm in net[7] (LayerNorm)"),
        ("layer_norm_grad", "LayerNorm in net[7] (LayerNorm)"),
        ("pool", "Pooling in net[4] (MaxPool2D)"),
        ("pool_grad", "Pooling in net[4] (MaxPool2D)"),
        ("softmax", "softmax in net[8] (HybridLambda)"),
        ("softmax_grad", "softmax in net[8] (HybridLambda)"),
        ("random_uniform", "Dropout in net[5] (Dropout)"),
        ("fused", "Convolution in net[0] (Conv2D)"),
    ],
)
def test_a_planted_fault_is_caught_and_placed(checked, switch, kernel, origin):
    net, x = every_kernel(), sample(2, 3, 12, 12).as_nd_ndarray()
    train(net, x)
    switch("MXGLUON_PLANT_FAULT", kernel)
    message = rf"{re.escape(origin)}: the kernel {kernel} .* largest error is \d.* outputs: float32 \(\d"
    with pytest.raises(mx.MXNetError, match=message):
        train(net, x)


@pytest.mark.parametrize("name", ["MXNET_MKLDNN_DEBUG", "MXNET_ONEDNN_DEBUG"])
def test_stale_packed_weights_are_caught_under_either_name(switch, name):
    net, x = nn.Dense(64, in_units=64), sample(64, 64)
    net.initialize()
    net.hybridize()

    def call_twice():
        net(x)
        # Behind the back of the version counter, so that the packed copy is not made again.
        ctypes.c_float.from_address(net.weight.data()._address).value += 0.01
        net(x)

    switch(name, "0")
    call_twice()
    switch(name)
    with pytest.raises(mx.MXNetError, match=r"FullyConnected in net \(Dense\).*float32 \(64, 64\)"):
        call_twice()


def test_an_eager_fault_names_its_block_too(checked, switch):
    net = convnet(active=False)
    switch("MXGLUON_PLANT_FAULT", "matmul")
    with pytest.raises(mx.MXNetError, match=re.escape("FullyConnected in net[7] (Dense)")):
        net(sample(1, 3, 8, 8))
    switch("MXGLUON_PLANT_FAULT", "conv_grad_weight")
    with pytest.raises(mx.MXNetError, match="^" + re.escape("Convolution in net[3] (Conv2D): the kernel")):
        train(net, sample(1, 3, 8, 8).as_nd_ndarray())


@eager_and_every_flag
@pytest.mark.parametrize("name", ["MXNET_ONEDNN_DEBUG", "MXGLUON_POISON", "MXGLUON_GUARD_PAGES"])
def test_views_writes_and_added_gradients_give_the_same_bits(switch, name, flags):
    def function(x, w, state):
        state[1:] = state[:-1] * 0.5 + 1
        y = mx.np.dot(x[::-1, ::2].T, w[:, 1:]) + x[0, :1]
        y += mx.np.tanh(y)
        return mx.npx.softmax(y, axis=0) * state.sum(), y[:0].sum(axis=0)

    def results():
        net, state = hybridized(function, **flags), sample(5)
        x, w = variable(40, 64, grad_req="add"), variable(40, 33, grad_req="add")
        for _ in range(2):
            with autograd.record():
                y, empty = net(x, w, state)
                loss = (y * y).sum()
            loss.backward(retain_graph=True), loss.backward()
        return [array.asnumpy().tobytes() for array in (y, empty, x.grad, w.grad, state)]

    expected = results()
    switch(name)
    assert results() == expected


LAYERS = {
    "winograd": lambda: nn.Conv2D(64, 3, padding=1, activation="relu"),
    "strided": lambda: nn.Conv2D(8, 3, strides=2, padding=1, activation="relu"),
    "pointwise": lambda: nn.Conv2D(8, 1, activation="tanh"),
    "depthwise": lambda: nn.Conv2D(64, 3, padding=1, groups=64),
    "dense": lambda: nn.Dense(4, activation="relu"),
    "max": lambda: nn.MaxPool2D(3, 2, 1),
    "average": lambda: nn.AvgPool2D(3, 2, 1),
    "batch_norm": nn.BatchNorm,
    "layer_norm": nn.LayerNorm,
    "softmax": lambda: nn.HybridLambda(lambda F, x: F.log_softmax(x) + F.softmax(x, axis=1)),
    "loop": lambda: nn.HybridLambda(
        lambda F, x: F.where(F.exp(x) > 1, F.tanh(x), F.sigmoid(x)).sum(axis=(0, 2))
    ),
    "gelu": nn.GELU,
}


def with_one(value):
    return lambda x: np.where(np.arange(x.size).reshape(x.shape) == 1000, value, x)


DATA = {
    "nan": with_one(np.nan),
    "infinity": with_one(np.inf),
    "minus infinity": with_one(-np.inf),
    "outlier": with_one(1e6),
    "huge": lambda x: x * 1e30,
    "tiny": lambda x: x * 1e-7,
    "denormal": lambda x: x * 1e-39,
    "ties": np.round,
    "zeros": np.zeros_like,
    "constant": lambda x: np.full_like(x, 0.1),
    "far from zero": lambda x: x + 1000,
    "saturated": lambda x: x - 6,
}


@pytest.mark.parametrize("layer", LAYERS)
def test_hard_data_raises_no_false_alarm(checked, layer):
    net = LAYERS[layer]()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    for change in DATA.values():
        x = nd.array(change(sample(2, 64, 12, 12).asnumpy()))
        x.attach_grad()
        assert net(x).shape == train(net, x).shape


@pytest.mark.parametrize("layer", ["winograd", "strided", "depthwise", "dense", "batch_norm"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_raises_no_false_alarm(checked, layer, value):
    net, x = LAYERS[layer](), variable(2, 64, 12, 12).as_nd_ndarray()
    net.initialize()
    net.hybridize()
    net(x)
    next(iter(net.collect_params().values())).data().reshape(-1)[0] = value
    assert net(x).shape == train(net, x).shape


def test_attention_with_a_bool_mask_is_checked(checked, switch):
    q, k, v = (sample(2, 4, 40, 16, seed=seed) for seed in range(3))
    mask = mx.np.array(np.tri(40, k=-1, dtype=bool))
    net = hybridized(lambda q, k, v, mask: mx.npx.masked_softmax(q @ k.swapaxes(-1, -2), mask) @ v)
    assert kernels(net, q, k, v, mask) == ["attention"]
    switch("MXGLUON_PLANT_FAULT", "attention")
    with pytest.raises(mx.MXNetError, match="the kernel attention"):
        net(q, k, v, mask[::-1])


@pytest.mark.parametrize("hidden", [-1e4, -1e9, -np.inf])
def test_masked_attention_is_checked_without_false_alarm(checked, switch, hidden):
    def attend(q, k, v, mask):
        return mx.npx.softmax(q @ k.swapaxes(-1, -2) * 0.25 + mask) @ v

    q, k, v = (3 * sample(2, 4, 40, 16, seed=seed) for seed in range(3))
    mask = mx.np.array(np.triu(np.full((40, 40), hidden, "float32")))  # The first row sees nothing.
    net = hybridized(attend)
    assert kernels(net, q, k, v, mask) == ["attention"]
    switch("MXGLUON_PLANT_FAULT", "attention")
    with pytest.raises(mx.MXNetError, match="the kernel attention"):
        net(q, k, v, mask[::-1])


@pytest.mark.parametrize("kind", [mx.gluon.rnn.LSTM, mx.gluon.rnn.GRU])
def test_a_recurrent_layer_is_checked_over_a_long_sequence(checked, switch, kind):
    net, x = kind(48, bidirectional=True), sample(200, 3, 16).as_nd_ndarray()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    assert_close(train(net, x).asnumpy(), net(x).asnumpy())
    switch("MXGLUON_PLANT_FAULT", "recurrent")
    with pytest.raises(mx.MXNetError, match="the kernel recurrent .* in float64"):
        net(x)


def test_long_sums_that_cancel_raise_no_false_alarm(checked):
    half = np.abs(sample(3, 200_000).asnumpy())
    x = nd.array(np.concatenate([half, -half], axis=1))
    assert abs(x.sum(axis=1).asnumpy()).max() < 1
    assert abs(nd.dot(x, nd.ones((400_000, 2))).asnumpy()).max() < 50


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet18_v2", 32),
        ("mobilenet0.25", 64),
        ("mobilenetv2_0.25", 64),
        ("squeezenet1.1", 224),
    ],
)
def test_models_infer_and_train_with_both_switches_on(checked, switch, name, size):
    """`check_zoo.py` does this for the whole zoo."""
    switch("MXGLUON_POISON")
    assert np.isfinite(infer_and_train(name, size))


@pytest.mark.parametrize(
    ("name", "layers", "size"),
    [("alexnet", 8, 64), ("vgg11_bn", 11, 16), ("densenet121", 6, 32), ("inceptionv3", 8, 75)],
)
def test_the_first_stages_of_the_large_families_pass_too(checked, name, layers, size):
    net = mx.gluon.model_zoo.vision.get_model(name).features[:layers]
    net.initialize(mx.init.Xavier())
    net.hybridize()
    x = sample(2, 3, size, size).as_nd_ndarray()
    assert np.isfinite(net(x).asnumpy()).all() and np.isfinite(train(net, x).asnumpy()).all()


@pytest.mark.filterwarnings("ignore:.*no bfloat16 arithmetic")
@pytest.mark.parametrize("name", ["mobilenetv2_1.0", "resnet18_v1"])
def test_bfloat16_models_raise_no_false_alarm_even_as_their_activations_vanish(checked, name):
    mx.amp.init("bfloat16")
    net = mx.gluon.model_zoo.vision.get_model(name, classes=10)
    net.initialize()
    net.hybridize()
    x = sample(2, 3, 64, 64)
    assert all(np.isfinite(y.asnumpy()).all() for y in (net(x), train(net, x)))


@every_flag
def test_poison_spares_what_loops_and_branches_still_need(switch, flags):
    def function(x, w):
        def step(row, state):
            state = mx.npx.cond(lambda a: a.sum() > 0, mx.np.tanh, mx.np.sin, mx.np.dot(state, w) + row)
            return state * 2, state

        return mx.npx.foreach(step, mx.np.exp(x), x[0] * 3)[0].cumsum(axis=0)

    def results():
        x, w = variable(6, 8, 16), variable(16, 16)
        with autograd.record():
            y = hybridized(function, **flags)(x, w)
        y.backward()
        return np.concatenate([array.asnumpy().ravel() for array in (y, x.grad, w.grad)])

    expected = results()
    switch("MXGLUON_POISON")
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(results(), expected)


@every_flag
@pytest.mark.parametrize("shift", [(0, -1), (1, 0)], ids=["freed early", "claimed late"])
def test_poison_shows_a_buffer_that_is_used_outside_its_life(switch, monkeypatch, flags, shift):
    write = assemble.Assembler.write

    def write_wrongly(self, lifetimes, *rest):
        for buffer, (first, last) in lifetimes.items():
            if buffer.space.name == "ARENA":
                lifetimes[buffer] = [first + shift[0], last + shift[1]]
        write(self, lifetimes, *rest)

    monkeypatch.setattr(assemble.Assembler, "write", write_wrongly)
    net, x = hybridized(lambda x: mx.np.exp(x).cumsum(), **flags), sample(8)
    assert_close(net(x).asnumpy(), np.exp(x.asnumpy()).cumsum())
    switch("MXGLUON_POISON")
    assert np.isnan(net(x).asnumpy()).all()
