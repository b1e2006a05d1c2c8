import numpy
import pytest

import mxgluon as mx
from mxgluon import nd
from mxgluon._core.engine import REGISTRY, CachedFunction
from tests.support.op_table import all_cases, floats

WITH_WEIGHTS = {
    name: case for name, case in all_cases().items() if REGISTRY[case.op].weights and not case.call
}


def ones(*shape):
    return nd.ones(shape)


def remade(given, shape):
    """An argument with new arrays of the inferred shapes. A size of None is one that the rule leaves open."""
    if isinstance(given, dict):
        return {key: remade(x, shape[key]) if key in shape else x for key, x in given.items()}
    if isinstance(given, tuple):
        return tuple(map(nd.ones, shape))
    return nd.ones([given.shape[axis] if size is None else size for axis, size in enumerate(shape)])


@pytest.mark.parametrize("case", WITH_WEIGHTS.values(), ids=WITH_WEIGHTS)
def test_inferred_weight_shapes_are_ones_that_the_operator_takes(case):
    operator = REGISTRY[case.op]
    bound = operator.signature.bind(*case.arrays(), **case.attrs)
    bound.apply_defaults()
    for name, shape in operator.weights(**bound.arguments).items():
        bound.arguments[name] = remade(bound.arguments[name], shape)
    results = operator(*bound.args, **bound.kwargs)
    assert (results[0] if isinstance(results, list) else results).shape == case.run()[0].shape


MISTAKES = {
    "expects 3 input channels, but the data .* has 2": lambda: nd.Convolution(ones(1, 2, 4), ones(5, 3, 2)),
    r"kernel is \(3,\), but the weight": lambda: nd.Convolution(ones(1, 2, 4), ones(5, 2, 2), kernel=(3,)),
    "NHWC data of 4 dimensions, but got the shape": lambda: nd.Convolution(
        ones(1, 2, 4), ones(5, 2, 2), layout="NHWC"
    ),
    "no_bias is set": lambda: nd.Deconvolution(ones(1, 2, 4), ones(2, 2, 2), ones(2)),
    "adj below the stride": lambda: nd.Deconvolution(ones(1, 2, 4), ones(2, 2, 2), adj=(1,)),
    "num_hidden is 4, but": lambda: nd.FullyConnected(ones(1, 2), ones(3, 2), num_hidden=4),
    r"window \(5,\) is larger": lambda: nd.Pooling(ones(1, 1, 4), kernel=(5,)),
    "needs data of 4 dimensions": lambda: nd.Pooling(ones(1, 1, 4), kernel=(2, 2)),
    "'relu'.* but got 'rely'": lambda: nd.Activation(ones(2), "rely"),
    "between 0 and 1, but got 1.5": lambda: nd.Dropout(ones(2), p=1.5),
    r"moving_var .* shape \(2,\), but got \(3,\)": lambda: nd.BatchNorm(
        ones(1, 2), ones(2), ones(2), ones(2), ones(3)
    ),
    "need 14 parameters": lambda: nd.RNN(ones(1, 1, 3), ones(9), state_size=2, mode="rnn_relu"),
    "no sequence_length was given": lambda: nd.SequenceMask(ones(2, 2), use_sequence_length=True),
    "SequenceLast": lambda: nd.SequenceLast(ones(2, 2), nd.array([3, 1]), True, axis=1),
    "not positive definite": lambda: nd.linalg.potrf(-nd.eye(2)),
    "do not lie within the image": lambda: nd.image.crop(ones(4, 4, 3), 2, 0, 3, 1),
    "must fit in 5 fields": lambda: nd.contrib.box_nms(ones(2, 5)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(mx.MXNetError, match=message):
        MISTAKES[message]().wait_to_read()


def test_batch_norm_keeps_wide_statistics_for_half_precision_data():
    x, mean, variance = nd.array(floats(64, 2) * 300, dtype="float16"), nd.zeros(2), nd.zeros(2)
    with mx.autograd.train_mode():
        y = nd.BatchNorm(x, ones(2), nd.zeros(2), mean, variance, momentum=0.0)
    assert y.dtype == numpy.float16
    numpy.testing.assert_allclose(variance.asnumpy(), x.asnumpy().astype("float64").var(0), rtol=1e-5)
    numpy.testing.assert_allclose(y.asnumpy().astype("float64").std(0), 1, rtol=1e-3)


@pytest.mark.parametrize(
    "settings", [dict(kernel=(2, 2)), dict(global_pool=True)], ids=["windowed", "global"]
)
def test_the_first_of_tied_maxima_takes_the_gradient(settings):
    x = ones(1, 1, 2, 2)
    x.attach_grad()
    with mx.autograd.record():
        y = nd.Pooling(x, **settings)
    y.backward()
    assert x.grad.asnumpy().ravel().tolist() == [1, 0, 0, 0]


def test_an_output_layer_needs_its_label_only_for_a_gradient():
    x = nd.zeros((1, 2))
    assert nd.SoftmaxOutput(x).asnumpy().tolist() == [[0.5, 0.5]]
    x.attach_grad()
    with pytest.raises(mx.MXNetError, match="needs a label"):
        with mx.autograd.record():
            y = nd.SoftmaxOutput(x)
        y.backward()


SIZE_FREE = {
    "resize": lambda x: nd.contrib.BilinearResize2D(x, height=x.shape[2] * 2, width=5),
    "adaptive pooling": lambda x: nd.contrib.AdaptiveAvgPooling2D(x, (2, 3)),
    "upsampling": lambda x: nd.UpSampling(x, scale=2),
    "deconvolution": lambda x: nd.Deconvolution(x, ones(2, 1, 3, 3), stride=(2, 2), pad=(1, 1), adj=(1, 1)),
    "pooling": lambda x: nd.Pooling(x, kernel=(2, 2), stride=(2, 2), pooling_convention="full"),
    "anchors": lambda x: nd.contrib.MultiBoxPrior(x),
    "suppression": lambda x: nd.contrib.box_nms(x.reshape(0, 0, -1)[:, :, :6]),
}


@pytest.mark.parametrize("function", SIZE_FREE.values(), ids=SIZE_FREE)
def test_new_sizes_need_no_new_trace(function):
    compiled = CachedFunction(function)
    for shape in (2, 2, 5, 6), (3, 2, 8, 7):
        x = nd.array(floats(*shape))
        numpy.testing.assert_allclose(compiled(x).asnumpy(), function(x).asnumpy(), atol=1e-5)
    assert compiled.statistics()["compilations"] == 1


def test_detectors_take_empty_inputs():
    none, image = nd.array(numpy.zeros((0, 5))), ones(1, 2, 4, 4)
    assert nd.contrib.ROIAlign(image, none, (2, 2), 1.0).shape == (0, 2, 2, 2)
    assert nd.ROIPooling(image, none, (2, 2), 1.0).shape == (0, 2, 2, 2)
    assert nd.contrib.box_nms(none, coord_start=1, score_index=0).shape == (0, 5)


def test_finiteness_accumulates_in_its_output():
    verdict, seen = ones(1), []
    for x in ones(2), ones(2) / 0, ones(2):
        seen.append(nd.multi_all_finite(x, init_output=False, out=verdict).asscalar())
    assert seen == [1, 0, 0]
    assert nd.all_finite(ones(2), out=verdict).asscalar() == 1


def test_ctc_ignores_whatever_lies_beyond_a_length():
    x = nd.array(floats(4, 1, 3))
    x[3] = numpy.nan
    x.attach_grad()
    with mx.autograd.record():
        loss = nd.CTCLoss(x, nd.array([[1, 2]]), nd.array([3]), use_data_lengths=True)
    loss.backward()
    assert loss.asscalar() == pytest.approx(nd.CTCLoss(x[:3], nd.array([[1, 2]])).asscalar())
    assert numpy.isfinite(x.grad.asnumpy()).all() and not x.grad[3].asnumpy().any()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize(("channels", "groups"), [(2, 1), (16, 1), (4, 4)])
@pytest.mark.parametrize(
    ("stride", "taps", "dilate", "pad"), [(50, 3, 1, 0), (50, 3, 25, 2), (41, 1, 1, 3), (90, 2, 7, 1)]
)
def test_deconvolution_with_strides_far_beyond_its_window(stride, taps, dilate, pad, channels, groups, dtype):
    rng = numpy.random.default_rng(0)
    x = rng.integers(-3, 4, (2, channels, 2, 3)).astype(dtype)
    w = rng.integers(-3, 4, (channels, channels // groups, taps, taps)).astype(dtype)
    reach = (taps - 1) * dilate + 1
    whole = numpy.zeros((2, channels, stride + reach, 2 * stride + reach), dtype)
    for i, j in numpy.ndindex(taps, taps):
        grouped = x.reshape(2, groups, -1, 2, 3), w[..., i, j].reshape(groups, channels // groups, -1)
        reached = whole[..., i * dilate :: stride, j * dilate :: stride][..., :2, :3]
        reached += numpy.einsum("ngchw,gcf->ngfhw", *grouped).reshape(x.shape)
    geometry = {"kernel": taps, "stride": stride, "dilate": dilate, "pad": pad}
    y = nd.Deconvolution(
        *(nd.array(a, dtype=dtype) for a in (x, w)),
        **{name: (n, n) for name, n in geometry.items()},
        num_filter=channels,
        num_group=groups,
    )
    numpy.testing.assert_array_equal(y.asnumpy(), whole[..., pad : -pad or None, pad : -pad or None])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("stride", [(2**20, 2**20), (2**16,) * 3, (2**44,)])
def test_a_deconvolution_too_large_for_memory_is_a_memory_error(stride, dtype):
    x, w = (nd.ones((2, 2, *[n] * len(stride)), dtype=dtype) for n in (8, 3))
    with pytest.raises(MemoryError):
        nd.Deconvolution(x, w, kernel=w.shape[2:], stride=stride, num_filter=2)
