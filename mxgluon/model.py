"""Checkpoints: a symbol file, `prefix-symbol.json`, and for each epoch a file of arrays,
`prefix-0000.params`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import ndarray, symbol
from ._core import absent as _absent
from ._core.formats.files.atomic import check_path, together
from ._core.formats.files.foreign import FormatError

if TYPE_CHECKING:
    from .module._feed_forward import FeedForward

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]
_absent.lend_names(__name__)

_Prefix = str | os.PathLike[str]


def __getattr__(name: str) -> Any:
    if name != "FeedForward":
        return _absent.submodule(__name__, name)
    from .module._feed_forward import FeedForward  # It is built on modules, which import this file.

    return FeedForward


class BatchEndParam(NamedTuple):
    """What a module's loops tell their callbacks. `locals` are the loop's variables."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def _write_params(path: _Prefix, arg_params: Mapping[str, Any], aux_params: Mapping[str, Any]) -> None:
    kinds = {"arg": arg_params, "aux": aux_params}
    ndarray.save(path, {f"{kind}:{name}": x for kind, arrays in kinds.items() for name, x in arrays.items()})


def _params_path(prefix: _Prefix, epoch: int) -> str:
    check_path(prefix, "the prefix of the files")
    return f"{os.fspath(prefix)}-{epoch:04d}.params"


@together
def save_checkpoint(
    prefix: _Prefix,
    epoch: int,
    symbol: symbol.Symbol | None,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    remove_amp_cast: bool = True,
) -> None:
    """Writes the arguments and auxiliary states of an epoch, and the symbol unless it is None."""
    _write_params(_params_path(prefix, epoch), arg_params, aux_params)
    if symbol is not None:
        symbol.save(f"{os.fspath(prefix)}-symbol.json")


def load_params(prefix: _Prefix, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments and the auxiliary states of an epoch, each by name."""
    return _read_params(_params_path(prefix, epoch))


def _read_params(path: _Prefix) -> tuple[dict[str, Any], dict[str, Any]]:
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
    arguments, states = load_params(prefix, epoch)
    return symbol.load(f"{os.fspath(prefix)}-symbol.json"), arguments, states
