"""The cache of a hybridized block's programs."""

from __future__ import annotations

import contextlib
import inspect
import operator
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from ... import _native
from ..._core.engine import (
    Array,
    StatefulFunction,
    Tracer,
    current_tracing,
    from_numpy,
    leaves,
    map_leaves,
    opened,
)
from ..._core.engine.array import is_sparse
from ..._core.engine.reports.history import History
from ..._core.engine.tracing.tracer import FLAVOURS
from .._blocks import naming
from .._watching import call

if TYPE_CHECKING:
    from .hybrid import HybridBlock


def is_free_symbol(x: Any) -> bool:
    """Whether `x` is part of a graph that is built by hand, and not by a trace."""
    return isinstance(x, Tracer) and x._tracing is None


def nesting(tree: Any) -> Any:
    """How arrays are nested, as MXNet writes it: a list for a list or tuple, -1 for None, and otherwise 0."""
    return [nesting(item) for item in tree] if isinstance(tree, (list, tuple)) else -(tree is None)


def _listed(tree: Any) -> Any:
    if type(tree) not in (list, tuple):
        return tree
    items = [_listed(item) for item in tree]
    return tree if type(tree) is list and all(map(operator.is_, items, tree)) else items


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
        is_classic = block._is_classic()
        parameters = inspect.signature(
            block.hybrid_forward if is_classic else block.forward
        ).parameters.values()
        names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD][is_classic:]
        vars(block)["_trace_history"] = History(f"{type(block).__name__} {block.name!r}", names)
    return vars(block)["_trace_history"]


class BlockCache(StatefulFunction):
    """Everything that one of its traces goes through learns of it, to clear it on being rebound."""

    last_traced: Any = None  # the arguments, for `export`

    def __init__(self, block: HybridBlock, static_alloc: bool = False, static_shape: bool = False) -> None:
        # Weak, so that a model's memory is freed with it, and not at the next garbage collection.
        self._block: Any = weakref.ref(block)
        owner = weakref.proxy(block)

        def body(*args: Any, **kwargs: Any) -> Any:
            result = owner._as_own_call(owner._uncached_call, args, kwargs)
            vars(owner).update(_in_format=nesting(args), _out_format=nesting(result))
            # Programs in the 1.x dialect count on MXNet's lists.
            is_classic = call.cache is not None and owner._is_classic()
            return _listed(result) if is_classic else result

        super().__init__(body, self._block, static_alloc, static_shape)
        self._body = body  # `_function` may come to have back ends around it

    def _note_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        given = args, kwargs
        with contextlib.suppress(RecursionError):  # Only an export would need so deep an object.
            given = opened(given)
        self.last_traced = map_leaves(lambda x: Example(x) if isinstance(x, Array) else x, given)

    def _watched(self, args: Sequence[Any], kwargs: dict[str, Any], roles: Sequence[Any]) -> Any:
        history = _history_of(block := self._block())
        self.title, self.argument_names = history.title, history.names
        if block._trace_cache is self:
            self._history = history
        self._note_arguments(args, kwargs)
        with _native.Swap(call, cache=self, paths=None):
            return super()._watched(args, kwargs, roles)

    def _as_python(self, *args: Any, **kwargs: Any) -> Any:
        result = self._body(*args, **kwargs)
        return _listed(result) if self._block()._is_classic() else result

    def _tell(self, causes: list[Any]) -> None:
        """The blocks between this one and the cause will come to the same verdict, and need not repeat it."""
        super()._tell(causes)
        for _, block in naming.descendants(self._block()):
            if block._active and (cache := block._own_cache()) is not self:  # type: ignore[attr-defined]
                cache.told |= self.told

    def _on_overlap(self) -> Callable[..., Any]:
        warnings.warn(
            f"{self._block().name} writes to an array that shares memory with another of its arguments or "
            "parameters. Such a call runs eagerly; pass a copy to avoid that.",
            stacklevel=3,
        )
        return self._as_python

    def _divert(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if current_tracing() is not None or any(map(is_free_symbol, leaves((args, kwargs)))):
            return self._body(*args, **kwargs)
        if any(map(is_sparse, leaves((args, kwargs)))):
            self._note_arguments(args, kwargs)
        return super()._divert(args, kwargs)
