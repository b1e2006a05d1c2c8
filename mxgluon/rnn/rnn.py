"""Checkpoints with one array for each gate, which fused and plain cells both load."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import model
from ..callback import _every
from ._base import Arrays, BaseRNNCell
from ._combined import _Wrapper

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "save_rnn_checkpoint"]


def _as_one(cells: Any) -> BaseRNNCell:
    return cells if isinstance(cells, BaseRNNCell) else _Wrapper(*cells)


def save_rnn_checkpoint(
    cells: Any, prefix: str, epoch: int, symbol: Any, arg_params: Arrays, aux_params: Arrays
) -> None:
    """`model.save_checkpoint`, after `unpack_weights` of a cell or of each in a list."""
    model.save_checkpoint(prefix, epoch, symbol, _as_one(cells).unpack_weights(arg_params), aux_params)


def load_rnn_checkpoint(cells: Any, prefix: str, epoch: int) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """`model.load_checkpoint`, and then `pack_weights` of a cell or of each in a list."""
    symbol, arg_params, aux_params = model.load_checkpoint(prefix, epoch)
    return symbol, _as_one(cells).pack_weights(arg_params), aux_params


def do_rnn_checkpoint(cells: Any, prefix: str, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that calls `save_rnn_checkpoint` every `period` epochs."""
    return _every(period, lambda *checkpoint: save_rnn_checkpoint(cells, prefix, *checkpoint))
