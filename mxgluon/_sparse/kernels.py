"""What operators do when they are given sparse arrays.

A kernel takes the operator and all its arguments by position, and gives NotImplemented for a case that it
lacks. Then, as for an operator with no kernel, the operator runs on dense copies.
"""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from .. import _native
from .._core import primitives as p
from .._core.engine import Array, Op, from_numpy, leaves, map_leaves
from .._core.engine.array import is_sparse
from .._core.engine.context import can_mix, native_device
from .._core.errors import DTypeError, MXNetError, ShapeError
from .._core.formats.mxnet.sparse import distinct, entry_rows
from .._core.graph import Value
from .._core.ops.arguments import axes_of
from ..ndarray.ndarray import NDArray
from .array import (
    CSRNDArray,
    RowSparseNDArray,
    beside,
    host_indices,
    is_tracked,
    put_rows,
    sum_rows,
    take_rows,
    to_stype,
)

Kernel = Callable[..., Any]
_KERNELS: dict[str, Kernel] = {}
_DIFFERENTIABLE: set[str] = set()  # whose kernels record their own gradients
_IN_PLACE: set[str] = set()  # whose kernels take `out`
_logged: set[tuple[str, ...]] = set()
# On a GPU, a product takes this many elements at a time, which bounds the memory for their terms.
_CHUNK = 1 << 20


def _kernel(names: str, *groups: set[str]) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        _KERNELS.update(dict.fromkeys(names.split(), kernel))
        for group in groups:
            group.update(names.split())
        return kernel

    return register


def log_fallback(name: str, arrays: Sequence[Any]) -> None:
    """Says, once for each operator and storage types, that sparse arrays were made dense."""
    stypes = [getattr(x, "stype", "default") for x in arrays if isinstance(x, Array)]
    if (name, *stypes) in _logged or os.environ.get("MXNET_STORAGE_FALLBACK_LOG_VERBOSE") == "0":
        return
    _logged.add((name, *stypes))
    logging.getLogger("mxgluon").warning(
        "Storage type fallback: %s has no sparse kernel for this call on (%s), so it runs on dense copies. "
        "MXNET_STORAGE_FALLBACK_LOG_VERBOSE=0 silences this.",
        name,
        ", ".join(stypes),
    )


def _on_dense_copies(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    copies = {id(x): (x, x._dense()) for x in leaves((args, kwargs)) if is_sparse(x)}
    args, kwargs = map_leaves(lambda x: copies[id(x)][1] if is_sparse(x) else x, (args, kwargs))
    versions = [dense._version for _, dense in copies.values()]
    result = op(*args, **kwargs)
    for (sparse, dense), version in zip(copies.values(), versions):
        if dense._version != version:
            sparse._assign(dense)
    return result


def _compute(op: Op, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
    given = leaves((args, kwargs))
    if not any(map(is_sparse, given)):
        return op(*args, **kwargs)
    result = NotImplemented
    tracked = op.name not in _DIFFERENTIABLE and any(map(is_tracked, given))
    if op.name in _KERNELS and not op.numpy and not (tracked and op.name in _IN_PLACE):
        bound = op.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        keywords = {**bound.kwargs, "out": out} if op.name in _IN_PLACE else bound.kwargs
        with _native.Scope(_native.is_recording() and not tracked, None):
            result = _KERNELS[op.name](op, *bound.args, **keywords)
    if result is not NotImplemented and not tracked:
        return result
    log_fallback(f"the gradient of {op.name}" if result is not NotImplemented else op.name, given)
    dense = _on_dense_copies(op, args, kwargs)
    return result._follow(dense) if is_sparse(result) and result.shape == dense.shape else dense


def dispatch(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Runs an operator that has a sparse array among its arguments, or as its `out`."""
    out = kwargs.pop("out", None)
    for key in "name", "attr":
        kwargs.pop(key, None)
    ctx = kwargs.pop("device", None) or kwargs.get("ctx")
    arrays = [x for x in leaves((args, kwargs)) if isinstance(x, Array)]
    if arrays:
        kwargs.pop("ctx", None)
        for x in arrays:
            if not can_mix(native_device(x.context), native_device(ctx or arrays[0].context)):
                raise MXNetError(
                    f"{op.name}: expected all arrays on one device, but got {ctx or arrays[0].context} and "
                    f"{x.context}; move one with as_in_context"
                )
    else:
        kwargs["ctx"] = ctx or leaves(out)[0].context
    result = _compute(op, args, kwargs, out)
    if out is None:
        return result
    targets, results = leaves(out), leaves(result)
    if len(targets) != len(results) or not all(isinstance(x, Array) for x in targets):
        raise TypeError(f"{op.name}: expected {len(results)} array(s) for `out`, but got {out!r}")
    for target, value in zip(targets, results):
        if value._dtype is not target._dtype:
            raise DTypeError(f"{op.name}: cannot write a {value._dtype} result into a {target._dtype} array")
        if value is not target:
            value.copyto(target)
    return out


def _as_dense(x: Any) -> Any:
    return x._dense() if is_sparse(x) else x


# Elementwise operators.


@_kernel("cast_storage", _DIFFERENTIABLE)
def _cast_storage(op: Op, data: Any, stype: str) -> Any:
    return to_stype(data, stype)


@_kernel("_copy", _DIFFERENTIABLE)
def _copy(op: Op, data: Any) -> Any:
    return to_stype(data, data.stype)


@_kernel("zeros_like")
def _zeros_like(op: Op, data: Any, dtype: Any) -> Any:
    return data._zeros(data.shape, op(data._values, dtype)._dtype, data.context)


@_kernel("ones_like")
def _ones_like(op: Op, data: Any, *settings: Any) -> Any:
    return op(data._dense(), *settings)


@_kernel("""
    abs arcsin arcsinh arctan arctanh cbrt ceil degrees expm1 fix floor log1p negative radians relu rint round
    sign sin sinh sqrt square tan tanh trunc Cast amp_cast BlockGrad _mul_scalar _div_scalar
""")
def _on_values(op: Op, data: Any, *settings: Any) -> Any:
    """For a function that leaves zero at zero."""
    return data._like(op(data._entries()[1], *settings)) if is_sparse(data) else NotImplemented


@_kernel("""
    clip _contrib_quadratic _plus_scalar _minus_scalar _rminus_scalar _equal_scalar _not_equal_scalar
    _greater_scalar _greater_equal_scalar _lesser_scalar _lesser_equal_scalar broadcast_equal
    broadcast_not_equal broadcast_greater broadcast_greater_equal broadcast_lesser broadcast_lesser_equal
""")
def _if_zero_stays(op: Op, data: Any, *settings: Any) -> Any:
    """For a function whose settings decide that. If it does not, the result is dense by its nature."""
    if any(isinstance(x, Array) for x in settings):
        return NotImplemented
    if op(from_numpy(NDArray, numpy.zeros(1, data.dtype), data.context), *settings).item():
        return op(data._dense(), *settings)
    return _on_values(op, data, *settings)


def _alike(*arrays: Any) -> bool:
    first = arrays[0]
    return all(is_sparse(x) and x.stype == first.stype and x.shape == first.shape for x in arrays)


@_kernel("elemwise_add elemwise_sub broadcast_add broadcast_sub")
def _add(op: Op, lhs: Any, rhs: Any) -> Any:
    if not isinstance(rhs, Array):
        return _if_zero_stays(op, lhs, rhs)
    if _alike(lhs, rhs):
        return _on_union(op, lhs, rhs)
    return NotImplemented if is_sparse(lhs) and is_sparse(rhs) else op(_as_dense(lhs), _as_dense(rhs))


@_kernel("_maximum _minimum _hypot broadcast_maximum broadcast_minimum broadcast_hypot")
def _on_union(op: Op, lhs: Any, rhs: Any) -> Any:
    """For a function of two arrays that is zero where both are."""
    if not _alike(lhs, rhs):
        return NotImplemented
    positions = numpy.union1d(lhs._entries()[0], rhs._entries()[0])
    return lhs._at(lhs.shape, positions, op(lhs._take(positions), rhs._take(positions)))


@_kernel("add_n")
def _add_n(op: Op, *arrays: Any, num_args: int | None = None) -> Any:
    arrays = tuple(leaves(arrays))
    if not _alike(*arrays):
        return op(*map(_as_dense, arrays))
    total = arrays[0]._alias(None, True)
    total._hold_sum([x._entries() for x in arrays])
    return total


def _broadcast_entries(dense: Value, shape: Any, *coordinates: Value) -> Value:
    """What `dense`, broadcast to `shape`, has at the coordinates on its first axes."""
    dense = p.reshape(dense, (*[1] * (len(shape) - dense.ndim), *dense.shape))
    flat, places = coordinates[0] * 0, 1
    for at, size in zip(coordinates, dense.shape):
        flat, places = flat * size + (0 if size == 1 else at), places * size
    return p.gather(p.reshape(dense, (places, *dense.shape[len(coordinates) :])), flat)


_entries_beside = Op(_broadcast_entries, "broadcast", sizes=["shape"])


def _coordinates(x: Any) -> tuple[numpy.ndarray, ...]:
    x._entries()
    return x._index if x.stype == "row_sparse" else (entry_rows(x._index[0]), x._index[1])


@_kernel("elemwise_mul broadcast_mul broadcast_div")
def _scale(op: Op, lhs: Any, rhs: Any, **unused: Any) -> Any:
    multiplies = op.name != "broadcast_div"
    if multiplies and _alike(lhs, rhs):
        return _on_union(op, lhs, rhs)
    if multiplies and not is_sparse(lhs):
        lhs, rhs = rhs, lhs
    if not isinstance(rhs, Array):
        return _on_values(op, lhs, rhs)
    fits = rhs.ndim <= lhs.ndim and all(a in (1, b) for a, b in zip(rhs.shape[::-1], lhs.shape[::-1]))
    if is_sparse(rhs) or not fits or (op.name == "elemwise_mul" and rhs.shape != lhs.shape):
        return NotImplemented
    factors = _entries_beside(rhs, lhs.shape, *(beside(lhs, at) for at in _coordinates(lhs)))
    return lhs._like(op(lhs._values, factors.as_nd_ndarray()))


@_kernel("all_finite multi_all_finite multi_sum_sq clip_global_norm reset_arrays", _IN_PLACE)
def _on_stored(op: Op, *args: Any, out: Any, **kwargs: Any) -> Any:
    """For an operator to which zeros make no difference, and that writes only in place."""
    args, stored = map_leaves(lambda x: x._entries()[1] if is_sparse(x) else x, (args, out))
    kwargs.pop("so_far", None)
    result = op(*(args[:2] if op.name == "all_finite" else args), out=stored, **kwargs)
    return result if out is None else out


# Reductions.


@_kernel("sum mean _square_sum")
def _sum(op: Op, data: Any, axis: Any, keepdims: bool, exclude: bool) -> Any:
    if exclude or not data._dtype.is_float:
        return NotImplemented
    axes = axes_of(axis, data.ndim) or range(data.ndim)
    coordinates, values, leading = _coordinates(data), data._values, data._index_arrays
    values = values.astype(data._dtype.wide.name, copy=False)
    values = values.square() if op.name == "_square_sum" else values
    inner = tuple(i - leading + 1 for i in axes if i >= leading)
    values = values.sum(inner, keepdims=True) if inner else values
    kept = [i for i in range(leading) if i not in axes]
    shape = tuple(1 if i in axes else size for i, size in enumerate(data.shape) if keepdims or i not in axes)
    if op.name == "_square_sum" and data.stype == "row_sparse" and kept and keepdims:
        return data._at(shape, coordinates[0], values.astype(data.dtype, copy=False))
    total = (
        sum_rows(data.shape[kept[0]], beside(data, coordinates[kept[0]]), values) if kept else values.sum(0)
    )
    total = total / math.prod(data.shape[i] for i in axes) if op.name == "mean" else total
    return (
        total.as_np_ndarray()
        .reshape(shape or (() if _native.is_np_shape() else (1,)))
        .as_nd_ndarray()
        .astype(data.dtype, copy=False)
    )


@_kernel("norm")
def _norm(op: Op, data: Any, ord: int, axis: Any, out_dtype: Any, keepdims: bool) -> Any:
    return (
        op(data._entries()[1], ord, out_dtype=out_dtype) if axis is None and not keepdims else NotImplemented
    )


@_kernel("_contrib_getnnz", _DIFFERENTIABLE)
def _getnnz(op: Op, data: Any, axis: int | None) -> Any:
    if data.stype != "csr":
        return NotImplemented
    coordinates = _coordinates(data)
    if axis is None:
        return beside(data, numpy.array([len(coordinates[0])]))
    kept = 1 - p.axis_index(axis, 2)
    return beside(data, numpy.bincount(coordinates[kept], minlength=data.shape[kept]))


# Parts of arrays.


@_kernel("_sparse_retain", _DIFFERENTIABLE)
def _retain(op: Op, data: Any, indices: Any) -> Any:
    return data.retain(indices) if data.stype == "row_sparse" else NotImplemented


@_kernel("_getitem")
def _getitem(op: Op, data: Any, key: Any) -> Any:
    key = key if isinstance(key, tuple) else (key,)
    if data.stype != "csr" or len(key) > 2 or not all(isinstance(x, slice) for x in key):
        return NotImplemented
    rows, columns = (range(size)[x] for size, x in zip(data.shape, (*key, slice(None), slice(None))))
    part = data._rows(numpy.arange(rows.start, rows.stop, rows.step))
    if columns == range(data.shape[1]):
        return part
    at_rows, at_columns = _coordinates(part)
    moved, between = numpy.divmod(at_columns - columns.start, columns.step)
    kept = numpy.flatnonzero((between == 0) & (moved >= 0) & (moved < len(columns)))
    result = CSRNDArray._zeros((len(rows), len(columns)), data._dtype, data.context)
    values = take_rows(part._values, beside(data, kept))
    result._hold_sum([(at_rows[kept] * len(columns) + moved[kept], values)])
    return result


@_kernel("slice")
def _slice(op: Op, data: Any, begin: Any, end: Any, step: Any) -> Any:
    begin, end, step = (x if isinstance(x, (tuple, list)) else (x,) for x in (begin, end, step))
    return _getitem(op, data, tuple(map(slice, begin, end, (*step, None, None))))


@_kernel("slice_axis")
def _slice_axis(op: Op, data: Any, axis: int, begin: Any, end: Any) -> Any:
    return _getitem(op, data, (*[slice(None)] * p.axis_index(axis, data.ndim), slice(begin, end)))


@_kernel("take")
def _take(op: Op, a: Any, indices: Any, axis: int, mode: str) -> Any:
    if a.stype != "csr" or axis != 0 or indices.ndim != 1 or mode not in ("clip", "wrap") or not len(a):
        return NotImplemented
    rows = host_indices(indices)
    return a._rows(rows.clip(0, len(a) - 1) if mode == "clip" else rows % len(a))


@_kernel("Concat")
def _concat(op: Op, *data: Any, dim: int, num_args: int | None) -> Any:
    parts = leaves(data)
    if dim != 0 or not all(x.stype == "csr" and x.shape[1] == parts[0].shape[1] for x in parts):
        return NotImplemented
    starts = numpy.cumsum([0, *(x.size for x in parts)])
    positions = numpy.concatenate([x._entries()[0] + start for x, start in zip(parts, starts)])
    shape = sum(map(len, parts)), parts[0].shape[1]
    return CSRNDArray._at(shape, positions, op(*(x._values for x in parts), dim=0))


# Products and lookups. The gradient of the table, or of the right operand, is only the rows that were read.


def _table_for(table: Any, rows: numpy.ndarray) -> tuple[Any, numpy.ndarray]:
    """A dense table, and where in it these rows of `table` are."""
    if not is_sparse(table):
        return table, rows
    needed, at = distinct(rows, len(table))
    part = table._take(needed)
    if is_tracked(table):
        _native.record_function(lambda head: [(beside(head, needed), head)], [table._on_tape], [part])
    return part, at


@_kernel("Embedding _contrib_SparseEmbedding", _DIFFERENTIABLE)
def _embedding(op: Op, data: Any, weight: Any, input_dim: Any, output_dim: Any, *settings: Any) -> Any:
    stated = zip((input_dim, output_dim), weight.shape)
    if is_sparse(data) or weight.stype != "row_sparse" or any(a not in (None, b) for a, b in stated):
        return NotImplemented
    table, at = _table_for(weight, host_indices(data).clip(0, len(weight) - 1))
    return op(beside(data, at), table)._as_flavour(data._numpy)


def _entries_product(factors: Value, targets: Value, table: Value, sources: Value, count: Any) -> Value:
    return p.sparse_product(p.wide(table), targets, sources, p.wide(factors), axis=0, length=count)  # type: ignore[no-any-return]


_multiply = Op(_entries_product, "dot", sizes=["count"])


def _dense_product(count: int, targets: Any, factors: Any, table: Any, sources: Any) -> Any:
    # The CPU's kernel stores no terms. A GPU does, so it takes some at a time.
    step = max(_CHUNK // max(math.prod(table.shape[1:]), 1), count, 1)
    if len(targets) <= step or (table.context.device_type != "gpu" and factors._dtype.is_float):
        total = _multiply(factors, beside(table, targets), table, beside(table, sources), count)
    else:
        parts = (slice(start, start + step) for start in range(0, len(targets), step))
        total = sum(
            _multiply(factors[at], beside(table, targets[at]), table, beside(table, sources[at]), count)
            for at in parts
        )
    return total.as_nd_ndarray().astype(factors.dtype, copy=False)


def _product(count: int, targets: Any, factors: Any, table: Any, sources: Any) -> Any:
    """`count` rows, in which row `targets[i]` has been given `factors[i] * table[sources[i]]`."""
    table, sources = _table_for(table, sources)
    result = _dense_product(count, targets, factors, table._alias(NDArray, True), sources)
    if is_tracked(table):
        length = len(table)

        def backward(head: Any) -> list[Any]:
            needed, at = distinct(sources, length)
            return [(beside(head, needed), _product(len(needed), at, factors, head, targets))]

        _native.record_function(backward, [table], [result])
    return result


def _csr_dot(lhs: Any, rhs: Any, transposed: bool) -> Any:
    if lhs.shape[not transposed] != rhs.shape[0]:
        left = lhs.shape[::-1] if transposed else lhs.shape
        raise ShapeError(f"dot: cannot multiply matrices of the shapes {left} and {rhs.shape}")
    if lhs._dtype is not rhs._dtype:
        raise DTypeError(f"dot: expected operands of one dtype, but got {lhs._dtype} and {rhs._dtype}")
    rows, columns = _coordinates(lhs)
    if not transposed:
        return _product(len(lhs), rows, lhs._values, rhs, columns)
    needed, at = distinct(columns, lhs.shape[1])
    values = _product(len(needed), at, lhs._values, rhs, rows)
    result = RowSparseNDArray._at((lhs.shape[1], *rhs.shape[1:]), needed, values)
    return result._follow(values, lambda head: take_rows(head, beside(head, needed)))


@_kernel("dot", _DIFFERENTIABLE)
def _dot(op: Op, lhs: Any, rhs: Any, transpose_a: bool, transpose_b: bool, forward_stype: Any) -> Any:
    if (
        lhs.stype == "csr"
        and not is_tracked(lhs)
        and rhs.stype != "csr"
        and not (transpose_b and is_sparse(rhs))
    ):
        if rhs.ndim > 2 and transpose_b:
            return NotImplemented
        result = _csr_dot(lhs, rhs.T if transpose_b else rhs, transpose_a)
    elif rhs.stype == "csr" and not is_tracked(rhs) and not is_sparse(lhs) and lhs.ndim == 2:
        result = _as_dense(_csr_dot(rhs, lhs if transpose_a else lhs.T, not transpose_b)).T
        forward_stype = forward_stype or ("default" if transpose_a or transpose_b else "csr")
    else:
        log_fallback("dot", [lhs, rhs])
        result = op(_as_dense(lhs), _as_dense(rhs), transpose_a, transpose_b)
    return result if forward_stype in (None, result.stype) else to_stype(result, forward_stype)


@_kernel("FullyConnected", _DIFFERENTIABLE)
def _fully_connected(
    op: Op, data: Any, weight: Any, bias: Any, units: Any, no_bias: bool, flatten: bool
) -> Any:
    if is_sparse(bias):  # It is a column, since only whole rows can be left out.
        return op(data, weight, bias._dense().reshape(-1), units, no_bias, flatten)
    fits = weight.shape[1:] == data.shape[1:] and units in (None, len(weight))
    if data.stype != "csr" or is_tracked(data) or is_sparse(weight) or not fits:
        return NotImplemented
    result = _csr_dot(data, weight.T, False)
    return result if no_bias or bias is None else result + bias


# Optimizers' steps.


@_kernel(
    "sgd_update sgd_mom_update adam_update ftrl_update _sparse_adagrad_update _contrib_group_adagrad_update",
    _IN_PLACE,
)
def _lazy_update(op: Op, weight: Any, grad: Any, *others: Any, out: Any) -> Any:
    """Steps only the rows that the gradient has."""
    states: list[Any] = [x for x in others if isinstance(x, Array)]
    is_lazy = "lazy_update" not in op.signature.parameters or others[-1]
    if grad.stype != "row_sparse" or not is_lazy or any(x.stype == "csr" for x in (weight, *states)):
        return NotImplemented
    if grad.shape != weight.shape:
        raise ShapeError(f"{op.name}: expected a gradient of shape {weight.shape}, but got {grad.shape}")
    if wrong := [x.shape for x in states if x.shape[:1] != weight.shape[:1]]:
        raise ShapeError(f"{op.name}: expected a state of {len(weight)} rows, but got the shape {wrong[0]}")
    result = weight if out is weight else weight.copy()
    tables = [x._filled() if is_sparse(x) else x for x in (result, *states)]
    at = beside(grad, grad._entries()[0])
    rows = [take_rows(table, at) for table in tables]
    rows[0] = op(rows[0], grad._values, *rows[1:], *others[len(states) :])
    for table, part in zip(tables, rows):
        put_rows(table, at, part, out=table)
    return result
