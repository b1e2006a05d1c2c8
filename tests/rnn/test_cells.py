"""`mx.rnn`. The names are MXNet 1.9.1's."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxgluon as mx
from mxgluon import gluon, nd, rnn, sym


def unrolled(cell, layout="NTC"):
    return cell.unroll(3, sym.var("data"), layout=layout, merge_outputs=True)[0]


def random_arguments(y, shape):
    shapes = y.infer_shape(data=shape)[0]
    return {name: nd.random.normal(0, 0.5, shape) for name, shape in zip(y.list_arguments(), shapes)}


def value(y, arguments):
    return y.eval(**arguments)[0].asnumpy()


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize("convolves", [False, True])
def test_a_cell_computes_what_gluons_does_from_states_of_any_batch_size(kind, convolves, batch):
    if convolves:
        cell = getattr(rnn, f"Conv{kind}Cell")((1, 2, 4, 5), 3, activation="tanh", prefix="c_")
        twin = getattr(gluon.rnn, f"Conv2D{kind}Cell")((2, 4, 5), 3, 3, 3, i2h_pad=1, prefix="c_")
    else:
        cell, twin = (getattr(package, f"{kind}Cell")(4, prefix="c_") for package in (rnn, gluon.rnn))
    y = unrolled(cell)
    arguments = random_arguments(y, (batch, 3, 2, 4, 5) if convolves else (batch, 3, 5))
    for name, parameter in twin.collect_params().items():
        parameter._load_init(arguments[name], mx.cpu())
    expected = twin.unroll(3, arguments["data"], merge_outputs=True)[0]
    assert_allclose(value(y, arguments), expected.asnumpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "bidirectional", "layout"),
    [("lstm", True, "NTC"), ("gru", False, "TNC"), ("rnn_relu", True, "TNC")],
)
def test_plain_cells_load_the_checkpoint_of_a_fused_one(tmp_path, mode, bidirectional, layout):
    fused, prefix = rnn.FusedRNNCell(4, 2, mode, bidirectional), str(tmp_path / "model")
    y = unrolled(fused, layout)
    arguments = random_arguments(y, (3, 3, 5))
    rnn.do_rnn_checkpoint(fused, prefix)(0, y, arguments, {})
    plain = rnn.load_rnn_checkpoint([fused.unfuse()], prefix, 1)[1]
    assert_allclose(value(unrolled(fused.unfuse(), layout), plain), value(y, arguments), rtol=1e-4, atol=1e-5)
    packed = rnn.load_rnn_checkpoint(fused, prefix, 1)[1]
    assert packed.keys() == {"data", f"{mode}_parameters"}
    assert_array_equal(packed[f"{mode}_parameters"].asnumpy(), arguments[f"{mode}_parameters"].asnumpy())


def test_weights_and_outputs_have_mxnets_names():
    cell = rnn.LSTMCell(2, forget_bias=2)
    outputs, states = cell.unroll(2, sym.var("data"))
    assert sym.Group([*outputs, states[1]]).list_outputs() == [
        f"lstm_{name}_output" for name in ("t0_out", "t1_out", "t1_state")
    ]
    module = mx.mod.Module(sym.Group(outputs), label_names=None)
    module.bind([("data", (1, 2, 3))])
    module.init_params()
    gates = cell.unpack_weights(module.get_params()[0])
    assert gates.keys() == {
        f"lstm_{x}_{gate}_{kind}" for x in ("i2h", "h2h") for gate in "ifco" for kind in ("weight", "bias")
    }
    assert [gates[f"lstm_i2h_{gate}_bias"][0].asscalar() for gate in "ifco"] == [0, 2, 0, 0]


def test_modifiers_add_a_shortcut_and_drop_only_in_training():
    base, stack = rnn.GRUCell(5), rnn.SequentialRNNCell()
    plain = unrolled(base)
    stack.add(rnn.ResidualCell(rnn.ZoneoutCell(base, 0.5, 0.5)))
    stack.add(rnn.DropoutCell(0.5))
    y, arguments = unrolled(stack), random_arguments(plain, (8, 3, 5))
    assert_allclose(value(y, arguments), value(plain, arguments) + arguments["data"].asnumpy(), atol=1e-6)
    assert 0.3 < (y.bind(mx.cpu(), arguments).forward(is_train=True)[0].asnumpy() == 0).mean() < 0.7


def test_words_are_numbered_in_order_and_unknown_ones_share_a_number():
    coded, vocab = rnn.encode_sentences([["a", "b"], ["b", "c"]], invalid_label=1)
    assert (coded, vocab) == ([[0, 2], [2, 3]], {"\n": 1, "a": 0, "b": 2, "c": 3})
    with pytest.raises(ValueError, match="'x' is not in the vocabulary"):
        rnn.encode_sentences([["x"]], vocab)
    assert rnn.encode_sentences([["x", "a", "y"]], vocab, 1, unknown_token="?")[0] == [[4, 0, 4]]


@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_sentences_are_padded_to_their_bucket_and_labelled_with_the_next_word(layout):
    sentences = [[1, 2], [3], [4, 5, 6], [7, 8, 9, 1], [1] * 9]
    batches = rnn.BucketSentenceIter(sentences, 2, [2, 4, 6], invalid_label=0, layout=layout)
    assert batches.default_bucket_key == 4
    found = {}
    for batch in batches:
        assert batch.provide_data[0].shape == batch.data[0].shape
        pair = [x.asnumpy() if layout == "NT" else x.asnumpy().T for x in batch.data + batch.label]
        found[batch.bucket_key] = sorted(numpy.hstack(pair).tolist())
    assert found == {2: [[1, 2, 2, 0], [3, 0, 0, 0]], 4: [[4, 5, 6, 0, 5, 6, 0, 0], [7, 8, 9, 1, 8, 9, 1, 0]]}
