"""Works out at trace time what ONNX computes in tensors: shapes, axes and the like.

Rules build primitives for shape arithmetic as for anything else. When one needs a setting, the primitives
behind it are evaluated here on arrays of Python numbers and `Dim`s, and so become dead code.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....errors import BoundsError
from ....graph import Dim, DType, Graph, Node, Real, Size, Value, example, known, larger, smaller
from ....graph.dtype import boolean, float64, int64

_LARGEST = 1024  # elements: more than any setting has
_FRACTION = 2**40  # A float32 between 2**-16 and 2**23 is a whole number of these parts.


def tensor(array: Any) -> Value:
    """A NumPy array as a value. One number becomes a scalar, which kernels and patterns can see."""
    if array.size != 1:
        return p.constant(array)
    dtype = DType.of(array.dtype)
    return p.reshape(p.scalar((float if dtype.is_float else int)(array.item()), dtype), array.shape)


def vector(sizes: Sequence[Size]) -> Value:
    """Sizes as an int64 value."""
    sizes = [known(size) for size in sizes]
    if not any(isinstance(size, Dim) for size in sizes):
        return tensor(numpy.array(sizes, "int64"))
    return p.concat([p.reshape(p.scalar(size, int64), (1,)) for size in sizes], 0)


def _is_size(x: Any) -> bool:
    return type(x) in (int, Dim)


def _is_ratio(x: Any) -> bool:
    return type(x) is Real and x.op == "div" and all(map(_is_size, x.args))


def _floor(x: Any) -> Size:
    if _is_ratio(x):
        return x.args[0] // x.args[1]
    return x if _is_size(x) else math.floor(float(x))


def _ceil(x: Any) -> Size:
    if _is_ratio(x):
        return -(-x.args[0] // x.args[1])
    return x if _is_size(x) else math.ceil(float(x))


def _truncate(x: Any) -> Size:
    return x if _is_size(x) else _floor(x) if x >= 0 else _ceil(x)


def _quotient(a: Size, b: Size) -> Size:
    return 0 if b == 0 else a // b if (a >= 0) == (b > 0) else -(-a // b)


def _as_element(x: Any, dtype: DType) -> Any:
    if dtype is boolean:
        return int(bool(x))
    is_roomy = dtype.itemsize >= 4  # A narrower type may not hold a size.
    if not dtype.is_float:
        x = _truncate(x)
        return known(x) if isinstance(x, Dim) and is_roomy else int(numpy.array(x).astype(dtype.numpy))
    if is_roomy and (isinstance(x, Dim) or _is_ratio(x)):
        return x
    # Anything else is fixed, since it must be rounded as the model would: 10 times 0.7 is 7 only in float32.
    # Whole floats are kept as ints, so that a size times 2.0 is still a size.
    rounded = float(dtype.numpy.type(float(x)))
    return int(rounded) if rounded.is_integer() and abs(rounded) < 2**53 else rounded


_SCALARS: dict[Any, Callable[..., Any]] = {
    p.add: operator.add,
    p.sub: operator.sub,
    p.mul: operator.mul,
    p.div: operator.truediv,
    p.mod: operator.mod,
    p.power: operator.pow,
    p.neg: operator.neg,
    p.absolute: abs,
    p.sqrt: lambda x: x**0.5,
    p.floor: _floor,
    p.ceil: _ceil,
    p.trunc: _truncate,
    p.maximum: lambda a, b: larger(a, b) if _is_size(a) and _is_size(b) else max(a, b),
    p.minimum: lambda a, b: smaller(a, b) if _is_size(a) and _is_size(b) else min(a, b),
    p.eq: operator.eq,
    p.ne: operator.ne,
    p.lt: operator.lt,
    p.le: operator.le,
    p.invert: operator.invert,
    p.bit_and: operator.and_,
    p.bit_or: operator.or_,
    p.bit_xor: operator.xor,
    p.where_p: lambda condition, a, b: a if condition else b,
    p.cast_p: lambda x: x,
}


def _boxed(x: Any) -> Any:
    # NumPy would read a bare `Dim` as an int, which fixes it.
    if isinstance(x, numpy.ndarray):
        return x
    box = numpy.empty((), object)
    box[()] = x
    return box


def _slice(x: Any, starts: Any, sizes: Any, steps: Any) -> Any:
    return x[numpy.ix_(*(int(a) + step * numpy.arange(int(n)) for a, n, step in zip(starts, sizes, steps)))]


def _gather(x: Any, indices: Any, axis: int) -> Any:
    if not all(0 <= i < x.shape[axis] for i in indices.flat):
        raise BoundsError(f"an index is out of range for an axis of size {x.shape[axis]}")
    return numpy.take(x, indices.astype("int64"), axis)


def _reduce(x: Any, kind: str, axes: tuple[int, ...]) -> Any:
    combine = _SCALARS[{"sum": p.add, "prod": p.mul, "max": p.maximum, "min": p.minimum}[kind]]
    start = {"initial": int(kind == "prod")} if kind in ("sum", "prod") else {}
    fold = functools.partial(numpy.frompyfunc(combine, 2, 1).reduce, keepdims=True, **start)
    return functools.reduce(fold, axes, x)


_ARRAYS: dict[Any, Callable[..., Any]] = {
    p.scalar_p: lambda value, dtype: value,
    p.constant_p: lambda array: array.astype(object),
    p.iota_p: lambda size, dtype: numpy.arange(int(size)).astype(object),
    p.reshape_p: lambda x, shape: x.reshape(tuple(map(int, shape))),
    p.broadcast_p: lambda x, shape: numpy.broadcast_to(x, tuple(map(int, shape))),
    p.transpose_p: lambda x, axes: x.transpose(axes),
    p.concat_p: lambda *parts, axis: numpy.concatenate(parts, axis),
    p.slice_p: _slice,
    p.gather_p: _gather,
    p.reduce_p: _reduce,
}


def _evaluate(node: Node, inputs: Sequence[Any]) -> Any:
    dtype = node.outputs[0].dtype
    if node.op in _ARRAYS:
        result = _ARRAYS[node.op](*inputs, **node.attrs)
    elif node.op is p.invert and dtype is boolean:
        result = 1 - inputs[0]
    else:
        if node.op in (p.add, p.sub, p.mul, p.div, p.mod, p.power):  # The model has rounded a ratio by now.
            rounded = numpy.frompyfunc(lambda x: _as_element(float(x), dtype) if _is_ratio(x) else x, 1, 1)
            inputs = [_boxed(rounded(x)) for x in inputs]
        function = _quotient if node.op is p.div and not dtype.is_float else _SCALARS[node.op]
        result = numpy.frompyfunc(function, len(inputs), 1)(*inputs)
    return _boxed(numpy.frompyfunc(lambda x: _as_element(x, dtype), 1, 1)(_boxed(result)))


def _is_data(x: Value) -> bool:
    follows = x.node is not None and (x.node.op in _ARRAYS or x.node.op in _SCALARS)
    return not follows or math.prod(map(example, x.shape)) > _LARGEST


def foreseen(x: Value) -> list[Any] | None:
    """The elements of `x`, if they follow from constants and shapes alone."""
    nodes, data = Graph.search([x], _is_data)
    if data:
        return None
    arrays: dict[Value, Any] = {}
    for node in nodes:
        arrays[node.outputs[0]] = _evaluate(node, [arrays[operand] for operand in node.inputs])
    return list(arrays[x].flat)


def follows_sizes(x: Value) -> bool:
    """Whether `x` follows from constants and shapes alone, and some of those are symbolic."""
    nodes, data = Graph.search([x], _is_data)
    return not data and any(isinstance(node.attrs.get("value"), Dim) for node in nodes)


def _element(x: Value, position: int) -> Size:
    # A shape may join sizes that are data to others, and each one that is read costs a probe.
    if node := x.made_by(p.concat_p) if x.ndim == 1 else None:
        for part in node.inputs:
            if position < part.size:
                return sizes(part)[position] if part.size == 1 else _element(part, position)
            position -= int(part.size)
    return p.read_size(p.narrow(p.reshape(x, (x.size,)), 0, position, 1))


def sizes(given: Any) -> list[Size]:
    """The integers in an attribute or an input.

    They stay symbolic, and are read from data if they must be.
    """
    if not isinstance(given, Value):
        return list(given) if isinstance(given, (list, tuple)) else [given]
    given = p.cast(given, int64)
    found = foreseen(given)
    return [_element(given, i) for i in range(given.size)] if found is None else found


def integers(given: Any) -> list[int]:
    """`sizes` that a trace cannot leave open, such as axes. Other values get another trace."""
    return [int(size) for size in sizes(given)]


def reals(given: Any) -> list[float]:
    """`integers`, for floats."""
    found = foreseen(given) if isinstance(given, Value) else given
    if found is None:
        return [parts / _FRACTION for parts in integers(p.cast(given, float64) * _FRACTION)]
    return [float(x) for x in found]
