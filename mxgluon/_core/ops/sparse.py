"""The operators that exist for sparse arrays, as they act on dense ones: in a trace or a graph all is dense.

`_sparse/kernels.py` has what they, and others, do with sparse arrays.
"""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..engine import REGISTRY, op
from ..graph import Value
from ..graph.dtype import boolean, int64
from .arguments import choice


@op
def cast_storage(data: Value, stype: str) -> Value:
    """A copy in the storage type "default", "row_sparse" or "csr"."""
    choice("stype", stype, ("default", "row_sparse", "csr"))
    return data


@op(name="_sparse_retain")
def retain(data: Value, indices: Value) -> Value:
    """The rows that `indices` numbers, in their places, with zeros for all others."""
    marks = p.full(indices.shape, 1, boolean)
    kept = p.scatter(p.full(data.shape[:1], 0, boolean), p.cast(indices, int64), marks)
    return p.where(p.along(kept, 0, data.ndim), data, 0)


@op(name="_square_sum")
def square_sum(data: Value, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Value:
    """The sum of the squares."""
    return REGISTRY["sum"].body(data * data, axis, keepdims, exclude)


@op(name="_contrib_getnnz")
def getnnz(data: Value, axis: int | None = None) -> Value:
    """How many elements are stored, in all or along an axis; of a dense array, how many are not zero."""
    return p.reduce(p.cast(p.ne(data, 0), int64), "sum", None if axis is None else (axis,))
