import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import mxgluon as mx
from mxgluon import autograd, nd
from mxgluon._core import primitives as p
from mxgluon._core.engine import Op
from mxgluon._core.formats.onnx.exporter import RULES, UNSUPPORTED, model
from mxgluon.gluon import nn
from mxgluon.gluon._saving.onnx import export_block
from tests.support.onnx_runtime import op_types, run_onnx, session
from tests.support.op_table import floats

BATCH = [{0: "batch"}]


def chain(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize(mx.init.Uniform(0.5))
    return net


def cnn():
    return chain(
        nn.Conv2D(4, 3, activation="relu"),
        nn.BatchNorm(),
        nn.MaxPool2D(2),
        nn.GlobalAvgPool2D(),
        nn.Dense(5),
        nn.Dropout(0.5),
        nn.LayerNorm(),
        nn.HybridLambda("softmax"),
    )


def assert_agrees(net, path, *inputs):
    want = net(*[nd.array(x, dtype=x.dtype) for x in inputs])
    wanted = want if isinstance(want, (list, tuple)) else [want]
    for got, want in zip(run_onnx(path, *inputs), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want.asnumpy(), rtol=1e-4, atol=1e-5)


def test_every_primitive_exports_or_is_documented():
    ours = {
        name: primitive
        for name, primitive in p.PRIMITIVES.items()
        if primitive.infer.__module__.startswith(p.__name__)
    }
    lacking = {name for name, x in ours.items() if name not in RULES and x.definition is None} - {"constant"}
    assert lacking == UNSUPPORTED.keys()
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    assert [name for name in UNSUPPORTED if f"`{name}`" not in page] == []


def test_a_cnn_is_idiomatic_and_named(path):
    net = cnn()
    assert net.export_onnx(path, nd.ones((1, 3, 8, 8)), dynamic_axes=BATCH, verify=True) == path
    layers = "Conv Relu BatchNormalization MaxPool GlobalAveragePool Flatten Gemm LayerNormalization Softmax"
    assert op_types(path) == layers.split()
    graph = onnx.load(path).graph
    assert (graph.node[0].name, graph.node[0].input) == ("net[0]/Conv", ["data", "0.weight", "0.bias"])
    assert [dim.dim_param or dim.dim_value for dim in graph.output[0].type.tensor_type.shape.dim] == [
        "batch",
        5,
    ]
    assert_agrees(net, path, floats(7, 3, 8, 8))


@pytest.mark.parametrize(
    ("opset", "ir_version"), list(enumerate([7, 7, 8, 8, 8, 8, 9, 9, 10, 10, 11, 12, 13, 13, 13, 14], 13))
)
def test_each_opset_has_the_lowest_ir_version(opset, ir_version, path):
    net = cnn()
    net.add(nn.GELU())
    net.export_onnx(path, nd.ones((2, 3, 8, 8)), opset=opset)
    written = onnx.load(path)
    assert (written.opset_import[0].version, written.ir_version) == (opset, ir_version)
    assert ("Gelu" in op_types(path)) == (opset >= 20)
    assert_agrees(net, path, floats(2, 3, 8, 8))


def test_export_is_inference_in_any_scope(path):
    net = cnn()
    net.hybridize()
    with autograd.record():
        net.export_onnx(path, nd.array(floats(2, 3, 8, 8)), verify=True)
        assert autograd.is_recording() and autograd.is_training()
    assert not net[1].running_mean.data().asnumpy().any()
    assert_agrees(net, path, floats(2, 3, 8, 8))


@pytest.mark.parametrize("count_include_pad", [False, True])
@pytest.mark.parametrize(("window", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 2)])
def test_image_sizes_are_dynamic(window, stride, pad, count_include_pad, path):
    pool = dict(pool_size=window, strides=stride, padding=pad, ceil_mode=True)
    net = chain(
        nn.Conv2D(2, 3, strides=2),
        nn.Conv2DTranspose(2, 3, strides=2, output_padding=1),
        nn.Conv2D(2, 2),
        nn.AvgPool2D(**pool, count_include_pad=count_include_pad),
        nn.MaxPool2D(3, 2, 1, ceil_mode=True),
    )
    net.export_onnx(path, nd.ones((1, 1, 16, 16)), dynamic_axes=[{0: "n", 2: "h", 3: "w"}])
    for shape in (1, 1, 16, 16), (3, 1, 11, 22), (2, 1, 13, 9):
        assert_agrees(net, path, floats(*shape))


SHAPELY = {
    "heads": lambda x: (
        x.reshape(x.shape[0], x.shape[1], 2, -1).transpose((0, 2, 1, 3)).reshape(-1, x.shape[1], 3)
    ),
    "scale": lambda x: x.sum(axis=1) / x.shape[1] * x.shape[1] ** -0.5,
    "first": lambda x: x[:, 0] + x[:, -1],
    "slices": lambda x: nd.concat(x[:, 1:], x[:, ::-1], x[:, ::2], x[:, : x.shape[1] // 2], x[:, -1:], dim=1),
    "positions": lambda x: x + nd.arange(x.shape[1]).reshape(1, -1, 1),
    "table": lambda x: x + nd.arange(60).reshape(1, 10, 6)[:, : x.shape[1]],
    "zeros": lambda x: nd.concat(x, nd.zeros((x.shape[0], 2, 6)), dim=1),
    "attention": lambda x: nd.batch_dot(nd.softmax(nd.batch_dot(x, x, transpose_b=True)), x),
    "sorted": lambda x: nd.sort(x, axis=1),
}


@pytest.mark.parametrize("example", [(1, 1, 6), (1, 4, 6), (6, 6, 6)])
@pytest.mark.parametrize("function", SHAPELY.values(), ids=SHAPELY)
def test_sizes_read_in_python_follow_the_input(function, example, path):
    export_block(function, path, [nd.ones(example)], [{0: "batch", 1: "length"}])
    for shape in (1, 4, 6), (3, 7, 6), (5, 2, 6):
        assert_agrees(function, path, floats(*shape))


def test_axes_of_one_name_are_one_size(path):
    def function(x, state):
        return x * state["scale"], x

    inputs = nd.ones((1, 3)), {"scale": nd.ones((1, 1))}
    export_block(function, path, inputs, {"x": {0: "n"}, "s": {0: "n"}}, ["x", "s"], ["y", "same"])
    x, scale = floats(4, 3), floats(4, 1)
    np.testing.assert_array_equal(run_onnx(path, x, scale), [x * scale, x])
    assert [output.name for output in onnx.load(path).graph.output] == ["y", "same"]


FIXING = {
    "loop": lambda x: sum(x[i] for i in range(x.shape[0])),
    "float": lambda x: x / float(x.shape[0]),
    "branch": lambda x: x * 2 if x.shape[0] in (1, 3) else x,
}


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("function", FIXING.values(), ids=FIXING)
def test_a_fixed_dynamic_axis_names_the_line(function, batch, path):
    line = f"test_export.py:{function.__code__.co_firstlineno}"
    with pytest.raises(mx.MXNetError, match=f"{line} fixes the dynamic axis 'batch' to {batch}"):
        export_block(function, path, [nd.ones((batch, 2))], BATCH)
    assert not os.listdir(path.parent)
    assert_agrees(function, export_block(function, path, [nd.ones((batch, 2))]), floats(batch, 2))


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers_take_any_length(layer, path):
    net = chain(getattr(mx.gluon.rnn, layer)(4, num_layers=2, bidirectional=True))
    net.export_onnx(path, nd.ones((3, 1, 5)), dynamic_axes=[{0: "time", 1: "batch"}])
    assert layer in op_types(path)
    assert_agrees(net, path, floats(6, 2, 5))


def test_upsampling_is_a_resize(path):
    def function(x):
        return nd.contrib.BilinearResize2D(
            nd.UpSampling(x, scale=3, sample_type="nearest"), height=5, width=4
        )

    export_block(function, path, [nd.ones((1, 2, 3, 3))], [{0: "n", 2: "h", 3: "w"}])
    assert op_types(path).count("Resize") == 2
    assert_agrees(function, path, floats(2, 2, 4, 7))


@pytest.mark.parametrize("force_suppress", [False, True])
def test_suppression_is_idiomatic(force_suppress, path):
    def function(x):
        return nd.contrib.box_nms(x, 0.2, id_index=0, force_suppress=force_suppress)

    export_block(function, path, [nd.ones((1, 5, 6))], [{0: "n", 1: "boxes"}])
    assert "NonMaxSuppression" in op_types(path)
    detections = floats(3, 60, 6) + np.float32([0, 0, 0, 0, 1, 1])
    detections[..., 0] = np.round(detections[..., 0] * 2)
    for x in detections, -abs(detections):
        assert_agrees(function, path, x)


def branch(x):
    return nd.contrib.cond(x.sum() > 0, lambda: x * x.shape[0], lambda: nd.exp(x))


def running_sums(x):
    scale = x.max()
    return nd.contrib.foreach(lambda row, total: (total * scale, total + row), x, nd.zeros(x.shape[1:]))


def doubling(x):
    (rows,), (last,) = nd.contrib.while_loop(
        lambda y: abs(y).sum() < 20, lambda y: ([y + x], [y * 2]), [x], 12
    )
    return rows, last


def positives(x):
    kept = nd.contrib.boolean_mask(x, x[:, 0] > 0)
    return kept, nd.ones((kept.shape[0] + 1,))


@pytest.mark.parametrize("opset", [13, 28])
@pytest.mark.parametrize(
    ("function", "op_type"),
    [(branch, "If"), (running_sums, "Scan"), (doubling, "Loop"), (positives, "NonZero")],
)
def test_control_flow_follows_the_data(function, op_type, opset, path):
    export_block(function, path, [nd.ones((3, 2))], BATCH, opset=opset, verify=True)
    assert op_type in op_types(path)
    for x in floats(7, 2), -abs(floats(2, 2)), np.full((1, 2), 9, "float32"):
        assert_agrees(function, path, x)


def test_a_size_that_depends_on_data_must_stay_symbolic(path):
    with pytest.raises(mx.MXNetError, match=r"test_export.py:\d+ fixes a size that depends on data"):
        export_block(lambda x: x * int(positives(x)[0].shape[0]), path, [nd.ones((3, 2))])


def test_tied_weights_are_stored_once(path):
    embedding = nn.Embedding(50, 8)
    net = chain(embedding, nn.Dense(50, in_units=8, flatten=False, use_bias=False, params=embedding.params))
    words = np.int32([[1, 49, 7]])
    net.export_onnx(path, words)
    assert [x.name for x in onnx.load(path).graph.initializer if np.prod(x.dims) == 400] == ["0.weight"]
    assert_agrees(net, path, words)


def test_outputs_may_be_inputs_weights_or_repeats(path):
    weight = nd.array([1, 2])

    def function(x, unused):
        y = x + 1
        return [x, weight, y, y]

    export_block(function, path, [nd.ones(2), nd.ones(3)], verify=True)
    assert_agrees(function, path, floats(2), floats(3))


def test_a_large_model_uses_external_data(path, monkeypatch):
    monkeypatch.setattr(model, "LARGEST_FILE", 10_000)
    net = chain(nn.Dense(70), nn.Dense(90))
    net.export_onnx(path, nd.ones((2, 40)), verify=True)
    assert sorted(os.listdir(path.parent)) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 10_000
    assert_agrees(net, path, floats(2, 40))


def test_an_inexpressible_operator_is_named_and_the_old_file_stays(path):
    def body(x):
        geometry = dict(strides=(1,), pads_begin=(0,), pads_end=(0,), dilations=(1,), groups=1)
        return p.conv_grad_weight(x, x, kernel=(1,), **geometry)

    exotic = Op(body, "exotic")
    path.write_bytes(b"old")
    with pytest.raises(mx.MXNetError, match=r"cannot export exotic in net\[1\] \(HybridLambda\)"):
        chain(nn.Activation("relu"), nn.HybridLambda(lambda F, x: exotic(x))).export_onnx(
            path, nd.ones((1, 2, 3))
        )
    assert (os.listdir(path.parent), path.read_bytes()) == (["model.onnx"], b"old")


def test_verify_names_the_first_block_that_differs(path, monkeypatch):
    monkeypatch.setitem(RULES, "tanh", RULES["sigmoid"])
    net = chain(nn.Dense(3), nn.Activation("tanh"), nn.Dense(2))
    with pytest.raises(mx.MXNetError, match=r"output 0 is off.*Activation in net\[1\]"):
        net.export_onnx(path, nd.ones((2, 4)), verify=True)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("opset", [17, 23])
def test_random_draws_are_independent(opset, path):
    export_block(lambda: [nd.random.uniform(shape=5000) for _ in range(3)], path, [], opset=opset)
    runtime = session(path)
    (a, b, c), (again, _, _) = runtime.run(None, {}), runtime.run(None, {})
    assert abs(np.corrcoef(a, again)[0, 1]) < 0.1
    assert np.histogram((a - 2 * b + c) % 1, 5, (0, 1))[0].min() > 850


def test_verify_accepts_random_outputs(path):
    export_block(lambda x: x + nd.random.normal(shape=x.shape), path, [nd.zeros((1, 50))], BATCH, verify=True)
    (noise,) = run_onnx(path, np.zeros((400, 50), "float32"))
    assert abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(opset=12), "13 to 28"),
        (dict(dynamic_axes=[{0: "n"}, {0: "n"}]), "each of the 1 input"),
        (dict(dynamic_axes=[{2: "n"}]), "has no axis 2"),
        (dict(dynamic_axes=[{0: 5}]), "expected a name"),
        (dict(dynamic_axes=[{0: "n", 1: "n"}]), "sizes 2 and 3"),
        (dict(dynamic_axes={"x": {0: "n"}}), r"inputs are \['data'\]"),
        (dict(input_names=["a", "b"]), "1 distinct"),
        (dict(output_names=["data"]), "both an input and an output"),
    ],
)
def test_bad_arguments_are_explained(options, message, path):
    with pytest.raises(ValueError, match=message):
        chain(nn.Dense(2)).export_onnx(path, nd.ones((2, 3)), **options)
    assert not os.listdir(path.parent)


class Jitter(mx.gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return x + np.random.rand(), (x * random.random(),)


@pytest.mark.filterwarnings("ignore:.*draws a random number")
def test_both_exports_keep_the_random_constants_of_the_hybridized_call(path):
    net, x = Jitter(), floats(3)
    net.hybridize()
    first, [second] = results = net(nd.array(x))
    assert type(results) is type(results[1]) is list  # as in MXNet
    state = random.getstate()
    converted = mx.onnx.export_model(
        *net.export(path.with_name("net")), [(3,)], "float32", path.with_name("b")
    )
    for file in converted, net.export_onnx(path, x, verify=True):
        np.testing.assert_allclose(run_onnx(file, x), [first.asnumpy(), second.asnumpy()], atol=1e-6)
    assert random.getstate() == state


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_draw_in_python_is_reported_and_verified(hybridized, path):
    (net := Jitter()).hybridize(hybridized)
    with pytest.warns(UserWarning, match="repeats one call of the block: .* draws a random number"):
        net.export_onnx(path, floats(3), dynamic_axes=BATCH, verify=True)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: nd.Pooling(x, (1, 2), stride=(3, 4), pooling_convention="full"), floats(2, 3, 5, 8)),
        (lambda x: nd.Pooling(x, (1, 2), pad=(2, 2)), floats(2, 3, 5, 8)),
        (lambda x: nd.prod(x, axis=(0, 2)), np.arange(51, 261, 2, "int32").reshape(3, 5, 7)),
        (lambda x: nd.argmax(x, axis="None") + nd.sum(x, axis="(0, 1)", keepdims="false"), floats(2, 3)),
    ],
    ids=["a window beyond the edge", "a window in the padding", "a product that wraps", "settings as text"],
)
def test_corner_cases_match(function, x, path):
    assert_agrees(function, export_block(function, path, [x]), x)


def test_verify_lets_rounding_decide_ties_and_no_more(path, monkeypatch):
    def ranked(scores, rows):
        return nd.take(rows, nd.argsort(nd.relu(scores)))

    def relu_off_by(error):
        monkeypatch.setitem(RULES, "relu", lambda t, y, x: x - p.cast(p.iota(4), x.dtype) * error)

    inputs = np.float32([1, 2, 2, 3]), floats(4, 2)
    relu_off_by(1e-6)
    export_block(ranked, path, inputs, verify=True)
    assert not np.allclose(run_onnx(path, *inputs)[0], inputs[1])
    relu_off_by(2)
    with pytest.raises(mx.MXNetError, match="first result that differs is that of relu"):
        export_block(ranked, path, inputs, verify=True)


def test_channels_last_norms_and_learned_slopes_are_idiomatic(path):
    net = chain(nn.Conv2D(4, 3, layout="NHWC"), nn.BatchNorm(axis=3), nn.PReLU(mx.init.Constant(-0.3)))
    net.export_onnx(path, floats(1, 5, 5, 2), dynamic_axes=BATCH)
    assert {"Conv", "BatchNormalization", "PRelu"} <= set(op_types(path))
    assert_agrees(net, path, floats(3, 5, 5, 2))


def test_a_fractional_scale_follows_the_image_size(path):
    def resized(x):
        return nd.contrib.BilinearResize2D(x, scale_height=0.5, scale_width=1.25)

    export_block(resized, path, [floats(1, 2, 8, 8)], [{2: "height", 3: "width"}])
    assert_agrees(resized, path, floats(1, 2, 11, 7))


def test_a_layer_that_fixes_a_dynamic_axis_is_named(path):
    net = chain(nn.Conv1D(2, 3), nn.Dense(3))
    net.hybridize()
    net(nd.ones((1, 1, 8)))
    with pytest.raises(mx.MXNetError, match=r"test_export.py:\d+ fixes .* 'width' to 8, in net\[1\] \(Dense"):
        net.export_onnx(path, nd.ones((1, 1, 8)), dynamic_axes=[{2: "width"}])


def test_a_layer_norm_of_integers_cast_to_floats_loads_in_onnx_runtime(path):
    net = chain(nn.HybridLambda(lambda F, x: x.astype("float32")), nn.LayerNorm())
    x = np.arange(8, dtype="int32").reshape(2, 4)
    net.export_onnx(path, nd.array(x, dtype="int32"), opset=13)
    assert_agrees(net, path, x)
