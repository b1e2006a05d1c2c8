"""Cells whose affine maps are convolutions, so that their states are feature maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..nn._window import Sizes, layout_of, per_axis
from ._cells import Gated
from ._equations import Elman, GatedRecurrent, LongShortTerm


class _Convolutional(Gated):
    _rank: int

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes = 0,
        i2h_dilate: Sizes = 1,
        h2h_dilate: Sizes = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._activation, self._layout = activation, layout_of(conv_layout, self._rank)
        first, filters = self._layout[1] == "C", self._gates * hidden_channels
        self._channel_axis = 1 if first else -1
        given = {"i2h": (i2h_kernel, i2h_dilate), "h2h": (h2h_kernel, h2h_dilate)}
        self._windows = {
            name: {
                key: per_axis(f"{name}_{key}", x, self._rank) for key, x in zip(("kernel", "dilate"), sizes)
            }
            for name, sizes in given.items()
        }
        i2h, h2h = self._windows.values()
        if not all(size % 2 for size in h2h["kernel"]):
            raise ValueError(f"expected odd sizes for h2h_kernel, but got {h2h_kernel}")
        i2h["pad"] = per_axis("i2h_pad", i2h_pad, self._rank)
        h2h["pad"] = tuple(size // 2 * dilation for size, dilation in zip(h2h["kernel"], h2h["dilate"]))
        shape = per_axis("input_shape", input_shape, self._rank + 1)
        self._in_channels, extents = (shape[0], shape[1:]) if first else (shape[-1], shape[:-1])
        extents = tuple(
            n + 2 * pad - (size - 1) * dilation for n, size, dilation, pad in zip(extents, *i2h.values())
        )

        def with_channels(channels: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
            return (channels, *sizes) if first else (*sizes, channels)

        self._filters, self._state_shape = filters, with_channels(hidden_channels, extents)
        self._add(
            i2h_weight=((filters, *with_channels(self._in_channels, i2h["kernel"])), i2h_weight_initializer),
            h2h_weight=((filters, *with_channels(hidden_channels, h2h["kernel"])), h2h_weight_initializer),
            i2h_bias=((filters,), i2h_bias_initializer),
            h2h_bias=((filters,), h2h_bias_initializer),
        )

    def _alias(self) -> str:
        return f"conv_{self._kind}"

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [
            {"shape": (batch_size, *self._state_shape), "__layout__": self._layout}
            for _ in range(self._state_count)
        ]

    def _affine(self, F: Any, name: str, x: Any, weight: Any, bias: Any) -> Any:
        return F.Convolution(
            x, weight, bias, num_filter=self._filters, layout=self._layout, **self._windows[name]
        )

    def __repr__(self) -> str:
        channels = f"{self._in_channels} -> {self._filters}"
        return f"{type(self).__name__}({channels}, {self._activation}, {self._layout})"


class Conv1DRNNCell(Elman, _Convolutional):
    """An `RNNCell` that has convolutions over one axis in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 1


class Conv2DRNNCell(Elman, _Convolutional):
    """An `RNNCell` that has convolutions over height and width in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 2


class Conv3DRNNCell(Elman, _Convolutional):
    """An `RNNCell` that has convolutions over depth, height and width in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 3


class Conv1DLSTMCell(LongShortTerm, _Convolutional):
    """An `LSTMCell` that has convolutions over one axis in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 1


class Conv2DLSTMCell(LongShortTerm, _Convolutional):
    """An `LSTMCell` that has convolutions over height and width in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 2


class Conv3DLSTMCell(LongShortTerm, _Convolutional):
    """An `LSTMCell` that has convolutions over depth, height and width in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 3


class Conv1DGRUCell(GatedRecurrent, _Convolutional):
    """A `GRUCell` that has convolutions over one axis in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 1


class Conv2DGRUCell(GatedRecurrent, _Convolutional):
    """A `GRUCell` that has convolutions over height and width in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 2


class Conv3DGRUCell(GatedRecurrent, _Convolutional):
    """A `GRUCell` that has convolutions over depth, height and width in place of dense layers.

    Args:
        input_shape: The shape of one sample at one step, with its channels.
        hidden_channels: The number of channels in the output and the states.
        i2h_kernel: The size of the filters on the input: one number, or one for each spatial axis.
        h2h_kernel: The same for the previous output. It must be odd, so that the state keeps its size.
        i2h_pad: The zeros added at both ends of each spatial axis of the input.
        i2h_dilate: The distance between the taps of the filters on the input.
        h2h_dilate: The same, for the filters on the previous output.
        i2h_weight_initializer: The initializer of the input's filters. None takes that of `initialize`.
        h2h_weight_initializer: The same, for the filters on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        conv_layout: The order of the axes, as for a convolution. By default the channels come first.
        activation: The function in place of `tanh`: a name, as for `Activation`, or a block.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        The input is (N, *input_shape). The output and the states have `hidden_channels`, and the spatial
        sizes that the convolution of the input gives.
    """

    _rank = 3
