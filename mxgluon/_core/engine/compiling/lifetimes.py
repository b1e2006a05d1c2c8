"""Decides which buffers share memory outright, and when each is alive.

The native planner gives the offsets.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...backends.lowering import Lowering, Step
from ...backends.operand import Buffer, Operand, Space
from ...graph import Phase, same, same_shape

Lifetimes = dict[Buffer, list[int]]  # the first and the last step that touch a buffer


def measure(steps: Sequence[Step]) -> Lifetimes:
    lifetimes: Lifetimes = {}
    labels: dict[object, int] = {}
    for i, step in enumerate(steps):
        for operand in (*step.inputs, *step.outputs):
            lifetimes.setdefault(operand.buffer.root, [i, i])[1] = i
        if step.kernel == "label":
            labels[step.attrs["label"]] = i
        elif step.kernel == "jump" and (top := labels.get(step.attrs["label"])) is not None:
            # What a loop reads from before it, its next step reads again.
            for operand in (x for inner in steps[top:i] for x in (*inner.inputs, *inner.outputs)):
                if lifetimes[operand.buffer.root][0] < top:
                    lifetimes[operand.buffer.root][1] = i
    return lifetimes


def _coincide(a: Operand, b: Operand) -> bool:
    return same(a.offset, b.offset) and same_shape(a.shape, b.shape) and a.has_strides(b.strides)


def _may_overwrite(step: Step, result: Buffer, source: Buffer) -> bool:
    """Whether `step` stays right if it writes `result` over `source`."""
    if result.dtype is not source.dtype or not same(result.size, source.size):
        return False
    return all(
        (i, j) in step.reuses and _coincide(y, x)
        for i, y in enumerate(step.outputs)
        if y.buffer is result
        for j, x in enumerate(step.inputs)
        if x.buffer is source
    )


def deliver(lowering: Lowering, deliveries: Sequence[tuple[Operand, Operand, Phase]]) -> list[Step]:
    """Gets each value into the caller's array, by the end of its phase, and gives the steps in order.

    Where it can, the kernel that computes the value writes there directly. Otherwise a copy does.
    """
    targets = {target.buffer: phase for _, target, phase in deliveries}
    # Such a value must be taken before any array is overwritten: `a, b = b, a`.
    deliveries = [
        (
            lowering.copy_of(value, phase=targets[value.buffer]) if value.buffer in targets else value,
            target,
            phase,
        )
        for value, target, phase in deliveries
    ]
    steps = sorted(lowering.steps, key=lambda step: step.phase)
    lifetimes = measure(steps)
    delivered = {value.buffer for value, _, _ in deliveries}

    def may_live_in(buffer: Buffer, target: Buffer, phase: Phase) -> bool:
        if buffer.space is not Space.ARENA or buffer.host is not None or buffer not in lifetimes:
            return False
        first, (first_read, last_read) = lifetimes[buffer][0], lifetimes.get(target, [-1, -1])
        if last_read >= 0 and steps[first_read].phase > phase:  # A later phase reads the delivered value.
            last_read = -1
        return (
            steps[first].phase is phase
            and same(buffer.size, target.size)
            and (last_read < first or (last_read == first and _may_overwrite(steps[first], buffer, target)))
        )

    def forerunner(buffer: Buffer) -> Buffer | None:
        """What `buffer` starts as a copy of, if nothing needs that afterwards: an array before a write."""
        step = steps[first := lifetimes[buffer][0]]
        if not (step.copies or step.kernel == "scatter") or (source := step.inputs[0].buffer) in delivered:
            return None
        return source if lifetimes[source][1] == first and _may_overwrite(step, buffer, source) else None

    for value, target, phase in deliveries:
        if same(value.offset, 0) and may_live_in(value.buffer, target.buffer, phase) and value.is_dense():
            buffer: Buffer | None = value.buffer
            while buffer is not None and may_live_in(buffer, target.buffer, phase):
                buffer.host, buffer = target.buffer, forerunner(buffer)
        else:
            lowering.phase = phase
            lowering.copy(value, target)
    return sorted(lowering.steps, key=lambda step: step.phase)


def without_idle_copies(steps: Sequence[Step]) -> list[Step]:
    """Drops the copies that sharing has left onto their own source, so that a write costs what it writes."""

    def is_idle(x: Operand, y: Operand) -> bool:
        return x.buffer.root is y.buffer.root and _coincide(x, y)

    return [step for step in steps if not (step.copies and is_idle(step.inputs[0], step.outputs[0]))]


def reuse_in_place(steps: Sequence[Step]) -> None:
    """Lets a result take over the memory of an input that dies in the same step."""
    lifetimes = measure(steps)
    for i, step in enumerate(steps):
        taken: set[Buffer] = set()
        for output, position in step.reuses:
            result, source = step.outputs[output].buffer, step.inputs[position].buffer
            if (
                result.space is source.root.space is Space.ARENA
                and result.host is None
                and lifetimes[result][0] == lifetimes[source][1] == i
                and source not in taken
                and _may_overwrite(step, result, source)
            ):
                result.host = source.root
                taken.add(source)
