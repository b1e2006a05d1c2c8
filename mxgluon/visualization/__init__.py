"""Pictures and tables of a network; also `mx.viz`. See docs/visualizing.md."""

from .._core import absent as _absent
from ._dot import plot_network
from ._table import print_summary

__all__ = ["plot_network", "print_summary"]
_absent.lend_names(__name__)
