"""Generates the kernels of fused chains.

Axes are put in memory order and merged, and a thread takes `V` neighbours along the innermost. Without
reductions that is all. With them, the axes are split into those that name a *line* and those that run along
it, and a team of threads sweeps each line: once, or once for each reduction that later values depend on
(softmax, the norms). Values are recomputed in each sweep from inputs that are by then in the cache. Only the
last sweep stores, so a result may overwrite an input.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...graph import DType, Size, example, known, product, same
from ...transforms import Chain, Instruction
from ..lowering import Lowering
from ..operand import Operand, Space
from .source import Source, Wide, computed, stored

_MATH = frozenset(
    "floor ceil trunc exp expm1 log log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "log2 log10 erf erfinv lgamma atan2 copysign".split()
)
# For each reduction, the function that combines two values, and the value that changes nothing.
REDUCTIONS = {
    "sum": ("op::add", "0"),
    "prod": ("op::mul", "1"),
    "max": ("op::maximum", "least<{}>()"),
    "min": ("op::minimum", "greatest<{}>()"),
}
# A warp of a transposing loop covers this many neighbours of the input, so that it uses whole memory sectors.
_ACROSS = 8
_LOADS_IN_FLIGHT = 4


class _Axis(NamedTuple):
    size: Size
    strides: dict[str, Size]
    reduced: bool


def function_name(op: str) -> str:
    return op if op in _MATH else f"op::{op}"


def literal_text(lowering: Lowering, x: Operand) -> str | None:
    """The text of an operand that is the same number on every call."""
    if x.buffer.space is not Space.SCALARS:
        return None
    source, value, dtype = lowering.scalars[x.buffer.slot]
    if source != "number" or type(value := known(value)) not in (int, float, bool):
        return None
    if isinstance(value, int) and abs(value) < 2**63:
        text = f"{int(value)}ll"
    elif math.isfinite(value):
        text = float(value).hex()
    else:
        text = {"inf": "infinity()", "-inf": "-infinity()", "nan": "not_a_number()"}[str(value)]
    return f"widen(convert<{stored(dtype)}>({text}))"


def _axes(operands: dict[str, Operand], leader: Operand, reduced: Sequence[int], last: bool) -> list[_Axis]:
    """The loop's axes, outermost first. With `last` the reduced ones go innermost, however the data lies."""
    order = sorted(leader.order(), key=lambda axis: last and axis in reduced)
    axes: list[_Axis] = []
    for i in order:
        axis = _Axis(leader.shape[i], {name: x.strides[i] for name, x in operands.items()}, i in reduced)
        if same(axis.size, 1):
            continue
        if (
            axes
            and axes[-1].reduced == axis.reduced
            and all(same(axes[-1].strides[name], step * axis.size) for name, step in axis.strides.items())
        ):
            axis = axis._replace(size=axes.pop().size * axis.size)
        axes.append(axis)
    return axes or [_Axis(1, dict.fromkeys(operands, 0), False)]


class _Loop:
    """A chain over operands. Reductions are instructions like any other, whose value belongs to a line."""

    def __init__(
        self, lowering: Lowering, chain: Chain, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> None:
        self.lowering, self.first = lowering, len(inputs)
        self.code: dict[int, Instruction] = dict(enumerate(chain.code, self.first))
        self.literals = {i: text for i, x in enumerate(inputs) if (text := literal_text(lowering, x))}
        self.stores: dict[str, int] = {}
        self.totals: dict[str, int] = {}
        written = {}
        for i, (y, result, reducer) in enumerate(zip(outputs, chain.results, chain.reducers, strict=True)):
            if reducer in REDUCTIONS:
                self.code[self.first + len(self.code)] = Instruction(reducer, y.dtype, (result,))
                result = self.first + len(self.code) - 1
            if reducer != "store":
                y = y._replace(shape=tuple(1 if j in chain.axes else n for j, n in enumerate(y.shape)))
            (self.stores if reducer == "store" else self.totals)[f"y{i}"] = result
            written[f"y{i}"] = y

        # The sweep in which each value can first be computed.
        self.sweeps = dict.fromkeys(range(self.first), 0)
        for i, (op, _, args) in self.code.items():
            self.sweeps[i] = max(self.sweeps[arg] for arg in args) + (op in REDUCTIONS)
        self.reductions = [i for i, instruction in self.code.items() if instruction.op in REDUCTIONS]
        needs = [self.sweeps[i] for i in self.stores.values()] + [self.sweeps[i] - 1 for i in self.reductions]
        self.last_sweep = max(needs)

        read = {f"x{i}": x for i, x in enumerate(inputs) if i not in self.literals}
        copies = not self.code
        name = "rows" if self.last_sweep else "reduce" if self.reductions else "copy" if copies else "fused"
        self.source = Source(name, read, written)
        self.operands = {**read, **written}
        leaders = [*(written[name] for name in self.stores), *inputs]
        leader = min(leaders, key=lambda x: sum(same(stride, 0) for stride in x.strides))
        self.axes = _axes(self.operands, leader, chain.axes, self.last_sweep > 0)
        self.inner = self.axes[-1]
        self.coordinates = [f"i{i}" for i in range(len(self.axes))]

    def _place(self, name: str, lines_only: bool = False) -> str:
        """The arguments of `load` and `store` for an operand."""
        chosen = [i for i, axis in enumerate(self.axes) if not (lines_only and axis.reduced)]
        offset = self.source.offset(
            [self.coordinates[i] for i in chosen], [self.axes[i].strides[name] for i in chosen]
        )
        stride = 0 if lines_only and self.inner.reduced else self.inner.strides[name]
        return f"a.{name} + {offset}" + ("" if same(stride, 1) else f", {self.source.size(stride)}")

    def _load(self, i: int, lines_only: bool = False) -> str:
        return f"const auto x{i} = load<V>({self._place(f'x{i}', lines_only)});"

    def _value(self, i: int) -> str:
        if i < self.first:
            return self.literals.get(i, f"x{i}[v]")
        return f"r{i}[v % W]" if self.code[i].op in REDUCTIONS else f"t{i}"

    def _needed(self, results: Iterable[int]) -> list[int]:
        needed = set(results)
        for i in reversed(self.code):
            if i in needed and self.code[i].op not in REDUCTIONS:
                needed.update(self.code[i].args)
        return sorted(needed.difference(self.literals, self.reductions))

    def _compute(self, i: int) -> str:
        op, dtype, args = self.code[i]
        text = ", ".join(map(self._value, args))
        if op == "cast":
            return f"const auto t{i} = widen(convert<{stored(dtype)}>({text}));"
        return f"const {computed(dtype)} t{i} = {function_name(op)}({text});"

    def _body(
        self,
        stores: dict[str, int],
        reductions: Sequence[int] = (),
        loaded: Sequence[int] = (),
        lanes: str = "V",
    ) -> list[str]:
        """Computes and stores `stores`, and adds to `reductions`, at the present coordinates."""
        needed = self._needed([*stores.values(), *(self.code[i].args[0] for i in reductions)])
        lines = [self._load(i) for i in needed if i < self.first and i not in loaded]
        lines += [f"Pack<{computed(self.operands[name].dtype)}, {lanes}> {name};" for name in stores]
        lines += [f"EACH(v, {lanes}) {{", *(self._compute(i) for i in needed if i >= self.first)]
        lines += [f"{name}[v] = {self._value(i)};" for name, i in stores.items()]
        for i in reductions:
            op, _, (arg,) = self.code[i]
            lines.append(f"s{i}[v] = {REDUCTIONS[op][0]}(s{i}[v], {self._value(arg)});")
        return [*lines, "}", *(f"store({self._place(name, lanes == 'W')}, {name});" for name in stores)]

    def _wide(self) -> Wide | None:
        dtypes: list[DType] = [x.dtype for x in self.operands.values()]
        packed = [name for name, stride in self.inner.strides.items() if same(stride, 1)]
        if not packed:
            return None
        narrow = all(self.operands[name].dtype.itemsize <= 2 for name in packed)
        small = all(dtype.itemsize <= 4 for dtype in (*dtypes, *(x.dtype for x in self.code.values())))
        strides = [axis.strides[name] for axis in self.axes[:-1] for name in packed]
        return Wide(8 if narrow and small and not self.reductions else 4, [self.inner.size, *strides], packed)

    def _emit(self, lines: Sequence[str], schedule: str, extents: Sequence[Size], **more: Any) -> None:
        outputs = [i for i, name in enumerate(self.source.outputs) if name in self.stores]
        reuses = [(i, j) for i in outputs for j in range(len(self.source.inputs))]
        body = "\n".join(lines)
        self.source.emit(self.lowering, body, schedule, extents, self._wide(), reuses=reuses, **more)

    def _transposed_axis(self) -> int | None:
        """The axis along which an input is contiguous, if that is not the innermost."""
        for name in self.source.inputs:
            if not same(self.inner.strides[name], 0) and not same(self.inner.strides[name], 1):
                for i, axis in enumerate(self.axes[:-1]):
                    if same(axis.strides[name], 1) and example(axis.size) >= _ACROSS:
                        return i
        return None

    def emit_elementwise(self) -> None:
        source, shape = self.source, [axis.size for axis in self.axes]
        if (across := self._transposed_axis()) is None:
            count = product(shape)
            lines = [source.each_element(count), source.unravel("n", self.coordinates, shape)]
        else:
            shape[across] = (shape[across] + _ACROSS - 1) // _ACROSS
            count = product(shape) * _ACROSS
            lines = [
                source.unravel(f"thread_number() / {_ACROSS} * V", self.coordinates, shape),
                f"i{across} = i{across} * {_ACROSS} + threadIdx.x % {_ACROSS};",
                f"if (thread_number() * V >= {source.size(count)}) return;",
                f"if (i{across} >= {source.size(self.axes[across].size)}) return;",
            ]
        self._emit([*lines, *self._body(self.stores)], "flat", [count])

    def _unravel(self, position: str, reduced: bool) -> tuple[str, Size]:
        chosen = [i for i, axis in enumerate(self.axes) if axis.reduced == reduced]
        shape = [self.axes[i].size for i in chosen]
        return self.source.unravel(position, [self.coordinates[i] for i in chosen], shape), product(shape)

    def _combine(self, i: int) -> str:
        op, dtype, _ = self.code[i]
        return f"[]({computed(dtype)} p, {computed(dtype)} q) {{ return {REDUCTIONS[op][0]}(p, q); }}"

    def _neutral(self, i: int) -> str:
        op, dtype, _ = self.code[i]
        return f"{computed(dtype)}({REDUCTIONS[op][1].format(computed(dtype))})"

    def _sweep(
        self, stores: dict[str, int], reductions: list[int], steady: list[int], place: str
    ) -> list[str]:
        """Goes along the line. Loads for several steps are issued first, since no load may pass a store."""
        needed = self._needed([*stores.values(), *(self.code[i].args[0] for i in reductions)])
        streams = [i for i in needed if i < self.first and i not in steady]
        ahead = 1 if self.last_sweep else max(1, _LOADS_IN_FLIGHT // max(len(streams), 1))
        each_step = f"EACH(u, kAhead) if (const i64 n = first + u * leap; u == 0 || n < end) {{ {place}"
        return [
            f"{{ constexpr int kAhead = V > 1 ? {ahead} : 1;",
            "#pragma unroll 1",
            "for (i64 first = begin; first < end; first += kAhead * leap) {",
            *(f"decltype(load<V>(a.x{i})) ahead{i}[kAhead];" for i in streams),
            each_step,
            *(f"ahead{i}[u] = load<V>({self._place(f'x{i}')});" for i in streams),
            "}",
            each_step,
            *(f"const auto& x{i} = ahead{i}[u];" for i in streams),
            *self._body(stores, reductions, [*steady, *streams]),
            "} } }",
        ]

    def _merge_splits(self, count: str) -> list[str]:
        """Has the last block to finish go on with the totals of all."""
        lines = ["if (gridDim.y > 1) {"]
        for slot, i in enumerate(self.reductions):
            part = f"a.schedule.partials + {slot} * 8 * {count} * gridDim.y"
            lines.append(f"auto* p{i} = reinterpret_cast<{computed(self.code[i].dtype)}*>({part}) + line;")
            lines.append(f"if (active && team.member == 0) put(p{i} + blockIdx.y * {count}, r{i});")
        lines.append("if (!arrives_last(a.schedule)) return;")
        lines += [f"r{i} = repeat<W>({self._neutral(i)});" for i in self.reductions]
        lines += ["#pragma unroll 8", "for (u32 s = team.member; s < gridDim.y; s += team.size) {"]
        lines += [f"accumulate(r{i}, p{i} + s * {count}, {self._combine(i)});" for i in self.reductions]
        return [*lines, "}", *(f"team.reduce(r{i}, {self._combine(i)});" for i in self.reductions), "}"]

    def emit_reduction(self) -> None:
        source, along = self.source, self.inner.reduced
        (line, kept), (place, length) = self._unravel("line", False), self._unravel("n", True)
        count, step = source.size(kept), "V" if along else "1"
        steady = [
            i
            for i in range(self.first)
            if i not in self.literals and all(same(x.strides[f"x{i}"], 0) for x in self.axes if x.reduced)
        ]
        lines = [
            f"constexpr int W = {'1' if along else 'V'};",
            f"const Team team(a.schedule, {int(along)});",
            f"const bool active = team.line * W < {count};",
            f"const i64 line = active ? team.line * W : 0, end = active ? {source.size(length)} : 0;",
            f"const i64 begin = (blockIdx.y * team.size + team.member) * {step};",
            f"const i64 leap = gridDim.y * team.size * {step};",
            line,
            *(self._load(i, lines_only=True) for i in steady),
        ]
        for sweep in range(self.last_sweep + 1):
            reductions = [i for i in self.reductions if self.sweeps[i] == sweep + 1]
            stores = self.stores if sweep == self.last_sweep else {}
            lines += [f"auto s{i} = repeat<V>({self._neutral(i)});" for i in reductions]
            lines += self._sweep(stores, reductions, steady, place)
            for i in reductions:
                lines.append(f"auto r{i} = " + (f"fold(s{i}, {self._combine(i)});" if along else f"s{i};"))
                lines.append(f"team.reduce(r{i}, {self._combine(i)});")
        if not self.last_sweep:
            lines += self._merge_splits(count)
        lines += ["if (active && team.member == 0) {", *self._body(self.totals, (), steady, "W"), "}"]
        partial_bytes = 0 if self.last_sweep else 8 * len(self.reductions)
        self._emit(lines, "rows" if along else "columns", [kept, length], partial_bytes=partial_bytes)


def emit_loop(
    lowering: Lowering, chain: Chain, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> None:
    loop = _Loop(lowering, chain, inputs, outputs)
    loop.emit_reduction() if loop.reductions else loop.emit_elementwise()
