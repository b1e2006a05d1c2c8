"""Losses, and the output layers of symbolic models, which predict and send a loss's gradient back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import primitives as p
from ..engine import op
from ..errors import ShapeError
from ..graph import Shape, Size, Value, product
from ..graph.dtype import int64
from .arguments import ArgumentError, choice
from .loss_scale import scaled
from .settings import check_rank, check_shape, optional_input

_NORMALIZATIONS = ("null", "batch", "valid")


def _head(
    y: Value, data: Value, label: Value | None, slope: Callable[..., Value], reads_gradient: bool = False
) -> Value:
    """`y`, which sends `slope(g, y, label)` back to `data`."""

    def rule(g: Value, data: Value, y: Value, *label: Value) -> list[Any]:
        if not label:
            raise ArgumentError("an output layer needs a label to have a gradient, but none was given")
        result = slope(g, y, *label)
        return [result if reads_gradient else scaled(result, g), None, None]

    return p.custom_gradient(y, [data, *(p.stop_gradient(x) for x in (y, label) if x is not None)], rule)


def _labels(label: Value, shape: Shape) -> Value:
    if label.size != product(shape):
        raise ShapeError(f"expected labels of shape {shape}, but got {label.shape}")
    return p.reshape(label, shape)


def _count(mask: Value, like: Value) -> Value:
    return p.maximum(p.reduce(p.cast(mask, like.dtype.wide), "sum"), 1)


def _divided(x: Value, divisor: Any) -> Value:
    return p.cast(p.wide(x) / divisor, x.dtype)


def _as_classes(shape: Shape, multi_output: bool, preserve_shape: bool) -> Shape:
    """The shape as (samples, classes, positions)."""
    if multi_output:
        return shape[0], shape[1], product(shape[2:])
    return (product(shape[:-1]), shape[-1], 1) if preserve_shape else (shape[0], product(shape[1:]), 1)


def _class_labels(data: Any, multi_output: bool, preserve_shape: bool, **_: Any) -> dict[str, Any]:
    if multi_output:
        return {"label": (data.shape[0], product(data.shape[2:]))}
    return {"label": data.shape[:-1] if preserve_shape else data.shape[:1]}


@op(aliases=["Softmax"], weights=_class_labels)
def SoftmaxOutput(
    data: Value,
    label: Value | None = None,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: str = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Value:
    """A softmax whose gradient is that of its cross-entropy with `label`: classes, or probabilities.

    The softmax is over each whole sample, over axis 1 with `multi_output`, or over the last axis with
    `preserve_shape`. `normalization` divides the gradient by nothing ("null"), by the "batch" size, or by the
    number of "valid" labels. The gradient that arrives counts only with `out_grad`.
    """
    choice("normalization", normalization, _NORMALIZATIONS)

    def slope(g: Value, y: Value, label: Value) -> Value:
        scale = g * grad_scale if out_grad else grad_scale
        if label.shape == y.shape:
            return (y - p.cast(label, y.dtype)) * scale
        samples, classes, positions = shape = _as_classes(y.shape, multi_output, preserve_shape)
        wanted = p.reshape(p.cast(_labels(label, (samples, positions)), int64), (samples, 1, positions))
        target = p.cast(p.eq(wanted, p.along(p.iota(classes), 1, 3)), y.dtype)
        if smooth_alpha:
            target = target * (1 - smooth_alpha) + (1 - target) * smooth_alpha / (classes - 1)
        valid, error = p.ne(wanted, int(ignore_label)), p.reshape(y, shape) - target
        divisor = {"null": positions, "batch": samples * positions, "valid": _count(valid, y)}[normalization]
        return (
            p.reshape(_divided(p.where(valid, error, 0) if use_ignore else error, divisor), y.shape) * scale
        )

    if multi_output or preserve_shape:
        y = p.softmax(data, 1 if multi_output else -1)
    else:
        y = p.reshape(p.softmax(p.reshape(data, (data.shape[0], product(data.shape[1:])))), data.shape)
    return _head(y, data, label, slope, out_grad)


def _regression_labels(data: Any, **_: Any) -> dict[str, Any]:
    return {"label": data.shape[:1] if data.ndim == 2 and data.shape[1] == 1 else data.shape}


def _regression(
    y: Value, data: Value, label: Value | None, scale: float, of_error: Any = lambda x: x
) -> Value:
    def slope(g: Value, y: Value, label: Value) -> Value:
        return _divided(of_error(y - p.cast(_labels(label, y.shape), y.dtype)) * scale, product(y.shape[1:]))

    return _head(y, data, label, slope)


@op(weights=_regression_labels)
def LinearRegressionOutput(data: Value, label: Value | None = None, grad_scale: float = 1.0) -> Value:
    """`data`, with the gradient of half of each sample's mean squared error."""
    return _regression(data, data, label, grad_scale)


@op(weights=_regression_labels)
def MAERegressionOutput(data: Value, label: Value | None = None, grad_scale: float = 1.0) -> Value:
    """`data`, with the gradient of each sample's mean absolute error."""
    return _regression(data, data, label, grad_scale, p.sign)


@op(weights=_regression_labels)
def LogisticRegressionOutput(data: Value, label: Value | None = None, grad_scale: float = 1.0) -> Value:
    """The sigmoid of `data`, with the gradient of each sample's mean binary cross-entropy."""
    return _regression(p.sigmoid(data), data, label, grad_scale)


@op(weights=lambda data, **_: {"label": data.shape[:1]})
def SVMOutput(
    data: Value,
    label: Value | None = None,
    margin: float = 1.0,
    regularization_coefficient: float = 1.0,
    use_linear: bool = False,
) -> Value:
    """`data`, with the gradient of a one-against-all hinge loss, which is squared unless `use_linear`."""

    def slope(g: Value, y: Value, label: Value) -> Value:
        scores = p.reshape(y, (y.shape[0], product(y.shape[1:])))
        hit = p.eq(p.along(p.cast(_labels(label, y.shape[:1]), int64), 0, 2), p.iota(scores.shape[1]))
        side = 1 - 2 * p.cast(hit, y.dtype)
        shortfall = p.relu(margin + side * scores)
        size = p.sign(shortfall) if use_linear else 2 * shortfall
        return p.reshape(side * size * regularization_coefficient, y.shape)

    return _head(data, data, label, slope)


@op
def MakeLoss(
    data: Value, grad_scale: float = 1.0, valid_thresh: float = 0.0, normalization: str = "null"
) -> Value:
    """`data`, with the gradient `grad_scale` whatever arrives.

    `normalization` divides it by nothing ("null"), by the "batch" size, or by the number of "valid" elements,
    which are those above `valid_thresh`.
    """
    choice("normalization", normalization, _NORMALIZATIONS)

    def rule(g: Value, x: Value) -> list[Value]:
        divisor = {"null": 1, "batch": product(x.shape[:1]), "valid": _count(x > valid_thresh, x)}[
            normalization
        ]
        return [scaled(_divided(p.full(x.shape, grad_scale, x.dtype), divisor), g)]

    return p.custom_gradient(data, [data], rule)


@op(weights=lambda data, **_: {"label": data.shape[:1]})
def softmax_cross_entropy(data: Value, label: Value) -> Value:
    """The summed cross-entropy of scores (batch, classes) with the classes in `label`."""
    check_rank("scores (batch, classes)", data, 2)
    check_shape("labels", label, data.shape[:1])
    return -p.reduce(p.gather_along(p.softmax(data, log=True), p.along(p.cast(label, int64), 0, 2), 1), "sum")


# The logarithm of zero. It is finite so that differences of it, and their gradients, are numbers.
_IMPOSSIBLE = -1e30


def _log_sum(*terms: Value) -> Value:
    top = p.stop_gradient(functools.reduce(p.maximum, terms))
    return top + p.log(p.total(p.exp(term - top) for term in terms))


def _shifted(x: Value, places: int, fill: float) -> Value:
    return p.narrow(p.pad(x, (0, places), (0, 0), fill), 1, 0, x.shape[1])


def _ctc(scores: Value, labels: Value, steps: Value, lengths: Value, blank: Size) -> Value:
    """Minus the log-probability of all alignments. `steps` and `lengths` are (batch, 1)."""
    time, batch, _ = scores.shape
    # An alignment walks along the labels with a blank before, between and after them.
    place = p.iota(2 * labels.shape[1] + 1)
    spaced = p.gather(p.pad(labels, (0, 0), (0, 1)), place / 2, 1)
    path = p.where(p.eq(place % 2, 1) & (place < 2 * lengths), spaced, blank)
    may_skip = p.ne(path, _shifted(path, 2, -1)) & p.eq(place % 2, 1)
    scores = p.where(p.along(p.iota(time), 0, 3) < steps, scores, 0)  # Padding may hold anything.
    emitted = p.gather_along(p.softmax(scores, log=True), p.broadcast(path, (time, *path.shape)), 2)

    def step(state: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        (reached,), (emission, t) = state, row
        skipped = p.where(may_skip, _shifted(reached, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        moved = _log_sum(reached, _shifted(reached, 1, _IMPOSSIBLE), skipped) + emission
        return [p.where(t < steps, moved, reached)], []

    start = p.where(p.eq(place, 0), p.full(path.shape, 0, scores.dtype), _IMPOSSIBLE)
    (reached,), _ = p.scan(step, [start], [emitted, p.iota(time)])
    ends = (p.gather_along(x, 2 * lengths, 1) for x in (reached, _shifted(reached, 1, _IMPOSSIBLE)))
    likelihood = p.reshape(_log_sum(*ends), (batch,))
    return p.where(likelihood < _IMPOSSIBLE / 2, 0, -likelihood)


@op(aliases=["ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss"])
def CTCLoss(
    data: Value,
    label: Value,
    data_lengths: Value | None = None,
    label_lengths: Value | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
) -> Value:
    """Each sample's connectionist temporal classification loss, from scores (time, batch, classes).

    `label` is (batch, length). If the blank is the "first" class, labels are padded with 0; if the "last",
    with -1. A sample whose labels do not fit in its time has no loss and no gradient.
    """
    check_rank("scores (time, batch, classes)", data, 3)
    check_rank("labels (batch, length)", label, 2)
    time, batch, classes = data.shape
    check_shape("labels", label, (batch, label.shape[1]))
    blank, padding = choice("blank_label", blank_label, {"first": (0, 0), "last": (classes - 1, -1)})
    if not use_data_lengths and label_lengths is None:  # Inputs come by position.
        label_lengths = data_lengths
    labels = p.cast(label, int64)
    unpadded = p.eq(p.cumsum(p.cast(p.eq(labels, padding), int64), 1), 0)
    steps = optional_input("data_lengths", data_lengths, "use_data_lengths", use_data_lengths)
    lengths = optional_input("label_lengths", label_lengths, "use_label_lengths", use_label_lengths)
    steps = p.full((batch,), time, int64) if steps is None else steps
    lengths = p.reduce(p.cast(unpadded, int64), "sum", [1]) if lengths is None else lengths
    check_shape("data_lengths", steps, (batch,))
    check_shape("label_lengths", lengths, (batch,))
    steps, lengths = (p.along(p.cast(x, int64), 0, 2) for x in (steps, lengths))
    return p.cast(_ctc(p.wide(data), labels, steps, lengths, blank), data.dtype)


@op
def sparse_cross_entropy(data: Value, label: Value, axis: int = -1, ignore_label: int | None = None) -> Value:
    """Minus the log-softmax of `data` along `axis`, at each `label`, and 0 where that is `ignore_label`.

    The result keeps `axis` at size one. Any other label that is not a class is an error.
    """
    axis = p.axis_index(axis, data.ndim)
    kept, dropped = p.replaced(data.shape, axis, 1), (*data.shape[:axis], *data.shape[axis + 1 :])
    if label.shape != (kept if label.ndim == data.ndim else dropped):
        raise ShapeError(f"the scores {data.shape} need labels {dropped}, but got {label.shape}")
    classes = p.reshape(p.cast(label, int64), kept)
    if ignore_label is None:
        return -p.label_log_softmax(data, classes, axis=axis)[0]
    counts = p.ne(classes, ignore_label)
    return p.where(counts, -p.label_log_softmax(data, p.where(counts, classes, 0), axis=axis)[0], 0)
