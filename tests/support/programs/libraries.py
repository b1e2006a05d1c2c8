"""What steps need beyond NumPy's own names, on mxgluon and on NumPy."""

import math

import numpy as np

import mxgluon as mx

npx = mx.npx


class Ours:
    xp = mx.np
    cond, foreach, while_loop = map(staticmethod, (npx.cond, npx.foreach, npx.while_loop))
    softmax, batch_dot = staticmethod(npx.softmax), staticmethod(npx.batch_dot)

    def __init__(self, weights, rate):
        self.weights, self.rate = weights, rate

    def index(self, x, key):
        return x[key]

    def flat_view(self, x):
        return x.as_nd_ndarray().reshape((-1,)).as_np_ndarray()

    def detach(self, x):
        return x.detach()

    def unrecorded(self, compute):
        with mx.autograd.pause(mx.autograd.is_training()):
            return compute()

    constant = unrecorded

    def add_unrecorded(self, a, b):
        self.unrecorded(lambda: a.__iadd__(b))

    def training(self):
        return mx.autograd.is_training()

    def noise(self, like):
        return mx.np.random.uniform(size=like.shape, dtype=like.dtype)

    erf = staticmethod(npx.erf)

    def activate(self, x, name):
        if name == "gelu":
            return npx.leaky_relu(x, act_type=name)
        return mx.np.clip(x, 0, 6) if name == "relu6" else npx.activation(x, act_type=name)

    def look_up(self, indices, table):
        return npx.embedding(indices, table, input_dim=len(table), output_dim=len(table), dtype=table.dtype)

    def dense(self, x, weight, bias):
        given = [weight] if bias is None else [weight, bias]
        return npx.fully_connected(x, *given, num_hidden=len(weight), no_bias=bias is None, flatten=False)

    def convolve(self, x, weight, bias, stride):
        filters, channels, *kernel = weight.shape
        return npx.convolution(
            x,
            *([weight] if bias is None else [weight, bias]),
            kernel=tuple(kernel),
            pad=tuple(size // 2 for size in kernel),
            stride=(stride,) * len(kernel),
            num_filter=filters,
            num_group=filters // channels,
            no_bias=bias is None,
        )

    def batch_norm(self, x, gamma, beta, mean, variance):
        return npx.batch_norm(x, gamma, beta, mean, variance, eps=0.1, momentum=0.5, fix_gamma=False)

    def layer_norm(self, x, gamma, beta):
        return npx.layer_norm(x, gamma, beta, eps=0.1)

    def recur(self, x, mode, directions, states):
        parts = [part.reshape(-1) for i in (0, 2) for weights in directions for part in weights[i : i + 2]]
        settings = {
            "state_size": directions[0][0].shape[1],
            "bidirectional": len(directions) == 2,
            "mode": mode,
        }
        return npx.rnn(x, mx.np.concatenate(parts), *states, num_layers=1, state_outputs=True, **settings)


def _sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


_ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf, [float])(x / 2**0.5)) / 2,
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
}


def _lstm(from_data, from_state, hidden, cell):
    opens, keeps, candidate, shows = np.split(from_data + from_state, 4, -1)
    cell = _sigmoid(keeps) * cell + _sigmoid(opens) * np.tanh(candidate)
    return [_sigmoid(shows) * np.tanh(cell), cell]


def _gru(from_data, from_state, hidden):
    resets, keeps, _ = np.split(_sigmoid(from_data + from_state), 3, -1)
    candidate = np.tanh(np.split(from_data, 3, -1)[2] + resets * np.split(from_state, 3, -1)[2])
    return [keeps * hidden + (1 - keeps) * candidate]


def require(condition):
    """Turns down a step that does not fit its operands."""
    if not condition:
        raise ValueError


class Reference:
    """Given the `constants` of an earlier run, it can be differenced as ours is differentiated.

    While `probing` it also runs the bodies that the data would skip, as a trace does.
    """

    xp = np

    def __init__(self, weights, rate, training, dtype, constants=None, probing=False):
        self.weights, self.rate, self.probing = weights, rate, probing
        self._training, self._dtype = training, dtype
        self.constants, self._replayed = [], constants and iter(constants)

    def index(self, x, key):
        part = x[(*key, ...)]
        return part if part.flags.c_contiguous else part.copy()

    def flat_view(self, x):
        return x.reshape(-1)

    def detach(self, x):
        return x[...]

    def unrecorded(self, compute):
        return compute()

    def add_unrecorded(self, a, b):
        a += self.constant(lambda: b)

    def constant(self, compute):
        self.constants.append(next(self._replayed) if self._replayed else np.array(compute()))
        return self.constants[-1].copy()

    def training(self):
        return self._training

    def noise(self, like):
        if self.probing:
            return 0.5
        return self.constant(lambda: mx.np.random.uniform(size=like.shape, dtype=self._dtype).asnumpy())

    def softmax(self, x, axis):
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)

    def batch_dot(self, a, b, transpose_b=False):
        return a @ (b.swapaxes(-1, -2) if transpose_b else b)

    erf = staticmethod(np.vectorize(math.erf, [float]))

    def activate(self, x, name):
        return _ACTIVATIONS[name](x)

    def look_up(self, indices, table):
        return table[indices]

    def dense(self, x, weight, bias):
        return x @ weight.T + (0 if bias is None else bias)

    def convolve(self, x, weight, bias, stride):
        filters, channels, *kernel = weight.shape
        require(x.ndim == weight.ndim and x.shape[1] == filters and 0 not in x.shape[2:])
        padded = np.pad(x, [(0, 0), (0, 0), *((size // 2,) * 2 for size in kernel)])
        y = 0 if bias is None else bias
        for tap in np.ndindex(*kernel):
            window = padded[(..., *(slice(i, i + size, stride) for i, size in zip(tap, x.shape[2:])))]
            pixels, taps = np.moveaxis(window, 1, -1), weight[(..., *tap)]
            y = y + (pixels * taps[:, 0] if channels == 1 else pixels @ taps.T)
        return np.moveaxis(y, -1, 1)

    def batch_norm(self, x, gamma, beta, mean, variance):
        require(x.ndim > 1 and x.shape[1] == len(gamma) and x.size)
        pixels, axes = np.moveaxis(x, 1, -1), tuple(range(x.ndim - 1))
        centre, spread = (pixels.mean(axes), pixels.var(axes)) if self._training else (mean, variance)
        y = (pixels - centre) / np.sqrt(spread + 0.1) * gamma + beta
        mean[...] = self.constant(lambda: (mean + centre) / 2)
        variance[...] = self.constant(lambda: (variance + spread) / 2)
        return np.moveaxis(y, -1, 1)

    def layer_norm(self, x, gamma, beta):
        require(x.shape[-1] == len(gamma))
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1) * gamma + beta

    def recur(self, x, mode, directions, states):
        outputs, ends = [], []
        for i, (of_data, of_state, data_bias, state_bias) in enumerate(directions):
            state, rows, order = [first[i] for first in states], [], -1 if i else 1
            for row in x[::order]:
                step = _lstm if mode == "lstm" else _gru
                state = step(row @ of_data.T + data_bias, state[0] @ of_state.T + state_bias, *state)
                rows.append(state[0])
            outputs.append(np.array(rows[::order]))
            ends.append(state)
        return [np.concatenate(outputs, -1), *map(np.array, zip(*ends))]

    def cond(self, flag, if_true, if_false):
        if self.probing:
            if_false()
        return [*map(np.array, if_true() if flag or self.probing else if_false())]

    def foreach(self, body, data, states):
        if self.probing:
            body(np.zeros(data.shape[1:]), [*map(np.array, states)])
        outputs, states = np.zeros(data.shape), [*map(np.array, states)]
        for i, row in enumerate(data.copy()):
            outputs[i], states = body(np.array(row), states)
            states = [*map(np.array, states)]
        return outputs, states

    def while_loop(self, goes_on, body, states, max_iterations):
        if self.probing:
            body(*map(np.array, states))
        outputs, states = np.zeros((max_iterations, *states[1].shape)), [*map(np.array, states)]
        for i in range(max_iterations):
            if not goes_on(*states):
                break
            outputs[i], states = body(*states)
            states = [*map(np.array, states)]
        return outputs, states
