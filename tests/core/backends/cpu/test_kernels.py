"""The registry of the CPU's kernels, and what reads it."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.backends.cpu.kernels import KernelLowering, takes
from mxgluon._core.engine import CachedFunction, Op
from tests.support.raw_kernels import run_kernel


@pytest.mark.parametrize(
    ("kernel", "attrs", "message"),
    [
        ("hardmax", {}, "no kernel named hardmax"),
        ("softmax", {"log": True, "axis": 1}, "softmax has no attribute axis"),
        ("softmax", {"log": "yes"}, "log has the wrong type"),
        ("softmax", {}, "log is missing"),
    ],
)
def test_attributes_must_be_those_of_the_row(kernel, attrs, message):
    x, y = (np.zeros((1, 3, 1), "float32") for _ in "xy")
    with pytest.raises(mx.MXNetError, match=message):
        run_kernel(kernel, [x], [y], **attrs)


def test_lowering_refuses_an_attribute_that_the_kernel_would_ignore():
    lowering = KernelLowering(mx._native.cpu_device("cpu", 0))
    lowering.emit("softmax", [], [], {"log": True, "axis": 1})
    assert lowering.steps[0].attrs == {"log": True}
    with pytest.raises(mx.MXNetError, match=r"softmax would ignore \['temperature'\]"):
        lowering.emit("softmax", [], [], {"log": True, "temperature": 2.0})


def answer(kernel, shapes, attrs, dtype="float32", constant=True):
    answers = []

    def body(*inputs):
        answers.append(takes(kernel, inputs, attrs, set(inputs[1:] if constant else ())))
        return inputs[0]

    Op(body, "asks")(*(mx.nd.zeros(shape, dtype=dtype) for shape in shapes))
    return answers[0]


def test_a_kernel_says_which_problems_it_takes():
    steps = [{"op": "softmax", "place": 0}]
    assert answer("attention", [(1, 1)], {"steps": steps})
    assert not answer("attention", [(1, 1)], {"steps": [{"op": "div", "place": 1}, *steps]})
    assert not answer("attention", [(1, 1)], {"steps": steps}, "float16")
    assert answer("quantized_conv", [(1,), (1, 65793)], {}, "int8")
    assert not answer("quantized_conv", [(1,), (1, 65794)], {}, "int8")
    shapes = [(1, 16, 2, 2), (16, 16, 1, 1)]
    assert answer("conv", shapes, {"is_part": True})
    assert not answer("conv", shapes, {"is_part": True}, constant=False)
    assert not answer("conv", [*shapes, shapes[0]], {"is_part": True, "epilogue": ("residual",)})


def test_explain_counts_arithmetic_by_the_rows():
    product = Op(lambda a, b, bias: p.relu(p.matmul(a, b) + bias), "product")
    (step,) = product.explain(mx.nd.ones((3, 5)), mx.nd.ones((5, 7)), mx.nd.ones(7)).steps
    assert (step.kernel, step.work, step.flops) == ("matmul", ["bias", "relu"], 2 * 3 * 5 * 7)
    (step,) = Op(lambda x: p.reduce(p.exp(x), "sum", [1]), "loop").explain(mx.nd.ones((3, 5))).steps
    assert (step.kernel, step.work, step.flops) == ("fused", ["exp", "sum"], 2 * 3 * 5)


def test_attention_that_was_traced_with_keys_gives_zeros_without_any():
    attend = Op(lambda q, k, v: p.matmul(p.softmax_p(p.matmul(q, p.swap(k)), axis=2, log=False), v), "attend")
    function = CachedFunction(attend)
    for keys in (5, 0):
        q, k, v = (mx.np.ones(shape) for shape in ((2, 7, 4), (2, keys, 4), (2, keys, 3)))
        np.testing.assert_allclose(function(q, k, v).asnumpy(), np.full((2, 7, 3), keys > 0), rtol=1e-6)
