"""The private fields that published subclasses of parameters and cells read and set."""

import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, nd


class Tripled(gluon.Parameter):
    def __init__(self, source):
        super().__init__(source.name, shape=source._shape, allow_deferred_init=True)
        for field in "_deferred_init _var _data _grad _ctx_list _ctx_map _trainer".split():
            setattr(self, field, getattr(source, field))

    def data(self, ctx=None):
        return 3 * self._check_and_get(self._data, ctx)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("when", ["before", "deferred", "after"])
def test_a_parameter_that_takes_over_another_one_trains(when, hybridize):
    net = gluon.nn.Dense(1, use_bias=False, in_units=0 if when == "deferred" else 2)
    if when != "before":
        net.initialize(mx.init.One())
    wrapper = Tripled(net.weight)
    net._params._params[wrapper.name] = net._reg_params["weight"] = vars(net)["weight"] = wrapper
    if when == "before":
        net.initialize(mx.init.One())
    net.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    x = nd.array([[1, 2]])
    with autograd.record():
        y = net(x)
    y.backward()
    assert y.asscalar() == 9 and wrapper.grad().asnumpy().tolist() == [[3, 6]]
    trainer.step(1)
    assert net(x).asscalar() == 3 * (-2 * 1 - 5 * 2)
    assert wrapper.list_data()[0].asnumpy().tolist() == [[-2, -5]]  # what is stored, as in MXNet


def test_a_parameter_maps_devices_to_its_arrays():
    weight = gluon.Parameter(shape=1)
    assert weight._ctx_list is weight._ctx_map is None
    weight.initialize(ctx=[mx.cpu(2), mx.cpu(0)])
    assert weight._ctx_list == [mx.cpu(2), mx.cpu(0)] and weight._ctx_map == [[], [1, None, 0]]
    assert weight._check_and_get(weight._grad, mx.cpu(0)) is weight.grad(mx.cpu(0))


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_cell_knows_the_number_of_its_step(hybridize):
    class Naming(gluon.rnn.RNNCell):
        def hybrid_forward(self, F, x, states, **parameters):
            output, states = super().hybrid_forward(F, x, states, **parameters)
            return F.identity(output, name=f"t{self._counter}_mine"), states

    cell = Naming(2)
    assert cell.unroll(2, mx.sym.var("x"))[0][1].name.endswith("t1_mine")
    cell.initialize()
    cell.hybridize(hybridize)
    cell.unroll(3, nd.ones((1, 3, 2)))
    assert cell._counter == 2
    cell.reset()
    assert cell._counter == -1


def test_a_trainer_says_that_no_store_runs_its_optimizer():
    weight = gluon.Parameter(shape=1)
    weight.initialize()
    trainer = gluon.Trainer([weight], "sgd", kvstore="local", update_on_kvstore=True)
    assert trainer._kvstore_params == {"kvstore": "local", "update_on_kvstore": False}
