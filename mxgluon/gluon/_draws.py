"""Numbers that a `forward` draws from Python's and NumPy's global generators.

They are constants of its trace. An export traces again, and must draw the same ones.
"""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy

_States = dict[Callable[[Any], None], Any]  # by the function that sets each


def _states() -> _States:
    states: _States = {random.setstate: random.getstate()}
    # NumPy 2 loads that module on first use. With the OpenSSL that it needs, it takes 5 MB.
    if "numpy.random" in sys.modules:
        states[numpy.random.set_state] = numpy.random.get_state(legacy=False)
    return states


def _first_numpy_state() -> Any:
    seed: Any = numpy.random.get_bit_generator().seed_seq  # type: ignore[attr-defined]
    return numpy.random.RandomState(numpy.random.MT19937(seed)).get_state(legacy=False)


class Draws:
    def __init__(self) -> None:
        self._before: _States = {}  # of the generators that were used

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        before = _states()
        yield
        for restore, now in _states().items():
            state = before.get(restore) or _first_numpy_state()
            if pickle.dumps(state) != pickle.dumps(now):
                self._before[restore] = state

    @contextlib.contextmanager
    def repeated(self) -> Iterator[None]:
        now = _states()
        try:
            for restore, state in self._before.items():
                restore(state)
            yield
        finally:
            for restore in self._before:
                restore(now[restore])
