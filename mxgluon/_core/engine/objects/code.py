"""Whose code a function is, and which names it uses."""

from __future__ import annotations

import dis
import enum
import functools
import itertools
import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any


class Author(enum.Enum):
    """How a watch treats a module's code and objects."""

    USER = enum.auto()  # its attributes and its globals are followed
    LAYER = enum.auto()  # ours, with settings that users change: only its attributes are
    LIBRARY = enum.auto()  # the same, while it works for one of those two
    ENGINE = enum.auto()  # nothing is, though it may call code that is
    QUIET = enum.auto()  # nothing is, nor anything that it calls


_LAYERS = re.compile(
    r"mxgluon\.(gluon\.(nn|rnn|loss|model_zoo|contrib|trainer)|optimizer|lr_scheduler|metric|io|_batches"
    r"|numpy\._complex)\b"  # A complex array holds two arrays.
)
# An operator is cached in eager calls too, so it may depend on nothing but its arguments. A back end
# is part of the compiler.
_OPERATORS = re.compile(
    r"mxgluon\._core\.(engine\.(op|state\.(watch|records)|tracing\.trac(er|ing))|graph\.(dim|symbolic)|partition)\b"
)
# What these keep are caches and reports. Like `print`, a report is made only while tracing.
_QUIET = frozenset(
    "_frozen_importlib _frozen_importlib_external _py_warnings abc bdb importlib inspect linecache logging "
    "pdb re traceback typing warnings".split()
)


@functools.lru_cache(maxsize=4096)
def author_of(module: Any) -> Author:
    """`module` is a `__name__` or a `__module__`."""
    if not isinstance(module, str):
        return Author.USER
    package = module.partition(".")[0]
    if package == "mxgluon":
        if _LAYERS.match(module):
            return Author.LAYER
        return Author.QUIET if _OPERATORS.match(module) else Author.ENGINE
    if package in _QUIET:
        return Author.QUIET
    return Author.LIBRARY if package in sys.stdlib_module_names or package == "numpy" else Author.USER


class Use(enum.IntEnum):
    """What code may do with a name. Each includes those whose bits it has."""

    NONE = 0
    STORE = 1
    APPEND = 3  # to the list that it names, which is then not read
    MEASURE = 5  # its length or its shape, but not its items
    CALL = 8  # as a method, so a list of the same name is none of its business
    READ = 15

    def joined(self, other: Use) -> Use:
        return self if self | other == self else other if self | other == other else Use.READ


_ATTRIBUTES = re.compile("(LOAD|STORE|DELETE)_(ATTR|METHOD|SUPER_ATTR)$|IMPORT_FROM")
_GLOBALS = re.compile("(LOAD|STORE|DELETE)_(GLOBAL|NAME|FROM_DICT_OR_GLOBALS)$")
_CELLS = re.compile("(LOAD|STORE|DELETE)_(DEREF|CLASSDEREF|FROM_DICT_OR_DEREF)$")
_SIMPLE_LOADS = re.compile("LOAD_(FAST|DEREF|GLOBAL|ATTR|CONST|SMALL_INT)|PUSH_NULL")
_CALLS = "PRECALL", "CALL", "CALL_FUNCTION"
_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_BY_TEXT = {"attrgetter", "methodcaller", "format", "__getattribute__", "__setattr__"}
_BY_ANY_NAME = {"vars", "dir", "eval", "__dict__", "__reduce_ex__", "__getattribute__", "__getstate__"}
_TEXT_METHODS = set(dir(str)) - set(dir(object)) - {"format", "split"}
_CHANGERS = frozenset(
    "add append appendleft clear discard extend fill insert pop popitem popleft remove reverse setdefault "
    "sort update".split()
)


def _words(constants: Sequence[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple):
            yield from _words(constant)
        elif isinstance(constant, str):
            yield from re.findall(r"[^\W\d]\w*", constant)


def _starts_with_operators(following: Sequence[dis.Instruction]) -> bool:
    """Whether they complete a call such as `getattr(F, name)`, which looks for no state."""
    first = next((step.argval for step in following if step.opname != "PUSH_NULL"), None)
    return (first[0] if isinstance(first, tuple) and first else first) in ("F", "nd", "np", "npx")


def _has_literal_name(following: Sequence[dis.Instruction]) -> bool:
    """Whether the call of `getattr` that these complete is as plain as `getattr(a.b, "name", default)`."""
    loads: list[Any] = []
    for step in following:
        if step.opname in _CALLS:
            count = step.arg or 0
            return len(loads) == count > 1 and isinstance(loads[1], str)
        if not _SIMPLE_LOADS.match(step.opname):
            break
        if step.opname not in ("LOAD_ATTR", "PUSH_NULL"):
            loads += [None, None] if step.opname.count("FAST") == 2 else [None]
            loads[-1] = step.argval if step.opname == "LOAD_CONST" else None
    return False


def _prefix_of_name(following: Sequence[dis.Instruction]) -> str:
    """How the name starts in a call such as `getattr(a.b, f"layer{i}")`; "" if that is not plain."""
    depth, prefix = 0, None  # of the stack, above the function
    for step in itertools.dropwhile(lambda step: step.opname == "PUSH_NULL", following):
        if "JUMP" in step.opname:
            break
        if prefix is None and depth == 1 and step.opname != "LOAD_ATTR":
            is_text = step.opname == "LOAD_CONST" and isinstance(step.argval, str)
            prefix = re.split("[%{]", step.argval)[0] if is_text else ""
        depth += dis.stack_effect(step.opcode, step.arg)
        if prefix is not None and depth <= 1:  # At 1, the text was part of the first argument.
            return prefix if depth < 1 else ""
    return ""


def _use_of_load(preceding: Sequence[dis.Instruction], step: dis.Instruction, then: dis.Instruction) -> Use:
    """Tells `a.x()`, `a.x.append`, `a.x.shape` and `len(a.x)` from other loads of `x`."""
    has_method_bit = step.opname == "LOAD_ATTR" and sys.version_info >= (3, 12) and (step.arg or 0) & 1
    if step.opname == "LOAD_METHOD" or has_method_bit:
        return Use.CALL
    if _ATTRIBUTES.match(then.opname) and then.argval in ("append", "extend"):
        return Use.APPEND
    if then.opname == "LOAD_ATTR" and then.argval in ("shape", "dtype", "ndim", "size"):
        return Use.MEASURE
    loads = [x for x in (*preceding, step) if x.opname not in ("LOAD_ATTR", "PUSH_NULL")][-2:]
    if then.opname in _CALLS and then.arg == 1 and len(loads) == 2:
        is_len = loads[0].opname == "LOAD_GLOBAL" and loads[0].argval == "len"
        if is_len and loads[1].opname.startswith("LOAD") and isinstance(loads[1].argval, str):
            return Use.MEASURE
    return Use.READ


class Usage:
    """The names in a function's bytecode, whether or not their lines run."""

    def __init__(self, code: CodeType) -> None:
        self.attributes: dict[str, Use] = {}
        self.globals: dict[str, Use] = {}
        self.cells: dict[str, Use] = dict.fromkeys(code.co_freevars, Use.STORE)
        self.imports: set[str] = set()
        self.prefixes: set[str] = set()  # of the attributes that it may use without naming them
        self._spells_names = False  # whether its strings may be names of attributes
        self.lines: dict[str, tuple[bool, str]] = {}  # whether the line may change the thing, and where it is
        self.stored_first: set[str] = set()  # attributes that it stores before it loads them
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        starts = {offset: line for offset, line in dis.findlinestarts(code) if line}
        by_line: dict[int, list[dis.Instruction]] = {}
        line, previous = code.co_firstlineno, -1
        for i, step in enumerate(steps):
            line = next((starts[at] for at in range(step.offset, previous, -1) if at in starts), line)
            previous = step.offset
            by_line.setdefault(line, []).append(step)
            self._add(steps[max(i - 6, 0) : i], step, steps[i + 1 : i + 24])
        for line, group in by_line.items():
            self._add_line(f"{code.co_filename}:{line}", group)
        # A function that it makes shares its cells, and is new to the watch.
        for inner in (usage_of(x) for x in code.co_consts if isinstance(x, CodeType)):
            for name in self.cells.keys() & inner.cells.keys():
                self.cells[name] = self.cells[name].joined(inner.cells[name])
        names = {*self.attributes, *self.globals}
        if names & _BY_ANY_NAME or (self.prefixes and names & _TEXT_METHODS):
            self.prefixes = {""}
        matches = any(step.opname == "MATCH_CLASS" for step in steps)
        if self._spells_names or matches or names & _BY_TEXT or _BY_NAME & self.attributes.keys():
            self.attributes.update(dict.fromkeys(_words(code.co_consts), Use.READ))
            self.prefixes |= {""} if matches else set()
        # `type(n) is int` cannot be answered for a symbolic number.
        self.tested_types = {x for x in (int, float) if {"type", x.__name__} <= self.globals.keys()}
        if "globals" in names:
            self.globals.update(dict.fromkeys(_words(code.co_consts), Use.READ))

    def _add(
        self,
        preceding: Sequence[dis.Instruction],
        step: dis.Instruction,
        following: Sequence[dis.Instruction],
    ) -> None:
        name, kind = step.argval, step.opname
        if kind == "IMPORT_NAME":
            self.imports.add(name)
        for pattern, uses in (_ATTRIBUTES, self.attributes), (_GLOBALS, self.globals), (_CELLS, self.cells):
            if not pattern.match(kind):
                continue
            if kind.startswith("STORE"):
                use = Use.STORE
                self.stored_first |= {name} - uses.keys()
            else:
                use = _use_of_load(preceding, step, following[0])
            uses[name] = use.joined(uses.get(name, use))
            if uses is self.globals and name in _BY_NAME and not _starts_with_operators(following):
                self._spells_names = True
                self.prefixes |= set() if _has_literal_name(following) else {_prefix_of_name(following)}

    def _add_line(self, place: str, steps: Sequence[dis.Instruction]) -> None:
        changes_item = any(
            step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
            or (_ATTRIBUTES.match(step.opname) and step.argval in _CHANGERS)
            for step in steps
        )
        for step in steps:
            if step.opname.startswith(("LOAD", "STORE", "DELETE")) and "CONST" not in step.opname:
                changes = changes_item or not (step.opname.startswith("LOAD") or "FAST" in step.opname)
                for name in step.argval if isinstance(step.argval, tuple) else [step.argval]:
                    if name not in self.lines or changes > self.lines[name][0]:
                        self.lines[name] = changes, place


_usages: dict[int, tuple[Any, Usage]] = {}  # by id, since code in two files may be equal


def usage_of(code: CodeType) -> Usage:
    if (key := id(code)) not in _usages:
        _usages[key] = weakref.ref(code, functools.partial(_usages.pop, key)), Usage(code)
    return _usages[key][1]
