"""Writes narrow weights as blocked `DequantizeLinear`, in the layout that their reader takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy

from .... import primitives as p
from ....graph import Node, Type, Value
from ....graph.dtype import bfloat16, float32, int8, uint8
from .target import Target, onnx

BLOCKS_OPSET = 21  # the first with blocked scales and 4-bit types


def _int4_constant(nibbles: Any) -> Value:
    """Our codes have 8 added. ONNX's are in two's complement, and rows do not begin on a new byte."""
    flat = numpy.pad(nibbles.ravel() ^ 8, (0, nibbles.size % 2))
    attrs = {"array": flat[::2] | flat[1::2] << 4, "int4_shape": nibbles.shape}
    return Node(p.constant_p, (), attrs, [Type(nibbles.shape, int8)]).outputs[0]


def _matrix(weight: Node, arrays: Mapping[Value, Any], transposed: bool) -> Value:
    codes, *scales = (arrays[x].asnumpy() for x in weight.inputs)
    if is_int4 := weight.inputs[0].dtype is uint8:
        codes = numpy.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)[:, : weight.attrs["depth"]]
    codes, *scales = (numpy.ascontiguousarray(x.T) if transposed else x for x in (codes, *scales))
    if not scales:
        return p.cast(p.constant(codes), float32)
    stored = _int4_constant(codes) if is_int4 else p.constant(codes), p.constant(scales[0].astype("float32"))
    like = Type(codes.shape, float32)
    return onnx("DequantizeLinear", like, *stored, axis=0 if transposed else 1, block_size=p.WEIGHT_GROUP)


def narrow_form(t: Target, node: Node, arrays: Mapping[Value, Any]) -> Value | None:
    """What replaces a node that unpacks or reads a narrow weight. `arrays` has those of the inputs."""
    if node.op is p.linear and node.inputs[1].made_by(p.unpack_weight):
        return cast(Any, p.linear.definition)(*node.inputs)
    weight = node if node.op is p.unpack_weight else node.inputs[0].node if node.inputs else None
    if weight is None or weight.op is not p.unpack_weight or not all(x in arrays for x in weight.inputs):
        return None
    if node.op is p.gather_p and node.attrs["axis"] == 0:
        return p.unpack_weight(*(p.gather(x, node.inputs[1]) for x in weight.inputs), **weight.attrs)
    has_form = t.opset >= BLOCKS_OPSET or weight.inputs[0].dtype is bfloat16
    if has_form and node.op in (p.unpack_weight, p.transpose_p):
        return _matrix(weight, arrays, transposed=node is not weight)
    return None
