"""Operators written in Python, and ONNX rules."""

import json
from pathlib import Path

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd, np, npx, sym
from tests.support.hybrid import both_ways
from tests.support.libraries import Applied, every_mode, listed, variable
from tests.support.onnx_runtime import run_onnx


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


class Scale(mx.operator.CustomOp):
    """x * weight * n in its nth forward. Backward checks the auxiliary state that forward left."""

    calls = 0

    def forward(self, is_train, req, in_data, out_data, aux):
        self.calls += 1
        aux[0][:] = self.calls
        self.assign(out_data[0], req[0], in_data[0] * in_data[1] * self.calls)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * in_data[1] * aux[0])


@mx.operator.register("scale_by_calls")
class ScaleProp(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["data", "weight"]

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][1:]], [in_shape[0]], [(1,)]

    def create_operator(self, ctx, shapes, dtypes):
        return Scale()


class Scaling(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", shape=(0,), init="ones", allow_deferred_init=True)
        self.calls = self.params.get("calls", shape=(1,), init="zeros", grad_req="null")

    def hybrid_forward(self, F, x, weight, calls):
        return F.Custom(x, weight=weight, calls=calls, op_type="scale_by_calls")


@every_mode
def test_a_block_infers_its_weight_and_keeps_its_instance_once_hybridized(mode):
    net, x, seen = Scaling(), variable([[1, 1]]), []
    net.initialize()
    if mode is not None:
        net.hybridize(**mode)
    for _ in range(3):
        with autograd.record():
            y = net(x)
        y.backward()
        assert listed(x.grad) == listed(y)
        seen.append(net.calls.data().asscalar())
    assert (net.weight.shape, seen) == ((2,), [1, 1, 1] if mode is None else [1, 2, 3])


@pytest.mark.filterwarnings("error")
def test_an_exported_block_takes_other_batch_sizes(tmp_path):
    scaling = Scaling()
    scaling.initialize()
    net = Applied(lambda F, x: (y := scaling(x)) / y.shape[0], {})
    net.scaling = scaling
    net(nd.ones((2, 2)))
    graph, arrays = net.export(tmp_path / "net")
    assert listed(gluon.SymbolBlock.imports(graph, "data", arrays)(nd.ones((4, 2)))) == [[0.25] * 2] * 4


def test_an_unknown_batch_size_stays_unknown():
    graph = sym.Custom(sym.var("x"), op_type="scale_by_calls")
    assert graph.infer_shape_partial(x=(0, 3))[0][0] == (0, 3)


def test_an_error_of_the_user_s_is_also_an_mxnet_error():
    with pytest.raises(mx.MXNetError, match="counted raised ZeroDivisionError"):
        nd.Custom(-nd.ones(2), nd.ones(2), nd.zeros(1), op_type="counted")


def test_a_rule_may_use_another_domain_and_leave_inputs_out(tmp_path):
    @mx.operator.onnx_rule("counted")
    def rule(x, y, calls):
        capped = mx.operator.onnx_node("Clip", x, None, np.ones(()))
        return mx.operator.onnx_node("Gelu", capped, domain="com.microsoft"), x + y

    net, path = Applied(lambda F, x: F.Custom(x, x, F.zeros(1), op_type="counted")), tmp_path / "net.onnx"
    net.export_onnx(path, nd.ones(2), dynamic_axes={"data": {0: "length"}})
    gelu, total = run_onnx(path, numpy.array([0, 1, 5], "float32"))
    numpy.testing.assert_allclose([gelu, total], [[0, 0.841345, 0.841345], [0, 2, 10]], atol=1e-5)
    with pytest.raises(mx.MXNetError, match="is off by"):
        net.export_onnx(path, nd.ones(2), verify=True)
    with pytest.raises(mx.MXNetError, match="only be called by an ONNX rule"):
        mx.operator.onnx_node("Relu", nd.ones(1))
    with pytest.raises(mx.MXNetError, match="but got 'relu'"):
        mx.operator.onnx_rule("relu")


@mx.op
def gated(x, gate, slope=1.0, bias=None):
    """x * sigmoid(slope * gate), plus a bias."""
    y = x * nd.sigmoid(gate * slope)
    return y if bias is None else y + bias


@mx.op(numpy=True)
def halves(x):
    middle = x.shape[-1] // 2
    return x[..., :middle], np.sum(x[..., middle:], axis=-1)


@every_mode
def test_an_op_has_values_and_gradients(mode):
    x, gate = variable([2, 4]), variable([0, 0])
    with autograd.record():
        y = Applied(lambda F, x, gate: F.gated(x, gate, slope=2.0, bias=x), mode)(x, gate)
    y.backward()
    assert (listed(y), listed(x.grad), listed(gate.grad)) == ([3, 6], [1.5, 1.5], [1, 2])


def test_an_op_gives_the_kind_of_array_that_it_gets():
    assert nd.gated is gated and gated.__doc__.startswith("x * sigmoid")
    assert isinstance(npx.gated(np.ones(2), np.ones(2)), np.ndarray)
    assert [(type(y), y.shape) for y in halves(nd.ones(4))] == [(nd.NDArray, (2,)), (nd.NDArray, (1,))]
    assert [(type(y), y.shape) for y in halves(np.ones(4))] == [(np.ndarray, (2,)), (np.ndarray, ())]


def test_an_op_is_one_node_of_a_symbol():
    first, second = sym.halves(sym.var("x"), name="h")
    graph = sym.load_json(sym.Group([sym.gated(first, slope=0.0, bias=first, name="g"), second]).tojson())
    assert (graph.list_arguments(), graph.list_outputs()) == (["x", "g_gate"], ["g_output", "h_output1"])
    assert list(map(listed, graph.eval(x=nd.array([2, 4, 6, 8]), g_gate=nd.ones(2)))) == [[3, 6], [14]]


def test_exports_hold_only_the_operators_that_an_op_calls(tmp_path):
    net, x = (
        Applied(lambda F, x: F.gated(F.halves(x)[0], x[:, :2], slope=0.5), {}),
        nd.arange(8).reshape(2, 4),
    )
    want = net(x).asnumpy()
    graph, arrays = net.export(tmp_path / "net")
    used = {node["op"] for node in json.loads(Path(graph).read_text())["nodes"]}
    assert "sigmoid" in used and not used & {"gated", "halves"}
    numpy.testing.assert_allclose(
        gluon.SymbolBlock.imports(graph, "data", arrays)(x).asnumpy(), want, rtol=1e-6
    )
    path = net.export_onnx(tmp_path / "net.onnx", x, dynamic_axes={"data": {0: "batch"}})
    numpy.testing.assert_allclose(run_onnx(path, x.asnumpy()[:1])[0], want[:1], rtol=1e-6)


@every_mode
def test_an_op_may_write_to_an_input_and_call_batch_norm(mode):
    @mx.op
    def normalize_and_count(x, count, mean, var):
        count += 1
        return nd.BatchNorm(x, nd.ones(1), nd.zeros(1), mean, var, momentum=0.5)

    count, mean = nd.zeros(1), nd.zeros(1)
    with autograd.train_mode():
        Applied(lambda F, *xs: F.normalize_and_count(*xs), mode)(
            nd.array([[2], [6]]), count, mean, nd.ones(1)
        )
    assert (count.asscalar(), mean.asscalar()) == (1, 2)


@mx.op
def projected(x, weight, *others, units, scales=(1.0,), mode="1"):
    return nd.FullyConnected(x, weight, no_bias=True, num_hidden=units) * sum(scales) * len(mode) + sum(
        others
    )


@every_mode
def test_an_op_s_weights_get_their_shapes(mode):
    class Projection(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(2, 0), init="ones", allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            return F.projected(x, weight, units=2)

    net = Projection()
    net.initialize()
    if mode is not None:
        net.hybridize(**mode)
    assert listed(net(nd.ones((1, 3)))) == [[3, 3]]
    assert sym.projected(sym.var("x"), units=2).infer_shape(x=(5, 3))[0] == [(5, 3), (2, 3)]


def test_an_op_s_settings_and_further_inputs_survive_a_symbol_file():
    x = sym.var("x")
    graph = sym.load_json(sym.projected(x, x, x, x, units=1, scales=[1.5, 2], mode="10").tojson())
    assert listed(graph.eval(x=nd.ones((1, 1)))[0]) == [[9]]


def test_a_module_may_define_its_op_again_but_no_other_s():
    for factor in 2, 3:
        mx.op(name="again")(lambda x, factor=factor: x * factor)
        assert (nd.again(nd.ones(1)).asscalar(), npx.again(np.ones(1)).item()) == (factor, factor)
    with pytest.raises(ValueError, match="the name relu is taken"):
        mx.op(name="relu")(lambda x: x)
    with pytest.raises(TypeError, match="every operator takes 'out'"):
        mx.op(name="with_out")(lambda x, out: x)
    with pytest.raises(TypeError, match="expected 2 array"):
        mx.op(name="miscounted", num_outputs=2)(lambda x: x + 1)(nd.ones(1))


def test_a_loop_s_body_is_exported_by_the_names_of_its_operators(tmp_path):
    def function(F, rows):
        def step(row, _):
            return F.Custom(F.Dropout(row, p=0.5), F.ones(2), F.zeros(1), op_type="scale_by_calls"), []

        return F.contrib.foreach(step, rows, [])[0]

    block, x = Applied(function, {}), nd.ones((50, 3, 2))
    expected = listed(block(x))
    graph, arrays = block.export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(graph, "data", arrays)
    assert listed(loaded(x)) == expected
    with autograd.train_mode():
        assert 0.3 < (loaded(x) == 0).mean().asscalar() < 0.7


class Unruly(mx.operator.CustomOp):
    def __init__(self, kind):
        self.kind = kind

    def forward(self, is_train, req, in_data, out_data, aux):
        self.factor = numpy.random.rand() if self.kind == "draws" else 2
        self.assign(out_data[0], req[0], in_data[0] * self.factor)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * self.factor)
        if self.kind == "counts":
            aux[0][:] += 1


@mx.operator.register("unruly")
class UnrulyProp(mx.operator.CustomOpProp):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def list_auxiliary_states(self):
        return ["count"] * (self.kind == "counts")

    def infer_shape(self, in_shape):
        return in_shape, in_shape, [[1]] * (self.kind == "counts")

    def create_operator(self, *types):
        return Unruly(self.kind)


def test_what_a_custom_gradient_would_get_wrong_is_refused(monkeypatch):
    def draws(x):
        return nd.Custom(x, op_type="unruly", kind="draws")

    (x := nd.ones((2, 1))).attach_grad()
    monkeypatch.setattr(mx._core.ops.custom, "_MAX_WAITING", 1)
    looping = gluon.nn.HybridLambda(lambda F, x: F.contrib.foreach(lambda row, _: (draws(row), []), x, [])[0])
    looping.hybridize()
    assert looping(x).shape == x.shape
    counting = gluon.nn.HybridLambda(lambda F, x: F.Custom(x, F.zeros(1), op_type="unruly", kind="counts"))
    counting.hybridize()
    cases = {
        "changed an auxiliary state": lambda: counting(x),
        "other results when its forward was repeated": lambda: draws(draws(draws(x))),
        "draws random numbers in a hybridized loop": lambda: looping(x),
    }
    for message, compute in cases.items():
        with pytest.raises(mx.MXNetError, match=message), autograd.record():
            compute().backward()


@every_mode
@pytest.mark.parametrize("flavour", [nd, np], ids=["nd", "np"])
@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_backward_changes_an_auxiliary_state(mode, flavour, grad_req):
    class Counting(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.count = gluon.Parameter("count", grad_req, (1,), init="zeros")

        def forward(self, x):
            return nd.Custom(x, self.count.data(), op_type="unruly", kind="counts")

    net, x = Counting(), flavour.ones((2,))
    net.initialize()
    x.attach_grad()
    if mode is not None:
        net.hybridize(**mode)
    for expected in 2, 4:
        with autograd.record():
            y = net(net(x))
        y.backward()
        assert (listed(net.count.data()), listed(x.grad)) == ([expected], [4, 4])


def test_backward_changes_the_auxiliary_state_of_an_executor():
    executor = sym.Custom(sym.var("x"), op_type="unruly", kind="counts").simple_bind(mx.cpu(), x=(2,))
    for expected in 1, 2, 3:
        executor.forward(is_train=True)
        executor.backward()
        assert listed(executor.aux_arrays[0]) == [expected]


@every_mode
def test_an_auxiliary_state_may_be_a_parameter_that_has_a_gradient(mode):
    net, norm = Scaling(), gluon.nn.BatchNorm(momentum=0.5, in_channels=2)
    net.calls.grad_req = "write"
    for block in net, norm:
        block.initialize()
        if mode is not None:
            block.hybridize(**mode)
    norm.running_mean.data().attach_grad()
    x = variable([[2, 4]])
    with autograd.record():
        y = net(x)
        norm(x)
    y.backward()
    assert (listed(net.calls.data()), listed(x.grad)) == ([1], [[1, 1]])
    assert listed(norm.running_mean.data()) == [1, 2]
