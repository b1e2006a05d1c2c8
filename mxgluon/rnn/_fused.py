"""`FusedRNNCell`: layers that run in the operator `RNN`, with all their weights in one vector."""

from __future__ import annotations

import functools
from typing import Any

from .. import ndarray, symbol
from .._core.ops.recurrent import packed_shapes, unpacked
from ..initializer import FusedRNN
from ._base import Arrays, BaseRNNCell, RNNParams, in_form, time_axis
from ._cells import GRUCell, LSTMCell, RNNCell
from ._combined import BidirectionalCell, DropoutCell, SequentialRNNCell


class FusedRNNCell(BaseRNNCell):
    """Layers in the `mode` "lstm", "gru", "rnn_tanh" or "rnn_relu", with `dropout` between them.

    It can only be unrolled, and gives the last states only with `get_next_state`. Its unpacked weights are
    those of `unfuse()`, so either loads the other's checkpoints.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._sides = "lr" if bidirectional else "l"
        self._dropout, self._get_next_state = dropout, get_next_state
        init = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=init)

    @property
    def state_info(self) -> list[Any]:
        shape = len(self._sides) * self._num_layers, 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(1 + (self._mode == "lstm"))]

    def unfuse(self) -> SequentialRNNCell:
        """The same network as a stack of cells, which can also take single steps."""
        elman = functools.partial(RNNCell, activation=self._mode.removeprefix("rnn_"))
        kind: Any = {"lstm": LSTMCell, "gru": GRUCell}.get(self._mode, elman)
        stack = SequentialRNNCell()
        for layer in range(self._num_layers):
            if layer and self._dropout > 0:
                stack.add(DropoutCell(self._dropout))
            left, *right = (kind(self._num_hidden, prefix=f"{self._prefix}{x}{layer}_") for x in self._sides)
            stack.add(
                BidirectionalCell(left, right[0], None, f"{self._prefix}bi_l{layer}_") if right else left
            )
        return stack

    @property
    def _layers(self) -> tuple[int, int, bool, str]:
        return self._num_hidden, self._num_layers, len(self._sides) == 2, self._mode

    def unpack_weights(self, args: Arrays) -> dict[str, Any]:
        result = dict(args)
        parts = unpacked(result.pop(self._parameter.name), *self._layers)
        return self.unfuse().unpack_weights(result | {self._prefix + name: x for name, x in parts.items()})

    def pack_weights(self, args: Arrays) -> dict[str, Any]:
        result = self.unfuse().pack_weights(args)
        parts = [result.pop(self._prefix + name).reshape(-1) for name in packed_shapes(0, *self._layers)]
        return result | {self._parameter.name: ndarray.concat(*parts, dim=0)}

    def _unroll(self, length: int, inputs: Any, states: Any, layout: str) -> tuple[Any, list[Any]]:
        def swapped(x: Any) -> Any:
            return symbol.swapaxes(x, 0, 1) if time_axis(layout) else x

        outputs, *last = symbol.RNN(
            swapped(in_form(inputs, length, layout, True)),
            self._parameter,
            **dict(zip(("state", "state_cell"), states)),
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=len(self._sides) == 2,
            mode=self._mode,
            p=self._dropout,
            state_outputs=self._get_next_state,
            name=f"{self._prefix}rnn",
        )
        for state in last:  # for a module that joins the outputs of several devices
            state._set_attr(__layout__="LNC")
        return swapped(outputs), last
