"""Pooling over regions of images. A region is a row (image, left, top, right, bottom)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value
from ..graph.dtype import int64
from ..primitives.boxes import widened
from ..primitives.regions import region_fields, rounded
from .arguments import ArgumentError, require
from .settings import check_rank, check_shape, per_axis


def _bins(data: Value, rois: Value, pooled_size: Sequence[int]) -> tuple[int, ...]:
    check_rank("data", data, 4)
    check_shape("regions (image, left, top, right, bottom)", rois, (*rois.shape[:1], 5))
    p.float_dtype(rois)
    size = per_axis("pooled_size", pooled_size, 2)
    require(min(size) > 0, f"expected a positive pooled_size, but got {size}")
    return size


@op(name="_contrib_ROIAlign")
def ROIAlign(
    data: Value,
    rois: Value,
    pooled_size: Sequence[int],
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    """Averages bilinear samples in the bins of `rois`, whose rows are (image, left, top, right, bottom).

    `spatial_scale` takes regions to the data's pixels, and `aligned` then shifts them by half of one. A bin
    has `sample_ratio` samples each way, or by default one a pixel. With `position_sensitive`, it has its own
    channels.
    """
    size = _bins(data, rois, pooled_size)
    if position_sensitive:
        (batch, channels, *plane), bins = data.shape, math.prod(size)
        if channels % bins != 0:
            raise ShapeError(f"expected a multiple of {bins} channels, one for each bin, but got {channels}")
        by_bin = p.move_axis(p.reshape(data, (batch, channels // bins, bins, *plane)), 2, 1)
        data = p.reshape(by_bin, (batch * bins, channels // bins, *plane))
    settings = dict(ratio=int(sample_ratio), aligned=bool(aligned), by_bin=bool(position_sensitive))
    return p.roi_align(data, rois, size=size, scale=spatial_scale, **settings)


@op
def ROIPooling(data: Value, rois: Value, pooled_size: Sequence[int], spatial_scale: float) -> Value:
    """The maximum in the bins of each region: a row (image, left, top, right, bottom) of `rois`.

    `spatial_scale` takes regions to the data's pixels, to which they are rounded.
    """
    return p.roi_pool(data, rois, size=_bins(data, rois, pooled_size), scale=spatial_scale)


def _score_maps(data: Value, rois: Value, size: int, groups: int, parts: int, channels: int) -> list[Value]:
    """Position-sensitive maps as images of `channels / parts`, and each (region, part, bin)'s image."""
    _bins(data, rois, (size, size))
    require(
        min(groups, channels) > 0, f"expected a positive group_size and output_dim, not {groups}, {channels}"
    )
    batch, _, *plane = data.shape
    check_shape(
        f"{channels} maps for each of {groups} by {groups} groups",
        data,
        (batch, channels * groups**2, *plane),
    )
    maps = p.move_axis(p.reshape(data, (batch * parts, channels // parts, groups**2, *plane)), 2, 1)
    image, group = widened(p.cast(region_fields(rois)[0], int64)), p.iota(size) * groups / size
    images = ((image * parts + p.along(p.iota(parts), 0, 3)) * groups + widened(group)) * groups + group
    return [p.reshape(maps, (batch * parts * groups**2, channels // parts, *plane)), images]


def _spans(rois: Value, scale: float) -> list[tuple[Value, Value]]:
    """The start and the extent, down and then across, of regions that are rounded to the image's pixels."""
    left, top, right, bottom = (widened(rounded(edge)) for edge in region_fields(rois)[1:])
    ends = (top, bottom), (left, right)
    return [(low * scale, p.maximum((high + 1) * scale - low * scale, 0.1)) for low, high in ends]


@op(name="_contrib_PSROIPooling")
def PSROIPooling(
    data: Value, rois: Value, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int = 0
) -> Value:
    """R-FCN's pooling to (regions, output_dim, pooled_size, pooled_size): each bin averages its own maps.

    `data` has `group_size` by `group_size` maps for each output channel, by default one for each bin.
    `spatial_scale` takes `rois`, whose rows are (image, left, top, right, bottom), to the data's pixels.
    """
    maps, images = _score_maps(data, rois, pooled_size, group_size or pooled_size, 1, output_dim)
    starts, stops = [], []
    for axis, (start, extent) in enumerate(_spans(rois, spatial_scale)):
        n, step = p.along(p.ramp(pooled_size, start.dtype), axis, 2), extent / pooled_size
        starts.append(p.clamp(p.floor(n * step + start), 0, data.shape[2 + axis]))
        stops.append(p.clamp(p.ceil((n + 1) * step + start), 0, data.shape[2 + axis]))
    # Each bin is a region of whole pixels, so that one sample for each pixel falls on its centre.
    fields = p.cast(images, starts[0].dtype), *starts[::-1], *stops[::-1]
    bins = p.reshape(p.concat([widened(p.broadcast(x, images.shape)) for x in fields], -1), (images.size, 5))
    means = p.roi_align(maps, bins, size=(1, 1), scale=1.0, ratio=-1, aligned=True, by_bin=False)
    return p.move_axis(p.reshape(means, (rois.shape[0], pooled_size, pooled_size, output_dim)), -1, 1)


def _part_shifts(trans: Value, rois: Value, size: int, parts: int) -> list[Value]:
    """Each bin's shift down and across, both (regions, classes, size, size), from that of its part."""
    check_rank("trans", trans, 4)
    count, classes = rois.shape[0], trans.shape[1] // 2
    check_shape("trans (regions, 2 * classes, parts, parts)", trans, (count, 2 * classes, parts, parts))
    part = p.cast(p.ramp(size, trans.dtype.wide) / size * parts, int64)
    shifts = p.gather(p.gather(trans, part, 2), part, 3)
    return [p.narrow(shifts, 1, first, classes, 2) for first in (1, 0)]


@op(name="_contrib_DeformablePSROIPooling")
def DeformablePSROIPooling(
    data: Value,
    rois: Value,
    trans: Value | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Value:
    """`PSROIPooling` of bins that move, each the mean of `sample_per_part` squared bilinear samples.

    `trans` is (regions, 2 * classes, part_size, part_size), and is not read with `no_trans`. Times
    `trans_std`, it shifts each part along x and y by a share of its region. The classes divide `output_dim`.
    """
    require(sample_per_part > 0, f"expected a positive sample_per_part, but got {sample_per_part}")
    if trans is None and not no_trans:
        raise ArgumentError("expected the shifts `trans`, or no_trans=True")
    shifts = (
        [] if trans is None or no_trans else _part_shifts(trans, rois, pooled_size, part_size or pooled_size)
    )
    classes = int(shifts[0].shape[1]) if shifts else 1
    if classes == 0 or output_dim % classes != 0:
        raise ShapeError(f"the {classes} classes of trans do not divide the output_dim {output_dim}")
    maps, images = _score_maps(data, rois, pooled_size, group_size, classes, output_dim)
    places, inside = [], []  # Both are (samples down, samples across, region, class, bin down, bin across).
    for axis, (start, extent) in enumerate(_spans(rois, spatial_scale)):
        step, size = extent / pooled_size, data.shape[2 + axis]
        place = p.along(p.ramp(pooled_size, step.dtype), axis, 2) * step + (start - 0.5)
        if shifts:
            place = place + p.cast(shifts[axis], step.dtype) * trans_std * extent
        place = place + p.along(p.ramp(sample_per_part, step.dtype), axis, 6) * (step / sample_per_part)
        inside.append(p.cast((place >= -0.5) & (place + 0.5 <= size), step.dtype))
        places.append(p.clamp(place, 0, size - 1))
    counted = inside[0] * inside[1]
    shares = counted / p.maximum(p.reduce(counted, "sum", [0, 1]), 1)
    taps = [(at, weight * shares) for at, weight in p.corners(maps.shape, images, *places)]
    means = p.mix_rows(p.pixel_rows(maps), taps, summed=2)
    return p.reshape(p.move_axis(means, -1, 2), (rois.shape[0], output_dim, pooled_size, pooled_size))
