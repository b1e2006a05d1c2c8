"""The Elman, LSTM and GRU cells, dense and convolutional. Their equations are Gluon's."""

from __future__ import annotations

import functools
from typing import Any

from .. import symbol
from ..gluon.rnn._equations import Elman, Equations, GatedRecurrent, LongShortTerm
from ..initializer import LSTMBias
from ._base import BaseRNNCell, RNNParams

_GATE_NAMES = {"rnn": ("",), "lstm": ("_i", "_f", "_c", "_o"), "gru": ("_r", "_z", "_o")}
_LEAKY = functools.partial(symbol.LeakyReLU, act_type="leaky", slope=0.2)


class _Gated(Equations, BaseRNNCell):
    _layout = "NC"

    def __init__(self, num_hidden: int, prefix: str, params: RNNParams | None, **initializers: Any) -> None:
        super().__init__(prefix, params)
        self._num_hidden, self._gate_names = num_hidden, _GATE_NAMES[self._kind]
        self._shape: tuple[int, ...] = (0, num_hidden)
        self._iW, self._iB, self._hW, self._hB = (
            self.params.get(name, init=initializers.get(name))
            for name in ("i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias")
        )

    @property
    def state_info(self) -> list[Any]:
        return [{"shape": self._shape, "__layout__": self._layout} for _ in range(self._state_count)]

    def _activate(self, F: Any, x: Any, activation: Any) -> Any:
        return self._get_activation(x, activation)

    def _affine(self, source: str, x: Any, weight: Any, bias: Any, name: str) -> Any:
        return symbol.FullyConnected(x, weight, bias, num_hidden=self._gates * self._num_hidden, name=name)

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        self._counter += 1
        step = f"{self._prefix}t{self._counter}_"
        i2h = self._affine("i2h", inputs, self._iW, self._iB, name=f"{step}i2h")
        h2h = self._affine("h2h", states[0], self._hW, self._hB, name=f"{step}h2h")
        new = self._step(symbol, i2h, h2h, states)
        for state, name in zip(new, ("out", "state")):  # Programs find these among the graph's internals.
            state._node.name = step + name
        return new[0], new


class RNNCell(Elman, _Gated):
    """`h = activation(i2h(x) + h2h(h))`."""

    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, prefix, params)
        self._activation = activation


class LSTMCell(LongShortTerm, _Gated):
    """Long short-term memory. The states are the output and the memory."""

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(num_hidden, prefix, params, i2h_bias=LSTMBias(forget_bias))


class GRUCell(GatedRecurrent, _Gated):
    """A gated recurrent unit."""

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__(num_hidden, prefix, params)


class _Convolutional(_Gated):
    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_hidden: int,
        h2h_kernel: tuple[int, int] = (3, 3),
        h2h_dilate: tuple[int, int] = (1, 1),
        i2h_kernel: tuple[int, int] = (3, 3),
        i2h_stride: tuple[int, int] = (1, 1),
        i2h_pad: tuple[int, int] = (1, 1),
        i2h_dilate: tuple[int, int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        """`input_shape` is that of a batch at one step. `h2h_kernel` is odd, so the state keeps its size."""
        if not all(size % 2 for size in h2h_kernel):
            raise ValueError(f"expected odd sizes for h2h_kernel, but got {h2h_kernel}")
        super().__init__(
            num_hidden,
            f"Conv{self._kind.upper()}_" if prefix is None else prefix,
            params,
            i2h_weight=i2h_weight_initializer,
            h2h_weight=h2h_weight_initializer,
            i2h_bias=i2h_bias_initializer,
            h2h_bias=h2h_bias_initializer,
        )
        self._activation, self._layout, self._channel_axis = activation, conv_layout, conv_layout.find("C")
        margin = tuple(size // 2 * step for size, step in zip(h2h_kernel, h2h_dilate))
        self._windows: dict[str, Any] = {
            "i2h": {"kernel": i2h_kernel, "dilate": i2h_dilate, "pad": i2h_pad, "stride": i2h_stride},
            "h2h": {"kernel": h2h_kernel, "dilate": h2h_dilate, "pad": margin},
        }
        sizes = list(
            self._affine("i2h", symbol.var("data", shape=input_shape), None, None, name="probe").shape
        )
        sizes[0], sizes[self._channel_axis] = 0, num_hidden
        self._shape = tuple(sizes)

    def _affine(self, source: str, x: Any, weight: Any, bias: Any, name: str) -> Any:
        filters, window = self._gates * self._num_hidden, self._windows[source]
        return symbol.Convolution(
            x, weight, bias, num_filter=filters, layout=self._layout, name=name, **window
        )


class ConvRNNCell(Elman, _Convolutional):
    """`RNNCell` with convolutions over height and width."""


class ConvLSTMCell(LongShortTerm, _Convolutional):
    """`LSTMCell` with convolutions over height and width."""


class ConvGRUCell(GatedRecurrent, _Convolutional):
    """`GRUCell` with convolutions over height and width."""
