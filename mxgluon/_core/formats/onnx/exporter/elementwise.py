"""Rules for the scalar primitives and the activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .... import primitives as p
from ....graph import DType, Type, Value, same_shape
from ....graph.dtype import boolean, float32, float64, int64
from .network import with_bias
from .target import RULES, TYPE_CODES, Target, fixed, onnx, rule

_SAME_NAME = "neg abs sign floor ceil round exp log sqrt sin cos tan asin acos atan sinh cosh tanh"
_SAME_NAME += " asinh acosh atanh erf sigmoid sub mul"
_DIRECT = {name: name.capitalize() for name in _SAME_NAME.split()}
_DIRECT.update(maximum="Max", minimum="Min", eq="Equal", lt="Less", le="LessOrEqual")


def _log1p(x: Value) -> Value:
    # x / (u - 1) cancels the rounding of u.
    u = x + 1
    return p.where(p.eq(u, 1) | p.eq(u, math.inf), x, p.log(u) * (x / (u - 1)))


def _logarithm(x: Value, base: int) -> Value:
    """Measured from the nearest power of the base, so that a power gives a whole number."""
    scale = math.log(base)
    rough = p.log(x) / scale
    is_normal = abs(rough) < (1000 if x.dtype is float64 else 120) / math.log2(base)
    whole = p.where(is_normal, p.round_even(rough), 0)
    return whole + p.log(x / base**whole) / scale


def _atan2(a: Value, b: Value) -> Value:
    angle = p.atan(p.where(p.eq(abs(a), abs(b)), p.sign(a) * p.sign(b), a / b))
    return p.where(b < 0, p.where(a < 0, angle - math.pi, angle + math.pi), angle)


def _erfinv(x: Value) -> Value:
    # Winitzki's approximation is within 0.2%, and each Newton step squares that.
    w = _log1p(-(x * x))
    middle = 2 / (math.pi * 0.147) + w / 2
    y = p.sign(x) * p.sqrt(p.sqrt(middle * middle - w / 0.147) - middle)
    for _ in range(3):
        y = y - (p.erf(y) - x) * (math.sqrt(math.pi) / 2) * p.exp(y * y)
    return p.where(p.eq(abs(x), 1), x * math.inf, y)


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """Where x is reflected to z >= 1/2, z, and pi * x modulo pi. Stirling's series is exact at z + 8."""
    return x < 0.5, p.where(x < 0.5, 1 - x, x), math.pi * (x - p.round_even(x))


def _lgamma(x: Value) -> Value:
    wide = p.cast(x, float64)  # The terms cancel near 1 and 2.
    reflected, z, angle = _reflected(wide)
    s = 1 / ((z + 8) * (z + 8))
    series = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))) / (z + 8)
    total = (z + 7.5) * p.log(z + 8) - (z + 8) + math.log(2 * math.pi) / 2 + series
    for k in range(0, 8, 2):
        total = total - p.log((z + k) * (z + (k + 1)))
    total = p.where(reflected, p.log(math.pi / abs(p.sin(angle))) - total, total)
    return p.cast(p.where(p.eq(abs(wide), math.inf), math.inf, total), x.dtype)


def _digamma(x: Value) -> Value:
    reflected, z, angle = _reflected(p.cast(x, float64))  # The terms cancel near its roots.
    s = 1 / ((z + 8) * (z + 8))
    total = (
        p.log(z + 8) - 0.5 / (z + 8) - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    )
    for k in range(8):
        total = total - 1 / (z + k)
    cotangent = p.sin(angle + math.pi / 2) / p.sin(angle)
    return p.cast(p.where(reflected, total - math.pi * cotangent, total), x.dtype)


# What ONNX lacks, in primitives that it has.
_FORMULAS: dict[str, Callable[..., Value]] = {
    "trunc": lambda x: p.where(x < 0, p.ceil(x), p.floor(x)),
    "expm1": lambda x: p.tanh(x * 0.5) * (p.exp(x) + 1),
    "log1p": _log1p,
    "log2": lambda x: _logarithm(x, 2),
    "log10": lambda x: _logarithm(x, 10),
    "atan2": _atan2,
    "erfinv": _erfinv,
    "lgamma": _lgamma,
    "digamma": _digamma,
}


def _direct(op_type: str) -> Callable[..., Value]:
    return lambda t, y, *inputs: onnx(op_type, y, *inputs)


def _formula(formula: Callable[..., Value]) -> Callable[..., Value]:
    return lambda t, y, *inputs: p.cast(formula(*[p.wide(x) for x in inputs]), y.dtype)


RULES.update({name: _direct(op_type) for name, op_type in _DIRECT.items()})
RULES.update({name: _formula(formula) for name, formula in _FORMULAS.items()})


@rule(p.add)
def _(t: Target, y: Value, a: Value, b: Value) -> Value:
    biased = with_bias(t, a, b)
    return onnx("Add", y, a, b) if biased is None else biased


@rule(p.where_p)
def _(t: Target, y: Value, flag: Value, x: Value, other: Value) -> Value:
    test, scaled = flag.made_by(p.lt), other.made_by(p.mul)
    if test and scaled and x.dtype is float32 and p.literal(test.inputs[0]) == 0:
        slope = scaled.inputs[1]
        if test.inputs[1] is x is scaled.inputs[0] and same_shape(x.shape, y.shape):
            spread = slope.made_by(p.broadcast_p)
            return onnx("PRelu", y, x, spread.inputs[0] if spread else slope)
    return onnx("Where", y, flag, x, other)


@rule(p.ne)
def _(t: Target, y: Value, a: Value, b: Value) -> Value:
    return ~p.eq(a, b)


@rule(p.relu)
def _(t: Target, y: Value, x: Value) -> Value:
    return onnx("Relu", y, x) if x.dtype.is_float else p.maximum(x, 0)


def _dividing_integers(op_type: str, y: Value, a: Value, b: Value) -> Value:
    if abs(p.literal(b) or 0) >= 1:
        return onnx(op_type, y, a, b)
    # Runtimes trap on a zero divisor.
    return p.where(p.eq(b, 0), 0, onnx(op_type, y, a, p.where(p.eq(b, 0), 1, b)))


@rule(p.div)
def _(t: Target, y: Value, a: Value, b: Value) -> Value:
    return onnx("Div", y, a, b) if y.dtype.is_float else _dividing_integers("Div", y, a, b)


@rule(p.mod)
def _(t: Target, y: Value, a: Value, b: Value) -> Value:
    if not y.dtype.is_float:
        return _dividing_integers("Mod", y, a, b)
    rest = onnx("Mod", y, a, b, fmod=1)  # It has the sign of the dividend.
    return p.where(p.sign(rest) * b < 0, rest + b, rest)


@rule(p.power)
def _(t: Target, y: Value, a: Value, b: Value) -> Value:
    if y.dtype.is_float or (p.literal(b) or 0) > 0:
        return onnx("Pow", y, a, b)
    # Of the negative powers of integers, only those of 1 and -1 do not truncate to zero.
    return p.where((b < 0) & p.ne(abs(a), 1), 0, onnx("Pow", y, a, abs(b)))


@rule(p.invert)
def _(t: Target, y: Value, x: Value) -> Value:
    return onnx("Not", y, x) if x.dtype is boolean else -1 - x


def _bitwise(op_type: str) -> Callable[..., Value]:
    def translate(t: Target, y: Value, a: Value, b: Value) -> Value:
        if y.dtype is boolean or t.opset >= 18:
            return onnx(op_type if y.dtype is boolean else f"Bitwise{op_type}", y, a, b)
        # Older opsets have only logic on bools, so spread the bits along a new axis.
        places, sign = p.constant([1 << k for k in range(63)], int64), -(1 << 63)

        def bits(x: Value) -> Value:
            x = p.reshape(p.cast(x, int64), (*x.shape, 1))
            return p.concat([p.eq(p.where(x < 0, x - sign, x) / places % 2, 1), x < 0], -1)

        combined = p.cast(onnx(op_type, Type((*y.shape, 64), boolean), bits(a), bits(b)), int64)
        weights = p.concat([places, p.constant([sign], int64)], 0)
        return p.cast(onnx("MatMul", Type(y.shape, int64), combined, weights), y.dtype)

    return translate


RULES.update(bit_and=_bitwise("And"), bit_or=_bitwise("Or"), bit_xor=_bitwise("Xor"))


@rule(p.cast_p)
def _(t: Target, y: Value, x: Value, dtype: DType) -> Value:
    return onnx("Cast", y, x, to=TYPE_CODES[dtype.name])


@rule(p.gelu)
def _(t: Target, y: Value, x: Value) -> Value:
    # The spelling that runtimes fuse.
    return onnx("Gelu", y, x) if t.opset >= 20 else x * (p.erf(x / math.sqrt(2)) + 1) * 0.5


@rule(p.gelu_tanh)
def _(t: Target, y: Value, x: Value) -> Value | None:
    return onnx("Gelu", y, x, approximate="tanh") if t.opset >= 20 and x.dtype is not float64 else None


def _activation(op_type: str) -> Callable[..., Value | None]:
    def translate(t: Target, y: Value, x: Value, **attrs: Any) -> Value | None:
        alphas = [fixed(value) for value in attrs.values()]
        if x.dtype is float64 or None in alphas:  # An attribute is a constant float32.
            return None
        return onnx(op_type, y, x, **{"alpha": float(alpha) for alpha in alphas})  # noqa: B035

    return translate


RULES.update(softplus=_activation("Softplus"), leaky_relu=_activation("LeakyRelu"), elu=_activation("Elu"))


@rule(p.clip)
def _(t: Target, y: Value, x: Value, low: Any, high: Any) -> Value | None:
    return onnx("Clip", y, x, t.number(low, x.dtype), t.number(high, x.dtype)) if x.dtype.is_float else None
