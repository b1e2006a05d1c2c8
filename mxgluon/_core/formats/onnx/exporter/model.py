"""Applies the rules, names the results, and writes the file."""

from __future__ import annotations

import hashlib
import os
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .... import primitives as p
from ....extras import require
from ....graph import Dim, Graph, Node, Origin, Type, Value, emitting, identity, known
from ....graph.dtype import bfloat16, boolean, float32, int8, int32, int64, uint8
from ...files.atomic import Path, atomic_write, together
from .capture import Capture
from .narrow_weights import narrow_form
from .target import ABSENT, RULES, TYPE_CODES, UNSUPPORTED, ExportError, OnnxOp, Target, ints, onnx
from .tensors import Tensor, write_external, write_inline

LARGEST_FILE = 2**31 - 2**24  # Protobuf's limit, less room for the graph.
_LARGEST_INLINE = 1024  # Smaller tensors may be shapes, which inference must be able to read.

# Opsets and runtimes move elements of any type, but compute in few.
_WIDER = {int8: int32, uint8: int32, boolean: int32, bfloat16: float32}
_ANY_TYPE = {"reshape", "transpose", "slice", "concat", "gather", "gather_along", "cast", "nonzero"}
_ANY_TYPE |= {"stop_gradient", "custom_gradient", "cond", "scan", "quantize", "dequantize", "unpack_weight"}
_ANY_TYPE |= {"integer_conv", "integer_matmul"}
_ON_BOOLS = {
    "suppress",
    "greedy_matches",
    "invert",
    "bit_and",
    "bit_or",
    "bit_xor",
    "eq",
    "ne",
    "broadcast",
    "attention",
}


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


def _bodies(body: _Body) -> Iterator[_Body]:
    yield body
    for inner in (x for step in body.steps for x in step.attrs.values() if isinstance(x, _Body)):
        yield from _bodies(inner)


def _store_transposed(main: _Body) -> None:
    """Drops the `Transpose` of each matrix that is read in no other way, and transposes its initializer.

    Tools such as ONNX Runtime's quantizer take a `MatMul` for a layer only if it reads an initializer itself.
    """
    bodies = list(_bodies(main))
    results = {tensor for body in bodies for tensor, _ in body.outputs}
    readers: dict[Tensor, list[_Step]] = defaultdict(list)
    for step in (step for body in bodies for step in body.steps):
        for tensor in step.inputs:
            readers[tensor].append(step)

    def only_transposes(step: _Step) -> bool:
        return (
            step.op_type == "Transpose" and step.attrs == {"perm": (1, 0)} and step.outputs[0] not in results
        )

    stored: dict[Tensor, Tensor] = {}
    for tensor, steps in readers.items():
        if tensor.array is not None and not tensor.int4_shape and all(map(only_transposes, steps)):
            tensor.is_transposed = True
            stored |= {step.outputs[0]: tensor for step in steps}
    for body in bodies:
        body.steps[:] = [step for step in body.steps if stored.keys().isdisjoint(step.outputs)]
        for step in body.steps:
            step.inputs[:] = [stored.get(tensor, tensor) for tensor in step.inputs]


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
        self._stored = dict(list(self._weights.items())[len(captured.input_names) :])
        # What has been written, by value and by computation. A subgraph has a scope of its own.
        self._scope: ChainMap[Any, Any] = ChainMap({ABSENT: Tensor("")})
        self._steps: list[_Step] = []
        self._domains: dict[str, int] = {}  # the versions of those that users' rules name
        inputs = [(Tensor(name), value) for name, value in zip(captured.input_names, graph.inputs)]
        self._main = self._body(inputs, self._within_ranges(graph.outputs))
        for (tensor, _), name in zip(self._main.outputs, outputs, strict=True):
            tensor.name = name
        _store_transposed(self._main)
        self._large = [x for x in self._initializers.values() if x.nbytes > _LARGEST_INLINE]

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
        int4_shape = value.node and value.node.attrs.get("int4_shape")
        contents = table is not None and hashlib.sha256(table.tobytes()).digest()
        key = value if table is None else (table.dtype, table.shape, contents, int4_shape)
        if key not in self._initializers:
            array = self._weights[value] if table is None else table
            self._initializers[key] = Tensor(self._name(value.name or "constant"), array, int4_shape)
        return self._initializers[key]

    def _expand(self, node: Node) -> Sequence[Value]:
        if node not in self._expansions:
            with emitting(node.origin):
                results: Any = narrow_form(self._target, node, self._stored)
                if results is None:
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
        key = (
            node
            if op_type.startswith(("Random", "Dropout"))
            else (node.op, *inputs, *map(identity, node.attrs.items()))
        )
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

    def _proto(self) -> Any:
        """The model without its large initializers."""
        helper = require("onnx.helper")
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            self._graph_proto(self._main, "model"),
            opset_imports=[*opsets, *(helper.make_opsetid(*pair) for pair in self._domains.items())],
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="mxgluon",
        )
        small = (x for x in self._initializers.values() if x.nbytes <= _LARGEST_INLINE)
        model.graph.initializer.extend(x.embedded() for x in small)
        return model

    def check(self) -> None:
        """Runs ONNX's checker and shape inference, with inputs in the place of the large initializers."""
        checker, inference, model = require("onnx.checker"), require("onnx.shape_inference"), self._proto()
        for x in map(Tensor.header, self._large):
            model.graph.input.append(
                require("onnx.helper").make_tensor_value_info(x.name, x.data_type, x.dims)
            )
        try:
            checker.check_model(model, full_check=True)
        except (checker.ValidationError, inference.InferenceError) as error:
            raise ExportError(f"the model is not valid in opset {self.opset}: {error}") from None

    def save_for_trial(self, folder: str) -> str:
        """Writes it with external data, which a runtime maps and need not parse. Gives the model's path."""
        path = os.path.join(folder, "model.onnx")
        with open(path, "wb") as file, open(os.path.join(folder, "data"), "wb") as data:
            write_external(file, self._proto(), self._large, data, "data")
        return path

    @together
    def save(self, path: Path) -> None:
        """Writes the file. The weights of a model over 2 GB go to `<path>.data`."""
        with atomic_write(path) as file:
            if sum(tensor.nbytes for tensor in self._initializers.values()) <= LARGEST_FILE:
                write_inline(file, self._proto(), self._large)
                return
            with atomic_write(location := os.fspath(path) + ".data") as data:
                write_external(file, self._proto(), self._large, data, os.path.basename(location))
