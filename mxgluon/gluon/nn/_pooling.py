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
        super().__init__(pool_size, strides, padding, layout, ceil_mode, **kwargs)
        self._kwargs["count_include_pad"] = count_include_pad


class _GlobalPooling(_Pooling):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, None, 0, layout, True, **kwargs)
        self._kwargs["global_pool"] = True


class MaxPool1D(_Pooling):
    """Takes the maximum of each window over one axis.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        strides: The step between windows. By default it is `pool_size`, so windows do not overlap.
        padding: The amount of padding at both ends of each spatial axis.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        ceil_mode: Whether to round the result's size up. The last window may then reach past the end.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, W) gives (N, C, ...). Each new size is `(size + 2 * padding - pool_size) // strides + 1`.
    """

    _rank = 1


class MaxPool2D(_Pooling):
    """Takes the maximum of each window over height and width.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        strides: The step between windows. By default it is `pool_size`, so windows do not overlap.
        padding: The amount of padding at both ends of each spatial axis.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        ceil_mode: Whether to round the result's size up. The last window may then reach past the end.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, H, W) gives (N, C, H', W'). Each new size is `(size + 2 * padding - pool_size) // strides + 1`.

    Example:
        >>> nn.MaxPool2D(2)(np.arange(8.0).reshape(1, 1, 2, 4)).tolist()
        [[[[5.0, 7.0]]]]
    """

    _rank = 2


class MaxPool3D(_Pooling):
    """Takes the maximum of each window over depth, height and width.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        strides: The step between windows. By default it is `pool_size`, so windows do not overlap.
        padding: The amount of padding at both ends of each spatial axis.
        ceil_mode: Whether to round the result's size up. The last window may then reach past the end.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, D, H, W) gives (N, C, ...). Each new size is `(size + 2 * padding - pool_size) // strides + 1`.
    """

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
    """Takes the mean of each window over one axis.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        strides: The step between windows. By default it is `pool_size`, so windows do not overlap.
        padding: The amount of padding at both ends of each spatial axis.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        ceil_mode: Whether to round the result's size up. The last window may then reach past the end.
        count_include_pad: Whether the padding counts as zeros in the mean.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, W) gives (N, C, ...). Each new size is `(size + 2 * padding - pool_size) // strides + 1`.
    """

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
    """Takes the mean of each window over height and width.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        strides: The step between windows. By default it is `pool_size`, so windows do not overlap.
        padding: The amount of padding at both ends of each spatial axis.
        ceil_mode: Whether to round the result's size up. The last window may then reach past the end.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        count_include_pad: Whether the padding counts as zeros in the mean.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, H, W) gives (N, C, ...). Each new size is `(size + 2 * padding - pool_size) // strides + 1`.
    """

    _rank = 2


class AvgPool3D(_AvgPooling):
    """Takes the mean of each window over depth, height and width.

    Args:
        pool_size: The size of a window: one number, or one for each spatial axis.
        strides: The step between windows. By default it is `pool_size`, so windows do not overlap.
        padding: The amount of padding at both ends of each spatial axis.
        ceil_mode: Whether to round the result's size up. The last window may then reach past the end.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        count_include_pad: Whether the padding counts as zeros in the mean.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, D, H, W) gives (N, C, ...). Each new size is `(size + 2 * padding - pool_size) // strides + 1`.
    """

    _rank = 3


class GlobalMaxPool1D(_GlobalPooling):
    """Takes the maximum of each channel over its one spatial axis.

    Args:
        layout: The order of the axes. By default the channels come first, and they may also come last.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, W) gives (N, C, 1).
    """

    _rank = 1


class GlobalMaxPool2D(_GlobalPooling):
    """Takes the maximum of each channel over height and width.

    Args:
        layout: The order of the axes. By default the channels come first, and they may also come last.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, H, W) gives (N, C, 1, 1).
    """

    _rank = 2


class GlobalMaxPool3D(_GlobalPooling):
    """Takes the maximum of each channel over depth, height and width.

    Args:
        layout: The order of the axes. By default the channels come first, and they may also come last.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, D, H, W) gives (N, C, 1, 1, 1).
    """

    _rank = 3


class GlobalAvgPool1D(_GlobalPooling):
    """Takes the mean of each channel over its one spatial axis.

    Args:
        layout: The order of the axes. By default the channels come first, and they may also come last.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, W) gives (N, C, 1).
    """

    _rank = 1
    _kind = "avg"


class GlobalAvgPool2D(_GlobalPooling):
    """Takes the mean of each channel over height and width.

    Args:
        layout: The order of the axes. By default the channels come first, and they may also come last.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, H, W) gives (N, C, 1, 1).
    """

    _rank = 2
    _kind = "avg"


class GlobalAvgPool3D(_GlobalPooling):
    """Takes the mean of each channel over depth, height and width.

    Args:
        layout: The order of the axes. By default the channels come first, and they may also come last.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, D, H, W) gives (N, C, 1, 1, 1).
    """

    _rank = 3
    _kind = "avg"
