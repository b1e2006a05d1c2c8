"""The parts of a sparse array, and what makes them fit together.

The *index* of a row_sparse array is its rows; that of a csr array is where each row starts, and the columns.
Either way a stored entry has one *position*: its row, or its place in the flattened matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

STORAGE = ("default", "row_sparse", "csr")  # The code in a file is also the number of index arrays.
_PLACES_PER_SORTED = 4


class SparseParts(NamedTuple):
    """A sparse array in NumPy arrays."""

    shape: tuple[int, ...]
    values: numpy.ndarray
    structure: tuple[numpy.ndarray, ...]  # its index


def entry_rows(starts: numpy.ndarray) -> numpy.ndarray:
    """The row of each entry of a csr array."""
    return numpy.repeat(numpy.arange(len(starts) - 1), numpy.diff(starts))


def positions_of(shape: Sequence[int], index: Sequence[Any]) -> numpy.ndarray:
    return index[0] if len(index) == 1 else entry_rows(index[0]) * shape[1] + index[1]


def index_of(stype: str, shape: Sequence[int], positions: numpy.ndarray) -> tuple[numpy.ndarray, ...]:
    """The index for positions in ascending order."""
    if stype == "row_sparse":
        return (positions,)
    return numpy.searchsorted(positions, numpy.arange(shape[0] + 1) * shape[1]), positions % max(shape[1], 1)


def _distinct_by_sorting(positions: numpy.ndarray, places: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    bits = len(positions).bit_length()
    if int(places) << bits >> 63:
        return numpy.unique(positions, return_inverse=True)
    # With its number in the low bits, each needs only a sort of values, which is far faster than `argsort`.
    keys = positions.astype("int64", copy=False) << bits | numpy.arange(len(positions))
    keys.sort()
    ordered, is_new, at = keys >> bits, numpy.ones(len(keys), bool), numpy.empty_like(keys)
    is_new[1:] = ordered[1:] != ordered[:-1]
    at[keys & (1 << bits) - 1] = is_new.cumsum() - 1
    return ordered[is_new], at


def distinct(positions: numpy.ndarray, places: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The positions, which lie below `places`, once each and ascending; and where among those each one is."""
    if positions.ndim == 1 and ascends(positions):
        return positions.astype("int64"), numpy.arange(len(positions))
    # Marking them is faster than sorting them, but its cost follows `places`.
    if places > _PLACES_PER_SORTED * positions.size:
        found, at = _distinct_by_sorting(positions.ravel(), places)
        return found, at.reshape(positions.shape)
    marked = numpy.zeros(places, bool)
    marked[positions] = True
    found, ranks = numpy.flatnonzero(marked), numpy.empty(places, "int64")
    ranks[found] = numpy.arange(len(found))
    return found, ranks[positions]


def ascends(positions: numpy.ndarray) -> bool:
    return bool((positions[1:] > positions[:-1]).all())


def shape_fault(shape: Sequence[int], stored: Sequence[int], index: Sequence[Any]) -> str | None:
    """What is wrong with the sizes of the parts, given the shape of the values."""
    is_csr = len(index) == 2
    if (len(shape) != 2 if is_csr else not shape) or min(shape) < 0 or (is_csr and shape[0] * shape[1] >> 63):
        return f"it cannot have the shape {tuple(shape)}"
    if any(part.ndim != 1 or part.dtype.kind != "i" for part in index):
        return f"expected vectors of integers as indices, but got {[f'{x.dtype}{x.shape}' for x in index]}"
    if tuple(stored) != (expected := (len(index[-1]), *shape[len(index) :])):
        return f"expected values of shape {expected} for {expected[0]} indices, but got {tuple(stored)}"
    if is_csr and len(index[0]) != shape[0] + 1:
        return f"expected an indptr of length {shape[0] + 1}, but got {len(index[0])}"
    return None


def range_fault(shape: Sequence[int], index: Sequence[Any]) -> str | None:
    """What, in an index of the right sizes, points outside the array or its values."""
    indices, limit = index[-1], shape[len(index) - 1]
    if len(index) == 2:
        starts = index[0]
        if starts[0] != 0 or starts[-1] != len(indices) or (starts[1:] < starts[:-1]).any():
            return f"expected an indptr that rises from 0 to {len(indices)}, but got {starts}"
    if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
        return f"expected indices from 0 to {limit - 1}, but got {indices.min()} to {indices.max()}"
    return None
