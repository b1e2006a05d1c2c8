"""Passes that rearrange constant weights, so that inference has less to do on each call."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ... import primitives as p
from ...graph import Graph, Node, Value
from ...transforms.fusion import fuse, fusion
from ...transforms.hoist_constants import constant_values
from ...transforms.patterns import op

_CONVOLVED = (op(p.conv) | op(p.add, op(p.conv))).where(lambda y: y.dtype.is_half).shared()


@fusion(op(p.batch_norm_inference, _CONVOLVED).named("norm"))
def _narrowed(norm: Node, constants: set[Value]) -> Value | None:
    if not constants.issuperset(norm.inputs[1:]):
        return None
    x, gamma, beta, centre, variance = norm.inputs
    scale = gamma / p.sqrt(variance + norm.attrs["eps"])
    scale, bias = (
        p.along(p.cast(v, x.dtype), norm.attrs["axis"], x.ndim) for v in (scale, beta - centre * scale)
    )
    return x * scale + bias


def narrow_batch_norms(graph: Graph, parameters: Collection[Value]) -> Graph:
    """Writes BatchNorm after a half-precision convolution with no casts, which would end its epilogue."""
    return fuse(graph, [_narrowed], constants=constant_values(graph, parameters))


@fusion(op(p.conv).where(lambda y: "scale" in y.node.attrs.get("epilogue", ())).named("conv"))
def _folded(conv: Node) -> Any:
    x, w, *rest = conv.inputs
    parts = dict(zip(conv.attrs["epilogue"], rest, strict=True))
    scale = parts.pop("scale")
    if "shift" in parts:
        shift = parts.pop("shift") * scale
        parts = {"bias": shift + parts.pop("bias") if "bias" in parts else shift, **parts}
    w = w * p.along(scale, 0, w.ndim)
    return Node(
        p.conv, [x, w, *parts.values()], {**conv.attrs, "epilogue": tuple(parts)}, conv.outputs
    ).outputs


def fold_scales(graph: Graph) -> Graph:
    """Multiplies filters by their epilogue's scale, since cuDNN fuses only a bias."""
    return fuse(graph, [_folded])
