"""Rules for branches and loops. `run(body, inputs)` replays a subgraph, which may read outer names."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from .... import primitives as p
from ....engine import current_tracing
from ....errors import MXNetError, ShapeError, TracingError
from ....graph import Size, Value, active_trace, larger, smaller
from ....graph.dtype import boolean, int64
from ....ops.arguments import require
from ....transforms.patterns import literal
from .rules import rule
from .sizes import follows_sizes, foreseen, integers, sizes
from .steps import Body, Tensors

Run = Callable[[Body, Sequence[Value]], list[Value]]
_UNBOUNDED = 2**31 - 1


def _tensors(values: Sequence[Value]) -> Sequence[Value]:
    if any(isinstance(x, Tensors) for x in values):
        raise ShapeError("the length of a sequence may depend on the branch, or change from step to step")
    return values


@rule("If")
def _(flag: Value, then_branch: Body, else_branch: Body, run: Run, only_taken: int = 0) -> list[Value]:
    """`only_taken` is not ONNX's. `expose_layers` sets it."""
    if only_taken and not getattr(current_tracing(), "for_onnx", False):
        with contextlib.suppress(TracingError):  # The flag cannot be read inside a loop, or without data.
            return run(then_branch if integers(flag)[0] else else_branch, [])
    # A trace serves the sizes at which it takes the same branch, but an exported model must serve all.
    keeps_both = getattr(current_tracing(), "for_onnx", False) and follows_sizes(flag)
    if keeps_both or foreseen(flag) is None:
        try:
            results = p.cond(
                flag, lambda: _tensors(run(then_branch, [])), lambda: _tensors(run(else_branch, []))
            )
            if not keeps_both or all(y.dtype.is_float for y in results):  # Shapes must stay foreseeable.
                return results
        except (MXNetError, TypeError, ValueError, IndexError):
            # The shapes depend on the branch, or one does not fit these inputs. So each gets a trace, and a
            # fault in the one that is taken recurs.
            pass
    return run(then_branch if integers(flag)[0] else else_branch, [])


@rule("Loop")
def _(
    limit: Value | None = None, flag: Value | None = None, *states: Value, body: Body, run: Run
) -> list[Value]:
    def step(state: Sequence[Value], row: Any = None) -> tuple[list[Value], list[Value]]:
        goes_on, *results = run(body, [state[0], p.scalar(1, boolean), *state[2:]])
        return [state[0] + 1, p.reshape(goes_on, ()), *results[: len(states)]], results[len(states) :]

    require(limit is not None or flag is not None, "expected a trip count or a condition")
    start = [p.scalar(0, int64), p.scalar(1, boolean) if flag is None else p.reshape(flag, ()), *states]
    count: Size = _UNBOUNDED if limit is None else larger(sizes(limit)[0], 0)
    try:
        steps, draws = count, active_trace().generator
        # On unknown states, so that a condition which is a constant is one at every step.
        unknown = [Value(x.shape, x.dtype) for x in _tensors(start)]
        if flag is not None and not (literal(flag) and literal(step(unknown)[0][1])):
            # The number of steps is a size that depends on data, so a first run counts them.
            active_trace().generator = draws
            last, _ = p.while_loop(
                lambda state: state[1], lambda state: (step(state)[0], []), start, smaller(count, _UNBOUNDED)
            )
            steps = p.read_size(last[0])
        active_trace().generator = draws  # The run that counts and the real one draw the same numbers.
        last, outputs = p.scan(step, start, length=steps)
    except (ShapeError, TracingError):  # Shapes may change from step to step, which only unrolling follows.
        last, outputs = _unrolled(step, start, count, stops=flag is not None)
    return [*last[2:], *outputs]


def _unrolled(
    step: Callable[..., Any], state: list[Value], limit: Size, stops: bool
) -> tuple[list[Value], list[Value]]:
    rows: list[list[Value]] = []
    while len(rows) < limit and (not stops or integers(state[1])[0]):
        state, outputs = step([p.scalar(len(rows), int64), *state[1:]])
        rows.append([p.reshape(y, (1, *y.shape)) for y in outputs])
    if not rows:
        return state, [p.full((0, *y.shape), 0, y.dtype) for y in step(state)[1]]
    return state, [p.concat(parts, 0) for parts in zip(*rows)]


@rule("Scan")
def _(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    run: Run,
    opset: int,
) -> list[Value]:
    def scan(given: Sequence[Value]) -> list[Value]:
        count = len(given) - num_scan_inputs

        def step(state: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            results = run(body, [*state, *rows])
            return results[:count], results[count:]

        axes = scan_input_axes or [0] * num_scan_inputs
        sequences = [p.move_axis(x, axis, 0) for x, axis in zip(given[count:], axes, strict=True)]
        last, outputs = p.scan(step, given[:count], _flipped(sequences, scan_input_directions))
        axes, outputs = scan_output_axes or [0] * len(outputs), _flipped(outputs, scan_output_directions)
        return [*last, *(p.move_axis(y, 0, axis) for y, axis in zip(outputs, axes, strict=True))]

    if opset > 8:
        return scan(inputs)
    require(inputs[0] is None, "expected no sequence lengths, which only opset 8 has")
    return p.scan(lambda state, rows: ([], scan(rows)), [], inputs[1:])[1]  # over its batch axis


def _flipped(values: Sequence[Value], directions: Sequence[int]) -> list[Value]:
    return [
        p.flip(x, 0) if back else x for x, back in zip(values, directions or [0] * len(values), strict=True)
    ]
