"""Discrete Fourier transforms, with the arguments of `numpy.fft`. A complex result is a `np.complexarray`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import numpy as np
from .._core.engine import REGISTRY
from .._core.errors import DTypeError, ShapeError
from ._complex import complexarray, is_complex

__all__ = ["fft", "fft2", "fftn", "hfft", "ifft", "ifft2", "ifftn", "ihfft", "irfft", "irfft2", "irfftn"]
__all__ += ["fftfreq", "fftshift", "ifftshift", "rfft", "rfft2", "rfftfreq", "rfftn"]

_Ints = Sequence[int] | None
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward"}


def fft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> complexarray:
    """The transform along `axis`, of `a` cut to `n` points or filled up with zeros.

    `norm` says which direction divides by `n`: "backward" (the default), "forward", or "ortho" for both by
    its root.
    """
    z = complexarray(a)
    return complexarray(*REGISTRY["_fft"](z.real, z.imag, n, axis, norm))


def ifft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> complexarray:
    """The inverse of `fft`."""
    z = complexarray(a)
    return complexarray(*REGISTRY["_fft"](z.real, z.imag, n, axis, norm, True))


def rfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> complexarray:
    """The first `n // 2 + 1` terms of the `fft` of a real signal. The others are their conjugates."""
    if is_complex(a):
        raise DTypeError("expected a real signal; use fft for a complex one")
    return complexarray(*REGISTRY["_rfft"](complexarray(a).real, n, axis, norm))


def irfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The inverse of `rfft`: a real signal of `n` points, by default an even number."""
    z = complexarray(a)
    return REGISTRY["_irfft"](z.real, z.imag, n, axis, norm)


def hfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The real spectrum of a signal with Hermitian symmetry, from its first half."""
    return irfft(complexarray(a).conj(), n, axis, _OPPOSITE.get(norm, norm))


def ihfft(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> complexarray:
    """The inverse of `hfft`."""
    return rfft(a, n, axis, _OPPOSITE.get(norm, norm)).conj()


def _steps(a: Any, s: _Ints, axes: _Ints) -> list[tuple[int | None, int]]:
    """The length and the axis of each transform. A length of -1 is the array's own."""
    shape = np.shape(a) if not hasattr(a, "shape") else a.shape
    axes = range(-len(shape if s is None else s), 0) if axes is None else axes
    if not axes or (s is not None and len(s) != len(axes)):
        raise ShapeError(f"expected at least one axis, and a length for each, but got {s} and {list(axes)}")
    return [(None if s is None else shape[axis] if s[i] == -1 else s[i], axis) for i, axis in enumerate(axes)]


def fftn(a: Any, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> complexarray:
    """`fft` along several axes, by default all, with the lengths `s`."""
    for n, axis in reversed(_steps(a, s, axes)):
        a = fft(a, n, axis, norm)
    return a


def ifftn(a: Any, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> complexarray:
    """The inverse of `fftn`."""
    for n, axis in reversed(_steps(a, s, axes)):
        a = ifft(a, n, axis, norm)
    return a


def rfftn(a: Any, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> complexarray:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    *others, last = _steps(a, s, axes)
    a = rfft(a, *last, norm)
    for n, axis in reversed(others):
        a = fft(a, n, axis, norm)
    return a


def irfftn(a: Any, s: _Ints = None, axes: _Ints = None, norm: str | None = None) -> Any:
    """The inverse of `rfftn`."""
    *others, last = _steps(a, s, axes)
    for n, axis in others:
        a = ifft(a, n, axis, norm)
    return irfft(a, *last, norm)


def fft2(a: Any, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> complexarray:
    """`fftn`, by default along the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(a: Any, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> complexarray:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


def rfft2(a: Any, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> complexarray:
    """`rfftn`, by default along the last two axes."""
    return rfftn(a, s, axes, norm)


def irfft2(a: Any, s: _Ints = None, axes: _Ints = (-2, -1), norm: str | None = None) -> Any:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)


def fftfreq(n: int, d: float = 1.0, device: Any = None) -> Any:
    """The frequency of each term of an `fft` of `n` points that lie `d` apart."""
    return ifftshift(np.arange(n, device=device) - n // 2) / (n * d)


def rfftfreq(n: int, d: float = 1.0, device: Any = None) -> Any:
    """The frequency of each term of an `rfft`."""
    return np.arange(n // 2 + 1, device=device) / (n * d)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    x = complexarray(x) if is_complex(x) else np.asarray(x)
    for axis in range(x.ndim) if axes is None else axes if isinstance(axes, Sequence) else [axes]:
        x = np.roll(x, sign * (x.shape[axis] // 2), axis)
    return x


def fftshift(x: Any, axes: Any = None) -> Any:
    """Moves the term of frequency zero to the middle."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Any:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
