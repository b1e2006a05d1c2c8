"""Scores of predictions, as MXNet 2.0 defines them.

These are the classes of `mx.metric`, but for those below: here a score does not depend on how the samples
were split into batches.
"""

from __future__ import annotations

import math
from typing import Any

import numpy

from .. import metric as _classic
from ..metric import (
    PCC,
    Accuracy,
    BinaryAccuracy,
    Caffe,
    CustomMetric,
    EvalMetric,
    Fbeta,
    Loss,
    MeanCosineSimilarity,
    MeanPairwiseDistance,
    NegativeLogLikelihood,
    TopKAccuracy,
    Torch,
    alias,
    check_label_shapes,
    np,
    register,
)
from ..metric._base import Host, Mean, Names, Pooled, create_revised
from ..metric._classification import likelihoods, matthews, thresholded_outcomes
from ..metric._regression import errors

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "BinaryAccuracy",
    "Caffe",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Fbeta",
    "Loss",
    "MeanCosineSimilarity",
    "MeanPairwiseDistance",
    "NegativeLogLikelihood",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "Torch",
    "alias",
    "check_label_shapes",
    "create",
    "np",
    "register",
]


class CompositeEvalMetric(_classic.CompositeEvalMetric):
    """Several metrics, updated together. `get` gives a list of names and a list of scores."""

    def add(self, metric: Any) -> None:
        """Appends anything that `create` accepts."""
        super().add(create(metric))


class MAE(_classic.MAE):
    """The mean absolute error."""

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        rows = errors(label, pred)
        return numpy.abs(rows, out=rows).mean(1).sum(), len(rows)


class MSE(_classic.MSE):
    """The mean squared error."""

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        rows = errors(label, pred)
        return numpy.square(rows, out=rows).mean(1).sum(), len(rows)


class RMSE(MSE):
    """The root of the mean squared error."""

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _from_mean(self, mean: float) -> float:
        return math.sqrt(mean)


class F1(Fbeta):
    """`Fbeta`, with precision and recall equally important."""

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        class_type: str = "binary",
        threshold: Any = 0.5,
        average: str | None = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names, class_type, 1, threshold, average)
        del self._kwargs["beta"]


class MCC(Pooled):
    """The Matthews correlation of two classes, from -1 to 1. A probability above 0.5 is a positive."""

    def __init__(self, name: str = "mcc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _statistics(self, label: Host, pred: Host) -> Host:
        return thresholded_outcomes(label, pred, "binary", 0.5)

    def _score(self, statistics: Host) -> float:
        return matthews(statistics)


class PearsonCorrelation(_classic.PearsonCorrelation):
    """Pearson's correlation of all elements."""

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)


class CrossEntropy(Mean):
    """The mean of `-log(max(p, eps))`, where p is the probability along `axis` of a label but `ignore_label`.

    With `from_logits`, a softmax is applied first.
    """

    eps: float
    ignore_label: int | None
    axis: int
    from_logits: bool

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        settings = dict(eps=eps, ignore_label=ignore_label, axis=axis, from_logits=from_logits)
        super().__init__(name, output_names, label_names, **settings)

    def _measure(self, label: Host, pred: Host) -> tuple[Any, int]:
        if self.from_logits:
            pred = numpy.exp(pred.astype(float) - pred.max(self.axis, keepdims=True))
            pred /= pred.sum(self.axis, keepdims=True)
        chances = likelihoods(label, pred, self.axis, self.ignore_label)
        return -numpy.log(numpy.maximum(chances, self.eps)).sum(), chances.size


class Perplexity(CrossEntropy):
    """The exponential of `CrossEntropy`."""

    def __init__(
        self,
        eps: float = 1e-12,
        ignore_label: int | None = None,
        axis: int = -1,
        from_logits: bool = False,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, ignore_label, axis, from_logits, name, output_names, label_names)

    def _from_mean(self, mean: float) -> float:
        return math.exp(mean)


_REVISED: dict[type, type] = {
    getattr(_classic, kind.__name__): kind
    for kind in (CompositeEvalMetric, MAE, MSE, RMSE, F1, MCC, PearsonCorrelation, CrossEntropy, Perplexity)
}


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from its name or configuration, a function of a label and a prediction, or a list."""
    return create_revised(_REVISED, metric, args, kwargs)
