"""A cached function that means what its Python means, whatever state that reads and changes."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from .... import _native
from ...errors import MXNetError, TracingError
from ...graph import Dim, Expression
from ..array import Array
from ..assemble import Assembler
from ..cached import CachedFunction
from ..compile import Compiled, compile_results
from ..explanation import Explanation
from ..facets import is_plain
from ..history import warn
from ..spans import COMPILE, span
from ..tracer import Tracer
from ..tree import leaves
from .call import WatchedCall, become
from .draws import Draws
from .effects import Recipe, Recipes, Rewriter
from .guards import GuardWriter
from .steadiness import Cause, Steadiness, causes_of
from .watch import Variety, readable


class Outcome(NamedTuple):
    """What a miss gives the native cache."""

    compiled: Compiled | None
    first: Any  # the recipe for the call that was traced; without a program, the function to call
    objects: Sequence[Any] = ()  # what the guards would load in that call


class StatefulFunction(CachedFunction):
    """Its traces have guards on the state that `function` can read, from `owner()` and from its arguments.

    The Python of each call runs once: either it is traced, or a trace stands for it, or it runs as it is.
    """

    title = "the function"
    argument_names: Sequence[str] = ()
    draws = Draws()  # those of the last trace

    def __init__(
        self,
        function: Callable[..., Any],
        owner: Callable[[], Any],
        static_alloc: bool = False,
        static_shape: bool = False,
    ) -> None:
        super().__init__(function, static_alloc, static_shape)
        self._owner, self._variety = owner, Variety()
        self._fixed_types: set[type] = set()  # of the numbers that its code cannot take as symbols
        self._steadiness: dict[Any, Steadiness] = collections.defaultdict(Steadiness)
        self._rehearsed: list[Cause] = []
        self.told: set[str] = set()  # the lines that a warning has named
        self._follow_state(owner)

    def _as_python(self, *args: Any, **kwargs: Any) -> Any:
        """A call with no trace."""
        return self._function(*args, **kwargs)

    def _in_this_mode(self) -> Steadiness:
        return self._steadiness[_native.is_training(), _native.is_recording()]

    def _instead(self) -> Callable[..., Any] | None:
        """What takes a call that has no trace, unless it is to be traced."""
        return self._as_python if self._in_this_mode().runs_as_python() else None

    def _watched(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> WatchedCall:
        given = leaves((args, kwargs))
        if any(isinstance(x, numpy.ndarray) for x in given) and not any(isinstance(x, Array) for x in given):
            raise TypeError(
                "expected mxgluon arrays as arguments, but got ndarray; convert data with mx.nd.array or "
                "mx.np.array"
            )
        attempt = functools.partial(
            WatchedCall, self._function, args, kwargs, self._owner(), roles=roles, names=self.argument_names
        )
        fixed = set(self._fixed_types)
        while True:
            call = attempt(variety=self._variety, fixed_types=fixed)
            free, error = call.tracing.free_types, call.error
            unfit = free & call.watch.tested_types
            if isinstance(error, (TypeError, AttributeError, AssertionError)) and not isinstance(
                error, MXNetError
            ):
                unfit = free & {int} or free  # Some C code takes no stand-in.
            if not unfit:
                self._fixed_types = fixed if error is None else self._fixed_types
                return call
            call.abandon()
            fixed |= unfit

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        with span(COMPILE, getattr(self, "name", "")):
            call, steadiness = self._watched(args, kwargs, roles), self._in_this_mode()
            watch, error = call.watch, call.error
            arguments = (
                call.tracing.sizes[: call.tracing.given_sizes],
                list(map(repr, filter(is_plain, leaves((args, kwargs))))),
            )
            if watch.untraceable or (isinstance(error, TracingError) and steadiness.verdict):
                causes = causes_of(watch) if watch.untraceable else [steadiness.verdict]
                call.abandon()
                self._judge(causes, {}, arguments)
                return Outcome(None, self._as_python)
            if error and (
                isinstance(error, TracingError) or not (any(watch.changes()) or call.traced.written())
            ):
                if not isinstance(error, TracingError):
                    watch.draws = Draws()  # What it drew stays drawn.
                call.abandon()
                call.error = None
                try:
                    raise error
                finally:
                    del error
            self.draws = watch.draws.kept()
            compiler = _Compiler(call, self._variety)
            if self._history is not None:
                self._history.add(args, kwargs, roles, call.traced, compiler.facts)
            if error is None:
                self._judge(compiler.causes, compiler.guards.facts, arguments)
            return Outcome(compiler.compiled, compiler.first_recipe(), compiler.guards.objects)

    def _rehearse(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        """`_compile` for a call that will not run."""
        with span(COMPILE, getattr(self, "name", "")):
            call = self._watched(args, kwargs, roles)
            if (error := call.error) or call.watch.untraceable:
                cause = causes_of(call.watch)[:1]
                call.abandon()
                raise error or RunsAsPython(*cause)
            compiler = _Compiler(call, self._variety)
            if self._history is not None:
                self._history.add(args, kwargs, roles, call.traced, compiler.facts)
            self._rehearsed = compiler.causes
            call.abandon(keeps_state=call.builds)
            return Outcome(compiler.compiled, None, compiler.guards.objects)

    def _judge(self, causes: list[Any], facts: dict[str, tuple[str, str]], arguments: Any) -> None:
        steadiness = self._in_this_mode()
        steadiness.add(causes, facts, arguments, self._hits)
        if cause := steadiness.verdict:
            self._variety.counters |= {x.path for x in causes if x.kind == "value"}
            if self._history is not None:
                self._history.stop_warning()
            is_new = cause.line not in self.told
            self._tell(causes + [cause])
            if is_new:
                warn(f"{self.title} {_verdict(cause)}")

    def _tell(self, causes: list[Cause]) -> None:
        """Notes that the user has been told of these."""
        self.told |= {cause.line for cause in causes}

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        self._rehearsed, hits = [], self._hits
        try:
            explanation = super().explain(*args, **kwargs)
        except RunsAsPython as error:
            return Explanation.without_program(f"{self.title} {_verdict(error.cause)}", str(error.cause))
        if (cause := self._in_this_mode().verdict) and (self._rehearsed or cause.kind == "outside"):
            if self._hits == hits:
                return Explanation.without_program(f"{self.title} {_verdict(cause)}", str(cause))
        for cause in self._rehearsed[:1]:
            return explanation.with_note(
                f"In this call {cause}. If every call does, the block will run as Python."
            )
        return explanation


class RunsAsPython(MXNetError):
    """A call has no program."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(f"this call runs as Python, and so has no program: {cause}")
        self.cause = cause


def _verdict(cause: Cause) -> str:
    often = "" if cause.kind in ("untraceable", "outside") else " on every call"
    return f"runs as Python, with its children still compiled, because {cause}{often}. {cause.advice}."


class _Compiler:
    """The program, the guards and the recipes of a watched call."""

    def __init__(self, call: WatchedCall, variety: Variety) -> None:
        watch, tracing = call.watch, call.tracing
        self._call, self.causes = call, causes_of(watch)
        self._learn(variety)
        self.guards = GuardWriter(watch, call.first)
        assembler = Assembler(tracing.device, tracing.symbols)
        strays = call.strays() if call.error is None else call.constant_strays()
        kept = {id(x) for x in (*call.made, *strays) if isinstance(x, Tracer)}
        recipes = Recipes(watch, self.guards, assembler, kept)
        steps = [
            recipes(edit)
            for record in watch.changes()
            for edit in record.facet.edits(record.node.object, record.start, record.after or {})
        ]
        recipe: Recipe = ("last", None, [*steps, recipes(call.result)]) if steps else recipes(call.result)
        if strays or recipes.obstacle is not None:
            what = "an array in a cache" if strays else f"a new {type(recipes.obstacle).__name__}"
            self.causes.append(Cause("made", self._line_of_change(), f"leaves {what}"))
        is_reusable = not (watch.draws.found or strays or recipes.obstacle is not None or call.error)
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
