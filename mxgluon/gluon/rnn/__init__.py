"""Recurrent networks: fused layers that take whole sequences, and cells that take one step."""

from . import rnn_cell, rnn_layer
from .rnn_cell import *
from .rnn_layer import *
