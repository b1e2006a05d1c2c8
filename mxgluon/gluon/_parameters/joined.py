"""Several parameters seen as one vector, as MXNet 2.0 keeps those of a recurrent layer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ... import _native
from ..._core.engine import REGISTRY, Context, to_numpy
from ..._core.errors import ParameterError
from .loading import load_values
from .narrow import read_only
from .parameter import Parameter

_READ_ONLY = "this vector is a copy of several parameters, so a write to it would be lost; use set_data"


def _vector(arrays: list[Any]) -> Any:
    return REGISTRY["Concat"](*(x.reshape(-1) for x in arrays), dim=0)


class Joined:
    """The `parts`, flat and in order. The sizes that they do not know yet are all the same one."""

    __slots__ = ("name", "parts")

    def __init__(self, name: str, parts: Mapping[str, Parameter]) -> None:
        self.name, self.parts = name, parts

    def _shapes(self, unknown: int) -> list[tuple[int, ...]]:
        return [tuple(n if n > 0 else unknown for n in x.shape) for x in self.parts.values()]

    def _size(self, unknown: int) -> int:
        return sum(map(math.prod, self._shapes(unknown)))

    @property
    def shape(self) -> tuple[int]:
        """The number of elements, or -1."""
        return (size if (size := self._size(0)) == self._size(1) else -1,)

    @property
    def dtype(self) -> Any:
        """The element type."""
        return next(iter(self.parts.values())).dtype

    def split(self, vector: Any) -> dict[str, Any]:
        """The value of each part, by name."""
        fixed, size = self._size(0), math.prod(vector.shape)
        unknown = max((size - fixed) // (self._size(1) - fixed or 1), 1)
        if len(vector.shape) != 1 or size != self._size(unknown):
            raise ParameterError(f"the shape {vector.shape} does not fit {self.name}, of shape {self.shape}")
        values, start = {}, 0
        for name, shape in zip(self.parts, self._shapes(unknown), strict=True):
            values[name] = vector[start : (start := start + math.prod(shape))].reshape(*shape)
        return values

    def set_data(self, data: Any) -> None:
        """Overwrites the parts."""
        values = self.split(to_numpy(data))
        load_values({self.parts[name]: x for name, x in values.items()}, None, True, "current")

    def data(self, ctx: Context | None = None, *, device: Context | None = None) -> Any:
        """A copy of the values, which cannot be written."""
        vector = _vector([x.data(device or ctx) for x in self.parts.values()])
        if _native.current_tracing() is not None:
            return vector
        vector = vector._alias(read_only(vector._numpy, _READ_ONLY), False)
        if not _native.is_recording() and all(x.grad_req != "null" for x in self.parts.values()):
            vector._attach_grad(self.grad(device or ctx), False)
        return vector

    def grad(self, ctx: Context | None = None, *, device: Context | None = None) -> Any:
        """A copy of the gradients, which cannot be written."""
        vector = _vector([x.grad(device or ctx) for x in self.parts.values()])
        return vector._alias(read_only(vector._numpy, _READ_ONLY), True)
