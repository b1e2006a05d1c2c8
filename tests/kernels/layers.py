"""Cases of pooling, the norms and softmax."""

import math

import numpy as np

from mxgluon._core import primitives as p
from tests.kernels.case import Case, Expected
from tests.support import references

EPS = 1e-5


def _window(draw, rank, is_usual):
    """The size, window, stride and the two pads along one axis."""
    window = draw.pick(1, 2, 2, 3, 3, draw.between(1, (20, 8, 4)[rank - 1]))
    stride = draw.between(1, window) if is_usual else draw.pick(1, 2, window + draw.between(0, 2))
    pads = [draw.pick(0, draw.between(0, window // 2 if is_usual else window + 1)) for _ in "ab"]
    pads[1] = draw.pick(*pads)
    longest = (draw.pick(40, 1200), 24, 7)[rank - 1]
    size = max(window - sum(pads), 1) + draw.pick(0, *[draw.between(0, longest)] * 4)
    return size, window, stride, *pads


def pooling(draw):
    draw.choose_precision()
    while True:
        rank, is_usual = draw.pick(1, 2, 2, 3), draw.chance(0.6)
        sizes, *settings = zip(*(_window(draw, rank, is_usual) for _ in range(rank)))
        shape = (draw.between(1, 17 if draw.is_large else 3), draw.channels(), *sizes)
        if math.prod(shape) * (2 + math.prod(settings[0]) / math.prod(settings[1])) < (
            3e6 if draw.is_large else 4e5
        ):
            break
    attrs = dict(zip(("window", "strides", "pads_begin", "pads_end"), settings))
    attrs |= dict(kind=draw.pick("max", "avg", "avg"), count_pad=draw.chance(0.5), ceil=draw.chance(0.3))
    x = np.rint(draw.normal(shape)) if draw.chance(0.3) else draw.normal(shape)  # with ties, or without
    head = draw.normal(references.pooled_shape(shape, **attrs))
    y, dx = references.pool(x, head, **attrs)
    gradients = [Expected(dx, 1.0)] if draw.trains else []
    return Case(
        f"{shape}, {attrs}", lambda x: p.pool(x, **attrs), [x], [], [Expected(y, 1.0)], [head], gradients
    )


def _around_an_axis(draw):
    """A shape (outer, axis, inner), of which some sizes are often one."""
    while True:
        outer, inner = (draw.pick(1, 2, draw.between(1, 40), draw.between(1, 3000)) for _ in "oi")
        shape = outer, draw.pick(*[draw.channels()] * 4, draw.between(200, 5000)), draw.pick(1, inner)
        if math.prod(shape) < (6e5 if draw.is_large else 5e4):
            return shape


def _far_from_zero(draw, shape):
    """Data that may be constant, or whose mean may dwarf its spread."""
    mean, spread = draw.pick((0, 1), (0, 1), (3, 2), (1000, 1), (1.7e9, 1000), (98765.4, 0), (-0.1, 0))
    if draw.is_narrow:
        mean, spread = draw.pick((0, 1), (3, 2), (100, 0))
    return draw.exact(mean + spread * draw.random.standard_normal(shape)), f"{mean} ± {spread}"


def _wide(draw, values):
    """Narrow data has float32 parameters."""
    return np.float32(values) if draw.is_narrow else values


def norm(draw):
    draw.choose_precision()
    name, shape = draw.pick("batch_norm", "layer_norm"), _around_an_axis(draw)
    if name == "layer_norm" and shape[2] == 1:
        shape = shape[:2]
    x, note = _far_from_zero(draw, shape)
    (gamma, beta), head = draw.normal((2, shape[1])), draw.normal(shape)
    residual = draw.normal(shape) * (adds := draw.chance(0.3))
    rectifies, over = draw.chance(0.4), (1,) if name == "layer_norm" else (0, 2)
    y, _, variance, *_ = references.norm(x, gamma, beta, head, 1, over, EPS)
    size, y = max(abs(y).max(), 1), y + residual
    # Near ReLU's kink, either gradient would be right.
    head *= abs(y) > rectifies * size * (0.05 if draw.is_narrow else 1e-4)
    passed = head * (y > 0) if rectifies else head

    def body(x, residual, gamma, beta):
        y = getattr(p, name)(x, gamma, beta, axis=1, eps=EPS)[0]
        y = y + residual if adds else y
        return p.relu(y) if rectifies else y

    outputs = [Expected(np.maximum(y, 0) if rectifies else y, size, 2)]
    description = f"{name} of {shape} around {note}" + ", residual" * adds + ", relu" * rectifies
    case = Case(description, body, [x, residual], [_wide(draw, gamma), _wide(draw, beta)], outputs, [head])
    if draw.trains:
        dx, dgamma, dbeta = references.norm(x, gamma, beta, passed, 1, over, EPS)[3:]
        summed = (x.size / shape[1]) ** 0.5
        # The terms of each gradient, which may cancel.
        terms = abs(head * gamma.reshape(-1, *[1] * (x.ndim - 2)) / np.sqrt(variance + EPS)).max()
        case.gradients = [
            Expected(dx, terms, 2),
            Expected(passed * adds),
            *(Expected(g, summed, 2) for g in (dgamma, dbeta)),
        ]
    return case


def rms_norm(draw):
    draw.choose_precision()
    shape = _around_an_axis(draw)
    shape = shape[:2] if shape[2] == 1 else shape
    x, note = _far_from_zero(draw, shape)
    gamma, head = draw.normal(shape[1:2]), draw.normal(shape)
    y, dx, dgamma = references.rms_norm(x, gamma, head, 1, EPS)
    # The terms of each gradient, which may cancel.
    terms = abs(head).max() * abs(gamma).max() / np.sqrt((x * x).mean(1).min() + EPS)
    gradients = [Expected(dx, terms, 2), Expected(dgamma, (x.size / shape[1]) ** 0.5, 2)]
    return Case(
        f"{shape} around {note}",
        lambda x, gamma: p.rms_norm(x, gamma, axis=1, eps=EPS),
        [x],
        [_wide(draw, gamma)],
        [Expected(y, 1.0)],
        [head],
        gradients if draw.trains else [],
    )


def stored_norm(draw):
    """BatchNorm at inference, also after a convolution that only passes its data on."""
    draw.trains, shape = False, _around_an_axis(draw)
    follows = shape[1] <= 256 and draw.chance(0.5)
    x, note = _far_from_zero(draw, shape)
    mean, variance = (draw.exact(statistic(x, (0, 2))) for statistic in (np.mean, np.var))
    gamma, beta = draw.normal((2, shape[1]))
    y = (x - mean[:, None]) / np.sqrt(variance[:, None] + EPS) * gamma[:, None] + beta[:, None]
    attrs = dict(strides=(1,), dilations=(1,), pads_begin=(0,), pads_end=(0,), groups=draw.pick(1, shape[1]))
    identity = np.eye(shape[1])[..., None] if attrs["groups"] == 1 and follows else np.ones((shape[1], 1, 1))

    def body(x, identity, *vectors):
        return p.batch_norm_inference(
            p.conv(x, identity, **attrs) if follows else x, *vectors, axis=1, eps=EPS
        )

    description = f"{shape} around {note}" + f", after {attrs}" * follows
    return Case(description, body, [x], [identity, gamma, beta, mean, variance], [Expected(y, 1.0)])


def softmax(draw):
    draw.choose_precision()
    shape, log = _around_an_axis(draw), draw.chance(0.5)
    x, head = draw.normal(shape, draw.pick(1, 4)), draw.normal(shape)
    y, dx = references.softmax(x, head, 1, log)
    # The gradient starts from the rounded result.
    gradients = [Expected(dx, abs(head).max() * (1 + log * shape[1] ** 0.5), 4)] if draw.trains else []
    return Case(
        f"{shape}, log {log}",
        lambda x: p.softmax(x, 1, log),
        [x],
        [],
        [Expected(y, 1.0 * log)],
        [head],
        gradients,
    )
