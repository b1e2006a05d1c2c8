"""ONNX models as blocks and symbols, against ONNX Runtime."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import mxgluon as mx
from mxgluon._core.engine import trace
from mxgluon.gluon import nn
from tests.support.onnx_runtime import parse, run_onnx


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def array(x):
    return mx.nd.array(x, dtype=x.dtype)


def assert_agrees(net, path, *inputs):
    results = net(*map(array, inputs))
    for ours, theirs in zip(
        results if isinstance(results, list) else [results], run_onnx(path, *inputs), strict=True
    ):
        assert ours.shape == (theirs.shape or (1,))
        np.testing.assert_allclose(ours.asnumpy(), theirs, rtol=1e-4, atol=2e-5)


@pytest.fixture
def encoder(save):
    """Spelt as PyTorch's exporter does at opset 11."""
    text = """(int64[batch, length] ids) => (float[batch, length, 8] y) {
        shape = Shape(ids)
        batch = Gather(shape, zero)
        length = Gather(shape, one)
        b = Unsqueeze<axes=[0]>(batch)
        t = Unsqueeze<axes=[0]>(length)
        placed = Slice(places, first, t, first)
        embedded = Gather(table, ids)
        x = Add(embedded, placed)
        centre = ReduceMean<axes=[-1]>(x)
        centred = Sub(x, centre)
        square = Pow(centred, two)
        variance = ReduceMean<axes=[-1]>(square)
        padded = Add(variance, eps)
        deviation = Sqrt(padded)
        normal = Div(centred, deviation)
        scaled = Mul(normal, gamma)
        shifted = Add(scaled, beta)
        hidden = MatMul(shifted, weight)
        inner = Div(hidden, root)
        curve = Erf(inner)
        raised = Add(curve, unit)
        gated = Mul(hidden, raised)
        active = Mul(gated, half)
        split = Concat<axis=0>(b, t, heads)
        parts = Reshape(active, split)
        shares = Softmax<axis=3>(parts)
        back = Shape(x)
        y = Reshape(shares, back)
    }"""
    numbers = dict(two=2, eps=1e-5, root=2**0.5, unit=1, half=0.5)
    weights = dict(
        table=floats(20, 8), places=floats(16, 8), gamma=floats(8), beta=-floats(8), weight=floats(8, 8)
    )
    integers = dict(zero=0, one=1, first=[0], heads=[2, -1])
    return save(text, 11, **weights, **integers, **{name: np.float32(x) for name, x in numbers.items()})


def tokens(*shape):
    return np.random.default_rng(0).integers(0, 20, shape)


def test_one_trace_serves_every_batch_and_length(encoder):
    net = mx.onnx.import_to_gluon(model_file=encoder)
    for shape in (1, 5), (3, 1), (2, 16), (4, 7):
        assert_agrees(net, encoder, tokens(*shape))
    assert net._trace_cache.statistics()["traces"] == 1


def test_patterns_become_composites_and_shape_arithmetic_vanishes(encoder):
    traced = trace(mx.onnx.import_to_gluon(encoder), [array(tokens(2, 3))], {})
    names = {node.op.name for node in traced.graph().nodes}
    assert {"layer_norm", "gelu"} <= names
    assert not names & {"erf", "mean", "concat", "constant"}
    assert not traced.tracing.measured


@pytest.mark.parametrize("changes", [dict(two=4), dict(root=1.5), dict(half=0.25), dict(unit=2)])
def test_what_only_resembles_a_pattern_is_left_alone(changes, encoder, save):
    model = onnx.load(encoder)
    for tensor in model.graph.initializer:
        if tensor.name in changes:
            tensor.raw_data = np.float32(changes[tensor.name]).tobytes()
    # Not ONNX Runtime, whose optimizer takes some of these for the pattern.
    (expected,) = ReferenceEvaluator(model).run(None, {"ids": tokens(2, 5)})
    y = mx.onnx.import_to_gluon(save(model))(array(tokens(2, 5)))
    np.testing.assert_allclose(y.asnumpy(), expected, atol=2e-5)


def test_a_model_is_fine_tuned_and_exported_again_with_its_dynamic_axes(encoder, tmp_path):
    net, ids, losses = mx.onnx.import_to_gluon(encoder), array(tokens(3, 6)), []
    before = {name: x.data().asnumpy() for name, x in net.collect_params().items()}
    assert set(before) == {"table", "places", "gamma", "beta", "weight"}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    for _ in range(5):
        with mx.autograd.record():
            loss = (net(ids) ** 2).mean()
        loss.backward()
        trainer.step(1)
        losses.append(loss.asscalar())
    assert losses == sorted(losses, reverse=True)
    assert all((x.data().asnumpy() != before[name]).any() for name, x in net.collect_params().items())
    again = net.export_onnx(tmp_path / "again.onnx", ids, dynamic_axes=[{0: "batch", 1: "length"}])
    assert_agrees(net, again, tokens(5, 9))


def test_the_block_is_copied_saved_and_run_eagerly_like_any_other(encoder, tmp_path):
    net, ids = mx.onnx.import_to_gluon(encoder), tokens(2, 4)
    expected = net(ids=array(ids)).asnumpy()
    net.save_parameters(tmp_path / "net.params")
    for other in copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        other.collect_params()["gamma"].set_data(mx.nd.zeros(8))
        other.load_parameters(tmp_path / "net.params")
        other.hybridize(False)
        np.testing.assert_allclose(other(mx.nd.array(ids)).asnumpy(), expected, atol=1e-5)


@pytest.fixture
def convnet(save):
    text = """(float[batch, 3, height, width] image) => (float[batch, 4] y) {
        wide = Resize<mode="linear">(image, "", scales)
        a = Conv<pads=[0, 0, 1, 1], strides=[2, 2]>(wide, weight)
        b = BatchNormalization(a, gamma, beta, centre, variance)
        c = MaxPool<kernel_shape=[2, 2], pads=[0, 1, 1, 0]>(b)
        d = GlobalAveragePool(c)
        y = Flatten(d)
    }"""
    vectors = dict(gamma=floats(4), beta=floats(4), centre=floats(4), variance=abs(floats(4)))
    return save(text, scales=np.float32([1, 1, 2, 1.5]), weight=floats(4, 3, 3, 3), **vectors)


def test_statistics_and_settings_are_not_trained(convnet):
    net = mx.onnx.import_to_gluon(convnet)
    requests = {name: x.grad_req for name, x in net.collect_params().items()}
    assert requests == dict(weight="write", gamma="write", beta="write", centre="null", variance="null")
    with mx.autograd.record():
        for shape in (2, 3, 6, 7), (1, 3, 9, 4):
            assert_agrees(net, convnet, floats(*shape))
    assert net._trace_cache.statistics()["traces"] == 1
    np.testing.assert_array_equal(net.collect_params()["centre"].data().asnumpy(), floats(4))


def run_symbol(path, **feed):
    graph, arguments, states = mx.onnx.import_model(path)
    feed = {name: array(x) for name, x in feed.items()}
    executor = mx.sym.load_json(graph.tojson()).bind(mx.cpu(), arguments | feed, aux_states=states)
    return executor.forward()[0].asnumpy(), set(arguments), set(states)


def test_import_model_gives_a_symbol_with_the_names_of_the_file(convnet, save):
    model = onnx.load(convnet)
    _, _, height, width = model.graph.input[0].type.tensor_type.shape.dim
    height.dim_value, width.dim_value = 6, 8
    y, arguments, states = run_symbol(save(model), image=floats(3, 3, 6, 8))
    assert (arguments, states) == ({"weight", "gamma", "beta"}, {"centre", "variance"})
    np.testing.assert_allclose(y, run_onnx(convnet, floats(3, 3, 6, 8))[0], rtol=1e-4)


def test_import_model_keeps_a_dynamic_length(encoder):
    y = run_symbol(encoder, ids=tokens(3, 5))[0]
    np.testing.assert_allclose(y, run_onnx(encoder, tokens(3, 5))[0], atol=1e-5)


@pytest.mark.parametrize("lengths", ["", ", lengths"])
@pytest.mark.parametrize(("op", "gates"), [("RNN<", 1), ("GRU<linear_before_reset=1, ", 3), ("LSTM<", 4)])
def test_import_model_has_recurrent_layers(op, gates, lengths, save):
    text = f"""(float[t, n, 3] x, int32[n] lengths) => (float[t, 2, n, 4] y) {{
        steps, last = {op}hidden_size=4, direction="bidirectional">(x, w, r, b{lengths})
        y = Add(steps, last)
    }}"""
    path = save(text, w=floats(2, 4 * gates, 3), r=floats(2, 4 * gates, 4), b=floats(2, 8 * gates))
    feed = {"x": floats(5, 3, 3), "lengths": np.int32([2, 5, 1])}
    np.testing.assert_allclose(run_symbol(path, **feed)[0], run_onnx(path, *feed.values())[0], atol=1e-5)


def test_import_model_keeps_whole_what_mxnets_operators_cannot_say(save):
    path = save("(int32[2] x) => (int32[2] y) { y = BitwiseNot(x) }", 18)
    graph = mx.sym.load_json(mx.onnx.import_model(path)[0].tojson())
    assert graph.eval(x=mx.nd.array([0, 5], dtype="int32"))[0].asnumpy().tolist() == [-1, -6]


@pytest.mark.parametrize(
    "make",
    [
        lambda: mx.gluon.rnn.LSTM(5, 2, bidirectional=True),
        lambda: mx.gluon.rnn.GRU(5),
        lambda: nn.Conv1DTranspose(4, 3, strides=2, padding=1, output_padding=1),
        lambda: nn.MaxPool1D(3, 2, ceil_mode=True),
        nn.LayerNorm,
    ],
)
def test_our_own_exports_come_back(make, tmp_path):
    net = make()
    net.initialize()
    path = net.export_onnx(tmp_path / "net.onnx", array(floats(3, 2, 6)), dynamic_axes=[{0: "steps"}])
    x = array(floats(7, 2, 6))
    np.testing.assert_allclose(mx.onnx.import_to_gluon(path)(x).asnumpy(), net(x).asnumpy(), atol=1e-5)


def test_a_size_that_is_data_follows_each_call(save):
    path = save(
        "(float[n] x, int64[1] k) => (float[m] y) { best, at = TopK(x, k) y = Slice(best, one, end) }",
        one=[1],
        end=[2**63 - 1],
    )
    net = mx.onnx.import_to_gluon(path)
    for size, k in (6, 3), (9, 8), (4, 2):
        assert_agrees(net, path, floats(size), np.array([k]))
    assert net._trace_cache.statistics()["traces"] == 1


@pytest.mark.parametrize("update", ["Add(x, x)", "Concat<axis=0>(x, x)"])
def test_a_loop_stops_on_its_condition_whether_or_not_its_state_grows(update, save):
    text = """(float[n] start) => (float[m] y, float[k] sums) {
        y, sums = Loop<body = step (int64 i, bool on, float[a] x) => (bool more, float[b] next, float total) {
            next = UPDATE
            total = ReduceSum<keepdims=0>(next)
            more = Less(total, limit)
        }>("", yes, start)
    }"""
    path = save(text.replace("UPDATE", update), yes=True, limit=np.float32(20))
    net = mx.onnx.import_to_gluon(path)
    for start in [1, 2], [4, 3]:
        assert_agrees(net, path, np.float32(start))


@pytest.mark.parametrize("scale", [0.3, 0.7, 1.1, 2.0])
def test_a_size_that_is_computed_in_floats_is_rounded_as_in_the_file(scale, save):
    text = """(float[n] x) => (float[m] y) {
        shape = Shape(x)
        real = Cast<to=1>(shape)
        scaled = Mul(real, scale)
        whole = Floor(scaled)
        size = Cast<to=7>(whole)
        y = ConstantOfShape(size)
    }"""
    net = mx.onnx.import_to_gluon(path := save(text, scale=np.float32(scale)))
    for size in 10, 20, 7, 90:
        assert_agrees(net, path, floats(size))


@pytest.mark.parametrize("scales", [(0.6, 0.3), (0.75, 2.5)])
def test_resize_of_opset_10_picks_the_same_pixels_when_it_shrinks(scales, save):
    text = '(float[1, 2, h, w] x) => (float[1, 2, a, b] y) { y = Resize<mode="nearest">(x, scales) }'
    path = save(text, opset=10, scales=np.float32([1, 1, *scales]))
    assert_agrees(mx.onnx.import_to_gluon(path), path, floats(1, 2, 9, 7))


def test_a_loop_stops_although_its_first_condition_is_a_constant(save):
    text = """(float[2] x) => (float[2] y) {
        y, last = Loop(limit, yes, x, yes) <body = step (int64 i, bool on, float[2] a, bool earlier)
            => (bool goes_on, float[2] b, bool now) {
            goes_on = Identity(earlier)
            b = Add(a, a)
            now = Less(i, two)
        }>
    }"""
    path = save(text, limit=np.int64(9), two=np.int64(2), yes=True)
    assert_agrees(mx.onnx.import_to_gluon(path), path, floats(2))


def test_local_functions_are_inlined(save):
    path = save(
        """(float[3] x) => (float[3] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
    )
    assert_agrees(mx.onnx.import_to_gluon(path), path, floats(3))


@pytest.mark.parametrize(
    "node, mean, deviation",
    [
        ("RandomUniform<shape=[20000], low=1.0, high=4.0>()", 2.5, 0.75**0.5),
        ("RandomUniformLike(x)", 0.5, 12**-0.5),
        ("RandomNormal<shape=[20000], mean=1.0, scale=2.0>()", 1, 2),
        ("RandomNormalLike(x)", 0, 1),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Dropout(x, ratio, yes)", 0.2, 0.4),
    ],
)
def test_random_operators_have_their_distributions(node, mean, deviation, save):
    path = save(f"(float[n] x) => (float[n] y) {{ y = {node} }}", ratio=np.float32(0.8), yes=True)
    mx.random.seed(0)
    y = mx.onnx.import_to_gluon(path)(mx.nd.full(20000, 0.2)).asnumpy()
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.03 * deviation)


def test_one_error_lists_all_that_is_unsupported(save):
    path = save(
        """(bool c, uint16[2] x) => (float[2] y) {
            a = local.Mystery(x)
            b = Relu<leak=1.0>(a)
            y = If<then_branch = t () => (float[2] r) { r = ImageDecoder(b) },
                   else_branch = e () => (float[2] r) { r = Optional(b) }>(c)
        }"""
    )
    with pytest.raises(
        mx.MXNetError, match="ImageDecoder, Optional, Relu with leak, local.Mystery, the type uint16"
    ):
        mx.onnx.import_to_gluon(path)


def test_wrong_inputs_and_faulty_nodes_are_named(save):
    net = mx.onnx.import_to_gluon(
        save("(float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=floats(4, 2))
    )
    for arguments, message in [
        ([], r"expected the inputs \['x'\]"),
        ([1.5], "expected an mxgluon array for the input 'x'"),
        ([mx.nd.ones((2, 4))], r"expected the shape \('n', 3\) for the input 'x', but got \(2, 4\)"),
        ([mx.nd.ones((2, 3), dtype="float64")], "expected float32 for the input 'x'"),
        ([mx.nd.ones((2, 3))], "MatMul 'y': cannot multiply"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            net(*arguments)


def test_damaged_files_are_refused(save, tmp_path):
    with pytest.raises(mx.MXNetError, match="reads 'w', which nothing"):
        mx.onnx.import_to_gluon(save("(float[2] x) => (float[2] y) { y = Add(x, w) }"))
    for content in b"", b"not a model", (tmp_path / "model.onnx").read_bytes()[:40]:
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(mx.MXNetError, match="not an ONNX model"):
            mx.onnx.import_to_gluon(tmp_path / "bad.onnx")


def test_external_data_is_read_only_from_beside_the_model(tmp_path):
    folder, values = tmp_path / "model", floats(4)
    folder.mkdir()
    for place in tmp_path / "outside.bin", folder / "inside.bin":
        place.write_bytes(bytes(8) + values.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")

    def load(location, offset=8):
        model = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=values)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
        model.graph.initializer[0].ClearField("raw_data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return mx.onnx.import_to_gluon(folder / "model.onnx")

    np.testing.assert_array_equal(load("inside.bin")(mx.nd.zeros(4)).asnumpy(), values)
    for location in "../outside.bin", str(tmp_path / "outside.bin"), "link.bin":
        with pytest.raises(mx.MXNetError, match="must be in the model's folder"):
            load(location)
    with pytest.raises(mx.MXNetError, match="not beside the model"):
        load("absent.bin")
    with pytest.raises(mx.MXNetError, match="past the end"):
        load("inside.bin", 12)
    (tmp_path / "links").mkdir()
    for name in "model.onnx", "inside.bin":
        (tmp_path / "links" / name).symlink_to(folder / name)
    load("inside.bin")
    linked = mx.onnx.import_to_gluon(tmp_path / "links" / "model.onnx")
    np.testing.assert_array_equal(linked(mx.nd.zeros(4)).asnumpy(), values)


@pytest.mark.parametrize("name", ["forward", "_model", "self", '../a b"{0}\n', "arg:w"])
def test_names_from_the_file_stay_text(name, save, tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Mul(x, w) }", w=floats(2))
    model.graph.node[0].name = model.graph.node[0].input[1] = model.graph.initializer[0].name = name
    net = mx.onnx.import_to_gluon(save(model))
    assert list(net.collect_params()) == [name]
    again = net.export_onnx(tmp_path / "again.onnx", mx.nd.ones(2))
    np.testing.assert_array_equal(run_onnx(again, np.ones(2, "float32"))[0], floats(2))


@pytest.mark.parametrize("shared", [("model.onnx", "weights"), ("weights",), ()])
def test_external_data_is_read_from_a_hub_cache_and_no_further(shared, tmp_path):
    values, blobs, store = floats(4), tmp_path / "models--a--b" / "blobs", tmp_path / "blobs"
    folder = blobs.parent / "snapshots" / "0" / "onnx"
    model = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=values)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights", length=16)
    model.graph.initializer[0].ClearField("raw_data")
    for place in folder, blobs, store / "mo", store / "we":
        place.mkdir(parents=True)
    (marker := store / ".huggingface-shared-blobs").write_text("1\n")
    for name, content in ("model.onnx", model.SerializeToString()), ("weights", values.tobytes()):
        (folder / name).symlink_to(f"../../../blobs/{name}")
        if name in shared:
            (blobs / name).symlink_to(f"../../blobs/{name[:2]}/{name}")
        (blobs / name).write_bytes(content)

    def load():
        return mx.onnx.import_to_gluon(folder / "model.onnx")

    np.testing.assert_array_equal(load()(mx.nd.zeros(4)).asnumpy(), values)
    other, outside = store / "we" / "other", tmp_path / "outside"
    for target in other, outside:
        target.write_bytes(values.tobytes())
    for link, target in (blobs, outside), (blobs, other), (folder, other):
        marker.touch() if target is outside or link is folder else marker.unlink()
        (link / "weights").unlink()
        (link / "weights").symlink_to(target)
        with pytest.raises(mx.MXNetError, match="must be in the model's folder"):
            load()


def test_external_data_of_another_length_than_its_shape_is_refused(save, tmp_path):
    model = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=floats(4))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights", length=8)
    (tmp_path / "weights").write_bytes(bytes(64))
    with pytest.raises(mx.MXNetError, match="takes 16 bytes, but its data has 8"):
        mx.onnx.import_to_gluon(save(model))
