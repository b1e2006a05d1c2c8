"""Writes steps and their symbolic sizes in the form of csrc/runtime/program.h."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ... import _native
from ..backends.lowering import Scalar, Step
from ..backends.operand import Buffer, Operand
from ..graph import Dim, Expression, Guard, Real, Size, identity, known
from .lifetimes import Lifetimes


class Assembler:
    """Builds a native program. Each size and each float becomes a register of one of its two formulas."""

    def __init__(self, device: Any) -> None:
        self.program = _native.Program(device)
        self._sizes: dict[Any, int] = {}
        self._reals: dict[Any, int] = {}
        self._buffers: dict[Buffer, int] = {}

    def _exact_size(self, x: Size) -> int:
        key = (x.serial,) if isinstance(x, Dim) else x
        if key not in self._sizes:
            self._sizes[key] = self._compute_size(x)
        return self._sizes[key]

    def _compute_size(self, x: Size) -> int:
        emit, register = self.program.size_op, self._exact_size
        if not isinstance(x, Dim):
            return emit("constant", x, 0)
        if x.op == "symbol":
            return emit("argument", x.args[1], 0) if x.args[0] < 0 else emit("extent", *x.args)
        op = {"sum": "add", "product": "mul"}.get(x.op, x.op)
        total, *rest = (register(arg[0] * arg[1] if isinstance(arg, tuple) else arg) for arg in x.args)
        for term in rest:
            total = emit(op, total, term)
        return total

    def size(self, x: Size) -> int:
        return self._exact_size(known(x))

    def sizes(self, shape: Iterable[Size]) -> list[int]:
        return [self._exact_size(known(x)) for x in shape]

    def real(self, x: Any) -> int:
        key = identity(x)
        if key not in self._reals:
            emit = self.program.real_op
            if isinstance(x, Dim):
                self._reals[key] = emit("size", self._exact_size(x), 0, 0.0)
            elif not isinstance(x, Real):
                self._reals[key] = emit("constant", 0, 0, float(x))
            elif x.op == "symbol":
                self._reals[key] = emit("argument", x.args[0], 0, 0.0)
            else:
                self._reals[key] = emit(x.op, *map(self.real, x.args), 0.0)
        return self._reals[key]

    def guard(self, guard: Guard) -> None:
        on_sizes = type(guard.left) in (int, Dim) and type(guard.right) in (int, Dim)
        register = self._exact_size if on_sizes else self.real
        self.program.guard(
            on_sizes, guard.relation, register(guard.left), register(guard.right), guard.outcome
        )

    def scalar(self, scalar: Scalar) -> None:
        source, value, dtype = scalar
        if source != "number":
            self.program.scalar(source, value, dtype.code)
        elif type(value) is Dim or (type(value) is int and abs(value) < 2**63):
            self.program.scalar("size", self.size(value), dtype.code)
        else:
            self.program.scalar("real", self.real(value), dtype.code)

    def buffers(self, lifetimes: Lifetimes) -> None:
        for buffer, (first, last) in lifetimes.items():
            size = self.size(buffer.size)
            self._buffers[buffer] = self.program.buffer(
                buffer.space.value, buffer.slot, size, buffer.dtype.code, buffer.constant, first, last
            )

    def _operand(self, x: Operand) -> tuple[Any, ...]:
        return self._buffers[x.buffer.root], self.size(x.offset), self.sizes(x.shape), self.sizes(x.strides)

    def step(self, step: Step) -> None:
        sizes, reals, texts = {}, {}, {}
        for key, value in step.attrs.items():
            if isinstance(value, (str, bytes)):
                texts[key] = value.encode() if isinstance(value, str) else value
            elif isinstance(value, (tuple, list)):
                sizes[key] = self.sizes(value)
            elif isinstance(value, float):
                reals[key] = float(value)
            else:
                sizes[key] = [self.size(value if isinstance(value, Dim) else int(value))]
        inputs, outputs = [self._operand(x) for x in step.inputs], [self._operand(y) for y in step.outputs]
        self.program.step(
            step.kernel, inputs, outputs, sizes, reals, texts, step.phase.value, str(step.origin)
        )

    def number(self, x: Expression) -> tuple[str, int]:
        """How the call computes a number that the function returned."""
        return ("size", self.size(x)) if isinstance(x, Dim) else ("real", self.real(x))
