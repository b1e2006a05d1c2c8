"""Optimizers that are one rule over primitives, and the programs that apply it to one weight or to all."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any, cast

import numpy

from .. import _native
from .._core import primitives as p
from .._core.engine import CachedFunction, Tracing, current_tracing, from_numpy, leaves, map_leaves
from .._core.engine.array import is_sparse
from .._core.engine.caching.sequence import CachedSequence
from .._core.engine.tracing.tracer import FLAVOURS
from .._core.errors import MXNetError, ShapeError
from .._core.graph import Origin, Value, emitting
from .._sparse.array import beside
from .._sparse.kernels import log_fallback
from .optimizer import Optimizer

# A subclass that changes one of these means something that the fused program would leave out.
_BYPASSED = (
    "update",
    "step",
    "update_multi_precision",
    "_update_count",
    "_get_lr",
    "_get_wd",
    "_get_lrs",
    "_get_wds",
)


class Step(types.SimpleNamespace):
    """What a rule knows: `lr`, `wd`, the count `t`, and the optimizer's settings.

    All may change between calls.
    """

    def clipped(self, grad: Value) -> Value:
        bound = self.clip_gradient
        return grad if bound is None else p.minimum(p.maximum(grad, -bound), bound)


def norm(x: Value) -> Value:
    return p.sqrt(p.reduce(x * x, "sum"))


def zeros_like(weight: Any, shape: tuple[int, ...] | None = None) -> Any:
    zeros = numpy.zeros(weight.shape if shape is None else shape, weight._dtype.numpy)
    return from_numpy(FLAVOURS[weight._numpy][0], zeros, weight.context)


class RuleOptimizer(Optimizer):
    """A subclass gives `_rule`, the attributes that it reads, and how many arrays of state it keeps."""

    _settings: tuple[str, ...] = ()
    _slots: Any = 0
    _is_lazy: Any = False  # whether a row_sparse gradient leaves the rows that it lacks alone

    @staticmethod
    def _rule(s: Step, w: Value, g: Value, *state: Value) -> tuple[Value, ...]:
        """The new weight and state, from the old and the rescaled gradient."""
        raise NotImplementedError

    def create_state(self, index: Any, weight: Any) -> Any:
        slots = tuple(zeros_like(weight) for _ in range(self._slots))
        return slots if len(slots) > 1 else next(iter(slots), None)

    def _current_settings(self) -> dict[str, Any]:
        bound = self.clip_gradient
        settings = {name: getattr(self, name) for name in self._settings}
        settings.update(rescale_grad=self.rescale_grad, clip_gradient=bound if bound and bound > 0 else None)
        return {name: x if x is None or type(x) is bool else float(x) for name, x in settings.items()}

    def _is_plain(self, index: Any) -> bool:
        """Whether this weight is spared what the rule does to others; it finds that in `s.plain`."""
        return False

    def _can_fuse(self) -> bool:
        return self._inherits_all(_BYPASSED)

    def _changed_rows(self, grad: Any) -> Any:
        lazy = self._is_lazy and grad.stype == "row_sparse" and self._inherits_all(("update", "step"))
        return grad._entries()[0] if lazy else None

    def _inherits_all(self, methods: Sequence[str]) -> bool:
        return all(getattr(getattr(self, x), "__func__", None) is getattr(RuleOptimizer, x) for x in methods)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        lists = (
            (index, weight, grad, state)
            if isinstance(index, (list, tuple))
            else ([index], [weight], [grad], [state])
        )
        type(self).step(self, *lists)  # An instance may keep a count under this name.

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """`update` for lists, which is what a subclass written for MXNet 2.0 overrides."""
        for one in zip(indices, weights, grads, states, strict=True):
            self._update_one(*one)

    fused_step = step

    def _update_one(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._update_count(index)
        rates = float(self._get_lr(index)), float(self._get_wd(index)), float(self._index_update_count[index])
        rule = type(self), self._current_settings(), *rates, self._is_plain(index)
        with _native.Scope(False, None):
            if is_sparse(weight) or is_sparse(grad):
                self._update_sparse(rule, weight, grad, state)
            else:
                _one(*rule, weight, grad, state)

    def _update_sparse(self, rule: tuple[Any, ...], weight: Any, grad: Any, state: Any) -> None:
        if grad.shape != weight.shape:
            raise ShapeError(f"expected a gradient of shape {weight.shape}, but got {grad.shape}")
        if any(x.stype == "csr" for x in leaves((weight, state)) if is_sparse(x)):
            raise MXNetError("expected a dense or row_sparse weight to update, but got a csr one")
        weight, state = map_leaves(lambda x: x._filled() if is_sparse(x) else x, (weight, state))
        if self._is_lazy and grad.stype == "row_sparse":
            rows, values = grad._entries()
            _one(*rule, weight, values, state, False, beside(grad, rows))
            return
        if is_sparse(grad) and getattr(self, "lazy_update", True):
            log_fallback(type(self).__name__, [weight, grad])
        _one(*rule, weight, grad.tostype("default") if is_sparse(grad) else grad, state)


def _misfit(weight: Any, targets: Sequence[Any]) -> ShapeError:
    shapes = [x.shape for x in targets if x is not weight]
    return ShapeError(
        f"the optimizer's state, of the shapes {shapes}, is not for a weight of shape {weight.shape}"
    )


def _apply(
    kind: Any,
    settings: dict[str, Any],
    lr: Any,
    wd: Any,
    t: Any,
    plain: bool,
    weight: Any,
    grad: Any,
    state: Any,
    has_master: bool = False,
    rows: Any = None,
) -> None:
    """With `rows`, `grad` is only those rows, and no others are read or written."""
    tracing = cast(Tracing, current_tracing())
    master, state = state if has_master else (weight, state)
    targets = [tracing.tracer(x) for x in (master, *leaves(state)) if x is not None]
    if rows is None and grad.shape != weight.shape:
        raise ShapeError(f"expected a gradient of shape {weight.shape}, but got {grad.shape}")
    if rows is not None and any(x.shape[:1] != weight.shape[:1] for x in targets):
        raise _misfit(weight, targets)
    with emitting(Origin(kind.__name__)):
        dtype = targets[0]._dtype.wide
        at = None if rows is None else rows._read()
        read = [x._read() if at is None else p.gather(x._read(), at) for x in targets]
        g, w, *slots = (p.cast(x, dtype) for x in (tracing.tracer(grad)._read(), *read))
        results = kind._rule(
            Step(lr=lr, wd=wd, t=t, plain=plain, **settings), w, g * settings["rescale_grad"], *slots
        )
        if master.shape != weight.shape or any(x.shape != y.shape for x, y in zip(read, results)):
            raise _misfit(weight, targets)
        pairs = list(zip(targets, results, strict=True))
        for target, value in pairs + [(tracing.tracer(weight), results[0])] * has_master:
            value = p.cast(value, target._dtype)
            target._write(value if at is None else p.scatter(target._read(), at, value))


_one = CachedFunction(_apply)


class FusedUpdate:
    """One program that updates all of these weights, which are on one device, in place."""

    def __init__(self, optimizer: RuleOptimizer, entries: Sequence[tuple[Any, Any, Any, Any, int]]) -> None:
        """An entry is an index, its weight, gradient and state, and which of a call's rates it uses."""
        kind = type(optimizer)
        traits = [
            (optimizer._is_plain(index), optimizer._has_master(weight)) for index, weight, *_ in entries
        ]

        def updates(settings: dict[str, Any], rates: list[Any], counts: Any) -> list[tuple[Any, ...]]:
            calls = []
            for i, (_, weight, grad, state, group) in enumerate(entries):
                t, (plain, has_master) = counts[i] if isinstance(counts, list) else counts, traits[i]
                calls.append((kind, settings, *rates[group], t, plain, weight, grad, state, has_master))
            return calls

        self.indices = [entry[0] for entry in entries]
        self.run = CachedSequence(_one, updates)
