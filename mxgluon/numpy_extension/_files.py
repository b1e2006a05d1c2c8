"""Saving and loading `np` arrays."""

from __future__ import annotations

from typing import Any

import numpy

from .._core.formats.files.atomic import Path, atomic_write, check_path
from .._core.formats.mxnet.arrays import densified, open_arrays, save_arrays, ties_of
from ..ndarray._files import _as_arrays, _on_host
from ..numpy.multiarray import ndarray

__all__ = ["load", "save", "savez"]


def save(file: Path, arr: Any) -> None:
    """Writes an array, a list of arrays or a dict of them, as MXNet 1.9 does in NumPy mode.

    A name that ends in `.safetensors` picks that format. The file is replaced whole or not at all.
    """
    check_path(file)
    save_arrays(file, _on_host(arr), np_shape=True, ties=ties_of(arr))


def savez(file: Path, *args: Any, **kwds: Any) -> None:
    """Writes arrays as NumPy's zip of `.npy` files, as MXNet 2.0 does. Unnamed ones are `arr_0` etc."""
    import zipfile

    named = {f"arr_{i}": array for i, array in enumerate(args)}
    if taken := named.keys() & kwds.keys():
        raise ValueError(f"the name {taken.pop()} is that of one of the unnamed arrays")
    named.update(kwds)
    with atomic_write(file) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in zip(named, map(densified, _on_host(list(named.values()))), strict=True):
            bfloat16 = array.dtype.name == "bfloat16"
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                numpy.save(entry, array.view([("bfloat16", "<u2")]) if bfloat16 else array)


def load(file: Path) -> Any:
    """The arrays in a `.params`, `.npz` or `.safetensors` file, on the CPU: a dict if named, else a list."""
    return _as_arrays(ndarray, open_arrays(file), file)
