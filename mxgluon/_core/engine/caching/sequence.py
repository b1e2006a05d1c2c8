"""One program for many calls of one function, which is compiled only once for each kind of call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .... import _native
from ..array import Array
from ..objects.tree import leaves, map_leaves
from ..reports.spans import COMPILE, span
from .entry import Compiled
from .function import CachedFunction


class CachedSequence(CachedFunction):
    """Calls `part` with each tuple of arguments in `calls(*args)`.

    `args` hold floats and settings, and `calls` only hands those floats on, with arrays that are always the
    same. `part` writes some of its arrays, which are distinct, and returns nothing.
    """

    def __init__(self, part: CachedFunction, calls: Callable[..., Sequence[tuple[Any, ...]]]) -> None:
        def call_all(*args: Any) -> None:
            for call in calls(*args):
                part(*call)

        super().__init__(call_all, static_shape=True)
        self._part, self._calls = part, calls

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Compiled:
        positions = itertools.count(0.0)
        numbered = self._calls(*map_leaves(lambda x: next(positions) if type(x) is float else x, tuple(args)))
        parts, captured = [], []
        with span(COMPILE, ""):
            for call, places in zip(self._calls(*args), map(leaves, numbered), strict=True):
                arrays = [x for x in places if isinstance(x, Array)]
                if arrays[0]._device.kind != "cpu":  # Its passes merge the launches of different calls.
                    return super()._compile(args, kwargs, roles)
                program = self._part._placements(call, {})[0].program
                sizes = [size for array in arrays for size in array._fixed_shape]
                parts.append((program, sizes, [int(x) for x in places if type(x) is float]))
                captured += arrays
            whole = _native.sequence(captured[0]._device, parts)
        return Compiled(whole, [*captured], [x._requires_grad for x in captured], ("constant", None), [])
