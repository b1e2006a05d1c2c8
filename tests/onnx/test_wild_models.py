"""Graphs with the shape of published models: they run, and go through every conversion at any size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mxgluon as mx
from mxgluon.contrib.quantization import quantize_net, quantize_weights
from tests.support.onnx_runtime import run_imported, run_onnx

pytestmark = pytest.mark.filterwarnings("ignore:.*only mxgluon will load")
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype("float32")


def ints(**values):
    return {name: np.array(x) for name, x in values.items()}


def model(text, **initializers):
    """From `x`, of (batch, 4, length), to `y`."""
    return f"(float[N, 4, T] x) => (float[?, ?, ?] y) {{ {text} }}", {"w": normal(6, 4, 1), **initializers}


MODELS = {
    "plain": model("y = Conv(x, w)"),
    "scatter": model("z = ScatterND(x, row, rows) y = Conv(z, w)", row=np.array([[0, 1, 0]]), rows=normal(1)),
    "resize": model(
        'z = Resize<mode="linear">(x, , scales) y = Conv(z, w)', scales=np.array([1, 1, 1.5], "float32")
    ),
    "spectrum": model(
        """signal = ReduceMean<axes=[1], keepdims=0>(x) waves = Unsqueeze(signal, last)
        z = STFT(waves, hop, window) power = ReduceSumSquare<axes=[3], keepdims=0>(z)
        bins = Transpose<perm=[0, 2, 1]>(power) y = Conv(bins, w)""",
        window=normal(6),
        **ints(last=[2], hop=2),
    ),
    "sequence": model(
        """parts = SplitToSequence<axis=1>(x) first = SequenceAt(parts, zero)
        rest = SequenceErase(parts, zero) turned = SequenceInsert(rest, first)
        z = ConcatFromSequence<axis=1>(turned) y = Conv(z, w)""",
        **ints(zero=0),
    ),
    "stack in a loop": model(
        """z = Conv(x, w) none = SequenceEmpty() pair = SequenceConstruct(x, z) n = SequenceLength(pair)
        all = Loop(n, , none) <body = step (int64 i, bool on, seq(float) before)
        => (bool still, seq(float) after) {
            still = Identity(on) part = SequenceAt(pair, i) after = SequenceInsert(before, part)
        }> y = ConcatFromSequence<axis=1>(all)"""
    ),
    "size from data": model(
        """z = Conv(x, w) peak = ReduceMax<axes=[0, 1], keepdims=0>(x) kept = Greater(peak, level)
        y = Compress<axis=2>(z, kept)""",
        level=np.float32(0.9),
    ),
    "branch on a size": model(
        """z = Conv(x, w) n = Shape<end=1>(x) single = Equal(n, one)
        y = If(single) <then_branch = a () => (u) { u = Neg(z) },
        else_branch = b () => (v) { v = Relu(z) }>""",
        **ints(one=[1]),
    ),
    "branch on data": model(
        """total = ReduceSum<keepdims=0>(x) up = Greater(total, level) y = If(up) <
        then_branch = a () => (u) { u = Conv(x, w) },
        else_branch = b () => (v) { c = Conv(x, w) v = Neg(c) }>""",
        level=np.float32(0),
    ),
    "recurrent": model(
        """z = Conv(x, w) steps = Transpose<perm=[2, 0, 1]>(z) every = LSTM<hidden_size=2>(steps, a, b)
        y = Squeeze(every, one)""",
        a=normal(1, 8, 6) / 4,
        b=normal(1, 8, 2),
        **ints(one=[1]),
    ),
}


def through_mxnet_files(net, x, folder):
    graph, weights = net.export(str(folder / "again"))
    return mx.gluon.SymbolBlock.imports(graph, ["data"], weights)


def through_onnx(net, x, folder):
    path = net.export_onnx(folder / "again.onnx", x, dynamic_axes=[{0: "batch", 2: ("length", 6, None)}])
    return mx.onnx.import_to_gluon(path)


def as_symbol(net, x, folder):
    graph, arguments, states = mx.onnx.import_model(folder / "model.onnx")
    block = mx.gluon.SymbolBlock(graph, mx.sym.var("x"))
    block.load_dict({**arguments, **states}, cast_dtype=True, dtype_source="saved")
    return block


def calibrated(net, x, folder):
    return quantize_net(net, calib_data=[x * 2, -x * 2], calib_mode="naive")


def int8(net, x, folder):
    return quantize_net(net)


def bfloat16(net, x, folder):
    return mx.amp.convert_hybrid_block(net, x, "bfloat16")


@pytest.mark.parametrize(
    "steps",
    [
        [through_mxnet_files, through_onnx],
        [through_onnx],
        [as_symbol],
        [calibrated, through_mxnet_files],
        [int8, through_onnx],
        [bfloat16, through_mxnet_files],
    ],
    ids=lambda steps: "-".join(step.__name__ for step in steps),
)
@pytest.mark.parametrize("name", MODELS)
def test_conversions_leave_the_sizes_free(name, steps, save, tmp_path):
    text, initializers = MODELS[name]
    path, draws = save(text, **initializers), np.random.default_rng(1)
    first, *others = (
        draws.normal(size=size).astype("float32") for size in [(2, 4, 12), (1, 4, 9), (3, 4, 20)]
    )
    net, example = mx.onnx.import_to_gluon(path), mx.nd.array(first)
    tolerance = 0.06 if {calibrated, int8, bfloat16} & set(steps) else 1e-5
    for step in steps:
        net.hybridize()
        net(example)
        net = step(net, example, tmp_path)
        for x in first, -first, *others:
            (want,) = run_onnx(path, x)
            assert_allclose(net(mx.nd.array(x)).asnumpy(), want, atol=tolerance * abs(want).max())


@pytest.fixture
def two_rates(save):
    """Each branch stores its own `w` and `v`, one as an initializer and one in a Constant node."""

    def branch(name):
        w, v = (", ".join(f"{x:.3f}" for x in normal(size)) for size in (24, 18))
        return f"""{name} () => (u) <float[6, 4, 1] w = {{{w}}}> {{
        v = Constant<value = float[6, 3] {{{v}}}>()
        z = Conv(x, w) h = ReduceMax<axes=[2], keepdims=0>(z) u = MatMul(h, v) }}"""

    return save(
        f"""(float[N, 4, T] x, bool fast) => (float[N, 3] y) {{
        y = If(fast) <then_branch = {branch("a")}, else_branch = {branch("b")}> }}"""
    )


def narrow_ranks(net):
    return sorted(len(x.shape) for x in net.collect_params().values() if hasattr(x, "scales"))


@pytest.mark.parametrize("mode", ["none", "naive", "weights"])
def test_weights_that_branches_store_are_quantized(mode, two_rates, tmp_path):
    net, x, flags = mx.onnx.import_to_gluon(two_rates), normal(3, 4, 9), [np.array(True), np.array(False)]
    run_imported(net, x, flags[0].reshape(1))  # This trace must not outlive the float weights.
    if mode == "weights":
        small = quantize_weights(net, "int8")
    else:
        batches = [(data, flag) for data in (x, x[:2, :, :5]) for flag in flags]
        small = quantize_net(net, calib_data=batches, calib_mode=mode)
        assert not net.collect_params()
    assert narrow_ranks(small) == ([2, 2] if mode == "weights" else [2, 2, 3, 3])
    example = mx.nd.array(x), mx.nd.array([1], dtype="bool")
    small(*example)
    graph, weights = small.export(str(tmp_path / "small"))
    again = small.export_onnx(tmp_path / "small.onnx", *example, dynamic_axes=[{0: "n", 2: "t"}, {}])
    stored = mx.gluon.SymbolBlock.imports(graph, ["data0", "data1"], weights)
    for block in small, stored, mx.onnx.import_to_gluon(again):
        for flag in flags:
            for data in x, x[:2, :, :5]:
                (want,), (got,) = run_onnx(two_rates, data, flag), run_imported(block, data, flag.reshape(1))
                assert 1e-5 < abs(got - want).max() < 0.06 * abs(want).max()


@pytest.mark.parametrize("mode", ["none", "naive"])
def test_operators_are_excluded_inside_an_imported_model(mode, two_rates):
    data = [(normal(3, 4, 9), np.array(flag)) for flag in (True, False)]
    net = mx.onnx.import_to_gluon(two_rates)
    small = quantize_net(net, calib_data=data, calib_mode=mode, exclude_operators=["Convolution"])
    assert narrow_ranks(small) == [2, 2]


def test_a_branch_that_is_not_taken_need_not_fit(save):
    path = save(
        """(float[1, T] x, bool long) => (float[1, ?] y) { y = If(long) <
        then_branch = a () => (u) { u = MatMul(x, w) }, else_branch = b () => (v) { v = Neg(x) }> }""",
        w=(w := normal(5, 3)),
    )
    net, short, long = mx.onnx.import_to_gluon(path), normal(1, 3), normal(1, 5)
    assert_allclose(run_imported(net, short, np.array(False))[0], -short)
    assert_allclose(run_imported(net, long, np.array(True))[0], long @ w, atol=1e-5)
    with pytest.raises(mx.MXNetError, match="MatMul"):
        run_imported(net, short, np.array(True))


@pytest.mark.parametrize(
    "shapes", [[(1, 1, 2, 2), (1, 1, 2)], [(1, 1, 3), (1, 1, 2)], [(1, 1, 2), (1, 3, 2)]]
)
def test_nor_need_a_recurrent_layer_in_such_a_branch(shapes, save):
    path = save(
        """(float[] x, float[] h, bool on) => (float[] y) { y = If(on) <
        then_branch = a () => (u) { all = RNN<hidden_size=2>(x, w, w, , , h) u = ReduceSum<keepdims=0>(all) },
        else_branch = b () => (v) { v = ReduceSum<keepdims=0>(x) }> }""",
        w=normal(1, 2, 2),
    )
    net, (x, h) = mx.onnx.import_to_gluon(path), (normal(*shape) for shape in shapes)
    assert_allclose(run_imported(net, x, h, np.array(False))[0], x.sum(), atol=1e-5)
    with pytest.raises((mx.MXNetError, ValueError), match="RNN.*expected"):
        run_imported(net, x, h, np.array(True))


def test_a_model_whose_state_has_its_batch_second_is_quantized_without_data(save):
    path = save(
        """(float[?, 1, ?] x, float[1, ?, 4] state) => (float[?, 4, ?] y) {
        z = Conv(x, w) h = Transpose<perm=[1, 2, 0]>(state) y = Add(z, h) }""",
        w=normal(4, 1, 128),
    )
    inputs = normal(3, 1, 140), normal(1, 3, 4)
    (want,), (got,) = (
        run_onnx(path, *inputs),
        run_imported(quantize_net(mx.onnx.import_to_gluon(path)), *inputs),
    )
    assert 0 < abs(got - want).max() < 0.05 * abs(want).max()


def test_an_empty_bin_of_a_spectrum_has_the_phase_zero(save):
    path = save(
        """(float[1, 8, 1] x) => (float[1, 3, 2] y) {
        z = STFT(x, four, , four) bins = Transpose<perm=[0, 2, 1, 3]>(z)
        re = Gather<axis=3>(bins, zero) im = Gather<axis=3>(bins, one)
        ratio = Div(im, re) y = Atan(ratio) }""",
        **ints(zero=0, one=1, four=4),
    )
    x = np.array([1, 1, 1, 1, 2, 1, 0, 0], "float32").reshape(1, 8, 1)
    assert_allclose(
        run_imported(mx.onnx.import_to_gluon(path), x)[0], [[[0, 0], [0, np.arctan(-0.5)], [0, 0]]], atol=1e-6
    )


def test_sequences_come_and_go_as_lists(save):
    path = save("(seq(float) xs, float[2] x) => (seq(float) ys) { ys = SequenceInsert(xs, x) }")
    net, x = mx.onnx.import_to_gluon(path), mx.nd.ones(2)
    for count in 0, 2:
        assert [y.shape for y in net([mx.nd.ones(3)] * count, x)] == [(3,)] * count + [(2,)]
    with pytest.raises(TypeError, match="expected a list of mxgluon arrays for the input 'xs'"):
        net(x, x)


def test_narrow_weights_of_an_import_go_through_mxnet_files(save, tmp_path):
    path = save(
        "(float[N, 32] x) => (float[N, 8] y) { z = ScatterND(x, at, new) y = MatMul(z, w) }",
        at=np.array([[0, 1]]),
        new=normal(1),
        w=normal(32, 8),
    )
    net = quantize_weights(mx.onnx.import_to_gluon(path), "int8")
    net(mx.nd.ones((2, 32)))
    x = normal(3, 32)
    (want,) = run_onnx(path, x)
    got = through_mxnet_files(net, None, tmp_path)(mx.nd.array(x))
    assert_allclose(got.asnumpy(), want, atol=0.03 * abs(want).max())
