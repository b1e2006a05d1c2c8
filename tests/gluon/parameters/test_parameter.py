import numpy as np
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd
from tests.support.gluon_nets import close


def test_a_shape_can_be_completed_but_not_changed():
    parameter = gluon.Parameter("w", shape=(2, 0), allow_deferred_init=True)
    parameter.initialize("ones")
    with mx.np_shape():
        assert parameter.shape == (2, -1)
    with pytest.raises(gluon.DeferredInitializationError):
        parameter.data()
    with pytest.raises(ValueError, match=r"\(2, 0\).*\(3, 3\)"):
        parameter.shape = (3, 3)
    parameter.shape = (0, 3)
    close(parameter, np.ones((2, 3)))


def test_an_unknown_shape_needs_deferral():
    with pytest.raises(ValueError, match="not fully known"):
        gluon.Parameter("w", shape=(0,)).initialize()


def test_initializing_twice_warns_and_keeps_the_value():
    parameter = gluon.Parameter("w", shape=2)
    parameter.initialize("ones")
    with pytest.warns(UserWarning, match="force_reinit"):
        parameter.initialize("zeros")
    close(parameter, [1, 1])


def test_set_data_writes_in_place_on_every_device_and_keeps_the_dtype():
    parameter = gluon.Parameter("w", shape=2)
    parameter.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    arrays = parameter.list_data()
    parameter.set_data(nd.array([3, 4], dtype="int32"))
    for array in arrays:
        assert array.dtype == np.float32
        close(array, [3, 4])
    with pytest.raises(ValueError, match="shape"):
        parameter.set_data(nd.ones(3))


def test_an_array_read_before_recording_gets_its_gradient():
    parameter = gluon.Parameter("w", shape=2, grad_req="add")
    parameter.initialize("ones")
    weight = parameter.data()
    for _ in range(2):
        with autograd.record():
            y = weight * 3
        y.backward()
    close(parameter.grad(), [6, 6])
    parameter.zero_grad()
    close(weight.grad, [0, 0])


def test_a_scalar_parameter_works_in_numpy_mode():
    with mx.np_shape(), mx.np_array():
        parameter = gluon.Parameter("w", shape=())
        parameter.initialize(mx.init.Uniform(2))
    assert parameter.data().shape == () and 0 < abs(float(parameter.data())) < 2


def test_a_constant_ignores_initializers_and_grad_req():
    constants = gluon.ParameterDict("a_")
    constant = constants.get_constant("c", [[1, 2]])
    constants.initialize(mx.init.Zero())
    constants.setattr("grad_req", "write")
    close(constant, [[1, 2]])
    with pytest.raises(mx.MXNetError, match="no gradient"):
        constant.grad()
    with pytest.raises(ValueError, match="another value"):
        constants.get_constant("c", [[1, 3]])


def test_get_merges_shapes_and_refuses_other_settings():
    parameters = gluon.ParameterDict("a_")
    assert parameters.get("w", shape=(2, 0)) is parameters.get("w", shape=(0, 3), dtype="float32")
    assert parameters["a_w"].shape == (2, 3)
    with pytest.raises(ValueError, match="dtype"):
        parameters.get("w", dtype="float64")


def test_a_row_sparse_parameter_may_have_a_dense_gradient():
    weight = gluon.Parameter("weight", shape=(3, 2), stype="row_sparse", init="ones")
    weight.initialize()
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 1})
    with autograd.record():
        y = nd.dot(nd.array([[0, 2, 0]]), weight.row_sparse_data(nd.array([1])))
    y.backward()
    assert (weight.grad().stype, weight.grad().tolist()) == ("default", [[0, 0], [2, 2], [0, 0]])
    trainer.step(1)
    assert weight.row_sparse_data(nd.arange(3)).asnumpy().tolist() == [[1, 1], [-1, -1], [1, 1]]
