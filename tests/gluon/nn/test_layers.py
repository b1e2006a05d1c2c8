"""The layers that have no recorded result from MXNet, which lacks them or cannot run them on a CPU."""

import numpy as np
import pytest

from mxgluon import gluon, nd
from mxgluon.gluon import nn
from tests.support.gluon_nets import backward, close, every_mode, floats, ready, value


@every_mode
@pytest.mark.parametrize(
    "make, reference",
    [
        (nn.RMSNorm, lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)),
        (nn.SiLU, lambda x: x / (1 + np.exp(-x))),
        (lambda: nn.GELU("tanh"), lambda x: x / 2 * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3)))),
        (nn.SELU, lambda x: 1.05070099 * np.where(x > 0, x, 1.67326324 * np.expm1(x))),
        (nn.BatchNormReLU, lambda x: np.maximum(x - x.mean(0), 0) / np.sqrt(x.var(0) + 1e-5)),
        (nn.SyncBatchNorm, lambda x: (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)),
        (lambda: nn.HybridLambda(lambda x: x * 2), lambda x: x * 2),
        (lambda: nn.HybridLambda(lambda F, *xs: F.tanh(xs[0])), np.tanh),
        (lambda: nn.Lambda("tanh"), np.tanh),
    ],
)
def test_a_layer_follows_its_formula(make, reference, mode):
    x = floats(5, 3)
    x.attach_grad()
    close(backward(ready(make(), mode), x), reference(value(x)))


@every_mode
@pytest.mark.parametrize("kind", [nn.Conv2D, nn.Conv2DTranspose])
def test_channels_last_is_channels_first_transposed(kind, mode):
    first, last, x = (
        ready(kind(4, (2, 3), groups=2)),
        ready(kind(4, (2, 3), groups=2, layout="NHWC"), mode),
        floats(2, 6, 4, 5),
    )
    expected = first(x)
    last.weight.set_data(first.weight.data().transpose((0, 2, 3, 1)))
    close(last(x.transpose((0, 2, 3, 1))), expected.transpose((0, 2, 3, 1)))


@every_mode
def test_concatenate_joins_its_branches_and_can_be_sliced(mode):
    net, x = gluon.contrib.nn.HybridConcurrent(axis=0), floats(2, 3)
    net.add(nn.Identity(), nn.Activation("relu"), nn.Identity())
    close(ready(net[:2], mode)(x), np.concatenate([value(x), np.maximum(value(x), 0)]))


@every_mode
@pytest.mark.parametrize("name", ["DeformableConvolution", "ModulatedDeformableConvolution"])
def test_a_deformable_convolution_starts_as_a_plain_one(name, mode):
    layer, x = ready(getattr(gluon.contrib.cnn, name)(4, 3, padding=1), mode), floats(2, 3, 5, 5)
    y = layer(x)
    close(
        y,
        nd.Convolution(
            x, layer.deformable_conv_weight.data(), kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True
        ),
    )


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: nn.Conv2D(4, (3, 3, 3)), "kernel_size"),
        (lambda: nn.Conv2D(4, 3, groups=3), "3 groups"),
        (lambda: nn.MaxPool2D(layout="NCW"), "NCHW or NHWC"),
        (lambda: nn.Dropout(1.5), "0 to 1"),
        (lambda: nn.HybridLambda("no_such_operator"), "no_such_operator"),
    ],
)
def test_a_bad_setting_is_refused_when_the_layer_is_made(make, message):
    with pytest.raises(ValueError, match=message):
        make()
