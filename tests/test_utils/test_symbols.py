import numpy as np
import pytest

import mxgluon as mx
from mxgluon import test_utils as tu

A, B = np.array([[1.0, 2.0]]), np.array([[3.0, -4.0]])


@pytest.fixture
def product():
    np.random.seed(0)
    return mx.sym.var("a") * mx.sym.var("b")


def test_forward_is_compared_with_the_expected_output(product):
    tu.check_symbolic_forward(product, [A, B], [A * B])
    assert tu.same(tu.simple_forward(product, a=A, b=B), A * B)
    with pytest.raises(AssertionError):
        tu.check_symbolic_forward(product, {"a": A, "b": B}, [A + B])
    with pytest.raises(ValueError, match="a value for each"):
        tu.check_symbolic_forward(product, {"a": A}, [A])


@pytest.mark.parametrize("grad_req", ["write", "add", {"a": "write", "b": "null"}])
def test_backward_is_compared_with_the_expected_gradients(product, grad_req):
    tu.check_symbolic_backward(product, [A, B], [A], [A * B, A * A], grad_req=grad_req)
    with pytest.raises(AssertionError, match="a's gradient"):
        tu.check_symbolic_backward(product, [A, B], [A], [B, A * A], grad_req=grad_req)


def test_finite_differences_catch_a_wrong_gradient(product):
    tu.check_numeric_gradient(mx.sym.tanh(product / 8), [A, B], dtype=np.float64)
    with pytest.raises(AssertionError, match="finite differences"):
        tu.check_numeric_gradient(product + mx.sym.BlockGrad(product), [A, B])


def test_consistency_holds_across_dtypes_but_not_across_functions():
    data = mx.sym.var("data")
    runs = [{"ctx": mx.cpu(), "data": (2, 3), "type_dict": {"data": t}} for t in (np.float32, np.float64)]
    reference = tu.check_consistency(mx.sym.FullyConnected(data, num_hidden=4, name="fc"), runs)
    assert reference["fc_weight"].dtype == np.float64
    with pytest.raises(AssertionError):
        tu.check_consistency([mx.sym.sin(data), mx.sym.cos(data)], runs)
