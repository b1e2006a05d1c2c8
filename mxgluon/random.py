"""The seed and the state of the random number generator, and the distributions of `nd.random`."""

from __future__ import annotations

import json
import operator
import os
import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy

from . import _native
from ._core.engine import Context, map_leaves, weight_streams
from ._core.errors import MXNetError
from ._core.formats.files.atomic import Path, atomic_write
from ._core.formats.files.foreign import FormatError
from .ndarray.random import (
    exponential,
    gamma,
    generalized_negative_binomial,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    randint,
    randn,
    shuffle,
    uniform,
)

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "get_state",
    "load_state",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "save_state",
    "seed",
    "set_state",
    "shuffle",
    "uniform",
]


_FORMAT, _VERSION = "mxgluon random state", 1


def seed(seed_state: int, ctx: Context | str = "all", device: Context | str = "all") -> None:
    """Restarts the generator. All devices share it, so `ctx` has no effect. NumPy's own is not touched."""
    try:
        number = operator.index(seed_state)
    except TypeError:
        raise ValueError(f"expected an int as the seed, but got {seed_state!r}") from None
    _native.set_random_state(number % 2**63, 0)
    _native.seed_libraries(number % 2**63)
    weight_streams.rewind()


def _is_generator(x: Any) -> bool:
    numpys = sys.modules.get("numpy.random")  # NumPy loads it on first use.
    kinds = (random.Random, numpys.RandomState, numpys.Generator) if numpys else random.Random
    return isinstance(x, kinds) and not isinstance(x, random.SystemRandom)


def _generator_state(generator: Any) -> Any:
    """That of one of Python's or NumPy's generators, or of a module that acts as one, as JSON's types."""
    if hasattr(generator, "getstate"):
        version, words, spare = generator.getstate()
        return [version, list(words), spare]
    is_legacy = hasattr(generator, "get_state")
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    return map_leaves(lambda x: x.tolist() if isinstance(x, numpy.ndarray) else x, state)


def _set_generator_state(generator: Any, state: Any) -> None:
    try:
        if hasattr(generator, "setstate"):
            generator.setstate((state[0], tuple(state[1]), state[2]))
        elif hasattr(generator, "set_state"):
            generator.set_state(state)
        else:
            generator.bit_generator.state = state
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"the state of a random generator is damaged, or of another kind: {error!r}"
        ) from None


def get_state(*generators: Any) -> dict[str, Any]:
    """Where the random numbers stand: mxgluon's on all devices, and those of `random` and `numpy.random`.

    Samplers and augmenters draw from the last two. `generators` are further ones of your own: instances of
    `random.Random`, `numpy.random.RandomState` or `numpy.random.Generator`. The result is plain data, which
    JSON and pickle can store.
    """
    if wrong := [type(x).__name__ for x in generators if not _is_generator(x)]:
        raise TypeError(f"expected generators of Python's `random` or of NumPy, but got a {wrong[0]}")
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "streams": [*_native.random_state(), weight_streams.position()],
        "libraries": _native.libraries_random_state(),
        "generators": [_generator_state(x) for x in (random, numpy.random, *generators)],
    }


def _take(state: Mapping[str, Any], generators: tuple[Any, ...]) -> None:
    seed_state, streams, weights = numbers = list(map(operator.index, state["streams"]))
    if not all(0 <= x < 2**63 for x in numbers):
        raise ValueError("its counters are out of range")
    _native.set_random_state(seed_state, streams)
    weight_streams.rewind(weights)
    _native.set_libraries_random_state(state["libraries"])
    for generator, own in zip((random, numpy.random, *generators), state["generators"]):
        _set_generator_state(generator, own)


def set_state(state: Mapping[str, Any], *generators: Any) -> None:
    """Goes back to what `get_state` gave, for the same `generators`. On an error nothing has changed."""
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        raise ValueError("expected a random state, as mx.random.get_state gives it")
    if state.get("version") != _VERSION:
        raise ValueError(f"expected a random state of version {_VERSION}, but got {state.get('version')!r}")
    before = get_state(*generators)
    try:
        if (count := len(state["generators"]) - 2) != len(generators):
            raise ValueError(f"it is for {count} further generators, but {len(generators)} were given")
        _take(state, generators)
    except (LookupError, MXNetError, TypeError, ValueError) as error:
        _take(before, generators)
        raise ValueError(f"the random state does not fit: {error}") from None


def save_state(fname: Path, *generators: Any) -> None:
    """Writes `get_state` to a file, as JSON. In an MPI job, each rank needs a file of its own."""
    text = json.dumps(get_state(*generators))
    with atomic_write(fname) as file:
        file.write(text.encode())


def load_state(fname: Path, *generators: Any) -> None:
    """`set_state` from a file that `save_state` wrote. Call it last, once the model is built and loaded."""
    with open(fname, "rb") as file:
        try:
            set_state(json.load(file), *generators)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"cannot load {os.fspath(fname)} as a random state: {error}") from None


class _Entropy:
    """Seeds each process differently, forked ones too, until the user chooses a seed."""

    def __init__(self) -> None:
        self._draw()
        os.register_at_fork(after_in_child=self._after_fork)

    def _draw(self) -> None:
        self._seed = int.from_bytes(os.urandom(8), "little") >> 1
        seed(self._seed)

    def _after_fork(self) -> None:
        if _native.random_state()[0] == self._seed:
            self._draw()


_Entropy()
