"""The steps of Elman, LSTM and GRU cells, from two affine maps: "i2h" of the input, "h2h" of a state.

Dense and convolutional cells share these, in Gluon and in `mx.rnn`.
"""

from __future__ import annotations

from typing import Any


class Equations:
    _kind: str
    _gates: int
    _state_count = 1
    _channel_axis = -1
    _activation: Any = "tanh"
    _recurrent_activation: Any = "sigmoid"

    def _activate(self, F: Any, x: Any, activation: Any) -> Any:
        raise NotImplementedError

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        """The new states, of which the first is the output."""
        raise NotImplementedError

    def _split(self, F: Any, gates: Any) -> Any:
        return F.split(gates, num_outputs=self._gates, axis=self._channel_axis)


class Elman(Equations):
    _kind, _gates = "rnn", 1

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        return [self._activate(F, i2h + h2h, self._activation)]


class LongShortTerm(Equations):
    _kind, _gates, _state_count = "lstm", 4, 2

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        write, keep, candidate, read = self._split(F, i2h + h2h)
        write, keep, read = (self._activate(F, x, self._recurrent_activation) for x in (write, keep, read))
        memory = keep * states[1] + write * self._activate(F, candidate, self._activation)
        return [read * self._activate(F, memory, self._activation), memory]


class GatedRecurrent(Equations):
    _kind, _gates = "gru", 3

    def _step(self, F: Any, i2h: Any, h2h: Any, states: Any) -> list[Any]:
        new, old = self._split(F, i2h), self._split(F, h2h)
        reset, keep = (self._activate(F, new[i] + old[i], self._recurrent_activation) for i in (0, 1))
        candidate = self._activate(F, new[2] + reset * old[2], self._activation)
        return [(1 - keep) * candidate + keep * states[0]]
