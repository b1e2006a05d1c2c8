"""Runs a named graph by calling its operators, so on arrays or inside a trace."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

from ... import _native
from ..engine import CachedFunction, Op, Tracing, current_tracing
from ..errors import MXNetError
from ..graph import DType
from ..transforms import NARROW_OPERATORS, Precision
from . import guards
from .graph import NamedNode, Output, depth_first, flattened
from .interface import call

PRECISION = "__amp_dtype__"  # an annotation: the 16-bit dtype of the node's products


@functools.lru_cache(maxsize=64)
def _in_precision(op: Op, dtype: str) -> CachedFunction:
    if dtype not in ("float16", "bfloat16"):
        raise MXNetError(f"expected float16 or bfloat16 as the {PRECISION} of {op.name}, but got {dtype!r}")
    precision = Precision(DType.of(dtype), NARROW_OPERATORS | {op.name})

    def marked(arguments: Any, **common: Any) -> list[Any]:
        tracing = cast(Tracing, current_tracing())
        with tracing.marking(precision=precision):
            return call(op, arguments, **common)

    return CachedFunction(marked)


def run_node(node: NamedNode, values: Mapping[Output, Any]) -> list[Any]:
    assert node.op is not None
    arguments = node.bound(values.__getitem__)
    dtype = node.annotations.get(PRECISION)
    run = functools.partial(call, node.op) if dtype is None else _in_precision(node.op, dtype)
    if (tracing := current_tracing()) is None:
        return run(arguments)
    if node.scope is None:
        with tracing.block(node.name, "Symbol"):
            return run(arguments, name=node.name)
    place, training = node.scope
    with _native.Scope(None, bool(training)), tracing.marking(**place._asdict()):
        return run(arguments, name=node.name)


def replay(outputs: Sequence[Output], feed: Mapping[str, Any]) -> list[Any]:
    """The outputs, given an array for each variable by name. A loss head's label may be None."""
    values: dict[Output, Any] = {}
    outputs, nodes = flattened(outputs, replaced_too=False)
    for node in nodes:
        if node.op is None and node.name not in feed:
            raise MXNetError(f"no array was given for {node.name}")
        if guards.KEY in node.annotations:
            guards.check(node.annotations[guards.KEY], feed)
        results = [feed[node.name]] if node.op is None else run_node(node, values)
        if len(results) < len(node.outputs):
            raise MXNetError(f"{node.name} should have {len(node.outputs)} results, but has {len(results)}")
        values.update(zip(node.results(), results, strict=False))
    return [values[output] for output in outputs]


def optional_labels(nodes: Sequence[NamedNode]) -> set[str]:
    """The variables that are nothing but labels of loss heads, which inference can do without."""
    labels: set[str] = set()
    others: set[str] = set()
    for node in nodes:
        label = node.arguments.get("label")
        optional = label is not None and node.op is not None and "label" in node.op.spec.defaults
        spare = {label} if optional else set()
        if node.enclosure is not None:
            inner = optional_labels(depth_first(node.enclosure.outputs))
            spare = {x for x, v in zip(node.inputs, node.enclosure.variables) if v.name in inner}
        for x in node.inputs:
            (labels if x in spare and x.node.op is None else others).add(x.name)
    return labels - others
