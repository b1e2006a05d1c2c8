"""MXNet 1.x's place for this sampler of `gluon.data`."""

from ..data import IntervalSampler

__all__ = ["IntervalSampler"]
