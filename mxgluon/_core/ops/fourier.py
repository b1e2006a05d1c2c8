"""Fourier transforms. The private operators are the steps of `np.fft`, on real and imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Size, Value
from ..graph.dtype import float32
from .arguments import choice


def _signals(parts: Sequence[Value], axis: int) -> list[Value]:
    return [
        p.move_axis(x if x.dtype.is_float else p.cast(x, float32), p.axis_index(axis, x.ndim), -1)
        for x in parts
    ]


def _pairs(real: Value, imag: Value, axis: int) -> Value:
    return p.concat([p.reshape(x, (*x.shape, 1)) for x in _signals([real, imag], axis)], -1)


def _parts(pairs: Value, axis: int) -> tuple[Value, Value]:
    real, imag = (
        p.move_axis(p.reshape(p.narrow(pairs, -1, i, 1), pairs.shape[:-1]), -1, axis) for i in (0, 1)
    )
    return real, imag


def _length(n: Size | None, default: Size) -> Size:
    if (size := default if n is None else n) < 1:
        raise ShapeError(f"expected a transform of at least one point, but got {size}")
    return size


def _normalized(y: Value, size: Size, norm: str | None, inverse: bool) -> Value:
    power = choice("norm", norm or "backward", {"backward": inverse, "ortho": 0.5, "forward": not inverse})
    return y * size ** -float(power) if power else y


@op(results=2, sizes=["n"])
def _fft(
    real: Value,
    imag: Value,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    inverse: bool = False,
) -> tuple[Value, Value]:
    """`numpy.fft.fft`, or `ifft`."""
    x = _pairs(real, imag, axis)
    size = _length(n, x.shape[-2])
    return _parts(
        _normalized(p.dft(p.with_length(x, -2, size), inverse=bool(inverse)), size, norm, inverse), axis
    )


@op(results=2, sizes=["n"])
def _rfft(data: Value, n: int | None = None, axis: int = -1, norm: str | None = None) -> tuple[Value, Value]:
    """`numpy.fft.rfft`."""
    (x,) = _signals([data], axis)
    size = _length(n, x.shape[-1])
    return _parts(_normalized(p.real_dft(p.with_length(x, -1, size)), size, norm, False), axis)


@op(sizes=["n"])
def _irfft(real: Value, imag: Value, n: int | None = None, axis: int = -1, norm: str | None = None) -> Value:
    """`numpy.fft.irfft`."""
    x = _pairs(real, imag, axis)
    size = _length(n, 2 * (x.shape[-2] - 1))
    y = p.inverse_real_dft(p.with_length(x, -2, size // 2 + 1), size=size)
    return p.move_axis(_normalized(y, size, norm, True), -1, axis)


@op(name="_contrib_fft")
def fft(data: Value, compute_size: int = 128) -> Value:
    """The transform of real signals along the last axis, with real and imaginary parts in turn."""
    return p.reshape(p.dft(p.as_pairs(data), inverse=False), (*data.shape[:-1], 2 * data.shape[-1]))


@op(name="_contrib_ifft")
def ifft(data: Value, compute_size: int = 128) -> Value:
    """The real part of the inverse of `fft`, which is not divided by the length."""
    if data.shape[-1] % 2 != 0:
        raise ShapeError(f"expected real and imaginary parts in turn on the last axis, but got {data.shape}")
    pairs = p.reshape(data, (*data.shape[:-1], data.shape[-1] // 2, 2))
    return _parts(p.dft(pairs, inverse=True), -1)[0]
