import numpy as np
import pytest

from mxgluon import autograd, gluon, nd, sym
from mxgluon.gluon import rnn
from tests.support.gluon_nets import close, every_mode, floats, ready, value


@every_mode
@pytest.mark.parametrize(
    "make",
    [rnn.RNN, rnn.GRU, rnn.LSTM, lambda *args, **options: rnn.LSTM(*args, projection_size=2, **options)],
)
def test_a_fused_layer_equals_its_cells_on_sequences_of_varied_length(make, mode):
    layer = ready(make(3, 2, bidirectional=True, use_sequence_length=True), mode)
    x, lengths = floats(4, 2, 5), nd.array([2, 4])
    outputs, states = layer(x, layer.begin_state(2), lengths)
    expected, last = layer._unfuse().unroll(4, x, layout="TNC", valid_length=lengths)
    close(outputs, expected)
    for i, state in enumerate(states):
        close(state, nd.stack(*last[i :: len(states)]))


@every_mode
def test_states_carry_a_sequence_over_several_calls(mode):
    layer, x = ready(rnn.LSTM(3, 2, layout="NTC"), mode), floats(2, 5, 4)
    first, states = layer(x[:, :2], layer.begin_state(2))
    close(nd.concat(first, layer(x[:, 2:], states)[0]), layer(x))


@every_mode
def test_a_cell_unrolls_inside_a_hybridized_block_for_any_batch(mode):
    class Reader(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.cell = rnn.ZoneoutCell(rnn.LSTMCell(3), 0.5, 0.5)

        def hybrid_forward(self, F, x):
            return self.cell.unroll(4, x, merge_outputs=True)[0]

    net = ready(Reader(), mode)
    for x in floats(2, 4, 5), floats(3, 4, 5).as_np_ndarray():
        y = net(x)
        assert type(y) is type(x)
        close(y, net.cell.base_cell.unroll(4, x, merge_outputs=True)[0])


@every_mode
def test_variational_dropout_keeps_one_mask_for_each_sequence(mode):
    stack = rnn.HybridSequentialRNNCell()
    stack.add(rnn.VariationalDropoutCell(rnn.RNNCell(50), drop_states=0.2, drop_outputs=0.5))
    ready(stack, mode)
    masks = []
    with autograd.train_mode():
        for _ in range(2):
            stack.reset()
            first, states = stack(floats(1, 3), stack.begin_state(1))
            masks.append(value(first) == 0)
            close(value(stack(floats(1, 3), states)[0]) == 0, masks[-1])
    assert not np.array_equal(*masks)


@every_mode
def test_zoneout_keeps_some_previous_outputs(mode):
    cell, x = ready(rnn.ZoneoutCell(rnn.GRUCell(50), zoneout_outputs=0.5), mode), floats(1, 3, 4)
    with autograd.train_mode():
        got = value(cell.unroll(3, x, merge_outputs=True)[0])[0]
    new = np.isclose(got[2], value(cell.base_cell.unroll(3, x)[0][2])[0])
    assert 5 < new.sum() < 45
    close(got[2][~new], got[1][~new])


@every_mode
def test_dynamic_unroll_equals_unroll_at_every_length(mode):
    cell, lengths = ready(rnn.LSTMCell(3, input_size=2)), nd.array([1, 3])

    def loop(x, states, lengths):
        return gluon.contrib.rnn.rnn_cell.dynamic_unroll(cell, x, states, layout="NTC", valid_length=lengths)

    net = ready(gluon.nn.HybridLambda(loop), mode)
    for x in floats(2, 3, 2), floats(2, 5, 2):
        outputs, states = net(x, cell.begin_state(2), lengths)
        expected, last = cell.unroll(x.shape[1], x, valid_length=lengths)
        close(outputs, expected)
        close(nd.stack(*states), nd.stack(*last))


def test_a_cell_unrolls_on_symbols_of_unknown_shape():
    outputs = sym.Group(rnn.LSTMCell(3, prefix="a_").unroll(2, sym.var("data"))[0])
    assert outputs.list_outputs() == ["a_t0_out_output", "a_t1_out_output"]
    assert outputs.infer_shape(data=(4, 2, 5))[1] == [(4, 3), (4, 3)]


def test_a_wrong_length_or_state_is_an_error():
    cell = ready(rnn.LSTMCell(2))
    with pytest.raises(ValueError, match="3 steps"):
        cell.unroll(3, floats(2, 6, 1))
    with pytest.raises(ValueError, match="2 state"):
        cell(floats(2, 1), [floats(2, 2)])
    with pytest.raises(ValueError, match="TNC"):
        ready(rnn.GRU(2))(floats(2, 3))
