"""Rules that combine or order elements, and products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .... import primitives as p
from ....engine import REGISTRY, current_tracing
from ....graph import Value, product
from ....graph.dtype import float16, float32, float64
from ....ops.arguments import axes_of
from ....ops.reductions import extreme
from ....ops.selection import _npi_unique
from .rules import rule
from .sizes import integers, sizes

Axes = Sequence[int]


def _sum(x: Value, axes: Axes) -> Value:
    return p.reduce(x, "sum", axes, keepdims=True)


def _is_recording() -> bool:
    return (tracing := current_tracing()) is not None and tracing.recording


def _apart(special: Value, result: float, function: Callable[[Value], Value], x: Value) -> Value:
    """`function(x)`, which is `result` where `special` holds. There its gradient is zero, and not NaN."""
    if not _is_recording():
        return function(x)
    return p.where(special, result, function(p.where(special, 1, x)))


def root(x: Value, order: float) -> Value:
    """The root that makes a sum of powers into a norm."""
    return _apart(p.eq(x, 0), 0, p.sqrt if order == 2 else lambda x: x ** (1 / order), x)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    peak = p.stop_gradient(extreme(x, "max", axes))
    peak = p.where(abs(peak) < math.inf, peak, 0)
    total = _sum(p.exp(x - peak), axes)
    return _apart(p.eq(total, 0), -math.inf, p.log, total) + peak


def _register(name: str, function: Callable[[Value, Axes], Value], real: bool) -> None:
    @rule(name)
    def _(x: Value, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        over = axes_of(integers(axes), x.ndim) or (() if noop_with_empty_axes else range(x.ndim))
        work = x if not real else p.cast(x, x.dtype.wide if x.dtype.is_float else float64)
        y = p.cast(function(work, over), x.dtype)
        return y if keepdims else p.reshape(y, [size for i, size in enumerate(y.shape) if i not in over])


# Each function, and whether it needs floats of full width.
_REDUCTIONS: dict[str, tuple[Callable[[Value, Axes], Value], bool]] = {
    "ReduceSum": (_sum, False),
    "ReduceProd": (lambda x, axes: p.reduce(x, "prod", axes, keepdims=True), False),
    "ReduceMax": (lambda x, axes: extreme(x, "max", axes), False),
    "ReduceMin": (lambda x, axes: extreme(x, "min", axes), False),
    "ReduceL1": (lambda x, axes: _sum(abs(x), axes), False),
    "ReduceSumSquare": (lambda x, axes: _sum(x * x, axes), False),
    "ReduceMean": (lambda x, axes: p.mean(x, axes, keepdims=True), True),
    "ReduceL2": (lambda x, axes: root(_sum(x * x, axes), 2), True),
    "ReduceLogSum": (lambda x, axes: p.log(_sum(x, axes)), True),
    "ReduceLogSumExp": (_log_sum_exp, True),
}
for _name, _entry in _REDUCTIONS.items():
    _register(_name, *_entry)


def _position(largest: bool) -> Callable[..., Value]:
    def find(x: Value, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        if select_last_index:
            return p.sub(x.shape[axis] - 1, p.argreduce(p.flip(x, axis), axis, largest, bool(keepdims)))
        return p.argreduce(x, axis, largest, bool(keepdims))

    return find


rule("ArgMax")(_position(True))
rule("ArgMin")(_position(False))


@rule("TopK")
def _(x: Value, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    best = p.narrow(p.argsort(x, axis, bool(largest)), axis, 0, sizes(k)[0])
    return [p.gather_along(x, best, axis), best]


@rule("Unique")
def _(x: Value, axis: int | None = None, sorted: int = 1) -> list[Value]:
    values, first, groups, counts = _npi_unique.body(x, True, True, True, axis)
    if sorted:
        return [values, first, groups, counts]
    as_met = p.argsort(first, 0)
    first, counts = p.gather(first, as_met), p.gather(counts, as_met)
    return [p.gather(values, as_met, axis or 0), first, p.gather(p.argsort(as_met, 0), groups), counts]


@rule("CumSum")
def _(x: Value, axis: Any, exclusive: int = 0, reverse: int = 0) -> Value:
    axis = p.axis_index(integers(axis)[0], x.ndim)
    y = p.cumsum(p.flip(x, axis) if reverse else x, axis)
    if exclusive:
        y = p.narrow(p.pad(y, p.replaced([0] * x.ndim, axis, 1), [0] * x.ndim), axis, 0, x.shape[axis])
    return p.flip(y, axis) if reverse else y


def _along_axis(function: Callable[[Value, int], Value]) -> Callable[..., Value]:
    def apply(x: Value, axis: int | None = None, *, opset: int) -> Value:
        axis = p.axis_index((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
        if opset >= 13:
            return function(x, axis)
        # Older opsets take all the axes from `axis` on as one.
        return p.reshape(function(p.reshape(x, (*x.shape[:axis], product(x.shape[axis:]))), axis), x.shape)

    return apply


def _hardmax(x: Value, axis: int) -> Value:
    places = p.along(p.iota(x.shape[axis]), axis, x.ndim)
    return p.cast(p.eq(places, p.argreduce(x, axis, True, keepdims=True)), x.dtype)


def _unless_masked(function: Callable[[Value], Value], x: Value, axis: int) -> Value:
    """A row that is all -inf gives NaN, which models then replace. It must not spoil the gradients."""
    if not _is_recording():
        return function(x)
    return _apart(p.eq(extreme(x, "max", [axis]), -math.inf), math.nan, function, x)


def _softmax(x: Value, axis: int) -> Value:
    return _unless_masked(lambda x: p.softmax(x, axis), x, axis)


def log_softmax(x: Value, axis: int) -> Value:
    """Keeps the relative precision of a result near zero, as ONNX asks: the peak's 1 stays out of the sum."""

    def precise(wide: Value) -> Value:
        shifted = wide - p.stop_gradient(extreme(wide, "max", [axis]))
        peaks = p.cast(p.eq(shifted, 0), wide.dtype)
        return shifted - p.log1p(_sum(p.exp(shifted) - peaks, [axis]) + (_sum(peaks, [axis]) - 1))

    return p.cast(_unless_masked(precise, p.wide(x), axis), x.dtype)


rule("Softmax")(_along_axis(_softmax))
rule("LogSoftmax")(_along_axis(log_softmax))
rule("Hardmax")(_along_axis(_hardmax))
rule("Einsum")(lambda *xs, equation: REGISTRY["_np_einsum"].body(equation.replace(" ", ""), *xs))
rule("Det")(lambda x: p.reshape(REGISTRY["_np_linalg_det"].body(x), x.shape[:-2]))


def _unrounded(x: Value) -> Value | None:
    """`x` in float32, if it is a float16 softmax with rows cleared, like the weights of Attention."""
    cleared = x.made_by(p.where_p) if x.dtype is float16 else None
    if cleared is None or (softmax := cleared.inputs[2].made_by(p.softmax_p)) is None:
        return None
    shares = p.softmax_p(p.cast(softmax.inputs[0], float32), **softmax.attrs)
    return p.where(cleared.inputs[0], p.cast(cleared.inputs[1], float32), shares)


@rule("MatMul")
def matmul(a: Value, b: Value) -> Value:
    # Rounding the weights of attention would put its result a whole float16 step off.
    if (shares := _unrounded(a)) is not None:
        return p.cast(matmul(shares, p.cast(b, float32)), float16)
    left = p.reshape(a, (1, a.size)) if a.ndim == 1 else a
    y = p.matmul(left, p.reshape(b, (b.size, 1)) if b.ndim == 1 else b)
    return p.reshape(y, (*y.shape[:-2], *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


@rule("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        dtype = x.dtype if x.dtype.is_float else float64
        return x if factor == 1 else p.cast(p.cast(x, dtype) * factor, x.dtype)

    if a.ndim == 1:
        y = gemm(p.reshape(a, (1, a.size)), b, c, alpha, beta, 0, transB)
        return p.reshape(y, y.shape[1:])
    a = p.swap(a) if transA else a
    if transB and alpha == beta == 1 and c is not None and c.ndim == 1 and c.shape == b.shape[:1]:
        return p.linear(a, b, c)
    y = scaled(p.linear(a, b) if transB else p.matmul(a, b), alpha)
    return y if c is None or beta == 0 else y + scaled(c, beta)
