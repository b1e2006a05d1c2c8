"""A cached function that means what its Python means, whatever state that reads and changes."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy

from .... import _native
from ...errors import MXNetError, TracingError
from ..array import Array
from ..caching.entry import Compiled
from ..caching.function import CachedFunction
from ..objects.facets import is_plain
from ..objects.tree import leaves
from ..reports.explanation import Explanation
from ..reports.history import warn
from ..reports.spans import COMPILE, span
from .call import WatchedCall
from .compiler import Compiler
from .draws import Draws
from .records import Variety
from .steadiness import Cause, Steadiness, causes_of

_REFUSALS = TypeError, AttributeError, AssertionError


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
            if isinstance(error, _REFUSALS) and not isinstance(error, MXNetError):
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
            plain = [repr(x) for x in leaves((args, kwargs)) if is_plain(x)]
            arguments = call.tracing.sizes[: call.tracing.given_sizes], plain
            if watch.untraceable or (isinstance(error, TracingError) and steadiness.verdict):
                causes = causes_of(watch) if watch.untraceable else [steadiness.verdict]
                call.abandon()
                self._judge(causes, {}, arguments)
                return Outcome(None, self._as_python)
            # What came before an error stays done, as in an eager call: a program then runs up to there.
            if isinstance(error, TracingError) or (error is not None and not call.has_effects):
                del error
                call.fail()
            self.draws = watch.draws.kept()
            compiler = Compiler(call, self._variety)
            if self._history is not None:
                self._history.add(args, kwargs, roles, call.traced, compiler.facts)
            if call.error is None:
                self._judge(compiler.causes, compiler.guards.facts, arguments)
            return Outcome(compiler.compiled, compiler.first_recipe(), compiler.guards.objects)

    def _rehearse(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        """`_compile` for a call that will not run."""
        with span(COMPILE, getattr(self, "name", "")):
            call = self._watched(args, kwargs, roles)
            if call.watch.untraceable:
                call.error = RunsAsPython(causes_of(call.watch)[0])
            if call.error is not None:
                call.fail()
            compiler = Compiler(call, self._variety)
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
