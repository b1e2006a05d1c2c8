"""Random numbers in worker processes.

A forked worker has copies of the caller's generators. Left alone, each worker would draw what the others do,
and each pass what the last did. So every generator is seeded for every batch, from its state in the caller
and the number of the batch, and the caller's moves on.
"""

from __future__ import annotations

import gc
import pickle
import random
from collections.abc import Iterable
from typing import Any

import numpy

from ... import _native

# More generators than this take too long to seed for every batch. They are seeded once in each worker.
_MOST_PER_BATCH = 256
# Python 3.12 freezes a few hundred objects by itself. A program's `gc.freeze()` takes tens of thousands.
_FROZEN_AT_START = 1000


def _with_subclasses(*kinds: type) -> set[type]:
    return {x for kind in kinds for x in (kind, *_with_subclasses(*kind.__subclasses__()))}


def _own_generators() -> list[Any]:
    """All but the global ones. A data set may reach one through attributes, closures, classes or modules."""
    kinds = _with_subclasses(random.Random, numpy.random.RandomState, numpy.random.Generator)
    kinds -= _with_subclasses(random.SystemRandom)
    if frozen := gc.get_freeze_count() > _FROZEN_AT_START:  # Frozen objects are not listed.
        gc.unfreeze()
    found = [x for x in gc.get_objects() if type(x) in kinds]
    if frozen:
        gc.freeze()
    shared = random.random.__self__, numpy.random.random.__self__  # type: ignore[attr-defined]
    return [x for x in found if x not in shared and (isinstance(x, random.Random) or _bits(x) is not None)]


def _bits(generator: Any) -> Any:
    return generator._bit_generator


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return random.Random.getstate(generator)
    return pickle.dumps(_bits(generator).state)


def _draw(generator: Any) -> int:
    if isinstance(generator, random.Random):
        return random.Random.getrandbits(generator, 64)
    return int.from_bytes(numpy.random.Generator(_bits(generator)).bytes(8), "little")


def _seed(generator: Any, *words: int) -> None:
    if isinstance(generator, random.Random):
        random.Random.seed(generator, sum(word << 64 * i for i, word in enumerate(words)))
    elif not isinstance(generator, numpy.random.RandomState):
        _bits(generator).state = type(_bits(generator))(words).state
    elif isinstance(_bits(generator), numpy.random.MT19937):  # Ten times faster than making a new one.
        numpy.random.RandomState.seed(generator, numpy.array(words, numpy.uint64).view(numpy.uint32))
    else:  # Like `seed`, this also drops a normal draw that it kept for later.
        generator.set_state(type(_bits(generator))(words).state)


class Seeds:
    """The random state of one pass. It is made in the caller, and each worker inherits a copy."""

    def __init__(self) -> None:
        seed, streams = _native.random_state()
        _native.set_random_state(seed, streams + 1)
        self._global = hash((seed, streams)) % 2**63, int(numpy.random.randint(2**31)), random.getrandbits(63)
        self._own = dict(enumerate(_own_generators()))
        self._keys: dict[int, int] = {}
        self._states: dict[int, Any] = {}

    def start_worker(self, number: int) -> None:
        for generator in self._own.values():
            if not isinstance(generator, random.Random):
                _bits(generator).lock._at_fork_reinit()  # Another of the caller's threads may have held it.
        self._keys = {i: _draw(generator) for i, generator in self._own.items()}
        if len(self._own) > _MOST_PER_BATCH:
            for i, key in self._keys.items():
                _seed(self._own[i], key, number, *self._global)
            self._keys = {}

    def start_batch(self, number: int) -> None:
        """In a worker. The draws depend on the batch, and so not on the number of workers."""
        _native.set_random_state(hash((self._global[0], number)) % 2**63, 0)
        numpy.random.seed([self._global[1], number])
        random.seed(self._global[2] + (number << 63))
        for i, key in self._keys.items():
            _seed(self._own[i], key, number)
        self._states = {i: _state(self._own[i]) for i in self._keys}

    def used(self) -> list[int]:
        """In a worker: the generators that the batch drew from."""
        return [i for i, state in self._states.items() if _state(self._own[i]) != state]

    def move_on(self, used: Iterable[int]) -> None:
        """In the caller: advances each of them, once in a pass. The others stay as they are."""
        for i in used:
            if i in self._own:
                _draw(self._own.pop(i))
