"""From a block to its graph, and from a changed graph back to a block, for int8 and mixed precision."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

from ... import autograd, ndarray, symbol
from ... import name as naming
from ..._core.engine import (
    Array,
    Context,
    Tracer,
    current_context,
    from_numpy,
    leaves,
    map_leaves,
    trace,
    untraced,
)
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.errors import ShapeError
from ..._core.named import Output, guards, walk
from ...symbol._compose import from_outputs
from .._parameters.parameter import Parameter
from .cache import Example, is_free_symbol
from .export import input_names, named_graph
from .hybrid import HybridBlock
from .skeleton import Skeleton, unread_weights
from .symbol_block import SAVED_NAME, SymbolBlock

_MOST_RETRACES = 32

Call = tuple[Sequence[Any], Mapping[str, Any]]  # arguments, and keyword arguments


class _Input:
    """Marks the place of an array in a call."""


class Source(NamedTuple):
    """A block, as a graph."""

    outputs: list[Output]
    inputs: list[str]
    weights: dict[str, Any]
    nesting: Any  # of the results
    call: Call | None  # with its arrays left out; None for a graph that was not traced
    unread: Collection[str] = ()  # the large weights whose values a trace can do without


class Converted(NamedTuple):
    """A graph, and for each of its weights an array of its own and a name for `save_parameters`."""

    outputs: list[Output]
    arrays: dict[str, Any]
    saved_names: Mapping[str, str]


def home_of(block: HybridBlock) -> Context:
    """The device of a block's parameters."""
    return next((x.list_ctx()[0] for x in block.collect_params().values() if x._data), current_context())


def read(block: HybridBlock, example: Callable[[], Call], ctx: Context) -> Source:
    """The block's graph, with copies of its weights on `ctx`. `example` is called if a trace is needed."""
    is_graph = isinstance(block, SymbolBlock)
    if not is_graph or any(x._data is None for x in block._reg_params.values()):
        call = map_leaves(lambda x: x.zeros() if isinstance(x, Example) else x, example())
        with autograd.pause(train_mode=False):  # It also completes deferred parameters.
            traced = trace(block, *call)
    if isinstance(block, SymbolBlock):
        with autograd.pause():
            weights = {name: x.list_data()[0].copyto(ctx) for name, x in block._reg_params.items()}
        return Source(block._graph, block._input_names, weights, block._out_format, None)
    names = input_names(sum(isinstance(x, Array) for x in leaves(call)))
    # Numbered afresh, so that another trace gives the same names.
    with warnings.catch_warnings(), naming.NameManager():
        warnings.filterwarnings("ignore", ".*only mxgluon will load")
        outputs, arrays = named_graph(block, call, names)
    return Source(
        outputs,
        names,
        {name: ndarray.array(x := arrays.pop(name), ctx, x.dtype) for name in list(arrays)},
        map_leaves(lambda y: 0 if isinstance(y, Tracer) else -1, traced.result),
        map_leaves(lambda x: _Input if isinstance(x, Array) else x, call),
        unread_weights(block, traced.tracing),
    )


def guards_of(outputs: Sequence[Output]) -> list[str]:
    """What the trace behind a graph assumed of its inputs' sizes, as when `forward` reads `len(x)`."""
    return [node.annotations[guards.KEY] for node in walk(outputs) if guards.KEY in node.annotations]


def unmet(assumed: Iterable[str], feed: Mapping[str, Any]) -> ShapeError | None:
    try:
        for text in assumed:
            guards.check(text, feed)
    except ShapeError as error:
        return error
    return None


@dataclass(frozen=True)
class _Recipe:
    original: Skeleton
    call: Call
    convert: Callable[[Source, Context], Converted]


class ConvertedBlock(SymbolBlock):
    """For sizes that its graph does not serve, it traces the original's skeleton, with its own weights."""

    _recipe: _Recipe | None = None
    _cache_attributes = ("_others",)  # Its files leave them out.

    def __init__(
        self,
        source: Source,
        converted: Converted,
        ctx: Context,
        shared: Mapping[str, Parameter] | None = None,
    ) -> None:
        outputs, arrays, saved_names = converted
        for node in walk(outputs):
            if node.op is None and node.name in saved_names:
                node.annotations[SAVED_NAME] = saved_names[node.name]
        super().__init__(from_outputs(outputs), [symbol.var(name) for name in source.inputs], shared)
        self._out_format, self._assumed = source.nesting, guards_of(outputs)
        self._others: collections.deque[ConvertedBlock] = collections.deque(maxlen=_MOST_RETRACES)
        own = {name: arrays[name] for name in self._reg_params if name not in (shared or ())}
        for name in own:
            self._reg_params[name].grad_req = "null"
        self.params.load_dict(own, ctx, allow_missing=True, cast_dtype=True, dtype_source="saved")

    @classmethod
    def replacing(
        cls,
        original: HybridBlock,
        source: Source,
        converted: Converted,
        ctx: Context,
        convert_again: Callable[[Source, Context], Converted],
    ) -> ConvertedBlock:
        """One that is hybridized as `original` is. `convert_again` must give the graph, not the numbers."""
        block = cls(source, converted, ctx)
        if block._assumed and source.call is not None:
            block._recipe = _Recipe(Skeleton(original, source.unread), source.call, convert_again)
        static_alloc, static_shape = original._flags
        block.hybridize(
            static_alloc=static_alloc, static_shape=static_shape, recompute=original._recompute_mode
        )
        return block

    def forward(self, *args: Any) -> Any:
        feed = self._named_inputs(args)
        if self._recipe and not any(map(is_free_symbol, feed.values())) and unmet(self._assumed, feed):
            other = next((x for x in list(self._others) if not unmet(x._assumed, feed)), None)
            if other := other or self._retraced(self._recipe, list(feed.values())):
                return other.forward(*args)
        return super().forward(*args)

    def _retraced(self, recipe: _Recipe, inputs: Sequence[Any]) -> ConvertedBlock | None:
        """None if at these sizes the original has other layers, or Python reads a weight that is gone."""
        ctx = inputs[0].context
        kinds = [(FLAVOURS[x._numpy][0], tuple(map(int, x.shape)), x._dtype.numpy) for x in inputs]
        with untraced():
            home = home_of(original := recipe.original.with_zeros())
            zeros = (from_numpy(kind, numpy.zeros(shape, dtype), home) for kind, shape, dtype in kinds)
            call = map_leaves(lambda x: next(zeros) if x is _Input else x, recipe.call)
            source = read(original, lambda: call, ctx)
            converted = recipe.convert(source, ctx)
            tables = source.weights.keys() - original.collect_params().keys()
            weights = converted.arrays.keys() - tables
            if not weights <= self._reg_params.keys() or recipe.original.dropped.keys() - source.unread:
                return None
            other = ConvertedBlock(source, converted, ctx, {name: self._reg_params[name] for name in weights})
        self._others.append(other)
        return other
