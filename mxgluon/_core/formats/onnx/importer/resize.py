"""Rules that resample images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy

from .... import primitives as p
from ....graph import DType, Size, Value, larger, same
from ....graph.dtype import float32, float64, int64
from ....ops.arguments import axes_of, choice, require
from .rules import rule
from .sizes import reals, sizes

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda at: p.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: p.floor(at + 0.5),
    "floor": p.floor,
    "ceil": p.ceil,
}


class _Target(NamedTuple):
    """The new size of an axis. Its scale is `top / bottom`, kept apart so that a tie stays exact."""

    size: Size
    top: Any
    bottom: Size = 1


def for_blending(x: Value) -> Value:
    """`x` in floats that hold all of its digits."""
    return p.cast(x, x.dtype.wide if x.dtype.is_float else float32 if x.dtype.itemsize == 1 else float64)


def saturated(y: Value, dtype: DType) -> Value:
    """Floats in `dtype`. What overshoots the range of an integer type stays at its end."""
    if dtype.is_integer and y.dtype.is_float:
        limits = numpy.iinfo(dtype.numpy)
        y = p.clamp(y, limits.min, min(limits.max, 2**63 - 2**10))  # The last float64 that int64 holds.
    return p.cast(y, dtype)


def _sources(mode: str, old: Size, target: _Target, region: Sequence[Value], dtype: DType) -> Value:
    """Where each of the new pixels lies among the `old`."""
    new, top, bottom = target.size, p.scalar(target.top, dtype), p.scalar(target.bottom, dtype)
    at, last = p.ramp(new, dtype), p.scalar(old - 1, dtype)
    centres, several = (at + 0.5) * bottom / top - 0.5, p.scalar(new, int64) > 1
    forms: dict[str, Callable[[], Value]] = {
        "half_pixel": lambda: centres,
        "half_pixel_symmetric": lambda: (at + 0.5 - p.scalar(new, dtype) / 2) * bottom / top + last / 2,
        "pytorch_half_pixel": lambda: p.where(several, centres, 0),
        "tf_half_pixel_for_nn": lambda: p.where(p.eq(top, bottom), at, centres + 0.5),
        "asymmetric": lambda: at * bottom / top,
        "align_corners": lambda: at * last / larger(new - 1, 1),
        "tf_crop_and_resize": lambda: p.where(
            several,
            region[0] * last + at * (region[1] - region[0]) * last / larger(new - 1, 1),
            (region[0] + region[1]) * last / 2,
        ),
    }
    return choice("coordinate_transformation_mode", mode, forms)()


def cubic_weight(d: Value, a: float) -> Value:
    far = p.where(d < 2, ((d - 5) * d + 8) * d * a - 4 * a, 0)
    return p.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def _interpolate(
    x: Value, axis: int, at: Value, cubic: float | None, squeeze: float, inside_only: bool
) -> Value:
    """`squeeze` is below 1 to widen the filter, against aliasing."""
    reach, taps = math.ceil((1 if cubic is None else 2) / squeeze), []
    for offset in range(1 - reach, reach + 1):
        place = p.floor(at) + offset
        distance = abs(place - at) * squeeze
        weight = p.relu(1 - distance) if cubic is None else cubic_weight(distance, cubic)
        taps.append(
            (place, p.where((place >= 0) & (place < x.shape[axis]), weight, 0) if inside_only else weight)
        )
    total = p.total(weight for _, weight in taps)
    return p.blend(x, axis, [(place, p.cast(weight / total, x.dtype)) for place, weight in taps])


def _scaled(size: Size, scale: float) -> Size:
    """The floor of the product in float32, as runtimes compute it: 10 times 0.7 is 7."""
    single = numpy.float32(scale)
    ratio = Fraction(scale).limit_denominator(10_000)
    multiples = numpy.arange(1, 2**16 // ratio.denominator + 1)
    products = (multiples * ratio.denominator).astype("float32") * single
    # A ratio keeps the size symbolic. It can be off only where the exact product is whole.
    if numpy.float32(ratio) == single and (
        (products >= multiples * ratio.numerator).all() or size % ratio.denominator
    ):
        return size * ratio.numerator // ratio.denominator
    return int(numpy.float32(int(size)) * single)


def _targets(old: Sequence[Size], scales: Any, wanted: Any, policy: str) -> list[_Target]:
    scales, wanted = (None if isinstance(x, Value) and x.size == 0 else x for x in (scales, wanted))
    require((scales is None) != (wanted is None), "expected either scales or sizes")
    given: list[Any] = sizes(wanted) if scales is None else reals(scales)
    require(len(given) == len(old), f"expected {len(old)} scales or sizes, but got {len(given)}")
    if scales is not None:
        require(all(0 < scale < math.inf for scale in given), f"expected positive scales, but got {given}")
        return [_Target(_scaled(n, scale), scale) for n, scale in zip(old, given)]
    sign = choice("keep_aspect_ratio_policy", policy, {"stretch": 0, "not_larger": -1, "not_smaller": 1})
    if not sign:
        return [_Target(new, new, n) for new, n in zip(given, old)]
    top, bottom = given[0], old[0]
    for new, n in zip(given[1:], old[1:]):
        if sign * (new * bottom - top * n) > 0:
            top, bottom = new, n
    return [_Target((2 * n * top + bottom) // (2 * bottom), top, bottom) for n in old]


@rule("Resize", settings=[1, 2])
def _resize(
    x: Value,
    roi: Any = None,
    scales: Any = None,
    wanted: Value | None = None,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    *,
    opset: int,
) -> Value:
    mapping, mode = coordinate_transformation_mode, choice("mode", mode, ("nearest", "linear", "cubic"))
    if opset < 11:
        scales, mapping = roi, "asymmetric"
    axes, crops = axes_of(axes, x.ndim) or range(x.ndim), mapping == "tf_crop_and_resize"
    targets = _targets([x.shape[axis] for axis in axes], scales, wanted, keep_aspect_ratio_policy)
    if crops:
        require(roi is not None and roi.size == 2 * len(axes), f"expected a `roi` of {2 * len(axes)} numbers")
    y, outside = x if mode == "nearest" else for_blending(x), []
    # Scales and regions are float32, and so runtimes pick pixels in that. Sizes give exact positions.
    is_rough = crops or (mode == "nearest" and isinstance(targets[0].top, float))
    real = float32 if is_rough and x.dtype is not float64 else float64
    for i, (axis, target) in reversed(list(enumerate(zip(axes, targets)))):
        if not crops and (target.top == 1 if type(target.top) is float else same(target.top, target.bottom)):
            continue
        region = [p.cast(p.narrow(roi, 0, j, 1), real) for j in (i, i + len(axes)) if crops]
        at = _sources(mapping, x.shape[axis], target, region, real)
        if mode == "nearest":
            # Older opsets round down when they enlarge, and up when they shrink.
            rounding = nearest_mode if opset >= 11 else "ceil" if target.top < 1 else "floor"
            place = p.cast(choice("nearest_mode", rounding, _ROUNDINGS)(at), int64)
            y = p.gather(y, p.clamp(place, 0, x.shape[axis] - 1), axis)
        else:
            squeeze = float(target.top / target.bottom) if antialias and target.top < target.bottom else 1
            y = _interpolate(
                y, axis, at, cubic_coeff_a if mode == "cubic" else None, squeeze, bool(exclude_outside)
            )
        if crops:
            outside.append(p.along((at < 0) | (at > x.shape[axis] - 1), axis, x.ndim))
    for mask in outside:
        y = p.where(mask, extrapolation_value, y)
    return saturated(y if x.dtype.is_float or mode == "nearest" else p.round_even(y), x.dtype)


rule("Upsample", settings=[1])(lambda x, scales, mode="nearest": _resize(x, scales, mode=mode, opset=10))
