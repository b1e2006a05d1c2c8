"""Saving and loading arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.engine import Array, Context, from_numpy
from .._core.errors import DTypeError
from .._core.formats.files.atomic import Path, check_path
from .._core.formats.files.stored import Stored
from .._core.formats.mxnet.arrays import Arrays, open_arrays, parse_arrays, save_arrays, ties_of, with_ties
from .._core.formats.mxnet.sparse import SparseParts
from .._sparse.array import BaseSparseNDArray, from_parts
from .ndarray import NDArray

__all__ = ["load", "load_frombuffer", "save"]


def save(fname: Path, data: Any) -> None:
    """Writes an array, a list of arrays or a dict of them, in MXNet's `.params` format.

    A name that ends in `.safetensors` picks that format. The file is replaced whole or not at all.
    """
    check_path(fname)
    save_arrays(fname, _on_host(data), ties=ties_of(data))


def load(fname: Path) -> Any:
    """The arrays in a `.params`, `.npz` or `.safetensors` file, on the CPU: a dict if named, else a list."""
    return _as_arrays(NDArray, open_arrays(fname, sparse=True), fname)


def load_frombuffer(buf: bytes) -> Any:
    """`load` for the contents of a file."""
    if not isinstance(buf, (bytes, bytearray, memoryview)):
        raise TypeError(f"expected the bytes of a file, but got {type(buf).__name__}")
    return _as_arrays(NDArray, parse_arrays(buf, sparse=True), "the buffer")


def _on_host(data: Any) -> Any:
    def host(array: Any) -> Any:
        if not isinstance(array, Array):
            kind = f"{type(array).__module__}.{type(array).__name__}"
            raise TypeError(f"expected an mxgluon array, or a list or dict of them, but got a {kind}")
        return array._parts() if isinstance(array, BaseSparseNDArray) else array.asnumpy()

    if isinstance(data, Mapping):
        return {name: host(array) for name, array in data.items()}
    return [host(array) for array in (data if isinstance(data, (list, tuple)) else [data])]


def _as_arrays(kind: type[Array], found: Arrays, source: Path) -> Any:
    def convert(key: Any, array: Any) -> Array:
        try:
            if isinstance(array, SparseParts):
                return from_parts(array, Context("cpu"))
            if isinstance(array, Stored):
                return array.to_array(kind, Context("cpu"))
            return from_numpy(kind, array, Context("cpu"))
        except DTypeError as error:
            raise DTypeError(f"cannot load array {key!r} from {source}: {error}") from None

    if isinstance(found, dict):
        return with_ties({name: convert(name, array) for name, array in found.items()}, ties_of(found))
    return [convert(i, array) for i, array in enumerate(found)]
