"""The parts of detectors: anchors, their targets and their decoding for SSD, and the pooling of regions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Size, Value
from ..graph.dtype import int64
from .arguments import as_value, require
from .boxes import (
    best_first,
    column,
    decoded,
    encoded,
    greedy_matches,
    overlap,
    survivors,
    take_rows,
    widened,
)
from .settings import check_rank, check_shape, per_axis

Floats = Sequence[float]


@op(name="_contrib_MultiBoxPrior")
def MultiBoxPrior(
    data: Value,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Value:
    """Corner anchors (1, count, 4) around each pixel of `data`, as fractions of the image.

    Each pixel has every size at the first aspect ratio, and then the first size at the other ratios. `steps`
    and `offsets` are (y, x); steps that are not positive spread the pixels over the whole image.
    """
    check_rank("data", data, 4)
    dtype = p.float_dtype(data).wide
    scales, aspects = (p.along(as_value(numbers, dtype), 0, 2) for numbers in (sizes, ratios))
    require(scales.size > 0 and aspects.size > 0, "expected at least one size and one ratio")
    require(
        len(steps) == len(offsets) == 2, f"expected two steps and two offsets, but got {steps} and {offsets}"
    )
    height, width = data.shape[2:]
    y, x = (
        p.along(
            (p.ramp(n, dtype) + offsets[i]) * (steps[i] if steps[i] > 0 else 1 / p.scalar(n, dtype)), i, 4
        )
        for i, n in enumerate((height, width))
    )
    beyond_sizes = p.iota(scales.size + aspects.size - 1) - (scales.size - 1)
    size = p.gather(scales, p.where(beyond_sizes > 0, 0, p.iota(beyond_sizes.size))) / 2
    stretch = p.sqrt(p.gather(aspects, p.relu(beyond_sizes)))
    across, down, shape = size * stretch * height / width, size / stretch, (height, width, size.shape[0], 1)
    boxes = p.concat([p.broadcast(edge, shape) for edge in (x - across, y - down, x + across, y + down)], 3)
    boxes = p.reshape(boxes, (1, height * width * size.shape[0], 4))
    return p.cast(p.clamp(boxes, 0, 1) if clip else boxes, data.dtype)


def _anchor_count(anchor: Value, scores: Value) -> Size:
    check_rank("class scores (batch, classes, anchors)", scores, 3)
    check_shape(f"anchors for the class scores {scores.shape}", anchor, (1, scores.shape[2], 4))
    return anchor.shape[1]


def _variances(variances: Floats, like: Value) -> Value:
    require(len(variances) == 4, f"expected four variances, but got {variances}")
    return as_value(variances, like.dtype)


@op(name="_contrib_MultiBoxTarget", results=("loc_target", "loc_mask", "cls_target"))
def MultiBoxTarget(
    anchor: Value,
    label: Value,
    cls_pred: Value,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
) -> list[Value]:
    """Training targets for anchors: box codes and their mask, both (batch, anchors * 4), and classes.

    `label` holds rows (class, left, top, right, bottom), padded with -1. Each box takes its best anchor, and
    each other anchor the box that it overlaps by more than `overlap_threshold`. Classes count from 1, and 0
    is the background. With a positive `negative_mining_ratio`, only that many anchors for each match are
    background: those that `cls_pred` gets most wrong. The rest get `ignore_label`.
    """
    count = _anchor_count(anchor, cls_pred)
    if label.ndim != 3 or label.shape[0] != cls_pred.shape[0] or label.shape[2] < 5:
        raise ShapeError(f"expected labels ({cls_pred.shape[0]}, boxes, 5 or more), but got {label.shape}")
    batch, label = label.shape[0], p.cast(label, anchor.dtype)
    if label.shape[1] == 0:
        label = p.full((batch, 1, 5), -1, anchor.dtype)
    real = p.eq(p.cumsum(p.cast(p.eq(column(label, 0), -1), int64), 1), 0)
    boxes = p.reshape(p.narrow(label, 2, 1, 4), (batch, 1, label.shape[1], 4))
    shared = p.where(
        p.reshape(real, boxes.shape[:3]), overlap(p.reshape(anchor, (1, count, 1, 4)), boxes), -1
    )
    partner, closest = greedy_matches(shared, shared > 1e-6)[0], p.reduce(shared, "max", [2])
    positive = (partner >= 0) | (closest > overlap_threshold) if overlap_threshold > 0 else partner >= 0
    matched = take_rows(label, p.where(partner >= 0, partner, p.argreduce(shared, 2, largest=True)))
    negative = ~positive
    if negative_mining_ratio > 0:
        negative = negative & (closest < negative_mining_thresh)
        matches = p.reduce(p.cast(positive, anchor.dtype.wide), "sum", [1], keepdims=True)
        quota = p.maximum(p.cast(matches * negative_mining_ratio, int64), minimum_negative_samples)
        doubt = -p.reshape(p.narrow(p.softmax(cls_pred, 1), 1, 0, 1), (batch, count))
        negative = negative & (p.argsort(best_first(doubt, negative), 1) < quota)
    negative = negative & p.narrow(real, 1, 0, 1)  # An image with no boxes is ignored altogether.
    classes = p.where(
        positive, column(matched, 0) + 1, p.where(negative, p.zeros_like(closest), ignore_label)
    )
    codes = encoded(anchor, p.narrow(matched, 2, 1, 4)) / _variances(variances, anchor)
    mask = p.broadcast(widened(positive), codes.shape)
    flat = [p.reshape(x, (batch, count * 4)) for x in (p.where(mask, codes, 0), p.cast(mask, codes.dtype))]
    return [p.stop_gradient(x) for x in (*flat, classes)]


@op(name="_contrib_MultiBoxDetection")
def MultiBoxDetection(
    cls_prob: Value,
    loc_pred: Value,
    anchor: Value,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Value:
    """Detections (batch, anchors, 6) as (class, score, left, top, right, bottom), best first.

    Classes are counted without the background. A detection that is suppressed, or not among the best
    `nms_topk`, has the class -1. One that scores below `threshold` is -1 throughout.
    """
    count, batch = _anchor_count(anchor, cls_prob), cls_prob.shape[0]
    check_shape("box codes", loc_pred, (batch, count * 4))
    objects = p.where(p.eq(widened(p.iota(cls_prob.shape[1])), background_id), -math.inf, cls_prob)
    scores, best = p.reduce(objects, "max", [1]), p.argreduce(objects, 1, largest=True)
    boxes = decoded(p.reshape(loc_pred, (batch, count, 4)) * _variances(variances, anchor), anchor, "corner")
    order = best_first(scores, scores >= threshold)
    classes = p.where(best > background_id, best - 1, best) if background_id >= 0 else best
    classes, scores, boxes = (
        take_rows(x, order) for x in (classes, scores, p.clamp(boxes, 0, 1) if clip else boxes)
    )
    kept = valid = scores >= threshold
    if 0 < nms_threshold <= 1:
        entered = valid & (p.iota(count) < nms_topk) if nms_topk > 0 else valid
        kept = survivors(boxes, None if force_suppress else classes, entered, nms_threshold, inclusive=True)
    rows = p.concat([widened(p.cast(p.where(kept, classes, -1), boxes.dtype)), widened(scores), boxes], 2)
    return p.stop_gradient(p.where(widened(valid), rows, -1))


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
