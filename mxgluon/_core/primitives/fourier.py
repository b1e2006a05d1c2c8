"""Discrete Fourier transforms along the last axis of a signal. None of them divides by the length.

A complex signal has one more axis, of size 2, for the real and the imaginary parts. The definitions are
products with small tables, for devices and formats that have no transform of their own. They fix the length.
"""

from __future__ import annotations

from typing import Any

import numpy

from ..errors import ShapeError
from ..graph import DType, Size, Type, Value, product
from .base import float_dtype, primitive
from .elementwise import cast, eq, where, wide
from .layout import along, move_axis, narrow, pad, replaced, reshape
from .products import matmul
from .rotary import rotate_pairs
from .sources import constant, iota, scalar

__all__ = ["as_pairs", "dft", "inverse_real_dft", "real_dft", "with_length"]

_LARGEST_RADIX = 64  # the longest signal that one product transforms


def with_length(x: Value, axis: int, size: Size) -> Value:
    """`x` cut to `size` along an axis, or filled up with zeros."""
    if size <= x.shape[axis]:
        return narrow(x, axis, 0, size)
    return pad(x, [0] * x.ndim, replaced([0] * x.ndim, axis % x.ndim, size - x.shape[axis]))


def as_pairs(real: Value) -> Value:
    """The complex numbers with these real parts."""
    return with_length(reshape(real, (*real.shape, 1)), -1, 2)


def _check_length(size: Size) -> None:
    if size < 1:
        raise ShapeError(f"expected a signal of at least one point, but got {size}")


@primitive
def dft(x: Value, *, inverse: bool) -> Type:
    """Of a complex signal. The exponent is negative, or if `inverse` positive."""
    if x.ndim < 2 or x.shape[-1] != 2:
        raise ShapeError(f"expected complex signals (..., length, 2), but got {x.shape}")
    _check_length(x.shape[-2])
    return Type(x.shape, float_dtype(x))


@primitive
def real_dft(x: Value) -> Type:
    """The first `length // 2 + 1` terms of the `dft` of a real signal."""
    _check_length(x.shape[-1])
    return Type((*x.shape[:-1], x.shape[-1] // 2 + 1, 2), float_dtype(x))


@primitive
def inverse_real_dft(x: Value, *, size: Size) -> Type:
    """The real signal of `size` points whose `real_dft` is `x`, times `size`."""
    _check_length(size)
    if x.shape[-2:] != (size // 2 + 1, 2):
        raise ShapeError(f"{size} points need {size // 2 + 1} complex terms, but got the shape {x.shape}")
    return Type((*x.shape[:-2], size), float_dtype(x))


def _occurrences(size: Size, dtype: DType) -> Value:
    """How many terms of the whole spectrum each one of its first half stands for."""
    return along(where(eq(iota(size // 2 + 1) * 2 % size, 0), scalar(1, dtype), 2), 0, 2)


dft.define_gradient(lambda g, y, x, inverse: [dft(g, inverse=not inverse)])
real_dft.define_gradient(
    lambda g, y, x: [inverse_real_dft(g / _occurrences(x.shape[-1], x.dtype), size=x.shape[-1])]
)
inverse_real_dft.define_gradient(lambda g, y, x, size: [real_dft(g) * _occurrences(size, x.dtype)])

real_dft.define(lambda x: narrow(dft(as_pairs(x), inverse=False), -2, 0, x.shape[-1] // 2 + 1))


@inverse_real_dft.define
def _(x: Value, size: Size) -> Value:
    none = [0] * x.ndim
    whole = pad(x * _occurrences(size, x.dtype), none, replaced(none, x.ndim - 2, size - x.shape[-2]))
    return reshape(narrow(dft(whole, inverse=True), -1, 0, 1), (*x.shape[:-2], size))


def _times(x: Value, factors: Any) -> Value:
    parts = (constant(part[..., None], x.dtype) for part in (factors.real, factors.imag))
    return rotate_pairs(x, *parts, axis=x.ndim - 1)


def _roots(exponents: Any, size: int, sign: int) -> Any:
    return numpy.exp(sign * 2j * numpy.pi * (exponents % size) / size)


def _transformed(x: Value, sign: int) -> Value:
    """Of (signals, length, 2)."""
    count, size = x.shape[0], int(x.shape[1])
    steps = numpy.arange(size)
    if size <= _LARGEST_RADIX:
        w = _roots(numpy.outer(steps, steps), size, sign)
        table = numpy.array([[w.real, w.imag], [-w.imag, w.real]]).transpose(2, 0, 3, 1).reshape(2 * size, -1)
        return reshape(matmul(reshape(x, (count, 2 * size)), constant(table, x.dtype)), x.shape)
    radix = max(n for n in range(1, _LARGEST_RADIX + 1) if size % n == 0)
    if radix == 1:  # Bluestein: a convolution with a chirp, which is done at a power of two.
        chirp, longer = _roots(steps * steps, 2 * size, sign), 1 << (2 * size - 2).bit_length()
        response = numpy.concatenate([chirp, numpy.zeros(longer - 2 * size + 1), chirp[:0:-1]]).conj()
        spectrum = _transformed(with_length(_times(x, chirp), 1, longer), -1)
        filtered = _transformed(_times(spectrum, numpy.fft.fft(response) / longer), 1)
        return _times(narrow(filtered, 1, 0, size), chirp)

    def along_columns(grid: Value) -> Value:
        turned = move_axis(grid, 1, 2)
        return reshape(
            _transformed(reshape(turned, (count * grid.shape[2], grid.shape[1], 2)), sign), turned.shape
        )

    # Cooley and Tukey: the signal as a grid, transformed one way, rotated, and transformed the other way.
    first = along_columns(reshape(x, (count, radix, size // radix, 2)))
    twiddles = _roots(numpy.outer(steps[: size // radix], steps[:radix]), size, sign)
    return reshape(move_axis(along_columns(_times(first, twiddles)), 1, 2), x.shape)


@dft.define
def _(x: Value, inverse: bool) -> Value:
    signals = reshape(wide(x), (product(x.shape[:-2]), *x.shape[-2:]))
    return cast(reshape(_transformed(signals, 1 if inverse else -1), x.shape), x.dtype)
