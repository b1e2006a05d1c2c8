"""Rules for Fourier transforms. Before opset 17 their definitions serve, for signals of a fixed length."""

from __future__ import annotations

from .... import primitives as p
from ....graph import Type, Value, product
from .target import Target, onnx, rule


def _transform(y: Value, x: Value, **attrs: int) -> Value:
    """On three axes, where all opsets have the same default axis."""
    count = product(y.shape[:-2])
    signals = p.reshape(p.wide(x), (count, *x.shape[-2:]))
    return p.reshape(onnx("DFT", Type((count, *y.shape[-2:]), signals.dtype), signals, **attrs), y.shape)


@rule(p.dft)
def _(t: Target, y: Value, x: Value, inverse: bool) -> Value | None:
    if t.opset < 17:
        return None
    return p.cast(_transform(y, x, inverse=1) * x.shape[-2] if inverse else _transform(y, x), y.dtype)


@rule(p.real_dft)
def _(t: Target, y: Value, x: Value) -> Value | None:
    return None if t.opset < 17 else p.cast(_transform(y, p.reshape(x, (*x.shape, 1)), onesided=1), y.dtype)
