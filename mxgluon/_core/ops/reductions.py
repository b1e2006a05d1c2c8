"""Sums, extremes, norms and statistics along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .. import primitives as p
from ..engine import REGISTRY, op
from ..errors import ShapeError
from ..graph import Value, product
from ..graph.dtype import boolean, float32, float64, int64, uint8
from .arguments import as_value, axes_of, choice, dtype_of, numpy_op, promoted, require, truth
from .binary import _np_isclose
from .elementwise import is_nan, logical_not

Reduction = Callable[[Value, Sequence[int], bool], Value]


def _plain(kind: str) -> Reduction:
    return lambda x, axes, keepdims: p.reduce(x, kind, axes, keepdims)


def _without_nan(kind: str, neutral: float) -> Reduction:
    return lambda x, axes, keepdims: p.reduce(p.where(is_nan(x), neutral, x), kind, axes, keepdims)


def _mean(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return p.cast(p.mean(x if x.dtype.is_float else p.cast(x, float64), axes, keepdims), x.dtype)


def extreme(x: Value, kind: str, axes: Sequence[int], keepdims: bool = True) -> Value:
    """The "max" or "min". That of no elements is the dtype's other end, which any element would beat."""
    if not any(x.shape[axis] == 0 for axis in axes):
        return p.reduce(x, kind, axes, keepdims)
    ends: Any = (-math.inf, math.inf) if x.dtype.is_float else (0, 1)
    if x.dtype.is_integer:
        ends = numpy.iinfo(x.dtype.numpy).min, numpy.iinfo(x.dtype.numpy).max
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    return p.full(shape, ends[kind == "min"], x.dtype)


def any_of(x: Value, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
    """Whether any element along `axes` is not zero. It counts, since an empty axis has no maximum."""
    return p.reduce(p.cast(truth(x), int64), "sum", axes, keepdims) > 0


def all_of(x: Value, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
    return ~any_of(logical_not(x), axes, keepdims)


def numpy_axes(axis: Any, x: Value) -> tuple[int, ...]:
    """To NumPy, None means all axes, and an empty tuple none."""
    return tuple(range(x.ndim)) if axis is None else axes_of(axis, x.ndim)


def flattened(x: Value, axis: Any) -> tuple[Value, int]:
    """An array and one of its axes, where an axis of None stands for the elements in row-major order."""
    return (p.reshape(x, (x.size,)), 0) if axis is None else (x, p.axis_index(axis, x.ndim))


def _classic_axes(axis: Any, x: Value, exclude: bool = False) -> tuple[int, ...]:
    axes = axes_of(axis, x.ndim)
    return tuple(i for i in range(x.ndim) if not axes or (i in axes) != bool(exclude))


_REDUCTIONS: dict[str, tuple[Reduction, str]] = {
    "sum": (_plain("sum"), "The sum"),
    "prod": (_plain("prod"), "The product"),
    "mean": (_mean, "The average"),
    "nansum": (_without_nan("sum", 0), "The sum of all but NaN"),
    "nanprod": (_without_nan("prod", 1), "The product of all but NaN"),
    "max": (_plain("max"), "The largest element"),
    "min": (_plain("min"), "The smallest element"),
}


def _register_classic(name: str, reduction: Reduction, what: str) -> None:
    def body(data: Value, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Value:
        return reduction(data, _classic_axes(axis, data, exclude), keepdims)

    body.__doc__ = f"{what} along `axis`, by default all; with `exclude`, along the other axes."
    body.__name__ = name
    op(aliases=[f"{name}_axis"] if name in ("sum", "max", "min") else [])(body)


def _accumulator(a: Value, dtype: Any) -> Value:
    a = as_value(a)
    return p.cast(a, dtype_of(dtype, int64 if a.dtype.itemsize == 1 else a.dtype))


def _register_numpy(name: str, reduction: Reduction, what: str) -> None:
    combine = {"sum": p.add, "prod": p.mul, "max": p.maximum, "min": p.minimum}[name.removeprefix("nan")]

    def reduced(a: Value, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Value:
        axes = numpy_axes(axis, a := as_value(a))
        may_be_empty = initial is not None and name in ("max", "min")
        result = extreme(a, name, axes, keepdims) if may_be_empty else reduction(a, axes, keepdims)
        return result if initial is None else combine(result, initial)

    def total(
        a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None
    ) -> Value:
        return reduced(_accumulator(a, dtype), axis, keepdims=keepdims, initial=initial)

    body: Any = reduced if name in ("max", "min") else total
    body.__name__, body.__doc__ = f"_np_{name}", f"{what} along `axis`, by default all."
    numpy_op(body, aliases={"max": ["_np_amax"], "min": ["_np_amin"], "prod": ["_np_product"]}.get(name, ()))


for _name, _row in _REDUCTIONS.items():
    _register_classic(_name, *_row)
    if _name != "mean":
        _register_numpy(_name, *_row)


def _floating(a: Value, dtype: Any) -> Value:
    return promoted(a, floating=True)[0] if dtype is None else as_value(a, dtype_of(dtype))


@numpy_op
def _npi_mean(a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    """The average along `axis`, by default all."""
    return _mean(a := _floating(a, dtype), numpy_axes(axis, a), keepdims)


@numpy_op(synonyms={"correction": "ddof"})
def _npi_var(
    a: Value, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Value:
    """The variance along `axis`, by default all. The divisor is the count less `ddof`."""
    a = _floating(a, dtype)
    wide, axes = p.wide(a), numpy_axes(axis, a)
    centred = p.moments(wide, axes)[0]
    count = product(a.shape[i] for i in axes)
    return p.cast(p.reduce(centred * centred, "sum", axes, keepdims) / (count - ddof), a.dtype)


@numpy_op(synonyms={"correction": "ddof"})
def _npi_std(
    a: Value, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Value:
    """The standard deviation along `axis`, by default all."""
    return p.sqrt(_npi_var.body(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@op(results=2)
def moments(data: Value, axes: Any = None, keepdims: bool = False) -> list[Value]:
    """The mean and the variance along `axes`, by default all."""
    found = _classic_axes(axes, data)
    return [p.mean(data, found, keepdims), _npi_var.body(data, found, keepdims=keepdims)]


@numpy_op
def _np_average(a: Value, axis: Any = None, weights: Value | None = None, returned: bool = False) -> Any:
    """The weighted average along `axis`; with `returned`, also the sum of the weights."""
    a, weights = promoted(a, 1 if weights is None else weights, floating=True)
    axes = numpy_axes(axis, a)
    if weights.ndim == 1 < a.ndim and len(axes) == 1:
        weights = p.along(weights, axes[0], a.ndim)
    elif weights.ndim and weights.shape != a.shape:
        raise ShapeError(
            f"expected weights of shape {a.shape}, or a vector and one axis, but got {weights.shape}"
        )
    total = p.reduce(p.broadcast(weights, a.shape), "sum", axes)
    average = p.reduce(a * weights, "sum", axes) / total
    return (average, total) if returned else average


@numpy_op(aliases=["_np_sometrue"], synonyms={"a": "data"})
def _np_any(data: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    """Whether any element along `axis`, by default all, is not zero."""
    return any_of(data := as_value(data), numpy_axes(axis, data), keepdims)


@numpy_op(aliases=["_np_alltrue"], synonyms={"a": "data"})
def _np_all(data: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    """Whether no element along `axis`, by default all, is zero."""
    return all_of(data := as_value(data), numpy_axes(axis, data), keepdims)


@numpy_op
def _np_count_nonzero(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    """How many elements along `axis`, by default all, are not zero."""
    return p.reduce(p.cast(truth(a), int64), "sum", numpy_axes(axis, a), keepdims)


@numpy_op
def _np_nanmean(a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    """The average of all but NaN along `axis`, by default all."""
    a = _floating(a, dtype)
    wide, axes = p.wide(a), numpy_axes(axis, a)
    count = p.reduce(p.cast(~is_nan(a), wide.dtype), "sum", axes, keepdims)
    return p.cast(_without_nan("sum", 0)(wide, axes, keepdims) / count, a.dtype)


def _register_extreme_without_nan(kind: str, neutral: float) -> None:
    def body(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
        axes = numpy_axes(axis, a := as_value(a))
        if not a.dtype.is_float:
            return p.reduce(a, kind, axes, keepdims)
        return p.where(
            all_of(is_nan(a), axes, keepdims), math.nan, _without_nan(kind, neutral)(a, axes, keepdims)
        )

    body.__name__, body.__doc__ = f"_np_nan{kind}", f"`{kind}`, ignoring NaN unless there is nothing else."
    numpy_op(body)


_register_extreme_without_nan("max", -math.inf)
_register_extreme_without_nan("min", math.inf)


@numpy_op
def _np_ptp(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    """The largest element along `axis` less the smallest."""
    return p.reduce(a, "max", numpy_axes(axis, a), keepdims) - p.reduce(
        a, "min", numpy_axes(axis, a), keepdims
    )


@op
def _contrib_allclose(
    a: Value, b: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Value:
    """1 if `abs(a - b) <= atol + rtol * abs(b)` everywhere, and otherwise 0."""
    return p.cast(all_of(_np_isclose.body(a, b, rtol, atol, equal_nan)), uint8)


def _vector_norm(x: Value, order: Any, axes: Sequence[int], keepdims: bool) -> Value:
    if order == 2:
        squares = p.reduce(x * x, "sum", axes, keepdims)
        # The gradient at the origin is zero, and not 0 / 0.
        return p.where(p.eq(squares, 0), 0, p.sqrt(p.where(p.eq(squares, 0), 1, squares)))
    if order in (math.inf, -math.inf):
        return p.reduce(abs(x), "max" if order > 0 else "min", axes, keepdims)
    if order in (0, 1):
        return p.reduce(abs(x) if order else p.cast(truth(x), x.dtype), "sum", axes, keepdims)
    return p.reduce(abs(x) ** order, "sum", axes, keepdims) ** (1 / order)


@op
def norm(data: Value, ord: int = 2, axis: Any = None, out_dtype: Any = None, keepdims: bool = False) -> Value:
    """The L1 or L2 norm of the elements along `axis`, by default all."""
    choice("ord", ord, (1, 2))
    dtype = dtype_of(out_dtype, data.dtype)
    wide = p.cast(data, data.dtype.wide if data.dtype.is_float and dtype is not float64 else float64)
    return p.cast(_vector_norm(wide, ord, _classic_axes(axis, data), keepdims), dtype)


@op(numpy=True)
def _np_linalg_norm(x: Value, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    """The norm of vectors along one axis, or of matrices along two; by default, L2 of all elements."""
    x = _floating(x, None)
    wide, axes = p.wide(x), numpy_axes(axis, x)
    ord = {"inf": math.inf, "-inf": -math.inf}.get(ord, ord)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return p.cast(_vector_norm(wide, 2, axes, keepdims), x.dtype)
    require(len(axes) in (1, 2), f"expected one axis or two for the order {ord!r}, but got {len(axes)}")
    if len(axes) == 1:
        require(
            not isinstance(ord, str), f"expected a number for the order of a vector norm, but got {ord!r}"
        )
        return p.cast(_vector_norm(wide, ord, axes, keepdims), x.dtype)
    if ord in (2, -2, "nuc"):
        matrices = p.transpose(wide, [*(i for i in range(x.ndim) if i not in axes), *axes])
        matrices = p.swap(matrices) if matrices.shape[-2] > matrices.shape[-1] else matrices
        singular = REGISTRY["_np_linalg_svd"].body(matrices)[1]
        found = p.reduce(singular, {2: "max", -2: "min", "nuc": "sum"}[ord], [-1])
        kept = [1 if i in axes else size for i, size in enumerate(x.shape)]
        return p.cast(p.reshape(found, kept) if keepdims else found, x.dtype)
    summed = choice("ord", ord, {1: axes[0], -1: axes[0], math.inf: axes[1], -math.inf: axes[1]})
    sums = p.reduce(abs(wide), "sum", [summed], True)
    return p.cast(p.reduce(sums, "max" if ord > 0 else "min", axes, keepdims), x.dtype)


def _position(x: Value, axis: Any, keepdims: bool, largest: bool) -> Value:
    flat, along = flattened(p.cast(x, uint8) if x.dtype is boolean else x, axis)
    found = p.argreduce(flat, along, largest, keepdims)
    return p.reshape(found, [1] * x.ndim) if keepdims and axis is None else found


def _register_position(name: str, largest: bool) -> None:
    def classic(data: Value, axis: int | None = None, keepdims: bool = False) -> Value:
        # The narrow dtypes cannot hold a position.
        return p.cast(
            _position(data, axis, keepdims, largest), data.dtype if data.dtype.itemsize > 2 else float32
        )

    def numpy_style(a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
        return _position(as_value(a), axis, keepdims, largest)

    doc = f"The position of the first {'largest' if largest else 'smallest'} element along `axis`"
    classic.__name__, classic.__doc__ = name, f"{doc}, in the data's dtype."
    numpy_style.__name__, numpy_style.__doc__ = f"_npi_{name}", f"{doc}, or among all."
    op(classic)
    numpy_op(numpy_style)


_register_position("argmax", True)
_register_position("argmin", False)


@op
def argmax_channel(data: Value) -> Value:
    """The position of the first largest element along axis 1, which is that of the channels."""
    return p.cast(p.argreduce(data, 1, True), data.dtype)


@op
def cumsum(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
    """The running sum along `axis`, or over all elements."""
    return p.cumsum(*flattened(p.cast(a, dtype_of(dtype, a.dtype)), axis))


@numpy_op
def _np_cumsum(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
    """The running sum along `axis`, or over all elements."""
    return p.cumsum(*flattened(_accumulator(a, dtype), axis))


@numpy_op
def _np_cumprod(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
    """The running product along `axis`, or over all elements."""
    a, axis = flattened(_accumulator(a, dtype), axis)
    return p.cumprod(a, axis=p.axis_index(axis, a.ndim), backwards=False)


@numpy_op
def _npi_diff(a: Value, n: int = 1, axis: int = -1) -> Value:
    """The differences between neighbours along `axis`, taken `n` times."""
    require(n >= 0, f"expected an order that is not negative, but got {n}")
    for _ in range(n):
        size = a.shape[p.axis_index(axis, a.ndim)]
        if size > 0:
            later, earlier = (p.narrow(a, axis, start, size - 1) for start in (1, 0))
            a = p.ne(later, earlier) if a.dtype is boolean else later - earlier
    return a
