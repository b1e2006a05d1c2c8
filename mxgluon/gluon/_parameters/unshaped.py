"""What `hybrid_forward` gets for a parameter whose shape is not known yet."""

from __future__ import annotations

from typing import Any

from ..._core.engine import Context, Pending


def _forwarded(method: str) -> Any:
    return lambda self, *args: getattr(self.value(f"`{method}`"), method)(*args)


class Unshaped(Pending):
    """The first operator that can tell the shape initializes the parameter.

    From then on this acts as its array.
    """

    def __init__(self, parameter: Any, ctx: Context | None) -> None:
        def resolve(shape: tuple[int, ...]) -> Any:
            parameter.shape = shape
            return parameter.data(ctx)

        super().__init__(parameter.name, resolve)
        self._parameter, self._ctx = parameter, ctx

    def value(self, user: str) -> Any:
        return self._parameter.data(self._ctx) if self._parameter._shape_is_known else super().value(user)


for _name in "add radd sub rsub mul rmul truediv rtruediv matmul rmatmul pow neg abs getitem".split():
    setattr(Unshaped, f"__{_name}__", _forwarded(f"__{_name}__"))
