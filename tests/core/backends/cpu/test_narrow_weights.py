"""The kernel for weights in bfloat16, int8 and int4. The sweep covers its shapes and epilogues."""

import numpy as np
import pytest

import mxgluon as mx
from mxgluon._core import primitives as p
from mxgluon._core.engine import CachedFunction, Op
from mxgluon.contrib.quantization import quantize_weights
from mxgluon.gluon import nn
from tests.kernels.narrow_weights import exact_activations, narrow_weight
from tests.support.engine import counted, kernels, sample
from tests.support.mixed_precision import back_to_float32  # noqa: F401

pytestmark = pytest.mark.parametrize("dtype", ["bfloat16", "int8", "int4"])
few_and_many_rows = pytest.mark.parametrize("rows", [3, 20])


def layer(dtype, units=70, depth=77):
    """A function of the activations, its arrays of codes and scales, and the weight that they stand for."""
    parts, weight = narrow_weight(np.random.default_rng(0), dtype, units, depth)
    arrays = [mx.np.array(x, dtype=x.dtype) for x in parts]
    product = Op(lambda x, *w: p.matmul(x, p.swap(p.unpack_weight(*w, depth=depth))), "narrow", numpy=True)
    function = CachedFunction(lambda x: product(x, *arrays))
    return lambda x: function(mx.np.array(x, "float32")).asnumpy(), arrays, weight


@few_and_many_rows
@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_each_activation_is_off_by_half_a_step_at_most(dtype, rows, size):
    multiply, _, weight = layer(dtype, depth=96)
    x = np.random.default_rng(1).standard_normal((rows, 3, 32)) * [[size], [0], [size * 300]]
    x = x.astype("float32").astype(float)
    half_steps = abs(x) / 256 if dtype == "bfloat16" else abs(x).max(-1, keepdims=True) / 254 + 0 * x
    x, half_steps = x.reshape(rows, -1), half_steps.reshape(rows, -1)
    error = abs(multiply(x) - x @ weight.T)
    # Errors of either sign add up as the root of their squares.
    assert (error <= 3 * np.sqrt(half_steps**2 @ weight.T**2)).all()


@few_and_many_rows
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("place", [5, 76])
def test_a_row_that_is_not_finite_spoils_itself_alone(dtype, rows, special, place):
    multiply, x = layer(dtype)[0], sample(rows, 77).asnumpy()
    clean, x[1, place] = multiply(x), special
    spoilt = multiply(x)
    assert not np.isfinite(spoilt[1]).any()
    np.testing.assert_array_equal(np.delete(spoilt, 1, 0), np.delete(clean, 1, 0))


def test_subnormal_activations_count_as_next_to_nothing(dtype):
    assert abs(layer(dtype)[0](np.full((9, 77), 1e-41))).max() < 1e-37


def test_a_product_may_be_empty(dtype):
    assert layer(dtype)[0](np.zeros((0, 77))).shape == (0, 70)
    np.testing.assert_array_equal(layer(dtype, depth=0)[0](np.zeros((3, 0))), np.zeros((3, 70)))


@pytest.mark.parametrize(("units", "depth"), [(700, 77), (37, 4133)])
def test_the_packed_form_is_the_only_copy_and_loses_nothing(dtype, units, depth):
    multiply, arrays, weight = layer(dtype, units, depth)
    before = [x.asnumpy().tobytes() for x in arrays]
    for rows in (1, 30):
        x = exact_activations(np.random.default_rng(rows), rows, depth)
        np.testing.assert_allclose(multiply(x), x @ weight.T, atol=2e-5)
    assert not any(x._is_resident for x in arrays)
    assert [x.asnumpy().tobytes() for x in arrays] == before


class Tied(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(300, 77)

    def forward(self, ids):
        rows = self.table(ids)
        return rows, mx.np.dot(rows, self.table.weight.data().T)


def test_a_tied_table_is_read_from_the_packed_form(dtype):
    net = Tied()
    net.initialize()
    quantize_weights(net, dtype).hybridize()
    table = net.table.weight.data().asnumpy()
    for ids in [299], [0, 33, 64, 5, 5, 7], [100]:
        np.testing.assert_array_equal(net(mx.np.array(ids, "int64"))[0].asnumpy(), table[ids])
    assert counted(net, "packings") == 1
    assert not net.table.weight._data[0]._is_resident


def narrow_dense(dtype):
    net = nn.Dense(70, "relu", in_units=77)
    net.initialize()
    quantize_weights(net, dtype).hybridize()
    return net


@pytest.mark.filterwarnings("ignore:.*no bfloat16 arithmetic")
def test_mixed_precision_makes_no_copy_of_a_narrow_weight(dtype):
    mx.amp.init("bfloat16")
    assert kernels(narrow_dense(dtype), sample(20, 77)) == ["narrow_matmul"]


@few_and_many_rows
def test_the_debug_check_allows_the_rounding_and_no_more(dtype, rows, monkeypatch):
    monkeypatch.setenv("MXNET_ONEDNN_DEBUG", "1")
    assert kernels(narrow_dense(dtype), sample(rows, 77)) == ["narrow_matmul"]
    monkeypatch.setenv("MXGLUON_PLANT_FAULT", "narrow_matmul")
    with pytest.raises(mx.MXNetError, match="the kernel narrow_matmul"):
        narrow_dense(dtype)(sample(rows, 77))
