"""An optimizer together with the state that it keeps for each weight."""

from __future__ import annotations

from typing import Any

from .._core.engine import Array, Context, map_leaves
from .._core.engine.tracing.tracer import FLAVOURS
from . import _state_file
from .optimizer import Optimizer

__all__ = ["Updater", "get_updater"]


class Updater:
    """Called as `updater(index, grad, weight)`, with single values or lists, it updates in place."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        # False for a state that is loaded, but not yet on its device.
        self.states_synced: dict[Any, bool] = {}

    def _state(self, index: Any, weight: Any) -> Any:
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif not self.states_synced.get(index, True):
            like_weight = map_leaves(
                lambda x: x._alias(FLAVOURS[weight._numpy][0], True) if isinstance(x, Array) else x,
                self.states[index],
            )
            self.states[index] = self.sync_state_context(like_weight, weight.context)
        self.states_synced[index] = True
        return self.states[index]

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if isinstance(index, (list, tuple)):
            for one in zip(index, grad, weight, strict=True):
                self(*one)
        else:
            self.optimizer.update_multi_precision(index, weight, grad, self._state(index, weight))

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """The state, with its arrays on `context`."""
        return map_leaves(lambda x: x.as_in_context(context) if hasattr(x, "as_in_context") else x, state)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states and counts as bytes; with `dump_optimizer`, also settings and schedule."""
        return _state_file.encode(self.states, self.optimizer, dump_optimizer)

    def set_states(self, states: bytes) -> None:
        """Takes over what `get_states` gave. On an error nothing has changed."""
        self._restore(_state_file.decode(states, "the states"))

    def _restore(self, saved: _state_file.Saved) -> None:
        saved.restore_settings(self.optimizer)
        self.states, self.states_synced = saved.states, dict.fromkeys(saved.states, False)


def get_updater(optimizer: Optimizer) -> Updater:
    """An `Updater` for the optimizer."""
    return Updater(optimizer)
