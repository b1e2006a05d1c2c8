import copy

import ml_dtypes
import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, np, npx
from mxgluon.contrib.quantization import quantize_weights
from mxgluon.gluon import nn

FORMATS = ["bfloat16", "int8", "int4"]
# The error of the weights, as a share of their norm.
ROUNDING = {"bfloat16": 0.002, "int8": 0.006, "int4": 0.085}
IDS = numpy.array([[3, 0, 49], [7, 7, 20]], "int32")


class Tied(nn.HybridBlock):
    """Its widths fill neither a group nor a byte, and it reads the table in two ways."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 45)
        self.first, self.second = (nn.Dense(64, flatten=False, in_units=45) for _ in range(2))
        self.back = nn.Dense(45, "relu", flatten=False, in_units=64)

    def hidden(self, x):
        return x + self.back(self.first(x) * self.second(x))

    def forward(self, ids):
        return np.dot(self.hidden(self.table(ids)), self.table.weight.data().T)


def tied():
    net = Tied()
    net.initialize(mx.init.Normal(0.2))
    return net


def float_twin(net):
    twin = tied()
    for name, parameter in twin._collect_params_with_prefix().items():
        parameter.set_data(net.collect_params()[name].data())
    return twin


def assert_near(actual, expected):
    """Kernels may round the activations to 8 bits."""
    actual, expected = actual.asnumpy(), expected.asnumpy()
    assert numpy.linalg.norm(actual - expected) < 0.02 * numpy.linalg.norm(expected)


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_block_computes_with_its_rounded_weights(dtype):
    net = tied()
    before = net.back.weight.data().asnumpy()
    assert quantize_weights(net, dtype) is net
    error = numpy.linalg.norm(net.back.weight.data().asnumpy() - before) / numpy.linalg.norm(before)
    assert 0 < error < ROUNDING[dtype]
    assert net.table.weight.shape == (50, 45)
    expected = float_twin(net)(np.array(IDS))
    assert_near(net(np.array(IDS)), expected)
    net.hybridize()
    assert_near(net(np.array(IDS)), expected)
    assert_near(copy.deepcopy(net)(np.array(IDS)), expected)


def test_files_hold_codes_and_scales_in_the_stated_formats(tmp_path):
    for dtype in FORMATS:
        net = quantize_weights(tied(), dtype)
        net.save_parameters(tmp_path / "net.params")
        saved = {name: x.asnumpy() for name, x in mx.nd.load(str(tmp_path / "net.params")).items()}
        codes = saved["first.weight"]
        if dtype == "bfloat16":
            assert codes.dtype == ml_dtypes.bfloat16
            weights = codes.astype("float32")
        else:
            assert (codes.dtype, codes.shape) == (
                ("int8", (64, 45)) if dtype == "int8" else ("uint8", (64, 23))
            )
            if dtype == "int4":
                codes = numpy.stack([codes & 15, codes >> 4], -1).reshape(64, 46)[:, :45].astype(int) - 8
            assert saved["first.weight_scale"].dtype == ml_dtypes.bfloat16
            weights = codes * saved["first.weight_scale"].astype("float32").repeat(32, 1)[:, :45]
        numpy.testing.assert_array_equal(net.first.weight.data().asnumpy(), weights)


@pytest.mark.parametrize("suffix", ["params", "safetensors"])
@pytest.mark.parametrize("dtype", FORMATS)
def test_saved_weights_load_into_a_block_that_never_had_floats(tmp_path, dtype, suffix):
    net = quantize_weights(tied(), dtype)
    net.save_parameters(tmp_path / f"net.{suffix}")
    for other in quantize_weights(Tied(), dtype), quantize_weights(tied(), dtype):
        other.load_parameters(tmp_path / f"net.{suffix}")
        numpy.testing.assert_array_equal(other(np.array(IDS)).asnumpy(), net(np.array(IDS)).asnumpy())
    with pytest.raises(mx.MXNetError, match="weight"):
        tied().load_parameters(tmp_path / f"net.{suffix}")


@pytest.mark.parametrize("dtype", FORMATS)
def test_gradients_pass_through_narrow_weights(dtype):
    net = quantize_weights(tied(), dtype)
    gradients = []
    for block in net, float_twin(net):
        block.back.act = None  # Rounding may move a ReLU's corner.
        block.hybridize()
        with autograd.record():
            loss = np.square(block(np.array(IDS))).sum()
        loss.backward()
        gradients.append(block.first.bias.grad())
    assert_near(*gradients)
    before = net.first.bias.data().asnumpy()
    gluon.Trainer(net.collect_params(), "sgd").step(1)
    assert (net.first.bias.data().asnumpy() != before).any()


def test_a_look_up_unpacks_only_its_rows():
    table = nn.Embedding(4096, 64)
    table.initialize()
    quantize_weights(table, "int4")
    assert "4096x64" not in str(table.explain(np.array(IDS)))


def test_int4_has_less_error_than_scaling_by_the_largest_weight_and_no_bias():
    layer = nn.Dense(64, in_units=256)
    layer.initialize(mx.init.Normal(1))
    groups = layer.weight.data().asnumpy().reshape(-1, 32)
    scales = numpy.take_along_axis(groups, abs(groups).argmax(1)[:, None], 1) / -8
    plain = numpy.clip(numpy.rint(groups / scales), -8, 7) * scales
    ours = quantize_weights(layer, "int4").weight.data().asnumpy().reshape(-1, 32)
    assert numpy.linalg.norm(ours - groups) < 0.96 * numpy.linalg.norm(plain - groups)
    assert (ours * groups).sum() / (groups * groups).sum() == pytest.approx(1, abs=1e-3)


def test_int4_leaves_tied_tables_and_the_smallest_matrices_8_bits():
    net = nn.HybridSequential()
    net.add(nn.Embedding(64, 32), nn.Embedding(64, 32), *(nn.Dense(n, in_units=32) for n in (64, 64, 8, 32)))
    net[2].weight = net[0].weight
    quantize_weights(net, "int4")
    assert [repr(x.weight)[-2] for x in net] == list("848484")


@pytest.mark.parametrize("dtype", FORMATS)
def test_set_data_rounds_and_other_writes_are_refused(dtype):
    net = quantize_weights(tied(), dtype)
    net.hybridize()
    net(np.array(IDS))
    net.table.weight.set_data(np.zeros((50, 45)))
    assert not net(np.array(IDS)).asnumpy().any()
    with pytest.raises(mx.MXNetError, match="use set_data"):
        net.table.weight.data()[:] = 1

    def forward(ids):
        net.table.weight.data()[0] += 1

    net.forward = forward
    with pytest.raises(mx.MXNetError, match="use set_data"):
        net(np.array(IDS))


def test_a_users_matrices_are_narrowed_but_not_its_state():
    class Own(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.mix = gluon.Parameter(shape=(8, 8), init=mx.init.Normal(1))
            self.state = gluon.Parameter(shape=(2, 8), init="zeros", grad_req="null")

        def forward(self, *parts):
            state = self.state.data()
            state += npx.fully_connected(sum(parts), self.mix.data(), no_bias=True)
            return state @ self.mix.data()

    net = Own()
    net.initialize()
    quantize_weights(net, "int8").hybridize()
    x, mix = np.ones((2, 8)), net.mix.data()
    assert "int8" in repr(net.mix)
    net(x, x)
    assert_near(net(x, x), 4 * x @ mix.T @ mix)


@pytest.mark.parametrize("kind", ["symbol", "onnx"])
def test_an_import_is_quantized_without_a_call(tmp_path, kind):
    net = tied()
    net.hybridize()
    expected = net(np.array(IDS))
    if kind == "symbol":
        graph, parameters = net.export(tmp_path / "net")
        imported = gluon.SymbolBlock.imports(graph, "data", parameters)
    else:
        imported = mx.onnx.import_to_gluon(net.export_onnx(tmp_path / "net.onnx", np.array(IDS)))
    quantize_weights(imported, "int8")
    assert not [x for x in imported._reg_params.values() if len(x.shape) == 2 and "int8" not in repr(x)]
    assert_near(imported(np.array(IDS)), expected)


def test_bad_requests_change_nothing():
    net = tied()
    with pytest.raises(ValueError, match="int4"):
        quantize_weights(net, "int3")
    with pytest.raises(ValueError, match="no 'third'"):
        quantize_weights(net, "int8", ["third"])
    with pytest.raises(mx.MXNetError, match="not fully known"):
        quantize_weights(nn.Dense(3), "int8")
    net.back.weight.data()[0, 0] = numpy.nan
    with pytest.raises(mx.MXNetError, match="NaN"):
        quantize_weights(net, "int8")
    assert "stored as" not in repr(net.collect_params())
    quantize_weights(net, "int8", [net.back, "second", "table.weight"])
    assert repr(net.collect_params()).count("stored as") == 1
