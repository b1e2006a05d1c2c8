"""Loops over batches, written in a module's single steps."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy

from .. import metric
from .._core.engine import REGISTRY, Array
from .._core.errors import MXNetError
from .._core.formats.files.atomic import Path
from ..initializer import Uniform
from ..io import DataBatch
from ..model import BatchEndParam, _read_params, _write_params

__all__ = ["BaseModule", "BatchEndParam"]

DEFAULT_INITIALIZER = Uniform(0.01)
DEFAULT_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)

_STEPS = {"binded": "bind", "params_initialized": "init_params", "optimizer_initialized": "init_optimizer"}


class ModuleError(MXNetError, AssertionError):
    """A module's steps were taken out of order. Code written for MXNet catches an AssertionError."""


def _call(callbacks: Any, *arguments: Any) -> None:
    for callback in callbacks if isinstance(callbacks, (list, tuple)) else filter(None, [callbacks]):
        callback(*arguments)


def _with_true_padding(batches: Any) -> Iterator[Any]:
    """An iterator that rolls over gives as `pad` the samples that it has carried, which are real ones."""
    rolls_over = getattr(batches, "last_batch_handle", None) == "roll_over"
    for batch in batches:
        if rolls_over:
            batch.pad = 0
        yield batch


class BaseModule:
    """`fit`, `score` and `predict`, for a subclass that defines the steps that `Module` does."""

    if TYPE_CHECKING:

        def __getattr__(self, step: str) -> Any: ...

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None

    @property
    def symbol(self) -> Any:
        """The graph."""
        return self._symbol

    def _require(self, *states: str) -> None:
        for state in "binded", *states:
            if not getattr(self, state):
                raise ModuleError(f"the module is not ready for this: call {_STEPS[state]} first")

    def forward_backward(self, data_batch: DataBatch) -> None:
        """`forward` in training mode, and `backward`."""
        self.forward(data_batch, is_train=True)
        self.backward()

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: Any = None) -> None:
        """Called before each batch. Every device holds all rows of the parameters, so none are fetched."""

    def _start_epoch(self, epoch: int, train_data: Any) -> None:
        pass

    def _finish_epoch(self) -> None:
        pass

    def _keeps(self, state: str, force: bool, advice: str) -> bool:
        """Whether a step was taken already, and is not to be forced."""
        if kept := getattr(self, state) and not force:
            self.logger.warning("%s was called already; pass %s=True to repeat it.", _STEPS[state], advice)
        return bool(kept)

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copies values into all parameters, or with `allow_missing` into those named."""
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: Path) -> None:
        """Writes the arguments and auxiliary states, as in a checkpoint."""
        _write_params(fname, *self.get_params())

    def load_params(self, fname: Path) -> None:
        """Reads what `save_params` wrote."""
        self.set_params(*_read_params(fname))

    def _inferences(self, batches: Any, num_batch: int | None, reset: bool) -> Iterator[tuple[int, Any]]:
        self._require("params_initialized")
        if reset:
            batches.reset()
        for nbatch, batch in enumerate(itertools.islice(_with_true_padding(batches), num_batch)):
            self.prepare(batch)
            self.forward(batch, is_train=False)
            yield nbatch, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, float]]:
        """The names and values of a metric over at most `num_batch` batches, without their padding."""
        eval_metric, nbatch = metric.create(eval_metric), -1
        eval_metric.reset()
        for nbatch, eval_batch in self._inferences(eval_data, num_batch, reset):
            self.update_metric(eval_metric, eval_batch.label)
            _call(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        _call(score_end_callback, BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[tuple[list[Any], int, DataBatch]]:
        """For each batch: its outputs without the padding, its number, and the batch."""
        for nbatch, batch in self._inferences(eval_data, num_batch, reset):
            yield [y[: len(y) - batch.pad] if batch.pad else y for y in self.get_outputs()], nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator's samples, or the first output for one array.

        A single output is given as such unless `always_output_list`. Without `merge_batches`, the result is a
        list of outputs for each batch.
        """
        if isinstance(eval_data, (Array, numpy.ndarray)):
            self.forward(DataBatch([eval_data]), is_train=False)
            return self.get_outputs()[0]
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        merged = [REGISTRY["Concat"](*parts, dim=0) for parts in zip(*batches)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Binds, initializes, and trains from `begin_epoch` up to `num_epoch`, scoring `eval_data` after
        each.

        `epoch_end_callback` is called with the epoch, the symbol, the arguments and the auxiliary states; the
        other callbacks with a `model.BatchEndParam`. Each may be a list.
        """
        if num_epoch is None:
            raise ModuleError("expected num_epoch, the epoch before which training stops")
        eval_metric = metric.create(eval_metric)
        # By keyword, since subclasses often take `*args, **kwargs` or only some of these.
        self.bind(
            data_shapes=train_data.provide_data,
            label_shapes=train_data.provide_label,
            for_training=True,
            force_rebind=force_rebind,
        )
        if monitor is not None:
            self.install_monitor(monitor)
        self.init_params(
            initializer=initializer,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
        )
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        for epoch in range(begin_epoch, num_epoch):
            start = time.perf_counter()
            eval_metric.reset()
            self._start_epoch(epoch, train_data)
            for nbatch, data_batch in enumerate(_with_true_padding(train_data)):
                if monitor is not None:
                    monitor.tic()
                self.prepare(data_batch)
                self.forward_backward(data_batch)
                self.update()
                self.update_metric(eval_metric, data_batch.label)
                if monitor is not None:
                    monitor.toc_print()
                _call(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            for name, value in eval_metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - start)
            self._finish_epoch()
            if epoch_end_callback is not None:
                _call(epoch_end_callback, epoch, self.symbol, *self.get_params())
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                for name, value in self.score(
                    eval_data, validation_metric or eval_metric, None, *callbacks, epoch=epoch
                ):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()
