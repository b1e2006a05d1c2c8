"""Rules for products, convolution, pooling, softmax, the norms and recurrent layers."""

from __future__ import annotations

import math
from typing import Any

from .... import primitives as p
from ....graph import Shape, Type, Value, same, same_shape
from ....graph.dtype import float64, int32
from .target import ABSENT, RULES, Target, fixed, ints, onnx, onnx_many, rule


@rule(p.matmul)
def _(t: Target, y: Value, a: Value, b: Value) -> Value:
    return p.zeros_like(y) if 0 in (fixed(a.size), fixed(b.size)) else onnx("MatMul", y, a, b)


@rule(p.linear)
def _(t: Target, y: Value, x: Value, weight: Value, *bias: Value) -> Value | None:
    if x.ndim != 2 or not x.dtype.is_float or 0 in (fixed(x.size), fixed(weight.size)):
        return None
    return onnx("Gemm", y, x, weight, *bias, transB=1)


def window_attributes(geometry: dict[str, Any], kernel: Shape) -> dict[str, Any]:
    attrs = {"strides": geometry["strides"], "pads": [*geometry["pads_begin"], *geometry["pads_end"]]}
    if None not in map(fixed, kernel):
        attrs["kernel_shape"] = list(map(fixed, kernel))
    if "groups" in geometry:
        attrs.update(dilations=geometry["dilations"], group=geometry["groups"])
    return attrs


@rule(p.conv)
def _(t: Target, y: Value, x: Value, w: Value, *bias: Value, **geometry: Any) -> Value:
    return onnx("Conv", y, x, w, *bias, **window_attributes(geometry, w.shape[2:]))


@rule(p.conv_grad_data)
def _(t: Target, y: Value, g: Value, w: Value, *bias: Value, size: Shape, **geometry: Any) -> Value:
    keys = "strides", "dilations", "pads_begin", "pads_end"
    axes = zip(size, g.shape[2:], w.shape[2:], *(geometry[key] for key in keys), strict=True)
    extra = [fixed(n - ((m - 1) * s + (k - 1) * d + 1 - b - e)) for n, m, k, s, d, b, e in axes]
    attrs = window_attributes(geometry, w.shape[2:])
    if None not in extra:
        return onnx("ConvTranspose", y, g, w, *bias, **attrs, output_padding=extra)
    # How much the strides left over is known only at run time: make the most, and cut.
    most = [stride - 1 for stride in geometry["strides"]]
    shape = (*y.shape[:2], *(n + m for n, m in zip(size, most, strict=True)))
    whole = onnx("ConvTranspose", y.type._replace(shape=shape), g, w, *bias, **attrs, output_padding=most)
    return p.slice_(whole, [0] * y.ndim, y.shape)


def with_bias(t: Target, y: Value, addend: Value) -> Value | None:
    """`y + addend` as one node, if `y` is a convolution and `addend` has one value for each channel."""
    node = y.made_by(p.conv) or y.made_by(p.conv_grad_data)
    if node is None or len(t.users[y]) > 1 or addend.ndim not in (y.ndim - 1, y.ndim):
        return None
    if not same_shape(addend.shape, (1, y.shape[1], *[1] * (y.ndim - 2))[-addend.ndim :]):
        return None
    return RULES[node.op.name](t, y, *node.inputs, p.reshape(addend, y.shape[1:2]), **node.attrs)


@rule(p.pool)
def _(t: Target, y: Value, x: Value, kind: str, ceil: bool, **geometry: Any) -> Value:
    window, strides, before, after = (
        geometry[key] for key in ("window", "strides", "pads_begin", "pads_end")
    )
    count_pad = kind == "avg" and geometry.get("count_pad", False) and any((*before, *after))

    def pooled(x: Value, before: Shape, after: Shape, **attrs: int) -> Value:
        attrs.update(window_attributes({"strides": strides, "pads_begin": before, "pads_end": after}, window))
        like = Type((*x.shape[:2], *y.shape[2:]), y.dtype)
        return onnx("MaxPool" if kind == "max" else "AveragePool", like, x, **attrs)

    # Runtimes disagree about `ceil_mode` wherever there is padding, so the overhang becomes padding too.
    overhang = [0] * len(window)
    for i, size in enumerate(x.shape[2:] if ceil else ()):
        exact = fixed((y.shape[2 + i] - 1) * strides[i] + window[i] - (size + before[i] + after[i]))
        overhang[i] = strides[i] - 1 if exact is None else exact
    reach = [a + b for a, b in zip(after, overhang, strict=True)]
    narrow = all(max(a, b) < size for a, b, size in zip(before, reach, window, strict=True))
    if narrow and not (count_pad and any(overhang)):
        return pooled(x, before, tuple(reach), **({"count_include_pad": 1} if count_pad else {}))

    none = (0,) * len(window)
    mask = p.full((1, 1, *x.shape[2:]), 1, x.dtype)
    mask = p.pad(p.pad(mask, (0, 0, *before), (0, 0, *after), count_pad), (0, 0, *none), (0, 0, *overhang))
    share = pooled(mask, none, none)  # A window with no element gives zero.
    if kind == "max":
        return p.where(share > 0, pooled(p.pad(x, (0, 0, *before), (0, 0, *reach), -math.inf), none, none), 0)
    # The average over whole windows, divided by the share of each window that counts.
    return p.where(share > 0, pooled(p.pad(x, (0, 0, *before), (0, 0, *reach)), none, none) / share, 0)


@rule(p.resize_bilinear)
def _(t: Target, y: Value, x: Value, size: Shape, align_corners: bool) -> Value | None:
    if x.dtype is float64:
        return None
    x, mapping = p.wide(x), "align_corners" if align_corners else "half_pixel"
    attrs = {"mode": "linear", "coordinate_transformation_mode": mapping}
    return p.cast(
        onnx("Resize", Type(y.shape, x.dtype), x, ABSENT, ABSENT, t.sizes(y.shape), **attrs), y.dtype
    )


@rule(p.softmax_p)
def _(t: Target, y: Value, x: Value, axis: int, log: bool) -> Value:
    return onnx("LogSoftmax" if log else "Softmax", y, x, axis=axis)


def epsilon_of(x: Value, eps: Any) -> float | None:
    """`eps` for an attribute, which is a constant float32."""
    return None if x.dtype is float64 or fixed(eps) is None else float(fixed(eps))


@rule(p.batch_norm_inference)
def _(t: Target, y: Value, x: Value, *vectors: Value, axis: int, eps: float) -> Value | None:
    if x.ndim < 2 or (epsilon := epsilon_of(x, eps)) is None:
        return None
    x = p.move_axis(p.wide(x), axis, 1)
    return p.cast(p.move_axis(onnx("BatchNormalization", x, x, *vectors, epsilon=epsilon), 1, axis), y.dtype)


@rule(p.layer_norm)
def _(t: Target, ys: Any, x: Value, gamma: Value, beta: Value, axis: int, eps: float) -> list[Value] | None:
    if same(x.size, 0) or (epsilon := epsilon_of(x, eps)) is None:
        return None
    rows = p.move_axis(p.wide(x), axis, -1)
    centre = p.mean(rows, [-1], keepdims=True)
    # ONNX Runtime would fuse a cast from integers in too, and then refuse its own graph. It fuses only
    # powers.
    is_cast = rows.node and rows.node.op.name in ("cast", "Cast") and not rows.node.inputs[0].dtype.is_float
    variance = p.mean(
        (rows - centre) * (rows - centre) if is_cast else (rows - centre) ** 2, [-1], keepdims=True
    )
    if t.opset >= 17:
        y = onnx("LayerNormalization", rows, rows, gamma, beta, axis=-1, epsilon=epsilon)
    else:  # The spelling that runtimes fuse.
        y = (rows - centre) / p.sqrt(variance + epsilon) * gamma + beta
    statistics = [p.reshape(statistic, ys[1].shape) for statistic in (centre, variance)]
    return [p.cast(p.move_axis(y, -1, axis), x.dtype), *statistics]


# The operator, our gates in its order, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


@rule(p.recurrence)
def _(t: Target, ys: Any, x: Value, *operands: Value, mode: str, reverse: bool) -> list[Value] | None:
    count = 1 + (mode == "lstm")
    first, lengths, units = operands[4 : 4 + count], operands[4 + count :], fixed(operands[1].shape[1])
    if units is None or x.dtype is float64:
        return None
    op_type, gates, attrs = _CELLS[mode]

    def arranged(weight: Value) -> Value:
        if len(gates) > 1:
            weight = p.reshape(weight, (len(gates), units, *weight.shape[1:]))
            return p.reshape(p.gather(weight, ints(*gates)), (1, len(gates) * units, *weight.shape[2:]))
        return p.reshape(weight, (1, *weight.shape))

    w_input, w_state, *biases = map(arranged, operands[:4])
    states = [p.reshape(state, (1, *state.shape)) for state in first]
    steps = p.cast(p.clip(lengths[0], low=0, high=x.shape[0]), int32) if lengths else ABSENT
    outputs = onnx_many(
        op_type,
        [Type((x.shape[0], 1, x.shape[1], units), x.dtype), *states],
        *(x, w_input, w_state, p.concat(biases, 1), steps, *states),
        hidden_size=units,
        direction="reverse" if reverse else "forward",
        **attrs,
    )
    y, *last = (p.reshape(output, like.shape) for output, like in zip(outputs, ys))
    if lengths:  # An empty sequence keeps its first state, where ONNX Runtime gives zeros.
        last = [p.where(p.along(lengths[0], 0, 2) > 0, new, old) for new, old in zip(last, first)]
    return [y, *last]
