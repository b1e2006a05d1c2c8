"""From a watched call to what the native cache keeps of it."""

from __future__ import annotations

from typing import Any

from ...graph import Dim, Expression
from ..array import Array
from ..caching.entry import compile_results
from ..compiling.assemble import Assembler
from ..tracing.tracer import Tracer
from .call import WatchedCall, become
from .effects import Recipe, Recipes, Rewriter
from .guards import GuardWriter
from .records import Variety, readable
from .steadiness import Cause, causes_of


class Compiler:
    """The program, the guards and the recipes of a watched call."""

    def __init__(self, call: WatchedCall, variety: Variety) -> None:
        watch, tracing = call.watch, call.tracing
        self._call, self.causes = call, causes_of(watch)
        self._learn(variety)
        self.guards = GuardWriter(watch, call.first)
        assembler = Assembler(tracing.use_context(None), tracing.symbols)
        strays = call.strays() if call.error is None else call.constant_strays()
        has_strays, strays = bool(strays), call.without_tables(strays)
        kept = {id(x) for x in (*call.made, *strays) if isinstance(x, Tracer)}
        recipes = Recipes(watch, self.guards, assembler, kept)
        steps = [
            recipes(edit)
            for record in watch.changes()
            for edit in record.facet.edits(record.node.object, record.start, record.after or {})
        ]
        recipe: Recipe = ("last", None, [*steps, recipes(call.result)]) if steps else recipes(call.result)
        if has_strays or recipes.obstacle is not None:
            what = "an array in a cache" if has_strays else f"a new {type(recipes.obstacle).__name__}"
            self.causes.append(Cause("made", self._line_of_change(), f"leaves {what}"))
        is_reusable = not (watch.draws.found or has_strays or recipes.obstacle is not None or call.error)
        is_reusable = is_reusable and watch.has_heard  # A debugger's prompt announces no calls.
        recipes.restart()
        self._tracers = [x for x in (*call.tracers, *strays) if x._born >= 0]
        self._arrays: Recipe = "container", list, [recipes(x) for x in self._tracers]
        loaded = {i for i, array in enumerate(tracing.arrays) if self.guards.is_loaded(array)}
        compiled = compile_results(call.traced, assembler, recipes.results, recipe, loaded)
        self.compiled = compiled._replace(guards=self.guards.finish(), is_reusable=is_reusable)
        self.facts = {readable(path): text for path, (text, _) in self.guards.facts.items()}

    def _line_of_change(self) -> str:
        watch = self._call.watch
        return next((watch.line_of(x, key) for x in watch.changes() for key in x.changed()), watch.first_line)

    def _learn(self, variety: Variety) -> None:
        """What the call carries over, or makes from its arguments' sizes, will be other in the next."""
        watch = self._call.watch
        for record in watch.changes():
            for key, value in self._call.written(record).items():
                (scan := Rewriter(lambda x: x, watch.nodes))(value)
                sizes = [n for x in scan.met() if isinstance(x, Tracer) and x._tracing for n in x.shape]
                is_carried = id(record.start.get(key)) in watch.nodes
                if is_carried or issubclass(type(value), Expression) or any(type(n) is Dim for n in sizes):
                    variety.expect_changes(record.path(key))

    def first_recipe(self) -> Recipe:
        """The traced call keeps the objects that its Python made, whose tracers become the arrays."""
        call, tracers, error = self._call, self._tracers, self._call.error
        real = call.real()
        commit, result = call.commits(real), real(call.result)
        inputs = list(zip(call.tracing.tracers, call.tracing.arrays, strict=True))
        call.error = None
        call.watch.close()

        def finish(arrays: list[Array]) -> Any:
            for tracer, array in *zip(tracers, arrays, strict=True), *inputs:
                become(tracer, array)
            commit()
            if error is not None:
                raise error
            return result

        return "call", finish, [self._arrays]
