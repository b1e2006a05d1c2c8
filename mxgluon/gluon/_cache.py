"""The cache of a hybridized block's programs."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._core.engine import CachedFunction
from ._watching import call

if TYPE_CHECKING:
    from ._hybrid import HybridBlock


class BlockCache(CachedFunction):
    """Everything that one of its traces goes through learns of it, to clear it on being rebound."""

    def __init__(self, block: HybridBlock, static_alloc: bool = False, static_shape: bool = False) -> None:
        # Weak, so that a model's memory is freed with it, and not at the next garbage collection.
        self._block: Any = weakref.ref(block)
        owner = weakref.proxy(block)
        super().__init__(
            lambda *args, **kwargs: owner._within(owner._body, args, kwargs), static_alloc, static_shape
        )

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        outer = call.cache, call.paths
        call.cache, call.paths = self, None
        try:
            return self._trace_and_compile(args, kwargs, roles)
        finally:
            call.cache, call.paths = outer

    _trace_and_compile = CachedFunction._compile
