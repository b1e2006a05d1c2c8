"""Where a value lies in memory.

A layout is only strides, so views cost nothing and kernels see logical shapes.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..graph import DType, Shape, Size, example, product, same


class Space(enum.IntEnum):
    """The memory that a buffer is part of. The codes are those of csrc/runtime/programs/program.h."""

    ARENA = 0
    PREPARED = 1  # kept with the program between calls
    SCALARS = 2  # the call's table of numbers
    EXTERNAL = 3  # an array of the caller's


class Buffer:
    """A run of elements. `slot` says which scalar or external array it is."""

    __slots__ = ("constant", "dtype", "host", "size", "slot", "space")

    def __init__(self, space: Space, size: Size, dtype: DType, slot: int = 0, constant: bool = False) -> None:
        self.space, self.size, self.dtype, self.slot, self.constant = space, size, dtype, slot, constant
        self.host: Buffer | None = None  # the buffer whose memory this one takes over

    @property
    def root(self) -> Buffer:
        """The buffer that owns the memory."""
        return self.host or self


def channels_last(rank: int) -> tuple[int, ...]:
    """The order in which convolutions keep (N, C, *spatial) data."""
    return (0, *range(2, rank), 1)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a packed array whose axes lie in `order`, outermost first; by default row-major."""
    strides: list[Size] = [1] * len(shape)
    for inner, outer in itertools.pairwise(reversed(order or range(len(shape)))):
        strides[outer] = product((shape[inner], strides[inner]))
    return tuple(strides)


class Operand(NamedTuple):
    """A strided view of a buffer, in elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def has_strides(self, strides: Shape) -> bool:
        """Whether the strides are these on every axis that matters."""
        return all(
            same(a, b) or same(size, 1) for a, b, size in zip(self.strides, strides, self.shape, strict=True)
        )

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return self.has_strides(dense_strides(self.shape, order))

    def repeats(self) -> bool:
        """Whether an axis is broadcast."""
        return any(
            same(stride, 0) and not same(size, 1)
            for size, stride in zip(self.shape, self.strides, strict=True)
        )

    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost, judged by the example sizes."""
        moving = [axis for axis, size in enumerate(self.shape) if not same(size, 1)]
        ranked = iter(sorted(moving, key=lambda axis: -abs(example(self.strides[axis]))))
        return tuple(next(ranked) if axis in moving else axis for axis in range(len(self.shape)))

    def transposed(self, axes: Sequence[int]) -> Operand:
        shape, strides = (tuple(items[axis] for axis in axes) for items in (self.shape, self.strides))
        return Operand(self.buffer, shape, strides, self.offset)

    def broadcast(self, shape: Shape) -> Operand:
        if shape is self.shape:
            return self
        kept = (0 if same(size, 1) else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return Operand(self.buffer, shape, (*[0] * (len(shape) - len(self.shape)), *kept), self.offset)

    def sliced(self, starts: Shape, sizes: Shape, steps: Sequence[int] | None = None) -> Operand:
        offset = sum(
            (start * stride for start, stride in zip(starts, self.strides, strict=True)), self.offset
        )
        strides = tuple(a * b for a, b in zip(self.strides, steps, strict=True)) if steps else self.strides
        return Operand(self.buffer, sizes, strides, offset)

    def reshaped(self, shape: Shape) -> Operand | None:
        """The same elements in another shape, if strides can express that."""
        runs: list[tuple[Size, Size]] = []  # the (size, stride) of each stretch of axes that acts as one
        for size, stride in zip(self.shape, self.strides, strict=True):
            if same(size, 1):
                continue
            if runs and same(runs[-1][1], size * stride):
                size = runs.pop()[0] * size
            runs.append((size, stride))
        if len(runs) < 2:
            step = runs[0][1] if runs else 1
            return self._replace(shape=shape, strides=tuple(step * stride for stride in dense_strides(shape)))
        strides: list[Size] = [0] * len(shape)
        axis = len(shape)
        for size, stride in reversed(runs):
            covered: Size = 1
            while axis and not same(covered, size) and example(covered * shape[axis - 1]) <= example(size):
                axis -= 1
                strides[axis], covered = stride * covered, covered * shape[axis]
            if example(covered) != example(size) or covered != size:
                return None
        return self._replace(shape=shape, strides=tuple(strides)) if product(shape[:axis]) == 1 else None
