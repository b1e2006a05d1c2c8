"""Tells, from its first bytes, what a file is that a reader did not expect."""

from __future__ import annotations

from ...errors import MXNetError
from .atomic import Path

_CAUSES = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"\x12\x01\0\0\0\0\0\0": "it is a file of arrays, such as a model's parameters",
    b"\x0a\x23\xd7\xce": "it is a RecordIO file",
    b"PK\x03\x04": "it is a zip archive, perhaps of arrays or of a trainer's states",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"BZh": "it is compressed with bzip2; unpack it first",
    b"\xfd7zXZ": "it is compressed with xz; unpack it first",
    b"\x89HDF": "it is an HDF5 file",
    **dict.fromkeys((b"\xff\xfe", b"\xfe\xff"), "it is text in UTF-16"),
    **{bytes([0x80, v]): "it looks like a pickle, and pickles are never loaded" for v in range(2, 6)},
    b"{": "it holds JSON, such as a symbol",
    b"<": "it holds HTML or XML, as a failed download would",
}


class FormatError(MXNetError, ValueError):
    """A file that is not what it should be."""


def foreign_cause(start: bytes) -> str | None:
    """What a file that begins so is, if that is known."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    for signature, cause in _CAUSES.items():
        if start.startswith(signature) or text.startswith(signature):
            return cause
    # The IR version, and then the producer's name or the graph.
    if start[:1] == b"\x08" and start[2:3] in (b"\x12", b"\x3a"):
        return "it looks like an ONNX model, which mx.onnx.import_to_gluon reads"
    return None if start else "it is empty"


def foreign_cause_at(path: Path) -> str | None:
    with open(path, "rb") as file:
        return foreign_cause(file.read(64))
