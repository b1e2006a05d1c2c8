"""Deformable convolutions."""

from __future__ import annotations

import math
from typing import Any

from ..block import HybridBlock
from ._window import Sizes, per_axis
from .activations import Activation

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class DeformableConvolution(HybridBlock):
    """A `Conv2D` whose taps are displaced by learnt offsets.

    A second convolution computes the offsets from the same input. Values between pixels are interpolated.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The step between windows: one number, or one for each spatial axis.
        padding: The number of zeros added at both ends of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        num_deformable_group: The input channels are split into this many groups, each with its own offsets.
        layout: Only "NCHW" is supported.
        use_bias: Whether the layer has a bias.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        offset_weight_initializer: The initializer of the weight that computes the offsets.
        offset_bias_initializer: The initializer of their bias.
        offset_use_bias: Whether the offsets have a bias.
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.

    Shapes:
        (N, in_channels, H, W) gives (N, channels, H', W'), with sizes as for `Conv2D`.
    """

    _maps_per_tap = 2

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        if layout != "NCHW":
            raise ValueError(f"expected the layout NCHW, but got {layout!r}")
        super().__init__(prefix, params)
        sizes = {"kernel": kernel_size, "stride": strides, "pad": padding, "dilate": dilation}
        window: dict[str, Any] = {key: per_axis(key, given, 2) for key, given in sizes.items()}
        self._taps = math.prod(window["kernel"]) * num_deformable_group
        maps = self._taps * self._maps_per_tap
        self._offset_settings = {
            **window,
            "num_group": groups,
            "num_filter": maps,
            "no_bias": not offset_use_bias,
        }
        self._kwargs = {
            **window,
            "num_group": groups,
            "num_filter": channels,
            "no_bias": not use_bias,
            "num_deformable_group": num_deformable_group,
        }
        for name, filters, weight_init, bias_init, has_bias in (
            ("offset", maps, offset_weight_initializer, offset_bias_initializer, offset_use_bias),
            ("deformable_conv", channels, weight_initializer, bias_initializer, use_bias),
        ):
            shape = filters, in_channels // groups, *window["kernel"]
            weight = self.params.get(
                f"{name}_weight", shape=shape, init=weight_init, allow_deferred_init=True
            )
            setattr(self, f"{name}_weight", weight)
            setattr(
                self,
                f"{name}_bias",
                self.params.get(f"{name}_bias", shape=filters, init=bias_init) if has_bias else None,
            )
        with self.name_scope():
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")

    def _alias(self) -> str:
        return "deformable_conv"

    def _deform(self, F: Any, x: Any, maps: Any, weight: Any, bias: Any) -> Any:
        return F.contrib.DeformableConvolution(x, maps, weight, bias, name="fwd", **self._kwargs)

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        maps = F.Convolution(x, offset_weight, offset_bias, **self._offset_settings)
        y = self._deform(F, x, maps, deformable_conv_weight, deformable_conv_bias)
        return y if self.act is None else self.act(y)


class ModulatedDeformableConvolution(DeformableConvolution):
    """A `DeformableConvolution` that also computes a factor between 0 and 2 for each tap.

    Args:
        channels: The number of output channels.
        kernel_size: The size of each filter: one number, or one for each spatial axis.
        strides: The step between windows: one number, or one for each spatial axis.
        padding: The number of zeros added at both ends of each spatial axis.
        dilation: The distance between a filter's taps.
        groups: The channels are split into this many groups, and each output sees only its own group of
            inputs.
        num_deformable_group: The input channels are split into this many groups, each with its own offsets.
        layout: Only "NCHW" is supported.
        use_bias: Whether the layer has a bias.
        in_channels: The number of input channels. With 0 it is taken from the first call.
        activation: The name of a function to apply to the result, as for `Activation`. None applies none.
        weight_initializer: The initializer of the weight, or its name. None takes the one given to
            `initialize`.
        bias_initializer: The initializer of the bias, or its name.
        offset_weight_initializer: The initializer of the weight that computes the offsets.
        offset_bias_initializer: The initializer of their bias.
        offset_use_bias: Whether the offsets have a bias.
        prefix: The start of the parameters' names. See `Block`.
        params: Parameters to share. See `Block`.

    Shapes:
        (N, in_channels, H, W) gives (N, channels, H', W'), with sizes as for `Conv2D`.
    """

    _maps_per_tap = 3

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _deform(self, F: Any, x: Any, maps: Any, weight: Any, bias: Any) -> Any:
        offsets = F.slice_axis(maps, axis=1, begin=0, end=2 * self._taps)
        mask = F.sigmoid(F.slice_axis(maps, axis=1, begin=2 * self._taps, end=None)) * 2
        return F.contrib.ModulatedDeformableConvolution(
            x, offsets, mask, weight, bias, name="fwd", **self._kwargs
        )
