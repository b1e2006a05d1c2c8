"""Names for devices, and each thread's default."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Sequence
from typing import Any, ClassVar

from ... import _native
from ..backends import backend_for


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[Context] = []


_scopes = _Scopes()


class _WithDefault(type):
    @property
    def default_ctx(cls) -> Context:
        """`current_context()`. Assigning to it changes this thread's default."""
        return current_context()

    @default_ctx.setter
    def default_ctx(cls, context: Context) -> None:
        context = Context(context)
        del _scopes.stack[-1:]
        context.__enter__()


class Context(metaclass=_WithDefault):
    """Where an array lives: `Context("cpu", 0)`, or `mx.cpu()`.

    As a `with` block it sets the thread's default.
    """

    devtype2str: ClassVar[dict[int, str]] = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar[dict[str, int]] = {name: code for code, name in devtype2str.items()}

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        if device_type not in self.devstr2type:
            raise ValueError(
                f"expected one of the device types {', '.join(self.devstr2type)}, but got {device_type!r}"
            )
        self.device_typeid: int = self.devstr2type[device_type]
        self.device_id: int = operator.index(device_id)

    @property
    def device_type(self) -> str:
        """One of "cpu", "gpu", "cpu_pinned" and "cpu_shared"."""
        return self.devtype2str[self.device_typeid]

    def empty_cache(self) -> None:
        """Frees the device's plans, idle arenas and pooled memory. Later calls make again what they need."""
        native_device(self).empty_cache()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Context)
            and self.device_typeid == other.device_typeid
            and self.device_id == other.device_id
        )

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _scopes.stack.append(self)
        _native.set_default_context(self.device_typeid, self.device_id)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()
        outer = current_context()
        _native.set_default_context(outer.device_typeid, outer.device_id)


Contexts = Context | Sequence[Context] | None
_CPU = Context("cpu")


def current_context() -> Context:
    """The device that new arrays go to, unless they are given one."""
    return _scopes.stack[-1] if _scopes.stack else _CPU


def context_list(ctx: Contexts, device: Contexts = None) -> list[Context]:
    """The devices that the argument `ctx`, or its newer spelling `device`, stands for."""
    given: Any = ctx if device is None else device
    contexts = list(given) if isinstance(given, (list, tuple)) else [given or current_context()]
    if not contexts or not all(isinstance(context, Context) for context in contexts):
        raise TypeError(f"expected a device such as mx.cpu(), or a list of them, but got {given!r}")
    return list(dict.fromkeys(contexts))


def native_device(context: Context | None) -> _native.Device:
    """The runtime's device for a context; raises if it cannot be used."""
    context = current_context() if context is None else context
    if not isinstance(context, Context):
        raise TypeError(f"expected a device such as mx.cpu(), but got {context!r}")
    if context is _CPU:
        return _first_cpu()
    backend = backend_for("cuda" if context.device_type == "gpu" else "cpu")
    return backend.device(context.device_type, context.device_id)


@functools.cache
def _first_cpu() -> _native.Device:
    return backend_for("cpu").device("cpu", 0)


def is_staging(device: _native.Device) -> bool:
    """Whether it is pinned or shared host memory, which mixes with all other host memory."""
    return device.context_type in ("cpu_pinned", "cpu_shared")


def can_mix(a: _native.Device, b: _native.Device) -> bool:
    """Whether one operator may take arrays on both devices."""
    return a is b or (a.kind == b.kind == "cpu" and (is_staging(a) or is_staging(b)))


@functools.cache
def context_of(device: _native.Device) -> Context:
    context = Context(device.context_type, device.index)
    return _CPU if context == _CPU else context
