"""Sparse arrays: an index in NumPy arrays, over one dense array of the stored values.

All work on indices is NumPy's, on the host. Values stay on their device, and move only by gather and
scatter-add. Both storage types are handled as a list of entries, each with a position (see
`_core/formats/mxnet/sparse.py`), so most code serves both.

Values never have a history. A gradient is that of the whole array, zeros included, so on the tape a sparse
array is a placeholder of its full shape.
"""

from __future__ import annotations

import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy

from .. import _native, autograd
from .._core import engine
from .._core import primitives as p
from .._core.engine import Array, Context, Op, from_numpy
from .._core.errors import BoundsError, MXNetError, ShapeError
from .._core.extras import require
from .._core.formats.mxnet import sparse as layout
from .._core.graph import DType, Value
from .._core.graph.dtype import int64
from ..ndarray.ndarray import NDArray

# Threads may add to one gradient.
_summing = threading.RLock()
os.register_at_fork(
    before=_summing.acquire, after_in_parent=_summing.release, after_in_child=_summing.release
)


class SparseFormatError(MXNetError, ValueError):
    """The parts of a sparse array do not fit together."""


def _entries_of(dense: Value, stype: str) -> Value:
    return p.reshape(dense, (dense.size,)) if stype == "csr" else dense


def _nonzero_entries(dense: Value, stype: str) -> Value:
    entries = _entries_of(dense, stype)
    return p.reduce(p.cast(p.ne(entries, 0), int64), "sum", tuple(range(1, entries.ndim))) > 0


def _summed(count: Any, at: Value, *values: Value) -> Value:
    return p.spread_rows(at, p.concat(values, 0), count=count)


def _densified(values: Value, at: Value, count: Any, shape: Any) -> Value:
    return p.reshape(_summed(count, at, values), shape)


_find_entries = Op(_nonzero_entries, "cast_storage")
_pick = Op(lambda dense, at, stype: p.gather(_entries_of(dense, stype), at), "cast_storage")
_densify = Op(_densified, "cast_storage", sizes=["count", "shape"])
sum_rows = Op(_summed, "add_n", sizes=["count"])
take_rows = Op(lambda values, at: p.gather(values, at), "take")
put_rows = Op(lambda table, at, rows: p.scatter(table, at, rows), "copyto")


def beside(like: Any, indices: Any) -> NDArray:
    """Indices from the host, on the device of `like`."""
    return from_numpy(NDArray, indices, like.context)


def host_indices(given: Any) -> numpy.ndarray:
    """An int64 copy, on the host, of an array or list of whole numbers."""
    return numpy.array(given.asnumpy() if isinstance(given, Array) else given).astype("int64", copy=False)


def distinct_rows(given: Any, count: int) -> numpy.ndarray:
    """The rows, of `count`, that are named at least once, in order."""
    rows = numpy.unique(host_indices(given))
    if fault := layout.range_fault((count,), (rows,)):
        raise BoundsError(fault)
    return rows


def is_tracked(x: Any) -> bool:
    return isinstance(x, Array) and _native.is_recording() and x._requires_grad


def kind_of(stype: str) -> type[BaseSparseNDArray]:
    if stype not in layout.STORAGE[1:]:
        raise SparseFormatError(
            f'expected the storage type "default", "row_sparse" or "csr", but got {stype!r}'
        )
    return CSRNDArray if stype == "csr" else RowSparseNDArray


def from_parts(parts: layout.SparseParts, context: Context | None) -> Any:
    kind = kind_of(layout.STORAGE[len(parts.structure)])
    return kind._of(parts.shape, from_numpy(NDArray, parts.values, context), parts.structure)


def to_stype(source: Any, stype: str) -> Any:
    """A copy of any array in this storage type, through which gradients pass."""
    if stype == "default":
        return source._dense() if source._is_sparse else source.copy()
    kind = kind_of(stype)
    with autograd.pause():
        if source.stype == stype:
            result = source._like(source._values.copy())
        else:
            dense = source._dense() if source._is_sparse else source._alias(NDArray, True)
            at = numpy.flatnonzero(_find_entries(dense, stype).asnumpy()) if dense.ndim else None
            result = kind._zeros(dense.shape, dense._dtype, dense.context)
            result._hold(at, _pick(dense, beside(dense, at), stype))
    return result._follow(source)


def rows_of(table: Any, row_ids: Any) -> Any:
    """A row_sparse copy of some rows of a dense or row_sparse array, with no history."""
    rows = distinct_rows(row_ids, len(table))
    values = (
        table._take(rows) if table._is_sparse else take_rows(table._alias(NDArray, True), beside(table, rows))
    )
    return RowSparseNDArray._at(table.shape, rows, values)


def copy_rows(source: Any, target: Any, rows: numpy.ndarray | None) -> None:
    """Copies some rows of a weight, or for None all, into another that may differ in device and dtype."""
    source, target = (x._filled() if x._is_sparse else x for x in (source, target))
    if rows is None:
        target._copy_from(source.astype(target.dtype, copy=False))
        return
    part = take_rows(source, beside(source, rows)).as_in_context(target.context)
    put_rows(target, beside(target, rows), part.astype(target.dtype, copy=False), out=target)


class BaseSparseNDArray(NDArray):
    """What `RowSparseNDArray` and `CSRNDArray` have in common.

    `nd.sparse` has the functions that make them.
    """

    __slots__ = ("_history", "_index", "_positions", "_shape", "_values")
    _is_sparse = True
    _index_arrays: ClassVar[int]
    _shape: tuple[int, ...]
    _values: Any
    _index: tuple[numpy.ndarray, ...]  # never changed in place, so arrays may share it
    _positions: Any  # None until the index has been checked
    _history: Any

    @classmethod
    def _of(cls, shape: Sequence[int], values: Any, index: Sequence[Any], positions: Any = None) -> Any:
        self = cls.__new__(cls)
        self._shape, self._values = tuple(shape), values._alias(NDArray, True)
        self._index, self._positions, self._history = tuple(index), positions, None
        return self

    @classmethod
    def _at(cls, shape: Sequence[int], positions: numpy.ndarray, values: Any) -> Any:
        """The array with `values` at ascending positions."""
        return cls._of(shape, values, layout.index_of(cls.stype, shape, positions), positions)

    @classmethod
    def _zeros(cls, shape: Sequence[int], dtype: DType, context: Context | None) -> Any:
        if not shape or min(shape) < 0 or (cls.stype == "csr" and len(shape) != 2):
            raise ShapeError(f"a {cls.stype} array cannot have the shape {tuple(shape)}")
        values = engine.empty(NDArray, (0, *shape[cls._index_arrays :]), dtype, context)
        return cls._at(shape, numpy.zeros(0, "int64"), values)

    def _like(self, values: Any) -> Any:
        """The same index over other values."""
        return self._of(self._shape, values, self._index, self._positions)

    def _hold(self, positions: Any, values: Any) -> None:
        self._index = layout.index_of(self.stype, self._shape, positions)
        self._positions, self._values = positions, values._alias(NDArray, True)

    def _hold_sum(self, parts: Sequence[tuple[Any, Any]]) -> None:
        """Becomes the sum of values at positions, which may repeat."""
        positions, at = layout.distinct(numpy.concatenate([part[0] for part in parts]), self._places)
        self._hold(positions, sum_rows(len(positions), beside(self, at), *(part[1] for part in parts)))

    def _fault(self, full_check: bool = True) -> str | None:
        fault = layout.shape_fault(self._shape, self._values.shape, self._index)
        return fault or (layout.range_fault(self._shape, self._index) if full_check else None)

    def _refuse(self, fault: str | None) -> None:
        if fault:
            raise SparseFormatError(f"a {self.stype} array of shape {self._shape} is malformed: {fault}")

    def _entries(self) -> tuple[Any, Any]:
        """The positions, ascending, and their values.

        The first use checks the index, and puts it in order.
        """
        if self._positions is None:
            self._refuse(self._fault())
            positions = layout.positions_of(self._shape, self._index)
            if layout.ascends(positions):
                self._positions = positions
            else:
                self._hold_sum([(positions, self._values)])
        return self._positions, self._values

    def _take(self, wanted: numpy.ndarray) -> Any:
        """The values at positions, with zeros where there are none."""
        positions, values = self._entries()
        if len(positions) == self._places:
            return take_rows(values, beside(self, wanted))
        at = numpy.searchsorted(positions, wanted)
        found = numpy.flatnonzero(at < len(positions))
        found = found[positions[at[found]] == wanted[found]]
        return sum_rows(len(wanted), beside(self, found), take_rows(values, beside(self, at[found])))

    @property
    def _places(self) -> int:
        return math.prod(self._shape[: self._index_arrays])

    def _dense(self) -> Any:
        positions, values = self._entries()
        dense = _densify(values, beside(self, positions), self._places, self._shape)
        if is_tracked(self):
            _native.record_function(lambda head: [head], [self._history], [dense])
        return dense

    def _parts(self) -> layout.SparseParts:
        values = self._entries()[1]
        return layout.SparseParts(self._shape, values.asnumpy(), self._index)

    def _call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Takes a call that the cache has diverted. A compiled function runs one operator at a time."""
        from .kernels import dispatch

        return (
            dispatch(function, args, kwargs)
            if isinstance(function, Op)
            else function._function(*args, **kwargs)
        )

    # What a dense array has natively.

    shape = property(lambda self: self._shape, doc="The sizes of the whole array.")  # type: ignore[assignment]
    ndim = property(lambda self: len(self._shape), doc="The number of axes.")  # type: ignore[assignment]
    size = property(lambda self: math.prod(self._shape), doc="The number of elements, stored or not.")  # type: ignore[assignment]
    _dtype_code = property(lambda self: self._values._dtype_code)  # type: ignore[assignment]
    _device = property(lambda self: self._values._device)  # type: ignore[assignment]
    _version = property(lambda self: self._values._version)  # type: ignore[assignment]
    _requires_grad = property(lambda self: self._history is not None and self._history._requires_grad)  # type: ignore[assignment]
    _fresh_grad = property(  # type: ignore[assignment]
        lambda self: self._on_tape._fresh_grad,
        lambda self, fresh: setattr(self._on_tape, "_fresh_grad", fresh),
    )
    _spared_grad = property(lambda self: self._on_tape._spared_grad)  # type: ignore[assignment]
    _grad = property(lambda self: self._on_tape._alias(NDArray, False)._grad)  # type: ignore[assignment]

    @property
    def _on_tape(self) -> Any:
        if self._history is None:
            self._history = _native.placeholder(self._shape, self._dtype_code, self._device)
        return self._history

    def _follow(self, source: Any, backward: Callable[[Any], Any] = lambda head: head) -> Any:
        """Records that this new array's gradient goes to `source`, through `backward`."""
        if is_tracked(source):
            _native.record_function(lambda head: [backward(head)], [source._on_tape], [self._on_tape])
        return self

    def _attach_grad(self, grad: Any, add: bool) -> None:
        self._history = None
        self._on_tape._attach_grad(grad, add)

    def _receive(self, gradient: Any, add: bool) -> None:
        """Takes its variable's gradient from the tape: an array, or a list of indices with their rows."""
        parts = []
        if not isinstance(gradient, list):
            parts.append(to_stype(gradient._alias(NDArray, True), self.stype)._entries())
        elif self.stype == "row_sparse":
            parts += [(indices.asnumpy(), rows) for indices, rows in gradient]
        else:
            rows = RowSparseNDArray._zeros(self._shape, self._dtype, self.context)
            rows._receive(gradient, False)
            parts.append(to_stype(rows, self.stype)._entries())
        with _summing:
            self._hold_sum([self._entries(), *parts] if add else parts)

    def _alias(self, kind: Any, detached: bool) -> Any:
        return self._like(self._values) if detached else self

    def _moved(self, device: _native.Device) -> Any:
        home = self._device
        return self._like(self._values._moved(device))._follow(self, lambda head: head._moved(home))

    def _copy_from(self, source: Any) -> None:
        if source.shape != self._shape:
            raise ShapeError(f"cannot copy an array of shape {source.shape} into one of shape {self._shape}")
        with autograd.pause():
            copy = to_stype(source.as_nd_ndarray(), self.stype)
            self._values = copy._values.as_in_context(self.context).astype(self.dtype, copy=False)
        self._index, self._positions = copy._index, copy._positions

    def _assign(self, source: Any) -> None:
        """A write to the whole array, which a recording follows."""
        if is_tracked(self) and self._grad is not None:
            raise MXNetError(
                "cannot write to an array that has a gradient (attach_grad) under autograd.record(); "
                "use pause()"
            )
        if is_tracked(source):
            source = source.as_in_context(self.context).astype(self.dtype, copy=False)
        self._copy_from(source)
        if _native.is_recording() and source is not self:
            self._history = None
            self._follow(source)

    def _as_flavour(self, numpy_style: bool) -> Any:
        if not numpy_style:
            return self
        raise MXNetError(f'an mx.np array cannot be {self.stype}; call tostype("default") first')

    def __dlpack__(self, **options: Any) -> Any:
        raise BufferError(f'DLPack cannot describe a {self.stype} array; call tostype("default") first')

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self._shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_parts, (self._parts(), self.context)

    def __copy__(self) -> Any:
        return self._like(self._values.__copy__())

    def __getitem__(self, key: Any) -> Any:
        return self if isinstance(key, slice) and key == slice(None) else super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (key is ... or (isinstance(key, slice) and key == slice(None))):
            super().__setitem__(key, value)
        elif isinstance(value, (int, float)) and value == 0:
            self._assign(self._zeros(self._shape, self._dtype, self.context))
        elif isinstance(value, Array) and value.shape == self._shape:
            if value is not self:
                self._assign(value)
        else:
            whole = engine.empty(NDArray, self._shape, self._dtype, self.context)
            whole[:] = value
            self._assign(whole)

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._values.__copy__()

    @property
    def indices(self) -> NDArray:
        """A copy of the int64 row of each stored row, or column of each stored element."""
        return beside(self, self._index[-1])

    def asnumpy(self) -> Any:
        """A dense copy, as a NumPy array."""
        return self._dense().asnumpy()

    def copyto(self, other: Any) -> Any:
        """Copies into an array of the same shape and any storage type, or to a new one on a device."""
        if isinstance(other, Array) and not other._is_sparse:
            return self._dense().copyto(other)
        return super().copyto(other)

    def check_format(self, full_check: bool = True) -> None:
        """Raises unless the parts' sizes fit and, with `full_check`, the indices are in range and ascend."""
        self._refuse(self._fault(full_check))
        if full_check and not layout.ascends(layout.positions_of(self._shape, self._index)):
            self._refuse(f"expected indices that ascend, without repeats, but got {self._index[-1]}")


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores some of its rows: `data[i]` is the row `indices[i]`, and all others are zero."""

    __slots__ = ()
    stype, _index_arrays = "row_sparse", 1

    def retain(self, indices: Any) -> RowSparseNDArray:
        """A copy with only the rows that `indices` numbers."""
        positions, values = self._entries()
        wanted = distinct_rows(indices, self._shape[0])
        at = numpy.searchsorted(positions, wanted)
        at = at[at < len(positions)]
        at = at[positions[at] == wanted[: len(at)]]
        rows = beside(self, wanted)
        kept = self._at(self._shape, positions[at], take_rows(values, beside(self, at)))
        return kept._follow(self, lambda head: (rows, take_rows(head, rows)))

    def _filled(self) -> Any:
        """Stores every row from now on, and gives them: a write to the result is one to this array."""
        positions, values = self._entries()
        if len(positions) < self._shape[0]:
            self._hold(
                numpy.arange(self._shape[0]), sum_rows(self._shape[0], beside(self, positions), values)
            )
        return self._values


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed rows.

    Row `i` has the values `data[indptr[i]:indptr[i + 1]]`, in the columns that `indices` has there.
    """

    __slots__ = ()
    stype, _index_arrays = "csr", 2

    @property
    def indptr(self) -> NDArray:
        """A copy of the int64 place in `data` where each row starts, and of where the last ends."""
        return beside(self, self._index[0])

    def asscipy(self) -> Any:
        """A copy, as a `scipy.sparse.csr_matrix`."""
        shape, values, (starts, columns) = self._parts()
        return require("scipy.sparse").csr_matrix((values, columns.copy(), starts.copy()), shape=shape)

    def _rows(self, rows: numpy.ndarray) -> CSRNDArray:
        """The matrix of these rows, in this order."""
        values = self._entries()[1]
        starts, columns = self._index
        counts = starts[rows + 1] - starts[rows]
        new_starts = numpy.concatenate([[0], numpy.cumsum(counts)])
        at = numpy.arange(new_starts[-1]) + numpy.repeat(starts[rows] - new_starts[:-1], counts)
        return self._of(
            (len(rows), self._shape[1]), take_rows(values, beside(self, at)), (new_starts, columns[at])
        )

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, (int, numpy.integer)):
            return super().__getitem__(key)
        if not -len(self) <= (row := operator.index(key)) < len(self):
            raise BoundsError(f"index {row} is out of range for an axis of size {len(self)}")
        return self[row % len(self) : row % len(self) + 1]
