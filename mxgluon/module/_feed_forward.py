"""`model.FeedForward`: MXNet's first interface for training, on a module."""

from __future__ import annotations

import logging
from typing import Any

import numpy

from .. import metric, model
from .._core.engine import Array
from .._core.named import walk
from .._core.named.replay import optional_labels
from ..io import NDArrayIter, ResizeIter
from ..symbol import Symbol
from .base_module import DEFAULT_INITIALIZER, ModuleError, _call
from .bucketing_module import BucketingModule
from .module import Module

_FIT_OPTIONS = (
    "eval_data eval_metric epoch_end_callback batch_end_callback kvstore logger work_load_list "
    "eval_end_callback eval_batch_end_callback"
).split()


def _names(described: Any) -> list[str]:
    return [x[0] for x in described or ()]


class FeedForward:
    """A symbol with its `arg_params` and `aux_params`, which `fit` trains and `predict` uses.

    Data is an iterator, or an array that is cut into batches of `numpy_batch_size`. `epoch_size` counts the
    batches of an epoch, by default one pass. `kwargs` go to the optimizer. For buckets, `symbol` is a
    function from a key to a symbol.
    """

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol: Any = symbol if isinstance(symbol, Symbol) else None
        self.sym_gen: Any = symbol if self.symbol is None else None
        self.ctx, self.optimizer, self.initializer, self.kwargs = ctx, optimizer, initializer, kwargs
        self.begin_epoch, self.num_epoch, self.epoch_size = begin_epoch, num_epoch, epoch_size
        self.arg_params, self.aux_params, self.numpy_batch_size = arg_params, aux_params, numpy_batch_size
        self._predictor: Any = None  # a module, what it was made for, and the arrays whose values it has

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_predictor": None}

    def _batches(self, X: Any, y: Any = None, train: bool = False) -> Any:
        if not isinstance(X, (numpy.ndarray, Array, list)):
            return X
        if y is None and train:
            raise ValueError("expected the labels y beside an array of data")
        X, y = (numpy.array(x) if isinstance(x, list) else x for x in (X, y))
        y = numpy.zeros(len(X)) if y is None else y.reshape(-1) if y.shape[1:] == (1,) else y
        return NDArrayIter(X, y, min(len(X), self.numpy_batch_size), train, "roll_over" if train else "pad")

    def _initialize(self, desc: Any, array: Any) -> None:
        # A plain name also selects the oldest rules, such as bilinear weights for "upsampling...".
        self.initializer(desc if "__init__" in desc.attrs else str(desc), array)

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Trains, as `Module.fit` does, but counts batches from 1. `eval_data` may be a pair of arrays."""
        batches = self._batches(X, y, train=True)
        batches.reset()
        names = _names(batches.provide_data), _names(batches.provide_label)
        options: Any = logger or logging, self.ctx, work_load_list
        module: Any = (
            BucketingModule(lambda key: (self.sym_gen(key), *names), batches.default_bucket_key, *options)
            if self.sym_gen
            else Module(self.symbol, *names, *options)
        )
        self.symbol = module.symbol

        def after_epoch(epoch: int, _: Any, arg_params: Any, aux_params: Any) -> None:
            self.arg_params, self.aux_params = arg_params, aux_params
            _call(epoch_end_callback, epoch, self.symbol, arg_params, aux_params)

        module.fit(
            ResizeIter(batches, self.epoch_size, reset_internal=False) if self.epoch_size else batches,
            self._batches(*eval_data) if isinstance(eval_data, (tuple, list)) else eval_data,
            eval_metric,
            after_epoch,
            lambda param: _call(batch_end_callback, param._replace(nbatch=param.nbatch + 1)),
            kvstore,
            self.optimizer,
            self.kwargs,
            eval_end_callback,
            eval_batch_end_callback,
            self._initialize,
            self.arg_params,
            self.aux_params,
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def _module_for(self, batches: Any) -> Module:
        """A module for inference on one device. It is kept, and follows changes to the parameters."""
        if self.arg_params is None:
            raise ModuleError("the model has no parameters: call fit, or give it arg_params")
        arguments, data = self.symbol.list_arguments(), _names(batches.provide_data)
        labels = optional_labels(walk(self.symbol._outputs)) | {x for x in arguments if x.endswith("label")}
        given = [x for x in _names(batches.provide_label) if x in arguments]
        given += sorted(labels - {*given, *data, *self.arg_params})
        arrays = {**self.arg_params, **(self.aux_params or {})}
        key = id(self.symbol), data, given, {name: (id(x), x._version) for name, x in arrays.items()}
        if self._predictor is None or self._predictor[1] != key:
            context = self.ctx[0] if isinstance(self.ctx, (list, tuple)) else self.ctx
            module = Module(self.symbol, data, given, context=context)
            module.bind(batches.provide_data, for_training=False)
            module.set_params(self.arg_params, self.aux_params or {})
            self._predictor = module, key, arrays
        return self._predictor[0]

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """The output as a NumPy array, or a list of several. With `return_data`, also the data and labels."""
        batches, rows = self._batches(X), []
        for outputs, _, batch in self._module_for(batches).iter_predict(batches, num_batch, reset):
            inputs = [batch.data, batch.label or ()] if return_data else []
            unpadded = ([x[: len(x) - (batch.pad or 0)] for x in group] for group in inputs)
            rows.append([[x.asnumpy() for x in group] for group in (outputs, *unpadded)])
        joined = [list(map(numpy.concatenate, zip(*group))) for group in zip(*rows)]
        results = tuple(group[0] if len(group) == 1 else group for group in joined)
        return results if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """The value of a metric over an iterator's batches."""
        batches, eval_metric = self._batches(X), metric.create(eval_metric)
        self._module_for(batches).score(batches, eval_metric, num_batch, batch_end_callback, reset=reset)
        return eval_metric.get()[1]

    def save(self, prefix: str, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        """Writes a checkpoint, by default under the number `num_epoch`."""
        if (epoch := self.num_epoch if epoch is None else epoch) is None:
            raise ModuleError("expected the number of the epoch")
        model.save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params or {})

    @staticmethod
    def load(prefix: str, epoch: int, ctx: Any = None, **kwargs: Any) -> FeedForward:
        """The model of a checkpoint, whose training goes on from that epoch."""
        symbol, args, states = model.load_checkpoint(prefix, epoch)
        return FeedForward(symbol, ctx, arg_params=args, aux_params=states, begin_epoch=epoch, **kwargs)

    @staticmethod
    def create(symbol: Any, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> FeedForward:
        """A trained model. The further arguments are those of the constructor and of `fit`."""
        options = {name: kwargs.pop(name) for name in _FIT_OPTIONS if name in kwargs}
        trained = FeedForward(symbol, *args, **kwargs)
        trained.fit(X, y, **options)
        return trained
