"""Statistical checks of samplers. A `generator` takes a count and returns that many samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ._comparing import on_host

__all__ = ["chi_square_check", "gen_buckets_probs_with_ppf", "mean_check", "var_check", "verify_generator"]

Sampler = Callable[[int], Any]


def _draw(generator: Sampler, count: int) -> Any:
    return on_host(generator(count)).astype(numpy.float64).ravel()


def gen_buckets_probs_with_ppf(
    ppf: Callable[[float], float], nbuckets: int
) -> tuple[list[tuple[float, float]], list[float]]:
    """Equally likely ranges, and their probabilities, from a distribution's quantile function."""
    edges = [ppf(i / nbuckets) for i in range(nbuckets + 1)]
    return list(zip(edges, edges[1:])), [1 / nbuckets] * nbuckets


def mean_check(generator: Sampler, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the samples' mean is within three standard errors of `mu`."""
    return bool(abs(_draw(generator, nsamples).mean() - mu) < 3 * sigma / math.sqrt(nsamples))


def var_check(generator: Sampler, sigma: float, nsamples: int = 1000000) -> bool:
    """Whether the samples' variance is within three standard errors of `sigma**2`, as for normal ones."""
    error = sigma**2 * math.sqrt(2 / (nsamples - 1))
    return bool(abs(_draw(generator, nsamples).var(ddof=1) - sigma**2) < 3 * error)


def _chi_square_tail(statistic: float, freedom: int) -> float:
    """For whole degrees of freedom the tail is a finite sum, which spares a dependency on SciPy."""
    if statistic <= 0:
        return 1.0
    half = statistic / 2
    powers = (k + freedom % 2 / 2 for k in range(freedom // 2))
    terms = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return terms + (math.erfc(math.sqrt(half)) if freedom % 2 else 0.0)


def chi_square_check(
    generator: Sampler, buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, Any, Any]:
    """Pearson's test: the p-value, and the observed and expected counts.

    A bucket is a range `(low, high)`, or one value of a discrete distribution.
    """
    if len(buckets) != len(probs):
        raise ValueError(f"expected a probability for each of {len(buckets)} buckets, but got {len(probs)}")
    samples = _draw(generator, nsamples)
    members = ((b[0] <= samples) & (samples < b[1]) if numpy.ndim(b) else samples == b for b in buckets)
    observed = numpy.array([inside.sum() for inside in members])
    expected = numpy.asarray(probs, numpy.float64) * samples.size
    statistic = float(((observed - expected) ** 2 / expected).sum())
    return _chi_square_tail(statistic, len(buckets) - 1), observed, expected


def verify_generator(
    generator: Sampler,
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """Asserts that a fraction `success_rate` of `nrepeat` chi-square tests pass; gives their p-values."""
    values = [chi_square_check(generator, buckets, probs, nsamples)[0] for _ in range(nrepeat)]
    if sum(value > alpha for value in values) < success_rate * nrepeat:
        raise AssertionError(f"the samples do not follow the distribution: the p-values are {values}")
    return values
