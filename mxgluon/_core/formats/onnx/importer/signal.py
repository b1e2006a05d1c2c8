"""Rules for Fourier transforms. The last axis has size 1 for real numbers, and 2 for complex ones."""

from __future__ import annotations

from typing import Any

from .... import primitives as p
from ....graph import Size, Value
from ....graph.dtype import float32, int64
from ....ops.arguments import require
from .rules import element_type, rule
from .sizes import integers, sizes

_MOVES = (p.gather_p, p.reshape_p, p.slice_p, p.transpose_p)


def _is_real(x: Value) -> bool:
    require(x.ndim > 1 and x.shape[-1] in (1, 2), f"expected a last axis of size 1 or 2, but got {x.shape}")
    return bool(x.shape[-1] == 1)


def _transformed(x: Value, inverse: bool, onesided: bool) -> Value:
    """Along the last axis of the signal."""
    if not _is_real(x):
        require(not onesided, "a one-sided transform takes a real signal")
        return p.dft(x, inverse=inverse)
    real = p.reshape(x, x.shape[:-1])
    return p.real_dft(real) if onesided else p.dft(p.as_pairs(real), inverse=inverse)


@rule("DFT")
def _(
    x: Value,
    length: Value | None = None,
    axis: Any = None,
    inverse: int = 0,
    onesided: int = 0,
    *,
    opset: int,
) -> Value:
    axis = p.axis_index((-2 if opset >= 20 else 1) if axis is None else integers(axis)[0], x.ndim)
    require(axis < x.ndim - 1, "the last axis holds the parts of a number, and is no axis of the signal")
    x = p.move_axis(x, axis, -2)
    size: Size = 2 * (x.shape[-2] - 1) if inverse and onesided else x.shape[-2]
    size = size if length is None else sizes(length)[0]
    require(size > 0, f"expected a positive length, but got {size}")
    if inverse and onesided:
        require(not _is_real(x), "a one-sided inverse takes a complex spectrum")
        y = p.inverse_real_dft(p.with_length(x, -2, size // 2 + 1), size=size)
        y = p.reshape(y, (*y.shape, 1))
    else:
        y = _transformed(p.with_length(x, -2, size), bool(inverse), bool(onesided))
    return p.move_axis(y / size if inverse else y, -2, axis)


@rule("STFT")
def _(
    x: Value, step: Value, window: Value | None = None, length: Value | None = None, onesided: int = 1
) -> Value:
    x = p.reshape(x, (*x.shape, 1)) if x.ndim == 2 else x  # as PyTorch exports it
    require(x.ndim == 3, f"expected signals (batch, length, 1 or 2), but got {x.shape}")
    size = sizes(length)[0] if length is not None else x.shape[1] if window is None else window.shape[0]
    (hop,) = sizes(step)
    require(hop > 0 and size > 0, f"expected a positive step and length of frames, but got {hop} and {size}")
    require(size <= x.shape[1], f"a frame of {size} points is longer than the signal {x.shape}")
    starts = p.iota((x.shape[1] - size) // hop + 1) * hop
    frames = p.gather(x, p.along(starts, 0, 2) + p.iota(size), 1)
    if window is not None:
        require(window.shape == (size,), f"expected a window of {size} points, but got {window.shape}")
        frames = frames * p.along(window, 0, 2)
    if _is_real(x) or not onesided:
        return _transformed(frames, False, bool(onesided))
    return p.narrow(p.dft(frames, inverse=False), -2, 0, size // 2 + 1)


def _is_of_spectrum(x: Value) -> bool:
    while x.node and x.node.op in _MOVES:
        x = x.node.inputs[0]
    return x.node is not None and x.node.op in (p.dft, p.real_dft)


@rule("Atan")
def _(x: Value) -> Value:
    # Exporters write a spectrum's phase as `Atan(imag / real)`, and count on rounding noise to avoid 0 / 0.
    # Our transform does give exact zeros. Their phase is 0, as in the model that was exported.
    if (ratio := x.made_by(p.div)) and all(map(_is_of_spectrum, ratio.inputs)):
        imag, real = ratio.inputs
        x = imag / p.where(p.eq(imag, 0) & p.eq(real, 0), 1, real)
    return p.atan(x)


@rule("MelWeightMatrix", settings=[3, 4])
def _(bands: Value, length: Value, rate: Value, low: Value, high: Value, output_datatype: int = 1) -> Value:
    (count,), (size,) = sizes(bands), sizes(length)
    first, last = (p.log1p(p.cast(p.reshape(x, ()), float32) / 700) for x in (low, high))
    hertz = p.expm1(first + p.ramp(count + 2, float32) * ((last - first) / (count + 2))) * 700
    bins = p.floor(hertz * (size + 1) / p.cast(p.cast(p.reshape(rate, ()), int64), float32))
    left, peak, right = (p.narrow(bins, 0, i, count) for i in range(3))
    at = p.along(p.ramp(size // 2 + 1, float32), 0, 2)
    slopes = p.where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    weights = p.where(p.eq(at, peak), 1, p.where((at > left) & (at < right), slopes, 0))
    return p.cast(weights, element_type(output_datatype))
