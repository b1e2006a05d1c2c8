"""The Elman, LSTM and GRU cells."""

from __future__ import annotations

from typing import Any

from ._base import HybridRecurrentCell, placeholder
from ._equations import Elman, Equations, GatedRecurrent, LongShortTerm


class Gated(Equations, HybridRecurrentCell):
    i2h_weight: Any
    h2h_weight: Any

    def _add(self, **parameters: tuple[tuple[int, ...], Any]) -> None:
        for name, (shape, init) in parameters.items():
            setattr(self, name, self.params.get(name, shape=shape, init=init, allow_deferred_init=True))

    def _affine(self, F: Any, name: str, x: Any, weight: Any, bias: Any) -> Any:
        raise NotImplementedError

    def _output_like(self, x: Any) -> Any:
        return placeholder(self.state_info(1)[0]["shape"])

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

    def _infer_in_stack(self, i: int | None, x: Any, is_bidirect: bool = False) -> None:
        below = (self._projection_size or self._hidden_size) * (1 + bool(is_bidirect))
        self.i2h_weight.shape = self._gates * self._hidden_size, below if i else int(x.shape[-1])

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
    """One step of an Elman network: `h = activation(i2h(x) + h2h(h))`, where both are dense layers.

    Args:
        hidden_size: The number of units.
        activation: The name of a function, as for `Activation`, or a block.
        i2h_weight_initializer: The initializer of the weight on the input. None takes the one given to
            `initialize`.
        h2h_weight_initializer: The same, for the weight on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        input_size: The number of input features. With 0 it is taken from the first call.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        `cell(x, [h])` returns `(h, [h])`. `x` is (N, input_size), and `h` is (N, hidden_size).
    """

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
    """One step of a long short-term memory.

    `i2h(x) + h2h(h)` is split into four parts, in the order `i, f, g, o`. Then `c = sigmoid(f) * c +
    sigmoid(i) * tanh(g)`, and `h = sigmoid(o) * tanh(c)`.

    Args:
        hidden_size: The number of units.
        i2h_weight_initializer: The initializer of the weight on the input. None takes the one given to
            `initialize`.
        h2h_weight_initializer: The same, for the weight on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        input_size: The number of input features. With 0 it is taken from the first call.
        prefix: As for `Block`.
        params: As for `Block`.
        activation: The function that the formulas show as `tanh`: a name, as for `Activation`, or a block.
        recurrent_activation: The function that they show as `sigmoid`.

    Shapes:
        `cell(x, [h, c])` returns `(h, [h, c])`. `x` is (N, input_size), and `h` and `c` are (N, hidden_size).

    Example:
        >>> cell = gluon.rnn.LSTMCell(8)
        >>> cell.initialize()
        >>> outputs, (h, c) = cell.unroll(5, np.ones((2, 5, 3)), merge_outputs=True)
        >>> outputs.shape, h.shape
        ((2, 5, 8), (2, 8))
    """


class GRUCell(GatedRecurrent, _TwoActivations):
    """One step of a gated recurrent unit, in the variant that cuDNN and PyTorch use.

    `i2h(x)` and `h2h(h)` are each split into three parts, for `r`, `z` and `n` in that order. `r` and `z` are
    the `sigmoid` of the sums of their parts. Then `n = tanh(i2h_n + r * h2h_n)`, and `h = (1 - z) * n + z *
    h`.

    Args:
        hidden_size: The number of units.
        i2h_weight_initializer: The initializer of the weight on the input. None takes the one given to
            `initialize`.
        h2h_weight_initializer: The same, for the weight on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        input_size: The number of input features. With 0 it is taken from the first call.
        prefix: As for `Block`.
        params: As for `Block`.
        activation: The function that the formulas show as `tanh`: a name, as for `Activation`, or a block.
        recurrent_activation: The function that they show as `sigmoid`.

    Shapes:
        `cell(x, [h])` returns `(h, [h])`. `x` is (N, input_size), and `h` is (N, hidden_size).
    """


class LSTMPCell(LongShortTerm, _Dense):
    """An `LSTMCell` whose output is multiplied by one more matrix, usually to make it smaller.

    Args:
        hidden_size: The number of units in the memory, `c`.
        projection_size: The number of units in the output, `h`.
        i2h_weight_initializer: The initializer of the weight on the input. None takes the one given to
            `initialize`.
        h2h_weight_initializer: The same, for the weight on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        h2r_weight_initializer: The initializer of the projection. None takes the one given to `initialize`.
        input_size: The number of input features. With 0 it is taken from the first call.
        prefix: As for `Block`.
        params: As for `Block`.

    Shapes:
        `cell(x, [h, c])` returns `(h, [h, c])`. `x` is (N, input_size), `h` is (N, projection_size), and `c`
        is (N, hidden_size).
    """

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
