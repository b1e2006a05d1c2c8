"""Modules that are written in Python, as links of a `SequentialModule`."""

from __future__ import annotations

import logging
from typing import Any

from .. import ndarray
from .base_module import BaseModule

__all__ = ["PythonLossModule", "PythonModule"]


class PythonModule(BaseModule):
    """A module with no parameters. A subclass defines `_compute_output_shapes` and the steps on batches."""

    def __init__(self, data_names: Any, label_names: Any, output_names: Any, logger: Any = logging) -> None:
        super().__init__(logger)
        self.data_names, self.label_names, self.output_names = data_names, label_names, output_names

    def bind(self, data_shapes: Any, label_shapes: Any = None, for_training: bool = True, **_: Any) -> None:
        """Notes the shapes."""
        self.data_shapes = self._data_shapes = data_shapes
        self.label_shapes = self._label_shapes = label_shapes
        self.output_shapes, self.for_training = self._compute_output_shapes(), for_training
        self.binded = self.params_initialized = self.optimizer_initialized = True

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Two empty dicts."""
        return {}, {}

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since there are no parameters."""

    init_params = init_optimizer = install_monitor = update

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Updates the metric, if the module was bound with labels."""
        if self.label_shapes is not None:
            eval_metric.update(labels, self.get_outputs())


class PythonLossModule(PythonModule):
    """Passes its data on. The gradient is `grad_func(scores, labels)`, an array of ours or of NumPy's."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Any = ("data",),
        label_names: Any = ("softmax_label",),
        logger: Any = logging,
        grad_func: Any = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        self._grad_func = grad_func

    def _compute_output_shapes(self) -> list[Any]:
        return [(self.output_names[0], self.data_shapes[0][1])]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Keeps the scores and the labels."""
        self._scores, self._labels = data_batch.data[0], (data_batch.label or [None])[0]

    def backward(self, out_grads: Any = None) -> None:
        """Calls `grad_func`."""
        self._scores_grad = ndarray.array(
            self._grad_func(self._scores, self._labels), dtype=self._scores.dtype
        )

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The scores."""
        return [self._scores]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """What `grad_func` gave."""
        return [self._scores_grad]
