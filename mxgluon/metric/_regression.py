"""Metrics of predicted numbers and vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy

from ._base import Host, Mean, Names, Pooled, alias, check_label_shapes, pairs, register


def errors(label: Host, pred: Host) -> Host:
    """The differences, a row for each sample. A vector counts as a column."""
    label, pred = (x.reshape(-1, 1) if x.ndim < 2 else x for x in (label, pred))
    check_label_shapes(label, pred)
    difference = numpy.subtract(label, pred, dtype=float)
    return difference.reshape(len(difference), math.prod(difference.shape[1:]))


def _mean_square(values: Host) -> Any:
    return numpy.square(values, out=values).mean()


@register
class MAE(Mean):
    """The mean absolute error of each batch, averaged over the batches."""

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        return numpy.abs(rows := errors(label, pred), out=rows).mean(), 1


@register
class MSE(Mean):
    """The mean squared error of each batch, averaged over the batches."""

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        return _mean_square(errors(label, pred)), 1


@register
class RMSE(Mean):
    """The root of the mean squared error of each batch, averaged over the batches."""

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        return math.sqrt(_mean_square(errors(label, pred))), 1


@register
class MeanPairwiseDistance(Mean):
    """The mean over the samples of the `p`-norm of their errors."""

    p: float

    def __init__(
        self, name: str = "mpd", output_names: Names = None, label_names: Names = None, p: float = 2
    ) -> None:
        super().__init__(name, output_names, label_names, p=p)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        distances = numpy.linalg.norm(errors(label, pred), self.p, axis=1)
        return distances.sum(), distances.size


@register
class MeanCosineSimilarity(Mean):
    """The mean cosine between the vectors along the last axis. `eps` bounds the divisor from below."""

    eps: float

    def __init__(
        self, name: str = "cos_sim", output_names: Names = None, label_names: Names = None, eps: float = 1e-8
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        a, b = numpy.atleast_2d(label.astype(float), pred.astype(float))
        check_label_shapes(a, b, shape=True)
        lengths = numpy.linalg.norm(a, axis=-1) * numpy.linalg.norm(b, axis=-1)
        return ((a * b).sum(-1) / numpy.maximum(lengths, self.eps)).sum(), lengths.size


@register
@alias("pearsonr")
class PearsonCorrelation(Pooled):
    """Pearson's correlation of all elements.

    The `average` "macro" is the mean of each array's correlation, and "micro" that of all samples together.
    """

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        self._choose_average(average)
        super().__init__(name, output_names, label_names, average=average)

    def reset(self) -> None:
        """Forgets all batches."""
        super().reset()
        self._origin: Host | None = None

    def update(self, labels: Any, preds: Any) -> None:
        """Takes in a batch. Each argument is an array, or a list of them."""
        for label, pred in pairs(labels, preds):
            super().update(*check_label_shapes(label, pred, shape=True))

    def _statistics(self, label: Host, pred: Host) -> Host:
        both = numpy.array([label.ravel(), pred.ravel()], float)
        # Sums about a point inside the data do not cancel when the mean is far from zero.
        if self._origin is None or self._by_batch:
            self._origin = both.mean(1, keepdims=True)
        rows = numpy.vstack([both - self._origin, numpy.ones(label.size)])
        return rows @ rows.T

    def _score(self, statistics: Host) -> float:
        sums, count = statistics[2, :2], statistics[2, 2]
        covariance = statistics[:2, :2] - numpy.outer(sums, sums) / count
        spread = covariance[0, 0] * covariance[1, 1]
        return covariance[0, 1] / math.sqrt(spread) if spread > 0 else math.nan
