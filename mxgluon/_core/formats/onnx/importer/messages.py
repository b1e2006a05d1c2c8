"""Reads the messages of onnx.proto from protobuf's wire format, and leaves large data in the file.

The `onnx` package parses only a whole file in memory, so that each weight is there three times. A message is
a run of fields. Each starts with a varint, `number << 3 | wire type`, and goes on with a varint, a fixed
number of bytes, or a length and that many bytes.
"""

from __future__ import annotations

import struct
from typing import Any, ClassVar, NamedTuple

from ...files.stored import Source

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_WINDOW = 1 << 13
_LONGEST_START = 20  # of a field: two varints
_DEEPEST = 100  # protobuf's own limit


class DecodeError(ValueError):
    """Bytes that are no message."""


class Span(NamedTuple):
    """Bytes that were not read."""

    start: int = 0
    size: int = 0


# The fields that the importer reads, as number:name:type. A star marks a repeated one.
_SCHEMA = {
    "ModelProto": "7:graph:GraphProto 8:opset_import:*OperatorSetIdProto 25:functions:*FunctionProto",
    "OperatorSetIdProto": "1:domain:str 2:version:int",
    "FunctionProto": """1:name:str 4:input:*str 5:output:*str 6:attribute:*str 7:node:*NodeProto 10:domain:str
        9:opset_import:*OperatorSetIdProto 11:attribute_proto:*AttributeProto 13:overload:str""",
    "GraphProto": """1:node:*NodeProto 5:initializer:*TensorProto 11:input:*ValueInfoProto
        12:output:*ValueInfoProto 15:sparse_initializer:*span""",
    "NodeProto": """1:input:*str 2:output:*str 3:name:str 4:op_type:str 5:attribute:*AttributeProto
        7:domain:str 8:overload:str""",
    "AttributeProto": """1:name:str 2:f:float 3:i:int 4:s:str 5:t:TensorProto 6:g:GraphProto 7:floats:*float
        8:ints:*int 9:strings:*str 20:type:int 21:ref_attr_name:str""",
    "TensorProto": """1:dims:*int 2:data_type:int 4:float_data:*span 8:name:str 9:raw_data:*span
        10:double_data:*span 13:external_data:*StringStringEntryProto 14:data_location:int""",
    "StringStringEntryProto": "1:key:str 2:value:str",
    "ValueInfoProto": "1:name:str 2:type:TypeProto",
    "TypeProto": """1:tensor_type:Tensor 4:sequence_type:Sequence 5:map_type:span 8:sparse_tensor_type:span
        9:optional_type:span""",
    "Sequence": "1:elem_type:TypeProto",
    "Tensor": "1:elem_type:int 2:shape:TensorShapeProto",
    "TensorShapeProto": "1:dim:*Dimension",
    "Dimension": "1:dim_value:int 2:dim_param:str",
}
_WIRE_TYPES = {"int": _VARINT, "float": _FIXED32}


class Message:
    """Its `vars` are the fields that are present, and the others read as their defaults."""

    __slots__ = ("__dict__", "spans")
    spans: list[Span]  # all of its bytes; a single field that occurs again continues its message
    fields: ClassVar[dict[int, tuple[str, str, bool]]]  # name, type and repetition, by the starting varint


KINDS: dict[str, Any] = {name: type(name, (Message,), {"fields": {}}) for name in _SCHEMA}


def _declare(kind: Any, number: str, name: str, written: str) -> None:
    base, repeats = written.lstrip("*"), written.startswith("*")
    kind.fields[int(number) << 3 | _WIRE_TYPES.get(base, _SIZED)] = name, base, repeats
    if repeats and base in _WIRE_TYPES:
        kind.fields[int(number) << 3 | _SIZED] = name, f"packed {base}", repeats
    plain = {"int": 0, "float": 0.0, "str": "", "span": Span()}
    setattr(kind, name, () if repeats else plain[base] if base in plain else KINDS[base]())


for _name, _fields in _SCHEMA.items():
    for _field in _fields.split():
        _declare(KINDS[_name], *_field.split(":"))


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A signed number of 64 bits, and the place after it."""
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * i
        if byte < 128:
            return (value + 2**63) % 2**64 - 2**63, at + i + 1
    raise DecodeError


def _packed(data: bytes, kind: str) -> list[Any]:
    if kind == "packed float":
        if len(data) % 4:
            raise DecodeError
        return list(struct.unpack(f"<{len(data) // 4}f", data))
    numbers, at = [], 0
    while at < len(data):
        number, at = _varint(data, at)
        numbers.append(number)
    return numbers


class _Parser:
    """Moves a small window forwards through the file."""

    def __init__(self, source: Source) -> None:
        self._source, self._data, self._start, self._stop = source, b"", 0, 0

    def _move(self, at: int, size: int) -> None:
        # Zeros follow the end of the file, so that the start of a field can always be looked at.
        size = max(size, _WINDOW)
        self._data = self._source.read(at, min(size, self._source.size - at)).ljust(size, b"\0")
        self._start, self._stop = at, at + size

    def _bytes(self, at: int, size: int) -> bytes:
        if at + size > self._stop:
            self._move(at, size)
        return self._data[at - self._start : at - self._start + size]

    def message(self, kind: Any, at: int, stop: int, depth: int = 0, message: Any = None) -> Any:
        if depth > _DEEPEST:
            raise DecodeError
        if message is None:
            message = kind()
            message.spans = []
        message.spans.append(Span(at, stop - at))
        found, fields = vars(message), kind.fields
        value: Any
        while at < stop:
            if at + _LONGEST_START > self._stop:
                self._move(at, _LONGEST_START)
            data, i = self._data, at - self._start
            key, i = (data[i], i + 1) if data[i] < 128 else _varint(data, i)
            if (wire := key & 7) in (_VARINT, _SIZED):
                value, i = (data[i], i + 1) if data[i] < 128 else _varint(data, i)
                size = value if wire else 0
            else:
                size = {_FIXED32: 4, _FIXED64: 8}.get(wire, -1)
            start = self._start + i
            at = start + size
            if key < 8 or size < 0 or at > stop:
                raise DecodeError
            if key not in fields:
                continue
            name, base, repeats = fields[key]
            if base == "str":
                value = self._bytes(start, size).decode(errors="backslashreplace")
            elif base in KINDS:
                value = self.message(KINDS[base], start, at, depth + 1, None if repeats else found.get(name))
            elif base == "span":
                value = Span(start, size)
            elif base == "float":
                (value,) = struct.unpack("<f", self._bytes(start, size))
            elif base != "int":
                found.setdefault(name, []).extend(_packed(self._bytes(start, size), base))
                continue
            if repeats:
                found.setdefault(name, []).append(value)
            else:
                found[name] = value
        return message


def parse(kind: str, source: Source) -> Any:
    """The message that is the whole of `source`."""
    return _Parser(source).message(KINDS[kind], 0, source.size)
