"""The six events of a training loop."""

from __future__ import annotations

from typing import Any

from ....metric import CompositeEvalMetric, EvalMetric


class EventHandler:
    """The base of handlers. They are called in the order of their `priority`, lowest first."""

    priority: float = 0


class TrainBegin(EventHandler):
    """A handler of the start of training."""

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before the first epoch."""


class TrainEnd(EventHandler):
    """A handler of the end of training."""

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after the last epoch."""


class EpochBegin(EventHandler):
    """A handler of the start of each epoch."""

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before an epoch's first batch."""


class EpochEnd(EventHandler):
    """A handler of the end of each epoch."""

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after an epoch's last batch. True stops the training."""


class BatchBegin(EventHandler):
    """A handler of the start of each batch."""

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called with the keyword `batch`."""


class BatchEnd(EventHandler):
    """A handler of the end of each batch."""

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called with the keywords `batch`, `label`, `pred` and `loss`. True ends the epoch."""


def listed(given: Any, kind: type) -> list[Any]:
    items = list(given) if isinstance(given, (list, tuple)) else [] if given is None else [given]
    if wrong := [x for x in items if not isinstance(x, kind)]:
        raise ValueError(f"expected one {kind.__name__} or a list of them, but got {wrong[0]!r}")
    return items


def single_metrics(metrics: Any) -> list[EvalMetric]:
    return [
        single
        for metric in listed(metrics, EvalMetric)
        for single in (
            single_metrics(metric.metrics) if isinstance(metric, CompositeEvalMetric) else [metric]
        )
    ]
