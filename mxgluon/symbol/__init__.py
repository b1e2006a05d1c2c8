"""Symbols, and the operators on them: those of `nd`, which docs/operators.md lists."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .. import _native, ndarray
from .. import name as _naming
from .._core.formats.mxnet.sparse import STORAGE
from .._core.formats.mxnet.symbol_json import from_json, load_symbol
from .._core.graph import DType
from .._core.named import variable
from .._core.named.enclosing import enclosing
from .._core.named.graph import Enclosure
from .._core.named.inference import DTYPE_FLAGS
from . import contrib
from ._compose import annotations_from, from_outputs, mirror, mirror_module, only_output
from ._symbol import Symbol as Symbol

if TYPE_CHECKING:
    from .._stubs.symbol import *
else:  # A type checker would take this list for the whole.
    __all__ = ["Group", "Symbol", "Variable", "contrib", "load", "load_json", "var"]


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **annotations: Any,
) -> Symbol:
    """An input of a graph.

    Unknown sizes in `shape` are 0, or -1. Further annotations are named like `__this__`.
    """
    if not isinstance(name, str):
        raise TypeError(f"expected a name for the variable, but got {name!r}")
    if wrong := [key for key in annotations if not (key.startswith("__") and key.endswith("__"))]:
        raise ValueError(f"expected an annotation named like __this__, but got {wrong[0]}")
    if stype not in (None, *STORAGE):
        raise ValueError(f"expected the storage type {', '.join(STORAGE)}, but got {stype!r}")
    annotations.update(
        __storage_type__=None if stype in (None, "default") else STORAGE.index(stype),
        __shape__=None
        if shape is None
        else tuple(map(int, shape if isinstance(shape, Iterable) else [shape])),
        __np_shape__=1 if _native.is_np_shape() else None,
        __lr_mult__=lr_mult,
        __wd_mult__=wd_mult,
        __dtype__=None if dtype is None else DTYPE_FLAGS[DType.of(dtype)],
        __init__=init.dumps() if hasattr(init, "dumps") else init,
    )
    given = {key: str(value) for key, value in annotations.items() if value is not None}
    return from_outputs([variable(name, {**annotations_from(attr), **given})])


Variable = var


def Group(symbols: Iterable[Symbol]) -> Any:
    """One symbol with the outputs of several. Inside a trace, a list of them."""
    members = list(symbols)
    if not members or not all(isinstance(x, Symbol) for x in members):
        raise TypeError(f"expected a list of symbols, but got {members!r}")
    if any(x._tracing is not None for x in members):
        return members
    return from_outputs([y for x in members for y in x._outputs], members[0]._numpy)


def load(fname: str | os.PathLike[str]) -> Symbol:
    """The graph in a symbol file, written by mxgluon or by any MXNet since 0.8."""
    return from_outputs(load_symbol(os.fspath(fname)))


def load_json(json_str: str) -> Symbol:
    """`load`, from the file's text."""
    return from_outputs(from_json(json_str))


def _CachedOp(*inputs: Symbol, subgraph: str, name: str | None = None) -> Symbol:
    """One node for the graph in the symbol file's text `subgraph`, with `inputs` for its variables."""
    enclosure = Enclosure(from_json(subgraph))
    node = enclosing(_naming.current().get(name, "_cachedop"), list(map(only_output, inputs)), enclosure)
    return from_outputs(node.results())


for _name in "image", "linalg", "random", "sparse", "op", "_internal", "np", "npx":
    globals()[_name] = mirror_module(f"{__name__}.{_name}", getattr(ndarray, _name))
globals()["_internal"]._CachedOp = _CachedOp
vars(globals()["npx"]).update(cond=contrib.cond, foreach=contrib.foreach, while_loop=contrib.while_loop)
_FOR_ARRAYS_ONLY = (
    "CachedOp",
    "array",
    "empty",
    "load_frombuffer",
    "save",
    "waitall",
    *ndarray._interop.__all__,
)
mirror(globals(), ndarray, _FOR_ARRAYS_ONLY)
