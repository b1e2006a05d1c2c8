"""The methods in which `mx.np` arrays, and their tracers, differ from classic ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core.engine import REGISTRY, Op
from ..ndarray._methods import Methods, equality, packed

if TYPE_CHECKING:
    from .._stubs.methods import NumpyMethodsBase
else:
    NumpyMethodsBase = Methods


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    operator = REGISTRY[f"_np_{name}"]
    return lambda self, other: operator(other, self)


def _arithmetic(name: str, reflected: str = "") -> tuple[Op, Any, Callable[[Any, Any], Any]]:
    """An operator's three methods, such as `+`, `+` with a number on its left, and `+=`."""
    operator = REGISTRY[f"_np_{name}"]

    def in_place(self: Any, other: Any) -> Any:
        mine, theirs = self._dtype, getattr(other, "_dtype", None)
        if theirs not in (None, mine) and (mine.is_float or (mine.is_integer and not theirs.is_float)):
            other = other.astype(mine)
        return operator(self, other, out=self)

    return operator, REGISTRY[reflected] if reflected else _reflected(name), in_place


class NumpyMethods(NumpyMethodsBase):
    """What `mx.np` arrays and their tracers have in common."""

    __slots__ = ()
    __hash__ = object.__hash__

    __add__, __radd__, __iadd__ = _arithmetic("add", "_npi_add_scalar")
    __sub__, __rsub__, __isub__ = _arithmetic("subtract", "_npi_rsubtract_scalar")
    __mul__, __rmul__, __imul__ = _arithmetic("multiply", "_npi_multiply_scalar")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("true_divide", "_npi_rtrue_divide_scalar")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide", "_npi_rfloor_divide_scalar")
    __mod__, __rmod__, __imod__ = _arithmetic("mod", "_npi_rmod_scalar")
    __pow__, __rpow__, __ipow__ = _arithmetic("power", "_npi_rpower_scalar")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __matmul__, __rmatmul__ = REGISTRY["_np_matmul"], _reflected("matmul")
    __lt__, __le__ = REGISTRY["_np_less"], REGISTRY["_np_less_equal"]
    __gt__, __ge__ = REGISTRY["_np_greater"], REGISTRY["_np_greater_equal"]
    __eq__, __ne__ = equality("_np_equal"), equality("_np_not_equal")
    __neg__, __abs__, __invert__ = REGISTRY["_np_negative"], REGISTRY["_np_absolute"], REGISTRY["_np_invert"]

    flatten = REGISTRY["_np_ravel"]

    @property
    def dtype(self) -> Any:
        """The element type, as a `numpy.dtype`."""
        return self._dtype.numpy

    def reshape(self, *shape: Any, order: str = "C") -> Any:  # type: ignore[override]
        """A copy in another shape, in which one size may be -1."""
        if not shape:
            raise TypeError("expected a shape")
        return REGISTRY["_np_reshape"](self, packed(shape), order)

    def transpose(self, *order: Any, axes: Any = None, **common: Any) -> Any:
        """A copy with the axes reordered; by default, reversed."""
        return REGISTRY["_np_transpose"](self, packed(order or (axes,)), **common)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:  # type: ignore[override]
        """Limits each element to the range from `min` to `max`."""
        return REGISTRY["_np_clip"](self, min, max, out=out)

    def nonzero(self) -> Any:
        """The coordinates of the elements that are not zero, as one array for each axis."""
        return REGISTRY["_np_nonzero"](self)

    def fill(self, value: Any) -> None:
        """Sets every element."""
        self[...] = value


_OPERATORS = """
    all any argmax argmin argsort cumprod cumsum diagonal dot max mean min prod ravel repeat round sort
    squeeze std sum swapaxes take trace var
"""
for _name in _OPERATORS.split():
    setattr(NumpyMethods, _name, REGISTRY[f"_np_{_name}"])
