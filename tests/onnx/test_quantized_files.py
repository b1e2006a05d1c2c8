"""Whole files from ONNX Runtime's quantizers: they run on the integer kernels, with its results."""

import numpy as np
import pytest
from onnxruntime import quantization

import mxgluon as mx
from tests.support.onnx_runtime import run_imported, session

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


def dynamic(weights):
    kind = quantization.QuantType[weights]
    return lambda path, x: quantization.quantize_dynamic(path, path, weight_type=kind, reduce_range=True)


def static(form, data):
    settings = dict(quant_format=quantization.QuantFormat[form], activation_type=quantization.QuantType[data])
    return lambda path, x: quantization.quantize_static(
        path, path, Samples(x), per_channel=True, reduce_range=True, **settings
    )


@pytest.mark.parametrize(
    "quantize",
    [dynamic("QUInt8"), static("QDQ", "QInt8"), static("QDQ", "QUInt8"), static("QOperator", "QUInt8")],
    ids=["dynamic", "signed QDQ", "QDQ", "QOperator"],
)
def test_no_layer_is_left_in_float32(quantize, save):
    path = save(
        """(float[N, 8, 6, 6] x) => (float[N, 5] y) { c = Conv<pads=[1, 1, 1, 1]>(x, filters, bias)
        r = Relu(c) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r) f = Flatten(p) y = MatMul(f, w) }""",
        filters=normal(8, 8, 3, 3),
        bias=normal(8),
        w=normal(72, 5),
    )
    quantize(path, x := normal(3, 8, 6, 6))
    (want,), net = session(path, optimize=False).run(None, {"x": x}), mx.onnx.import_to_gluon(path)
    with mx.profiler.profile() as profile:
        (got,) = run_imported(net, x)
    kernels = {row["kernel"] for row in profile.rows(by="kernel")}
    assert "quantized_conv" in kernels and kernels.isdisjoint(["conv", "matmul"])
    assert abs(got - want).max() < 0.01 * abs(want).max()


def test_attention_after_an_integer_layer_stays_in_float32(save):
    path = save(
        """(float[1, 2, 32, 32] x) => (float[1, 2, 32, 32] y) { v = MatMul(x, w)
        k = Transpose<perm=[0, 1, 3, 2]>(v) s = MatMul(v, k) a = Softmax(s) y = MatMul(a, v) }""",
        w=normal(32, 32) / 12,
    )
    dynamic("QInt8")(path, x := normal(1, 2, 32, 32))
    (want,) = session(path).run(None, {"x": x})
    assert abs(run_imported(mx.onnx.import_to_gluon(path), x)[0] - want).max() < 1e-5 * abs(want).max()
