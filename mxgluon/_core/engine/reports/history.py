"""Why a function was traced again, found by comparing the call with those that were traced before."""

from __future__ import annotations

import collections
import reprlib
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .... import _native
from ...graph import Dim, Expression, Guard
from ...graph.symbolic import OPERATIONS, evaluate, user_line
from ..context import current_context
from ..objects.tree import children
from ..tracing.tracing import Traced

_MOST_KEPT = 128  # as many as the native cache keeps
_REPEATS_TO_WARN = 8

# How each operation is written, and what joins its operands.
_TERMS_SHOWN = 5
_SPELLINGS = {
    "sum": ("({})", " + "),
    "add": ("({})", " + "),
    "sub": ("({})", " - "),
    "div": ("({})", " / "),
    "pow": ("({})", " ** "),
    "floordiv": ("({})", " // "),
    "mod": ("({})", " % "),
    "product": ("{}", " * "),
    "mul": ("{}", " * "),
    "min": ("min({})", ", "),
    "max": ("max({})", ", "),
}
# How each relation is written when it is false, and when it is true.
_RELATIONS = {"eq": ("!=", "=="), "is": ("!=", "=="), "lt": (">=", "<"), "le": (">", "<=")}


class _Cause(NamedTuple):
    subject: str  # the same each time that the same thing changes
    text: str


class _Call:
    """What selected one trace. It holds no argument, only descriptions."""

    def __init__(
        self, arguments: dict[str, Any], roles: Sequence[Any], traced: Traced, state: Mapping[str, str]
    ) -> None:
        tracing = traced.tracing
        self.guards = list(tracing.symbols.guards.values())
        self.sizes, self.reals = tracing.sizes, tracing.reals
        self.names: dict[Any, str] = dict(tracing.names)  # by role
        self.facts = {
            "recording (autograd.record)": str(_native.is_recording()),
            "training mode": str(_native.is_training()),
            "NumPy shape mode": str(_native.is_np_shape()),
            "NumPy array mode": str(_native.is_np_array()),
            "the default device": str(current_context()),
            "the list of arguments": f"({', '.join(arguments)})",
        }
        remaining = iter(roles)
        for name, argument in arguments.items():
            self._describe(name, argument, remaining)
        self.facts = {**self.facts, **{path: text for path, text in state.items() if path not in arguments}}
        for value, array in zip(
            tracing.inputs[traced.arguments :], tracing.arrays[traced.arguments :], strict=True
        ):
            if tracing.recording:
                self.facts[f"whether {value.name or 'a captured array'} needs a gradient"] = str(
                    array._requires_grad
                )

    def _describe(self, name: str, x: Any, roles: Iterator[Any]) -> None:
        self.facts[f"the type of {name}"] = (
            f"{type(x).__module__.split('._')[0]}.{type(x).__name__}".removeprefix("builtins.")
        )
        if (items := children(x)) is not None:
            keys = list(x) if isinstance(x, dict) else range(len(items))
            self.facts[f"the {'keys' if isinstance(x, dict) else 'length'} of {name}"] = str(
                keys if isinstance(x, dict) else len(keys)
            )
            for key, item in zip(keys, items, strict=True):
                self._describe(f"{name}[{key!r}]", item, roles)
        elif (role := next(roles, None)) is None:
            if not hasattr(x, "__dict__") and not hasattr(x, "__slots__"):  # Else the state's facts tell.
                self.facts[f"the argument {name}"] = reprlib.repr(x)
        elif (first := self.names.setdefault(role, name)) and role[0] == "array":
            self.facts[f"the dtype of {name}"] = str(x._dtype)
            self.facts[f"the rank of {name}"] = str(x.ndim)
            self.facts[f"the device of {name}"] = str(x.context)
            self.facts[f"the array passed as {name}"] = (
                "one of its own" if first == name else f"that of {first}"
            )
            if _native.is_recording():
                self.facts[f"whether {name} needs a gradient"] = str(x._requires_grad)

    def changes_since(self, old: _Call) -> list[_Cause]:
        return [
            _Cause(name, f"{name} changed from {old.facts[name]} to {value}")
            for name, value in self.facts.items()
            if old.facts.get(name, value) != value
        ]

    def _symbol(self, x: Any) -> tuple[str, Any]:
        """The name of a symbol of an earlier trace, and its value in this call."""
        if x.op == "open":
            return repr(x), x.value
        if type(x) is not Dim:
            return self.names["real", x.args[0]], self.reals[x.args[0]]
        value, (source, index) = self.sizes[x.symbols.slots[x.serial]], x.args
        if source >= 0:
            return f"{self.names['array', source]}.shape[{index}]", value
        return self.names["size", index] if source == -1 else "a size that depends on data", value

    def _text(self, x: Any, levels: int = 6) -> str:
        """Only the outer levels: a size that is used twice in each step doubles its text each time."""
        if type(x) is tuple:  # a weighted term of a sum
            return f"{x[0]} * " * (x[0] != 1) + self._text(x[1], levels)
        if not issubclass(type(x), Expression):
            return repr(x)
        if x.op in ("symbol", "open"):
            return self._symbol(x)[0]
        if not levels:
            return "..."
        neutral, (form, sign) = {"sum": 0, "product": 1}.get(x.op), _SPELLINGS[x.op]
        shown = [arg for arg in x.args if type(arg) is not int or arg != neutral]
        texts = [self._text(arg, levels - 1) for arg in shown[:_TERMS_SHOWN]]
        return form.format(sign.join(texts + ["..."] * (len(shown) > _TERMS_SHOWN)))

    def breach_of(self, guard: Guard) -> _Cause | None:
        symbols: dict[str, Any] = {}

        def value_of(symbol: Any) -> Any:
            name, value = self._symbol(symbol)
            if symbol.op == "symbol":
                symbols[name] = value
            return value

        try:
            left, right = evaluate(guard.left, value_of), evaluate(guard.right, value_of)
            if OPERATIONS[guard.relation](left, right) == guard.outcome:
                return None
        except (LookupError, ArithmeticError, TypeError):  # It means nothing for this call.
            return None
        now = " and ".join(f"{name} is {value}" for name, value in symbols.items())
        relation = _RELATIONS[guard.relation][guard.outcome]
        assumed = f"{self._text(guard.left)} {relation} {self._text(guard.right)}"
        return _Cause(guard.line, f"the guard {assumed} from {guard.line} failed, as {now}")


def warn(message: str) -> None:
    """A `RuntimeWarning` at the user's line."""
    frame, level, line = sys._getframe(), 1, user_line()
    while frame.f_back and f"{frame.f_code.co_filename}:{frame.f_lineno}" != line:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


class History:
    """The compilations of one block. `names` are those of its positional arguments."""

    def __init__(self, title: str, names: Sequence[str]) -> None:
        self.title, self.names = title, names
        self.compilations = 0
        self.cause: str | None = None  # of the last recompilation
        self._calls: collections.deque[_Call] = collections.deque(maxlen=_MOST_KEPT)
        self._pending: _Cause | None = None
        self._repeats: collections.Counter[str] | None = collections.Counter()  # None once it has warned

    def invalidate(self, change: str) -> None:
        """Notes that every trace was dropped."""
        if self._calls:
            self._pending = _Cause(change, change)
        self._calls.clear()

    def add(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        roles: Sequence[Any],
        traced: Traced,
        state: Mapping[str, str],
    ) -> None:
        """Notes a compilation. `state` describes the Python state that it depends on, by path."""
        names = [*self.names, *(f"args[{i}]" for i in range(len(self.names), len(args)))]
        positional = {name + "'" * (name in kwargs): x for name, x in zip(names, args, strict=False)}
        call = _Call({**positional, **kwargs}, roles, traced, state)
        causes = [self._pending] if self._pending else self._causes(call)
        self._pending = None
        self._calls.append(call)
        self.compilations += 1
        if causes:
            self.cause = "; ".join(cause.text for cause in causes[:4]) + "; and more" * (len(causes) > 4)
            self._warn_if_repeated(causes[0].subject)

    def stop_warning(self) -> None:
        self._repeats = None

    def _causes(self, call: _Call) -> list[_Cause]:
        if not self._calls:
            return []
        candidates = [(call.changes_since(old), old) for old in reversed(self._calls)]
        changes, nearest = min(candidates, key=lambda candidate: len(candidate[0]))
        breach = None if changes else next(filter(None, map(call.breach_of, nearest.guards)), None)
        text = "the earlier trace had left the cache, or the Python state that it read has changed"
        return changes or [breach or _Cause(text, text)]

    def _warn_if_repeated(self, subject: str) -> None:
        if self._repeats is None:
            return
        if len(self._repeats) > _MOST_KEPT:
            self._repeats = collections.Counter(dict(self._repeats.most_common(_MOST_KEPT // 2)))
        self._repeats[subject] += 1
        if self._repeats[subject] < _REPEATS_TO_WARN:
            return
        self._repeats = None
        warn(
            f"{self.title} keeps recompiling ({self.compilations} compilations so far), this time because "
            f"{self.cause}. See its explain()."
        )

    def __str__(self) -> str:
        if self.cause is None:
            return "Compiled once."
        return f"Compiled {self.compilations} times, last because {self.cause}."
