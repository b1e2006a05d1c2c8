"""What reaches oneDNN, and what never does. The results are checked by the sweep, in tests/kernels."""

import pytest

import mxgluon as mx
from mxgluon import _native, nd
from mxgluon._core import primitives as p
from mxgluon._core.engine import Op
from tests.support import references

pytestmark = [
    pytest.mark.skipif(
        not _native.onednn_version() or _native.instruction_set() not in ("avx2", "avx512"),
        reason="oneDNN's products are used from AVX2 on",
    ),
    pytest.mark.filterwarnings("ignore:.*no bfloat16 arithmetic"),
]

GEOMETRY = {"groups": 1, "strides": (1, 1), "dilations": (1, 1), "pads_begin": (0, 0), "pads_end": (0, 0)}
X, W, Y = (2, 8, 16, 16), (8, 8, 2, 2), (2, 8, 15, 15)
PRODUCTS = {
    "conv": (lambda x, w: p.conv(x, w, **GEOMETRY), X, W),
    "conv_grad_data": (lambda y, w: p.conv_grad_data(y, w, size=X[2:], **GEOMETRY), Y, W),
    "conv_grad_weight": (lambda x, y: p.conv_grad_weight(x, y, kernel=W[2:], **GEOMETRY), X, Y),
    "matmul": (lambda a, b: p.matmul(a, b), (64, 512), (512, 4)),
}


@pytest.fixture(autouse=True)
def as_on_a_processor_that_was_not_measured(monkeypatch):
    monkeypatch.setenv("MXGLUON_TILES", "none")


def implementation(explanation, kernel):
    (step,) = (step for step in explanation.steps if step.kernel == kernel)
    return step.implementation


@pytest.mark.parametrize("kernel", PRODUCTS)
def test_narrow_float32_products_run_on_onednn_but_for_the_gradients_of_convolution(kernel):
    body, *shapes = PRODUCTS[kernel]
    name = implementation(Op(body, kernel).explain(*map(nd.ones, shapes)), kernel)
    assert name.startswith("onednn") == ("grad" not in kernel)


# The data, the weight, and the stride, padding and dilation, of layers on which oneDNN is known to be wrong.
KNOWN_WRONG = [
    ((2, 3, 32, 32), (64, 3, 1, 1), 2, 0, 1),
    ((3, 12, 32, 32), (32, 12, 1, 1), 2, 0, 1),
    ((3, 8, 32, 32), (32, 8, 1, 1), 2, 0, 1),
    ((8, 16, 64), (16, 16, 3), 2, 16, 8),
    ((8, 48, 103), (64, 48, 9), 3, 16, 2),
    ((2, 24, 32, 32), (32, 24, 3, 3), 1, 2, 2),
    ((2, 32, 33, 33), (32, 1, 3, 3), 1, 6, 6),
    ((2, 32, 129, 129), (32, 32, 3, 3), 1, 36, 36),
    ((3, 304, 712), (3, 304, 1), 2, 0, 4),
    ((1, 33, 912), (33, 33, 31), 1, 0, 16),
    ((8, 64, 2, 2, 2), (64, 64, 3, 3, 3), 1, 1, 1),
    ((8, 64, 1, 1), (64, 64, 3, 3), 2, 1, 1),
    ((2, 32, 9, 9, 9), (32, 32, 1, 1, 1), 2, 0, 1),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("x, w, stride, pad, dilation", KNOWN_WRONG, ids=str)
def test_geometries_that_onednn_gets_wrong_never_reach_it(x, w, stride, pad, dilation, dtype, monkeypatch):
    if not _native.has_bfloat16():
        monkeypatch.setenv("MXGLUON_BFLOAT16", "rehearse")
    sizes = {"strides": stride, "pads_begin": pad, "pads_end": pad, "dilations": dilation}
    attrs = {"groups": x[1] // w[1], **{key: (size,) * (len(x) - 2) for key, size in sizes.items()}}

    def body(x, w, y):
        gradients = (
            p.conv_grad_data(y, w, size=x.shape[2:], **attrs),
            p.conv_grad_weight(x, y, kernel=w.shape[2:], **attrs),
        )
        return p.conv(x, w, **attrs), *gradients

    operands = [nd.ones(shape, dtype=dtype) for shape in (x, w, references.Convolution(x, w, **attrs).result)]
    names = [
        step.implementation for step in Op(body, "layer").explain(*operands).steps if "conv" in step.kernel
    ]
    assert len(names) == 3
    assert not any("onednn" in name for name in names)


@pytest.mark.parametrize("kernel", PRODUCTS)
def test_the_bfloat16_code_takes_products_that_float32_leaves_to_us(kernel, monkeypatch):
    monkeypatch.setenv("MXGLUON_BFLOAT16", "rehearse")
    body, *shapes = PRODUCTS[kernel]
    # Channels and columns enough for our product.
    shapes = [[{8: 64, 4: 64}.get(size, size) for size in shape] for shape in shapes]
    operands = [nd.ones(shape, dtype="bfloat16") for shape in shapes]
    assert "onednn" in implementation(Op(body, kernel).explain(*operands), kernel)


def test_an_int8_convolution_runs_on_onednn():
    weight, scale = nd.ones(W, dtype="int8"), nd.ones(1)

    class Layer(mx.gluon.HybridBlock):
        def forward(self, x):
            real = (nd.contrib.dequantize_linear(codes, scale) for codes in (x, weight))
            return nd.Convolution(*real, no_bias=True)

    assert "onednn" in implementation(Layer().explain(nd.ones(X, dtype="uint8")), "quantized_conv")
