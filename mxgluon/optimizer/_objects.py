"""An optimizer's attributes and its schedule as data, and the way back.

A schedule may wrap others, in attributes, containers, closures or partials, and each may have a state.
Loading gives that to the program's own objects. Where they are missing or of another class, an `LRScheduler`
that is all data is made anew. Its class is found by name among those that are defined; nothing is imported.
"""

from __future__ import annotations

import collections
import copy
import dis
import enum
import functools
import io
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy

from .. import lr_scheduler
from .._core.engine import Array, leaves
from .._core.engine.objects.holdings import CONTAINERS, cells_of, globals_of, holdings, is_users, package_of
from .._core.errors import MXNetError
from ..lr_scheduler import LRScheduler
from ..random import _generator_state, _is_generator, _set_generator_state
from .optimizer import Optimizer

# They tie an optimizer to the running program's objects.
_NOT_SAVED = "param_dict", "sym_info"
_MISSING: Any = object()
_OBJECT_KEY = "<object>"
BUILT_IN, USERS = "built in", "user's"


class StateError(MXNetError, ValueError):
    """Saved states that cannot be read, or do not fit."""


class Described(NamedTuple):
    """An object that is no data."""

    kind: str  # the name of its class
    origin: str | None  # BUILT_IN or USERS, if `parts` are all there is to it
    parts: dict[str, Any] | None  # None for what is the program's to make again, such as a logger


def _is_data(x: Any) -> bool:
    if isinstance(x, (numpy.ndarray, numpy.generic)) and not isinstance(x, str):
        return x.dtype.kind in "biuf" or x.dtype.name == "bfloat16"
    return x is None or isinstance(x, (int, float, str, Array))


def _is_ours(x: Any) -> bool:
    """Whether it is a block, a trainer, a metric or the like, which has a life apart from the schedule."""
    return not isinstance(x, (LRScheduler, Optimizer, Array)) and any(
        kind.__module__.startswith("mxgluon.") for kind in type(x).__mro__
    )


def _is_schedule(x: Any) -> bool:
    """Whether a schedule may be calling it, or drawing from it."""
    is_callable = callable(x) and is_users(x) and not _is_ours(x)
    return is_callable or isinstance(x, (LRScheduler, Optimizer)) or _is_generator(x)


def _is_helper(x: Any, owner: Any) -> bool:
    """Whether it is a record in which `owner` may keep a state: one of its author's, that holds no model.

    Of our objects it may hold only metrics.
    """
    is_near = isinstance(x, types.SimpleNamespace) or (is_users(x) and package_of(x) == package_of(owner))
    if not is_near or _is_ours(x) or isinstance(x, enum.Enum):
        return False
    return not any(_is_ours(y) and not hasattr(y, "get_name_value") for y in holdings(x).values())


def _rebound(function: types.FunctionType) -> set[str]:
    """The variables that a function declares `nonlocal` and assigns to."""
    stored = {x.argval for x in dis.get_instructions(function) if x.opname == "STORE_DEREF"}
    return stored & cells_of(function).keys()


def _parts(x: Any) -> dict[str, Any]:
    """What may hold a state of `x`."""
    held = holdings(x)
    if not isinstance(x, (types.FunctionType, types.MethodType, functools.partial)):
        return {name: y for name, y in held.items() if not (isinstance(x, Optimizer) and name in _NOT_SAVED)}
    # A function captures much that is the program's, so only schedules and counters count.
    parts = {}
    if isinstance(x, types.FunctionType):
        for name in held.keys() & cells_of(x):
            items = holdings(held[name]).values() if type(held[name]) in (list, dict) else ()
            if name in _rebound(x) or (items and all(isinstance(y, numbers.Real) for y in items)):
                parts[name] = held.pop(name)
        parts |= {name: held.pop(name) for name, y in vars(x).items() if name in held and _is_data(y)}
        for name, found in globals_of(x).items():
            if getattr(found, "__globals__", x.__globals__) is x.__globals__:  # no other module's function
                held.setdefault(name, found)
    for name, value in held.items():
        schedules = [y for y in leaves(value) if _is_schedule(y) or (name == "self" and _is_helper(y, y))]
        parts |= {f"{name}.{i}": y for i, y in enumerate(schedules)}
    return dict(sorted(parts.items()))


def _keys(mapping: Any) -> dict[Any, Any]:
    """The keys of a dict, by what stands for each in a file: itself, its name in an enum, or its place."""
    return {
        (_OBJECT_KEY, key.name if isinstance(key, enum.Enum) else i)
        if not all(map(_is_data, leaves(key)))
        else key: key
        for i, key in enumerate(mapping)
    }


def describe(x: Any, owner: Any = None, seen: set[int] | None = None) -> Any:
    """`x`, with a `Described` for each object in it that is no data."""
    seen = set() if seen is None else seen
    if _is_data(x):
        return x
    if isinstance(x, dict):
        return {saved: describe(x[key], owner, seen) for saved, key in _keys(x).items()}
    if isinstance(x, collections.deque):
        return collections.deque((describe(y, owner, seen) for y in x), x.maxlen)
    if isinstance(x, (tuple, list)):
        return (tuple if isinstance(x, tuple) else list)(describe(y, owner, seen) for y in x)
    if isinstance(x, (set, frozenset)) and all(map(_is_data, leaves(list(x)))):
        return set(x)
    kind = type(x).__name__
    if isinstance(x, enum.Enum) and x.name in type(x).__members__:
        return Described(kind, None, {"name": x.name})
    if _is_generator(x):
        return Described(kind, None, {"state": _generator_state(x)})
    if isinstance(x, Iterator) and not isinstance(x, io.IOBase) and not isinstance(owner, Optimizer):
        return Described("iterator", None, None)
    if id(x) in seen or not (_is_schedule(x) or _is_helper(x, owner)):
        return Described(kind, None, None)
    seen.add(id(x))
    parts = {name: describe(y, x, seen) for name, y in _parts(x).items()}
    return Described(kind, BUILT_IN if package_of(x) == "mxgluon" else USERS, parts)


def from_version_1(kind: str, attributes: dict[str, Any]) -> Described:
    """That kept a schedule's class and those attributes that are data, which is all that ours have."""
    known = getattr(lr_scheduler, kind) if kind in lr_scheduler.__all__ and kind != "LRScheduler" else None
    sample = known and known([1] if known is lr_scheduler.MultiFactorScheduler else 1)
    return Described(
        kind, BUILT_IN if sample and vars(sample).keys() == attributes.keys() else None, attributes
    )


def _subclasses(base: Any) -> set[Any]:
    return {kind for child in base.__subclasses__() for kind in (child, *_subclasses(child))}


def name_of(x: Any) -> str:
    return "none" if x is None or x is _MISSING else x.kind if isinstance(x, Described) else type(x).__name__


class Restoring:
    """Collects the changes that bring objects to their saved state, so that on an error none is made."""

    def __init__(self) -> None:
        self._changes: list[Callable[[], Any]] = []

    def apply(self) -> None:
        for change in self._changes:
            change()

    def schedule(self, optimizer: Any, saved: Described) -> None:
        own = optimizer.lr_scheduler
        new = self.value(_MISSING if own is None else own, saved, "lr_scheduler")
        self._assign(optimizer, "lr_scheduler", own, new, "optimizer")

    def attributes(self, own: Any, parts: dict[str, Any], where: str, is_new: bool = False) -> None:
        present = _parts(own)
        for name, saved in parts.items():
            old = present.get(name, _MISSING)
            # Whatever has no state is made by the program, perhaps only on first use.
            is_stateless = isinstance(saved, Described) and not saved.parts and saved.kind != "iterator"
            if is_stateless and not is_new and (old is None or old is _MISSING):
                continue
            if (new := self.value(old, saved, f"{where}.{name}")) is not old:
                self._assign(own, name, old, new, where)

    def _assign(self, own: Any, name: str, old: Any, new: Any, where: str) -> None:
        change: Callable[[], Any]
        if isinstance(own, types.FunctionType) and name in _rebound(own):
            change = functools.partial(setattr, cells_of(own)[name], "cell_contents", new)
        elif isinstance(own, types.FunctionType) and _is_data(new) and name.isidentifier():
            change = functools.partial(vars(own).__setitem__, name, new)
        elif isinstance(own, (types.FunctionType, types.MethodType, functools.partial)):
            held = holdings(own).get(name)
            if type(held) not in (list, dict) or type(new) is not type(held):
                raise _mismatch(f"{where}.{name}", old, new)
            change = functools.partial(_refill, held, new)
        elif isinstance(getattr(type(own), name, None), types.MemberDescriptorType):
            change = functools.partial(object.__setattr__, own, name, new)
        elif hasattr(own, "__dict__"):
            change = functools.partial(vars(own).__setitem__, name, new)
        else:
            raise _mismatch(f"{where}.{name}", old, new)
        self._changes.append(change)

    def value(self, own: Any, saved: Any, where: str) -> Any:
        """What takes the place of `own`, which may be `own` itself."""
        if isinstance(saved, Described):
            return self._object(own, saved, where)
        if isinstance(saved, Array) and isinstance(own, Array):
            return saved.as_in_context(own.context)  # type: ignore[attr-defined]
        if not isinstance(saved, (tuple, list, dict, collections.deque)):
            # A member of an enum that is also a number or a text was saved as that.
            members = type(own).__members__.values() if isinstance(own, enum.Enum) else ()
            return next((x for x in members if x == saved), saved)
        if isinstance(saved, dict):
            saved = _with_own_keys(own, saved, where)
        present = holdings(own) if isinstance(own, CONTAINERS) else {}
        items = {
            key: self.value(present.get(key, _MISSING), x, f"{where}[{key!r}]")
            for key, x in holdings(saved).items()
        }
        if isinstance(saved, dict):  # A subclass, such as a defaultdict, keeps its kind.
            return _refill(copy.copy(own), items) if isinstance(own, dict) else items
        if isinstance(saved, collections.deque):
            return collections.deque(items.values(), saved.maxlen)
        is_named = hasattr(own, "_fields") and len(own) == len(items)
        return own._make(items.values()) if is_named else type(saved)(items.values())

    def _object(self, own: Any, saved: Described, where: str) -> Any:
        if saved.kind == "iterator":
            raise StateError(
                f"{where} is an iterator, whose position cannot be saved. Compute the rate from num_update, "
                "or keep a count."
            )
        if saved.parts is None and own is not _MISSING:
            return own
        if saved.parts is not None and name_of(own) == saved.kind:
            if isinstance(own, enum.Enum):
                if (name := str(saved.parts.get("name"))) not in type(own).__members__:
                    raise StateError(f"the saved {where} is {name}, which {saved.kind} does not have")
                return type(own)[name]
            if _is_generator(own):
                state = saved.parts.get("state")
                try:
                    _set_generator_state(copy.deepcopy(own), state)
                except ValueError as error:
                    raise StateError(f"{where}: {error}") from None
                self._changes.append(functools.partial(_set_generator_state, own, state))
            else:
                self.attributes(own, saved.parts, where)
            return own
        kinds = [
            kind
            for kind in _subclasses(LRScheduler)
            if kind.__name__ == saved.kind
            and saved.origin == (BUILT_IN if kind.__module__ == lr_scheduler.__name__ else USERS)
        ]
        if saved.parts is None or len(kinds) != 1:
            raise _mismatch(where, own, saved)
        new = object.__new__(kinds[0])
        self.attributes(new, saved.parts, where, is_new=True)
        return new


def _with_own_keys(own: Any, saved: dict[Any, Any], where: str) -> dict[Any, Any]:
    """`saved`, with the keys that are objects taken from `own`. Entries that it makes on first use go."""
    objects = {key for key in saved if isinstance(key, tuple) and key[:1] == (_OBJECT_KEY,)}
    if not objects:
        return saved
    if not isinstance(own, dict):
        raise _mismatch(where, own, Described("dict with objects as keys", None, None))
    keys = _keys(own)
    return {keys.get(key, key): x for key, x in saved.items() if key in keys or key not in objects}


def _refill(container: Any, items: Any) -> Any:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(items)
    return container


def _mismatch(where: str, own: Any, saved: Any) -> StateError:
    return StateError(
        f"the saved {where} is a {name_of(saved)}, but the one here is {name_of(own)}, and a file cannot "
        "make one. Give the optimizer the schedule that the saved run had, and then load the states."
    )
