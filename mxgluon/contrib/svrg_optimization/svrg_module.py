"""A module that corrects each batch's gradient with those of a snapshot of the weights."""

from __future__ import annotations

from typing import Any

from ...module import Module
from ...module.base_module import ModuleError

__all__ = ["SVRGModule"]


def _gradients(module: Module) -> list[Any]:
    return [x for copies in module._exec_group.grad_arrays for x in copies if x is not None]


class SVRGModule(Module):
    """Steps along `g(w, batch) - g(snapshot, batch) + g(snapshot, all data)`.

    `fit` takes a new snapshot every `update_freq` epochs. The other arguments are those of `Module`.
    """

    def __init__(self, symbol: Any, *args: Any, update_freq: int, **kwargs: Any) -> None:
        if not isinstance(update_freq, int) or update_freq < 1:
            error = ValueError if isinstance(update_freq, int) else TypeError
            raise error(f"expected a positive number of epochs as update_freq, but got {update_freq!r}")
        super().__init__(symbol, *args, **kwargs)
        self.update_freq, self._snapshot = update_freq, Module(symbol, *args, **kwargs)
        self._mean: list[Any] | None = None

    def update_full_grads(self, train_data: Any) -> None:
        """Takes a snapshot, and averages its gradient over the batches of `train_data`, which it resets."""
        snapshot, totals, count = self._snapshot, list[Any](), 0.0
        if not snapshot.binded:
            snapshot.bind(self.data_shapes, self.label_shapes, grad_req=self._grad_req)
        snapshot.set_params(*self.get_params())
        train_data.reset()
        for batch in train_data:
            snapshot.forward_backward(batch)
            gradients = _gradients(snapshot)
            totals = [a + b for a, b in zip(totals or [0] * len(gradients), gradients)]
            count += 1 - (batch.pad or 0) / snapshot._exec_group.batch_size  # as MXNet counts
        train_data.reset()
        if not count:
            raise ModuleError("expected at least one batch to average over")
        self._mean = [x / count for x in totals]

    def _start_epoch(self, epoch: int, train_data: Any) -> None:
        if self._mean is None or epoch % self.update_freq == 0:
            self.update_full_grads(train_data)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """`Module.forward`, in training also for the snapshot."""
        super().forward(data_batch, is_train)
        if self._mean is not None and (self.for_training if is_train is None else is_train):
            self._snapshot.forward(data_batch, True)

    def backward(self, out_grads: Any = None) -> None:
        """`Module.backward`, also for the snapshot."""
        super().backward(out_grads)
        if self._mean is not None:
            self._snapshot.backward(out_grads)

    def update(self) -> None:
        """Corrects the gradients, and applies the optimizer."""
        if self._mean is None:
            raise ModuleError("the module has no snapshot: call update_full_grads first")
        for gradient, old, mean in zip(_gradients(self), _gradients(self._snapshot), self._mean):
            gradient += mean - old
        super().update()
