"""Turns a trace into a named graph of the operators that MXNet 1.9 has."""

from .writer import Writer

__all__ = ["Writer"]
