"""Traces that are only looked at, as for an export. They leave Python's state as they found it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from ...graph import Expression, Graph
from ..array import Array, from_numpy
from ..caching.function import CachedFunction
from ..objects.code import Use
from ..objects.facets import ABSENT, Singular, blank, copied, facets_of, is_plain, run
from ..objects.tree import children, leaves, map_leaves
from ..tracing.tracer import Tracer
from ..tracing.tracing import Traced, Tracing, current_tracing
from .call import WatchedCall
from .effects import Rewriter
from .records import readable
from .steadiness import causes_of
from .watch import Watch


class _Opened(dict[str, Any]):
    """The attributes of an object that hold arrays, as a container. `like` is the object without them."""

    like: Any


def _arrays_in(x: Any) -> list[Any]:
    (scan := Rewriter(lambda leaf: leaf, (), is_shallow=True))(x)
    return [found for found in scan.met() if isinstance(found, (Array, Tracer))]


def opened(tree: Any) -> Any:
    """The same structure, with a container for each object that holds arrays. `trace` makes them again."""

    def open_one(x: Any) -> Any:
        if is_plain(x) or isinstance(x, (Array, Tracer, Singular)) or id(x) in around or not blank(x):
            return x
        around.add(id(x))
        parts, like = _Opened(), copied(x)
        for facet in facets_of(x):
            contents = facet.read(x) if facet.is_named else {}
            holding = {
                key: map_leaves(open_one, value) for key, value in contents.items() if _arrays_in(value)
            }
            run(facet.edits(like, contents, contents | dict.fromkeys(holding)))
            parts.update(holding)
        parts.like = like
        around.remove(id(x))
        return parts if parts else x

    around: set[int] = set()
    return map_leaves(open_one, tree)


def closed(tree: Any) -> Any:
    """Undoes `opened`."""
    if (items := children(tree)) is None or not _has_opened(tree):
        return tree
    if not isinstance(tree, _Opened):
        keys = tree if isinstance(tree, dict) else range(len(items))
        return copied(tree, dict(zip(keys, map(closed, items))))
    made = copied(tree.like)
    for facet in facets_of(made):
        contents = facet.read(made)
        run(facet.edits(made, contents, {key: closed(tree.get(key, x)) for key, x in contents.items()}))
    return made


def _has_opened(tree: Any) -> bool:
    return isinstance(tree, _Opened) or any(map(_has_opened, children(tree) or ()))


def _lost(call: WatchedCall) -> Iterator[tuple[str, str]]:
    """What the call does that a graph cannot. See `Tracing.lost`."""
    watch, tracing = call.watch, call.tracing
    given = {x.node.path for x in watch.changes() if x.node.real is not x.node.object}
    for cause in causes_of(watch):
        is_first_use = cause.old in {"value": (None, "nothing"), "growth": (0,)}.get(cause.kind, ())
        if not is_first_use and not any(map(cause.path.startswith, given)):
            yield "python", f"{cause}, which the graph does not repeat"
    arguments = set(tracing.inputs[: tracing.arguments])
    for record in watch.changes():
        for key, value in call.written(record).items():
            name, old = record.name(key), record.start.get(key, ABSENT)
            line, path = watch.line_of(record, key), readable(record.path(key))
            values = [x._read() for x in _arrays_in(value) if isinstance(x, Tracer)]
            use = watch.names.get(name, record.uses.get(key))
            is_read = use in (Use.MEASURE, Use.READ) and name not in watch.stored_first
            if record.node.path in given or (record.node.is_given and values):
                yield "argument", f"{line} stores into {path}, which the graph does not give back"
            elif any(map(tracing.has_input, _arrays_in(old))):
                yield "carried", f"{line} carries {path} to the next call, which the graph cannot"
            elif is_read and not _arrays_in(old) and not arguments.isdisjoint(Graph.search(values)[1]):
                yield "carried", f"{line} starts {path} for the next call, which the graph cannot"


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    observer: Callable[..., Any] | None = None,
) -> Traced:
    """Traces `function(*args, **kwargs)`, with each array as an input, and all else fixed.

    An object in the result is given as a tuple of its arrays. `tracing.lost` tells what the graph leaves out.
    """
    args, kwargs = opened((args, kwargs))
    return _finished(WatchedCall(_with_objects(function), args, kwargs, function, observer=observer))


def _with_objects(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        tracing = cast(Tracing, current_tracing())
        args, kwargs = closed((args, kwargs))
        for x in leaves((args, kwargs)):
            if not (is_plain(x) or isinstance(x, (Tracer, Expression))):
                tracing.watch.add_root(x, f"the {type(x).__name__} that it is given", is_given=True)
        return function(*args, **kwargs)

    return call


def _finished(call: WatchedCall) -> Traced:
    def as_tracers(x: Any) -> Any:
        if isinstance(x, (Array, Tracer)):
            tracer = call.tracing.tracer(x)
            return type(tracer)._of(call.tracing, tracer._read())
        return tuple(map(as_tracers, _arrays_in(x))) or x

    if call.error is not None:
        call.fail()
    call.tracing.lost = list(dict.fromkeys(_lost(call)))
    call.result = map_leaves(as_tracers, call.result)
    traced = call.traced
    call.abandon(keeps_state=call.builds, spared=leaves(traced.result))
    return traced


@contextlib.contextmanager
def undoing(*roots: Any) -> Iterator[None]:
    """A scope for calls whose changes to Python's state are put back, and their writes to its arrays too.

    `roots` are the blocks and the arguments.
    """
    watch = _Undoer()
    for root in roots:
        watch.add_root(root, "net")
    try:
        with watch.listening():
            yield
    finally:
        watch.restore()
        watch.close()


class _Undoer(Watch):
    def __init__(self) -> None:
        super().__init__()
        self._arrays: list[tuple[Array, int, Any]] = []

    def _node(self, x: Any, path: str, name: str, is_given: bool) -> Any:
        node = super()._node(x, path, name, is_given)
        if node.is_array:
            self._arrays.append((x, x._version, x._values()))
        return node

    def restore(self) -> None:
        self.finish()
        self.undo()
        self.draws.undo()
        for array, version, values in self._arrays:
            if array._version != version:
                array._copy_from(from_numpy(Array, values))


class RehearsedFunction(CachedFunction):
    """Its calls give the arrays that `function` would, and leave Python's state alone. It has no guards.

    Objects among its arguments must be `opened`.
    """

    is_untraceable = False  # whether the last trace differs from what the function's Python does

    def _traced(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Traced:
        call = WatchedCall(_with_objects(self._function), args, kwargs, self._function, roles=roles)
        self.is_untraceable = any(x.kind in ("untraceable", "draw") for x in causes_of(call.watch))
        return _finished(call)
