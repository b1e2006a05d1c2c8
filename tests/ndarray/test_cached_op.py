import pytest

import mxgluon as mx
from mxgluon import nd


def test_a_symbol_runs_on_arrays_of_any_shape_and_is_recorded():
    a, b = mx.sym.var("a"), mx.sym.var("b")
    function = nd.CachedOp(mx.sym.Group([a * b, a - b]), [("static_alloc", True)])
    x, out = nd.array([1, 2]), [nd.zeros(2), nd.zeros(2)]
    x.attach_grad()
    with mx.autograd.record():
        assert function(x, nd.array([5, 7]), out=out) is out
    mx.autograd.backward(out)
    assert [y.tolist() for y in (*out, x.grad)] == [[5, 14], [-4, -5], [6, 8]]
    assert function(nd.ones((3, 1)), nd.ones((3, 1)))[0].shape == (3, 1)
    with pytest.raises(TypeError, match=r"each of \['a', 'b'\]"):
        function(x)
