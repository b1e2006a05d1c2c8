"""Rules for weights of few bits, with a scale for each block. Where they fit, they are our narrow weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from .... import primitives as p
from ....graph import Size, Value
from ....graph.dtype import float32, int8, int32, int64, uint8
from ....ops.arguments import choice, positions, require
from .reductions import matmul
from .rules import MICROSOFT, rule

_INT8_ACCURACY = 4  # MatMulNBits' `accuracy_level` that lets the data be rounded
# The numbers that the codes of bitsandbytes stand for, by `quant_type`: FP4, and NF4.
_FP4 = [sign * x / 12 for sign in (1, -1) for x in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0]
_NF4 += [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]


def _fields(packed: Value, bits: int, count: Size) -> Value:
    """The first `count` numbers in each row of bytes, low bits first, as int32."""
    whole = p.cast(p.reshape(packed, (*packed.shape, 1)), int32)
    parts = p.concat([whole / 2**shift % 2**bits for shift in range(0, 8, bits)], -1)
    return p.narrow(p.reshape(parts, (*packed.shape[:-1], packed.shape[-1] * (8 // bits))), -1, 0, count)


def _repeated(x: Value, times: int, count: Size) -> Value:
    """Each column of a matrix so many times, up to `count` columns."""
    spread = p.broadcast(p.reshape(x, (*x.shape, 1)), (*x.shape, times))
    return p.narrow(p.reshape(spread, (x.shape[0], x.shape[1] * times)), 1, 0, count)


def _as_int4(codes: Value, depth: int) -> Value:
    """Rows of int32 codes from -8 to 7, as narrow weights store them: plus 8, and two to a byte."""
    nibbles = p.pad(codes + 8, (0, 0), (0, depth % 2))
    low, high = (p.narrow(nibbles, 1, first, -(-depth // 2), 2) for first in (0, 1))
    return p.cast(low + high * 16, uint8)


def _narrow(codes: Value, scales: Value, depth: int, block_size: int, rounds: bool = False) -> Value:
    by_group = _repeated(scales, block_size // p.WEIGHT_GROUP, -(-depth // p.WEIGHT_GROUP))
    return p.unpack_weight(codes, by_group, depth=depth, **({"rounds": True} if rounds else {}))


def blocked_matrix(
    codes: Value, scales: Value, zeros: Value | None, axis: int, block_size: int, code_range: Sequence[int]
) -> Value | None:
    """What a blocked `DequantizeLinear` gives, as a narrow weight if it can be one."""
    if codes.ndim != 2 or block_size % p.WEIGHT_GROUP or codes.dtype not in (int8, uint8):
        return None
    if (codes.dtype is uint8) if zeros is None else not code_range:
        return None
    turn = p.swap if p.axis_index(axis, 2) == 0 else lambda x: x
    rows, scales, depth = turn(codes), turn(scales), int(codes.shape[axis])
    if zeros is not None:  # Differences of four-bit codes fit a byte.
        rows = p.cast(p.cast(rows, int32) - _repeated(p.cast(turn(zeros), int32), block_size, depth), int8)
    elif code_range:
        rows = _as_int4(p.cast(rows, int32), depth)
    return turn(_narrow(rows, scales, depth, block_size))


@rule(f"{MICROSOFT}MatMulNBits")
def _(
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    blocks: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    require(not weight_prepacked, "the weights were packed for one GPU; quantize the model without that")
    require(x.ndim > 0 and x.shape[-1] == K, f"expected data of depth {K}, but got {x.shape}")
    middle, count = 2 ** (choice("bits", bits, (2, 4, 8)) - 1), -(-K // block_size)
    data, packed = p.wide(x), p.reshape(packed, (N, count * block_size * bits // 8))
    scales = p.reshape(p.cast(scales, float32), (N, count))
    if zeros is not None:
        zeros = p.reshape(zeros, (N, zeros.size // N))
        zeros = p.cast(zeros if zeros.dtype.is_float else _fields(zeros, bits, count), float32)
    if blocks is not None or block_size % p.WEIGHT_GROUP:
        block = p.iota(K) / block_size if blocks is None else p.narrow(p.cast(blocks, int64), 0, 0, K)
        whole = p.cast(_fields(packed, bits, K), float32) - (
            middle if zeros is None else p.gather(zeros, block, 1)
        )
        y = p.linear(data, whole * p.gather(scales, block, 1))
    else:
        if bits == 4:
            codes = p.narrow(packed, 1, 0, -(-K // 2))
        else:
            signed = _fields(packed, bits, K) - middle
            codes = _as_int4(signed, K) if bits == 2 else p.cast(signed, int8)
        y = p.linear(data, _narrow(codes, scales, K, block_size, accuracy_level == _INT8_ACCURACY))
        if zeros is not None:  # A zero point off the middle adds a multiple of its block's sum of the data.
            rows = p.reshape(p.with_length(data, -1, count * block_size), (*x.shape[:-1], count, block_size))
            y = y + p.linear(p.reduce(rows, "sum", [-1]), (middle - zeros) * scales)
    return p.cast(y if bias is None else y + p.wide(bias), x.dtype)


@rule(f"{MICROSOFT}MatMulBnb4")
def _(
    x: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    table = p.constant(numpy.array(choice("quant_type", quant_type, {0: _FP4, 1: _NF4}), "float32"))
    pairs = p.flip(_fields(p.reshape(packed, (packed.size, 1)), 4, 2), 1)  # The high half comes first.
    numbers = p.gather(table, p.cast(p.narrow(p.reshape(pairs, (pairs.size,)), 0, 0, N * K), int64))
    factors = _repeated(p.reshape(p.wide(scales), (1, scales.size)), block_size, N * K)
    weight = p.cast(p.reshape(numbers * factors, (N, K)), x.dtype)
    return matmul(x, p.swap(weight) if transB else weight)


@rule(f"{MICROSOFT}GatherBlockQuantized")
def _(
    codes: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    code_range: Sequence[int] = (),
) -> Value:
    taken, blocked = (p.axis_index(axis, codes.ndim) for axis in (gather_axis, quantize_axis))
    middle = 0 if code_range else 2 ** (choice("bits", bits, (2, 4, 8)) - 1)
    size = codes.shape[taken]
    at = p.reshape(positions(indices, size, "raise"), (indices.size,))
    is_inside = p.along((at >= 0) & (at < size), taken, codes.ndim)  # Other indices give zeros.
    at = p.clamp(at, 0, size - 1)

    def rows(x: Value, places: Value, count: Size | None = None) -> Value:
        y = p.gather(x, places, taken)
        is_packed = x.dtype is uint8 and not code_range and bits < 8
        return p.cast(_fields(y, bits, count or y.shape[-1] * (8 // bits)) if is_packed else y, float32)

    def spread(x: Value) -> Any:
        if taken == blocked:
            return rows(x, at / block_size)
        return p.gather(rows(x, at, scales.shape[-1]), p.iota(whole.shape[blocked]) / block_size, blocked)

    whole = rows(codes, at)
    y = p.where(is_inside, (whole - (middle if zeros is None else spread(zeros))) * spread(scales), 0)
    return p.cast(p.reshape(y, (*y.shape[:taken], *indices.shape, *y.shape[taken + 1 :])), scales.dtype)
