"""Runs a model's nodes through their rules, inside a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....engine import current_tracing, leaves, map_leaves
from ....errors import DTypeError, MXNetError, ShapeError, TracingError
from ....extras import require
from ....graph import DType, Value, example
from ....graph.dtype import int64
from ...files.stored import Source
from .messages import parse
from .model import Input, Model, Reader, Scope, UnsupportedError, standard_opset
from .patterns import recognize
from .rules import DTYPES, OPERATORS
from .sizes import tensor
from .steps import Body, Step, Tensors

_CODES = {dtype: code for code, dtype in DTYPES.items()}


def _definition(step: Step, inputs: Sequence[Value | None]) -> Body:
    """ONNX's own definition of an operator, for these attributes and dtypes."""
    onnx, opset = require("onnx"), step.opset
    if not onnx.defs.has(step.op, opset):
        raise UnsupportedError(f"onnx {onnx.__version__} does not define it for opset {opset}")
    schema = onnx.defs.get_schema(step.op, opset)
    if schema.has_context_dependent_function:
        node = onnx.helper.make_node(step.op, step.inputs, step.outputs, **step.attributes)
        types = [
            onnx.TypeProto()
            if x is None
            else onnx.helper.make_tensor_type_proto(_CODES[x.dtype], [None] * x.ndim)
            for x in inputs
        ]
        data = schema.get_context_dependent_function(
            node.SerializeToString(), [x.SerializeToString() for x in types]
        )
    else:
        data = schema.function_body.SerializeToString()
    function = parse("FunctionProto", source := Source.of(data))
    if not function.node:
        raise MXNetError(f"ONNX does not define it for {list(inputs)} and {step.attributes}")
    reader, scope = Reader(source), Scope(standard_opset(function) or opset)
    given = {key: x.default_value for key, x in schema.attributes.items() if x.default_value.type}
    messages = {key: parse("AttributeProto", Source.of(x.SerializeToString())) for key, x in given.items()}
    defaults = {key: reader.attribute(x, scope) for key, x in messages.items()}
    steps = reader.steps(function.node, scope._replace(attributes=defaults | step.attributes))
    reader.finish("its definition")
    wanted = [name if given else "" for name, given in zip(function.output, step.outputs)]
    return Body(list(function.input), wanted, steps, {})


def _apply(step: Step, scope: Mapping[str, Any]) -> Sequence[Any]:
    inputs, rule, results = [scope[name] for name in step.inputs], OPERATORS[step.op], None
    count = max(i + 1 for i, name in enumerate(step.outputs) if name or i == 0)
    if rule is not None:
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        offered = {"opset": step.opset, "outputs": count, "run": lambda body, xs: _run(body, xs, scope)}
        named = {key: x for key, x in (offered | step.attributes).items() if key in rule.parameters}
        results = rule.function(*given, **named)
    if results is None:
        body = _definition(step, inputs)
        return _run(body, inputs + [None] * (len(body.inputs) - len(inputs)), {})
    results = [results] if isinstance(results, (Value, Tensors)) else results
    if len(results) < count:
        raise UnsupportedError(f"expected at most {len(results)} outputs, but the node has {count}")
    return results


def _run(body: Body, inputs: Sequence[Value | None], outer: Mapping[str, Any]) -> list[Value]:
    scope: dict[str, Any] = {
        **outer,
        **{name: tensor(array) for name, array in body.constants.items()},
        "": None,
    }
    scope.update(zip(body.inputs, inputs, strict=True))
    for step in body.steps:
        try:
            results = _apply(step, scope)
        except (MXNetError, TypeError, ValueError, IndexError) as error:
            if len(error.args) == 1:
                error.args = (f"{step.op} {step.name or step.outputs[0]!r}: {error.args[0]}",)
            raise
        scope.update((name, y) for name, y in zip(step.outputs, results) if name)
    return [scope[name] for name in body.outputs]


def _holds_all(wide: DType, narrow: DType) -> bool:
    return wide is narrow or (not narrow.is_float and numpy.can_cast(narrow.numpy, wide.numpy))


def _checked(x: Any, declared: Input) -> Any:
    name, dtype, shape, is_sequence = declared
    if is_sequence:
        return Tensors(_checked(item, Input(name, dtype, None)) for item in x)
    # MXNet's programs hold indices and masks in float32, so an integer input takes any dtype.
    if dtype.is_float and x.dtype is not dtype:
        raise DTypeError(f"expected {dtype} for the input {name!r}, but got {x.dtype}")
    if shape == () and x.ndim == 1 and x.size == 1:  # Classic arrays are never 0-d.
        x = p.reshape(x, ())
    if shape is not None and (
        x.ndim != len(shape) or any(isinstance(n, int) and size != n for size, n in zip(x.shape, shape))
    ):
        raise ShapeError(
            f"expected the shape {shape} for the input {name!r}, but got {tuple(map(example, x.shape))}"
        )
    y, trace = p.cast(x, dtype), current_tracing()
    if trace and trace.has_data and not (trace.for_onnx or trace.for_file or _holds_all(dtype, x.dtype)):
        with contextlib.suppress(TracingError):  # Nothing can be read inside a caller's loop.
            if p.read_size(p.reduce(p.cast(p.ne(p.cast(y, x.dtype), x), int64), "sum")) != 0:
                raise DTypeError(
                    f"the input {name!r} is {dtype}, which cannot hold the {x.dtype} values given"
                )
    return y


def run_model(model: Model, inputs: Sequence[Any], weights: Sequence[Value]) -> list[Any]:
    """The model's outputs. `weights` are in the order of `model.weights`, and a sequence is a list."""
    checked = [_checked(x, declared) for x, declared in zip(inputs, model.inputs, strict=True)]
    outputs = _run(model.body, checked, dict(zip(model.weights, weights, strict=True)))
    outputs = [list(y) if isinstance(y, Tensors) else y for y in outputs]
    raised = iter(recognize([*leaves(inputs), *weights], leaves(outputs)))
    return map_leaves(lambda _: next(raised), outputs)
