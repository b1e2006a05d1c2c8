"""A step of a plan as people read it. The profiler and `explain` both show these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...graph import Origin, Phase


class Tensor(NamedTuple):
    """A kernel's operand. A broadcast or reduced axis has the stride 0."""

    dtype: str
    shape: Sequence[int]
    strides: Sequence[int]

    @property
    def own_shape(self) -> list[int]:
        return [size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)]

    @property
    def layout(self) -> str:
        """Empty for packed row-major data."""
        axes = [axis for axis, size in enumerate(self.own_shape) if size > 1]
        order, expected = sorted(axes, key=lambda axis: -self.strides[axis]), 1
        for axis in reversed(order):
            if self.strides[axis] != expected:
                return "strided" if all(self.shape) else ""
            expected *= self.shape[axis]
        if order == axes:
            return ""
        is_channels_last = len(self.shape) > 2 and order == [*(i for i in axes if i != 1), 1]
        return "channels-last" if is_channels_last else "transposed"

    def __str__(self) -> str:
        text = "x".join(map(str, self.own_shape if all(self.shape) else self.shape)) or "scalar"
        return " ".join(filter(None, [text, "" if self.dtype == "float32" else self.dtype, self.layout]))


class KernelCall(NamedTuple):
    kernel: str
    implementation: str
    phase: Phase
    origins: Sequence[Origin]  # its own, and then those of what was fused into it
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    work: list[str]  # beyond what its name says, such as the operations of a loop or a product's epilogue
    flops: int  # by the textbook algorithm, or 0 for a kernel with no customary count

    @classmethod
    def from_native(cls, row: Sequence[Any]) -> KernelCall:
        kernel, implementation, phase, origins, inputs, outputs, work, flops = row
        tensors = ([Tensor(*x) for x in operands] for operands in (inputs, outputs))
        sources = [Origin(*x) for x in origins] or [Origin()]
        return cls(kernel, implementation, Phase(phase), sources, next(tensors), next(tensors), work, flops)

    @property
    def operators(self) -> str:
        return "+".join(dict.fromkeys(origin.op for origin in self.origins if origin.op))

    @property
    def shapes(self) -> str:
        inputs = [x for x in self.inputs if math.prod(x.own_shape) != 1] or self.inputs[:1]
        return " -> ".join(", ".join(map(str, operands)) for operands in (inputs, self.outputs) if operands)
