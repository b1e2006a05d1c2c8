"""Weights of (units, depth) that are stored in fewer than 32 bits.

| codes | their shape | an element | scales |
|---|---|---|---|
| bfloat16 | (units, depth) | `code` | none |
| int8 | (units, depth) | `code * scale` | (units, ceil(depth / 32)) |
| uint8 | (units, ceil(depth / 2)) | `(nibble - 8) * scale`, low nibble first | (units, ceil(depth / 32)) |

A model reads such a weight through `unpack_weight`, which gives it its meaning on every device. A back end
that has a kernel for `narrow_matmul` never computes the float32 weight. Ours have bfloat16 scales, and
those of imported models float32 ones.
"""

from __future__ import annotations

from typing import Any

from ..errors import DTypeError, ShapeError
from ..graph import DType, Node, Type, Value
from ..graph.dtype import bfloat16, float32, int8, uint8
from .base import primitive
from .elementwise import cast, floor
from .layout import concat, narrow, pad, reshape
from .products import matmul, swap

__all__ = ["WEIGHT_GROUP", "narrow_matmul", "packed_sizes", "unpack_weight"]

WEIGHT_GROUP = 32  # how many neighbours along the depth share a scale


def packed_sizes(dtype: DType, depth: int) -> list[int]:
    """The length of a row of codes of this type, and then that of a row of scales if it has them."""
    if dtype not in (bfloat16, int8, uint8):
        raise DTypeError(f"expected bfloat16, int8 or uint8 codes, but got {dtype}")
    groups = [] if dtype is bfloat16 else [-(-depth // WEIGHT_GROUP)]
    return [-(-depth // 2) if dtype is uint8 else depth, *groups]


@primitive
def unpack_weight(codes: Value, *scales: Value, depth: int, rounds: bool = False) -> Type:
    """The float32 rows that these stand for. Any axes may stand in place of the units.

    `rounds` is for the `narrow_matmul` that reads them.
    """
    expected = [(*codes.shape[:-1], size) for size in packed_sizes(codes.dtype, depth)]
    if (given := [x.shape for x in (codes, *scales)]) != expected:
        raise ShapeError(f"{codes.dtype} rows of {depth} need codes and scales {expected}, but got {given}")
    if scales and scales[0].dtype not in (float32, bfloat16):
        raise DTypeError(f"expected float32 or bfloat16 scales, but got {scales[0].dtype}")
    return Type((*codes.shape[:-1], depth), float32)


@unpack_weight.define
def _(codes: Value, *scales: Value, depth: int, rounds: bool = False) -> Value:
    whole, rows = cast(codes, float32), codes.shape[:-1]
    if not scales:
        return whole
    if codes.dtype is uint8:
        pairs = reshape(whole, (*codes.shape, 1))
        high = floor(pairs * (1 / 16))
        whole = reshape(concat([pairs - high * 16 - 8, high - 8], -1), (*rows, 2 * codes.shape[-1]))
    groups, none = scales[0].shape[-1], [0] * len(rows)
    whole = pad(whole, [*none, 0], [*none, groups * WEIGHT_GROUP - whole.shape[-1]])
    scaled = reshape(whole, (*rows, groups, WEIGHT_GROUP)) * reshape(
        cast(scales[0], float32), (*rows, groups, 1)
    )
    return narrow(reshape(scaled, (*rows, groups * WEIGHT_GROUP)), -1, 0, depth)


@primitive
def narrow_matmul(x: Value, codes: Value, *others: Value, depth: int, **attrs: Any) -> Type:
    """`x @ unpack_weight(codes, *scales).T`, with the epilogue of a fused `matmul`.

    `others` are the scales, if the codes have any, and then the parts that the attribute `epilogue` names.
    A kernel may round `x`: to bfloat16 for such codes, and for integers to int8 with a scale for each group.
    With float32 scales it may only if the attribute `rounds` says so.
    """
    return Type((*x.shape[:-1], codes.shape[0]), float32)


@narrow_matmul.define
def _(x: Value, codes: Value, *others: Value, depth: int, rounds: bool = False, **attrs: Any) -> Value:
    count = len(others) - len(attrs["epilogue"])
    weight = swap(unpack_weight(codes, *others[:count], depth=depth))
    return Node(matmul, [x, weight, *others[count:]], attrs, [matmul.infer(x, weight)]).outputs[0]
