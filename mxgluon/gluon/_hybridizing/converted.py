"""From a block to its graph, and from a changed graph back to a block, for int8 and mixed precision."""

from __future__ import annotations

import collections
import inspect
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
    Traced,
    Tracer,
    current_context,
    from_numpy,
    leaves,
    map_leaves,
    trace,
    untraced,
)
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.errors import MXNetError, ShapeError
from ..._core.formats.mxnet.classic.rules import Inexpressible
from ..._core.graph import Expression
from ..._core.named import Output, guards, walk
from ..._core.ops.namespaces import find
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


def rehearsed(block: HybridBlock, call: Call) -> Traced:
    """The trace of a call at inference, which changes nothing but completes deferred parameters."""
    with autograd.pause(train_mode=False):
        return trace(block, *_with_zeros(call))


def _with_zeros(call: Call) -> Any:
    return map_leaves(lambda x: x.zeros() if isinstance(x, Example) else x, call)


def _is_array(x: Any) -> bool:
    return isinstance(x, (Array, Tracer))


def _outline(call: Call) -> Call:
    """A call with its arrays left out, and its numbers as they are now."""
    return map_leaves(lambda x: _Input if _is_array(x) else x.fix() if isinstance(x, Expression) else x, call)


def _is_flat(call: Call) -> bool:
    """Whether it is only arrays, by position."""
    return not call[1] and all(x is _Input for x in call[0])


def _arguments(block: HybridBlock) -> list[inspect.Parameter]:
    """Those that a caller gives to the block's own code."""
    if type(block).forward is not HybridBlock.forward:
        return list(inspect.signature(block.forward).parameters.values())
    listed = list(inspect.signature(block.hybrid_forward).parameters.values())[1:]
    return [x for x in listed if x.name not in block._reg_params]


def _may_vary(block: HybridBlock, call: Call) -> bool:
    """Whether the block takes calls of another outline. Our containers only pass starred arguments on."""
    is_ours = type(block).__module__.startswith("mxgluon.")
    return not _is_flat(call) or any(
        x.default is not x.empty or (x.kind is x.VAR_POSITIONAL and not is_ours) for x in _arguments(block)
    )


def _takes_its_arrays(block: HybridBlock, call: Call) -> bool:
    """Whether the call's arrays alone are a call of the block too, as `(x, mask)` is for `(x, None, y)`."""
    given = [x for x in (*call[0], *call[1].values()) if x is not None]
    try:
        inspect.Signature(_arguments(block)).bind(*given)
    except TypeError:
        return False
    return all(x is _Input for x in given)


def read(block: HybridBlock, example: Callable[[], Call], ctx: Context) -> Source | None:
    """The block's graph, with copies of its weights on `ctx`. `example` is called if a trace is needed.

    None if no graph of named operators can stand for the block: it writes to its arguments or its state,
    takes or gives objects, or computes what those operators cannot.
    """
    is_graph = isinstance(block, SymbolBlock)
    if not is_graph or any(x._data is None for x in block._reg_params.values()):
        traced = rehearsed(block, call := _with_zeros(example()))
    if isinstance(block, SymbolBlock):
        with autograd.pause():
            weights = {name: x.list_data()[0].copyto(ctx) for name, x in block._reg_params.items()}
        return Source(block._graph, block._input_names, weights, block._out_format, None)
    names = input_names(sum(isinstance(x, Array) for x in leaves(call)))
    gives_arrays = all(y is None or _is_array(y) for y in leaves(traced.result))
    if traced.written() or traced.tracing.lost or traced.arguments != len(names) or not gives_arrays:
        return None
    # Numbered afresh, so that another trace gives the same names.
    with warnings.catch_warnings(), naming.NameManager():
        warnings.filterwarnings("ignore", ".*only mxgluon will load")
        try:
            outputs, arrays = named_graph(block, call, names)
        except Inexpressible:
            return None
    if any(
        node.op is not None and (node.op_name == "_onnx" or find(node.op_name) is None)
        for node in walk(outputs)
    ):
        return None  # An imported model stands as one node, with its layers inside.
    return Source(
        outputs,
        names,
        {name: ndarray.array(x := arrays.pop(name), ctx, x.dtype) for name in list(arrays)},
        map_leaves(lambda y: 0 if isinstance(y, Tracer) else -1, traced.result),
        _outline(call),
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
    convert: Callable[[Source, Context], Converted]
    takes_its_arrays: bool = False  # They then mean what they mean to the original.


class ConvertedBlock(SymbolBlock):
    """It takes the original's arguments, or only the arrays among them.

    For sizes or settings that its graph does not serve, it traces the original's skeleton, and keeps its own
    weights.
    """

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
        self._call = source.call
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
        if (call := source.call) is not None and (block._assumed or _may_vary(original, call)):
            skeleton = Skeleton(original, source.unread)
            block._recipe = _Recipe(skeleton, convert_again, _takes_its_arrays(original, call))
        static_alloc, static_shape = original._flags
        block.hybridize(
            static_alloc=static_alloc, static_shape=static_shape, recompute=original._recompute_mode
        )
        return block

    def _serves(self, call: Any, inputs: Sequence[Any]) -> bool:
        is_alike = self._call is not None and call == self._call and list(call[1]) == list(self._call[1])
        return is_alike and not unmet(self._assumed, self._named_inputs(inputs))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = [x for x in leaves((args, kwargs)) if _is_array(x)]
        if self._recipe is None or any(map(is_free_symbol, inputs)):
            return super().forward(*args, **kwargs)
        call: Any = _outline((args, kwargs))
        if _is_flat(call) and len(inputs) == len(self._input_names) and not self._recipe.takes_its_arrays:
            call = self._call
        block = next((x for x in [self, *self._others] if x._serves(call, inputs)), None)
        block = block or self._retraced(self._recipe, call, inputs)
        if block is None and call != self._call:
            raise MXNetError("with these arguments the block has other layers than those that were converted")
        return SymbolBlock.forward(block or self, *inputs)

    def _retraced(self, recipe: _Recipe, outline: Call, inputs: Sequence[Any]) -> ConvertedBlock | None:
        """None if at these sizes the original has other layers, or Python reads a weight that is gone."""
        ctx = inputs[0].context
        kinds = [(FLAVOURS[x._numpy][0], tuple(map(int, x.shape)), x._dtype.numpy) for x in inputs]
        with untraced():
            home = home_of(original := recipe.original.with_zeros())
            zeros = (from_numpy(kind, numpy.zeros(shape, dtype), home) for kind, shape, dtype in kinds)
            call = map_leaves(lambda x: next(zeros) if x is _Input else x, outline)
            if (source := read(original, lambda: call, ctx)) is None:
                return None
            converted = recipe.convert(source, ctx)
            tables = source.weights.keys() - original.collect_params().keys()
            weights = converted.arrays.keys() - tables
            if not weights <= self._reg_params.keys() or recipe.original.dropped.keys() - source.unread:
                return None
            other = ConvertedBlock(source, converted, ctx, {name: self._reg_params[name] for name in weights})
        self._others.append(other)
        return other
