import numpy

from .case import Case, floats, integers


def attend(query, key, value, mask=None, causal=False, scale=None):
    key, value = (numpy.repeat(x, query.shape[1] // x.shape[1], axis=1) for x in (key, value))
    scores = query @ key.swapaxes(2, 3) * (query.shape[3] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + mask if mask.dtype.kind == "f" else numpy.where(mask, scores, -numpy.inf)
    if causal:
        queries, keys = scores.shape[2:]
        scores = numpy.where(numpy.tri(queries, keys, keys - queries), scores, -numpy.inf)
    weights = numpy.exp(scores - scores.max(-1, keepdims=True, initial=-1e30))
    return weights / numpy.maximum(weights.sum(-1, keepdims=True), 1) @ value


def attention(heads, groups, queries, keys, *mask, **attrs):
    inputs = [floats(2, heads, queries, 4), floats(2, groups, keys, 4, seed=1), floats(2, groups, keys, 3)]
    return Case("attention", [*inputs, *mask], attrs, lambda *arrays: attend(*arrays, **attrs))


def check_dropped_weights(y):
    assert set(numpy.unique(y)) == {0, 0.25}


CASES = [
    attention(2, 2, 3, 3),
    attention(4, 2, 2, 3, causal=True, scale=0.7),
    attention(1, 1, 3, 2, causal=True),
    attention(2, 1, 2, 3, numpy.array([[True, False, True], [False, False, False]])),
    attention(2, 2, 2, 3, integers(2, 1, 1, 3, high=2), causal=True),
    attention(2, 1, 2, 3, floats(2, 2, 3)),
    Case(
        "attention",
        [*[numpy.zeros((1, 1, 8, 2), "float32")] * 2, numpy.eye(8, dtype="float32")[None, None]],
        dict(dropout=0.5),
        check=check_dropped_weights,
        training=True,
    ),
]
