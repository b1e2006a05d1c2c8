"""A step of a plan as people read it. The profiler and `explain` both show these."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..graph import Origin, Phase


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
        return (
            "channels-last"
            if len(self.shape) > 2 and order == [*(i for i in axes if i != 1), 1]
            else "transposed"
        )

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
    attrs: dict[str, Any]  # lists of ints, and bytes

    @classmethod
    def from_native(cls, row: Sequence[Any]) -> KernelCall:
        kernel, implementation, phase, origins, inputs, outputs, attrs = row
        tensors = ([Tensor(*x) for x in operands] for operands in (inputs, outputs))
        sources = [Origin(*x) for x in origins] or [Origin()]
        return cls(kernel, implementation, Phase(phase), sources, next(tensors), next(tensors), attrs)

    @property
    def operators(self) -> str:
        return "+".join(dict.fromkeys(origin.op for origin in self.origins if origin.op))

    @property
    def shapes(self) -> str:
        inputs = [x for x in self.inputs if math.prod(x.own_shape) != 1] or self.inputs[:1]
        return " -> ".join(", ".join(map(str, operands)) for operands in (inputs, self.outputs) if operands)

    @property
    def work(self) -> list[str]:
        """What it computes beyond what its name says: the operations of a loop, or a product's epilogue."""
        text = {key: x.decode(errors="replace") for key, x in self.attrs.items() if isinstance(x, bytes)}
        parts = [line.split()[0] for line in text.get("code", "").splitlines()]
        parts += [reducer for reducer in text.get("reducers", "").split() if reducer != "store"]
        epilogue = "has_shift", "has_scale", "has_bias", "has_residual"
        parts += [key[4:] for key in epilogue if self.attrs.get(key) == [1]]
        return [part for part in (*parts, text.get("activation"), text.get("kind")) if part]

    @property
    def flops(self) -> int:
        """Arithmetic operations by the textbook algorithm, or 0 for a kernel with no customary count."""
        count = _FLOPS.get(self.kernel.removeprefix("quantized_"))
        return count(self) if count and len(self.inputs) > (count is not _loop) and self.outputs else 0


def _product(images: Tensor, weight: Tensor) -> int:
    return 2 * math.prod(images.shape) * math.prod(weight.shape[1:])


def _chain(call: KernelCall) -> int:
    filters = [x for x in call.inputs[1:] if len(x.shape) > 1]
    results = [call.attrs[f"{link}.shape"] for link in range(call.attrs["links"][0])]
    return sum(2 * math.prod(y) * math.prod(w.shape[1:]) for y, w in zip(results, filters, strict=False))


def _attention(call: KernelCall) -> int:
    (*rows, depth), keys = call.inputs[0].shape, call.inputs[1].shape[-2]
    return 2 * math.prod(rows) * keys * (depth + call.outputs[0].shape[-1])


def _loop(call: KernelCall) -> int:
    return math.prod(call.outputs[0].shape) * sum(name not in ("cast", "where") for name in call.work)


_FLOPS: dict[str, Callable[[KernelCall], int]] = {
    "conv": lambda call: _product(call.outputs[0], call.inputs[1]),
    "conv_grad_data": lambda call: _product(call.inputs[0], call.inputs[1]),
    "conv_grad_weight": lambda call: _product(call.inputs[1], call.outputs[0]),
    "matmul": lambda call: 2 * math.prod(call.outputs[0].shape) * call.inputs[0].shape[-1],
    "chained_convs": _chain,
    "attention": _attention,
    "recurrent": lambda call: 2 * math.prod(call.inputs[0].shape) * call.inputs[1].shape[1],
    "fused": _loop,
}
