"""Applies the rules, names the results, and writes the file."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

from .... import primitives as p
from ....extras import require
from ....graph import Dim, DType, Graph, Node, Origin, Type, Value, emitting, identity, known
from ....graph.dtype import bfloat16, boolean, float32, int8, int32, int64, uint8
from ...files.atomic import Path, atomic_write, together
from .capture import Capture
from .target import ABSENT, RULES, TYPE_CODES, UNSUPPORTED, ExportError, OnnxOp, Target, ints, onnx

LARGEST_FILE = 2**31 - 2**24  # Protobuf's limit, less room for the graph.
_LARGEST_INLINE = 1024  # Smaller tensors may be shapes, which inference must be able to read.
_ALIGNMENT = 2**16  # So that runtimes can map external data.

# Opsets and runtimes move elements of any type, but compute in few.
_WIDER = {int8: int32, uint8: int32, boolean: int32, bfloat16: float32}
_ANY_TYPE = {"reshape", "transpose", "slice", "concat", "gather", "gather_along", "cast", "nonzero"}
_ANY_TYPE |= {"stop_gradient", "custom_gradient", "cond", "scan", "quantize", "dequantize"}
_ON_BOOLS = {"suppress", "invert", "bit_and", "bit_or", "bit_xor", "eq", "ne", "broadcast"}


@dataclass(eq=False)
class Tensor:
    name: str
    array: Any = None  # of an initializer


class _Step(NamedTuple):
    name: str
    op_type: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attrs: dict[str, Any]


class _Body(NamedTuple):
    inputs: list[tuple[Tensor, Value]]
    steps: list[_Step]
    outputs: list[tuple[Tensor, Value]]


def _widened(node: Node) -> Sequence[Value] | None:
    """The node on wider operands, if its own are of a type that it may lack a kernel for."""
    name = node.op.name

    def operand(position: int, x: Value) -> Value:
        keeps = x.dtype is boolean and (name in _ON_BOOLS or (name, position) == ("where", 0))
        return x if keeps else p.cast(x, _WIDER.get(x.dtype, x.dtype))

    if name in _ANY_TYPE:
        return None
    inputs = tuple(operand(i, x) for i, x in enumerate(node.inputs))
    if inputs == node.inputs:
        return None
    results = _several(node.op(*inputs, **node.attrs))
    return [p.cast(result, y.dtype) for result, y in zip(results, node.outputs, strict=True)]


def _several(results: Value | Sequence[Value]) -> Sequence[Value]:
    return [results] if isinstance(results, Value) else results


class Model:
    """The ONNX graph of a captured function, with `outputs` under the given names.

    The values in `given` are not computed, but read from these NumPy arrays.
    """

    def __init__(
        self, captured: Capture, outputs: dict[str, Value], opset: int, given: dict[Value, Any] | None = None
    ) -> None:
        self.captured, self.opset = captured, opset
        graph = Graph(captured.graph.inputs, list(outputs.values()))
        least = {key: 1 if x.least is None else x.least for key, x in captured.axes.items() if key[0] >= 0}
        self._target = Target(graph, captured.measured, opset, least)
        self._taken = dict.fromkeys(["", *captured.input_names, *outputs], 0)
        self._expansions: dict[Node | None, Sequence[Value]] = {
            value.node: [p.constant(array)] for value, array in (given or {}).items()
        }
        self._initializers: dict[Any, Tensor] = {}
        self._weights = dict(zip(graph.inputs, captured.arrays, strict=True))
        # What has been written, by value and by computation. A subgraph has a scope of its own.
        self._scope: ChainMap[Any, Any] = ChainMap({ABSENT: Tensor("")})
        self._steps: list[_Step] = []
        self._domains: dict[str, int] = {}  # the versions of those that users' rules name
        inputs = [(Tensor(name), value) for name, value in zip(captured.input_names, graph.inputs)]
        self._main = self._body(inputs, self._within_ranges(graph.outputs))
        for (tensor, _), name in zip(self._main.outputs, outputs, strict=True):
            tensor.name = name
        self._large = [x for x in self._initializers.values() if x.array.nbytes > _LARGEST_INLINE]

    def _within_ranges(self, outputs: Sequence[Value]) -> Sequence[Value]:
        """The outputs, behind a node for each declared range that fails outside it, and is named after it."""
        ranged = {axis: key for key, axis in self.captured.axes.items() if axis.has_range}
        zeros = []
        for axis, (position, index) in ranged.items():
            above = self._target.size(self.captured.graph.inputs[position].shape[index]) - (axis.least or 0)
            wrong = (above < 0) | p.ne(above % axis.step, 0)
            wrong = wrong if axis.most is None else wrong | (above > axis.most - (axis.least or 0))
            with emitting(
                Origin(block=str(axis))
            ):  # ONNX has no assertion, but an index can be out of range.
                zeros.append(onnx("Gather", above, ints(0), p.cast(wrong, int64)))
        if not zeros:
            return outputs
        shapes = (onnx("Shape", Type((y.ndim,), int64), y) for y in outputs)
        return [onnx("Reshape", y, y, onnx("Add", n, n, p.total(zeros))) for y, n in zip(outputs, shapes)]

    def _name(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name

    def _body(self, inputs: list[tuple[Tensor, Value]], outputs: Sequence[Value]) -> _Body:
        outer = self._scope, self._steps
        self._scope, self._steps = self._scope.new_child({value: tensor for tensor, value in inputs}), []
        tensors = [self._translate(value) for value in outputs]
        # Each output must be the result of a node of this very graph, and no other output.
        unclaimed = {tensor for step in self._steps for tensor in step.outputs}
        for i, tensor in enumerate(tensors):
            if tensor not in unclaimed:
                (tensors[i],) = self._add("Identity", "Identity", [tensor], 1, {})
            unclaimed.discard(tensor)
        body = _Body(inputs, self._steps, list(zip(tensors, outputs, strict=True)))
        self._scope, self._steps = outer
        return body

    def _add(self, name: str, op_type: str, inputs: list[Tensor], count: int, attrs: Any) -> list[Tensor]:
        name = self._name(name)
        outputs = [Tensor(self._name(f"{name}_output{i or ''}")) for i in range(count)]
        self._steps.append(_Step(name, op_type, inputs, outputs, attrs))
        return outputs

    def _translate(self, wanted: Value) -> Tensor:
        """Writes what `wanted` needs and no more. The stack is explicit because graphs are deep."""
        scope, pending = self._scope, [wanted]
        while pending:
            value, node = pending[-1], pending[-1].node
            if value in scope:
                pending.pop()
            elif node is None or node.op is p.constant_p:
                scope[value] = self._initializer(value)
            else:
                needs = node.inputs if isinstance(node.op, OnnxOp) else [self._expand(node)[value.index]]
                if missing := [x for x in needs if x not in scope]:
                    pending.extend(reversed(missing))
                elif isinstance(node.op, OnnxOp):
                    scope.update(zip(node.outputs, self._write(node), strict=True))
                else:
                    scope[value] = scope[needs[0]]
        return scope[wanted]

    def _initializer(self, value: Value) -> Tensor:
        table = value.node.attrs["array"] if value.node else None
        key = value if table is None else (table.dtype, table.shape, table.tobytes())
        if key not in self._initializers:
            array = self._weights[value].asnumpy() if table is None else table
            self._initializers[key] = Tensor(self._name(value.name or "constant"), array)
        return self._initializers[key]

    def _expand(self, node: Node) -> Sequence[Value]:
        if node not in self._expansions:
            with emitting(node.origin):
                results = _widened(node)
                if results is None and node.op.name in RULES:
                    y = node.outputs[0] if len(node.outputs) == 1 else node.outputs
                    results = RULES[node.op.name](self._target, y, *node.inputs, **node.attrs)
                if results is None and node.op.definition is not None:
                    results = node.op.definition(*node.inputs, **node.attrs)
            if results is None:
                reason = UNSUPPORTED.get(node.op.name, f"ONNX has nothing that computes `{node.op.name}`")
                raise ExportError(f"cannot export {node.origin}: {reason}")
            self._expansions[node] = _several(results)
        return self._expansions[node]

    def _write(self, node: Node) -> list[Tensor]:
        op_type, inputs = node.op.name, [self._scope[x] for x in node.inputs]
        del inputs[len(inputs) - node.op.captured :]
        key = node if op_type.startswith("Random") else (node.op, *inputs, *map(identity, node.attrs.items()))
        if key not in self._scope:
            attrs = {name: self._subgraph(x) if isinstance(x, Graph) else x for name, x in node.attrs.items()}
            name = f"{node.origin.block}/{op_type}".lstrip("/")
            if node.op.domain:
                domain, version = node.op.domain
                attrs["domain"] = domain
                if self._domains.setdefault(domain, version) != version:
                    raise ExportError(f"cannot export {node.origin}: {domain} is used at two versions")
            self._scope[key] = self._add(name, op_type, inputs, len(node.outputs), attrs)
        return self._scope[key]

    def _subgraph(self, graph: Graph) -> _Body:
        return self._body([(Tensor(self._name("argument")), value) for value in graph.inputs], graph.outputs)

    def _graph_proto(self, body: _Body, name: str) -> Any:
        helper = require("onnx.helper")
        nodes = []
        for step in body.steps:
            attrs = {
                key: self._graph_proto(x, f"{step.name}/{key}") if isinstance(x, _Body) else x
                for key, x in step.attrs.items()
            }
            inputs, outputs = ([tensor.name for tensor in tensors] for tensors in (step.inputs, step.outputs))
            nodes.append(helper.make_node(step.op_type, inputs, outputs, step.name, **attrs))

        def declared(tensor: Tensor, value: Value) -> Any:
            shape = [
                self.captured.axis_name(size) or f"{tensor.name}_{axis}" if isinstance(size, Dim) else size
                for axis, size in enumerate(map(known, value.shape))
            ]
            return helper.make_tensor_value_info(tensor.name, TYPE_CODES[value.dtype.name], shape)

        inputs, outputs = ([declared(*pair) for pair in pairs] for pairs in (body.inputs, body.outputs))
        return helper.make_graph(nodes, name, inputs, outputs)

    def _proto(self, place_large: Callable[[Any, Tensor], None]) -> Any:
        helper = require("onnx.helper")
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            self._graph_proto(self._main, "model"),
            opset_imports=[*opsets, *(helper.make_opsetid(*pair) for pair in self._domains.items())],
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="mxgluon",
        )
        for tensor in self._initializers.values():
            (place_large if tensor.array.nbytes > _LARGEST_INLINE else _embed)(model.graph, tensor)
        return model

    @property
    def _fits(self) -> bool:
        return sum(tensor.array.nbytes for tensor in self._initializers.values()) <= LARGEST_FILE

    def check(self) -> None:
        """Runs ONNX's checker and shape inference, without copying the weights."""
        checker, inference = require("onnx.checker"), require("onnx.shape_inference")
        try:
            checker.check_model(self._proto(_declare), full_check=True)
        except (checker.ValidationError, inference.InferenceError) as error:
            raise ExportError(f"the model is not valid in opset {self.opset}: {error}") from None

    def in_memory(self) -> tuple[bytes, dict[str, Any]]:
        """The model for a runtime, and the weights that must be fed to it because they do not fit in it."""
        fed = {} if self._fits else {tensor.name: tensor.array for tensor in self._large}
        return self._proto(_declare if fed else _embed).SerializeToString(), fed

    @together
    def save(self, path: Path) -> None:
        """Writes the file. The weights of a model over 2 GB go to `<path>.data`."""
        with atomic_write(path) as file:
            if self._fits:
                file.write(self._proto(_embed).SerializeToString())
                return
            offsets, location = dict(self._layout()), os.fspath(path) + ".data"

            def refer(graph: Any, tensor: Tensor) -> None:
                entry = _header(graph, tensor)
                entry.data_location = entry.EXTERNAL
                fields = os.path.basename(location), offsets[tensor], tensor.array.nbytes
                for key, field in zip(("location", "offset", "length"), fields, strict=True):
                    entry.external_data.add(key=key, value=str(field))

            file.write(self._proto(refer).SerializeToString())
            with atomic_write(location) as data:
                for tensor, offset in offsets.items():
                    data.seek(offset)
                    data.write(tensor.array.reshape(-1).view(numpy.uint8))

    def _layout(self) -> Iterator[tuple[Tensor, int]]:
        offset = 0
        for tensor in self._large:
            yield tensor, offset
            offset += -(-tensor.array.nbytes // _ALIGNMENT) * _ALIGNMENT


def _code(tensor: Tensor) -> int:
    return TYPE_CODES[DType.of(tensor.array).name]


def _header(graph: Any, tensor: Tensor) -> Any:
    return graph.initializer.add(name=tensor.name, data_type=_code(tensor), dims=tensor.array.shape)


def _embed(graph: Any, tensor: Tensor) -> None:
    _header(graph, tensor).raw_data = tensor.array.tobytes()


def _declare(graph: Any, tensor: Tensor) -> None:
    graph.input.append(
        require("onnx.helper").make_tensor_value_info(tensor.name, _code(tensor), tensor.array.shape)
    )
