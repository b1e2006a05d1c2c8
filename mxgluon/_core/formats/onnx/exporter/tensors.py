"""Writes a model's initializers one at a time, straight from the block's own arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy

from ....engine import Array
from ....extras import require
from ....graph import DType
from ...files.stored import bytes_of
from .target import TYPE_CODES

_ALIGNMENT = 2**16  # So that runtimes can map external data.
_BAND = 64  # columns that are transposed together
# Numbers of fields in onnx.proto.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9


@dataclass(eq=False)
class Tensor:
    name: str
    array: Any = None  # of an initializer: one of ours, or NumPy's
    int4_shape: Any = None  # if its bytes hold two elements each
    is_transposed: bool = False  # whether the file has that matrix's transpose

    @property
    def nbytes(self) -> int:
        return math.prod(self.array.shape) * DType.of(self.array).itemsize

    def header(self) -> Any:
        """Its TensorProto, without the elements."""
        shape = self.int4_shape or self.array.shape[:: -1 if self.is_transposed else 1]
        code = TYPE_CODES["int4" if self.int4_shape else DType.of(self.array).name]
        return require("onnx").TensorProto(name=self.name, data_type=code, dims=shape)

    def pieces(self) -> Iterator[Any]:
        """Its bytes in the file."""
        values = self.array.asnumpy() if isinstance(self.array, Array) else self.array
        if self.is_transposed:
            for start in range(0, values.shape[1], _BAND):
                yield bytes_of(numpy.ascontiguousarray(values[:, start : start + _BAND].copy().T))
        else:
            yield bytes_of(numpy.ascontiguousarray(values))

    def embedded(self) -> Any:
        message = self.header()
        message.raw_data = b"".join(self.pieces())
        return message


def _field_start(number: int, size: int) -> bytes:
    """What protobuf puts before a field of `size` bytes: its number, and the size in groups of seven bits."""
    groups = [size >> shift & 127 | 128 for shift in range(0, size.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *groups[:-1], groups[-1] & 127])


def write_inline(file: BinaryIO, model: Any, tensors: Sequence[Tensor]) -> None:
    """Writes a ModelProto with these further initializers. protobuf itself would hold them three times."""
    graph, starts = model.graph.SerializeToString(), []
    for tensor in tensors:
        start = tensor.header().SerializeToString() + _field_start(_RAW_DATA, tensor.nbytes)
        starts.append(_field_start(_INITIALIZER, len(start) + tensor.nbytes) + start)
    opsets = type(model)(opset_import=model.opset_import)
    model.ClearField("graph")
    model.ClearField("opset_import")
    size = len(graph) + sum(map(len, starts)) + sum(tensor.nbytes for tensor in tensors)
    file.writelines([model.SerializeToString(), _field_start(_GRAPH, size), graph])
    for start, tensor in zip(starts, tensors, strict=True):
        file.write(start)
        file.writelines(tensor.pieces())
    file.write(opsets.SerializeToString())


def write_external(file: BinaryIO, model: Any, tensors: Sequence[Tensor], data: BinaryIO, name: str) -> None:
    """`write_inline`, with the elements in `data`, a file of this name beside the model."""
    for tensor in tensors:
        offset = data.seek(-(-data.tell() // _ALIGNMENT) * _ALIGNMENT)
        data.writelines(tensor.pieces())
        entry = tensor.header()
        entry.data_location = entry.EXTERNAL
        for key, field in dict(location=name, offset=offset, length=tensor.nbytes).items():
            entry.external_data.add(key=key, value=str(field))
        model.graph.initializer.append(entry)
    file.write(model.SerializeToString())
