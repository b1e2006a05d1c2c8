"""Matrix factorizations over the last two axes. They run on the host, in NumPy's LAPACK.

Small solves, determinants and Cholesky factors have loops of our own, which share a batch among threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ... import _native
from ..errors import MXNetError, ShapeError
from ..graph import Size, Type, Value, smaller
from .base import Primitive, float_dtype
from .dynamic import host_call
from .elementwise import cast, eq, where
from .layout import along, broadcast, reshape, zeros_like
from .products import matmul, swap
from .sources import iota

__all__ = [
    "cholesky",
    "eigh",
    "identity_matrix",
    "inverse",
    "qr",
    "slogdet",
    "solve",
    "square_size",
    "svd",
    "triangle",
]


def square_size(a: Value) -> Size:
    """The size of the square matrices in the last two axes."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"expected square matrices in the last two axes, but got the shape {a.shape}")
    return a.shape[-1]


def _above_diagonal(a: Value) -> Value:
    return iota(a.shape[-1]) - along(iota(a.shape[-2]), 0, 2)


def identity_matrix(like: Value) -> Value:
    """Identity matrices of the same shape and dtype."""
    return broadcast(cast(eq(_above_diagonal(like), 0), like.dtype), like.shape)


def triangle(a: Value, lower: bool) -> Value:
    """`a` with zeros above, or else below, its diagonal."""
    return where(_above_diagonal(a) <= 0 if lower else _above_diagonal(a) >= 0, a, 0)


def _mirrored(a: Value) -> Value:
    return where(_above_diagonal(a) <= 0, a, swap(a))


def _lapack(name: str, function: Callable[..., Any], shapes: Callable[..., Sequence[Any]]) -> Primitive:
    def run(*arrays: Any) -> list[Any]:
        try:
            results = function(*arrays)
        except numpy.linalg.LinAlgError as error:
            raise MXNetError(f"{name} failed on matrices of shape {arrays[0].shape}: {error}") from None
        return [numpy.asarray(x) for x in (results if isinstance(results, tuple) else [results])]

    def infer(*inputs: Value) -> Any:
        types = [Type(tuple(shape), float_dtype(*inputs)) for shape in shapes(*inputs)]
        return types if len(types) > 1 else types[0]

    def definition(*inputs: Value) -> list[Value]:
        dtype = inputs[0].dtype
        types = [Type(tuple(shape), dtype.wide) for shape in shapes(*inputs)]
        return [cast(x, dtype) for x in host_call(run, [cast(x, dtype.wide) for x in inputs], types)]

    made = Primitive(name, infer)
    made.define(definition)
    return made


def _if_small(loop: Callable[..., bool], shape: Sequence[int], *arrays: Any) -> Any:
    """For each matrix, a result of `shape`. None if LAPACK is to decide."""
    if arrays[0].shape[-1] > _native.LARGEST_SMALL_MATRIX or not arrays[-1].size:
        return None
    stacks = [numpy.ascontiguousarray(x).reshape(-1, *x.shape[-2:]) for x in arrays]
    out = numpy.empty((len(stacks[0]), *shape), arrays[0].dtype)
    return out.reshape(*arrays[0].shape[:-2], *shape) if loop(*stacks, out) else None


def _solve(a: Any, b: Any) -> Any:
    x = _if_small(_native.solve_small, b.shape[-2:], a, b)
    return numpy.linalg.solve(a, b) if x is None else x


def _cholesky(a: Any) -> Any:
    factor = _if_small(_native.cholesky_small, a.shape[-2:], a)
    return numpy.linalg.cholesky(a) if factor is None else factor


def _slogdet(a: Any) -> Any:
    pairs = _if_small(_native.slogdet_small, (2, 1), a)
    return numpy.linalg.slogdet(a) if pairs is None else (pairs[..., 0, 0], pairs[..., 1, 0])


def _square(a: Value) -> Sequence[Size]:
    square_size(a)
    return a.shape


def _solution_shapes(a: Value, b: Value) -> Sequence[Any]:
    if b.shape[:-1] != _square(a)[:-1]:
        raise ShapeError(
            f"the matrices {a.shape} need right-hand sides {a.shape[:-1]} by any, but got {b.shape}"
        )
    return [b.shape]


def _thin(a: Value) -> Sequence[Any]:
    """The shapes of the three factors of a reduced SVD."""
    if a.ndim < 2:
        raise ShapeError(f"expected matrices in the last two axes, but got the shape {a.shape}")
    *batch, rows, columns = a.shape
    rank = smaller(rows, columns)
    return (*batch, rows, rank), (*batch, rank), (*batch, rank, columns)


# `solve(a, b)` takes matrices on both sides. `cholesky` and `eigh` read the lower triangle, and have
# symmetric gradients. The results are those of `numpy.linalg`, in their reduced forms.
solve = _lapack("solve", _solve, _solution_shapes)
cholesky = _lapack("cholesky", _cholesky, lambda a: [_square(a)])
slogdet = _lapack("slogdet", _slogdet, lambda a: [_square(a)[:-2]] * 2)
eigh = _lapack("eigh", numpy.linalg.eigh, lambda a: [_square(a)[:-1], a.shape])
qr = _lapack("qr", numpy.linalg.qr, lambda a: _thin(a)[::2])
svd = _lapack("svd", lambda a: numpy.linalg.svd(a, full_matrices=False), _thin)


def inverse(a: Value) -> Value:
    square_size(a)
    return solve(a, identity_matrix(a))


def _filled(gs: Sequence[Value | None], ys: Sequence[Value]) -> list[Value]:
    return [zeros_like(y) if g is None else g for g, y in zip(gs, ys)]


def _as_row(vector: Value) -> Value:
    return reshape(vector, (*vector.shape[:-1], 1, vector.shape[-1]))


def _reciprocal(x: Value) -> Value:
    return where(eq(x, 0), 0, 1 / where(eq(x, 0), 1, x))


@solve.define_gradient
def _(g: Value, x: Value, a: Value, b: Value) -> tuple[Value, Value]:
    g_b = solve(swap(a), g)
    return -matmul(g_b, swap(x)), g_b


@cholesky.define_gradient
def _(g: Value, factor: Value, a: Value) -> Value:
    upper = swap(factor)
    return 0.5 * solve(upper, swap(solve(upper, _mirrored(matmul(upper, g)))))


@slogdet.define_gradient
def _(gs: Any, ys: Any, a: Value) -> Value:
    # A singular matrix gets no gradient, and does not fail the rest of its batch.
    singular, g = (reshape(x, (*x.shape, 1, 1)) for x in (eq(ys[0], 0), _filled(gs, ys)[1]))
    return where(singular, 0, g * swap(inverse(where(singular, identity_matrix(a), a))))


@eigh.define_gradient
def _(gs: Any, ys: Any, a: Value) -> Value:
    (g_values, g_vectors), values, vectors = _filled(gs, ys), _as_row(ys[0]), ys[1]
    turn = matmul(swap(vectors), g_vectors)
    inner = 0.5 * (turn - swap(turn)) * _reciprocal(values - swap(values)) + identity_matrix(a) * _as_row(
        g_values
    )
    return matmul(matmul(vectors, inner), swap(vectors))


@qr.define_gradient
def _(gs: Any, ys: Any, a: Value) -> Value:
    (g_q, g_r), (q, r) = _filled(gs, ys), ys
    if a.shape[-2] < a.shape[-1]:
        raise ShapeError(f"the gradient of QR needs at least as many rows as columns, but got {a.shape}")
    inner = _mirrored(matmul(r, swap(g_r)) - matmul(swap(g_q), q))
    return swap(solve(r, swap(g_q + matmul(q, inner))))


@svd.define_gradient
def _(gs: Any, ys: Any, a: Value) -> Value:
    (g_u, g_s, g_vt), u, s, vt = _filled(gs, ys), ys[0], _as_row(ys[1]), ys[2]
    left, right = matmul(swap(u), g_u), matmul(vt, swap(g_vt))
    turns = ((left - swap(left)) * s + swap(s) * (right - swap(right))) * _reciprocal(s * s - swap(s * s))
    inner = turns + identity_matrix(left) * _as_row(g_s)
    # The parts of the gradients outside the span of the singular vectors count too.
    beyond_u, beyond_v = g_u - matmul(u, left), g_vt - matmul(swap(right), vt)
    return matmul(matmul(u, inner) + beyond_u * _reciprocal(s), vt) + matmul(u * _reciprocal(s), beyond_v)
