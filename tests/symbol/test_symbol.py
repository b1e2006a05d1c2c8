"""Building, inspecting and running symbols. Names and orders are those that MXNet 1.9.1 gives."""

import copy
import pickle
import threading

import numpy
import pytest

import mxgluon as mx
from mxgluon import nd, sym
from tests.support.op_table.case import floats


@pytest.fixture(autouse=True)
def fresh_names():
    with mx.name.NameManager():
        yield


def mlp():
    hidden = sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc1")
    hidden = sym.Activation(sym.BatchNorm(hidden, name="bn"), act_type="relu")
    return sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=3, name="fc2"), name="softmax")


def test_missing_inputs_become_variables_in_depth_first_order():
    net = mlp()
    assert net.list_arguments() == [
        "data",
        "fc1_weight",
        "fc1_bias",
        "bn_gamma",
        "bn_beta",
        "fc2_weight",
        "fc2_bias",
        "softmax_label",
    ]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.list_outputs() == ["softmax_output"]
    assert net.get_children().list_outputs() == ["fc2_output", "softmax_label"]
    assert net.get_internals()["activation0_output"].list_arguments()[-1] == "bn_beta"


def test_automatic_names():
    x = sym.var("x")
    made = [
        x + x,
        x + 1,
        1 - x,
        x * x,
        x**2,
        x > x,
        x.reshape((1, -1)),
        sym.concat(x, x),
        sym.Flatten(x),
        sym.zeros((1,)),
    ]
    assert [y.name for y in made] == [
        "_plus0",
        "_plusscalar0",
        "_rminusscalar0",
        "_mul0",
        "_powerscalar0",
        "_greater0",
        "reshape0",
        "concat0",
        "flatten0",
        "_zeros0",
    ]
    assert sym.split(x, 2).list_outputs() == ["split0_output0", "split0_output1"]
    with mx.name.Prefix("net_"):
        assert sym.relu(x).name == "net_relu0"


def test_annotations_come_from_scopes_and_arguments():
    with mx.AttrScope(group="a"):
        x = sym.var("x", lr_mult=2, attr={"mood": "calm"})
        y = sym.FullyConnected(x, num_hidden=3, name="fc", attr={"__wd_mult__": "0"})
    assert (x.attr("group"), x.attr("mood"), x.attr("lr_mult"), x.attr("absent")) == ("a", "calm", "2", None)
    assert (y.attr("num_hidden"), y.attr_dict()["fc_weight"]["wd_mult"]) == ("3", "0")
    loaded = sym.load_json(y.tojson())
    assert (loaded.attr("group"), loaded.attr_dict()["x"]) == ("a", y.attr_dict()["x"])


def test_composition_copies_and_leaves_the_original():
    head = sym.FullyConnected(name="head", num_hidden=2)
    joined = head(head_data=sym.relu(sym.var("data")), name="joined")
    assert joined.list_arguments() == ["data", "head_weight", "head_bias"]
    assert (joined.name, head.list_arguments()[0]) == ("joined", "head_data")
    with pytest.raises(mx.MXNetError, match="nothing"):
        head(nothing=sym.var("x"))


def test_symbols_copy_and_pickle():
    net = mlp()
    assert copy.deepcopy(net).tojson() == pickle.loads(pickle.dumps(net)).tojson() == net.tojson()


def test_arrays_and_groups_are_refused_as_operands():
    x = sym.var("x")
    with pytest.raises(TypeError, match="do not mix"):
        x + nd.ones(2)
    with pytest.raises(TypeError, match="one output"):
        sym.relu(sym.Group([x, x]))


def test_shapes_reach_weights_labels_and_states():
    arguments, outputs, states = mlp().infer_shape(data=(5, 7))
    assert arguments == [(5, 7), (4, 7), (4,), (4,), (4,), (3, 4), (3,), (5,)]
    assert (outputs, states) == ([(5, 3)], [(4,), (4,)])


def test_unknown_shapes_warn_or_stay_partial():
    with pytest.warns(UserWarning, match="data"):
        assert mlp().infer_shape() == (None, None, None)
    assert mlp().infer_shape_partial()[1] == [()]
    arguments, outputs, _ = mlp().infer_shape_partial(data=(0, 7))
    assert (arguments[1], outputs) == ((4, 7), [(0, 3)])


def test_shapes_that_do_not_fit_name_the_node():
    with pytest.raises(mx.MXNetError, match="fc1"):
        mlp().infer_shape(data=(5, 7), fc1_weight=(4, 8))


def test_the_other_operand_of_a_sum_is_taken_to_have_its_shape():
    a, b = sym.var("a"), sym.var("b")
    assert (a + b).infer_shape(a=(2, 3))[0] == [(2, 3), (2, 3)]
    assert (a + b).infer_shape(a=(2, 3), b=(1, 3))[1] == [(2, 3)]
    assert sym.broadcast_add(a, b).infer_shape_partial(a=(2, 3))[0] == [(2, 3), ()]


def test_unknown_sizes_are_solved_from_what_follows():
    a, b = sym.var("a", shape=(0, 10)), sym.var("b", shape=(12, 0))
    assert (a + b).infer_shape()[0] == [(12, 10), (12, 10)]
    convolved = sym.Convolution(sym.var("x", shape=(0, 3, 0, 0)), kernel=(3, 3), num_filter=2)
    assert (convolved + sym.var("y", shape=(5, 2, 8, 6))).infer_shape()[0][0] == (5, 3, 10, 8)


def completed_weight():
    weight = sym.sin(sym.var("weight", shape=(1, 0, 2, 2)))
    graph = sym.Convolution(sym.var("data"), weight, kernel=(2, 2), num_filter=1, no_bias=True)
    return graph.infer_shape(data=(3, 3, 10, 10))[0][1]


def test_a_partial_shape_is_completed_whatever_mode_others_are_in():
    entered, done = threading.Event(), threading.Event()

    def stay_in_numpy_mode():
        with mx.np_shape(True):
            entered.set()
            done.wait()

    other = threading.Thread(target=stay_in_numpy_mode)
    other.start()
    entered.wait()
    try:
        with pytest.raises(ZeroDivisionError), mx.np_shape(True):
            raise ZeroDivisionError
        assert completed_weight() == (1, 3, 2, 2)
    finally:
        done.set()
        other.join()


def test_shapes_do_not_flow_back_through_an_operator_that_rearranges():
    weight = sym.transpose(sym.var("weight"))
    graph = sym.FullyConnected(sym.var("data"), weight, num_hidden=3, no_bias=True)
    assert graph.infer_shape_partial(data=(2, 3))[0][1] == ()


def test_dtypes_follow_the_data_and_casts():
    graph = sym.BatchNorm(sym.FullyConnected(sym.cast(sym.var("data"), "float16"), num_hidden=2))
    arguments, outputs, states = graph.infer_type(data="float64")
    assert arguments == [numpy.float64, numpy.float16, numpy.float16, numpy.float32, numpy.float32]
    assert (outputs, states) == ([numpy.float16], [numpy.float32] * 2)
    assert sym.relu(sym.var("x")).infer_type() == (None, None, None)


def test_eval():
    a, b = floats(2, 3), floats(3)
    (y,) = (2 / (sym.var("a") * sym.var("b") + 3)).eval(a=nd.array(a), b=nd.array(b))
    numpy.testing.assert_allclose(y.asnumpy(), 2 / (a * b + 3), rtol=1e-6)


@pytest.mark.parametrize("is_train", [False, True])
def test_executor_writes_adds_and_skips_gradients(is_train):
    a, b, c, unused = (sym.var(name) for name in "abcd")
    arrays = {name: nd.array(floats(3, seed=i)) for i, name in enumerate("abcd")}
    gradients = {name: nd.ones(3) for name in "abcd"}
    requests = {"a": "write", "b": "add", "d": "write"}
    executor = (a * b * c + sym.BlockGrad(unused)).bind(mx.cpu(), arrays, gradients, requests)
    executor.forward(is_train)
    executor.backward(nd.full(3, 2))
    x, y, z, _ = (array.asnumpy() for array in arrays.values())
    got = [gradient.asnumpy() for gradient in gradients.values()]
    numpy.testing.assert_allclose(got, [2 * y * z, 1 + 2 * x * z, [1] * 3, [0] * 3], rtol=1e-6)


def test_simple_bind_trains_statistics_and_reshapes():
    executor = mlp().simple_bind(mx.cpu(), data=(5, 7))
    executor.copy_params_from({"fc1_bias": nd.ones(4)})
    executor.forward(data=floats(5, 7))
    assert not executor.aux_dict["bn_moving_mean"].asnumpy().any()
    executor.forward(is_train=True)
    numpy.testing.assert_allclose(executor.aux_dict["bn_moving_mean"].asnumpy(), 0.1, rtol=1e-6)
    other = executor.reshape(data=(2, 7), softmax_label=(2,))
    assert other.forward()[0].shape == (2, 3)
    assert other.arg_dict["fc1_weight"] is executor.arg_dict["fc1_weight"]


def test_binding_names_what_is_missing_but_needs_no_label():
    with pytest.raises(mx.MXNetError, match="fc1_weight"):
        mlp().bind(mx.cpu(), {"data": nd.ones((1, 7))})
    (y,) = sym.SoftmaxOutput(sym.var("x")).eval(x=nd.zeros((1, 4)))
    numpy.testing.assert_allclose(y.asnumpy(), 0.25)


def test_a_long_chain_needs_no_recursion():
    y = sym.var("x")
    for _ in range(3000):
        y = y + 1
    assert sym.load_json(y.tojson()).eval(x=nd.zeros(1))[0].asscalar() == 3000


def test_a_method_names_its_node_after_itself():
    x = sym.var("x")
    with mx.name.NameManager():
        made = [x.flip(axis=0), x.swapaxes(0, 1), x.split(1), -x, x * 2, sym.maximum(x, 0)]
    assert [y.name for y in made] == [
        "flip0",
        "swapaxes0",
        "split0",
        "_mulscalar0",
        "_mulscalar1",
        "_maximumscalar0",
    ]


def test_the_slopes_that_prelu_makes_start_at_a_quarter():
    module = mx.mod.Module(sym.LeakyReLU(sym.var("data"), act_type="prelu", name="a"), label_names=None)
    module.bind([("data", (2, 3))])
    module.init_params()
    assert module.get_params()[0]["a_gamma"].asnumpy().tolist() == [0.25] * 3
