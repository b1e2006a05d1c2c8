"""Corners of the specification, with values worked out from its text."""

import numpy as np
import onnx
import pytest

import mxgluon as mx
from tests.support.onnx_runtime import parse, run_imported

INF = np.inf
f16, f32, i64, u8 = np.float16, np.float32, np.int64, np.uint8
ROW = f32([[[1, 2, 3, 4]]])


def run_node(save, text, opset, x, **constants):
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    axes = f"[{','.join('?' * x.ndim)}]" if x.ndim else ""
    path = save(f"({kind}{axes} x) => (y) {{ y = {text} }}", opset, **constants)
    return run_imported(mx.onnx.import_to_gluon(path), np.asarray(x))[0]


def resized(attributes, x, size):
    return f'Resize<{attributes}>(x, "", "", n)', 19, x, dict(n=i64([*x.shape[:-1], size]))


CASES = {
    "a negative alpha": ("Celu<alpha=-2.0>(x)", 12, f32([3, -2]), {}, [3, 2 - 2 * np.e]),
    "a mean of large halves": ("Mean(x, x)", 13, f16([60000]), {}, [60000]),
    "constant data": ("MeanVarianceNormalization<axes=[0]>(x)", 13, np.full(37, 98765.4, f32), {}, [0] * 37),
    "an odd exponent": ("Pow(x, n)", 15, f16([-1]), dict(n=i64(2049)), [-1]),
    "the default bound": ("Clip<min=0.0>(x)", 10, f32([INF]), {}, [np.finfo(f32).max]),
    "a norm of halves": ("LpNormalization(x)", 22, f16([300, 400]), {}, f16([0.6, 0.8])),
    "a pooled norm of halves": ("LpPool<kernel_shape=[2]>(x)", 18, f16([[[300, 400]]]), {}, [[[500]]]),
    "dilated SAME": (
        'LpPool<kernel_shape=[2], dilations=[2], strides=[2], auto_pad="SAME_LOWER", p=1>(x)',
        *(18, ROW, {}, [[[2, 6]]]),
    ),
    "dilated SAME maxima": (
        'MaxPool<kernel_shape=[2], dilations=[2], strides=[2], auto_pad="SAME_UPPER">(x)',
        *(12, -ROW, {}, [[[-1, -3]]]),
    ),
    "SAME with nothing to pad": (
        'AveragePool<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER">(x)',
        *(19, ROW, {}, [[[1, 3]]]),
    ),
    "an overhang of rank 4": (
        "AveragePool<kernel_shape=[1,1,1,3], strides=[1,1,1,3], ceil_mode=1, count_include_pad=1>(x)",
        *(19, ROW[None, None, None], {}, [[[[[[2, 4]]]]]]),
    ),
    "SAME beyond the kernel": (
        'ConvTranspose<strides=[3], auto_pad="SAME_UPPER">(x, w)',
        *(11, f32([[[1, 2]]]), dict(w=f32([[[1]]])), [[[0, 1, 0, 0, 2, 0]]]),
    ),
    "statistics for each place": (
        "BatchNormalization<spatial=0, epsilon=0.0>(x, one, zero, centre, one)",
        *(
            7,
            ROW,
            dict(one=f32([[1] * 4]), zero=f32([[0] * 4]), centre=f32([[1, 1, 3, 3]])),
            [[[0, 1, 0, 1]]],
        ),
    ),
    "the old training mode": (
        "BatchNormalization<is_test=0, epsilon=0.0>(x, one, zero, zero, one)",
        *(6, f32([[1], [5]]), dict(one=f32([1]), zero=f32([0])), [[-1], [1]]),
    ),
    "statistics in double": (
        "RMSNormalization<stash_type=11>(x, one)",
        *(23, f32([1e30, -1e30]), dict(one=f32([1, 1])), [1, -1]),
    ),
    "a precision": (
        "QuantizeLinear<precision=1>(x, s)",
        *(23, f32([100.51]), dict(s=f16(1)), [101]),
    ),
    "no wrap before opset 11": ("OneHot(x, n, v)", 9, i64([-1]), dict(n=i64(2), v=f32([0, 1])), [[0, 0]]),
    "a scalar has no axes": ("NonZero(x)", 13, f32(1), {}, np.zeros((0, 1))),
    "a tie down": (*resized('mode="nearest"', np.arange(2, dtype=f32), 49), [0] * 25 + [1] * 24),
    "a tie up": (
        *resized('nearest_mode="round_prefer_ceil"', np.arange(2, dtype=f32), 41),
        [0] * 20 + [1] * 21,
    ),
    "saturation": (*resized('mode="cubic"', u8([0, 0, 255, 255]), 8), [0, 0, 0, 58, 197, 255, 255, 255]),
    "all digits": (*resized('mode="linear"', np.int32([2**30 + 1] * 2), 3), [2**30 + 1] * 3),
    "an axis that stays": (
        'Resize<mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">(x, e, e, n)',
        *(11, f32([[0], [4]]), dict(e=f32([]), n=i64([2, 2])), [[0, 0], [4, 4]]),
    ),
    "a scale just below one": ('Resize(x, "", s)', 19, np.ones(10, f32), dict(s=f32([0.99999])), [1] * 9),
    "a product that rounds down": ('Resize(x, "", s)', 19, np.ones(82, f32), dict(s=f32([1 / 41])), [1]),
    "zero outside": (
        "GridSample(x, g)",
        *(20, f32([[[INF, 1, np.nan]]]), dict(g=f32([[[-3], [3], [INF]]])), [[[0, 0, 0]]]),
    ),
    "the nearest integer": (
        'GridSample<mode="nearest">(x, g)',
        *(20, i64([[[2**60 + 1]]]), dict(g=f32([[[0]]])), [[[2**60 + 1]]]),
    ),
}


@pytest.mark.parametrize(("text", "opset", "x", "constants", "expected"), CASES.values(), ids=CASES)
def test_a_node_gives_the_specified_values(text, opset, x, constants, expected, save):
    y = run_node(save, text, opset, x, **constants)
    assert y.shape == np.shape(expected)
    if y.dtype.kind == "f":
        np.testing.assert_allclose(y, expected, rtol=1e-6)
    else:
        assert y.tolist() == np.asarray(expected).tolist()


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("Conv<kernel_shape=[2]>(x, w)", 17, "`kernel_shape` is"),
        ('Conv<auto_pad="VALID", pads=[1, 1]>(x, w)', 17, "contradict"),
        ('ConvTranspose<auto_pad="SAME">(x, w)', 17, "`auto_pad` to be one of"),
        ("MaxPool<kernel_shape=[2], pads=[1]>(x)", 17, "two pads for each"),
        ("Flatten<axis=4>(x)", 17, "out of range"),
        ("Reshape(x, n)", 17, "cannot reshape"),
        ("Split<num_outputs=2, axis=2>(x)", 18, "one for each output"),
        ('Resize(x, "", s, n)', 19, "either scales or sizes"),
        ("RNN<hidden_size=2>(w, w, w)", 17, "`hidden_size` is 2"),
        ('GRU<activations=["Tanh"]>(w, g, g)', 17, "expected 2 activations"),
        ("GRU<input_forget=1>(w, g, g)", 17, "only LSTM"),
        ("Softmax<opset=1>(x)", 17, "Softmax with opset"),
        ("CenterCropPad<fill=1>(x, n)", 18, "CenterCropPad with fill"),
        ("Relu(x)", 99, "opset 99"),
    ],
)
def test_what_is_not_honoured_is_an_error(text, opset, message, save):
    constants = dict(w=f32([[[1]]]), g=np.ones((1, 3, 1), f32), n=i64([1, 1, -2]), s=f32([1, 1, 2]))
    with pytest.raises(mx.MXNetError, match=message):
        run_node(save, text, opset, ROW, **constants)


def test_an_integer_input_refuses_values_that_it_cannot_hold(save):
    net = mx.onnx.import_to_gluon(save("(uint8[2] x) => (y) { y = Identity(x) }"))
    for wrong in [0.5, 1], [256, 0]:
        assert net(mx.nd.array([3, 255])).asnumpy().tolist() == [3, 255]
        with pytest.raises(mx.MXNetError, match="'x' is uint8, which cannot hold"):
            net(mx.nd.array(wrong))


def test_a_ratio_of_sizes_is_rounded_before_it_is_used(save):
    text = """(float[n] x) => (y) {
        shape = Shape(x) real = Cast<to=1>(shape) share = Div(real, k) back = Mul(share, k)
        size = Cast<to=7>(back) y = ConstantOfShape(size)
    }"""
    net = mx.onnx.import_to_gluon(save(text, k=f32(41)))
    for n in 1, 2, 3, 41:
        assert run_imported(net, np.ones(n, f32))[0].size == int(f32(n) / f32(41) * f32(41))


def test_a_loop_ends_on_the_draws_that_it_returns(save):
    text = """(float x) => (draws) {
        draws = Loop<body = step (int64 i, bool on) => (bool more, float draw) {
            draw = RandomUniformLike(x)
            more = Less(draw, limit)
        }>("", yes)
    }"""
    net = mx.onnx.import_to_gluon(save(text, yes=True, limit=f32(0.6)))
    for _ in range(8):
        (draws,) = run_imported(net, np.zeros((), f32))
        assert (draws < 0.6).tolist() == [True] * (draws.size - 1) + [False]


def function(signature, body, opset=17):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {signature} {{ {body} }}'


ACT = function("Act <slope: float = 0.5> (x) => (y)", "y = LeakyRelu<alpha: float = @slope>(x)")
BRANCH = """c = Constant<value = bool {1}>()
    y = If(c) <then_branch = t () => (r) { r = LeakyRelu<alpha: float = @slope>(x) },
               else_branch = e () => (r) { r = Neg(x) }>"""


@pytest.mark.parametrize(
    ("calls", "functions", "expected"),
    [
        ("y = local.Act(x)", [ACT], [-2, 4]),
        ("t = local.Act<slope=0.25>(x) y = local.Act(t)", [ACT], [-0.5, 4]),
        (
            "y = local.F(x)",
            [ACT, function("F <a> (x) => (y)", "y = local.Act<slope: float = @a>(x)")],
            [-2, 4],
        ),
        ("y = local.F(x)", [function("F <slope: float = 2.0> (x) => (y)", BRANCH)], [-8, 4]),
        ("y = local.F(x)", [function("F (x, low) => (y, z)", "y = Clip(x, low) z = Neg(x)")], [-4, 4]),
        ("y = local.F(x)", [function("F (x) => (y)", "y = Clip<min=-1.0>(x)", 10)], [-1, 4]),
        ("y = local.F(x)", [function("F (x) => (y)", "y = Softmax<axis=0>(x)", 11)], [0, 0.5]),
    ],
    ids=["default", "given", "passed on", "in a branch", "omitted", "old attribute", "old meaning"],
)
def test_a_function_has_its_own_defaults_and_opset(calls, functions, expected, save):
    path = save(f"(float[2, 2] x) => (y) {{ {calls} }} {' '.join(functions)}")
    (y,) = run_imported(mx.onnx.import_to_gluon(path), f32([[-4, 4]] * 2))
    np.testing.assert_allclose(y, [expected] * 2, atol=1e-3)


def test_overloads_are_told_apart(save):
    functions = [function("F (x) => (y)", f"y = {op}(x)") for op in ("Neg", "Exp")]
    model = parse(f"(float[1] x) => (y) {{ y = local.F(x) }} {' '.join(functions)}")
    model.functions[0].overload = model.graph.node[0].overload = "negative"
    assert run_imported(mx.onnx.import_to_gluon(save(model)), f32([2]))[0] == -2


DOUBLING = [function(f"F{i} (x) => (y)", f"t = local.F{i + 1}(x) y = local.F{i + 1}(t)") for i in range(40)]


@pytest.mark.parametrize(
    ("call", "functions", "message"),
    [
        ("local.F0(x)", [function("F0 (x) => (y)", "y = local.F0(x)")], "calls itself"),
        ("local.F0(x)", DOUBLING, "the limit is 1000000"),
        ("local.Act<slop=1.0>(x)", [ACT], "local.Act with slop"),
        ("local.Act(x, x)", [ACT], "more inputs"),
    ],
)
def test_a_faulty_function_is_refused(call, functions, message, save):
    with pytest.raises(mx.MXNetError, match=message):
        mx.onnx.import_to_gluon(save(f"(float[1] x) => (y) {{ y = {call} }} {' '.join(functions)}"))
