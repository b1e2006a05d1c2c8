import numpy
import pytest

import mxgluon as mx
from mxgluon import sym
from mxgluon._core.named.trials import Trials


def dtypes_of(y, **given):
    arguments, outputs, _ = y.infer_type(**given)
    return [numpy.dtype(x).name for x in arguments + outputs]


@pytest.mark.parametrize("shape", [(3, 4), None])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("change", [sym.L2Normalization, lambda w: sym.tanh(w * 2).reshape((3, 4))])
def test_a_dtype_reaches_a_weight_through_operators(change, dtype, shape):
    y = sym.FullyConnected(sym.var("data"), change(sym.var("w", shape=shape)), num_hidden=3, no_bias=True)
    assert dtypes_of(y, data=dtype) == [dtype] * 3
    module = mx.mod.Module(y, label_names=None)
    if shape:
        module.bind([mx.io.DataDesc("data", (2, 4), dtype)])
        module.init_params(mx.init.Mixed(["w"], [mx.init.One()._init_weight]))
        assert module.get_params()[0]["w"].dtype == numpy.dtype(dtype)


def test_indices_do_not_give_their_dtype_to_weights():
    ids = sym.var("ids")
    y = sym.FullyConnected(sym.one_hot(ids, depth=4), num_hidden=3, no_bias=True)
    assert dtypes_of(y, ids="int32") == ["int32", "float32", "float32"]
    y = sym.elemwise_add(sym.take(sym.var("table"), ids), sym.var("x"))
    assert dtypes_of(y, ids="int32", x="float16") == ["float16", "int32", "float16", "float16"]


def test_a_cast_hides_its_input_and_a_module_takes_that_for_float32():
    y = sym.elemwise_add(sym.var("data"), sym.cast(sym.var("weight", shape=(2,)), "float64"))
    assert y.infer_type_partial(data="float64")[0] == [numpy.float64, None]
    module = mx.mod.Module(y, label_names=None)
    module.bind([mx.io.DataDesc("data", (2,), "float64")])
    module.init_params()
    assert module.get_params()[0]["weight"].dtype == numpy.float32


def test_the_steps_of_an_unrolled_network_share_their_expansions(monkeypatch):
    calls, expand = [], Trials.expand
    monkeypatch.setattr(Trials, "expand", lambda *args: calls.append(1) or expand(*args))

    def expansions(length):
        calls.clear()
        y = mx.rnn.LSTMCell(4).unroll(length, sym.var("data"))[0][-1]
        assert y.infer_shape(data=(2, length, 3))[1] == [(2, 4)]
        assert y.infer_type(data="float32")[1] == [numpy.float32]
        return len(calls)

    assert expansions(30) <= expansions(3) + 10
