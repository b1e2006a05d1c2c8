"""Finds the tensors that a model keeps in other files, from the places that it may name and no others."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....graph import DType
from ...files.foreign import foreign_cause_at
from ...files.stored import Source, Stored

_STORE_MARKER = ".huggingface-shared-blobs"


def _linked_folder(path: Path) -> Path | None:
    """The folder that a link leads to in its first step."""
    return (path.parent / path.readlink()).parent.resolve() if path.is_symlink() else None


def _belongs(data: Path, model: Path) -> bool:
    """Whether the real file behind `data` is the model's own.

    In a Hugging Face cache, the files of a snapshot are links into the repository's `blobs`. An entry there
    is a file, or a further link to `blobs/<two digits>/<hash>` in the store that all repositories share.
    """
    real = Path(os.path.realpath(data))
    if real.is_relative_to(model.parent):
        return True
    blobs = _linked_folder(model)
    if blobs is None or _linked_folder(data) != blobs:
        return False
    store = blobs.parent.parent / "blobs"
    return real.parent == blobs or (real.parent.parent == store and (store / _STORE_MARKER).is_file())


def find_external(tensor: Any, dtype: DType, file: str, opened: Callable[[Path], Source]) -> Stored:
    """The elements of a TensorProto of the model in `file`. A ValueError says what prevents that."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, model = entries.get("location", ""), Path(file).parent.resolve() / Path(file).name
    path = Path(os.path.normpath(model.parent / location))
    if not file or os.path.isabs(location) or not (model.parent in path.parents and _belongs(path, model)):
        raise ValueError(f"its data must be in the model's folder, but is in {location!r}")
    if not path.is_file():
        raise ValueError(f"its data is in the file {location!r}, which is not beside the model")
    count, offset = math.prod(tensor.dims), int(entries.get("offset", 0))
    size = count * dtype.itemsize
    if (length := int(entries.get("length", 0))) not in (0, size):
        raise ValueError(f"its shape {tuple(tensor.dims)} takes {size} bytes, but its data has {length}")
    if min(count, offset) < 0 or offset + size > path.stat().st_size:
        cause = foreign_cause_at(os.fspath(path)) or "it is truncated"
        raise ValueError(f"its data runs past the end of {location!r}: {cause}")
    return Stored(opened(path), offset, tensor.dims, dtype.name)
