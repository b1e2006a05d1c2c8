"""A block without its large weights, which is enough to trace it again."""

from __future__ import annotations

import copy
import types
from collections.abc import Collection
from typing import Any

from ... import _native
from ..._core.engine import Tracing, leaves
from ..._core.engine.context import native_device
from ..._core.engine.tracing.tracer import FLAVOURS
from ..._core.graph import DType
from .._parameters.parameter import Parameter
from .._watching import Watched
from .hybrid import HybridBlock

_GLUON = __name__.rpartition("._hybridizing")[0] + "._"


def unread_weights(block: HybridBlock, tracing: Tracing) -> set[str]:
    """The names of the matrices and filters whose values did not reach Python in a trace of the block."""
    read = tracing.values_read
    plain = {name: x for name, x in block.collect_params().items() if type(x) is Parameter and x._data}
    return {
        name
        for name, x in plain.items()
        if len(x.shape) > 1 and x._stype == "default" and read.isdisjoint(map(id, x._data or ()))
    }


def _copy_tree(block: HybridBlock, replacements: dict[Parameter, Parameter]) -> HybridBlock:
    """Copies the blocks, their containers and their bookkeeping. What else they hold may be large."""
    blocks = {id(x): x for _, x in block._walk_blocks()}

    def is_shared(x: Any) -> bool:
        owner = x.__self__ if isinstance(x, types.MethodType) else x
        return id(owner) not in blocks and (
            isinstance(x, Watched) or not type(x).__module__.startswith(_GLUON)
        )

    held = [*leaves([vars(x) for x in blocks.values()]), *block.collect_params().values()]
    memo = {id(x): x for x in held if is_shared(x)} | {id(old): new for old, new in replacements.items()}
    return copy.deepcopy(block, memo)


def _without_value(parameter: Parameter) -> Parameter:
    bare = object.__new__(Parameter)
    unset = dict.fromkeys(["_data", "_gradients", "_var", "_trainer_ref", "_on_initialized", "init"])
    vars(bare).update({key: x for key, x in vars(parameter).items() if key != "_watching_caches"} | unset)
    return bare


class Skeleton:
    """A copy of a block in which the parameters named in `dropped` have no values. It shares the others."""

    def __init__(self, block: HybridBlock, dropped: Collection[str]) -> None:
        parameters = block.collect_params()
        self.dropped = {name: parameters[name]._arrays()[0].context for name in dropped}
        self._numpy = {name: parameters[name]._arrays()[0]._numpy for name in dropped}
        self._block = _copy_tree(block, {parameters[x]: _without_value(parameters[x]) for x in dropped})

    def with_zeros(self) -> HybridBlock:
        """A further copy, with zeros for the values that were dropped."""
        parameters, zeroed = self._block.collect_params(), {}
        for name, context in self.dropped.items():
            bare = zeroed[parameters[name]] = _without_value(parameters[name])
            kind, dtype = FLAVOURS[self._numpy[name]][0], DType.of(bare._dtype)
            bare._bind([_native.deferred_zeros(kind, bare.shape, dtype.code, native_device(context))])
        return _copy_tree(self._block, zeroed)
