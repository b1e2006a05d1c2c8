import numpy
import onnx
import onnxruntime
import pytest

import mxgluon as mx
from mxgluon import gluon, np
from mxgluon.contrib.quantization import quantize_weights
from mxgluon.gluon import nn

IDS = numpy.array([[3, 0, 49], [7, 7, 20]], "int32")


def network():
    net = nn.HybridSequential()
    net.add(nn.Embedding(50, 45), nn.Dense(63, flatten=False, in_units=45), nn.Dense(5, in_units=189))
    net.initialize(mx.init.Normal(0.3))
    net.hybridize()
    return net


@pytest.mark.parametrize(
    ("dtype", "opset", "stored"),
    [("bfloat16", None, "BFLOAT16"), ("int8", None, "INT8"), ("int4", None, "INT4"), ("int4", 17, "UINT8")],
)
def test_onnx_files_keep_weights_narrow(tmp_path, dtype, opset, stored):
    net = quantize_weights(network(), dtype)
    path = net.export_onnx(tmp_path / "net.onnx", IDS, dynamic_axes={0: "batch"}, opset=opset, verify=True)
    graph = onnx.load(path).graph
    kinds = {onnx.TensorProto.DataType.Name(x.data_type) for x in graph.initializer if 63 in x.dims}
    assert stored in kinds
    assert not [x for x in graph.initializer if x.data_type == x.FLOAT and numpy.prod(x.dims) > 200]
    if stored.startswith("INT"):
        makers = {y: node for node in graph.node for y in node.output}
        weights = [makers[node.input[1]] for node in graph.node if node.op_type == "MatMul"]
        assert [x.op_type for x in weights] == ["DequantizeLinear"] * 2
    table, first, second = (layer.weight.data().asnumpy() for layer in net)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (got,) = onnxruntime.InferenceSession(path, options).run(None, {"data": IDS})
    expected = (table[IDS] @ first.T).reshape(2, -1) @ second.T
    numpy.testing.assert_allclose(got, expected, atol=1e-4)
    again = mx.onnx.import_to_gluon(path)(np.array(IDS)).asnumpy()
    numpy.testing.assert_allclose(again, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*only mxgluon will load")
@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "int4"])
@pytest.mark.parametrize("imported", [False, True])
def test_symbol_files_keep_weights_narrow(tmp_path, dtype, imported):
    def reloaded(net, name):
        net(np.array(IDS))
        graph, parameters = net.export(tmp_path / name)
        return gluon.SymbolBlock.imports(graph, "data", parameters)

    net = quantize_weights(reloaded(network(), "float") if imported else network(), dtype)
    again = reloaded(net, "narrow")
    assert "unpack_weight" in (tmp_path / "narrow-symbol.json").read_text()
    numpy.testing.assert_array_equal(again(np.array(IDS)).asnumpy(), net(np.array(IDS)).asnumpy())
