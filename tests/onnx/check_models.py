"""Whole models, exported with dynamic axes and run at other sizes: `make onnx-models`. It takes minutes."""

import sys

import numpy as np
import pytest

import mxgluon as mx
from benchmarks import gluon_models
from mxgluon._core.engine import leaves
from mxgluon._core.formats.onnx.exporter import OPSETS
from mxgluon.gluon import nn, rnn
from mxgluon.gluon.model_zoo.vision._catalogue import MODELS
from tests.support import recorded_zoo
from tests.support.onnx_runtime import op_types, run_onnx
from tests.support.op_table import floats, integers

IMAGE_AXES = [{0: "batch", 2: "height", 3: "width"}]


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "model.onnx"
    for file in tmp_path.iterdir():  # pytest would keep gigabytes.
        file.unlink()


def run_openvino(path, *inputs):
    # Importing OpenVINO reports to its makers, unless it finds this package missing.
    sys.modules["openvino_telemetry"] = None
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return model(inputs).to_tuple()


def run_block(net, *inputs):
    return [y.asnumpy() for y in leaves(net(*(mx.nd.array(x, dtype=x.dtype) for x in inputs)))]


def assert_close(outputs, wanted):
    for got, want in zip(outputs, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * abs(want).max(), equal_nan=False)


@pytest.mark.parametrize("name", sorted(MODELS))
def test_a_zoo_model_matches_in_both_runtimes(name, path):
    recorded_zoo.fill(mx, net := recorded_zoo.build(mx, name))
    net.hybridize()
    example = recorded_zoo.image(mx, name)
    pools_globally = name.startswith(("resnet", "mobilenet"))
    net.export_onnx(path, example, dynamic_axes=IMAGE_AXES if pools_globally else [{0: "batch"}])
    x = floats(2, 3, 75, 97) if pools_globally else floats(2, *example.shape[1:])
    wanted = run_block(net, x)
    assert_close(run_onnx(path, x), wanted)
    assert_close(run_openvino(path, x), wanted)


class LanguageModel(mx.gluon.HybridBlock):
    def __init__(self, words, width):
        super().__init__()
        self.embedding, self.drop = nn.Embedding(words, width), nn.Dropout(0.5)
        self.lstm = rnn.LSTM(width, 2, dropout=0.5, input_size=width)
        self.decoder = nn.Dense(words, flatten=False, in_units=width, params=self.embedding.params)

    def forward(self, words, h, c):
        y, state = self.lstm(self.drop(self.embedding(words)), [h, c])
        return self.decoder(self.drop(y)), state


@pytest.mark.parametrize("opset", OPSETS)
def test_a_language_model_matches_at_any_length(opset, path):
    def inputs(length, batch):
        return integers(length, batch, high=1000), floats(2, batch, 200), floats(2, batch, 200, seed=1)

    net = LanguageModel(1000, 200)
    net.initialize(mx.init.Uniform(0.1))
    axes = [{0: "length", 1: "batch"}, {1: "batch"}, {1: "batch"}]
    net.export_onnx(path, *inputs(35, 4), dynamic_axes=axes, opset=opset, verify=True)
    assert op_types(path).count("LSTM") == 2
    assert path.stat().st_size < 4 * (1.1 * 1000 * 200 + 16 * 200 * 200)  # The table is tied.
    for x in inputs(1, 1), inputs(50, 3):
        wanted = run_block(net, *x)
        assert_close(run_onnx(path, *x), wanted)
        assert_close(run_openvino(path, *x), wanted)
        assert_close(run_block(mx.onnx.import_to_gluon(path), *x), wanted)


@pytest.mark.parametrize("opset", OPSETS)
def test_the_encoder_matches_at_any_length(opset, path):
    net = gluon_models.MODELS["encoder"]()
    net.initialize(mx.init.Xavier())
    net.export_onnx(path, floats(1, 16, 256), dynamic_axes=[{0: "batch", 1: "length"}], opset=opset)
    for x in floats(1, 1, 256), floats(3, 37, 256):
        wanted = run_block(net, x)
        assert_close(run_onnx(path, x), wanted)
        assert_close(run_openvino(path, x), wanted)
        assert_close(run_block(mx.onnx.import_to_gluon(path), x), wanted)


class SSD(mx.gluon.HybridBlock):
    """Three scales, and rows of (class, score, box) from MXNet's detection operators."""

    def __init__(self, classes):
        super().__init__()
        self.classes = classes
        self.stages, self.scores, self.offsets = (nn.HybridSequential() for _ in range(3))
        for width in 16, 32, 64:
            layers = nn.Conv2D(width, 3, 2, 1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(2)
            self.stages.add(gluon_models.chain(*layers))
            self.scores.add(nn.Conv2D(4 * (classes + 1), 3, padding=1))
            self.offsets.add(nn.Conv2D(4 * 4, 3, padding=1))

    def hybrid_forward(self, F, x):
        anchors, scores, offsets = [], [], []
        for i, stage in enumerate(self.stages):
            x = stage(x)
            anchors.append(F.contrib.MultiBoxPrior(x, sizes=(0.2 + i / 5, 0.3 + i / 5), ratios=(1, 2, 0.5)))
            scores.append(self.scores[i](x).transpose((0, 2, 3, 1)).flatten())
            offsets.append(self.offsets[i](x).transpose((0, 2, 3, 1)).flatten())
        shares = F.concat(*scores).reshape((0, -1, self.classes + 1)).softmax().transpose((0, 2, 1))
        return F.contrib.MultiBoxDetection(shares, F.concat(*offsets), F.concat(*anchors), nms_topk=100)


@pytest.mark.parametrize("opset", OPSETS)
def test_ssd_matches_with_its_suppression(opset, path):
    net = SSD(3)
    net.infer_shape(mx.nd.zeros((1, 3, 128, 128)))
    recorded_zoo.fill(mx, net)
    net.export_onnx(path, floats(1, 3, 128, 128), dynamic_axes=IMAGE_AXES, opset=opset, verify=True)
    assert "NonMaxSuppression" in op_types(path)
    for x in floats(1, 3, 64, 64), floats(3, 3, 96, 160):
        ((got,), (want,)) = run_onnx(path, x), run_block(net, x)
        kept = want[..., 0] >= 0
        assert 1 < kept[0].sum() < 100
        # Among thousands of rejected boxes, some have scores so close that rounding decides their order.
        assert_close([got[..., :2], got[kept]], [want[..., :2], want[kept]])


def test_a_model_over_two_gigabytes_goes_out_and_comes_back(path):
    net = gluon_models.chain(nn.Embedding(2**17 + 9, 2**12), nn.Dense(3, flatten=False))
    net.initialize(mx.init.Uniform(0.1))
    x = np.int32([[0, 2**17 + 8, 77]])
    wanted = run_block(net, x)
    net.export_onnx(path, x, verify=True)
    del net
    assert path.stat().st_size < 2**20 < 2**31 < path.with_suffix(".onnx.data").stat().st_size
    assert_close(run_onnx(path, x), wanted)
    assert_close(run_block(mx.onnx.import_to_gluon(path), x), wanted)


def test_a_published_encoder_is_imported_trained_and_exported(path):
    from huggingface_hub import hf_hub_download

    def inputs(*shape):
        mask = np.arange(shape[1]) <= integers(shape[0], 1, high=shape[1])
        return integers(*shape, high=30000, dtype="int64"), mask.astype("int64"), np.zeros(shape, "int64")

    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    net = mx.onnx.import_to_gluon(published)
    for x in inputs(1, 1), inputs(1, 16), inputs(5, 37), inputs(2, 512):
        assert_close(run_block(net, *x), run_onnx(published, *x))
    trainer, losses = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 1e-5}), []
    x = [mx.nd.array(x, dtype="int64") for x in inputs(4, 12)]
    for _ in range(3):
        with mx.autograd.record():
            losses.append((net(*x)[:, 0] - 1).square().mean())
        losses[-1].backward()
        trainer.step(1)
    assert losses[0] > losses[1] > losses[2]
    net.export_onnx(path, *x, dynamic_axes=[{0: "batch", 1: "length"}] * 3)
    assert_close(run_onnx(path, *inputs(3, 20)), run_block(net, *inputs(3, 20)))
