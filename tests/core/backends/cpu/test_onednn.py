"""Products reach oneDNN. If it declined them all, our own kernels would still pass every other test."""

import pytest

import mxgluon as mx
from mxgluon import _native, nd
from mxgluon._core import primitives as p
from mxgluon._core.engine import Op

pytestmark = pytest.mark.skipif(
    not _native.onednn_version() or _native.instruction_set() not in ("avx2", "avx512"),
    reason="oneDNN's products are used from AVX2 on",
)

GEOMETRY = {"groups": 1, "strides": (1, 1), "dilations": (1, 1), "pads_begin": (0, 0), "pads_end": (0, 0)}
X, W, Y = (2, 8, 16, 16), (8, 8, 3, 3), (2, 8, 14, 14)
PRODUCTS = {
    "conv": (lambda x, w: p.conv(x, w, **GEOMETRY), X, W),
    "conv_grad_data": (lambda y, w: p.conv_grad_data(y, w, size=X[2:], **GEOMETRY), Y, W),
    "conv_grad_weight": (lambda x, y: p.conv_grad_weight(x, y, kernel=W[2:], **GEOMETRY), X, Y),
    "matmul": (lambda a, b: p.matmul(a, b), (64, 512), (512, 4)),
}


def implementation(explanation, kernel):
    (step,) = (step for step in explanation.steps if step.kernel == kernel)
    return step.implementation


@pytest.mark.parametrize("kernel", PRODUCTS)
def test_narrow_float32_products_run_on_onednn(kernel):
    body, *shapes = PRODUCTS[kernel]
    assert implementation(Op(body, kernel).explain(*map(nd.ones, shapes)), kernel).startswith("onednn")


@pytest.mark.parametrize("kernel", PRODUCTS)
def test_the_bfloat16_code_takes_products_that_float32_leaves_to_us(kernel, monkeypatch):
    monkeypatch.setenv("MXGLUON_BFLOAT16", "rehearse")
    body, *shapes = PRODUCTS[kernel]
    # Channels enough for Winograd's algorithm, and columns enough for our product.
    shapes = [[{8: 64, 4: 64, 2: 8}.get(size, size) for size in shape] for shape in shapes]
    operands = [nd.ones(shape, dtype="bfloat16") for shape in shapes]
    assert "onednn" in implementation(Op(body, kernel).explain(*operands), kernel)


def test_an_int8_convolution_runs_on_onednn():
    weight, scale = nd.ones(W, dtype="int8"), nd.ones(1)

    class Layer(mx.gluon.HybridBlock):
        def forward(self, x):
            real = (nd.contrib.dequantize_linear(codes, scale) for codes in (x, weight))
            return nd.Convolution(*real, no_bias=True)

    assert "onednn" in implementation(Layer().explain(nd.ones(X, dtype="uint8")), "quantized_conv")
