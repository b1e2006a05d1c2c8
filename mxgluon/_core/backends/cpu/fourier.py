"""Gives Fourier transforms to pocketfft, which NumPy ships."""

from __future__ import annotations

import functools
from typing import Any

import numpy

from ... import primitives as p
from ...graph import Graph, Node, Type, Value, rewrite_where
from ...graph.dtype import int64


def _complex(pairs: Any) -> Any:
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def _pairs(numbers: Any) -> Any:
    return numpy.ascontiguousarray(numbers)[..., None].view(numbers.real.dtype)


def _dft(x: Any, inverse: bool) -> Any:
    return _pairs(numpy.fft.ifft(_complex(x)) if inverse else numpy.fft.fft(_complex(x)))


def _real_dft(x: Any) -> Any:
    return _pairs(numpy.fft.rfft(x))


def _inverse_real_dft(x: Any, size: Any) -> Any:
    return numpy.fft.irfft(_complex(x), size.item())


_FUNCTIONS: dict[p.Primitive, Any] = {
    p.dft: _dft,
    p.real_dft: _real_dft,
    p.inverse_real_dft: _inverse_real_dft,
}


def _call(node: Node, x: Value) -> Value:
    attrs = dict(node.attrs)
    sizes = [p.scalar(attrs.pop("size"), int64)] if "size" in attrs else []
    function = numpy.errstate(all="ignore")(functools.partial(_FUNCTIONS[node.op], **attrs))
    (y,) = p.host_call(function, [p.wide(x), *sizes], [Type(node.outputs[0].shape, x.dtype.wide)])
    # NumPy's inverses divide by the length. Asked not to, they compute in float64, which is much slower.
    if node.op is p.inverse_real_dft or attrs.get("inverse"):
        y = y * node.attrs.get("size", x.shape[-2])
    return p.cast(y, x.dtype)


def call_pocketfft(graph: Graph) -> Graph:
    return rewrite_where(graph, lambda node: node.op in _FUNCTIONS, _call)
