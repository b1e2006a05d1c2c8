"""Chooses the next token from a row of logits, in NumPy."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy

from .... import numpy as np


@dataclass(frozen=True)
class Sampler:
    temperature: float
    top_k: int | None
    top_p: float | None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < numpy.inf:
            raise ValueError(f"expected a temperature of 0 or more, but got {self.temperature!r}")
        if self.top_k is not None and (not isinstance(self.top_k, numbers.Integral) or self.top_k < 1):
            raise ValueError(f"expected a positive integer or None as top_k, but got {self.top_k!r}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"expected a top_p above 0 and at most 1, but got {self.top_p!r}")

    def __call__(self, logits: Any) -> Any:
        """One id for each row. The draws are mxgluon's, so `mx.random.seed` decides them."""
        best = logits.argmax(axis=1)
        peaks = logits[numpy.arange(len(logits)), best]
        if not numpy.isfinite(peaks).all():
            raise FloatingPointError("the model's logits have NaN or infinity")
        if self.temperature < float(numpy.finfo("float32").tiny):
            return best
        draws = np.random.uniform(size=len(logits)).asnumpy()
        return numpy.array([self._draw(row - peak, x) for row, peak, x in zip(logits, peaks, draws)])

    def _draw(self, scores: Any, uniform: float) -> int:
        """The largest of the `scores` is 0."""
        ids = None
        if self.top_k is not None and self.top_k < len(scores):
            ids = numpy.flatnonzero(scores >= numpy.partition(scores, -self.top_k)[-self.top_k])
            ids = ids[numpy.argsort(-scores[ids], kind="stable")[: self.top_k]]
            scores = scores[ids]
        weights = numpy.exp(numpy.maximum(scores, -80 * self.temperature) / numpy.float32(self.temperature))
        if self.top_p is not None and self.top_p < 1:
            # Those below this bound hold less than `1 - top_p` together, so they need no sorting.
            total = weights.sum()
            kept = numpy.flatnonzero(weights >= (1 - self.top_p) * total / len(weights))
            kept = kept[numpy.argsort(-weights[kept])]
            kept = kept[: weights[kept].cumsum(dtype="float64").searchsorted(self.top_p * total) + 1]
            ids, weights = kept if ids is None else ids[kept], weights[kept]
        sums = weights.cumsum(dtype="float64")
        chosen = min(sums.searchsorted(uniform * sums[-1], "right"), len(sums) - 1)
        return int(chosen if ids is None else ids[chosen])
