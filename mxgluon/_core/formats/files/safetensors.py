"""Reads safetensors files, and the index of a checkpoint that is sharded over several.

    file    u64 length, that many bytes of JSON, the elements of all tensors with no gaps
    JSON    {name: {"dtype", "shape", "data_offsets": [start, stop]}, "__metadata__": {text: text}}
    index   JSON, whose "weight_map" gives each tensor's file

The `safetensors` package maps or copies a whole file, so it only writes them for us.
"""

from __future__ import annotations

import json
import math
import struct
from typing import Any

from .foreign import FormatError, foreign_cause
from .stored import Source, Stored, item_size

_DTYPES = dict(
    zip(
        "F32 F64 F16 U8 I32 I8 I64 BOOL I16 U16 U32 U64 BF16".split(),
        "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16".split(),
    )
)
_MOST_JSON = 100_000_000  # bytes; the format's own limit for a header
_MAX_RANK = 32


def _damaged(reason: str) -> FormatError:
    return FormatError(f"it is a truncated or damaged safetensors file: {reason}")


def _are_counts(x: Any) -> bool:
    return isinstance(x, list) and all(type(n) is int and n >= 0 for n in x)


def _header(source: Source) -> dict[str, Any]:
    source.file.seek(0)
    (length,) = struct.unpack("<Q", source.file.read(8))
    if length > min(source.size - 8, _MOST_JSON):
        raise _damaged(f"its header claims {length} bytes, in a file of {source.size}")
    try:
        return json.loads(source.file.read(length).decode())
    except (ValueError, RecursionError) as error:
        raise _damaged(f"its header is not JSON: {error}") from None


def _extent(name: str, entry: Any) -> tuple[int, int]:
    fields = entry if isinstance(entry, dict) else {}
    code, shape, extent = map(fields.get, ("dtype", "shape", "data_offsets"))
    if not (
        isinstance(code, str)
        and _are_counts(shape)
        and _are_counts(extent)
        and len(entry["data_offsets"]) == 2
    ):
        raise _damaged(f"{name!r} has no dtype, shape or place")
    if code not in _DTYPES:
        raise FormatError(f"{name!r} has the unsupported dtype {code}")
    start, stop = entry["data_offsets"]
    if len(entry["shape"]) > _MAX_RANK:
        raise FormatError(f"{name!r} has {len(entry['shape'])} axes; the limit is {_MAX_RANK}")
    if stop - start != math.prod(entry["shape"]) * item_size(_DTYPES[code]):
        raise _damaged(f"{name!r} is {code} of shape {shape}, but has {stop - start} bytes")
    return start, stop


def read_safetensors(source: Source) -> tuple[dict[str, Stored], dict[str, str]]:
    """The tensors, sorted by name, and the metadata. The caller has seen the header's opening brace."""
    header = _header(source)
    metadata = header.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        raise _damaged("its metadata is not text")
    base, end = source.file.tell(), 0
    for (start, stop), name in sorted((_extent(name, entry), name) for name, entry in header.items()):
        if start != end:
            raise _damaged(f"{name!r} starts at byte {start}, but the tensor before it ends at {end}")
        end = stop
    if base + end != source.size:
        raise _damaged(f"its tensors need {end} bytes, but it has {source.size - base}")
    tensors = {
        name: Stored(source, base + entry["data_offsets"][0], entry["shape"], _DTYPES[entry["dtype"]])
        for name, entry in sorted(header.items())
    }
    return tensors, metadata


def read_index(source: Source) -> dict[str, str]:
    """For each tensor, the name of its shard: a file in the index's folder."""
    if source.size > _MOST_JSON:
        raise FormatError(f"it has {source.size} bytes; the limit for an index is {_MOST_JSON}")
    text = source.file.read()
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = foreign_cause(text[:64])
        is_other = cause and "JSON" not in cause and "UTF-16" not in cause
        raise FormatError(cause if is_other else f"it is not valid JSON: {error}") from None
    shards = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(shards, dict) or not all(isinstance(x, str) for x in shards.values()):
        raise FormatError('expected a "weight_map" from the names of tensors to those of files')
    for name, shard in shards.items():
        if shard in ("", ".", "..") or {"/", "\0"} & set(shard):
            raise FormatError(f"{name!r} must be in a file beside the index, but is in {shard!r}")
    return shards
