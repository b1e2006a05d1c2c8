"""Comparisons of arrays, with tolerances that follow their dtypes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err",
    "collapse_sum_like",
    "compare_ndarray_tuple",
    "default_atols",
    "default_rtols",
    "effective_dtype",
    "get_atol",
    "get_rtol",
    "get_tols",
    "np_reduce",
    "same",
    "same_array",
]

# A number, a number for each dtype, or None for the default of the dtype.
Tolerance = float | Mapping[Any, float] | None


def on_host(value: Any) -> Any:
    return value.asnumpy() if hasattr(value, "asnumpy") else numpy.asarray(value)


def _by_dtype(**floats: float) -> dict[Any, float]:
    exact = dict.fromkeys(["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64"], 0.0)
    return {numpy.dtype(name): value for name, value in (floats | exact).items()}


def default_rtols() -> dict[Any, float]:
    """The default relative tolerance of each dtype."""
    return _by_dtype(float16=1e-2, float32=1e-4, float64=1e-5)


def default_atols() -> dict[Any, float]:
    """The default absolute tolerance of each dtype."""
    return _by_dtype(float16=1e-1, float32=1e-3, float64=1e-20)


def effective_dtype(dat: Any) -> Any:
    """The dtype whose precision an array has; float64 for a Python number."""
    return numpy.dtype(getattr(dat, "dtype", numpy.float64))


def _resolve(tolerance: Tolerance, defaults: dict[Any, float], dtype: Any) -> float:
    if tolerance is not None and not isinstance(tolerance, Mapping):
        return tolerance
    table = defaults | {numpy.dtype(key): value for key, value in (tolerance or {}).items()}
    dtype = numpy.dtype(dtype)
    if dtype not in table and dtype.name == "bfloat16":
        return table[numpy.dtype(numpy.float16)]
    return table.get(dtype, 0.0)


def get_rtol(rtol: Tolerance = None, dtype: Any = numpy.float64) -> float:
    """`rtol`, or the default for `dtype`."""
    return _resolve(rtol, default_rtols(), dtype)


def get_atol(atol: Tolerance = None, dtype: Any = numpy.float64) -> float:
    """`atol`, or the default for `dtype`."""
    return _resolve(atol, default_atols(), dtype)


def get_tols(x: Any, y: Any, rtol: Tolerance, atol: Tolerance) -> tuple[float, float]:
    """The relative and absolute tolerances for comparing two arrays: those of the less precise."""
    dtypes = effective_dtype(x), effective_dtype(y)
    return max(get_rtol(rtol, d) for d in dtypes), max(get_atol(atol, d) for d in dtypes)


def same(a: Any, b: Any) -> bool:
    """Whether two arrays have equal shapes and elements."""
    return numpy.array_equal(on_host(a), on_host(b))


def same_array(array1: Any, array2: Any) -> bool:
    """Whether two arrays are the same memory, which is found by writing to the first and restoring it."""
    if not same(array1, array2):
        return False
    original = array1.copy()
    array1[:] = original == 0
    shared = same(array1, array2)
    array1[:] = original
    return shared


def _compare(
    a: Any, b: Any, rtol: Tolerance, atol: Tolerance, equal_nan: bool, use_broadcast: bool = True
) -> tuple[Any, Any, Any, str]:
    """Both arrays at one shape, the mask of where they differ, and the tolerances in words."""
    a, b = on_host(a), on_host(b)
    relative, absolute = get_tols(a, b, rtol, atol)
    mismatch = AssertionError(f"the shapes differ: {a.shape} and {b.shape}")
    if not use_broadcast and a.shape != b.shape:
        raise mismatch
    try:
        a, b = numpy.broadcast_arrays(a, b)
    except ValueError:
        raise mismatch from None
    wrong = numpy.asarray(a != b)
    # float64 cannot tell large integers apart.
    if not (relative == absolute == 0 and a.dtype.kind in "iu" and b.dtype.kind in "iu"):
        unequal = a[wrong].astype(float), b[wrong].astype(float)
        wrong[wrong.copy()] = ~numpy.isclose(*unequal, relative, absolute, equal_nan)
    return a, b, wrong, f"rtol={relative:g}, atol={absolute:g}"


def almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere."""
    return not _compare(a, b, rtol, atol, equal_nan, use_broadcast)[2].any()


def _failure(a: Any, b: Any, wrong: Any, tolerances: str, names: Sequence[str], shown: int) -> AssertionError:
    places = [tuple(place) for place in numpy.argwhere(wrong)[:shown].tolist()]
    heading = f"{names[0]} and {names[1]} differ in {wrong.sum()} of {wrong.size} elements ({tolerances})"
    return AssertionError("\n".join([heading, *(f"  at {at}: {a[at]} against {b[at]}" for at in places)]))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Asserts `almost_equal`. The message calls the arrays by `names`, and lists `mismatches[0]` places."""
    a, b, wrong, tolerances = _compare(a, b, rtol, atol, equal_nan, use_broadcast)
    if wrong.any():
        raise _failure(a, b, wrong, tolerances, names, mismatches[0])


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Like `assert_almost_equal`, but a fraction `etol` of the elements may differ."""
    a, b, wrong, tolerances = _compare(a, b, rtol, atol, equal_nan)
    if wrong.sum() > (etol or 0) * wrong.size:
        raise _failure(a, b, wrong, tolerances, names, mismatches[0])


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Tolerance = None, atol: Tolerance = None, names: Sequence[str] = ("a", "b")
) -> None:
    """Like `assert_almost_equal`, but skips the places where either array is NaN."""
    a, b, wrong, tolerances = _compare(a, b, rtol, atol, True)
    wrong = wrong & ~numpy.isnan(a) & ~numpy.isnan(b)
    if wrong.any():
        raise _failure(a, b, wrong, tolerances, names, 10)


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    """`assert_almost_equal` with NumPy's default tolerances."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Tolerance = None, atol: Tolerance = None) -> None:
    """Asserts that two nests of tuples hold almost equal arrays. None matches anything."""
    if t1 is None or t2 is None:
        return
    if isinstance(t1, tuple | list):
        for first, second in zip(t1, t2):
            compare_ndarray_tuple(first, second, rtol, atol)
    else:
        assert_almost_equal(t1, t2, rtol, atol)


def np_reduce(dat: Any, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """Applies a NumPy reduction over `axis` (one, several or None), one axis at a time."""
    axes = range(dat.ndim) if axis is None else [int(a) % dat.ndim for a in numpy.ravel(axis)]
    result = dat
    for one in sorted(axes, reverse=True):
        result = numpy_reduce_func(result, axis=one)
    return numpy.expand_dims(result, tuple(axes)) if keepdims else result


def collapse_sum_like(a: Any, shape: Sequence[int]) -> Any:
    """Sums a NumPy array over the axes along which `shape` broadcasts to it."""
    if 0 in shape or a.size == 0:
        return numpy.zeros(shape, a.dtype)
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(axis=tuple(i for i in range(a.ndim) if padded[i] != a.shape[i])).reshape(shape)
