"""Sizes that depend on data, and work that is done in Python or by a user's library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..graph import Size, Type, Value, active_trace, product
from ..graph.dtype import boolean, int64
from .base import primitive
from .elementwise import cast, minimum, ne, where
from .indexing import scatter
from .layout import concat, full, narrow, reshape
from .reduction import cumsum, reduce
from .sources import iota


def read_size(count: Value) -> Size:
    """An integer value of one element, as a size.

    Each call computes it ahead of the rest of the program, which is then planned for it.
    """
    return active_trace().read_size(reshape(cast(count, int64), ()))


@primitive
def nonzero_p(flags: Value, *, count: Size) -> Type:
    return Type((count,), int64)


@nonzero_p.define
def _(flags: Value, count: Size) -> Value:
    # The unwanted positions all land in one spare place at the end.
    places = where(flags, minimum(cumsum(cast(flags, int64), 0) - 1, count), count)
    return narrow(scatter(full((count + 1,), 0, int64), places, iota(flags.size)), 0, 0, count)


@primitive
def count_true(flags: Value) -> Type:
    return Type((), int64)


count_true.define(lambda flags: reduce(cast(flags, int64), "sum"))


def _flags(x: Value) -> Value:
    return x if x.dtype is boolean else ne(x, 0)


def nonzero(x: Value) -> Value:
    """The int64 positions, in the flattened `x`, of the elements that are not zero."""
    flags = reshape(_flags(x), (x.size,))
    return nonzero_p(flags, count=read_size(count_true(flags)))


@primitive
def coordinates_p(flags: Value, *, count: Size) -> Type:
    return Type((flags.ndim, count), int64)


@coordinates_p.define
def _(flags: Value, count: Size) -> Value:
    flat = reshape(nonzero_p(reshape(flags, (flags.size,)), count=count), (1, count))
    first, *rest = (flat / product(flags.shape[i + 1 :]) for i in range(flags.ndim))
    return concat([first, *(quotient % size for quotient, size in zip(rest, flags.shape[1:]))], 0)


def coordinates(x: Value) -> Value:
    """The int64 coordinates of the elements that are not zero, with one row for each axis."""
    flags = reshape(_flags(x), x.shape or (1,))
    return coordinates_p(flags, count=read_size(count_true(flags)))


@primitive
def host_call_p(*inputs: Value, function: Callable[..., Any], types: tuple[Type, ...]) -> list[Type]:
    return list(types)


def host_call(function: Callable[..., Any], inputs: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    """Runs `function` on NumPy copies of the inputs.

    It gives one array for each of `types`, and has no gradient.
    """
    return list(host_call_p(*inputs, function=function, types=tuple(types)))


@primitive
def library_call_p(
    *inputs: Value, describe: Callable[[], dict[str, Any]], types: tuple[Type, ...], updated: tuple[int, ...]
) -> list[Type]:
    """Runs a library's kernel, with the attributes that `describe` gives once gradients have been added.

    After the results of `types` come the new values of the inputs in `updated`, and then a copy of each.
    """
    return [*types, *[inputs[i].type for i in updated] * 2]
