"""Custom operators written in Python."""

import pytest

import mxgluon as mx
from mxgluon import autograd, nd, sym
from tests.support.hybrid import both_ways


class Counted(mx.operator.CustomOp):
    """x * y and x + y. It counts its calls, and keeps its inputs for backward."""

    def forward(self, is_train, req, in_data, out_data, aux):
        self.x, self.y = (x.asnumpy() for x in in_data)
        if self.x.min() < 0:
            raise ZeroDivisionError("negative")
        self.assign(out_data[0], req[0], self.x * self.y)
        self.assign(out_data[1], req[1], in_data[0] + in_data[1])
        aux[0] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * nd.array(self.y) + out_grad[1])
        self.assign(in_grad[1], req[1], out_grad[0] * nd.array(self.x) + out_grad[1])


@mx.operator.register("counted")
class CountedProp(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["x", "y"]

    def list_outputs(self):
        return ["product", "sum"]

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shape):
        return [in_shape[0]] * 2, [in_shape[0]] * 2, [(1,)]

    def create_operator(self, ctx, shapes, dtypes):
        return Counted()


@both_ways
def test_each_call_keeps_its_own_state_for_backward(compiled):
    product = compiled(lambda x, y, calls: nd.Custom(x, y=y, calls=calls, op_type="counted")[0])
    x, calls = nd.array([2, 3]), nd.zeros(1)
    x.attach_grad()
    with autograd.record():
        total = product(x, nd.array([1, 10]), calls) + product(x, nd.array([100, 1000]), calls)
    for _ in range(2):
        total.backward(retain_graph=True)
        assert x.grad.asnumpy().tolist() == [101, 1010]
    assert calls.asscalar() == 2


def test_a_symbol_makes_and_infers_the_missing_inputs():
    graph = sym.load_json(sym.Custom(x=sym.var("data"), op_type="counted", name="c").tojson())
    assert (graph.list_arguments(), graph.list_auxiliary_states()) == (["data", "c_y"], ["c_calls"])
    assert graph.list_outputs() == ["c_product", "c_sum"]
    assert graph.infer_shape(data=(4,)) == ([(4,), (4,)], [(4,), (4,)], [(1,)])


def test_errors_reach_the_caller():
    with pytest.raises(ZeroDivisionError, match="negative"):
        nd.Custom(-nd.ones(2), nd.ones(2), nd.zeros(1), op_type="counted")
    with pytest.raises(mx.MXNetError, match="expects inputs of shapes"):
        nd.Custom(nd.ones(2), nd.ones(3), nd.zeros(1), op_type="counted")
    with pytest.raises(mx.MXNetError, match="absent"):
        nd.Custom(nd.ones(2), op_type="absent")
