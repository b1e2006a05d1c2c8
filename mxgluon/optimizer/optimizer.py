"""The base of optimizers: learning rates, weight decay and counts of updates."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any, ClassVar

from .. import registry
from .._sparse.array import copy_rows

__all__ = ["Optimizer", "create", "register"]


class Optimizer:
    """The base class of optimizers, with the arguments that all of them take.

    Usually a `Trainer` makes the optimizer from its name. To write your own, define `create_state(index,
    weight)` and `update(index, weight, grad, state)`.

    Args:
        rescale_grad: A factor on each gradient. `Trainer.step` divides it by the batch size.
        param_idx2name: The name of each weight's index, for `set_lr_mult` and `set_wd_mult`.
        wd: The weight decay. Most optimizers add `wd * weight` to the gradient.
        clip_gradient: If given, each element of a gradient is clipped to plus or minus this.
        learning_rate: The step size. Most optimizers have a default of their own; otherwise it is 0.01.
        lr_scheduler: A function from the number of updates to the learning rate. See `mx.lr_scheduler`.
        sym: A Symbol whose attributes give multipliers of the rate and the decay.
        begin_num_update: The number of updates that the count starts from.
        multi_precision: Whether each 16-bit weight has a float32 copy, which is the one updated.
        param_dict: The `Parameter` of each index. Its `lr_mult` and `wd_mult` replace all other multipliers.
        aggregate_num: Accepted for MXNet's programs, and ignored.
        use_fused_step: Accepted for MXNet's programs, and ignored.
    """

    opt_registry: ClassVar[dict[str, type]]

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
        aggregate_num: int | None = None,
        use_fused_step: bool | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr: Any = 0.01 if learning_rate is None and lr_scheduler is None else learning_rate
        self.lr_scheduler = lr_scheduler
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Any, int] = {}
        self._skipped_updates: dict[Any, int] = {}  # see `_count_skipped`
        self.multi_precision, self.aggregate_num = multi_precision, aggregate_num or 0
        self.idx2name, self.param_dict = dict(param_idx2name or {}), param_dict or {}
        self.sym_info: Any = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: type) -> type:
        """A class decorator, after which `create` and `Trainer` know the optimizer by its name."""
        return _register(klass)

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Optimizer:
        """The registered optimizer of this name, made with these arguments."""
        return _create(name, **kwargs)

    @property
    def learning_rate(self) -> float:
        """The rate now, before any multiplier."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        """Changes the rate, unless a scheduler sets it."""
        if self.lr_scheduler is not None:
            raise UserWarning("cannot set the learning rate of an optimizer that has an lr_scheduler")
        self.lr = lr

    def _from_symbol(self, attribute: str) -> dict[Any, float]:
        attributes, names = self.sym_info or ({}, ())
        return {
            name: float(attributes[name][attribute])
            for name in names
            if attribute in attributes.get(name, ())
        }

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Sets multipliers of the learning rate, by index or name."""
        self.lr_mult = {**self._from_symbol("__lr_mult__"), **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Sets multipliers of the weight decay.

        Of the names in `param_idx2name`, only weights and gammas decay.
        """
        spared = {name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))}
        self.wd_mult = {**spared, **self._from_symbol("__wd_mult__"), **args_wd_mult}

    def _multiplier_of(self, index: Any, kind: str) -> float:
        if index in self.param_dict:
            return getattr(self.param_dict[index], kind)
        table = getattr(self, kind)
        return table.get(index, table.get(self.idx2name.get(index), 1.0))

    def _get_lr(self, index: Any) -> float:
        return self.learning_rate * self._multiplier_of(index, "lr_mult")

    def _get_wd(self, index: Any) -> float:
        return self.wd * self._multiplier_of(index, "wd_mult")

    def _get_lrs(self, indices: Iterable[Any]) -> list[float]:
        return [self._get_lr(index) for index in indices]

    def _get_wds(self, indices: Iterable[Any]) -> list[float]:
        return [self._get_wd(index) for index in indices]

    def _update_count(self, index: Any) -> None:
        for one in index if isinstance(index, (list, tuple)) else (index,):
            count = self._index_update_count[one] = (
                self._index_update_count.get(one, self.begin_num_update) + 1
            )
            self.num_update = max(count, self.num_update)

    def _count_skipped(self, indices: Iterable[Any], skipped: Container[Any]) -> None:
        """Before a step. Those that leave a weight out move the schedule on, but not that weight's count."""
        counts = vars(self).setdefault("_skipped_updates", {})  # An older pickle has none.
        for i in indices:
            if i in skipped:
                counts[i] = counts.get(i, 0) + 1
            taken = self._index_update_count.get(i, self.begin_num_update) + (i not in skipped)
            self.num_update = max(self.num_update, taken + counts.get(i, 0))

    def create_state(self, index: Any, weight: Any) -> Any:
        """What the optimizer remembers about one weight: None, an array, or a tuple of them."""
        return None

    def _has_master(self, weight: Any) -> bool:
        return self.multi_precision and weight._dtype.is_half

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        """`create_state`; for a weight with a float32 copy, that copy and its state."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.astype("float32")
        return master, self.create_state(index, master)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Changes `weight` and `state` in place. `index` tells the weights apart."""
        if not hasattr(self, "step"):
            raise NotImplementedError(
                f"{type(self).__name__} must define update(self, index, weight, grad, state)"
            )
        self.step([index], [weight], [grad], [state])  # MXNet 2.0's name for it

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """`update`, for a state from `create_state_multi_precision`."""
        if not self._has_master(weight):
            self.update(index, weight, grad, state)
            return
        master, own = state
        self.update(index, master, grad.astype("float32"), own)
        copy_rows(master, weight, self._changed_rows(grad))

    def _changed_rows(self, grad: Any) -> Any:
        """The rows that an update with this gradient changes, or None for all."""
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "param_dict": {}}


_register = registry.get_register_func(Optimizer, "optimizer")
_create = registry.get_create_func(Optimizer, "optimizer")
Optimizer.opt_registry = registry._TABLES[Optimizer]
register, create = Optimizer.register, Optimizer.create_optimizer
