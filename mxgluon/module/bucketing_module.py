"""`BucketingModule`: one `Module` for each kind of batch, all on the same parameters."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

from .. import model, ndarray, symbol
from .._core.formats.files.atomic import together
from ..name import NameManager
from .base_module import BaseModule, ModuleError
from .module import Module

__all__ = ["BucketingModule"]

_STATES = "binded", "for_training", "inputs_need_grad", "params_initialized", "optimizer_initialized"


def _of_current(name: str) -> Any:
    return property(lambda self: getattr(self._curr_module, name), doc="That of the last batch's bucket.")


def _on_current(step: Any) -> Any:
    return functools.wraps(step)(lambda self, *args, **kwargs: step(self._curr_module, *args, **kwargs))


def _on_default(step: Any) -> Any:
    """The default bucket has all the parameters, so it takes the steps that set them up."""

    @functools.wraps(step)
    def call(self: BucketingModule, *args: Any, **kwargs: Any) -> None:
        step(self._default, *args, **kwargs)
        vars(self).update({name: getattr(self._default, name) for name in _STATES})

    return call


class BucketingModule(BaseModule):
    """Runs each batch on the graph for its `bucket_key`, such as a network unrolled to its length.

    `sym_gen(key)` gives the symbol, the names of the data and those of the labels. The graph for
    `default_bucket_key` must have every parameter. The other arguments are those of `Module`.
    """

    def __init__(
        self,
        sym_gen: Callable[[Any], Any],
        default_bucket_key: Any = None,
        logger: Any = logging,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
        state_names: Any = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise ModuleError("expected a default_bucket_key, whose graph has all the parameters")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._options = logger, context, work_load_list, fixed_param_names, state_names
        self._default = Module(
            *self._graph(default_bucket_key), *self._options, group2ctxs, compression_params
        )
        self._curr_module, self._curr_bucket_key = self._default, default_bucket_key
        self._buckets = {default_bucket_key: self._default}

    def _graph(self, key: Any) -> tuple[Any, Any, Any]:
        with NameManager():  # so that a layer without a name gets the same one in each bucket
            graph, data_names, label_names = self._sym_gen(key)
        return graph, data_names, label_names

    symbol, data_names, label_names = map(_of_current, ("symbol", "data_names", "label_names"))
    data_shapes, label_shapes = map(_of_current, ("data_shapes", "label_shapes"))
    output_names, output_shapes = map(_of_current, ("output_names", "output_shapes"))
    backward, update_metric = map(_on_current, (Module.backward, Module.update_metric))
    get_outputs, get_input_grads = map(_on_current, (Module.get_outputs, Module.get_input_grads))
    get_states, set_states = map(_on_current, (Module.get_states, Module.set_states))
    init_params, set_params = map(_on_default, (Module.init_params, Module.set_params))
    init_optimizer, _finish_epoch = map(_on_default, (Module.init_optimizer, Module._finish_epoch))
    install_monitor = _on_default(Module.install_monitor)
    save_optimizer_states = _on_default(Module.save_optimizer_states)
    load_optimizer_states = _on_default(Module.load_optimizer_states)

    def bind(self, *args: Any, **kwargs: Any) -> None:
        """`Module.bind`, with the shapes of the default bucket. The others are bound when they first come."""
        before = self.binded and self._default._by_shapes
        _on_default(Module.bind)(self, *args, **kwargs)
        if self._default._by_shapes is not before:
            self._curr_module, self._curr_bucket_key = self._default, self._default_bucket_key
            self._buckets = {self._default_bucket_key: self._default}

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        """Makes this bucket the current one, and binds it if it is new. It takes over the states."""
        self._require()
        default, previous = self._default, self._curr_module
        if bucket_key not in self._buckets:
            new = Module(*self._graph(bucket_key), *self._options)
            if extra := {*new._param_names, *new._aux_names} - default._parameters.keys():
                raise ModuleError(f"the bucket {bucket_key} has {sorted(extra)}, which the default one lacks")
            modes = self.for_training, self.inputs_need_grad
            new.bind(data_shapes, label_shapes, *modes, shared_module=default, grad_req=default._grad_req)
            self._buckets[bucket_key] = new
        self._curr_module, self._curr_bucket_key = self._buckets[bucket_key], bucket_key
        if self._curr_module is not previous:
            previous._replicas.release()
            if previous._state_names:
                self.set_states(previous.get_states(merge_multi_context=False))

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Computes the outputs of the batch's bucket. A batch without a key goes to the default one."""
        key = getattr(data_batch, "bucket_key", None)
        shapes = (getattr(data_batch, name, None) for name in ("provide_data", "provide_label"))
        self.switch_bucket(self._default_bucket_key if key is None else key, *shapes)
        self._curr_module.install_monitor(self._default._monitor)
        self._curr_module.forward(data_batch, is_train)

    def update(self) -> None:
        """Applies the optimizer to the parameters of the current bucket."""
        self._curr_module.borrow_optimizer(self._default)
        self._curr_module.update()

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Copies on the CPU of the arguments and of the auxiliary states."""
        return self._default.get_params()

    @together
    def save_checkpoint(self, prefix: str, epoch: int, remove_amp_cast: bool = False) -> None:
        """Writes `prefix-0000.params`, `prefix-KEY-symbol.json` for each bucket, and `prefix.buckets`."""
        ndarray.save(f"{prefix}.buckets", ndarray.array(list(self._buckets), dtype="int32"))
        model.save_checkpoint(prefix, epoch, None, *self.get_params())
        for key, module in self._buckets.items():
            module.symbol.save(f"{prefix}-{key}-symbol.json")

    @staticmethod
    def load(
        prefix: str, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> BucketingModule:
        """A module with the graphs and parameters that `save_checkpoint` wrote. See `load_dict`."""
        (keys,) = ndarray.load(f"{prefix}.buckets")
        graphs = {key: symbol.load(f"{prefix}-{key}-symbol.json") for key in keys.asnumpy().tolist()}
        params = model.load_params(prefix, epoch)
        return BucketingModule.load_dict(graphs, sym_gen, default_bucket_key, *params, **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, Any] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        arg_params: Any = None,
        aux_params: Any = None,
        **kwargs: Any,
    ) -> BucketingModule:
        """A module with these graphs by key. `sym_gen` gives their inputs' names, and any other bucket."""
        if sym_dict is None or sym_gen is None or arg_params is None:
            raise ModuleError("expected the graphs, a sym_gen and the arg_params")

        def stored_or_new(key: Any) -> tuple[Any, ...]:
            graph, *names = sym_gen(key)
            return sym_dict.get(key, graph), *names

        module = BucketingModule(stored_or_new, default_bucket_key, **kwargs)
        module._default._loaded = arg_params, aux_params or {}
        module.params_initialized = module._default.params_initialized = True
        return module
