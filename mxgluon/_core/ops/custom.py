"""`Custom`, which calls an operator that the user wrote in Python, also from inside a program."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import pickle
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from ... import _native
from .. import primitives as p
from ..engine import Context, current_tracing, from_numpy, op, untraced
from ..engine.op import Ports
from ..engine.reports.spans import CUSTOM, span
from ..engine.tracing.tracer import FLAVOURS
from ..errors import MXNetError, ShapeError
from ..graph import DType, Type, Value, active_trace
from ..graph.dtype import int64
from . import loss_scale, opaque
from .opaque import Values

PROPERTIES: dict[str, Any] = {}
_CHANGED_BY_BACKWARD: dict[str, set[int]] = {}  # for each operator, those states among its inputs
# Instances that wait for their backward. One that has been dropped is made again by repeating its forward.
_MAX_WAITING = 256


@functools.cache
def _also_mxnet_error(kind: type[Exception]) -> type[Exception]:
    """MXNet's users catch MXNetError, and Python's catch what they raised."""
    members = {
        "__init__": Exception.__init__,
        "__str__": Exception.__str__,
        "__reduce__": lambda self: (MXNetError, self.args),
    }
    for bases in (MXNetError, kind), (kind, MXNetError):
        with contextlib.suppress(TypeError):
            both = type(kind.__name__, bases, members)
            return type(both(""))
    return MXNetError


@contextlib.contextmanager
def _users_code(op_type: str) -> Iterator[None]:
    try:
        yield
    except MXNetError:
        raise
    except Exception as error:
        kind: Any = type(error)  # To mypy a class is not hashable.
        raise _also_mxnet_error(kind)(f"the custom operator {op_type} raised {error!r}") from error


def _describe(op_type: str, settings: Mapping[str, Any]) -> tuple[Any, Ports]:
    """The `CustomOpProp` of a call."""
    if op_type not in PROPERTIES:
        raise MXNetError(f"no custom operator is registered as {op_type!r}; see mx.operator.register")
    with _users_code(op_type):
        properties = PROPERTIES[op_type](**opaque.as_text(settings))
        arguments = list(properties.list_arguments())
        inputs = [*arguments, *properties.list_auxiliary_states()]
        return properties, Ports(inputs, list(properties.list_outputs()), range(len(arguments), len(inputs)))


def _random_states() -> bytes:
    return pickle.dumps((_native.random_state(), random.getstate(), numpy.random.get_state()))


def _times(x: Any, factor: float) -> Any:
    return (x.astype(x._dtype.wide.name) * factor).astype(x.dtype) if x._dtype.is_float else x


class _Call(NamedTuple):
    """What a forward leaves for its backward."""

    instance: Any
    states: list[Any]  # copies of the auxiliary states
    homes: dict[int, Any]  # the arrays that hold them, by position among the inputs, where known


class _Runner:
    """Calls back from a program, with NumPy arrays. A ticket tells backward which instance is its own."""

    def __init__(self, op_type: str, properties: Any, inputs: list[Type], outputs: list[Type]) -> None:
        self.op_type, self.properties, self.inputs, self.outputs = op_type, properties, inputs, outputs
        self.count = len(properties.list_arguments())
        self.kept = [Type((), int64), *inputs[self.count :]]
        self.training, self.kind = active_trace().training, FLAVOURS[active_trace().numpy][0]
        self.reuses, self.has_backward = opaque.keeps_state(), False
        self.waiting: dict[int, _Call] = {}  # by ticket
        self.idle: dict[int, _Call] = {}
        self.places: dict[int, int] = {}  # see `opaque.run`
        self.tickets = itertools.count()
        tracing = current_tracing()
        # The gradient of a loop or a branch repeats its forward.
        self.is_repeated = tracing is not None and tracing.recording and tracing.journal is not None

    def forward(self, inputs: Values) -> Values:
        return p.host_call(self._forward, inputs, [*self.outputs, *self.kept])

    def backward(self, inputs: Values, outputs: Values, heads: Values, kept: Values) -> Values:
        self.has_backward = True
        gradients = p.host_call(
            self._backward, [kept[0], *inputs, *outputs, *heads], self.inputs[: self.count]
        )
        return [*gradients, *map(p.zeros_like, inputs[self.count :])]

    @contextlib.contextmanager
    def _outside_the_call(self, prefix: str = "") -> Iterator[None]:
        with Context("cpu"), _users_code(self.op_type), span(CUSTOM, prefix + self.op_type):
            yield

    def _zeros(self, types: Sequence[Type]) -> list[Any]:
        return [from_numpy(self.kind, numpy.zeros(x.shape, x.dtype.numpy)) for x in types]

    def _instance(self) -> Any:
        with contextlib.suppress(KeyError):
            if self.reuses:
                return self.idle.popitem()[1].instance
        types = self.inputs[: self.count]
        shapes, dtypes = [list(x.shape) for x in types], [x.dtype.numpy.type for x in types]
        return self.properties.create_operator(Context("cpu"), shapes, dtypes)

    def _run(self, arrays: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
        instance = self._instance()
        given, results = [from_numpy(self.kind, x) for x in arrays], self._zeros(self.outputs)
        data, states = given[: self.count], given[self.count :]
        instance.forward(self.training, ["write"] * len(results), data, results, states)
        return instance, states, results

    def _forward(self, *arrays: Any) -> list[Any]:
        with _native.Scope(False, self.training), untraced(), self._outside_the_call():
            places = {} if self.is_repeated else self.places
            homes = {i: _native.running_input(place) for i, place in places.items()}
            before = self.is_repeated and _random_states()
            instance, states, results = self._run(arrays)
            if before and before != _random_states():
                raise MXNetError(
                    f"the custom operator {self.op_type} draws random numbers in a hybridized loop or "
                    "branch, whose gradient would repeat it with others. Pass them in as an input."
                )
        ticket = next(self.tickets)
        if self.has_backward:
            self.waiting[ticket] = _Call(instance, states, homes)
            self.waiting.pop(ticket - _MAX_WAITING, None)
        elif self.reuses:
            self.idle[ticket] = _Call(instance, states, {})
        return [*(y.asnumpy() for y in results), ticket, *(x.asnumpy() for x in states)]

    def _repeated(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> _Call:
        """An instance and its states in place of those that were dropped, if its forward can be repeated."""
        instance, states, results = self._run(inputs)
        if any(y.asnumpy().tobytes() != old.tobytes() for y, old in zip(results, outputs)):
            raise MXNetError(
                f"the custom operator {self.op_type} gave other results when its forward was repeated for "
                f"its gradient, as it is once {_MAX_WAITING} later calls have been recorded. Make what it "
                "draws or counts a further input or output."
            )
        return _Call(instance, states, {})

    @contextlib.contextmanager
    def _stored_afterwards(self, call: _Call) -> Iterator[None]:
        """Stores the states that a backward changes. Once one has, the next goes on from what is stored."""
        homes = {
            i: home
            for i, home in call.homes.items()
            if home is not None and math.prod(home._fixed_shape) == math.prod(self.inputs[i].shape)
        }
        states = dict(enumerate(call.states, self.count))
        changed = _CHANGED_BY_BACKWARD.setdefault(self.op_type, set())
        for i in changed & homes.keys():
            states[i]._upload(homes[i].asnumpy().tobytes())
        before = {i: x.asnumpy().tobytes() for i, x in states.items()}
        yield
        for i, x in states.items():
            if (after := x.asnumpy().tobytes()) == before[i]:
                continue
            if i not in homes:
                raise MXNetError(
                    f"the backward of the custom operator {self.op_type} changed an auxiliary state that "
                    "cannot be stored: it must be a whole array, outside hybridized loops and branches, and "
                    f"within {_MAX_WAITING} recorded calls. Change it in forward, or keep it on the operator."
                )
            changed.add(i)
            homes[i]._upload(after)

    def _is_head(self, instance: Any) -> bool:
        """Whether it ignores `out_grad`, and so the loss scale in that."""
        is_declared = not getattr(self.properties, "need_top_grad_", True)
        return loss_scale.is_used and (
            is_declared or loss_scale.ignores_arguments(instance.backward, slice(1, 2))
        )

    def _backward(self, ticket: Any, *arrays: Any) -> list[Any]:
        first, last, ticket = len(self.inputs), len(self.inputs) + len(self.outputs), int(ticket)
        with _native.Scope(False, self.training), untraced(), self._outside_the_call("_backward_"):
            found = self.waiting.pop(ticket, None) or self.idle.pop(ticket, None)
            instance, states, _ = call = found or self._repeated(arrays[:first], arrays[first:last])
            given = [from_numpy(self.kind, x) for x in arrays]
            gradients = self._zeros(self.inputs[: self.count])
            scale = loss_scale.current() if self._is_head(instance) else 1
            heads = given[last:] if scale == 1 else [_times(g, 1 / scale) for g in given[last:]]
            with self._stored_afterwards(call):
                instance.backward(
                    ["write"] * self.count, heads, given[: self.count], given[first:last], gradients, states
                )
            gradients = gradients if scale == 1 else [_times(g, scale) for g in gradients]
        if not self.reuses:  # It stays only for a retained graph's next backward.
            self.idle.clear()
        self.idle[ticket] = call
        return [g.asnumpy() for g in gradients]


def _ports(op_type: str, settings: Any = None, **_: Any) -> Ports:
    return _describe(op_type, settings or {})[1]


def _input_shapes(op_type: str, data: Sequence[Any] = (), settings: Any = None) -> dict[str, Any]:
    properties, ports = _describe(op_type, settings or {})

    def infer(types: Sequence[Type | None]) -> list[Any]:
        given = [list(x.shape) if x else [] for x in types[: len(properties.list_arguments())]]
        with _users_code(op_type):
            inputs, _outputs, *states = properties.infer_shape(given)
        return [tuple(shape) or None for shape in (*inputs, *(states[0] if states else ()))]

    return opaque.weight_shapes(ports, data, settings or {}, infer)


def _output_types(op_type: str, properties: Any, ports: Ports, inputs: list[Type]) -> list[Type]:
    arguments = inputs[: len(properties.list_arguments())]
    with _users_code(op_type):
        expected, shapes = properties.infer_shape([list(x.shape) for x in arguments])[:2]
        dtypes = properties.infer_type([x.dtype.numpy.type for x in arguments])[1]
    if list(map(tuple, expected)) != [x.shape for x in arguments]:
        raise ShapeError(
            f"{op_type} expects inputs of shapes {expected}, but got {[x.shape for x in arguments]}"
        )
    if not len(shapes) == len(dtypes) == len(ports.outputs):
        raise MXNetError(f"{op_type} has the outputs {ports.outputs}, but infers {shapes} and {dtypes}")
    return [
        Type(tuple(map(int, shape)), DType.of(dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)
    ]


@op(weights=_input_shapes, ports=_ports)
def Custom(*data: Value, op_type: str, **settings: str) -> Any:
    """Runs the operator that `mx.operator.register` has under the name `op_type`.

    It runs on the CPU, in Python.
    """
    properties, ports = _describe(op_type, settings)
    given = opaque.all_inputs(ports, data, settings)
    if (results := opaque.for_onnx(op_type, ports, given, opaque.as_text(settings))) is not None:
        return results
    inputs, outputs = opaque.infer_types(given, functools.partial(_output_types, op_type, properties, ports))
    runner = _Runner(op_type, properties, inputs, outputs)
    return opaque.run(runner, ports, given, runner.places)
