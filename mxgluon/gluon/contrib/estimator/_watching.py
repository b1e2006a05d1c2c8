"""Handlers that watch a metric for its best value: checkpoints and early stopping."""

from __future__ import annotations

import json
import math
import os
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from .... import random
from ...._core.errors import MXNetError
from ...._core.formats.files.atomic import atomic_write, together
from ...._core.formats.files.foreign import FormatError
from ....metric import EvalMetric
from ._events import BatchEnd, EpochBegin, EpochEnd, TrainBegin, TrainEnd

_PROGRESS_VERSION = 1
_HIGHER_IS_BETTER = re.compile("acc|f1|fbeta|mcc|pcc|pearson|cos_sim")


def _direction(monitor: Any, mode: str) -> int:
    """1 if the metric should rise, and -1 if it should fall."""
    if not isinstance(monitor, EvalMetric):
        raise ValueError(
            f"expected one of the estimator's train_metrics or val_metrics to watch, but got {monitor!r}"
        )
    if mode not in ("auto", "min", "max"):
        raise ValueError(f"expected the mode auto, min or max, but got {mode!r}")
    return 1 if mode == "max" or (mode == "auto" and _HIGHER_IS_BETTER.search(monitor.name.lower())) else -1


def _reading(monitor: Any) -> float:
    name, value = monitor.get()
    if math.isnan(value) and not monitor.num_inst:
        warnings.warn(
            f"{name} has no value: watch one of the estimator's metrics", RuntimeWarning, stacklevel=3
        )
    return value


class Progress(NamedTuple):
    """Where a checkpoint stands."""

    epochs: int  # that are complete
    batches: int  # in all
    in_epoch: int  # batches of the next epoch that are done
    random_at_start: Any  # of that epoch, if it was begun
    random: Any


class CheckpointHandler(TrainBegin, EpochBegin, BatchEnd, EpochEnd):
    """Saves the parameters and the trainer's states in `model_dir`, and keeps the last `max_checkpoints`.

    It writes `model-epoch0batch8.params`, `.states` and `.progress` every `epoch_period` epochs and
    `batch_period` batches, and the symbol of a hybridized net. With `save_best`, it also writes
    `model-best.params` and `.states` when the metric `monitor` is at its best so far; `mode` is "min", "max",
    or "auto" to go by the metric's name.

    With `resume_from_checkpoint`, training starts from the last checkpoint, if there is one, and runs for
    what is left of `fit`'s epochs or batches. It goes on with the next batch and the same random numbers.
    Where a checkpoint has no `.progress`, an epoch that was begun counts as done.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        model_prefix: str = "model",
        monitor: EvalMetric | None = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        self._sign = _direction(monitor, mode) if save_best else 1
        self.model_dir, self.model_prefix, self.monitor = model_dir, model_prefix, monitor
        self.verbose, self.save_best, self.max_checkpoints = verbose, save_best, max_checkpoints
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.resume_from_checkpoint = resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        self.current_epoch = self.current_batch = self._epoch_start = 0
        self._resumed: Progress | None = None
        self._random_at_start: Any = None
        os.makedirs(model_dir, exist_ok=True)

    def _path(self, name: str, suffix: str) -> Path:
        return Path(self.model_dir, name + suffix)

    @staticmethod
    def _progress_suffix(estimator: Any) -> str:
        """Each rank has random numbers of its own."""
        rank = estimator.trainer._kvstore.rank
        return f".progress{rank or ''}"

    def _read_progress(self, estimator: Any, name: str) -> Progress | None:
        paths = (self._path(name, suffix) for suffix in (self._progress_suffix(estimator), ".progress"))
        if (path := next(filter(Path.exists, paths), None)) is None:
            return None
        try:
            content = json.loads(path.read_bytes())
            if (version := content.pop("version")) != _PROGRESS_VERSION:
                raise ValueError(f"expected version {_PROGRESS_VERSION}, but got {version!r}")
            return Progress(**content)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise FormatError(f"cannot read {path} as the progress of a training run: {error}") from None

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_epoch = self.current_batch = 0
        self._resumed = None
        self.best, self._wrote_symbol = -self._sign * math.inf, False
        if self.resume_from_checkpoint:
            self._resume(estimator)

    def _resume(self, estimator: Any) -> None:
        pattern = re.compile(rf"({re.escape(self.model_prefix)}-epoch(\d+)batch(\d+))\.states")
        matches = filter(None, map(pattern.fullmatch, os.listdir(self.model_dir)))
        found = sorted((int(x[2]), int(x[3]), x[1]) for x in matches if self._path(x[1], ".params").exists())
        if not found:
            estimator.logger.info("No checkpoint in %s: training starts afresh", self.model_dir)
            return
        epoch, batch, name = found[-1]
        self._resumed = estimator._resumed = progress = self._read_progress(estimator, name)
        estimator.net.load_parameters(str(self._path(name, ".params")), ctx=estimator.context)
        estimator.trainer.load_states(self._path(name, ".states"))
        # A name has the index of the last batch within an epoch, but the number of batches at its end.
        within_epoch = estimator.trainer.optimizer.num_update == batch + 1
        self.current_epoch, self.current_batch = (
            progress[:2] if progress else (epoch + 1, batch + within_epoch)
        )
        for budget, done in ("max_epoch", self.current_epoch), ("max_batch", self.current_batch):
            if total := getattr(estimator, budget):
                if done >= total:
                    raise ValueError(f"{name} has reached {budget}={total} already; ask fit for more")
                setattr(estimator, budget, total - done)
        self.saved_checkpoints = [name for _, _, name in found]
        if self.save_best and (record := self._path(self.model_prefix, "-best.txt")).exists():
            self.best = float(record.read_text())
        estimator.logger.info("Resuming from %s", name)

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        resumed, self._resumed = self._resumed, None
        self._epoch_start = self.current_batch - (resumed.in_epoch if resumed else 0)
        self._random_at_start = (resumed.random_at_start or resumed.random) if resumed else random.get_state()

    def _progress(self, batches: int, is_complete: bool) -> Progress:
        if is_complete:
            return Progress(self.current_epoch + 1, batches, 0, None, random.get_state())
        in_epoch = batches - self._epoch_start
        return Progress(self.current_epoch, batches, in_epoch, self._random_at_start, random.get_state())

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.batch_period and (self.current_batch + 1) % self.batch_period == 0:
            self._checkpoint(estimator, self._progress(self.current_batch + 1, False))
        self.current_batch += 1

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.epoch_period and (self.current_epoch + 1) % self.epoch_period == 0:
            self._checkpoint(estimator, self._progress(self.current_batch, estimator._epoch_is_complete))
        self.current_epoch += 1

    @together
    def _save(self, estimator: Any, name: str, notes: dict[str, str] | None = None) -> None:
        """`notes` are the texts of further files, by suffix. The states come last, and mark the whole."""
        for suffix, text in (notes or {}).items():
            with atomic_write(self._path(name, suffix)) as file:
                file.write(text.encode())
        estimator.net.save_parameters(str(self._path(name, ".params")))
        estimator.trainer.save_states(self._path(name, ".states"))
        if self.verbose:
            estimator.logger.info("[Epoch %d] Saved %s", self.current_epoch, self._path(name, ".params"))

    def _save_symbol(self, estimator: Any) -> None:
        with tempfile.TemporaryDirectory(dir=self.model_dir) as scratch:
            try:
                estimator.net.export(os.path.join(scratch, "net"))
            except MXNetError as error:
                estimator.logger.warning("Checkpoints have no symbol file: %s", error)
            else:
                Path(scratch, "net-symbol.json").replace(self._path(self.model_prefix, "-symbol.json"))

    def _checkpoint(self, estimator: Any, progress: Progress) -> None:
        name = f"{self.model_prefix}-epoch{self.current_epoch}batch{self.current_batch}"
        own = self._progress_suffix(estimator)
        self._save(estimator, name, {own: json.dumps({"version": _PROGRESS_VERSION, **progress._asdict()})})
        self.saved_checkpoints = [*(x for x in self.saved_checkpoints if x != name), name]
        while len(self.saved_checkpoints) > max(self.max_checkpoints, 1):
            oldest = self.saved_checkpoints.pop(0)
            for suffix in ".states", ".params", own:
                self._path(oldest, suffix).unlink(missing_ok=True)
        if self.save_best and self._sign * (value := _reading(self.monitor)) > self._sign * self.best:
            self._save(estimator, f"{self.model_prefix}-best", {".txt": repr(float(value))})
            self.best = float(value)
        if not self._wrote_symbol and getattr(estimator.net, "_active", False):
            self._save_symbol(estimator)
        self._wrote_symbol = True


class EarlyStoppingHandler(TrainBegin, EpochEnd, TrainEnd):
    """Stops when the metric `monitor` has not improved by more than `min_delta` for `patience` epochs.

    The first value to beat is `baseline`. `mode` is "min", "max", or "auto" to go by the metric's name.
    """

    def __init__(
        self,
        monitor: EvalMetric,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self._sign = _direction(monitor, mode)
        self.monitor, self.min_delta, self.patience, self.baseline = monitor, min_delta, patience, baseline
        self.train_begin(None)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.wait = self.stopped_epoch = self.current_epoch = 0
        self.stop_training = False
        self.best = -self._sign * math.inf if self.baseline is None else self.baseline

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        value = _reading(self.monitor)
        if self._sign * (value - self.best) > self.min_delta:
            self.best, self.wait = value, 0
        elif self.monitor.num_inst or not math.isnan(value):
            self.wait += 1
            if self.wait >= self.patience:
                self.stop_training, self.stopped_epoch = True, self.current_epoch
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.stop_training:
            estimator.logger.info(
                "[Epoch %d] Stopped: %s no longer improves", self.stopped_epoch, self.monitor.name
            )
