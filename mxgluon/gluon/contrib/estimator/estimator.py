"""`Estimator`: the loops of training and validation."""

from __future__ import annotations

import collections
import copy
import itertools
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sized
from typing import Any

from .... import metric as metrics
from .... import random
from ....context import Context, cpu, gpu, num_gpus
from ...data import DataLoader
from ...loss import Loss, SoftmaxCrossEntropyLoss
from ...trainer import Trainer
from ._events import EventHandler, listed, single_metrics
from ._watching import Progress
from .batch_processor import BatchProcessor
from .event_handler import (
    CheckpointHandler,
    EarlyStoppingHandler,
    GradientUpdateHandler,
    LoggingHandler,
    MetricHandler,
    ProgressBarHandler,
    StoppingHandler,
    ValidationHandler,
)

__all__ = ["Estimator"]


class _NoSuchDevice(ValueError, AssertionError):
    """Code written for MXNet catches the second."""


def _expect(what: str, given: Any, kind: type) -> Any:
    if not isinstance(given, kind):
        raise ValueError(f"expected {what} to be a {kind.__name__}, but got {type(given).__name__}")
    return given


def _completed(given: Any, defaults: dict[Any, Any]) -> list[Any]:
    """The given handlers and each default for which none stands in, in the order in which they are called."""
    handlers = listed(given, EventHandler)
    handlers += [x for kind, x in defaults.items() if x and not any(isinstance(h, kind) for h in handlers)]
    return sorted(handlers, key=lambda handler: handler.priority)


def _remaining(data: DataLoader, resumed: Progress) -> Iterator[Any]:
    """The rest of the epoch in which a run resumes. Its first batches are drawn again, and dropped."""
    sampler = getattr(data._batch_sampler, "_sampler", data._batch_sampler)
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(resumed.epochs)
    random.set_state(resumed.random_at_start or resumed.random)
    batches = iter(data)
    if resumed.in_epoch:
        collections.deque(itertools.islice(batches, resumed.in_epoch), maxlen=0)
        random.set_state(resumed.random)
    return batches


class Estimator:
    """Trains `net` to minimize `loss`, and validates `val_net` with `val_loss`, by default the same two.

    Without `train_metrics` it follows the loss, and for a softmax cross-entropy the accuracy; `val_metrics`
    are by default copies of them. Parameters that have no values get them from `initializer`, on the devices
    `context` or `device`: by default those of the net, or else the first GPU if there is one. `trainer` is by
    default SGD.
    """

    def __init__(
        self,
        net: Any,
        loss: Loss,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Trainer | None = None,
        context: Context | list[Context] | None = None,
        val_net: Any = None,
        val_loss: Loss | None = None,
        batch_processor: BatchProcessor | None = None,
        *,
        device: Context | list[Context] | None = None,
    ) -> None:
        self.net, self.loss = net, _expect("loss", loss, Loss)
        self.val_net = net if val_net is None else val_net
        self.val_loss = loss if val_loss is None else _expect("val_loss", val_loss, Loss)
        self.batch_processor = _expect("batch_processor", batch_processor or BatchProcessor(), BatchProcessor)
        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))
        self._initialize(initializer, listed(device or context, Context))
        if trainer is None:
            warnings.warn("No trainer specified, so SGD trains at a learning rate of 0.001", stacklevel=2)
            trainer = Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.trainer = _expect("trainer", trainer, Trainer)
        self.train_metrics = single_metrics(train_metrics) or self._default_metrics()
        self.val_metrics = [
            copy.deepcopy(x) if x in self.train_metrics else x
            for x in single_metrics(val_metrics) or self.train_metrics
        ]
        for role, group in ("training", self.train_metrics), ("validation", self.val_metrics):
            for metric in group:
                metric.name = f"{role} {metric.name.removeprefix('training ').removeprefix('validation ')}"
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.batch_axis = 0
        self._resumed: Progress | None = None  # set by a `CheckpointHandler`
        self._epoch_is_complete = True  # False if a handler stopped the last one of training early

    @property
    def device(self) -> list[Context]:
        """MXNet 2.0's name for `context`."""
        return self.context

    def _initialize(self, initializer: Any, contexts: list[Context]) -> None:
        parameters = list(self.net.collect_params().values())
        placed = [x for x in parameters if x._data is not None or x._deferred_init]
        self.context = contexts or (placed[0].list_ctx() if placed else [gpu() if num_gpus() else cpu()])
        if absent := [x for x in self.context if x.device_type == "gpu" and x.device_id >= num_gpus()]:
            raise _NoSuchDevice(f"expected the CPU or one of {num_gpus()} GPUs, but got {absent[0]}")
        if len(placed) < len(parameters):
            self.net.initialize(*filter(None, [initializer]), ctx=self.context)
        elif initializer is not None:
            warnings.warn("Network already fully initialized, so the initializer is not used", stacklevel=3)

    def _default_metrics(self) -> list[Any]:
        mean = metrics.Loss(type(self.loss).__name__.lower())
        return [metrics.Accuracy(), mean] if isinstance(self.loss, SoftmaxCrossEntropyLoss) else [mean]

    def _check_watched(self, handlers: list[Any]) -> None:
        readers = LoggingHandler, ProgressBarHandler, CheckpointHandler, EarlyStoppingHandler
        updated = self.train_metrics + self.val_metrics
        updated += [x for h in handlers if not isinstance(h, readers) for x in getattr(h, "metrics", ())]
        for handler in (h for h in handlers if isinstance(h, readers)):
            for metric in filter(None, [*getattr(handler, "metrics", ()), getattr(handler, "monitor", None)]):
                if metric not in updated:
                    raise ValueError(
                        f"nothing updates the metric {metric.name!r} that {type(handler).__name__} reads: "
                        "give it one of the estimator's train_metrics or val_metrics"
                    )

    def _tell(self, handlers: list[Any], event: str, **details: Any) -> bool:
        """Calls every handler of the event, and says whether one of them wants to stop."""
        answers = [
            getattr(handler, event)(self, **details) for handler in handlers if hasattr(handler, event)
        ]
        return any(answers)

    def _run_epoch(
        self,
        data: DataLoader,
        process: Callable[..., Any],
        batch_axis: int,
        handlers: list[Any],
        resumed: Progress | None = None,
    ) -> bool:
        size = len(data) if isinstance(getattr(data, "_batch_sampler", None), Sized) else None
        done = resumed.in_epoch if resumed else 0
        self._tell(handlers, "epoch_begin", batches=size and size - done)
        is_complete = True
        for batch in _remaining(data, resumed) if resumed else data:
            self._tell(handlers, "batch_begin", batch=batch)
            _, label, pred, loss = process(self, batch, batch_axis)
            done += 1
            if self._tell(handlers, "batch_end", batch=batch, label=label, pred=pred, loss=loss):
                is_complete = done == size
                break
        if not done:
            raise ValueError("expected at least one batch from the DataLoader, but it is empty")
        if process == self.batch_processor.fit_batch:
            self._epoch_is_complete = is_complete
        return self._tell(handlers, "epoch_end")

    def evaluate(self, val_data: DataLoader, batch_axis: int = 0, event_handlers: Any = None) -> None:
        """Computes `val_metrics` over the batches."""
        self._evaluate(val_data, batch_axis, event_handlers, LoggingHandler(metrics=self.val_metrics))

    def _evaluate(
        self, val_data: Any, batch_axis: int, event_handlers: Any, log: LoggingHandler | None = None
    ) -> None:
        _expect("val_data", val_data, DataLoader)
        defaults = {MetricHandler: MetricHandler(self.val_metrics), (LoggingHandler, ProgressBarHandler): log}
        for metric in self.val_metrics:
            metric.reset()
        self._run_epoch(
            val_data, self.batch_processor.evaluate_batch, batch_axis, _completed(event_handlers, defaults)
        )

    def fit(
        self,
        train_data: DataLoader,
        val_data: DataLoader | None = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Trains for a number of `epochs` or of `batches`, and validates after each epoch.

        Handlers that update the weights and the metrics, validate and log are added to `event_handlers`, each
        unless one of its kind is among them.
        """
        _expect("train_data", train_data, DataLoader)
        if val_data is not None:
            _expect("val_data", val_data, DataLoader)
        if bool(epochs) == bool(batches) or (epochs or batches or 0) < 0:
            raise ValueError(
                f"expected a positive number of either epochs or batches, but got {epochs} and {batches}"
            )
        self.max_epoch, self.max_batch, self.batch_axis = epochs, batches, batch_axis
        given = listed(event_handlers, EventHandler)
        self._check_watched(given)
        # A bar shows the results of validation itself.
        validate = self._evaluate if any(isinstance(x, ProgressBarHandler) for x in given) else self.evaluate
        defaults = {
            GradientUpdateHandler: GradientUpdateHandler(),
            MetricHandler: MetricHandler(self.train_metrics),
            ValidationHandler: None if val_data is None else ValidationHandler(val_data, validate),
            (LoggingHandler, ProgressBarHandler): LoggingHandler(metrics=self.train_metrics),
        }
        # Last, because a handler that resumes training lowers the limits that this one reads.
        handlers = [*_completed(given, defaults), StoppingHandler()]
        self._resumed = None
        self._tell(handlers, "train_begin")
        resumed = self._resumed
        while not self._run_epoch(train_data, self.batch_processor.fit_batch, batch_axis, handlers, resumed):
            resumed = None
        self._tell(handlers, "train_end")
