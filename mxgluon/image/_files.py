"""Images from files and buffers, and lists of images."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy

from .._core.engine import to_numpy
from .._core.errors import DTypeError, MXNetError, ShapeError
from .._core.formats.files import images
from .._core.formats.files.atomic import Path
from .._core.formats.files.foreign import FormatError
from .._core.formats.files.lines import bad_line, integer, is_number, numbered_lines, tabbed_fields
from ._arrays import loaded
from ._lazy import LazyImage, rendered

__all__ = ["imdecode", "imread"]

# In place of a number of labels: as many on each line as on the others unless they are boxes, and only boxes.
ALIKE, BOXES = -1, -2


def opened(data: bytes, flag: int, source: str, to_rgb: bool = True) -> Any:
    """The image in a file's bytes, as a `LazyImage` if it can be one."""
    if flag == 0 or (flag == 1 and to_rgb):
        return LazyImage.of_file(data, bool(flag), source)
    pixels = images.decode(data, flag, source)
    if pixels.dtype.name in ("int16", "uint16", "uint32"):  # Arrays have no such types, and these hold them.
        pixels = pixels.astype("int32" if pixels.itemsize == 2 else "int64")
    return loaded(pixels if to_rgb else images.swap_red_and_blue(pixels))


def _decoded(data: bytes, flag: int, to_rgb: bool, out: Any, source: str) -> Any:
    image = rendered(opened(data, flag, source, to_rgb))
    return image if out is None else written(image, out)


def written(image: Any, out: Any) -> Any:
    """`out`, after `image` is copied into it."""
    if out.shape != image.shape:
        raise ShapeError(f"expected `out` of the image's shape {image.shape}, but got {out.shape}")
    if not numpy.can_cast(image.dtype, out.dtype) and numpy.dtype(out.dtype).kind != "f":
        given, wanted = numpy.dtype(out.dtype), numpy.dtype(image.dtype)
        raise DTypeError(f"expected `out` of a dtype that holds the image's {wanted}, but got {given}")
    out[:] = image
    return out


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """The uint8 image in the bytes of a file: in colour, or for `flag` 0 with one grey channel.

    For `flag` -1 it has the stored channels and values, with 16 bits as int32.
    Without `to_rgb` the channels are in OpenCV's order, BGR.
    """
    if getattr(buf, "dtype", None) == numpy.uint8:
        buf = to_numpy(buf).tobytes()
    if not isinstance(buf, (bytes, bytearray, memoryview)):
        raise ValueError(f"expected bytes or a uint8 array to decode, but got a {type(buf).__name__}")
    return _decoded(bytes(buf), flag, to_rgb, out, "the buffer")


def read_file(filename: Path) -> bytes:
    """The bytes of an image file."""
    try:
        with open(filename, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise MXNetError(f"cannot read the image {os.fspath(filename)}: {error.strerror}") from error


def imread(filename: Path, flag: int = 1, to_rgb: bool = True, out: Any = None) -> Any:
    """`imdecode` of a file."""
    return _decoded(read_file(filename), flag, to_rgb, out, os.fspath(filename))


def _entry(line: str) -> tuple[int, Any, str]:
    key, *fields = tabbed_fields(line)
    if len(fields) < 2:
        raise ValueError(f"it has only {len(fields) + 1} of them")
    if not key or "" in fields:
        raise ValueError("one of them is empty")
    return integer(key), numpy.array(fields[:-1], numpy.float64), fields[-1]


def are_boxes(labels: Any) -> bool:
    """Whether they are a header, which starts with its own length and that of a row, and then whole rows."""
    header, width = labels[:2].tolist() if labels.size > 1 else (0, 0)
    return 2 <= header <= labels.size and width >= 5 and not width % 1 and not (labels.size - header) % width


def read_list(path: Path, label_width: int | None = None) -> dict[int, tuple[Any, str]]:
    """The labels and path by key, from a file whose lines are a key, labels and a path, between tabs.

    Each line has `label_width` labels, if that is given. It may also be `ALIKE` or `BOXES`.
    """
    entries: dict[int, tuple[Any, str]] = {}
    # The first line with each number of labels, and the first whose last field is a number, or is not.
    by_count: dict[int, tuple[int, str]] = {}
    by_ending: dict[bool, tuple[int, str]] = {}
    expected = "an integer key, labels and a path (between tabs)"
    for number, line in numbered_lines(path):
        try:
            key, labels, name = _entry(line)
            if key in entries:
                raise ValueError(f"an earlier line has the key {key}")
            if label_width == BOXES and not are_boxes(labels):
                raise ValueError("its labels are not [header length, row length, ..., rows of 5 or more]")
        except ValueError as error:
            raise bad_line(path, number, line, expected, str(error)) from None
        entries[key] = labels, name
        by_count.setdefault(labels.size, (number, line))
        by_ending.setdefault(is_number(name), (number, line))
    if not entries:
        raise FormatError(f"expected a line for each image in {os.fspath(path)}, but it has none")
    if len(by_ending) > 1:
        raise bad_line(path, *by_ending[True], expected, "it ends in a number, and other lines in a path")
    if label_width == ALIKE and not all(are_boxes(labels) for labels, _ in entries.values()):
        label_width = max(by_count)
    for count, place in by_count.items():
        if label_width not in (None, ALIKE, BOXES, count):
            raise bad_line(path, *place, f"{label_width} labels", f"it has {count}")
    return entries


def listed_labels(entries: dict[int, tuple[Any, str]], key: int) -> Any:
    """The labels that a list gives to a record."""
    if key not in entries:
        raise FormatError(f"expected a line with the key {key} in path_imglist, since a record has that id")
    return entries[key][0]


def index_list(rows: Iterable[Any]) -> dict[int, tuple[Any, str]]:
    """The same from rows of labels and then a path."""
    entries = {}
    for key, row in enumerate(rows):
        is_row = isinstance(row, (list, tuple)) and len(row) > 1 and isinstance(row[-1], (str, os.PathLike))
        labels = [to_numpy(x).ravel() for x in row[:-1] if x is not None] if is_row else []
        if not is_row or len(labels) < len(row) - 1 or not all(x.size for x in labels):
            raise ValueError(f"expected labels and then a path in row {key} of the list, but got {row!r}")
        entries[key] = numpy.hstack(labels).astype(float), os.fspath(row[-1])
    return entries
