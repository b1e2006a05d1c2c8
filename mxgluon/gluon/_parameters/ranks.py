"""Keeps the parameters of a trainer the same on all ranks of a job."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from ..._core.distributed import collectives
from ..._core.distributed.job import RankError, check_same, join
from ..._core.graph import DType
from .parameter import Parameter


def _table(array: Any) -> Any:
    """The dense memory of a parameter's value."""
    return array._filled() if array._is_sparse else array


class _Entry(NamedTuple):
    """What ranks tell each other of a parameter.

    Names may differ, since they count the blocks made so far.
    """

    name: str
    shape: tuple[int, ...] | None  # -1 for an unknown size
    dtype: str
    gradient: str
    has_value: bool
    is_shared: bool

    def __str__(self) -> str:
        sparse = "" if self.gradient == "default" else f" with a {self.gradient} gradient"
        return f"{self.name} of shape {self.shape} and {self.dtype}{sparse}"

    def fits(self, other: _Entry) -> bool:
        if (self.dtype, self.gradient) != (other.dtype, other.gradient):
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            a == b or -1 in (a, b) for a, b in zip(self.shape, other.shape)
        )


def _difference(models: list[list[_Entry]]) -> str | None:
    """The first thing in which the parameters of two ranks differ."""
    for i, column in enumerate(itertools.zip_longest(*models)):
        first = next((rank for rank, x in enumerate(column) if x and x.has_value), 0)
        for rank, entry in enumerate(column):
            if not (entry and column[first] and entry.fits(column[first])) and entry != column[first]:
                return f"the ranks have different models: parameter {i} is " + ", but ".join(
                    f"{column[r] or 'missing'} on rank {r} ({len(models[r])} parameters)"
                    for r in sorted((first, rank))
                )
    return None


class SharedParameters:
    """Parameters that take their values from rank 0: now, and whenever an initializer runs."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters: Sequence[Any] = parameters
        self._shared: list[Any] = [None] * len(parameters)  # the arrays of each, when it was last broadcast
        self._types: list[Any] | None = None  # their shapes and dtypes; None until the ranks' have matched
        self._versions: dict[int, int] = {}
        self._share("Trainer()")  # A difference is reported by the first step, when all shapes are known.
        for i, parameter in enumerate(parameters):
            parameter._on_initialized = functools.partial(self._share_one, i)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shared": [None] * len(self._shared)}

    def _broadcast(self, indices: list[int], root: int) -> None:
        collectives.broadcast(join(), [_table(self._parameters[i]._data[0]) for i in indices], root)
        for i in indices:
            first, *others = self._shared[i] = self._parameters[i]._data
            for other in others:
                other._copy_from(first)

    def take_from_first(self, doing: str, indices: list[int]) -> None:
        """Replaces what each rank has just computed for itself by rank 0's values."""
        join().gather(doing)
        self._broadcast(indices, 0)

    def _share_one(self, i: int) -> None:
        """Follows an initializer, so that the first forward already uses rank 0's weights.

        If the other ranks are elsewhere, the next step makes up for it.
        """
        array = self._parameters[i]._data[0]
        if join().coincide("an initializer", (i, array.shape, array._dtype.name)):
            self._broadcast([i], 0)
        self._types = None

    def _share(self, doing: str) -> str | None:
        """Broadcasts each parameter that is new on some rank, or else says how the models differ."""
        own = [
            _Entry(
                x.name,
                x._shape,
                DType.of(x._dtype).name,
                x._grad_stype,
                x._data is not None,
                x._data is shared,
            )
            for x, shared in zip(self._parameters, self._shared)
        ]
        models = join().gather(doing, own)
        if difference := _difference(models):
            return difference
        by_root: dict[int, list[int]] = {}
        for i, column in enumerate(zip(*models)):
            holders = [rank for rank, entry in enumerate(column) if entry.has_value]
            if holders and not all(entry.has_value and entry.is_shared for entry in column):
                if doing == "Trainer()" and len(holders) < len(column):
                    continue  # The others may yet call `initialize`, which tells the devices.
                parameter = self._parameters[i]
                if parameter._data is None:  # This rank's batches have not reached it.
                    parameter._store(numpy.zeros(column[holders[0]].shape), parameter.list_ctx())
                by_root.setdefault(holders[0], []).append(i)
        for root, indices in by_root.items():
            self._broadcast(indices, root)
        self.note_versions()
        return None

    def _current_versions(self) -> dict[int, int]:
        trained = ((i, x) for i, x in enumerate(self._parameters) if x._data and x._grad_req != "null")
        return {i: _table(x._data[0])._version for i, x in trained}

    def note_versions(self) -> None:
        """Declares that all writes so far were the same on every rank."""
        self._versions = self._current_versions()

    def align(self, doing: str, has_loaded_states: bool) -> bool:
        """Brings the values up to date before a step. Tells whether any rank `has_loaded_states`."""
        is_new = self._types is None or any(
            x._data is not shared for x, shared in zip(self._parameters, self._shared)
        )
        own = [i for i, now in self._current_versions().items() if self._versions.get(i, now) != now]
        new, written, loaded = zip(*join().gather(doing, (is_new, own, has_loaded_states)))
        # A write on some ranks, such as loading a file, is taken to include the statistics, whose versions
        # move in every forward. Even what all ranks write may differ, as random values do.
        for i in range(len(self._shared)) if any(written) and not all(written) else set().union(*written):
            self._shared[i] = None
        if any(written) or any(new):
            if difference := self._share(doing):
                raise RankError(difference)
            self._types = [x._data and (x._shape, x._data[0]._dtype.code) for x in self._parameters]
        return any(loaded)

    def fresh_anywhere(self, doing: str, fresh: list[int], settings: dict[str, Any]) -> list[int]:
        """The parameters with a new gradient on some rank, given that the ranks have the same `settings`."""
        frozen = [i for i, x in enumerate(self._parameters) if x._grad_req == "null"]
        notes = join().gather(doing, (self._types, frozen, settings, fresh))
        if all(note == notes[0] for note in notes):
            return fresh
        types, frozen_on, settings_on, fresh_on = zip(*notes)
        if any(other != types[0] for other in types):
            raise RankError(f"the ranks are in {doing} of different trainers")
        check_same("frozen parameters", [[self._parameters[i].name for i in own] for own in frozen_on])
        for name in settings:
            check_same(name, [own[name] for own in settings_on])
        return sorted(set().union(*fresh_on))

    def sum_gradients(self, indices: list[int]) -> None:
        """Sums across the ranks. On each, the devices of a parameter hold their own sum already."""
        collectives.all_sum(join(), [self._parameters[i]._grad[0] for i in indices])
        for i in indices:
            first, *others = self._parameters[i]._grad
            for other in others:
                other._copy_from(first)
