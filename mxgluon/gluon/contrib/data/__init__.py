"""MXNet 1.x's data sets of text, and its place for a sampler of `gluon.data`."""

from ...data import IntervalSampler
from . import text

__all__ = ["IntervalSampler", "text"]
