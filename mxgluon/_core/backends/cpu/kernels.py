"""Reads the registry of the CPU's kernels, which is in csrc/cpu/kernels.h."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from .... import _native
from ...errors import MXNetError
from ...graph import Value, example
from ...transforms import Chain
from ..lowering import Lowering, encoded
from ..operand import Operand

Attrs = Mapping[str, Any]
_attributes_of = functools.cache(_native.kernel_attributes)
# Attributes that a kernel reads off its operands' number, shapes and types, so that its row may omit them.
_SHOWN_BY_OPERANDS = {"axis", "ceil", "dtype", "keeps", "kernel", "pads_end", "result", "size", "type"}


def _declared(kernel: str, attrs: Attrs) -> Attrs:
    """Those of `attrs` that the kernel's row declares."""
    if (is_float := _attributes_of(kernel)) is None:
        return attrs
    return {key: float(x) if is_float[key] else x for key, x in attrs.items() if key in is_float}


def _ask(
    ask: Callable[..., bool], name: str, inputs: Sequence[Value], attrs: Attrs, fixed: Container[Value] = ()
) -> bool:
    operands = [(x.dtype.code, [*map(example, x.shape)], x in fixed) for x in inputs]
    return ask(name, operands, encoded(_declared(name, attrs), example))


# Whether a kernel takes a problem, and whether it then beats the kernels that it would replace. Both are
# asked at the example sizes, and record no guard. `fixed` is the set of inputs that are constant.
takes = functools.partial(_ask, _native.kernel_takes)
gains = functools.partial(_ask, _native.kernel_gains)


class KernelLowering(Lowering):
    """A rule may give `emit` all of a node's attributes, and the kernel's row picks from them."""

    @staticmethod
    def declared(kernel: str, attrs: Attrs) -> Attrs:
        given = _declared(kernel, attrs)
        if ignored := attrs.keys() - given.keys() - _SHOWN_BY_OPERANDS:
            raise MXNetError(
                f"the kernel {kernel} would ignore {sorted(ignored)}: declare each in its row, "
                "or leave it out of what its rule emits"
            )
        return given

    def emit_loop(self, chain: Chain, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        code = [{"op": op, "dtype": dtype.code, "args": args} for op, dtype, args in chain.code]
        results, reuses = [], []
        for i, (value, reducer) in enumerate(zip(chain.results, chain.reducers, strict=True)):
            results.append({"value": value} if reducer == "store" else {"value": value, "reducer": reducer})
            reuses += [(i, j) for j in range(len(inputs)) if reducer == "store"]
        self.emit("fused", inputs, outputs, {"code": code, "results": results, "axes": chain.axes}, reuses)
