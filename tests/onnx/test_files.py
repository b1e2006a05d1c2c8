import numpy as np
import pytest

import mxgluon as mx
from tests.support.onnx_runtime import run_onnx
from tests.support.op_table import floats

WEIGHT, BIAS = floats(3, 4), floats(3)


def classifier():
    graph = mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc"), name="softmax"
    )
    return graph, {"fc_weight": mx.nd.array(WEIGHT), "fc_bias": mx.nd.array(BIAS)}


def assert_classifies(path, x):
    scores = np.exp(x @ WEIGHT.T + BIAS)
    np.testing.assert_allclose(run_onnx(path, x)[0], scores / scores.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("shapes", [[(2, 4)], [(2, 4), (2,)]], ids=["without the label", "with it"])
def test_a_checkpoint_converts(shapes, tmp_path):
    graph, params = classifier()
    mx.model.save_checkpoint(str(tmp_path / "net"), 0, graph, params, {})
    files = tmp_path / "net-symbol.json", tmp_path / "net-0000.params"
    path = mx.onnx.export_model(*files, shapes, np.float32, tmp_path / "net.onnx", verify=True)
    assert mx.onnx.get_model_metadata(path) == {
        "input_tensor_data": [("data", (2, 4))],
        "output_tensor_data": [("softmax", (2, 3))],
    }
    assert_classifies(path, floats(2, 4))


def test_none_is_any_size(tmp_path):
    graph, params = classifier()
    options = dict(onnx_file_path=tmp_path / "net.onnx", dynamic=True, dynamic_input_shapes=[(None, 4)])
    path = mx.onnx.export_model(graph, [params, {}], [(1, 4)], **options)
    assert mx.onnx.get_model_metadata(path)["input_tensor_data"] == [("data", (0, 4))]
    assert_classifies(path, floats(5, 4))


def test_inputs_have_their_own_dtypes_and_sizes(tmp_path):
    graph = mx.sym.broadcast_mul(mx.sym.var("x"), mx.sym.cast(mx.sym.var("count"), dtype="float32"))
    options = dict(dynamic=True, dynamic_input_shapes=[(None, 2), (None, 1)])
    path = mx.onnx.export_model(
        graph, {}, [(1, 2), (1, 1)], ["float32", "int64"], tmp_path / "net.onnx", **options
    )
    x, count = floats(3, 2), np.int64([[1], [2], [3]])
    np.testing.assert_allclose(run_onnx(path, x, count)[0], x * count, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(), "`in_shapes`"),
        (dict(in_shapes=[(None, 4)]), "dynamic_input_shapes"),
        (dict(in_shapes=[(1, 4)], dynamic=True), "`dynamic_input_shapes`"),
        (dict(in_shapes=[(1, 4)], dynamic=True, dynamic_input_shapes=[(None, 5)]), "does not fit"),
        (dict(in_shapes=[(1, 5)]), "4 input units"),
    ],
)
def test_bad_shapes_are_explained(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        mx.onnx.export_model(*classifier(), onnx_file_path=tmp_path / "net.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("data", [b"", b"some words"])
def test_metadata_of_a_foreign_file_is_an_error(data, tmp_path):
    (tmp_path / "net.onnx").write_bytes(data)
    with pytest.raises(mx.MXNetError, match="net.onnx is truncated, or is not"):
        mx.onnx.get_model_metadata(tmp_path / "net.onnx")
