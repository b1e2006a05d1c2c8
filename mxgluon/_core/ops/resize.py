"""Resizing, warping and windowing of (batch, channels, height, width) data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Dim, DType, Shape, Size, Value, larger, product
from .arguments import ArgumentError, arrays_of, as_tuple, choice, require, shape_of
from .network import Deconvolution, Ints, add_bias, convolution_weights, window_geometry
from .settings import check_rank, check_shape, per_axis


def _repeat_pixels(x: Value, factor: Size) -> Value:
    n, c, h, w = x.shape
    blocks = p.broadcast(p.reshape(x, (n, c, h, 1, w, 1)), (n, c, h, factor, w, factor))
    return p.reshape(blocks, (n, c, h * factor, w * factor))


def _upsampling_weights(data: Any, scale: int, sample_type: str, **_: Any) -> dict[str, Any]:
    taps = 2 * scale - scale % 2
    return {"weight": (data.shape[1], 1, taps, taps)} if sample_type == "bilinear" else {}


@op(weights=_upsampling_weights)
def UpSampling(
    data: Value,
    weight: Value | None = None,
    *others: Value,
    scale: int,
    num_filter: int = 0,
    sample_type: str = "nearest",
    multi_input_mode: str = "concat",
    num_args: int | None = None,
    workspace: int = 512,
) -> Value:
    """Enlarges images `scale` times.

    "nearest" repeats pixels. It takes any number of arrays, brings all to the size of the enlarged first, and
    joins their channels ("concat") or adds them ("sum"). "bilinear" deconvolves each channel with `weight`.
    """
    require(scale >= 1, f"expected a positive scale, but got {scale}")
    images = arrays_of([data] if weight is None else [data, weight, *others])
    for image in images:
        check_rank("data", image, 4)
    if choice("sample_type", sample_type, ("nearest", "bilinear")) == "bilinear":
        require(len(images) == 2, f"'bilinear' takes the data and a weight, but got {len(images)} array(s)")
        settings = dict(kernel=2 * scale - scale % 2, stride=scale, pad=scale // 2)
        return Deconvolution.body(*images, num_group=images[0].shape[1], **settings)
    parts = [_repeat_pixels(images[0], scale)]
    for image in images[1:]:
        parts.append(_repeat_pixels(image, int(parts[0].shape[2] // image.shape[2])))
        if parts[-1].shape[2:] != parts[0].shape[2:]:
            raise ShapeError(f"no whole factor takes the data {image.shape} to the size {parts[0].shape[2:]}")
    summed = choice("multi_input_mode", multi_input_mode, ("concat", "sum")) == "sum"
    return p.total(parts) if summed else p.concat(parts, 1)


def _scaled(size: Size, factor: float) -> Size:
    if factor == int(factor):
        return size * int(factor)
    top, bottom = float(factor).as_integer_ratio()
    if bottom <= 64:  # Such a product is exact in float32, so the size can stay symbolic.
        return size * top // bottom
    return int(numpy.float32(float(factor)) * numpy.float32(int(size)))  # Files assume float32's rounding.


_PARITY_MODES = {
    "to_even_down": lambda n: n - n % 2,
    "to_even_up": lambda n: n + n % 2,
    "to_odd_down": lambda n: n - (n + 1) % 2,
    "to_odd_up": lambda n: n + (n + 1) % 2,
}


@op(name="_contrib_BilinearResize2D", sizes=("height", "width"))
def BilinearResize2D(
    data: Value,
    like: Value | None = None,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: str = "size",
    align_corners: bool = True,
) -> Value:
    """Resizes images by bilinear interpolation.

    In the mode "size" the scales, where given, override `height` and `width`. "like" takes the size of
    `like`. "odd_scale" scales an odd size n to `(n - 1) * scale + 1`. "to_even_down", "to_even_up",
    "to_odd_down" and "to_odd_up" move each size by at most one.
    """
    check_rank("data", data, 4)
    wanted = [n if isinstance(n, Dim) else int(n) for n in (height, width)]
    old, scales = data.shape[2:], (scale_height, scale_width)
    if choice("mode", mode, ("size", "like", "odd_scale", *_PARITY_MODES)) == "size":
        size = [new if s is None else _scaled(n, s) for n, s, new in zip(old, scales, wanted)]
    elif mode == "like":
        if like is None:
            raise ArgumentError("the mode 'like' needs a second array, but none was given")
        check_rank("like", like, 4)
        size = list(like.shape[2:])
    elif mode == "odd_scale":
        if scale_height is None or scale_width is None:
            raise ArgumentError(f"the mode 'odd_scale' needs scale_height and scale_width, but got {scales}")
        size = [_scaled(n - n % 2, s) + n % 2 for n, s in zip(old, (scale_height, scale_width))]
    else:
        size = list(map(_PARITY_MODES[mode], old))
    if any(n < 1 for n in (*old, *size)):
        raise ShapeError(f"expected positive sizes, but got {old} to resize to {tuple(size)}")
    return p.resize_bilinear(data, size=tuple(size), align_corners=bool(align_corners))


def _averaging_matrix(old: Size, new: Size, dtype: DType) -> Value:
    bins, place = p.along(p.iota(new), 0, 2), p.iota(old)
    start, stop = bins * old / new, ((bins + 1) * old + (new - 1)) / new
    return p.where((place >= start) & (place < stop), 1 / p.cast(stop - start, dtype), 0)


@op(name="_contrib_AdaptiveAvgPooling2D")
def AdaptiveAvgPooling2D(data: Value, output_size: int | Sequence[int] = ()) -> Value:
    """Averages over the windows that split each image into `output_size`, by default one pixel."""
    check_rank("data", data, 4)
    size = shape_of(output_size) or (1,)
    if len(size) > 2 or any(n < 1 for n in size):
        raise ShapeError(f"expected one or two positive sizes for output_size, but got {output_size}")
    if size[0] == 1 and size[-1] == 1:
        return p.mean(data, [2, 3], keepdims=True)
    rows, columns = (
        _averaging_matrix(*pair, data.dtype) for pair in zip(data.shape[2:], (size[0], size[-1]))
    )
    return p.matmul(rows, p.linear(data, columns))


@op
def Crop(
    data: Value,
    crop_like: Value | None = None,
    num_args: int | None = None,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Value:
    """Cuts the size `h_w`, or that of `crop_like`, out of each image, from `offset` or from the centre."""
    check_rank("data", data, 4)
    size = per_axis("h_w", h_w, 2) if crop_like is None else crop_like.shape[2:]
    require(
        len(size) == 2 and all(n > 0 for n in size), f"expected a height and a width to keep, but got {size}"
    )
    centred = [(have - keep) // 2 for have, keep in zip(data.shape[2:], size)]
    starts = centred if center_crop else per_axis("offset", offset, 2)
    return p.slice_(data, (0, 0, *starts), (*data.shape[:2], *size))


def _sample(data: Value, y: Value, x: Value, weight: Value | float = 1) -> Value:
    """Bilinear samples (batch, *points, channels) at coordinates (batch, *points). Outside is zero."""
    rows, image = p.pixel_rows(data), p.along(p.iota(data.shape[0]), 0, y.ndim)
    return p.mix_rows(rows, [(at, share * weight) for at, share in p.corners(data.shape, image, y, x)])


def _entry(x: Value, axis: int, index: int) -> Value:
    return p.reshape(p.narrow(x, axis, index, 1), (*x.shape[:axis], *x.shape[axis + 1 :]))


@op
def BilinearSampler(data: Value, grid: Value, cudnn_off: bool | None = None) -> Value:
    """Reads images at `grid` (batch, 2, height, width), which holds x and y from -1 to 1. Outside is zero."""
    check_rank("data", data, 4)
    check_rank("a grid", grid, 4)
    check_shape("a grid", grid, (data.shape[0], 2, *grid.shape[2:]))
    x, y = ((p.cast(_entry(grid, 1, i), grid.dtype.wide) + 1) * (data.shape[3 - i] - 1) / 2 for i in (0, 1))
    return p.move_axis(_sample(data, y, x), -1, 1)


def _pixel_grid(height: Size, width: Size, dtype: DType) -> Value:
    axes = p.ramp(width, dtype), p.along(p.ramp(height, dtype), 0, 2)
    return p.concat([p.broadcast(axis, (1, height, width)) for axis in axes], 0)


def _normalized(grid: Value) -> Value:
    spans = [p.full((1, 1, 1), larger(grid.shape[axis] - 1, 1), grid.dtype) for axis in (-1, -2)]
    return grid * 2 / p.concat(spans, 0) - 1


@op
def GridGenerator(data: Value, transform_type: str = "affine", target_shape: Ints = (0, 0)) -> Value:
    """A grid for `BilinearSampler`, from "affine" maps (batch, 6) or a "warp" (batch, 2, height, width)."""
    if choice("transform_type", transform_type, ("affine", "warp")) == "warp":
        check_rank("a flow", data, 4)
        check_shape("a flow", data, p.replaced(data.shape, 1, 2))
        return _normalized(data + _pixel_grid(data.shape[2], data.shape[3], data.dtype))
    check_shape("affine maps", data, (*data.shape[:1], 6))
    size = shape_of(target_shape)
    require(
        len(size) == 2 and all(n > 0 for n in size), f"expected a height and a width, but got {target_shape}"
    )
    points = p.reshape(_normalized(_pixel_grid(size[0], size[1], data.dtype)), (2, product(size)))
    moved = p.matmul(p.reshape(data, (data.shape[0], 2, 3)), p.pad(points, (0, 0), (1, 0), 1))
    return p.reshape(moved, (data.shape[0], 2, *size))


@op(weights=lambda data, **_: {"loc": (data.shape[0], 6)})
def SpatialTransformer(
    data: Value,
    loc: Value,
    target_shape: Ints = (0, 0),
    transform_type: str = "affine",
    sampler_type: str = "bilinear",
    cudnn_off: bool | None = None,
) -> Value:
    """Resamples each image to `target_shape` through its affine map in `loc` (batch, 6)."""
    choice("transform_type", transform_type, ("affine",))
    choice("sampler_type", sampler_type, ("bilinear",))
    return BilinearSampler.body(data, GridGenerator.body(loc, "affine", target_shape))


def _window_counts(size: Shape, kernel: Sequence[Size], geometry: dict[str, Any]) -> Shape:
    spans = [(taps - 1) * spacing + 1 for taps, spacing in zip(kernel, geometry["dilations"])]
    return p.window_counts(size, spans, geometry)


def _deformable_convolution(
    data: Value, offset: Value, mask: Value | None, weight: Value, groups: int, parts: int, **settings: Any
) -> Value:
    check_rank("data", data, 4)
    check_rank("a weight", weight, 4)
    (batch, channels, *size), filters, kernel = data.shape, weight.shape[0], weight.shape[2:]
    geometry = window_geometry(2, settings["stride"], settings["dilate"], settings["pad"])
    out, taps = p.conv.infer(data, weight, groups=groups, **geometry).shape[2:], product(kernel)
    stated = (settings["num_filter"] or filters, weight.shape[1], *(settings["kernel"] or kernel))
    check_shape("a weight", weight, stated)
    if parts < 1 or channels % parts != 0:
        raise ShapeError(f"{parts} deformable groups do not divide {channels} channels")
    check_shape("offsets", offset, (batch, parts * taps * 2, *out))
    # Each deformable group counts as an image of its own. Points are (image, *out, *kernel).
    shifts = p.transpose(p.reshape(offset, (batch * parts, *kernel, 2, *out)), (3, 0, 4, 5, 1, 2))
    places = []
    for i in 0, 1:
        corner = p.ramp(out[i], data.dtype.wide) * geometry["strides"][i] - geometry["pads_begin"][i]
        tap = p.ramp(kernel[i], data.dtype.wide) * geometry["dilations"][i]
        places.append(
            p.along(corner, i, 4) + p.along(tap, i, 2) + p.cast(_entry(shifts, 0, i), data.dtype.wide)
        )
    y, x = places
    # The first form of the operator repeats the last pixel, and stops short before the first.
    if mask is None:
        share = p.cast((y >= 0) & (y < size[0]) & (x >= 0) & (x < size[1]), y.dtype)
        y, x = p.minimum(y, size[0] - 1), p.minimum(x, size[1] - 1)
    else:
        check_shape("a mask", mask, (batch, parts * taps, *out))
        share = p.cast(p.transpose(p.reshape(mask, (batch * parts, *kernel, *out)), (0, 3, 4, 1, 2)), y.dtype)
    samples = _sample(p.reshape(data, (batch * parts, channels // parts, *size)), y, x, share)
    by_part = p.reshape(samples, (batch, parts, product(out), taps, channels // parts))
    depth = channels // groups * taps
    columns = p.reshape(p.transpose(by_part, (0, 1, 4, 3, 2)), (batch, groups, depth, product(out)))
    result = p.matmul(p.reshape(weight, (groups, filters // groups, depth)), columns)
    return p.reshape(result, (batch, filters, *out))


@op(name="_contrib_DeformableConvolution", weights=convolution_weights)
def DeformableConvolution(
    data: Value,
    offset: Value,
    weight: Value,
    bias: Value | None = None,
    kernel: Ints | None = None,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: str | None = None,
) -> Value:
    """A 2-D `Convolution` whose taps are each moved by a (y, x) pair of channels of `offset`."""
    choice("layout", layout, (None, "NCHW"))
    settings = dict(kernel=kernel, stride=stride, dilate=dilate, pad=pad, num_filter=num_filter)
    y = _deformable_convolution(data, offset, None, weight, num_group, num_deformable_group, **settings)
    return add_bias(y, bias, no_bias)


@op(name="_contrib_ModulatedDeformableConvolution", weights=convolution_weights)
def ModulatedDeformableConvolution(
    data: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    kernel: Ints | None = None,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: str | None = None,
) -> Value:
    """`DeformableConvolution` with each tap also scaled by a channel of `mask`."""
    choice("layout", layout, (None, "NCHW"))
    settings = dict(kernel=kernel, stride=stride, dilate=dilate, pad=pad, num_filter=num_filter)
    y = _deformable_convolution(data, offset, mask, weight, num_group, num_deformable_group, **settings)
    return add_bias(y, bias, no_bias)


def _tap_starts(kernel: Ints, geometry: dict[str, Any]) -> Iterator[Ints]:
    ranges = (range(0, taps * spacing, spacing) for taps, spacing in zip(kernel, geometry["dilations"]))
    return itertools.product([0], [0], *ranges)


@op
def im2col(data: Value, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()) -> Value:
    """The windows that `Convolution` would read, as columns: (batch, channels * taps, windows)."""
    kernel = per_axis("kernel", kernel, data.ndim - 2)
    geometry = window_geometry(len(kernel), stride, dilate, pad)
    out, margins = _window_counts(data.shape[2:], kernel, geometry), (0, 0, *geometry["pads_begin"])
    padded, leading, steps = p.pad(data, margins, margins), data.shape[:2], (1, 1, *geometry["strides"])
    taps = [p.slice_(padded, start, (*leading, *out), steps) for start in _tap_starts(kernel, geometry)]
    columns = p.concat([p.reshape(tap, (*leading, 1, product(out))) for tap in taps], 2)
    return p.reshape(columns, (leading[0], leading[1] * len(taps), product(out)))


@op
def col2im(
    data: Value, output_size: Ints, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Value:
    """The transpose of `im2col`: adds columns back into images of `output_size`."""
    check_rank("columns", data, 3)
    size = shape_of(as_tuple(output_size))
    kernel, geometry = per_axis("kernel", kernel, len(size)), window_geometry(len(size), stride, dilate, pad)
    out, margins, steps = (
        _window_counts(size, kernel, geometry),
        geometry["pads_begin"],
        (1, 1, *geometry["strides"]),
    )
    leading, count = (data.shape[0], data.shape[1] // math.prod(kernel)), math.prod(kernel)
    check_shape("columns", data, (leading[0], leading[1] * count, product(out)))
    taps = p.reshape(data, (*leading, count, *out))
    image = p.full((*leading, *(n + 2 * margin for n, margin in zip(size, margins))), 0, data.dtype)
    for i, start in enumerate(_tap_starts(kernel, geometry)):
        tap = _entry(taps, 2, i)
        image = p.update_slice(image, p.slice_(image, start, tap.shape, steps) + tap, start, steps)
    return p.slice_(image, (0, 0, *margins), (*leading, *size))
