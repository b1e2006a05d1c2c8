"""RecordIO: many records of bytes in one file, in MXNet's format.

A record is one or more parts. A part is a marker, a word with its kind (3 bits) and length (29 bits), and its
bytes padded to a multiple of four. A record is cut wherever it holds the marker at a multiple of four.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib
import io
import numbers
import os
import struct
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from ._core import absent as _absent
from ._core.engine import to_numpy
from ._core.errors import MXNetError
from ._core.formats.files import images
from ._core.formats.files.atomic import Path
from ._core.formats.files.foreign import FormatError, foreign_cause
from ._core.formats.files.lines import bad_line, integer, numbered_lines, tabbed_fields
from ._core.formats.files.streams import Streams

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]
_absent.lend_names(__name__)

_MARKER = struct.pack("<I", 0xCED7230A)
_PART, _LABELS = struct.Struct("<4sI"), struct.Struct("<IfQQ")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29


def _framed(record: bytes) -> bytes:
    words = numpy.frombuffer(record, "S4", len(record) // 4)
    cuts = (4 * numpy.flatnonzero(words == _MARKER)).tolist()
    parts = [record[after + 4 : end] for after, end in zip([-4, *cuts], [*cuts, len(record)])]
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    framed = (_PART.pack(_MARKER, kind << _LENGTH_BITS | len(x)) + x for kind, x in zip(kinds, parts))
    return b"".join(framed) + bytes(-len(record) % 4)


# The open writers that will replace a file. By `id`, since a subclass need not be hashable.
_replacing: weakref.WeakValueDictionary[int, MXRecordIO] = weakref.WeakValueDictionary()


def _last_uncaught() -> BaseException | None:
    """Tools such as pytest also set this, and go on. So one from before a writer opened means nothing."""
    return getattr(sys, "last_value", None)


@atexit.register
def _close_writers() -> None:
    with contextlib.ExitStack() as steps:  # One that fails does not stop the others.
        for writer in list(_replacing.values()):
            crashed = _last_uncaught() is not writer._uncaught_before and not hasattr(sys, "ps1")
            steps.callback(writer._abandon if crashed else writer.close)


def _close_at_exit(writer: MXRecordIO) -> None:
    _replacing[id(writer)] = writer
    writer._uncaught_before = _last_uncaught()
    processes = sys.modules.get("multiprocessing")
    if processes and processes.parent_process():  # Its children skip `atexit`.
        importlib.import_module("multiprocessing.util").Finalize(None, _close_writers, exitpriority=0)


class MXRecordIO:
    """Reads (`flag` "r") or writes ("w") the records of the file `uri`, in order.

    A reader can be pickled, or inherited by a forked process, and each copy keeps its own position.
    A writer replaces an earlier file when it is closed. After a failed write it is closed, and replaces
    nothing.
    """

    # Never buffered nor seeked: forked processes would repeat the buffer, and share the position.
    _file: io.FileIO | None = None
    _streams: Streams | None = None
    _uncaught_before: BaseException | None = None
    _readers: tuple[weakref.ref[MXRecordIO], ...] = ()  # that opened the file that this writer will replace

    def __init__(self, uri: Path, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"expected the flag 'r' or 'w', but got {flag!r}")
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self.open()

    @property
    def is_open(self) -> bool:
        """Whether the file is open."""
        return self._file is not None and not self._file.closed

    def _paths(self) -> list[str]:
        return [self.uri]

    def open(self) -> None:
        """Opens the file at its start. A writer empties it."""
        if self._streams and self.is_open and not self._streams.is_inherited:
            self._streams.empty()
        elif self.writable:
            self.close()
            self._streams = Streams(*self._paths())
            self._file = self._streams.files[0]
            if self._streams.drafts:
                _close_at_exit(self)
        else:
            self.close()
            self._file = io.FileIO(self.uri)
            for writer in list(_replacing.values()):
                if writer._streams and os.path.realpath(self.uri) in writer._streams.drafts.values():
                    writer._readers += (weakref.ref(self),)
        self._position = 0

    def close(self) -> None:
        """Closes the file."""
        file, streams, readers = self._file, self._streams, self._readers
        self._file, self._streams, self._readers = None, None, ()
        _replacing.pop(id(self), None)
        if streams:
            streams.finish()
        elif file:
            file.close()
        # In `record = MXRecordIO(path, "r")` the reader opens just before the writer of that name is dropped.
        for reference in readers:
            if (reader := reference()) is not None and reader.is_open and reader._position == 0:
                reader.open()

    def _abandon(self) -> None:
        if self._streams:
            self._streams.abandon()
        self.close()

    def reset(self) -> None:
        """Goes back to the first record. A writer empties the file."""
        self.open()

    def tell(self) -> int:
        """The offset in bytes of the next record."""
        return self._position

    def _opened(self, flag: str) -> io.FileIO:
        if self._file is None or self._file.closed or self.flag != flag:
            state = f"open with {self.flag!r}" if self.is_open else "closed"
            raise MXNetError(f"expected {self.uri} to be open with the flag {flag!r}, but it is {state}")
        if self._streams and self._streams.is_inherited:
            raise MXNetError(f"only the process that opened {self.uri} can write to it")
        return self._file

    def write(self, buf: bytes) -> None:
        """Appends a record."""
        self._opened("w")
        assert self._streams is not None
        view = memoryview(buf)
        if view.nbytes >> _LENGTH_BITS:
            raise ValueError(f"expected a record of under 512 MiB, but got {view.nbytes} bytes")
        self._streams.append(framed := _framed(view.tobytes()))
        self._position += len(framed)

    def read(self) -> bytes | None:
        """The next record, or None at the end of the file."""
        record, self._position = self._read_at(self._position)
        return record

    def _read_at(self, offset: int) -> tuple[bytes | None, int]:
        """The record there, and the offset of the next."""
        descriptor = self._opened("r").fileno()
        size = os.fstat(descriptor).st_size
        if offset == size:
            return None, offset
        parts: list[bytes] = []
        while True:
            head = os.pread(descriptor, _PART.size, offset) if 0 <= offset < size else b""
            if len(head) < _PART.size:
                raise self._corrupt(offset, f"expected a record, but the file has {size} bytes")
            marker, word = _PART.unpack(head)
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if marker != _MARKER or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise self._corrupt(offset, f"expected the header of a record, but got {head.hex()}")
            start, padded = offset + _PART.size, length + -length % 4
            if start + padded > size:
                raise self._corrupt(offset, f"a record claims {length} bytes, but {size - start} remain")
            parts.append(os.pread(descriptor, length, start))
            offset = start + padded
            if kind in (_WHOLE, _LAST):
                return _MARKER.join(parts), offset

    def _corrupt(self, offset: int, problem: str) -> FormatError:
        start = os.pread(self._opened("r").fileno(), 64, 0)
        if not start.startswith(_MARKER) and (cause := foreign_cause(start)):
            return FormatError(f"{self.uri} is not RecordIO: {cause}")
        return FormatError(f"{self.uri} is damaged, or is not RecordIO: at byte {offset}, {problem}")

    def __getstate__(self) -> dict[str, Any]:
        if self.writable and self.is_open:
            raise TypeError(f"cannot copy the open writer of {self.uri}: the two would overwrite each other")
        return {
            **vars(self),
            "_file": self.is_open,
            "_streams": None,
            "_readers": (),
            "_uncaught_before": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _file=io.FileIO(state["uri"]) if state["_file"] else None)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception and exception[0]:
            self._abandon()
        self.close()

    def __del__(self) -> None:
        self.close()


class _Occurrence(NamedTuple):
    """One of the records that share a key."""

    key: Any
    offset: int


class MXIndexedRecordIO(MXRecordIO):
    """RecordIO with access by key. Each line of the file `idx_path` is a key, a tab and an offset.

    `keys` lists the keys in order, and `idx` maps them to offsets. Threads may share `read_idx`.
    A key may repeat: data sets and iterators read each of its records, but it cannot be used to ask for one.
    """

    def __init__(self, idx_path: Path, uri: Path, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        if self.idx_path.endswith(".rec") and os.fspath(uri).endswith(".idx"):
            raise ValueError(f"expected the index first and then the records, but got {idx_path} and {uri}")
        super().__init__(uri, flag)

    def _paths(self) -> list[str]:
        return [self.uri, self.idx_path]

    def open(self) -> None:
        """Opens both files at their start. A writer empties them."""
        super().open()
        self.idx: dict[Any, int] = {}
        self.keys: list[Any] = []
        self._offsets: list[int] = []  # one for each of `keys`
        self._repeated: set[Any] = set()
        if self.writable:
            return
        for number, line in numbered_lines(self.idx_path):
            try:
                # A key that is text stands as it was written, with any quotes and spaces.
                fields = tabbed_fields(line) if self.key_type is int else line.split("\t")
                key, offset = fields[:2] if "\t" in line else line.split()
                if not key:
                    raise ValueError
                self._list(integer(key) if self.key_type is int else self.key_type(key), integer(offset))
            except ValueError:
                raise bad_line(self.idx_path, number, line, "a key, a tab and an offset") from None
        if not self.keys and os.path.getsize(self.uri):
            raise FormatError(
                f"expected the offsets of the records of {self.uri}, but {self.idx_path} is empty"
            )

    def _list(self, key: Any, offset: int) -> None:
        if self.idx.get(key, offset) != offset:
            self._repeated.add(key)
        self.idx[key] = offset
        self.keys.append(key)
        self._offsets.append(offset)

    def _distinct_keys(self) -> list[Any]:
        """For each line of the index, what `read_idx` takes to give its record."""
        lines = zip(self.keys, self._offsets)
        return [_Occurrence(key, offset) if key in self._repeated else key for key, offset in lines]

    def _offset_of(self, key: Any) -> int:
        if isinstance(key, _Occurrence):
            return key.offset
        if key in self._repeated:
            raise FormatError(
                f"{self.idx_path} lists {self.keys.count(key)} records under the key {key!r}; "
                "read them in order, with `read` or gluon.data.RecordFileDataset"
            )
        return self.idx[key]

    def seek(self, idx: Any) -> None:
        """Makes the record with this key the next that `read` gives."""
        self._opened("r")
        self._position = self._offset_of(idx)

    def read_idx(self, idx: Any) -> bytes:
        """The record with this key."""
        record, self._position = self._read_at(offset := self._offset_of(idx))
        if record is None:
            raise self._corrupt(offset, f"the file ends, but {self.idx_path} lists a record there")
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Appends a record with this key."""
        key, offset = self.key_type(idx), self._position
        if not str(key) or set(str(key)) & set("\t\r\n"):
            raise ValueError(
                f"expected a key that is not empty, without tabs or line breaks, but got {key!r}"
            )
        self.write(buf)
        assert self._streams is not None
        self._streams.append(b"", f"{key}\t{offset}\n".encode())
        self._list(key, offset)


class IRHeader(NamedTuple):
    """What precedes an image in a record. `flag` counts the labels of a vector, and is 0 for a number."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: IRHeader | tuple[Any, ...], s: bytes) -> bytes:
    """A record of a header, whose `flag` follows from its label, and the bytes `s`."""
    _, label, *ids = IRHeader(*header)
    given = numpy.asarray(label) if isinstance(label, numbers.Real) else to_numpy(label)
    labels = given.astype("<f4")
    if given.dtype.kind in "iu" and (labels != given.astype(float)).any():
        raise FormatError(
            f"a record stores labels as float32, which would round {label}; keep such a number in `id2`"
        )
    if isinstance(label, numbers.Real):
        return _LABELS.pack(0, label, *ids) + s
    return _LABELS.pack(labels.size, 0, *ids) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the bytes that `pack` joined."""
    if len(s) < _LABELS.size:
        raise FormatError(f"expected a record with a header of {_LABELS.size} bytes, but it has {len(s)}")
    header = IRHeader(*_LABELS.unpack_from(s))
    end = _LABELS.size + 4 * header.flag
    if end > len(s):
        raise FormatError(f"the header of a record of {len(s)} bytes claims {header.flag} labels")
    if header.flag:
        header = header._replace(label=numpy.frombuffer(s, "<f4", header.flag, _LABELS.size).copy())
    return header, s[end:]


def pack_img(header: IRHeader | tuple[Any, ...], img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record of a header and an image, whose channels are in OpenCV's order, BGR.

    For ".png", `quality` is the level of compression, up to 9. A grey image may also be uint16 in ".png",
    and int32 or float32 in ".tif". Values or channels that the format cannot hold are an error.
    """
    pixels = to_numpy(img)
    pixels = pixels[:, :, None] if pixels.ndim == 2 else images.swap_red_and_blue(pixels)
    return pack(header, images.encode(pixels, img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """The header, and the image as a NumPy array: uint8 BGR for `iscolor` 1, and 2-D uint8 grey for 0.

    For -1 it has the stored channels, dtype and values.
    """
    header, data = unpack(s)
    pixels = images.decode(bytes(data), iscolor, f"record {header.id}")
    return header, pixels[:, :, 0].copy() if pixels.shape[2] == 1 else images.swap_red_and_blue(pixels)
