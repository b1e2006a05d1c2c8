"""Dense layers, convolution, pooling, dropout and embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Size, Value, active_trace, product
from .arguments import ArgumentError, axes_of, choice, positions
from .settings import check_rank, check_shape, per_axis

Ints = Sequence[int]
_LAYOUTS = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def _with_bias(weight: Sequence[Size], units: Size, no_bias: bool) -> dict[str, Any]:
    return {"weight": tuple(weight)} if no_bias else {"weight": tuple(weight), "bias": (units,)}


def _checked_bias(bias: Value | None, no_bias: bool, units: Size) -> Value | None:
    if bias is not None:
        if no_bias:
            raise ArgumentError("a bias was given, but no_bias is set; pass no_bias=False to use it")
        check_shape("a bias", bias, (units,))
    return bias


def add_bias(y: Value, bias: Value | None, no_bias: bool) -> Value:
    """Adds one number to each channel, on axis 1."""
    bias = _checked_bias(bias, no_bias, y.shape[1])
    return y if bias is None else y + p.along(bias, 1, y.ndim)


def _dense_weights(data: Any, num_hidden: int, no_bias: bool, flatten: bool, **_: Any) -> dict[str, Any]:
    units = product(data.shape[1:]) if flatten else data.shape[-1]
    return _with_bias((num_hidden, units), num_hidden, no_bias)


@op(weights=_dense_weights, synonyms={"x": "data"})
def FullyConnected(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    num_hidden: int | None = None,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    """A dense layer: `data @ weight.T + bias`.

    Args:
        data: The input, with the batch first.
        weight: A matrix of (num_hidden, inputs).
        bias: A vector of (num_hidden,), or None.
        num_hidden: The number of outputs. A symbol needs it to infer the shape of `weight`.
        no_bias: Whether to leave the bias out.
        flatten: Whether all axes but the first are the inputs. Otherwise only the last axis is.

    Shapes:
        (N, ...) gives (N, num_hidden). Without `flatten`, (..., inputs) gives (..., num_hidden).

    Example:
        >>> npx.fully_connected(np.ones((2, 5, 3)), np.ones((4, 3)), no_bias=True, flatten=False).shape
        (2, 5, 4)
    """
    check_rank("a weight", weight, 2)
    if data.ndim == 0:
        raise ShapeError("expected data of at least one dimension, but got a scalar")
    if num_hidden is not None and weight.shape[0] != num_hidden:
        raise ShapeError(
            f"num_hidden is {num_hidden}, but the weight {weight.shape} has {weight.shape[0]} rows"
        )
    bias = _checked_bias(bias, no_bias, weight.shape[0])
    parameters = [weight] if bias is None else [weight, bias]
    if flatten:
        return p.linear(p.reshape(data, (data.shape[0], product(data.shape[1:]))), *parameters)
    if data.ndim == 1:
        return p.reshape(p.linear(p.reshape(data, (1, data.size)), *parameters), weight.shape[:1])
    return p.linear(data, *parameters)


def _is_channels_last(data: Any, layout: str | None) -> bool:
    check_rank("data", data, *_LAYOUTS)
    for rank, layouts in _LAYOUTS.items():
        if layout in layouts:
            check_rank(f"{layout} data", data, rank)
    first, last = _LAYOUTS[data.ndim]
    return choice("layout", layout, (None, first, last)) == last


def _kernel(data: Any, kernel: Any) -> tuple[int, ...]:
    if isinstance(kernel, (tuple, list)) and kernel and len(kernel) != data.ndim - 2:
        raise ShapeError(
            f"the kernel {kernel} needs data of {len(kernel) + 2} dimensions, but got {data.shape}"
        )
    return per_axis("kernel", kernel, data.ndim - 2)


def _filter_shape(data: Any, kernel: Any, layout: str | None, rows: Size, channels: Size, groups: int) -> Any:
    if groups < 1 or channels % groups != 0 or rows % groups != 0:
        raise ShapeError(f"{groups} groups do not divide both {rows} and {channels} channels")
    window, columns = _kernel(data, kernel), channels // groups
    return (rows, *window, columns) if _is_channels_last(data, layout) else (rows, columns, *window)


def _channels(data: Any, layout: str | None) -> Size:
    return data.shape[-1 if _is_channels_last(data, layout) else 1]


def convolution_weights(
    data: Any, kernel: Ints, num_filter: int, num_group: int, no_bias: bool, layout: str | None, **_: Any
) -> dict[str, Any]:
    shape = _filter_shape(data, kernel, layout, num_filter, _channels(data, layout), num_group)
    return _with_bias(shape, num_filter, no_bias)


def _deconvolution_weights(
    data: Any, kernel: Ints, num_filter: int, num_group: int, no_bias: bool, layout: str | None, **_: Any
) -> dict[str, Any]:
    shape = _filter_shape(data, kernel, layout, _channels(data, layout), num_filter, num_group)
    return _with_bias(shape, num_filter, no_bias)


def window_geometry(rank: int, stride: Any, dilate: Any, pad: Any) -> dict[str, Any]:
    """MXNet's settings as the attributes of `p.conv`."""
    pads = per_axis("pad", pad, rank, 0)
    strides, dilations = per_axis("stride", stride, rank, 1), per_axis("dilate", dilate, rank, 1)
    return dict(strides=strides, pads_begin=pads, pads_end=pads, dilations=dilations)


def _channels_first(data: Value, weight: Value, kernel: Any, last: bool) -> tuple[Value, Value]:
    check_rank(f"a weight for the data {data.shape}", weight, data.ndim)
    x, w = (p.move_axis(data, -1, 1), p.move_axis(weight, -1, 1)) if last else (data, weight)
    if kernel is not None and w.shape[2:] != _kernel(data, kernel):
        raise ShapeError(f"the kernel is {kernel}, but the weight {weight.shape} has {w.shape[2:]}")
    return x, w


def _finish(y: Value, bias: Value | None, no_bias: bool, num_filter: int | None, last: bool) -> Value:
    if num_filter is not None and y.shape[1] != num_filter:
        raise ShapeError(f"num_filter is {num_filter}, but the weight has {y.shape[1]} filters")
    y = add_bias(y, bias, no_bias)
    return p.move_axis(y, 1, -1) if last else y


@op(aliases=["Convolution_v1"], weights=convolution_weights)
def Convolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    kernel: Ints | None = None,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
) -> Value:
    """A convolution over one, two or three axes. As in other libraries, the filters are not flipped.

    Args:
        data: The input, by default (N, channels, *sizes).
        weight: The filters, of (num_filter, channels / num_group, *kernel). In a channels-last `layout`,
            their channels come last too.
        bias: A vector of (num_filter,), or None.
        kernel: The filters' size on each spatial axis.
        stride: The step between windows on each spatial axis. The default is 1.
        dilate: The distance between a filter's taps on each spatial axis. The default is 1.
        pad: The zeros added at both ends of each spatial axis. The default is 0.
        num_filter: The number of output channels.
        num_group: The channels are split into this many groups, and each output sees only its own group.
        no_bias: Whether to leave the bias out.
        layout: The order of the axes, such as "NCHW" or "NHWC".
        workspace: It has no effect.
        cudnn_tune: It has no effect.
        cudnn_off: It has no effect.

    Shapes:
        The result has `num_filter` channels. Each spatial size becomes `(size + 2 * pad - dilate * (kernel -
        1) - 1) // stride + 1`.

    Example:
        >>> images, filters = np.ones((1, 3, 8, 8)), np.ones((16, 3, 3, 3))
        >>> npx.convolution(images, filters, kernel=(3, 3), num_filter=16, no_bias=True).shape
        (1, 16, 6, 6)
    """
    last = _is_channels_last(data, layout)
    x, w = _channels_first(data, weight, kernel, last)
    y = p.conv(x, w, groups=int(num_group), **window_geometry(x.ndim - 2, stride, dilate, pad))
    return _finish(y, bias, no_bias, num_filter, last)


@op(weights=_deconvolution_weights)
def Deconvolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    kernel: Ints | None = None,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
) -> Value:
    """A transposed convolution: the gradient of `Convolution` with respect to its input.

    Args:
        data: The input, by default (N, channels, *sizes).
        weight: The filters, of (channels, num_filter / num_group, *kernel).
        bias: A vector of (num_filter,). It needs `no_bias=False`.
        kernel: The filters' size on each spatial axis.
        stride: The factor by which each spatial axis grows. The default is 1.
        dilate: The distance between a filter's taps on each spatial axis. The default is 1.
        pad: The results removed from both ends of each spatial axis. The default is 0.
        adj: The results added at the far end of each spatial axis. The default is 0.
        target_shape: The spatial sizes of the result. It replaces `pad` and `adj`.
        num_filter: The number of output channels.
        num_group: The channels are split into this many groups, and each output sees only its own group.
        no_bias: Whether to leave the bias out.
        layout: The order of the axes, such as "NCHW" or "NHWC".
        workspace: It has no effect.
        cudnn_tune: It has no effect.
        cudnn_off: It has no effect.

    Shapes:
        The result has `num_filter` channels. Each spatial size becomes `(size - 1) * stride + dilate *
        (kernel - 1) + 1 - 2 * pad + adj`.
    """
    last = _is_channels_last(data, layout)
    x, w = _channels_first(data, weight, kernel, last)
    rank = x.ndim - 2
    geometry = window_geometry(rank, stride, dilate, pad)
    axes = zip(x.shape[2:], w.shape[2:], geometry["strides"], geometry["dilations"])
    whole = [(size - 1) * step + (taps - 1) * spacing + 1 for size, taps, step, spacing in axes]
    pads, extra = geometry["pads_begin"], per_axis("adj", adj, rank, 0)
    if any(target := per_axis("target_shape", target_shape, rank, 0)):
        excess = [int(size - wanted) for size, wanted in zip(whole, target)]
        if min(excess) < 0:
            raise ShapeError(f"expected a target_shape of at most {tuple(whole)}, but got {target}")
        pads, extra = tuple((n + 1) // 2 for n in excess), tuple(n % 2 for n in excess)
    if any(not 0 <= more < trim + step for more, trim, step in zip(extra, pads, geometry["strides"])):
        raise ShapeError(f"expected adj below the stride {geometry['strides']}, but got {extra}")
    size = tuple(n + (more - 2 * trim) for n, trim, more in zip(whole, pads, extra))
    if any(n < 1 for n in size):
        raise ShapeError(f"the padding {pads} leaves nothing of a result of size {tuple(whole)}")
    ends = tuple(
        trim if more < step else max(trim - more, 0)
        for trim, more, step in zip(pads, extra, geometry["strides"])
    )
    geometry.update(pads_begin=pads, pads_end=ends)
    y = p.conv_grad_data(x, w, size=size, groups=int(num_group), **geometry)
    return _finish(y, bias, no_bias, num_filter, last)


def _to_first_maximum(g: Value, x: Value) -> list[Value]:
    rows = p.reshape(x, (*x.shape[:2], product(x.shape[2:])))
    chosen = p.eq(p.argreduce(rows, 2, largest=True, keepdims=True), p.iota(rows.shape[2]))
    return [p.where(p.reshape(chosen, x.shape), g, 0)]


def _pool_globally(x: Value, kind: str) -> Value:
    axes = range(2, x.ndim)
    if kind == "avg":
        return p.mean(x, axes, keepdims=True)
    y = p.reduce(x, kind, axes, keepdims=True)
    return p.custom_gradient(y, [x], _to_first_maximum) if kind == "max" else y


def _pool_windows(
    x: Value, kind: str, window: Ints, strides: Ints, pads: Ints, convention: str, count_pad: bool
) -> Value:
    ends, ceil = pads, convention == "full"
    if convention == "same":
        if any(pads):
            raise ArgumentError(f"the pooling convention 'same' takes no padding, but got {pads}")
        ends, count_pad = tuple(size - 1 for size in window), False
    if kind == "sum":
        # As padding, an overhang counts in the average, so that every window has the same divisor.
        ends = tuple(end + (step - 1) * ceil for end, step in zip(ends, strides))
        ceil, count_pad = False, True
    geometry = dict(window=window, strides=strides, pads_begin=pads, pads_end=ends, ceil=ceil)
    y = p.pool(x, kind="max" if kind == "max" else "avg", count_pad=count_pad, **geometry)
    return y * math.prod(window) if kind == "sum" else y


def _root(total: Value, degree: int) -> Value:
    # The slope is infinite at zero, where the gradient should vanish.
    zero = p.eq(total, 0)
    return p.where(zero, 0, p.sign(total) * abs(p.where(zero, 1, total)) ** (1 / degree))


@op(aliases=["Pooling_v1"])
def Pooling(
    data: Value,
    kernel: Ints = (),
    pool_type: str = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: str = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> Value:
    """Reduces each window of each channel to one number, over one, two or three axes.

    Args:
        data: The input, by default (N, channels, *sizes).
        kernel: The window's size on each spatial axis.
        pool_type: "max", "avg", "sum", or "lp" for a norm.
        global_pool: Whether each whole channel is one window. Its spatial sizes then become 1.
        pooling_convention: How a window that runs past the end is treated. "valid" drops it, and "full" keeps
            it. "same" gives one window for each stride.
        stride: The step between windows on each spatial axis. The default is 1, not the window's size.
        pad: The padding at both ends of each spatial axis. The default is 0.
        p_value: The power of the "lp" norm.
        count_include_pad: Whether an average counts the padding. By default it does.
        layout: The order of the axes, such as "NCHW" or "NHWC".
        cudnn_off: It has no effect.

    Shapes:
        With "valid", each spatial size becomes `(size + 2 * pad - kernel) // stride + 1`.

    Example:
        >>> npx.pooling(np.array([[[1, 4, 3, 2]]]), kernel=(2,), stride=(2,)).tolist()
        [[[4.0, 3.0]]]
    """
    choice("pool_type", pool_type, ("max", "avg", "sum", "lp"))
    choice("pooling_convention", pooling_convention, ("valid", "full", "same"))
    last = _is_channels_last(data, layout)
    x, kind, degree = p.move_axis(data, -1, 1) if last else data, pool_type, 1
    if pool_type == "lp":
        if p_value is None or p_value < 1:
            raise ArgumentError(f"expected a p_value of 1 or more for 'lp' pooling, but got {p_value}")
        kind, degree = "sum", int(p_value)
        x = x**degree
    if global_pool:
        y = _pool_globally(x, kind)
    else:
        strides, pads = per_axis("stride", stride, x.ndim - 2, 1), per_axis("pad", pad, x.ndim - 2, 0)
        count_pad = count_include_pad is None or bool(count_include_pad)
        y = _pool_windows(x, kind, _kernel(x, kernel), strides, pads, pooling_convention, count_pad)
    y = y if degree == 1 else _root(y, degree)
    return p.move_axis(y, 1, -1) if last else y


class DropoutMask(NamedTuple):
    kept: Value
    gain: float  # of what is kept


def dropout_mask(shape: Sequence[Size], rate: float, always: bool = False) -> DropoutMask | None:
    """None where dropout changes nothing."""
    if not 0 <= rate <= 1:
        raise ArgumentError(f"expected a dropout probability between 0 and 1, but got {rate}")
    if not (always or active_trace().training) or rate == 0:
        return None
    kept = p.reshape(p.random_uniform(product(shape)), shape) >= rate
    return DropoutMask(kept, 1 / (1 - rate) if rate < 1 else 0)


def drop(x: Value, rate: float, axes: Ints = (), always: bool = False) -> Value:
    """Dropout, with one draw shared along `axes`."""
    shared = axes_of(axes, x.ndim)
    mask = dropout_mask([1 if axis in shared else size for axis, size in enumerate(x.shape)], rate, always)
    if mask is None:
        return x
    p.float_dtype(x)
    return p.where(mask.kept, x * mask.gain, 0)


@op
def Dropout(
    data: Value, p: float = 0.5, mode: str = "training", axes: Ints = (), cudnn_off: bool = False
) -> Value:
    """In training, sets random elements to zero, and scales the rest so that the mean stays the same.

    Args:
        data: An array of any shape, which the result has too.
        p: The probability of a zero.
        mode: "always" also applies it outside training.
        axes: The axes along which the mask is shared.
        cudnn_off: It has no effect.
    """
    return drop(data, p, axes, always=choice("mode", mode, ("training", "always")) == "always")


@op(weights=lambda input_dim, output_dim, **_: {"weight": (input_dim, output_dim)})
def Embedding(
    data: Value,
    weight: Value,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: Any = None,
    sparse_grad: bool = False,
) -> Value:
    """Looks up a row of a table for each index.

    Args:
        data: The indices, as integers or floats. One outside the table is clipped to the first or last row.
        weight: The table, of (input_dim, output_dim).
        input_dim: The number of rows. A symbol needs it to infer the shape of `weight`.
        output_dim: The length of each row. A symbol needs it too.
        dtype: The element type of `weight`, for a symbol.
        sparse_grad: Whether the gradient of `weight` holds only the rows that were read.

    Shapes:
        Indices of any shape (...) give (..., output_dim).
    """
    check_rank("a weight", weight, 2)
    stated = (input_dim, output_dim)
    check_shape(
        "a weight", weight, [have if size is None else size for size, have in zip(stated, weight.shape)]
    )
    return (p.lookup if sparse_grad else p.gather)(weight, positions(data, weight.shape[0], "clip"))


@op(name="_contrib_SparseEmbedding", weights=Embedding.weights)
def SparseEmbedding(
    data: Value,
    weight: Value,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: Any = None,
    deterministic: bool = False,
) -> Value:
    """`Embedding` with `sparse_grad`."""
    return Embedding.body(data, weight, input_dim, output_dim, dtype, True)
