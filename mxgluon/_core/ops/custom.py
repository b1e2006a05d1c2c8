"""`Custom`, which calls an operator that the user wrote in Python, also from inside a program."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from ... import _native
from .. import primitives as p
from ..engine import Context, current_tracing, from_numpy, op, untraced
from ..engine.tracer import FLAVOURS
from ..errors import MXNetError, ShapeError
from ..graph import DType, Type, Value, active_trace
from ..graph.dtype import int64

PROPERTIES: dict[str, Any] = {}
# Instances that wait for their backward. One that has been dropped is made again by repeating its forward.
_MAX_WAITING = 256


def describe(op_type: str, settings: dict[str, Any]) -> Any:
    """The `CustomOpProp` of a call. Settings that are arrays are its inputs, by name."""
    if op_type not in PROPERTIES:
        raise MXNetError(f"no custom operator is registered as {op_type!r}; see mx.operator.register")
    plain = {key: x for key, x in settings.items() if not hasattr(x, "node") and not hasattr(x, "_numpy")}
    return PROPERTIES[op_type](
        **{key: str(float(x) if isinstance(x, float) else x) for key, x in plain.items()}
    )


def input_names(properties: Any) -> list[str]:
    return [*properties.list_arguments(), *properties.list_auxiliary_states()]


@contextlib.contextmanager
def _outside_the_call(training: bool) -> Iterator[None]:
    modes = _native.set_recording(False), _native.set_training(training)
    try:
        with untraced(), Context("cpu"):
            yield
    finally:
        _native.set_recording(modes[0])
        _native.set_training(modes[1])


class _Runner:
    """The two functions that a program calls back, on NumPy arrays."""

    def __init__(self, properties: Any, inputs: Sequence[Type], outputs: Sequence[Type], keeps: bool) -> None:
        self.properties, self.inputs, self.outputs, self.keeps = properties, inputs, outputs, keeps
        self.count = len(properties.list_arguments())
        self.training, self.kind = active_trace().training, FLAVOURS[active_trace().numpy][0]
        self.waiting: dict[int, Any] = {}
        self.tickets = itertools.count()

    def _zeros(self, types: Sequence[Type]) -> list[Any]:
        return [from_numpy(self.kind, numpy.zeros(x.shape, x.dtype.numpy)) for x in types]

    def _run(self, arrays: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
        types = self.inputs[: self.count]
        shapes, dtypes = [list(x.shape) for x in types], [x.dtype.numpy.type for x in types]
        instance = self.properties.create_operator(Context("cpu"), shapes, dtypes)
        given, results = [from_numpy(self.kind, x) for x in arrays], self._zeros(self.outputs)
        instance.forward(
            self.training, ["write"] * len(results), given[: self.count], results, given[self.count :]
        )
        return instance, results, given[self.count :]

    def forward(self, *arrays: Any) -> list[Any]:
        """Gives the outputs, the new auxiliary states, and the ticket that backward finds it by."""
        with _outside_the_call(self.training):
            instance, results, states = self._run(arrays)
        ticket = next(self.tickets)
        if self.keeps:
            self.waiting[ticket] = instance
            self.waiting.pop(ticket - _MAX_WAITING, None)
        return [*(y.asnumpy() for y in results + states), ticket]

    def backward(self, ticket: Any, *arrays: Any) -> list[Any]:
        """Takes the inputs, the outputs and their gradients."""
        first, last = len(self.inputs), len(self.inputs) + len(self.outputs)
        with _outside_the_call(self.training):
            instance = self.waiting.pop(int(ticket), None) or self._run(arrays[:first])[0]
            given, gradients = (
                [from_numpy(self.kind, x) for x in arrays],
                self._zeros(self.inputs[: self.count]),
            )
            data = given[last:], given[: self.count], given[first:last], gradients, given[self.count : first]
            instance.backward(["write"] * self.count, *data)
        return [g.asnumpy() for g in gradients]


@p.primitive
def custom_p(*inputs: Value, runner: _Runner) -> list[Type]:
    return [*runner.outputs, *runner.inputs[runner.count :], Type((), int64)]


custom_p.is_linear_in_head = False


@custom_p.define
def _(*inputs: Value, runner: _Runner) -> list[Value]:
    return p.host_call(runner.forward, inputs, custom_p.infer(runner=runner))


@custom_p.define_gradient
def _(gs: Any, ys: Any, *inputs: Value, runner: _Runner) -> list[Value | None]:
    outputs = ys[: len(runner.outputs)]
    heads = [p.zeros_like(y) if g is None else g for y, g in zip(outputs, gs, strict=False)]
    gradients = p.host_call(
        runner.backward, [ys[-1], *inputs, *outputs, *heads], runner.inputs[: runner.count]
    )
    return [*gradients, *[None] * (len(inputs) - runner.count)]


def _input_shapes(data: Sequence[Any], op_type: str, settings: Any = None, **_: Any) -> dict[str, Any]:
    properties = describe(op_type, settings or {})
    given = [list(map(int, getattr(x, "shape", ()))) for x in data[: len(properties.list_arguments())]]
    inputs, _outputs, *states = properties.infer_shape(given)
    return {"data": [*inputs, *(states[0] if states else ())]}


@op(weights=_input_shapes)
def Custom(*data: Value, op_type: str, **settings: str) -> Any:
    """Runs the operator that `mx.operator.register` has under the name `op_type`.

    It runs on the CPU, in Python.
    """
    properties = describe(op_type, settings)
    names = input_names(properties)
    given: list[Any] = [*data, *(settings.get(name) for name in names[len(data) :])]
    if len(given) != len(names) or not all(isinstance(x, Value) for x in given):
        raise TypeError(f"expected arrays for the inputs {names} of {op_type}")
    inputs = [Type(tuple(map(int, x.shape)), x.dtype) for x in given]
    arguments = inputs[: len(properties.list_arguments())]
    expected, shapes = properties.infer_shape([list(x.shape) for x in arguments])[:2]
    if list(map(tuple, expected)) != [x.shape for x in arguments]:
        raise ShapeError(
            f"{op_type} expects inputs of shapes {expected}, but got {[x.shape for x in arguments]}"
        )
    dtypes = properties.infer_type([x.dtype.numpy.type for x in arguments])[1]
    if not len(shapes) == len(dtypes) == len(properties.list_outputs()):
        raise MXNetError(
            f"{op_type} has the outputs {properties.list_outputs()}, but infers {shapes} and {dtypes}"
        )
    outputs = [
        Type(tuple(map(int, shape)), DType.of(dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    tracing = current_tracing()
    results = custom_p(
        *given, runner=_Runner(properties, inputs, outputs, bool(tracing and tracing.recording))
    )
    for state, value in zip(given[len(arguments) :], results[len(outputs) : -1], strict=True):
        p.assign(state, p.stop_gradient(value))
    return results[0] if len(outputs) == 1 else list(results[: len(outputs)])
