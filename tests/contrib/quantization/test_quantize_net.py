import collections
import pickle

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core.formats.onnx.exporter import RULES, ExportError
from mxgluon.contrib.quantization import quantize_model, quantize_net, quantize_net_v2
from tests.support.engine import kernels
from tests.support.gluon_nets import chain

nd, nn = mx.nd, mx.gluon.nn


def unit(channels, kernel=3, activation=True, **settings):
    conv = nn.Conv2D(channels, kernel, padding=kernel // 2, use_bias=False, **settings)
    return chain(conv, nn.BatchNorm(), *[nn.Activation("relu")] * activation)


class Residual(mx.gluon.HybridBlock):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def hybrid_forward(self, F, x):
        return F.relu(x + self.body(x))


class Branches(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.left, self.right = unit(8, 1), unit(8, activation=False)

    def forward(self, x):
        return mx.np.concatenate([self.left(x), self.right(x)], axis=1)


class Encoder(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.qkv, self.expand, self.contract = (nn.Dense(n, flatten=False) for n in (48, 32, 16))
        self.norm, self.gelu = nn.LayerNorm(), nn.GELU()

    def forward(self, x):
        q, k, v = mx.np.split(self.qkv(x).reshape(x.shape[0], x.shape[1], 48), 3, axis=-1)
        x = self.norm(x + mx.npx.softmax(q @ k.swapaxes(1, 2) / 4) @ v)
        return x + self.contract(self.gelu(self.expand(x)))


def cnn():
    body = chain(unit(16), unit(16, activation=False))
    head = nn.Dense(12, activation="relu"), nn.Dropout(0.5), nn.Dense(5)
    return chain(unit(16), nn.MaxPool2D(), Residual(body), Branches(), nn.AvgPool2D(), *head)


def mobile():
    relu6 = nn.HybridLambda(lambda F, x: F.clip(x, 0, 6))
    return chain(
        unit(16, 1),
        unit(16, 3, False, groups=16),
        relu6,
        unit(8, 1, False),
        nn.GlobalAvgPool2D(),
        nn.Dense(5),
    )


# Two ways to compute a model can round a value near a tie to different codes.
ROUNDING = 1e-2
IMAGES = (8, 3, 12, 12)
# Each with its input's shape and its number of layers.
MODELS = {
    "cnn": (cnn, IMAGES, 7),
    "mobile": (mobile, IMAGES, 4),
    "preactivation": (lambda: chain(unit(8), nn.BatchNorm(), nn.LeakyReLU(0.1), nn.Conv2D(4, 3)), IMAGES, 2),
    "channels-last": (
        lambda: chain(nn.Conv2D(8, 3, layout="NHWC", activation="relu"), nn.Dense(4)),
        IMAGES,
        2,
    ),
    "conv1d": (
        lambda: chain(nn.Conv1D(8, 3, padding=1), nn.MaxPool1D(), nn.Conv1D(4, 3, padding=1)),
        (8, 3, 20),
        2,
    ),
    "dense": (lambda: chain(nn.Dense(32), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(4)), (8, 20), 2),
    "encoder": (Encoder, (8, 6, 16), 3),
}
every_model = pytest.mark.parametrize("name", MODELS)


def sample(shape, seed=0):
    return mx.np.array(np.random.default_rng(seed).uniform(-1, 1, shape), dtype="float32")


def ready(net, *inputs):
    mx.random.seed(0)
    net.initialize(mx.init.Xavier(magnitude=6))
    net(*inputs)
    for seed, (name, parameter) in enumerate(net.collect_params(".*(bias|beta|gamma|mean|var)").items()):
        parameter.set_data(sample(parameter.shape, seed) * 0.3 + name.endswith(("gamma", "var")))
    return net


def made(name, calib_mode="naive", **options):
    make, shape, _ = MODELS[name]
    x = sample(shape)
    net = ready(make(), x)
    data = [x, *(sample(shape, seed) for seed in (1, 2))]
    return net, quantize_net(net, calib_data=data, calib_mode=calib_mode, **options), x


def error(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def layers(block, *inputs):
    counts = collections.Counter(kernels(block, *inputs))
    with mx.profiler.profile() as profile:
        block(*inputs)
    for row in profile.rows("step"):
        if row["kernel"] == "chained_convs":
            others = row["shapes"].split(" -> ")[0].split(", ")[1:]
            weights = [x for x in others if x.count("x") == 3 and "channels-last" not in x]
            counts.update("quantized_conv" if "int8" in x else "conv" for x in weights)
    floats = counts["conv"] + counts["stem_conv"] + counts["matmul"] + 2 * counts["attention"]
    return counts["quantized_conv"], floats


@every_model
@pytest.mark.parametrize("mode", ["naive", "entropy", "none"])
def test_every_layer_runs_in_int8_and_stays_close(name, mode):
    net, quantized, x = made(name, mode)
    assert layers(quantized, x) == (MODELS[name][2], 2 * (name == "encoder"))
    for batch in (x, x[:1], x[:3], x[:, :4] if name == "encoder" else mx.np.concatenate([x, x])):
        assert error(quantized(batch), net(batch)) < 0.05


@pytest.mark.parametrize(
    "options", [{"quantized_dtype": "int8"}, {"quantized_dtype": "uint8"}, {"reduce_range": False}]
)
def test_other_schemes_stay_close(options):
    net, quantized, x = made("cnn", **options)
    assert error(quantized(x), net(x)) < 0.05
    weights = [w.data().asnumpy() for w in quantized.collect_params(".*weight_quantize").values()]
    peaks = {peak for w in weights for peak in abs(w).reshape(len(w), -1).max(axis=1)}
    assert {w.dtype.name for w in weights} == {"int8"}
    assert peaks == {64 if options.get("reduce_range", True) else 127}


def test_activations_stay_8_bit_from_the_first_layer_to_the_last():
    _, quantized, x = made("cnn")
    graph = quantized(mx.sym.var("data"))
    assert not graph.list_auxiliary_states()
    ran = kernels(quantized, x)
    # Which kernel encodes the image, and whether a sum joins its layer, depend on the processor.
    assert ran[0] in ("quantized_encode", "quantized_pad")
    assert set(ran[1:]) - {"quantized_pad", "quantized_sum"} == {"fused", "quantized_conv", "quantized_pool"}
    steps = quantized._trace_cache._steps((x,), {})
    assert not [origin for _, _, origin in steps if origin.startswith(("Activation", "relu", "BatchNorm"))]


@every_model
def test_the_kernels_agree_with_the_definitions(name):
    _, quantized, x = made(name)
    fast = quantized(x)
    quantized.hybridize(False)
    assert error(fast, quantized(x)) < ROUNDING


def test_the_float_model_is_left_alone():
    net, quantized, x = made("encoder")
    before = net(x)
    for parameter in quantized.collect_params().values():
        parameter.data()[:] = 0
    assert error(net(x), before) == 0


def test_channels_of_very_different_sizes_keep_their_precision():
    x = sample((16, 30))
    net = ready(nn.Dense(3), x)
    net.weight.set_data(net.weight.data() * nd.array([[1000], [1e-3], [0]]))
    net.bias.set_data(nd.array([0, 0, 1e6]))
    errors = {}
    for granularity in ("channel-wise", "tensor-wise"):
        quantized = quantize_net_v2(net, quantize_granularity=granularity, calib_data=x, calib_mode="naive")
        errors[granularity] = max(error(quantized(x)[:, i], net(x)[:, i]) for i in range(3))
    assert errors["channel-wise"] < 0.02 < errors["tensor-wise"]


@pytest.mark.parametrize("size", [1e-15, 1e15])
@pytest.mark.parametrize("mode", ["naive", "entropy", "none"])
def test_the_size_of_the_activations_does_not_matter(size, mode):
    x = sample((16, 30)) * size
    net = ready(chain(nn.Dense(16, "relu", use_bias=False), nn.Dense(8, use_bias=False)), x)
    assert error(quantize_net(net, calib_data=x, calib_mode=mode)(x) / size, net(x) / size) < 0.03


def test_a_layer_that_calibration_only_saw_at_zero_leaves_the_bias():
    x = sample((4, 6))
    net = ready(chain(nn.Dense(5, "relu"), nn.Dense(3)), x)
    net[0].bias.set_data(nd.full(5, -100))
    assert error(quantize_net(net, calib_data=x, calib_mode="entropy")(x), net(x)) < 1e-5


def test_entropy_clips_outliers_that_naive_calibration_covers():
    x = np.random.default_rng(0).normal(size=(2000, 32)).astype("float32")
    outlying = x.copy()
    outlying[-1, 0] = 100
    net = ready(nn.Dense(8), nd.array(x))
    naive, entropy = (
        error(
            quantize_net(net, calib_data=np.split(outlying, 4), calib_mode=mode)(nd.array(x)),
            net(nd.array(x)),
        )
        for mode in ("naive", "entropy")
    )
    assert entropy < naive / 3


def test_entropy_is_not_misled_by_a_number_that_recurs():
    x = np.random.default_rng(0).exponential(size=(2000, 32)).astype("float32")
    x[:, :24] = 0.05
    net = ready(nn.Dense(8), nd.array(x))
    quantized = quantize_net(net, calib_data=x, calib_mode="entropy")
    assert error(quantized(nd.array(x)), net(nd.array(x))) < 0.03


def test_layers_can_be_excluded_in_every_spelling():
    x = sample(IMAGES)
    net = ready(cnn(), x)
    first = net[0][0]

    def counts(**options):
        return layers(quantize_net(net, calib_data=x, calib_mode="naive", **options), x)

    for spelling in (f"{first.name}_fwd", first.name, "0.0", first, net[0], first.weight.name):
        assert counts(exclude_layers=[spelling]) == (6, 1)
    assert counts(exclude_layers_match=["dense"]) == counts(exclude_operators=["FullyConnected"]) == (5, 2)
    with pytest.warns(UserWarning, match="no convolution or dense layer"):
        assert (
            error(quantize_net(net, exclude_layers=[net], calib_data=x, calib_mode="naive")(x), net(x)) < 1e-5
        )


def test_calibration_reads_every_kind_of_source_up_to_its_limit():
    x, labels = sample((12, 20)).as_nd_ndarray(), nd.zeros(12)
    x[8:] *= 100
    net = ready(nn.Dense(4), x)
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(x, labels), 4)
    expected = quantize_net(net, calib_data=x[:8], calib_mode="naive")(x)
    for source in (loader, mx.io.NDArrayIter(x, labels, 4), (batch for batch, _ in loader)):
        assert (
            error(quantize_net(net, calib_data=source, calib_mode="naive", num_calib_examples=8)(x), expected)
            == 0
        )
    assert (
        error(quantize_net(net, calib_data=loader, calib_mode="naive", num_calib_batches=2)(x), expected) == 0
    )
    assert error(quantize_net(net, data_shapes=[mx.io.DataDesc("data", (1, 20))])(x), net(x)) < 0.05


class ReadsLength(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.conv, self.head = unit(4), nn.Dense(3)

    def forward(self, x):
        return self.head(self.conv(x).reshape(len(x), -1)) + mx.np.array(
            np.arange(len(x))[:, None] / 10, "float32"
        )


@pytest.mark.parametrize("active", [True, False])
def test_a_block_whose_trace_fixes_the_batch_size_runs_at_others(active):
    x = sample(IMAGES)
    net = ready(ReadsLength(), x)
    with pytest.warns(UserWarning, match="skips batches of other sizes"):
        quantized = quantize_net(net, calib_data=[x, x[:3]], calib_mode="naive")
    quantized.hybridize(active)
    expected = quantized(x)
    assert error(expected, net(x)) < 0.05
    net.head.weight.data()[:] = 0
    for size in (1, 5, 1):
        assert error(quantized(x[:size]), expected[:size]) < ROUNDING
    assert not active or layers(quantized, x[:2]) == (2, 0)
    assert error(pickle.loads(pickle.dumps(quantized))(x[:4]), expected[:4]) < ROUNDING


class TwoWays(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embedding, self.shared = nn.Embedding(10, 6), nn.Dense(6, activation="relu")

    def forward(self, tokens, features):
        hidden = self.shared(features)
        return hidden, [self.shared(hidden + self.embedding(tokens))]


def test_several_inputs_nested_outputs_and_a_shared_layer():
    inputs = mx.np.arange(8, dtype="int32"), sample((8, 6))
    net = ready(TwoWays(), *inputs)
    quantized = quantize_net(net, calib_data=[(*inputs, mx.np.zeros(8))], calib_mode="naive")
    (a, [b]), (c, [d]) = quantized(*inputs), net(*inputs)
    assert max(error(a, c), error(b, d)) < 0.03
    assert layers(quantized, *inputs) == (2, 0)


@pytest.mark.parametrize("mode", ["naive", "none"])
def test_a_quantized_model_saves_and_loads(mode, tmp_path):
    _, quantized, x = made("cnn", mode)
    graph, weights = quantized.export(tmp_path / "model")
    loaded = mx.gluon.SymbolBlock.imports(graph, "data", weights)
    assert error(loaded(x), quantized(x)) == 0
    assert layers(loaded, x) == (7, 0)
    quantized.save_parameters(tmp_path / "alone.params")
    loaded.initialize(mx.init.Zero(), force_reinit=True)
    loaded.load_parameters(tmp_path / "alone.params")
    assert error(loaded(x), quantized(x)) == 0


def test_parameters_load_into_another_quantization_of_the_same_architecture(tmp_path):
    _, quantized, x = made("encoder")
    quantized.save_parameters(tmp_path / "alone.params")
    other = quantize_net(ready(Encoder(), x), calib_data=x * 5, calib_mode="naive")
    other.load_parameters(tmp_path / "alone.params")
    assert error(other(x), quantized(x)) == 0


def test_a_model_from_onnx_is_quantized_as_the_original_is(tmp_path):
    pytest.importorskip("onnx")
    x = sample(IMAGES)
    net = ready(chain(nn.Conv2D(8, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(4)), x)
    imported = mx.onnx.import_to_gluon(net.export_onnx(tmp_path / "float.onnx", x), mx.cpu())
    ours, theirs = (quantize_net(model, calib_data=x, calib_mode="naive") for model in (net, imported))
    assert error(theirs(x), ours(x)) < ROUNDING
    assert layers(theirs, x) == (2, 0)
    assert "quantized_pool" in kernels(theirs, x)


class ByHand(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = (
            mx.gluon.Parameter("weight", shape=(20, 4)),
            mx.gluon.Parameter("bias", shape=(4,), init="zeros"),
        )

    def forward(self, x):
        return x @ self.weight.data() + self.bias.data()


@pytest.mark.parametrize("make", [ByHand, lambda: nn.Conv1D(4, 3, layout="NWC")])
def test_layers_in_other_spellings_are_quantized_or_excluded(make):
    x = sample((8, 5, 20))
    net = ready(chain(make(), nn.Dense(3)), x)
    for excluded, counts in ([], (2, 0)), (["0"], (1, 1)):
        quantized = quantize_net(net, calib_data=x, calib_mode="naive", exclude_layers=excluded)
        assert layers(quantized, x) == counts
        assert error(quantized(x), net(x)) < 0.03


def test_it_stays_int8_when_exported_inside_another_block(tmp_path):
    _, quantized, x = made("dense")
    outer = chain(quantized, nn.Activation("sigmoid"))
    outer.hybridize()
    expected = outer(x)
    with pytest.warns(UserWarning, match="only mxgluon will load"):
        graph, weights = outer.export(tmp_path / "model")
    loaded = mx.gluon.SymbolBlock.imports(graph, "data", weights)
    assert error(loaded(x), expected) == 0
    assert layers(loaded, x) == (2, 0)


def test_an_imported_model_can_be_quantized(tmp_path):
    net, quantized, x = made("mobile")
    net.hybridize()
    net(x)
    graph, weights = net.export(tmp_path / "model")
    imported = mx.gluon.SymbolBlock.imports(graph, "data", weights)
    again = quantize_net(imported, calib_data=[sample(IMAGES, seed) for seed in range(3)], calib_mode="naive")
    assert error(again(x), quantized(x)) < 1e-6


def test_a_symbol_with_a_loss_head_is_quantized_for_a_module():
    y = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=8, name="conv")
    y = mx.sym.FullyConnected(mx.sym.relu(mx.sym.BatchNorm(y)), num_hidden=4, name="fc")
    graph = mx.sym.SoftmaxOutput(y, name="softmax")
    data = mx.io.NDArrayIter(sample(IMAGES).asnumpy(), np.zeros(8), 4)

    def bound(graph):
        module = mx.mod.Module(graph)
        module.bind(data.provide_data, data.provide_label, for_training=False)
        return module

    module = bound(graph)
    module.init_params(mx.init.Xavier())
    fused = graph.get_backend_symbol("MKLDNN_QUANTIZE")
    graph, arguments, states = quantize_model(fused, *module.get_params(), calib_data=data)
    assert arguments["conv_weight_quantize"].dtype == np.int8
    quantized = bound(graph.get_backend_symbol("MKLDNN_QUANTIZE"))
    quantized.set_params(arguments, states)
    assert error(quantized.predict(data), module.predict(data)) < 0.02


@every_model
@pytest.mark.parametrize("mode", ["naive", "none"])
def test_onnx_runtime_runs_the_export_in_int8_and_agrees(name, mode, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from tests.support.onnx_runtime import op_types, run_onnx

    _, quantized, x = made(name, mode)
    path = quantized.export_onnx(tmp_path / "model.onnx", x, dynamic_axes={0: "batch"}, verify=True)
    assert {"QuantizeLinear", "DequantizeLinear"} <= set(op_types(path))
    assert error(run_onnx(path, x[:5].asnumpy())[0], quantized(x[:5])) < ROUNDING
    if mode == "naive":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        ran = op_types(options.optimized_model_filepath)
        integer = [
            op for op in ran if op in ("QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat")
        ]
        # It has no integer convolution with a float result, which these two models end in.
        assert len(integer) == MODELS[name][2] - (name in ("preactivation", "conv1d")), ran


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calib_mode": "best"}, "expected `calib_mode` to be one of"),
        ({"quantized_dtype": "int4"}, "expected `quantized_dtype` to be one of"),
        ({"calib_data": None}, "needs calib_data"),
        ({"calib_data": None, "calib_mode": "none"}, "calib_data or data_shapes"),
        ({"calib_data": []}, "calib_data is empty"),
        ({"calib_data": ["text"]}, "batches of arrays"),
        ({"calib_data": np.full((2, 3), np.nan)}, "data has NaN or infinity on batch 0"),
        ({"calib_data": np.ones((2, 5))}, "expects 3 input units"),
        ({"num_calib_examples": 0}, "at least one example"),
        ({"exclude_layers": ["dense_typo"]}, "has no 'dense_typo'"),
        ({"exclude_operators": ["Dense"]}, "there is no 'Dense'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    net = ready(nn.Dense(2), nd.ones((2, 3)))
    with pytest.raises((ValueError, TypeError, mx.MXNetError), match=message):
        quantize_net(net, **{"calib_data": nd.ones((2, 3)), "calib_mode": "naive", **options})


def test_only_float32_models_are_taken():
    net = ready(nn.Dense(2), nd.ones((2, 3)))
    net.cast("float16")
    with pytest.raises(mx.MXNetError, match="expected float32 weights"):
        quantize_net(net, calib_data=nd.ones((2, 3), dtype="float16"), calib_mode="naive")
    with pytest.raises(TypeError, match="expected a HybridBlock"):
        quantize_net(nn.Sequential())


class Pair(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Dense(4), nn.Dense(4)

    def hybrid_forward(self, F, a, b):
        return self.left(a) + self.right(b)


def test_a_dataset_or_one_batch_calibrates_as_a_loader_does():
    x, labels = sample((40, 20)), mx.np.arange(40)
    net, dataset = ready(MODELS["dense"][0](), x), mx.gluon.data.ArrayDataset(x, labels)
    expected = quantize_net(net, calib_data=x, calib_mode="naive")(x)
    for data in dataset, (x, labels), [x[:0], x[:7], x[7:]]:
        assert error(quantize_net(net, calib_data=data, calib_mode="naive")(x), expected) < ROUNDING
    pair = ready(Pair(), x, 10 * x)
    assert (
        error(quantize_net(pair, calib_data=(x, 10 * x), calib_mode="naive")(x, 10 * x), pair(x, 10 * x))
        < 0.05
    )


def test_an_iterators_arrays_go_to_the_inputs_of_their_names():
    x = sample((8, 6)).as_nd_ndarray()
    pair = ready(Pair(), x, x)
    block = mx.gluon.SymbolBlock(
        pair(*(inputs := [mx.sym.var("z"), mx.sym.var("a")])), inputs, pair.collect_params()
    )
    data = mx.io.NDArrayIter({"a": x, "z": 100 * x}, batch_size=4)
    assert (
        error(quantize_net(block, calib_data=data, calib_mode="naive")(100 * x, x), pair(100 * x, x)) < 0.05
    )


def test_one_shape_stands_in_for_data():
    x = sample((8, 20))
    net = ready(MODELS["dense"][0](), x)
    for shapes in (1, 20), ("data", (1, 20)), mx.io.DataDesc("data", (1, 20)):
        assert error(quantize_net(net, data_shapes=shapes)(x), net(x)) < 0.05


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"calib_data": np.zeros((0, 20))}, ValueError, "empty"),
        ({"calib_data": 5}, TypeError, "calib_data"),
        ({"exclude_layers_match": ["*"]}, ValueError, "regular expression"),
        ({"LayerOutputCollector": object()}, NotImplementedError, "calib_mode"),
    ],
)
def test_arguments_that_cannot_work_are_named(options, kind, message):
    x = sample((8, 20))
    with pytest.raises(kind, match=message):
        quantize_net(ready(MODELS["dense"][0](), x), **{"calib_data": x, "calib_mode": "naive", **options})


def test_the_profiler_counts_an_integer_kernel_for_its_layer():
    net, quantized, x = made("dense")
    with mx.profiler.profile() as profile:
        quantized(x)
    rows = [row for row in profile.rows("step") if row["kernel"] == "quantized_conv"]
    assert {row["block"] for row in rows} == {f"ConvertedBlock/{net[i].name}_fwd (Symbol)" for i in (0, 3)}


def test_exporting_a_parent_warns_once(tmp_path):
    _, quantized, x = made("dense")
    parent = chain(quantized)
    parent.hybridize()
    parent(x)
    with pytest.warns(UserWarning, match="only mxgluon will load") as caught:
        parent.export(tmp_path / "parent")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("rule", "message"), [("quantize", "codes of .* off by"), ("dequantize", "same codes")]
)
def test_onnx_verification_sees_a_fault_of_a_few_percent(rule, message, monkeypatch, tmp_path):
    pytest.importorskip("onnxruntime")
    x = sample((8, 20))
    quantized = quantize_net(ready(nn.Dense(4), x), calib_data=x, calib_mode="naive")
    quantized.export_onnx(tmp_path / "right.onnx", x, verify=True)
    right = RULES[rule]
    monkeypatch.setitem(
        RULES,
        rule,
        lambda target, y, x, scale, *zero, axis: right(target, y, x, scale * 1.02, *zero, axis=axis),
    )
    with pytest.raises(ExportError, match=message):
        quantized.export_onnx(tmp_path / "wrong.onnx", x, verify=True)


@pytest.mark.parametrize("active", [False, True])
@pytest.mark.parametrize("dtype", ["auto", "int8"])
@pytest.mark.parametrize("neighbour", [1e4, np.inf, np.nan])
@pytest.mark.parametrize("name", ["cnn", "encoder", "time first"])
def test_without_calibration_a_sample_does_not_depend_on_its_batch(name, neighbour, dtype, active):
    by_rows = chain(nn.Dense(24, "relu", flatten=False), nn.Dense(5, flatten=False))
    net, shape = {"cnn": (cnn(), (3, 3, 12, 12)), "encoder": (Encoder(), (3, 7, 16))}.get(
        name, (by_rows, (7, 3, 16))
    )
    net.initialize(mx.init.Xavier())
    x, batch = mx.np.random.normal(size=shape), (slice(None),) * (name == "time first")
    expected = net(x)[(*batch, slice(1, 2))].asnumpy()
    quantized = quantize_net(net, calib_data=x, calib_mode="none", quantized_dtype=dtype)
    quantized.hybridize(active)
    alone = quantized(x[(*batch, slice(1, 2))]).asnumpy()
    x[(*batch, 0)] = neighbour
    results = quantized(x).asnumpy()
    np.testing.assert_allclose(results[(*batch, slice(1, 2))], alone, atol=1e-5 * abs(alone).max())
    if name == "time first":  # Its layers are all in integers.
        np.testing.assert_array_equal(results[:, 1:2], alone)
    assert abs(alone - expected).max() < 0.1 * abs(expected).max()
    assert np.isfinite(results[(*batch, 0)]).any() == np.isfinite(neighbour)
    assert not active or not {"conv"} & set(kernels(quantized, x))


def test_without_calibration_a_batch_of_one_gives_the_same_bits():
    net = chain(nn.Conv2D(16, 3, padding=1), nn.Conv2D(16, 3, activation="relu"), nn.Dense(5))
    net.initialize(mx.init.Xavier())
    x = mx.np.random.normal(size=(3, 3, 12, 12))
    quantized = quantize_net(net, calib_data=x, calib_mode="none")
    np.testing.assert_array_equal(quantized(x[:1]).asnumpy(), quantized(x)[:1].asnumpy())
