"""Random sparse arrays. They come from NumPy's global generator, so `numpy.random.seed` repeats them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .._core.formats.mxnet.sparse import entry_rows, index_of
from ..context import Context
from ..ndarray import sparse
from ._harness import default_dtype

__all__ = [
    "create_sparse_array",
    "create_sparse_array_zd",
    "rand_sparse_ndarray",
    "shuffle_csr_column_indices",
]


def _shuffled(columns: Any, starts: Any) -> Any:
    return columns[numpy.lexsort((numpy.random.random(len(columns)), entry_rows(starts)))]


def shuffle_csr_column_indices(csr: Any) -> None:
    """Shuffles the columns of each row of a SciPy matrix in place, and leaves its values where they are."""
    csr.indices[:] = _shuffled(csr.indices, csr.indptr)


def _uniform_positions(shape: Sequence[int], density: float) -> Any:
    generator, size = numpy.random.default_rng(numpy.random.randint(2**31)), shape[0] * shape[1]
    return numpy.sort(generator.choice(size, round(size * density), replace=False))


def _powerlaw_positions(shape: Sequence[int], density: float) -> Any:
    """Each row has its first element, and twice as many as the row before while there are any to give."""
    rows, columns = shape
    spare, counts = int(rows * columns * density) - rows, numpy.ones(rows, "int64")
    if spare < rows:
        raise ValueError(f"expected a density that gives two elements a row, but got {density} for {shape}")
    for row in range(rows):
        counts[row] += (more := min(2 ** min(row + 1, 62) - 1, columns - 1, spare))
        spare -= more
    return numpy.concatenate([row * columns + numpy.arange(count) for row, count in enumerate(counts)])


_DISTRIBUTIONS = {"uniform": _uniform_positions, "powerlaw": _powerlaw_positions}


def rand_sparse_ndarray(
    shape: Sequence[int],
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[Any, tuple[Any, ...]]:
    """A sparse array, and its parts: NumPy's (data, indices), or for csr ours (indptr, indices, data).

    It stores the share `density`, by default a random one, or the rows `rsp_indices`. Values are `data_init`,
    or else uniform in [0, 1), and then pass through `modifier_func`. For csr, `distribution` may be
    "powerlaw".
    """
    shape, density = tuple(shape), numpy.random.random() if density is None else density
    known = ["uniform", "powerlaw"] if stype == "csr" else ["uniform"]
    if (
        stype not in ("row_sparse", "csr")
        or (distribution or "uniform") not in known
        or not 0 <= density <= 1
    ):
        raise ValueError(f"cannot draw a {stype} array of density {density} and distribution {distribution}")
    if stype == "csr":
        starts, indices = index_of(stype, shape, _DISTRIBUTIONS[distribution or "uniform"](shape, density))
    elif rsp_indices is None:
        indices = numpy.flatnonzero(numpy.random.random(shape[0]) < density)
    else:
        indices = numpy.asarray(rsp_indices, "int64")
    stored = (len(indices), *(() if stype == "csr" else shape[1:]))
    values = numpy.random.random(stored) if data_init is None else numpy.full(stored, data_init)
    values = values if modifier_func is None else numpy.vectorize(modifier_func, [float])(values)
    values = values.astype(dtype or default_dtype())
    if stype == "row_sparse":
        return sparse.row_sparse_array((values, indices), shape, ctx), (values, indices)
    indices = _shuffled(indices, starts) if shuffle_csr_indices else indices
    result = sparse.csr_matrix((values, indices, starts), shape, ctx)
    return result, (result.indptr, result.indices, result.data)


def create_sparse_array(
    shape: Sequence[int],
    stype: str,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> Any:
    """The array of `rand_sparse_ndarray`. `rsp_indices` may come in any order."""
    rows = None if rsp_indices is None else numpy.sort(rsp_indices)
    settings = data_init, rows, modifier_func, shuffle_csr_indices
    return rand_sparse_ndarray(shape, stype, density, dtype, None, *settings)[0]


def create_sparse_array_zd(
    shape: Sequence[int],
    stype: str,
    density: float,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
) -> Any:
    """`create_sparse_array`, in which a row_sparse array has the rows `rsp_indices`, by default none."""
    density = 0.0 if stype == "row_sparse" else density
    return create_sparse_array(
        shape, stype, data_init, rsp_indices, dtype, modifier_func, density, shuffle_csr_indices
    )
