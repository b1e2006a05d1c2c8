import numpy

from .case import Case, floats, integers, positive
from .recorded import recorded


def convolve_channels_last(x, weight):
    windows = numpy.lib.stride_tricks.sliding_window_view(x, weight.shape[1:3], axis=(1, 2))
    return numpy.einsum("nhwcij,oijc->nhwo", windows, weight)


def deconvolve_with_gaps(x, weight):
    y = numpy.zeros((1, 2, 9))
    for tap in 0, 1:
        y[:, :, 2 * tap :: 3] += numpy.einsum("ncw,co->now", x, weight[:, :, tap])
    return y


def check_dropout(y):
    assert set(numpy.unique(y)) == {0, 4}
    assert abs(y.mean() - 1) < 0.35


def check_shared_dropout(y):
    assert set(numpy.unique(y)) == {0, 2}
    assert (y == y[:, :1]).all()


def pooling(shape, **attrs):
    return recorded("Pooling", [floats(*shape)], attrs)


CASES = [
    Case(
        "FullyConnected",
        [floats(2, 3, 2), floats(4, 6), floats(4)],
        dict(num_hidden=4),
        lambda x, w, b: x.reshape(2, 6) @ w.T + b,
    ),
    Case(
        "FullyConnected",
        [floats(2, 3, 2), floats(4, 2)],
        dict(num_hidden=4, no_bias=True, flatten=False),
        lambda x, w: x @ w.T,
    ),
    recorded(
        "Convolution",
        [floats(2, 2, 7), floats(3, 2, 3), floats(3)],
        dict(kernel=(3,), num_filter=3, stride=(2,)),
    ),
    recorded(
        "Convolution",
        [floats(1, 4, 5, 4), floats(2, 2, 2, 3), floats(2)],
        dict(kernel=(2, 3), num_filter=2, num_group=2, stride=(2, 1), dilate=(2, 1), pad=(1, 1)),
    ),
    recorded(
        "Convolution",
        [floats(1, 2, 3, 3, 3), floats(2, 2, 2, 2, 2)],
        dict(kernel=(2, 2, 2), num_filter=2, no_bias=True),
    ),
    Case(
        "Convolution",
        [floats(1, 4, 3, 2), floats(3, 2, 2, 2)],
        dict(kernel=(2, 2), num_filter=3, no_bias=True, layout="NHWC"),
        convolve_channels_last,
    ),
    recorded(
        "Deconvolution",
        [floats(1, 4, 2, 2), floats(4, 1, 3, 2), floats(2)],
        dict(kernel=(3, 2), num_filter=2, num_group=2, stride=(2, 2), pad=(1, 0), adj=(1, 1), no_bias=False),
    ),
    recorded(
        "Deconvolution", [floats(1, 2, 3), floats(2, 2, 2)], dict(kernel=(2,), num_filter=2, dilate=(2,))
    ),
    recorded(
        "Deconvolution",
        [floats(1, 1, 3, 3), floats(1, 1, 3, 3)],
        dict(kernel=(3, 3), num_filter=1, stride=(2, 2), target_shape=(4, 5)),
    ),
    Case(
        "Deconvolution",
        [floats(1, 2, 3), floats(2, 2, 2)],
        dict(kernel=(2,), num_filter=2, stride=(3,), dilate=(2,)),
        deconvolve_with_gaps,
    ),
    pooling((1, 2, 4, 5), kernel=(3, 3), stride=(2, 2), pad=(1, 1)),
    pooling(
        (1, 1, 4, 4), kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg", pooling_convention="full"
    ),
    pooling(
        (1, 1, 3, 3, 3),
        kernel=(2, 2, 2),
        stride=(2, 2, 2),
        pad=(1, 0, 1),
        pool_type="avg",
        count_include_pad=False,
    ),
    pooling((1, 2, 6), kernel=(3,), stride=(2,), pool_type="sum", pooling_convention="full"),
    Case(
        "Pooling",
        [floats(1, 2, 5)],
        dict(kernel=(3,), stride=(2,), pooling_convention="same"),
        lambda x: numpy.stack([x[..., i : i + 3].max(2) for i in (0, 2, 4)], 2),
    ),
    pooling((1, 3, 4, 2), kernel=(2, 2), pool_type="lp", p_value=2, layout="NHWC"),
    pooling((2, 2, 3, 2), global_pool=True),
    pooling((2, 3, 2), global_pool=True, pool_type="avg", layout="NWC"),
    pooling((1, 2, 2, 2), global_pool=True, pool_type="lp", p_value=3),
    Case("Dropout", [floats(3, 4)], dict(p=0.5), lambda x: x),
    Case("Dropout", [numpy.ones(400, "float32")], dict(p=0.75), check=check_dropout, training=True, wrt=[]),
    Case(
        "Dropout",
        [numpy.ones((30, 3), "float32")],
        dict(mode="always", axes=(1,)),
        check=check_shared_dropout,
        wrt=[],
    ),
    Case("Embedding", [integers(2, 3), positive(5, 2)], dict(input_dim=5, output_dim=2), lambda i, w: w[i]),
    Case(
        "Embedding",
        [numpy.float32([-1, 2, 9]), floats(5, 2)],
        dict(input_dim=5, output_dim=2),
        lambda i, w: w[[0, 2, 4]],
        wrt=[1],
    ),
]
