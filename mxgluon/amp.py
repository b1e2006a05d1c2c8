"""Mixed precision: matrix products and convolutions in 16 bits, with weights and all else in float32.

On a GPU that uses the tensor cores. On the CPU the operands and results are rounded in the same way, but the
arithmetic stays float32, so it is no faster.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from . import autograd
from ._core.engine import REGISTRY, CachedFunction
from ._core.errors import MXNetError
from ._core.graph import DType

__all__ = ["LossScaler", "init", "init_trainer", "scale_loss", "unscale"]

_amp_initialized = False
_MAX_SCALE = 2.0**24


class LossScaler:
    """Halves the loss's scale when a gradient overflows, and doubles it after a run of steps with none."""

    def __init__(self) -> None:
        self.loss_scale = 2.0**16
        self._scale_seq_len = 2000
        self._good_steps = 0

    def has_overflow(self, params: Any) -> bool:
        """Whether a gradient is not finite, in which case the step must be skipped. Adjusts the scale."""
        gradients = [x.list_grad()[0] for x in params if x.grad_req != "null"]
        overflow = bool(gradients) and not REGISTRY["multi_all_finite"](*gradients, num_arrays=len(gradients))
        self._good_steps = 0 if overflow else self._good_steps + 1
        if overflow:
            self.loss_scale /= 2
        elif self._good_steps % self._scale_seq_len == 0:
            self.loss_scale = min(2 * self.loss_scale, _MAX_SCALE)
        return overflow


def init(target_dtype: Any = "float16") -> None:
    """From now on, every call in this process, eager or hybridized, uses "float16" or "bfloat16" products."""
    global _amp_initialized
    if not (dtype := DType.of(target_dtype)).is_half:
        raise ValueError(f"expected float16 or bfloat16, but got {dtype}")
    CachedFunction.set_product_dtype(dtype)
    _amp_initialized = True


def init_trainer(trainer: Any) -> None:
    """Gives a trainer a loss scale, so that small float16 gradients survive.

    It then skips steps that overflow.
    """
    if not _amp_initialized:
        raise MXNetError("call amp.init() before amp.init_trainer")
    trainer._amp_loss_scaler, trainer._amp_original_scale = LossScaler(), trainer._scale


def _scaler(trainer: Any) -> LossScaler:
    if trainer._amp_loss_scaler is None:
        raise MXNetError("call amp.init_trainer on this trainer first")
    return trainer._amp_loss_scaler


@contextlib.contextmanager
def scale_loss(loss: Any, trainer: Any) -> Iterator[Any]:
    """A `with` block, inside `autograd.record()`, that gives the loss or losses to call backward on."""
    scale = _scaler(trainer).loss_scale
    trainer._scale = trainer._amp_original_scale / scale
    yield [x * scale for x in loss] if isinstance(loss, (list, tuple)) else loss * scale


def unscale(trainer: Any) -> None:
    """Takes the scale out of the gradients now, so that they can be clipped before the step."""
    _scaler(trainer)
    factor, trainer._scale = trainer._scale / trainer._amp_original_scale, trainer._amp_original_scale
    with autograd.pause():
        for parameter in trainer._params:
            for gradient in parameter.list_grad() if parameter.grad_req != "null" else ():
                gradient *= factor
