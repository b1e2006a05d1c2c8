"""The layouts of attention's operands. Its kernels take heads where they lie, so none is copied apart."""

from __future__ import annotations

from ..graph import Value, same
from .lowering import Lowering
from .operand import Operand


def with_rows(lowering: Lowering, x: Value, may_repeat: bool = False) -> Operand:
    """`x` with the elements of each row adjacent, or if it `may_repeat`, all the same."""
    operand = lowering.operand(x)
    if not x.ndim or same(x.shape[-1], 1) or same(operand.strides[-1], 1):
        return operand
    return operand if may_repeat and same(operand.strides[-1], 0) else lowering.dense(x)


def laid_like(lowering: Lowering, y: Value, model: Operand) -> Operand:
    """Memory for `y`. Laid out like the queries, the heads are side by side for the layer that follows."""
    if lowering.leaves(y) or model.repeats():
        return lowering.new(*y.type)
    last = y.ndim - 1
    return lowering.new(*y.type, (*(axis for axis in model.order() if axis != last), last))
