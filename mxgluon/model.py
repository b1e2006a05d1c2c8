"""Checkpoints: a symbol file, `prefix-symbol.json`, and for each epoch a file of arrays,
`prefix-0000.params`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from . import ndarray, symbol
from ._core.formats.arrays import FormatError

__all__ = ["load_checkpoint", "load_params", "save_checkpoint"]

_Prefix = str | os.PathLike[str]


def _params_path(prefix: _Prefix, epoch: int) -> str:
    return f"{os.fspath(prefix)}-{epoch:04d}.params"


def save_checkpoint(
    prefix: _Prefix,
    epoch: int,
    symbol: symbol.Symbol | None,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    remove_amp_cast: bool = True,
) -> None:
    """Writes the arguments and auxiliary states of an epoch, and the symbol unless it is None."""
    arrays = {f"arg:{name}": x for name, x in arg_params.items()} | {
        f"aux:{name}": x for name, x in aux_params.items()
    }
    ndarray.save(_params_path(prefix, epoch), arrays)
    if symbol is not None:
        symbol.save(f"{os.fspath(prefix)}-symbol.json")


def load_params(prefix: _Prefix, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments and the auxiliary states of an epoch, each by name."""
    path = _params_path(prefix, epoch)
    arrays = ndarray.load(path) or {}
    if not isinstance(arrays, dict) or not all(name.startswith(("arg:", "aux:")) for name in arrays):
        raise FormatError(
            f'cannot read {path} as a checkpoint: its arrays\' names do not start with "arg:" or "aux:"'
        )
    args, states = (
        {name[4:]: x for name, x in arrays.items() if name.startswith(kind)} for kind in ("arg:", "aux:")
    )
    return args, states


def load_checkpoint(prefix: _Prefix, epoch: int) -> tuple[symbol.Symbol, dict[str, Any], dict[str, Any]]:
    """The symbol, and the arguments and auxiliary states of an epoch."""
    return symbol.load(f"{os.fspath(prefix)}-symbol.json"), *load_params(prefix, epoch)
