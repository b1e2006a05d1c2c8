"""Layers and their gradients in NumPy, in float64, written to be plainly right."""

import math

import numpy as np

_erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


ACTIVATIONS = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "gelu": lambda x: x / 2 * (1 + _erf(x / 2**0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


class Convolution:
    """Of data and a weight with these shapes, one tap at a time."""

    def __init__(self, data, weight, strides, dilations, pads_begin, pads_end, groups):
        self.data, self.weight, self.groups = tuple(data), tuple(weight), groups
        self.strides, self.dilations = np.array(strides), np.array(dilations)
        self.padded = (*data[:2], *np.add(data[2:], pads_begin) + pads_end)
        self.inside = (..., *map(slice, pads_begin, np.add(pads_begin, data[2:])))
        self.counts = (self.padded[2:] - np.subtract(weight[2:], 1) * dilations - 1) // strides + 1
        self.result = (data[0], weight[0], *self.counts.tolist())

    def _taps(self):
        for tap in np.ndindex(self.weight[2:]):
            starts = tap * self.dilations
            ends = starts + (self.counts - 1) * self.strides + 1
            yield (..., *tap), (..., *map(slice, starts, ends, self.strides))

    def _pad(self, x):
        padded = np.zeros(self.padded)
        padded[self.inside] = x
        return padded

    def _images(self, x):
        """As (batch, group, channel, pixel)."""
        return x.reshape(len(x), self.groups, x.shape[1] // self.groups, self.counts.prod())

    def _filters(self, w):
        return w.astype(float).reshape(self.groups, len(w) // self.groups, w.shape[1])

    def forward(self, x, w):
        x, y = self._pad(x), self._images(np.zeros(self.result))
        for tap, window in self._taps():
            y += self._filters(w[tap]) @ self._images(x[window])
        return y.reshape(self.result)

    def data_gradient(self, dy, w):
        dx, dy = np.zeros(self.padded), self._images(dy.astype(float))
        for tap, window in self._taps():
            dx[window] += (self._filters(w[tap]).swapaxes(1, 2) @ dy).reshape(*self.data[:2], *self.counts)
        return dx[self.inside]

    def weight_gradient(self, x, dy):
        x, dy, dw = self._pad(x), self._images(dy.astype(float)), np.zeros(self.weight)
        for tap, window in self._taps():
            dw[tap] = (dy @ self._images(x[window]).swapaxes(2, 3)).sum(0).reshape(self.weight[:2])
        return dw


def pooled_shape(shape, window, strides, pads_begin, pads_end, ceil, **_):
    room = np.add(shape[2:], pads_begin) + pads_end - window
    return (*shape[:2], *((room + np.subtract(strides, 1) * ceil) // strides + 1).tolist())


def pool(x, dy, kind, window, strides, pads_begin, pads_end, count_pad, ceil):
    """The result and the gradient. A window's first maximum gets it, and a window with no data gives zero."""
    counts, strides = np.array(dy.shape[2:]), np.array(strides)
    size = np.maximum((counts - 1) * strides + window, np.add(x.shape[2:], pads_begin) + pads_end)
    inside = (..., *map(slice, pads_begin, np.add(pads_begin, x.shape[2:])))
    padded, dx = np.zeros((2, *x.shape[:2], *size))
    is_data, is_counted = np.zeros((2, *size), bool)
    padded[inside], is_data[inside] = x, True
    is_counted[tuple(map(slice, np.add(x.shape[2:], pads_begin) + pads_end)) if count_pad else inside] = True
    taps = [
        (..., *map(slice, tap, tap + (counts - 1) * strides + 1, strides))
        for tap in np.ndindex(tuple(window))
    ]
    if kind == "avg":
        divisor = np.maximum(sum(is_counted[tap].astype(int) for tap in taps), 1)
        for tap in taps:
            dx[tap] += dy / divisor
        return sum(padded[tap] for tap in taps) / divisor, dx[inside]
    y, winner = np.zeros(dy.shape), np.full(dy.shape, -1)
    for index, tap in enumerate(taps):
        wins = is_data[tap] & ((winner < 0) | (padded[tap] > y) | (np.isnan(padded[tap]) & ~np.isnan(y)))
        y, winner = np.where(wins, padded[tap], y), np.where(wins, index, winner)
    for index, tap in enumerate(taps):
        dx[tap] += np.where(winner == index, dy, 0)
    return y, dx[inside]


def norm(x, gamma, beta, dy, axis, over, eps, dtype=float):
    """The result, the mean, the variance, and the gradients of x, gamma and beta."""
    x, dy = x.astype(dtype), dy.astype(dtype)
    others = tuple(i for i in range(x.ndim) if i != axis)
    gamma, beta = np.expand_dims(gamma, others), np.expand_dims(beta, others)
    origin = x.max(over, keepdims=True)
    x = x - origin
    mean, var = x.mean(over, keepdims=True), x.var(over, keepdims=True)
    unit, h = (x - mean) / np.sqrt(var + eps), dy * gamma
    dx = (h - h.mean(over, keepdims=True) - unit * (h * unit).mean(over, keepdims=True)) / np.sqrt(var + eps)
    return unit * gamma + beta, origin + mean, var, dx, (dy * unit).sum(others), dy.sum(others)


def rms_norm(x, gamma, dy, axis, eps):
    """The result, and the gradients of x and gamma."""
    others = tuple(i for i in range(x.ndim) if i != axis)
    gamma, root = np.expand_dims(gamma, others), np.sqrt((x * x).mean(axis, keepdims=True) + eps)
    dx = dy * gamma / root - x * (dy * gamma * x).mean(axis, keepdims=True) / root**3
    return x / root * gamma, dx, (dy * x / root).sum(others)


def softmax(x, dy, axis, log=False):
    """The result and the gradient."""
    with np.errstate(invalid="ignore"):
        shifted = x.astype(float) - x.max(axis, keepdims=True)
    logarithm = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    y = np.exp(logarithm)
    if log:
        return logarithm, dy - y * dy.sum(axis, keepdims=True)
    return y, y * (dy - (dy * y).sum(axis, keepdims=True))


def attention(q, k, v, dy, scale, mask):
    """The result and the gradients of q, k and v. The mask is added to the scores."""
    weights, scores = softmax(q @ k.swapaxes(-1, -2) * scale + mask, dy @ v.swapaxes(-1, -2), -1)
    return weights @ v, scores @ k * scale, scores.swapaxes(-1, -2) @ q * scale, weights.swapaxes(-1, -2) @ dy


def _cell(mode, fed, looped, state):
    """The next state, and a function from its gradient to those of the three arguments."""
    if mode == "lstm":
        i, f, g, o = np.split(fed + looped, 4, -1)
        i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
        cell = f * state[1] + i * g
        shown = np.tanh(cell)

        def lstm_gradient(dh, dc):
            dc = dc + dh * o * (1 - shown**2)
            slopes = i * (1 - i), f * (1 - f), 1 - g**2, o * (1 - o)
            gates = np.hstack([*map(np.multiply, (dc * g, dc * state[1], dc * i, dh * shown), slopes)])
            return gates, gates, [0, dc * f]

        return [o * shown, cell], lstm_gradient
    if mode == "gru":
        (r, z, _), memory = np.split(sigmoid(fed + looped), 3, -1), np.split(looped, 3, -1)[2]
        n = np.tanh(np.split(fed, 3, -1)[2] + r * memory)

        def gru_gradient(dh):
            dn = dh * (1 - z) * (1 - n**2)
            dr, dz = dn * memory * r * (1 - r), dh * (state[0] - n) * z * (1 - z)
            return np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r]), [dh * z]

        return [(1 - z) * n + z * state[0]], gru_gradient
    h = np.tanh(fed + looped) if mode == "rnn_tanh" else np.maximum(fed + looped, 0)
    slope = 1 - h**2 if mode == "rnn_tanh" else h > 0
    return [h], lambda dh: (dh * slope, dh * slope, [0])


def recurrence(x, weights, state, heads, mode, reverse, lengths):
    """The sequence and the last state; the gradients of x, the four weights and the first state; and the
    least distance from zero of any gate's sum.
    """
    w_input, w_state, b_input, b_state = weights
    sequence, steps, nearest = np.zeros(heads[0].shape), [], np.inf
    for time in range(len(x))[:: -1 if reverse else 1]:
        fed, looped = x[time] @ w_input.T + b_input, state[0] @ w_state.T + b_state
        after, gradient = _cell(mode, fed, looped, state)
        is_on, nearest = (time < lengths)[:, None], min(nearest, abs(fed + looped).min())
        steps.append((time, state[0], is_on, gradient))
        sequence[time], state = after[0] * is_on, [np.where(is_on, *pair) for pair in zip(after, state)]

    dx, totals, flowing = np.zeros(x.shape), [np.zeros(w.shape) for w in weights], heads[1:]
    for time, before, is_on, gradient in reversed(steps):
        fed, looped, direct = gradient(*(g * is_on for g in (flowing[0] + heads[0][time], *flowing[1:])))
        dx[time], direct[0] = fed @ w_input, direct[0] + looped @ w_state
        for total, term in zip(totals, (fed.T @ x[time], looped.T @ before, fed.sum(0), looped.sum(0))):
            total += term
        flowing = [np.where(is_on, *pair) for pair in zip(direct, flowing)]
    return [sequence, *state], [dx, *totals, *flowing], nearest
