"""Layers that MXNet 1.x kept apart from the rest."""

from ..._core import absent as _absent
from . import cnn, nn, rnn

_absent.add_getattr()
