"""The rotation behind rotary position embeddings."""

from __future__ import annotations

from ..errors import ShapeError
from ..graph import Type, Value
from .base import broadcast_shapes, float_dtype, primitive
from .elementwise import cast, wide
from .layout import along
from .reduction import flip
from .sources import iota

__all__ = ["rotate_pairs"]


@primitive
def rotate_pairs(x: Value, cos: Value, sin: Value, *, axis: int) -> Type:
    """Makes each pair `(a, b)` along `axis`, whose size is 2, into `(a * cos - b * sin, b * cos + a * sin)`.

    `cos` and `sin` broadcast to `x`.
    """
    if x.shape[axis] != 2 or broadcast_shapes(x.shape, cos.shape, sin.shape) != x.shape:
        raise ShapeError(f"cannot rotate pairs on axis {axis} of {x.shape} by {cos.shape} and {sin.shape}")
    float_dtype(cos, sin)
    return Type(x.shape, float_dtype(x))


def _signs(x: Value, axis: int) -> Value:
    return along(cast(iota(2) * 2 - 1, x.dtype.wide), axis, x.ndim)


@rotate_pairs.define
def _(x: Value, cos: Value, sin: Value, axis: int) -> Value:
    # The flip is a view, so this is one loop, and all layers share the signed sines.
    cos, sin = (cast(table, x.dtype.wide) for table in (cos, sin))
    return cast(wide(x) * cos + wide(flip(x, axis)) * (sin * _signs(x, axis)), x.dtype)


@rotate_pairs.define_gradient
def _(g: Value, y: Value, x: Value, cos: Value, sin: Value, axis: int) -> tuple[Value, ...]:
    signs = _signs(x, axis)
    of_cos, of_sin = wide(g) * wide(x), wide(g) * wide(flip(x, axis)) * signs
    # Rotating back, where each half of a pair may have an angle of its own.
    back = -flip(sin, axis - x.ndim) if sin.ndim >= x.ndim - axis else -sin
    return rotate_pairs(g, cos, back, axis=axis), cast(of_cos, cos.dtype), cast(of_sin, sin.dtype)
