"""The cross-entropy of scores and a class, which stores no array of probabilities in either direction."""

from __future__ import annotations

from typing import Any

from ..graph import Type, Value, product
from .base import float_dtype, primitive
from .elementwise import cast, exp, log, wide
from .gradients import stop_gradient
from .indexing import gather_along, scatter
from .layout import along, replaced, reshape
from .reduction import reduce
from .resampling import total
from .sources import iota

__all__ = ["label_log_softmax"]


@primitive
def label_log_softmax(x: Value, labels: Value, *, axis: int) -> list[Type]:
    """The log-softmax of `x` at `labels`, whose size on `axis` is 1.

    For the gradient, it also gives the largest score, and the sum of the exponentials of those below it.
    """
    statistic = Type(replaced(x.shape, axis, 1), float_dtype(x).wide)
    return [Type(labels.shape, x.dtype), statistic, statistic]


@label_log_softmax.define
def _(x: Value, labels: Value, axis: int) -> list[Value]:
    peak = wide(stop_gradient(reduce(x, "max", [axis], keepdims=True)))
    powers = reduce(exp(wide(x) - peak), "sum", [axis], keepdims=True)
    return [cast(wide(gather_along(x, labels, axis)) - peak - log(powers), x.dtype), peak, powers]


@label_log_softmax.define_gradient
def _(gs: Any, ys: Any, x: Value, labels: Value, axis: int) -> tuple[Value | None, None]:
    (g, _, of_powers), (_, peak, powers) = gs, ys
    factors = [*([] if g is None else [-wide(g) / powers]), *([] if of_powers is None else [of_powers])]
    if not factors:
        return None, None
    spread = exp(wide(x) - stop_gradient(peak)) * total(factors)
    if g is not None:  # Adding at the labels afterwards is twice as fast as comparing in the loop.
        outer, inner = product(x.shape[:axis]), product(x.shape[axis + 1 :])
        rows = reshape(labels, (outer, inner)) + along(iota(outer) * x.shape[axis], 0, 2)
        added = reshape(wide(g), rows.shape)
        spread = scatter(reshape(spread, (x.size,)), rows * inner + iota(inner), added, add=True)
    return cast(reshape(spread, x.shape), x.dtype), None
