"""Rules for the layers that ONNX Runtime's optimizers fuse, apart from attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import primitives as p
from ....graph import Value
from ....graph.dtype import int32, int64
from ....ops.arguments import choice
from .network import conv, group_norm, layer_norm, rms_norm
from .quantized import dequantized
from .reductions import gemm, matmul
from .rules import MICROSOFT, function_of, rule, with_attributes_of

_ACTIVATIONS = "Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu"


def _sum(*terms: Value | None) -> Value:
    return p.total([x for x in terms if x is not None])


def _activated(y: Value, name: str, parameters: Sequence[float]) -> Value:
    if name == "Clip":
        return p.clip(y, low=parameters[0], high=parameters[1])
    return function_of(choice("activation", name, _ACTIVATIONS.split()))(y, *parameters) if name else y


rule(f"{MICROSOFT}Gelu")(lambda x: p.gelu(x))
rule(f"{MICROSOFT}BiasGelu")(lambda x, bias: p.gelu(x + bias))
rule(f"{MICROSOFT}FastGelu")(lambda x, bias=None: p.gelu_tanh(_sum(x, bias)))
rule(f"{MICROSOFT}QuickGelu")(lambda x, alpha=1.702: p.silu(x) if alpha == 1 else x * p.sigmoid(x * alpha))
rule(f"{MICROSOFT}BiasAdd")(lambda x, bias, skip: x + bias + skip)


@rule(f"{MICROSOFT}BiasSplitGelu")
def _(x: Value, bias: Value) -> Value:
    first, second = (p.narrow(x + bias, -1, start, x.shape[-1] // 2) for start in (0, x.shape[-1] // 2))
    return first * p.gelu(second)


@rule(f"{MICROSOFT}FusedConv")
@with_attributes_of(conv)
def _(
    *inputs: Any, activation: str = "", activation_params: Sequence[float] = (), **attributes: Any
) -> Value:
    return _activated(_sum(conv(*inputs[:3], **attributes), *inputs[3:]), activation, activation_params)


@rule(f"{MICROSOFT}NhwcConv")
@with_attributes_of(conv)
def _(x: Value, w: Value, *bias: Value, **attributes: Any) -> Value:
    return p.move_axis(conv(p.move_axis(x, -1, 1), p.move_axis(w, -1, 1), *bias, **attributes), 1, -1)


@rule(f"{MICROSOFT}FusedGemm")
@with_attributes_of(gemm)
def _(
    *inputs: Value,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    parameters = [x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None]
    return _activated(gemm(*inputs, **attributes), activation, parameters)


@rule(f"{MICROSOFT}FusedMatMul", f"{MICROSOFT}TransposeMatMul")
def _(
    a: Value,
    b: Value,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, turns_batch: int, turns: int) -> Value:
        x = p.move_axis(x, 0, -2) if turns_batch else x
        return p.swap(x) if turns and x.ndim > 1 else x

    y = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


def _inverse_rms(x: Value, axis: int, epsilon: float) -> Value:
    axes = range(p.axis_index(axis, x.ndim), x.ndim)
    return 1 / p.sqrt(p.mean(p.wide(x) * p.wide(x), axes, keepdims=True) + epsilon)


@rule("SimplifiedLayerNormalization")  # ONNX Runtime writes this one with no domain.
def _(x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Value]:
    return [rms_norm(x, scale, axis, epsilon, stash_type), _inverse_rms(x, axis, epsilon)]


@rule(f"{MICROSOFT}SkipLayerNormalization")
def _(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _sum(x, bias, skip)  # The bias comes first, so that it joins the product before it.
    return [*layer_norm(total, gamma, *([] if beta is None else [beta]), epsilon=epsilon), total]


@rule(f"{MICROSOFT}SkipSimplifiedLayerNormalization")
def _(x: Value, skip: Value, gamma: Value, bias: Value | None = None, epsilon: float = 1e-12) -> list[Value]:
    total = _sum(x, bias, skip)
    inverse = _inverse_rms(total, -1, epsilon)
    return [rms_norm(total, gamma, -1, epsilon), p.zeros_like(inverse), inverse, total]


@rule(f"{MICROSOFT}GroupNorm", f"{MICROSOFT}SkipGroupNorm")
def _(
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    axis = -1 if channels_last else 1
    total = p.move_axis(x, axis, 1)
    if bias is not None:
        total = total + p.along(bias, 1, 4)
    if skip is not None:
        total = total + (
            p.reshape(skip, (*skip.shape, 1, 1)) if skip.ndim == 2 else p.move_axis(skip, axis, 1)
        )
    y = group_norm(total, p.cast(gamma, x.dtype), p.cast(beta, x.dtype), groups, epsilon)
    return [p.move_axis(z, 1, axis) for z in (p.silu(y) if activation else y, total)]


def _embedded(
    ids: Value,
    segments: Value | None,
    tables: Sequence[Any],
    affine: Sequence[Value],
    mask: Value | None,
    places: Value | None,
    epsilon: float,
) -> list[Value]:
    indices = ids, p.iota(ids.shape[1]) if places is None else places, segments
    total = _sum(
        *(p.gather(table, p.cast(at, int64)) for table, at in zip(tables, indices) if at is not None)
    )
    lengths = (
        p.full(ids.shape[:1], 0, int32)
        if mask is None
        else p.reduce(p.cast(p.eq(mask, 1), int32), "sum", [1])
    )
    return [layer_norm(total, *affine, epsilon=epsilon)[0], p.cast(lengths, int32), total]


@rule(f"{MICROSOFT}EmbedLayerNormalization")
def _(
    ids: Value, segments: Any, *inputs: Any, epsilon: float = 1e-12, mask_index_type: int = 1
) -> list[Value]:
    mask, places = (*inputs[5:], None, None)[:2]
    return _embedded(ids, segments, inputs[:3], inputs[3:5], mask, places, epsilon)


@rule(f"{MICROSOFT}QEmbedLayerNormalization", settings=range(8, 13))
def _(ids: Value, segments: Any, *inputs: Any, epsilon: float = 1e-12) -> list[Value]:
    reals: list[Any] = [
        x if x is None else dequantized(x, *grid) for x, *grid in zip(inputs[:5], inputs[6:11], inputs[11:])
    ]
    return _embedded(ids, segments, reals[:3], reals[3:], inputs[5], None, epsilon)
