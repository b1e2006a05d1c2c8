import numpy as np
import pytest

from mxgluon import nd
from mxgluon.gluon import nn
from tests.support.gluon_nets import backward, close, dense, every_mode, floats, ready, value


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
