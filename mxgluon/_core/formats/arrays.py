"""Files of arrays: MXNet's `.params`, the zip of `.npy` files that MXNet 2.0 writes, and safetensors.

A `.params` file is little-endian throughout:

    file    u64 0x112, u64 0, u64 count, arrays, u64 count (0 for a list), names (u64 length, UTF-8)
    array   u32 version, i32 storage type, [stored shape], shape, i32 device type, i32 device id, i32 dtype,
            [dtype and shape of each index array], elements, [index arrays]
    shape   i32 rank, i64 sizes

The parts in brackets belong to sparse arrays. Version 1 has no storage type. Before that there was no version
either, and sizes were u32. Version 3 differs from 2 only in that rank 0 means a scalar, and not "no array".
"""

from __future__ import annotations

import io
import math
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy

from ... import _native
from ..errors import MXNetError
from ..extras import require
from ..graph import DType
from .atomic import Path, atomic_write

Arrays = dict[str, numpy.ndarray] | list[numpy.ndarray]

_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_MAX_RANK = 32
# By their codes in the file.
_DTYPES = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16".split()
_STORAGE = ("default", "row_sparse", "csr")  # The code is also the number of index arrays.
_SAFETENSORS_CODES = "F32 F64 F16 U8 I32 I8 I64 BOOL I16 U16 U32 U64 BF16".split()
_FOREIGN = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"{": "it holds JSON, such as a symbol; the arrays are in the model's .params file",
    b"<": "it holds HTML or XML, as a failed download would",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"\x80": "it looks like a pickle, and pickles are never loaded",
}


class FormatError(MXNetError, ValueError):
    """A file that is not what it should be."""


def save_arrays(path: Path, arrays: Mapping[str, Any] | Sequence[Any], np_shape: bool | None = None) -> None:
    """Writes NumPy arrays as MXNet 1.9 does, or as safetensors if `path` ends in `.safetensors`.

    MXNet reads a file only in the shape semantics that it was written in. `np_shape` picks them, and defaults
    to the thread's. A 0-d array needs NumPy's.
    """
    names = list(arrays) if isinstance(arrays, Mapping) else []
    given = arrays.values() if isinstance(arrays, Mapping) else arrays
    values = [_storable(array) for array in given]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"expected strings as the names of arrays, but got {name!r}")
    if _is_safetensors(path):
        if len(names) != len(values):
            raise ValueError(f"{os.fspath(path)}: safetensors needs a name for each array; give a dict")
        with atomic_write(path) as file:
            file.write(require("safetensors.numpy").save(dict(zip(names, values))))
        return

    np_shape = _native.is_np_shape() if np_shape is None else np_shape
    version = _V3 if np_shape or any(array.ndim == 0 for array in values) else _V2
    with atomic_write(path) as file:
        file.write(struct.pack("<3Q", _MAGIC, 0, len(values)))
        for array in values:
            header = version, 0, array.ndim, *array.shape, 1, 0, _DTYPES.index(array.dtype.name)
            file.write(struct.pack(f"<I2i{array.ndim}q3i", *header))
            file.write(_bytes_of(array))
        file.write(struct.pack("<Q", len(names)))
        for text in map(str.encode, names):
            file.write(struct.pack("<Q", len(text)) + text)


def load_arrays(path: Path) -> Arrays:
    """Reads a file as NumPy arrays: a dict if they have names, else a list. Sparse arrays become dense."""
    with open(path, "rb") as opened:
        file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
        try:
            return _load(file, _is_safetensors(path))
        except FormatError as error:
            raise FormatError(f"cannot load arrays from {os.fspath(path)}: {error}") from None


def parse_arrays(data: bytes) -> Arrays:
    """`load_arrays` for the contents of a file."""
    try:
        return _load(io.BytesIO(data), False)
    except FormatError as error:
        raise FormatError(f"cannot load arrays from the buffer: {error}") from None


def _is_safetensors(path: Path) -> bool:
    return os.fsdecode(path).lower().endswith(".safetensors")


def _storable(array: Any) -> numpy.ndarray:
    if not isinstance(array, (numpy.ndarray, numpy.generic)) or array.dtype.name not in _DTYPES:
        found = f"the dtype {array.dtype}" if hasattr(array, "dtype") else type(array).__name__
        raise TypeError(f"expected NumPy arrays of {', '.join(_DTYPES)}, but got {found}")
    return numpy.asarray(array, _dtype(array.dtype.name), order="C")


def _dtype(name: str) -> numpy.dtype:
    return DType.of(name).numpy if name == "bfloat16" else numpy.dtype(name)


def _bytes_of(array: numpy.ndarray) -> Any:
    return array.reshape(-1).view(numpy.uint8)


def _load(file: BinaryIO, named_safetensors: bool) -> Arrays:
    start = file.read(32)
    reader = _Reader(file)
    if start.startswith(struct.pack("<Q", _MAGIC)) and start[8:9] != b"{":
        return _read_params(reader)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_zip(reader)
    if start.startswith(b"\x93NUMPY"):
        return [_read_npy(reader)]
    if start[4:9] == b"\0\0\0\0{":
        return _read_safetensors(file.read())
    for prefix, cause in _FOREIGN.items():
        if start.lstrip().startswith(prefix):
            raise FormatError(cause)
    if len(start) < 8:
        raise FormatError(f"it is truncated to {len(start)} bytes" if start else "it is empty")
    expected = "a safetensors file" if named_safetensors else "a file of MXNet arrays"
    raise FormatError(f"it is not {expected}: it starts with {start[:8]!r}")


class _Reader:
    """Reads from a file, checking each claim against the bytes that are left before it allocates."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END)
        file.seek(0)

    @property
    def left(self) -> int:
        return self.size - self.file.tell()

    def need(self, count: int, what: str) -> int:
        if count > self.left:
            raise FormatError(
                f"it is truncated or damaged: {what} needs {count} bytes, but {self.left} remain"
            )
        return count

    def numbers(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack("<" + layout, self.file.read(self.need(struct.calcsize("<" + layout), what)))

    def shape(self, what: str, rank: int | None = None, code: str = "q") -> tuple[int, ...]:
        rank = self.numbers("i", what)[0] if rank is None else rank
        if not 0 <= rank <= _MAX_RANK:
            raise FormatError(f"{what} is damaged or of an unknown version: it claims {rank} dimensions")
        return self.numbers(f"{rank}{code}", what)

    def dtype(self, what: str) -> numpy.dtype:
        (code,) = self.numbers("i", what)
        if not 0 <= code < len(_DTYPES):
            raise FormatError(f"{what} has the unknown dtype code {code}")
        return _dtype(_DTYPES[code])

    def array(self, shape: tuple[int, ...], dtype: numpy.dtype, what: str) -> numpy.ndarray:
        self.need(math.prod(shape) * dtype.itemsize, f"{what}, {dtype} of shape {shape},")
        array = _zeros(shape, dtype, what)
        if self.file.readinto(_bytes_of(array)) != array.nbytes:  # type: ignore[attr-defined]
            raise FormatError(f"it shrank while {what} was being read")
        return array.view(numpy.uint8).astype(bool) if dtype.kind == "b" else array


def _zeros(shape: tuple[int, ...], dtype: numpy.dtype, what: str) -> numpy.ndarray:
    try:
        return numpy.zeros(shape, dtype)
    except (ValueError, MemoryError) as error:
        raise FormatError(f"{what} cannot have the shape {shape}: {error}") from None


def _read_params(reader: _Reader) -> Arrays:
    _, _, count = reader.numbers("3Q", "the header")
    reader.need(count * 4, f"a list of {count} arrays")
    arrays = [_read_array(reader, f"array {i + 1} of {count}") for i in range(count)]
    (named,) = reader.numbers("Q", "the list of names")
    if named not in (0, count):
        raise FormatError(f"it has {count} arrays, but {named} names")
    names = []
    for i in range(named):
        (length,) = reader.numbers("Q", f"name {i + 1}")
        try:
            names.append(reader.file.read(reader.need(length, f"name {i + 1}")).decode())
        except UnicodeDecodeError:
            raise FormatError(f"name {i + 1} is not UTF-8") from None
    if reader.left:
        raise FormatError(f"{reader.left} bytes follow its end")
    return _by_name(names, arrays) if names else arrays


def _by_name(names: Sequence[str], arrays: Sequence[numpy.ndarray]) -> dict[str, numpy.ndarray]:
    found: dict[str, numpy.ndarray] = {}
    for name, array in zip(names, arrays):
        first = found.setdefault(name, array)
        if first is not array and (first.shape, first.tobytes()) != (array.shape, array.tobytes()):
            raise FormatError(f"it has two different arrays named {name!r}")
    return found


def _read_array(reader: _Reader, what: str) -> numpy.ndarray:
    (version,) = reader.numbers("I", what)
    (storage,) = reader.numbers("i", what) if version in (_V2, _V3) else (0,)
    if not 0 <= storage < len(_STORAGE):
        raise FormatError(f"{what} has the unknown storage type {storage}")
    stored = reader.shape(what) if storage else ()
    shape = reader.shape(what) if version in (_V1, _V2, _V3) else reader.shape(what, version, "I")
    if not shape and version != _V3:  # An array that was never given a shape.
        return numpy.zeros(0, numpy.float32)
    reader.numbers("2i", what)
    dtype = reader.dtype(what)
    if not storage:
        return reader.array(shape, dtype, what)
    layouts = [(reader.dtype(what), reader.shape(what)) for _ in range(storage)]
    values = reader.array(stored, dtype, what)
    indices = [reader.array(sizes, kind, what) for kind, sizes in layouts]
    return _densify(shape, values, indices, f"{what} ({_STORAGE[storage]})")


def _densify(shape: tuple[int, ...], values: Any, indices: Sequence[Any], what: str) -> numpy.ndarray:
    """`indices` holds the rows of a row-sparse array, or the row starts and the columns of a CSR one."""
    dense = _zeros(shape, values.dtype, what)
    if not values.size:
        return dense
    fits = all(index.ndim == 1 and index.dtype.kind == "i" and (index >= 0).all() for index in indices)
    if fits and len(indices) == 2:
        starts, columns = indices
        counts = numpy.diff(starts)
        fits = len(shape) == 2 and len(counts) == shape[0] and (counts >= 0).all()
        fits = fits and starts[0] == 0 and starts[-1] == len(columns)
        indices = [numpy.repeat(numpy.arange(shape[0]), counts), columns] if fits else indices
    fits = fits and len(indices) <= len(shape) and values.shape == (len(indices[0]), *shape[len(indices) :])
    if not (fits and all((index < size).all() for index, size in zip(indices, shape))):
        raise FormatError(f"the indices of {what} do not fit its values and its shape {shape}")
    dense[tuple(indices)] = values
    return dense


def _read_npy(reader: _Reader, what: str = "the array") -> numpy.ndarray:
    from numpy.lib import format as npy

    try:
        old = npy.read_magic(reader.file) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(reader.file)
    except Exception as error:  # NumPy's parser raises many kinds.
        raise FormatError(f"the header of {what} is damaged: {error}") from None
    if dtype.names == ("bfloat16",) and dtype.itemsize == 2:
        dtype = _dtype("bfloat16")
    if dtype.name not in _DTYPES:
        raise FormatError(f"{what} has the dtype {dtype}; only numbers are loaded, and never pickled objects")
    array = reader.array(shape[::-1], dtype, what).T if fortran else reader.array(shape, dtype, what)
    return numpy.asarray(array, dtype if dtype.isnative else dtype.newbyteorder(), order="C")


def _read_zip(reader: _Reader) -> Arrays:
    import zipfile
    import zlib

    names, arrays, sparse = [], [], {}
    try:
        with zipfile.ZipFile(reader.file) as archive:
            for entry in archive.infolist():
                if not entry.filename.endswith(".npy"):
                    raise FormatError(f"it is a zip archive, but {entry.filename!r} in it is not an array")
                if entry.compress_size > reader.size:
                    raise FormatError(f"{entry.filename!r} claims more bytes than the archive has")
                name, data = entry.filename.removesuffix(".npy"), archive.read(entry)
                folder, _, part = name.rpartition("/")
                # MXNet garbles the header of this part, so only its text is read.
                if part == "format" and data.endswith((b"\ncsr", b"\nrow_sparse")):
                    sparse[folder] = data.rpartition(b"\n")[2]
                else:
                    names.append(name)
                    arrays.append(_read_npy(_Reader(io.BytesIO(data)), repr(name)))
    except FormatError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise FormatError(f"its zip archive is truncated or damaged: {error}") from None
    return _join_sparse(_by_name(names, arrays), sparse)


def _join_sparse(found: dict[str, numpy.ndarray], sparse: dict[str, bytes]) -> Arrays:
    """In a zip, a sparse array is a folder of parts, under the names that SciPy gives them."""
    for folder, kind in sparse.items():
        parts = ["shape", "data", *(["indptr"] if kind == b"csr" else []), "indices"]
        paths = [f"{folder}/{part}".lstrip("/") for part in parts]
        if not all(path in found for path in paths):
            raise FormatError(f"the sparse array {folder!r} lacks one of its parts {', '.join(parts)}")
        shape, values, *indices = map(found.pop, paths)
        if shape.ndim != 1 or shape.dtype.kind != "i":
            raise FormatError(f"the shape of {folder!r} is damaged")
        found[folder] = _densify(tuple(shape.tolist()), values, indices, repr(folder))
    return found


def _read_safetensors(data: bytes) -> Arrays:
    safetensors = require("safetensors")
    try:
        entries = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise FormatError(f"it is a truncated or damaged safetensors file: {error}") from None
    found = {}
    for name, entry in sorted(entries, key=lambda pair: pair[0]):
        if entry["dtype"] not in _SAFETENSORS_CODES:
            raise FormatError(f"{name!r} has the unsupported dtype {entry['dtype']}")
        dtype = _dtype(_DTYPES[_SAFETENSORS_CODES.index(entry["dtype"])])
        found[name] = numpy.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return found
