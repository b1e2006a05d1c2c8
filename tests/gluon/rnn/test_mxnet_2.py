"""MXNet 2.0's ways with cells and layers: shapes ahead of the first step, and one vector of weights."""

import numpy
import pytest

import mxgluon as mx
from mxgluon import autograd, gluon, np, npx
from mxgluon.gluon import rnn


def input_sizes(cell):
    return [x.shape[1] for name, x in cell.collect_params().items() if name.endswith("i2h_weight")]


def stack(kind, *cells):
    made = kind()
    for cell in cells:
        made.add(cell)
    return made


@pytest.mark.parametrize("kind", [rnn.RNNCell, rnn.LSTMCell, rnn.GRUCell])
@pytest.mark.parametrize(
    "place, is_bidirect, size", [(0, False, 7), (0, True, 7), (1, False, 3), (2, True, 6)]
)
def test_a_cell_learns_its_input_size_from_its_place_in_a_stack(kind, place, is_bidirect, size):
    cell = kind(3)
    cell.infer_shape(place, np.ones((2, 5, 7)), is_bidirect)
    assert input_sizes(cell) == [size]


@pytest.mark.parametrize("kind", [rnn.SequentialRNNCell, rnn.HybridSequentialRNNCell])
def test_a_stack_tells_each_cell_the_width_of_the_one_below(kind):
    cells = stack(
        kind,
        rnn.DropoutCell(0.1),
        rnn.LSTMPCell(9, 4),
        rnn.ResidualCell(rnn.GRUCell(4)),
        rnn.BidirectionalCell(
            stack(rnn.HybridSequentialRNNCell, rnn.RNNCell(2), rnn.RNNCell(5)), rnn.LSTMCell(3)
        ),
        rnn.VariationalDropoutCell(rnn.ZoneoutCell(rnn.RNNCell(6))),
    )
    x = np.ones((2, 5, 7))
    cells.infer_shape(0, x, False)
    assert input_sizes(cells) == [7, 4, 4, 2, 4, 8]
    cells.initialize()
    assert cells.unroll(5, x, merge_outputs=True)[0].shape == (2, 5, 6)


def test_infer_shape_still_takes_the_arguments_of_a_step():
    cell = rnn.GRUCell(3)
    cell.infer_shape(mx.nd.ones((2, 7)), cell.begin_state(2))
    assert input_sizes(cell) == [7]


class Own(rnn.HybridRecurrentCell):
    def __init__(self):
        super().__init__()
        self.i2h_weight = gluon.Parameter("i2h_weight", shape=(3, -1), init="ones", allow_deferred_init=True)

    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, 3)}]

    def infer_shape(self, i, x, is_bidirect):
        self.i2h_weight.shape = 3, 3 if i else x.shape[x.ndim - 1]

    def forward(self, x, states):
        y = x @ self.i2h_weight.data().T + states[0]
        return y, [y]


@pytest.mark.parametrize("ahead", [False, True])
def test_a_users_cell_has_its_rule_called(ahead):
    cells, x = stack(rnn.HybridSequentialRNNCell, Own(), Own()), np.ones((1, 2, 5))
    if ahead:
        cells.infer_shape(0, x, False)
        assert input_sizes(cells) == [5, 3]
    cells.initialize()
    assert cells.unroll(2, x, merge_outputs=True)[0].tolist() == [[[15] * 3, [45] * 3]]


@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "projection_size": 2}])
def test_a_layer_shows_its_parameters_as_the_vector_of_the_operator(options, tmp_path):
    net = gluon.nn.HybridSequential()
    net.add(layer := rnn.LSTM(3, 2, **options))
    assert layer.rnn_param.shape == (-1,)
    size = 432 if options else 216
    vector, x = np.random.normal(size=size), np.random.normal(size=(4, 2, 5))
    npx.save(tmp_path / "net.params", {"0.rnn_param": vector})
    net.load_parameters(tmp_path / "net.params")
    joined = net.collect_params()["0.rnn_param"]
    assert joined.shape == (size,) and joined.data().tolist() == vector.tolist()
    vector.attach_grad()
    states = [state.as_np_ndarray() for state in layer.begin_state(2)]
    with autograd.record():
        y, expected = net(x), npx.rnn(x, vector, *states, state_size=3, num_layers=2, mode="lstm", **options)
    autograd.backward([y, expected])
    numpy.testing.assert_allclose(y.asnumpy(), expected.asnumpy(), atol=1e-6)
    for gradient in joined.grad(), joined.data().grad:
        numpy.testing.assert_allclose(gradient.asnumpy(), vector.grad.asnumpy(), atol=1e-5)
    joined.set_data(np.arange(size))
    parts = gluon.utils.split_rnn_params(np.arange(size), "lstm", 2, 5, 3, **options)
    assert {name: x.tolist() for name, x in parts.items()} == {
        name: x.data().tolist() for name, x in layer._reg_params.items()
    }
    with pytest.raises(mx.MXNetError, match="use set_data"):
        joined.data()[:] = 0
    with pytest.raises(mx.MXNetError, match="does not fit rnn_param"):
        joined.set_data(np.ones(size + 12))


def test_the_vector_takes_an_initializer_for_each_kind_of_part():
    init = mx.init.RNNFused(
        "rnn_tanh", 1, 2, h2h_weight_initializer="ones", h2h_bias_initializer=mx.init.Constant(5)
    )
    vector = gluon.Parameter("rnn_param", shape=(14,), init=mx.init.create(init.dumps()))
    vector.initialize(default_init=mx.init.Constant(7))
    assert vector.data().tolist() == [7] * 6 + [1] * 4 + [0, 0, 5, 5]


def test_dynamic_unroll_is_beside_the_cells_and_takes_np_arrays():
    cell, x, lengths = rnn.GRUCell(3), np.random.normal(size=(4, 2, 5)), np.array([4, 2])
    cell.initialize()
    states = [np.zeros((2, 3))]
    expected, _ = cell.unroll(4, x, states, "TNC", merge_outputs=True, valid_length=lengths)
    y, _ = rnn.rnn_cell.dynamic_unroll(cell, x, states, valid_length=lengths)
    assert isinstance(y, np.ndarray)
    numpy.testing.assert_allclose(y.asnumpy(), expected.asnumpy(), atol=1e-6)
