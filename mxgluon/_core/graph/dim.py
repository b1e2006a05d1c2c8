"""Symbolic sizes.

A `Dim` is kept in a light normal form, so that sizes which are equal for every input are usually the same
object: a `product` is a coefficient and sorted factors, and a `sum` is a constant and (coefficient, term)
pairs with no common divisor. Products are not multiplied out, so a reshape can divide them again. A long
sum is one term of the next, so that a size which gains a term at each step of a loop takes linear work.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Union

from ... import _native
from .symbolic import (
    OPERATIONS,
    Expression,
    after_fixing,
    evaluate,
    example,
    forward_to_value,
    number,
    real_operation,
)

Size = Union[int, "Dim"]
Shape = tuple[Size, ...]

_SERIAL = operator.attrgetter("serial")
_LONG_SUM = 24


def _binary(op: str, on_sizes: Callable[..., Size] | None, function: Callable[..., Any]) -> tuple[Any, Any]:
    def apply(left: Any, right: Any) -> Any:
        left, right = number(left), number(right)
        if type(left) is type(right) is int:
            return function(left, right)
        if on_sizes and type(left) in (int, Dim) and type(right) in (int, Dim):
            size = on_sizes(left, right)
            # Sizes are computed in 64 bits, whereas Python's ints have no end.
            return size if abs(example(size)) < 2**62 else function(int(left), int(right))
        if op not in ("floordiv", "mod"):
            return real_operation(op, function, left, right)
        return NotImplemented if left is None or right is None else function(float(left), float(right))

    return apply, lambda self, other: apply(other, self)


def _factors(x: Size) -> tuple[int, tuple[Dim, ...]]:
    if not isinstance(x, Dim):
        return x, ()
    return (x.args[0], x.args[1:]) if x.op == "product" else (1, (x,))


def _from_factors(coefficient: int, factors: Sequence[Dim]) -> Size:
    if not factors or coefficient == 0:
        return coefficient
    if coefficient == 1 and len(factors) == 1:
        return factors[0]
    # Lowering asks for the same few products again and again.
    symbols, key = factors[0].symbols, (coefficient, *map(_SERIAL, factors))
    if (found := symbols.products.get(key)) is None:
        value = coefficient * math.prod(factor.value for factor in factors)
        args = (coefficient, *sorted(factors, key=_SERIAL))
        found = symbols.products[key] = symbols.intern(Dim, "product", args, value)
    return found


def _terms(x: Size) -> tuple[int, list[tuple[int, Any]]]:
    coefficient, factors = _factors(x)
    if not factors:
        return coefficient, []
    if len(factors) == 1 and factors[0].op == "sum" and len(factors[0].args) <= _LONG_SUM:
        constant, *terms = factors[0].args
        return coefficient * constant, [(coefficient * weight, term) for weight, term in terms]
    return 0, [(coefficient, _from_factors(1, factors))]


def _from_terms(constant: int, terms: Iterable[tuple[int, Dim]]) -> Size:
    merged: dict[int, tuple[int, Dim]] = {}
    for weight, term in terms:
        merged[term.serial] = (weight + merged.get(term.serial, (0,))[0], term)
    kept = [merged[serial] for serial in sorted(merged) if merged[serial][0]]
    if not kept:
        return constant
    if len(kept) == 1 and constant == 0:
        return _mul(*kept[0])
    divisor = math.gcd(constant, *(weight for weight, _ in kept))
    constant, kept = constant // divisor, [(weight // divisor, term) for weight, term in kept]
    value = constant + sum(weight * term.value for weight, term in kept)
    return _mul(divisor, kept[0][1].symbols.intern(Dim, "sum", (constant, *kept), value))


def _add(a: Size, b: Size) -> Size:
    if type(b) is int and b == 0:
        return a
    (first, left), (second, right) = _terms(a), _terms(b)
    return _from_terms(first + second, left + right)


def _mul(a: Size, b: Size) -> Size:
    return product((a, b))


def _opaque(op: str, a: Size, b: Size, value: int) -> Dim:
    return next(x for x in (a, b) if isinstance(x, Dim)).symbols.intern(Dim, op, (a, b), value)


def _exact_quotient(a: Size, b: Size) -> Size | None:
    (top, above), (bottom, below) = _factors(known(a)), _factors(known(b))
    remaining = list(above)
    for factor in below:
        position = next((i for i, other in enumerate(remaining) if other is factor), None)
        if position is None:
            return None
        del remaining[position]
    return _from_factors(top // bottom, remaining) if top % bottom == 0 else None


def _floordiv(a: Size, b: Size) -> Size:
    value = example(a) // example(b)
    if (exact := _exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, Dim) or b < 0:
        return _opaque("floordiv", a, b, value)
    constant, terms = _terms(a)
    whole = _from_terms(constant // b, [(weight // b, term) for weight, term in terms if weight % b == 0])
    rest = _from_terms(constant % b, [(weight, term) for weight, term in terms if weight % b])
    return whole + _opaque("floordiv", rest, b, rest.value // b) if isinstance(rest, Dim) else whole


def _mod(a: Size, b: Size) -> Size:
    value = example(a) % example(b)
    return 0 if _exact_quotient(a, b) is not None else _opaque("mod", a, b, value)


class Dim(Expression):
    """A size that follows the call's inputs. Comparing it, or reading it as an int, records a guard."""

    __slots__ = ()
    # To users' code, `isinstance(size, int)` answers as it does in an eager call. C code goes through
    # `__index__`, which guards.
    __class__ = property(_native.class_to_users)  # type: ignore[assignment]
    _eager_class = int

    def fix(self) -> int:
        self.compare("eq", self, self.value)
        return self.value

    __index__ = fix

    def compare(self, relation: str, left: Any, right: Any) -> Any:
        if type(left) is type(right) is Dim and left.symbols is not right.symbols:
            left, right = number(left), number(right)
            if type(left) is int or type(right) is int:
                return OPERATIONS[relation](left, right)
        if type(left) not in (int, Dim) or type(right) not in (int, Dim):
            return super().compare(relation, left, right)
        a, b = known(left), known(right)
        if a is b or (type(a) is int and type(b) is int):
            return getattr(operator, relation)(example(a), example(b))
        for size, other in (a, b), (b, a):
            if relation == "eq" and isinstance(size, Dim) and size.op == "open":
                # Whether it is 0 or 1 is asked in passing, and tells nothing.
                return not (type(other) is int and other < 2) and size.close(other)
        outcome = super().compare(relation, a, b)
        if outcome and relation == "eq":
            self._learn(left, right, a, b)
        return outcome

    def close(self, size: Size) -> bool:
        """Makes an open size another one, in everything that has been built on it."""
        self.op, self.args = "product", (1, size)
        symbols = self.symbols
        symbols.equals[self.serial] = size
        symbols.resolved.clear()
        for expression in self, *symbols.expressions.values():
            expression.update()
        symbols.guards = {key: guard for key, guard in symbols.guards.items() if guard.holds()}
        return True

    def update(self) -> None:
        if self.op not in ("symbol", "open"):
            parts = [math.prod(map(example, x)) if isinstance(x, tuple) else example(x) for x in self.args]
            self.value = functools.reduce(OPERATIONS[self.op], parts)

    def _learn(self, left: Size, right: Size, a: Size, b: Size) -> None:
        # Only towards constants and older symbols, so that substitution ends.
        equals = self.symbols.equals
        if isinstance(a, Dim) and isinstance(b, Dim):
            if a.op != "symbol" or b.op != "symbol":
                return
            equals[max(a.serial, b.serial)] = a if a.serial < b.serial else b
        else:
            equals.update({x.serial: x.value for x in (left, right, a, b) if isinstance(x, Dim)})
        self.symbols.resolved.clear()

    __add__, __radd__ = _binary("add", _add, operator.add)
    __sub__, __rsub__ = _binary("sub", lambda a, b: _add(a, _mul(-1, b)), operator.sub)
    __mul__, __rmul__ = _binary("mul", _mul, operator.mul)
    __floordiv__, __rfloordiv__ = _binary("floordiv", _floordiv, operator.floordiv)
    __mod__, __rmod__ = _binary("mod", _mod, operator.mod)
    __truediv__, __rtruediv__ = _binary("div", None, operator.truediv)
    __lshift__, __rlshift__ = after_fixing(operator.lshift)
    __rshift__, __rrshift__ = after_fixing(operator.rshift)
    __and__, __rand__ = after_fixing(operator.and_)
    __or__, __ror__ = after_fixing(operator.or_)
    __xor__, __rxor__ = after_fixing(operator.xor)

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int and exponent >= 0:
            return product([self] * exponent)
        return real_operation("pow", operator.pow, self, exponent)

    def __rpow__(self, base: Any) -> Any:
        return base ** self.fix()

    def __invert__(self) -> Size:
        return -1 - self

    def __neg__(self) -> Size:
        return _mul(-1, self)


numbers.Integral.register(Dim)
forward_to_value(
    Dim, "as_integer_ratio bit_count bit_length conjugate denominator imag numerator real to_bytes"
)


def product(sizes: Iterable[Size]) -> Size:
    """The number of elements in a shape."""
    coefficient = 1
    factors: list[Dim] = []
    for size in sizes:
        if not isinstance(size, Dim):
            coefficient *= size
        elif size.op == "product":
            coefficient *= size.args[0]
            factors += size.args[1:]
        else:
            factors.append(size)
    return _from_factors(coefficient, factors)


def _extreme(op: str, pick: Callable[[int, int], int], a: Size, b: Size) -> Size:
    difference = known(a - b)
    if isinstance(difference, Dim):
        return _opaque(op, a, b, pick(example(a), example(b)))
    return a if pick(difference, 0) == difference else b


def smaller(a: Size, b: Size) -> Size:
    """`min(a, b)` with no guard."""
    return _extreme("min", min, a, b)


def larger(a: Size, b: Size) -> Size:
    """`max(a, b)` with no guard."""
    return _extreme("max", max, a, b)


_REBUILD: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": smaller,
    "max": larger,
}


def known(x: Size) -> Size:
    """`x` in its simplest form, given the guards so far: an int, if they fix it."""
    if not isinstance(x, Dim) or not x.symbols.equals:
        return x
    equals, resolved = x.symbols.equals, x.symbols.resolved
    if x.serial not in resolved:
        for part in () if x.serial in equals else x.deep_parts(lambda part: part.serial in resolved):
            known(part)
        result: Any
        if x.serial in equals:
            result = known(equals[x.serial])
        elif x.op in ("symbol", "open"):
            result = x
        elif x.op == "product":
            result = product(map(known, x.args))
        elif x.op == "sum":
            constants, terms = zip(*(_terms(weight * known(term)) for weight, term in x.args[1:]))
            result = _from_terms(sum(constants, x.args[0]), itertools.chain(*terms))
        else:
            result = _REBUILD[x.op](*map(known, x.args))
        resolved[x.serial] = equals.get(result.serial, result) if isinstance(result, Dim) else result
    return resolved[x.serial]


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are equal on every call. Records no guard; False means "not known to be"."""
    if a is b:
        return True
    if example(a) != example(b):
        return False
    a, b = known(a), known(b)
    return a is b or (type(a) is int and type(b) is int)


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    """`same` for each axis."""
    return a is b or (len(a) == len(b) and all(map(same, a, b)))


def solve(size: Size, target: int) -> tuple[int, int] | None:
    """For a size that grows with one symbol: that symbol's serial number, and its least value that gives
    `target`.
    """
    symbols: set[int] = set()

    def at(value: int) -> Any:
        def value_of(symbol: Dim) -> int:
            symbols.add(symbol.serial)
            return value

        return evaluate(size, value_of)

    value = bisect.bisect_left(range(1, 1 << 40), target, key=at) + 1
    return (symbols.pop(), value) if at(value) == target and len(symbols) == 1 else None
