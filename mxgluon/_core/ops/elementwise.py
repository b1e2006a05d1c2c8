"""Functions of one array's elements, and conversions. Each table row makes a classic and a NumPy operator."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

from .. import primitives as p
from ..engine import op
from ..graph import DType, Value
from ..graph.dtype import boolean, float32, float64
from .arguments import arrays_of, as_value, numpy_op, on_numbers, promoted, truth

Unary = Callable[[Value], Value]


def _round_away(x: Value) -> Value:
    # Adding a half itself would carry the number just below a half up to one.
    half = 0.5 - float(numpy.finfo(x.dtype.wide.numpy).epsneg) / 2
    return p.cast(p.trunc(p.wide(x) + p.copysign(half, p.wide(x))), x.dtype)


def _cube_root(x: Value) -> Value:
    # With `sign` and `abs`, the infinite slope at zero would be NaN.
    size = p.wide(p.where(x < 0, -x, x))
    root = size ** (1 / 3)
    step = (size / (root * root) - root) / 3  # Newton's, since 1 / 3 is rounded
    root = p.cast(root + p.stop_gradient(p.where(is_finite(step), step, 0)), x.dtype)
    return p.where(x < 0, -root, root)


def _gamma(x: Value) -> Value:
    magnitude = p.cast(p.exp(p.lgamma(p.cast(x, float64))), x.dtype)  # `exp` magnifies the rounding.
    return p.where((x < 0) & p.eq(p.floor(x) % 2, 1), -magnitude, magnitude)


def _rounding(function: Unary) -> Unary:
    return lambda x: function(x) if x.dtype.is_float else x


def _test(function: Unary, for_integers: bool = False) -> Unary:
    return lambda x: function(x) if x.dtype.is_float else p.full(x.shape, for_integers, boolean)


def logical_not(x: Value) -> Value:
    return p.eq(x, 0)


is_nan = _test(lambda x: p.ne(x, x))
is_infinite = _test(lambda x: p.eq(abs(x), math.inf))
is_finite = _test(lambda x: abs(x) < math.inf, True)

# Integers are converted for these: back again by the classic operator, and not by NumPy's.
_REAL: dict[str, tuple[Unary, str]] = {
    "exp": (p.exp, "The exponential"),
    "expm1": (p.expm1, "`exp(x) - 1`, accurate near zero,"),
    "log": (p.log, "The natural logarithm"),
    "log1p": (p.log1p, "`log(1 + x)`, accurate near zero,"),
    "log2": (p.log2, "The logarithm to base 2"),
    "log10": (p.log10, "The logarithm to base 10"),
    "sqrt": (p.sqrt, "The square root"),
    "cbrt": (_cube_root, "The cube root"),
    "reciprocal": (lambda x: 1 / x, "The reciprocal"),
    "sin": (p.sin, "The sine"),
    "cos": (p.cos, "The cosine"),
    "tan": (p.tan, "The tangent"),
    "arcsin": (p.asin, "The inverse sine"),
    "arccos": (p.acos, "The inverse cosine"),
    "arctan": (p.atan, "The inverse tangent"),
    "sinh": (p.sinh, "The hyperbolic sine"),
    "cosh": (p.cosh, "The hyperbolic cosine"),
    "tanh": (p.tanh, "The hyperbolic tangent"),
    "arcsinh": (p.asinh, "The inverse hyperbolic sine"),
    "arccosh": (p.acosh, "The inverse hyperbolic cosine"),
    "arctanh": (p.atanh, "The inverse hyperbolic tangent"),
    "degrees": (lambda x: x * (180 / math.pi), "The angle in degrees"),
    "radians": (lambda x: x * (math.pi / 180), "The angle in radians"),
}
_REAL_CLASSIC: dict[str, tuple[Unary, str]] = {
    "rsqrt": (lambda x: 1 / p.sqrt(x), "The reciprocal square root"),
    "rcbrt": (lambda x: 1 / _cube_root(x), "The reciprocal cube root"),
    "erf": (p.erf, "The error function"),
    "erfinv": (p.erfinv, "The inverse error function"),
    "gamma": (_gamma, "The gamma function"),
    "gammaln": (p.lgamma, "The logarithm of the magnitude of the gamma function"),
    "digamma": (p.digamma, "The derivative of `gammaln`"),
    "sigmoid": (p.sigmoid, "The logistic function"),
    "softsign": (lambda x: x / (1 + abs(x)), "`x / (1 + abs(x))`"),
}
_REAL_NUMPY: dict[str, tuple[Unary, str]] = {
    "exp2": (lambda x: 2**x, "Two to the power"),
    "fabs": (abs, "The magnitude, as a float,"),
}
# These take any dtype.
_EXACT: dict[str, tuple[Unary, str]] = {
    "negative": (p.neg, "The negation"),
    "sign": (p.sign, "The sign, as -1, 0 or 1,"),
    "square": (lambda x: x * x, "The square"),
    "floor": (_rounding(p.floor), "The floor"),
    "ceil": (_rounding(p.ceil), "The ceiling"),
    "trunc": (_rounding(p.trunc), "The whole part"),
    "fix": (_rounding(p.trunc), "The whole part"),
}
_EXACT_CLASSIC: dict[str, tuple[Unary, str]] = {
    "abs": (abs, "The magnitude"),
    "relu": (p.relu, "`max(x, 0)`"),
    "round": (_rounding(_round_away), "The nearest integer, with halves away from zero,"),
    "rint": (
        _rounding(lambda x: p.where(x - p.floor(x) <= 0.5, p.floor(x), p.ceil(x))),
        "The nearest integer, with halves downwards,",
    ),
    "logical_not": (logical_not, "The logical negation, as 0 or 1,"),
    "_contrib_isnan": (is_nan, "The test for NaN, as 0 or 1,"),
    "_contrib_isinf": (is_infinite, "The test for infinity, as 0 or 1,"),
    "_contrib_isfinite": (is_finite, "The test for a finite number, as 0 or 1,"),
}
_EXACT_NUMPY: dict[str, tuple[Unary, str]] = {
    "absolute": (abs, "The magnitude"),
    "positive": (lambda x: x, "A copy"),
    "rint": (_rounding(p.round_even), "The nearest integer, with halves to the even one,"),
    "logical_not": (logical_not, "The logical negation"),
    "bitwise_not": (p.invert, "The bitwise complement"),
    "isnan": (is_nan, "The test for NaN"),
    "isinf": (is_infinite, "The test for infinity"),
    "isfinite": (is_finite, "The test for a finite number"),
    "isposinf": (_test(lambda x: p.eq(x, math.inf)), "The test for positive infinity"),
    "isneginf": (_test(lambda x: p.eq(x, -math.inf)), "The test for negative infinity"),
    "signbit": (lambda x: (p.copysign(1, x) if x.dtype.is_float else x) < 0, "The sign bit"),
}
_NUMPY_ALIASES = {
    "absolute": ["_np_abs", "_npi_abs"],
    "bitwise_not": ["_np_invert"],
    "degrees": ["_np_rad2deg"],
    "radians": ["_np_deg2rad"],
}


def _register_classic(name: str, function: Unary, what: str, real: bool) -> None:
    def body(data: Value) -> Value:
        (data,) = arrays_of([data])
        converts = real and not data.dtype.is_float
        return p.cast(function(p.cast(data, float64) if converts else data), data.dtype)

    body.__name__, body.__doc__ = name, f"{what} of each element."
    op(body)


def _register_numpy(name: str, function: Unary, what: str, real: bool) -> None:
    def body(x: Value) -> Value:
        plain = on_numbers(name, x)
        return function(*promoted(x, floating=real)) if plain is None else plain

    body.__name__, body.__doc__ = f"_npi_{name}", f"{what} of each element."
    numpy_op(body, aliases=_NUMPY_ALIASES.get(name, ()))


for _register, _table, _real in [
    (_register_classic, _REAL | _REAL_CLASSIC, True),
    (_register_classic, _EXACT | _EXACT_CLASSIC, False),
    (_register_numpy, _REAL | _REAL_NUMPY, True),
    (_register_numpy, _EXACT | _EXACT_NUMPY, False),
]:
    for _name, _row in _table.items():
        _register(_name, *_row, _real)


@op(aliases=["_npi_clip"], scalars=["a_min", "a_max"])
def clip(data: Value, a_min: float | None = None, a_max: float | None = None) -> Value:
    """Limits each element to the range from `a_min` to `a_max`. A bound may be None, or an array."""
    if a_min is not None and a_max is not None and not any(isinstance(x, Value) for x in (a_min, a_max)):
        return p.clip(data, low=a_min, high=a_max)
    data = data if a_min is None else p.maximum(data, a_min)
    return data if a_max is None else p.minimum(data, a_max)


@op(numpy=True, scalars=["a_min", "a_max"])
def _np_clip(a: Value, a_min: Any = None, a_max: Any = None) -> Value:
    """Limits each element to the range from `a_min` to `a_max`. A bound may be None, or an array."""
    a = promoted(a, *(bound for bound in (a_min, a_max) if bound is not None))[0]
    return clip.body(
        a, *(as_value(x, a.dtype) if isinstance(x, (Value, list, tuple)) else x for x in (a_min, a_max))
    )


@numpy_op(aliases=["_np_round", "_np_round_"])
def _npi_around(x: Value, decimals: int = 0) -> Value:
    """Rounds to a number of decimal places, with halves to the even digit."""
    x = as_value(x)
    if not x.dtype.is_float and decimals >= 0:
        return x
    real, scale = x if x.dtype.is_float else p.cast(x, float64), 10.0 ** abs(decimals)
    rounded = p.round_even(real * scale) / scale if decimals >= 0 else p.round_even(real / scale) * scale
    return p.cast(rounded if decimals else p.round_even(real), x.dtype)


@numpy_op(synonyms={"x": "data"})
def _npi_nan_to_num(
    data: Value, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    """Replaces NaN and the infinities by finite numbers. Without `copy`, `data` changes too."""
    if not data.dtype.is_float:
        return data
    largest = 255 * 2.0**120 if data.dtype.name == "bfloat16" else float(numpy.finfo(data.dtype.numpy).max)
    result = p.where(is_nan(data), nan, data)
    result = p.where(p.eq(data, math.inf), largest if posinf is None else posinf, result)
    result = p.where(p.eq(data, -math.inf), -largest if neginf is None else neginf, result)
    if not copy:
        p.assign(data, result)
    return result


@op(scalars=["scalar"])
def smooth_l1(data: Value, scalar: float = 1.0) -> Value:
    """Quadratic within `1 / scalar**2` of zero, and linear beyond."""
    knee = 1 / (scalar * scalar)
    return p.where(abs(data) < knee, data * data * (0.5 / knee), abs(data) - 0.5 * knee)


@op
def hard_sigmoid(data: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """`alpha * data + beta`, limited to the range from 0 to 1."""
    return p.clip(data * alpha + beta, low=0.0, high=1.0)


@op
def _contrib_quadratic(data: Value, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Value:
    """`a * data**2 + b * data + c`."""
    return (data * a + b) * data + c


@op
def _contrib_div_sqrt_dim(data: Value) -> Value:
    """Divides by the square root of the last axis's size."""
    return data / p.cast(p.sqrt(p.scalar(data.shape[-1], data.dtype.wide)), data.dtype)


@op(aliases=["cast", "_npi_cast"])
def Cast(data: Value, dtype: Any) -> Value:
    """Converts to another dtype. Floats truncate to integers."""
    return p.cast(data, DType.of(dtype))


@op
def amp_cast(data: Value, dtype: Any) -> Value:
    """Converts floating-point data to another dtype, and leaves the rest as it is."""
    return p.cast(data, DType.of(dtype)) if data.dtype.is_float else data


@op(results=lambda given: len(given["data"]))
def amp_multicast(*data: Value, num_outputs: int | None = None, cast_narrow: bool = False) -> Any:
    """Converts floating-point arrays to the widest dtype among them, or the narrowest."""
    arrays = arrays_of(data)
    dtypes = [x.dtype for x in arrays if x.dtype.is_float] or [float32]
    dtype = (min if cast_narrow else max)(dtypes, key=lambda dtype: dtype.itemsize)
    results = [amp_cast.body(x, dtype) for x in arrays]
    return results if len(results) > 1 else results[0]


@op(aliases=["identity", "make_loss", "_copyto"])
def _copy(data: Value) -> Value:
    """A copy."""
    return data


@op
def _identity_with_attr_like_rhs(lhs: Value, rhs: Value) -> Value:
    """A copy of `lhs`."""
    return lhs


@op
def reset_arrays(*data: Value, num_arrays: int | None = None) -> None:
    """Sets the arrays to zero, in place."""
    for array in arrays_of(data):
        p.assign(array, p.zeros_like(array))


@numpy_op
def _np_copy(a: Value) -> Value:
    """A copy."""
    return as_value(a)


@op(aliases=["stop_gradient"])
def BlockGrad(data: Value) -> Value:
    """A copy, through which no gradient flows."""
    return (
        p.custom_gradient(data, [data], lambda g, x: [p.zeros_like(x)]) if data.dtype is not boolean else data
    )


@op
def _contrib_gradientmultiplier(data: Value, scalar: float = 1.0) -> Value:
    """A copy, whose gradient is multiplied by `scalar`."""
    return p.custom_gradient(data, [data], lambda g, x: [g * scalar])


@op
def _contrib_round_ste(data: Value) -> Value:
    """`round`, with the gradient passed straight through."""
    return p.custom_gradient(_round_away(data), [data], lambda g, x: [g])


@op
def _contrib_sign_ste(data: Value) -> Value:
    """`sign`, with the gradient passed straight through."""
    return p.custom_gradient(p.sign(data), [data], lambda g, x: [g])


@op(scalars=["x", "y"])
def where(condition: Value, x: Value, y: Value) -> Value:
    """`x` where `condition` is not zero, and `y` elsewhere. A vector condition chooses whole rows."""
    rank = max((v.ndim for v in (x, y) if isinstance(v, Value)), default=0)
    return p.where(truth(p.along(condition, 0, rank) if condition.ndim == 1 < rank else condition), x, y)


@op(aliases=["_np_where"], numpy=True, scalars=["x", "y"])
def _npi_where(condition: Value, x: Value, y: Value) -> Value:
    """`x` where `condition` is not zero, and `y` elsewhere. All three broadcast."""
    if not any(isinstance(v, (Value, list, tuple)) for v in (x, y)):
        x = as_value(x, boolean if isinstance(x, bool) else float32)
    return p.where(truth(as_value(condition)), *promoted(x, y))


@op(numpy=True)
def _npi_where_lscalar(condition: Value, x: Value, scalar: float = 0.0) -> Value:
    """`scalar` where `condition` is not zero, and `x` elsewhere."""
    return p.where(truth(condition), scalar, x)


@op(numpy=True)
def _npi_where_rscalar(condition: Value, y: Value, scalar: float = 0.0) -> Value:
    """`y` where `condition` is not zero, and `scalar` elsewhere."""
    return p.where(truth(condition), y, scalar)


@op(numpy=True)
def _npi_where_scalar2(condition: Value, x: float = 0.0, y: float = 0.0) -> Value:
    """The number `x` where `condition` is not zero, and `y` elsewhere."""
    return p.where(truth(condition), p.scalar(x, float32), y)
