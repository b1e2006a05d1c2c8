"""Pooling over the spatial axes of (N, C, *spatial) data."""

from __future__ import annotations

import itertools
import math
from typing import Any

from ..errors import ShapeError
from ..graph import Shape, Type, Value, larger
from .base import float_dtype, primitive
from .elementwise import eq, where
from .layout import pad, slice_, zeros_like
from .products import window_counts


@primitive
def pool(x: Value, **geometry: Any) -> Type:
    """The "max" or "avg" (`kind`) of each window.

    `window`, `strides`, `pads_begin` and `pads_end` have one int per spatial axis. With `ceil`, a last window
    may hang beyond the padding. With `count_pad`, an average divides by the padding too, but never by that
    overhang.
    """
    window = geometry["window"]
    if x.ndim != len(window) + 2 or not 1 <= len(window) <= 3:
        raise ShapeError(f"the window {window} needs data of {len(window) + 2} dimensions, but got {x.shape}")
    return Type(
        (*x.shape[:2], *window_counts(x.shape[2:], window, geometry, geometry["ceil"])), float_dtype(x)
    )


@primitive
def pool_grad(*inputs: Value, size: Shape, **geometry: Any) -> Type:
    """Takes (x, g) for "max", where a window's first maximum gets the gradient, and (g,) for "avg"."""
    return Type((*inputs[-1].shape[:2], *size), float_dtype(*inputs))


@pool.define_gradient
def _(g: Value, y: Value, x: Value, **geometry: Any) -> Value:
    return pool_grad(*([x, g] if geometry["kind"] == "max" else [g]), size=x.shape[2:], **geometry)


@pool_grad.define_gradient
def _(h: Value, y: Value, *inputs: Value, size: Shape, **geometry: Any) -> Any:
    if geometry["kind"] == "avg":
        return pool(h, **geometry)
    x, g = inputs
    window, strides, before = (geometry[key] for key in ("window", "strides", "pads_begin"))
    reach = zip(g.shape[2:], strides, window, before, size, strict=True)
    margins = (0, 0, *before), (0, 0, *(larger((n - 1) * s + w - b - m, 0) for n, s, w, b, m in reach))
    peak, x, h = pool(x, **geometry), pad(x, *margins, -math.inf), pad(h, *margins)
    chosen = zeros_like(g)
    for offset in reversed(list(itertools.product(*map(range, window)))):
        tap = (0, 0, *offset), g.shape, (1, 1, *strides)
        chosen = where(eq(slice_(x, *tap), peak), slice_(h, *tap), chosen)
    return None, chosen
