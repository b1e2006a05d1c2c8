"""Steps with weights, in the spellings that the back ends' passes look for, and in some that nearly are.

Each takes the library, a seeded `random.Random` for its choices, and its arrays. Weights have few names, so
steps often share them.
"""

from .libraries import require


def weight_shape(name, channels):
    c = channels
    shapes = {"matrix": (c, c), "line": (c, c, 3), "full": (c, c, 3, 3), "pointwise": (c, c, 1, 1)}
    shapes |= {"depthwise": (c, 1, 3, 3), "lstm": (4 * c, c), "gru": (3 * c, c)}
    shapes |= {"lstm_bias": (4 * c,), "gru_bias": (3 * c,)}
    return shapes.get(name.rstrip("0123456789"), (c,))


def _weight(on, pick, kind):
    return on.weights[f"{kind}{pick.randrange(3)}"]


def _width(on):
    return len(on.weights["vector0"])


def _spelt_activation(on, pick, x):
    spellings = [
        lambda: 0.5 * x * (1 + on.erf(x / 2**0.5)),
        lambda: x * (on.erf(x * 0.5**0.5) + 1) / 2,
        lambda: x * (on.erf(x * 0.7) + 1) / 2,
        lambda: 0.5 * x * (1 + on.xp.tanh(0.7978845608028654 * (x + 0.044715 * x**3))),
        lambda: x * on.activate(x, "sigmoid"),
        lambda: x * on.activate(x * 1.7, "sigmoid"),
        lambda: x * on.activate(x + 3, "relu6") / 6,
    ]
    return pick.choice(spellings)()


def _epilogue(on, pick, y, residual, trailing=0):
    """Some of a scale, a bias, a residual and an activation, mostly in the order that fuses."""

    def per_channel():
        vector = _weight(on, pick, "vector")
        return vector.reshape((-1, *[1] * trailing)) if trailing else vector

    activation = pick.choice(["relu", "relu", "relu6", "gelu", "tanh", "sigmoid"])
    parts = [
        (0.2, lambda y: y * per_channel()),
        (0.3, lambda y: per_channel() + y),
        (0.4, lambda y: y + residual if pick.random() < 0.5 else residual + y),
        (
            0.6,
            lambda y: on.activate(y * 8 if activation == "relu6" and pick.random() < 0.2 else y, activation),
        ),
    ]
    if pick.random() < 0.25:
        parts[-1] = 1, lambda y: _spelt_activation(on, pick, y)
    if pick.random() < 0.2:
        pick.shuffle(parts)
    for chance, part in parts:
        y = part(y) if pick.random() < chance else y
    return y


def _linear(on, pick, x, spelling):
    require(x.ndim > 1 and x.shape[-1] == _width(on))
    weight, bias = _weight(on, pick, "matrix"), _weight(on, pick, "vector")
    if spelling < 3:
        return on.dense(x, weight, bias if spelling else None)
    return x @ weight if spelling == 3 else bias + x @ weight.T


def dense(on, pick, a, b):
    return _epilogue(on, pick, _linear(on, pick, a, pick.randrange(5)), b)


def projections(on, pick, a):
    spelling, activation = pick.randrange(5), pick.choice([None, None, "relu", "gelu"])
    results = [_linear(on, pick, a, pick.choice([spelling] * 5 + [1])) for _ in range(pick.randint(2, 3))]
    results = [on.activate(y, activation) if activation else y for y in results]
    return results if pick.random() < 0.5 else results[0] * results[1] + results[-1]


def _masked(on, pick, scores, keys):
    xp, (rows, columns) = on.xp, scores.shape[-2:]

    def ahead():
        return xp.arange(columns, dtype="int32") > xp.arange(rows, dtype="int32").reshape((-1, 1))

    spellings = [
        lambda: scores,
        lambda: scores + ahead().astype(scores.dtype) * -1e4,
        lambda: xp.where(ahead(), -xp.inf, xp.zeros((rows, columns), dtype=scores.dtype)) + scores,
        lambda: xp.where(ahead(), -1e9, scores),
        lambda: scores + keys.sum(-1)[..., None, :],
        lambda: xp.sin(xp.arange(rows, dtype=scores.dtype)).reshape((-1, 1)) + scores,
        lambda: scores + on.rate,
        lambda: scores - ahead().astype(scores.dtype) * 30,
        lambda: xp.where(~ahead(), scores + on.rate, keys.sum(-1)[..., None, :]),
        lambda: 3 * xp.tanh(scores / 3),
    ]
    return pick.choice(spellings)()


def attention(on, pick, a, b):
    require(a.ndim == b.ndim == 3 and a.shape[0] == b.shape[0] and a.size and b.size)
    require(a.shape[2] == b.shape[2] == _width(on))
    xp, spelling, batch = on.xp, pick.randrange(5), a.shape[0]
    q, k, v = (_linear(on, pick, x, spelling) if pick.random() < 0.9 else x for x in (a, b, b))
    heads = pick.choice([n for n in (1, 2, 4) if _width(on) % n == 0])
    depth, product = _width(on) // heads, pick.choice(["matmul", "matmul", "batch_dot", "einsum"])
    q, k, v = (x.reshape((batch, x.shape[1], heads, depth)).transpose(0, 2, 1, 3) for x in (q, k, v))
    if product == "batch_dot":
        q, k, v = (x.reshape((batch * heads, x.shape[2], depth)) for x in (q, k, v))
    elif pick.random() < 0.15:
        k, v = k[:, :1], v[:, :1]  # The heads share them.
        product = "matmul"

    def scored(q):
        if product == "batch_dot":
            return on.batch_dot(q, k, transpose_b=True)
        return xp.einsum("bhqd,bhkd->bhqk", q, k) if product == "einsum" else q @ k.swapaxes(-1, -2)

    scalings = [
        lambda: scored(q),
        lambda: scored(q) / depth**0.5,
        lambda: scored(q) * on.rate,
        lambda: 0.3 * scored(q),
        lambda: scored(q * 0.3),
        lambda: scored(q) / (xp.sin(a.sum()) + 2),
        lambda: scored(q) * _weight(on, pick, "vector")[:1],
    ]
    scores = _masked(on, pick, pick.choice(scalings)(), k)
    weights = on.softmax(scores, axis=pick.choice([-1] * 9 + [-2]))
    if pick.random() < 0.2:
        weights = weights * xp.cos(k.sum(-1))[..., None, :]
    mixed = on.batch_dot(weights, v) if product == "batch_dot" else weights @ v
    mixed = mixed.reshape((batch, heads, a.shape[1], depth)).transpose(0, 2, 1, 3).reshape(a.shape)
    return [weights, mixed] if pick.random() < 0.15 else mixed


def _normalized(on, pick, x):
    gamma, beta = _weight(on, pick, "vector"), _weight(on, pick, "vector")
    return on.batch_norm(x, gamma, beta, on.weights["mean"], on.weights["variance"])


def _convolved(on, pick, x, kind, stride=1):
    bias = _weight(on, pick, "vector") if pick.random() < 0.6 else None
    y = on.convolve(x, _weight(on, pick, kind), bias, stride)
    return _normalized(on, pick, y) if pick.random() < 0.4 else y


def convolution(on, pick, a, b):
    kind, stride = pick.choice(["line", "full", "pointwise", "depthwise"]), pick.choice([1, 1, 1, 2])
    return _epilogue(on, pick, _convolved(on, pick, a, kind, stride), b, a.ndim - 2)


def separable(on, pick, a, b):
    kinds = ["pointwise", "depthwise", "full"]
    *first, last = pick.choice(
        [["pointwise", "depthwise", "pointwise"], kinds[1::-1], pick.choices(kinds, k=3)]
    )
    for kind in first:
        a = on.activate(
            _convolved(on, pick, a, kind, pick.choice([1] * 5 + [2])), pick.choice(["relu", "relu6"])
        )
    return _epilogue(on, pick, _convolved(on, pick, a, last), b, 2)


def branches(on, pick, a, b):
    kinds = pick.choices(["full", "pointwise", "depthwise"], k=2)
    parts = [_epilogue(on, pick, _convolved(on, pick, a, kind), b, 2) for kind in kinds]
    parts.insert(pick.randrange(3), pick.choice([a, parts[0]]))
    return on.activate(on.xp.concatenate(parts, axis=1), "relu")[:, ::3]


def batch_norm(on, pick, a, b):
    y = _normalized(on, pick, a)
    y = pick.choice([lambda: y, lambda: y + b, lambda: b + y, lambda: y + _normalized(on, pick, b)])()
    return on.activate(y, "relu") if pick.random() < 0.7 else y


def layer_norm(on, pick, a, b):
    x = a + b if pick.random() < 0.5 else a
    return on.layer_norm(x, _weight(on, pick, "vector"), _weight(on, pick, "vector"))


def spelt_norm(on, pick, a):
    require(a.ndim and a.shape[-1] == _width(on) and a.size)
    axis = pick.choice([-1] * 5 + [0])
    x = a - a.mean(axis, keepdims=True) if pick.random() < 0.6 else a
    power = pick.choice([lambda: x * x, lambda: x**2])().mean(axis, keepdims=True) + 0.1
    y = x / on.xp.sqrt(power) if pick.random() < 0.5 else power**-0.5 * x
    y = y * _weight(on, pick, "vector") if pick.random() < 0.7 else y
    y = y + _weight(on, pick, "vector") if pick.random() < 0.6 else y
    return [y, x] if pick.random() < 0.15 else y


def recurrence(on, pick, a):
    require(a.ndim == 3 and a.shape[2] == _width(on) and a.size)
    mode, kinds = pick.choice(["lstm", "gru"]), ["", "", "_bias", "_bias"]
    directions = [[_weight(on, pick, mode + kind) for kind in kinds] for _ in range(pick.choice([1, 1, 2]))]
    first = on.xp.stack([a[-1]] * len(directions))
    states = [first * pick.choice([0, 0.5]) for _ in range(1 + (mode == "lstm"))]
    results = list(on.recur(a, mode, directions, states))
    return pick.choice([results, results[:1], results[:1], results[-1:]])


def embedding(on, pick, a):
    indices = (a > 0.123).astype("int32") + (a > -0.321).astype("int32")
    return on.look_up(indices, _weight(on, pick, "matrix"))


LAYERS = [
    dense,
    projections,
    attention,
    convolution,
    separable,
    branches,
    batch_norm,
    layer_norm,
    spelt_norm,
    recurrence,
    embedding,
]
