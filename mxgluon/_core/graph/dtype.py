"""Element types."""

from __future__ import annotations

from typing import Any

import numpy

from ..errors import DTypeError
from ..extras import require


class DType:
    """One of the nine element types. Compare with `is`."""

    __slots__ = ("_numpy", "code", "is_float", "is_half", "is_integer", "itemsize", "name")

    def __init__(self, code: int, name: str, itemsize: int) -> None:
        self.code, self.name, self.itemsize = code, name, itemsize
        self._numpy = None if name == "bfloat16" else numpy.dtype(name)
        self.is_float = "float" in name
        self.is_half = self.is_float and itemsize == 2
        self.is_integer = "int" in name

    @staticmethod
    def of(given: Any) -> DType:
        """The type that a name, a NumPy or Python type, or an array stands for."""
        if isinstance(given, DType):
            return given
        if isinstance(given, (str, type, numpy.dtype)):
            if (known := _BY_SPELLING.get(given)) is not None:
                return known
        elif hasattr(given, "dtype"):
            return DType.of(given.dtype)
        try:
            return _BY_NAME[numpy.dtype(given).name]
        except (KeyError, SyntaxError, TypeError, ValueError):
            raise DTypeError(f"expected one of the dtypes {', '.join(_BY_NAME)}, but got {given!r}") from None

    @property
    def numpy(self) -> Any:
        """The same type as a `numpy.dtype`."""
        return numpy.dtype(require("ml_dtypes").bfloat16) if self._numpy is None else self._numpy

    @property
    def wide(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return float32 if self.is_half else self

    def __reduce__(self) -> tuple[Any, ...]:
        return DType.of, (self.name,)

    def __repr__(self) -> str:
        return self.name


# The codes are those of csrc/runtime/dtype.h.
float32 = DType(0, "float32", 4)
float64 = DType(1, "float64", 8)
float16 = DType(2, "float16", 2)
bfloat16 = DType(3, "bfloat16", 2)
int8 = DType(4, "int8", 1)
uint8 = DType(5, "uint8", 1)
int32 = DType(6, "int32", 4)
int64 = DType(7, "int64", 8)
boolean = DType(8, "bool", 1)

ALL = (float32, float64, float16, bfloat16, int8, uint8, int32, int64, boolean)
_BY_NAME = {dtype.name: dtype for dtype in ALL}
# NumPy takes microseconds to tell the name of a dtype.
_BY_SPELLING: dict[Any, DType] = _BY_NAME | {
    spelling: dtype for dtype in ALL if dtype is not bfloat16 for spelling in (dtype.numpy, dtype.numpy.type)
}
