"""The text of one generated kernel, and the entry in the launch table that goes with it.

Sizes are arguments, so one cubin serves every plan of a trace. csrc/cuda/launch.cc evaluates the entry: it
picks the grid for the schedule, and the wide entry point if sizes and addresses allow it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ...graph import DType, Size, identity, known, same
from ..lowering import Lowering
from ..operand import Operand

_STORED = {
    "float32": "float",
    "float64": "double",
    "float16": "Half",
    "bfloat16": "BFloat",
    "int8": "i8",
    "uint8": "u8",
    "int32": "int",
    "int64": "i64",
    "bool": "Bool",
}


def stored(dtype: DType) -> str:
    """The C++ type of an element in memory."""
    return _STORED[dtype.name]


def computed(dtype: DType) -> str:
    """The C++ type of an element in a register."""
    return "bool" if dtype.name == "bool" else stored(dtype.wide)


class Wide(NamedTuple):
    """When a thread may take `width` elements at once."""

    width: int
    multiples: Sequence[Size]  # that `width` must divide
    operands: Collection[str]  # whose addresses must be aligned to it


class Source:
    """A kernel's arguments. Its body sees them as `a`, and the number of elements per thread as `V`."""

    def __init__(self, name: str, inputs: Mapping[str, Operand], outputs: Mapping[str, Operand]) -> None:
        self.name, self.inputs, self.outputs = name, inputs, outputs
        self._sizes: list[Size] = []
        self._divisors: list[Size] = []
        self._offsets: dict[Any, list[str]] = {}

    def size(self, x: Size) -> str:
        if type(x := known(x)) is int and x in (0, 1):
            return str(x)
        self._sizes.append(x)
        return f"a.n{len(self._sizes) - 1}"

    def divisor(self, x: Size) -> str:
        self._divisors.append(x)
        return f"a.d{len(self._divisors) - 1}"

    def unravel(self, position: str, names: Sequence[str], shape: Sequence[Size]) -> str:
        """Declares the coordinates `names` of a row-major position."""
        if not names:
            return ""
        parts = [
            f"{name} = " + ("0" if same(size, 1) else f"{self.divisor(size)}.take({names[0]})")
            for name, size in zip(names[:0:-1], shape[:0:-1], strict=True)
        ]
        return f"i64 {', '.join([f'{names[0]} = {position}', *parts])};"

    def offset(self, coordinates: Sequence[str], strides: Sequence[Size]) -> str:
        """The offset of an element. Operands with the same strides share the arithmetic."""
        key = tuple(identity(known(stride)) for stride in strides)
        if key not in self._offsets:
            self._offsets[key] = [self.size(stride) for stride in strides]
        pairs = zip(coordinates, self._offsets[key], strict=True)
        return "(" + (" + ".join(f"{i} * {stride}" for i, stride in pairs if stride != "0") or "0") + ")"

    def launch(
        self,
        lowering: Lowering,
        body: str,
        schedule: str,
        extents: Sequence[Size],
        wide: Wide | None = None,
        **more: Any,
    ) -> dict[str, Any]:
        """The attributes of the launch. csrc/cuda/launch.h lists the schedules, and what `more` may hold."""
        if wide and any(type(n := known(size)) is int and n % wide.width for size in wide.multiples):
            wide = None
        fields = [f"const {stored(x.dtype)}* {name};" for name, x in self.inputs.items()]
        fields += [f"{stored(y.dtype)}* {name};" for name, y in self.outputs.items()]
        fields += [f"i64 n{i};" for i in range(len(self._sizes))]
        fields += [f"Divisor d{i};" for i in range(len(self._divisors))]
        entries = {self.name: 1, **({f"{self.name}_wide": wide.width} if wide else {})}
        text = f"struct Args {{ Schedule schedule; {' '.join(fields)} }};\n"
        text += f"template <int V> __device__ __forceinline__ void run(const Args& a) {{\n{body}\n}}\n"
        for name, width in entries.items():
            text += f'extern "C" __global__ void __launch_bounds__(kThreads) mx_{name}(const Args a) '
            text += f"{{ await_inputs(); run<{width}>(a); }}\n"
        key = hashlib.sha256(text.encode()).hexdigest()[:24]
        lowering.sources[key] = text
        attrs: dict[str, Any] = {
            "module": key,
            "entry": f"mx_{self.name}",
            "schedule": schedule,
            "extents": tuple(extents),
        }
        attrs.update(sizes=tuple(self._sizes), divisors=tuple(self._divisors), **more)
        if wide:
            aligned = [i for i, name in enumerate((*self.inputs, *self.outputs)) if name in wide.operands]
            attrs.update(width=wide.width, multiples=tuple(wide.multiples), aligned=aligned)
        return attrs

    def emit(
        self, lowering: Lowering, *launch: Any, reuses: Sequence[tuple[int, int]] = (), **more: Any
    ) -> None:
        """Adds the launch as a step of its own."""
        attrs = self.launch(lowering, *launch, **more)
        lowering.emit(self.name, [*self.inputs.values()], [*self.outputs.values()], attrs, reuses)

    def each_element(self, count: Size) -> str:
        """The start of a body for the schedule "flat": `n` is the thread's first element."""
        return f"const i64 n = thread_number() * V;\nif (n >= {self.size(count)}) return;\n"
