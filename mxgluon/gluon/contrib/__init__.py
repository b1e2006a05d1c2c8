"""Layers that MXNet 1.x kept apart from the rest."""

from . import cnn, nn, rnn
