"""What all metrics share, and the metrics that wrap something else."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from .. import _native, registry
from .._core.engine import Array, to_numpy
from .._core.engine.array import view_of
from .._core.graph.dtype import float32
from .._core.ops.arguments import choice

Names = Sequence[str] | None
Host = numpy.ndarray


def _listed(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, (Array, numpy.ndarray)) else arrays


def _plain(value: Any) -> Any:
    is_number = isinstance(value, (numpy.generic, numpy.ndarray, Array)) and value.shape == ()
    return float(value) if is_number else value


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Returns both, after checking that they are equally long, or with `shape` equally shaped.

    With `wrap`, a single array is first put in a list.
    """
    if wrap:
        labels, preds = _listed(labels), _listed(preds)
    ours, theirs = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if ours != theirs:
        what = "shape" if shape else "length"
        raise ValueError(f"expected labels and predictions of one {what}, but got {ours} and {theirs}")
    return labels, preds


def _seen(x: Any) -> Host:
    """For reading at once. A metric may need little of a large array, so that is not copied."""
    is_large = isinstance(x, Array) and not x._is_sparse and x.size > 4096 and x._dtype is float32
    in_reach = is_large and x._device.kind == "cpu" and _native.current_tracing() is None
    return view_of(x) if in_reach else to_numpy(x)


def pairs(labels: Any, preds: Any, read: Callable[[Any], Host] = _seen) -> Iterator[tuple[Host, Host]]:
    """Each label with its prediction, as NumPy arrays."""
    for label, pred in zip(*check_label_shapes(labels, preds, wrap=True)):
        yield read(label), read(pred)


class EvalMetric:
    """The base of metrics. A subclass's `update` adds to `sum_metric` and `num_inst`, whose ratio is the
    score.

    `reset_local` starts a new window, as for a progress report. With `has_global_stats=True`, the subclass
    also keeps `global_sum_metric` and `global_num_inst`, which only `reset` clears. `output_names` and
    `label_names` choose what `update_dict` reads. Other keywords are kept for `get_config`.
    """

    num_inst: Any
    sum_metric: Any
    global_num_inst: Any
    global_sum_metric: Any

    def __init__(
        self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name: Any = str(name)
        self.output_names, self.label_names = output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """The keywords from which `create` makes such a metric."""
        names = dict(name=self.name, output_names=self.output_names, label_names=self.label_names)
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """`update`, for arrays by name."""
        self.update(*(list(x.values()) for x in self._chosen_arrays(label, pred)))

    def _chosen_arrays(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        return [
            arrays if names is None else {name: arrays[name] for name in names}
            for arrays, names in ((label, self.label_names), (pred, self.output_names))
        ]

    def update(self, labels: Any, preds: Any) -> None:
        """Takes in a batch. Each argument is an array, or a list of them."""
        raise NotImplementedError(f"{type(self).__name__} must define update(self, labels, preds)")

    def _add_batch(self, total: Any, count: Any) -> None:
        """A user's function may give an array of sums, and a weight as the count."""
        total, count = to_numpy(total).astype(float), to_numpy(count).item()
        total = total.item() if total.size == 1 else total
        self.sum_metric, self.global_sum_metric = self.sum_metric + total, self.global_sum_metric + total
        self.num_inst += count
        self.global_num_inst += count

    def reset(self) -> None:
        """Forgets all batches."""
        self.num_inst = self.global_num_inst = 0
        self.sum_metric = self.global_sum_metric = 0.0

    def reset_local(self) -> None:
        """Forgets all batches for `get`, but not for `get_global`."""
        self.num_inst, self.sum_metric = 0, 0.0

    def _from_mean(self, mean: Any) -> Any:
        return mean

    def _named_score(self, total: Any, count: Any) -> tuple[Any, Any]:
        return self.name, math.nan if count == 0 else _plain(self._from_mean(total / count))

    def get(self) -> tuple[Any, Any]:
        """The name and the score, which is NaN before the first batch."""
        return self._named_score(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """The name, and the score since the last `reset`."""
        return (
            self._named_score(self.global_sum_metric, self.global_num_inst)
            if self._has_global_stats
            else self.get()
        )

    @staticmethod
    def _as_pairs(name: Any, value: Any) -> list[tuple[Any, Any]]:
        return list(zip(*(x if isinstance(x, list) else [x] for x in (name, value))))

    def get_name_value(self) -> list[tuple[Any, Any]]:
        """`get`, as a list of (name, score)."""
        return self._as_pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[Any, Any]]:
        """`get_global`, as a list of (name, score)."""
        return self._as_pairs(*self.get_global())


register = registry.get_register_func(EvalMetric, "metric")
alias = registry.get_alias_func(EvalMetric, "metric")
_create = registry.get_create_func(EvalMetric, "metric")


def create_revised(revised: Mapping[type, type], metric: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`create`, with the classes in `revised` replaced."""
    if callable(metric) and not isinstance(metric, EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    if isinstance(metric, (list, tuple)):
        composite = revised.get(CompositeEvalMetric, CompositeEvalMetric)
        return composite([create_revised(revised, one, args, kwargs) for one in metric])
    if isinstance(metric, str) and metric.startswith(("{", "[")):
        metric = json.loads(metric)
        metric = {"metric": metric[0], **metric[1]} if isinstance(metric, list) else metric
    if isinstance(metric, dict):
        kwargs = {**metric, **kwargs}
        metric = kwargs.pop("metric", None)
    kind: Any = registry.get_registry(EvalMetric).get(metric.lower()) if isinstance(metric, str) else None
    return revised[kind](*args, **kwargs) if kind in revised else _create(metric, *args, **kwargs)


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from its name or configuration, a function of a label and a prediction, or a list."""
    return create_revised({}, metric, args, kwargs)


class _Configured(EvalMetric):
    """Its settings are attributes, and part of its configuration."""

    def __init__(
        self, name: str, output_names: Names = None, label_names: Names = None, **settings: Any
    ) -> None:
        vars(self).update(settings)
        super().__init__(name, output_names, label_names, has_global_stats=True, **settings)


class Mean(_Configured):
    """A metric whose `_measure` gives a sum and a count for one label and its prediction."""

    def _measure(self, label: numpy.ndarray, pred: numpy.ndarray) -> tuple[Any, int]:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        """Takes in a batch. Each argument is an array, or a list of them."""
        for total, count in [self._measure(*pair) for pair in pairs(labels, preds)]:
            self._add_batch(total, count)


class Pooled(_Configured):
    """A metric that is no mean: its `_score` is a function of `_statistics` that add up over batches."""

    _local: Any
    _global: Any
    _by_batch = False  # Whether the scores of the batches are averaged instead.

    def _choose_average(self, average: str) -> None:
        self._by_batch = choice("average", average, ("macro", "micro")) == "macro"

    def _statistics(self, label: numpy.ndarray, pred: numpy.ndarray) -> Any:
        raise NotImplementedError

    def _score(self, statistics: Any) -> Any:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        """Takes in a batch. Each argument is an array, or a list of them."""
        given = [(label, pred) for label, pred in pairs(labels, preds) if label.size]
        if not given:
            return
        batch = functools.reduce(lambda a, b: a + b, (self._statistics(*pair) for pair in given))
        if self._by_batch:
            self._add_batch(self._score(batch), 1)
            return
        self._local, self._global = (batch if x is None else x + batch for x in (self._local, self._global))
        self._add_batch(0, sum(label.size for label, _ in given))
        self.sum_metric = _plain(self._score(self._local)) * self.num_inst
        self.global_sum_metric = _plain(self._score(self._global)) * self.global_num_inst

    def reset(self) -> None:
        """Forgets all batches."""
        super().reset()
        self._local = self._global = None

    def reset_local(self) -> None:
        """Forgets all batches for `get`, but not for `get_global`."""
        super().reset_local()
        self._local = None


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics, updated together. `get` gives a list of names and a list of scores."""

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names, has_global_stats=True)
        for metric in metrics or ():
            self.add(metric)

    def add(self, metric: Any) -> None:
        """Appends anything that `create` accepts."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """The metric at this position."""
        if not -len(self.metrics) <= index < len(self.metrics):
            raise ValueError(f"expected the index of one of {len(self.metrics)} metrics, but got {index}")
        return self.metrics[index]

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        """`update`, for arrays by name."""
        for metric in self.metrics:
            metric.update_dict(*self._chosen_arrays(labels, preds))

    def update(self, labels: Any, preds: Any) -> None:
        """Updates each metric."""
        for metric in self.metrics:
            metric.update(labels, preds)

    def reset(self) -> None:
        """Resets each metric."""
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        """Starts a new window in each metric."""
        for metric in self.metrics:
            metric.reset_local()

    def _gathered(self, results: Iterable[tuple[Any, Any]]) -> tuple[list[str], list[Any]]:
        flat = [pair for result in results for pair in self._as_pairs(*result)]
        return [name for name, _ in flat], [value for _, value in flat]

    def get(self) -> tuple[list[str], list[Any]]:
        """The names, and the scores."""
        return self._gathered(metric.get() for metric in self.metrics)

    def get_global(self) -> tuple[list[str], list[Any]]:
        """The names, and the scores since the last `reset`."""
        return self._gathered(metric.get_global() for metric in self.metrics)

    def get_config(self) -> dict[str, Any]:
        """The keywords from which `create` makes such a metric."""
        return {**super().get_config(), "metrics": [metric.get_config() for metric in self.metrics]}


@register
class Loss(EvalMetric):
    """The mean of all elements of the predictions, which are losses. Labels are ignored."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        """Takes in an array of losses, or a list of them."""
        for pred in map(to_numpy, _listed(preds)):
            self._add_batch(pred.sum(dtype=float), pred.size)


@register
class Torch(Loss):
    """`Loss`, under another name."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """`Loss`, under another name."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)`, which takes NumPy arrays and gives a score, or a (sum, count).

    With `allow_extra_outputs` there may be more predictions than labels.
    """

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in name else name
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        """Takes in a batch. Each argument is an array, or a list of them."""
        if self._allow_extra_outputs:
            preds = _listed(preds)[: len(_listed(labels))]
        for pair in pairs(labels, preds, to_numpy):  # The function may keep them, or change them.
            result = self._feval(*pair)
            self._add_batch(*(result if isinstance(result, tuple) else (result, 1)))

    def get_config(self) -> dict[str, Any]:
        """A function has no configuration, so this raises."""
        raise NotImplementedError(f"{self.name} is made from a function, which has no configuration")


def np(
    numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """A `CustomMetric` of a function of a label and a prediction, both NumPy arrays."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
