"""From a trace to what the native cache keeps of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .... import _native
from ...graph import Expression
from ..array import Array
from ..compiling.assemble import Assembler
from ..compiling.build import build
from ..objects.tree import children, rebuild
from ..tracing.tracer import FLAVOURS, Tracer
from ..tracing.tracing import Traced


class Compiled(NamedTuple):
    """What the native cache keeps of one trace."""

    program: _native.Program
    captured: list[Array | None]  # the program's inputs beyond the call's own; None where guards load one
    varied: list[bool]  # which of those have a history
    recipe: tuple[Any, ...]  # how to build the call's result; see csrc/python/recipe.h
    tenants: list[int]  # for each buffer, how many values use it in turn
    guards: Any = None  # on Python's state; see state/guards.py
    is_reusable: bool = True  # False if it stands only for the call that was traced


def _recipe(tree: Any, leaf_recipe: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    items = children(tree)
    if items is None:
        return leaf_recipe(tree)
    plain = type(tree) in (tuple, list)
    maker = type(tree) if plain else functools.partial(rebuild, rebuild(tree, [None] * len(items)))
    return "container", maker, [_recipe(item, leaf_recipe) for item in items]


def compile_trace(traced: Traced, shares_memory: bool) -> Compiled:
    """With `shares_memory`, a result that is an argument, or a view of one, stays so.

    Otherwise it is a copy.
    """
    tracing = traced.tracing
    assembler = Assembler(tracing.use_context(None), tracing.symbols)
    positions = {id(tracer): i for i, tracer in enumerate(tracing.tracers)} if shares_memory else {}
    results: list[Tracer] = []

    def leaf_recipe(leaf: Any) -> tuple[Any, ...]:
        if not isinstance(leaf, Tracer):
            return assembler.number(leaf) if isinstance(leaf, Expression) else ("constant", leaf)
        kind = FLAVOURS[leaf._numpy][0]
        if id(leaf) in positions:
            return "argument", positions[id(leaf)]
        if id(leaf._base) in positions:
            return (
                "view",
                kind,
                positions[id(leaf._base)],
                assembler.size(leaf._offset),
                assembler.sizes(leaf.shape),
            )
        results.append(leaf)
        return "result", kind, len(results) - 1

    return compile_results(traced, assembler, results, _recipe(traced.result, leaf_recipe))


def compile_results(
    traced: Traced,
    assembler: Assembler,
    results: list[Tracer],
    recipe: tuple[Any, ...],
    loaded: Collection[int] = (),
) -> Compiled:
    """The program for these results. The inputs in `loaded` are other arrays in each call."""
    tracing, written = traced.tracing, traced.written()
    captured = range(traced.arguments, len(tracing.inputs))
    if tracing.stream_offset is not None:
        assembler.program.spare_streams(len(results))
        results.append(Tracer._of(tracing, -tracing.stream_offset))
    graph = traced.graph(results)
    wanted = [i for i, array in enumerate(tracing.arrays) if tracing.recording and array._requires_grad]
    parameters = [i for i in captured if i not in loaded]
    if tracing.measured:
        probes, graph = tracing.probes.finish(tracing, graph, set(parameters).difference(written), wanted)
        for probe in probes:
            assembler.program.probe(probe)
    tenants = build(
        assembler, graph, written=written, wanted=wanted, parameters=parameters, streams=tracing.streams
    )
    assembler.program.record_writes([i for i in written if id(tracing.tracers[i]) in tracing.recorded_writes])
    arrays = [None if i in loaded else tracing.arrays[i] for i in captured]
    return Compiled(
        assembler.program, arrays, [tracing.arrays[i]._requires_grad for i in captured], recipe, tenants
    )
