"""One run of a function's Python on tracers, under a watch."""

from __future__ import annotations

import collections
import gc
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from .... import _native
from ...graph import Expression, Graph
from ...primitives.sources import random_uniform_p
from ..array import Array
from ..objects.facets import Contents, Singular, run
from ..tracing.tracer import FLAVOURS, Tracer
from ..tracing.tracing import Traced, Tracing, tracing_as
from .effects import Rewriter
from .records import Record, Variety, readable
from .watch import Watch


class WatchedCall:
    """Traces `function(*args, **kwargs)`, and then puts Python's state back as it was.

    It keeps the function's `result` or `error`. `owner` is where the watch starts from, and `names` are those
    of the positional arguments. For the other settings, see `Tracing.stand_ins`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        owner: Any,
        *,
        roles: Sequence[Any] | None = None,
        names: Sequence[str] = (),
        variety: Variety | None = None,
        observer: Callable[..., Any] | None = None,
        fixed_types: Collection[type] = (),
    ) -> None:
        self.result: Any = None
        self.error: Exception | None = None
        self._returned: set[int] = set()
        empty: Collection[int] = ()
        while True:
            tracing = self.tracing = Tracing()
            watch = self.watch = tracing.watch = Watch(tracing, variety)
            tracing.observer, tracing.empty, tracing.fixed_types = observer, empty, fixed_types
            tracing.defers_views = variety is not None
            positional, named = tracing.stand_ins(args, kwargs, roles)
            try:
                self.first = [watch.add_root(owner, "net"), *watch.add_arguments(positional, named, names)]
                with tracing_as(tracing), watch.listening():
                    self.result = function(*positional, **named)
            except Exception as error:
                self.error = error
                if isinstance(error, AttributeError) and isinstance(error.obj, Tracer):
                    self._note_missing(error)
            finally:
                watch.finish()
                watch.undo()
            if self.error is not None or not (unused := tracing.unused_open_sizes()):
                break
            self.abandon()
            empty = {*empty, *unused}
        self._forbid_writes_to_shared_arguments()
        with tracing_as(tracing):
            self.result = Rewriter(self._as_result, watch.nodes, is_shallow=True)(self.result)
        tracing.use_context(None)
        scan = Rewriter(lambda x: x, watch.nodes)
        for record in watch.changes():
            scan.contents(self.written(record))
        self.made = scan.met()  # all that the call has put into Python's state
        for kept in self.made:
            if isinstance(kept, Tracer) and kept._tracing is tracing:
                kept._resolve_doubts()
        scan(self.result)
        self.tracers = [x for x in scan.met() if isinstance(x, Tracer) and x._tracing is tracing]
        self._forbid_values_from_bodies()

    @property
    def traced(self) -> Traced:
        return Traced(self.tracing, self.tracing.arguments, self.result)

    @property
    def builds(self) -> bool:
        """Whether the call has made blocks or parameters, or set itself up in some such way."""
        nodes = self.watch.nodes
        return self.watch.builds or any(isinstance(x, Singular) and id(x) not in nodes for x in self.made)

    @property
    def has_effects(self) -> bool:
        watch = self.watch
        return any(watch.changes()) or bool(
            self.traced.written() or self.tracing.streams or watch.draws.found
        )

    @staticmethod
    def written(record: Record) -> Contents:
        after = record.after or {}
        return {key: after[key] for key in record.changed() if key in after}

    def _as_result(self, x: Any) -> Any:
        """Results belong to the caller, so one that the call did not compute is copied, as is a repeat."""
        if not issubclass(type(x), (Array, Tracer)):
            return x
        tracer = self.tracing.tracer(x)
        is_shared = tracer._born < 0 or tracer._base is not None or tracer._twin is not None
        if is_shared or id(tracer) in self._returned:
            return type(tracer)._of(self.tracing, tracer._read())
        self._returned.add(id(tracer))
        return tracer

    def _note_missing(self, error: AttributeError) -> None:
        """Grad-CAM makes a variable of an activation, which only an eager call can."""
        if error.name == "attach_grad":
            frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
            self.watch.untraceable = f"{frame.f_code.co_filename}:{line}", "calls attach_grad"

    def _forbid_writes_to_shared_arguments(self) -> None:
        """The trace has a copy of a container that it is given, which state may hold as well."""
        watch = self.watch
        for node in watch.nodes.values():
            if node.real is not node.object and (other := watch.nodes.get(id(node.real))):
                for record in *node.records, *other.records:
                    for key in record.changed():
                        effect = f"changes {node.path}, which it also has as {readable(other.path)}"
                        watch.untraceable = watch.line_of(record, key), effect

    def _forbid_values_from_bodies(self) -> None:
        if self.made and not self._is_computable(self.tracers, self.tracing.inputs):
            self.watch.untraceable = self.watch.untraceable or (
                self.watch.first_line,
                "keeps an array of a loop's step",
            )

    @staticmethod
    def _is_computable(tracers: Sequence[Tracer], inputs: Sequence[Any]) -> bool:
        return set(inputs).issuperset(Graph.search([x._read() for x in tracers])[1])

    def strays(self) -> list[Tracer]:
        """The tracers that are kept where the watch cannot see, such as in an `lru_cache`."""
        known, pending = set(), [*self.tracers, *self.tracing.tracers]
        while pending:
            if id(tracer := pending.pop()) not in known:
                known.add(id(tracer))
                pending += [x for x in (tracer._base, tracer._twin) if x is not None]
        others = [x for x in self.tracing.made if x() is not None and id(x()) not in known]
        if others and self.error is None:
            gc.collect()
        found = [alive for x in others if isinstance(alive := x(), Tracer)]
        return [x for x in found if self._is_computable([x], self.tracing.inputs)]

    def real(self) -> Rewriter:
        """Puts the caller's own objects, and plain numbers, in the place of what stood in for them."""
        tracing = self.tracing
        arrays = {id(tracer): array for tracer, array in zip(tracing.tracers, tracing.arrays, strict=True)}

        def leaf(x: Any) -> Any:
            plain = x.value if issubclass(type(x), Expression) else x
            return arrays[id(x)] if id(x) in arrays else tracing.originals.get(id(x), plain)

        return Rewriter(leaf, self.watch.nodes)

    def commits(self, real: Rewriter) -> Callable[[], None]:
        """A function that changes Python's state as the call did, with the very objects that it made."""
        edits = [
            edit
            for record in self.watch.changes()
            for edit in record.facet.edits(record.node.real, record.before, real.contents(record.after or {}))
        ]
        return lambda: run(edits)

    def constant_strays(self) -> list[Tracer]:
        """Those that do not depend on the arguments, as a table in a cache does not."""
        return [
            x
            for x in self.strays()
            if self._is_computable([x], self.tracing.inputs[self.tracing.arguments :])
        ]

    def without_tables(self, strays: list[Tracer]) -> list[Tracer]:
        """Makes arrays of those that depend on nothing, and gives the others.

        A cache then has its array even if the call's program never runs.
        """
        related = collections.Counter(x._family for x in (*strays, *self.tracers))
        others = []
        for tracer in strays:
            nodes, ends = Graph.search([tracer._read()])
            if ends or related[tracer._family] > 1 or any(node.op is random_uniform_p for node in nodes):
                others.append(tracer)
            else:
                become(tracer, self.tracing.evaluate(tracer._read()))
        return others

    def abandon(self, keeps_state: bool = False, spared: Sequence[Any] = ()) -> None:
        """Ends a call whose program will not run. What it has left in a cache is computed on its own.

        The tracers among `spared` are still in use.
        """
        tracing = self.tracing
        if keeps_state:
            self.commits(self.real())()
        self.watch.draws.undo()
        for record in self.watch.records:
            record.after = None
        self.made, self.tracers, self.result = [], [x for x in spared if isinstance(x, Tracer)], None
        strays = self.strays() if keeps_state else self.constant_strays()
        for tracer, array in [(x, tracing.evaluate(x._read())) for x in strays]:
            become(tracer, array)
        self.watch.close()

    def fail(self) -> NoReturn:
        """Abandons the call, and raises its error."""
        assert self.error is not None
        self.abandon()
        try:
            raise self.error
        finally:
            self.error = None  # Its traceback holds this object.


def become(tracer: Tracer, array: Array) -> None:
    """Turns a tracer that has outlived its trace into the array that it stood for."""
    like = array._alias(FLAVOURS[tracer._numpy][0], False)
    for name in Tracer.__slots__:
        delattr(tracer, name)
    _native.become(tracer, like)
