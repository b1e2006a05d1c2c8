"""Recurrent layers that run a whole sequence in one operator."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._core.engine import Pending
from ..._core.errors import ShapeError
from .._parameters.joined import Joined
from ..block import HybridBlock
from ._base import new_states
from ._cells import GRUCell, LSTMCell, LSTMPCell, RNNCell
from ._combined import BidirectionalCell, HybridSequentialRNNCell
from ._modifiers import DropoutCell

__all__ = ["GRU", "LSTM", "RNN"]

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


class _RNNLayer(HybridBlock):
    """What `RNN`, `LSTM` and `GRU` share."""

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        initializers: tuple[Any, ...],
        dtype: Any,
        projection_size: int | None = None,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        if layout not in ("TNC", "NTC"):
            raise ValueError(f"expected the layout TNC or NTC, but got {layout!r}")
        super().__init__(**kwargs)
        self._mode, self._hidden_size, self._num_layers, self._layout = mode, hidden_size, num_layers, layout
        self._dropout, self._dir = dropout, 1 + bool(bidirectional)
        self._input_size, self._dtype = input_size, dtype
        self._projection_size, self._use_sequence_length = projection_size or None, use_sequence_length
        self._clipping: dict[str, Any] = {}
        rows, width = _GATES[mode] * hidden_size, projection_size or hidden_size
        for layer in range(num_layers):
            shapes = {
                "i2h_weight": (rows, width * self._dir if layer else input_size),
                "h2h_weight": (rows, width),
                "i2h_bias": (rows,),
                "h2h_bias": (rows,),
                **({"h2r_weight": (width, hidden_size)} if projection_size else {}),
            }
            for direction in "lr"[: self._dir]:
                for (part, shape), init in zip(shapes.items(), initializers):
                    name = f"{direction}{layer}_{part}"
                    settings = {"shape": shape, "init": init, "dtype": dtype, "allow_deferred_init": True}
                    setattr(self, name, self.params.get(name, **settings))

    def _saved_name(self, attribute: str) -> str:
        # MXNet's files name these as the parameters of a stack of cells.
        match = re.fullmatch(r"([lr])(\d+)_(.+)", attribute)
        if match is None:
            return attribute
        side, layer, part = match.groups()
        return f"_unfused.{layer}.{side}_cell.{part}" if self._dir == 2 else f"_unfused.{layer}.{part}"

    @property
    def rnn_param(self) -> Joined:
        """All parameters as MXNet 2.0's one vector, with `shape`, `data`, `grad` and `set_data`."""
        names = [name for name in self._reg_params if re.fullmatch(r"[lr]\d+_.2._(weight|bias)", name)]
        names.sort(key=lambda name: name.endswith("bias"))
        return Joined("rnn_param", {self._saved_name(name): self._reg_params[name] for name in names})

    def _joined_params(self) -> list[Joined]:
        return [self.rnn_param]

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """The "shape", "dtype" and "__layout__" of each state."""
        sizes = [self._projection_size or self._hidden_size] + [self._hidden_size] * (self._mode == "lstm")
        rows = self._num_layers * self._dir
        return [
            {"shape": (rows, batch_size, size), "__layout__": "LNC", "dtype": self._dtype} for size in sizes
        ]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        """The states before the first step: `func(shape=..., **kwargs)`, by default zeros."""
        return new_states(self.state_info(batch_size), self.prefix, func, kwargs)

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any = None, sequence_length: Any = None, **weights: Any
    ) -> Any:
        if self._use_sequence_length != (sequence_length is not None):
            raise ValueError(
                "expected a sequence_length exactly if the layer was made with use_sequence_length=True"
            )
        for name, weight in weights.items():
            if isinstance(weight, Pending):
                if inputs.ndim != 3:
                    raise ShapeError(
                        f"expected data in the layout {self._layout}, but got the shape {inputs.shape}"
                    )
                weights[name] = weight.resolve((-1, int(inputs.shape[2])))
        outputs, *last = F._internal._rnn_layers(
            F.swapaxes(inputs, 0, 1) if self._layout == "NTC" else inputs,
            list(weights.values()),
            states if states is None or isinstance(states, (list, tuple)) else [states],
            sequence_length,
            state_size=self._hidden_size,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            mode=self._mode,
            dropout=self._dropout,
            projection_size=self._projection_size,
            **self._clipping,
        )
        outputs = F.swapaxes(outputs, 0, 1) if self._layout == "NTC" else outputs
        return outputs if states is None else (outputs, last)

    def _unfuse(self) -> HybridSequentialRNNCell:
        """The same network, with the same parameters, as a stack of cells."""
        kind: Any = {"lstm": LSTMCell, "gru": GRUCell}.get(
            self._mode, partial(RNNCell, activation=self._mode[4:])
        )
        if self._projection_size:
            kind = partial(LSTMPCell, projection_size=self._projection_size)
        stack = HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout:
                    stack.add(DropoutCell(self._dropout))
                cells = [kind(self._hidden_size, prefix=f"{side}{layer}_") for side in "lr"[: self._dir]]
                stack.add(BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack

    def __repr__(self) -> str:
        parts = [f"{self._reg_params['l0_i2h_weight'].shape[1] or None} -> {self._hidden_size}", self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers != 1)
        parts += [f"dropout={self._dropout}"] * bool(self._dropout) + ["bidirectional"] * (self._dir == 2)
        return f"{type(self).__name__}({', '.join(parts)})"


class RNN(_RNNLayer):
    """Layers of Elman's recurrence, over a whole sequence. `RNNCell` has the formula.

    Args:
        hidden_size: The number of units in each layer and direction.
        num_layers: The number of layers. Each takes the outputs of the one below.
        layout: "TNC" for inputs of (time, batch, features), or "NTC" for (batch, time, features).
        dropout: The rate of dropout between layers.
        bidirectional: Whether each layer also runs backwards in time. The two outputs are joined.
        input_size: The number of input features. With 0 it is taken from the first call.
        i2h_weight_initializer: The initializer of the weight on the input. None takes the one given to
            `initialize`.
        h2h_weight_initializer: The same, for the weight on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        dtype: The element type of the parameters and states.
        activation: "relu" or "tanh".
        **kwargs: `prefix` and `params`, as for `Block`. With `use_sequence_length=True`, each call also takes
            `sequence_length`, the number of valid steps of each sample.

    Shapes:
        `layer(x)` returns the outputs of the last layer, in the layout of `x`, with `directions *
        hidden_size` features. `layer(x, states)` returns those and the last states. Each state is (num_layers
        * directions, batch, hidden_size). `begin_state(batch)` makes the first ones.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ValueError(f"expected the activation relu or tanh, but got {activation!r}")
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        super().__init__(
            f"rnn_{activation}",
            hidden_size,
            num_layers,
            layout,
            dropout,
            bidirectional,
            input_size,
            initializers,
            dtype,
            **kwargs,
        )


class LSTM(_RNNLayer):
    """Layers of long short-term memory, over a whole sequence. `LSTMCell` has the formulas.

    There are two states: the output `h`, and the memory `c`.

    Args:
        hidden_size: The number of units in each layer and direction.
        num_layers: The number of layers. Each takes the outputs of the one below.
        layout: "TNC" for inputs of (time, batch, features), or "NTC" for (batch, time, features).
        dropout: The rate of dropout between layers.
        bidirectional: Whether each layer also runs backwards in time. The two outputs are joined.
        input_size: The number of input features. With 0 it is taken from the first call.
        i2h_weight_initializer: The initializer of the weight on the input. None takes the one given to
            `initialize`.
        h2h_weight_initializer: The same, for the weight on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        dtype: The element type of the parameters and states.
        projection_size: If given, `h` is projected to this many units, as in `LSTMPCell`.
        h2r_weight_initializer: The initializer of that projection.
        state_clip_min: If given, the least value of `c`. It needs `state_clip_max` too.
        state_clip_max: If given, the greatest value of `c`.
        state_clip_nan: Whether that clipping also replaces NaN, by the least value.
        **kwargs: `prefix` and `params`, as for `Block`. With `use_sequence_length=True`, each call also takes
            `sequence_length`, the number of valid steps of each sample.

    Shapes:
        `layer(x)` returns the outputs of the last layer, in the layout of `x`, with `directions *
        hidden_size` features. `layer(x, states)` returns those and the last states. Each state is (num_layers
        * directions, batch, hidden_size). `begin_state(batch)` makes the first ones.

    Example:
        >>> layer = gluon.rnn.LSTM(8, num_layers=2, layout="NTC", bidirectional=True)
        >>> layer.initialize()
        >>> outputs, (h, c) = layer(mx.nd.ones((3, 5, 4)), layer.begin_state(3))
        >>> outputs.shape, h.shape
        ((3, 5, 16), (4, 3, 8))
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        super().__init__(
            "lstm",
            hidden_size,
            num_layers,
            layout,
            dropout,
            bidirectional,
            input_size,
            (*initializers, h2r_weight_initializer),
            dtype,
            projection_size,
            **kwargs,
        )
        self._clipping = {
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
        }


class GRU(_RNNLayer):
    """Layers of gated recurrent units, over a whole sequence. `GRUCell` has the formulas.

    Args:
        hidden_size: The number of units in each layer and direction.
        num_layers: The number of layers. Each takes the outputs of the one below.
        layout: "TNC" for inputs of (time, batch, features), or "NTC" for (batch, time, features).
        dropout: The rate of dropout between layers.
        bidirectional: Whether each layer also runs backwards in time. The two outputs are joined.
        input_size: The number of input features. With 0 it is taken from the first call.
        i2h_weight_initializer: The initializer of the weight on the input. None takes the one given to
            `initialize`.
        h2h_weight_initializer: The same, for the weight on the previous output.
        i2h_bias_initializer: The initializer of the bias on the input.
        h2h_bias_initializer: The initializer of the bias on the previous output.
        dtype: The element type of the parameters and states.
        **kwargs: `prefix` and `params`, as for `Block`. With `use_sequence_length=True`, each call also takes
            `sequence_length`, the number of valid steps of each sample.

    Shapes:
        `layer(x)` returns the outputs of the last layer, in the layout of `x`, with `directions *
        hidden_size` features. `layer(x, states)` returns those and the last states. Each state is (num_layers
        * directions, batch, hidden_size). `begin_state(batch)` makes the first ones.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        initializers = (
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
        super().__init__(
            "gru",
            hidden_size,
            num_layers,
            layout,
            dropout,
            bidirectional,
            input_size,
            initializers,
            dtype,
            **kwargs,
        )
