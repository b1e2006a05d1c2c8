"""IDX, the format of MNIST: a type, the sizes, and then the bytes of an array."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from typing import Any

import numpy

from .atomic import Path
from .foreign import FormatError, foreign_cause


def read_idx(path: Path, rank: int, advice: str = "get it again") -> tuple[Any, bytes]:
    """The array in a file, which may be compressed with gzip, and the unpacked file."""
    with open(path, "rb") as file:
        data = file.read()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        if len(data) < 4 + 4 * rank:
            raise ValueError(f"it has only {len(data)} bytes")
        magic, *shape = struct.unpack_from(f">{1 + rank}I", data)
        if magic >> 16:
            raise ValueError(foreign_cause(data[:64]) or f"it starts with {data[:12]!r}")
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise FormatError(f"{path} is damaged ({error}); {advice}") from None
    values = numpy.frombuffer(data, numpy.uint8, offset=4 + 4 * rank)
    if magic != 0x800 + rank or values.size != math.prod(shape):
        raise FormatError(
            f"expected an IDX array of bytes with {rank} axes in {path}, but got the type {magic:#x}, "
            f"the shape {tuple(shape)} and {values.size} bytes"
        )
    return values.reshape(shape), data
