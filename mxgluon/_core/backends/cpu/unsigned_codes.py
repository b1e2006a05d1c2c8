"""Brings others' quantized models to the form of ours: uint8 data, decoded just where they are read."""

from __future__ import annotations

from typing import Any

from ... import primitives as p
from ...graph import DType, Graph, Node, Type, Value, rewrite
from ...graph.dtype import int8, int32, uint8

_MOVES = (p.reshape_p, p.transpose_p, p.slice_p, p.gather_p)


@p.primitive
def resigned_p(codes: Value) -> Type:
    return Type(codes.shape, int8 if codes.dtype is uint8 else uint8)


@resigned_p.define
def _(codes: Value) -> Value:
    return p.cast(
        p.cast(codes, int32) + (-128 if codes.dtype is uint8 else 128), resigned_p.infer(codes).dtype
    )


def _only_number(x: Value) -> Any:
    """The number that all elements of a constant are, if there is one."""
    while node := x.made_by(p.reshape_p) or x.made_by(p.broadcast_p):
        x = node.inputs[0]
    if table := x.made_by(p.constant_p):
        array = table.attrs["array"]
        return array.flat[0].item() if array.size and (array == array.flat[0]).all() else None
    return p.literal(x)


def resigned(codes: Value) -> Value:
    """uint8 codes as int8 ones, or the reverse, at the same distance from the lowest."""
    return node.inputs[0] if (node := codes.made_by(resigned_p)) else resigned_p(codes)


def resigned_zero(scale: Value, zero: Value | None, dtype: DType) -> Value | None:
    """The zero point that goes with `resigned` codes of `dtype`. None stands for 0."""
    if (number := 0 if zero is None else _only_number(zero)) is None:
        return None if zero is None else resigned(zero)
    number, other = (number - 128, int8) if dtype is uint8 else (number + 128, uint8)
    return p.full(scale.shape, number, other) if number else None


def _resigned_zeros(scale: Value, zeros: tuple[Value, ...], dtype: DType) -> tuple[Value, ...]:
    zero = resigned_zero(scale, zeros[0] if zeros else None, dtype)
    return () if zero is None else (zero,)


def _quantize(x: Value, scale: Value, *zero: Value, axis: int) -> Value | None:
    is_signed = bool(zero) and zero[0].dtype is int8
    if is_signed:
        zero = _resigned_zeros(scale, zero, int8)
    elif zero and _only_number(zero[0]) == 0:
        zero = ()
    source = x.made_by(p.dequantize) if scale.ndim == 0 else None
    grids = [
        [_only_number(part) for part in grid]
        for grid in ((scale, *zero), source.inputs[1:] if source else ())
    ]
    if source and source.inputs[0].dtype is uint8 and None not in grids[0] and grids[0] == grids[1]:
        codes = source.inputs[0]
    else:
        codes = p.quantize(x, scale, *zero, axis=axis)
    return resigned(codes) if is_signed else codes


def _dequantize(codes: Value, scale: Value, *zero: Value, axis: int) -> Value:
    if codes.made_by(resigned_p):
        zero = _resigned_zeros(scale, zero, codes.dtype)
        codes = resigned(codes)
    elif zero and _only_number(zero[0]) == 0:
        zero = ()
    return p.dequantize(codes, scale, *zero, axis=axis)


def _moved(node: Node, x: Value, *indices: Value) -> Value | None:
    """Moves bytes rather than floats, which also brings a layer and its `dequantize` together."""
    source = x.made_by(resigned_p) or x.made_by(p.dequantize)
    if not source or any(part.ndim for part in source.inputs[1:]):
        return None
    return source.op(node.op(source.inputs[0], *indices, **node.attrs), *source.inputs[1:], **source.attrs)


def unsign_codes(graph: Graph) -> Graph:
    def visit(node: Node, new: dict[Value, Value]) -> Value | None:
        inputs = [new[x] for x in node.inputs]
        if node.op in (p.quantize, p.dequantize):
            return (_quantize if node.op is p.quantize else _dequantize)(*inputs, **node.attrs)
        return _moved(node, *inputs) if node.op in _MOVES else None

    return rewrite(graph, visit)
