"""Stochastic variance-reduced gradients (Johnson and Zhang, 2013)."""

from .svrg_module import SVRGModule

__all__ = ["SVRGModule"]
