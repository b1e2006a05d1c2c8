"""Rules for branches, loops, and results whose size depends on data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....graph import Graph, Node, Size, Type, Value, inline
from ....graph.dtype import boolean, float32, int32, int64
from .target import OnnxOp, Target, fixed, ints, onnx, rule


def _fresh(likes: Sequence[Value | Type]) -> list[Value]:
    return [Value(like.shape, like.dtype) for like in likes]


def _with_bodies(
    t: Target,
    op_type: str,
    likes: Sequence[Value],
    inputs: Sequence[Value],
    outer: Sequence[Value],
    **attrs: Any,
) -> Sequence[Value]:
    for body in attrs.values():
        if isinstance(body, Graph):
            t.users.update({value: users for value, users in body.users.items() if value not in t.users})
    return Node(OnnxOp(op_type, len(outer)), [*inputs, *outer], attrs, likes).outputs


@rule(p.cond_p)
def _(t: Target, y: Any, flag: Value, *operands: Value, branches: tuple[Graph, Graph]) -> Sequence[Value]:
    if_true, if_false = (Graph([], inline(branch, operands)) for branch in branches)
    likes = [y] if isinstance(y, Value) else y
    return _with_bodies(t, "If", likes, [flag], operands, then_branch=if_true, else_branch=if_false)


@rule(p.scan_p)
def _(
    t: Target, y: Any, *inputs: Value, body: Graph, states: int, sequences: int, length: Size, **flags: bool
) -> Sequence[Value]:
    ys = [y] if isinstance(y, Value) else y
    # A state that no step changes is read from outside.
    carried = [i for i in range(states) if body.outputs[i] is not body.inputs[i]]
    kept = [*carried, *range(states, len(ys))]
    scanned, outer = inputs[states : states + sequences], inputs[states + sequences :]
    state = [_fresh([x])[0] if i in carried else x for i, x in enumerate(inputs[:states])]
    rows = _fresh(body.inputs[states : states + sequences])
    first, likes, reverse = [inputs[i] for i in carried], [ys[i] for i in kept], flags["reverse"]
    if sequences:
        results = inline(body, [*state, *rows, *outer])
        step = Graph([*(state[i] for i in carried), *rows], [results[i] for i in kept])
        attrs: dict[str, Any] = {"body": step, "num_scan_inputs": sequences}
        if reverse:
            attrs["scan_input_directions"] = [1] * sequences
        if reverse and len(ys) > states:
            attrs["scan_output_directions"] = [1] * (len(ys) - states)
        made = _with_bodies(t, "Scan", likes, [*first, *scanned], inputs, **attrs)
    else:
        counter, goes_on = _fresh([Type((), int64), Type((), boolean)])
        results = inline(body, [*state, *outer])
        step = Graph(
            [counter, goes_on, *(state[i] for i in carried)],
            [results[0] if flags["stops"] else goes_on, *(results[i] for i in kept)],
        )
        limits = t.number(length, int64), t.number(True, boolean)
        made = _with_bodies(t, "Loop", likes, [*limits, *first], inputs, body=step)
        stacks = [_filled(t, x) if flags["stops"] else x for x in made[len(carried) :]]
        made = [*made[: len(carried)], *(p.flip(x, 0) if reverse else x for x in stacks)]
    new = dict(zip(kept, made, strict=True))
    return [new[i] if i in new else inputs[i] for i in range(len(ys))]


def _filled(t: Target, stack: Value) -> Value:
    """The rows of a loop that left early, and then zeros."""
    longer = onnx("Concat", stack, stack, p.zeros_like(stack), axis=0)
    return onnx("Slice", stack, longer, ints(0), t.size(stack.shape[0]), ints(0))


@rule(p.nonzero_p)
def _(t: Target, y: Value, flags: Value, count: Size) -> Value:
    return onnx("Squeeze", y, onnx("NonZero", Type((1, count), int64), flags), ints(0))


@rule(p.suppress)
def _(
    t: Target,
    y: Value,
    boxes: Value,
    entered: Value,
    *classes: Value,
    threshold: Any,
    inclusive: bool,
    most: Size,
) -> Value | None:
    limit, (batch, count) = fixed(threshold), entered.shape
    if boxes.dtype is not float32 or limit is None or not 0 < limit <= 1:
        return None
    # Only the runtime knows how many classes and survivors there are, so these shapes are nominal.
    vector, cube = Type((1,), int64), Type((batch, 1, count), float32)
    # The boxes are in order already. ONNX would mend one that is inside out, where ours has no area.
    scores = p.reshape(p.where(entered, p.cast(count - p.iota(count), float32), 0), cube.shape)
    low, high = p.narrow(boxes, 2, 0, 2), p.narrow(boxes, 2, 2, 2)
    if classes:
        labels = onnx("Unique", vector, p.reshape(classes[0], (entered.size,)))
        labels = onnx("Unsqueeze", Type((1, 1), int64), labels, ints(1))
        scores = p.where(p.eq(p.reshape(classes[0], cube.shape), labels), scores, 0)
    limit = numpy.nextafter(numpy.float32(limit), numpy.float32(0)) if inclusive else limit
    operands = t.size(most), p.constant([limit], float32), p.constant([0.5], float32)
    chosen = onnx("NonMaxSuppression", vector, p.concat([low, p.maximum(low, high)], 2), scores, *operands)
    places = onnx("MatMul", vector, chosen, t.sizes([count, 0, 1]))
    ones = onnx("Expand", Type((1,), int32), p.scalar(1, int32), onnx("Shape", vector, places))
    flat = p.full((entered.size,), 0, int32)
    return p.reshape(onnx("ScatterElements", flat, flat, places, ones), y.shape) > 0
