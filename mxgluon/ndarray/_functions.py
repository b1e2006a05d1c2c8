"""The functions of `nd` and `sym` whose arguments are not those of an operator."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._core.engine import REGISTRY, Context
from .._core.graph import number
from ._methods import Methods

if TYPE_CHECKING:
    from .ndarray import NDArray

__all__ = [
    "add",
    "arange",
    "concatenate",
    "divide",
    "empty",
    "equal",
    "eye",
    "full",
    "greater",
    "greater_equal",
    "histogram",
    "hypot",
    "lesser",
    "lesser_equal",
    "linspace",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "modulo",
    "moveaxis",
    "multiply",
    "not_equal",
    "onehot_encode",
    "ones",
    "pow",
    "power",
    "split_v2",
    "subtract",
    "true_divide",
    "zeros",
]


def _dtype_for(dtype: Any, common: dict[str, Any]) -> Any:
    return common["out"].dtype if dtype is None and common.get("out") is not None else dtype


def zeros(
    shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **common: Any
) -> NDArray:
    """An array of zeros, by default float32."""
    if stype not in (None, "default"):
        from . import sparse

        return sparse.zeros(stype, shape, ctx, dtype, **common)
    return REGISTRY["_zeros"](shape, _dtype_for(dtype, common), ctx=ctx, **common)


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> NDArray:
    """An array to be filled later."""
    return zeros(shape, ctx, dtype, stype)


def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, **common: Any) -> NDArray:
    """An array of ones, by default float32."""
    return REGISTRY["_ones"](shape, _dtype_for(dtype, common), ctx=ctx, **common)


def full(
    shape: Any, val: float, ctx: Context | None = None, dtype: Any = None, out: Any = None, **common: Any
) -> NDArray:
    """An array filled with `val`, by default float32."""
    common["out"] = out
    return REGISTRY["_full"](shape, val, _dtype_for(dtype, common), ctx=ctx, **common)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = None,
    **common: Any,
) -> NDArray:
    """Numbers from `start` up to, but not including, `stop`, each `repeat` times; by default float32."""
    return REGISTRY["_arange"](start, stop, step, repeat, bool(infer_range), dtype, ctx=ctx, **common)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: Any = None,
    **common: Any,
) -> NDArray:
    """`num` evenly spaced numbers from `start` to `stop`."""
    return REGISTRY["_linspace"](start, stop, num, endpoint, dtype, ctx=ctx, **common)


def eye(
    N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **common: Any
) -> NDArray:
    """An N by M matrix, square if M is 0, with ones on the diagonal `k` above the main one."""
    return REGISTRY["_eye"](N, M, k, dtype, ctx=ctx, **common)


def concatenate(arrays: Sequence[Any], axis: int = 0, always_copy: bool = True) -> NDArray:
    """Joins a list of arrays along an axis."""
    return arrays[0] if len(arrays) == 1 and not always_copy else REGISTRY["Concat"](*arrays, dim=axis)


def moveaxis(tensor: Any, source: Any, destination: Any) -> NDArray:
    """Moves axes to new positions, and keeps the order of the rest."""
    return REGISTRY["_moveaxis"](tensor, source, destination)


def split_v2(ary: Methods, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Splits an axis into a number of equal parts, or at a list of positions."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def histogram(a: Any, bins: Any = 10, range: tuple[float, float] | None = None) -> Any:
    """The counts of the elements in a number of equal bins, or between given edges, and the edges.

    The counts are int64. With a number of bins and no `range`, both results are float32, as in MXNet.
    """
    if isinstance(bins, Methods):
        return REGISTRY["_histogram"](a, bins)
    results = REGISTRY["_histogram"](a, bin_cnt=bins, range=range)
    return tuple(y.astype("float32") for y in results) if range is None else results


def onehot_encode(indices: Any, out: Any) -> Any:
    """Fills the rows of `out` with zeros, but for a one at each index."""
    return REGISTRY["one_hot"](indices, out.shape[1], dtype=out.dtype, out=out)


def _on_numbers_too(name: str, on_numbers: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    on_arrays = REGISTRY[f"broadcast_{name}"]

    def function(lhs: Any = None, rhs: Any = None, **common: Any) -> Any:
        if lhs is None or rhs is None:  # MXNet's `sym` calls them `left` and `right`.
            lhs, rhs = common.pop("left", lhs), common.pop("right", rhs)
            if lhs is None or rhs is None:
                raise TypeError(f"{name} needs two operands")
        if isinstance(lhs, Methods) or number(lhs) is None or number(rhs) is None:
            return on_arrays(lhs, rhs, **common)
        result = on_numbers(lhs, rhs)
        if (out := common.get("out")) is not None:
            out[...] = result
            return out
        return int(result) if isinstance(result, bool) else result

    function.__name__, function.__doc__ = name, f"{on_arrays.__doc__} Two numbers give a number."
    return function


add, subtract = _on_numbers_too("add", operator.add), _on_numbers_too("sub", operator.sub)
multiply, modulo = _on_numbers_too("mul", operator.mul), _on_numbers_too("mod", operator.mod)
divide = true_divide = _on_numbers_too("div", operator.truediv)
maximum, minimum = _on_numbers_too("maximum", max), _on_numbers_too("minimum", min)
hypot = _on_numbers_too("hypot", lambda a, b: (a * a + b * b) ** 0.5)
equal, not_equal = _on_numbers_too("equal", operator.eq), _on_numbers_too("not_equal", operator.ne)
lesser, lesser_equal = _on_numbers_too("lesser", operator.lt), _on_numbers_too("lesser_equal", operator.le)
greater, greater_equal = (
    _on_numbers_too("greater", operator.gt),
    _on_numbers_too("greater_equal", operator.ge),
)
logical_and = _on_numbers_too("logical_and", lambda a, b: bool(a and b))
logical_or = _on_numbers_too("logical_or", lambda a, b: bool(a or b))
logical_xor = _on_numbers_too("logical_xor", lambda a, b: bool(a) != bool(b))
_power = _on_numbers_too("power", operator.pow)


def power(base: Any, exp: Any, **common: Any) -> Any:
    """`base ** exp`, for arrays or numbers."""
    return _power(base, exp, **common)


pow = power
