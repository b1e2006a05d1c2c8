"""Reads an ONNX file into plain Python, and checks that all of it is supported."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy

from ....errors import MXNetError
from ....extras import require
from ....graph import DType
from ....graph import dtype as dtypes
from ...files.foreign import FormatError, foreign_cause
from ...files.stored import Source, Stored, in_memory
from .external import find_external
from .messages import DecodeError, parse
from .rules import DTYPES, MICROSOFT, NEWEST_OPSET, OPERATORS
from .steps import Body, Step
from .weights import take_weights

_STANDARD = ("", "ai.onnx")
_TYPE_ATTRIBUTES = "to dtype output_dtype output_datatype precision softmax_precision stash_type".split()
# Limits on local functions, a few lines of which can stand for any number of nodes.
_MOST_NODES, _DEEPEST_CALL = 1_000_000, 64
_OPEN_FILES = 64  # of external data; the tensors of further ones are read at once
# Codes of 16 and 4 bits, which constants may hold: the type that they are read as, and their range.
_CODE_TYPES = {
    4: (dtypes.int32, [0, 65535]),
    5: (dtypes.int32, [-32768, 32767]),
    21: (dtypes.uint8, [0, 15]),
    22: (dtypes.int8, [-8, 7]),
}
_EXTERNAL = 1  # a TensorProto.DataLocation
# The field that holds an attribute's value, by its AttributeProto.AttributeType.
_ATTRIBUTE_FIELDS = dict(enumerate("f i s t g floats ints strings".split(), 1))


class UnsupportedError(MXNetError, NotImplementedError):
    """An ONNX model has operators or types that cannot be imported."""


class Input(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None  # with the name, perhaps empty, of each dynamic axis
    is_sequence: bool = False  # of such tensors


class Model(NamedTuple):
    """All but the values of the weights."""

    body: Body
    inputs: list[Input]
    weights: list[str]
    fixed: set[str]  # the weights that are not to be trained


class Scope(NamedTuple):
    """Where nodes stand: in the model, or in one call of a function."""

    opset: int | None
    attributes: Mapping[str, Any] = {}  # those of the call, and the function's defaults
    arguments: Mapping[str, str] = {}  # for each input of the function, the caller's name
    prefix: str = ""  # keeps the other names of this call apart

    def names(self, names: Iterable[str]) -> list[str]:
        return [name and self.arguments.get(name, self.prefix + name) for name in names]


def _key(domain: str, name: str, message: Any) -> tuple[str, str, str]:
    return "" if domain in _STANDARD else domain, name, message.overload


class Reader:
    """Converts protobuf messages, inlines local functions, and gathers what is unsupported."""

    def __init__(self, source: Source, functions: Iterable[Any] = (), file: str = "") -> None:
        self._source, self._file, self._open = source, file, functools.cache(Source.at)
        self._functions = {_key(x.domain, x.name, x): x for x in functions}
        self._sizes: dict[Any, int] = {}
        self._calls = itertools.count()
        self._unsupported: set[str] = set()
        self._ranges: dict[str, list[int]] = {}  # of the constants that are read as a wider type

    def finish(self, what: str) -> None:
        if self._unsupported:
            raise UnsupportedError(
                f"{what} needs what is not supported: {', '.join(sorted(self._unsupported))}"
            )

    def _dtype(self, code: int) -> DType:
        if code not in DTYPES:
            names = require("onnx").TensorProto.DataType
            self._unsupported.add(f"the type {names.Name(code).lower() if code in names.values() else code}")
        return DTYPES.get(code, DTYPES[1])

    def declared(self, value: Any) -> Input:
        is_sequence = "sequence_type" in vars(value.type)
        element = value.type.sequence_type.elem_type if is_sequence else value.type
        kind, described = next(iter(vars(element)), None), element.tensor_type
        if kind != "tensor_type":
            self._unsupported.add(f"values of {kind or 'no type'}")
            return Input(value.name, DTYPES[1], None)
        shape = tuple(x.dim_value if x.dim_value > 0 else x.dim_param for x in described.shape.dim)
        return Input(
            value.name,
            self._dtype(described.elem_type),
            shape if "shape" in vars(described) else None,
            is_sequence,
        )

    def _array(self, tensor: Any) -> Any:
        """The elements, which stay in their file if they are there as they would be in memory."""
        try:
            if tensor.data_type in _CODE_TYPES:
                return self._decoded(tensor, _CODE_TYPES[tensor.data_type][0])
            dtype = self._dtype(tensor.data_type)
            return self._elements(tensor, dtype) if tensor.data_type in DTYPES else numpy.zeros(())
        except ValueError as error:
            raise FormatError(f"cannot read the tensor {tensor.name!r}: {error}") from None

    def _elements(self, tensor: Any, dtype: DType) -> Any:
        if tensor.data_location == _EXTERNAL:
            if self._open.cache_info().currsize < _OPEN_FILES:
                return find_external(tensor, dtype, self._file, self._open)
            return find_external(tensor, dtype, self._file, Source.at).read()
        packed = {"float32": tensor.float_data, "float64": tensor.double_data}.get(dtype.name, ())
        spans, size = tensor.raw_data or packed, math.prod(tensor.dims) * dtype.itemsize
        # Further elements may follow a packed run one by one.
        if len(spans) != 1 or (spans is packed and spans[0].size < size):
            return self._decoded(tensor, dtype)
        if spans[0].size != size:
            raise ValueError(f"its {spans[0].size} bytes are not {dtype} of shape {tuple(tensor.dims)}")
        return Stored(self._source, spans[0].start, tensor.dims, dtype.name)

    def _decoded(self, tensor: Any, dtype: DType) -> Any:
        onnx = require("onnx")
        try:
            message = onnx.TensorProto.FromString(b"".join(self._source.read(*x) for x in tensor.spans))
        except require("google.protobuf.message").DecodeError:
            raise ValueError("it is damaged") from None
        if tensor.data_location == _EXTERNAL:
            count = math.prod(tensor.dims)
            size = 2 * count if dtype is dtypes.int32 else (count + 1) // 2
            as_bytes = SimpleNamespace(dims=[size], external_data=tensor.external_data)
            message.raw_data = find_external(as_bytes, dtypes.uint8, self._file, Source.at).read().tobytes()
            message.ClearField("data_location")
        return onnx.numpy_helper.to_array(message).astype(dtype.numpy, copy=False)

    def attribute(self, attribute: Any, scope: Scope) -> Any:
        if (field := _ATTRIBUTE_FIELDS.get(attribute.type)) is None:
            if attribute.type:
                self._unsupported.add(f"the kind of value in the attribute {attribute.name}")
            return None
        value = getattr(attribute, field)
        if field == "t":
            return in_memory(self._array(value))
        if field == "g":
            return _with_constants_read(self.graph(value, scope))
        return list(value) if isinstance(value, tuple) else value

    def _check(self, step: Step) -> None:
        """Notes whatever in a node its rule would not honour."""
        op = step.op
        if op not in OPERATORS:
            self._unsupported.add(op)
            return
        rule, schema = OPERATORS[op], None
        if rule is None or step.opset > NEWEST_OPSET:  # Importing `onnx` can take longer than all the rest.
            defs = require("onnx").defs
            schema = defs.get_schema(op, step.opset) if defs.has(op, step.opset) else None
            if step.opset > NEWEST_OPSET and not (
                step.opset <= defs.onnx_opset_version() and schema and schema.since_version <= NEWEST_OPSET
            ):
                self._unsupported.add(f"opset {step.opset}")
        if step.attributes and (rule or schema):
            taken = rule.attributes if rule else schema.attributes  # type: ignore[union-attr]
            taken = {*taken, "opset"} if op == f"{MICROSOFT}QLinearSoftmax" else taken
            self._unsupported.update(f"{op} with {key}" for key in step.attributes if key not in taken)
        for key in _TYPE_ATTRIBUTES:
            if step.attributes.get(key):
                self._dtype(step.attributes[key])

    def _note_range(self, node: Any, step: Step) -> None:
        """Tells a rule that asks for it the `code_range` of its codes or its zero point."""
        if step.op == "Constant" and node.attribute and node.attribute[0].t.data_type in _CODE_TYPES:
            self._ranges[step.outputs[0]] = _CODE_TYPES[node.attribute[0].t.data_type][1]
        ranges = [self._ranges[name] for name in step.inputs if name in self._ranges]
        if ranges and (rule := OPERATORS.get(step.op)) and "code_range" in rule.parameters:
            step.attributes["code_range"] = ranges[0]

    def _size(self, nodes: Iterable[Any], depth: int = 0) -> int:
        """The number of nodes once all calls are inlined."""
        count = 0
        for node in nodes:
            if (key := _key(node.domain, node.op_type, node)) in self._functions and key not in self._sizes:
                if depth > _DEEPEST_CALL:
                    raise FormatError(f"the function {node.op_type} calls itself, or is nested too deeply")
                function = self._functions[key]
                defaults = (inner for x in function.attribute_proto for inner in x.g.node)
                self._sizes[key] = self._size([*function.node, *defaults], depth + 1)
            count += 1 + self._sizes.get(key, 0) + sum(self._size(x.g.node, depth) for x in node.attribute)
        return count

    def check_size(self, graph: Any) -> None:
        if self._functions and (count := self._size(graph.node)) > _MOST_NODES:
            raise FormatError(f"the model's functions stand for {count} nodes; the limit is {_MOST_NODES}")

    def _inlined(self, function: Any, call: Step) -> list[Step]:
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise FormatError(f"{call.op} {call.name!r} has more inputs or outputs than its function")
        declared = {*function.attribute, *(x.name for x in function.attribute_proto)}
        self._unsupported.update(f"{call.op} with {key}" for key in call.attributes.keys() - declared)
        scope = Scope(
            standard_opset(function) or call.opset,
            arguments=dict(itertools.zip_longest(function.input, call.inputs, fillvalue="")),
            prefix=f"{call.op}#{next(self._calls)}/",
        )
        defaults = {x.name: self.attribute(x, scope) for x in function.attribute_proto}
        steps = self.steps(function.node, scope._replace(attributes=defaults | call.attributes))
        results = zip(scope.names(function.output), call.outputs)
        return [*steps, *(Step("Identity", call.name, [x], [y], {}, 1) for x, y in results if y)]

    def steps(self, nodes: Iterable[Any], scope: Scope) -> list[Step]:
        steps = []
        for node in nodes:
            op = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
            attributes = {
                x.name: scope.attributes[x.ref_attr_name] if x.ref_attr_name else self.attribute(x, scope)
                for x in node.attribute
                if not x.ref_attr_name or x.ref_attr_name in scope.attributes
            }
            inputs, outputs = scope.names(node.input), scope.names(node.output)
            step = Step(op, node.name, inputs, outputs, attributes, scope.opset or 0)
            if function := self._functions.get(_key(node.domain, node.op_type, node)):
                steps += self._inlined(function, step)
                continue
            if op in OPERATORS and not scope.opset:
                raise FormatError(f"the model uses {op}, but does not say of which opset")
            self._check(step)
            self._note_range(node, step)
            steps.append(step)
        return steps

    def graph(self, graph: Any, scope: Scope) -> Body:
        names = scope.names(tensor.name for tensor in graph.initializer)
        constants = dict(zip(names, map(self._array, graph.initializer)))
        types = zip(names, (tensor.data_type for tensor in graph.initializer))
        self._ranges.update((name, _CODE_TYPES[code][1]) for name, code in types if code in _CODE_TYPES)
        if graph.sparse_initializer:
            self._unsupported.add("sparse initializers")
        inputs, outputs = (scope.names(x.name for x in ports) for ports in (graph.input, graph.output))
        return Body(
            [x for x in inputs if x not in constants], outputs, self.steps(graph.node, scope), constants
        )


def _with_constants_read(body: Body) -> Body:
    return body._replace(constants={name: in_memory(x) for name, x in body.constants.items()})


def standard_opset(message: Any) -> int | None:
    return max((entry.version for entry in message.opset_import if entry.domain in _STANDARD), default=None)


def check_names(body: Body, outer: set[str]) -> None:
    defined = {"", *outer, *body.inputs, *body.constants}
    for step in *body.steps, Step("the output", "", body.outputs, [], {}, 0):
        if missing := [name for name in step.inputs if name not in defined]:
            raise FormatError(f"{step.op} {step.name!r} reads {missing[0]!r}, which nothing before it makes")
        for inner in step.bodies:
            check_names(inner, defined)
        defined.update(step.outputs)


def parse_model(source: Source) -> Any:
    try:
        message = parse("ModelProto", source)
    except DecodeError:
        message = None
    if message is None or not message.graph.output or not message.opset_import:
        cause = foreign_cause(source.read(0, min(source.size, 64)))
        detail = f": {cause}" if cause and "ONNX" not in cause else ""
        raise FormatError(f"{source.name} is truncated, or is not an ONNX model{detail}")
    return message


def read_model(path: str | os.PathLike[str]) -> tuple[Model, dict[str, Any]]:
    """The model in a file, and its weights, as `Stored` or NumPy arrays."""
    source = Source.at(path := os.fspath(path))
    message = parse_model(source)
    reader = Reader(source, message.functions, path)
    reader.check_size(message.graph)
    body = reader.graph(message.graph, Scope(standard_opset(message)))
    inputs = [reader.declared(x) for x in message.graph.input if x.name in body.inputs]
    for output in message.graph.output:
        if vars(output.type):
            reader.declared(output)
    reader.finish(path)
    check_names(body, set())
    weights, fixed = take_weights(body)
    return Model(_with_constants_read(body), inputs, list(weights), fixed), weights
