"""`Module`: executors for a symbol, on Gluon's parameters and trainer."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from .. import autograd, model
from .. import optimizer as optimizers
from .._core.distributed import pooled
from .._core.distributed.job import join
from .._core.engine import REGISTRY, Array, Context
from .._core.errors import MXNetError, ShapeError
from .._core.formats.files.atomic import Path, together
from .._core.named import flattened
from .._core.named.replay import optional_labels
from .._core.named.storage import declared_stype, with_row_gradients
from ..context import cpu
from ..executor import Executor
from ..gluon import Parameter, Trainer
from ..gluon._parameters.ranks import SharedParameters
from ..initializer import InitDesc
from ..io import DataBatch, DataDesc
from ..kvstore import _as_store
from ._replicas import Replicas, batch_axis, infer, resized
from .base_module import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS, BaseModule, ModuleError

__all__ = ["Module"]

_SHAPES_KEPT = 4
_Arrays = Mapping[str, Any] | None


def _described(shapes: Any) -> list[DataDesc]:
    return [x if isinstance(x, DataDesc) else DataDesc(*x) for x in shapes or ()]


def _shaped_like(described: Sequence[DataDesc], arrays: Sequence[Any]) -> list[DataDesc]:
    if len(described) != len(arrays):
        raise ValueError(
            f"expected an array for each of {[x.name for x in described]}, but got {len(arrays)}"
        )
    return [DataDesc(old.name, tuple(x.shape), old.dtype, old.layout) for old, x in zip(described, arrays)]


class Module(BaseModule):
    """Runs and trains `symbol`. Its arguments, but for the data, labels and states, are the parameters.

    Call `fit`, or else `bind`, `init_params` and `init_optimizer`, and for each batch `forward`, `backward`
    and `update`. With several devices in `context`, each takes a share of the batch in proportion to its
    entry in `work_load_list`. `fixed_param_names` are not trained, and `state_names` are inputs that
    `set_states` fills.

    Data whose variable states a sparse `stype` stays sparse. A table has a row_sparse gradient, and so lazy
    updates, if it states that `stype`, or is read only by `Embedding` with `sparse_grad` or `dot`
    with csr data.
    """

    def __init__(
        self,
        symbol: Any,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if group2ctxs or compression_params:
            raise NotImplementedError("mxgluon has neither group2ctxs nor compression; see docs/migration.md")
        self._symbol, arguments = symbol, symbol.list_arguments()
        self._context = [context] if isinstance(context, Context) else list(context or [cpu()])
        self._loads = list(work_load_list or [1] * len(self._context))
        if len(self._loads) != len(self._context):
            raise ValueError(f"expected a work load for each of {self._context}, but got {self._loads}")
        self.data_names, self.label_names = list(data_names or ()), list(label_names or ())
        self._state_names, self._fixed = list(state_names or ()), list(fixed_param_names or ())
        if unknown := [x for x in self.data_names + self._state_names + self._fixed if x not in arguments]:
            raise ValueError(f"expected names among the symbol's arguments {arguments}, but got {unknown}")
        if unknown := [x for x in self.label_names if x not in arguments]:
            warnings.warn(f"the labels {unknown} are not among the symbol's arguments", stacklevel=2)
        inputs = {*self.data_names, *self.label_names, *self._state_names}
        self._param_names = [name for name in arguments if name not in inputs]
        self._aux_names, self.output_names = symbol.list_auxiliary_states(), symbol.list_outputs()
        nodes = flattened(symbol._outputs)[1]
        self._stypes = {x.name: declared_stype(x) for x in nodes if x.op is None}
        self._by_rows, self._pools = with_row_gradients(nodes, self._stypes), pooled.pools_in(nodes)
        self._by_rows |= {name for name, stype in self._stypes.items() if stype == "row_sparse"}
        # With misnamed labels, the graph's own would be taken for parameters, and never be filled.
        self._unfed = sorted(optional_labels(nodes) - inputs) if unknown else []
        self._parameters: dict[str, Parameter] = {}
        self._loaded: Any = None  # what `load` read, until `bind` has made room for it
        self._states_file: str | None = None
        self._monitor: Any = None
        self._pad = 0  # of the last batch

    @staticmethod
    def load(prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Module:
        """A module with the symbol and parameters of a checkpoint. `kwargs` go to the constructor."""
        symbol, *params = model.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._loaded, module.params_initialized = params, True
        module._states_file = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return module

    @together
    def save_checkpoint(
        self, prefix: str, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        """Writes `prefix-symbol.json` and `prefix-0000.params`, and if asked `prefix-0000.states`."""
        model.save_checkpoint(prefix, epoch, self._symbol, *self.get_params())
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    # Shapes

    @property
    def data_shapes(self) -> list[DataDesc]:
        """The data that the module is bound to."""
        self._require()
        return self._data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        """The labels that the module is bound to."""
        self._require()
        return self._label_shapes or None

    @property
    def output_shapes(self) -> list[tuple[str, Any]]:
        """The name and shape of each output."""
        inputs = self._inputs(self.data_shapes, self._label_shapes)
        return list(zip(self.output_names, self._symbol.infer_shape(**dict(inputs))[1]))

    def _inputs(self, data: list[DataDesc], labels: list[DataDesc]) -> list[DataDesc]:
        if sorted(x.name for x in data) != sorted(self.data_names):
            raise ValueError(
                f"expected the data {self.data_names}, but got {data}; see the argument data_names"
            )
        arguments = self._symbol.list_arguments()
        return data + [x for x in labels if x.name in arguments and x.name in self.label_names]

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Makes the parameters for inputs of these `DataDesc`s, or pairs (name, shape).

        A second call does nothing unless `force_rebind`, and then keeps the values. With `shared_module`, the
        parameters are the very ones of that module.
        """
        if self._keeps("binded", force_rebind, "force_rebind"):
            return
        if inputs_need_grad and not for_training:
            raise ModuleError("inputs_need_grad goes with for_training=True")
        if shared_module is not None:
            shared_module._require("params_initialized")
        types = infer(self._symbol, self._inputs(_described(data_shapes), _described(label_shapes)))
        trained = {*self._param_names, *(self.data_names if inputs_need_grad else ())} - {*self._fixed}
        self._grad_req, asked = grad_req, Executor._requests(self._symbol.list_arguments(), grad_req)
        self._requests = {name: asked[name] if for_training and name in trained else "null" for name in asked}
        known = shared_module._parameters if shared_module else self._parameters
        self._parameters = {
            name: known.get(name) or self._new_parameter(name, *types[name])
            for name in self._param_names + self._aux_names
        }
        for name, parameter in self._parameters.items():
            if self._requests.get(name, "null") != "null":
                parameter.grad_req = self._requests[name]
        self._by_shapes: dict[Any, Replicas] = {}
        self._rebind(_described(data_shapes), _described(label_shapes))
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self._loaded is not None:
            self._fill(None, *self.get_params(), allow_missing=True)
        self._loaded = None

    def _new_parameter(self, name: str, shape: Any, dtype: Any) -> Parameter:
        storage = "row_sparse" if name in self._by_rows else "default"
        parameter = Parameter(name, "null", shape, dtype, init="zeros", grad_stype=storage)
        parameter.initialize(ctx=self._context)
        for array in parameter.list_data():
            array._mark_parameter(False)  # An executor retains its graph, so every update would copy it.
        return parameter

    def _rebind(self, data: list[DataDesc], labels: list[DataDesc]) -> None:
        inputs = self._inputs(data, labels)
        key = tuple((x.name, tuple(x.shape), x.dtype, x.layout) for x in inputs)
        if key not in self._by_shapes:
            self._by_shapes[key] = Replicas(
                self._symbol,
                self._context,
                self._loads,
                inputs,
                self._parameters,
                self._requests,
                self._stypes,
            )
        self._replicas = self._by_shapes[key] = self._by_shapes.pop(key)  # The newest is last.
        if len(self._by_shapes) > _SHAPES_KEPT:
            del self._by_shapes[next(iter(self._by_shapes))]
        self._data_shapes, self._label_shapes = data, labels

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Binds to inputs of other shapes, with the same parameters. `forward` does so by itself."""
        self._require()
        self._rebind(_described(data_shapes), _described(label_shapes))

    @property
    def _exec_group(self) -> Any:
        """MXNet's lists, in which programs read and clip gradients: by parameter, and then by device."""
        arrays, names = self._replicas.arrays, self._param_names
        return SimpleNamespace(
            execs=self._replicas.executors,
            batch_size=self._replicas.batch_size,
            param_names=names,
            aux_names=self._aux_names,
            param_arrays=arrays("arg_dict", names, False),
            grad_arrays=arrays("grad_dict", names, False),
            aux_arrays=arrays("aux_dict", self._aux_names, False),
        )

    # Parameters

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Copies on the CPU of the arguments, and of the auxiliary states averaged over the devices."""
        if self._loaded is not None:
            return self._loaded[0], self._loaded[1]
        self._require("params_initialized")
        copies = {
            name: [x.copyto(cpu()) for x in self._parameters[name].list_data()] for name in self._aux_names
        }
        return (
            {name: self._parameters[name].list_data()[0].copyto(cpu()) for name in self._param_names},
            {name: sum(x[1:], x[0]) / len(x) if len(x) > 1 else x[0] for name, x in copies.items()},
        )

    def _fill(self, initializer: Any, arg_params: _Arrays, aux_params: _Arrays, allow_missing: bool) -> None:
        values, attributes = {}, self._symbol.attr_dict() if initializer else {}
        for names, given in (self._param_names, arg_params), (self._aux_names, aux_params):
            for name in sorted(names):
                own = self._parameters[name].list_data()[0]
                if given is not None and name in given:
                    if given[name].shape != own.shape:
                        raise ShapeError(f"expected {name} of shape {own.shape}, but got {given[name].shape}")
                    values[name] = given[name]
                elif given is not None and not allow_missing:
                    raise MXNetError(
                        f"expected a value for {name}, but got only {sorted(given)}; see allow_missing"
                    )
                elif initializer is not None:
                    values[name] = own.copyto(cpu())
                    initializer(InitDesc(name, attributes.get(name)), values[name])
        with autograd.pause():
            for name, value in values.items():
                for x in self._parameters[name].list_data():
                    x[...] = value
        self.params_initialized = True

    def _finish_epoch(self) -> None:
        if len(self._context) > 1:  # The devices go on from the mean of their auxiliary states.
            self.set_params(*self.get_params())

    def _keeps_params(self, force_init: bool) -> bool:
        self._require()
        if self.params_initialized and not force_init:
            warnings.warn(
                "the parameters have values already; pass force_init=True to replace them", stacklevel=3
            )
        return self.params_initialized and not force_init

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: _Arrays = None,
        aux_params: _Arrays = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Gives the parameters the values in the dicts, whose other entries are ignored.

        `initializer` serves where a dict is None, or with `allow_missing` where it lacks a name.
        """
        if not self._keeps_params(force_init):
            self._fill(initializer, arg_params, aux_params, allow_missing)

    def set_params(
        self,
        arg_params: _Arrays,
        aux_params: _Arrays,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copies values into all parameters, or with `allow_missing` into those named.

        In that case, an unknown name is an error unless `allow_extra`.
        """
        if self._keeps_params(force_init):
            return
        extra = {*(arg_params or ()), *(aux_params or ())}.difference(self._symbol.list_inputs())
        if extra and allow_missing and not allow_extra:
            raise ValueError(f"the symbol has none of {sorted(extra)}; see allow_extra")
        self._fill(None, arg_params, aux_params, allow_missing)

    # The optimizer

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        """Installs an optimizer. One that is given by name divides the gradients by the batch size.

        With the `kvstore` "mpi" or "dist_sync", that is the size over all ranks, which start from rank 0's
        parameters and auxiliary states.
        """
        self._require("params_initialized")
        if self._keeps("optimizer_initialized", force_init, "force_init"):
            return
        names = dict(enumerate(self._param_names))
        kvstore, batch_size = _as_store(kvstore), self._replicas.batch_size
        if kvstore.num_workers > 1:
            batch_size = sum(join().gather("Module.init_optimizer", batch_size))
            SharedParameters([self._parameters[name] for name in self._aux_names])
        if isinstance(optimizer, str):
            settings = {"rescale_grad": 1 / batch_size, **dict(optimizer_params or ())}
            optimizer = optimizers.create(optimizer, sym=self._symbol, param_idx2name=names, **settings)
        elif not isinstance(optimizer, optimizers.Optimizer):
            raise TypeError(f"expected an Optimizer or the name of one, but got {optimizer!r}")
        optimizer.idx2name = optimizer.idx2name or names
        self._trainer = Trainer(
            [self._parameters[name] for name in self._param_names], optimizer, kvstore=kvstore
        )
        self._optimizer, optimizer.param_dict = optimizer, {}  # Here the multipliers are the optimizer's own.
        self.optimizer_initialized = True
        if self._states_file is not None:
            self.load_optimizer_states(self._states_file)
            self._states_file = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        """Uses the optimizer, and its states, of the module whose parameters this one shares."""
        shared_module._require("optimizer_initialized")
        self._trainer, self._optimizer = shared_module._trainer, shared_module._optimizer
        self.optimizer_initialized = True

    def save_optimizer_states(self, fname: Path) -> None:
        """See `Trainer.save_states`."""
        self._require("optimizer_initialized")
        self._trainer.save_states(fname)

    def load_optimizer_states(self, fname: Path) -> None:
        """See `Trainer.load_states`."""
        self._require("optimizer_initialized")
        self._trainer.load_states(fname)

    # Steps

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Computes the outputs, by default in the mode that the module was bound for. Shapes may change."""
        self._require("params_initialized")
        is_train = self.for_training if is_train is None else is_train
        if is_train and self._pools and len(self._context) > 1:
            raise pooled.cannot_pool(len(self._context))
        data, labels = data_batch.data, getattr(data_batch, "label", None) if self._label_shapes else None
        data_shapes = _shaped_like(self._data_shapes, data)
        label_shapes = _shaped_like(self._label_shapes, labels) if labels else self._label_shapes
        if not labels and data_shapes != self._data_shapes:
            label_shapes = [resized(x, data[0].shape[batch_axis(data_shapes[0])]) for x in label_shapes]
        if (data_shapes, label_shapes) != (self._data_shapes, self._label_shapes):
            self._rebind(data_shapes, label_shapes)
        for executor in self._replicas.executors if self._monitor else ():
            self._monitor.install(executor)
        self._pad = getattr(data_batch, "pad", None) or 0
        given = zip(data_shapes + label_shapes, [*data, *(labels or ())])
        self._replicas.forward(
            {x.name: array for x, array in given if x.name in self._replicas.input_axes},
            is_train,
        )

    def backward(self, out_grads: Any = None) -> None:
        """Computes the gradients of the last `forward`, from those of the outputs unless these are losses."""
        self._require("params_initialized")
        if not self.for_training:
            raise ModuleError("the module has no gradients: bind it with for_training=True")
        if self._unfed:
            raise ModuleError(
                f"the losses read the labels {self._unfed}, but label_names is {self.label_names}"
            )
        self._replicas.backward([out_grads] if isinstance(out_grads, Array) else out_grads or ())

    def update(self) -> None:
        """Applies the optimizer to the gradients."""
        self._require("params_initialized", "optimizer_initialized")
        trainer, optimizer = self._trainer, self._optimizer
        for i, parameter in enumerate(trainer._params):
            for kind in "lr_mult", "wd_mult":
                if getattr(parameter, kind) != (multiplier := optimizer._multiplier_of(i, kind)):
                    setattr(parameter, kind, multiplier)
            for x in parameter._data:  # An executor writes gradients through aliases, which leaves no mark.
                x._fresh_grad = self._requests.get(parameter.name, "null") != "null"
        trainer._scale = optimizer.rescale_grad
        trainer.step(1, ignore_stale_grad=True)

    def install_monitor(self, mon: Any) -> None:
        """Lets a `monitor.Monitor` watch the batches, whatever their shapes."""
        self._monitor = mon

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last `forward`. Unless merged, each is a list with an array for each device."""
        self._require("params_initialized")
        return self._replicas.outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, in the form of `get_outputs`."""
        self._require("params_initialized")
        if not self.inputs_need_grad:
            raise ModuleError("the data has no gradients: bind with inputs_need_grad=True")
        return self._replicas.arrays("grad_dict", self.data_names, merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The inputs in `state_names`, in the form of `get_outputs`."""
        self._require("params_initialized")
        return self._replicas.arrays("arg_dict", self._state_names, merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Overwrites the states with `states`, in either form of `get_states`, or fills them with `value`."""
        if (states is None) == (value is None):
            raise ValueError("expected either states or a value")
        own = self.get_states(merge_multi_context=False)
        for arrays, new in zip(own, states or [[value] * len(self._context)] * len(own), strict=True):
            for x, part in zip(
                arrays, self._replicas.split(new, 0) if isinstance(new, Array) else new, strict=True
            ):
                x[...] = part

    def update_metric(self, eval_metric: Any, labels: Sequence[Any] | None, pre_sliced: bool = False) -> None:
        """Updates the metric with these labels, with `pre_sliced` a list for each device, and the last
        outputs. The samples that only pad the batch do not count.
        """
        if pre_sliced and labels:
            labels = [
                REGISTRY["Concat"](*(x.as_in_context(cpu()) for x in parts), dim=0) for parts in zip(*labels)
            ]
        names = [x.name for x in self._label_shapes] or self.label_names
        label_axes = [batch_axis(x) for x in self._label_shapes] or [0] * len(names)
        labels, outputs = self._replicas.unpadded(labels or (), label_axes, self._pad)
        eval_metric.update_dict(dict(zip(names, labels)), dict(zip(self.output_names, outputs)))
