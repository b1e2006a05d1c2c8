"""Numbers that are known only at run time, and the guards that Python's use of them leaves behind."""

from __future__ import annotations

import dis
import functools
import operator
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ... import _native

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_GRAPH = os.path.dirname(__file__) + os.sep
_SHALLOW = 16  # the depth of an expression that a walk may take by recursion
# The operations of expressions, which fold their operands from the left, and the relations of guards.
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul pow floordiv mod eq lt le".split()},
    "sum": operator.add,
    "product": operator.mul,
    "div": operator.truediv,
    "min": min,
    "max": max,
    "is": lambda a, b: float(a).hex() == float(b).hex(),
}


def user_line() -> str:
    """`file:line` of the innermost caller outside mxgluon."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) and (caller := frame.f_back):
        frame = caller
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _is_users_doing() -> bool:
    """Whether it is the model's own code that is working with a symbolic number, and not an operator."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_GRAPH):
        frame = frame.f_back
    return not frame.f_code.co_filename.startswith(_PACKAGE)


class Guard(NamedTuple):
    """A trace is valid while `left <relation> right` gives `outcome`."""

    relation: str  # "eq", "lt", "le", or "is" for floats with the same bits
    left: Any
    right: Any
    outcome: bool
    line: str
    is_branch: bool = False  # whether the model's own code made the comparison, and not an operator

    def holds(self) -> bool:
        return bool(OPERATIONS[self.relation](example(self.left), example(self.right)) == self.outcome)


class SizeObserver(Protocol):
    """Follows what a trace learns of its sizes. Export has one."""

    def on_guard(self, key: Any, is_for_text: bool) -> None:
        """Hears of a guard that is new, or that the model's own code has now made too."""

    def measure(self, index: int, compute: Callable[[], int]) -> int:
        """The value to go on with for a size that depends on data. `compute` reads it from the data."""


class Symbols:
    """The run-time numbers of one trace, and what the trace assumed of them."""

    def __init__(self) -> None:
        self.expressions: dict[Any, Any] = {}
        self.products: dict[tuple[int, ...], Any] = {}  # by coefficient and the factors' serial numbers
        self.guards: dict[Any, Guard] = {}
        # For each size symbol's serial number, its place among a call's sizes.
        self.slots: dict[int, int] = {}
        # What equality guards have taught, by serial number, and a memo of substituting it.
        self.equals: dict[int, Any] = {}
        self.resolved: dict[int, Any] = {}
        # Whether the model's own Python is running. Otherwise an operator's body or the compiler is.
        self.in_model = False
        self.is_making_text = False
        self.observer: SizeObserver | None = None
        self.is_over = False  # whether the traced function has returned

    def intern(self, kind: type, op: str, args: tuple[Any, ...], value: Any) -> Any:
        """The one expression of this structure, so that `is` compares structures."""
        key = (kind, op, *map(identity, args))
        found = self.expressions.get(key)
        if found is None:
            found = self.expressions[key] = kind(self, op, args, value)
        return found

    def assume(self, relation: str, left: Any, right: Any, outcome: bool) -> None:
        key = (relation, identity(left), identity(right))
        if (before := self.guards.get(key)) is None:
            self.guards[key] = Guard(relation, left, right, outcome, user_line())
        if not self.guards[key].is_branch and _is_users_doing():
            self.guards[key] = self.guards[key]._replace(line=user_line(), is_branch=True)
        if self.observer and self.guards[key] is not before:
            self.observer.on_guard(key, self.is_making_text)


class Expression:
    """A number computed from a call's arguments. `value` is what it came to in the traced call."""

    __slots__ = ("args", "depth", "op", "serial", "symbols", "value")
    __array_priority__ = 100  # NumPy's scalars then leave mixed arithmetic to us.

    def __init__(self, symbols: Symbols, op: str, args: tuple[Any, ...], value: Any) -> None:
        self.symbols, self.op, self.args, self.value = symbols, op, args, value
        self.serial = len(symbols.expressions)
        self.depth: int = 1 + max((x.depth for x in self._operands()), default=0)

    def _operands(self) -> list[Expression]:
        return [x for arg in self.args if isinstance(x := arg[1] if type(arg) is tuple else arg, Expression)]

    def deep_parts(self, is_done: Callable[[Any], bool]) -> list[Any]:
        """What a memoized walk must visit first, in this order, so that it never recurses far."""
        found: dict[int, Expression] = {}
        pending = [self] if self.depth > _SHALLOW else []
        while pending:
            for x in pending.pop()._operands():
                if x.depth > _SHALLOW and x.serial not in found and not is_done(x):
                    found[x.serial] = x
                    pending.append(x)
        return [found[serial] for serial in sorted(found)]

    def fix(self) -> Any:
        """The example value, with a guard that it is always this."""
        raise NotImplementedError

    def update(self) -> None:
        """Computes the example value again, after that of an argument has changed."""

    def compare(self, relation: str, left: Any, right: Any) -> Any:
        left, right = number(left), number(right)
        if left is None or right is None:
            return NotImplemented
        outcome = OPERATIONS[relation](example(left), example(right))
        for x in [x for x in (left, right) if isinstance(x, Expression)][:1]:
            x.symbols.assume(relation, left, right, outcome)
        return outcome

    def __eq__(self, other: object) -> Any:
        return self.compare("eq", self, other)

    def __lt__(self, other: Any) -> Any:
        return self.compare("lt", self, other)

    def __le__(self, other: Any) -> Any:
        return self.compare("le", self, other)

    def __gt__(self, other: Any) -> Any:
        return self.compare("lt", other, self)

    def __ge__(self, other: Any) -> Any:
        return self.compare("le", other, self)

    def __bool__(self) -> bool:
        return not self.compare("eq", self, 0)

    def __hash__(self) -> int:
        return hash(self.fix())

    def __int__(self) -> int:
        return int(self.fix())

    def __float__(self) -> float:
        return float(self.fix())

    def __trunc__(self) -> int:
        return int(self)

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.fix(), digits)

    def __abs__(self) -> Any:
        return self * -1 if self < 0 else self  # type: ignore[operator]

    def __pos__(self) -> Any:
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return sys.modules["numpy"].array(self.fix(), dtype)

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __repr__(self) -> str:
        return repr(self._as_text())

    def __format__(self, spec: str) -> str:
        return format(self._as_text(), spec)

    def __str__(self) -> str:
        return str(self._as_text())

    def _as_text(self) -> Any:
        """A model may look something up by the text, so it guards. An operator's or a pass's is a message."""
        caller = sys._getframe(1).f_back
        if not self.symbols.in_model or (caller and _is_printing(caller)):
            return self.value
        with _native.Swap(self.symbols, is_making_text=True):
            return self.fix()


def _is_printing(frame: Any) -> bool:
    """Whether the frame is logging, or is within the brackets of a `print` on its present line.

    Only the bytecode can tell, since an f-string is formatted before `print` is called.
    """
    if frame.f_globals.get("__name__") == "logging":
        return True
    spans = [range(start, end) for start, end, line in frame.f_code.co_lines() if line == frame.f_lineno]
    is_inside = False
    for step in dis.get_instructions(frame.f_code):
        if step.offset < frame.f_lasti and any(step.offset in span for span in spans):
            opens = step.opname == "LOAD_GLOBAL" and step.argval == "print"
            is_inside = opens or (is_inside and step.opname != "POP_TOP")
    return is_inside


def example(x: Any) -> Any:
    """What `x` came to in the traced call. Records no guard, so it may steer only choices that stay valid."""
    return x.value if isinstance(x, Expression) else x


def evaluate(x: Any, value_of: Callable[[Any], Any]) -> Any:
    """What `x` comes to if each symbol in it is `value_of(symbol)`."""
    memo: dict[int, Any] = {}

    def visit(x: Any) -> Any:
        if type(x) is tuple:  # a weighted term of a sum
            return x[0] * visit(x[1])
        if not isinstance(x, Expression):
            return x
        if x.op in ("symbol", "open"):
            return value_of(x)
        if x.serial not in memo:
            memo[x.serial] = functools.reduce(OPERATIONS[x.op], map(visit, x.args))
        return memo[x.serial]

    for part in x.deep_parts(lambda _: False) if isinstance(x, Expression) else ():
        visit(part)
    return visit(x)


def symbols_in(x: Any) -> list[Any]:
    """The symbols of an expression, or of a tuple of them, each once."""
    seen: dict[int, Expression] = {}
    pending = [x]
    while pending:
        if isinstance(x := pending.pop(), tuple):
            pending.extend(x)
        elif isinstance(x, Expression) and x.serial not in seen:
            seen[x.serial] = x
            pending.append(x.args)
    return [x for x in seen.values() if x.op == "symbol"]


def identity(x: Any) -> Any:
    """A dictionary key for an attribute that may hold expressions, whose own hash would fix them."""
    if type(x) is int:
        return x
    if isinstance(x, Expression):
        return (Expression, x.serial)
    if isinstance(x, (tuple, list)):
        return tuple(map(identity, x))
    return (float, x.hex()) if isinstance(x, float) else x


def number(x: Any) -> Any:
    """`x` as an int, a float or an expression; None if it is no number."""
    if type(x) is int or type(x) is float:
        return x
    if isinstance(x, Expression):
        return x.value if x.symbols.is_over and _is_foreign(x) else x
    if isinstance(x, (int, float)):
        return int(x) if isinstance(x, int) else float(x)
    return x.item() if isinstance(x, sys.modules["numpy"].generic) else None


def _is_foreign(x: Expression) -> bool:
    """Whether something such as an `lru_cache` has brought it from an earlier trace into this one."""
    return getattr(_native.current_tracing(), "symbols", x.symbols) is not x.symbols


def _arithmetic(op: str, function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def forward(self: Any, other: Any) -> Any:
        return real_operation(op, function, self, other)

    return forward, lambda self, other: real_operation(op, function, other, self)


def after_fixing(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def forward(self: Any, other: Any) -> Any:
        return NotImplemented if number(other) is None else function(self.fix(), other)

    return forward, lambda self, other: function(other, self.fix())


def real_operation(op: str, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    left, right = number(left), number(right)
    if left is None or right is None:
        return NotImplemented
    if not (isinstance(left, Expression) or isinstance(right, Expression)):
        return function(left, right)
    symbols = (left if isinstance(left, Expression) else right).symbols
    # Where the runtime would give inf or NaN, Python raises an error, or gives a complex number.
    if op == "div" and isinstance(right, Expression) and _is_users_doing():
        bool(right)
    elif op == "pow" and isinstance(left, Expression) and _is_users_doing():
        if not (type(right) is int and right >= 0 or left > 0):
            return function(left.fix(), right.fix() if isinstance(right, Expression) else right)
    return symbols.intern(Real, op, (left, right), function(example(left), example(right)))


class Real(Expression):
    """A float, or an int operand of arithmetic, that may differ on every call without a new plan."""

    __slots__ = ()

    # `isinstance(x, float)` must answer as it does in an eager call. C code is not deceived: it goes through
    # `__float__`, which guards.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def fix(self) -> Any:
        self.symbols.assume("is", self, self.value, True)
        return self.value

    __add__, __radd__ = _arithmetic("add", operator.add)
    __sub__, __rsub__ = _arithmetic("sub", operator.sub)
    __mul__, __rmul__ = _arithmetic("mul", operator.mul)
    __truediv__, __rtruediv__ = _arithmetic("div", operator.truediv)
    __pow__, __rpow__ = _arithmetic("pow", operator.pow)
    __floordiv__, __rfloordiv__ = after_fixing(operator.floordiv)
    __mod__, __rmod__ = after_fixing(operator.mod)

    def __neg__(self) -> Any:
        return self * -1


def forward_to_value(kind: type[Expression], names: str) -> None:
    """Gives a kind of expression these attributes of a plain number, each at the price of a guard."""
    for name in names.split():
        setattr(kind, name, property(lambda self, name=name: getattr(self.fix(), name)))  # type: ignore[misc]


forward_to_value(Real, "as_integer_ratio conjugate hex imag is_integer real")
