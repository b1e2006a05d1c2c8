"""The arguments that convolutions and poolings share."""

from __future__ import annotations

import operator
from collections.abc import Sequence

Sizes = int | Sequence[int]
_LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def per_axis(what: str, sizes: Sizes, rank: int) -> tuple[int, ...]:
    """One size for each spatial axis."""
    result = tuple(map(operator.index, sizes if isinstance(sizes, (tuple, list)) else (sizes,) * rank))  # type: ignore[arg-type]
    if len(result) != rank:
        raise ValueError(f"expected one number or {rank} for {what}, but got {sizes}")
    return result


def layout_of(layout: str | None, rank: int) -> str:
    """The layout, checked; by default, channels first."""
    if layout is not None and layout not in _LAYOUTS[rank]:
        raise ValueError(f"expected the layout {' or '.join(_LAYOUTS[rank])}, but got {layout!r}")
    return layout or _LAYOUTS[rank][0]
