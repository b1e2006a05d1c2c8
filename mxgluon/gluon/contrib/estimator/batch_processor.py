"""What an estimator does with one batch."""

from __future__ import annotations

from typing import Any

from .... import autograd
from ...utils import split_and_load

__all__ = ["BatchProcessor"]


class BatchProcessor:
    """Handles batches of the form (data, label). Subclass it for models with other inputs or outputs.

    Both methods give data, labels, predictions and losses, each a list with an entry for each device.
    """

    def _get_data_and_label(self, batch: Any, ctx: Any, batch_axis: int = 0) -> tuple[list[Any], list[Any]]:
        ctx = ctx[: batch[0].shape[batch_axis]]  # A last batch may be too short to reach every device.
        data, label = (split_and_load(x, ctx, batch_axis, even_split=False) for x in batch[:2])
        return data, label

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> tuple[list[Any], ...]:
        """Runs the estimator's `val_net` and `val_loss`."""
        data, label = self._get_data_and_label(val_batch, estimator.context, batch_axis)
        pred = [estimator.val_net(x) for x in data]
        return data, label, pred, list(map(estimator.val_loss, pred, label))

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> tuple[list[Any], ...]:
        """Runs the estimator's `net` and `loss`, and computes the gradients."""
        data, label = self._get_data_and_label(train_batch, estimator.context, batch_axis)
        with autograd.record():
            pred = [estimator.net(x) for x in data]
            loss = list(map(estimator.loss, pred, label))
        autograd.backward(loss)
        return data, label, pred, loss
