"""Learning rates as functions of the number of updates."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Sequence

from ._core import absent as _absent

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]
_absent.lend_names(__name__)

_EXACT_DROPS = 1000  # bounds the cost of a schedule that drops at every update


def _require(holds: bool, expected: str, got: object) -> None:
    if not holds:
        raise ValueError(f"expected {expected}, but got {got!r}")


@functools.lru_cache(maxsize=64)
def _dropped(rate: float, factor: float, drops: int) -> float:
    """One product for each drop, which rounds as MXNet and a user's own `lr *= factor` do.

    A power would not.
    """
    if drops > _EXACT_DROPS:
        return _dropped(rate, factor, _EXACT_DROPS) * factor ** (drops - _EXACT_DROPS)
    return math.prod([factor] * drops, start=rate)


class LRScheduler:
    """The base of schedules. A subclass defines `__call__(num_update)`, which gives the learning rate.

    For the first `warmup_steps` updates the rate rises from `warmup_begin_lr` to `base_lr` ("linear"), or
    stays at the former ("constant"). An optimizer that is given a `learning_rate` stores it as `base_lr`.
    """

    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        _require(warmup_steps >= 0, "warmup_steps of 0 or more", warmup_steps)
        _require(warmup_begin_lr <= base_lr, f"a warmup_begin_lr of at most {base_lr}", warmup_begin_lr)
        _require(warmup_mode in ("linear", "constant"), 'the warmup_mode "linear" or "constant"', warmup_mode)
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate during the warm-up."""
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * progress

    def __call__(self, num_update: int) -> float:
        """The rate for this update."""
        return (
            self.get_warmup_lr(num_update)
            if num_update < self.warmup_steps
            else self._after_warmup(num_update)
        )

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, num_update)")


class FactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(step >= 1, "a step of 1 or more", step)
        _require(factor <= 1, "a factor of at most 1", factor)
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _after_warmup(self, num_update: int) -> float:
        drops = math.ceil(num_update / self.step) - 1
        return (
            max(_dropped(self.base_lr, self.factor, drops), self.stop_factor_lr)
            if drops > 0
            else self.base_lr
        )


class MultiFactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after each of the updates listed in `step`."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        rising = len(step) > 0 and all(a < b for a, b in zip([0, *step], step))
        _require(rising, "an increasing list of steps, from 1 on", step)
        _require(factor <= 1, "a factor of at most 1", factor)
        self.step, self.factor = list(step), factor

    def _after_warmup(self, num_update: int) -> float:
        return _dropped(self.base_lr, self.factor, bisect.bisect_left(self.step, num_update))


class _Annealing(LRScheduler):
    """Falls from the `base_lr` that it was made with, whatever the optimizer's rate, as in MXNet."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _require(max_update >= 1, "a max_update of 1 or more", max_update)
        self.base_lr_orig, self.max_update, self.final_lr = base_lr, max_update, final_lr
        self.max_steps = max_update - warmup_steps

    def _after_warmup(self, num_update: int) -> float:
        progress = (num_update - self.warmup_steps) / self.max_steps if num_update < self.max_update else 1
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._remaining(progress)

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Annealing):
    """Falls from `base_lr` to `final_lr` at `max_update`, as the power `pwr` of the share of updates left."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(_Annealing):
    """Falls from `base_lr` to `final_lr` at `max_update`, along half a cosine."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
