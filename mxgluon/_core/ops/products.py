"""Products of vectors, matrices and tensors. Each is one matrix product between rearrangements."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Sequence
from typing import Any

from .. import primitives as p
from ..engine import Pending, op
from ..errors import ShapeError
from ..graph import Size, Value, example, product
from .arguments import arrays_of, axes_of, numpy_op, promoted, require
from .indexing import _np_diagonal
from .shapes import expand_dims

_HORNER_STEPS = 8  # in one pass over the data


def _contract(
    a: Value, b: Value, summed: tuple[Sequence[int], ...], batch: tuple[Sequence[int], ...] = ((), ())
) -> Value:
    """Sums over pairs of axes. The result has the batch axes, then the rest of those of `a`, then of `b`."""
    if [a.shape[i] for i in summed[0]] != [b.shape[i] for i in summed[1]]:
        raise ShapeError(
            f"cannot multiply {a.shape} and {b.shape}: "
            f"the sizes of their axes {tuple(summed[0])} and {tuple(summed[1])} differ"
        )

    def matrices(x: Value, outer: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> Value:
        if rows and columns and columns[0] < rows[0]:  # The kernel reads a transposed operand in place.
            return p.swap(matrices(x, outer, columns, rows))
        sizes = [product(x.shape[i] for i in axes) for axes in (rows, columns)]
        return p.reshape(p.transpose(x, [*outer, *rows, *columns]), [*(x.shape[i] for i in outer), *sizes])

    left, right = ([i for i in range(x.ndim) if i not in (*s, *n)] for x, s, n in zip((a, b), summed, batch))
    y = p.matmul(matrices(a, batch[0], left, summed[0]), matrices(b, batch[1], summed[1], right))
    return p.reshape(y, [*y.shape[:-2], *(a.shape[i] for i in left), *(b.shape[i] for i in right)])


@op
def dot(
    lhs: Value, rhs: Value, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Any = None
) -> Value:
    """The matrix product: it sums over the last axis of `lhs` and the first of `rhs`.

    Args:
        lhs: An array of (..., K).
        rhs: An array of (K, ...).
        transpose_a: Whether to sum over the first axis of `lhs` instead.
        transpose_b: Whether to sum over the last axis of `rhs` instead.
        forward_stype: The storage type of the result, if an operand is sparse.

    Shapes:
        The result has the other axes of `lhs`, and then those of `rhs`.
    """
    return _contract(
        lhs, rhs, (axes_of(0 if transpose_a else -1, lhs.ndim), axes_of(-1 if transpose_b else 0, rhs.ndim))
    )


@op(synonyms={"a": "lhs", "b": "rhs"})
def batch_dot(
    lhs: Value, rhs: Value, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Any = None
) -> Value:
    """Multiplies the matrices in the last two axes.

    Args:
        lhs: An array of (..., M, K).
        rhs: An array of (..., K, N), with the same leading axes.
        transpose_a: Whether the matrices of `lhs` are given as (K, M).
        transpose_b: Whether those of `rhs` are given as (N, K).
        forward_stype: It has no effect.

    Shapes:
        The result is (..., M, N).
    """
    if lhs.ndim < 3 or lhs.ndim != rhs.ndim:
        raise ShapeError(f"expected two batches of matrices, but got the shapes {lhs.shape} and {rhs.shape}")
    return p.matmul(p.swap(lhs) if transpose_a else lhs, p.swap(rhs) if transpose_b else rhs)


@op
def khatri_rao(*args: Value, num_args: int | None = None) -> Value:
    """The Kronecker products of the matching columns of matrices."""

    def pair(a: Value, b: Value) -> Value:
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
            raise ShapeError(f"expected matrices with equally many columns, but got {a.shape} and {b.shape}")
        return p.reshape(expand_dims.body(a, 1) * b, (a.shape[0] * b.shape[0], a.shape[1]))

    return functools.reduce(pair, arrays_of(args))


@numpy_op(weights=lambda a, b: {"b": (a.shape[-1], -1)} if isinstance(b, Pending) else {})
def _np_dot(a: Value, b: Value) -> Value:
    """Sums over the last axis of `a` and the last but one of `b`, or its only one."""
    a, b = promoted(a, b)
    return _contract(a, b, ([a.ndim - 1], [max(b.ndim - 2, 0)])) if a.ndim and b.ndim else a * b


@numpy_op
def _npi_matmul(a: Value, b: Value) -> Value:
    """The products of the matrices in the last two axes. The other axes broadcast."""
    a, b = promoted(a, b)
    return _np_dot.body(a, b) if min(a.ndim, b.ndim) == 1 else p.matmul(a, b)


@op(aliases=["_npi_tensordot_int_axes"], numpy=True)
def _np_tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    """Sums over two lists of axes, or over a number of the last axes of `a` and the first of `b`."""
    pairs = axes if isinstance(axes, (tuple, list)) else (range(-axes, 0), range(axes))
    require(len(pairs) == 2, f"expected a number of axes, or two lists of them, but got {axes}")
    return _npi_tensordot.body(a, b, *pairs)


@op(numpy=True)
def _npi_tensordot(a: Value, b: Value, a_axes_summed: Any, b_axes_summed: Any) -> Value:
    """`np.tensordot`, as files have it."""
    a, b = promoted(a, b)
    return _contract(a, b, (axes_of(a_axes_summed, a.ndim), axes_of(b_axes_summed, b.ndim)))


@numpy_op
def _np_inner(a: Value, b: Value) -> Value:
    """Sums over the last axes."""
    a, b = promoted(a, b)
    return _npi_tensordot.body(a, b, -1, -1) if a.ndim and b.ndim else a * b


@numpy_op
def _np_outer(a: Value, b: Value) -> Value:
    """The matrix of the products of each element of `a` with each of `b`."""
    a, b = promoted(a, b)
    return p.reshape(a, (a.size, 1)) * p.reshape(b, (b.size,))


@numpy_op
def _np_vdot(a: Value, b: Value) -> Value:
    """The inner product of the elements in row-major order."""
    return _np_dot.body(*(p.reshape(x, (x.size,)) for x in promoted(a, b)))


@numpy_op
def _npi_kron(a: Value, b: Value) -> Value:
    """The Kronecker product."""
    a, b = promoted(a, b)
    left, right = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    blocks = p.reshape(a, [n for size in left for n in (size, 1)]) * p.reshape(
        b, [n for size in right for n in (1, size)]
    )
    return p.reshape(blocks, [m * n for m, n in zip(left, right)])


@numpy_op
def _npi_cross(a: Value, b: Value, *, axis: int = -1) -> Value:
    """The cross product of the vectors of three elements along `axis`."""
    a, b = promoted(a, b)
    if any(x.shape[p.axis_index(axis, x.ndim)] != 3 for x in (a, b)):
        raise ShapeError(f"expected vectors of 3 elements along axis {axis}, but got {a.shape} and {b.shape}")
    u, v = ([p.narrow(p.move_axis(x, axis, -1), -1, i, 1) for i in range(3)] for x in (a, b))
    return p.move_axis(p.concat([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], -1), -1, axis)


@numpy_op
def _npi_polyval(p: Value, x: Value) -> Value:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
    return _horner(*promoted(p, x))


def _horner(coefficients: Value, x: Value) -> Value:
    count, each = coefficients.shape[0], coefficients.shape[1:]
    start = p.full(p.broadcast_shapes(x.shape, each), 0, x.dtype)
    if count <= 2 * _HORNER_STEPS:
        return _horner_steps(start, coefficients, x)
    # Leading zeros fill the first block. A loop over blocks keeps the program short at any degree.
    blocks, nothing = (count + _HORNER_STEPS - 1) // _HORNER_STEPS, [0] * len(each)
    padded = p.pad(coefficients, [blocks * _HORNER_STEPS - count, *nothing], [0, *nothing])
    rows = p.reshape(padded, (blocks, _HORNER_STEPS, *each))
    return p.scan(lambda state, row: ([_horner_steps(state[0], row[0], x)], []), [start], [rows])[0][0]


def _horner_steps(result: Value, coefficients: Value, x: Value) -> Value:
    for i in range(coefficients.shape[0]):
        result = result * x + p.reshape(p.narrow(coefficients, 0, i, 1), coefficients.shape[1:])
    return result


# An operand of einsum, with a label for each axis: a letter, or a negative int for an axis of the ellipsis.
_Term = tuple[Value, list[Any]]
_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


def _labels(term: str, hidden: int) -> list[Any]:
    before, dots, after = term.partition("...")
    return [*before, *(range(-hidden, 0) if dots else ()), *after]


def _parse(subscripts: str, operands: list[Value]) -> tuple[list[_Term], list[Any]]:
    text = subscripts.replace(" ", "")
    require(
        re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text), f"cannot read the subscripts {subscripts!r}"
    )
    inputs, arrow, output = text.partition("->")
    names = inputs.split(",")
    require(len(names) == len(operands), f"{subscripts!r} has {len(names)} operands, but got {len(operands)}")
    terms = [(x, _labels(name, x.ndim - len(name) + 3)) for x, name in zip(operands, names)]
    for name, (x, labels) in zip(names, terms):
        if len(labels) != x.ndim:
            raise ShapeError(f"the subscripts {name!r} do not fit an operand of shape {x.shape}")
    counts = collections.Counter(label for _, labels in terms for label in labels)
    if not arrow:
        output = "..." + "".join(
            sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str))
        )
    result = _labels(output, sum(isinstance(label, int) for label in counts))
    valid = len(set(result)) == len(result) and all(label in counts for label in result)
    require(valid, f"the output of {subscripts!r} repeats a subscript, or has one that no operand has")
    return terms, result


def _simplified(x: Value, labels: list[Any], needed: set[Any]) -> _Term:
    """Takes the diagonals of repeated labels, and sums over those that nothing else needs."""
    for label in dict.fromkeys(labels):
        while len(axes := [i for i, other in enumerate(labels) if other == label][:2]) == 2:
            if x.shape[axes[0]] != x.shape[axes[1]]:
                raise ShapeError(f"the axes of {x.shape} with the subscript {label!r} differ in size")
            x = _np_diagonal.body(x, 0, *axes)
            labels = [*(other for i, other in enumerate(labels) if i not in axes), label]
    summed = [i for i, label in enumerate(labels) if label not in needed]
    return p.reduce(x, "sum", summed), [label for label in labels if label in needed]


def _multiplied(first: _Term, second: _Term, needed: set[Any]) -> _Term:
    (a, left), (b, right) = (
        _simplified(*first, needed | {*second[1]}),
        _simplified(*second, needed | {*first[1]}),
    )
    shared = [label for label in left if label in right]
    batch, summed = ([label for label in shared if (label in needed) == kept] for kept in (True, False))
    for label in summed:  # An axis of size 1 broadcasts.
        i, j = left.index(label), right.index(label)
        (size,) = p.broadcast_shapes([a.shape[i]], [b.shape[j]])
        a, b = p.broadcast(a, p.replaced(a.shape, i, size)), p.broadcast(b, p.replaced(b.shape, j, size))
    labels = [*batch, *(label for label in left + right if label not in shared)]
    if not summed:
        return _arranged(a, left, labels) * _arranged(b, right, labels), labels
    axes = [
        tuple([own.index(label) for label in group] for own in (left, right)) for group in (summed, batch)
    ]
    return _contract(a, b, *axes), labels


def _arranged(x: Value, own: list[Any], labels: list[Any]) -> Value:
    """`x` with its axes in the order of `labels`, and size 1 for those that it lacks."""
    moved = p.transpose(x, [own.index(label) for label in labels if label in own])
    return p.reshape(moved, [x.shape[own.index(label)] if label in own else 1 for label in labels])


@op(numpy=True)
def _np_einsum(subscripts: str, *operands: Value, optimize: Any = False) -> Value:
    """A sum of products in Einstein's notation. Operands are paired greedily, the smallest result first."""
    require(isinstance(subscripts, str), "expected the subscripts as a string")
    terms, output = _parse(subscripts, promoted(*arrays_of(operands)))
    sizes = {label: example(size) for x, labels in terms for label, size in zip(labels, x.shape)}

    def needed(pair: tuple[int, int]) -> set[Any]:
        return {*output, *(label for i, (_, labels) in enumerate(terms) if i not in pair for label in labels)}

    def cost(pair: tuple[int, int]) -> Size:
        return product(sizes[label] for label in needed(pair) & {*terms[pair[0]][1], *terms[pair[1]][1]})

    while len(terms) > 1:
        i, j = pair = min(((i, j) for j in range(len(terms)) for i in range(j)), key=cost)
        terms[i] = _multiplied(terms[i], terms[j], needed(pair))
        del terms[j]
    return _arranged(*_simplified(*terms[0], set(output)), output)


@op(numpy=True)
def _npi_einsum(*data: Value, subscripts: str, num_args: int | None = None, optimize: Any = 0) -> Value:
    """`np.einsum`, as files have it."""
    return _np_einsum.body(subscripts, *data)
