"""`Block.save` and `Block.load`: parameters matched by position, and which blocks were hybridized."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from ..._core.errors import ParameterError
from ..._core.formats.files.atomic import atomic_write, together
from ..._core.formats.files.foreign import FormatError, foreign_cause_at
from ..._core.formats.mxnet.arrays import open_arrays
from .._parameters.parameter_dict import Path
from .parameters import unregistered

if TYPE_CHECKING:
    from .._blocks.block import Block

_VERSION = 1


def _paths(prefix: Path) -> tuple[str, str]:
    return f"{os.fspath(prefix)}-model.json", f"{os.fspath(prefix)}-model.params"


def _kind(block: Any) -> str:
    """The name of its class.

    One of our own private classes, which may be renamed, goes by a public base's.
    """
    for kind in type(block).__mro__:
        if not (kind.__module__.startswith("mxgluon.") and kind.__name__.startswith("_")):
            break
    return kind.__name__


def _describe(block: Any) -> dict[str, Any]:
    flags = list(block._flags) if getattr(block, "_active", False) else None
    return {"class": _kind(block), "hybridized": flags}


@together
def save(root: Block, prefix: Path) -> None:
    outline, parameters = _paths(prefix)
    with atomic_write(outline) as file:
        blocks = [_describe(block) for _, block in root._walk_blocks()]
        file.write(json.dumps({"version": _VERSION, "blocks": blocks}).encode())
    root.save_parameters(parameters)


def load(root: Block, prefix: Path) -> None:
    outline, parameters = _paths(prefix)
    blocks = [block for _, block in root._walk_blocks()]
    with open(outline, "rb") as file:
        try:
            content = json.load(file)
            if content.get("version", _VERSION) != _VERSION:
                raise ValueError(f"expected version {_VERSION}, but got {content['version']!r}")
            # MXNet's outline has no such list, and its graphs are not needed: blocks are traced again.
            saved = [(x["class"], x["hybridized"]) for x in content.get("blocks", ())]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            cause = foreign_cause_at(outline)
            cause = cause if cause and "JSON" not in cause else str(error)
            raise FormatError(f"cannot read {outline} as the outline of a model: {cause}") from error
    kinds, own_kinds = [kind for kind, _ in saved], list(map(_kind, blocks))
    if saved and kinds != own_kinds:
        place, pair = next(
            (i, x) for i, x in enumerate(zip([*kinds, "nothing"], [*own_kinds, "nothing"])) if x[0] != x[1]
        )
        raise ParameterError(f"{outline} has {pair[0]} as block {place}, but this model has {pair[1]}")
    arrays, names = open_arrays(parameters) or {}, root._collect_params_with_prefix()
    if not isinstance(arrays, dict) or not 0 <= len(arrays) - len(names) <= len(unregistered(root)):
        raise ParameterError(f"expected {len(names)} named arrays in {parameters}, but it has {len(arrays)}")
    # A child's key may hold its automatic name, which depends on what the process built before it.
    keys = [*names, *list(arrays)[len(names) :]]  # The unregistered come last.
    root.load_dict(arrays if arrays.keys() >= names.keys() else dict(zip(keys, arrays.values())))
    for block, (_, flags) in zip(blocks, saved):
        if flags is not None:
            block.hybridize(static_alloc=flags[0], static_shape=flags[1])
