"""Rules that resample images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from ... import primitives as p
from ...graph import Size, Value, larger, same
from ...graph.dtype import float32, int64
from ...ops.arguments import axes_of, choice, require
from .rules import rule
from .sizes import reals, sizes

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda at: p.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: p.floor(at + 0.5),
    "floor": p.floor,
    "ceil": p.ceil,
}


def _sources(mode: str, old: Size, new: Size, scale: Value, region: Sequence[Value]) -> Value:
    """Where each of the `new` pixels lies among the `old`."""
    at, last, extent = p.ramp(new, float32), p.scalar(old - 1, float32), scale * old
    centres, several = (at + 0.5) / scale - 0.5, p.scalar(new, int64) > 1
    forms: dict[str, Callable[[], Value]] = {
        "half_pixel": lambda: centres,
        "half_pixel_symmetric": lambda: centres + (last + 1) / 2 * (1 - new / extent),
        "pytorch_half_pixel": lambda: p.where(several, centres, 0),
        "tf_half_pixel_for_nn": lambda: centres + 0.5,
        "asymmetric": lambda: at / scale,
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


def _targets(old: Sequence[Size], scales: Any, wanted: Any, policy: str) -> list[tuple[Size, Any]]:
    """For each axis, its new size and the scale."""
    if wanted is None or same(wanted.size, 0):
        require(scales is not None, "expected scales or sizes")
        # As fractions, so that the sizes stay symbolic, and 10 times 0.7 is 7.
        ratios = [(Fraction(scale).limit_denominator(10_000), scale) for scale in reals(scales)]
        return [(n * f.numerator // f.denominator, scale) for n, (f, scale) in zip(old, ratios, strict=True)]
    pairs = [(new, 1 if same(new, n) else new / n) for new, n in zip(sizes(wanted), old, strict=True)]
    pick = choice(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    )
    if pick is None:
        return pairs
    scale = pick(float(scale) for _, scale in pairs)
    return [(int(scale * int(n) + 0.5), scale) for n in old]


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
    y = x if mode == "nearest" else p.cast(x, x.dtype.wide if x.dtype.is_float else float32)
    outside = []
    for i, (axis, (new, scale)) in reversed(list(enumerate(zip(axes, targets)))):
        if not crops and type(scale) in (int, float) and scale == 1:
            continue
        region = [p.cast(p.narrow(roi, 0, j, 1), float32) for j in (i, i + len(axes)) if crops]
        at = _sources(mapping, x.shape[axis], new, p.scalar(scale, float32), region)
        if mode == "nearest":
            # Older opsets round down when they enlarge, and up when they shrink.
            rounding = nearest_mode if opset >= 11 else "ceil" if scale < 1 else "floor"
            place = p.cast(choice("nearest_mode", rounding, _ROUNDINGS)(at), int64)
            y = p.gather(y, p.clamp(place, 0, x.shape[axis] - 1), axis)
        else:
            squeeze = min(float(scale), 1) if antialias else 1
            y = _interpolate(
                y, axis, at, cubic_coeff_a if mode == "cubic" else None, squeeze, bool(exclude_outside)
            )
        if crops:
            outside.append(p.along((at < 0) | (at > x.shape[axis] - 1), axis, x.ndim))
    for mask in outside:
        y = p.where(mask, extrapolation_value, y)
    return p.cast(y, x.dtype)


rule("Upsample", settings=[1])(lambda x, scales, mode="nearest": _resize(x, scales, mode=mode, opset=10))
