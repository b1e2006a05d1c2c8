"""Operators that join arrays, split them, or add to their edges."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Size, Value, active_trace, same
from ..graph.dtype import int64
from .arguments import arrays_of, as_tuple, as_value, choice, numpy_op, positions, promoted, require, shape_of
from .reductions import flattened
from .shapes import expand_dims, squeeze
from .subscripts import window


@op(aliases=["concat", "_rnn_param_concat", "_npi_rnn_param_concat"])
def Concat(*data: Value, dim: int | None = 1, num_args: int | None = None) -> Value:
    """Joins arrays along an existing axis.

    Args:
        *data: The arrays. Their other sizes must agree.
        dim: The axis. Note that the default is 1. With None, the arrays are flattened first.
        num_args: The number of arrays, as symbol files record it.
    """
    return _np_concatenate.body(data, None) if dim is None else p.concat(arrays_of(data), dim)


@op(aliases=["_npi_stack"])
def stack(*data: Value, axis: int = 0, num_args: int | None = None) -> Value:
    """Joins arrays of one shape along a new axis."""
    return p.concat([expand_dims.body(x, axis) for x in arrays_of(data)], axis)


def _items(arrays: Any) -> list[Value]:
    """A sequence of arrays or lists, or an array's rows, at one dtype."""
    if isinstance(arrays, Value):
        return _pieces(arrays, 0, int(arrays.shape[0]), True)
    return promoted(*arrays_of([as_value(x) for x in arrays]))


@op(numpy=True)
def _np_concatenate(seq: Sequence[Value], axis: int | None = 0) -> Value:
    """Joins arrays along an axis that they have, or their elements in row-major order."""
    return p.concat([flattened(x, axis)[0] for x in _items(seq)], axis or 0)


@op(numpy=True)
def _npi_concatenate(*data: Value, dim: Any = None, axis: Any = None, num_args: int | None = None) -> Value:
    """`np.concatenate`, as files have it."""
    return _np_concatenate.body(data, axis if dim is None else dim)


@op(numpy=True)
def _np_stack(arrays: Sequence[Value], axis: int = 0) -> Value:
    """Joins arrays of one shape along a new axis."""
    return stack.body(*_items(arrays), axis=axis)


@numpy_op
def _np_append(arr: Value, values: Value, axis: int | None = None) -> Value:
    """Joins two arrays along an axis, or their elements in row-major order."""
    return _np_concatenate.body([arr, values], axis)


@numpy_op
def _np_insert(arr: Value, obj: Any, values: Value, axis: int | None = None) -> Value:
    """A copy with `values` before one position on `axis`, or with a slice of them before each of several."""
    arr, axis = flattened(as_value(arr), axis)
    size, values, at = arr.shape[axis], as_value(values, arr.dtype), as_value(obj, int64)
    values = p.reshape(values, (1,) * (arr.ndim - values.ndim) + values.shape)
    values = p.move_axis(values, 0, axis) if at.ndim == 0 else values
    count = values.shape[axis] if at.size == 1 else at.size
    # Looking the positions up refuses those out of range. A stable sort then puts each before its element.
    at = p.gather(p.iota(size + 1), p.broadcast(positions(at, size, "raise"), (count,)))
    joined = p.concat([p.broadcast(values, p.replaced(arr.shape, axis, count)), arr], axis)
    return p.gather(joined, p.argsort(p.concat([at, p.iota(size)], 0), 0), axis)


def _at_least(x: Value, rank: int) -> Value:
    if x.ndim >= rank:
        return x
    matrix = (1,) * (min(rank, 2) - x.ndim) + x.shape
    return p.reshape(x, matrix + (1,) * (rank - 2))


def _register_at_least(rank: int) -> None:
    def body(*arys: Value, num_args: int | None = None) -> Any:
        results = [_at_least(as_value(x), rank) for x in arys]
        return results[0] if len(results) == 1 else results

    body.__name__, body.__doc__ = (
        f"_np_atleast_{rank}d",
        f"Adds axes of size 1 until each array has {rank} or more.",
    )
    numpy_op(body)


def _register_stack(name: str, doc: str, prepare: Callable[[Value], Value], axis: int, *aliases: str) -> None:
    def body(*tup: Value, num_args: int | None = None) -> Value:
        parts = list(map(prepare, _items(tup[0] if len(tup) == 1 and num_args is None else tup)))
        return p.concat(parts, min(axis, parts[0].ndim - 1))

    body.__name__, body.__doc__ = f"_npi_{name}", doc
    numpy_op(body, aliases=aliases)


for _rank in 1, 2, 3:
    _register_at_least(_rank)
_register_stack(
    "vstack",
    "Joins arrays along the first axis; vectors are rows.",
    lambda x: _at_least(x, 2),
    0,
    "_np_row_stack",
)
_register_stack(
    "hstack", "Joins arrays along the second axis, and vectors end to end.", lambda x: _at_least(x, 1), 1
)
_register_stack("dstack", "Joins arrays along the third axis.", lambda x: _at_least(x, 3), 2)
_register_stack(
    "column_stack",
    "Joins matrices side by side; vectors are columns.",
    lambda x: x if x.ndim > 1 else p.reshape(x, (x.size, 1)),
    1,
)


def _pieces(data: Value, axis: int, cuts: Any, squeeze_axis: bool = False, even: bool = True) -> list[Value]:
    """`cuts` is a number of pieces, or the positions between them."""
    extent = data.shape[p.axis_index(axis, data.ndim)]
    if isinstance(cuts, (tuple, list, range)):
        spans = [window(slice(a, b), extent)[:2] for a, b in zip([None, *cuts], [*cuts, None])]
    else:
        if (count := int(cuts)) < 1 or (even and extent % count != 0):
            raise ShapeError(f"cannot split axis {axis} of {data.shape} into {cuts} equal parts")
        size, longer = extent // count, 0 if even else int(extent % count)
        spans = [(i * size + min(i, longer), size + (i < longer)) for i in range(count)]
    pieces = [p.narrow(data, axis, start, size) for start, size in spans]
    return [squeeze.body(x, axis) for x in pieces] if squeeze_axis else pieces


def _count_sections(settings: Mapping[str, Any]) -> int:
    given = settings.get("indices_or_sections") or settings.get("sections")
    if isinstance(given, (tuple, list)):
        return len(given) + 1
    return given or len(settings["indices"])


@op(aliases=["split"])
def SliceChannel(data: Value, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> Any:
    """Splits an axis into equal parts, and returns them in a list. A single part is returned on its own.

    Args:
        data: The array.
        num_outputs: The number of parts, which must divide the axis.
        axis: The axis. Note that the default is 1.
        squeeze_axis: Whether to remove that axis from the parts, where it must have size 1.
    """
    pieces = _pieces(data, axis, num_outputs, squeeze_axis)
    return pieces if len(pieces) > 1 else pieces[0]


@op(aliases=["_npi_split"], results=_count_sections)
def _split_v2(
    data: Value, indices: Any = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> Any:
    """Splits an axis into `sections` equal parts, or into parts that start at `indices`, 0 first."""
    even = not active_trace().numpy  # MXNet stores `np.array_split` as this operator too.
    pieces = _pieces(data, axis, sections or as_tuple(indices)[1:], squeeze_axis, even)
    return pieces if len(pieces) > 1 else pieces[0]


@op(numpy=True, results=_count_sections)
def _np_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    """Splits an axis into a number of equal parts, or at a list of positions."""
    return _pieces(ary, axis, indices_or_sections)


@op(numpy=True, results=_count_sections)
def _np_array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    """`split`, where the first parts are longer by one if the axis does not divide evenly."""
    return _pieces(ary, axis, indices_or_sections, even=False)


def _register_split(name: str, axis: int) -> None:
    def body(ary: Value, indices_or_sections: Any) -> list[Value]:
        return _pieces(ary, 0 if ary.ndim == axis == 1 else axis, indices_or_sections)

    body.__name__, body.__doc__ = f"_np_{name}", f"`split` along axis {axis}."
    op(numpy=True, results=_count_sections)(body)


for _axis, _name in enumerate(["vsplit", "hsplit", "dsplit"]):
    _register_split(_name, _axis)


_STATISTICS = {"maximum": "max", "minimum": "min"}


def _padded(x: Value, before: Sequence[Size], after: Sequence[Size], mode: str, fill: Any) -> Value:
    if choice("mode", mode, ("constant", *p.BORDERS, *_STATISTICS)) == "constant":
        return p.pad(x, before, after, fill)
    if mode in p.BORDERS:
        return p.extend(x, before=tuple(before), after=tuple(after), mode=mode)
    for axis, (low, high) in enumerate(zip(before, after)):
        if not (same(low, 0) and same(high, 0)):
            edge = p.reduce(x, _STATISTICS[mode], [axis], True)
            sides = [p.broadcast(edge, p.replaced(x.shape, axis, n)) for n in (low, high)]
            x = p.concat([sides[0], x, sides[1]], axis)
    return x


@op(aliases=["pad"])
def Pad(data: Value, mode: str, pad_width: Any, constant_value: float = 0.0) -> Value:
    """Extends each axis by two widths from `pad_width`, with a "constant", the "edge", or by "reflect"."""
    widths = shape_of(pad_width)
    require(
        len(widths) == 2 * data.ndim, f"expected two widths for each axis of {data.shape}, but got {widths}"
    )
    return _padded(data, widths[::2], widths[1::2], mode, constant_value)


@numpy_op(synonyms={"x": "array"})
def _npi_pad(
    array: Value,
    pad_width: Any,
    mode: str = "constant",
    constant_values: float = 0.0,
    reflect_type: str = "even",
) -> Value:
    """Extends the axes by one width, one pair of widths, or a pair for each axis."""
    choice("reflect_type", reflect_type, ("even",))
    widths = as_tuple(pad_width)
    pairs = (
        [shape_of(w) for w in widths]
        if widths and isinstance(widths[0], (tuple, list))
        else [shape_of(widths)]
    )
    pairs = [pair * (2 // max(len(pair), 1)) for pair in pairs] * (array.ndim if len(pairs) == 1 else 1)
    fits = len(pairs) == array.ndim and all(len(pair) == 2 for pair in pairs)
    require(fits, f"expected a pair of widths for each axis of {array.shape}, but got {pad_width}")
    return _padded(array, [a for a, _ in pairs], [b for _, b in pairs], mode, constant_values)
