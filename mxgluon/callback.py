"""Functions for `Module.fit` to call after each batch, with a `model.BatchEndParam`, or after each epoch."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from ._core import absent as _absent
from .model import BatchEndParam, save_checkpoint

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]
_absent.lend_names(__name__)


def _every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    def after_epoch(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % max(1, int(period)) == 0:
            save(iter_no + 1, sym, arg, aux)

    return after_epoch


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that calls `model.save_checkpoint` every `period` epochs, counted from 1."""
    return _every(period, lambda *checkpoint: save_checkpoint(prefix, *checkpoint))


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """`do_checkpoint`, through `mod.save_checkpoint`."""
    return _every(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """A callback that logs the scores every `period` batches; with `auto_reset`, of those alone."""

    def after_batch(param: BatchEndParam) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in param.eval_metric.get_name_value():
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
            if auto_reset:
                param.eval_metric.reset_local()

    return after_batch


class Speedometer:
    """Logs the speed and the scores every `frequent` batches; with `auto_reset`, of those alone."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._since: tuple[int, float] | None = None

    def __call__(self, param: BatchEndParam) -> None:
        count, metric, now = param.nbatch, param.eval_metric, time.perf_counter()
        if self._since is None or count <= self._since[0]:
            self._since = count, now
        elif count % self.frequent == 0:
            (start, then), self._since = self._since, (count, now)
            speed = (count - start) * self.batch_size / (now - then) if now > then else math.inf
            scores = "".join(f"\t{name}={x:f}" for name, x in (metric.get_name_value() if metric else ()))
            first = start if self.auto_reset else 0
            logging.info(
                "Epoch[%d] Batch [%d-%d]\tSpeed: %.2f samples/sec%s", param.epoch, first, count, speed, scores
            )
            if metric and self.auto_reset:
                metric.reset_local()


class ProgressBar:
    """Draws a bar of `length` characters on standard output, which is full at batch `total`."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: BatchEndParam) -> None:
        share = min(param.nbatch / self.total, 1)
        sys.stdout.write(
            f"[{'=' * round(self.bar_len * share):-<{self.bar_len}}] {math.ceil(100 * share)}%\r"
        )


class LogValidationMetricsCallback:
    """An `eval_end_callback` that logs the scores."""

    def __call__(self, param: BatchEndParam) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
