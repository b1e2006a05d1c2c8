"""How operators read their arguments: dtypes, shapes, axes, choices and indices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy

from ... import _native
from .. import primitives as p
from ..engine import Op, op
from ..errors import BoundsError, DTypeError, MXNetError, ShapeError
from ..graph import Dim, DType, Expression, Shape, Size, Value, active_trace, example, number
from ..graph.dtype import boolean, float32, float64, int64

_T = TypeVar("_T")


class ArgumentError(MXNetError, ValueError):
    """An attribute has a value that the operator does not take."""


def numpy_op(body: Any = None, /, *, aliases: Sequence[str] = (), **options: Any) -> Any:
    """`@op` for a function of `mx.np`, named `_np_x` or `_npi_x` as in MXNet's files. It gets both names."""

    def register(body: Callable[..., Any]) -> Op:
        name = options.pop("name", body.__name__)
        prefix, _, public = name[1:].partition("_")
        twin = f"_{'np' if prefix == 'npi' else 'npi'}_{public}"
        return op(name=name, aliases=[twin, *aliases], numpy=True, **options)(body)

    return register if body is None else register(body)


def dtype_of(given: Any, default: DType = float32) -> DType:
    """The dtype that an attribute names; `default` if it is None."""
    return default if given is None or (isinstance(given, str) and given == "None") else DType.of(given)


def as_tuple(given: Any) -> tuple[Any, ...]:
    """A sequence as a tuple, None as an empty one, and anything else as a tuple of one."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, (tuple, list, range)) else (given,)


def size_of(given: Any) -> Size:
    """An integer that stays symbolic if it is a `Dim`, or an array of one element."""
    if isinstance(given, Value):
        return p.read_size(given)
    return given if isinstance(given, Dim) else operator.index(given)


def shape_of(given: Any) -> Shape:
    """A shape from a size, a sequence of sizes, or None."""
    shape = tuple(map(size_of, as_tuple(given)))
    if any(example(size) < 0 for size in shape):
        raise ShapeError(f"expected a shape with no negative size, but got {shape}")
    return shape


def new_shape(given: Any) -> Shape:
    """`shape_of`, for a classic operator that makes an array.

    In a graph, a size written as 0 is found from its use.
    """
    trace = active_trace()
    classic = not (trace.numpy or _native.is_np_shape())
    return tuple(
        trace.open_size() if classic and type(size) is int and size == 0 else size for size in shape_of(given)
    )


def axes_of(given: Any, rank: int) -> tuple[int, ...]:
    """Distinct axes, counted from the front, from an axis, a sequence of axes, or None."""
    axes = tuple(p.axis_index(axis, rank) for axis in as_tuple(given))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {given} name an axis twice")
    return axes


def choice(name: str, given: Any, options: Mapping[Any, _T] | Sequence[_T]) -> _T:
    """`options[given]`, or `given` if the options are a sequence. `name` is for the error."""
    if given not in options:
        raise ArgumentError(
            f"expected `{name}` to be one of {', '.join(map(repr, options))}, but got {given!r}"
        )
    return options[given] if isinstance(options, Mapping) else given


def require(condition: Any, message: str) -> None:
    """Refuses attributes for which `condition` does not hold."""
    if not condition:
        raise ArgumentError(message)


def arrays_of(given: Sequence[Any]) -> list[Value]:
    """The arrays of a variadic operator, which may also come as one list."""
    arrays = list(given[0] if len(given) == 1 and isinstance(given[0], (tuple, list)) else given)
    if not arrays:
        raise ShapeError("expected at least one array")
    for array in arrays:
        if not isinstance(array, Value):
            raise DTypeError(f"expected arrays, but got {type(example(array)).__name__}")
    return arrays


def is_float(x: Any) -> bool:
    """Whether an array or a number is a floating-point one."""
    return x.dtype.is_float if isinstance(x, Value) else isinstance(example(number(x)), float)


def as_value(x: Any, dtype: DType | None = None) -> Value:
    """An array from an array, a number or nested lists. Unless told, floats are float32 and ints int64."""
    if isinstance(x, Value):
        return p.cast(x, dtype or x.dtype)
    if not isinstance(x, (tuple, list, range)):
        natural = boolean if isinstance(x, (bool, numpy.bool_)) else float32 if is_float(x) else int64
        return p.scalar(x, dtype or natural)
    if not x:
        return p.full((0,), 0, dtype or float32)
    dtype = dtype or promoted_dtype([as_value(item) for item in x])
    parts = [as_value(item, dtype) for item in x]
    return p.concat([p.reshape(part, (1, *part.shape)) for part in parts], 0)


def _promote_pair(a: DType, b: DType) -> DType:
    if a is b or a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float:
        return float32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)
    wider = numpy.promote_types(a.numpy, b.numpy).name
    return DType.of("int32" if wider == "int16" else wider)


def promoted_dtype(operands: Sequence[Any]) -> DType:
    """The dtype in which `mx.np` combines arrays and numbers.

    A float array keeps its width against integers. A number changes the dtype only if it is of a higher kind.
    """
    dtypes = [x.dtype for x in operands if isinstance(x, Value)]
    numbers = [x for x in operands if not isinstance(x, (Value, bool, numpy.bool_))]
    dtype = functools.reduce(_promote_pair, dtypes, boolean)
    if dtype.is_float or not numbers:
        return dtype
    if any(map(is_float, numbers)):
        return float32 if dtype is boolean else float64
    return int64 if dtype is boolean else dtype


def promoted(*operands: Any, floating: bool = False) -> list[Value]:
    """The operands as arrays of their promoted dtype. With `floating`, integers become float32."""
    operands = tuple(as_value(x) if isinstance(x, (tuple, list, range)) else x for x in operands)
    dtype = promoted_dtype(operands)
    if floating and not any(isinstance(x, Value) and x.dtype.is_float for x in operands):
        dtype = float32
    return [as_value(x, dtype) for x in operands]


def on_numbers(name: str, *operands: Any) -> Any:
    """What NumPy's function `name` gives, if every operand is a number; else None."""
    numbers = [number(x) for x in operands]
    if any(x is None for x in numbers):
        return None
    return getattr(numpy, name)(*(x.fix() if isinstance(x, Expression) else x for x in numbers)).item()


def truth(x: Value) -> Value:
    """Where `x` is not zero, as bools."""
    return p.cast(x, boolean)


def positions(indices: Value, size: Size, mode: str) -> Value:
    """int64 positions on an axis of `size`, from indices of any dtype.

    "clip" and "wrap" bring them into range. "raise" counts negative ones from the end, and leaves the rest
    for the primitive that reads them to refuse.
    """
    choice("mode", mode, ("clip", "wrap", "raise"))
    if mode != "raise" and example(size) == 0 and size == 0 and indices.size != 0:
        raise BoundsError("cannot take elements from an empty axis")
    return p.positions_p(indices, size=size, mode=mode)
