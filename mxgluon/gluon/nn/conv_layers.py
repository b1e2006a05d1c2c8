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
    """A convolution over one axis, such as time. As in other libraries, the filters are not flipped.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The step between windows: one number, or one for each spatial axis.
        padding: The number of zeros added at both ends of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        use_bias: Whether the layer has a bias.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, in_channels, W) gives (N, channels, ...), with sizes as for `Conv2D`. `weight` is (channels,
        in_channels / groups, *kernel_size). With the layout "NWC", the channels of all three come last.
    """

    _rank = 1


class Conv2D(_Conv):
    """A convolution over height and width. As in other libraries, the filters are not flipped.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The step between windows: one number, or one for each spatial axis.
        padding: The number of zeros added at both ends of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        layout: The order of the axes, such as "NCHW" or "NHWC" for images. By default the channels come
            first.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        use_bias: Whether the layer has a bias.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, in_channels, H, W) gives (N, channels, H', W'). Each new size is `(size + 2 * padding - dilation *
        (kernel_size - 1) - 1) // strides + 1`. `weight` is (channels, in_channels / groups, *kernel_size).
        With the layout "NHWC", the channels of all three come last.

    Example:
        >>> layer = nn.Conv2D(16, kernel_size=3, strides=2, padding=1)
        >>> layer.initialize()
        >>> layer(np.ones((8, 3, 32, 32))).shape, layer.weight.shape
        ((8, 16, 16, 16), (16, 3, 3, 3))
    """

    _rank = 2


class Conv3D(_Conv):
    """A convolution over depth, height and width. As in other libraries, the filters are not flipped.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The step between windows: one number, or one for each spatial axis.
        padding: The number of zeros added at both ends of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        use_bias: Whether the layer has a bias.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, in_channels, D, H, W) gives (N, channels, ...), with sizes as for `Conv2D`. `weight` is (channels,
        in_channels / groups, *kernel_size). With the layout "NDHWC", the channels of all three come last.
    """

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
    """A transposed convolution over one axis, which usually enlarges its input.

    It computes the input gradient of a `Conv1D` with the same settings.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The factor by which each spatial axis grows.
        padding: The number of results removed from both ends of each spatial axis.
        output_padding: The number of results added at the far end of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        use_bias: Whether the layer has a bias.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, in_channels, W) gives (N, channels, ...). Each new size is `(size - 1) * strides - 2 * padding +
        dilation * (kernel_size - 1) + 1 + output_padding`. `weight` is (in_channels, channels / groups,
        *kernel_size).
    """

    _rank = 1


class Conv2DTranspose(_ConvTranspose):
    """A transposed convolution over height and width, which usually enlarges its input.

    It computes the input gradient of a `Conv2D` with the same settings.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The factor by which each spatial axis grows.
        padding: The number of results removed from both ends of each spatial axis.
        output_padding: The number of results added at the far end of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        use_bias: Whether the layer has a bias.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, in_channels, H, W) gives (N, channels, ...). Each new size is `(size - 1) * strides - 2 * padding
        + dilation * (kernel_size - 1) + 1 + output_padding`. `weight` is (in_channels, channels / groups,
        *kernel_size).
    """

    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    """A transposed convolution over depth, height and width, which usually enlarges its input.

    It computes the input gradient of a `Conv3D` with the same settings.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The factor by which each spatial axis grows.
        padding: The number of results removed from both ends of each spatial axis.
        output_padding: The number of results added at the far end of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        layout: The order of the axes. By default the channels come first, and they may also come last.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        use_bias: Whether the layer has a bias.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, in_channels, D, H, W) gives (N, channels, ...). Each new size is `(size - 1) * strides - 2 *
        padding + dilation * (kernel_size - 1) + 1 + output_padding`. `weight` is (in_channels, channels /
        groups, *kernel_size).
    """

    _rank = 3


class ReflectionPad2D(HybridBlock):
    """Pads height and width with their mirror image. The edge itself is not repeated.

    Args:
        padding: The number of pixels on every side, or eight numbers: before and after each of the four axes.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C, H, W) gives (N, C, H + 2 * padding, W + 2 * padding).
    """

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
    """Enlarges the spatial axes by moving channels into them.

    Args:
        factor: How many times longer they become: one number, or one for each spatial axis.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C * f, W) gives (N, C, W * f).
    """

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """Enlarges the spatial axes by moving channels into them.

    Args:
        factor: How many times longer they become: one number, or one for each spatial axis.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C * f1 * f2, H, W) gives (N, C, H * f1, W * f2).
    """

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """Enlarges the spatial axes by moving channels into them.

    Args:
        factor: How many times longer they become: one number, or one for each spatial axis.
        **kwargs: `prefix` and `params`, as for `Block`.

    Shapes:
        (N, C * f1 * f2 * f3, D, H, W) gives (N, C, D * f1, H * f2, W * f3).
    """

    _rank = 3
