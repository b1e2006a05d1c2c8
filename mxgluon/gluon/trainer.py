"""`Trainer`: applies an optimizer to parameters."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _native
from .. import optimizer as optimizers
from .._core.distributed import collectives
from .._core.distributed.job import join
from .._core.engine import REGISTRY
from .._core.formats.files.atomic import Path, atomic_write
from .._core.ops import loss_scale
from .._sparse.array import copy_rows
from ..kvstore import _as_store
from ..optimizer import _state_file
from ..optimizer._rule import FusedUpdate, RuleOptimizer
from ._parameters.parameter import Parameter
from ._parameters.ranks import SharedParameters

__all__ = ["Trainer"]

_PROGRAMS_KEPT = 4
_signature = operator.attrgetter("_revision", "lr_mult", "wd_mult")
_is_fresh = operator.attrgetter("_fresh_grad")


class Trainer:
    """Applies an optimizer to parameters, using the gradients from the last `backward`.

    A built-in optimizer updates all the parameters of a device in one fused program. A parameter on several
    devices is updated from the sum of its gradients. One whose `lr_mult` and `wd_mult` are both 0 is skipped.

    Args:
        params: A dict or list of parameters, usually `net.collect_params()`.
        optimizer: An `Optimizer`, or its name, such as "sgd" or "adam".
        optimizer_params: The arguments for an optimizer that is given by name.
        kvstore: "mpi", "dist_sync" or "dist_device_sync" trains on all the ranks of an MPI job. They start
            from rank 0's parameters, and sum their gradients at each step. See docs/distributed.md.
        compression_params: It must be None, since gradient compression is not supported.
        update_on_kvstore: It has no effect.

    Example:
        >>> net = nn.Dense(1, use_bias=False, in_units=1)
        >>> net.initialize(mx.init.One())
        >>> trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.25})
        >>> with autograd.record():
        ...     loss = net(np.ones((4, 1)))
        >>> loss.backward()
        >>> trainer.step(batch_size=4)
        >>> net.weight.data().item()
        0.75
    """

    def __init__(
        self,
        params: Mapping[str, Parameter] | Iterable[Parameter],
        optimizer: str | optimizers.Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        members = params.values() if isinstance(params, Mapping) else params
        given = list(members) if isinstance(members, Iterable) else [None]
        if not all(isinstance(parameter, Parameter) for parameter in given):
            raise ValueError(
                f"expected a dict or list of Parameters, such as net.collect_params(), but got {params!r}"
            )
        if compression_params:
            raise NotImplementedError(f"mxgluon has no gradient compression, but got {compression_params!r}")
        self._kvstore = _as_store(kvstore)
        self._params: list[Any] = list(dict.fromkeys(given))
        if not isinstance(optimizer, optimizers.Optimizer):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise ValueError(
                "optimizer_params goes with the name of an optimizer, but got one that is made already"
            )
        optimizer.param_dict = dict(enumerate(self._params))
        self._adopt_sparse()
        self._optimizer, self._scale = optimizer, optimizer.rescale_grad
        self._amp_loss_scaler: Any = None  # see `amp.init_trainer`
        self._amp_original_scale = self._scale  # what `_scale` is without the loss scale
        self._amp_loaded: dict[str, float] = {}  # the loss scaler's state, while there is none to take it
        self._updaters = [optimizers.get_updater(optimizer)]
        self._update_on_kvstore, self._kv_initialized, self._params_to_init = False, True, ()
        self._kvstore_params = {"kvstore": kvstore, "update_on_kvstore": False}
        self._ranks = SharedParameters(self._params) if self._kvstore.num_workers > 1 else None
        self._has_loaded_states = False
        self._forget_programs()

    def _forget_programs(self) -> None:
        self._signature: list[Any] | None = None
        self._states: dict[Any, Any] | None = None
        self._programs: dict[Any, list[FusedUpdate]] = {}
        self._last_subset: list[int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {
            **vars(self),
            "_signature": None,
            "_programs": {},
            "_whole": None,
            "_weights": [],
            "_states": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._adopt_sparse()
        if self._amp_loss_scaler is not None:
            loss_scale.start_using()

    def _adopt_sparse(self) -> None:
        for parameter in self._params:
            if parameter._stype != "default":
                parameter._set_trainer(self)

    @property
    def optimizer(self) -> optimizers.Optimizer:
        """The optimizer."""
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The rate now, before any parameter's `lr_mult`."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Changes the learning rate. It is an error if a scheduler sets the rate.

        Args:
            lr: The new rate.
        """
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Updates the parameters from their gradients. Call it after `backward`.

        Args:
            batch_size: The gradients are divided by it. Pass the number of samples if the loss has one value
                for each, and 1 if the loss is already their mean. In an MPI job, count the samples of all
                ranks.
            ignore_stale_grad: Whether to skip a parameter whose gradient has not been written since the last
                step. Otherwise that is an error, and no parameter changes. A parameter that a hybridized
                block read only for unused outputs or in untaken branches is always skipped.
        """
        self._update(batch_size, ignore_stale_grad, True)

    def allreduce_grads(self) -> None:
        """Replaces each gradient by its sum over all devices and ranks.

        `step` is this followed by `update`. Call the two yourself to change the summed gradients, as clipping
        does.
        """
        doing = "Trainer.allreduce_grads"
        self._align_ranks(doing)
        self._survey()
        with _native.Scope(False, None):
            self._sum_gradients(self._replicated)
            if self._ranks is not None:
                # With no backward at all, the caller has written the gradients.
                self._ranks.sum_gradients(
                    self._fresh_on_any_rank(doing, self._fresh(True), {}) or self._ready
                )

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Updates the parameters from gradients that `allreduce_grads` has already summed.

        Args:
            batch_size: The gradients are divided by it. Pass the number of samples if the loss has one value
                for each, and 1 if the loss is already their mean. In an MPI job, count the samples of all
                ranks.
            ignore_stale_grad: Whether to skip a parameter whose gradient has not been written since the last
                step. Otherwise that is an error, and no parameter changes. A parameter that a hybridized
                block read only for unused outputs or in untaken branches is always skipped.
        """
        self._update(batch_size, ignore_stale_grad, False)

    def _align_ranks(self, doing: str) -> None:
        if self._ranks is not None and self._ranks.align(doing, self._has_loaded_states):
            # Only rank 0 need have read the file.
            own = self._encoded_states() if join().rank == 0 else b""
            states = collectives.broadcast_bytes(join(), own)
            if join().rank != 0:
                self._restore_states(states, "rank 0")
            self._has_loaded_states = False

    def _fresh_on_any_rank(self, doing: str, fresh: list[int], settings: dict[str, Any]) -> list[int]:
        """Where only other ranks have a new gradient, this one gets a new gradient of zero."""
        assert self._ranks is not None
        anywhere = self._ranks.fresh_anywhere(doing, fresh, settings)
        for i in () if anywhere is fresh else set(anywhere).difference(fresh):
            self._params[i].zero_grad()
            for array in self._params[i]._data:
                array._fresh_grad = True
        return self._ready if len(anywhere) == len(self._ready) else anywhere

    def _survey(self) -> None:
        """Works out what stays the same from step to step, if it has changed."""
        signature, updater = list(map(_signature, self._params)), self._updaters[0]
        if signature == self._signature and updater.states is self._states:
            return
        if updater.states is not self._states:
            self._programs.clear()
        self._signature = None  # Until the end, so that after Ctrl-C it starts again.
        trained = {i: x for i, x in enumerate(self._params) if x.grad_req != "null"}
        self._waiting = [i for i, x in trained.items() if x._data is None]
        self._ready = [i for i, x in trained.items() if x._data is not None]
        self._replicated = [i for i in self._ready if len(trained[i]._data) > 1]
        self._sparse = {i for i, x in trained.items() if (x._stype, x._grad_stype) != ("default", "default")}
        self._fixed = {i for i in self._ready if signature[i][1:] == (0, 0)}
        self._weights = [array for i in self._ready for array in trained[i]._data]
        self._multipliers = list(dict.fromkeys(signature[i][1:] for i in self._ready))
        self._whole: list[FusedUpdate] | None = None
        self._fusable = isinstance(self._optimizer, RuleOptimizer) and self._optimizer._can_fuse()
        for i in self._ready:
            trained[i]._keeps_grad = True
            if i in updater.states:  # The weight may have moved.
                updater.states[i] = updater.sync_state_context(updater.states[i], trained[i]._data[0].context)
        self._signature, self._states = signature, updater.states

    def _fresh(self, ignore_stale_grad: bool) -> list[int]:
        """The parameters to update, when some have no new gradient."""
        for i in () if ignore_stale_grad else (*self._waiting, *self._ready):
            for array in self._params[i]._arrays():
                # In MXNet a hybridized block gives zeros to what it leaves out, so programs expect no error.
                if not (array._fresh_grad or array._spared_grad):
                    raise UserWarning(
                        f"the gradient of {self._params[i].name} on {array.context} has not been written "
                        "by backward since the last step. If the model leaves it out on purpose, "
                        "pass ignore_stale_grad=True."
                    )
        return [i for i in self._ready if any(map(_is_fresh, self._params[i]._data))]

    def _sum_gradients(self, indices: Iterable[int]) -> None:
        for i in indices:
            parameter = self._params[i]
            grads = parameter._grad
            fresh = [g for g, x in zip(grads, parameter._data) if x._fresh_grad] or grads
            total = REGISTRY["add_n"](*(grad.as_in_context(grads[0].context) for grad in fresh))
            for grad in grads:
                grad._copy_from(total)

    def _update(self, batch_size: float, ignore_stale_grad: bool, reduce: bool) -> None:
        doing = "Trainer.step" if reduce else "Trainer.update"
        self._align_ranks(doing)
        optimizer = self._optimizer
        optimizer.rescale_grad = self._scale / batch_size
        self._survey()
        indices, replicated = self._ready, self._replicated
        if self._waiting or not all(map(_is_fresh, self._weights)):
            indices = self._fresh(ignore_stale_grad)
        with _native.Scope(False, None):
            if self._ranks is not None:
                settings = {
                    "global batch size": float(batch_size),
                    "gradient scale": float(self._scale),
                    "optimizer": type(optimizer).__name__,
                    "learning rate": float(optimizer.learning_rate),
                    "weight decay": float(optimizer.wd),
                    **(optimizer._current_settings() if isinstance(optimizer, RuleOptimizer) else {}),
                }
                indices = self._fresh_on_any_rank(doing, indices, settings)
            if indices is not self._ready:
                replicated = [i for i in replicated if i in indices]
            if replicated and reduce:
                self._sum_gradients(replicated)
            # Before the check for overflow, so that all ranks skip the same steps and keep one loss scale.
            if self._ranks is not None and reduce:
                self._ranks.sum_gradients(indices)
            if self._amp_loss_scaler is None or not self._amp_loss_scaler.has_overflow(
                self._params[i] for i in indices
            ):
                before = _native.random_state()
                self._apply(indices)
                if self._ranks is not None and _native.random_state() != before:  # as SGLD does
                    self._ranks.take_from_first("an update that draws random numbers", indices)
        if self._amp_loss_scaler is not None:  # The next loss may not go through `amp.scale_loss`.
            self._scale = self._amp_original_scale
        for i in replicated:
            first, *others = self._params[i]._data
            rows = optimizer._changed_rows(self._params[i]._grad[0])
            for other in others:
                copy_rows(first, other, rows)
        for array in self._weights:
            array._fresh_grad = False
        if self._ranks is not None:
            self._ranks.note_versions()

    def _apply(self, indices: list[int]) -> None:
        optimizer: Any = self._optimizer
        # A subset is worth compiling only once it repeats: some models use other layers at each step.
        whole, repeats = indices is self._ready, indices == self._last_subset
        self._last_subset = None if whole else indices
        if self._fixed or getattr(optimizer, "_skipped_updates", None):
            optimizer._count_skipped(indices, self._fixed)
            # Even a step of zero would turn the infinities of a mask into NaN.
            indices = [i for i in indices if i not in self._fixed]
        # Sparse gradients change their sizes from step to step, so each has a call of its own.
        apart = self._sparse if self._fusable and (whole or repeats) else set(indices)
        if apart:
            for i in filter(apart.__contains__, indices):
                self._updaters[0](i, self._params[i]._grad[0], self._params[i]._data[0])
            indices = [i for i in indices if i not in apart]
        if not indices:
            return
        programs = self._whole if whole and self._whole is not None else self._programs_for(indices)
        if whole:
            self._whole = programs
        table = optimizer._index_update_count
        before = set(map(table.get, indices))
        if len(before) == 1 and None not in before:
            count = before.pop() + 1
            table.update(dict.fromkeys(indices, count))
            optimizer.num_update = max(optimizer.num_update, count)
        else:
            optimizer._update_count(indices)
            count = table[indices[0]] if len(before) == 1 else None
        lr, wd, settings = float(optimizer.learning_rate), float(optimizer.wd), optimizer._current_settings()
        rates = [(lr * lr_mult, wd * wd_mult) for lr_mult, wd_mult in self._multipliers]
        for program in programs:
            program.run(
                settings, rates, [float(table[i]) for i in program.indices] if count is None else float(count)
            )

    def _programs_for(self, indices: list[int]) -> list[FusedUpdate]:
        groups = {multipliers: group for group, multipliers in enumerate(self._multipliers)}
        by_device: dict[Any, list[Any]] = {}
        for i in indices:
            parameter = self._params[i]
            weight, group = parameter._data[0], groups[parameter.lr_mult, parameter.wd_mult]
            entry = i, weight, parameter._grad[0], self._updaters[0]._state(i, weight), group
            by_device.setdefault(weight.context, []).append(entry)
        # The programs hold the arrays, so no other can have these ids.
        key = tuple((e[0], id(e[1]), id(e[2]), e[4]) for entries in by_device.values() for e in entries)
        optimizer: Any = self._optimizer
        programs = self._programs.pop(key, None) or [FusedUpdate(optimizer, x) for x in by_device.values()]
        self._programs[key] = programs
        if len(self._programs) > _PROGRAMS_KEPT:
            del self._programs[next(iter(self._programs))]
        return programs

    def _init_kvstore(self) -> None:
        """There is no store to set up; published packages call this before they read the states."""

    _init_params = _init_kvstore

    def _layout(self) -> list[Any]:
        return [None if x._data is None else (x._data[0].shape, x._data[0]._dtype.name) for x in self._params]

    def save_states(self, fname: Path) -> None:
        """Writes the optimizer's state, counts, settings and schedule, and the loss scale.

        Together with the parameters and `mx.random.save_state`, they resume a run bit for bit.

        Args:
            fname: The path.
        """
        data = self._encoded_states()
        with atomic_write(fname) as file:
            file.write(data)

    def _encoded_states(self) -> bytes:
        scaler = self._amp_loss_scaler
        scales = {"gradient": float(self._scale if scaler is None else self._amp_original_scale)}
        scales |= self._amp_loaded if scaler is None else scaler._state()
        return _state_file.encode(self._updaters[0].states, self._optimizer, True, self._layout(), scales)

    def load_states(self, fname: Path) -> None:
        """Reads what `save_states` wrote, for the same kind of optimizer. After an error, nothing has
        changed.

        The saved schedule replaces the optimizer's. A schedule that holds functions, or is not an
        `LRScheduler`, cannot be rebuilt from a file. Create the trainer with that schedule, and it gets the
        saved state.

        Args:
            fname: The path. MXNet's own state files are refused, because they are pickles and could run any
                code.
        """
        with open(fname, "rb") as file:
            self._restore_states(file.read(), str(fname))
        self._has_loaded_states = True

    def _restore_states(self, data: bytes, source: str) -> None:
        saved = _state_file.decode(data, source)
        if saved.weights is not None:
            if len(saved.weights) != len(self._params):
                raise _state_file.StateError(
                    f"expected the states of {len(self._params)} parameters, but got {len(saved.weights)}"
                )
            for parameter, own, theirs in zip(self._params, self._layout(), saved.weights):
                if own and theirs and own != theirs:
                    raise _state_file.StateError(
                        f"{parameter.name} is {own}, but its state in {source} is for {theirs}"
                    )
        self._updaters[0]._restore(saved)
        self._amp_loaded = dict(saved.scales)
        if "gradient" in self._amp_loaded:
            self._scale = self._amp_original_scale = self._amp_loaded.pop("gradient")
        if self._amp_loss_scaler is not None:
            self._amp_loss_scaler._restore(self._amp_loaded)
        self._forget_programs()
