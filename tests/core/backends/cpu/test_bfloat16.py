"""bfloat16 products on the CPU, against float64 on the rounded operands."""

import warnings

import numpy
import pytest

from mxgluon import _native
from mxgluon._core import primitives as p
from mxgluon._core.backends.cpu import Backend, bfloat16
from mxgluon._core.engine import CachedFunction, Op
from mxgluon._core.graph import DType, Value
from tests.support.on_gpu import values

pytestmark = pytest.mark.filterwarnings("ignore:.*no bfloat16 arithmetic")
BF16, F32, F64 = map(DType.of, ("bfloat16", "float32", "float64"))


@pytest.fixture(params=["default", "rehearse", "plain"], autouse=True)
def route(request, monkeypatch):
    """By default oneDNN's bfloat16 kernels run where they exist; a rehearsal runs that code in float32."""
    monkeypatch.setenv("MXGLUON_BFLOAT16", request.param)
    _native.set_plain_only(request.param == "plain")
    yield request.param
    _native.set_plain_only(False)


def check(function, *shapes, stores=F32, constant=False):
    """`function` takes two operands and then float32 parts, and casts its product with `wide`."""
    arrays = [values(*shape, seed=i, dtype="bfloat16") for i, shape in enumerate(shapes)]

    def body(a, b, *parts):
        parts = [p.cast(x, F32) for x in parts]
        return p.cast(function(lambda y: p.cast(y, F32), a, b, *parts), stores)

    def reference(*operands):
        return function(lambda y: y, *(p.cast(x, F64) for x in operands))

    narrow = Op(body, "narrow", numpy=True)
    run = CachedFunction(lambda x: narrow(x, *arrays[1:])) if constant else lambda x: narrow(x, *arrays[1:])
    for _ in range(2):
        want = Op(reference, "wide", numpy=True)(*arrays).asnumpy()
        got = run(arrays[0]).astype("float64").asnumpy()
        rounding = 2**-8 if stores is BF16 else 0
        numpy.testing.assert_allclose(got, want, rtol=rounding, atol=2e-5 * numpy.abs(want).max(initial=1))
        arrays[1] *= -2  # What was packed must follow.


def geometry(rank, stride=1, pad=1, dilation=1, groups=1):
    sizes = {"strides": stride, "pads_begin": pad, "pads_end": pad, "dilations": dilation}
    return {"groups": groups, **{key: (size,) * rank for key, size in sizes.items()}}


CONVOLUTIONS = {
    "3x3": ((2, 16, 7, 7), (32, 16, 3, 3), geometry(2)),
    "stem": ((1, 3, 12, 11), (18, 3, 7, 7), geometry(2, 2, 3)),
    "strided 1x1": ((2, 17, 6, 6), (19, 17, 1, 1), geometry(2, 2, 0)),
    "dilated": ((1, 16, 8, 8), (16, 16, 3, 3), geometry(2, 1, 2, 2)),
    "grouped": ((2, 32, 5, 5), (32, 16, 3, 3), geometry(2, groups=2)),
    "depthwise": ((2, 24, 6, 6), (24, 1, 3, 3), geometry(2, 2, groups=24)),
    "1d": ((2, 16, 9), (16, 16, 3), geometry(1)),
    "3d": ((1, 16, 3, 4, 4), (16, 16, 3, 3, 3), geometry(3)),
    "windows in the padding": ((1, 4, 3, 3), (4, 4, 1, 1), geometry(2, pad=2)),
    "empty": ((0, 4, 3, 3), (4, 4, 3, 3), geometry(2)),
}


@pytest.mark.parametrize("stores", [F32, BF16], ids=str)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_and_its_gradients(name, stores):
    x, w, attrs = CONVOLUTIONS[name]
    y = p.conv.infer(Value(x, F32), Value(w, F32), **attrs).shape
    check(lambda wide, x, w: wide(p.conv(x, w, **attrs)), x, w, stores=stores, constant=stores is BF16)
    check(lambda wide, g, w: wide(p.conv_grad_data(g, w, size=x[2:], **attrs)), y, w, stores=stores)
    check(lambda wide, x, g: wide(p.conv_grad_weight(x, g, kernel=w[2:], **attrs)), x, y, stores=stores)


def heads(x):
    return p.transpose(x, (0, 2, 1, 3))


MATMULS = {
    "odd": (p.matmul, (9, 35), (35, 21)),
    "row": (lambda a, b: p.matmul(a, p.swap(b)), (1, 64), (40, 64)),
    "column": (p.matmul, (33, 16), (16, 1)),
    "outer": (p.matmul, (17, 1), (1, 18)),
    "transposed": (lambda a, b: p.matmul(p.swap(a), b), (40, 19), (40, 32)),
    "sliced": (lambda a, b: p.matmul(p.narrow(a, 1, 3, 16), p.narrow(b, 1, 1, 20)), (12, 32), (16, 24)),
    "batched": (lambda a, b: p.matmul(a, p.swap(b)), (3, 10, 16), (3, 12, 16)),
    "heads": (lambda a, b: p.matmul(heads(a), p.swap(heads(b))), (2, 9, 3, 16), (2, 9, 3, 16)),
    "shared": (p.matmul, (3, 10, 16), (1, 16, 8)),
    "broadcast": (p.matmul, (2, 1, 5, 8), (1, 3, 8, 6)),
    "no depth": (p.matmul, (4, 0), (0, 5)),
}


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("name", MATMULS)
def test_matmul(name, constant):
    multiply, *shapes = MATMULS[name]
    for stores in F32, BF16:
        check(lambda wide, a, b: wide(multiply(a, b)), *shapes, stores=stores, constant=constant)


ACTIVATIONS = {
    "relu": p.relu,
    "relu6": lambda x: p.clip(x, low=0, high=6),
    "gelu": p.gelu,
    "tanh": p.tanh,
    "sigmoid": p.sigmoid,
}


@pytest.mark.parametrize("stores", [F32, BF16], ids=str)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_bias_residual_and_activation_join_the_product(name, stores, monkeypatch):
    activate, emitted = ACTIVATIONS[name], []
    monkeypatch.setattr(Backend, "finish", lambda self: emitted.extend(self.steps))

    def dense(wide, a, b, bias, other):
        return activate(wide(p.matmul(a, b)) + bias + other)

    def convolved(wide, x, w, bias, other):
        return activate(wide(p.conv(x, w, **geometry(2))) + p.along(bias, 1, 4) + other)

    check(dense, (9, 32), (32, 20), (20,), (9, 20), stores=stores, constant=True)
    check(convolved, (2, 16, 5, 5), (16, 16, 3, 3), (16,), (2, 16, 5, 5), stores=stores, constant=True)
    narrow = [step for step in emitted if "epilogue" in step.attrs and step.inputs[0].dtype is BF16]
    found = [(step.attrs.get("activation", ""), len(step.inputs), step.outputs[0].dtype) for step in narrow]
    assert found == [(name, 4, stores)] * 2


@pytest.mark.parametrize("name", ["relu", "relu6"])
def test_a_fused_clamp_keeps_nan(name):
    a, b = values(8, 32, dtype="bfloat16"), values(32, 16, dtype="bfloat16")
    a[0, 0] = numpy.nan
    y = Op(lambda a, b: ACTIVATIONS[name](p.cast(p.matmul(a, b), F32)), "clamp")(a, b).asnumpy()
    assert numpy.isnan(y[0]).all()
    assert (y[1:] >= 0).all()


@pytest.mark.parametrize("stores", [F32, BF16], ids=str)
@pytest.mark.parametrize("name", ["relu", "relu6"])
def test_a_fused_clamp_keeps_tiny_results_and_stops_infinite_ones(name, stores):
    a = values(8, 32, dtype="bfloat16") * 2.0**-40
    a[0], a[1, 0], a[2, 0] = 1, -numpy.inf, numpy.inf
    b = values(32, 16, dtype="bfloat16") ** 2 + 1
    clamp = Op(lambda a, b: p.cast(ACTIVATIONS[name](p.cast(p.matmul(a, b), F32)), stores), "clamp")
    a64, b64, y = (x.astype("float64").asnumpy() for x in (a, b, clamp(a, b)))
    expected = numpy.clip(a64 @ b64, 0, 6 if name == "relu6" else None)
    numpy.testing.assert_allclose(y, expected, rtol=2**-8, atol=2.0**-55)


def test_a_processor_without_bfloat16_warns_once():
    bfloat16._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            check(lambda wide, a, b: wide(p.matmul(a, b)), (2, 3), (3, 4))
    assert ["no bfloat16 arithmetic" in str(x.message) for x in caught] == [True] * (
        not _native.has_bfloat16()
    )


def test_a_result_stays_narrow_through_a_slice(monkeypatch):
    def layers(x, first, second):
        y = p.cast(p.matmul(x, first), F32)
        rows = p.narrow(p.relu(y), 0, 0, 4, step=2)
        return p.cast(p.matmul(p.cast(rows, BF16), second), F32)

    operands = [values(*shape, dtype="bfloat16") for shape in ((8, 32), (32, 16), (16, 8))]
    x, first, second = (each.astype("float32").asnumpy() for each in operands)
    expected = numpy.maximum(x @ first, 0)[::2] @ second
    found = Op(layers, "layers")(*operands).asnumpy()
    numpy.testing.assert_allclose(found, expected, atol=2**-7 * abs(expected).max())
    assert [step.kernel for step in Op(layers, "layers").explain(*operands).steps] == ["matmul"] * 2
