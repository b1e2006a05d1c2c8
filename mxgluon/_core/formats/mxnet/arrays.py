"""Files of arrays: MXNet's `.params`, the zip of `.npy` files that MXNet 2.0 writes, and safetensors.

A `.params` file is little-endian throughout:

    file    u64 0x112, u64 0, u64 count, arrays, u64 count (0 for a list), names (u64 length, UTF-8), [ties]
    ties    "mxgluon ties 1\\n", u64 length, JSON
    array   u32 version, i32 storage type, [stored shape], shape, i32 device type, i32 device id, i32 dtype,
            [dtype and shape of each index array], elements, [index arrays]
    shape   i32 rank, i64 sizes

An array's parts in brackets belong to sparse ones. Version 1 has no storage type. Before that there was no
version either, and sizes were u32. Version 3 differs from 2 only in that rank 0 means a scalar, and not "no
array".

*Ties* map the further names of an array that is stored once to its name in the file. MXNet stops reading
before them. A safetensors file has them as its metadata, where that library's `save_model` puts them too.
"""

from __future__ import annotations

import json
import math
import os
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from .... import _native
from ...extras import require
from ..files.atomic import Path, atomic_write
from ..files.foreign import FormatError, foreign_cause
from ..files.safetensors import read_index, read_safetensors
from ..files.stored import Source, Stored, bytes_of, in_memory, item_size, numpy_dtype, zeros
from .sparse import STORAGE, SparseParts, ascends, positions_of, range_fault, shape_fault

Arrays = (
    dict[str, Any] | list[Any]
)  # of NumPy or `Stored` arrays, and of `SparseParts` where those were asked for

_MAGIC = 0x112
_TIES = b"mxgluon ties 1\n"
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_MAX_RANK = 32
_MAX_IMPLIED_ROWS = 1 << 26  # of a csr array of zeros, whose indptr a file may leave out
# By their codes in the file.
_DTYPES = "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16".split()


class _Tied(dict[str, Any]):
    """Named arrays, of which some have further names."""

    ties: Mapping[str, str]


def with_ties(arrays: dict[str, Any], ties: Mapping[str, str]) -> dict[str, Any]:
    if ties:
        arrays = _Tied(arrays)
        arrays.ties = ties
    return arrays


def ties_of(arrays: Any) -> dict[str, str]:
    """The further names of arrays that were loaded, each with the array's key."""
    ties = arrays.ties if isinstance(arrays, _Tied) else {}
    return {alias: name for alias, name in ties.items() if alias not in arrays and name in arrays}


def save_arrays(
    path: Path,
    arrays: Mapping[str, Any] | Sequence[Any],
    np_shape: bool | None = None,
    ties: dict[str, str] | None = None,
) -> None:
    """Writes NumPy arrays and `SparseParts` as MXNet 1.9 does, or densely to a `.safetensors` path.

    MXNet reads a file only in the shape semantics that it was written in. `np_shape` picks them, and defaults
    to the thread's. A 0-d array needs NumPy's.
    """
    names = list(arrays) if isinstance(arrays, Mapping) else []
    given = arrays.values() if isinstance(arrays, Mapping) else arrays
    values = [array if isinstance(array, SparseParts) else _storable(array) for array in given]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"expected strings as the names of arrays, but got {name!r}")
    if _is_safetensors(path):
        if len(names) != len(values):
            raise ValueError(f"{os.fspath(path)}: safetensors needs a name for each array; give a dict")
        with atomic_write(path) as file:
            tensors = dict(zip(names, map(densified, values)))
            file.write(require("safetensors.numpy").save(tensors, ties or None))
        return

    np_shape = _native.is_np_shape() if np_shape is None else np_shape
    version = _V3 if np_shape or any(not array.shape for array in values) else _V2
    with atomic_write(path) as file:
        file.write(struct.pack("<3Q", _MAGIC, 0, len(values)))
        for array in values:
            _write_array(file, array, version)
        file.write(struct.pack("<Q", len(names)))
        for text in map(str.encode, names):
            file.write(struct.pack("<Q", len(text)) + text)
        if ties:
            text = json.dumps(ties).encode()
            file.write(_TIES + struct.pack("<Q", len(text)) + text)


def _write_array(file: Any, array: Any, version: int) -> None:
    def shape(sizes: Sequence[int]) -> bytes:
        return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)

    def dtype(part: numpy.ndarray) -> bytes:
        return struct.pack("<i", _DTYPES.index(part.dtype.name))

    values, *index = map(
        _storable, (array.values, *array.structure) if isinstance(array, SparseParts) else [array]
    )
    file.write(struct.pack("<Ii", version, len(index)) + (shape(values.shape) if index else b""))
    file.write(shape(array.shape) + struct.pack("<2i", 1, 0) + dtype(values))
    file.write(b"".join(dtype(part) + shape(part.shape) for part in index))
    for part in values, *index:
        file.write(bytes_of(part))


def open_arrays(path: Path, sparse: bool = False) -> Arrays:
    """Checks a file, and gives its arrays: a dict if they have names, else a list.

    They stay in the file, as `Stored`, unless they are sparse, compressed or not row-major. Sparse ones
    become dense, or with `sparse`, `SparseParts`. A name that ends in `.index.json` is an index of shards.
    """
    source = Source.at(path)
    return _opened(source, _read_shards if source.name.lower().endswith(".index.json") else _load, sparse)


def load_arrays(path: Path, sparse: bool = False) -> Arrays:
    """`open_arrays`, with all of them read into NumPy arrays."""
    return map_arrays(in_memory, open_arrays(path, sparse))


def parse_arrays(data: bytes, sparse: bool = False) -> Arrays:
    """`load_arrays` for the contents of a file."""
    return map_arrays(in_memory, _opened(Source.of(data), _load, sparse))


def _opened(source: Source, read: Callable[[Source], Arrays], sparse: bool) -> Arrays:
    try:
        return read(source) if sparse else map_arrays(densified, read(source))
    except FormatError as error:
        raise FormatError(f"cannot load arrays from {source.name}: {error}") from None


def map_arrays(convert: Callable[[Any], Any], found: Arrays) -> Arrays:
    if isinstance(found, dict):
        return with_ties(dict(zip(found, map(convert, found.values()))), ties_of(found))
    return list(map(convert, found))


def densified(array: Any) -> numpy.ndarray:
    if not isinstance(array, SparseParts):
        return array
    shape, values, index = array
    dense = zeros(shape, values.dtype, "a sparse array made dense")
    (dense if len(index) == 1 else dense.reshape(-1))[positions_of(shape, index)] = values
    return dense


def _is_safetensors(path: Path) -> bool:
    return os.fsdecode(path).lower().endswith(".safetensors")


def _storable(array: Any) -> numpy.ndarray:
    if not isinstance(array, (numpy.ndarray, numpy.generic)) or array.dtype.name not in _DTYPES:
        found = f"the dtype {array.dtype}" if hasattr(array, "dtype") else type(array).__name__
        raise TypeError(f"expected NumPy arrays of {', '.join(_DTYPES)}, but got {found}")
    return numpy.asarray(array, numpy_dtype(array.dtype.name), order="C")


def _load(source: Source) -> Arrays:
    start = source.file.read(32)
    reader = _Reader(source)
    if start.startswith(struct.pack("<Q", _MAGIC)) and start[8:9] != b"{":
        return _read_params(reader)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_zip(reader)
    if start.startswith(b"\x93NUMPY"):
        return [_read_npy(reader)]
    if start[4:9] == b"\0\0\0\0{":
        found, metadata = read_safetensors(source)
        return with_ties(found, {alias: name for alias, name in metadata.items() if name in found})
    if cause := foreign_cause(start):
        raise FormatError(cause)
    if len(start) < 8:
        raise FormatError(f"it is truncated to {len(start)} bytes")
    expected = "a safetensors file" if _is_safetensors(source.name) else "a file of MXNet arrays"
    raise FormatError(f"it is not {expected}: it starts with {start[:8]!r}")


class _Reader:
    """Reads from a file, checking each claim against the bytes that are left before it allocates."""

    def __init__(self, source: Source, start: int = 0, stop: int | None = None) -> None:
        self.source, self.file, self.size = source, source.file, source.size if stop is None else stop
        self.file.seek(start)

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

    def dtype(self, what: str) -> str:
        (code,) = self.numbers("i", what)
        if not 0 <= code < len(_DTYPES):
            raise FormatError(f"{what} has the unknown dtype code {code}")
        return _DTYPES[code]

    def array(self, shape: tuple[int, ...], dtype: str, what: str) -> Stored:
        self.need(math.prod(shape) * item_size(dtype), f"{what}, {dtype} of shape {shape},")
        array = Stored(self.source, self.file.tell(), shape, dtype)
        self.file.seek(array.nbytes, os.SEEK_CUR)
        return array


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
    ties = _read_ties(reader) if reader.left else {}
    return with_ties(_by_name(names, arrays), ties) if names else arrays


def _read_ties(reader: _Reader) -> dict[str, str]:
    left = reader.left
    if reader.file.read(len(_TIES)) != _TIES:
        raise FormatError(f"{left} bytes follow its end")
    (length,) = reader.numbers("Q", "the list of tied names")
    try:
        ties = json.loads(reader.file.read(reader.need(length, "the list of tied names")))
    except (ValueError, RecursionError):
        ties = None
    if reader.left or not isinstance(ties, dict) or not all(isinstance(x, str) for x in ties.values()):
        raise FormatError("its list of tied names is truncated or damaged")
    return ties


def _contents(array: Any) -> tuple[Any, ...]:
    parts = (array.values, *array.structure) if isinstance(array, SparseParts) else [in_memory(array)]
    return array.shape, *(part.tobytes() for part in parts)


def _by_name(names: Sequence[str], arrays: Sequence[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, array in zip(names, arrays):
        first = found.setdefault(name, array)
        if first is not array and _contents(first) != _contents(array):
            raise FormatError(f"it has two different arrays named {name!r}")
    return found


def _read_array(reader: _Reader, what: str) -> Any:
    (version,) = reader.numbers("I", what)
    (storage,) = reader.numbers("i", what) if version in (_V2, _V3) else (0,)
    if not 0 <= storage < len(STORAGE):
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
    parts = [reader.array(sizes, kind, what) for kind, sizes in [(dtype, stored), *layouts]]
    end = reader.file.tell()
    values, *indices = map(in_memory, parts)
    reader.file.seek(end)
    return _sparse(shape, values, indices, f"{what} ({STORAGE[storage]})")


def _sparse(shape: tuple[int, ...], values: Any, index: Sequence[Any], what: str) -> SparseParts:
    if not values.size and not index[-1].size and len(shape) >= len(index):
        if len(index) == 2 and shape[0] > max(_MAX_IMPLIED_ROWS, index[0].size):
            raise FormatError(f"{what} claims {shape[0]} rows, but has no indptr for them")
        # MXNet leaves the other parts of an array of zeros as they happen to be.
        values = zeros((0, *shape[len(index) :]), values.dtype, what)
        index = [zeros((size,), numpy.dtype("int64"), what) for size in (shape[0] + 1, 0)[-len(index) :]]
    fault = shape_fault(shape, values.shape, index) or range_fault(shape, index)
    if not fault:
        index = [part.astype("int64", copy=False) for part in index]
        # A row's columns may come in any order, as they do from SciPy.
        positions = positions_of(shape, index)
        if not (ascends(positions) or (len(index) == 2 and ascends(numpy.sort(positions)))):
            fault = f"expected indices that ascend, without repeats, but got {index[-1]}"
    if fault:
        raise FormatError(f"the indices of {what} do not fit its values and its shape {shape}: {fault}")
    return SparseParts(shape, values, tuple(index))


def _read_npy(reader: _Reader, what: str = "the array") -> Any:
    from numpy.lib import format as npy

    try:
        old = npy.read_magic(reader.file) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(reader.file)
    except Exception as error:  # NumPy's parser raises many kinds.
        raise FormatError(f"the header of {what} is damaged: {error}") from None
    name = "bfloat16" if dtype.names == ("bfloat16",) and dtype.itemsize == 2 else dtype.name
    if name not in _DTYPES:
        raise FormatError(f"{what} has the dtype {dtype}; only numbers are loaded, and never pickled objects")
    array = reader.array(shape[::-1] if fortran else shape, name, what)
    if dtype.isnative and not fortran:
        return array
    values = array.read() if dtype.isnative else array.read().byteswap()
    return numpy.asarray(values.T if fortran else values, order="C")


def _entry_reader(source: Source, archive: Any, entry: Any) -> _Reader:
    """A reader of one entry's contents, once their checksum has been compared."""
    import zipfile

    if entry.compress_type != zipfile.ZIP_STORED:
        return _Reader(Source.of(archive.read(entry), source.name))
    size = 0
    with archive.open(entry) as contents:
        while piece := contents.read(1 << 20):
            size += len(piece)
    # The entry's own header ends with the lengths of its name and its extra field, and then with those.
    start = (
        entry.header_offset + 30 + sum(_Reader(source, entry.header_offset + 26).numbers("2H", "an entry"))
    )
    return _Reader(source, start, start + size)


def zip_entries(archive: Any, size: int) -> list[Any]:
    """The entries of an archive of `size` bytes. They can unpack to no more than 1,032 times that."""
    import zipfile

    entries = archive.infolist()
    if sum(entry.compress_size for entry in entries) > size:
        raise FormatError("its entries claim more bytes than the archive has")
    for entry in entries:
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{entry.filename!r} is damaged, or compressed other than by deflate")
    return entries


def _read_zip(reader: _Reader) -> Arrays:
    import zipfile
    import zlib

    names, arrays, sparse = [], [], {}
    try:
        with zipfile.ZipFile(reader.file) as archive:
            for entry in zip_entries(archive, reader.size):
                if entry.filename == "state.json":
                    raise FormatError("it holds a trainer's states, which `Trainer.load_states` reads")
                if entry.filename.endswith("/data.pkl"):
                    raise FormatError("it is a PyTorch checkpoint; save its tensors as safetensors instead")
                if not entry.filename.endswith(".npy"):
                    raise FormatError(f"it is a zip archive, but {entry.filename!r} in it is not an array")
                name = entry.filename.removesuffix(".npy")
                folder, _, part = name.rpartition("/")
                # MXNet garbles the header of this part, so only its text is read.
                if part == "format" and (data := archive.read(entry)).endswith((b"\ncsr", b"\nrow_sparse")):
                    sparse[folder] = data.rpartition(b"\n")[2]
                else:
                    names.append(name)
                    arrays.append(_read_npy(_entry_reader(reader.source, archive, entry), repr(name)))
    except FormatError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise FormatError(f"its zip archive is truncated or damaged: {error}") from None
    return _join_sparse(_by_name(names, arrays), sparse)


def _join_sparse(found: dict[str, Any], sparse: dict[str, bytes]) -> Arrays:
    """In a zip, a sparse array is a folder of parts, under the names that SciPy gives them."""
    for folder, kind in sparse.items():
        parts = ["shape", "data", *(["indptr"] if kind == b"csr" else []), "indices"]
        paths = [f"{folder}/{part}".lstrip("/") for part in parts]
        if not all(path in found for path in paths):
            raise FormatError(f"the sparse array {folder!r} lacks one of its parts {', '.join(parts)}")
        shape, values, *indices = (in_memory(found.pop(path)) for path in paths)
        if shape.ndim != 1 or shape.dtype.kind != "i":
            raise FormatError(f"the shape of {folder!r} is damaged")
        found[folder] = _sparse(tuple(shape.tolist()), values, indices, repr(folder))
    return found


def _read_shards(index: Source) -> Arrays:
    """All arrays of the files that an index names. It says which file has a name that is in several."""
    homes, found, ties = read_index(index), dict[str, Any](), dict[str, str]()
    for shard in dict.fromkeys(homes.values()):
        try:
            arrays = _load(Source.at(os.path.join(os.path.dirname(index.name), shard)))
        except FileNotFoundError:
            raise FormatError(f"its shard {shard!r} is not beside it") from None
        except FormatError as error:
            raise FormatError(f"in its shard {shard!r}, {error}") from None
        named = arrays.items() if isinstance(arrays, dict) else ()
        found |= {name: array for name, array in named if homes.get(name, shard) == shard}
        ties |= ties_of(arrays)
    if missing := [name for name in homes if name not in found and name not in ties]:
        raise FormatError(f"it says that {missing[0]!r} is in {homes[missing[0]]!r}, which does not have it")
    return with_ties(dict(sorted(found.items())), ties)
