"""Operators that order elements, or count them by their order."""

from __future__ import annotations

import math
from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value, product
from ..graph.dtype import float32, float64, int64
from .arguments import as_value, choice, dtype_of, numpy_op, promoted, require, size_of
from .elementwise import is_nan
from .reductions import any_of, flattened, numpy_axes


@op
def sort(data: Value, axis: int | None = -1, is_ascend: bool = True) -> Value:
    """The elements in order along `axis`, or all of them."""
    data, axis = flattened(data, axis)
    return p.gather_along(data, p.argsort(data, axis, not is_ascend), axis)


@op
def argsort(data: Value, axis: int | None = -1, is_ascend: bool = True, dtype: Any = "float32") -> Value:
    """The positions that put the elements in order along `axis`, or all of them. Ties keep their order."""
    return p.cast(p.argsort(*flattened(data, axis), not is_ascend), dtype_of(dtype))


@numpy_op
def _npi_sort(a: Value, axis: int | None = -1, kind: str | None = None, *, is_ascend: bool = True) -> Value:
    """The elements in order along `axis`, or all of them."""
    return sort.body(as_value(a), axis, is_ascend)


@numpy_op
def _npi_argsort(
    a: Value, axis: int | None = -1, kind: str | None = None, *, is_ascend: bool = True, dtype: Any = "int64"
) -> Value:
    """The positions that put the elements in order along `axis`, or all of them. Ties keep their order."""
    return argsort.body(as_value(a), axis, is_ascend, dtype)


@op(sizes=["k"], results=lambda given: 1 + (given["ret_typ"] == "both"))
def topk(
    data: Value,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: Any = "float32",
) -> Any:
    """Finds the `k` largest or smallest elements along an axis, in order.

    Args:
        data: The array.
        axis: The axis, whose size becomes `k`. With None, the array is flattened first.
        k: How many to find.
        ret_typ: What to return: "indices", "value", "both" (values, then indices), or a "mask" in the shape
            of `data`.
        is_ascend: Whether to find the smallest.
        dtype: The element type of the indices. The default, float32, is exact only up to 2 ** 24.

    Example:
        >>> npx.topk(np.array([3, 9, 5]), k=2, dtype="int32").tolist()
        [1, 2]
    """
    choice("ret_typ", ret_typ, ("indices", "value", "both", "mask"))
    x, axis = flattened(data, axis)
    count = size_of(k) if k > 0 else x.shape[axis]
    if count > x.shape[axis]:
        raise ShapeError(f"cannot take {k} elements from axis {axis} of an array of shape {x.shape}")
    best = p.narrow(p.argsort(x, axis, not is_ascend), axis, 0, count)
    if ret_typ == "mask":
        marks = p.spread_along(best, p.full(best.shape, 1, float32), axis=axis, size=x.shape[axis])
        return p.reshape(p.cast(marks, data.dtype), data.shape)
    values, indices = p.gather_along(x, best, axis), p.cast(best, dtype_of(dtype))
    return {"indices": indices, "value": values, "both": [values, indices]}[ret_typ]


def _count_below(a: Value, v: Value, inclusive: bool) -> Value:
    counts = p.count_below(p.reshape(a, (1, a.size)), p.reshape(v, (1, v.size)), inclusive=inclusive)
    return p.reshape(counts, v.shape)


@numpy_op
def _np_searchsorted(a: Value, v: Value, side: str = "left") -> Value:
    """Where each of `v` would go in the sorted vector `a`: before its equals, or on their "right"."""
    a, v = promoted(a, v)
    if a.ndim != 1:
        raise ShapeError(f"expected a sorted vector, but got the shape {a.shape}")
    inclusive = choice("side", side, {"left": False, "right": True})
    counts = _count_below(a, v, inclusive)
    if not a.dtype.is_float:
        return counts
    # NaN sorts last, though it compares below nothing.
    return p.where(
        is_nan(v), a.size if inclusive else _count_below(a, p.scalar(math.inf, a.dtype), True), counts
    )


@op(results=2)
def _histogram(
    data: Value, bins: Value | None = None, bin_cnt: int | None = None, range: Any = None
) -> list[Value]:
    """The counts between the edges `bins`, or in `bin_cnt` equal bins of a range, and the edges."""
    x = p.reshape(data, (data.size,))
    x = x if x.dtype.is_float else p.cast(x, float64)
    if bins is None:
        require(
            bin_cnt is not None and bin_cnt > 0,
            f"expected edges or a positive number of bins, but got {bin_cnt}",
        )
        assert bin_cnt is not None
        low, high = (as_value(end, float64) for end in range or (p.reduce(x, "min"), p.reduce(x, "max")))
        margin = p.cast(p.eq(low, high), float64) / 2
        share = p.cast(p.iota(bin_cnt + 1), float64) / bin_cnt
        bins = p.cast((low - margin) * (1 - share) + (high + margin) * share, x.dtype)
    edges, count = p.cast(bins, x.dtype), bins.size - 1
    inside = (x >= p.narrow(edges, 0, 0, 1)) & (x <= p.narrow(edges, 0, count, 1))
    places = _count_below(p.narrow(edges, 0, 1, count - 1), x, True)
    return [p.scatter(p.full((count,), 0, int64), places, p.cast(inside, int64), add=True), bins]


@op(numpy=True, results=2)
def _np_histogram(a: Value, bins: Any = 10, range: Any = None) -> tuple[Value, ...]:
    """The counts of the elements in a number of equal bins, or between given edges, and the edges."""
    if isinstance(bins, (Value, list, tuple)):
        return tuple(_histogram.body(a, as_value(bins)))
    return tuple(_histogram.body(a, None, bins, range))


# From the position of a quantile among the sorted elements to the one at which to interpolate.
_INTERPOLATIONS: dict[str, Any] = {
    "linear": lambda at: at,
    "lower": p.floor,
    "higher": p.ceil,
    "nearest": p.round_even,
    "midpoint": lambda at: (p.floor(at) + p.ceil(at)) / 2,
}


@numpy_op(scalars=["q"])
def _np_quantile(
    a: Value, q: Any, axis: Any = None, *, interpolation: str = "linear", keepdims: bool = False
) -> Value:
    """The quantiles `q`, from 0 to 1, along `axis`, by default all. The axes of `q` come first."""
    (a,), shares = promoted(a, floating=True), as_value(q, float64)
    axes = numpy_axes(axis, a)
    rest = [i for i in range(a.ndim) if i not in axes]
    count = product(a.shape[i] for i in axes)
    rows = p.reshape(p.transpose(a, [*rest, *axes]), (*(a.shape[i] for i in rest), count))
    at = choice("interpolation", interpolation, _INTERPOLATIONS)(shares * (count - 1))
    # Only these places of the order are read, so a back end need not sort the rest.
    places = p.concat([p.reshape(p.cast(edge(at), int64), (at.size,)) for edge in (p.floor, p.ceil)], 0)
    chosen = p.move_axis(p.gather_along(rows, p.gather(p.argsort(rows, -1), places, -1), -1), -1, 0)
    below, above = (
        p.reshape(p.narrow(chosen, 0, start, at.size), (*at.shape, *rows.shape[:-1]))
        for start in (0, at.size)
    )
    weight = p.reshape(p.cast(at - p.floor(at), a.dtype), (*at.shape, *[1] * len(rest)))
    result = p.where(
        any_of(is_nan(a), axes), float("nan"), p.where(weight > 0, below + (above - below) * weight, below)
    )
    return (
        p.reshape(result, (*at.shape, *(1 if i in axes else n for i, n in enumerate(a.shape))))
        if keepdims
        else result
    )


@numpy_op(scalars=["q"])
def _np_percentile(
    a: Value, q: Any, axis: Any = None, *, interpolation: str = "linear", keepdims: bool = False
) -> Value:
    """`quantile`, with `q` from 0 to 100."""
    return _np_quantile.body(
        a, as_value(q, float64) / 100, axis, interpolation=interpolation, keepdims=keepdims
    )


@numpy_op
def _np_median(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    """The middle element along `axis`, by default all, or the average of the two."""
    return _np_quantile.body(a, 0.5, axis, keepdims=keepdims)
