"""Runs the float graph on sample data, and finds a range for each value that will be quantized."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy
from numpy.lib.stride_tricks import sliding_window_view

from ..._core.named import NamedNode, Output
from ..._core.named.replay import run_node

_BINS = 4096
# Divergence alone can favour cutting off much of a distribution that has sharp peaks.
_MOST_CLIPPED = 1e-3


class _Extremes:
    """The "naive" range: all that was seen."""

    def __init__(self) -> None:
        self.low, self.high = 0.0, 0.0

    def add(self, values: numpy.ndarray, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)

    def range(self) -> tuple[float, float]:
        return self.low, self.high


class _Histogram(_Extremes):
    """The "entropy" range. Bins merge in pairs when a batch outgrows them, so one pass is enough."""

    def __init__(self) -> None:
        super().__init__()
        self._counts, self._reach = numpy.zeros(_BINS), 0.0

    def add(self, values: numpy.ndarray, low: float, high: float) -> None:
        super().add(values, low, high)
        largest = max(-low, high)
        if largest < 1e-30:
            return
        self._reach = self._reach or largest
        while self._reach < largest:
            self._counts = numpy.pad(self._counts.reshape(-1, 2).sum(axis=1), (0, _BINS // 2))
            self._reach *= 2
        # Zero has a code of its own, whatever the range.
        sizes = numpy.abs(values[values != 0]) * numpy.float32(_BINS / self._reach)
        self._counts += numpy.bincount(numpy.minimum(sizes.astype(numpy.intp), _BINS - 1), minlength=_BINS)

    def range(self) -> tuple[float, float]:
        if not self._counts.any():
            return super().range()
        levels = 127 if self.low < 0 < self.high else 255
        threshold = _bins_to_keep(numpy.trim_zeros(self._counts, "b"), levels) * self._reach / _BINS
        return max(self.low, -threshold), min(self.high, threshold)


def _divergence(counts: numpy.ndarray, kept: int, levels: int) -> float:
    """Kullback-Leibler, between the histogram clipped to `kept` bins and those bins merged into `levels`."""
    clipped = counts[:kept].copy()
    clipped[-1] += counts[kept:].sum()
    level, used = numpy.arange(kept) * levels // kept, clipped > 0
    shares = numpy.bincount(level, counts[:kept]) / numpy.maximum(numpy.bincount(level, used), 1)
    p, q = clipped[used], numpy.maximum(shares[level][used], 0.5)
    p, q = p / p.sum(), q / q.sum()
    return float(p @ numpy.log(p / q))


def _bins_to_keep(counts: numpy.ndarray, levels: int) -> int:
    needed = int(numpy.searchsorted(counts.cumsum(), counts.sum() * (1 - _MOST_CLIPPED))) + 1
    # A number that recurs, such as a plain background's, loses nothing to wide bins, but would seem to.
    around = numpy.median(sliding_window_view(numpy.pad(counts, 4, "edge"), 9), axis=1)
    smooth = numpy.minimum(counts, 2 * around + 4)
    candidates = numpy.linspace(len(counts), max(needed, levels), 256).astype(int)
    return int(min(dict.fromkeys(candidates), key=lambda kept: _divergence(smooth, kept, levels)))


OBSERVERS = {"naive": _Extremes, "entropy": _Histogram}


def observe(observer: _Extremes, values: numpy.ndarray, name: str, batch: int) -> None:
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        raise ValueError(
            f"expected finite numbers, but {name} has NaN or infinity on batch {batch} of calib_data"
        )
    observer.add(values, low, high)


def calibrate(
    nodes: Sequence[NamedNode], measured: Collection[Output], feeds: Iterable[Mapping[str, Any]], mode: str
) -> dict[Output, tuple[float, float]]:
    """Each feed has an array for every variable. Operators run one by one, so that few results are held."""
    observers = {value: OBSERVERS[mode]() for value in measured}
    last_users = {x: node for node in nodes for x in node.inputs}
    for number, feed in enumerate(feeds):
        values: dict[Output, Any] = {}
        for node in nodes:
            results = [feed[node.name]] if node.op is None else run_node(node, values)
            for value, array in zip(node.results(), results, strict=False):
                values[value] = array
                if value in observers and array.size:
                    observe(observers[value], array.asnumpy(), value.name, number)
            for x in node.inputs:
                if last_users[x] is node:
                    values.pop(x, None)
    return {value: observer.range() for value, observer in observers.items()}
