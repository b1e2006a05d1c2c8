"""Layers that take the maximum or the mean of windows."""

from __future__ import annotations

from typing import Any

from ..block import HybridBlock
from ._window import Sizes, layout_of, per_axis

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
]


class _Pooling(HybridBlock):
    _rank: int
    _kind = "max"

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        """Windows of `pool_size`, by default side by side.

        With `ceil_mode` the last may reach past the end.
        """
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {
            "kernel": per_axis("pool_size", pool_size, self._rank),
            "stride": per_axis("strides", pool_size if strides is None else strides, self._rank),
            "pad": per_axis("padding", padding, self._rank),
            "global_pool": False,
            "pool_type": self._kind,
            "layout": layout_of(layout, self._rank),
            "pooling_convention": "full" if ceil_mode else "valid",
        }

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return (
            "{}(size={kernel}, stride={stride}, padding={pad}, ceil_mode={}, global_pool={global_pool}, "
            "pool_type={pool_type}, layout={layout})"
        ).format(type(self).__name__, self._kwargs["pooling_convention"] == "full", **self._kwargs)


class _AvgPooling(_Pooling):
    _kind = "avg"

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        """Windows as for max pooling. With `count_include_pad` the padding counts as zeros in the mean."""
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)
        self._kwargs["count_include_pad"] = count_include_pad


class _GlobalPooling(_Pooling):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, None, 0, layout, True, **kwargs)
        self._kwargs["global_pool"] = True


class MaxPool1D(_Pooling):
    """The maximum of each window over one axis."""

    _rank = 1


class MaxPool2D(_Pooling):
    """The maximum of each window over height and width."""

    _rank = 2


class MaxPool3D(_Pooling):
    """The maximum of each window over depth, height and width."""

    _rank = 3

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)


class AvgPool1D(_AvgPooling):
    """The mean of each window over one axis."""

    _rank = 1

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, count_include_pad, **kwargs)


class AvgPool2D(_AvgPooling):
    """The mean of each window over height and width."""

    _rank = 2


class AvgPool3D(_AvgPooling):
    """The mean of each window over depth, height and width."""

    _rank = 3


class GlobalMaxPool1D(_GlobalPooling):
    """The maximum over one axis, which the result keeps with size 1."""

    _rank = 1


class GlobalMaxPool2D(_GlobalPooling):
    """The maximum over height and width, which the result keeps with size 1."""

    _rank = 2


class GlobalMaxPool3D(_GlobalPooling):
    """The maximum over depth, height and width, which the result keeps with size 1."""

    _rank = 3


class GlobalAvgPool1D(_GlobalPooling):
    """The mean over one axis, which the result keeps with size 1."""

    _rank = 1
    _kind = "avg"


class GlobalAvgPool2D(_GlobalPooling):
    """The mean over height and width, which the result keeps with size 1."""

    _rank = 2
    _kind = "avg"


class GlobalAvgPool3D(_GlobalPooling):
    """The mean over depth, height and width, which the result keeps with size 1."""

    _rank = 3
    _kind = "avg"
