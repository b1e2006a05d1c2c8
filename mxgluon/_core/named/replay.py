"""Runs a named graph by calling its operators, so on arrays or inside a trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..engine import current_tracing
from ..errors import MXNetError
from . import guards
from .graph import NamedNode, Output, walk
from .interface import call


def run_node(node: NamedNode, values: Mapping[Output, Any]) -> list[Any]:
    assert node.op is not None
    arguments = node.bound(values.__getitem__)
    if (tracing := current_tracing()) is None:
        return call(node.op, arguments)
    with tracing.block(node.name, "Symbol"):
        return call(node.op, arguments, name=node.name)


def replay(outputs: Sequence[Output], feed: Mapping[str, Any]) -> list[Any]:
    """The outputs, given an array for each variable by name. A loss head's label may be None."""
    values: dict[Output, Any] = {}
    for node in walk(outputs):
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
        optional = (
            label is not None
            and node.op is not None
            and node.op.signature.parameters["label"].default is None
        )
        for x in node.inputs:
            (labels if optional and x == label and x.node.op is None else others).add(x.name)
    return labels - others
