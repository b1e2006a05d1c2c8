"""Mixed precision and loss scaling."""

import contextlib

import numpy
import pytest

import mxgluon as mx
from benchmarks.gluon_models import chain
from mxgluon import amp, autograd, gluon, nd, sym
from mxgluon._core.backends.cpu import Backend
from mxgluon.gluon import nn
from tests.support import recomputed
from tests.support.mixed_precision import back_to_float32, follows_float32  # noqa: F401
from tests.support.op_table.case import floats

pytestmark = pytest.mark.filterwarnings("ignore:.*no b?float16 arithmetic")
DTYPES = ["float16", "bfloat16"]
# Every product of these sums enough terms to be narrowed, in backward too.
DEEP_MODELS = {
    "convnet": recomputed.MODELS["convnet"],
    "encoder": (recomputed.MODELS["encoder"][0], (2, 8, 16)),
    "lstm": (lambda: chain(gluon.rnn.LSTM(8, num_layers=2, dropout=0.3), nn.Dense(8)), (8, 3, 9)),
}


@pytest.fixture
def products(monkeypatch):
    """The dtypes of the operands of each product that is compiled, loops' bodies included."""
    found = []

    def finish(self):
        found.extend(x.inputs[0].dtype.name for x in self.steps if x.kernel.startswith(("matmul", "conv")))

    monkeypatch.setattr(Backend, "finish", finish)
    mx._core.engine.CachedFunction.invalidate_all("mixed precision was switched")
    return found


def rounded(array, dtype):
    return nd.array(array).astype(dtype).astype("float32").asnumpy()


def dense(active):
    net = nn.Dense(3, use_bias=False, in_units=8)
    net.initialize()
    net.hybridize(active)
    return net


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("active", [False, True])
def test_operands_are_rounded_even_if_already_compiled(active, dtype):
    net, x = dense(active), floats(2, 8)
    net(nd.array(x))
    amp.init(dtype)
    y = net(nd.array(x)).asnumpy()
    exact = rounded(x, dtype) @ rounded(net.weight.data().asnumpy().T, dtype)
    assert y.dtype == "float32"
    numpy.testing.assert_allclose(y, exact if dtype == "bfloat16" else rounded(exact, dtype), atol=1e-7)


@pytest.mark.parametrize("model", ["convnet", "encoder", "lstm"])
@pytest.mark.parametrize("dtype, recompute", [("float16", False), ("bfloat16", False), ("bfloat16", True)])
def test_a_training_step_follows_float32(model, dtype, recompute):
    follows_float32(model, dtype, mx.cpu(), recompute)


@pytest.mark.parametrize("model", ["convnet", "encoder", "lstm"])
def test_every_product_of_both_phases_is_narrow_also_when_recomputed(model, products):
    amp.init("bfloat16")
    make, shape = DEEP_MODELS[model]
    net = recomputed.built(make, nd.ones(shape))
    net.hybridize(recompute=True)
    recomputed.step(net, nd.ones(shape))
    assert set(products) == {"bfloat16"}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("depths", [(1, 3, 7, 8), (64, 2)])
def test_shallow_products_keep_their_bits_whatever_was_traced_before(depths, active, dtype):
    amp.init(dtype)
    net = nn.HybridLambda(lambda F, positions, rates: F.dot(positions, rates))
    net.hybridize(active)
    for depth in depths:
        positions, rates = floats(50, depth) * 4000, floats(depth, 8)
        exact = positions.astype(float) @ rates
        error = abs(net(nd.array(positions), nd.array(rates)).asnumpy() - exact).max() / abs(exact).max()
        assert (error < 1e-6) == (depth < 8)


def test_a_second_order_gradient_serves_batches_either_side_of_the_least_depth():
    amp.init("bfloat16")
    net = dense(True)
    for rows in 16, 2:
        x = nd.ones((rows, 8))
        x.attach_grad()
        with autograd.record():
            (slope,) = autograd.grad((net(x) ** 2).sum(), [x], create_graph=True)
        slope.backward()
        weight = net.weight.data().asnumpy()
        numpy.testing.assert_allclose(x.grad.asnumpy()[0], 2 * (weight.T @ weight).sum(0), atol=1e-3)


@pytest.mark.parametrize("channels", [5, 16])
def test_a_folded_batch_norm_subtracts_its_mean_before_anything_is_rounded(channels):
    net = chain(nn.Conv2D(channels, 1, in_channels=2 * channels), nn.BatchNorm(in_channels=channels))
    net.initialize(mx.init.Constant(0.5))
    net[1].running_mean.set_data(nd.full(channels, 200 * channels))
    net[1].running_var.set_data(nd.full(channels, 0.3))
    net.hybridize()
    amp.init("bfloat16")
    assert not net(nd.full((2, 2 * channels, 4, 4), 200)).asnumpy().any()


def test_the_bias_of_a_dense_layer_keeps_its_bits():
    amp.init("bfloat16")
    net = nn.Dense(2, in_units=16, bias_initializer=mx.init.Constant(1001))
    net.initialize()
    numpy.testing.assert_array_equal(net(nd.zeros((1, 16))).asnumpy(), 1001)


def test_linear_algebra_float64_and_listed_operators_keep_their_bits(products):
    amp.init("bfloat16", fp32_ops=["batch_dot", "linalg_gemm2"])
    a = nd.array(floats(1, 8, 8))
    (
        nd.linalg.gemm2(a, a),
        nd.batch_dot(a, a),
        nd.dot(a[0].astype("float64"), a[0].astype("float64")),
        nd.dot(a[0], a[0]),
    )
    assert products == ["float32", "float32", "float64", "bfloat16"]


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: amp.init("float32"), ValueError, "float16 or bfloat16"),
        (lambda: amp.init(fp32_ops=["Dense"]), ValueError, "none called Dense"),
        (lambda: amp.init(fp32_ops="dot"), TypeError, "list of operators"),
        (lambda: amp.init("float16", ["dot"], None, ["dot"]), ValueError, "one list"),
        (lambda: amp.init(conditional_fp32_ops=["dot"]), TypeError, "a setting and a list"),
        (lambda: amp.convert_hybrid_block(dense(True), numpy.ones((1, 4))), TypeError, "mxgluon arrays"),
        (lambda: amp.init_trainer(mx.optimizer.SGD()), TypeError, "gluon.Trainer"),
        (
            lambda: amp.init_trainer(gluon.Trainer(dense(False).collect_params(), "sgd")),
            mx.MXNetError,
            "amp.init",
        ),
        (lambda: amp.convert_hybrid_block(dense(True)), mx.MXNetError, "data_example"),
        (lambda: amp.convert_hybrid_block(nn.Sequential()), TypeError, "HybridBlock"),
        (lambda: amp.convert_symbol(two_layers(), excluded_sym_names=["c"]), ValueError, r"\['a', 'b'\]"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_lists_divide_the_operators():
    narrow, wide = amp.list_lp16_ops(numpy.float16), mx.contrib.amp.list_fp32_ops("bfloat16")
    assert {"Convolution", "FullyConnected"} <= set(narrow) - set(wide)
    assert {"softmax", "BatchNorm"} <= set(wide)
    assert amp.NARROW_OPERATORS - set(narrow) == {"onnx"}
    assert set(amp.list_loss_output_functions("float16")) <= set(wide)
    for others in amp.list_lp16_fp32_ops, amp.list_widest_type_cast, amp.list_lp16_use_fp32_params:
        assert not others("bfloat16")


def step(net, trainer, size):
    before = net.weight.data().asnumpy()
    with autograd.record(), amp.scale_loss(net(nd.ones((8, 8))) * size / 8, trainer) as loss:
        loss.backward()
    trainer.step(1)
    return before - net.weight.data().asnumpy()


def test_scaling_keeps_a_tiny_gradient_and_skips_an_overflow():
    amp.init()
    net = dense(True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e8})
    with pytest.raises(mx.MXNetError, match="init_trainer"):
        step(net, trainer, 1)
    amp.init_trainer(trainer)
    assert not step(net, trainer, 10).any()
    assert trainer._amp_loss_scaler.loss_scale == 2**15
    assert trainer.optimizer.num_update == 0
    numpy.testing.assert_allclose(step(net, trainer, 1e-8), 1, rtol=1e-3)


def test_the_scale_grows_after_a_run_of_good_steps_and_unscale_takes_it_out():
    amp.init("bfloat16")
    net = dense(True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    amp.init_trainer(trainer)
    trainer._amp_loss_scaler._scale_seq_len = 2
    for _ in range(2):
        with autograd.record():
            y = net(nd.ones((1, 8)))
        with amp.scale_loss([y], trainer) as losses:
            autograd.backward(losses)
        amp.unscale(trainer)
        numpy.testing.assert_array_equal(net.weight.grad().asnumpy(), 1)
        before = net.weight.data().asnumpy()
        trainer.step(1)
        numpy.testing.assert_allclose(before - net.weight.data().asnumpy(), 1, rtol=1e-6)
    assert trainer._amp_loss_scaler.loss_scale == 2**17


def accuracy_on_digits(dtype):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    order = numpy.random.default_rng(0).permutation(len(digits.target))
    x, labels = nd.array(digits.images[order, None] / 16), nd.array(digits.target[order])
    mx.random.seed(0)
    net = chain(nn.Conv2D(16, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(10))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.05, "momentum": 0.9})
    if dtype != "float32":
        amp.init(dtype)
        amp.init_trainer(trainer)
    for start in [*range(0, 1280, 32)] * 6:
        with autograd.record():
            cost = loss(net(x[start : start + 32]), labels[start : start + 32])
        with contextlib.nullcontext(cost) if dtype == "float32" else amp.scale_loss(cost, trainer) as scaled:
            scaled.backward()
        trainer.step(32)
    return (net(x[1280:]).argmax(axis=1) == labels[1280:]).mean().asscalar()


def test_a_model_trains_to_the_same_accuracy():
    plain, *mixed = map(accuracy_on_digits, ["float32", *DTYPES])
    assert plain > 0.95
    numpy.testing.assert_allclose(mixed, plain, atol=0.01)


def model(name):
    make, shape = DEEP_MODELS[name]
    x = nd.array(floats(*shape))
    net = recomputed.built(make, x)
    net.hybridize()
    return net, x, net(x).asnumpy()


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize("name", ["convnet", "encoder", "lstm"])
def test_a_converted_block_is_narrow_and_survives_export(name, offline, products, tmp_path):
    net, x, exact = model(name)
    converted = amp.convert_hybrid_block(net, "bfloat16", cast_optional_params=offline)
    products.clear()
    y = converted(x).asnumpy()
    assert set(products) == {"bfloat16"}
    assert 0 < abs(y - exact).max() < 0.03 * abs(exact).max()
    numpy.testing.assert_array_equal(net(x).asnumpy(), exact)
    graph, weights = converted.export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(graph, "data", weights)
    numpy.testing.assert_array_equal(loaded(x).asnumpy(), y)
    assert any(p.data()._dtype.is_half for p in loaded.collect_params().values()) == offline


def test_a_converted_block_stays_narrow_eagerly_and_in_a_parents_export(products, tmp_path):
    net, x, _ = model("lstm")
    converted, head = amp.convert_hybrid_block(net, x, "bfloat16"), nn.Dense(2)
    head.initialize()
    parent = chain(converted, head)
    parent.hybridize()
    y = parent(x).asnumpy()
    graph, weights = parent.export(tmp_path / "net")
    products.clear()
    numpy.testing.assert_array_equal(gluon.SymbolBlock.imports(graph, "data", weights)(x).asnumpy(), y)
    assert products.count("float32") == 1
    converted.hybridize(False)
    products.clear()
    converted(x)
    assert set(products) == {"bfloat16"}


def test_the_2_0_form_takes_an_example_and_keeps_the_nesting_of_results():
    class Pair(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(3)

        def forward(self, a, b):
            return self.dense(a), [mx.np.matmul(a, b).sum()]

    net, inputs = Pair(), [mx.np.array(floats(2, 4)), mx.np.array(floats(4, 5))]
    net.initialize()
    net.dense.bias.grad_req = "null"
    converted = amp.convert_hybrid_block(net, inputs, target_dtype="bfloat16", device=mx.cpu())
    with autograd.record():
        y, [total] = converted(*inputs)
    y.backward()
    assert isinstance(y, mx.np.ndarray)
    numpy.testing.assert_allclose(total.asnumpy(), net(*inputs)[1][0].asnumpy(), atol=0.05)
    weight, bias = converted.collect_params().values()
    assert bias.grad_req == "null"
    numpy.testing.assert_allclose(weight.grad().asnumpy()[0], inputs[0].sum(0).asnumpy(), atol=0.02)


def test_a_converted_block_and_its_original_load_each_others_parameters(tmp_path):
    (net, x, _), (other, _, _) = model("convnet"), model("convnet")
    for parameter in net.collect_params().values():
        parameter.set_data(parameter.data() * 1.5)
    converted = amp.convert_hybrid_block(net, "bfloat16")
    for saved in net, converted:
        fresh = amp.convert_hybrid_block(model("convnet")[0], "bfloat16")
        saved.save_parameters(tmp_path / "net.params")
        fresh.load_parameters(tmp_path / "net.params")
        numpy.testing.assert_array_equal(fresh(x).asnumpy(), converted(x).asnumpy())
    other.load_parameters(tmp_path / "net.params")
    numpy.testing.assert_array_equal(other(x).asnumpy(), net(x).asnumpy())


def test_a_converted_block_trains_at_sizes_that_its_trace_fixed(products):
    class Rows(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(8)

        def forward(self, x):
            return self.dense(x.reshape(len(x), -1))

    net, x = Rows(), mx.np.ones((10, 4, 2))
    net.initialize()
    converted = amp.convert_hybrid_block(net, x, "bfloat16")
    products.clear()
    with autograd.record():
        y = converted(x[:9])
    y.backward()
    assert set(products) == {"bfloat16"}
    for parameter in converted.collect_params().values():
        numpy.testing.assert_array_equal(parameter.grad().asnumpy(), 9)


def test_a_converted_block_keeps_its_flags_and_takes_several_devices():
    net, x, exact = model("convnet")
    net.hybridize(static_alloc=True, recompute=True)
    converted = amp.convert_hybrid_block(net, x, "bfloat16", device=[mx.cpu(0), mx.cpu(1)])
    assert (converted._flags, converted._recompute_mode) == ((True, False), True)
    converted.collect_params().setattr("grad_req", "add")
    with autograd.record():
        y = converted(x.as_in_context(mx.cpu(1)))
    y.backward()
    assert (y.context, y.shape) == (mx.cpu(1), exact.shape)
    assert {p.grad_req for p in converted.collect_params(".*running").values()} == {"null"}


def test_onnx_export_says_that_it_is_float32_and_verifies(tmp_path):
    pytest.importorskip("onnxruntime")
    net, x, _ = model("convnet")
    with pytest.warns(UserWarning, match="computes in float32"):
        amp.convert_hybrid_block(net, "bfloat16").export_onnx(tmp_path / "a.onnx", x, verify=True)
    amp.init("bfloat16")
    assert net.export_onnx(tmp_path / "b.onnx", x, verify=True).exists()


def test_a_quantized_block_keeps_its_integer_kernels(products):
    net, x, _ = model("convnet")
    quantized = mx.contrib.quantization.quantize_net(net, calib_data=x, calib_mode="naive")
    expected = quantized(x).asnumpy()
    amp.init("bfloat16")
    products.clear()
    numpy.testing.assert_array_equal(quantized(x).asnumpy(), expected)
    assert products == []


def two_layers():
    hidden = sym.FullyConnected(sym.var("data"), num_hidden=8, name="a")
    return sym.FullyConnected(hidden, num_hidden=2, no_bias=True, name="b")


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, ["bfloat16", "bfloat16"]),
        ({"excluded_sym_names": ["a"]}, ["float32", "bfloat16"]),
        ({"conditional_fp32_ops": [("FullyConnected", "no_bias", ["True"])]}, ["bfloat16", "float32"]),
        ({"fp32_ops": ["FullyConnected"]}, ["float32", "float32"]),
        ({"target_dtype_ops": ["Convolution"]}, ["float32", "float32"]),
    ],
)
def test_a_checkpoint_is_converted_as_the_lists_say(options, expected, products):
    weights = {"a_weight": nd.ones((8, 9)), "a_bias": nd.ones(8), "b_weight": nd.ones((2, 8))}
    graph, weights, _ = amp.convert_model(
        two_layers(), weights, {}, "bfloat16", cast_optional_params=True, **options
    )
    (y,) = graph.bind(mx.cpu(), {"data": nd.ones((1, 9)), **weights}).forward()
    assert graph.list_arguments() == two_layers().list_arguments()
    assert products == expected == [weights[f"{name}_weight"]._dtype.name for name in "ab"]
    numpy.testing.assert_array_equal(y.asnumpy(), [[80, 80]])


def test_inference_stays_narrow_between_fused_convolutions_and_packs_once(monkeypatch):
    layers = (x for _ in range(3) for x in (nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu")))
    x, steps = nd.array(floats(2, 3, 8, 8)), []
    net = recomputed.built(lambda: chain(*layers), x)
    net.hybridize()
    monkeypatch.setattr(Backend, "finish", lambda self: steps.extend(self.steps))
    amp.init("bfloat16")
    net(x)
    before = net._trace_cache.statistics()
    net(x)
    fused = [(s.attrs["activation"], s.outputs[0].dtype.name) for s in steps if s.kernel == "conv"]
    assert fused == [("relu", "bfloat16"), ("relu", "bfloat16"), ("relu", "float32")]
    assert before["packings"] > 0
    assert net._trace_cache.statistics() == before


def test_the_eager_check_allows_for_the_rounding(monkeypatch):
    net, x, _ = model("convnet")
    for parameter in net.collect_params(".*gamma").values():
        parameter.set_data(parameter.data() * 0.7)
    converted = amp.convert_hybrid_block(net, "bfloat16")
    expected = converted(x).asnumpy()
    monkeypatch.setenv("MXGLUON_CHECK", "1")
    converted.hybridize()
    numpy.testing.assert_array_equal(converted(x).asnumpy(), expected)


class Pull(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_data[0] - 1)


class Pass(Pull):
    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * 3)


@mx.operator.register("amp_head")
class HeadProp(mx.operator.CustomOpProp):
    def __init__(self, kind, declared="False"):
        super().__init__(need_top_grad=declared == "False")
        self.kind = {"pull": Pull, "pass": Pass}[kind]

    def create_operator(self, *types):
        return self.kind()


class PullFunction(autograd.Function):
    def forward(self, x):
        self.save_for_backward(x)
        return x * 1

    def backward(self, ignored):
        return self.saved_tensors[0] - 1


class PassFunction(PullFunction):
    def backward(self, *heads):
        return heads[0] * 3


HEADS = {
    "softmax": lambda x, label: nd.SoftmaxOutput(x, label),
    "softmax that reads its gradient": lambda x, label: nd.SoftmaxOutput(x, label, out_grad=True),
    "linear": lambda x, label: nd.LinearRegressionOutput(x, x.ones_like()),
    "logistic": lambda x, label: nd.LogisticRegressionOutput(x, x.ones_like()),
    "absolute": lambda x, label: nd.MAERegressionOutput(x, x.ones_like()),
    "svm": lambda x, label: nd.SVMOutput(x, label),
    "MakeLoss": lambda x, label: nd.MakeLoss(x * x),
    "make_loss": lambda x, label: nd.make_loss(x * x),
    "head and plain loss": lambda x, label: nd.SoftmaxOutput(x, label).sum() + (x * x).sum(),
    "custom": lambda x, label: nd.Custom(x, op_type="amp_head", kind="pull"),
    "declared custom": lambda x, label: nd.Custom(x, op_type="amp_head", kind="pass", declared=True),
    "custom that is no head": lambda x, label: nd.Custom(x, op_type="amp_head", kind="pass"),
    "function": lambda x, label: PullFunction()(x),
    "function that is no head": lambda x, label: PassFunction()(x),
}


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_the_loss_scale_reaches_through_loss_heads(head, active):
    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.scores = gluon.Parameter("scores", shape=(2, 3), init=mx.init.Constant(floats(2, 3)))

        def forward(self, label):
            return HEADS[head](self.scores.data(), label)

    (net := Net()).initialize()
    net.hybridize(active, static_shape=True)
    label = nd.array([0, 2])

    def plain_gradient():
        with autograd.record():
            loss = net(label)
        loss.backward()
        return net.scores.grad().asnumpy()

    plain_gradient()  # Its program is from before the scale was in use.
    amp.init("bfloat16")
    amp.init_trainer(trainer := gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}))
    for scale in 1024, 64, None:
        gradient, before = plain_gradient(), net.scores.data().asnumpy()
        if scale:
            trainer._amp_loss_scaler.loss_scale = scale
            with autograd.record(), amp.scale_loss(net(label), trainer) as scaled:
                pass
            scaled.backward()
            numpy.testing.assert_allclose(net.scores.grad().asnumpy(), gradient * scale, rtol=1e-6)
        trainer.step(1)
        assert gradient.any()
        numpy.testing.assert_allclose(net.scores.data().asnumpy(), before - gradient / 10, atol=1e-6)


@pytest.mark.parametrize("loads_first", [False, True])
def test_saved_states_bring_back_the_loss_scale(loads_first, tmp_path):
    def steps(trainer, *sizes):
        for size in sizes:
            with autograd.record(), amp.scale_loss(net(nd.ones((8, 8))) * size / 8, trainer) as scaled:
                scaled.backward()
            trainer.step(1)
            yield trainer._amp_loss_scaler.loss_scale

    amp.init()
    net = dense(False)
    amp.init_trainer(trainer := gluon.Trainer(net.collect_params(), "sgd", {"rescale_grad": 4}))
    trainer._amp_loss_scaler._scale_seq_len = 3
    assert list(steps(trainer, 1e30, 1e30, 1e-3, 1e-3)) == [2**15, 2**14, 2**14, 2**14]
    trainer.save_states(path := tmp_path / "states")
    resumed = gluon.Trainer(net.collect_params(), "sgd")
    if loads_first:
        resumed.load_states(path)
        resumed.save_states(path)
    amp.init_trainer(resumed)
    if not loads_first:
        resumed.load_states(path)
    before = net.weight.data().asnumpy()
    assert list(steps(resumed, 2**-3)) == [2**15]
    numpy.testing.assert_allclose(before - net.weight.data().asnumpy(), 0.01 * 4 / 8, rtol=1e-4)
