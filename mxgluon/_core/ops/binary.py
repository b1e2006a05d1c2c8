"""Functions of two arrays' elements. Either operand may be a number.

MXNet's files name one function in up to six ways: classic or NumPy, and on two arrays, on an array and
a number, or on a number and an array. One table row makes them all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value, active_trace
from ..graph.dtype import boolean, uint8
from .arguments import arrays_of, as_value, numpy_op, on_numbers, promoted, truth
from .elementwise import is_finite, is_nan

Binary = Callable[[Any, Any], Value]


def _power(base: Any, exponent: Any) -> Value:
    # A guard on the exponent is far cheaper than the general power.
    if isinstance(base, Value) and not isinstance(exponent, Value):
        if exponent == 2:
            return base * base
        if base.dtype.is_float and exponent == 0.5:
            return p.sqrt(base)
    return p.power(base, exponent)


def _hypot(a: Value, b: Value) -> Value:
    largest = p.stop_gradient(p.maximum(abs(a), abs(b)))
    scale = p.where((largest > 0) & is_finite(largest), largest, 1)  # so that the squares cannot overflow
    return scale * p.sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale))


def _floor_divide(a: Value, b: Value) -> Value:
    quotient = (a - a % b) / b
    return p.where(p.eq(b, 0), p.floor(a / b), p.round_even(quotient)) if a.dtype.is_float else quotient


def _log_add_exp(a: Value, b: Value) -> Value:
    gap = p.where(p.eq(a, b) & ~is_finite(a), 0, a - b)
    return p.where(gap > 0, a + p.softplus(-gap), b + p.softplus(gap))


def _on_bools_too(function: Binary) -> Binary:
    return lambda a, b: (
        truth(function(p.cast(a, uint8), p.cast(b, uint8))) if a.dtype is boolean else function(a, b)
    )


def _logical(function: Binary) -> Binary:
    return lambda a, b: function(truth(a), truth(b))


class _Function(NamedTuple):
    compute: Binary
    what: str
    classic: str | None = None  # after "broadcast_"
    stored: str | None = None  # in `_plus` and `_plus_scalar`; by default, the classic name
    ordered: bool = False  # whether files have a second operator for a number on the left
    floating: bool = False  # whether NumPy's converts integers
    takes_numbers: bool = False  # whether `compute` wants a number on the right as it is


# By NumPy's name.
_FUNCTIONS = {
    "add": _Function(_on_bools_too(p.add), "The sum", "add", "plus"),
    "subtract": _Function(p.sub, "The difference", "sub", "minus", ordered=True),
    "multiply": _Function(_on_bools_too(p.mul), "The product", "mul"),
    "true_divide": _Function(p.div, "The quotient", "div", ordered=True, floating=True),
    "mod": _Function(p.mod, "The remainder, with the divisor's sign,", "mod", ordered=True),
    "power": _Function(_power, "The power", "power", ordered=True, takes_numbers=True),
    "maximum": _Function(p.maximum, "The larger", "maximum"),
    "minimum": _Function(p.minimum, "The smaller", "minimum"),
    "hypot": _Function(_hypot, "The hypotenuse", "hypot", floating=True),
    "equal": _Function(p.eq, "The test `==`", "equal"),
    "not_equal": _Function(p.ne, "The test `!=`", "not_equal"),
    "less": _Function(p.lt, "The test `<`", "lesser"),
    "less_equal": _Function(p.le, "The test `<=`", "lesser_equal"),
    "greater": _Function(lambda a, b: b < a, "The test `>`", "greater"),
    "greater_equal": _Function(lambda a, b: b <= a, "The test `>=`", "greater_equal"),
    "logical_and": _Function(_logical(p.bit_and), "The logical and", "logical_and"),
    "logical_or": _Function(_logical(p.bit_or), "The logical or", "logical_or"),
    "logical_xor": _Function(_logical(p.bit_xor), "The exclusive or", "logical_xor"),
    "bitwise_and": _Function(p.bit_and, "The bitwise and"),
    "bitwise_or": _Function(p.bit_or, "The bitwise or"),
    "bitwise_xor": _Function(p.bit_xor, "The bitwise exclusive or"),
    "floor_divide": _Function(_floor_divide, "The quotient, rounded down,", ordered=True),
    "fmod": _Function(
        lambda a, b: p.sign(a) * (abs(a) % abs(b)), "The remainder, with the dividend's sign,", ordered=True
    ),
    "fmax": _Function(lambda a, b: p.where(is_nan(b) | (a >= b), a, b), "The larger, ignoring NaN,"),
    "fmin": _Function(lambda a, b: p.where(is_nan(b) | (a <= b), a, b), "The smaller, ignoring NaN,"),
    "arctan2": _Function(p.atan2, "The angle, as that of the point (x2, x1),", ordered=True, floating=True),
    "copysign": _Function(p.copysign, "The first, with the second's sign,", ordered=True, floating=True),
    "ldexp": _Function(lambda a, b: a * 2**b, "`x1 * 2**x2`", ordered=True, floating=True),
    "logaddexp": _Function(_log_add_exp, "`log(exp(x1) + exp(x2))`", floating=True),
}
_ALIASES = {
    "broadcast_add": ["broadcast_plus"],
    "broadcast_sub": ["broadcast_minus"],
    "elemwise_add": ["_add", "_grad_add"],
    "elemwise_sub": ["_sub"],
    "_npi_true_divide": ["_np_divide"],
    "_npi_mod": ["_np_remainder"],
}


def _classic(function: _Function, lhs: Any, rhs: Any) -> Value:
    (like,) = arrays_of([lhs if isinstance(lhs, Value) else rhs])
    a, b = (x if isinstance(x, Value) else p.scalar(x, like.dtype) for x in (lhs, rhs))
    if a.dtype is not b.dtype and active_trace().numpy:  # Built-in layers call these on `np` arrays too.
        a, b = promoted(a, b)
    second = rhs if function.takes_numbers and not isinstance(rhs, Value) else b
    return p.cast(function.compute(a, second), p.common_dtype(a, b))


def _numpy(function: _Function, x1: Any, x2: Any) -> Value:
    if not any(isinstance(x, Value) for x in (x1, x2)):
        x1, x2 = as_value(x1), as_value(x2)
    a, b = promoted(x1, x2, floating=function.floating)
    return function.compute(
        a, x2 if function.takes_numbers and not isinstance(x2, (Value, list, tuple)) else b
    )


def _named(body: Callable[..., Any], name: str, doc: str) -> Any:
    body.__name__, body.__doc__ = name, doc
    return body


def _capitalized(name: str) -> str:
    """The spelling of files from before 0.9: `_Plus`, `_RMinusScalar`."""
    if name.endswith("_scalar"):
        return "_" + name.title().replace("_", "")
    return name.title()


def _register_on_a_number(function: _Function, stem: str, numpy: bool, reflected: bool) -> None:
    def body(data: Value, scalar: float = 1.0, is_int: bool = False) -> Value:
        number = int(scalar) if is_int and not data.dtype.is_float else scalar
        return (_numpy if numpy else _classic)(function, *((number, data) if reflected else (data, number)))

    name = f"{'_npi' if numpy else ''}_{'r' * reflected}{stem}_scalar"
    aliases = [] if numpy else ["_" + "R" * reflected + _capitalized(f"{stem}_scalar")[1:]]
    pair = "a number and each element" if reflected else "each element and a number"
    op(aliases=aliases, numpy=numpy, scalars=["scalar"])(_named(body, name, f"{function.what} of {pair}."))


def _register(name: str, function: _Function) -> None:
    def broadcasting(lhs: Value, rhs: Value) -> Value:
        return _classic(function, lhs, rhs)

    def with_unused_axis(lhs: Value, rhs: Value, *, axis: Any = None) -> Value:
        return _classic(function, lhs, rhs)

    def strict(lhs: Value, rhs: Value) -> Value:
        if len({x.ndim for x in arrays_of([lhs, rhs])}) > 1 or lhs.shape != rhs.shape:
            raise ShapeError(f"expected arrays of one shape, but got {lhs.shape} and {rhs.shape}")
        return _classic(function, lhs, rhs)

    def numpy_style(x1: Value, x2: Value) -> Value:
        plain = on_numbers(name, x1, x2)
        return _numpy(function, x1, x2) if plain is None else plain

    doc = f"{function.what} of each pair of elements."
    full = f"_npi_{name}"
    numpy_op(_named(numpy_style, full, doc), aliases=_ALIASES.get(full, ()), scalars=["x1", "x2"])
    stems = [(name, True)]
    if function.classic:
        stored, full = function.stored or function.classic, f"broadcast_{function.classic}"
        body = with_unused_axis if name == "multiply" else broadcasting  # Published code passes one.
        op(aliases=_ALIASES.get(full, ()), scalars=["lhs", "rhs"])(_named(body, full, doc))
        names = [f"_{stored}", _capitalized(f"_{stored}")]
        if function.classic in ("add", "sub", "mul", "div"):
            names.insert(0, f"elemwise_{function.classic}")
        _named(strict, names[0], f"{doc} Nothing broadcasts.")
        op(aliases=[*names[1:], *_ALIASES.get(names[0], ())])(strict)
        stems.append((stored, False))
    for stem, numpy in stems:
        for reflected in (False, True) if function.ordered else (False,):
            _register_on_a_number(function, stem, numpy, reflected)


for _name, _function in _FUNCTIONS.items():
    _register(_name, _function)


@op(aliases=["ElementWiseSum"])
def add_n(*args: Value, num_args: int | None = None) -> Value:
    """The sum of several arrays."""
    return functools.reduce(p.add, arrays_of(args))


@numpy_op
def _np_isclose(a: Value, b: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Value:
    """Where `abs(a - b) <= atol + rtol * abs(b)`."""
    a, b = promoted(a, b, floating=True)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & is_finite(b)) | p.eq(a, b)
    return close | (is_nan(a) & is_nan(b)) if equal_nan else close
