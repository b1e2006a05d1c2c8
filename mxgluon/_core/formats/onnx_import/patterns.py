"""Finds the composites that exporters spell out, so that they reach their kernels, or keep their precision.

Each pattern looks back from a new value. What it replaces becomes dead code, unless something else reads it.
"""

from __future__ import annotations

import math
from typing import Any

from ... import primitives as p
from ...graph import Value, same, same_shape
from .reductions import log_softmax
from .sizes import literal


def _operands(x: Value, op: Any) -> tuple[Value, ...]:
    node = x.made_by(op)
    return node.inputs if node else ()


def _plus_number(x: Value) -> tuple[Value, float | None]:
    terms = _operands(x, p.add)
    for term, other in zip(terms, reversed(terms)):
        if (number := literal(other)) is not None:
            return term, number
    return x, None


def _factors(x: Value, depth: int, whole: Value | None = None) -> tuple[float, list[Value]]:
    """`x` as a number times other values. `whole` is not taken apart."""
    if (number := literal(x)) is not None:
        return number, []
    if depth and x is not whole:
        if parts := _operands(x, p.mul):
            (a, left), (b, right) = (_factors(part, depth - 1, whole) for part in parts)
            return a * b, left + right
        if (parts := _operands(x, p.div)) and (divisor := literal(parts[1])):
            number, rest = _factors(parts[0], depth - 1, whole)
            return number / divisor, rest
    return 1, [x]


def _gelu(y: Value) -> Value | None:
    """x * (1 + erf(x / sqrt(2))) / 2, in any order."""
    for factor in _factors(y, 2)[1]:
        term, one = _plus_number(factor)
        if one == 1 and (inner := _operands(term, p.erf)):
            scale, found = _factors(inner[0], 1)
            if len(found) == 1 and math.isclose(scale, math.sqrt(0.5), rel_tol=1e-6):
                half, rest = _factors(y, 2, found[0])
                if half == 0.5 and len(rest) == 2 and set(rest) == {factor, found[0]}:
                    return p.gelu(found[0])
    return None


def _row_mean_of(x: Value) -> Value | None:
    node = x.made_by(p.mean_p)
    return node.inputs[0] if node and node.attrs["axes"] == (x.ndim - 1,) else None


def _standardized(y: Value) -> Value | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + eps), over the last axis."""
    if not (parts := _operands(y, p.div)) or not (root := _operands(parts[1], p.sqrt)):
        return None
    centred, (variance, eps) = _operands(parts[0], p.sub), _plus_number(root[0])
    square = _row_mean_of(variance)
    if not centred or eps is None or square is None or _row_mean_of(centred[1]) is not centred[0]:
        return None
    power = _operands(square, p.power)
    bases = power[:1] if power and literal(power[1]) == 2 else _operands(square, p.mul)
    if not bases or any(_operands(base, p.sub) != centred for base in bases):
        return None
    x = centred[0]
    gamma, beta = (p.full(x.shape[-1:], fill, x.dtype.wide) for fill in (1, 0))
    return p.layer_norm(x, gamma, beta, axis=x.ndim - 1, eps=eps)[0]


def _is_full_of(x: Value, number: int) -> bool:
    return any(literal(source) == number for source in _operands(x, p.broadcast_p))


def _affine(y: Value) -> Value | None:
    """A scale or a shift after a layer norm that has none yet."""
    parts = _operands(y, p.mul) or _operands(y, p.add)
    for normal, other in zip(parts, reversed(parts)):
        node = normal.made_by(p.layer_norm)
        if node is None or normal.index or node.attrs["axis"] != normal.ndim - 1 or not other.ndim:
            continue
        x, gamma, beta = node.inputs
        if _is_full_of(beta, 0) and same(other.size, beta.size) and same(other.shape[-1], beta.size):
            vector = p.cast(p.reshape(other, beta.shape), beta.dtype)
            if y.made_by(p.add):
                return p.layer_norm(x, gamma, vector, **node.attrs)[0]
            if _is_full_of(gamma, 1):
                return p.layer_norm(x, vector, beta, **node.attrs)[0]
    return None


def _log_softmax(y: Value) -> Value | None:
    """(x - max(x)) - log(sum(exp(x - max(x)))), over one axis."""
    if not (parts := _operands(y, p.sub)) or not (total := _operands(parts[1], p.log)):
        return None
    shifted, summed = _operands(parts[0], p.sub), total[0].made_by(p.reduce_p)
    if not shifted or summed is None or _operands(summed.inputs[0], p.exp) != parts[:1]:
        return None
    peak, axes = shifted[1].made_by(p.reduce_p), summed.attrs["axes"]
    if peak is None or peak.inputs != shifted[:1] or peak.attrs != {"kind": "max", "axes": axes}:
        return None
    return log_softmax(shifted[0], axes[0]) if summed.attrs["kind"] == "sum" and len(axes) == 1 else None


def recognize(y: Value) -> Value:
    """`y`, or a composite that is equal to it."""
    if y.dtype.is_float and y.node is not None and y.node.op in (p.add, p.sub, p.mul, p.div):
        for pattern in _standardized, _affine, _gelu, _log_softmax:
            if (found := pattern(y)) is not None and same_shape(found.shape, y.shape):
                return found
    return y
