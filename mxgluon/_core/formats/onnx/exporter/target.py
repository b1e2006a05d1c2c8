"""What the translation of a primitive is written with.

ONNX's operators are graph nodes like any other, so a rule may mix them with primitives, which are translated
in turn. A rule is `rule(target, y, *inputs, **attrs)`, where `y` is the output, or a tuple of them. It gives
the values that replace `y`, or None to use the composite's definition.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy

from .... import primitives as p
from ....errors import MXNetError
from ....graph import Dim, DType, Expression, Graph, Node, Size, Type, Value, example, known
from ....graph.dtype import float64, int64
from ....graph.symbolic import evaluate

OPSETS = range(13, 29)  # up to the newest that ONNX Runtime 1.32 runs
_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
# The primitives with no translation, and why. docs/onnx.md has the same list.
UNSUPPORTED = {
    "conv_grad_weight": "ONNX has no gradient of a convolution's weight",
    "pool_grad": "ONNX has no gradient of pooling",
    "host_call": "it is computed in Python, and ONNX has no operator for it; see mx.operator.onnx_rule",
    "library_call": "it is computed by a shared library; give it a rule with mx.operator.onnx_rule",
}
# TensorProto.DataType
TYPE_CODES = dict(float32=1, uint8=2, int8=3, int32=6, int64=7, bool=9, float16=10, float64=11, bfloat16=16)
TYPE_CODES["int4"] = 22


class ExportError(MXNetError):
    """A model that ONNX cannot express, or does not compute as we do."""


class OnnxOp(NamedTuple):
    name: str
    captured: int = 0  # how many of the node's last inputs are only there because its bodies read them
    domain: tuple[str, int] | None = None  # with its version, if it is not ONNX's own


# Stands for an optional input that is left out.
ABSENT = Value((), int64)
# The same inside a trace, whose graph may read only its own inputs.
absent_p = p.Primitive("absent", lambda: ABSENT.type)
absent_p.define(lambda: ABSENT)


def rule(*primitives: p.Primitive) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update({primitive.name: function for primitive in primitives})
        return function

    return register


def onnx(op_type: str, like: Value | Type, *inputs: Value, **attrs: Any) -> Value:
    """One ONNX node, whose result has the type of `like`."""
    return Node(OnnxOp(op_type), inputs, attrs, [like]).outputs[0]


def onnx_many(op_type: str, likes: Sequence[Value | Type], *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
    return Node(OnnxOp(op_type), inputs, attrs, likes).outputs


def fixed(number: Any) -> Any:
    """`number` as an int or a float, if it is the same on every run of the model; else None."""
    seen, pending = set(), [number]
    while pending:
        if isinstance(x := pending.pop(), Dim):
            if isinstance(known(x), Dim):
                return None
        elif isinstance(x, Expression) and x.serial not in seen:
            seen.add(x.serial)
            pending += x.args
    return example(number)


def ints(*values: int) -> Value:
    return p.constant(numpy.array(values, numpy.int64))


_VECTOR = Type((1,), int64)
_REAL_OPS = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "pow": "Pow"}
_SIZE_OPS = {"mod": "Mod", "min": "Min", "max": "Max"}


class Target:
    """The model being written: its opset, and how it computes the sizes that are dynamic."""

    def __init__(self, graph: Graph, measured: Sequence[Value], opset: int, least: Mapping[Any, int]) -> None:
        self._least = least  # the smallest size of each dynamic axis, by the arguments of its symbol
        self.opset, self.users = opset, graph.users
        self._inputs, self._measured = graph.inputs, measured
        self._sizes: dict[int, Value] = {}
        self._reals: dict[int, Any] = {}

    def may_be_empty(self, size: Size) -> bool:
        """Whether a size is 0 for the smallest inputs, or when nothing is selected."""
        with contextlib.suppress(ZeroDivisionError):
            return bool(evaluate(known(size), lambda symbol: self._least.get(symbol.args, 0)) <= 0)
        return True

    def size(self, size: Size) -> Value:
        """A size as an int64 vector of one element."""
        size = known(size)
        if not isinstance(size, Dim):
            return ints(size)
        if size.serial not in self._sizes:
            for part in size.deep_parts(lambda part: part.serial in self._sizes):
                self.size(part)
            self._sizes[size.serial] = self._compute(size)
        return self._sizes[size.serial]

    def _compute(self, size: Dim) -> Value:
        def chain(op_type: str, terms: Sequence[Size], neutral: int | None = None) -> Value:
            first, *rest = [self.size(term) for term in terms if neutral is None or fixed(term) != neutral]
            for term in rest:
                first = onnx(op_type, _VECTOR, first, term)
            return first

        if size.op == "symbol":
            position, axis = size.args
            if position < 0:
                return onnx("Unsqueeze", _VECTOR, self._measured[axis], ints(0))
            value = self._inputs[position]
            return onnx("Gather", _VECTOR, onnx("Shape", Type((value.ndim,), int64), value), ints(axis))
        if size.op == "product":
            return chain("Mul", size.args[::-1], 1)
        if size.op == "sum":
            return chain("Add", [*(weight * term for weight, term in size.args[1:]), size.args[0]], 0)
        if size.op == "floordiv":  # Div truncates, which differs below zero.
            top, bottom = map(self.size, size.args)
            multiple = onnx("Sub", _VECTOR, top, onnx("Mod", _VECTOR, top, bottom))
            return onnx("Div", _VECTOR, multiple, bottom)
        return chain(_SIZE_OPS[size.op], size.args)

    def sizes(self, sizes: Sequence[Size]) -> Value:
        """Sizes as an int64 vector."""
        if None not in (plain := list(map(fixed, sizes))):
            return ints(*plain)
        parts = list(map(self.size, sizes))
        return parts[0] if len(parts) == 1 else onnx("Concat", Type((len(parts),), int64), *parts, axis=0)

    def number(self, number: Any, dtype: DType) -> Value:
        """A Python number, a `Dim` or a `Real` as a 0-d value."""
        if isinstance(number := self._folded(number), Value):
            return p.cast(number, dtype)
        if isinstance(number, Dim):
            return p.cast(onnx("Squeeze", Type((), int64), self.size(number), ints(0)), dtype)
        with numpy.errstate(all="ignore"):
            return p.constant(numpy.array(number).astype(dtype.numpy))

    def _folded(self, x: Any) -> Any:
        """A plain number if `x` is fixed. Else a `Dim` stays one, and a `Real` becomes a float64 value."""
        if isinstance(x, Dim):
            return known(x)
        if not isinstance(x, Expression):
            return x
        if x.serial not in self._reals:
            for part in x.deep_parts(lambda part: isinstance(part, Dim) or part.serial in self._reals):
                self._folded(part)
            self._reals[x.serial] = x.value
            if any(isinstance(self._folded(arg), (Dim, Value)) for arg in x.args):
                operands = [self.number(arg, float64) for arg in x.args]
                self._reals[x.serial] = onnx(_REAL_OPS[x.op], Type((), float64), *operands)
        return self._reals[x.serial]
