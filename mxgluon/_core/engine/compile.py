"""From a trace to a native program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ..backends import backend_for
from ..backends.lowering import Lowering
from ..backends.operand import Buffer, Operand, Space, dense_strides
from ..graph import Expression, Phase, Value
from ..transforms import differentiate
from .array import Array, from_numpy
from .assemble import Assembler
from .context import context_of
from .lifetimes import deliver, measure, reuse_in_place
from .tracer import FLAVOURS, Tracer
from .tracing import Traced
from .tree import children, rebuild


class Compiled(NamedTuple):
    """What the native cache keeps of one trace."""

    program: Any
    captured: list[Array]  # the program's inputs beyond the call's own
    recipe: tuple[Any, ...]  # how to build the call's result; see csrc/python/recipe.h
    tenants: list[int]  # for each buffer, how many values use it in turn


def _external(slot: int, value: Value, constant: bool = False) -> Operand:
    buffer = Buffer(Space.EXTERNAL, value.size, value.dtype, slot, constant)
    return Operand(buffer, value.shape, dense_strides(value.shape))


def _recipe(tree: Any, leaf_recipe: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    items = children(tree)
    if items is None:
        return leaf_recipe(tree)
    plain = type(tree) in (tuple, list)
    maker = type(tree) if plain else functools.partial(rebuild, rebuild(tree, [None] * len(items)))
    return "container", maker, [_recipe(item, leaf_recipe) for item in items]


def compile_trace(traced: Traced, shares_memory: bool) -> Compiled:
    """With `shares_memory`, a result that is an argument, or a view of one, stays so. Otherwise it is a copy."""
    tracing, written = traced.tracing, traced.written()
    assembler = Assembler(tracing.device)
    count = len(tracing.inputs)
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

    recipe = _recipe(traced.result, leaf_recipe)
    graph = traced.graph(results)
    # External arrays are numbered: inputs, results, head gradients, gradients, and tables.
    output_slots = [*range(count, count + len(results)), *written]
    heads: list[int] = []
    reached: list[int] = []
    if tracing.recording and (
        wanted := [i for i, array in enumerate(tracing.arrays) if array._requires_grad]
    ):
        graph, heads, reached = differentiate(graph, wanted)
    # A pending backward must find what its forward saw, so only a program without one keeps prepared values.
    steady = set() if heads else set(range(traced.arguments, count)).difference(written)
    values = [*graph.inputs[:count], *graph.outputs[: len(results)], *graph.inputs[count:]]
    values += graph.outputs[len(output_slots) :]
    externals = [_external(slot, value, slot in steady) for slot, value in enumerate(values)]
    first_head, first_gradient = count + len(results), len(values) - len(reached)

    lowering: Lowering = backend_for(tracing.device.kind).Backend(tracing.device)
    graph = lowering.optimize(graph, {graph.inputs[i] for i in steady})
    inputs = externals[:count] + externals[first_head:first_gradient]
    outputs = lowering.lower(graph, inputs, {externals[i].buffer for i in written})
    targets = [(externals[slot], Phase.FORWARD) for slot in output_slots]
    targets += [(gradient, Phase.BACKWARD) for gradient in externals[first_gradient:]]
    steps = deliver(lowering, [(output, *target) for output, target in zip(outputs, targets, strict=True)])
    reuse_in_place(steps)

    program = assembler.program
    for operand in externals:
        program.external(assembler.sizes(operand.shape), operand.dtype.code)
    for buffer, table in lowering.tables:
        buffer.slot = program.table(from_numpy(Array, table, context_of(tracing.device)))
    lifetimes = measure(steps)
    assembler.buffers(lifetimes)
    for step in steps:
        assembler.step(step)
    for scalar in lowering.scalars:
        assembler.scalar(scalar)
    for guard in list(tracing.symbols.guards.values()):
        assembler.guard(guard)
    program.finish(count, len(results), written, [output_slots[i] for i in heads], reached, tracing.streams)

    tenants = dict.fromkeys(lifetimes, 0)
    for buffer in {y.buffer for step in steps for y in step.outputs}:
        tenants[buffer.root] += 1
    return Compiled(program, tracing.arrays[traced.arguments :], recipe, list(tenants.values()))
