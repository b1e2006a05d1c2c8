"""`SequentialModule`: a chain of modules."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from typing import Any

from ..io import DataDesc
from .base_module import DEFAULT_INITIALIZER, BaseModule, ModuleError

__all__ = ["SequentialModule"]


def _of_member(index: int, name: str) -> Any:
    doc = f"That of the {'last' if index else 'first'} module."
    return property(lambda self: getattr(self._modules[index], name) if self._modules else [], doc=doc)


class SequentialModule(BaseModule):
    """Modules of which each takes the outputs of the one before as its data. The steps are `Module`'s."""

    META_TAKE_LABELS, META_AUTO_WIRING = "take_labels", "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[Any] = []
        self._labelled: list[Any] = []
        self._wired: list[Any] = []
        self.label_shapes: Any = None

    data_names, data_shapes = _of_member(0, "data_names"), _of_member(0, "data_shapes")
    output_names, output_shapes = _of_member(-1, "output_names"), _of_member(-1, "output_shapes")

    def add(self, module: Any, take_labels: bool = False, auto_wiring: bool = False) -> SequentialModule:
        """Appends a module. With `auto_wiring`, its data need not be named as the outputs before it are."""
        self._modules.append(module)
        self._labelled += [module] * bool(take_labels)
        self._wired += [module] * bool(auto_wiring)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        """Binds each module to the outputs of the one before."""
        if self._keeps("binded", force_rebind, "force_rebind"):
            return
        if shared_module is not None or not self._modules:
            raise ModuleError("expected at least one module in the chain, and no shared_module")
        for i, module in enumerate(self._modules):
            if module in self._wired:
                pairs = zip(module.data_names, data_shapes, strict=True)
                data_shapes = [DataDesc(name, x[1], getattr(x, "dtype", "float32")) for name, x in pairs]
            module.bind(
                data_shapes=data_shapes,
                label_shapes=label_shapes if module in self._labelled else None,
                for_training=for_training,
                inputs_need_grad=for_training if i else inputs_need_grad,
                force_rebind=force_rebind,
                grad_req=grad_req,
            )
            data_shapes = module.output_shapes
        self.label_shapes = label_shapes if self._labelled else None
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def init_params(self, initializer: Any = DEFAULT_INITIALIZER, *args: Any, **kwargs: Any) -> None:
        """`Module.init_params` for each module. No two may have a parameter of the same name."""
        self._require()
        for module in self._modules:
            module.init_params(initializer, *args, **kwargs)
        names = Counter(name for module in self._modules for kind in module.get_params() for name in kind)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ModuleError(f"several modules of the chain have parameters named {repeated}")
        self.params_initialized = True

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments and the auxiliary states of all modules."""
        self._require("params_initialized")
        kinds = zip(*(module.get_params() for module in self._modules))
        arguments, states = ({name: x for own in kind for name, x in own.items()} for kind in kinds)
        return arguments, states

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        """`Module.init_optimizer` for each module."""
        self._require("params_initialized")
        for module in self._modules:
            module.init_optimizer(*args, **kwargs)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Runs the modules in order."""
        self._require("params_initialized")
        for module in self._modules:
            module.forward(data_batch, is_train=is_train)
            data_batch = copy.copy(data_batch)
            data_batch.data = module.get_outputs()
            data_batch.provide_data = [(x, y.shape) for x, y in zip(module.output_names, data_batch.data)]

    def backward(self, out_grads: Any = None) -> None:
        """Passes the gradients from the last module to the first."""
        for module in self._modules[:0:-1]:
            module.backward(out_grads=out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads=out_grads)

    def update(self) -> None:
        """Applies each module's optimizer."""
        for module in self._modules:
            module.update()

    def install_monitor(self, mon: Any) -> None:
        """Lets a `monitor.Monitor` watch each module."""
        for module in self._modules:
            module.install_monitor(mon)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of the last module."""
        return self._modules[-1].get_outputs(merge_multi_context=merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the first module's data."""
        return self._modules[0].get_input_grads(merge_multi_context=merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Updates the metric from each module that takes labels."""
        for module in self._labelled:
            module.update_metric(eval_metric, labels, pre_sliced)
