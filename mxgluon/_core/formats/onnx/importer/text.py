"""A model, without its weights, as JSON. So a symbol file holds what MXNet's operators cannot say."""

from __future__ import annotations

import base64
import functools
import json
from typing import Any

import numpy

from ....graph import DType
from ...files.foreign import FormatError
from .model import Input, Model, UnsupportedError, check_names
from .rules import OPERATORS
from .steps import Body, Step


def _plain(x: Any) -> Any:
    if isinstance(x, Body):
        steps = [[*step[:4], _each(_plain, step.attributes), step.opset] for step in x.steps]
        return {"graph": [x.inputs, x.outputs, steps, _each(_plain, x.constants)]}
    if isinstance(x, numpy.ndarray):
        return {"tensor": [x.dtype.name, x.shape, base64.b64encode(x.tobytes()).decode()]}
    return x


def _restored(x: Any) -> Any:
    if not isinstance(x, dict):
        return x
    if "tensor" in x:
        dtype, shape, data = x["tensor"]
        return numpy.frombuffer(base64.b64decode(data), DType.of(dtype).numpy).reshape(shape)
    inputs, outputs, rows, constants = x["graph"]
    steps = [
        Step(op, name, xs, ys, _each(_restored, given), opset) for op, name, xs, ys, given, opset in rows
    ]
    return Body(inputs, outputs, steps, _each(_restored, constants))


def _each(function: Any, named: dict[str, Any]) -> dict[str, Any]:
    return {key: function(x) for key, x in named.items()}


def to_text(model: Model) -> str:
    inputs = [x._replace(dtype=x.dtype.name) for x in model.inputs]  # type: ignore[arg-type]
    return json.dumps([_plain(model.body), inputs, model.weights], separators=(",", ":"))


@functools.lru_cache(maxsize=4)
def from_text(text: str) -> Model:
    try:
        graph, rows, weights = json.loads(text)
        inputs = [
            Input(name, DType.of(dtype), None if shape is None else tuple(shape), many)
            for name, dtype, shape, many in rows
        ]
        check_names(body := _restored(graph), set(weights))
        unknown = sorted({step.op for step in body.walk()} - OPERATORS.keys())
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"the ONNX model in this graph is malformed ({error})") from None
    if unknown:
        raise UnsupportedError(
            f"the ONNX model in this graph needs what is not supported: {', '.join(unknown)}"
        )
    return Model(body, inputs, weights, set())
