"""Images from files and buffers, and lists of images."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy

from .._core.engine import to_numpy
from .._core.errors import MXNetError, ShapeError
from .._core.formats import images
from .._core.formats.atomic import Path
from .._core.formats.foreign import FormatError
from .._core.formats.lines import bad_line, numbered_lines
from ._arrays import loaded

__all__ = ["imdecode", "imread"]


def _decoded(data: bytes, flag: int, to_rgb: bool, out: Any, source: str) -> Any:
    pixels = images.decode(data, flag, source)
    image = loaded(pixels if to_rgb else images.swap_red_and_blue(pixels))
    return image if out is None else written(image, out)


def written(image: Any, out: Any) -> Any:
    """`out`, after `image` is copied into it."""
    if out.shape != image.shape:
        raise ShapeError(f"expected `out` of the image's shape {image.shape}, but got {out.shape}")
    out[:] = image
    return out


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """The uint8 image in the bytes of a file: in colour, or for `flag` 0 with one grey channel.

    Without `to_rgb` the channels are in OpenCV's order, BGR.
    """
    if getattr(buf, "dtype", None) == numpy.uint8:
        buf = to_numpy(buf).tobytes()
    if not isinstance(buf, (bytes, bytearray, memoryview)):
        raise ValueError(f"expected bytes or a uint8 array to decode, but got a {type(buf).__name__}")
    return _decoded(bytes(buf), flag, to_rgb, out, "the buffer")


def imread(filename: Path, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """`imdecode` of a file."""
    try:
        with open(filename, "rb") as file:
            data = file.read()
    except OSError as error:
        raise MXNetError(f"cannot read the image {os.fspath(filename)}: {error.strerror}") from error
    return _decoded(data, flag, to_rgb, out, os.fspath(filename))


def read_list(path: Path) -> dict[int, tuple[Any, str]]:
    """The labels and path by key, from a file whose lines are a key, labels and a path, between tabs."""
    entries: dict[int, tuple[Any, str]] = {}
    for number, line in numbered_lines(path):
        try:
            key, *labels, name = (field.strip() for field in line.strip().split("\t"))
            entry = numpy.array(labels, numpy.float64), name
            if entries.setdefault(int(key), entry) is not entry:
                raise ValueError
        except ValueError:
            raise bad_line(
                path, number, line, "a new integer key, labels and a path (between tabs)"
            ) from None
    if not entries:
        raise FormatError(f"expected a line for each image in {os.fspath(path)}, but it has none")
    return entries


def index_list(rows: Iterable[Any]) -> dict[int, tuple[Any, str]]:
    """The same from rows of labels and then a path."""
    entries = {}
    for key, row in enumerate(rows):
        if not isinstance(row, (list, tuple)) or len(row) < 2 or not isinstance(row[-1], (str, os.PathLike)):
            raise ValueError(f"expected labels and then a path in row {key} of the list, but got {row!r}")
        entries[key] = numpy.hstack([to_numpy(x).ravel() for x in row[:-1]]).astype(float), os.fspath(row[-1])
    return entries
