"""Counting and numbering the tokens of a text."""

from . import utils, vocab

__all__ = ["utils", "vocab"]
