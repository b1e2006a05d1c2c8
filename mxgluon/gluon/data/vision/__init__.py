"""Datasets of images, and transforms for them."""

from . import datasets, transforms
from .datasets import *

__all__ = datasets.__all__ + ["transforms"]
