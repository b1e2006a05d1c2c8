"""What MXNet 1.9 has here, and 2.0 in `gluon.rnn`."""

from ...rnn.rnn_cell import LSTMPCell, VariationalDropoutCell, dynamic_unroll

__all__ = ["LSTMPCell", "VariationalDropoutCell", "dynamic_unroll"]
