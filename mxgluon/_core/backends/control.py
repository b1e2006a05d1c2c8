"""Lowers branches and loops to jumps, and calls of users' code, for every back end.

A body's steps stand in line with the rest, so they share the program's arena, scalars and packed weights.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .. import primitives as p
from ..errors import ShapeError
from ..graph import DType, Graph, Node, Value, inline
from ..graph.dtype import int64
from .lowering import Lowering, Rule, around, as_shape
from .operand import Operand


def _store(lowering: Lowering, values: Sequence[Operand], places: Sequence[Operand]) -> None:
    """Copies all at once: a value may lie in one of the places."""
    moves = [(value, place) for value, place in zip(values, places, strict=True) if value is not place]
    buffers = {place.buffer for _, place in moves}
    moves = [(lowering.copy_of(value) if value.buffer in buffers else value, place) for value, place in moves]
    for value, place in moves:
        lowering.copy(value, place)


def _cond(lowering: Lowering, node: Node) -> list[Operand]:
    flag, *operands = map(lowering.operand, node.inputs)
    results = [lowering.new(*y.type) for y in node.outputs]
    otherwise, end = object(), object()
    lowering.jump(otherwise, unless=flag)
    _store(lowering, lowering.lower_body(node.attrs["branches"][0], operands), results)
    lowering.jump(end)
    lowering.label(otherwise)
    _store(lowering, lowering.lower_body(node.attrs["branches"][1], operands), results)
    lowering.label(end)
    return results


def _scan_graphs(node: Node) -> tuple[Graph, Graph]:
    """From the count of steps done and the node's inputs: whether to go on; and the next count, the row, and
    the body's outputs.
    """
    states, rows, length = node.attrs["states"], node.attrs["sequences"], node.attrs["length"]
    done, *inputs = parameters = [Value((), int64), *(Value(x.shape, x.dtype) for x in node.inputs)]
    goes_on = (done < length) & inputs[0] if node.attrs["stops"] else done < length
    row = (length - 1) - done if node.attrs["reverse"] else done
    inputs[states : states + rows] = [p.gather(x, row) for x in inputs[states : states + rows]]
    return Graph(parameters, [goes_on]), Graph(
        parameters, [done + 1, row, *inline(node.attrs["body"], inputs)]
    )


def _scan(lowering: Lowering, node: Node) -> list[Operand]:
    count, rows = node.attrs["states"], node.attrs["sequences"]
    states = [
        lowering.copy_of(x) for x in (lowering.scalar(0, int64), *map(lowering.operand, node.inputs[:count]))
    ]
    others = [
        *map(lowering.dense, node.inputs[count : count + rows]),
        *map(lowering.operand, node.inputs[count + rows :]),
    ]
    stacks = [lowering.copy_of(lowering.scalar(0, y.dtype).broadcast(y.shape)) for y in node.outputs[count:]]
    test, step = _scan_graphs(node)
    top, end = object(), object()
    lowering.label(top)
    lowering.jump(end, unless=lowering.lower_body(test, states + others)[0])
    done, row, *outputs = lowering.lower_body(step, states + others)
    for output, stack in zip(outputs[count:], stacks, strict=True):
        table = as_shape(stack, around(stack.shape, 0))
        packed = as_shape(output if output.is_dense() else lowering.copy_of(output), (1, 1, table.shape[2]))
        lowering.emit_scatter(table, as_shape(row, (1,)), packed)
    _store(lowering, [done, *outputs[:count]], states)
    lowering.jump(top, rounds=node.attrs["length"])
    lowering.label(end)
    return states[1:] + stacks


def _call(
    function: Callable[..., Any], dtypes: Sequence[DType], inputs: list[Any], outputs: list[Any]
) -> None:
    pairs = zip([*inputs, *outputs], dtypes, strict=True)
    arrays = [numpy.frombuffer(data, dtype.numpy).reshape(shape) for (shape, data), dtype in pairs]
    results = function(*arrays[: len(inputs)])
    results = results if isinstance(results, (tuple, list)) else [results]
    for place, result in zip(arrays[len(inputs) :], results, strict=True):
        if numpy.shape(result) != place.shape:
            raise ShapeError(
                f"expected a result of shape {place.shape} from Python, but got {numpy.shape(result)}"
            )
        place[...] = result


def _host_call(lowering: Lowering, node: Node) -> list[Operand]:
    inputs, outputs = [lowering.dense(x) for x in node.inputs], [lowering.new(*y.type) for y in node.outputs]
    function = functools.partial(_call, node.attrs["function"], [x.dtype for x in inputs + outputs])
    lowering.emit("host_call", inputs, outputs, {"function": function})
    return outputs


def _library_call(lowering: Lowering, node: Node) -> list[Operand]:
    attrs, updated = node.attrs["describe"](), node.attrs["updated"]
    inputs = [
        lowering.copy_of(lowering.operand(x)) if i in updated else lowering.dense(x)
        for i, x in enumerate(node.inputs)
    ]
    outputs = [
        lowering.copy_of(lowering.scalar(0, y.dtype).broadcast(y.shape))
        if attrs["backward"]
        else lowering.new(*y)
        for y in node.attrs["types"]
    ]
    if lowering.device.kind == "cuda" and not attrs["capturable"]:
        lowering.label(object())  # A plan with a jump is never captured as a graph.
    changed, count = [inputs[i] for i in updated], attrs["outputs"]
    lowering.emit("library", inputs, [*outputs[:count], *changed, *outputs[count:]], attrs)
    return [*outputs, *changed, *map(lowering.copy_of, changed)]


CONTROL_RULES: dict[p.Primitive, Rule] = {
    p.cond_p: _cond,
    p.scan_p: _scan,
    p.host_call_p: _host_call,
    p.library_call_p: _library_call,
}
