"""The parts of detectors: anchors, their targets and their decoding for SSD, and proposals for R-CNN."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Size, Value, smaller
from ..graph.dtype import boolean, int64, uint8
from ..primitives.boxes import column, greedy_matches, overlap, survivors, take_rows, widened
from .arguments import as_value, require
from .boxes import best_first, decoded, encoded, halves
from .settings import check_rank, check_shape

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


def _shifted_anchors(like: Value, scales: Floats, ratios: Floats, stride: int) -> tuple[Value, Value]:
    """The centres (height, width, 1, 2) and sizes (anchors, 2) of the anchors on a map, in pixels."""
    dtype, (height, width) = like.dtype.wide, like.shape[2:]
    aspects, factors = (p.reshape(x, (x.size,)) for x in (as_value(ratios, dtype), as_value(scales, dtype)))
    across = p.floor(p.sqrt(p.floor(stride * stride / aspects)) + 0.5)
    sides = p.concat([p.along(side, 0, 3) for side in (across, p.floor(across * aspects + 0.5))], 2)
    grid = [p.along(p.ramp(width, dtype), 1, 4), p.along(p.ramp(height, dtype), 0, 4)]
    centres = p.concat([p.broadcast(x * stride + (stride - 1) / 2, (height, width, 1, 1)) for x in grid], 3)
    return centres, p.reshape(sides * widened(factors), (aspects.size * factors.size, 2))


def _candidates(
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    centres: Value,
    sizes: Value,
    stride: int,
    least: int,
    by_corners: bool,
) -> tuple[Value, Value]:
    """Each anchor's box (batch, count, 4), and its score: -1 if it is too small, or beyond the image."""
    (batch, _, height, width), anchors = cls_prob.shape, sizes.shape[0]
    codes = p.transpose(p.reshape(p.wide(bbox_pred), (batch, anchors, 4, height, width)), (0, 3, 4, 1, 2))
    info = p.reshape(p.cast(im_info, codes.dtype), (batch, 1, 1, 1, 3))
    first, second = halves(codes)
    if by_corners:
        ends = [centres - (sizes - 1) / 2 + first, centres + (sizes - 1) / 2 + second]
    else:
        middle, reach = first * sizes + centres, (p.exp(second) * sizes - 1) / 2
        ends = [middle - reach, middle + reach]
    extent = p.flip(p.narrow(info, 4, 0, 2), 4)
    low, high = (p.relu(p.minimum(end, extent - 1)) for end in ends)
    smallest = p.narrow(info, 4, 2, 1) * least
    short = high - low + 1 < smallest
    unfit = column(short, 0) | column(short, 1)
    margin = p.where(widened(unfit), smallest / 2, 0)
    for axis, size in enumerate((height, width)):
        unfit = unfit | (p.along(p.iota(size), axis, 3) >= p.cast(column(info, axis) / stride, int64))
    scores = p.where(unfit, -1, p.move_axis(p.narrow(cls_prob, 1, anchors, anchors), 1, -1))
    count = height * width * anchors
    boxes = p.reshape(p.concat([low - margin, high + margin], 4), (batch, count, 4))
    return boxes, p.reshape(scores, (batch, count))


def _proposal_results(given: Mapping[str, Any]) -> Sequence[str]:
    return ("output", "score")[: 1 + bool(given["output_score"])]


def _proposal_inputs(cls_prob: Any, **_: Any) -> dict[str, Any]:
    return {"im_info": (cls_prob.shape[0], 3)}


@op(
    name="_contrib_MultiProposal",
    aliases=["_contrib_Proposal"],
    results=_proposal_results,
    weights=_proposal_inputs,
)
def MultiProposal(
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> Any:
    """Regions (batch * rpn_post_nms_top_n, 5) as (image, left, top, right, bottom), each image's best first.

    Each pixel of the maps has an anchor for each of `ratios` and `scales`. `cls_prob` holds their scores as
    background and then as objects, and `bbox_pred` four codes for each; with `iou_loss`, shifts of its edges.
    A row of `im_info` is an image's height, width and scale. The best `rpn_pre_nms_top_n` boxes go through
    non-maximum suppression, and too few survivors are repeated. `output_score` adds a column of their scores.
    """
    check_rank("scores (batch, 2 * anchors, height, width)", cls_prob, 4)
    p.float_dtype(cls_prob, bbox_pred)
    wanted = rpn_post_nms_top_n
    require(
        wanted > 0 and feature_stride > 0,
        f"expected a positive rpn_post_nms_top_n and feature_stride, but got {wanted} and {feature_stride}",
    )
    centres, sizes = _shifted_anchors(cls_prob, scales, ratios, feature_stride)
    (batch, _, *plane), anchors = cls_prob.shape, sizes.shape[0]
    check_shape(f"scores for {anchors} anchors", cls_prob, (batch, 2 * anchors, *plane))
    check_shape("box codes", bbox_pred, (batch, 4 * anchors, *plane))
    check_shape("im_info (height, width, scale)", im_info, (batch, 3))
    boxes, scores = _candidates(
        cls_prob, bbox_pred, im_info, centres, sizes, feature_stride, rpn_min_size, iou_loss
    )
    count = smaller(rpn_pre_nms_top_n, scores.shape[1]) if rpn_pre_nms_top_n > 0 else scores.shape[1]
    order = p.narrow(p.argsort(scores, 1, descending=True), 1, 0, count)
    covered = take_rows(boxes, order) + as_value((0, 0, 1, 1), boxes.dtype)  # A box has its last pixels.
    kept = survivors(covered, None, p.full(order.shape, True, boolean), threshold, most=wanted)
    turns = p.iota(wanted) % p.reduce(p.cast(kept, int64), "sum", [1], keepdims=True)
    chosen = take_rows(order, take_rows(p.argsort(p.cast(~kept, uint8), 1), turns))
    images = p.broadcast(p.along(p.ramp(batch, boxes.dtype), 0, 3), (batch, wanted, 1))
    regions = p.reshape(p.concat([images, take_rows(boxes, chosen)], 2), (batch * wanted, 5))
    regions = p.stop_gradient(p.cast(regions, cls_prob.dtype))
    best = p.stop_gradient(p.reshape(take_rows(scores, chosen), (batch * wanted, 1)))
    return [regions, best] if output_score else regions
