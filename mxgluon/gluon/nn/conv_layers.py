"""Convolutions, and layers that rearrange pixels. MXNet's users also import the poolings from here."""

from __future__ import annotations

import math
from typing import Any

from ..block import HybridBlock
from ._pooling import *  # noqa: F403
from ._window import Sizes, layout_of, per_axis
from .activations import Activation

__all__ = [
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "ReflectionPad2D",
]


class _Conv(HybridBlock):
    _rank: int
    _op_name = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        """`channels` filters of `kernel_size`, each seeing one of `groups` parts of the input channels.

        A size is one number, or one for each spatial axis. `layout` puts the channels first (the default, as
        in "NCHW") or last. `in_channels` is learnt from the first input if it is left out.
        """
        super().__init__(**kwargs)
        if groups < 1 or channels % groups or max(in_channels, 0) % groups:
            raise ValueError(
                f"expected channels that divide into {groups} groups, but got {in_channels} and {channels}"
            )
        self._channels, self._in_channels = channels, in_channels
        kernel, layout = per_axis("kernel_size", kernel_size, self._rank), layout_of(layout, self._rank)
        self._kwargs: dict[str, Any] = {
            "kernel": kernel,
            "stride": per_axis("strides", strides, self._rank),
            "dilate": per_axis("dilation", dilation, self._rank),
            "pad": per_axis("padding", padding, self._rank),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": layout,
        }
        whole, part = (channels, in_channels) if self._op_name == "Convolution" else (in_channels, channels)
        shape = (whole, part // groups, *kernel) if layout[1] == "C" else (whole, *kernel, part // groups)
        with self.name_scope():
            self.weight = self.params.get(
                "weight", shape=shape, init=weight_initializer, allow_deferred_init=True
            )
            self.bias = (
                self.params.get("bias", shape=(channels,), init=bias_initializer) if use_bias else None
            )
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        settings, shape = self._kwargs, self.weight.shape
        inputs = (
            shape[settings["layout"].find("C")] * settings["num_group"]
            if self._op_name == "Convolution"
            else shape[0]
        )
        parts = [
            f"{inputs if inputs > 0 else None} -> {self._channels}",
            f"kernel_size={settings['kernel']}",
            f"stride={settings['stride']}",
        ]
        for label, key, usual in (
            ("padding", "pad", 0),
            ("dilation", "dilate", 1),
            ("output_padding", "adj", 0),
        ):
            if set(settings.get(key, ())) - {usual}:
                parts.append(f"{label}={settings[key]}")
        parts += [f"groups={settings['num_group']}"] * (settings["num_group"] != 1)
        parts += ["bias=False"] * (self.bias is None) + [repr(self.act)] * (self.act is not None)
        return f"{type(self).__name__}({', '.join(parts)})"


class Conv1D(_Conv):
    """A convolution over one axis."""

    _rank = 1


class Conv2D(_Conv):
    """A convolution over height and width."""

    _rank = 2


class Conv3D(_Conv):
    """A convolution over depth, height and width."""

    _rank = 3


class _ConvTranspose(_Conv):
    _op_name = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        """The arguments of the convolution whose shapes it reverses.

        `output_padding` lengthens each axis's end.
        """
        super().__init__(
            channels,
            kernel_size,
            strides,
            padding,
            dilation,
            groups,
            layout,
            activation,
            use_bias,
            weight_initializer,
            bias_initializer,
            in_channels,
            **kwargs,
        )
        self._kwargs["adj"] = self.outpad = per_axis("output_padding", output_padding, self._rank)


class Conv1DTranspose(_ConvTranspose):
    """A transposed convolution over one axis."""

    _rank = 1


class Conv2DTranspose(_ConvTranspose):
    """A transposed convolution over height and width."""

    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    """A transposed convolution over depth, height and width."""

    _rank = 3


class ReflectionPad2D(HybridBlock):
    """Pads height and width with their mirror image: by one number, or by the eight of `nd.pad`."""

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = per_axis("padding", padding, 8)
        if not isinstance(padding, (tuple, list)):
            self._padding = (0, 0, 0, 0, *self._padding[4:])

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)


class _PixelShuffle(HybridBlock):
    _rank: int

    def __init__(self, factor: Sizes, **kwargs: Any) -> None:
        """Makes each spatial axis `factor` times as long, from as many times fewer channels."""
        super().__init__(**kwargs)
        self._factors = per_axis("factor", factor, self._rank)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        rank = self._rank
        x = F.reshape(x, shape=(0, -4, -1, math.prod(self._factors), -2))
        for axis, factor in enumerate(self._factors[:-1]):
            x = F.reshape(x, shape=(*(0,) * (axis + 2), -4, factor, -1, -2))
        interleaved = (axis for i in range(rank) for axis in (2 + rank + i, 2 + i))
        return F.reshape(F.transpose(x, axes=(0, 1, *interleaved)), shape=(0, 0, *(-3,) * rank))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"


class PixelShuffle1D(_PixelShuffle):
    """From (N, C * f, W) to (N, C, W * f)."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """From (N, C * f1 * f2, H, W) to (N, C, H * f1, W * f2)."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """From (N, C * f1 * f2 * f3, D, H, W) to (N, C, D * f1, H * f2, W * f3)."""

    _rank = 3
