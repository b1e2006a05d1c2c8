"""The functions of `mx.np` that are a few of its operators, and so are differentiated and traced as those
are.
"""

from __future__ import annotations

import math
from typing import Any

from .. import numpy as np
from .._core.engine import control
from .._core.errors import DTypeError, ShapeError
from ..ndarray._methods import Methods

__all__ = ["corrcoef", "cov", "diag_indices_from", "ediff1d", "gcd", "interp", "isin", "lcm", "resize"]

_EUCLID_STEPS = 96  # The 93rd Fibonacci number is beyond 2**63.


def _arrays(*given: Any) -> list[Any]:
    """Numbers and lists become arrays beside the others. As in any operator, their integers stay integers."""
    ctx = next((x.context for x in given if isinstance(x, Methods)), None)
    return [
        x if x is None else x.as_np_ndarray() if isinstance(x, Methods) else _listed(x, ctx) for x in given
    ]


def _listed(x: Any, ctx: Any) -> Any:
    return np.array(x, ctx=ctx) if hasattr(x, "dtype") else np.copy(x, ctx=ctx)


def _floating(x: Any) -> Any:
    return x if x._dtype.is_float else x.astype("float32")


def _places(ascending: Any, x: Any, last: int) -> Any:
    """For each of `x`, the last place up to `last` whose element is not above it; 0 if there is none."""
    return (np.searchsorted(ascending, x, side="right") - 1).clip(0, last)


def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    """Whether each element is among `test_elements`, or with `invert` is not."""
    element, known = _arrays(element, test_elements)
    if known.size == 0:
        return np.full_like(element, invert, dtype="bool")
    known = np.sort(known.ravel())
    nearest = known[_places(known, element, known.size - 1)]
    return nearest != element if invert else nearest == element


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: float | None = None) -> Any:
    """The line through the points (`xp`, `fp`) at `x`; beyond them `left` and `right`, by default its ends.

    `xp` must ascend, unless it is taken modulo `period`.
    """
    x, xp, fp = map(_floating, _arrays(x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ShapeError(
            f"interp: expected xp and fp of one length, not 0, but got {xp.shape} and {fp.shape}"
        )
    if period is not None:
        if period == 0:
            raise ValueError("interp: expected a period other than 0")
        period = abs(period)
        order = np.argsort(xp % period)
        x, xp, fp = x % period, xp[order] % period, fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    before = _places(xp, x, xp.size - 1)
    after = np.minimum(before + 1, xp.size - 1)
    run = xp[after] - xp[before]
    share = np.where(run > 0, x - xp[before], 0) / np.where(run > 0, run, 1)
    y = np.where(share > 0, fp[before] + share * (fp[after] - fp[before]), fp[before])
    y = y if left is None else np.where(x < xp[0], left, y)
    y = y if right is None else np.where(x > xp[-1], right, y)
    return np.where(np.isnan(x), x, y)


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    """The covariances of the rows of `m` and `y`, or without `rowvar` of their columns.

    The divisor is the number of observations less `ddof`: by default 1, or 0 with `bias`. `fweights` says how
    often each was made, and `aweights` how much it counts.
    """
    m, y, fweights, aweights = _arrays(m, y, fweights, aweights)
    given = [_floating(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ShapeError(f"cov: expected vectors or matrices, but got {[x.shape for x in given]}")
    rows = np.concatenate([x.reshape(1, -1) if x.ndim < 2 else x if rowvar else x.T for x in given])
    weights = ones = np.ones_like(rows[0])
    for factor in (x for x in (fweights, aweights) if x is not None):
        if factor.shape != ones.shape:
            raise ShapeError(f"cov: expected weights of shape {ones.shape}, but got {factor.shape}")
        weights = weights * factor
    total, lost = weights.sum(), int(not bias) if ddof is None else ddof
    divisor = total - lost * (1 if aweights is None else (weights * aweights).sum() / total)
    centred = rows - (rows * weights).sum(1, keepdims=True) / total
    return ((centred * weights) @ centred.T / np.maximum(divisor, 0)).squeeze()


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    """Pearson's correlations of the variables that `cov` takes."""
    covariances = cov(x, y, rowvar)
    spread = np.sqrt(np.diagonal(np.atleast_2d(covariances)))
    return (covariances / spread / spread[:, None]).clip(-1, 1).squeeze()


def _integers(name: str, x1: Any, x2: Any) -> list[Any]:
    dtype = np.result_type(*(x if isinstance(x, int) else _arrays(x)[0] for x in (x1, x2)))
    if dtype.kind not in "iu":
        raise DTypeError(f"{name}: expected integers, but got {dtype}")
    a, b = (abs(x.astype(dtype)) for x in _arrays(x1, x2))
    return [a + 0 * b, b + 0 * a]


def gcd(x1: Any, x2: Any) -> Any:
    """The greatest common divisor of integers."""

    def step(a: Any, b: Any) -> Any:
        return [], [np.where(b == 0, a, b), a % np.where(b == 0, 1, b)]

    return control.while_loop(lambda a, b: b.any(), step, _integers("gcd", x1, x2), _EUCLID_STEPS)[1][0]


def lcm(x1: Any, x2: Any) -> Any:
    """The least common multiple of integers."""
    a, b = _integers("lcm", x1, x2)
    return a // np.maximum(gcd(a, b), 1) * b


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """The differences of neighbours in the flattened array, between `to_begin` and `to_end`."""
    given, first, last = _arrays(ary, to_begin, to_end)
    flat = given.ravel()
    parts = first, flat[1:] - flat[:-1], last
    return np.concatenate([x.ravel().astype(flat.dtype) for x in parts if x is not None])


def resize(a: Any, new_shape: Any) -> Any:
    """An array of this shape, filled with the elements of `a` over and over; with zeros if it has none."""
    flat = _arrays(a)[0].ravel()
    shape = tuple(new_shape) if isinstance(new_shape, (tuple, list)) else (new_shape,)
    if any(size < 0 for size in shape):
        raise ShapeError(f"resize: expected no negative size, but got {shape}")
    if flat.size == 0:
        return np.zeros(shape, flat.dtype, ctx=flat.context)
    return flat[np.arange(math.prod(shape), dtype="int64", ctx=flat.context) % flat.size].reshape(shape)


def diag_indices_from(arr: Any) -> tuple[Any, ...]:
    """The coordinates of the main diagonal of an array whose two or more axes have one size."""
    if arr.ndim < 2 or any(size != arr.shape[0] for size in arr.shape):
        raise ShapeError(f"diag_indices_from: expected two or more axes of one size, but got {arr.shape}")
    return (np.arange(arr.shape[0], dtype="int64", ctx=arr.context),) * arr.ndim
