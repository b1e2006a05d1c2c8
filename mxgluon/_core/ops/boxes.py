"""Bounding boxes: overlap, coding, suppression and matching.

A box is (left, top, right, bottom) in the format "corner", and (x, y, width, height) in the format "center".
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Value, product, smaller
from ..graph.dtype import int64, uint8
from ..primitives.boxes import column, greedy_matches, overlap, survivors, take_rows, widened
from .arguments import as_value, choice, require
from .settings import check_rank, check_shape

_FORMATS = ("corner", "center")


def halves(boxes: Value) -> tuple[Value, Value]:
    """The two corners of boxes, or their centres and sizes."""
    if boxes.ndim == 0 or boxes.shape[-1] != 4:
        raise ShapeError(f"expected boxes with 4 numbers in the last axis, but got the shape {boxes.shape}")
    return p.narrow(boxes, -1, 0, 2), p.narrow(boxes, -1, 2, 2)


def converted(boxes: Value, source: str, target: str) -> Value:
    a, b = halves(boxes)
    if choice("the format", source, _FORMATS) == choice("the format", target, _FORMATS):
        return boxes
    return p.concat([a - b / 2, a + b / 2] if target == "corner" else [(a + b) / 2, b - a], -1)


def encoded(anchors: Value, boxes: Value) -> Value:
    """The shifts and logarithmic scales that take corner anchors to corner boxes."""
    (centre, size), (wanted_centre, wanted_size) = (
        halves(converted(x, "corner", "center")) for x in (anchors, boxes)
    )
    return p.concat([(wanted_centre - centre) / size, p.log(wanted_size / size)], -1)


def decoded(codes: Value, anchors: Value, format: str, largest_scale: float = -1) -> Value:
    """The corner boxes that `encoded` would give `codes` for."""
    (shift, scale), (centre, size) = halves(codes), halves(converted(anchors, format, "center"))
    reach = p.exp(p.minimum(scale, largest_scale) if largest_scale > 0 else scale) * size / 2
    return p.concat([shift * size + centre - reach, shift * size + centre + reach], -1)


def best_first(scores: Value, valid: Value) -> Value:
    """The order of each row of `scores`, descending, with the invalid ones last."""
    return p.argsort(p.where(valid, scores, -math.inf), 1, descending=True)


@op(name="_contrib_box_iou")
def box_iou(lhs: Value, rhs: Value, format: str = "corner") -> Value:
    """The intersection over union of every box in `lhs` with every box in `rhs`."""
    a, b = converted(lhs, format, "corner"), converted(rhs, format, "corner")
    return p.stop_gradient(overlap(p.reshape(a, (*a.shape[:-1], *[1] * (b.ndim - 1), 4)), b))


@op(name="_contrib_box_encode", results=2)
def box_encode(
    samples: Value,
    matches: Value,
    anchors: Value,
    refs: Value,
    means: Value | Sequence[float] = (0.0, 0.0, 0.0, 0.0),
    stds: Value | Sequence[float] = (0.1, 0.1, 0.2, 0.2),
) -> list[Value]:
    """Regression targets from corner `anchors` to the `refs` that `matches` numbers, and their mask.

    Both are (batch, anchors, 4), and zero unless the anchor's entry in `samples` is positive.
    """
    check_rank("anchors (batch, anchors, 4)", anchors, 3)
    check_rank("refs (batch, boxes, 4)", refs, 3)
    check_shape("samples", samples, anchors.shape[:2])
    check_shape("matches", matches, anchors.shape[:2])
    positive = p.cast(samples, anchors.dtype) > 0.5
    codes = encoded(anchors, take_rows(refs, p.where(positive, p.cast(matches, int64), 0)))
    codes = (codes - as_value(means, codes.dtype)) / as_value(stds, codes.dtype)
    mask = p.broadcast(widened(positive), codes.shape)
    return [p.stop_gradient(p.where(mask, codes, 0)), p.cast(mask, codes.dtype)]


@op(name="_contrib_box_decode")
def box_decode(
    data: Value,
    anchors: Value,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: str = "center",
) -> Value:
    """Corner boxes from regression outputs and anchors in `format`. A positive `clip` caps log scales."""
    halves(data)
    return p.stop_gradient(
        decoded(data * as_value((std0, std1, std2, std3), data.dtype), anchors, format, clip)
    )


@op(name="_contrib_box_nms", aliases=["_contrib_box_non_maximum_suppression"])
def box_nms(
    data: Value,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
) -> Value:
    """Non-maximum suppression of detections (..., count, fields): the survivors, best first, and then -1.

    The `topk` best that score above `valid_thresh`, and are not background, take part. Each is dropped if a
    better survivor overlaps it by more than `overlap_thresh` and, unless `force_suppress`, has its class.
    """
    if data.ndim < 2:
        raise ShapeError(f"expected detections (..., count, fields), but got the shape {data.shape}")
    p.float_dtype(data)
    count, fields = data.shape[-2:]
    require(
        0 <= coord_start <= fields - 4 and 0 <= score_index < fields and id_index < fields,
        f"coord_start {coord_start}, score_index {score_index} and id_index {id_index} "
        f"must fit in {fields} fields",
    )
    rows = p.reshape(data, (product(data.shape[:-2]), count, fields))
    valid = column(rows, score_index) > valid_thresh
    if id_index >= 0:
        valid = valid & p.ne(p.cast(column(rows, id_index), int64), background_id)
    order = p.narrow(
        best_first(column(rows, score_index), valid), 1, 0, smaller(topk, count) if topk > 0 else count
    )
    rows, valid = take_rows(rows, order), take_rows(valid, order)
    boxes = p.narrow(rows, 2, coord_start, 4)
    classes = None if force_suppress or id_index < 0 else p.cast(column(rows, id_index), int64)
    kept = survivors(converted(p.wide(boxes), in_format, "corner"), classes, valid, overlap_thresh)
    if out_format != in_format:
        rows = p.update_slice(rows, converted(boxes, in_format, out_format), (0, 0, coord_start))
    packed = take_rows(p.where(widened(kept), rows, -1), p.argsort(p.cast(~kept, uint8), 1))
    return p.reshape(p.pad(packed, (0, 0, 0), (0, count - order.shape[1], 0), -1), data.shape)


@op(name="_contrib_bipartite_matching", results=2)
def bipartite_matching(
    data: Value, is_ascend: bool = False, threshold: float = 0.0, topk: int = -1
) -> list[Value]:
    """Greedily pairs the rows and columns of scores beyond `threshold`, at most `topk` times.

    Gives each row's column and each column's row, or -1. With `is_ascend`, lower scores are better.
    """
    if data.ndim < 2:
        raise ShapeError(f"expected scores (..., rows, columns), but got the shape {data.shape}")
    p.float_dtype(data)
    scores = p.reshape(data, (product(data.shape[:-2]), *data.shape[-2:]))
    allowed = scores < threshold if is_ascend else scores > threshold
    partners = greedy_matches(-scores if is_ascend else scores, allowed, topk)
    return [p.reshape(p.cast(x, data.dtype), (*data.shape[:-2], x.shape[1])) for x in partners]
