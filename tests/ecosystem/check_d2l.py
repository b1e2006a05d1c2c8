"""The library of the book Dive into Deep Learning: a CNN and a Transformer train."""

import numpy
import pytest


@pytest.fixture
def d2l(mx):
    mx.npx.set_np()
    from d2l import mxnet as d2l

    yield d2l
    mx.npx.reset_np()


def test_a_cnn_trains(mx, d2l, fill, same_as_mxnet):
    nn, random = mx.gluon.nn, numpy.random.RandomState(0)
    labels = random.randint(0, 4, 64)
    images = (random.normal(size=(64, 1, 8, 8)) + labels[:, None, None, None]).astype("float32")
    data = d2l.load_array((mx.np.array(images), mx.np.array(labels, "float32")), 16, is_train=False)
    net = nn.Sequential()
    net.add(nn.Conv2D(4, 3), d2l.Residual(4), nn.GlobalAvgPool2D(), nn.Dense(4))
    net.initialize()
    net(mx.np.array(images))
    fill(net)
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.2})
    losses = [
        d2l.train_epoch_ch3(net, data, mx.gluon.loss.SoftmaxCrossEntropyLoss(), trainer)[0] for _ in range(4)
    ]
    assert losses[-1] < losses[0]
    same_as_mxnet(losses, [d2l.evaluate_accuracy_gpu(net, data)], tolerance=5e-3)


def test_a_transformer_trains(mx, d2l, fill, same_as_mxnet):
    tokens = mx.np.array(numpy.random.RandomState(0).randint(0, 10, (8, 6)))
    lengths = mx.np.array([6, 5, 4, 3] * 2)
    net = mx.gluon.nn.Sequential()
    net.add(d2l.TransformerEncoder(10, 16, 32, 2, 2, 0), mx.gluon.nn.Dense(10, flatten=False))
    net.initialize()
    net[1](net[0](tokens, lengths))
    fill(net)
    net.hybridize()
    trainer, losses = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01}), []
    for _ in range(10):
        with mx.autograd.record():
            loss = d2l.MaskedSoftmaxCELoss()(net[1](net[0](tokens, lengths)), tokens, lengths)
        loss.backward()
        d2l.grad_clipping(net, 1)
        trainer.step(8)
        losses.append(float(loss.mean()))
    assert losses[-1] < losses[0] / 2
    same_as_mxnet(losses, tolerance=5e-3)
