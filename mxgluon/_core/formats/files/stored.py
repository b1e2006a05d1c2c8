"""Arrays that are still in their file, so that a reader can check all of it before it holds any.

They are read, and not mapped: mapped pages count as resident, and a file that shrinks would kill the process.
"""

from __future__ import annotations

import io
import math
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy

from ...engine import Array, Context, empty, to_numpy
from ...graph import DType
from .atomic import Path
from .foreign import FormatError

_A = TypeVar("_A", bound=Array)
_PIECE = 1 << 17  # elements; few enough to stay in the cache on their way through


class Source:
    """A file that stays open while any array refers to it. Replacing it on disk changes nothing here."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name, self._lock = file, name, threading.Lock()
        weakref.finalize(self, file.close)
        self.size = file.seek(0, os.SEEK_END)
        file.seek(0)

    @classmethod
    def at(cls, path: Path) -> Source:
        file = open(path, "rb")
        if file.seekable():
            return cls(file, os.fsdecode(path))
        with file:
            return cls.of(file.read(), os.fsdecode(path))

    @classmethod
    def of(cls, data: bytes, name: str = "the buffer") -> Source:
        return cls(io.BytesIO(data), name)

    def read(self, offset: int, size: int) -> bytes:
        self.read_into(data := numpy.empty(size, numpy.uint8), offset)
        return data.tobytes()

    def read_into(self, target: numpy.ndarray, offset: int) -> None:
        with self._lock:
            self.file.seek(offset)
            if self.file.readinto(bytes_of(target)) != target.nbytes:  # type: ignore[attr-defined]
                raise FormatError(f"cannot load arrays from {self.name}: it shrank while it was being read")


def bytes_of(array: numpy.ndarray) -> Any:
    return array.reshape(-1).view(numpy.uint8)


def numpy_dtype(name: str) -> numpy.dtype:
    return DType.of(name).numpy if name == "bfloat16" else numpy.dtype(name)


def item_size(name: str) -> int:
    return 2 if name == "bfloat16" else numpy.dtype(name).itemsize


def zeros(shape: Sequence[int], dtype: Any, what: str) -> numpy.ndarray:
    try:
        return numpy.zeros(shape, dtype)
    except (ValueError, MemoryError) as error:
        raise FormatError(f"{what} cannot have the shape {shape}: {error}") from None


class Stored:
    """Packed, little-endian elements at an offset of a file.

    `dtype` is a name, so that bfloat16 needs no NumPy type unless a NumPy array of it is asked for.
    """

    def __init__(self, source: Source, offset: int, shape: Sequence[int], dtype: str) -> None:
        self._source, self._offset, self.shape, self.dtype = source, offset, tuple(shape), dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * item_size(dtype)
        if min(self.shape, default=1) <= 0:  # The file's size does not bound the other axes.
            zeros(self.shape, f"V{item_size(dtype)}", "an array")

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} in {self._source.name}>"

    def reshape(self, *shape: int) -> Stored:
        assert math.prod(shape) == self.size
        return Stored(self._source, self._offset, shape, self.dtype)

    def __getitem__(self, rows: slice) -> Stored:
        """Some consecutive rows."""
        start, stop, step = rows.indices(len(self))
        assert step == 1
        offset = self._offset + start * math.prod(self.shape[1:]) * item_size(self.dtype)
        return Stored(self._source, offset, (max(stop - start, 0), *self.shape[1:]), self.dtype)

    def pieces(self, dtype: str | None = None) -> Iterator[numpy.ndarray]:
        """The elements in order, as `dtype`, in small flat arrays. Each overwrites the last.

        Those of bfloat16 are its bits, as uint16.
        """
        size, dtype = item_size(self.dtype), dtype or self.dtype
        raw = {"bfloat16": "uint16", "bool": "uint8"}.get(self.dtype, self.dtype)
        buffer = numpy.empty(min(self.size, _PIECE), raw)
        for start in range(0, self.size, _PIECE):
            piece: Any = buffer[: self.size - start]
            self._source.read_into(piece, self._offset + start * size)
            if self.dtype == "bool":
                piece = piece != 0
            if dtype != self.dtype:
                if self.dtype == "bfloat16":
                    piece = numpy.left_shift(piece, 16, dtype="uint32").view("float32")
                piece = piece.astype(numpy_dtype(dtype), copy=False)
            yield piece.view("uint16") if dtype == "bfloat16" else piece

    def read(self, dtype: str | None = None) -> numpy.ndarray:
        """A NumPy array, converted to `dtype` on the way."""
        result = zeros(self.shape, numpy_dtype(dtype or self.dtype), "an array")
        target, start = bytes_of(result), 0
        for piece in map(bytes_of, self.pieces(dtype)):
            target[start : start + len(piece)] = piece
            start += len(piece)
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> numpy.ndarray:
        return self.read(None if dtype is None else numpy.dtype(dtype).name)

    def copy_into(self, array: Array) -> None:
        """Overwrites an array of this size, in its own dtype."""
        start = 0
        for piece in map(bytes_of, self.pieces(array._dtype.name)):
            array._upload_part(piece, start)
            start += len(piece)

    def to_array(self, kind: type[_A], context: Context | None, dtype: DType | None = None) -> _A:
        array = empty(kind, self.shape, dtype or DType.of(self.dtype), context)
        self.copy_into(array)
        return array


def in_memory(array: Any) -> Any:
    """A stored array as a NumPy array, and anything else as it is."""
    return array.read() if isinstance(array, Stored) else array


def same_bits(a: Any, b: Any) -> bool:
    """Whether two arrays, stored or not, have one shape and the same bytes."""
    if a is b or a.shape != b.shape:
        return a is b
    if isinstance(a, Stored) and isinstance(b, Stored) and a.dtype == b.dtype:
        return all(x.tobytes() == y.tobytes() for x, y in zip(a.pieces(), b.pieces()))
    return to_numpy(a).tobytes() == to_numpy(b).tobytes()
