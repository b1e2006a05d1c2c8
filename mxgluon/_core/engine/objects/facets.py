"""The ways in which a Python object holds others: how each is read, changed, and checked natively."""

from __future__ import annotations

import array
import collections
import contextvars
import enum
import functools
import gc
import operator
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy

from ..context import Context
from .code import Author, author_of

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "nothing"})()
Contents = dict[Any, Any]
_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...), Context})
_HEAP_TYPE = 1 << 9


class Singular:
    """An object that no other can stand for, such as a block. Guards compare it by identity."""

    _unwatched_names: ClassVar[frozenset[str]] = frozenset()  # the attributes that only the engine uses


class Call(NamedTuple):
    """A step that changes or builds an object. An argument that is a `Call` is made first."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self) -> Any:
        return self.function(*(x() if type(x) is Call else x for x in self.arguments))


def call(function: Callable[..., Any], *arguments: Any) -> Call:
    return Call(function, arguments)


def run(edits: Iterable[Call]) -> None:
    for edit in list(edits):
        edit()


def is_plain(x: Any) -> bool:
    """Whether `x` never changes, and any equal value stands for it."""
    kind = type(x)
    if kind is tuple or kind is frozenset:
        return are_plain(x)
    return kind in _SCALARS or issubclass(kind, (numpy.number, numpy.bool_, numpy.str_, numpy.dtype))


def are_plain(values: Collection[Any]) -> bool:
    return _SCALARS.issuperset(map(type, values)) or all(map(is_plain, values))


def is_same(a: Any, b: Any) -> bool:
    """As `are_equal` in csrc/python/guards.cc, for plain values; otherwise identity."""
    if a is b or type(a) is not type(b) or not (is_plain(a) and is_plain(b)):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(is_same, a, b))
    return a.hex() == b.hex() if isinstance(a, float) else bool(a == b)


def hidden(part: Any) -> str:
    """A part of a path that tells it from others, and is not shown to users."""
    return f"\0{part}\0"


def _is_identical(old: Contents, new: Contents) -> bool:
    """The usual case, at C's speed."""
    return (
        len(old) == len(new) and all(map(operator.is_, old.values(), new.values())) and list(old) == list(new)
    )


def changed_keys(old: Contents, new: Contents) -> list[Any]:
    if _is_identical(old, new):
        return []
    found = [key for key, value in new.items() if not is_same(old.get(key, ABSENT), value)]
    return found + [key for key in old if key not in new]


class Facet:
    """One way of holding. It has no state, and serves any object of the type that it was made for."""

    check = "computed"  # the kind of native check; see csrc/python/guards.h
    is_named = False  # whether code gets at its keys by name, so that only those it names matter
    is_constant = False  # whether the same object always holds the same
    view: Callable[[Any], Any] | None = None  # makes what the native check reads, if that is not the object

    def read(self, holder: Any) -> Contents:
        raise NotImplementedError

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        """The steps that give `new` to a holder that has `old`."""
        raise NotImplementedError

    def differs(self, old: Contents, new: Contents) -> bool:
        return bool(changed_keys(old, new))

    def reader(self, key: Any) -> Any:
        """The key as the native check takes it."""
        return key

    def step(self, key: Any) -> str:
        """How a path goes on to this key."""
        return f".{key}"


class Attributes(Facet):
    """The dict of an instance, a class or a module."""

    check, is_named = "attributes", True

    def __init__(self, ignored: frozenset[str] = frozenset()) -> None:
        self.ignored = ignored

    def read(self, holder: Any) -> Contents:
        return {key: x for key, x in vars(holder).copy().items() if key not in self.ignored}

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        is_class = issubclass(type(holder), type)
        put, drop = (type.__setattr__, type.__delattr__) if is_class else (dict.__setitem__, _discard)
        target = holder if is_class or type(holder) is dict else call(vars, holder)
        for key in changed_keys(old, new):
            yield call(put, target, key, new[key]) if key in new else call(drop, target, key)


def _discard(items: dict[Any, Any], key: Any) -> None:
    dict.pop(items, key, None)


class Globals(Attributes):
    """The dict in which a function finds its globals."""

    check = "names"

    def read(self, holder: Any) -> Contents:
        return dict.copy(holder)

    def step(self, key: Any) -> str:
        return key


class Items(Facet):
    """Those of a dict, without any methods that a subclass has put around them."""

    check = "items"

    def __init__(self, kind: type) -> None:
        self.base: Any = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
        if self.base is not dict:  # It keeps its order apart from the dict that it is built on.
            self.view = dict if kind is self.base else self.read

    def read(self, holder: Any) -> Contents:
        return dict.copy(holder) if type(holder) is dict else dict(self.base.items(holder))

    def differs(self, old: Contents, new: Contents) -> bool:
        return super().differs(old, new) or list(old) != list(new)

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        if list(new)[: len(old)] != list(old):
            yield call(self.base.clear, holder)
            old = {}
        for key in changed_keys(old, new):
            yield call(self.base.__setitem__, holder, key, new[key])

    def step(self, key: Any) -> str:
        return f"[{key!r}]"


class Sequence(Facet):
    """The items of a list, a tuple or a deque, by position."""

    check = "sequence"

    def __init__(self, base: Any) -> None:
        self.base, self.is_constant = base, base is tuple
        if base is collections.deque:
            self.view = tuple

    def read(self, holder: Any) -> Contents:
        return dict(enumerate(self.base.__iter__(holder)))

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        if len(new) < len(old) or (self.base is collections.deque and old):
            yield call(self.base.clear, holder)
            old = {}
        for i in changed_keys(old, new):
            put = (self.base.__setitem__, holder, i) if i < len(old) else (self.base.append, holder)
            yield call(*put, new[i])

    def step(self, key: Any) -> str:
        return f"[{key}]"


class Members(Sequence):
    """Those of a set, in the order in which it gives them."""

    def __init__(self, base: Any) -> None:
        self.base, self.is_constant, self.view = base, base is frozenset, tuple

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        if self.differs(old, new):
            yield call(set.clear, holder)
            yield call(set.update, holder, tuple(new.values()))


class Objects(Sequence):
    """Those of a NumPy array of objects."""

    def __init__(self) -> None:
        self.view = lambda holder: tuple(holder.flat)

    def read(self, holder: Any) -> Contents:
        return dict(enumerate(holder.flat))

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        for i in changed_keys(old, new):
            yield call(operator.setitem, holder, numpy.unravel_index(i, holder.shape), new[i])


class Computed(Facet):
    """What some functions of the object give. `write(holder, key, value)` changes one, if any can be."""

    def __init__(
        self,
        readers: Mapping[str, Callable[[Any], Any]],
        write: Callable[[Any, str, Any], Call] | None = None,
        *,
        is_named: bool = False,
        is_constant: bool = False,
    ) -> None:
        self.readers, self._write, self.is_named, self.is_constant = readers, write, is_named, is_constant

    def read(self, holder: Any) -> Contents:
        contents = {}
        for key, reader in self.readers.items():
            try:
                contents[key] = reader(holder)
            except (AttributeError, LookupError, ValueError, ReferenceError):  # It is empty.
                pass
        return contents

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        for key in changed_keys(old, new) if self._write else ():
            assert self._write is not None
            yield self._write(holder, key, new.get(key, ABSENT))

    def reader(self, key: Any) -> Any:
        return self.readers[key]

    def step(self, key: Any) -> str:
        return f".{key}" if self.is_named else hidden(key)


class Closure(Computed):
    """A function's cells and defaults, which matter once it runs."""

    def __init__(self, function: Any) -> None:
        readers: dict[str, Any] = _getters("__defaults__", "__kwdefaults__")
        for i, name in enumerate(function.__code__.co_freevars):
            readers[name] = functools.partial(_cell_of, i)
        super().__init__(readers, is_constant=True)


def _cell_of(index: int, function: Any) -> Any:
    return function.__closure__[index]


class Buffer(Facet):
    """The bytes of a NumPy array, or the like."""

    check = "buffer"

    def read(self, holder: Any) -> Contents:
        return {
            "bytes": numpy.ndarray.tobytes(holder) if isinstance(holder, numpy.ndarray) else bytes(holder)
        }

    def edits(self, holder: Any, old: Contents, new: Contents) -> Iterator[Call]:
        if old != new:
            yield call(_refill, holder, new["bytes"])

    def step(self, key: Any) -> str:
        return ""


def _refill(holder: Any, data: bytes) -> None:
    if isinstance(holder, numpy.ndarray):
        holder[...] = numpy.frombuffer(data, holder.dtype).reshape(holder.shape)
    else:
        holder[:] = array.array(holder.typecode, data) if isinstance(holder, array.array) else data


def _getters(*names: str) -> dict[str, Any]:
    return {name: operator.attrgetter(name) for name in names}


def _write_cell(cell: Any, key: str, value: Any) -> Call:
    return call(delattr, cell, key) if value is ABSENT else call(setattr, cell, key, value)


def _slots(kind: type) -> Computed | None:
    members = {
        name: member
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }

    def write(holder: Any, key: str, value: Any) -> Call:
        member = members[key]
        return call(member.__delete__, holder) if value is ABSENT else call(member.__set__, holder, value)

    readers = {name: member.__get__ for name, member in members.items()}
    return Computed(readers, write, is_named=True) if members else None


def _parts(*names: str) -> Computed:
    return Computed(_getters(*names), is_constant=True)


def _referent(x: Any) -> Any:
    return x.__repr__.__self__ if isinstance(x, weakref.ProxyTypes) else gc.get_referents(x)[0]


_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_BY_BASE: dict[Any, Facet] = {
    list: Sequence(list),
    tuple: Sequence(tuple),
    collections.deque: Sequence(collections.deque),
    set: Members(set),
    frozenset: Members(frozenset),
    slice: _parts("start", "stop", "step"),
    types.CellType: Computed(_getters("cell_contents"), _write_cell),
    types.FunctionType: _parts("__code__"),
    types.MethodType: _parts("__self__", "__func__"),
    types.BuiltinMethodType: _parts("__self__", "__name__"),
    functools.partial: _parts("func", "args", "keywords"),
    property: _parts("fget", "fset"),
    (staticmethod, classmethod): _parts("__func__"),
    weakref.ref: Computed({"referent": weakref.ref.__call__}),
    (*weakref.ProxyTypes, types.MappingProxyType, *_VIEWS): Computed(
        {"referent": _referent}, is_constant=True
    ),
    contextvars.ContextVar: Computed(
        {"value": contextvars.ContextVar.get},
        lambda variable, _, x: call(id, variable) if x is ABSENT else call(variable.set, x),
    ),
    (bytearray, array.array): Buffer(),
}


def _emptiness(function: Any) -> Computed:
    """Tells that an `lru_cache` has been cleared, from its oldest entry. Further entries change nothing."""
    entries = [x for x in gc.get_referents(function) if type(x) is dict and x is not vars(function)][-1]
    oldest = next(iter(entries.values()), ABSENT)

    def change(x: Any) -> str | None:
        return None if x is function and next(iter(entries.values()), ABSENT) is oldest else "other entries"

    return Computed({"entries": change})


_LAYOUT = Computed(_getters("shape", "dtype"))
_LENGTH = Computed({"length": len})
_PLAIN_BYTES = Computed({"bytes": numpy.ndarray.tobytes}, lambda x, _, data: call(_refill, x, data))
_THREAD = Computed(_getters("__dict__"))
_CLASS_CACHES = frozenset({"__slotnames__", "__annotations__", "__annotations_cache__", "_abc_impl"})


def is_followed(kind: type) -> bool:
    """Whether a class's own attributes are settings that code may read."""
    return bool(kind.__flags__ & _HEAP_TYPE) and author_of(kind.__module__) in (Author.USER, Author.LAYER)


def facets_of(x: Any) -> list[Facet]:
    """All the ways in which `x` holds what a watch follows. With none, only its identity counts."""
    kind = type(x)
    if issubclass(kind, type):
        return [Attributes(_CLASS_CACHES)] if is_followed(x) and not issubclass(x, enum.Enum) else []
    if issubclass(kind, types.ModuleType):
        return []  # A watch has its dict among the globals.
    if issubclass(kind, Singular):
        return [Attributes(x._unwatched_names), *filter(None, [_slots(kind)])]
    if issubclass(kind, numpy.ndarray):
        if not x.flags.writeable and (x.base is None or issubclass(kind, numpy.memmap)):
            return []
        if x.dtype.kind == "O":
            return [_LAYOUT, Objects()]
        return [_LAYOUT, Buffer() if x.dtype.kind in "biufc" else _PLAIN_BYTES]
    if issubclass(kind, threading.local):
        return [_THREAD]
    is_container = issubclass(kind, (dict, list, tuple))
    if issubclass(kind, enum.Enum) or (
        not is_container and author_of(kind.__module__) in (Author.ENGINE, Author.QUIET)
    ):
        return []
    facets = [facet for base, facet in _BY_BASE.items() if issubclass(kind, base)]
    if issubclass(kind, dict):
        facets.append(Items(kind))
    if kind is types.FunctionType:
        facets.append(Closure(x))
    elif kind is functools._lru_cache_wrapper:
        facets.append(_emptiness(x))
    elif kind.__name__ in ("cython_function_or_method", "fused_cython_function"):
        return []
    if kind.__dictoffset__ and vars(x) is not x:
        facets.append(Attributes())
    return facets + ([slots] if (slots := _slots(kind)) else [])


def outline_of(x: Any, at_least: int) -> Computed | None:
    """The length or the layout of a built-in container or a NumPy array, if it has so many items."""
    if type(x) is numpy.ndarray:
        return _LAYOUT if x.size >= at_least else None
    return _LENGTH if type(x) in (list, tuple, dict, set) and len(x) >= at_least else None


_BUILDABLE = (collections.OrderedDict, dict, list, set, types.SimpleNamespace, object)


def blank(x: Any) -> Call | None:
    """The step that makes an object of the type of `x` with nothing in it, if there is one."""
    kind: Any = type(x)
    if issubclass(kind, Singular) or hasattr(kind, "__del__") or kind is object:
        return None
    base = next(base for base in kind.__mro__ if "__new__" in vars(base) and _is_built_in(base.__new__))
    if issubclass(kind, collections.defaultdict):
        return call(_with_init, kind, collections.defaultdict, x.default_factory)
    if issubclass(kind, collections.deque):
        return call(_with_init, kind, collections.deque, (), x.maxlen)
    if base not in _BUILDABLE or (base is object and not kind.__flags__ & _HEAP_TYPE):
        return None
    if issubclass(kind, dict) and kind.__dictoffset__ and vars(x) is x:
        return call(_own_attributes, kind)
    return call(base.__new__, kind)


def _is_built_in(function: Any) -> bool:
    return type(function) is types.BuiltinFunctionType


def _with_init(kind: Any, base: Any, *arguments: Any) -> Any:
    made = base.__new__(kind)
    base.__init__(made, *arguments)
    return made


def _own_attributes(kind: Any) -> Any:
    made = dict.__new__(kind)
    object.__setattr__(made, "__dict__", made)
    return made


def make_tuple(kind: Any, items: Any) -> Any:
    """A tuple of this type, whatever arguments its own constructor takes."""
    return kind(items) if _is_built_in(kind.__new__) else tuple.__new__(kind, items)


def copied(x: Any, items: Mapping[Any, Any] | None = None) -> Any:
    """A shallow copy of a container or a plain object; with `items`, these in place of its own."""
    if isinstance(x, tuple):
        return make_tuple(type(x), list((items or {}).values()))
    step = blank(x)
    if step is None:
        raise TypeError(f"cannot make another {type(x).__name__}")
    made = step()
    for facet in facets_of(x):
        contents = facet.read(x) if items is None or facet.is_named else dict(items)
        run(facet.edits(made, {}, contents))
    return made
