"""From a graph of primitives to a native program."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence

from .... import _native
from ... import primitives as p
from ...backends import backend_for
from ...backends.lowering import Lowering
from ...backends.operand import Buffer, Operand, Space, dense_strides
from ...graph import Graph, Phase, Value, emitting, extract, inline, rewrite_where
from ...graph.dtype import boolean
from ...primitives.presence import is_zero, only_if, only_if_p
from ...primitives.reverse import varying_values
from ...transforms import (
    NO_SEED,
    TOTAL,
    Precision,
    differentiate,
    mix_precision,
    recompute,
    seed_gradients,
    split_row_gradients,
)
from ...transforms.pipeline import run_passes, show
from ...transforms.recognize import SMOOTH, recognize
from ..array import Array, from_numpy
from ..context import context_of
from .assemble import Assembler
from .lifetimes import deliver, measure, reuse_in_place, without_idle_copies


def _external(slot: int, value: Value, constant: bool) -> Operand:
    buffer = Buffer(Space.EXTERNAL, value.size, value.dtype, slot, constant)
    return Operand(buffer, value.shape, dense_strides(value.shape))


def _seeded(heads: Sequence[Operand], gradients: Sequence[Operand], seeds: Sequence[int]) -> list[Operand]:
    """Where the head gradients lie, and then the totals. A seed is read from the gradient that it starts."""
    operands = list(heads)
    for gradient, seed in zip(gradients, seeds, strict=True):
        if seed == TOTAL:
            operands.append(gradient)
        elif seed != NO_SEED:
            operands[seed] = heads[seed]._replace(buffer=gradient.buffer)
    return operands


def _decided(graph: Graph, answers: Sequence[bool]) -> Graph:
    """The graph with these values for its last inputs, the flags."""
    inputs = graph.inputs[: len(graph.inputs) - len(answers)]
    with emitting(phase=Phase.FORWARD):
        outputs = inline(graph, [*inputs, *(p.scalar(int(answer), boolean) for answer in answers)])
    return rewrite_where(Graph(inputs, outputs), lambda node: node.op is only_if_p, lambda _, *x: only_if(*x))


def _make_derivable(
    assembler: Assembler,
    kept: Sequence[Value],
    heads: Sequence[Value],
    flags: Mapping[Value, Sequence[int]],
    gradients: Sequence[Value],
) -> None:
    """Lets the backward phase be compiled again, as a function of the inputs and results that it needs."""
    slots = {value: slot for slot, value in reversed(list(enumerate(kept)))}
    _, needed = Graph.search(gradients, slots.__contains__)
    retained = sorted(slots[value] for value in needed if value in slots)
    device, symbols = assembler.device, assembler.symbols

    @functools.lru_cache(maxsize=8)
    def derive(facts: tuple[bool, ...]) -> _native.Program:
        backward, varies, given = Assembler(device, symbols), facts[: -len(heads)], facts[-len(heads) :]
        graph = extract([*(kept[slot] for slot in retained), *heads, *flags], gradients)
        answers = [any(given[i] for i in members) for members in flags.values()]
        graph = _decided(graph, answers) if answers else graph
        build(backward, graph, wanted=[i for i, flag in enumerate(varies) if flag], derived=True)
        return backward.program

    assembler.program.derivable(retained, lambda facts: derive(tuple(facts)))


def _lies_behind(heads: Sequence[Value], head: int, others: Sequence[int]) -> bool:
    """Whether gradients pass through one of the values on their way from any of the `others`."""
    later = [heads[i] for i in others]
    return not varying_values(Graph([], later), [heads[head]]).isdisjoint(later)


def build(
    assembler: Assembler,
    graph: Graph,
    *,
    written: Sequence[int] = (),
    wanted: Sequence[int] = (),
    parameters: Collection[int] = (),
    streams: int = 0,
    derived: bool = False,
) -> list[int]:
    """Fills in the assembler's program, and gives for each of its buffers how many values use it in turn.

    The graph's last outputs are the new values of the inputs in `written`. The inputs in `wanted` get
    gradients, and those in `parameters` seldom change. A `derived` program is another's backward phase, and
    recomputes nothing, since the tape takes its results for the gradients.
    """
    count, results = len(graph.inputs), len(graph.outputs) - len(written)
    # External arrays are numbered: inputs, results, checkpoints, head gradients, gradients, and tables. To
    # the runtime a checkpoint is one more result, which only the tape holds.
    output_slots = [*range(count, count + results), *written]
    show("tracing", graph)
    # Ahead of differentiation, so that a spelt-out composite gets its gradient too.
    early = backend_for(assembler.device.kind).early_passes([graph.inputs[i] for i in wanted])
    graph = run_passes(graph, [functools.partial(recognize, fusions=SMOOTH), *early] if wanted else early)
    graph, heads, reached, flags, feeds = differentiate(graph, wanted)
    graph, reached = split_row_gradients(graph, reached)
    kept = [*graph.inputs[:count], *graph.outputs[:results]]
    head_values, gradients = graph.inputs[count : count + len(heads)], graph.outputs[len(output_slots) :]
    if heads:
        flag_values = dict(zip(graph.inputs[count + len(heads) :], flags, strict=True))
        _make_derivable(assembler, kept, head_values, flag_values, gradients)
        if len(heads) > 1 and not derived:
            assembler.program.relate_heads(functools.partial(_lies_behind, [graph.outputs[i] for i in heads]))
        blocked = [i for i, gradient in enumerate(gradients) if reached[i] >= 0 and is_zero(gradient)]
        is_linear = all(node.op.is_linear_in_head and not node.op.has_bodies for node in graph.nodes)
        assembler.program.mark_blocked(blocked, is_linear)
    show("differentiate", graph)
    graph = run_passes(
        graph, [functools.partial(mix_precision, default=Precision.default, guards=not derived)]
    )
    graph, seeds = seed_gradients(graph, head_values, reached)
    graph, checkpoints = recompute(graph) if heads and not derived else (graph, [])
    show("recompute", graph)
    # A pending backward must find what its forward saw, so only a program without one keeps prepared values.
    steady = set() if heads else set(parameters).difference(written)
    externals = [
        _external(slot, x, slot in steady)
        for slot, x in enumerate([*kept, *checkpoints, *head_values, *gradients])
    ]
    first_head = len(kept) + len(checkpoints)
    first_gradient, between_phases = first_head + len(heads), externals[len(kept) : first_head]

    lowering: Lowering = backend_for(assembler.device.kind).Backend(assembler.device)
    graph = lowering.optimize(graph, {graph.inputs[i] for i in steady})
    given = [lowering.scalar(assembler.head_set(members), boolean, "given") for members in flags]
    seeded = _seeded(externals[first_head:first_gradient], externals[first_gradient:], seeds)
    inputs = [*externals[:count], *seeded[: len(heads)], *given, *seeded[len(heads) :], *between_phases]
    outputs = lowering.lower(graph, inputs, {externals[i].buffer for i in written})
    targets = [(externals[slot], Phase.FORWARD) for slot in output_slots]
    targets += [(gradient, Phase.BACKWARD) for gradient in externals[first_gradient:]]
    targets += [(checkpoint, Phase.FORWARD) for checkpoint in between_phases]
    steps = deliver(lowering, [(output, *target) for output, target in zip(outputs, targets, strict=True)])
    reuse_in_place(steps)
    steps = without_idle_copies(steps)
    lowering.finish()

    program = assembler.program
    for operand in externals:
        program.external(assembler.sizes(operand.shape), operand.dtype.code)
    for buffer, table in lowering.tables:
        buffer.slot = program.table(from_numpy(Array, table, context_of(assembler.device)))
    lifetimes = measure(steps)
    assembler.write(lifetimes, steps, lowering.scalars)
    program.feed([assembler.head_set(feeds.get(i, ())) for i in reached if feeds])
    program.seed(seeds if any(seed != NO_SEED for seed in seeds) else [])
    program.finish(
        count, first_head - count, list(written), [output_slots[i] for i in heads], reached, streams
    )

    tenants = dict.fromkeys(lifetimes, 0)
    for buffer in {y.buffer for step in steps for y in step.outputs}:
        tenants[buffer.root] += 1
    return list(tenants.values())
