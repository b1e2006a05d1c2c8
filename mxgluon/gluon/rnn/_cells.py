"""The Elman, LSTM and GRU cells."""

from __future__ import annotations

from typing import Any

from ._base import HybridRecurrentCell
from ._equations import Elman, Equations, GatedRecurrent, LongShortTerm


class Gated(Equations, HybridRecurrentCell):
    i2h_weight: Any
    h2h_weight: Any

    def _add(self, **parameters: tuple[tuple[int, ...], Any]) -> None:
        for name, (shape, init) in parameters.items():
            setattr(self, name, self.params.get(name, shape=shape, init=init, allow_deferred_init=True))

    def _affine(self, F: Any, name: str, x: Any, weight: Any, bias: Any) -> Any:
        raise NotImplementedError

    def _activate(self, F: Any, x: Any, activation: Any) -> Any:
        return self._get_activation(F, x, activation)

    def _advance(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> list[Any]:
        if not isinstance(states, (list, tuple)) or len(states) != self._state_count:
            raise ValueError(
                f"{type(self).__name__} expects a list of {self._state_count} state(s), as from begin_state"
            )
        i2h = self._affine(F, "i2h", inputs, i2h_weight, i2h_bias)
        return self._step(F, i2h, self._affine(F, "h2h", states[0], h2h_weight, h2h_bias), states)

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, *weights: Any, **named: Any
    ) -> tuple[Any, list[Any]]:
        states = self._advance(F, inputs, states, *weights, **named)
        return self._named_as_output(F, states[0]), states


class _Dense(Gated):
    _projection_size = 0

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        """`hidden_size` units. `input_size` is learnt from the first input if it is left out."""
        super().__init__(prefix, params)
        self._hidden_size, self._input_size, rows = hidden_size, input_size, self._gates * hidden_size
        self._add(
            i2h_weight=((rows, input_size), i2h_weight_initializer),
            h2h_weight=((rows, self._projection_size or hidden_size), h2h_weight_initializer),
            i2h_bias=((rows,), i2h_bias_initializer),
            h2h_bias=((rows,), h2h_bias_initializer),
        )

    def _alias(self) -> str:
        return self._kind + "p" * bool(self._projection_size)

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        sizes = self._projection_size or self._hidden_size, self._hidden_size
        return [{"shape": (batch_size, size), "__layout__": "NC"} for size in sizes[: self._state_count]]

    def _affine(self, F: Any, name: str, x: Any, weight: Any, bias: Any) -> Any:
        return F.FullyConnected(x, weight, bias, num_hidden=self._gates * self._hidden_size)

    def __repr__(self) -> str:
        rows, inputs = self.i2h_weight.shape
        rest = (
            f" -> {self._projection_size}"
            if self._projection_size
            else f", {self._activation}" * (self._gates == 1)
        )
        return f"{type(self).__name__}({inputs or None} -> {rows}{rest})"


class _TwoActivations(_Dense):
    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        super().__init__(hidden_size, *initializers, input_size, prefix, params)
        self._activation, self._recurrent_activation = activation, recurrent_activation


class RNNCell(Elman, _Dense):
    """`h = activation(i2h(x) + h2h(h))`."""

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        super().__init__(hidden_size, *initializers, input_size, prefix, params)
        self._activation = activation


class LSTMCell(LongShortTerm, _TwoActivations):
    """Long short-term memory.

    The states are the output and the memory; the gates are input, forget, cell, output.
    """


class GRUCell(GatedRecurrent, _TwoActivations):
    """A gated recurrent unit. The gates are reset, update and new, and the reset applies after `h2h`."""


class LSTMPCell(LongShortTerm, _Dense):
    """An LSTM cell whose output is projected down to `projection_size`."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        self._projection_size = projection_size
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        super().__init__(hidden_size, *initializers, input_size, prefix, params)
        self._add(h2r_weight=((projection_size, hidden_size), h2r_weight_initializer))

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, h2r_weight: Any, **weights: Any) -> Any:  # type: ignore[override]
        output, memory = self._advance(F, inputs, states, **weights)
        output = F.FullyConnected(output, h2r_weight, num_hidden=self._projection_size, no_bias=True)
        return self._named_as_output(F, output), [output, memory]
