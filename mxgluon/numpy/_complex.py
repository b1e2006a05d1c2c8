"""Complex arrays, each made of two real ones. So they have gradients, devices and exports like any other."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from .. import numpy as np
from .._core.engine import Complex, leaves, map_leaves
from .._core.errors import DTypeError
from ..ndarray._methods import Methods

__all__ = ["angle", "complexarray", "conj", "conjugate", "imag", "real"]

# The operators that do the same to the real and to the imaginary parts.
_BY_PARTS = frozenset(
    """
    add broadcast_to concatenate copy cumsum expand_dims flip hstack mean moveaxis negative ravel repeat
    reshape roll squeeze stack subtract sum swapaxes take tile transpose vstack where
    array_split diagonal diff pad split take_along_axis trace zeros_like
    """.split()
)


def _by_parts(name: str) -> Callable[..., Any]:
    def method(self: complexarray, *args: Any, **kwargs: Any) -> complexarray:
        return complexarray(*(getattr(x, name)(*args, **kwargs) for x in (self.real, self.imag)))

    method.__name__, method.__doc__ = name, f"`ndarray.{name}`, on the real and on the imaginary parts."
    return method


class complexarray(Complex):
    """An array of complex numbers, as `np.fft` gives. `real` and `imag` are ordinary arrays of one shape.

    It takes `+ - * / @ **`, `abs`, indexing, and the functions that move, join or add up elements. `asnumpy`
    gives NumPy's complex64 or complex128. `complexarray(z)` converts such an array, or a list of numbers.
    """

    real: Any
    imag: Any
    __array_ufunc__ = None  # NumPy's operators then leave the work to ours.

    def __init__(self, real: Any, imag: Any = None) -> None:
        if imag is None and (isinstance(real, complexarray) or not isinstance(real, Methods)):
            given = (
                real if isinstance(real, (complexarray, numpy.ndarray)) else numpy.asarray(real, "complex64")
            )
            real, imag = given.real, given.imag
        real = _floating(real, imag)
        imag = np.zeros_like(real) if imag is None else _floating(imag, real)
        if real.dtype != imag.dtype:
            real, imag = (x.astype(np.result_type(real.dtype, imag.dtype)) for x in (real, imag))
        self.real, self.imag = (real, imag) if real.shape == imag.shape else np.broadcast_arrays(real, imag)

    shape = property(lambda self: self.real.shape, doc="That of either part.")
    ndim = property(lambda self: self.real.ndim, doc="The number of axes.")
    size = property(lambda self: self.real.size, doc="The number of complex elements.")
    device = ctx = property(lambda self: self.real.context, doc="Where both parts are.")
    T = property(lambda self: self.transpose(), doc="With the axes reversed.")

    @property
    def dtype(self) -> Any:
        """NumPy's complex64, or complex128."""
        return numpy.dtype("complex128" if self.real.dtype == "float64" else "complex64")

    def asnumpy(self) -> Any:
        """A complex NumPy array."""
        result = numpy.empty(self.shape, self.dtype)
        result.real, result.imag = self.real.asnumpy(), self.imag.asnumpy()
        return result

    def conj(self) -> complexarray:
        """With the imaginary parts negated."""
        return complexarray(self.real, -self.imag)

    conjugate = conj
    __getitem__, __neg__, copy, detach, to_device = map(
        _by_parts, "__getitem__ __neg__ copy detach to_device".split()
    )
    reshape, transpose, swapaxes, squeeze = map(_by_parts, "reshape transpose swapaxes squeeze".split())
    flatten, sum, mean = map(_by_parts, "flatten sum mean".split())

    def __setitem__(self, key: Any, value: Any) -> None:
        self.real[key], self.imag[key] = _parts(value, self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.asnumpy().astype(dtype or self.dtype, copy=False)

    def __complex__(self) -> complex:
        return complex(float(self.real), float(self.imag))

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator[complexarray]:
        return map(complexarray, self.real, self.imag)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return f"complexarray(real={self.real!r}, imag={self.imag!r})"

    def __abs__(self) -> Any:
        is_zero = self == 0  # There the gradient is zero, and not NaN.
        return np.where(is_zero, 0, np.hypot(np.where(is_zero, 1, self.real), self.imag))

    def __eq__(self, other: Any) -> Any:
        c, d = _parts(other, self)
        return (self.real == c) & (self.imag == d)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __add__(self, other: Any) -> complexarray:
        c, d = _parts(other, self)
        return complexarray(self.real + c, self.imag + d)

    def __sub__(self, other: Any) -> complexarray:
        c, d = _parts(other, self)
        return complexarray(self.real - c, self.imag - d)

    def __rsub__(self, other: Any) -> complexarray:
        return -self + other

    def __mul__(self, other: Any) -> complexarray:
        return _product(np.multiply, self, other)

    def __matmul__(self, other: Any) -> complexarray:
        return _product(np.matmul, self, other)

    def __truediv__(self, other: Any) -> complexarray:
        if not is_complex(other):
            return complexarray(self.real / other, self.imag / other)
        c, d = _parts(other, self)
        size = np.hypot(c, d)  # Its square could overflow.
        return self * complexarray(c / size, -d / size) / size

    def __rtruediv__(self, other: Any) -> complexarray:
        return complexarray(*_parts(other, self)) / self

    def __pow__(self, power: float) -> complexarray:
        if not isinstance(power, numbers.Real):
            raise DTypeError(f"expected a real number as the power of a complex array, but got {power!r}")
        return self * self if power == 2 else _turn(angle(self) * power) * abs(self) ** power

    def __rmatmul__(self, other: Any) -> complexarray:
        return _product(np.matmul, other, self)

    __radd__, __rmul__ = __add__, __mul__


def is_complex(x: Any) -> bool:
    return isinstance(x, complexarray) or (
        not isinstance(x, (Methods, numbers.Real)) and numpy.iscomplexobj(x)
    )


def _floating(x: Any, beside: Any) -> Any:
    if not isinstance(x, Methods):
        is_beside = isinstance(beside, Methods)
        dtype = beside.dtype if is_beside and beside._dtype.is_float else getattr(x, "dtype", None)
        x = np.array(x, dtype, beside.context if is_beside else None)
    return x.as_np_ndarray() if x._dtype.is_float else x.as_np_ndarray().astype("float32")


def _first_array(operands: Any) -> Any:
    """A real array among the operands, whose dtype and device numbers take."""
    found = next((x for x in leaves(operands) if isinstance(x, (complexarray, Methods))), None)
    return found.real if isinstance(found, complexarray) else found


def _parts(x: Any, beside: Any) -> tuple[Any, Any]:
    if isinstance(x, complexarray):
        return x.real, x.imag
    beside = _first_array(beside)
    if is_complex(x):
        return _floating(numpy.real(x), beside), _floating(numpy.imag(x), beside)
    return (x := _floating(x, beside)), np.zeros_like(x)


def _product(multiply: Callable[..., Any], x: Any, y: Any) -> complexarray:
    x, y = [complexarray(*_parts(z, (x, y))) if is_complex(z) else z for z in (x, y)]
    if not is_complex(y):
        return complexarray(multiply(x.real, y), multiply(x.imag, y))
    if not is_complex(x):
        return complexarray(multiply(x, y.real), multiply(x, y.imag))
    a, b, c, d = x.real, x.imag, y.real, y.imag
    return complexarray(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _quotient(x: Any, y: Any) -> complexarray:
    return complexarray(x) / y if isinstance(x, (complexarray, Methods)) else complexarray(y).__rtruediv__(x)


def _turn(angles: Any) -> complexarray:
    return complexarray(np.cos(angles), np.sin(angles))


_SPECIAL: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "absolute": abs,
    "exp": lambda z: _turn(z.imag) * np.exp(z.real),
    "log": lambda z: complexarray(np.log(abs(z)), angle(z)),
    "matmul": lambda x, y: _product(np.matmul, x, y),
    "multiply": lambda x, y: _product(np.multiply, x, y),
    "power": lambda z, power: complexarray(z) ** power,
    "rsubtract": lambda x, y: -complexarray(x) + y,
    "rtrue_divide": lambda x, y: _quotient(y, x),
    "sqrt": lambda z: z**0.5,
    "square": lambda z: z * z,
    "true_divide": _quotient,
}


def _take_call(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = re.sub("^_npi?_|_scalar$", "", operator.name)
    fills = name == "pad" and (kwargs.get("constant_values") or len(args) > 3)
    if kwargs.get("out") is not None or fills or not (name in _SPECIAL or name in _BY_PARTS):
        raise DTypeError(f"{name} takes no complex array here; give it the array's `real`, `imag` or `abs`")
    if name in _SPECIAL:
        return _SPECIAL[name](*args)
    first, count = int(name == "where"), 2 if name in ("add", "subtract", "where") else 1
    before, operands, after = args[:first], args[first : first + count], args[first + count :]
    pairs = [_parts(x, args) for x in leaves(operands)]

    def on(parts: Iterator[Any]) -> Any:
        return operator(*before, *map_leaves(lambda _: next(parts), operands), *after, **kwargs)

    reals, imags = (on(iter(side)) for side in zip(*pairs))
    is_many = isinstance(reals, (list, tuple))
    return list(map(complexarray, reals, imags)) if is_many else complexarray(reals, imags)


Complex.take_call = _take_call


def real(val: Any) -> Any:
    """The real parts."""
    return complexarray(val).real if is_complex(val) else np.asarray(val)


def imag(val: Any) -> Any:
    """The imaginary parts, which for a real array are zeros."""
    return complexarray(val).imag if is_complex(val) else np.zeros_like(np.asarray(val))


def conjugate(x: Any) -> Any:
    """With the imaginary parts negated."""
    return complexarray(x).conj() if is_complex(x) else np.copy(x)


conj = conjugate


def angle(z: Any, deg: bool = False) -> Any:
    """The angles from the positive real axis. At zero their gradient is zero."""
    z = complexarray(z)
    turned = np.arctan2(z.imag, np.where(z == 0, np.copysign(np.ones_like(z.real), z.real.detach()), z.real))
    turned = np.where(z == 0, turned.detach(), turned)
    return np.degrees(turned) if deg else turned
