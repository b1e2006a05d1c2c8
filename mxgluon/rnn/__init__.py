"""Recurrent cells that unroll into symbols, for scripts from before Gluon. New code uses `gluon.rnn`."""

from . import io, rnn, rnn_cell
from .io import *
from .rnn import *
from .rnn_cell import *
