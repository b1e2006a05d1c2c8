import gc
import threading
import weakref

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxgluon as mx
from mxgluon import autograd, nd
from tests.support.hybrid import both_ways


def variable(values=(1, 2, 3), grad_req="write", module=nd):
    x = module.array(values)
    x.attach_grad(grad_req)
    return x


def modes():
    return autograd.is_recording(), autograd.is_training()


def test_scopes_nest_and_are_restored_after_an_error():
    with pytest.raises(KeyError), autograd.record():
        assert modes() == (True, True)
        with autograd.predict_mode():
            assert modes() == (True, False)
        with autograd.pause(), autograd.train_mode():
            assert modes() == (False, True)
        raise KeyError
    assert modes() == (False, False)


def test_another_thread_does_not_record():
    seen = []
    with autograd.record():
        thread = threading.Thread(target=lambda: seen.append(modes()))
        thread.start()
        thread.join()
    assert seen == [(False, False)]


@pytest.mark.parametrize(("grad_req", "passes"), [("write", 1), ("add", 2)])
def test_grad_req_says_whether_gradients_accumulate(grad_req, passes):
    x = variable(grad_req=grad_req)
    for _ in range(2):
        with autograd.record():
            y = x * x
        y.backward()
    assert x.grad.tolist() == [2 * passes, 4 * passes, 6 * passes]


def test_mark_variables_fills_the_given_arrays():
    a, b, buffers = nd.array([1, 2]), nd.array([3, 4]), [nd.zeros(2), nd.zeros(2)]
    autograd.mark_variables([a, b], buffers, ["write", "null"])
    with autograd.record():
        heads = [a * b, a + b]
    autograd.backward(heads, [nd.array([10, 100]), None])
    assert [buffer.tolist() for buffer in buffers] == [[31, 401], [0, 0]]


def test_gradients_that_do_not_fit_are_refused():
    x = variable()
    with autograd.record():
        y = x * 2
    with pytest.raises(mx.MXNetError, match=r"shape \(3,\) cannot have a gradient of shape \(2,\)"):
        y.backward(nd.ones(2))
    with pytest.raises(ValueError, match="grad_req"):
        x.attach_grad("append")
    with pytest.raises(mx.MXNetError, match="variable 1"):
        autograd.grad(y, [x, variable()])


def test_grad_can_be_differentiated_again():
    x = variable()
    with autograd.record():
        (first,) = autograd.grad(nd.sin(x) * x, [x], create_graph=True)
    assert x.grad.tolist() == [0, 0, 0]
    first.backward()
    values = x.asnumpy()
    assert_allclose(x.grad.asnumpy(), 2 * numpy.cos(values) - values * numpy.sin(values), rtol=1e-5)


@both_ways
def test_detach_cuts_the_recording(compiled):
    x = variable()
    with autograd.record():
        y = compiled(lambda x: x * x.detach())(x)
    y.backward()
    assert x.grad.tolist() == [1, 2, 3]


@both_ways
def test_writes_are_differentiated(compiled):
    def function(x):
        y = x * 2
        y[1:] *= x[:2]
        y[0] = 7
        return y

    x = variable()
    with autograd.record():
        y = compiled(function)(x)
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([7, 4, 12], [4, 8, 4])


class SumAndProduct(autograd.Function):
    """Its gradient is not linear in the heads, so it must get both in one call."""

    def forward(self, a, b):
        self.save_for_backward(a, b)
        return a + b, (a * b).sum()

    def backward(self, of_sum, of_product):
        a, b = self.saved_tensors
        return (of_sum + of_product * b).clip(0, 12), of_sum * of_product * a


@both_ways
@pytest.mark.parametrize("module", [nd, mx.np])
def test_function_gives_its_own_gradient_on_each_use(compiled, module):
    function = SumAndProduct()

    def twice(a, b):
        total, product = function(a, b)
        function(b * 100, a)
        return total + product

    a, b = variable(module=module), variable([2, 3, 4], module=module)
    with autograd.record():
        y = compiled(twice)(a, b)
    y.backward()
    assert_array_equal(y.asnumpy(), [23, 25, 27])
    assert (a.grad.tolist(), b.grad.tolist()) == ([7, 10, 12], [3, 6, 9])


@pytest.mark.parametrize("retained_backward", [False, True])
@pytest.mark.parametrize("uses", [1, 2])
def test_a_function_that_saved_its_input_and_output_is_freed(uses, retained_backward):
    class Square(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x, y := x * x)
            return y

        def backward(self, head):
            return 2 * self.saved_tensors[0] * head

    function, x = Square(), variable()
    with autograd.record():
        y = function(x) if uses == 1 else function(function(x))
    if retained_backward:
        y.backward(retain_graph=True)
        assert x.grad.tolist() == ([2, 4, 6] if uses == 1 else [4, 32, 108])
    reference = weakref.ref(function)
    del function, y
    gc.collect()
    assert reference() is None


def test_function_that_gives_too_few_gradients_is_refused():
    class Forgetful(SumAndProduct):
        def backward(self, of_sum, of_product):
            return of_sum

    with autograd.record():
        y, _ = Forgetful()(variable(), variable())
    with pytest.raises(ValueError, match="1 gradients for 2 inputs"):
        y.backward()


@both_ways
def test_an_integer_variable_gets_gradients(compiled):
    x = nd.array([1, 2, 3], dtype="int32")
    x.attach_grad()
    with autograd.record():
        y = compiled(lambda x: x * x[::-1] + x**2 + x % 2 + x.topk(k=1, ret_typ="value"))(x)
    y.backward()
    assert x.grad.dtype == numpy.int32
    assert x.grad.tolist() == [6 + 2 + 1, 4 + 4 + 1, 2 + 6 + 1 + 3]


def test_integers_made_from_floats_are_not_recorded():
    x = variable()
    with autograd.record():
        positions = x.astype("int32") + 1
    with pytest.raises(mx.MXNetError, match="cannot differentiate"):
        positions.backward()


def test_the_second_derivative_of_a_linear_function_is_zero():
    x = variable()
    x.grad[:] = 7
    with autograd.record():
        (slope,) = autograd.grad(x * 3, [x], create_graph=True)
    slope.backward()
    assert (slope.tolist(), x.grad.tolist()) == ([3, 3, 3], [0, 0, 0])


class Scaling(autograd.Function):
    factor = 2

    def forward(self, x):
        self.save_for_backward(x)
        return x * x, x * 0

    def backward(self, head, unused):
        return head * self.saved_tensors[0] * self.factor


KEEPS = {
    "attribute": lambda f, ys: setattr(f, "out", ys[0]),
    "all results": lambda f, ys: setattr(f, "out", ys),
    "loss": lambda f, ys: setattr(f, "out", {"loss": ys[0].sum(), "y": ys[0]}),
    "list": lambda f, ys: f.kept.append(ys[0]),
}


@pytest.mark.parametrize("keep", KEEPS)
def test_a_function_that_holds_its_own_result_is_freed_without_a_backward(keep):
    function, inputs = Scaling(), []
    function.kept = []
    for _ in range(4):
        with autograd.record():
            x = variable() * 1
            KEEPS[keep](function, function(x))
        inputs.append(weakref.ref(x))
    del x
    gc.collect()
    assert keep == "list" or [x() is None for x in inputs] == [True, True, True, False]
    del function
    gc.collect()
    assert [x() for x in inputs] == [None] * 4


def test_a_function_that_the_program_has_dropped_still_runs_its_backward():
    x, function = variable(), Scaling()
    with autograd.record():
        first = function(x)[0]
        function.out = second = function(first)[0]
    function.factor = 4
    first.backward(retain_graph=True)
    assert function.out is second and x.grad.tolist() == [4, 8, 12]
    del function
    gc.collect()
    second.backward()
    assert x.grad.tolist() == [16, 128, 432]
