"""Finds the Python state that a call can read, and what it has changed.

The interpreter announces each function before it runs. Its bytecode names the attributes and globals that it
may use, and the watch follows those names from the objects that it knows, keeping what it finds there. So it
knows more than the call reads, but never less, and nothing that no code names.
"""

from __future__ import annotations

import collections
import gc
import operator
import os
import re
import sys
import types
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .... import _native
from ...graph import Expression, user_line
from ..array import Array
from ..objects.code import Author, Usage, Use, author_of, usage_of
from ..objects.facets import (
    ABSENT,
    Closure,
    Computed,
    Contents,
    Facet,
    Globals,
    Members,
    Singular,
    changed_keys,
    facets_of,
    hidden,
    is_followed,
    is_plain,
    outline_of,
    run,
)
from .draws import Draws
from .records import MANY, NUMBERS, Node, Record, Variety, readable

if TYPE_CHECKING:
    from ..tracing.tracing import Tracing

# What the engine itself reads of a block, and the way to a decorated function.
TABLES = "_children", "_forward_hooks", "_forward_pre_hooks"
_ALWAYS_READ = *TABLES, "forward", "hybrid_forward", "__wrapped__"
_GRADIENT = Computed({"grad": operator.attrgetter("_grad._address")}, is_named=True)


class Watch:
    """The state of one call. With a `tracing` and a `variety`, what keeps changing becomes an input."""

    def __init__(self, tracing: Tracing | None = None, variety: Variety | None = None) -> None:
        self.tracing, self.variety = tracing, variety
        self.nodes: dict[int, Node] = {}
        self.roots: list[Node] = []
        self.records: list[Record] = []
        self.names: dict[str, Use] = dict.fromkeys(_ALWAYS_READ, Use.READ)  # of attributes
        self.draws = Draws()
        self.numbers: set[int] = set()  # the ids of the symbols that stand in for numbers
        self.sources: list[Any] = []  # those symbols, and the arrays with symbolic sizes, in order
        self.untraceable: tuple[str, str] | None = None  # a line, and what it does that no trace can
        self.has_heard = False
        self.builds = False  # whether the call has done, once for all, what a later one would not do again
        self.stored_first: set[str] = set()
        self.tested_types: set[type] = set()
        self.first_line = ""  # of the first function that ran
        self._lines: dict[str, tuple[bool, str]] = {}
        self._usages: dict[int, tuple[Any, Usage]] = {}  # of the code that has run
        self._waiting: dict[str, list[tuple[Record, str]]] = collections.defaultdict(list)  # keys, by name
        self._closures: dict[int, list[Record]] = collections.defaultdict(list)  # by their code's id
        self._globals: dict[int, Record] = {}
        self._named: dict[str, list[Node]] = collections.defaultdict(list)
        self._opening: set[str] = set()  # names whose objects dynamic code has
        self._prefixes: tuple[str, ...] = ()  # of the attributes that it may use
        self._pending: collections.deque[tuple[Record, Any, Use]] = collections.deque()
        self._has_numpy = False

    def listening(self) -> _native.Listener:
        return _native.Listener(self)

    # Following names

    def add_root(self, x: Any, path: str, is_given: bool = False) -> Node:
        if id(x) not in self.nodes:
            self.roots.append(self._node(x, path, path, is_given))
        self._reach(node := self.nodes[id(x)], Use.READ)
        self._drain()
        return node

    def add_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], names: Sequence[str]
    ) -> list[Node]:
        """The nodes of the tuple and the dict."""
        for name, x in *zip(names, args), *kwargs.items():
            if not (is_plain(x) or id(x) in self.nodes or isinstance(x, (Expression, _native.Tracer))):
                self._node(x, name, name, is_given=True)
        return [self.add_root(args, "args", True), self.add_root(kwargs, "kwargs", True)]

    def _node(self, x: Any, path: str, name: str, is_given: bool) -> Node:
        real = x if self.tracing is None else self.tracing.originals.get(id(x), x)
        node = self.nodes[id(x)] = Node(x, real, path, name)
        node.varies = node.is_given = is_given and not node.is_pinned
        if issubclass(type(x), (Array, _native.Tracer, Expression)) or self.draws.claims(x, name):
            node.is_pinned = not node.is_array
            return node
        self._has_numpy |= x is sys.modules["numpy"] or x is sys.modules.get("numpy.random")
        if type(x) in (operator.attrgetter, operator.methodcaller):
            self._use_names(dict.fromkeys(re.findall(r"\w+", repr(x)), Use.READ))
        node.records = [Record(node, facet) for facet in facets_of(x)]
        if not (node.records or node.is_pinned):
            node.is_pinned = True
            self.draws.add_opaque(x)
        self.records += node.records
        if issubclass(type(x), types.ModuleType) and author_of(vars(x).get("__name__")) is Author.USER:
            node.records = [self._globals_record(vars(x))]
            node.records[0].module = x
        for record in node.records:
            if isinstance(record.facet, Closure):
                self._closures[id(x.__code__)].append(record)
                if id(x.__code__) in self._usages:
                    self._follow_closure(record, self._usages[id(x.__code__)][1])
            elif record.facet.is_named:
                for key in getattr(record.facet, "readers", record.before):
                    # The properties of blocks and parameters are the engine's code, which names nothing.
                    for alias in {key, key.removeprefix("_")} if issubclass(type(x), Singular) else [key]:
                        self._waiting[alias].append((record, key))
                        if alias in self.names:
                            self._pending.append((record, key, self.names[alias]))
        for base in (x if isinstance(x, type) else type(x)).__mro__ if node.records else ():
            if id(base) not in self.nodes and is_followed(base):
                self.roots.append(self._node(base, hidden(id(base)) + base.__name__, base.__name__, False))
        return node

    def _reach(self, node: Node, use: Use) -> None:
        """Follows what a container holds, unless it is a list that is only appended to."""
        kind, use = type(node.object), use.joined(node.use)
        if use > Use.STORE and kind is not types.CellType and not (use is Use.APPEND and kind is list):
            use = Use.READ
        if use is node.use:
            return
        node.use = use
        for record in node.records if use is Use.READ or kind is types.CellType else ():
            if not (record.facet.is_named or isinstance(record.facet, Closure)):
                keys = getattr(record.facet, "readers", record.start)
                if record.is_bulk:
                    record.uses = dict.fromkeys(keys, use)
                else:
                    self._pending.extend((record, key, use) for key in keys)

    def _follow_closure(self, record: Record, usage: Usage) -> None:
        self._pending.extend((record, key, usage.cells.get(key, Use.READ)) for key in record.before)

    def _drain(self) -> None:
        while self._pending:
            record, key, use = self._pending.popleft()
            known = record.uses.get(key, Use.NONE)
            if use is Use.CALL and key in record.start and not _may_be_method(record.start[key]):
                record.namesakes.add(key)
                continue
            if (use := use.joined(known)) is not known:
                record.uses[key] = use
                is_cell = isinstance(record.facet, Closure)
                if key in record.start and (use > Use.STORE or is_cell):
                    self._follow(record, key, use, is_new=known <= Use.STORE)

    def _follow(self, record: Record, key: Any, use: Use, is_new: bool) -> None:
        value, holder = record.start[key], record.node
        plain = is_plain(value)
        if plain and (type(value) not in NUMBERS or not record.tells_apart):
            return
        path, name = record.path(key), record.name(key)
        if holder.path in ("args", "kwargs") and id(value) in self.nodes:
            path, name = self.nodes[id(value)].path, self.nodes[id(value)].name
        if value is not record.before.get(key) and issubclass(type(value), (Expression, _native.Tracer)):
            return  # The signature of the call has it.
        changes = self.variety.changes_of(path, value) if self.variety and is_new else 0
        if plain:
            if changes > (not holder.is_given):
                self._stand_in(record, key)
            return
        is_steady = not (changes or holder.varies or id(value) in self.nodes)
        if use is Use.MEASURE and is_steady and (outline := outline_of(value, MANY)):
            self._add_pinned(Node(value, value, path, name), outline).uses = dict.fromkeys(
                outline.readers, Use.READ
            )
            return
        node = self.nodes.get(id(value)) or self._node(value, path, name, holder.is_given)
        if changes or (record.facet.view is None and key == "__dict__"):
            record.varying.add(key)
        node.varies |= (key in record.varying or holder.varies) and not node.is_pinned
        self._named[name].append(node)
        self._reach(node, use)
        if name in self._opening or (holder.is_open and not record.facet.is_named):
            self._open(node)

    def _stand_in(self, record: Record, key: Any) -> None:
        """Puts a symbolic number in the place of one that keeps changing, while the call is traced."""
        tracing, value, holder = self.tracing, record.start[key], record.node.object
        assert tracing is not None
        plain = value if type(value) is int else float(value)
        if (
            record.facet.is_constant
            or isinstance(record.facet, Members)
            or type(plain) in tracing.fixed_types
        ):
            return
        # Sizes that depend on data come last among a call's.
        if type(value) is int and (tracing.measured or abs(value) >= 2**53):
            return
        now = record.facet.read(holder)
        if now.get(key) is not value or not any(record.facet.edits(holder, now, {**now, key: ABSENT})):
            return
        symbol = tracing.number(plain, readable(record.path(key)))
        tracing.originals[id(symbol)] = value
        for edit in record.facet.edits(holder, now, {**now, key: symbol}):
            edit()
        record.start = {**record.start, key: symbol}
        self.numbers.add(id(symbol))
        self.sources.append(symbol)

    def _use_names(self, uses: dict[str, Use]) -> None:
        for name, use in uses.items():
            known = self.names.get(name, Use.NONE)
            if (use := use.joined(known)) is not known:
                self.names[name] = use
                self._pending.extend((record, key, use) for record, key in self._waiting.get(name, ()))

    def _open(self, node: Node) -> None:
        if node.prefixes is self._prefixes:
            return
        node.prefixes = self._prefixes
        for record in node.records:
            if record.facet.is_named:
                keys = getattr(record.facet, "readers", record.before)
                keys = [key for key in keys if str(key).startswith(self._prefixes)]
                self._pending.extend((record, key, Use.READ) for key in keys if not str(key).startswith("__"))
            elif not isinstance(record.facet, Closure):
                for x in record.start.values():
                    if id(x) in self.nodes:
                        self._open(self.nodes[id(x)])
        for base in (node.object if isinstance(node.object, type) else type(node.object)).__mro__:
            if id(base) in self.nodes:
                self._open(self.nodes[id(base)])

    # What the interpreter announces

    def on_call(self, frame: Any) -> bool:
        """Whether to pass over all that this function does."""
        self.has_heard = True
        module, code = frame.f_globals.get("__name__"), frame.f_code
        author = author_of(module)
        if author is Author.QUIET or _is_collecting(code):
            return True
        if author is Author.ENGINE:
            if code.co_name == "seed" and module == "mxgluon.random":
                self.untraceable = _line_behind(frame.f_back) or "", "seeds the random number generator"
            return False
        if author is Author.LIBRARY and not _line_behind(frame):
            return False
        if self.draws.resumes(frame):
            self.draws.note(_line_behind(frame.f_back) or "", "advances an iterator")
        if module == "random" and code.co_name == "__init__":
            self.draws.note_new_generator(frame)
        usage = usage_of(code)
        if id(code) not in self._usages:
            self._add_code(code, usage, author)
        if author is Author.USER and usage.globals:
            self._add_globals(frame.f_globals, usage)
        elif module == "os":
            self.add_root(os.environ, "os.environ")
        self._drain()
        if usage.prefixes:
            self._open_all_of(frame, usage)
        return False

    def _add_code(self, code: Any, usage: Usage, author: Author) -> None:
        self._usages[id(code)] = code, usage
        # A method that an operator or a descriptor calls is named nowhere.
        self._use_names({code.co_name: Use.READ} | usage.attributes)
        if not usage.attributes.keys().isdisjoint(("collect_params", "params")):
            self._use_names({"_reg_params": Use.READ})
        for record in self._closures.get(id(code), ()):
            self._follow_closure(record, usage)
        if author is not Author.LIBRARY:
            self.stored_first |= usage.stored_first
            self.tested_types |= usage.tested_types if author is Author.USER else set()
            self.first_line = self.first_line or f"{code.co_filename}:{code.co_firstlineno}"
            for name, line in usage.lines.items():
                if name not in self._lines or line[0] > self._lines[name][0]:
                    self._lines[name] = line
        for name in usage.imports if author is Author.USER else ():
            for module in [x for key, x in sys.modules.copy().items() if f".{key}".endswith(f".{name}")]:
                self.add_root(module, module.__name__)

    def _globals_record(self, names: dict[str, Any]) -> Record:
        if (record := self._globals.get(id(names))) is None:
            node = Node(names, names, hidden(id(names)), "")
            record = self._globals[id(names)] = self._add_pinned(node, Globals())
        return record

    def _add_pinned(self, node: Node, facet: Facet) -> Record:
        """Watches one facet of an object, which is not among the `nodes` for that."""
        record = Record(node, facet)
        node.records, node.is_pinned, node.use = [record], True, Use.READ
        self.roots.append(node)
        self.records.append(record)
        return record

    def _add_globals(self, names: dict[str, Any], usage: Usage) -> None:
        record = self._globals_record(names)
        for name, use in usage.globals.items():
            if use & ~record.uses.get(name, Use.NONE):
                if name not in record.uses and name in names and name not in record.start:
                    record.before[name] = record.start[name] = names[name]  # An import has added it.
                self._pending.append((record, name, use))

    def _open_all_of(self, frame: Any, usage: Usage) -> None:
        """Code that computes the names of attributes may use any, of whatever it is given or names."""
        nodes = [self.nodes[id(x)] for x in frame.f_locals.values() if id(x) in self.nodes]
        if not usage.prefixes.issubset(self._prefixes):
            self._prefixes = tuple(usage.prefixes.union(self._prefixes))
            nodes += [node for node in self.nodes.values() if node.is_open]
        for name in {*usage.attributes, *usage.globals, *usage.cells} - self._opening:
            self._opening.add(name)
            nodes += self._named.get(name, ())
        for node in nodes:
            self._open(node)
        self._drain()

    def on_builtin(self, frame: Any, builtin: Any) -> None:
        if author_of(frame.f_globals.get("__name__")) is not Author.ENGINE:
            if (effect := self.draws.effect_of(builtin)) and (line := _line_behind(frame)):
                self.draws.note(line, effect, builtin.__self__)

    def shape_of(self, array: Array) -> Any:
        """What `array.shape` gives in the trace."""
        node, tracing = self.nodes.get(id(array)), self.tracing
        if node is not None and tracing is not None:
            node.is_measured = True
            if node.varies and self.variety and tracing.device in (None, array._device):
                return tracing.tracer(array).shape
        return array._fixed_shape

    # What the tracing asks

    def path_if_resized(self, array: Array, is_parameter: bool) -> str | None:
        """The path of an array that is about to become an input, if its sizes are to follow each call."""
        if (node := self.nodes.get(id(array))) is None:
            return None
        assert self.tracing is not None
        node.is_measured = True
        if not node.varies or is_parameter or not self.variety or self.tracing.measured:
            return None
        self.sources.append(node)
        return readable(node.path)

    def add_resized_inputs(self) -> None:
        """Sizes that depend on data come last among a call's, so the first of those needs all others."""
        assert self.tracing is not None
        for node in list(self.nodes.values()) if self.variety else ():
            if node.is_array and node.varies and node.object._device is self.tracing.device:
                self.tracing.tracer(node.object)

    def pin(self, array: Array) -> None:
        """Notes that the trace has this very array, whatever state also holds it."""
        if node := self.nodes.get(id(array)):
            node.is_pinned = True

    def saw_values(self, array: Array, name: str = "") -> None:
        """Notes that Python has the array's elements."""
        if id(array) not in self.nodes:
            self.add_root(array, hidden(id(array)) + (name or "an array"))
        node = self.nodes[id(array)]
        node.is_measured, node.contents, node.line = True, array._values().tobytes(), user_line()

    def saw_gradient(self, array: Array) -> None:
        """Notes that the trace has the array's gradient, which `attach_grad` would replace."""
        self.pin(array)
        node = Node(array, array, hidden(id(array)) + "an array", "grad")
        self._add_pinned(node, _GRADIENT).uses = {"grad": Use.READ}

    def snapshot(self) -> dict[Record, Contents]:
        return {record: record.now(self.names) for record in self.records if not record.facet.is_constant}

    def forbid_changes_since(self, snapshot: dict[Record, Contents], draws: int, where: str) -> None:
        """A trace runs the Python of a branch or a loop once, however often a call would."""
        for record, now in self.snapshot().items():
            for key in changed_keys(snapshot.get(record, record.start), now):
                if id(now.get(key)) not in self.numbers:
                    path = readable(record.path(key))
                    self.untraceable = self.line_of(record, key), f"changes {path} inside {where}"
        self._find_draws()
        for line, effect in self.draws.found[draws:]:
            self.untraceable = line, f"{effect} inside {where}"

    # Afterwards

    def line_of(self, record: Record, key: Any) -> str:
        return self.line_naming(record.name(key), record.node.name)

    def line_naming(self, *names: str) -> str:
        return next((self._lines[name][1] for name in names if name in self._lines), self.first_line)

    def _find_draws(self) -> None:
        for name, effect in self.draws.moved(self._has_numpy and "random" in self._lines):
            self.draws.note(self.line_naming(name), effect)

    def finish(self) -> None:
        self._find_draws()
        for record, now in self.snapshot().items():
            if record.facet.differs(record.start, now):
                record.after = now

    def changes(self) -> Iterator[Record]:
        return (record for record in self.records if record.after is not None)

    def undo(self) -> None:
        """Puts back all that the call found, except generators of random numbers."""
        for record in self.records:
            now = record.start if record.after is None else record.after
            if now is not record.before and record.node.real is record.node.object:
                run(record.facet.edits(record.node.real, now, record.before))

    def close(self) -> None:
        """Lets go of all that it has met, which would otherwise wait for the garbage collector."""
        for node in *self.nodes.values(), *self.roots:
            node.records = []
        if self.tracing is not None:
            self.tracing.symbols.is_over = True
            self.tracing.watch, self.tracing.originals, self.tracing.copies = None, {}, {}


def _may_be_method(x: Any) -> bool:
    return callable(x) or hasattr(type(x), "__get__")


def _is_collecting(code: Any) -> bool:
    """Whether it is the garbage collector that has called, and not the code that it has interrupted."""
    return code.co_name == "__del__" or any(getattr(x, "__code__", None) is code for x in gc.callbacks)


def _line_behind(frame: Any) -> str | None:
    """The line of a user or a layer that a library is working for; None if it works for the engine."""
    while frame and (author := author_of(frame.f_globals.get("__name__"))) is Author.LIBRARY:
        frame = frame.f_back
    is_watched = frame and author in (Author.USER, Author.LAYER)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if is_watched else None
