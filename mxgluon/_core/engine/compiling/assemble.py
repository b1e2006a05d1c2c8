"""Writes steps and their symbolic sizes in the form of csrc/runtime/programs/program.h."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .... import _native
from ...backends.lowering import Scalar, Step, encoded
from ...backends.operand import Buffer, Operand
from ...graph import Dim, Expression, Guard, Real, Size, Symbols, identity, known
from ...graph.symbolic import symbols_in
from .lifetimes import Lifetimes


class Assembler:
    """Builds a native program. Each size and each float becomes a register of one of its two formulas."""

    def __init__(self, device: _native.Device, symbols: Symbols, sizes: int | None = None) -> None:
        """A probe is given only the first `sizes` of the call's sizes."""
        self.device, self.symbols, self._given_sizes = device, symbols, sizes
        self.program = _native.Program(device)
        self._sizes: dict[Any, int] = {}
        self._reals: dict[Any, int] = {}
        self._buffers: dict[Buffer, int] = {}
        self._head_sets: dict[tuple[int, ...], int] = {}

    def _exact_size(self, x: Size) -> int:
        key = (x.serial,) if type(x) is Dim else x
        if (register := self._sizes.get(key)) is None:
            register = self._sizes[key] = self._compute_size(x)
        return register

    def _compute_size(self, x: Size) -> int:
        emit, register = self.program.size_op, self._exact_size
        if not isinstance(x, Dim):
            return emit("constant", x, 0)
        if x.op == "symbol":
            return emit("argument", self.symbols.slots[x.serial], 0)
        for part in x.deep_parts(lambda part: (part.serial,) in self._sizes):
            register(part)
        op = {"sum": "add", "product": "mul"}.get(x.op, x.op)
        total, *rest = (register(arg[0] * arg[1] if isinstance(arg, tuple) else arg) for arg in x.args)
        for term in rest:
            total = emit(op, total, term)
        return total

    def size(self, x: Size) -> int:
        return self._exact_size(known(x) if type(x) is Dim else x)

    def sizes(self, shape: Iterable[Size]) -> list[int]:
        return list(map(self.size, shape))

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
                for part in x.deep_parts(lambda part: identity(part) in self._reals):
                    self.real(part)
                self._reals[key] = emit(x.op, self.real(x.args[0]), self.real(x.args[1]), 0.0)
        return self._reals[key]

    def head_set(self, members: tuple[int, ...]) -> int:
        if members not in self._head_sets:
            self._head_sets[members] = self.program.head_set(members)
        return self._head_sets[members]

    def _guard(self, guard: Guard) -> None:
        on_sizes = type(guard.left) in (int, Dim) and type(guard.right) in (int, Dim)
        register = self._exact_size if on_sizes else self.real
        self.program.guard(
            on_sizes, guard.relation, register(guard.left), register(guard.right), guard.outcome
        )

    def _scalar(self, scalar: Scalar) -> None:
        source, value, dtype = scalar
        if source != "number":
            self.program.scalar(source, value, dtype.code)
        elif type(value) is Dim or (type(value) is int and abs(value) < 2**63):
            self.program.scalar("size", self.size(value), dtype.code)
        else:
            self.program.scalar("real", self.real(value), dtype.code)

    def write(self, lifetimes: Lifetimes, steps: Sequence[Step], scalars: Sequence[Scalar]) -> None:
        """Adds the buffers, steps and scalars, and last the guards, since writing those may add some."""
        for buffer, (first, last) in lifetimes.items():
            size = self.size(buffer.size)
            self._buffers[buffer] = self.program.buffer(
                buffer.space.value, buffer.slot, size, buffer.dtype.code, buffer.constant, first, last
            )

        labels = {step.attrs["label"]: i + 1 for i, step in enumerate(steps) if step.kernel == "label"}
        for step in steps:
            if step.kernel in ("label", "jump"):
                attrs = {"target": labels[step.attrs["label"]], "rounds": step.attrs.get("rounds", 1)}
                step = step._replace(kernel="jump", attrs=attrs)
            self._step(step)
        for scalar in scalars:
            self._scalar(scalar)
        for guard in list(self.symbols.guards.values()):
            if self._can_check(guard):
                self._guard(guard)

    def _can_check(self, guard: Guard) -> bool:
        return self._given_sizes is None or all(
            type(x) is not Dim or self.symbols.slots[x.serial] < self._given_sizes
            for x in symbols_in((guard.left, guard.right))
        )

    def _operand(self, x: Operand) -> tuple[Any, ...]:
        return self._buffers[x.buffer.root], self.size(x.offset), self.sizes(x.shape), self.sizes(x.strides)

    def _step(self, step: Step) -> None:
        attrs = encoded(dict(step.attrs), self.size)
        inputs, outputs = [self._operand(x) for x in step.inputs], [self._operand(y) for y in step.outputs]
        self.program.step(
            step.kernel, inputs, outputs, attrs, step.phase.value, str(step.origin), step.copies
        )
        self.program.credit([(x.op, x.block, x.block_type) for x in (step.origin, *step.merged)])

    def number(self, x: Expression) -> tuple[str, int]:
        """How the call computes a number that the function returned."""
        return ("size", self.size(x)) if isinstance(x, Dim) else ("real", self.real(x))
