"""The format of saved optimizer states: a zip archive of `state.json` and the raw bytes of each array.

It holds data only, so reading a file runs no code, and the archive's checksums catch damage. Version 1 had
only the plain attributes of the outermost schedule, and no scales.
"""

from __future__ import annotations

import collections
import io
import json
from typing import Any, NamedTuple

import numpy

from .._core.engine import Array, Context, from_numpy
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.formats.files.foreign import foreign_cause
from .._core.formats.mxnet.arrays import zip_entries
from .._core.graph import DType
from ._objects import Described, Restoring, StateError, describe, from_version_1, name_of

_FORMAT, _VERSION = "mxgluon optimizer states", 2
_CONTAINERS = {"tuple": tuple, "list": list, "dict": dict, "set": set}
# Without them, states such as Adam's mean something else, and a schedule starts again.
_COUNTS = "num_update", "_index_update_count"


class Saved(NamedTuple):
    states: dict[Any, Any]
    optimizer: str | None  # the name of its class, if `settings` are more than its counts
    settings: dict[str, Any]
    schedule: Described | None
    weights: list[Any] | None  # the shape and dtype of each of a trainer's weights
    scales: dict[str, float]  # a trainer's: of the gradients, and for mixed precision of the loss

    def restore_settings(self, optimizer: Any) -> None:
        restoring = Restoring()
        if self.optimizer is not None:
            if self.optimizer != name_of(optimizer):
                raise StateError(
                    f"expected the states of {name_of(optimizer)}, but got those of {self.optimizer}"
                )
            if self.schedule is None and optimizer.lr_scheduler is not None:
                raise StateError(
                    f"expected states with the scheduler {name_of(optimizer.lr_scheduler)}, but they have "
                    "none. To start a schedule now, load them first, and then set optimizer.lr_scheduler."
                )
            if self.schedule is not None:
                restoring.schedule(optimizer, self.schedule)
        restoring.attributes(optimizer, self.settings, "optimizer")
        restoring.apply()


def _to_json(value: Any, arrays: list[bytes]) -> Any:
    if isinstance(value, (Array, numpy.ndarray, numpy.number)):
        host = value.asnumpy() if isinstance(value, Array) else value
        arrays.append(host.astype(host.dtype.newbyteorder("="), copy=False).tobytes())
        if isinstance(value, Array):
            kind = "np array" if value._numpy else "array"
        else:
            kind = "numpy" if isinstance(value, numpy.ndarray) else "scalar"
        return [kind, [len(arrays) - 1, host.dtype.name, host.shape]]
    if isinstance(value, Described):
        return ["object", [_to_json(item, arrays) for item in value]]
    if isinstance(value, collections.deque):
        return ["deque", [_to_json(list(value), arrays), value.maxlen]]
    for kind, container in _CONTAINERS.items():
        if isinstance(value, container):
            items: Any = value.items() if isinstance(value, dict) else value
            return [kind, [_to_json(item, arrays) for item in items]]
    if value is None or isinstance(value, (bool, int, float, str, numpy.generic)):
        return value.item() if isinstance(value, numpy.generic) else value
    raise TypeError(
        f"expected arrays, numbers, strings and containers of them, but got {type(value).__name__}"
    )


def _from_json(value: Any, arrays: dict[str, bytes]) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](_from_json(item, arrays) for item in content)
    if kind == "object":
        return _checked(Described(*(_from_json(item, arrays) for item in content)), str, str | None, _NAMED)
    if kind == "deque":
        return collections.deque(*(_from_json(item, arrays) for item in content))
    position, name, shape = content
    dtype = DType.of(name).numpy if name == "bfloat16" else numpy.dtype(numpy.sctypeDict[name])
    if dtype.kind not in "biuf" and name != "bfloat16":
        raise ValueError(f"it has an array of {dtype}")
    host = numpy.frombuffer(arrays.pop(str(position)), dtype).reshape(shape)
    if kind in ("numpy", "scalar"):
        return host.copy() if kind == "numpy" else host[()]
    return from_numpy(FLAVOURS[kind == "np array"][0], host, Context("cpu"))


def encode(
    states: dict[Any, Any],
    optimizer: Any,
    with_settings: bool = True,
    weights: list[Any] | None = None,
    scales: dict[str, float] | None = None,
) -> bytes:
    import zipfile

    if with_settings:
        kind, _, settings = describe(optimizer)
        schedule = settings.pop("lr_scheduler", None)
    else:
        kind, schedule, settings = None, None, {name: getattr(optimizer, name) for name in _COUNTS}
    arrays: list[bytes] = []
    content = _to_json((states, kind, settings, schedule, weights, scales or {}), arrays)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(
            "state.json", json.dumps({"format": _FORMAT, "version": _VERSION, "content": content})
        )
        for position, data in enumerate(arrays):
            archive.writestr(str(position), data)
    return buffer.getvalue()


_NAMED = dict | None  # with strings as its keys


def _checked(record: Any, *kinds: Any) -> Any:
    for field, value, kind in zip(record._fields, record, kinds, strict=True):
        if not isinstance(value, kind) or (
            kind is _NAMED and not all(isinstance(x, str) for x in value or ())
        ):
            raise ValueError(f"its field {field!r} is a {type(value).__name__} that does not fit")
    return record


def _saved(version: Any, content: Any) -> Saved:
    if version == 1:
        states, optimizer, settings, scheduler, attributes, weights = content
        schedule = None if scheduler is None else from_version_1(scheduler, dict(attributes))
        content = states, optimizer, settings, schedule, weights, {}
    saved = _checked(Saved(*content), dict, str | None, dict, Described | None, list | None, dict)
    _checked(Described("", None, saved.settings), str, str | None, _NAMED)
    if not all(isinstance(x, (int, float)) for x in saved.scales.values()):
        raise ValueError("its scales are not numbers")
    return saved


def decode(data: bytes, source: str) -> Saved:
    import zipfile
    import zlib

    if data[:1] == b"\x80":
        raise StateError(
            f"cannot load {source}: it is a pickle, as MXNet's state files are, and reading one can run "
            "any code. Load the parameters alone, and let the optimizer's state build up again."
        )
    if not data.startswith(b"PK") and (cause := foreign_cause(data[:64])):
        raise StateError(f"cannot load {source} as {_FORMAT}: {cause}")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "state.json" not in archive.namelist():
                raise ValueError("it is a zip archive of something else, perhaps of parameters")
            parts = {entry.filename: archive.read(entry) for entry in zip_entries(archive, len(data))}
        header = json.loads(parts["state.json"])
        if header["format"] != _FORMAT:
            raise ValueError(f"it says that it holds {header['format']!r}")
        if header["version"] not in (1, _VERSION):
            raise ValueError(f"expected version {_VERSION} or earlier, but got {header['version']!r}")
        return _saved(header["version"], _from_json(header["content"], parts))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise StateError(f"cannot load {source} as {_FORMAT}: {error}") from None
