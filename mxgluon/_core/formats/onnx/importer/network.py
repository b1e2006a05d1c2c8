"""Rules for convolution, pooling and normalization."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from .... import primitives
from .... import primitives as p
from ....graph import Size, Value, product, smaller
from ....graph.dtype import float32, float64, int8, int64, uint8
from ....ops.arguments import axes_of, choice, require
from ....ops.resize import col2im
from .reductions import root
from .rules import element_type, rule, with_attributes_of
from .sizes import integers, sizes
from .structure import padded

Ints = Sequence[int]
_AUTO_PADS = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"


def _spans(kernel: Sequence[Size], dilations: Ints) -> list[int]:
    return [(int(size) - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]


def _halves(totals: Ints, auto_pad: str) -> list[int]:
    first = [total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
    return [*first, *(total - part for total, part in zip(totals, first))]


def _automatic(given: Ints, totals: Ints, auto_pad: str) -> list[int]:
    """The pads of `auto_pad`. Some exporters write them out as well."""
    pads = _halves(totals, auto_pad)
    require(not any(given) or list(given) == pads, f"the pads {given} contradict `auto_pad`, {auto_pad}")
    return pads


def _kernel(w: Value, kernel_shape: Ints) -> Sequence[Size]:
    agrees = not kernel_shape or tuple(kernel_shape) == w.shape[2:]
    require(agrees, f"`kernel_shape` is {kernel_shape}, but the weight has the shape {w.shape}")
    return w.shape[2:]


def _geometry(
    x: Value, kernel: Sequence[Size], auto_pad: str, dilations: Ints, pads: Ints, strides: Ints
) -> dict[str, Any]:
    rank = len(kernel)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    require(
        2 * len(strides) == 2 * len(dilations) == len(pads) == 2 * rank == 2 * (x.ndim - 2),
        f"expected strides, dilations and two pads for each of the {x.ndim - 2} spatial axes of the data",
    )
    require(min(*strides, *dilations) > 0, f"expected positive strides and dilations: {strides}, {dilations}")
    require(min(pads) >= 0, f"expected no negative pads, but got {pads}")
    if choice("auto_pad", auto_pad, _AUTO_PADS) != "NOTSET":
        axes = zip(x.shape[2:], _spans(kernel, dilations), strides, strict=True)
        totals = (max(span - (int(size % step) or step), 0) for size, span, step in axes)
        pads = _automatic(pads, [0] * rank if auto_pad == "VALID" else list(totals), auto_pad)
    parts = {"strides": strides, "dilations": dilations, "pads_begin": pads[:rank], "pads_end": pads[rank:]}
    return {key: tuple(part) for key, part in parts.items()}


def _biased(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + p.along(bias, 1, y.ndim)


def kernel_geometry(
    x: Value,
    w: Value,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> dict[str, Any]:
    """The attributes of `p.conv`, from those of `Conv`."""
    return {"groups": group, **_geometry(x, _kernel(w, kernel_shape), auto_pad, dilations, pads, strides)}


@rule("Conv")
@with_attributes_of(kernel_geometry)
def conv(x: Value, w: Value, bias: Value | None = None, **attributes: Any) -> Value:
    return _biased(p.conv(x, w, **kernel_geometry(x, w, **attributes)), bias)


@rule("Col2Im")
def _(
    x: Value, image: Value, block: Value, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    size, kernel = sizes(image), integers(block)
    before, after = (pads or [0] * 2 * len(size))[: len(size)], (pads or [0] * 2 * len(size))[len(size) :]
    whole = tuple(a + n + b for a, n, b in zip(before, size, after, strict=True))
    y = col2im.body(x, whole, tuple(kernel), tuple(strides), tuple(dilations))
    return p.slice_(y, (0, 0, *before), (*y.shape[:2], *size))


@rule("ConvTranspose")
def _(
    x: Value,
    w: Value,
    bias: Value | None = None,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    rank, geometry = w.ndim - 2, _geometry(x, _kernel(w, kernel_shape), "NOTSET", dilations, pads, strides)
    strides, extra = geometry["strides"], output_padding or [0] * rank
    spans = _spans(w.shape[2:], geometry["dilations"])
    whole = [(size - 1) * step + span for size, step, span in zip(x.shape[2:], strides, spans, strict=True)]
    pads = geometry["pads_begin"] + geometry["pads_end"]
    lead = [0] * rank
    if choice("auto_pad", auto_pad, _AUTO_PADS) == "VALID" and not output_shape:
        _automatic(pads, [0] * rank, auto_pad)
    elif output_shape or auto_pad != "NOTSET":
        wanted = output_shape[-rank:] or [size * step for size, step in zip(x.shape[2:], strides)]
        totals = [int(size + more - target) for size, more, target in zip(whole, extra, wanted, strict=True)]
        pads = _automatic(() if output_shape else pads, [max(total, 0) for total in totals], auto_pad)
        if not output_shape:  # SAME shares out negative padding too. `output_shape` adds only at the end.
            lead = [max(-first, 0) for first in _halves(totals, auto_pad)[:rank]]
        extra = [more - min(total, 0) - first for more, total, first in zip(extra, totals, lead)]
    # The primitive reaches less than a stride beyond the last window. Further out all is zero.
    near = [min(more, end + step - 1) for more, end, step in zip(extra, pads[rank:], strides)]
    ends = tuple(max(end - more, 0) for end, more in zip(pads[rank:], near))
    size = tuple(n + more - a - b for n, more, a, b in zip(whole, near, pads[:rank], pads[rank:]))
    geometry.update(pads_begin=tuple(pads[:rank]), pads_end=ends)
    y = p.conv_grad_data(x, w, size=size, groups=group, **geometry)
    return _biased(padded(y, [0, 0, *lead], [0, 0, *(a - b for a, b in zip(extra, near))]), bias)


class _Windows:
    """The windows of a pooling node."""

    def __init__(self, x: Value, kernel: Ints, ceil: int, auto_pad: str, *lists: Ints) -> None:
        self.kernel, self.ceil = tuple(kernel), bool(ceil) and auto_pad == "NOTSET"
        self.geometry = _geometry(x, kernel, auto_pad, *lists)
        self.dilations = self.geometry.pop("dilations")
        self.counts = p.window_counts(x.shape[2:], _spans(kernel, self.dilations), self.geometry, self.ceil)
        if self.ceil:  # ONNX has no window that starts after the data.
            axes = zip(self.counts, x.shape[2:], self.geometry["pads_begin"], self.geometry["strides"])
            self.counts = tuple(smaller(n, (size + first - 1) // step + 1) for n, size, first, step in axes)
        self.has_kernel = max(self.dilations) == 1 and len(kernel) <= 3 and x.dtype.is_float

    def pool(self, x: Value, kind: str, count_pad: bool = False) -> Value:
        y = p.pool(x, kind=kind, window=self.kernel, ceil=self.ceil, count_pad=count_pad, **self.geometry)
        return p.slice_(y, [0] * y.ndim, (*y.shape[:2], *self.counts))

    def taps(self, x: Value, fill: Any, beyond: Any) -> list[Value]:
        """For each place in the window, its element in every window. `beyond` follows the padding."""
        strides = self.geometry["strides"]
        x = p.pad(x, (0, 0, *self.geometry["pads_begin"]), (0, 0, *self.geometry["pads_end"]), fill)
        x = p.pad(x, [0] * x.ndim, (0, 0, *(step * self.ceil for step in strides)), beyond)
        offsets = (range(0, size * step, step) for size, step in zip(self.kernel, self.dilations))
        shape = (*x.shape[:2], *self.counts)
        return [p.slice_(x, (0, 0, *at), shape, (1, 1, *strides)) for at in itertools.product(*offsets)]


@rule("MaxPool")
def _(
    x: Value,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    *,
    outputs: int,
) -> list[Value]:
    # With these, codes reach the 8-bit kernel.
    grid = [p.scalar(1, float32), p.scalar(0, x.dtype)] if x.dtype in (int8, uint8) else []
    real = p.dequantize(x, *grid, axis=0) if grid else x if x.dtype.is_float else p.cast(x, float32)
    windows = _Windows(real, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)
    if windows.has_kernel and outputs == 1:
        y = windows.pool(real, "max")
        return [p.quantize(y, *grid, axis=0) if grid else p.cast(y, x.dtype)]
    taps = windows.taps(real, -math.inf, -math.inf)
    y = functools.reduce(p.maximum, taps)
    order = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    places = p.transpose(p.reshape(p.iota(x.size), [x.shape[axis] for axis in order]), order)
    found = p.full(y.shape, -1, int64)
    for tap, place in reversed(list(zip(taps, windows.taps(places, -1, -1)))):
        found = p.where(p.eq(tap, y) & (place >= 0), place, found)
    return [p.cast(y, x.dtype), found]


@rule("AveragePool")
def _(
    x: Value,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    windows = _Windows(x, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)
    if windows.has_kernel:
        return windows.pool(x, "avg", bool(count_include_pad))
    # With dilations, ONNX's tests count what a last window overhangs as padding too.
    ones, beyond = (
        p.full((1, 1, *x.shape[2:]), 1, x.dtype.wide),
        count_include_pad and max(windows.dilations) > 1,
    )
    counts = p.total(windows.taps(ones, count_include_pad, beyond))
    return p.cast(p.total(windows.taps(p.wide(x), 0, 0)) / counts, x.dtype)


@rule("LpPool")
def _(
    x: Value,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    windows = _Windows(x, kernel_shape, ceil_mode, auto_pad, dilations, pads, strides)
    return primitives.cast(root(primitives.total(windows.taps(_powers(x, p), 0, 0)), p), x.dtype)


def _powers(x: Value, order: float) -> Value:
    require(order > 0, f"expected a positive `p`, but got {order}")
    return abs(p.wide(x)) ** order


def _norm(x: Value, order: float, axes: Ints) -> Value:
    return root(p.reduce(_powers(x, order), "sum", axes, keepdims=True), order)


rule("GlobalAveragePool")(lambda x: p.mean(x, range(2, x.ndim), keepdims=True))
rule("GlobalMaxPool")(lambda x: p.reduce(x, "max", range(2, x.ndim), keepdims=True))
rule("GlobalLpPool")(lambda x, p=2: primitives.cast(_norm(x, p, range(2, x.ndim)), x.dtype))


@rule("LpNormalization")
def _(x: Value, axis: int = -1, p: int = 2) -> Value:
    norm = _norm(x, p, [axis])
    return primitives.cast(primitives.wide(x) / primitives.where(primitives.eq(norm, 0), 1, norm), x.dtype)


@rule("LRN")
def _(x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    wide = p.wide(x)
    if size % 2:
        return p.cast(p.local_response(wide, alpha=alpha, beta=beta, knorm=bias, window=size), x.dtype)
    squares = p.pad(
        wide * wide, *(p.replaced([0] * x.ndim, 1, margin) for margin in ((size - 1) // 2, size // 2))
    )
    total = p.total(p.narrow(squares, 1, i, x.shape[1]) for i in range(size))
    return p.cast(wide / (bias + total * (alpha / size)) ** beta, x.dtype)


@rule("BatchNormalization")
def _(
    x: Value,
    *given: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    is_test: int = 1,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    require(len(given) == 4, "expected a scale, a bias, a mean and a variance")
    # Unless `spatial`, each place in each channel has statistics of its own.
    rows = x if spatial and x.ndim > 1 else p.reshape(x, (x.shape[0], product(x.shape[1:])))
    gamma, beta, *stored = (p.cast(p.reshape(vector, (vector.size,)), x.dtype.wide) for vector in given)
    if is_test and not training_mode:
        return [p.reshape(p.batch_norm_inference(rows, gamma, beta, *stored, axis=1, eps=epsilon), x.shape)]
    y, *seen = p.batch_norm(rows, gamma, beta, axis=1, eps=epsilon)
    moved = (p.reshape(a * momentum + b * (1 - momentum), given[2].shape) for a, b in zip(stored, seen))
    return [p.reshape(y, x.shape), *(p.cast(statistic, given[2].dtype) for statistic in moved)]


def _stashed(x: Value, stash_type: int) -> Value:
    """`x` as the statistics are to be computed from it. They never have less precision than float32."""
    return p.cast(x, float64) if element_type(stash_type) is float64 else x


def _standardize(x: Value, axis: int, eps: float, *affine: Value) -> list[Value]:
    """A layer norm over all the axes from `axis` on, with its means and variances."""
    size = product(x.shape[axis:])
    vectors = [p.cast(p.reshape(vector, (size,)), x.dtype.wide) for vector in affine]
    vectors += [p.full((size,), fill, x.dtype.wide) for fill in (1, 0)[len(affine) :]]
    y, *statistics = p.layer_norm(p.reshape(x, (*x.shape[:axis], size)), *vectors, axis=axis, eps=eps)
    return [p.reshape(y, x.shape), *(p.reshape(s, (*s.shape, *[1] * (x.ndim - axis))) for s in statistics)]


@rule("LayerNormalization")
def layer_norm(
    x: Value, *affine: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    axis = p.axis_index(axis, x.ndim)
    fits = all(vector.shape == x.shape[axis:] for vector in affine)
    y, centre, variance = _standardize(_stashed(x, stash_type), axis, epsilon, *(affine if fits else ()))
    y = p.cast(y, x.dtype)
    if not fits:
        y = p.total([y * affine[0], *affine[1:]])
    return [y, *(p.cast(s, element_type(stash_type)) for s in (centre, 1 / p.sqrt(variance + epsilon)))]


@rule("InstanceNormalization")
def _(x: Value, scale: Value, bias: Value, epsilon: float = 1e-5) -> Value:
    return _biased(_standardize(x, 2, epsilon)[0] * p.along(scale, 1, x.ndim), bias)


@rule("GroupNormalization")
def group_norm(
    x: Value, scale: Value, bias: Value, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    groups = p.reshape(x, (x.shape[0], num_groups, product(x.shape[1:]) // num_groups))
    # Opset 18 has a scale for each group, and later ones for each channel.
    shape = (x.shape[0], scale.size, product(x.shape[1:]) // scale.size)
    y = p.reshape(p.cast(_standardize(_stashed(groups, stash_type), 2, epsilon)[0], x.dtype), shape)
    return p.reshape(_biased(y * p.along(scale, 1, 3), bias), x.shape)


@rule("RMSNormalization")
def rms_norm(x: Value, scale: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    wide, axes = p.wide(_stashed(x, stash_type)), range(p.axis_index(axis, x.ndim), x.ndim)
    return p.cast(wide / p.sqrt(p.mean(wide * wide, axes, keepdims=True) + epsilon), scale.dtype) * scale


@rule("MeanVarianceNormalization")
def _(x: Value, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    centred, _, variance = p.moments(p.wide(x), axes_of(axes, x.ndim) or range(x.ndim))
    return p.cast(centred / (root(variance, 2) + epsilon), x.dtype)
