"""Lets layers that work on each pixel's channels use them as they lie, which is last, as in ConvNeXt."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value, rewrite_where, same, same_shape
from ...graph.dtype import float32
from ...transforms.fusion import Fusion, fuse
from ...transforms.hoist_constants import constant_values
from ...transforms.patterns import op, operand
from ..operand import channels_last


def _undone(x: Value, axes: tuple[int, ...]) -> Value:
    """What gives `x` when it is transposed by `axes`."""
    return p.transpose(x, tuple(map(axes.index, range(len(axes)))))


def norm_along_rows(graph: Graph) -> Graph:
    """Gives a norm over an image's channels to the kernel for the last axis. The transpositions are views."""
    if not any(node.op is p.conv for node in graph.nodes):
        return graph

    def suits(node: Node) -> bool:
        if node.op not in (p.layer_norm, p.rms_norm) or node.attrs["axis"] != 1 or node.inputs[0].ndim < 3:
            return False
        return not any(graph.users[statistic] for statistic in node.outputs[1:])

    def turn(node: Node, x: Value, *vectors: Value) -> Any:
        axes = channels_last(x.ndim)
        results = node.op(p.transpose(x, axes), *vectors, **{**node.attrs, "axis": x.ndim - 1})
        y, *statistics = [results] if isinstance(results, Value) else results
        return [_undone(y, axes), *statistics]

    return rewrite_where(graph, suits, turn)


def _extend(
    dense: Node,
    constants: Collection[Value],
    scale: Value | None = None,
    residual: Value | None = None,
    turn: Node | None = None,
) -> Value | None:
    y, parts = dense.outputs[0], dict(zip(dense.attrs.get("epilogue", ()), dense.inputs[2:], strict=True))
    if dense.inputs[0].dtype is not float32 or dense.attrs.get("activation") or parts.keys() - {"bias"}:
        return None
    if dense.inputs[1] not in constants:
        return None
    if scale is not None:
        if not (scale.ndim and same(scale.size, y.shape[-1]) and same(scale.shape[-1], y.shape[-1])):
            return None
        parts = {"shift": parts["bias"]} if parts else {}
        parts["scale"] = p.reshape(scale, y.shape[-1:])
    if residual is not None:
        if not same_shape(residual.shape, (turn or dense).outputs[0].shape):
            return None
        parts["residual"] = _undone(residual, turn.attrs["axes"]) if turn else residual
    attrs = {**dense.attrs, "epilogue": tuple(parts), "activation": ""}
    (fused,) = Node(p.matmul, [*dense.inputs[:2], *parts.values()], attrs, [y]).outputs
    return p.transpose(fused, turn.attrs["axes"]) if turn else fused


_DENSE = op(p.matmul).named("dense")
_SCALED = _DENSE * operand("scale")
_TO_CHANNELS_FIRST = op(p.transpose_p, _SCALED | _DENSE, axes=(0, 3, 1, 2)).named("turn")
_LAYER_SCALE = Fusion((_TO_CHANNELS_FIRST | _SCALED) + operand("residual") | _SCALED, _extend)


def fuse_layer_scales(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Folds a scale for each unit into a Dense layer, and then a residual, which may be channels-first.

    Runs after epilogues are fused and products merged.
    """
    return fuse(graph, [_LAYER_SCALE], constants=constant_values(graph, parameters))
