"""What `Custom` and the operators of shared libraries have in common: a body that is not made of primitives.

Each is called as `(*inputs, **settings)`. An input may also come by its name, and settings become text.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy

from .. import primitives as p
from ..engine import Pending, current_tracing, leaves, map_leaves
from ..engine.op import Ports, on_tracers
from ..errors import MXNetError
from ..graph import Dim, DType, Expression, Size, Type, Value, active_trace, example, known

# What stands for an operator, or for an `op_type` of `Custom`, in an ONNX model: a function on arrays.
ONNX_RULES: dict[str, Callable[..., Any]] = {}

Values = Sequence[Value]


def _is_input(x: Any) -> bool:
    """Whether `x` is an array in any form: a graph's value, an eager or traced array, or a weight to be."""
    return isinstance(x, Pending) or hasattr(x, "node") or hasattr(x, "_numpy")


def as_text(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings among a call's keywords."""

    def plain(x: Any) -> Any:
        if isinstance(x, Expression):
            return x.fix()
        if isinstance(x, (numpy.dtype, DType)) or (isinstance(x, type) and issubclass(x, numpy.generic)):
            return DType.of(x).name
        return x.item() if isinstance(x, numpy.generic) else x

    return {key: str(map_leaves(plain, x)) for key, x in settings.items() if not _is_input(x)}


def in_order(ports: Ports, data: Sequence[Any], settings: Mapping[str, Any]) -> list[Any]:
    """The inputs of a call, with None for each that is missing."""
    later = ports.inputs[len(data) :]
    unknown = [key for key, x in settings.items() if _is_input(x) and key not in later]
    if unknown or len(data) > len(ports.inputs):
        raise TypeError(
            f"expected the inputs {list(ports.inputs)}, but got {len(data)} by position"
            + (f" and {unknown} by name" if unknown else "")
        )
    return [*data, *(x if _is_input(x := settings.get(key)) else None for key in later)]


def all_inputs(ports: Ports, data: Sequence[Any], settings: Mapping[str, Any]) -> list[Value]:
    """`in_order`, where each must be an array."""
    inputs = in_order(ports, data, settings)
    for key, x in zip(ports.inputs, inputs, strict=True):
        if not isinstance(x, Value):
            raise TypeError(f"expected an array for {key}, of the inputs {list(ports.inputs)}, but got {x!r}")
    return inputs


def weight_shapes(
    ports: Ports, data: Sequence[Any], settings: Mapping[str, Any], infer: Callable[..., Sequence[Any]]
) -> dict[str, Any]:
    """The result of a `weights` rule. `infer` completes the inputs' types, of which it gets None for some."""
    tracing = current_tracing()

    def type_of(x: Any) -> Type | None:
        if x is None or isinstance(x, Pending):
            return None
        if tracing and not tracing.has_data and any(isinstance(known(size), Dim) for size in x.shape):
            return None
        return Type(tuple(map(int, x.shape)), x._dtype)

    types = list(map(type_of, in_order(ports, data, settings)))
    if not types or types[0] is None:
        return {}
    shapes = {key: shape for key, shape in zip(ports.inputs, infer(types)) if shape is not None}
    first_unknown = next((i for i, key in enumerate(ports.inputs) if key not in shapes), None)
    return {"data": [shapes[key] for key in ports.inputs[:first_unknown]], "settings": shapes}


def infer_types(inputs: Values, infer: Callable[[list[Type]], list[Type]]) -> tuple[list[Type], list[Type]]:
    """The types of the inputs and the outputs, where `infer` takes only sizes that are plain ints."""
    if active_trace().for_file:
        return [x.type for x in inputs], _following(inputs, infer)
    types = [Type(tuple(map(int, x.shape)), x.dtype) for x in inputs]
    return types, infer(types)


def _following(inputs: Values, infer: Callable[[list[Type]], list[Type]]) -> list[Type]:
    """Output types whose sizes follow the inputs', so that an exported graph is not tied to one batch size.

    Each changing size is doubled and tripled, alone or else with its equals. One that is refused, or that the
    outputs do not follow in a straight line, is fixed.
    """
    shapes = [tuple(map(known, x.shape)) for x in inputs]

    def scaled(group: Sequence[Dim], factor: int) -> list[Type]:
        def size(x: Size) -> int:
            return example(x) * (factor if any(x is member for member in group) else 1)

        return infer([Type(tuple(map(size, shape)), x.dtype) for shape, x in zip(shapes, inputs)])

    outputs = scaled((), 1)
    start = [size for y in outputs for size in y.shape]
    sizes: list[Size] = list(start)

    def follow(group: Sequence[Dim]) -> bool:
        try:
            doubled, tripled = ([size for y in scaled(group, n) for size in y.shape] for n in (2, 3))
        except MXNetError:
            return False
        if not len(start) == len(doubled) == len(tripled) or not (value := example(group[0])):
            return False
        moving = [i for i, size in enumerate(start) if not size == doubled[i] == tripled[i]]
        steps = {i: doubled[i] - start[i] for i in moving}
        if any(
            tripled[i] - doubled[i] != d or d % value or isinstance(sizes[i], Dim) for i, d in steps.items()
        ):
            return False
        for i, step in steps.items():
            sizes[i] = start[i] + step // value * (group[0] - value)
        return all(member == group[0] for member in group[1:])

    tied: dict[int, list[Dim]] = {}
    for size in {x.serial: x for shape in shapes for x in shape if isinstance(x, Dim)}.values():
        if not follow([size]):
            tied.setdefault(example(size), []).append(size)
    for group in tied.values():
        for size in () if len(group) > 1 and follow(group) else group:
            size.fix()
    remaining = iter(sizes)
    return [Type(tuple(next(remaining) for _ in y.shape), y.dtype) for y in outputs]


def for_onnx(name: str, ports: Ports, inputs: Values, settings: dict[str, str]) -> Any:
    """The results by the operator's ONNX rule, if it has one and the trace is for ONNX; otherwise None."""
    tracing = current_tracing()
    if not (tracing and tracing.for_onnx and name in ONNX_RULES):
        return None
    results = leaves(on_tracers(ONNX_RULES[name], inputs, settings))
    if len(results) != len(ports.outputs) or not all(isinstance(y, Value) for y in results):
        raise MXNetError(f"expected {len(ports.outputs)} array(s) from the ONNX rule, but got {results}")
    return results[0] if len(results) == 1 else results


class Runner(Protocol):
    """Computes one call."""

    inputs: list[Type]
    outputs: list[Type]
    kept: list[Type]  # what forward gives after the outputs; the new auxiliary states come last

    def forward(self, inputs: Values) -> Values:
        """The outputs, and what is kept."""

    def backward(self, inputs: Values, outputs: Values, heads: Values, kept: Values) -> Values:
        """A gradient for each input."""


@p.primitive
def custom_p(*inputs: Value, runner: Runner) -> list[Type]:
    return [*runner.outputs, *runner.kept]


@p.primitive
def custom_backward_p(*operands: Value, runner: Runner) -> list[Type]:
    return list(runner.inputs)


custom_p.is_linear_in_head = False
custom_p.define(lambda *inputs, runner: runner.forward(inputs))


@custom_p.define_gradient
def _(gs: Any, ys: Any, *inputs: Value, runner: Runner) -> Values:
    gs, ys, count = leaves(gs), leaves(ys), len(runner.outputs)
    heads = [p.zeros_like(y) if g is None else g for y, g in zip(ys[:count], gs)]
    return custom_backward_p(*inputs, *ys[:count], *heads, *ys[count:], runner=runner)


@custom_backward_p.define
def _(*operands: Value, runner: Runner) -> Values:
    first, count = len(runner.inputs), len(runner.outputs)
    rest = operands[first:]
    return runner.backward(operands[:first], rest[:count], rest[count : 2 * count], rest[2 * count :])


def _no_second_order(*heads: Any) -> None:
    raise MXNetError("a custom or library operator has no gradient of its gradient; write it with mx.op")


@custom_backward_p.define_gradient
def _(gs: Any, ys: Any, *operands: Value, runner: Runner) -> Values:
    # `create_graph` compiles this whether or not it is used, so only running it is an error.
    return p.host_call(_no_second_order, [g for g in leaves(gs) if g is not None], [x.type for x in operands])


def run(runner: Runner, ports: Ports, inputs: Values, places: dict[int, int] | None = None) -> Any:
    """Adds the call to the trace, and gives its one result or a list of them.

    While recording, `places` learns for each auxiliary state which input of the program it is.
    """
    results = custom_p(*inputs, runner=runner)
    updated = () if active_trace().for_file else ports.updated  # The file's node updates them itself.
    for i, value in zip(updated, results[len(results) - len(updated) :], strict=True):
        p.advance(inputs[i], value, None if places is None else functools.partial(places.__setitem__, i))
    return results[0] if len(ports.outputs) == 1 else list(results[: len(ports.outputs)])


def keeps_state() -> bool:
    """Whether a call's state serves later calls too: in a hybridized block or a graph, but not eagerly."""
    tracing = current_tracing()
    return bool(tracing and tracing.place.block_type)
