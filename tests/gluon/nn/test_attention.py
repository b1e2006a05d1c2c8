import numpy as np
import pytest

import mxgluon as mx
from mxgluon import nd
from mxgluon.gluon import nn
from tests.support.gluon_nets import backward, close, dense, every_mode, floats, ready, value
from tests.support.op_table.attention import attend as attend_heads
from tests.support.op_table.positions import rotary


def attend(layer, query, key, visible):
    q, k, v = (
        dense(x, part).reshape(*x.shape[:2], 2, -1)
        for x, part in ((query, layer.query), (key, layer.key), (key, layer.value))
    )
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1])) * visible
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    return dense(np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(*query.shape[:2], -1), layer.output)


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@every_mode
@pytest.mark.parametrize("causal", [False, True])
def test_attention_follows_its_formula_at_every_length(causal, mode):
    layer = ready(nn.MultiHeadAttention(6, 2, causal=causal), mode)
    for queries, keys in (3, 5), (4, 4):
        query, key = floats(2, queries, 4), floats(2, keys, 3)
        earlier = np.tri(queries, keys, keys - queries) if causal else 1
        close(layer(query, key), attend(layer, query, key, earlier))
        mask = np.array([np.arange(keys) != 1, np.zeros(keys)])
        close(
            layer(query, key, mask=nd.array(mask)), attend(layer, query, key, mask[:, None, None] * earlier)
        )


@every_mode
@pytest.mark.parametrize("pre_norm", [False, True])
def test_an_encoder_layer_follows_its_formula(pre_norm, mode):
    layer, x = (
        ready(nn.TransformerEncoderLayer(4, 8, 2, activation="relu", pre_norm=pre_norm), mode),
        floats(2, 3, 4),
    )
    got, y = backward(layer, x), value(x)
    for part in (
        lambda y: attend(layer.attention, y, y, 1),
        lambda y: dense(np.maximum(dense(y, layer.expand), 0), layer.contract),
    ):
        y = y + part(normalized(y)) if pre_norm else normalized(y + part(y))
    close(got, y)


def test_units_must_divide_among_the_heads():
    with pytest.raises(ValueError, match="3 heads"):
        nn.MultiHeadAttention(8, 3)


def decoder_attention(mode, **options):
    settings = dict(causal=True, num_kv_heads=2, head_size=6, rotary={"base": 50.0}, in_units=8) | options
    return ready(nn.MultiHeadAttention(8, 4, **settings), mode)


@every_mode
def test_grouped_heads_and_rotary_positions_follow_their_formulas(mode):
    layer, x = decoder_attention(mode), floats(2, 5, 8)
    q, k, v = (
        dense(x, part).reshape(2, 5, -1, 6).swapaxes(1, 2) for part in (layer.query, layer.key, layer.value)
    )
    mixed = attend_heads(rotary(q, base=50.0), rotary(k, base=50.0), v, causal=True)
    close(backward(layer, x), dense(mixed.swapaxes(1, 2).reshape(2, 5, 24), layer.output))


@every_mode
@pytest.mark.parametrize("array", [nd.array, mx.np.array])
def test_steps_on_a_cache_give_what_one_call_does(mode, array):
    layer, x = decoder_attention(mode), value(floats(2, 6, 8))
    mask = np.ones((2, 9))
    mask[1, 1] = 0
    cache, steps = layer.new_cache(2, 9), []
    for start, stop in (0, 3), (3, 4), (4, 5), (5, 6):
        positions = array(np.arange(start, stop), dtype="int32")
        steps.append(
            value(layer(array(x[:, start:stop]), mask=array(mask), positions=positions, cache=cache))
        )
    close(np.concatenate(steps, 1), layer(array(x), mask=array(mask[:, :6])))
    with pytest.raises(IndexError):
        value(layer(array(x[:, :1]), positions=array([9], dtype="int32"), cache=cache))


def test_each_row_of_a_batch_may_be_at_its_own_position():
    layer, x = decoder_attention({}), floats(2, 4, 8)
    cache = layer.new_cache(2, 4)
    whole = value(layer(x, positions=nd.arange(4), cache=cache))
    step = nd.stack(x[0, 1:2], x[1, 3:4])
    close(layer(step, positions=nd.array([[1], [3]]), cache=cache), whole[[0, 1], [1, 3]][:, None])


def test_a_step_copies_no_cache():
    layer = decoder_attention({})
    cache = layer.new_cache(1, 4096)
    plan = layer.memory_plan(floats(1, 1, 8), None, None, None, nd.array([7]), cache)
    assert plan.arena_bytes < cache[0].size * 4
