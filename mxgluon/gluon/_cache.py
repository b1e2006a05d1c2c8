"""The cache of a hybridized block's programs."""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .._core.engine import Array, CachedFunction, Tracer, current_tracing, from_numpy, leaves, map_leaves
from .._core.engine.array import is_sparse
from .._core.engine.history import History
from .._core.engine.tracer import FLAVOURS
from ._draws import Draws
from ._watching import call

if TYPE_CHECKING:
    from ._hybrid import HybridBlock


def is_free_symbol(x: Any) -> bool:
    """Whether `x` is part of a graph that is built by hand, and not by a trace."""
    return isinstance(x, Tracer) and x._tracing is None


def nesting(tree: Any) -> Any:
    """How arrays are nested, as MXNet writes it: a list for a list or tuple, -1 for None, and otherwise 0."""
    return [nesting(item) for item in tree] if isinstance(tree, (list, tuple)) else -(tree is None)


def _listed(tree: Any) -> Any:
    return [_listed(item) for item in tree] if type(tree) in (list, tuple) else tree


class Example:
    """What an array argument was like."""

    def __init__(self, array: Array) -> None:
        self._like = FLAVOURS[array._numpy][0], array.shape, array._dtype, array.context

    def zeros(self) -> Array:
        kind, shape, dtype, context = self._like
        return from_numpy(kind, numpy.zeros(shape, dtype.numpy), context)


def _history_of(block: HybridBlock) -> History:
    """The block keeps it, since `hybridize` replaces the cache."""
    if "_trace_history" not in vars(block):
        is_classic = block._defines_own("hybrid_forward")
        parameters = inspect.signature(
            block.hybrid_forward if is_classic else block.forward
        ).parameters.values()
        names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD][is_classic:]
        vars(block)["_trace_history"] = History(f"{type(block).__name__} {block.name!r}", names)
    return vars(block)["_trace_history"]


class BlockCache(CachedFunction):
    """Everything that one of its traces goes through learns of it, to clear it on being rebound."""

    last_traced: Any = None  # the arguments, for `export`
    draws = Draws()  # those of the last trace

    def __init__(self, block: HybridBlock, static_alloc: bool = False, static_shape: bool = False) -> None:
        # Weak, so that a model's memory is freed with it, and not at the next garbage collection.
        self._block: Any = weakref.ref(block)
        owner = weakref.proxy(block)

        def body(*args: Any, **kwargs: Any) -> Any:
            result = owner._as_own_call(owner._uncached_call, args, kwargs)
            vars(owner).update(_in_format=nesting(args), _out_format=nesting(result))
            # Programs in the 1.x dialect count on MXNet's lists.
            is_classic = call.cache is not None and owner._defines_own("hybrid_forward")
            return _listed(result) if is_classic else result

        super().__init__(body, static_alloc, static_shape)
        self._body = body  # `_function` may come to have back ends around it

    def _note_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.last_traced = map_leaves(lambda x: Example(x) if isinstance(x, Array) else x, (args, kwargs))

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        if (block := self._block()) is not None and block._trace_cache is self:
            self._history = _history_of(block)
        outer = call.cache, call.paths
        call.cache, call.paths = self, None
        self._note_arguments(args, kwargs)
        draws = self.draws = Draws()
        try:
            with draws.noted():
                return self._trace_and_compile(args, kwargs, roles)
        finally:
            call.cache, call.paths = outer

    _trace_and_compile = CachedFunction._compile

    def _on_overlap(self) -> Callable[..., Any]:
        warnings.warn(
            f"{self._block().name} writes to an array that shares memory with another of its arguments or "
            "parameters. Such a call runs eagerly; pass a copy to avoid that.",
            stacklevel=3,
        )
        return self._function

    def _divert(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if current_tracing() is not None or any(map(is_free_symbol, leaves((args, kwargs)))):
            return self._body(*args, **kwargs)
        if any(map(is_sparse, leaves((args, kwargs)))):
            self._note_arguments(args, kwargs)
        return super()._divert(args, kwargs)
