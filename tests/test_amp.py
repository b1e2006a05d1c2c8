"""Mixed precision and loss scaling."""

import numpy
import pytest

import mxgluon as mx
from mxgluon import amp, autograd, gluon, nd
from mxgluon._core.engine import CachedFunction
from tests.support.op_table.case import floats


@pytest.fixture(autouse=True)
def back_to_float32(monkeypatch):
    monkeypatch.setattr(amp, "_amp_initialized", False)
    yield
    CachedFunction.set_product_dtype(None)


def dense(active):
    net = gluon.nn.Dense(3, use_bias=False, in_units=4)
    net.initialize()
    net.hybridize(active)
    return net


@pytest.mark.parametrize("active", [False, True])
def test_products_are_rounded_to_half_precision_even_if_already_compiled(active):
    net, x = dense(active), floats(2, 4)
    net(nd.array(x))
    amp.init()
    operands = [array.astype("float16").astype("float32") for array in (x, net.weight.data().asnumpy().T)]
    y = net(nd.array(x)).asnumpy()
    assert y.dtype == "float32"
    numpy.testing.assert_array_equal(y, y.astype("float16"))
    numpy.testing.assert_allclose(y, numpy.dot(*operands), rtol=1e-3)


def step(net, trainer, size):
    before = net.weight.data().asnumpy()
    with autograd.record(), amp.scale_loss(net(nd.ones((1, 4))) * size, trainer) as loss:
        loss.backward()
    trainer.step(1)
    return before - net.weight.data().asnumpy()


def test_scaling_keeps_a_tiny_gradient_and_skips_an_overflow():
    amp.init()
    net = dense(True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e8})
    with pytest.raises(mx.MXNetError, match="init_trainer"):
        step(net, trainer, 1)
    amp.init_trainer(trainer)
    assert not step(net, trainer, 10).any()
    assert trainer._amp_loss_scaler.loss_scale == 2**15
    numpy.testing.assert_allclose(step(net, trainer, 1e-8), 1, rtol=1e-3)
