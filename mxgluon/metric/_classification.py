"""Metrics of predicted classes, and of their probabilities."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy

from .._core.engine import to_numpy
from .._core.ops.arguments import choice
from ._base import Host, Mean, Names, Pooled, alias, check_label_shapes, register


def _classes(label: Host, pred: Host, axis: int) -> tuple[Host, Host]:
    """True and predicted classes, flat. A prediction of the label's shape holds classes already."""
    if pred.size < label.size:
        raise ValueError(
            f"expected labels first and then predictions, but got {label.shape} and {pred.shape}"
        )
    chosen = pred if pred.shape == label.shape else pred.argmax(axis)
    return check_label_shapes(label.astype(int).ravel(), chosen.astype(int).ravel())


def _checked(label: Host, classes: int) -> Host:
    if (outside := label[(label < 0) | (label >= classes)]).size:
        raise ValueError(f"expected labels from 0 to {classes - 1}, but got {outside[0]}")
    return label.astype(int)


def likelihoods(label: Host, pred: Host, axis: int = -1, ignore_label: int | None = None) -> Host:
    """The probability that `pred` gives to each label that counts."""
    label, rows = check_label_shapes(
        label.ravel(), numpy.moveaxis(pred, axis, -1).reshape(-1, pred.shape[axis])
    )
    kept = numpy.arange(label.size) if ignore_label is None else numpy.flatnonzero(label != ignore_label)
    return rows[kept, _checked(label[kept], rows.shape[1])].astype(float)


def _outcomes(truth: Host, guess: Host) -> Host:
    """True positives, false positives, false negatives and true negatives, for each column."""
    return numpy.array([(t & g).sum(0) for g in (guess, ~guess) for t in (truth, ~truth)], float)


def _binary_outcomes(label: Host, pred: Host) -> Host:
    label, guess = check_label_shapes(label.astype(int).ravel(), pred.argmax(1).ravel())
    if len(classes := numpy.unique(label)) > 2:
        raise ValueError(f"expected labels of two classes, but got {len(classes)}")
    return _outcomes(label == 1, guess == 1)


def _on_host(threshold: Any) -> Any:
    """A number stays one, so that it is compared in the dtype of the scores."""
    return threshold if isinstance(threshold, (int, float)) else to_numpy(threshold)


def thresholded_outcomes(label: Host, pred: Host, class_type: str, threshold: Any) -> Host:
    """`_outcomes` for each class, of scores that count as positive above `threshold`."""
    threshold = _on_host(threshold)
    count = pred.shape[-1]
    if class_type == "multilabel":
        check_label_shapes(label, pred, shape=True)
        return _outcomes(label.reshape(-1, count) == 1, pred.reshape(-1, count) > threshold)
    if class_type == "multiclass":
        truth, guess = check_label_shapes(_checked(label.ravel(), count), pred.argmax(-1).ravel())
        return _outcomes(truth[:, None] == numpy.arange(count), guess[:, None] == numpy.arange(count))
    if pred.size != label.size and count != 2:
        raise ValueError(f"expected one or two scores for each of {label.size} labels, but got {pred.shape}")
    scores = pred if pred.size == label.size else pred[..., 1]
    truth, scores = check_label_shapes(_checked(label.reshape(-1, 1), 2), scores.reshape(-1, 1))
    return _outcomes(truth == 1, scores > threshold)


def _f_score(outcomes: Host, beta: float = 1) -> Any:
    hits, false_alarms, misses, _ = outcomes
    weighted = (1 + beta**2) * hits
    return weighted / numpy.maximum(weighted + beta**2 * misses + false_alarms, 1e-12)


def matthews(outcomes: Host) -> float:
    hits, false_alarms, misses, rejections = outcomes.ravel()
    margins = hits + false_alarms, hits + misses, rejections + false_alarms, rejections + misses
    return (hits * rejections - false_alarms * misses) / math.sqrt(math.prod(x or 1 for x in margins))


@register
@alias("acc")
class Accuracy(Mean):
    """The share of right predictions. They are classes, or scores of the classes along `axis`."""

    axis: int

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        truth, guess = _classes(label, pred, self.axis)
        return (truth == guess).sum(), truth.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Mean):
    """The share of labels that are among the `top_k` highest scores of their row."""

    top_k: int

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if top_k < 1:
            raise ValueError(f"expected top_k to be 1 or more, but got {top_k}")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        if pred.ndim != 2:
            raise ValueError(f"expected scores of shape (samples, classes), but got {pred.shape}")
        label, pred = check_label_shapes(label.astype(int).reshape(-1, 1), pred)
        k = min(self.top_k, pred.shape[1])
        return (numpy.argpartition(pred.astype("float32", copy=False), -k)[:, -k:] == label).sum(), len(label)


@register
class BinaryAccuracy(Mean):
    """The share of labels, each 0 or 1, that say whether their score is above `threshold`."""

    threshold: Any

    def __init__(
        self,
        name: str = "binary_accuracy",
        output_names: Names = None,
        label_names: Names = None,
        threshold: Any = 0.5,
    ) -> None:
        super().__init__(name, output_names, label_names, threshold=threshold)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        truth, guess = check_label_shapes(
            label.astype(int).ravel(), (pred > _on_host(self.threshold)).ravel()
        )
        return (truth == guess).sum(), truth.size


@register
class F1(Pooled):
    """The harmonic mean of precision and recall of class 1, from scores of shape (samples, 2).

    The `average` "macro" is the mean of the batches' scores, and "micro" the score of all samples together.
    """

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self._choose_average(average)
        super().__init__(name, output_names, label_names, average=average)

    def _statistics(self, label: Host, pred: Host) -> Host:
        return _binary_outcomes(label, pred)

    def _score(self, statistics: Host) -> Any:
        return _f_score(statistics)


@register
class MCC(Pooled):
    """The Matthews correlation of two classes, from -1 to 1. The arguments are as for `F1`."""

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self._choose_average(average)
        super().__init__(name, output_names, label_names, average=average)

    def _statistics(self, label: Host, pred: Host) -> Host:
        return _binary_outcomes(label, pred)

    def _score(self, statistics: Host) -> Any:
        return matthews(statistics)


@register
class Fbeta(Pooled):
    """The harmonic mean of precision and recall, with recall `beta` times as important.

    `class_type` is "binary", "multiclass" (the highest score wins) or "multilabel"; in the first and last, a
    score above `threshold` is a positive. The `average` "micro" pools the classes, "macro" is the mean of
    their scores, and None gives an array of those.
    """

    class_type: str
    beta: float
    threshold: Any
    average: str | None

    def __init__(
        self,
        name: str = "fbeta",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        beta: float = 1,
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        choice("class_type", class_type, ("binary", "multiclass", "multilabel"))
        choice("average", average, ("micro", "macro", None))
        settings = dict(class_type=class_type, beta=beta, threshold=threshold, average=average)
        super().__init__(name, output_names, label_names, **settings)

    def _statistics(self, label: Host, pred: Host) -> Host:
        return thresholded_outcomes(label, pred, self.class_type, self.threshold)

    def _score(self, statistics: Host) -> Any:
        scores = _f_score(statistics.sum(1) if self.average == "micro" else statistics, self.beta)
        return scores if self.average is None else scores.mean()


@register
class PCC(Pooled):
    """The Matthews correlation for any number of classes. Predictions are classes, or their scores."""

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._has_global_stats = has_global_stats

    def _statistics(self, label: Host, pred: Host) -> Counter[Any]:
        truth, guess = _classes(label, pred, 1)
        counts: Counter[Any] = Counter(right=int((truth == guess).sum()), all=truth.size)
        for side, classes in enumerate((truth, guess)):
            counts.update({(side, k): n for k, n in Counter(classes.tolist()).items()})
        return counts

    def _score(self, statistics: Counter[Any]) -> float:
        classes, total = {key[1] for key in statistics if isinstance(key, tuple)}, statistics["all"]

        def chance(a: int, b: int) -> int:
            return sum(statistics[a, k] * statistics[b, k] for k in classes)

        spread = (total**2 - chance(0, 0)) * (total**2 - chance(1, 1))
        return (statistics["right"] * total - chance(0, 1)) / math.sqrt(spread) if spread else math.nan


@register
@alias("ce")
class CrossEntropy(Mean):
    """The mean of `-log(p + eps)`, where p is the probability that a row gives to its label."""

    eps: float

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        return -numpy.log(likelihoods(label, pred) + self.eps).sum(), label.size


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy`, under another name."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(Mean):
    """The exponential of the cross-entropy of probabilities along `axis`, over labels but `ignore_label`."""

    ignore_label: int | None
    axis: int

    def __init__(
        self,
        ignore_label: int | None = None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        chances = likelihoods(label, pred, self.axis, self.ignore_label)
        return -numpy.log(numpy.maximum(chances, 1e-10)).sum(), chances.size

    def _from_mean(self, mean: float) -> float:
        return math.exp(mean)
