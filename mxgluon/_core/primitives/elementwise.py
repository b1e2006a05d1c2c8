"""Scalar primitives. They broadcast, and take Python numbers at the dtype of the other operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..errors import DTypeError
from ..graph import DType, Type, Value
from ..graph.dtype import boolean, float64
from .base import Primitive, broadcast_shapes, common_dtype, primitive
from .sources import scalar

_DOMAINS: dict[str, Callable[[DType], bool]] = {
    "floating-point": lambda dtype: dtype.is_float,
    "numeric": lambda dtype: dtype is not boolean,
    "integer or bool": lambda dtype: not dtype.is_float,
    "any": lambda dtype: True,
}


def _as_values(*operands: Any) -> list[Value]:
    like = next((x for x in operands if isinstance(x, Value)), None)
    if like is None:
        raise DTypeError("expected at least one array among the operands")
    return [x if isinstance(x, Value) else scalar(x, like.dtype) for x in operands]


class Elementwise(Primitive):
    """A function of scalars. Its gradient rule may give broadcast shapes: autodiff sums them back."""

    def __init__(
        self, name: str, domain: str, gradient: Callable[..., Any] | None = None, result: DType | None = None
    ) -> None:
        def infer(*inputs: Value) -> Type:
            dtype = common_dtype(*inputs)
            if not _DOMAINS[domain](dtype):
                raise DTypeError(f"expected {domain} data, but got {dtype}")
            shape = inputs[0].shape if len(inputs) == 1 else broadcast_shapes(*[x.shape for x in inputs])
            return Type(shape, result or dtype)

        super().__init__(name, infer, elementwise=True)
        self.gradient = gradient

    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        return super().__call__(*_as_values(*operands))


def _smooth(name: str, gradient: Callable[..., Any] | None) -> Elementwise:
    return Elementwise(name, "floating-point", gradient)


def _flat(g: Value, y: Value, x: Value) -> None:
    return None


def _choice(first_wins: Value, g: Value) -> tuple[Value, Value]:
    return where(first_wins, g, 0), where(first_wins, 0, g)


def _pow_gradient(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    # The limits at b = 0 and at a = 0 are finite, though the formulas give 0 * inf there.
    real = a.dtype if a.dtype.is_float else float64
    by_exponent = cast(g * y, real) * log(cast(where(eq(a, 0), 1, a), real))
    return g * b * a ** where(eq(b, 0), 1, b - 1), cast(by_exponent, a.dtype)


def _trigamma(x: Value) -> Value:
    # Reflect to x >= 1/2, climb by the recurrence to where the asymptotic series is exact, and sum it.
    reflected = x < 0.5
    z = where(reflected, 1 - x, x)
    r = 1 / (z + 8)
    s = r * r
    total = r * (1 + r / 2 + s * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66)))))
    for k in range(8):
        total = total + 1 / ((z + k) * (z + k))
    sine = sin(math.pi * where(reflected, x, 0.5))
    return where(reflected, math.pi**2 / (sine * sine) - total, total)


neg = Elementwise("neg", "numeric", lambda g, y, x: -g)
absolute = Elementwise("abs", "numeric", lambda g, y, x: g * sign(x))
sign: Elementwise = Elementwise("sign", "numeric", _flat)
# Where `y` is not positive it is zero, or a NaN that the gradient should show too.
relu = Elementwise("relu", "numeric", lambda g, y, x: where(y > 0, g, y))
floor, ceil, trunc = _smooth("floor", _flat), _smooth("ceil", _flat), _smooth("trunc", _flat)
round_even = _smooth("round", _flat)
exp = _smooth("exp", lambda g, y, x: g * y)
expm1 = _smooth("expm1", lambda g, y, x: g * (y + 1))
log = _smooth("log", lambda g, y, x: g / x)
log2 = _smooth("log2", lambda g, y, x: g / x * (1 / math.log(2)))
log10 = _smooth("log10", lambda g, y, x: g / x * (1 / math.log(10)))
log1p = _smooth("log1p", lambda g, y, x: g / (x + 1))
sqrt = _smooth("sqrt", lambda g, y, x: g * 0.5 / y)
sin = _smooth("sin", lambda g, y, x: g * cos(x))
cos: Elementwise = _smooth("cos", lambda g, y, x: -g * sin(x))
tan = _smooth("tan", lambda g, y, x: g * (1 + y * y))
asin = _smooth("asin", lambda g, y, x: g / sqrt(1 - x * x))
acos = _smooth("acos", lambda g, y, x: -g / sqrt(1 - x * x))
atan = _smooth("atan", lambda g, y, x: g / (1 + x * x))
sinh = _smooth("sinh", lambda g, y, x: g * cosh(x))
cosh: Elementwise = _smooth("cosh", lambda g, y, x: g * sinh(x))
tanh = _smooth("tanh", lambda g, y, x: g * (1 - y * y))
asinh = _smooth("asinh", lambda g, y, x: g / sqrt(x * x + 1))
acosh = _smooth("acosh", lambda g, y, x: g / sqrt(x * x - 1))
atanh = _smooth("atanh", lambda g, y, x: g / (1 - x * x))
erf = _smooth("erf", lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-(x * x)))
erfinv = _smooth("erfinv", lambda g, y, x: g * (math.sqrt(math.pi) / 2) * exp(y * y))
lgamma = _smooth("lgamma", lambda g, y, x: g * digamma(x))
digamma: Elementwise = _smooth("digamma", lambda g, y, x: g * _trigamma(x))
sigmoid = _smooth("sigmoid", lambda g, y, x: g * y * (1 - y))

add = Elementwise("add", "numeric", lambda g, y, a, b: (g, g))
sub = Elementwise("sub", "numeric", lambda g, y, a, b: (g, -g))
mul = Elementwise("mul", "numeric", lambda g, y, a, b: (g * b, g * a))
# Integers truncate towards zero, and division by zero gives zero.
div = Elementwise("div", "numeric", lambda g, y, a, b: (g / b, -(g / b) * (a / b)))
# The result has the sign of the divisor.
mod = Elementwise(
    "mod", "numeric", lambda g, y, a, b: (g, -g * (floor(a / b) if a.dtype.is_float else (a - y) / b))
)
power = Elementwise("pow", "numeric", _pow_gradient)
atan2 = _smooth("atan2", lambda g, y, a, b: (g * b / (a * a + b * b), -g * a / (a * a + b * b)))
copysign: Elementwise = _smooth("copysign", lambda g, y, a, b: (g * sign(a) * copysign(1, b), None))
# Dividing by it shows the sign of a zero.
copysign.define(lambda a, b: where((b < 0) | (1 / b < 0), -abs(a), abs(a)))
# NaN propagates. On a tie the first operand takes the gradient.
maximum = Elementwise("maximum", "any", lambda g, y, a, b: _choice(a >= b, g))
minimum = Elementwise("minimum", "any", lambda g, y, a, b: _choice(a <= b, g))

eq, ne, lt, le = (Elementwise(name, "any", result=boolean) for name in ("eq", "ne", "lt", "le"))
invert, bit_and, bit_or, bit_xor = (
    Elementwise(name, "integer or bool") for name in ("invert", "bit_and", "bit_or", "bit_xor")
)


@primitive
def where_p(condition: Value, a: Value, b: Value) -> Type:
    if condition.dtype is not boolean:
        raise DTypeError(f"expected a bool condition, but got {condition.dtype}")
    return Type(broadcast_shapes(condition.shape, a.shape, b.shape), common_dtype(a, b))


where_p.elementwise = True
where_p.define_gradient(lambda g, y, condition, a, b: (None, *_choice(condition, g)))


def where(condition: Value, a: Any, b: Any) -> Value:
    """`a` where the bool `condition` holds, else `b`. One of the two may be a number."""
    return where_p(condition, *_as_values(a, b))


@primitive
def cast_p(x: Value, *, dtype: DType) -> Type:
    return Type(x.shape, dtype)


cast_p.elementwise = True
cast_p.define_gradient(lambda g, y, x, dtype: cast(g, x.dtype))


def cast(x: Value, dtype: DType) -> Value:
    """Converts elements. Floats truncate to integers, and anything but zero is true."""
    return x if x.dtype is dtype else cast_p(x, dtype=dtype)


def wide(x: Value) -> Value:
    """Half-precision floats as float32, and anything else as it is."""
    return cast(x, x.dtype.wide)


_OPERATORS = (add, sub, mul, div, mod, power, lt, le, bit_and, bit_or, bit_xor, neg, absolute, invert)
Value.operators.update({op.name: op for op in _OPERATORS})
