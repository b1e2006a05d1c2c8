"""Arrays that store only some of their rows ("row_sparse") or elements ("csr"). See docs/sparse.md.

Every operator of `nd` takes them, and is also found here.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy

from .._core.engine import REGISTRY, Context, current_tracing
from .._core.errors import ShapeError
from .._core.formats.mxnet.sparse import SparseParts, range_fault
from .._core.graph import DType
from .._core.ops.namespaces import expose as _expose
from . import ndarray as _dense

# isort: off
# Type checkers offer users the names that are imported with `as`.
from ._functions import add as add, divide as divide, multiply as multiply, subtract as subtract
from .._sparse.array import (
    BaseSparseNDArray as BaseSparseNDArray,
    CSRNDArray as CSRNDArray,
    RowSparseNDArray as RowSparseNDArray,
    SparseFormatError,
    from_parts,
    host_indices,
    kind_of,
)
from .ndarray import NDArray as NDArray

if TYPE_CHECKING:
    from .._stubs.ndarray_sparse import *  # noqa: F403
else:  # A type checker would take this list for the whole.
    __all__ = [
        "BaseSparseNDArray",
        "CSRNDArray",
        "NDArray",
        "RowSparseNDArray",
        "adagrad_update",
        "add",
        "array",
        "cast_storage",
        "csr_matrix",
        "divide",
        "empty",
        "multiply",
        "retain",
        "row_sparse_array",
        "subtract",
        "zeros",
    ]

adagrad_update, retain = REGISTRY["_sparse_adagrad_update"], REGISTRY["_sparse_retain"]


def _is_scipy(x: Any) -> bool:
    return hasattr(x, "tocsr")


def _dtype_of(source: Any, dtype: Any) -> DType:
    return DType.of(getattr(source, "dtype", "float32") if dtype is None else dtype)


def _stored(data: Any, ctx: Context | None, dtype: Any) -> Any:
    return _dense.array(data, ctx, _dtype_of(data, dtype).name)


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, (tuple, list, numpy.ndarray)) else [shape]))


def _extent(indices: numpy.ndarray, what: str) -> int:
    if not indices.size:
        raise ValueError(f"cannot tell the number of {what} from no indices; pass `shape`")
    return int(indices.max()) + 1


def _checked(result: Any, shape: Any) -> Any:
    if shape is not None and _sizes(shape) != result.shape:
        raise ShapeError(f"expected an array of shape {_sizes(shape)}, but got {result.shape}")
    return result


def _from_whole(source: Any, stype: str, ctx: Context | None, dtype: Any) -> Any:
    if _is_scipy(source):
        result = array(source, ctx, dtype)
    else:
        result = _stored(source, ctx, dtype)
    return result if result.stype == stype else result.tostype(stype)


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None, **common: Any) -> Any:
    """An array of this storage type that stores nothing, by default float32."""
    if stype == "default" or current_tracing():
        return REGISTRY["_zeros"](shape, dtype, ctx=ctx, **common)
    result = kind_of(stype)._zeros(_sizes(shape), _dtype_of(common.get("out"), dtype), ctx)
    return result if common.get("out") is None else result.copyto(common["out"])


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """An array to be filled later."""
    return zeros(stype, shape, ctx, dtype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse array, or a csr copy of one of SciPy's. It keeps its dtype unless told otherwise."""
    if isinstance(source_array, BaseSparseNDArray):
        return _stored(source_array, ctx, dtype)
    if not _is_scipy(source_array):
        raise ValueError(
            f"expected a sparse array, ours or SciPy's, but got {type(source_array).__name__}; "
            "csr_matrix and row_sparse_array convert dense ones"
        )
    matrix = source_array.tocsr()
    values = matrix.data.astype(_dtype_of(matrix, dtype).numpy, copy=False)
    result = from_parts(
        SparseParts(matrix.shape, values, (host_indices(matrix.indptr), host_indices(matrix.indices))), ctx
    )
    result._entries()
    return result


def cast_storage(data: Any, stype: str, out: Any = None, name: str | None = None) -> Any:
    """A copy in the storage type "default", "row_sparse" or "csr"."""
    if not isinstance(data, NDArray):
        return REGISTRY["cast_storage"](data, stype, name=name, out=out)
    result = data.tostype(stype)
    return result if out is None else result.copyto(out)


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> CSRNDArray:
    """A matrix in compressed rows, from one of:

    - a matrix: dense, sparse or SciPy's;
    - `(data, indices, indptr)`, its three parts;
    - `(data, (rows, columns))`, in which the values for one place add up;
    - `(M, N)`, the shape of a matrix of zeros.

    The dtype is by default that of the data, or float32 for a list.
    """
    if not isinstance(arg1, tuple):
        return _checked(_from_whole(arg1, "csr", ctx, dtype), shape)
    if len(arg1) == 3:
        values, columns, starts = _stored(arg1[0], ctx, dtype), *map(host_indices, arg1[1:])
        if not values.ndim == columns.ndim == starts.ndim == 1 or not len(starts):
            raise SparseFormatError(
                "expected vectors as data, indices and indptr, "
                f"but got the shapes {values.shape}, {columns.shape} and {starts.shape}"
            )
        sizes = (len(starts) - 1, _extent(columns, "columns")) if shape is None else _sizes(shape)
        if len(sizes) != 2:
            raise ShapeError(f"a csr array cannot have the shape {sizes}")
        return CSRNDArray._of(sizes, values, (starts, columns))
    if len(arg1) != 2:
        raise ValueError(f"expected a tuple of two or three items, but got {len(arg1)}")
    if not isinstance(arg1[1], (tuple, list)):
        return _checked(zeros("csr", arg1, ctx, dtype), shape)
    values, (rows, columns) = _stored(arg1[0], ctx, dtype), map(host_indices, arg1[1])
    if values.ndim != 1 or not values.shape == rows.shape == columns.shape:
        raise SparseFormatError(
            "expected vectors of one length as data, rows and columns, "
            f"but got the shapes {values.shape}, {rows.shape} and {columns.shape}"
        )
    sizes = (_extent(rows, "rows"), _extent(columns, "columns")) if shape is None else shape
    result = zeros("csr", sizes, values.context, values.dtype)
    for indices, size in zip((rows, columns), result.shape):
        result._refuse(range_fault((size,), (indices,)))
    result._hold_sum([(rows * result.shape[1] + columns, values)])
    return result


def row_sparse_array(
    arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None
) -> RowSparseNDArray:
    """An array that stores some of its rows, from one of:

    - an array, dense or sparse;
    - `(data, indices)`: the stored rows, and the number of each;
    - a tuple of sizes, the shape of an array of zeros.

    The dtype is by default that of the data, or float32 for a list.
    """
    if not isinstance(arg1, tuple):
        return _checked(_from_whole(arg1, "row_sparse", ctx, dtype), shape)
    if all(isinstance(size, (int, numpy.integer)) for size in arg1):
        return _checked(zeros("row_sparse", arg1, ctx, dtype), shape)
    if len(arg1) != 2:
        raise ValueError(f"expected a shape or (data, indices), but got a tuple of {len(arg1)} items")
    values, rows = _stored(arg1[0], ctx, dtype), host_indices(arg1[1])
    if rows.ndim != 1 or not values.ndim:
        raise SparseFormatError(
            f"expected rows and a vector of indices, but got {values.shape} and {rows.shape}"
        )
    sizes = (_extent(rows, "rows"), *values.shape[1:]) if shape is None else _sizes(shape)
    if not values.size and not len(rows):
        return zeros("row_sparse", sizes, values.context, values.dtype)
    return RowSparseNDArray._of(sizes, values, (rows,))


_expose(globals(), "")
