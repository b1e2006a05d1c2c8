"""Raises spelt-out mathematics to composites, whether it came from `forward`, a Symbol or an ONNX file."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from .. import primitives as p
from ..graph import Graph, Node, Value, example, same
from .fusion import Fusion, fuse, fusion
from .patterns import Pattern, literal, op, operand, product
from .recognize_rotary import ROTARY

_X = operand("x").where(lambda x: x.dtype.is_float)
_ERF = op(p.erf, product(_X, times=math.sqrt(0.5)))
_DECAY = op(p.exp, op(p.neg, _X) | product(_X, times=-1))


def _clipped(x: Pattern, high: float) -> Pattern:
    return op(p.clip, x, low=0, high=high) | op(p.minimum, op(p.relu, x) | op(p.maximum, x, 0), high)


_HARD_SIGMOID = _clipped(product(_X, times=1 / 6) + 0.5 | product(_X + 3, times=1 / 6), 1)


def _gated(odd: Pattern) -> Pattern:
    """`x * (1 + odd) / 2`."""
    return product(_X, odd + 1, times=0.5) | _X * (odd * 0.5 + 0.5)


def _monomial(factor: float, degree: int) -> Pattern:
    powers = [_X] * degree, [op(p.power, _X, degree)], [op(p.power, _X, 2), *[_X] * (degree - 2)]
    return functools.reduce(operator.or_, (product(*factors, times=factor) for factors in powers))


def _cubic(a: float, b: float = 0.044715) -> Pattern:
    """`a * (x + b * x ** 3)`, with `a` and `x` inside the brackets or outside."""
    outside = product(_X + _monomial(b, 3), times=a) | product(_X, _monomial(b, 2) + 1, times=a)
    return outside | _X * a + _monomial(a * b, 3) | _X * (_monomial(a * b, 2) + a)


_GELU = Fusion(_gated(_ERF), lambda x: p.gelu(x))
_GELU_TANH = Fusion(
    _gated(op(p.tanh, _cubic(math.sqrt(2 / math.pi)))) | _X * op(p.sigmoid, _cubic(math.sqrt(8 / math.pi))),
    lambda x: p.gelu_tanh(x),
)
_SILU = Fusion(_X * op(p.sigmoid, product(_X)) | product(_X, over=_DECAY + 1), lambda x: p.silu(x))
_HARD_SWISH = Fusion(
    product(_X, _clipped(_X + 3, 6), times=1 / 6) | _X * _HARD_SIGMOID, lambda x: p.hard_swish(x)
)


def _is_over_rows(y: Any) -> bool:
    return bool(y.node.attrs["axes"] == (y.ndim - 1,))


def _divides_by_length(y: Any) -> bool:
    total, count = y.node.inputs
    return bool(count.made_by(p.scalar_p)) and same(count.node.attrs["value"], total.node.inputs[0].shape[-1])


def _row_mean(x: Pattern) -> Pattern:
    total = op(p.reduce_p, x, kind="sum").where(_is_over_rows)
    return op(p.mean_p, x).where(_is_over_rows) | op(p.div, total).where(_divides_by_length)


def _normalized(x: Pattern) -> Pattern:
    """`x / sqrt(mean(x ** 2) + eps)` over the last axis, perhaps times `gamma`."""
    eps = operand("eps").where(lambda y: literal(y) is not None)
    power = _row_mean(op(p.mul, x, x) | op(p.power, x, 2)) + eps
    root, inverse = op(p.sqrt, power) | op(p.power, power, 0.5), op(p.power, power, -0.5)
    scaled = product(x, operand("gamma"), over=root) | product(x, operand("gamma"), inverse)
    return scaled | product(x, over=root) | x * inverse


def _vector(x: Value, given: Value | None, default: int) -> Value | None:
    """The scale or the shift of a norm of `x`, unless what is `given` is not one number for each column."""
    if given is None:
        return p.full(x.shape[-1:], default, x.dtype.wide)
    fits = given.ndim and same(given.size, x.shape[-1]) and same(given.shape[-1], x.shape[-1])
    return p.wide(p.reshape(given, x.shape[-1:])) if fits else None


_ROUGH = _X - op(p.stop_gradient, _row_mean(_X))  # as in `moments`, which `var` calls
_STANDARDIZED = _normalized(_X - _row_mean(_X) | _ROUGH - _row_mean(_ROUGH))


@fusion(_STANDARDIZED + operand("beta") | _STANDARDIZED)
def _layer_norm(x: Value, eps: Value, gamma: Value | None = None, beta: Value | None = None) -> Value | None:
    scale, shift = _vector(x, gamma, 1), _vector(x, beta, 0)
    if scale is None or shift is None:
        return None
    return p.layer_norm(x, scale, shift, axis=x.ndim - 1, eps=literal(eps))[0]


@fusion(_normalized(_X))
def _rms_norm(x: Value, eps: Value, gamma: Value | None = None) -> Value | None:
    scale = _vector(x, gamma, 1)
    return None if scale is None else p.rms_norm(x, scale, axis=x.ndim - 1, eps=literal(eps))


@fusion(op(p.gather_along_p, op(p.softmax_p, _X, log=True).named("softmax"), operand("labels")).named("pick"))
def _label_log_softmax(x: Value, labels: Value, softmax: Node, pick: Node) -> Value | None:
    axis = softmax.attrs["axis"]
    is_one = pick.attrs["axis"] == axis and same(labels.shape[axis], 1) and example(x.shape[axis]) > 0
    return p.label_log_softmax(x, labels, axis=axis)[0] if is_one else None


# These may be raised before differentiation. The spellings of hard swish have other gradients at its corners.
SMOOTH = (_GELU, _GELU_TANH, _SILU, _layer_norm, _rms_norm, _label_log_softmax, *ROTARY)


def recognize(graph: Graph, fusions: Sequence[Fusion] = (*SMOOTH, _HARD_SWISH)) -> Graph:
    return fuse(graph, fusions)
