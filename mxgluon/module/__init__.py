"""Training and prediction with a symbol, for scripts from before Gluon."""

from ._loops import BaseModule
from ._module import Module

__all__ = ["BaseModule", "Module"]
