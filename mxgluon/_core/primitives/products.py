"""Matrix products and convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..errors import DTypeError, ShapeError
from ..graph import Shape, Size, Type, Value, product
from ..graph.dtype import boolean
from .base import broadcast_shapes, common_dtype, float_dtype, primitive
from .layout import move_axis, reshape, transpose_p


def swap(x: Value) -> Value:
    """Transposes the matrices in the last two axes."""
    return move_axis(x, -1, -2)


def _rows(x: Value) -> Value:
    return reshape(x, (product(x.shape[:-1]), x.shape[-1]))


@primitive
def matmul(a: Value, b: Value) -> Type:
    """The product of the matrices in the last two axes. The other axes broadcast."""
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if common_dtype(a, b) is boolean:
        raise DTypeError("expected numeric matrices, but got bool")
    return Type((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)


@matmul.define_gradient
def _(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    def outer(left: Value, right: Value, like: Value) -> Value:
        # Computed in the orientation that the operand is stored in, so that no transposing copy follows.
        return swap(matmul(swap(right), swap(left))) if like.made_by(transpose_p) else matmul(left, right)

    left, right = (_rows(a), _rows(g)) if b.ndim == 2 else (a, g)
    return outer(g, swap(b), a), outer(swap(left), right, b)


@primitive
def linear(x: Value, weight: Value, *bias: Value) -> Type:
    """`x @ weight.T`, plus a bias if one is given. `x` has two or more dimensions."""
    if weight.ndim != 2 or x.ndim < 2 or x.shape[-1] != weight.shape[1]:
        raise ShapeError(
            f"the weight {weight.shape} expects {weight.shape[-1]} input units, "
            f"but the data {x.shape} has {x.shape[-1]}"
        )
    if bias and bias[0].shape != weight.shape[:1]:
        raise ShapeError(
            f"the weight {weight.shape} needs a bias {weight.shape[:1]}, but got {bias[0].shape}"
        )
    return Type((*x.shape[:-1], weight.shape[0]), common_dtype(x, weight, *bias))


@linear.define
def _(x: Value, weight: Value, *bias: Value) -> Value:
    y = matmul(x, swap(weight))
    return y + bias[0] if bias else y


def window_counts(
    sizes: Sequence[Size], spans: Sequence[Size], geometry: dict[str, Any], ceil: bool = False
) -> Shape:
    """How many windows, each covering `spans`, fit along each padded axis."""
    counts = []
    keys = "strides", "pads_begin", "pads_end"
    for size, span, stride, begin, end in zip(sizes, spans, *(geometry[key] for key in keys), strict=True):
        if stride < 1 or begin < 0 or end < 0 or span < 1:
            raise ShapeError(
                f"expected positive windows and strides and no negative padding, but got {geometry}"
            )
        if size + begin + end < span:
            raise ShapeError(
                f"the window {tuple(spans)} is larger than the data {tuple(sizes)} "
                f"with its padding {geometry['pads_begin']}"
            )
        counts.append((size + (begin + end + (stride - 1) * ceil) - span) // stride + 1)
    return tuple(counts)


def _convolved_shape(x: Shape, w: Shape, geometry: dict[str, Any]) -> Shape:
    rank, groups = len(geometry["strides"]) + 2, geometry["groups"]
    if len(x) != rank or len(w) != rank or not 3 <= rank <= 5:
        raise ShapeError(f"expected data and a weight of {rank} dimensions, but got {x} and {w}")
    if groups < 1 or w[0] % groups != 0:
        raise ShapeError(f"{groups} groups do not divide the {w[0]} filters of the weight {w}")
    if x[1] != w[1] * groups:
        raise ShapeError(
            f"the weight {w} expects {w[1] * groups} input channels, but the data {x} has {x[1]}"
        )
    if min(geometry["dilations"]) < 1:
        raise ShapeError(f"expected positive dilations, but got {geometry['dilations']}")
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(w[2:], geometry["dilations"], strict=True)]
    return (x[0], w[0], *window_counts(x[2:], spans, geometry))


@primitive
def conv(x: Value, w: Value, **geometry: Any) -> Type:
    """Correlates x (N, C, *spatial) with w (filters, C / groups, *kernel).

    The attributes are the int `groups` and, with one int per spatial axis, the tuples `strides`,
    `pads_begin`, `pads_end` and `dilations`.
    """
    return Type(_convolved_shape(x.shape, w.shape, geometry), float_dtype(x, w))


@primitive
def conv_grad_data(g: Value, w: Value, *, size: Shape, **geometry: Any) -> Type:
    """The transpose of `conv` on data whose spatial shape is `size`: its gradient, and deconvolution."""
    if g.ndim != w.ndim or g.shape[1] != w.shape[0]:
        raise ShapeError(
            f"the weight {w.shape} expects {w.shape[0]} input channels, but the data is {g.shape}"
        )
    shape = (g.shape[0], w.shape[1] * geometry["groups"], *size)
    if _convolved_shape(shape, w.shape, geometry) != g.shape:
        raise ShapeError(f"convolving {shape} with {w.shape} does not give {g.shape}")
    return Type(shape, float_dtype(g, w))


@primitive
def conv_grad_weight(x: Value, g: Value, *, kernel: Shape, **geometry: Any) -> Type:
    return Type((g.shape[1], x.shape[1] // geometry["groups"], *kernel), float_dtype(x, g))


@conv.define_gradient
def _(g: Value, y: Value, x: Value, w: Value, **geometry: Any) -> tuple[Value, Value]:
    return conv_grad_data(g, w, size=x.shape[2:], **geometry), conv_grad_weight(
        x, g, kernel=w.shape[2:], **geometry
    )


@conv_grad_data.define_gradient
def _(h: Value, y: Value, g: Value, w: Value, size: Shape, **geometry: Any) -> tuple[Value, Value]:
    return conv(h, w, **geometry), conv_grad_weight(h, g, kernel=w.shape[2:], **geometry)


@conv_grad_weight.define_gradient
def _(h: Value, y: Value, x: Value, g: Value, kernel: Shape, **geometry: Any) -> tuple[Value, Value]:
    return conv_grad_data(g, h, size=x.shape[2:], **geometry), conv(x, h, **geometry)
