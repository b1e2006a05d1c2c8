"""The recipes (csrc/python/recipe.h) that change state as a trace did, and that build its result."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Container
from typing import Any

import numpy

from .... import _native
from ...graph import Expression
from ..array import Array
from ..compiling.assemble import Assembler
from ..objects.facets import Call, Singular, blank, call, facets_of, is_plain, make_tuple, run
from ..tracing.tracer import FLAVOURS, Tracer
from ..tracing.tracing import Tracing
from .guards import GuardWriter
from .watch import Watch

Recipe = tuple[Any, ...]


class Rewriter:
    """Puts `leaf(x)` in the place of each array, tracer, symbolic number and `known` object in a structure.

    What the call made is changed in place, so that all its holders see that. With `is_shallow`, only as far
    as a recipe could build it.
    """

    def __init__(self, leaf: Callable[[Any], Any], known: Container[int], is_shallow: bool = False) -> None:
        self._leaf, self._known, self._is_shallow = leaf, known, is_shallow
        self._seen: dict[int, tuple[Any, Any]] = {}

    def met(self) -> list[Any]:
        """All that it has come across, but for plain values."""
        return [x for x, _ in self._seen.values()]

    def __call__(self, x: Any) -> Any:
        if is_plain(x):
            return x
        if id(x) not in self._seen or (self._is_shallow and issubclass(type(x), (Array, Tracer))):
            self._seen[id(x)] = x, x
            self._seen[id(x)] = x, self._rewritten(x)
        return self._seen[id(x)][1]

    def _rewritten(self, x: Any) -> Any:
        kind = type(x)
        if id(x) in self._known or issubclass(kind, (Array, Tracer, Expression)):
            return self._leaf(x)
        if issubclass(kind, tuple) or kind in (frozenset, slice):
            old = (x.start, x.stop, x.step) if kind is slice else tuple(x)
            new = list(map(self, old))
            if all(map(operator.is_, old, new)):
                return x
            return (
                slice(*new)
                if kind is slice
                else frozenset(new)
                if kind is frozenset
                else make_tuple(kind, new)
            )
        if not issubclass(kind, (type, numpy.ndarray)) and (not self._is_shallow or blank(x)):
            for facet in facets_of(x):
                after = self.contents(before := facet.read(x))
                if not all(map(operator.is_, before, after)):  # A size as a key is equal to its value.
                    run(facet.edits(x, before, before := {}))
                run(facet.edits(x, before, after))
        return x

    def contents(self, old: dict[Any, Any]) -> dict[Any, Any]:
        return {self(key): self(value) for key, value in old.items()}


class Recipes:
    """`kept` are the ids of the tracers that the call has left in Python's state."""

    def __init__(self, watch: Watch, guards: GuardWriter, assembler: Assembler, kept: set[int]) -> None:
        assert watch.tracing is not None
        self._tracing: Tracing = watch.tracing
        self._nodes = {id(root.object): root for root in watch.roots} | watch.nodes
        self._guards, self._assembler, self._kept = guards, assembler, kept
        self._inputs = {id(tracer): i for i, tracer in enumerate(self._tracing.tracers)}
        self.results: list[Tracer] = []
        self._places: dict[int, int] = {}  # among those, by id
        self._saved: dict[int, tuple[Any, int]] = {}
        self.obstacle: Any = None  # something that the call made, and that no recipe can make again

    def restart(self) -> None:
        """Begins another recipe for the same program."""
        self._saved.clear()

    def __call__(self, x: Any) -> Recipe:
        kind = type(x)
        if kind is Call:
            return "call", x.function, [self(argument) for argument in x.arguments]
        if is_plain(x):
            return "constant", x
        if id(x) in self._saved:
            return "object", self._saved[id(x)][1]
        if issubclass(kind, Expression):
            return self._assembler.number(x) if x.symbols is self._tracing.symbols else ("constant", x.value)
        if id(x) in self._inputs:
            if (position := self._inputs[id(x)]) < self._tracing.arguments:
                return "argument", position
            return self(self._tracing.arrays[position])
        if id(x) in self._nodes:
            return self._guards.recipe_of(self._nodes[id(x)])
        if issubclass(kind, Tracer) and x._tracing is self._tracing:
            return self._save(x, self._of_tracer(x))
        if issubclass(kind, tuple):
            maker = tuple if kind is tuple else functools.partial(make_tuple, kind)
            return "container", maker, [self(item) for item in x]
        if kind is list and not any(blank(item) for item in x if not is_plain(item)):  # So it has no cycle.
            return self._save(x, ("container", list, [self(item) for item in x]))
        return self._of_object(x)

    def _save(self, x: Any, recipe: Recipe) -> Recipe:
        self._saved[id(x)] = x, self._guards.reserve()
        return "save", self._saved[id(x)][1], recipe

    def _result(self, tracer: Tracer) -> int:
        if id(tracer) not in self._places:
            self._places[id(tracer)] = len(self.results)
            self.results.append(tracer)
        return self._places[id(tracer)]

    def _of_tracer(self, tracer: Tracer) -> Recipe:
        """What state keeps shares memory, as it does eagerly, with the inputs and with what else is kept."""
        kind, base, twin = FLAVOURS[tracer._numpy][0], tracer._base, tracer._twin
        if id(tracer) in self._kept:
            if twin is not None and (id(twin) in self._inputs or id(twin) in self._kept):
                return "call", _native.Array._alias, [self(twin), ("constant", kind), ("constant", True)]
            is_paused = base is not None and self._tracing.recording and tracer._epoch == base._epoch
            if base is not None and not is_paused and (id(base) in self._inputs or id(base) in self._kept):
                parent = self._inputs.get(id(base))
                parent = len(self._inputs) + self._result(base) if parent is None else parent
                place = self._assembler.size(tracer._offset), self._assembler.sizes(tracer.shape)
                return "view", kind, parent, *place
        return "result", kind, self._result(tracer)

    def _of_object(self, x: Any) -> Recipe:
        kind = type(x)
        if kind is numpy.ndarray and not x.dtype.hasobject:
            return self._save(x, ("call", numpy.ndarray.copy, [("constant", x.copy())]))
        if kind is slice:
            return self(call(slice, x.start, x.stop, x.step))
        if kind is frozenset:
            return self(call(frozenset, tuple(x)))
        if kind is types.MethodType:
            return self(call(kind, x.__func__, x.__self__))
        if (facets := facets_of(x)) and (step := blank(x)):
            made = self._save(x, self(step))
            edits = [self(edit) for facet in facets for edit in facet.edits(x, {}, facet.read(x))]
            return "last", None, [made, *edits, self(x)]
        if not (_is_shareable(x) or (issubclass(kind, Array) and self._tracing.has_input(x))):
            self.obstacle = x
        return "constant", x


def _is_shareable(x: Any) -> bool:
    """Whether every call can be given this one object, though the watch has not met it."""
    kind = type(x)
    if kind is types.FunctionType:
        return not x.__closure__ and is_plain(x.__defaults__) and not x.__kwdefaults__
    if kind is types.BuiltinFunctionType:
        return isinstance(x.__self__, (type, types.ModuleType))
    if issubclass(kind, (Array, Tracer, Singular)) or hasattr(kind, "__next__"):
        return False
    return issubclass(kind, type) or (not facets_of(x) and kind.__hash__ is not None)
