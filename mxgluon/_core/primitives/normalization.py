"""Softmax and the norms: composites that back ends may give kernels.

Half-precision data is normalized in float32. Scales, shifts and statistics always have that wide type.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy

from ..errors import DTypeError, ShapeError
from ..graph import Shape, Type, Value, product
from .activation import relu
from .base import Primitive, axis_index, float_dtype, like_first, primitive
from .elementwise import cast, exp, log, minimum, sqrt, wide
from .gradients import stop_gradient
from .layout import along, reshape, zeros_like
from .reduction import mean, reduce


@primitive
def softmax_p(x: Value, *, axis: int, log: bool) -> Type:
    return Type(x.shape, float_dtype(x))


@softmax_p.define
def _(x: Value, axis: int, **attrs: bool) -> Value:
    if x.shape[axis] == 0:
        return x
    shifted = wide(x) - wide(stop_gradient(reduce(x, "max", [axis], keepdims=True)))
    total = reduce(exp(shifted), "sum", [axis], keepdims=True)
    return cast(shifted - log(total) if attrs["log"] else exp(shifted) / total, x.dtype)


softmax_grad = Primitive("softmax_grad", like_first)
softmax_p.define_gradient(lambda g, y, x, **attrs: softmax_grad(g, y, **attrs))


@softmax_grad.define
def _(g: Value, y: Value, axis: int, log: bool) -> Value:
    h, p = wide(g), wide(y)
    if log:
        return cast(h - exp(p) * reduce(h, "sum", [axis], keepdims=True), g.dtype)
    return cast(p * (h - reduce(h * p, "sum", [axis], keepdims=True)), g.dtype)


def softmax(x: Value, axis: int = -1, log: bool = False) -> Value:
    """The softmax along `axis`, or its logarithm."""
    return softmax_p(x, axis=axis_index(axis, x.ndim), log=log)


def moments(x: Value, axes: Iterable[int]) -> tuple[Value, Value, Value]:
    """`x` less its mean over `axes`; and that mean and the biased variance, with `axes` kept at size one.

    A large mean is rounded by more than a small spread, so the pass that sums the squares also measures what
    was lost. Constant data is then centred to exactly zero.
    """
    axes = tuple(axes)
    rough = stop_gradient(mean(x, axes, keepdims=True))
    distance = x - rough
    residue, squares = (mean(terms, axes, keepdims=True) for terms in (distance, distance * distance))
    lost = minimum(residue * residue, float(numpy.finfo(x.dtype.wide.numpy).max))  # Else inf - inf is NaN.
    return distance - residue, rough + residue, relu(squares - lost)


def _check_parameters(x: Value, axis: int, *vectors: Value) -> None:
    for vector in vectors:
        if vector.shape != (x.shape[axis],):
            raise ShapeError(
                f"the data {x.shape} has {x.shape[axis]} channels on axis {axis}, "
                f"but a scale, shift or statistic has the shape {vector.shape}"
            )
        if vector.dtype is not float_dtype(x).wide:
            raise DTypeError(f"{x.dtype} data needs {x.dtype.wide} parameters, but got {vector.dtype}")


def _norm(name: str, over: Callable[[int, int], Sequence[int]]) -> tuple[Primitive, Primitive]:
    """A norm and its gradient. `over(axis, rank)` gives the axes that statistics are taken over.

    The norm maps (x, gamma, beta; axis, eps) to y, the mean and the biased variance, which lack those axes.
    Its gradient maps (g, x, gamma, mean, variance; axis, eps) to the gradients of x, gamma and beta.
    """

    def spread(statistic: Value, x: Value, axis: int) -> Value:
        return reshape(statistic, [1 if i in over(axis, x.ndim) else size for i, size in enumerate(x.shape)])

    def deviation(x: Value, centre: Value, axis: int) -> Value:
        distance = wide(x) - spread(centre, x, axis)
        return distance - mean(distance, over(axis, x.ndim), keepdims=True)  # The stored mean is rounded.

    def kept(x: Value, axis: int) -> Shape:
        return tuple(size for i, size in enumerate(x.shape) if i not in over(axis, x.ndim))

    def infer(x: Value, gamma: Value, beta: Value, *, axis: int, eps: float) -> list[Type]:
        _check_parameters(x, axis, gamma, beta)
        return [x.type, Type(kept(x, axis), gamma.dtype), Type(kept(x, axis), gamma.dtype)]

    norm = Primitive(name, infer)
    grad = Primitive(
        f"{name}_grad", lambda g, x, gamma, *statistics, **attrs: [x.type, gamma.type, gamma.type]
    )

    @norm.define
    def _(x: Value, gamma: Value, beta: Value, axis: int, eps: float) -> list[Value]:
        centred, centre, variance = moments(wide(x), over(axis, x.ndim))
        y = centred * (1 / sqrt(variance + eps)) * along(gamma, axis, x.ndim) + along(beta, axis, x.ndim)
        return [cast(y, x.dtype), reshape(centre, kept(x, axis)), reshape(variance, kept(x, axis))]

    @grad.define
    def _(
        g: Value, x: Value, gamma: Value, centre: Value, variance: Value, axis: int, eps: float
    ) -> list[Value]:
        axes, others = over(axis, x.ndim), [i for i in range(x.ndim) if i != axis]
        inverse = 1 / sqrt(spread(variance, x, axis) + eps)
        normal = deviation(x, centre, axis) * inverse
        h = wide(g) * along(gamma, axis, x.ndim)
        dx = (h - mean(h, axes, keepdims=True) - normal * mean(h * normal, axes, keepdims=True)) * inverse
        return [cast(dx, x.dtype), reduce(wide(g) * normal, "sum", others), reduce(wide(g), "sum", others)]

    @norm.define_gradient
    def _(gs: Any, ys: Any, x: Value, gamma: Value, beta: Value, axis: int, eps: float) -> list[Value]:
        g = zeros_like(x) if gs[0] is None else gs[0]
        dx, dgamma, dbeta = grad(g, x, gamma, ys[1], ys[2], axis=axis, eps=eps)
        count = product(x.shape[i] for i in over(axis, x.ndim))
        if gs[1] is not None:
            dx = dx + cast(spread(gs[1], x, axis) / count, x.dtype)
        if gs[2] is not None:
            dx = dx + cast(spread(gs[2], x, axis) * 2 / count * deviation(x, ys[1], axis), x.dtype)
        return [dx, dgamma, dbeta]

    return norm, grad


batch_norm, batch_norm_grad = _norm("batch_norm", lambda axis, rank: [i for i in range(rank) if i != axis])
layer_norm, layer_norm_grad = _norm("layer_norm", lambda axis, rank: [axis])


def _like_data(x: Value, *vectors: Value, axis: int, eps: float) -> Type:
    _check_parameters(x, axis, *vectors)
    return x.type


rms_norm = Primitive("rms_norm", _like_data)
rms_norm_grad = Primitive("rms_norm_grad", lambda g, x, gamma, **attrs: [x.type, gamma.type])
rms_norm.define_gradient(lambda g, y, x, gamma, **attrs: rms_norm_grad(g, x, gamma, **attrs))
batch_norm_inference = Primitive("batch_norm_inference", _like_data)


def _inverse_rms(x: Value, axis: int, eps: float) -> Value:
    return 1 / sqrt(mean(x * x, [axis], keepdims=True) + eps)


@rms_norm.define
def _(x: Value, gamma: Value, axis: int, eps: float) -> Value:
    data = wide(x)
    return cast(data * _inverse_rms(data, axis, eps) * along(gamma, axis, x.ndim), x.dtype)


@rms_norm_grad.define
def _(g: Value, x: Value, gamma: Value, axis: int, eps: float) -> list[Value]:
    inverse = _inverse_rms(wide(x), axis, eps)
    normal, h = wide(x) * inverse, wide(g) * along(gamma, axis, x.ndim)
    dx = (h - normal * mean(h * normal, [axis], keepdims=True)) * inverse
    return [cast(dx, x.dtype), reduce(wide(g) * normal, "sum", [i for i in range(x.ndim) if i != axis])]


@batch_norm_inference.define
def _(x: Value, gamma: Value, beta: Value, centre: Value, variance: Value, axis: int, eps: float) -> Value:
    # The mean is subtracted first, since scaling it would round away a small spread. A sum joins an epilogue.
    shift, scale, bias = (along(v, axis, x.ndim) for v in (-centre, gamma / sqrt(variance + eps), beta))
    return cast((wide(x) + shift) * scale + bias, x.dtype)
